"""What rwkv4.py and rwkv7.py share: checkpoint files, tokenizers, sampling and the command line."""

import argparse
import ast
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

import fastattn
from fastattn.rwkv.model import RecurrentModel

PROMPT_PIECE = 1024  # tokens read at once, which bounds the workspace
BYTE_VALUES = 256
# What DistributedDataParallel, torch.compile and Lightning put before each name.
WRAPPERS = re.compile(r"^((module|_orig_mod|_forward_module)\.)+")


def read_file(path: Path) -> dict[str, Any]:
    if path.suffix == ".npz":
        with np.load(path) as archive:
            return dict(archive)
    if path.suffix == ".safetensors":
        from safetensors.torch import load_file

        return load_file(path)
    return dict(torch.load(path, map_location="cpu", weights_only=True))


def read_checkpoint(path: Path) -> dict[str, Any]:
    return {WRAPPERS.sub("", name): value for name, value in read_file(path).items()}


class WorldTokenizer:
    """Takes the longest match. A line is a token, its text or bytes as a literal, and a length."""

    def __init__(self, path: Path) -> None:
        self._pieces: dict[int, bytes] = {}
        for line in path.read_text(encoding="utf-8").strip().split("\n"):
            token, _, rest = line.partition(" ")
            try:
                piece = ast.literal_eval(rest.rpartition(" ")[0])
                self._pieces[int(token)] = piece if isinstance(piece, bytes) else piece.encode()
            except (AttributeError, SyntaxError, ValueError):
                raise ValueError(f"{path} has {line!r}, but a line must be like 7 'ab' 2") from None
        self._tokens = {piece: token for token, piece in self._pieces.items()}
        self._longest = max(map(len, self._tokens))

    def encode(self, text: str) -> list[int]:
        data, start, tokens = text.encode(), 0, []
        while start < len(data):
            pieces = (data[start : start + size] for size in range(self._longest, 0, -1))
            piece = next((piece for piece in pieces if piece in self._tokens), None)
            if piece is None:
                raise ValueError(f"the vocabulary has no token for {data[start : start + 1]!r}")
            tokens.append(self._tokens[piece])
            start += len(piece)
        return tokens

    def decode(self, tokens: list[int]) -> str:
        """The end of a text, and the rows that pad an embedding, are in no line."""
        return b"".join(self._pieces.get(token, b"") for token in tokens).decode(errors="replace")


def load_tokenizer(
    path: Path | None, vocabulary: int
) -> tuple[Callable[[str], list[int]], Callable[[list[int]], str]]:
    """Functions from text to tokens and back."""
    if path is not None and path.suffix == ".txt":
        world = WorldTokenizer(path)
        return world.encode, world.decode
    if path is not None:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(path.read_text(encoding="utf-8"))
        return lambda text: tokenizer.encode(text).ids, tokenizer.decode
    if vocabulary != BYTE_VALUES:
        raise ValueError(f"the model has {vocabulary} tokens, not bytes, so it needs --tokenizer")
    return lambda text: list(text.encode()), lambda tokens: bytes(tokens).decode(errors="replace")


def generate(
    model: RecurrentModel, prompt: Sequence[int], count: int, temperature: float
) -> Iterator[int]:
    """`count` tokens after the prompt. A temperature of 0 takes the most likely one."""
    if not prompt or not all(0 <= token < len(model.embedding) for token in prompt):
        raise ValueError(f"the prompt must be one or more tokens below {len(model.embedding)}")
    state = model.new_state()
    for piece in torch.tensor([prompt], device=model.device).split(PROMPT_PIECE, 1):
        logits = model(piece, state)
    token = torch.zeros(1, dtype=torch.int64, device=model.device)
    step = model.graphed(token, state)
    for _ in range(count):
        if temperature > 0:
            token.copy_((logits[0] / temperature).softmax(-1).multinomial(1))
        else:
            token.copy_(logits.argmax(-1))
        yield int(token)
        logits = step()


def run(
    parser: argparse.ArgumentParser,
    arguments: Sequence[str] | None,
    load_model: Callable[[argparse.Namespace, torch.dtype, str], RecurrentModel],
) -> None:
    """Adds the common options to `parser`, and prints the text that they ask for."""
    parser.add_argument("checkpoint", type=Path, help="a .pth, .safetensors or .npz file")
    parser.add_argument(
        "--tokenizer",
        type=Path,
        help="a tokenizer.json, or a World vocabulary (.txt); without it, bytes",
    )
    parser.add_argument("--prompt", default="The")
    parser.add_argument("--tokens", type=int, default=100, help="how many to generate")
    parser.add_argument("--temperature", type=float, default=1.0, help="0: the most likely token")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", choices=["cuda", "cpu"], help="default: a GPU if there is one")
    parser.add_argument(
        "--dtype",
        choices=["float16", "bfloat16", "float32"],
        help="default: float16 on a GPU, and float32 on the CPU",
    )
    args = parser.parse_args(arguments)
    if args.tokens < 0 or not args.temperature >= 0:
        parser.error("--tokens and --temperature must not be negative")
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    device = args.device or ("cuda" if torch.cuda.is_available() else "cpu")
    dtype = getattr(torch, args.dtype or ("float16" if device == "cuda" else "float32"))

    torch.manual_seed(args.seed)
    try:
        model = load_model(args, dtype, device)
        encode, decode = load_tokenizer(args.tokenizer, len(model.embedding))
        prompt, start = encode(args.prompt), time.perf_counter()
        tokens = list(generate(model, prompt, args.tokens, args.temperature))
        fastattn.synchronize()
    except (OSError, ValueError, fastattn.Error) as error:
        sys.exit(f"{parser.prog}: {error}")
    seconds = time.perf_counter() - start
    print(decode(prompt + tokens))
    print(f"{len(tokens)} tokens in {seconds:.2f} s, with the prompt and set-up", file=sys.stderr)

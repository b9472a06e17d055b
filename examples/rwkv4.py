#!/usr/bin/env python3
"""Generate text with an RWKV-4 checkpoint. On a GPU each token replays one CUDA graph."""

import argparse
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

import fastattn
from fastattn.rwkv.model import Model

PROMPT_PIECE = 1024  # tokens read at once, which bounds the workspace
BYTE_VALUES = 256

# The parts of a name that transformers spells differently from RWKV's own checkpoints.
RENAMED = {
    "embeddings": "emb",
    "pre_ln": "ln0",
    "attention": "att",
    "feed_forward": "ffn",
    "time_mix_key": "time_mix_k",
    "time_mix_value": "time_mix_v",
    "time_mix_receptance": "time_mix_r",
}


def load_weights(path: Path) -> dict[str, Any]:
    if path.suffix == ".npz":
        with np.load(path) as archive:
            weights = dict(archive)
    elif path.suffix == ".safetensors":
        from safetensors.torch import load_file

        weights = load_file(path)
    else:
        weights = torch.load(path, map_location="cpu", weights_only=True)
    return {
        ".".join(RENAMED.get(part, part) for part in name.removeprefix("rwkv.").split(".")): value
        for name, value in weights.items()
    }


def load_tokenizer(
    path: Path | None, vocabulary: int
) -> tuple[Callable[[str], list[int]], Callable[[list[int]], str]]:
    """Functions from text to tokens and back."""
    if path is not None:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_str(path.read_text(encoding="utf-8"))
        return lambda text: tokenizer.encode(text).ids, tokenizer.decode
    if vocabulary != BYTE_VALUES:
        raise ValueError(f"the model has {vocabulary} tokens, not bytes, so it needs --tokenizer")
    return lambda text: list(text.encode()), lambda tokens: bytes(tokens).decode(errors="replace")


def generate(model: Model, prompt: Sequence[int], count: int, temperature: float) -> Iterator[int]:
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


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="a .pth, .safetensors or .npz file")
    parser.add_argument("--tokenizer", type=Path, help="a tokenizer.json; without it, bytes")
    parser.add_argument("--prompt", default="The")
    parser.add_argument("--tokens", type=int, default=100, help="how many to generate")
    parser.add_argument("--temperature", type=float, default=1.0, help="0: the most likely token")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--uint8", action="store_true", help="quantise the matrices")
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
        model = Model(load_weights(args.checkpoint), dtype=dtype, device=device, uint8=args.uint8)
        encode, decode = load_tokenizer(args.tokenizer, len(model.embedding))
        prompt, start = encode(args.prompt), time.perf_counter()
        tokens = list(generate(model, prompt, args.tokens, args.temperature))
        fastattn.synchronize()
    except (OSError, ValueError, fastattn.Error) as error:
        sys.exit(f"{parser.prog}: {error}")
    seconds = time.perf_counter() - start
    print(decode(prompt + tokens))
    print(f"{len(tokens)} tokens in {seconds:.2f} s, with the prompt and set-up", file=sys.stderr)


if __name__ == "__main__":
    main()

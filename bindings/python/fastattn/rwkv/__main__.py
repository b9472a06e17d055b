"""Generate text with an RWKV-4 or RWKV-7 checkpoint. On a GPU each token replays one CUDA graph."""

import argparse
import codecs
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import torch

from .._runtime.errors import Error
from .._runtime.handles import synchronize
from ._text import generate, load_tokenizer, require_fit
from .model import load

_BAR_CELLS = 25


class ProgressBar:
    """On standard error. Leaving the block ends its line, so that a message starts a new one."""

    def __init__(self, title: str) -> None:
        self._title, self._filled = title, -1

    def __enter__(self) -> "ProgressBar":
        self(0)
        return self

    def __exit__(self, *_: object) -> None:
        print(file=sys.stderr)

    def __call__(self, share: float) -> None:
        if (filled := int(share * _BAR_CELLS)) != self._filled:
            self._filled = filled
            bar = f"[{'#' * filled:{_BAR_CELLS}}] {filled / _BAR_CELLS:4.0%}"
            print(f"\r{self._title} {bar}", end="", file=sys.stderr, flush=True)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m fastattn.rwkv", description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="a .pth, .safetensors or .npz file")
    parser.add_argument(
        "--tokenizer",
        type=Path,
        help="a tokenizer.json, or a World vocabulary (.txt); without it, bytes",
    )
    parser.add_argument("--prompt", default="The")
    parser.add_argument("--tokens", type=int, default=100, help="how many to generate")
    parser.add_argument("--temperature", type=float, default=1.0, help="0: the most likely token")
    parser.add_argument(
        "--top-p",
        type=float,
        default=1.0,
        help="draw from the likeliest tokens, whose probabilities reach this sum",
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", choices=["cuda", "cpu"], help="default: a GPU if there is one")
    parser.add_argument(
        "--dtype",
        choices=["float16", "bfloat16", "float32"],
        help="default: float16 on a GPU, and float32 on the CPU",
    )
    parser.add_argument("--uint8", action="store_true", help="quantise the matrices")
    return parser


def _print_text(args: argparse.Namespace) -> None:
    device = args.device or ("cuda" if torch.cuda.is_available() else "cpu")
    dtype = getattr(torch, args.dtype or ("float16" if device == "cuda" else "float32"))
    tokenizer = load_tokenizer(args.tokenizer)
    with ProgressBar("loading") as bar:
        model = load(args.checkpoint, dtype=dtype, device=device, uint8=args.uint8, progress=bar)
    require_fit(tokenizer, model)

    torch.manual_seed(args.seed)
    prompt = tokenizer.encode(args.prompt)
    tokens = generate(model, prompt, args.tokens, args.temperature, args.top_p)
    # A character's bytes may be spread over several tokens.
    decode = codecs.getincrementaldecoder("utf-8")("replace").decode
    print(decode(b"".join(map(tokenizer.piece, prompt))), end="", flush=True)
    start = time.perf_counter()
    for token in tokens:
        print(decode(tokenizer.piece(token)), end="", flush=True)
    synchronize()
    seconds = time.perf_counter() - start
    print(decode(b"", True), flush=True)
    rate = f"{args.tokens / seconds:.1f} tokens a second"
    print(f"{args.tokens} tokens in {seconds:.2f} s: {rate}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    args = parser.parse_args(arguments)
    if args.tokens < 0 or not args.temperature >= 0:
        parser.error("--tokens and --temperature must not be negative")
    if not 0 <= args.top_p <= 1:
        parser.error(f"--top-p is {args.top_p}, but must be from 0 to 1")
    if not -(2**63) <= args.seed < 2**64:
        parser.error(f"--seed is {args.seed}, but must fit in 64 bits")
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    try:
        _print_text(args)
    except (Error, ImportError, OSError, torch.OutOfMemoryError) as error:
        sys.exit(f"fastattn.rwkv: {error}")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Generate text with an RWKV-4 checkpoint. On a GPU each token replays one CUDA graph."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from fastattn.rwkv.model import Model
from rwkv_text import read_checkpoint, run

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
    return {
        ".".join(RENAMED.get(part, part) for part in name.removeprefix("rwkv.").split(".")): value
        for name, value in read_checkpoint(path).items()
    }


def load_model(args: argparse.Namespace, dtype: torch.dtype, device: str) -> Model:
    return Model(load_weights(args.checkpoint), dtype=dtype, device=device, uint8=args.uint8)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--uint8", action="store_true", help="quantise the matrices")
    run(parser, arguments, load_model)


if __name__ == "__main__":
    main()

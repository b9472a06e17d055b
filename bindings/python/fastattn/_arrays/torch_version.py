"""The oldest PyTorch that the package works with."""

import re

import torch

from .._errors import Error

# It added P2POp's group_peer, and 2.5 torch.library.infer_schema. pyproject.toml repeats it.
OLDEST = (2, 6)


def require_version() -> None:
    # Only two numbers count, so that a build such as 2.6.0a0 passes.
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < OLDEST:
        raise Error(
            f"PyTorch is version {torch.__version__}, but fastattn needs {OLDEST[0]}.{OLDEST[1]} "
            "or later: upgrade PyTorch, or pass NumPy or CuPy arrays"
        )

"""RWKV inference: WKV-4, products with uint8 weights, and the blocks of versions 4 and 7.

Nothing here is differentiable; `fastattn.wkv4` is. `fastattn.rwkv.model` needs PyTorch.
"""

import importlib
from types import ModuleType

from ._blocks import AttWeights, FfnWeights, att, ffn, head
from ._blocks7 import Att7Weights, Ffn7Weights, att7, ffn7
from ._call import Matrix
from ._products import gemm, mm8, quantize
from ._wkv4 import wkv

__all__ = [
    "Att7Weights",
    "AttWeights",
    "Ffn7Weights",
    "FfnWeights",
    "Matrix",
    "att",
    "att7",
    "ffn",
    "ffn7",
    "gemm",
    "head",
    "mm8",
    "quantize",
    "wkv",
]


def __getattr__(name: str) -> ModuleType:
    """Imports `model`, and with it PyTorch, on first use."""
    if name != "model":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.model")

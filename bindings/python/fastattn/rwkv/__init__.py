"""RWKV-4 inference: the recurrence, products with uint8 weights, and the blocks of a model.

Nothing here is differentiable; `fastattn.wkv4` is. `fastattn.rwkv.model` needs PyTorch.
"""

from ._blocks import AttWeights, FfnWeights, att, ffn, head
from ._call import Matrix
from ._products import gemm, mm8, quantize
from ._wkv4 import wkv

__all__ = [
    "AttWeights",
    "FfnWeights",
    "Matrix",
    "att",
    "ffn",
    "gemm",
    "head",
    "mm8",
    "quantize",
    "wkv",
]

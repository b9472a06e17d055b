"""Fused attention for NumPy and PyTorch arrays, on the CPU and on NVIDIA GPUs."""

from . import _abi
from ._attention import attention, attention_backward, attention_dropout_mask, attention_kernel
from ._errors import ArgumentError, Error
from ._handles import max_backend, synchronize

__version__ = f"{_abi.VERSION_MAJOR}.{_abi.VERSION_MINOR}.{_abi.VERSION_PATCH}"

__all__ = [
    "ArgumentError",
    "Error",
    "attention",
    "attention_backward",
    "attention_dropout_mask",
    "attention_kernel",
    "max_backend",
    "synchronize",
]

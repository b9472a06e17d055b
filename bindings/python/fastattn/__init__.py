"""Attention and softmax for NumPy and PyTorch arrays, on the CPU and on NVIDIA GPUs."""

from . import _abi
from ._attention import attention, attention_backward, attention_dropout_mask, attention_kernel
from ._errors import ArgumentError, Error
from ._handles import max_backend, synchronize
from ._operation import record_kernels
from ._softmax import softmax, softmax_backward, softmax_dropout_mask
from ._staged import (
    attention_scores,
    attention_scores_backward,
    attention_values,
    attention_values_backward,
)

__version__ = f"{_abi.VERSION_MAJOR}.{_abi.VERSION_MINOR}.{_abi.VERSION_PATCH}"

__all__ = [
    "ArgumentError",
    "Error",
    "attention",
    "attention_backward",
    "attention_dropout_mask",
    "attention_kernel",
    "attention_scores",
    "attention_scores_backward",
    "attention_values",
    "attention_values_backward",
    "max_backend",
    "record_kernels",
    "softmax",
    "softmax_backward",
    "softmax_dropout_mask",
    "synchronize",
]

"""Attention, softmax, transducers and RWKV for NumPy, PyTorch, CuPy and other DLPack arrays."""

from . import _abi, blocksparse, rwkv
from ._arrays import register_torch_operators
from ._attention import attention, attention_backward, attention_dropout_mask, attention_kernel
from ._errors import ArgumentError, Error
from ._handles import max_backend, synchronize
from ._merge import attention_merge, attention_merge_backward
from ._operation import record_kernels
from ._paged import attention_paged, cache_append
from ._softmax import softmax, softmax_backward, softmax_dropout_mask
from ._staged import (
    attention_scores,
    attention_scores_backward,
    attention_values,
    attention_values_backward,
)
from ._threads import get_num_threads, set_num_threads
from ._transducer import (
    rnnt_joint,
    rnnt_joint_backward,
    rnnt_joint_loss,
    rnnt_joint_loss_and_gradients,
    rnnt_loss,
    rnnt_loss_and_gradient,
)
from .rwkv._multihead import wkv6, wkv6_backward, wkv7, wkv7_backward
from .rwkv._wkv4 import wkv4, wkv4_backward

__version__ = f"{_abi.VERSION_MAJOR}.{_abi.VERSION_MINOR}.{_abi.VERSION_PATCH}"

__all__ = [
    "ArgumentError",
    "Error",
    "attention",
    "attention_backward",
    "attention_dropout_mask",
    "attention_kernel",
    "attention_merge",
    "attention_merge_backward",
    "attention_paged",
    "attention_scores",
    "attention_scores_backward",
    "attention_values",
    "attention_values_backward",
    "blocksparse",
    "cache_append",
    "get_num_threads",
    "max_backend",
    "record_kernels",
    "register_torch_operators",
    "rnnt_joint",
    "rnnt_joint_backward",
    "rnnt_joint_loss",
    "rnnt_joint_loss_and_gradients",
    "rnnt_loss",
    "rnnt_loss_and_gradient",
    "rwkv",
    "set_num_threads",
    "softmax",
    "softmax_backward",
    "softmax_dropout_mask",
    "synchronize",
    "wkv4",
    "wkv4_backward",
    "wkv6",
    "wkv6_backward",
    "wkv7",
    "wkv7_backward",
]

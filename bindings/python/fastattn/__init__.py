"""Attention, softmax, transducers and recurrences for NumPy, PyTorch and other DLPack arrays."""

from . import blocksparse, rwkv
from ._arrays import register_torch_operators
from ._ops.attention.cache import cache_append
from ._ops.attention.dense import (
    attention,
    attention_backward,
    attention_dropout_mask,
    attention_kernel,
)
from ._ops.attention.merge import attention_merge, attention_merge_backward
from ._ops.attention.paged import attention_paged
from ._ops.attention.rotary import rotary
from ._ops.delta_rule import delta_rule, delta_rule_backward
from ._ops.operation import get_num_threads, record_kernels, set_num_threads
from ._ops.recurrence import wkv6, wkv6_backward, wkv7, wkv7_backward
from ._ops.short_conv import short_conv, short_conv_backward
from ._ops.softmax import softmax, softmax_backward, softmax_dropout_mask
from ._ops.staged import (
    attention_scores,
    attention_scores_backward,
    attention_values,
    attention_values_backward,
)
from ._ops.transducer.fused import rnnt_joint_loss, rnnt_joint_loss_and_gradients
from ._ops.transducer.joint import rnnt_joint, rnnt_joint_backward
from ._ops.transducer.loss import rnnt_loss, rnnt_loss_and_gradient
from ._ops.transducer.tdt import (
    tdt_joint_loss,
    tdt_joint_loss_and_gradients,
    tdt_loss,
    tdt_loss_and_gradient,
)
from ._runtime import abi as _abi
from ._runtime.errors import ArgumentError, Error
from ._runtime.handles import max_backend, synchronize
from ._runtime.paths import get_cmake_dir, get_include, get_library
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
    "delta_rule",
    "delta_rule_backward",
    "get_cmake_dir",
    "get_include",
    "get_library",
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
    "rotary",
    "rwkv",
    "set_num_threads",
    "short_conv",
    "short_conv_backward",
    "softmax",
    "softmax_backward",
    "softmax_dropout_mask",
    "synchronize",
    "tdt_joint_loss",
    "tdt_joint_loss_and_gradients",
    "tdt_loss",
    "tdt_loss_and_gradient",
    "wkv4",
    "wkv4_backward",
    "wkv6",
    "wkv6_backward",
    "wkv7",
    "wkv7_backward",
]

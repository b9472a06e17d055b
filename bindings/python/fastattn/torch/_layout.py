"""The memory layout of PyTorch's attention, on which a caller's `view` may rely.

It depends on the kernel that PyTorch would choose. The plain formula's result is contiguous, the
memory-efficient kernel's is [B, L, H, Ev], and the others order their axes as query's are.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._arrays.torch_arrays import _is_intercepted

# The axes of [B, H, L, Ev], from the outermost in memory.
Order = tuple[int, ...]
HEAD_MAJOR, TOKEN_MAJOR = (0, 1, 2, 3), (0, 2, 1, 3)

_MATH, _FLASH, _EFFICIENT, _CUDNN = range(4)  # the values of torch.nn.attention.SDPBackend
_ROW_ALIGNMENT = 16  # bytes
_MOST_COLUMNS = 256  # of the flash kernel and of cuDNN


class Call(NamedTuple):
    """The arguments on which PyTorch's choice depends."""

    query: Tensor
    key: Tensor
    value: Tensor
    attn_mask: Tensor | None
    dropout_p: float
    is_causal: bool
    enable_gqa: bool


def _is_aligned(x: Tensor) -> bool:
    return x.shape[3] * x.element_size() % _ROW_ALIGNMENT == 0


def _default_kernel(call: Call) -> int:
    """PyTorch's choice under its default settings, in terms that its compiler can trace."""
    query, key, value, mask = call[:4]
    equal_heads = query.shape[1] == key.shape[1]
    one_group = key.shape[1] == value.shape[1]  # which only cuDNN does without
    if not (call.enable_gqa or (equal_heads and one_group)):
        return _MATH
    if any(x.stride(3) != 1 or x.shape[0] != query.shape[0] for x in (query, key, value)):
        return _MATH
    one_width = value.shape[3] == query.shape[3]
    simple_mask = mask is None or (mask.ndim in (2, 4) and not mask.requires_grad)
    if query.is_cpu:
        fused = one_group and one_width and simple_mask and call.dropout_p == 0
        return _FLASH if fused else _MATH
    aligned = _is_aligned(query) and _is_aligned(value)
    narrow = query.shape[3] <= _MOST_COLUMNS and value.shape[3] <= _MOST_COLUMNS
    if narrow and query.dtype != torch.float32:
        prefers_cudnn = torch.cuda.get_device_properties(query.device).major in (9, 10)
        if prefers_cudnn and aligned and simple_mask and key.shape[2] > 1:
            return _CUDNN
        square = not call.is_causal or query.shape[2] == key.shape[2]
        if mask is None and one_group and one_width and square:
            return _FLASH
    return _EFFICIENT if aligned and equal_heads and one_group else _MATH


def _kernel(call: Call) -> int:
    # Without the plain formula to fall back on, asking may raise.
    if _is_intercepted() or not torch.backends.cuda.math_sdp_enabled():
        return _default_kernel(call)
    return torch._fused_sdp_choice(*call[:6], enable_gqa=call.enable_gqa)


def _order_like(x: Tensor) -> Order:
    strides = x.stride()
    if any(stride == 0 for stride in strides):
        strides = torch.empty_like(x, device="meta").stride()
    order: list[int] = []
    for axis in range(3):  # `sorted` cannot be traced on symbolic strides
        order.insert(sum(1 for other in order if strides[other] >= strides[axis]), axis)
    return (*order, 3)


def result_order(call: Call) -> Order:
    query = call.query
    if not query.ndim == call.key.ndim == call.value.ndim == 4:
        return HEAD_MAJOR
    if query.shape[2] == 1 and query.is_contiguous():  # the layouts are all one
        return TOKEN_MAJOR
    kernel = _kernel(call)
    # On a GPU, the flash kernel is given a contiguous copy of a query that it must pad.
    if kernel == _MATH or (kernel == _FLASH and query.is_cuda and not _is_aligned(query)):
        return HEAD_MAJOR
    return TOKEN_MAJOR if kernel == _EFFICIENT else _order_like(query)


def strides_in(order: Order, shape: Sequence[int]) -> list[int]:
    """Those of a tensor [B, H, L, Ev] without gaps."""
    strides, step = [0] * 4, 1
    for axis in reversed(order):
        strides[axis] = step
        step *= shape[axis] or 1
    return strides


def empty_in(order: Order, like: Tensor, shape: Sequence[int]) -> Tensor:
    """A new tensor [B, L, H, Ev], which `laid_out` need not copy."""
    batch, head, token, column = strides_in(order, (shape[0], shape[2], shape[1], shape[3]))
    return like.new_empty_strided(shape, (batch, token, head, column))


def laid_out(out: Tensor, order: Order) -> Tensor:
    """out [B, L, H, Ev] as [B, H, L, Ev], without gaps and in this order. It copies if it must."""
    if order == TOKEN_MAJOR:
        return out.contiguous().transpose(1, 2)
    dense = out.transpose(1, 2).permute(order).contiguous()
    return dense.permute([order.index(axis) for axis in range(4)])

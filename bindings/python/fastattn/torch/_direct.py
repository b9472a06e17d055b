"""An ordinary call of the drop-in that needs no gradient, as each step of generation makes.

The host's time is then most of the call's. So each property of a tensor is read once, and the
operands are described to the library with their axes swapped, in place of making views. Whatever is
unusual or wrong is left to the general path, which has the messages.
"""

import struct
from collections.abc import Hashable, Sequence

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._arrays.torch_arrays import arrays_on
from .._ops.attention.dense import attention_shortcut, collapse_broadcasts
from .._ops.operation import recorded_kernels
from .._ops.shortcut import Shortcut, remember
from .._runtime import abi
from .._runtime.handles import current_setting
from ._head_major import mask_options
from ._layout import Call, result_order, strides_in

MOST_COLUMNS, MOST_VALUE_COLUMNS = 576, 512

# q, k, v and out lie side by side. Each has its address, its kind, and four extents and strides.
_PACK_OPERANDS = struct.Struct("=" + f"Q24s{f'4q{8 * (abi.MAX_RANK - 4)}x' * 2}" * 4).pack_into
_OPERANDS_OFFSET = abi.AttentionForwardArgs.q.offset

_known: dict[Hashable, Shortcut] = {}


def _is_usable(mask: Tensor, query: Tensor, scores: Sequence[int]) -> bool:
    """Whether the library takes the mask as it is."""
    return (
        type(mask) is Tensor
        and mask.layout == torch.strided
        and not (mask.is_nested or mask.is_neg())
        and mask.ndim == 4
        and all(have in (1, want) for have, want in zip(mask.shape, scores, strict=True))
        and mask.dtype in (torch.bool, query.dtype, torch.float32)
        and mask.device == query.device
        and not (mask.requires_grad and torch.is_grad_enabled())
    )


def attend_directly(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor | None:
    """The result of a call without dropout that nothing intercepts, or None."""
    if not type(query) is type(key) is type(value) is Tensor or forward_ad._current_level >= 0:
        return None
    recording = query.requires_grad or key.requires_grad or value.requires_grad
    if (recording and torch.is_grad_enabled()) or recorded_kernels() is not None:
        return None
    try:
        batch, heads, queries, columns = query.shape
        key_batch, key_heads, keys, key_columns = key.shape
        value_batch, value_heads, values, width = value.shape
        (q0, q1, q2, q3), (k0, k1, k2, k3) = query.stride(), key.stride()
        v0, v1, v2, v3 = value.stride()
        q, k, v = query.data_ptr(), key.data_ptr(), value.data_ptr()
    except (ValueError, RuntimeError):  # one has another rank, or is sparse or nested
        return None
    dtype, device, on_gpu = query.dtype, query.device, query.is_cuda
    if not (
        batch == key_batch == value_batch
        and 0 < columns == key_columns <= MOST_COLUMNS
        and 0 < width <= MOST_VALUE_COLUMNS
        and (heads == key_heads or (enable_gqa and key_heads > 0 and heads % key_heads == 0))
        and key_heads == value_heads
        and keys == values
        and dtype is key.dtype is value.dtype is not torch.float64
        and device == key.device == value.device
        and (on_gpu or query.is_cpu)
        and (scale is None or type(scale) is float)
        and not (query.is_neg() or key.is_neg() or value.is_neg())
    ):
        return None
    if torch._C._is_any_autocast_enabled():
        kind = device.type
        if torch.is_autocast_enabled(kind) and dtype != torch.get_autocast_dtype(kind):
            return None
    arrays = arrays_on("query", device)
    # The first test is quick, and passes nearly all that needs no repacking.
    tidy = (
        q3 == k3 == v3 == 1
        and not ((q | k | v) % 16 or (q0 | q1 | q2 | k0 | k1 | k2 | v0 | v1 | v2) % 8)
        and (q0 and q1 and q2 and k0 and k1 and k2 and v0 and v1 and v2)
    )
    if on_gpu and not tidy and any(map(arrays.needs_repacking, (query, key, value))):
        return None

    name: Hashable = (arrays, current_setting(arrays), dtype, columns, width, causal, scale)
    masks = {}
    if mask is not None:
        if not _is_usable(mask, query, (batch, heads, queries, keys)):
            return None
        masks = mask_options(mask, keys)
        name = (name, mask.dtype, *masks)
    if (shortcut := _known.get(name)) is None:
        operands = (x.transpose(1, 2) for x in (query, key, value))
        options = {"causal": causal, "diagonal": "start", "scale": scale, **masks}
        if (shortcut := attention_shortcut(*operands, **options)) is None:
            return None
        remember(_known, name, shortcut)

    if queries == 1 and query.is_contiguous():  # the layouts are all one
        out = (
            torch.empty_like(query) if width == columns else query.new_empty(batch, heads, 1, width)
        )
        o0, o1, o2 = heads * width, width, heads * width
    else:
        shape = batch, heads, queries, width
        order = result_order(Call(query, key, value, mask, 0.0, causal, enable_gqa))
        o0, o1, o2, _ = strides = strides_in(order, shape)
        out = query.new_empty_strided(shape, strides)
    args, kept = shortcut.new_args(), shortcut.tensors[0][2]
    # fmt: off
    _PACK_OPERANDS(
        args, _OPERANDS_OFFSET,
        q, kept, batch, queries, heads, columns, q0, q2, q1, q3,
        k, kept, batch, keys, key_heads, columns, k0, k2, k1, k3,
        v, kept, batch, keys, key_heads, width, v0, v2, v1, v3,
        out.data_ptr(), kept, batch, queries, heads, width, o0, o2, o1, 1,
    )
    # fmt: on
    for view in masks.values():
        pack, offset, kept = shortcut.tensors[3]
        pack(args, offset, view.data_ptr(), kept, *view.shape, *view.stride())
        if 0 in view.stride():
            collapse_broadcasts(args)
    shortcut.launch(args)
    return out

"""torch.nn.functional.scaled_dot_product_attention."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import ArgumentError
from .._arrays import arrays_of
from .._arrays.torch_arrays import _is_intercepted
from .._ops.arguments import probability
from ._direct import MOST_COLUMNS, MOST_VALUE_COLUMNS, attend_directly
from ._head_major import attend, mask_options
from ._layout import HEAD_MAJOR, TOKEN_MAJOR, Call, empty_in, laid_out, result_order

# Not by its name in torch.nn.functional, to which a user may have assigned ours.
_pytorch_attention = torch._C._nn.scaled_dot_product_attention


def _is_for_pytorch(x: Any, most_columns: int = MOST_COLUMNS) -> bool:
    """Whether x is a tensor that PyTorch has a kernel for, and this library none."""
    return isinstance(x, Tensor) and (
        x.is_nested
        or x.dtype == torch.float64
        or not (x.is_cuda or x.is_cpu)
        or (x.ndim > 1 and not 0 < x.shape[-1] <= most_columns)
    )


def _is_causal_bias(mask: Any) -> bool:
    # Known by name, because importing its module takes seconds.
    return type(mask).__name__ == "CausalBias"


def _check_operands(query: Tensor, key: Tensor, value: Tensor) -> None:
    for name, x in (("query", query), ("key", key), ("value", value)):
        if not isinstance(x, Tensor) or x.ndim < 2:
            raise ArgumentError(f"{name} must be a tensor [..., tokens, E]")
    if key.shape[-1] != query.shape[-1]:
        raise ArgumentError(
            f"key has {key.shape[-1]} columns, but must have query's {query.shape[-1]}"
        )
    if value.shape[-2] != key.shape[-2]:
        raise ArgumentError(
            f"value has {value.shape[-2]} tokens, but must have key's {key.shape[-2]}"
        )


def _head_counts(q: int, k: int, v: int, enable_gqa: bool) -> tuple[int, int]:
    """The heads of the result, and those that key and value are both given."""
    heads = q if enable_gqa or q != 1 else max(k, v)
    for name, count in (("key", k), ("value", v)):
        if count not in (1, heads) and not (enable_gqa and count > 0 and heads % count == 0):
            rule = "divide" if enable_gqa else "be 1 or, unless enable_gqa is set,"
            raise ArgumentError(f"{name} has {count} heads, which must {rule} query's {heads}")
    return heads, k if k == v else math.lcm(k, v)


def _batch_shape(query: Tensor, key: Tensor, value: Tensor) -> list[int]:
    batch = list(query.shape[:-3])
    for name, x in (("key", key), ("value", value)):
        for axis, extent in enumerate(x.shape[:-3]):
            if batch[axis] == 1:
                batch[axis] = extent
            elif extent != 1 and extent != batch[axis]:
                raise ArgumentError(
                    f"{name} has batch axes {list(x.shape[:-3])}, which must broadcast with {batch}"
                )
    return batch


def _with_rank(x: Tensor, rank: int) -> Tensor:
    return x if x.ndim == rank else x[(None,) * (rank - x.ndim)]


def _fold(x: Tensor, batch: Sequence[int], heads: int) -> Tensor:
    """[B, heads, rows, columns], as a view where the strides allow one."""
    if x.shape[-3] != heads and x.shape[-3] != 1:
        x = x.repeat_interleave(heads // x.shape[-3], -3)
    if x.shape[:-2] != (*batch, heads):
        x = x.expand(*batch, heads, -1, -1)
    return x if len(batch) == 1 else x.flatten(0, -4)


def _mask(mask: Tensor, scores: Sequence[int]) -> dict[str, Any]:
    """The keywords for attn_mask, given the scores' shape [..., H, L, S]."""
    if _is_causal_bias(mask):
        causal: Any = mask
        if (causal.seq_len_q, causal.seq_len_kv) != (scores[-2], scores[-1]):
            raise ArgumentError(
                f"attn_mask is for {causal.seq_len_q} queries and {causal.seq_len_kv} keys, "
                f"but there are {scores[-2]} and {scores[-1]}"
            )
        return {
            "causal": True,
            "diagonal": "end" if causal.variant.name == "LOWER_RIGHT" else "start",
        }
    if not isinstance(mask, Tensor) or not (mask.dtype == torch.bool or mask.is_floating_point()):
        raise ArgumentError("attn_mask must be a tensor of booleans or of floating numbers")
    # PyTorch 2.6 and 2.7 can compile neither `strict` nor a generator here.
    pairs = zip(mask.shape[::-1], scores[::-1])  # noqa: B905
    if mask.ndim > len(scores) or [have for have, want in pairs if have != 1 and have != want]:
        raise ArgumentError(
            f"attn_mask has shape {list(mask.shape)}, which must broadcast to {list(scores)}"
        )
    mask = _with_rank(mask, len(scores))
    shared = all(extent == 1 for extent in mask.shape[:-3])
    mask = _fold(mask, mask.shape[:-3] if shared else scores[:-3], mask.shape[-3])
    return mask_options(mask, scores[-1])


def _heads_as_batch(query: Tensor, key: Tensor, value: Tensor) -> bool:
    """Whether each head can be a sequence of the batch, as a view."""
    heads = query.shape[1]
    return all(
        x.shape[1] == heads and x.stride(0) == heads * x.stride(1) for x in (query, key, value)
    )


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """PyTorch's function of this name.

    PyTorch itself is given float64, nested tensors, other devices than the CPU and CUDA, E above
    576 and Ev above 512.

    Args:
        query, key, value: [..., H, L, E], [..., H, S, E] and [..., H, S, Ev]. The leading axes
            broadcast, and may be absent.
        attn_mask: broadcasts to [..., H, L, S]. Booleans are True for a visible pair, and floating
            numbers are added to the scores. It may also be a torch.nn.attention.bias.CausalBias.
        dropout_p: applies whenever it is above 0.
        is_causal: query i sees the keys j <= i, of those that attn_mask leaves.
        scale: 1 / sqrt(E) if None.
        enable_gqa: key and value may have any count of heads that divides query's.

    Returns:
        [..., H, L, Ev], in PyTorch's memory layout. A row with no visible key is zero.
    """
    if not _is_intercepted() and type(dropout_p) in (float, int) and dropout_p == 0:
        causal, grouped = bool(is_causal), bool(enable_gqa)
        direct = attend_directly(query, key, value, attn_mask, causal, scale, grouped)
        if direct is not None:
            return direct
    if _is_for_pytorch(query) or _is_for_pytorch(key) or _is_for_pytorch(value, MOST_VALUE_COLUMNS):
        # A CausalBias knows PyTorch's function only by its name in torch.nn.functional.
        mask: Any = attn_mask
        function = mask._dispatch if _is_causal_bias(mask) else _pytorch_attention
        result: Tensor = function(
            query, key, value, mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
        return result
    _check_operands(query, key, value)
    if torch.is_autocast_enabled("cuda" if query.is_cuda else "cpu"):
        # PyTorch chooses its kernel, and so its layout, for the lowered type.
        query, key, value = map(arrays_of("query", query).autocast, (query, key, value))
    given = query, key, value
    rank = max(query.ndim, key.ndim, value.ndim)
    query, key, value = (_with_rank(x, max(rank, 4)) for x in (query, key, value))
    heads, key_heads = _head_counts(query.shape[-3], key.shape[-3], value.shape[-3], enable_gqa)
    batch = _batch_shape(query, key, value)
    options = {"causal": is_causal, "diagonal": "start", "scale": scale, "dropout_p": dropout_p}
    if attn_mask is not None:
        options.update(_mask(attn_mask, (*batch, heads, query.shape[-2], key.shape[-2])))
        if is_causal and options["diagonal"] == "end":
            raise ArgumentError("attn_mask is a lower right CausalBias, so is_causal must be False")
        if _is_causal_bias(attn_mask):
            attn_mask, is_causal = None, options["diagonal"] == "start"
    dropout_p = probability("dropout_p", dropout_p)
    order = result_order(Call(*given, attn_mask, dropout_p, bool(is_causal), bool(enable_gqa)))
    query = _fold(query, batch, heads)
    key, value = (_fold(x, batch, key_heads) for x in (key, value))
    if order == HEAD_MAJOR and attn_mask is None and _heads_as_batch(query, key, value):
        # The kernels then write this order themselves, which saves a copy.
        q, k, v = (x.flatten(0, 1)[:, None] for x in (query, key, value))
        out = attend(q, k, v, options).contiguous()
    else:
        usual = order == TOKEN_MAJOR or _is_intercepted()
        allocate = None if usual else functools.partial(empty_in, order, query)
        out = laid_out(attend(query, key, value, options, allocate), order)
        if rank == 4:
            return out
    return out.view((*batch, heads, query.shape[2], value.shape[3])[-rank:])

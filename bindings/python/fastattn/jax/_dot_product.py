"""Attention under the signature of jax.nn.dot_product_attention."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp

from .._arrays import Array
from .._ops.arguments import integer, require_rank
from .._ops.attention.dense import attention
from .._runtime.errors import ArgumentError
from ._tracing import traced


def _rank_4(array: Array | None) -> Array | None:
    return None if array is None else array[(None,) * (4 - array.ndim)]


def _window(size: Any) -> tuple[int, ...] | None:
    if size is None:
        return None
    sides = size if isinstance(size, (tuple, list)) else (size, size)
    if len(sides) != 2:
        raise ArgumentError(f"local_window_size is {size!r}, but must be a size or (left, right)")
    # To `attention`, -1 would mean no bound.
    return tuple(integer("local_window_size", side, low=0) for side in sides)


def _lengths(name: str, lengths: Array | None, extent: int) -> Array | None:
    if lengths is None:
        return None
    if not jnp.issubdtype(lengths.dtype, jnp.integer):
        raise ArgumentError(f"{name} has type {lengths.dtype}, but must hold integers")
    if lengths.dtype.itemsize < 4:
        lengths = lengths.astype(jnp.int32)
    # JAX takes one out of range for the nearest, where the library would report a fault.
    return lengths.clip(0, extent).astype(jnp.int32)


def _attend(
    query: Array,
    key: Array,
    value: Array,
    bias: Array | None,
    mask: Array | None,
    lengths_q: Array | None,
    lengths_k: Array | None,
    scale: Any,
    return_residual: bool,
    **options: Any,
) -> Any:
    for name, array in (("query", query), ("key", key), ("value", value)):
        if not isinstance(array, jax.Array):
            raise ArgumentError(f"{name} is of type {type(array).__name__}, but must be an array")
        require_rank(name, array, (3, 4), "[B, T, N, H] or [T, N, H]")
    if mask is not None and mask.dtype != bool:
        raise ArgumentError(f"mask has type {mask.dtype}, but must be boolean: use bias to add")
    if bias is not None and bias.dtype != query.dtype:
        bias = bias.astype(jnp.float32)
    if isinstance(scale, jax.Array):
        if scale.size != 1:
            raise ArgumentError(f"scale has shape {list(scale.shape)}, but must be one number")
        query, scale = (query * scale.reshape(()).astype(jnp.float32)).astype(query.dtype), 1.0
    results = attention(
        *map(_rank_4, (query, key, value)),
        bias=_rank_4(bias),
        mask=_rank_4(mask),
        seqlens_q=_lengths("query_seq_lengths", lengths_q, query.shape[-3]),
        seqlens_k=_lengths("key_value_seq_lengths", lengths_k, key.shape[-3]),
        scale=scale,
        diagonal="start",
        return_lse=return_residual,
        **options,
    )
    out = (results[0] if return_residual else results).reshape(*query.shape[:-1], value.shape[-1])
    if not return_residual:
        return out
    residual = results[1].swapaxes(1, 2).reshape(query.shape[:-1]).astype(query.dtype)
    return out, jax.lax.stop_gradient(residual)


def dot_product_attention(
    query: Array,
    key: Array,
    value: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    scale: float | Array | None = None,
    is_causal: bool = False,
    query_seq_lengths: Array | None = None,
    key_value_seq_lengths: Array | None = None,
    local_window_size: int | tuple[int, int] | None = None,
    implementation: str | None = None,
    return_residual: bool = False,
) -> Any:
    """A replacement for jax.nn.dot_product_attention, whose arguments these are.

    A query that sees no key gives zeros and a residual of -inf, where JAX gives the mean of the
    values. `implementation` may be None, "xla" or "cudnn", and has no effect.
    """
    if implementation not in (None, "xla", "cudnn"):
        raise ArgumentError(
            f"implementation is {implementation!r}, but must be None, 'xla' or 'cudnn'"
        )
    given = (query, key, value, bias, mask, query_seq_lengths, key_value_seq_lengths)
    arrays = [jnp.asarray(x) if isinstance(x, (list, tuple, numbers.Real)) else x for x in given]
    options = {"causal": is_causal, "window": _window(local_window_size)}
    return traced(_attend, *arrays, scale, bool(return_residual), **options)

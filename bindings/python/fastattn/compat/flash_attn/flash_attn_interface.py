"""FlashAttention-2's attention functions, with its arguments in its order.

The causal mask, the window and ALiBi put the last query at the last key, as they do there.
"""

from typing import Any, NoReturn

import torch
from torch import Tensor

from fastattn import ArgumentError, Error, attention, attention_paged
from fastattn._arrays import arrays_of
from fastattn._ops.arguments import real
from fastattn.compat.flash_attn._arguments import (
    determinism,
    require_indices,
    require_tokens,
    score_options,
    unpack,
)
from fastattn.compat.flash_attn._cache import Cache, Rotation
from fastattn.compat.flash_attn._probabilities import signed_weights
from fastattn.compat.flash_attn._tokens import Tokens


def _get_block_size_n(device: Any, head_dim: int, is_dropout: bool, is_causal: bool) -> int:
    """How many keys of a row of S_dmask share one scale: here all of them. Tests ask for it."""
    return 2**29


def _attend(
    q: Tensor, k: Tensor, v: Tensor, dropout_p: float, return_attn_probs: bool, **options: Any
) -> Any:
    require_tokens("q", q, "cu_seqlens_q" in options)
    if not return_attn_probs:
        return attention(q, k, v, dropout_p=dropout_p, **options)
    if real("dropout_p", dropout_p) == 0:
        return *attention(q, k, v, return_lse=True, **options), q.new_empty(0)
    options.update(dropout_p=dropout_p, seed=arrays_of("q", q).draw_seed())
    out, lse = attention(q, k, v, return_lse=True, **options)
    return out, lse, signed_weights(q.to(out.dtype), k.to(out.dtype), options)


class _NoBackward(torch.autograd.Function):
    """Lets forward run on tensors that require a gradient, without giving them a wrong one."""

    generate_vmap_rule = True

    @staticmethod
    def forward(out: Tensor, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return out.detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        return

    @staticmethod
    def backward(ctx: Any, dout: Tensor) -> NoReturn:
        raise Error("flash_attn_varlen_func has no backward pass with block_table")


def _attend_paged(
    qkv: tuple[Tensor, Tensor, Tensor],
    block_table: Tensor,
    cu_seqlens_k: Tensor,
    return_attn_probs: bool,
    **options: Any,
) -> Any:
    q, k, v = qkv
    require_tokens("q", q, True)
    require_tokens("k", k, False)
    require_indices("cu_seqlens_k", cu_seqlens_k, q, None)
    if k.dtype != q.dtype:
        raise ArgumentError(f"k has type {k.dtype}, but must have q's {q.dtype}")
    with torch.no_grad():
        lengths = cu_seqlens_k.diff()
        out, lse = attention_paged(q, k, v, block_table, lengths, return_lse=True, **options)
    if arrays_of("q", q).needs_gradient(q, k, v):
        function: Any = _NoBackward
        out = function.apply(out, q, k, v)
    return (out, lse, q.new_empty(0)) if return_attn_probs else out


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] | Tensor = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Attention of q [B, Sq, H, D] over k and v [B, Sk, Hkv, D].

    Returns out, or with return_attn_probs (out, lse [B, H, Sq], S_dmask). That is empty without
    dropout. With it, it is [B, H, Sq, Sk]: each row's weights over their largest, negative where
    dropped.
    """
    options = score_options(softmax_scale, causal, window_size, softcap)
    options.update(alibi=alibi_slopes, deterministic=determinism(deterministic))
    return _attend(q, k, v, dropout_p, return_attn_probs, **options)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] | Tensor = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    """Attention of q [Tq, H, D] over k and v [Tk, Hkv, D], cut into sequences by offsets [B + 1].

    With block_table [B, max_pages], k and v are caches [pages, page_size, Hkv, D], and there is no
    dropout or backward pass. The results are as `flash_attn_func`'s, with lse [H, Tq] and S_dmask
    [B, H, max_seqlen_q, max_seqlen_k].
    """
    options = score_options(softmax_scale, causal, window_size, softcap)
    options.update(alibi=alibi_slopes, cu_seqlens_q=cu_seqlens_q)
    options.update(max_seqlen_q=max_seqlen_q, max_seqlen_k=max_seqlen_k)
    if block_table is None:
        options.update(cu_seqlens_k=cu_seqlens_k, deterministic=determinism(deterministic))
        return _attend(q, k, v, dropout_p, return_attn_probs, **options)
    if real("dropout_p", dropout_p) != 0:
        raise ArgumentError(f"dropout_p is {dropout_p}, but must be 0 with block_table")
    return _attend_paged((q, k, v), block_table, cu_seqlens_k, return_attn_probs, **options)


def flash_attn_qkvpacked_func(qkv: Tensor, *args: Any, **kwargs: Any) -> Any:
    """`flash_attn_func` on qkv [B, S, 3, H, D]."""
    q, k, v = unpack("qkv", qkv, 3)
    return flash_attn_func(q, k, v, *args, **kwargs)


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **kwargs: Any) -> Any:
    """`flash_attn_func` on kv [B, Sk, 2, Hkv, D]."""
    k, v = unpack("kv", kv, 2)
    return flash_attn_func(q, k, v, *args, **kwargs)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, *args: Any, **kwargs: Any
) -> Any:
    """`flash_attn_varlen_func` on qkv [T, 3, H, D]."""
    q, k, v = unpack("qkv", qkv, 3)
    return flash_attn_varlen_func(
        q, k, v, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen, *args, **kwargs
    )


def flash_attn_varlen_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **kwargs: Any) -> Any:
    """`flash_attn_varlen_func` on kv [Tk, 2, Hkv, D]."""
    k, v = unpack("kv", kv, 2)
    return flash_attn_varlen_func(q, k, v, *args, **kwargs)


@torch.no_grad()
def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] | Tensor = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Appends k and v [B, S, Hkv, D] to the caches, and attends over them. It has no gradient.

    Args:
        q: [B, Sq, H, D].
        k_cache, v_cache: [rows, capacity, Hkv, D]; with block_table, [pages, page_size, Hkv, D].
        rotary_cos, rotary_sin: rotate k from position cache_seqlens on, and q likewise. Without
            causal or a window, every query takes the first of those positions.
        cache_seqlens: the lengths before this call, [B] or one number. None means full.
        cache_batch_idx: [B], each sequence's row of the caches or of block_table.
        cache_leftpad: [B], where each sequence's keys start. cache_seqlens counts those before.
        num_splits: 1 asks for `batch_invariant`. Any other is ignored.

    Returns:
        out, or with return_softmax_lse (out, lse [B, H, Sq]).
    """
    options = score_options(softmax_scale, causal, window_size, softcap)
    queries, table = Tokens("q", q, "", None), ("block_table", block_table)
    cache = Cache(queries, (k_cache, v_cache), table, cache_seqlens, cache_batch_idx, cache_leftpad)
    rotation = Rotation(rotary_cos, rotary_sin, rotary_interleaved)
    q = cache.step(q, (k, v, None), rotation, bool(causal) or options["window"] is not None)
    options.update(alibi=alibi_slopes, batch_invariant=num_splits == 1)
    return cache.attend(q, None, 0, return_lse=return_softmax_lse, **options)

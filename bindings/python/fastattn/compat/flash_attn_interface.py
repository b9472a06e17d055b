"""FlashAttention-3's functions, with its arguments in its order, for all but FP8 inputs.

The descales apply only to those, and are ignored here as they are there. So are pack_gqa, sm_margin
and scheduler_metadata, which tune its kernels.
"""

from typing import Any

import torch
from torch import Tensor

from .. import ArgumentError, attention, attention_merge
from .._ops.arguments import integer
from .flash_attn._arguments import (
    determinism,
    require_indices,
    require_tokens,
    score_options,
    split_heads,
)
from .flash_attn._cache import Cache, Rotation, with_value_queries
from .flash_attn._tokens import Tokens


def _chunk_mask(shifts: Tensor, queries: int, keys: int, chunk: int) -> Tensor:
    """[B, 1, queries, keys], given each sequence's count of keys less its count of queries."""
    i, j = (torch.arange(extent, device=shifts.device) for extent in (queries, keys))
    return (shifts[:, None] + i)[:, None, :, None] // chunk == j // chunk


def _attend(
    qkv: tuple[Tensor, Tensor, Tensor], qv: Tensor | None, attention_chunk: int, **options: Any
) -> Any:
    (q, k, v), ragged = qkv, "cu_seqlens_q" in options
    for name, x in (("q", q), ("k", k), ("v", v)):
        require_tokens(name, x, ragged)
    if qv is not None:
        if k.shape[:-1] != v.shape[:-1]:
            raise ArgumentError(f"v must be a tensor {[*k.shape[:-1], v.shape[-1]]}")
        q, k = with_value_queries(q, qv, v), torch.cat((v, k), -1)
    if chunk := integer("attention_chunk", attention_chunk, low=0):
        if ragged:
            shifts = options["cu_seqlens_k"].diff() - options["cu_seqlens_q"].diff()
            extents = [integer(x, options[x], low=0) for x in ("max_seqlen_q", "max_seqlen_k")]
        else:
            shifts = q.new_full((1,), k.shape[1] - q.shape[1], dtype=torch.int64)
            extents = [q.shape[1], k.shape[1]]
        options["mask"] = _chunk_mask(shifts, extents[0], extents[1], chunk)
    return attention(q, k, v, **options)


def _used_offsets(
    offsets_q: Tensor, offsets_k: Tensor, used_q: Tensor | None, used_k: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Cuts each sequence in three: its used tokens, its other queries, and its other keys."""
    q_ends = offsets_q[1:] if used_q is None else offsets_q[:-1] + used_q
    k_ends = offsets_k[1:] if used_k is None else offsets_k[:-1] + used_k
    q_cuts = torch.stack((q_ends, offsets_q[1:], offsets_q[1:]), 1)
    k_cuts = torch.stack((k_ends, k_ends, offsets_k[1:]), 1)
    return torch.cat((offsets_q[:1], q_cuts.flatten())), torch.cat(
        (offsets_k[:1], k_cuts.flatten())
    )


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: tuple[int, int] | Tensor = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    deterministic: bool = False,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
) -> Any:
    """Attention of q [B, Sq, H, D] over k [B, Sk, Hkv, D] and v [B, Sk, Hkv, Dv].

    qv [B, Sq, H, Dv] adds its products with v to the scores. A positive attention_chunk cuts the
    positions into chunks of that size, and a query sees only its own.

    Returns out, or with return_attn_probs (out, lse [B, H, Sq]).
    """
    return _attend(
        (q, k, v),
        qv,
        attention_chunk,
        deterministic=determinism(deterministic),
        return_lse=return_attn_probs,
        **score_options(softmax_scale, causal, window_size, softcap),
    )


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    softmax_scale: float | None = None,
    causal: bool = False,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: tuple[int, int] | Tensor = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    deterministic: bool = False,
    num_heads_q: int | None = None,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
) -> Any:
    """`flash_attn_func` on qkv [B, S, 3, H, D], or on [B, S, H + 2 Hkv, D] with num_heads_q."""
    q, k, v = split_heads(qkv, num_heads_q)
    return flash_attn_func(
        q,
        k,
        v,
        softmax_scale,
        causal,
        window_size=window_size,
        attention_chunk=attention_chunk,
        softcap=softcap,
        deterministic=deterministic,
        return_attn_probs=return_attn_probs,
    )


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: tuple[int, int] | Tensor = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    deterministic: bool = False,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
) -> Any:
    """`flash_attn_func` on tokens [T, H, D] that offsets [B + 1] cut into sequences.

    seqused_q and seqused_k [B] say how many of a sequence's first tokens count. The other queries
    give zeros. lse is [H, Tq].
    """
    batch = Tokens("q", q, "cu_seqlens_q", cu_seqlens_q).batch
    require_indices("cu_seqlens_k", cu_seqlens_k, q, batch + 1)
    if seqused_q is not None or seqused_k is not None:
        for name, used in (("seqused_q", seqused_q), ("seqused_k", seqused_k)):
            if used is not None:
                require_indices(name, used, q, batch)
        cu_seqlens_q, cu_seqlens_k = _used_offsets(cu_seqlens_q, cu_seqlens_k, seqused_q, seqused_k)
    return _attend(
        (q, k, v),
        qv,
        attention_chunk,
        cu_seqlens_q=cu_seqlens_q,
        cu_seqlens_k=cu_seqlens_k,
        max_seqlen_q=max_seqlen_q,
        max_seqlen_k=max_seqlen_k,
        deterministic=determinism(deterministic),
        return_lse=return_attn_probs,
        **score_options(softmax_scale, causal, window_size, softcap),
    )


@torch.no_grad()
def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    qv: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    page_table: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k_new: Tensor | None = None,
    max_seqlen_q: int | None = None,
    rotary_seqlens: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] | Tensor = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    scheduler_metadata: Tensor | None = None,
    num_splits: int = 0,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """FlashAttention-2's function of this name, with page_table for block_table.

    q is ragged with cu_seqlens_q, and k and v with cu_seqlens_k_new. rotary_seqlens [B] takes the
    place of cache_seqlens for the rotation.

    Returns out, or with return_softmax_lse (out, lse, None, None).
    """
    options = score_options(softmax_scale, causal, window_size, softcap)
    chunk = integer("attention_chunk", attention_chunk, low=0)
    queries = Tokens("q", q, "cu_seqlens_q", cu_seqlens_q)
    table = "page_table", page_table
    cache = Cache(queries, (k_cache, v_cache), table, cache_seqlens, cache_batch_idx, cache_leftpad)
    rotation = Rotation(rotary_cos, rotary_sin, rotary_interleaved, rotary_seqlens)
    advance = bool(causal or chunk) or options["window"] is not None
    result = cache.attend(
        cache.step(q, (k, v, cu_seqlens_k_new), rotation, advance),
        qv,
        chunk,
        max_seqlen_q=None if cu_seqlens_q is None else max_seqlen_q,
        batch_invariant=num_splits == 1,
        return_lse=return_softmax_lse,
        **options,
    )
    return (*result, None, None) if return_softmax_lse else result


def get_scheduler_metadata(
    batch_size: int,
    max_seqlen_q: int,
    max_seqlen_k: int,
    num_heads_q: int,
    num_heads_kv: int,
    headdim: int,
    cache_seqlens: Tensor,
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    """An empty tensor: here each call makes its own schedule on the device."""
    return cache_seqlens.new_empty(0, dtype=torch.int32)


def flash_attn_combine(
    out_partial: Tensor,
    lse_partial: Tensor,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """Merges N results [N, B, Sq, H, Dv] by their lse [N, B, Sq, H]. Returns out and lse."""
    if out_partial.ndim != 5 or len(out_partial) == 0 or lse_partial.shape != out_partial.shape[:4]:
        raise ArgumentError(
            f"out_partial has shape {list(out_partial.shape)} and lse_partial "
            f"{list(lse_partial.shape)}, but they must be [N, B, Sq, H, Dv] and [N, B, Sq, H]"
        )
    total = torch.zeros_like(out_partial[0], dtype=torch.float32)
    lse = torch.full_like(lse_partial[0].mT, -torch.inf)
    for part, part_lse in zip(out_partial, lse_partial, strict=True):
        total, lse = attention_merge(total, lse, part, part_lse.mT)
    return total.to(out_dtype or out_partial.dtype) if out is None else out.copy_(total), lse.mT

"""Sparse models, which choose keys for each query and pass them as `indices` [B, Sq, K]."""

from typing import Any

import torch
from torch import Tensor

from .. import ArgumentError, attention_paged


def chosen_mask(indices: Tensor, keys: int) -> Tensor:
    """Booleans [B, 1, Sq, Sk]. A negative index chooses nothing."""
    if indices.ndim != 3 or indices.is_floating_point():
        raise ArgumentError(
            f"indices has rank {indices.ndim} and type {indices.dtype}, but must be integers "
            "[B, Sq, K]: use attn_implementation='eager'"
        )
    # The spare columns take the negative ones, and keep the rows aligned.
    width = (keys // 16 + 1) * 16
    chosen = indices.new_zeros((*indices.shape[:2], width), dtype=torch.bool)
    return chosen.scatter_(2, indices.long().where(indices >= 0, keys), True)[:, None, :, :keys]


def can_read_chosen(qkv: tuple[Tensor, ...], most: int, options: dict[str, Any]) -> bool:
    """Whether this is a step of decoding that `read_chosen` can take, and has keys to pass over."""
    query, key, _ = qkv
    if query.shape[2] != 1 or not 0 < most < key.shape[2]:
        return False
    if any(x.requires_grad or x.dtype != query.dtype for x in qkv):
        return False
    if torch.is_autocast_enabled(query.device.type) or options["dropout_p"]:
        return False
    return all(options.get(name) is None for name in ("bias", "sinks", "cu_seqlens_q"))


def read_chosen(
    qkv: tuple[Tensor, ...], seen: Tensor, most: int, options: dict[str, Any]
) -> Tensor:
    """[B, 1, H, Dv] for one query [B, H, 1, D], which sees at most `most` keys of `seen` [B, Sk].

    No other key is read. Each key head is a sequence of its own over pages of 1, which makes the
    keys [B, Hk, Sk, D] a paged cache as they lie.
    """
    query, key, value = qkv
    batch, kv_heads, keys, _ = key.shape
    counts = seen.expand(batch, -1).cumsum(1, dtype=torch.int32)
    ranks = torch.arange(most, dtype=torch.int32, device=key.device).repeat(batch, 1)
    listed = torch.searchsorted(counts, ranks, right=True, out_int32=True)
    starts = torch.arange(batch * kv_heads, dtype=torch.int32, device=key.device) * keys
    table = (listed[:, None] + starts.view(batch, kv_heads, 1)).flatten(0, 1)
    lengths = counts[:, -1:].repeat(1, kv_heads).flatten()
    q = query.reshape(batch * kv_heads, 1, -1, query.shape[-1])
    k_cache, v_cache = (x.reshape(-1, 1, 1, x.shape[-1]) for x in (key, value))
    out: Tensor = attention_paged(
        q, k_cache, v_cache, table, lengths, scale=options["scale"], softcap=options["softcap"]
    )
    return out.view(batch, 1, -1, value.shape[-1])

"""The cache/ cases: rotating queries and keys, and writing tokens to a paged cache."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

import fastattn
from cases import (
    Case,
    Peer,
    Trial,
    fp8_scales,
    memory_bound,
    normal_source,
    require_alike,
    require_close,
    to_fp8,
)

HEADS, KV_HEADS, HEAD_DIM, PAGE_SIZE = 32, 8, 128, 16
POSITIONS = 4096
CHECKED_TOKENS = 256
FP8_TOLERANCE = 0.04  # rounding to three bits of fraction costs normal data 0.027


def _tables(device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """cos and sin, as fp32 [POSITIONS, D / 2]."""
    frequencies = torch.logspace(0, -4, HEAD_DIM // 2, device=device)
    angles = torch.arange(POSITIONS, device=device)[:, None] * frequencies
    return angles.cos(), angles.sin()


def _rotated(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    """The formula, for x [..., tokens, H, D] and a row of the tables for each token."""
    (first, second), cos, sin = x.chunk(2, -1), cos[:, None], sin[:, None]
    return torch.cat([first * cos - second * sin, first * sin + second * cos], -1)


def _sample(tokens: int) -> slice:
    return slice(None, None, max(tokens // CHECKED_TOKENS, 1) | 1)


def rotary(batch: int, length: int, device: torch.device) -> Trial:
    x = normal_source(torch.bfloat16, device)(batch, length, HEADS, HEAD_DIM)
    cos, sin = (table[:length] for table in _tables(device))

    def check(out: torch.Tensor) -> None:
        rows = _sample(length)
        require_close("out", out[:, rows], _rotated(x[:, rows], cos[rows], sin[rows]))

    peer = Peer("PyTorch", lambda: functools.partial(_rotated, x, cos.to(x), sin.to(x)))
    return memory_bound(2 * x.nbytes, lambda: fastattn.rotary(x, cos, sin), check, [peer])


def append(tokens: int, device: torch.device) -> Trial:
    """Rotates the keys, and writes keys and values to shuffled pages of an FP8 cache."""
    k, v = normal_source(torch.bfloat16, device)(2, tokens, KV_HEADS, HEAD_DIM)
    (cos, sin), (k_scale, v_scale) = _tables(device), fp8_scales(KV_HEADS, device)
    positions = torch.arange(tokens, dtype=torch.int32, device=device) % POSITIONS
    pages = torch.randperm(tokens // PAGE_SIZE, generator=torch.Generator().manual_seed(0))
    slots = (pages[:, None] * PAGE_SIZE + torch.arange(PAGE_SIZE)).flatten().int().to(device)
    shape = (2, len(pages), PAGE_SIZE, KV_HEADS, HEAD_DIM)
    ours, theirs = (torch.zeros(shape, dtype=torch.uint8, device=device) for _ in range(2))
    caches = ours.view(torch.float8_e4m3fn).unbind()

    def call() -> Sequence[torch.Tensor]:
        k_cache, v_cache = caches
        tables: dict[str, Any] = {"cos": cos, "sin": sin, "positions": positions}
        fastattn.cache_append(
            k, v, k_cache, v_cache, slots, k_scale=k_scale, v_scale=v_scale, **tables
        )
        return caches

    def unfused() -> Sequence[torch.Tensor]:
        stored = to_fp8(_rotated(k, cos[positions], sin[positions]), k_scale), to_fp8(v, v_scale)
        for cache, x in zip(theirs, stored, strict=True):
            cache.flatten(0, 1)[slots] = x.view(torch.uint8)
        return theirs.view(torch.float8_e4m3fn).unbind()

    def check(result: Sequence[torch.Tensor]) -> None:
        rows = _sample(tokens)
        keys = _rotated(k[rows], cos[positions[rows]], sin[positions[rows]])
        expected = {"k_cache": keys / k_scale[:, None], "v_cache": v[rows] / v_scale[:, None]}
        for (name, wanted), cache in zip(expected.items(), result, strict=True):
            require_alike(name, cache.float().flatten(0, 1)[slots[rows]], wanted, FP8_TOLERANCE)

    moved = k.nbytes + v.nbytes + ours.nbytes
    return memory_bound(moved, call, check, [Peer("PyTorch", lambda: unfused)])


def cases(device: torch.device) -> list[Case]:
    if device.type == "cpu":
        return []
    return [
        Case("cache/rotary", functools.partial(rotary, 4, POSITIONS, device)),
        Case("cache/append_rotary_fp8", functools.partial(append, 16384, device)),
    ]

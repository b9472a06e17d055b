"""The decode/ cases: attention over a paged cache."""

import functools
import itertools
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import fastattn
from cases import (
    RATES,
    Call,
    Case,
    Peer,
    Trial,
    fp8_scales,
    kernels_of,
    normal_source,
    require_close,
    to_fp8,
)

PLAIN_PAGE_SIZE = 64  # against which pages of 1 are measured


@dataclass(frozen=True)
class Workload:
    singles: int  # sequences with one query, which come first
    length: int  # keys of every sequence
    chunks: int = 0  # sequences with `chunk` causal queries
    chunk: int = 0
    heads: int = 32
    kv_heads: int = 8
    head_dim: int = 128
    page_size: int = 16
    latent: int = 0  # if set, the values are this many first channels of the keys
    chosen: int = 0  # if set, all share one sequence of keys, and each query picks this many
    fp8: bool = False
    invariant: bool = False

    def flops(self) -> float:
        chunk_scores = self.chunk * (self.length - (self.chunk - 1) / 2)
        scores = self.singles * (self.chosen or self.length) + self.chunks * chunk_scores
        return 2 * scores * self.heads * (self.head_dim + (self.latent or self.head_dim))

    def plain(self) -> "Workload":
        """Without the options whose cost is measured against this library's own plain call."""
        page_size = PLAIN_PAGE_SIZE if self.page_size == 1 and not self.chosen else self.page_size
        return replace(self, page_size=page_size, fp8=False, invariant=False)


class Batch:
    """Ragged queries, and the keys both as [B, length, Hkv, D] and in shuffled pages."""

    def __init__(self, workload: Workload, device: torch.device) -> None:
        normal = normal_source(torch.bfloat16, device)
        self.workload, size = workload, workload.singles + workload.chunks
        counts = [1] * workload.singles + [workload.chunk] * workload.chunks
        self.starts = [0, *itertools.accumulate(counts)]
        self.q = normal(self.starts[-1], workload.heads, workload.head_dim)
        token = (workload.kv_heads, workload.head_dim)
        self.k = normal(1 if workload.chosen else size, workload.length, *token)
        self.v = self.k[..., : workload.latent] if workload.latent else normal(*self.k.shape)

        self.options: dict[str, Any] = {"batch_invariant": workload.invariant}
        if workload.fp8:
            self.options["k_scale"], self.options["v_scale"] = fp8_scales(token[0], device)
        pages = len(self.k) * workload.length // workload.page_size
        order = torch.randperm(pages, generator=torch.Generator().manual_seed(0)).to(device)

        def paged(x: torch.Tensor, scale: str) -> torch.Tensor:
            x = x.view(pages, workload.page_size, *token)[order]
            return to_fp8(x, self.options[scale]) if workload.fp8 else x

        k_cache = paged(self.k, "k_scale")
        v_cache = k_cache[..., : workload.latent] if workload.latent else paged(self.v, "v_scale")
        self.caches = k_cache, v_cache
        self.table = order.argsort().int().view(len(self.k), -1)
        if workload.chosen:
            draws = normal_source(torch.float32, device)(size, workload.length)
            self.picks = draws.topk(workload.chosen).indices
            self.table = self.table[0][self.picks]
        seen = workload.chosen or workload.length
        self.lengths = torch.full((size,), seen, dtype=torch.int32, device=device)

    def cache_bytes(self) -> int:
        return sum(x.nbytes for x in self.caches[: 1 if self.workload.latent else 2])

    def _paged(self, q: torch.Tensor, count: int, **options: Any) -> Call:
        (k_cache, v_cache), table, lengths = self.caches, self.table[:count], self.lengths[:count]
        options.update(self.options)
        return lambda: fastattn.attention_paged(q, k_cache, v_cache, table, lengths, **options)

    def _single_tokens(self) -> Call:
        return self._paged(self.q[: self.workload.singles, None], self.workload.singles)

    def _chunks(self) -> torch.Tensor:
        return self.q[self.workload.singles :].view(self.workload.chunks, -1, *self.q.shape[1:])

    def together(self) -> Call:
        workload, size = self.workload, len(self.lengths)
        if not workload.chunks:
            return self._single_tokens()
        if not workload.singles:
            return self._paged(self._chunks(), size, causal=True)
        offsets = torch.tensor(self.starts, dtype=torch.int32, device=self.q.device)
        return self._paged(
            self.q, size, cu_seqlens_q=offsets, max_seqlen_q=workload.chunk, causal=True
        )

    def apart(self) -> Call:
        first, singles = self.workload.singles, self._single_tokens()
        q, k, v = self._chunks(), self.k[first:], self.v[first:]
        return lambda: (singles(), fastattn.attention(q, k, v, causal=True))

    def unpaged(self, backend: SDPBackend) -> Call:
        q, k, v = (x.transpose(1, 2) for x in (self.q[:, None], self.k, self.v))

        def call() -> torch.Tensor:
            with sdpa_kernel(backend):
                return scaled_dot_product_attention(q, k, v, enable_gqa=True)

        return call

    def _seen(self, x: torch.Tensor, scale: str, sequence: int, kv_head: int) -> torch.Tensor:
        """A sequence's keys or values as the cache holds them, in fp32 [length, D]."""
        x = x[0, self.picks[sequence]] if self.workload.chosen else x[sequence]
        if self.workload.fp8:
            x = to_fp8(x, self.options[scale]).float() * self.options[scale][:, None]
        return x[:, kv_head].float()

    def check(self, out: torch.Tensor) -> None:
        """One key head of the first, a middle and the last sequence, by the formula in fp32."""
        out, size = out.view(*self.q.shape[:2], -1), len(self.lengths)
        kv_heads = self.workload.kv_heads
        group = self.workload.heads // kv_heads
        for b, kv_head in ((0, 0), (size // 2, kv_heads // 2), (size - 1, kv_heads - 1)):
            rows = slice(self.starts[b], self.starts[b + 1])
            heads = slice(kv_head * group, (kv_head + 1) * group)
            q = self.q[rows, heads].transpose(0, 1).float()
            k = self._seen(self.k, "k_scale", b, kv_head)
            v = self._seen(self.v, "v_scale", b, kv_head)
            keys = torch.arange(len(k), device=k.device)
            scores = (q @ k.T * q.shape[-1] ** -0.5).masked_fill(
                keys > keys[-q.shape[1] :, None], -torch.inf
            )
            name = f"out of sequence {b}, key head {kv_head}"
            require_close(name, out[rows, heads].transpose(0, 1), scores.softmax(-1) @ v)


def _peers(batch: Batch) -> list[Peer]:
    workload = batch.workload
    if workload != workload.plain():
        return [Peer("plain", lambda: Batch(workload.plain(), batch.q.device).together())]
    if workload.chunks:
        return [Peer("apart", batch.apart)] if workload.singles else []
    if workload.latent:  # PyTorch has no decoding kernel for such heads
        return []
    return [Peer("cuDNN (not paged)", lambda: batch.unpaged(SDPBackend.CUDNN_ATTENTION))]


def prepare(workload: Workload, device: torch.device) -> Trial:
    batch = Batch(workload, device)
    call, flops, read = batch.together(), workload.flops(), batch.cache_bytes()
    trial = Trial(kernels_of(call), flops, call, batch.check, _peers(batch), least_bytes=read)
    bound_by_memory = read / RATES["H100"].bytes > flops / RATES["H100"].flops
    return replace(trial, bytes_moved=read) if bound_by_memory else trial


def cases(device: torch.device) -> list[Case]:
    if device.type == "cpu":
        return []
    latent = Workload(64, 4096, heads=128, kv_heads=1, head_dim=576, page_size=64, latent=512)
    workloads = {
        "b32_4k": Workload(32, 4096),
        "b1_32k": Workload(1, 32768),
        "mixed": Workload(32, 4096, chunks=4, chunk=512),
        "b32_4k_q16": Workload(0, 4096, chunks=32, chunk=16),
        "b32_4k_invariant": Workload(32, 4096, invariant=True),
        "fp8_b32_4k": Workload(32, 4096, fp8=True),
        "prefill_pages_of_1": Workload(0, 4096, chunks=4, chunk=2048, page_size=1),
        "mla_h16": replace(latent, heads=16),
        "mla_h128": latent,
        "mla_top2048": replace(latent, singles=4096, length=32768, page_size=1, chosen=2048),
    }
    return [
        Case(f"decode/{name}", functools.partial(prepare, workload, device))
        for name, workload in workloads.items()
    ]

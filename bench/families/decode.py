"""The decode/ cases: attention over a paged cache."""

import functools
import itertools
from dataclasses import dataclass

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import fastattn
from cases import Call, Case, Peer, Trial, kernels_of, memory_bound, normal_source, require_close

HEADS, KV_HEADS, HEAD_DIM, PAGE_SIZE = 32, 8, 128, 16
GROUP = HEADS // KV_HEADS


@dataclass(frozen=True)
class Workload:
    singles: int  # sequences with one query, which come first
    length: int  # keys of every sequence
    chunks: int = 0  # sequences with `chunk` causal queries
    chunk: int = 0


class Batch:
    """Ragged queries, and the keys both as [B, length, Hkv, D] and in shuffled pages."""

    def __init__(self, workload: Workload, device: torch.device) -> None:
        normal = normal_source(torch.bfloat16, device)
        self.workload, size = workload, workload.singles + workload.chunks
        counts = [1] * workload.singles + [workload.chunk] * workload.chunks
        self.starts = [0, *itertools.accumulate(counts)]
        self.q = normal(self.starts[-1], HEADS, HEAD_DIM)
        self.k, self.v = (normal(size, workload.length, KV_HEADS, HEAD_DIM) for _ in "kv")
        pages = size * workload.length // PAGE_SIZE
        order = torch.randperm(pages, generator=torch.Generator().manual_seed(0)).to(device)
        k_cache, v_cache = [
            x.view(pages, PAGE_SIZE, KV_HEADS, HEAD_DIM)[order] for x in (self.k, self.v)
        ]
        self.caches = k_cache, v_cache
        self.table = order.argsort().int().view(size, -1)
        self.lengths = torch.full((size,), workload.length, dtype=torch.int32, device=device)

    def single_tokens(self) -> Call:
        count = self.workload.singles
        tables = (self.table[:count], self.lengths[:count])
        return functools.partial(
            fastattn.attention_paged, self.q[:count, None], *self.caches, *tables
        )

    def together(self) -> Call:
        return functools.partial(
            fastattn.attention_paged,
            self.q,
            *self.caches,
            self.table,
            self.lengths,
            cu_seqlens_q=torch.tensor(self.starts, dtype=torch.int32, device=self.q.device),
            max_seqlen_q=self.workload.chunk,
            causal=True,
        )

    def apart(self) -> Call:
        first, singles = self.workload.singles, self.single_tokens()
        q = self.q[first:].view(self.workload.chunks, -1, HEADS, HEAD_DIM)
        k, v = self.k[first:], self.v[first:]
        return lambda: (singles(), fastattn.attention(q, k, v, causal=True))

    def unpaged(self, backend: SDPBackend) -> Call:
        q, k, v = (x.transpose(1, 2) for x in (self.q[:, None], self.k, self.v))

        def call() -> torch.Tensor:
            with sdpa_kernel(backend):
                return scaled_dot_product_attention(q, k, v, enable_gqa=True)

        return call

    def check(self, out: torch.Tensor) -> None:
        """One key head of the first, a middle and the last sequence, by the formula in fp32."""
        out, size = out.view(self.q.shape), len(self.k)
        for b, kv_head in ((0, 0), (size // 2, KV_HEADS // 2), (size - 1, KV_HEADS - 1)):
            rows = slice(self.starts[b], self.starts[b + 1])
            heads = slice(kv_head * GROUP, (kv_head + 1) * GROUP)
            q = self.q[rows, heads].transpose(0, 1).float()
            k, v = self.k[b, :, kv_head].float(), self.v[b, :, kv_head].float()
            keys = torch.arange(len(k), device=k.device)
            scores = (q @ k.T * HEAD_DIM**-0.5).masked_fill(
                keys > keys[-q.shape[1] :, None], -torch.inf
            )
            name = f"out of sequence {b}, key head {kv_head}"
            require_close(name, out[rows, heads].transpose(0, 1), scores.softmax(-1) @ v)


def prepare(workload: Workload, device: torch.device) -> Trial:
    batch = Batch(workload, device)
    if not workload.chunks:
        cudnn = Peer("cuDNN (not paged)", lambda: batch.unpaged(SDPBackend.CUDNN_ATTENTION))
        return memory_bound(2 * batch.k.nbytes, batch.single_tokens(), batch.check, [cudnn])
    chunk_scores = workload.chunk * (workload.length - (workload.chunk - 1) / 2)
    scores = workload.singles * workload.length + workload.chunks * chunk_scores
    call, peers = batch.together(), [Peer("apart", batch.apart)]
    return Trial(kernels_of(call), 4 * scores * HEADS * HEAD_DIM, call, batch.check, peers)


def cases(device: torch.device) -> list[Case]:
    if device.type == "cpu":
        return []
    workloads = {
        "b32_4k": Workload(32, 4096),
        "b1_32k": Workload(1, 32768),
        "mixed": Workload(32, 4096, chunks=4, chunk=512),
    }
    return [
        Case(f"decode/{name}", functools.partial(prepare, workload, device))
        for name, workload in workloads.items()
    ]

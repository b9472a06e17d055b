"""Attention over a paged cache, cache_append, and their benchmark."""

import numpy as np
import pytest
import torch
from torch.nn.attention import SDPBackend

import fastattn
from cases import WrongResult
from families import decode
from graphs import capture
from reference import assert_accurate, normal

PAGES, PAGE_SIZE, KV_HEADS, HEAD_DIM = 24, 8, 2, 32


class Cache:
    """Sequences appended to shuffled pages of a cache that is otherwise NaN."""

    def __init__(self, lengths, dtype=torch.float16, device="cpu"):
        shape = (len(lengths), 64, KV_HEADS, HEAD_DIM)
        self.k, self.v = (normal(*shape, dtype=dtype, device=device) for _ in "kv")
        self.lengths = torch.tensor(lengths, dtype=torch.int32, device=device)
        self.table = torch.randperm(PAGES).view(3, -1)[: len(lengths)].int().to(device)
        both = self.k.new_full((PAGES, 2, PAGE_SIZE, KV_HEADS, HEAD_DIM), torch.nan)
        self.caches = both.unbind(1)
        tokens = torch.arange(64, device=device)
        slots = self.table[:, tokens // PAGE_SIZE] * PAGE_SIZE + tokens % PAGE_SIZE
        self.present = tokens < self.lengths[:, None]
        slots = torch.where(self.present, slots, -1).flatten()
        fastattn.cache_append(self.k.flatten(0, 1), self.v.flatten(0, 1), *self.caches, slots)

    def queries(self, *tokens):
        return normal(*tokens, 4, HEAD_DIM, dtype=self.k.dtype, device=self.k.device)

    def attend(self, q, **options):
        return fastattn.attention_paged(q, *self.caches, self.table, self.lengths, **options)

    def check(self, q, out, **options):
        options["seqlens_k"] = self.lengths
        assert_accurate({"out": out}, q, self.k, self.v, torch.zeros_like(q), options)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize(
    "options",
    [{}, {"causal": True, "scale": 0.3}, {"window": (9, 2), "softcap": 3.0, "diagonal": "start"}],
)
def test_padded(backend_device, dtype, options):
    cache = Cache([64, 0, 21], dtype, backend_device)
    # The second call repeats the first's packed arguments with new addresses.
    for q in (cache.queries(3, 2), cache.queries(3, 2)):
        cache.check(q, cache.attend(q, **options), **options)


def test_ragged_with_int64_tables(backend_device):
    cache = Cache([64, 40, 21], device=backend_device)
    q, offsets = cache.queries(33), torch.tensor([0, 1, 31, 33], device=backend_device)
    cache.table, cache.lengths = cache.table.long(), cache.lengths.long()
    options = {"cu_seqlens_q": offsets, "causal": True}
    out, lse = cache.attend(q, max_seqlen_q=30, max_seqlen_k=64, return_lse=True, **options)
    options["cu_seqlens_k"] = torch.tensor([0, 64, 104, 125])
    k, v = cache.k[cache.present], cache.v[cache.present]
    assert_accurate({"out": out, "lse": lse}, q, k, v, torch.zeros_like(q), options)


def test_other_keywords_are_as_in_attention(device):
    cache = Cache([64, 40, 21], torch.float32, device)
    q = cache.queries(3, 5)
    options = {
        "seqlens_q": torch.tensor([5, 0, 2], device=device),
        "alibi": normal(4, device=device).abs(),
        "sinks": normal(4, device=device),
        "return_lse": True,
    }
    expected = fastattn.attention(q, cache.k, cache.v, seqlens_k=cache.lengths, **options)
    torch.testing.assert_close(cache.attend(q, **options), expected)


def test_numpy():
    k_cache, v_cache = np.full((2, 3, 4, 1, 8), np.nan, np.float32)
    v = np.arange(16, dtype=np.float32).reshape(2, 1, 8)
    fastattn.cache_append(np.ones_like(v), v, k_cache, v_cache, np.array([8, 9]))
    q = np.ones((1, 1, 2, 8), np.float32)
    out = fastattn.attention_paged(q, k_cache, v_cache, np.array([[2, -1]]), np.array([2]))
    np.testing.assert_allclose(out[0, 0], np.repeat(v.mean(0), 2, 0))
    k_cache.flags.writeable = False
    with pytest.raises(fastattn.ArgumentError, match="k_cache is read-only"):
        fastattn.cache_append(v, v, k_cache, v_cache, np.array([8, 9]))


def test_gradients_are_refused():
    cache = Cache([5])
    q, k = cache.queries(1, 1).requires_grad_(), cache.k[0, :1].clone().requires_grad_()
    with torch.no_grad():
        out = cache.attend(q)
    cache.check(q, out)
    with pytest.raises(fastattn.ArgumentError, match="q requires a gradient"):
        cache.attend(q)
    with pytest.raises(fastattn.ArgumentError, match="k requires a gradient"):
        fastattn.cache_append(k, k, *cache.caches, torch.tensor([0]))


def test_bad_arguments():
    cache = Cache([5])
    with pytest.raises(fastattn.ArgumentError, match="cu_seqlens_q is required"):
        cache.attend(cache.queries(1))
    with pytest.raises(fastattn.ArgumentError, match="must be a pair"):
        cache.attend(cache.queries(1, 1), window=3)
    with pytest.raises(fastattn.ArgumentError, match="k_cache has type float16"):
        cache.attend(cache.queries(1, 1).float())


def test_bad_page_is_a_fault(device):
    cache = Cache([5, 20], device=device)
    cache.table[1, 2] = PAGES
    with pytest.raises(fastattn.Error, match=r"page_table\[1, 2\] is 24"):
        cache.attend(cache.queries(2, 1))
        fastattn.synchronize()


@pytest.mark.gpu
def test_graph_replays_a_step_of_decoding():
    cache = Cache([7, 30], device="cuda")
    q, rows = cache.queries(2, 1), torch.arange(2, device="cuda")

    def step():
        at = cache.lengths.long()
        slots = cache.table[rows, at // PAGE_SIZE] * PAGE_SIZE + at % PAGE_SIZE
        fastattn.cache_append(cache.k[rows, at], cache.v[rows, at], *cache.caches, slots)
        cache.lengths += 1
        return cache.attend(q)

    graph, out = capture(step)
    for _ in range(3):
        graph.replay()
        cache.check(q, out)
    assert cache.lengths.tolist() == [11, 34]


@pytest.mark.parametrize("chunks", [0, 2])
def test_benchmark_case(chunks):
    workload, cpu = decode.Workload(3, 64, chunks, chunk=20), torch.device("cpu")
    trial = decode.prepare(workload, cpu)
    out = trial.call()
    trial.check(out)
    for wrong in (out * 1.05, out.roll(1, -1), out * torch.nan):
        with pytest.raises(WrongResult):
            trial.check(wrong)
    if chunks:
        trial.check(torch.cat([part.flatten(0, 1) for part in trial.peers[0].prepare()()]))
    else:
        trial.check(decode.Batch(workload, cpu).unpaged(SDPBackend.MATH)()[:, :, 0])

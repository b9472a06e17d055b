"""flash_attn_with_kvcache of FlashAttention-2 and 3, and the varlen call over pages."""

import itertools

import pytest
import torch

import fastattn
from fastattn.compat import flash_attn, flash_attn_interface
from graphs import capture
from reference import angles, assert_accurate, assert_near, normal, rotated

BATCH, ROOM, PAGE = 3, 48, 8
LENGTHS = [20, 1, 41]


class Caches:
    """Rows of keys and values, and what holds them for a call."""

    def __init__(self, device, paged=False, indexed=False, widths=(32, 32)):
        self.kind = {"dtype": torch.float16, "device": device}
        self.rows = [4, 0, 2] if indexed else [0, 1, 2]
        count = 5 if indexed else BATCH
        self.table = torch.randperm(count * ROOM // PAGE).view(count, -1) if paged else None
        shape = (count * ROOM // PAGE, PAGE) if paged else (count, ROOM)
        # As a latent cache lies: v's channels, and then k's.
        self.v, self.k = normal(*shape, 2, sum(widths), **self.kind).split(widths[::-1], -1)
        self.batch_idx = self.indices(self.rows) if indexed else None
        self.pages = self.indices(self.table.tolist()) if paged else None

    def indices(self, values):
        return torch.tensor(values, dtype=torch.int32, device=self.kind["device"])

    def contents(self):
        """Copies of k and v, as [rows, ROOM, Hkv, D] on the CPU."""
        copies = [x.cpu().clone() for x in (self.k, self.v)]
        return copies if self.table is None else [x[self.table].flatten(1, 2) for x in copies]


def check_step(caches, before, tokens, results, *, tables=None, leftpad=None, chunk=0, **options):
    """`tokens` has each sequence's q, k, v and qv, and `results` its out and lse."""
    after, turns = caches.contents(), options.pop("turns", LENGTHS)
    moves = options.get("causal") or options.get("window") or chunk
    for b, ((q, k, v, qv), (out, lse)) in enumerate(zip(tokens, results, strict=True)):
        row, end = caches.rows[b], LENGTHS[b] + len(k)
        if tables is not None:
            k = rotated(k, *tables, turns[b] + torch.arange(len(k)), True)
            at = turns[b] + torch.arange(len(q)) * bool(moves)
            q = fastattn.rotary(q, *tables, at.to(q.device), interleaved=True)
        if len(k):
            assert_near(after[0][row, LENGTHS[b] : end], k)
            before[0][row, LENGTHS[b] : end] = after[0][row, LENGTHS[b] : end]
            before[1][row, LENGTHS[b] : end] = v.cpu()
        k, v = (x[None, row, leftpad[b] if leftpad else 0 : end] for x in before)
        if qv is not None:
            q, k = torch.cat((q, qv), -1), torch.cat((k, v), -1)
        if chunk:
            i, j = torch.arange(len(q))[:, None] + k.shape[1] - len(q), torch.arange(k.shape[1])
            options["visible"] = ((i - i % chunk <= j) & (j < i - i % chunk + chunk))[None]
        if len(q):
            ours = {"out": out[None], "lse": lse[None]}
            assert_accurate(ours, q[None], k, v, torch.zeros_like(out[None]), options)
    torch.testing.assert_close(after, before, rtol=0, atol=0)


@pytest.mark.parametrize("leftpad", [None, [7, 0, 33]], ids=["whole", "leftpad"])
@pytest.mark.parametrize("storage", ["rows", "batch_idx", "block_table"])
@pytest.mark.parametrize(
    ("queries", "new", "rotate", "options"),
    [
        (1, 0, False, {}),
        (1, 1, True, {"causal": True}),
        (5, 3, True, {}),
        (5, 5, True, {"window": (9, 1), "scale": 0.3, "softcap": 4.0}),
        (6, 6, False, {"causal": True}),
    ],
)
def test_version_2(device, queries, new, rotate, options, storage, leftpad):
    caches = Caches(device, storage == "block_table", storage == "batch_idx")
    q = normal(BATCH, queries, 4, 32, **caches.kind)
    k, v = normal(2, BATCH, new, 2, 32, **caches.kind)
    tables = [x.half() for x in angles(ROOM, 8, device)] if rotate else None
    before, lengths = caches.contents(), caches.indices(LENGTHS)
    out, lse = flash_attn.flash_attn_with_kvcache(
        q,
        caches.k,
        caches.v,
        *((k, v) if new else (None, None)),
        *(tables or (None, None)),
        lengths,
        caches.batch_idx,
        leftpad and caches.indices(leftpad),
        caches.pages,
        options.get("scale"),
        options.get("causal", False),
        options.get("window", (-1, -1)),
        options.get("softcap", 0.0),
        return_softmax_lse=True,
    )
    tokens, results = zip(q, k, v, [None] * BATCH, strict=True), zip(out, lse, strict=True)
    check_step(caches, before, tokens, results, tables=tables, leftpad=leftpad, **options)
    assert lengths.tolist() == LENGTHS


@pytest.mark.parametrize("paged", [False, True])
@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"causal": True},
        {"qv": True, "turns": [3, 0, 30]},
        {"chunk": 6, "causal": True, "qv": True},
        {"chunk": 11, "window": (4, 2), "leftpad": [7, 0, 33]},
    ],
    ids=["causal", "latent", "chunks", "chunks_in_a_window"],
)
def test_version_3(device, paged, ragged, options):
    caches, options = Caches(device, paged, indexed=True, widths=(16, 48)), dict(options)
    counts = ([4, 0, 2], [3, 1, 0]) if ragged else ([4] * 3, [3] * 3)
    q, qv = (normal(sum(counts[0]), 4, width, **caches.kind) for width in (16, 48))
    k, v = (normal(sum(counts[1]), 2, width, **caches.kind) for width in (16, 48))
    qv, tables, before = (
        qv if options.pop("qv", None) else None,
        angles(ROOM, 8, device),
        caches.contents(),
    )
    given = {"q": q, "k": k, "v": v, "qv": qv}
    if ragged:
        offsets = [caches.indices([0, *itertools.accumulate(x)]) for x in counts]
        given.update(cu_seqlens_q=offsets[0], cu_seqlens_k_new=offsets[1], max_seqlen_q=4)
    else:
        given = {name: x.unflatten(0, (BATCH, -1)) for name, x in given.items() if x is not None}
    for ours, theirs in (("turns", "rotary_seqlens"), ("leftpad", "cache_leftpad")):
        given[theirs] = caches.indices(options[ours]) if ours in options else None
    lengths = caches.indices(LENGTHS)
    out, lse, *_ = flash_attn_interface.flash_attn_with_kvcache(
        k_cache=caches.k,
        v_cache=caches.v,
        rotary_cos=tables[0],
        rotary_sin=tables[1],
        cache_seqlens=lengths,
        cache_batch_idx=caches.batch_idx,
        page_table=caches.pages,
        causal=options.get("causal", False),
        window_size=options.get("window", (-1, -1)),
        attention_chunk=options.get("chunk", 0),
        scheduler_metadata=flash_attn_interface.get_scheduler_metadata(
            3, 4, ROOM, 4, 2, 16, lengths
        ),
        return_softmax_lse=True,
        **given,
    )
    extra = [None] * BATCH if qv is None else qv.split(counts[0])
    tokens = zip(q.split(counts[0]), k.split(counts[1]), v.split(counts[1]), extra, strict=True)
    parts = (out.split(counts[0]), lse.split(counts[0], 1)) if ragged else (out, lse)
    check_step(caches, before, tokens, zip(*parts, strict=True), tables=tables, **options)


def test_a_latent_cache_is_not_copied(monkeypatch):
    caches, seen = Caches("cpu", widths=(16, 48)), []
    q, qv = (normal(BATCH, 1, 4, width, **caches.kind) for width in (16, 48))

    def noting(q, k, v, *arguments, **options):
        seen.append({k.data_ptr(), v.data_ptr()})
        return fastattn.attention_paged(q, k, v, *arguments, **options)

    monkeypatch.setattr(flash_attn._cache, "attention_paged", noting)
    pairs = (caches.k, caches.v), (caches.k.clone(), caches.v.clone())
    assert torch.equal(*(flash_attn_interface.flash_attn_with_kvcache(q, *x, qv=qv) for x in pairs))
    assert seen[0] == {caches.v.data_ptr()}


@pytest.mark.parametrize("seqlens", [None, 30])
def test_one_length_for_all_and_alibi(device, seqlens):
    caches, slopes = Caches(device), torch.rand(BATCH, 4, device=device)
    q = normal(BATCH, 2, 4, 32, **caches.kind).requires_grad_()
    options = {"cache_seqlens": seqlens, "alibi_slopes": slopes, "num_splits": 1}
    out = flash_attn.flash_attn_with_kvcache(q, caches.k, caches.v, **options)
    assert not out.requires_grad
    keys = seqlens or ROOM
    distance = (torch.arange(2)[:, None] + keys - 2 - torch.arange(keys)).abs()
    bias = -slopes.cpu().double()[..., None, None] * distance
    k, v = (x[:, :keys] for x in caches.contents())
    assert_accurate({"out": out}, q, k, v, torch.zeros_like(q), {"bias": bias})


@pytest.mark.parametrize(
    ("paged", "change", "message"),
    [
        (False, {"cache_seqlens": [ROOM] * 3}, r"lengths_k\[\d\] is 49"),
        (True, {"cache_seqlens": [ROOM] * 3}, r"lengths_k\[\d\] is 49"),
        (True, {"cache_batch_idx": [3, -1, 99]}, r"page_table\[\d, \d\] is -1"),
        (False, {"cache_batch_idx": [-1] * 3}, r"page_table\[\d, 0\] is -1"),
    ],
)
def test_a_token_without_a_place_is_a_fault_and_is_not_written(device, paged, change, message):
    caches = Caches(device, paged)
    before, x = caches.contents(), normal(BATCH, 1, 2, 32, **caches.kind)
    options = {name: caches.indices(x) for name, x in ({"cache_seqlens": LENGTHS} | change).items()}
    with pytest.raises(fastattn.Error, match=message):
        flash_attn.flash_attn_with_kvcache(
            x, caches.k, caches.v, x, x, block_table=caches.pages, **options
        )
        fastattn.synchronize()
    torch.testing.assert_close(caches.contents(), before, rtol=0, atol=0)


def decoding_step(device):
    caches = Caches(device, paged=True)
    q, k, v = normal(3, BATCH, 1, 2, 32, **caches.kind)
    tables, (lengths, leftpad) = angles(ROOM, 8, device), caches.indices([LENGTHS, [7, 0, 33]])

    def step():
        given = q, caches.k, caches.v, k, v, *tables, lengths, None, leftpad, caches.pages
        out = flash_attn.flash_attn_with_kvcache(*given)
        lengths.add_(1)
        return out

    return step


def test_compiles_whole():
    results = []
    for wrap in (lambda x: x, torch.compile(fullgraph=True, backend="aot_eager")):
        torch.manual_seed(0)
        step = wrap(decoding_step("cpu"))
        results.append([step(), step()])
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.gpu
def test_a_graph_replays_it():
    step = decoding_step("cuda")
    expected = [step() for _ in range(4)]
    torch.manual_seed(0)
    graph, out = capture(decoding_step("cuda"))
    for wanted in expected[1:]:
        graph.replay()
        assert_near(out, wanted)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"v": None}, "k needs v"),
        (
            {"k": None, "v": None, "rotary_cos": torch.ones(9, 4), "rotary_sin": torch.ones(9, 4)},
            "only when k and v",
        ),
        ({"cache_seqlens": None}, "cache_seqlens is None"),
        ({"cache_seqlens": torch.tensor([1])}, r"cache_seqlens has shape \[1\], but .* must be 2"),
        ({"cache_leftpad": torch.zeros(2)}, "cache_leftpad must be an int32 or int64"),
        ({"block_table": torch.tensor([0, 1])}, "block_table must be .* of rank 2"),
        ({"q": torch.ones(3, 1, 2, 8)}, "k_cache has 2 sequences, but q has 3"),
        ({"q": torch.ones(2, 1, 2, 8).half()}, "k_cache has type torch.float32"),
        ({"k": torch.ones(1, 1, 2, 8)}, "k has 1 sequences"),
        ({"v": torch.ones(1, 2, 2, 8)}, r"v must be a tensor \[2, 1, 2, 8\]"),
        ({"v_cache": torch.ones(2, 8, 2, 8)}, "v_cache has shape"),
    ],
)
def test_refusals(change, message):
    x, caches = torch.ones(2, 1, 2, 8), torch.zeros(2, 2, 9, 2, 8)
    valid = {"q": x, "k_cache": caches[0], "v_cache": caches[1], "k": x, "v": x, "cache_seqlens": 3}
    with pytest.raises(fastattn.ArgumentError, match=message):
        flash_attn.flash_attn_with_kvcache(**valid | change)
    assert not caches.any()


def test_varlen_over_pages(device):
    caches = Caches(device, paged=True)
    q = normal(9, 4, 32, **caches.kind).requires_grad_()
    rows, keys = caches.indices([[0, 5, 6, 9], [0, *itertools.accumulate(LENGTHS)]])
    given = q, caches.k, caches.v, rows, keys, 5, max(LENGTHS)
    options = {"causal": True, "return_attn_probs": True, "block_table": caches.pages}
    out, lse, _ = flash_attn.flash_attn_varlen_func(*given, **options)
    k, v = (x[torch.arange(ROOM) < torch.tensor(LENGTHS)[:, None]] for x in caches.contents())
    ours = {"cu_seqlens_q": rows, "cu_seqlens_k": keys, "causal": True}
    assert_accurate({"out": out, "lse": lse}, q, k, v, torch.zeros_like(q), ours)
    with pytest.raises(fastattn.Error, match="no backward pass with block_table"):
        out.sum().backward()
    with pytest.raises(fastattn.ArgumentError, match="must be 0 with block_table"):
        flash_attn.flash_attn_varlen_func(*given, 0.1, **options)

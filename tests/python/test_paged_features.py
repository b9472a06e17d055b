"""Latent and FP8 caches, chosen keys, drafts and batch invariance."""

import pytest
import torch

import fastattn
from reference import assert_accurate, assert_near, normal
from test_array_kinds import Foreign
from test_paged import HEAD_DIM, KV_HEADS, Cache

FLOAT8 = torch.float8_e4m3fn


def int32(values, device):
    return torch.tensor(values, dtype=torch.int32, device=device)


def float8_nans(*shape, device):
    return torch.full(shape, 0x7F, dtype=torch.uint8, device=device).view(FLOAT8)


def check(out, q, k, v, **options):
    assert_accurate({"out": out}, q, k, v, torch.zeros_like(out), options)


def test_a_latent_cache(backend_device):
    kind = {"dtype": torch.bfloat16, "device": backend_device}
    lengths, q = int32([1, 63, 64, 65, 0], backend_device), normal(5, 1, 128, 576, **kind)
    latents, cache = normal(5, 128, 1, 576, **kind), torch.full((10, 64, 1, 576), torch.nan, **kind)
    slots = torch.arange(640, device=backend_device).view(5, 128)
    slots[torch.arange(128, device=backend_device) >= lengths[:, None]] = -1
    fastattn.cache_append(latents.flatten(0, 1), None, cache, None, slots.flatten())
    table = int32(range(10), backend_device).view(5, 2)
    for width in (512, 256, 512):
        out = fastattn.attention_paged(q, cache, cache[..., :width], table, lengths)
        check(out, q, latents, latents[..., :width], seqlens_k=lengths)
        assert not out[4].any()


def test_keys_chosen_for_each_query(backend_device):
    kind = {"dtype": torch.float16, "device": backend_device}
    q, (k, v) = normal(9, 1, 4, 64, **kind), normal(2, 50, 1, 2, 64, **kind)
    chosen = torch.rand(9, 50, device=backend_device).argsort()[:, :20]
    out = fastattn.attention_paged(q, k, v, chosen, int32([20] * 9, backend_device))
    check(out, q, k[chosen, 0], v[chosen, 0])


@pytest.mark.parametrize("wrap", [lambda x: x, Foreign], ids=["torch", "dlpack"])
def test_float8_saturates_and_rounds(device, wrap):
    k = torch.tensor([[[500, -1000, 0.3, 17]]], device=device)
    caches = float8_nans(2, 1, 1, 1, 4, device=device)
    given = k, k, *caches, int32([0], device)
    fastattn.cache_append(*map(wrap, given), v_scale=4.0)
    assert caches.float().view(2, 4).tolist() == [[448, -448, 0.3125, 16], [128, -256, 0.078125, 4]]
    given = k[None], *caches, int32([[0]], device), int32([1], device)
    out = fastattn.attention_paged(*map(wrap, given), v_scale=4.0)
    assert torch.from_dlpack(out).flatten().tolist() == [512, -1024, 0.3125, 16]


@pytest.mark.parametrize("form", ["number", "scalar", "shared", "per_head"])
def test_a_float8_cache(backend_device, form):
    kind = {"dtype": torch.bfloat16, "device": backend_device}
    q, (k, v) = normal(2, 3, 4, 64, **kind), normal(2, 2, 21, 2, 64, **kind)
    scales = {
        "number": (0.02, 0.05),
        "scalar": torch.tensor([0.02, 0.05], device=backend_device),
        "shared": torch.tensor([[0.02], [0.05]], device=backend_device),
        "per_head": torch.tensor([[0.02, 0.3], [0.05, 0.011]], device=backend_device),
    }[form]
    options = {"k_scale": scales[0], "v_scale": scales[1]}
    caches = float8_nans(2, 4, 16, 2, 64, device=backend_device)
    slots = torch.arange(64, device=backend_device).view(2, 32)[:, :21].flatten()
    fastattn.cache_append(k.flatten(0, 1), v.flatten(0, 1), *caches, slots, **options)
    stored = [
        cache.float().view(2, 32, 2, 64)[:, :21] * torch.as_tensor(scale).to(q.device).view(-1, 1)
        for cache, scale in zip(caches, scales, strict=True)
    ]
    torch.testing.assert_close(stored, [k.float(), v.float()], rtol=2**-4, atol=2**-10)
    tables = int32([[0, 1], [2, 3]], backend_device), int32([21, 21], backend_device)
    check(
        fastattn.attention_paged(q, *caches, *tables, causal=True, **options),
        q,
        *stored,
        causal=True,
    )


@pytest.mark.parametrize("dtype", [torch.bool, torch.int64], ids=str)
def test_a_tree_of_drafts(backend_device, dtype):
    cache = Cache([64, 5, 21], device=backend_device)
    q = cache.queries(3, 5)
    tree = (torch.rand(3, 6, 6) < 0.5).tril() | torch.eye(6, dtype=torch.bool)
    out = cache.attend(q, mask=tree.to(backend_device, dtype))
    for b, length in enumerate(cache.lengths.tolist()):
        visible = torch.cat((torch.ones(5, length - 5, dtype=torch.bool), tree[b, :5, :5]), 1)
        k, v = (x[None, b, :length] for x in (cache.k, cache.v))
        check(out[None, b], q[None, b], k, v, visible=visible[None])


def test_batch_invariant(backend_device):
    kind = {"dtype": torch.bfloat16, "device": backend_device}
    q, caches = normal(100, 1, 4, 64, **kind), normal(2, 64, 64, 1, 64, **kind)
    table = torch.randint(64, (100, 40), device=backend_device)
    lengths = torch.randint(2560, (100,), device=backend_device)
    lengths[7] = 2000
    many = fastattn.attention_paged(q, *caches, table, lengths, batch_invariant=True)
    alone = fastattn.attention_paged(
        q[7:8], *caches, table[7:8, :32], lengths[7:8], batch_invariant=True
    )
    assert torch.equal(alone, many[7:8])


def test_out(device):
    cache = Cache([64, 21], device=device)
    for q in (cache.queries(2, 1), cache.queries(2, 3)):
        out = torch.empty_like(q)
        assert cache.attend(q, out=out) is out
        assert_near(out, cache.attend(q))


def test_every_append_tells_autograd():
    cache, weight = Cache([5]), normal(HEAD_DIM).requires_grad_()
    for written in cache.caches:
        product = (written * weight).sum()
        fastattn.cache_append(cache.k[0, :1], cache.v[0, :1], *cache.caches, torch.tensor([0]))
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            product.backward()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k_scale": 0.5}, "k_scale is given, but its cache is not float8"),
        ({"v_scale": 0.0}, "v_scale is 0.0, but must be positive and finite"),
        ({"v_scale": "1"}, "v_scale is of type str"),
        ({"mask": torch.ones(1, 1, 1, dtype=torch.bool)}, "mask covers 1 queries, but q has 2"),
        ({"mask": torch.ones(1, 2, 2)}, "mask has type float32"),
    ],
)
def test_refusals_of_attention(options, message):
    cache = Cache([5])
    with pytest.raises(fastattn.ArgumentError, match=message):
        cache.attend(cache.queries(1, 2), **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"v": None}, "v is required, since v_cache is given"),
        ({"k_cache": None}, "k_cache is None"),
        ({"v": torch.zeros(())}, "v has rank 0"),
        ({"k": torch.zeros(1, KV_HEADS, 8).to(FLOAT8)}, "float8"),
        ({"cos": torch.zeros(4, 4)}, "sin is required"),
    ],
)
def test_refusals_of_append(change, message):
    k, (k_cache, v_cache) = torch.zeros(1, KV_HEADS, 8), torch.zeros(2, 3, 4, KV_HEADS, 8)
    valid = {"k": k, "v": k, "k_cache": k_cache, "v_cache": v_cache, "slots": torch.tensor([0])}
    with pytest.raises(fastattn.ArgumentError, match=message):
        fastattn.cache_append(**valid | change)

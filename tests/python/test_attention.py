"""Results and gradients with PyTorch tensors."""

import concurrent.futures

import pytest
import torch
from torch.autograd import forward_ad

import fastattn
import reference
from fastattn._arrays import arrays_of
from reference import inputs, normal

OPTIONS = {
    "plain": lambda: {},
    "causal": lambda: {"causal": True},
    "causal_from_start": lambda: {"causal": True, "diagonal": "start"},
    "window": lambda: {"window": (20, 3)},
    "scale_and_softcap": lambda: {"scale": -0.3, "softcap": 4.0},
    "zero_scale": lambda: {"scale": 0.0},
    "lengths": lambda: {"seqlens_q": torch.tensor([70, 9]), "seqlens_k": torch.tensor([1, 133])},
    "key_mask": lambda: {"key_mask": torch.rand(2, 150) < 0.7},
    "int64_key_mask": lambda: {"key_mask": torch.randint(2, (2, 150)) << 32},
    "bias": lambda: {"bias": normal(1, 4, 70, 150)},
    "dropout": lambda: {"dropout_p": 0.3, "seed": 2**63 + 5, "offset": 7},
    "dropout_by_pointer": lambda: {
        "dropout_p": 0.3,
        "seed": torch.tensor(-3),
        "offset": torch.tensor([2**40]),
    },
}


@pytest.mark.parametrize("name", OPTIONS)
def test_padded(backend_device, name):
    options = {
        key: value.to(backend_device) if torch.is_tensor(value) else value
        for key, value in OPTIONS[name]().items()
    }
    qkv = inputs((2, 70, 4, 64), (2, 150, 2, 64), dtype=torch.float16, device=backend_device)
    reference.check(*qkv, **options)


@pytest.mark.parametrize(
    ("dtype", "head_dim", "index_type"),
    [(torch.bfloat16, 128, torch.int32), (torch.float32, 19, torch.int64)],
)
def test_ragged(backend_device, dtype, head_dim, index_type):
    offsets_q, offsets_k = torch.tensor(
        [[0, 0, 70, 128, 128], [0, 40, 90, 130, 200]], dtype=index_type, device=backend_device
    )
    reference.check(
        *inputs((128, 2, head_dim), (200, 1, head_dim), dtype=dtype, device=backend_device),
        cu_seqlens_q=offsets_q,
        cu_seqlens_k=offsets_k,
        max_seqlen_q=70,
        max_seqlen_k=70,
        causal=True,
    )


def test_matches_pytorch_in_float64(device):
    q, k, v = inputs((2, 33, 4, 16), (2, 47, 2, 16), device=device)
    expected = torch.nn.functional.scaled_dot_product_attention(
        *(x.cpu().double().transpose(1, 2) for x in (q, k, v)), is_causal=True, enable_gqa=True
    ).transpose(1, 2)
    out = fastattn.attention(q, k, v, causal=True, diagonal="start")
    torch.testing.assert_close(out.cpu(), expected.float())
    gradients = [torch.autograd.grad(x.square().sum(), (q, k, v)) for x in (out, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-5, atol=2e-5)


LAYOUTS = {
    "packed": (False, lambda make: make(2, 40, 3, 2, 64)[:, :, 1]),
    "head_major": (False, lambda make: make(2, 2, 40, 64).transpose(1, 2)),
    "feature_major": (True, lambda make: make(2, 64, 2, 40).transpose(1, 3)),
    "odd_rows": (True, lambda make: make(2, 40, 2, 65)[..., :64]),
    "misaligned": (True, lambda make: make(2 * 40 * 2 * 64 + 1)[1:].view(2, 40, 2, 64)),
    "broadcast": (True, lambda make: make(1, 40, 2, 64).expand(2, -1, -1, -1)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_keeps_the_kernel(device, layout):
    def make(*shape):
        return normal(*shape, dtype=torch.bfloat16, device=device).requires_grad_()

    repacked, view = LAYOUTS[layout]
    q, k, v = (view(make) for _ in range(3))
    assert arrays_of("q", q).needs_repacking(q) == repacked
    plain = make(*q.shape)
    for backward in (False, True):
        expected = fastattn.attention_kernel(plain, plain, plain, backward=backward)
        assert fastattn.attention_kernel(q, k, v, backward=backward) == expected
    reference.check(q, k, v)


def test_gradient_of_a_sum_has_stride_zero(device):
    q, k, v = inputs((2, 40, 2, 64), dtype=torch.float16, device=device)
    fastattn.attention(q, k, v).sum().backward()
    results = {"dq": q.grad, "dk": k.grad, "dv": v.grad}
    reference.assert_accurate(results, q, k, v, torch.ones_like(q), {})


def test_only_some_inputs_need_a_gradient(device):
    q, k, v = inputs((1, 9, 2, 8), device=device)
    fastattn.attention(q.detach(), k.detach(), v).sum().backward()
    reference.assert_accurate({"dv": v.grad}, q, k, v, torch.ones_like(q), {})
    with torch.no_grad():
        assert not fastattn.attention(q, k, v).requires_grad


@pytest.mark.parametrize(("queries", "keys"), [(0, 5), (5, 0)])
def test_empty(device, queries, keys):
    q, k, v = inputs((2, queries, 2, 64), (2, keys, 2, 64), dtype=torch.float16, device=device)
    results = reference.run(q, k, v, torch.ones_like(q), {})
    assert results.pop("lse").isneginf().all()
    for result, like in zip(results.values(), (q, q, k, v), strict=True):
        assert torch.equal(result, torch.zeros_like(like))


def test_seed_comes_from_the_generator(device):
    q, k, v = inputs((1, 32, 1, 32), device=device)
    identity = torch.eye(32, device=device).view_as(v).requires_grad_()
    torch.manual_seed(1)
    first, second = (fastattn.attention(q, k, identity, dropout_p=0.5) for _ in range(2))
    assert not torch.equal(first, second)
    torch.manual_seed(1)
    fastattn.attention(q, k, v)  # without dropout, draws nothing
    fastattn.attention_kernel(q, k, v, dropout_p=0.5)
    assert torch.equal(first, fastattn.attention(q, k, identity, dropout_p=0.5))
    # With v = I, out is the dropped weights, and dv holds their column sums under the same mask.
    first.sum().backward()
    torch.testing.assert_close(identity.grad[0, :, 0, 0], first[0, :, 0].sum(0))


def test_dropout_mask_is_the_same_everywhere(device):
    shape, like = (2, 3, 50, 70), torch.empty(0, device=device)
    mask = fastattn.attention_dropout_mask(shape, dropout_p=0.25, seed=-1, offset=4, like=like)
    assert (mask.dtype, mask.device) == (torch.bool, like.device)
    assert mask.float().mean().item() == pytest.approx(0.75, abs=0.015)
    expected = fastattn.attention_dropout_mask(shape, dropout_p=0.25, seed=2**64 - 1, offset=4)
    assert (mask.cpu().numpy() == expected).all()


def test_unsupported_derivatives_are_refused(device):
    q, k, v = inputs((1, 8, 2, 8), device=device)
    alibi = torch.ones(2, device=device, requires_grad=True)
    with pytest.raises(fastattn.ArgumentError, match="alibi requires a gradient"):
        fastattn.attention(q.detach(), k.detach(), v.detach(), alibi=alibi)
    with torch.no_grad():
        assert fastattn.attention(q, k, v, alibi=alibi).isfinite().all()

    (dq,) = torch.autograd.grad(fastattn.attention(q, k, v).square().sum(), q, create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        dq.sum().backward()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forward_mode_is_refused():
    q = normal(1, 8, 2, 8)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        fastattn.attention(forward_ad.make_dual(q, q), q, q)


def test_changing_lengths_before_backward_is_refused(device):
    lengths = torch.tensor([5], dtype=torch.int32, device=device)
    out = fastattn.attention(*inputs((1, 8, 2, 8), device=device), seqlens_k=lengths)
    lengths += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def test_threads(device):
    batches = [inputs((1, 30 + n, 2, 64), dtype=torch.float16, device=device) for n in range(8)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda qkv: fastattn.attention(*qkv), batches))
    for result, qkv in zip(results, batches, strict=True):
        assert torch.equal(result, fastattn.attention(*qkv))

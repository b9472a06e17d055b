"""Large scores, long rows and infinities, as users meet them."""

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import fastattn
import reference


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("value", [-1e4, -1e9, -1e29, 1e9])
def test_one_bias_on_every_key_changes_nothing(backend_device, dtype, value):
    kind = {"dtype": dtype, "device": backend_device}
    q = torch.zeros(1, 128, 1, 64, **kind)
    v = torch.ones_like(q, requires_grad=True)
    out = fastattn.attention(q, q, v, bias=torch.full((1, 1, 128, 128), value, **kind))
    out.sum().backward()
    reference.assert_near(out, torch.ones_like(q), units=0.1)
    reference.assert_near(v.grad, torch.ones_like(q), units=0.1)


def test_one_key_with_a_huge_score_gives_its_value(backend_device):
    x = torch.full((1, 1, 1, 64), 1e5, dtype=torch.bfloat16, device=backend_device)
    assert torch.equal(fastattn.attention(x, x, x), x)


def test_merged_parts_with_large_scores_keep_a_weight_of_one(backend_device):
    q, k, v = reference.inputs((1, 40, 2, 64), dtype=torch.bfloat16, device=backend_device)
    bias = torch.full((1, 1, 1, 1), -1e9, device=backend_device)
    parts = [
        fastattn.attention(q, k[:, keys], v[:, keys], bias=bias, return_lse=True)
        for keys in (slice(20), slice(20, None))
    ]
    out, _ = fastattn.attention_merge(*parts[0], *parts[1])
    out.sum().backward()
    reference.assert_near(out, v.detach().double().mean(1, keepdim=True).expand_as(out))
    reference.assert_near(v.grad, torch.ones_like(v))


@pytest.mark.gpu
@pytest.mark.parametrize("backend", ["sm80", "sm90"])
@pytest.mark.parametrize("head_dim", [64, 128, 256])
@pytest.mark.parametrize(("mean_of_v", "size_of_dout"), [(1, 1), (0, 2.0**-6), (0, 2.0**9)])
def test_a_million_keys_in_fp16(backend, head_dim, mean_of_v, size_of_dout):
    q, k, v, dout = (
        torch.randn(1, tokens, 1, head_dim, device="cuda").half()
        for tokens in (32, 1 << 20, 1 << 20, 32)
    )
    v += mean_of_v
    dout *= size_of_dout

    def gradients(attend, dtype):
        leaves = [x.to(dtype).detach().requires_grad_() for x in (q, k, v)]
        return reference.gradients(attend(*leaves).float(), dout, leaves)

    def pytorch(*qkv):
        heads_first = (x.transpose(1, 2) for x in qkv)
        return torch.nn.functional.scaled_dot_product_attention(*heads_first).transpose(1, 2)

    exact = gradients(pytorch, torch.float64)
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        peer = gradients(pytorch, torch.float16)
    with fastattn.max_backend(backend):
        ours = gradients(fastattn.attention, torch.float16)
    for name, want, theirs, got in zip(("dq", "dk", "dv"), exact, peer, ours, strict=True):
        assert (got - want).norm() <= 2 * (theirs - want).norm(), name

"""Attention's mask, ALiBi, sinks, further gradients and merge; and repeated calls."""

import functools

import numpy as np
import pytest
import torch

import fastattn
import sparse
from fastattn import blocksparse
from fastattn._ops.attention import dense
from functions import with_gradients
from reference import assert_near, exact_leaves, inputs, normal


def formula(q, k, v, bias, sinks, mask, alibi):
    distance = (torch.arange(q.shape[1])[:, None] + k.shape[1] - q.shape[1]) - torch.arange(
        k.shape[1]
    )
    scores = torch.einsum("bihd,bjhd->bhij", q, k) * q.shape[-1] ** -0.5
    scores = (scores + bias - alibi[:, None, None] * distance.abs()).masked_fill(~mask, -torch.inf)
    lse = torch.logaddexp(scores.logsumexp(-1), sinks[:, None])
    return torch.einsum("bhij,bjhd->bihd", (scores - lse[..., None]).exp(), v), lse


def assert_all_near(actual, expected):
    for pair in zip(actual, expected, strict=True):
        assert_near(*pair, units=4)


@pytest.mark.parametrize("bias_shape", [(2, 2, 20, 33), (1, 2, 1, 33)])
def test_every_gradient(device, bias_shape):
    extras = [normal(*shape, device=device).requires_grad_() for shape in (bias_shape, (2,))]
    leaves = [*inputs((2, 20, 2, 16), (2, 33, 2, 16), device=device), *extras]
    mask, alibi = torch.rand(2, 1, 20, 33) < 0.7, torch.tensor([0.25, 0.0625])
    options = {
        "mask": mask.to(device),
        "alibi": alibi.to(device),
        "bias": extras[0],
        "sinks": extras[1],
    }
    actual = with_gradients(
        lambda *x: fastattn.attention(*x[:3], return_lse=True, **options), leaves
    )
    exact = functools.partial(formula, mask=mask, alibi=alibi)
    assert_all_near(actual, with_gradients(exact, exact_leaves(*leaves)))
    out, lse = actual[:2]
    explicit = fastattn.attention_backward(
        out.cos(),
        *leaves[:3],
        out,
        lse,
        dlse=lse.cos(),
        return_dbias=True,
        return_dsinks=True,
        **options,
    )
    assert_all_near(explicit, actual[2:])
    with pytest.raises(fastattn.ArgumentError, match="bias is None, but return_dbias"):
        fastattn.attention_backward(out, *leaves[:3], out, lse, return_dbias=True)


@pytest.mark.parametrize(
    "used", [slice(0, 2), slice(0, 1), slice(1, 2)], ids=["both", "out", "lse"]
)
def test_merged_parts_equal_the_whole(device, used):
    def parts(q, k, v):
        first = fastattn.attention(q, k[:, :9], v[:, :9], return_lse=True)
        second = fastattn.attention(q, k[:, 9:], v[:, 9:], return_lse=True)
        return fastattn.attention_merge(*first, *second)[used]

    qkv = inputs((2, 20, 2, 16), device=device)
    expected = with_gradients(lambda *x: fastattn.attention(*x, return_lse=True)[used], qkv)
    assert_all_near(with_gradients(parts, qkv), expected)


def test_merge_backward_without_autograd():
    leaves = [normal(*shape).requires_grad_() for shape in [(5, 2, 8), (2, 5)] * 2]
    out, lse, *expected = with_gradients(fastattn.attention_merge, leaves)
    dout, dlse, *parts = (x.detach().numpy() for x in (out.cos(), lse.cos(), *leaves))
    actual = fastattn.attention_merge_backward(dout, *parts, dlse=dlse)
    assert_all_near(map(torch.from_numpy, actual), expected)


@pytest.mark.parametrize("used", [slice(0, 2), slice(1, 2)], ids=["both", "lse"])
def test_sparse_lse_has_the_dense_gradient(device, used):
    layout = blocksparse.Layout(np.tril(np.ones((3, 3))), 8)
    qkv, mask = inputs((2, 24, 2, 16), (2, 24, 1, 16), device=device), sparse.visibility(layout, 2)
    options = {"scale": -0.3, "dropout_p": 0.2, "seed": 1, "return_lse": True}
    assert_all_near(
        with_gradients(lambda *x: blocksparse.attention(*x, layout, **options)[used], qkv),
        with_gradients(
            lambda *x: fastattn.attention(*x, mask=mask.to(device), **options)[used], qkv
        ),
    )


@pytest.mark.parametrize("given", [None, False, True])
@pytest.mark.parametrize("enabled", [False, True])
def test_deterministic_follows_pytorch(monkeypatch, given, enabled):
    flags = []
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: enabled)
    monkeypatch.setattr(dense._BACKWARD, "run", lambda *call: flags.append(call[2].deterministic))
    fastattn.attention(*inputs((1, 4, 1, 8)), deterministic=given).sum().backward()
    assert flags == [enabled if given is None else given]


def test_repeated_calls_follow_their_arguments(device):
    """A call like an earlier one reuses its packed arguments, unless kernels are recorded."""
    for _ in range(2):
        q, k, v = normal(3, 2, 16, 16, 16, dtype=torch.float16, device=device)
        counts = torch.randint(1, 16, (2,), dtype=torch.int32, device=device)
        shifted = torch.cat([k.flatten()[:1], k.flatten()])[1:].view_as(k)
        for arguments, options in (
            ((q, k, v), {}),
            ((q, k.transpose(1, 2), v), {}),
            ((q, shifted, v), {}),
            ((q.bfloat16(), k.bfloat16(), v.bfloat16()), {}),
            ((q, k._neg_view(), v), {}),
            ((q, k, v), {"return_lse": True}),
            ((q, k, v), {"window": [2, 1]}),
            ((q, k, v), {"seqlens_q": counts}),
            ((q, k, v), {"seqlens_k": counts}),
            ((q, k, v), {"seqlens_k": counts.long()}),
            ((q, k, v), {"dropout_p": 0.5, "seed": counts[0].long()}),
            ((q, k, v), {"dropout_p": 0.5, "seed": 1, "offset": counts[0].long()}),
        ):
            with fastattn.record_kernels():
                expected = fastattn.attention(*arguments, **options)
            torch.testing.assert_close(
                fastattn.attention(*arguments, **options), expected, rtol=0, atol=0
            )
    with torch.autocast(device, torch.bfloat16):
        assert fastattn.attention(q, k, v).dtype == torch.bfloat16
    assert fastattn.attention(q.requires_grad_(), k, v).requires_grad

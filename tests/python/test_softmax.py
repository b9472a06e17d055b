"""fastattn.softmax, dense and ragged, and Apex's function on top of it."""

import numpy as np
import pytest
import torch

import fastattn
from fastattn.compat.apex import fast_mask_softmax_dropout_func
from reference import assert_near, exact_leaves, gradients, normal


def formula(x, bias=0, scale=1.0, mask=None, causal=False):
    queries, keys = x.shape[-2:]
    visible = torch.ones(queries, keys, dtype=torch.bool).tril(keys - queries if causal else keys)
    if mask is not None:
        visible = visible & (mask.cpu() != 0)
    empty = ~visible.any(-1, keepdim=True)
    return (scale * x + bias).masked_fill(~visible & ~empty, -torch.inf).softmax(-1) * ~empty


def assert_same_with_gradients(out, leaves, exact, exact_inputs):
    dout = normal(*out.shape, dtype=out.dtype)
    assert_near(out, exact)
    expected = gradients(exact, dout, exact_inputs)
    for actual, wanted in zip(gradients(out, dout, leaves), expected, strict=True):
        # Backward starts from P as rounded to out's type, also for a float32 bias.
        assert_near(actual.to(out.dtype), wanted, units=3)


@pytest.mark.parametrize(
    ("dtype", "scale", "causal", "p", "bias_shape", "bias_type"),
    [
        (torch.float16, 1.0, False, 0.0, (37,), torch.float16),
        (torch.float16, 0.0, False, 0.3, (2, 1, 1, 37), torch.float32),
        (torch.bfloat16, -0.5, True, 0.3, (3, 40, 37), torch.bfloat16),
        (torch.float32, 1.0, True, 0.0, (2, 3, 40, 37), torch.float32),
    ],
)
def test_dense(device, dtype, scale, causal, p, bias_shape, bias_type):
    x = normal(2, 3, 40, 37, dtype=dtype, device=device).requires_grad_()
    bias = normal(*bias_shape, dtype=bias_type, device=device).requires_grad_()
    options = {"scale": scale, "causal": causal, "mask": torch.randint(3, (40, 37)).to(device)}
    dropout = {"dropout_p": p, "seed": 5, "offset": 2}
    out = fastattn.softmax(x, bias=bias, **options, **dropout)
    leaves, kept = exact_leaves(x, bias), fastattn.softmax_dropout_mask(x, **dropout).cpu()
    assert_same_with_gradients(out, (x, bias), formula(*leaves, **options) * kept / (1 - p), leaves)


@pytest.mark.parametrize(("dtype", "scale"), [(torch.float16, 0.5), (torch.float32, 0.0)])
def test_ragged(device, dtype, scale):
    # The second sequence has many queries and no key, and the buffers have tails.
    offsets_q, offsets_k = torch.tensor([[3, 8, 908, 908, 925], [1, 10, 10, 14, 33]], device=device)
    x = normal(2 * (5 * 9 + 17 * 19) + 7, dtype=dtype, device=device).requires_grad_()
    bias = normal(35, dtype=dtype, device=device).requires_grad_()
    mask, dropout = torch.rand(35) < 0.8, {"dropout_p": 0.25, "seed": 3}
    batch = {"cu_seqlens_q": offsets_q, "cu_seqlens_k": offsets_k, "heads": 2}
    out = fastattn.softmax(
        x, scale=scale, mask=mask.to(device), bias=bias, causal=True, **batch, **dropout
    )
    exact_x, exact_bias = leaves = exact_leaves(x, bias)
    first, last, tail = exact_x.split([2 * 5 * 9, 2 * 17 * 19, 7])
    parts = [
        formula(part, exact_bias[keys], scale, mask[keys], causal=True).flatten()
        for part, keys in (
            (first.view(2, 5, 9), slice(1, 10)),
            (last.view(2, 17, 19), slice(14, 33)),
        )
    ]
    exact = torch.cat([*parts, 0 * tail]) * fastattn.softmax_dropout_mask(x, **dropout).cpu() / 0.75
    assert_same_with_gradients(out, (x, bias), exact, leaves)


@pytest.mark.parametrize("length", [24, 65, 214, 1088, 100_003])
def test_zeros_give_equal_shares(device, length):
    out = fastattn.softmax(torch.zeros(2, length, device=device))
    assert_near(out, torch.full((2, length), 1 / length, dtype=torch.float64))


def test_large_bias_on_every_key_hides_none(device):
    x = torch.zeros(3, dtype=torch.float16, device=device)
    assert_near(fastattn.softmax(x, bias=x - 10000), torch.full((3,), 1 / 3), units=1)


def test_gradient_through_both_results_with_a_drawn_seed(device):
    x = normal(6, 50, device=device).requires_grad_()
    out, weights = fastattn.softmax(x, dropout_p=0.5, return_probabilities=True)
    leaves = exact_leaves(x)
    exact = formula(*leaves) * (2 * (out != 0).cpu() + 1)
    assert_same_with_gradients(out + weights, [x], exact, leaves)


def test_backward_does_not_keep_x():
    x = normal(4, 9).requires_grad_()
    scores = 2 * x
    out = fastattn.softmax(scores)
    scores.detach().zero_()
    leaves = exact_leaves(x)
    assert_same_with_gradients(out, [x], formula(2 * leaves[0]), leaves)


def test_in_place(device):
    x = normal(5, 33, device=device)
    expected, stale = fastattn.softmax(x), (x * torch.ones_like(x, requires_grad=True)).sum()
    assert fastattn.softmax(x, out=x) is x
    assert torch.equal(x, expected)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


def test_numpy_matches_autograd():
    x, dout = normal(3, 7, 20).requires_grad_(), normal(3, 7, 20)
    options, mask = {"scale": 0.3, "dropout_p": 0.4, "seed": 9}, np.arange(20) % 3
    expected = fastattn.softmax(x, mask=torch.from_numpy(mask), **options)
    out, weights = fastattn.softmax(
        x.detach().numpy(), mask=mask, return_probabilities=True, **options
    )
    np.testing.assert_array_equal(out, expected.detach().numpy())
    dx = fastattn.softmax_backward(dout.numpy(), weights, **options)
    np.testing.assert_array_equal(dx, gradients(expected, dout, x)[0].numpy())
    with pytest.raises(fastattn.ArgumentError, match="the forward call's seed"):
        fastattn.softmax_backward(out, weights, dropout_p=0.4)
    for unwritable in (out[::-1], np.broadcast_to(out, out.shape)):
        with pytest.raises(fastattn.ArgumentError, match="out is read-only"):
            fastattn.softmax(weights, out=unwritable)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dropout_p": 1.5}, "dropout_p is 1.5"),
        ({"dropout_p": -0.1}, "dropout_p is -0.1"),
        ({"scale": None}, "scale is None"),
        ({"mask": torch.ones(5, dtype=torch.bool)}, "mask .* does not broadcast"),
        ({"bias": torch.ones(1, 4, 6)}, "bias has"),
        ({"heads": 2}, "need all of"),
        ({"out": torch.ones(4, 5)}, "out has shape"),
        ({"bias": torch.ones(6, requires_grad=True)}, "requires a gradient"),
    ],
)
def test_refusal_writes_nothing(options, message):
    x = torch.ones(4, 6)
    with pytest.raises(fastattn.ArgumentError, match=message):
        fastattn.softmax(x, **{"out": x, **options})
    assert (x == 1).all()


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("mask_type", [None, torch.uint8, torch.bool, torch.float16])
def test_apex(device, mask_type, training):
    x = normal(6, 4, 1100, dtype=torch.float16, device=device).requires_grad_()
    hidden, additive = torch.rand(2, 1100) < 0.3, mask_type == torch.float16
    pad_mask = mask_type and (hidden * (-10000 if additive else 1)).to(device, mask_type)
    out = fast_mask_softmax_dropout_func(training, 3, x, pad_mask, additive, 0.5)
    leaves = exact_leaves(x)
    exact = formula(*leaves, mask=mask_type and ~hidden.repeat_interleave(3, 0)[:, None])
    if training:
        kept = (out != 0).cpu()
        assert kept[exact > 0].float().mean().item() == pytest.approx(0.5, abs=0.03)
        exact = exact * kept * 2
    assert_same_with_gradients(out, [x], exact, leaves)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((4, None, False, 0.1), "where heads is 4"),
        ((3, torch.zeros(6, 5), True, 0.1), r"pad_mask must be .* \[2, 5\]"),
        ((3, torch.zeros(2, 5), False, 0.1), "mask_additive is False"),
        ((3, None, False, 1.1), "dropout_prob is 1.1"),
    ],
)
def test_apex_refusals(arguments, message):
    with pytest.raises(fastattn.ArgumentError, match=message):
        fast_mask_softmax_dropout_func(False, arguments[0], torch.zeros(6, 4, 5), *arguments[1:])

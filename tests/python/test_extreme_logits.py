"""Huge and non-finite scores in the softmaxes, and in the transducer's log-softmax."""

import math

import numpy as np
import pytest
import torch

import fastattn
import speech
from fastattn import blocksparse
from reference import assert_near, exact_leaves, gradients, normal
from speech import FRAMES, INSIDE, LABELS, T, U

SHIFTS = [-1e4, -1e9, 1e9, -1e29, -3e38]
WIDE_TYPES = [torch.bfloat16, torch.float32]
POISONS = [math.inf, math.nan]
# One block of 16 queries and three of keys.
LAYOUT = blocksparse.Layout(np.ones((1, 3)), 16)


def sparse_softmax(rows, **options):
    """Of [16, 48]."""
    blocks = rows.view(1, 1, 16, 3, 16).transpose(2, 3).contiguous()
    return blocksparse.softmax(blocks, LAYOUT, **options).transpose(2, 3).reshape(16, 48)


def biased_softmax(rows, scale):
    return fastattn.softmax(torch.zeros_like(rows), bias=scale * rows.float())


SOFTMAXES = [fastattn.softmax, biased_softmax, sparse_softmax]


@pytest.mark.parametrize("dtype", WIDE_TYPES)
@pytest.mark.parametrize("softmax", SOFTMAXES)
def test_softmax_of_huge_scores_sums_to_one(device, softmax, dtype):
    shifts = torch.tensor(SHIFTS * 4, device=device)[:16, None]
    x = (shifts + 3 * normal(16, 48, device=device)).to(dtype).requires_grad_()
    # The product with this scale is rounded, alike in the maximum and in the weights.
    out, dout = softmax(x, scale=0.7), normal(16, 48, dtype=dtype)
    (scores,) = exact_leaves(0.7 * x.float())
    exact = scores.softmax(-1)
    assert_near(out, exact)
    assert_near(gradients(out, dout, [x])[0], 0.7 * gradients(exact, dout, [scores])[0], units=3)


@pytest.mark.parametrize("poison", POISONS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("softmax", SOFTMAXES)
def test_softmax_of_a_non_finite_score_is_nan(device, softmax, dtype, poison):
    x = normal(16, 48, dtype=dtype, device=device)
    x[2, 0] = x[5, 47] = x[9] = poison
    out = softmax(x.requires_grad_(), scale=0.7)
    spoiled = ~x.isfinite().all(-1, keepdim=True).expand_as(x)
    for result in (out, *gradients(out, normal(16, 48), [x])):
        assert torch.equal(result.isnan(), spoiled)


@pytest.mark.parametrize("dtype", WIDE_TYPES)
@pytest.mark.parametrize("shift", SHIFTS)
def test_loss_of_shifted_logits(device, shift, dtype):
    logits = (shift + 3 * normal(4, T, U + 1, 11, device=device)).to(dtype)
    batch = speech.labelled(11, device)
    costs, dlogits = fastattn.rnnt_loss_and_gradient(logits, *batch, blank=0)
    (exact,) = exact_leaves(logits - logits.amax(-1, keepdim=True))
    expected = speech.costs(exact.log_softmax(-1), batch[0], 0)
    assert_near(costs, expected)
    assert_near(dlogits, torch.autograd.grad(expected.sum(), exact)[0])


@pytest.mark.parametrize("dtype", WIDE_TYPES)
@pytest.mark.parametrize("shift", SHIFTS)
def test_fused_backward_uses_probabilities_that_sum_to_one(backend_device, shift, dtype):
    f, g, weight, bias = speech.model(64, 130, dtype=dtype, device=backend_device)
    batch = speech.labelled(130, backend_device)
    costs, *_, dbias = fastattn.rnnt_joint_loss_and_gradients(
        f, g, weight, bias.float() + shift, *batch, blank=0
    )
    # Each step of an alignment adds a node's probabilities to dbias, and takes 1 away.
    steps = sum(FRAMES) + sum(LABELS)
    assert abs(dbias.sum()) < torch.finfo(dtype).eps * 2 * steps + 1e-4
    if abs(shift) >= 1e9:  # which rounds every logit to the same value
        uniform = torch.full((4, T, U + 1, 130), -math.log(130), dtype=torch.float64)
        assert_near(costs, speech.costs(uniform, batch[0], 0))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_fused_logits_survive_a_bias_that_16_bits_would_round_them_to(backend_device, dtype):
    f, g, weight, bias = speech.model(64, 130, dtype=dtype, device=backend_device)
    batch = speech.labelled(130, backend_device)
    shifted, plain = (
        fastattn.rnnt_joint_loss_and_gradients(f, g, weight, bias, *batch, blank=0)
        for bias in (torch.full_like(bias, -1e4), torch.zeros_like(bias))
    )
    for actual, expected in zip(shifted, plain, strict=True):
        assert_near(actual.to(dtype), expected, units=4)


@pytest.mark.parametrize("masked", ["blank", "label", "all"])
@pytest.mark.parametrize("value", [-1e9, -1e15, -1e29])
def test_posteriors_of_improbable_alignments_sum_to_one(device, value, masked):
    frames, labels = 7, 600
    log_probabilities = -normal(2, frames, labels + 1, 3).abs()
    classes = {"blank": [0], "label": [2], "all": [0, 1, 2]}[masked]
    log_probabilities[1, ..., classes] = value * (1 + torch.rand(frames, labels + 1, len(classes)))
    batch = torch.randint(1, 3, (2, labels)), torch.tensor([frames] * 2), torch.tensor([labels] * 2)
    _, gradient = fastattn.rnnt_loss_and_gradient(
        *(x.to(device) for x in (log_probabilities, *batch)), blank=0, fused_log_softmax=False
    )
    # Every alignment leaves each frame once, and emits each label once.
    for total in (gradient[..., 0].sum(2), gradient[:, :, :-1, 1:].sum((1, 3))):
        torch.testing.assert_close(total, torch.full_like(total, -1), rtol=0, atol=1e-4)


@pytest.mark.parametrize("value", [-1e9, -1e15, -1e29])
def test_gradient_with_a_masked_target_counts_each_step_once(device, value):
    logits, batch = normal(4, T, U + 1, 3, device=device), speech.labelled(1, device)
    logits[..., 0] = value
    _, dlogits = fastattn.rnnt_loss_and_gradient(logits, *batch, blank=2)
    assert_near(dlogits[..., 0].sum((1, 2)), -torch.tensor(LABELS))


@pytest.mark.parametrize("poison", POISONS)
@pytest.mark.parametrize(
    ("softmax", "place"),
    # No alignment takes the blank of the last frame's first node.
    [(True, (3, 1, 4)), (True, (0, 0, 0)), (False, (3, 1, 0)), (False, (FRAMES[0] - 1, 0, 0))],
)
def test_loss_of_a_non_finite_logit_is_nan(device, softmax, place, poison):
    logits, batch = -normal(4, T, U + 1, 5, device=device).abs(), speech.labelled(4, device)
    logits[0][place] = poison
    costs, dlogits = fastattn.rnnt_loss_and_gradient(
        logits, *batch, blank=0, clamp=0.5, fused_log_softmax=softmax
    )
    assert costs[0].isnan() and dlogits[0].cpu()[INSIDE[0]].isnan().all()
    assert costs[1:].isfinite().all() and dlogits[1:].isfinite().all()


@pytest.mark.parametrize("poison", POISONS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("index", range(4), ids=["f", "g", "weight", "bias"])
def test_fused_loss_of_a_non_finite_input_is_nan(backend_device, index, dtype, poison):
    inputs = [x.detach() for x in speech.model(64, 130, dtype=dtype, device=backend_device)]
    inputs[index].view(-1)[5] = poison
    costs, df, dg, dweight, dbias = fastattn.rnnt_joint_loss_and_gradients(
        *inputs, *speech.labelled(130, backend_device), blank=1, activation=None
    )
    for result in (costs[0], df[0, : FRAMES[0]], dg[0, : LABELS[0] + 1], dweight, dbias):
        assert result.isnan().all()

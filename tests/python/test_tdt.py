"""The token-and-duration transducer, and the fused backward pass that leaves nodes out."""

import math

import numpy as np
import pytest
import torch

import fastattn
import speech
from families.transducer.batch import plain_cost, plain_tdt_cost
from reference import assert_near, exact_leaves, normal
from speech import DCOSTS, INSIDE, T, U, assert_all_near, with_gradients

USUAL = (0, 1, 2, 3, 4)
# With 0 and without, and with gaps. Under the last three, some utterances have no path.
DURATIONS = [USUAL, (4, 0, 1), (1, 2), (0, 2), (4,)]


def assert_same_costs(costs, leaves, expected, exact, units=2):
    """With their gradients. An utterance with no path must add nothing to those."""
    possible = expected.isfinite()
    assert torch.equal(costs.cpu().isposinf(), ~possible)
    actual = with_gradients(costs, leaves)
    wanted = with_gradients(expected.where(possible, 0), exact)
    assert_all_near([costs.cpu().where(possible, 0), *actual[1:]], wanted, units)


@pytest.mark.parametrize(("sigma", "cost"), [(0, -math.log(2 / 36 + 2 / 216)), (0.05, 2.843213)])
def test_zero_logits(device, sigma, cost):
    batch = (torch.tensor(x, device=device) for x in ([[0]], [2], [1]))
    logits = torch.zeros(1, 2, 2, 5, device=device)
    costs = fastattn.tdt_loss(logits, *batch, blank=-1, durations=(0, 1, 2), sigma=sigma)
    assert costs.item() == pytest.approx(cost, abs=1e-5)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("durations", DURATIONS, ids=str)
def test_loss_against_float64(device, durations, dtype):
    padded, batch = normal(4, T, U + 1, 7 + len(durations), dtype=dtype), speech.labelled(7, device)
    (exact,) = exact_leaves(padded)
    logits = padded.masked_fill(~INSIDE[..., None], torch.nan).to(device).requires_grad_()
    costs = fastattn.tdt_loss(logits, *batch, blank=-2, durations=durations, sigma=0.05)
    assert_same_costs(
        costs, [logits], speech.tdt_costs(exact, batch[0], 5, durations, 0.05), [exact]
    )


@pytest.mark.parametrize("durations", DURATIONS, ids=str)
def test_fused_against_float64(device, durations):
    leaves, batch = speech.model(20, 7 + len(durations), device=device), speech.labelled(7, device)
    costs = fastattn.tdt_joint_loss(
        *leaves, *batch, blank=-1, durations=durations, activation="tanh"
    )
    f, g, weight, bias = exact = exact_leaves(*leaves)
    expected = speech.tdt_costs(
        speech.joint(f, g, "tanh") @ weight.T + bias, batch[0], 6, durations
    )
    assert_same_costs(costs, leaves, expected, exact, units=4)


@pytest.mark.parametrize("durations", DURATIONS, ids=str)
def test_against_transformers(device, durations):
    from transformers.loss.loss_tdt import tdt_loss

    leaves, batch = speech.model(16, 7 + len(durations), device=device), speech.labelled(7)
    copies = [x.detach().cpu().requires_grad_() for x in leaves]
    logits = speech.joint(*copies[:2], "relu") @ copies[2].T + copies[3]
    # Its gradients are NaN if any node cannot be reached, so its -inf is made finite.
    with pytest.MonkeyPatch.context() as patch:
        stack = torch.stack
        patch.setattr(torch, "stack", lambda *x, **y: stack(*x, **y).clamp(min=-1e30))
        theirs = tdt_loss(logits[..., :7], logits[..., 7:], *batch, 6, durations, 0.02, "none")
    theirs = theirs.where(theirs < 1e29, torch.inf)
    options = {"blank": 6, "durations": durations, "sigma": 0.02}
    costs = fastattn.tdt_joint_loss(*leaves, *(x.to(device) for x in batch), **options)
    assert_near(fastattn.tdt_loss(logits, *batch, **options).clamp(max=100), theirs.clamp(max=100))
    assert_same_costs(costs, leaves, theirs, copies, units=4)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [("mean_per_label", "mean"), ("mean_batch", "mean_batch"), ("mean_volume", "mean_volume")],
)
def test_reductions_are_those_of_transformers(ours, theirs):
    from transformers.loss.loss_tdt import tdt_loss

    logits, (targets, frames, labels) = normal(4, T, U + 1, 12), speech.labelled(7)
    batch = targets, frames, labels.clamp(min=1)
    total = fastattn.tdt_loss(logits, *batch, blank=6, durations=USUAL, reduction=ours)
    assert_near(total, tdt_loss(logits[..., :7], logits[..., 7:], *batch, 6, USUAL, 0, theirs))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_fused_equals_apart(backend_device, dtype):
    f, g, weight, bias = leaves = speech.model(128, 70, dtype=dtype, device=backend_device)
    _, frames, labels = batch = speech.labelled(65, backend_device)
    joint = {"dropout_p": 0.3, "seed": 5}
    loss = {"blank": 0, "durations": USUAL, "clamp": 0.5, "fastemit": 0.1}
    fused = fastattn.tdt_joint_loss(*leaves, *batch, **joint, **loss)
    h = fastattn.rnnt_joint(f, g, frames, labels + 1, packed=True, **joint)
    apart = fastattn.tdt_loss(h.float() @ weight.float().T + bias, *batch, inplace=True, **loss)
    assert_all_near(*(with_gradients(x.to(dtype), leaves) for x in (fused, apart)), units=4)


def test_numpy_gradients():
    leaves, batch = speech.model(8, 10), speech.labelled(5)
    options = {"blank": 0, "durations": np.arange(5)}
    expected = with_gradients(fastattn.tdt_joint_loss(*leaves, *batch, **options), leaves)
    f, g, weight, bias, *batch = (x.detach().numpy() for x in (*leaves, *batch))
    options["dcosts"] = DCOSTS.numpy()
    fused = fastattn.tdt_joint_loss_and_gradients(f, g, weight, bias, *batch, **options)
    assert_all_near(map(torch.from_numpy, fused), expected)
    h = fastattn.rnnt_joint(f, g, batch[1], batch[2] + 1, packed=True)
    costs, dlogits = fastattn.tdt_loss_and_gradient(h @ weight.T + bias, *batch, **options)
    assert_all_near(map(torch.from_numpy, (costs, dlogits.sum(0))), (expected[0], expected[4]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"durations": ()}, "durations has 0 entries"),
        ({"durations": range(17)}, "durations has 17 entries"),
        ({"durations": 3}, "durations is 3, but must be a sequence"),
        ({"durations": {2, 0, 1}}, "must be in the order of its logits"),
        ({"durations": (0, 17)}, r"durations\[1\] is 17"),
        ({"durations": (0.5, 1)}, r"durations\[0\] is 0.5"),
        ({"durations": (1, 1)}, r"durations\[1\] is 1 again"),
        ({"durations": (0,)}, "durations has only 0"),
        ({"durations": range(9)}, "0 classes before the 9 durations"),
        ({"blank": 5}, "blank is 5, but there are 5 classes before the 3 durations"),
        ({"blank": -6}, "blank is -6"),
        ({"sigma": math.inf}, "sigma"),
        ({"sigma": None}, "sigma is None"),
    ],
)
def test_bad_arguments(change, message):
    options = {"blank": 0, "durations": (0, 1, 2), **change}
    with pytest.raises(fastattn.ArgumentError, match=message):
        fastattn.tdt_joint_loss(*speech.model(8, 8), *speech.labelled(5), **options)
    with pytest.raises(fastattn.ArgumentError, match=message):
        fastattn.tdt_loss(normal(4, T, U + 1, 8), *speech.labelled(5), **options)


def test_a_duration_is_no_label(device):
    batch = speech.labelled(5, device)
    batch[0][0, 0] = 5
    with pytest.raises(fastattn.Error, match=r"tdt_loss.*labels\[0, 0\] is 5, outside 0 to 4"):
        fastattn.tdt_loss(
            normal(4, T, U + 1, 8, device=device), *batch, blank=0, durations=(0, 1, 2)
        )
        fastattn.synchronize()


@pytest.mark.parametrize("durations", [(), USUAL], ids=["rnnt", "tdt"])
def test_skipping_keeps_the_gradients_as_a_model_learns(device, durations):
    """From flat logits to sharp ones, on one utterance whose f and g are parameters."""
    frames, labels, classes, features = 48, 20, 12, 32
    shapes = (1, frames, features), (1, labels + 1, features), (classes + len(durations), features)
    f, g, weight = leaves = speech.leaves(*shapes, device=device)
    weight.data.zero_()
    targets = torch.randint(1, classes, (1, labels))
    batch = [x.to(device) for x in (targets, *torch.tensor([[frames], [labels]]))]
    loss = fastattn.tdt_joint_loss if durations else fastattn.rnnt_joint_loss
    options = {"blank": 0, "durations": durations} if durations else {"blank": 0}

    def exact_results(rounded):
        exact = exact_leaves(*rounded)
        h = speech.joint(*exact[:2], "relu")[0]
        logits = (h + (h.to(torch.bfloat16) - h).detach()) @ exact[2].T
        tokens, steps = (x.log_softmax(-1) for x in logits.tensor_split([classes], -1))
        if durations:
            cost = plain_tdt_cost(tokens, steps, targets[0], 0, durations)
        else:
            cost = plain_cost(tokens, targets[0], 0)
        return torch.autograd.grad(cost, exact)

    optimizer, costs = torch.optim.Adam(leaves, lr=0.05), []
    for step in range(61):
        with torch.autocast(device, torch.bfloat16):
            costs.append(loss(f, g, weight, None, *batch, **options))
        optimizer.zero_grad()
        costs[-1].backward()
        if step % 20 == 0:
            expected = exact_results([x.bfloat16() for x in leaves])
            assert_all_near([x.grad.bfloat16() for x in leaves], expected)
        optimizer.step()
    assert costs[-1].item() < costs[0].item() / 100

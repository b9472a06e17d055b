"""The transducer's joint and loss, apart and fused."""

import json
import math
import sys

import numpy as np
import pytest
import torch

import fastattn
import speech
import transducer as example
from graphs import capture
from reference import assert_near, exact_leaves, normal
from speech import DCOSTS, INSIDE, LABELS, NODES, T, U, assert_all_near, with_gradients
from stored import stored_file

TYPES = [torch.float16, torch.bfloat16, torch.float32]


@pytest.mark.parametrize(
    ("activation", "dtype"),
    list(zip(["none", "relu", "tanh", "sigmoid"], [*TYPES, torch.float64], strict=True)),
)
@pytest.mark.parametrize("packed", [False, True])
def test_joint(device, packed, activation, dtype):
    sides = speech.sides(24, dtype=dtype, device=device)
    _, frames, labels = speech.labelled(2, device)
    options = {"activation": activation, "dropout_p": 0.25, "seed": 3, "return_mask": True}
    _, mask = fastattn.rnnt_joint(*sides, frames, labels + 1, **options)
    assert 0.3 < mask.cpu()[INSIDE].float().mean() < 0.8
    out, _ = fastattn.rnnt_joint(*sides, frames, labels + 1, packed=packed, fill=7, **options)
    exact_sides = exact_leaves(*sides)
    exact = speech.joint(*exact_sides, activation) * mask.cpu() / 0.75
    exact = exact[INSIDE] if packed else exact.where(INSIDE[..., None], 7)
    dout = normal(*out.shape, dtype=dtype)
    results = with_gradients(out, sides, dout), with_gradients(exact, exact_sides, dout)
    assert_all_near(*results, units=16 if dtype == torch.float64 else 2)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("packed", "softmax"), [(False, True), (True, True), (False, False)])
def test_loss(device, packed, softmax, dtype):
    padded, batch = normal(4, T, U + 1, 11, dtype=dtype), speech.labelled(11, device)
    (exact,) = exact_leaves(padded)
    padded[~INSIDE] = torch.nan
    logits = (padded[INSIDE] if packed else padded).to(device).requires_grad_()
    costs = fastattn.rnnt_loss(logits, *batch, blank=-2, fastemit=0.1, fused_log_softmax=softmax)
    expected = speech.costs(exact.log_softmax(-1) if softmax else exact, batch[0], 9, 0.1)
    expected, dlogits = with_gradients(expected, [exact])
    assert costs.dtype == torch.float32
    assert_all_near(
        with_gradients(costs, [logits]), [expected, dlogits[INSIDE] if packed else dlogits]
    )


@pytest.mark.parametrize(("reduction", "scale"), [("sum", 1), ("mean", 0.25)])
def test_clamp_comes_before_the_reduction(device, reduction, scale):
    (logits,), batch = speech.leaves((NODES, 5), device=device), speech.labelled(5, device)
    costs, free = fastattn.rnnt_loss_and_gradient(logits, *batch, blank=4, clamp=-1)
    total = fastattn.rnnt_loss(logits, *batch, blank=-1, clamp=0.1, reduction=reduction)
    total.backward()
    assert free.abs().max() > 0.5
    assert_all_near([total, logits.grad], [scale * costs.sum(), scale * free.clamp(-0.1, 0.1)])


@pytest.mark.parametrize(
    ("reduction", "divisors"),
    [
        ("mean_batch", [4] * 4),
        ("mean_volume", [sum(LABELS)] * 4),
        ("mean_per_label", [4 * max(count, 1) for count in LABELS]),
    ],
)
@pytest.mark.parametrize("options", [{}, {"durations": (0, 1, 2)}])
def test_reductions(device, options, reduction, divisors):
    leaves, batch = speech.model(8, 8, device=device), speech.labelled(5, device)
    fused = fastattn.tdt_joint_loss if options else fastattn.rnnt_joint_loss
    apart = fastattn.tdt_loss if options else fastattn.rnnt_loss
    logits = speech.joint(*leaves[:2], "relu") @ leaves[2].T + leaves[3]
    options = {**options, "blank": 0}
    exact = (fused(*leaves, *batch, **options) / torch.tensor(divisors, device=device)).sum()
    expected = with_gradients(exact, leaves, torch.ones(()))
    for total in (
        fused(*leaves, *batch, reduction=reduction, **options),
        apart(logits, *batch, reduction=reduction, **options),
    ):
        assert total.shape == () and total.dtype == torch.float32
        assert_all_near(with_gradients(total, leaves, torch.ones(())), expected, units=4)
    arrays = (x.detach().cpu().numpy() for x in (logits, *batch))
    total = apart(*arrays, reduction=reduction, **options)
    assert total.dtype == np.float32
    assert_near(torch.tensor(total), exact)


def test_mean_volume_of_no_labels_is_the_sum():
    logits, batch = normal(2, 3, 1, 4), (torch.ones(2, 0).int(), *torch.tensor([[3, 2], [0, 0]]))
    totals = [
        fastattn.rnnt_loss(logits, *batch, blank=0, reduction=x) for x in ("mean_volume", "sum")
    ]
    assert totals[0] == totals[1]


def test_gradient_in_place(device):
    (x,), batch = speech.leaves((NODES, 5), device=device), speech.labelled(5, device)
    _, expected = fastattn.rnnt_loss_and_gradient(2 * x, *batch, blank=0)
    logits = 2 * x
    total = fastattn.rnnt_loss(logits, *batch, blank=0, inplace=True, reduction="sum")
    total.backward(retain_graph=True)
    assert_all_near([logits, x.grad], [expected, 2 * expected])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()
    x.grad = None
    fastattn.rnnt_loss(x, *batch, blank=0, inplace=True, reduction="sum").backward()
    assert torch.equal(x.grad, x) and x.grad.data_ptr() != x.data_ptr()


def test_constant_logits_past_the_range_of_float16(device):
    logits = torch.zeros(10_000 * 2, 1024, dtype=torch.float16, device=device)
    batch = (torch.tensor(x, device=device) for x in ([[5]], [10_000], [1]))
    cost = fastattn.rnnt_loss(logits, *batch, blank=0).item()
    assert cost == pytest.approx(10_001 * math.log(1024) - math.log(10_000), rel=1e-6)


@pytest.mark.parametrize("activation", ["none", "relu", "tanh", "sigmoid"])
def test_fused_against_float64(device, activation):
    leaves, batch = speech.model(20, 13, device=device), speech.labelled(13, device)
    costs = fastattn.rnnt_joint_loss(*leaves, *batch, blank=2, activation=activation, fastemit=0.2)
    f, g, weight, bias = exact = exact_leaves(*leaves)
    logits = speech.joint(f, g, activation) @ weight.T + bias
    expected = speech.costs(logits.log_softmax(-1), batch[0], 2, 0.2)
    assert_all_near(with_gradients(costs, leaves), with_gradients(expected, exact), units=4)


@pytest.mark.parametrize("dtype", TYPES)
def test_fused_equals_apart(backend_device, dtype):
    f, g, weight, bias = leaves = speech.model(128, 65, dtype=dtype, device=backend_device)
    _, frames, labels = batch = speech.labelled(65, backend_device)
    joint, loss = {"dropout_p": 0.3, "seed": 5, "max_nodes": NODES}, {"blank": 0, "clamp": 0.5}
    fused = fastattn.rnnt_joint_loss(*leaves, *batch, **joint, **loss)
    h = fastattn.rnnt_joint(f, g, frames, labels + 1, packed=True, **joint)
    apart = fastattn.rnnt_loss(h.float() @ weight.float().T + bias, *batch, **loss)
    # The costs are float32, but no better than the logits.
    results = (with_gradients(costs.to(dtype), leaves) for costs in (fused, apart))
    assert_all_near(*results, units=4)


def test_autocast_keeps_float32_gradients(device):
    leaves, batch = speech.model(64, 16, device=device), speech.labelled(16, device)
    with torch.autocast(device, torch.bfloat16):
        costs = fastattn.rnnt_joint_loss(*leaves, *batch, blank=0)
    rounded = [x.detach().bfloat16() for x in leaves]
    expected = fastattn.rnnt_joint_loss_and_gradients(
        *rounded, *batch, blank=0, dcosts=DCOSTS.to(device)
    )
    actual = with_gradients(costs, leaves)
    assert_all_near(expected, actual)
    assert not torch.equal(actual[3], actual[3].bfloat16().float())


def test_frozen_weight_no_bias_and_moved_buffers():
    (f, g, weight, _), batch = speech.model(8, 5), speech.labelled(5)
    *expected, _, dbias = fastattn.rnnt_joint_loss_and_gradients(
        f, g, weight, None, *batch, blank=0, dcosts=DCOSTS
    )

    def misaligned(x):
        return torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape)

    with torch.autograd.graph.saved_tensors_hooks(misaligned, lambda x: x):
        costs = fastattn.rnnt_joint_loss(f, g, weight.detach(), None, *batch, blank=0)
    assert dbias is None
    assert_all_near(with_gradients(costs, (f, g)), expected)


def test_numpy_gradients():
    leaves, batch = speech.model(8, 5), speech.labelled(5)
    dropout = {"dropout_p": 0.2, "seed": 1}
    expected = with_gradients(fastattn.rnnt_joint_loss(*leaves, *batch, blank=0, **dropout), leaves)
    f, g, weight, bias, *batch = (x.detach().numpy() for x in (*leaves, *batch))
    loss, sides = {"blank": 0, "dcosts": DCOSTS.numpy()}, (f, g, batch[1], batch[2] + 1)
    fused = fastattn.rnnt_joint_loss_and_gradients(f, g, weight, bias, *batch, **loss, **dropout)
    h = fastattn.rnnt_joint(*sides, packed=True, **dropout)
    logits = h @ weight.T + bias
    costs, dlogits = fastattn.rnnt_loss_and_gradient(logits, *batch, inplace=True, **loss)
    assert np.shares_memory(logits, dlogits)
    df, dg = fastattn.rnnt_joint_backward(dlogits @ weight, *sides, **dropout)
    for results in (fused, (costs, df, dg, dlogits.T @ h, dlogits.sum(0))):
        assert_all_near(map(torch.from_numpy, results), expected)


def test_published_vectors(device):
    cases = json.loads(stored_file("rnnt_published.json").read_text())["cases"]
    assert cases
    for case in cases:
        logits, softmax = torch.tensor(case["logits"]), case["gradient_wrt"] == "logits"
        leaf = (logits if softmax else logits.log_softmax(-1)).to(device).requires_grad_()
        names = "targets", "logit_lengths", "target_lengths"
        batch = (torch.tensor(case[name], dtype=torch.int32, device=device) for name in names)
        costs = fastattn.rnnt_loss(
            leaf, *batch, blank=case["blank"], clamp=case.get("clamp"), fused_log_softmax=softmax
        )
        costs.sum().backward()
        for actual, name in ((costs, "expected_costs"), (leaf.grad, "expected_gradients")):
            np.testing.assert_allclose(
                actual.detach().cpu(), case[name], rtol=0, atol=1e-5, err_msg=case["name"]
            )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"blank": 5}, "blank is 5"),
        ({"blank": -6}, "blank is -6"),
        ({"reduction": "max"}, "reduction is 'max'"),
        ({"activation": "gelu"}, "activation is 'gelu'"),
        ({"fastemit": -1}, "fastemit is -1"),
        ({"clamp": math.nan}, "clamp is nan"),
        ({"max_nodes": -1}, "max_nodes is -1"),
        ({"dropout_p": 2}, "dropout_p"),
        ({"weight": torch.ones(8, 5)}, r"weight has shape.*\[V, H\]"),
        ({"weight": torch.ones(5)}, "weight has rank 1"),
        ({"targets": torch.ones(4, U)}, "labels.*float32"),
        ({"targets": torch.tensor([1])}, "targets has rank 1"),
        ({"f_lengths": None}, "f_lengths is of type NoneType"),
    ],
)
def test_bad_arguments(change, message):
    names = "f", "g", "weight", "bias", "targets", "f_lengths", "target_lengths"
    arguments = dict(zip(names, [*speech.model(8, 5), *speech.labelled(5)], strict=True), blank=0)
    with pytest.raises(fastattn.ArgumentError, match=f"(?i){message}"):
        fastattn.rnnt_joint_loss(**arguments | change)


@pytest.mark.parametrize(
    ("index", "value", "message"),
    [(0, 5, "label"), (0, 2**32, "label"), (1, T + 1, "frame_lengths"), (2, -1, "label_lengths")],
)
def test_bad_data_is_a_fault(device, index, value, message):
    batch = speech.labelled(5, device)
    batch[index][0] = value
    with pytest.raises(fastattn.Error, match=f"joint_loss.*{message}"):
        fastattn.rnnt_joint_loss(*speech.model(8, 5, device=device), *batch, blank=0)
        fastattn.synchronize()


@pytest.mark.gpu
def test_graph_replays_with_new_lengths():
    leaves = speech.model(64, 32, dtype=torch.float16, device="cuda")
    _, frames, labels = batch = speech.labelled(32, "cuda")
    dcosts, (f, g, *_) = DCOSTS.cuda(), leaves

    def step():
        fused = fastattn.rnnt_joint_loss(*leaves, *batch, blank=0, max_nodes=NODES)
        h = fastattn.rnnt_joint(f, g, frames, labels + 1, packed=True, max_nodes=NODES)
        costs = fused + fastattn.rnnt_loss(h, *batch, blank=0)
        return [x.detach() for x in with_gradients(costs, leaves, dcosts)]

    graph, results = capture(step)
    frames.copy_(torch.tensor([2, 10, 5, 3]))
    labels.copy_(torch.tensor([8, 1, 0, 4]))
    graph.replay()
    assert_all_near(results, step())


# In bfloat16, backward leaves nodes out.
@pytest.mark.parametrize("flags", [["--bfloat16"], ["--bfloat16", "--tdt"]], ids=["rnnt", "tdt"])
def test_example_learns(device, flags, monkeypatch, capsys):
    command = ["transducer.py", "--device", device, *flags]
    monkeypatch.setattr(sys, "argv", command)
    assert example.main() == 0
    assert "decoded 200 of 200" in capsys.readouterr().out
    monkeypatch.setattr(sys, "argv", [*command, "--steps", "1"])
    assert example.main() == 1

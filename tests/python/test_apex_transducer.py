"""Apex's transducer modules."""

import pytest
import torch

import fastattn
import speech
from fastattn.compat.apex import TransducerJoint, TransducerLoss
from reference import assert_near, exact_leaves, gradients
from speech import DCOSTS, INSIDE, NODES, T


@pytest.mark.parametrize("packed", [False, True])
def test_joint_into_loss(device, packed):
    sides = speech.sides(16, device=device)
    targets, f_len, y_len = (x.int() for x in speech.labelled(16, device))
    offsets = (f_len * (y_len + 1)).cumsum(0)
    joint = TransducerJoint(packed, relu=True, dropout=True, dropout_prob=0.2, probe_mask=True)
    h = joint(*sides, f_len, y_len + 1, batch_offset=offsets, packed_batch=offsets[-1])
    costs = TransducerLoss(packed_input=packed)(h, targets, f_len, y_len, 15, offsets, T)

    (mask,) = joint.mask_probe
    assert mask.dtype == torch.uint8 and mask.shape == h.shape
    assert len(h) == NODES if packed else (h.cpu()[~INSIDE] == -1).all()
    kept = torch.zeros(*INSIDE.shape, 16, dtype=torch.uint8)
    kept[INSIDE] = mask.cpu() if packed else mask.cpu()[INSIDE]
    exact = exact_leaves(*sides)
    logits = speech.joint(*exact, "none") * kept / 0.8
    expected = speech.costs(logits.log_softmax(-1), targets, 15)
    assert_near(costs, expected)
    pairs = gradients(costs, DCOSTS, sides), gradients(expected, DCOSTS, exact)
    for actual, wanted in zip(*pairs, strict=True):
        assert_near(actual, wanted, units=4)


def test_evaluation_drops_nothing():
    sides, (_, f_len, y_len) = speech.sides(8), speech.labelled(2)
    h = TransducerJoint(dropout=True, dropout_prob=0.5).eval()(*sides, f_len, y_len + 1)
    assert torch.equal(h[INSIDE], speech.joint(*sides, "none")[INSIDE])


def test_errors():
    sides, batch, x = speech.sides(8), speech.labelled(2), torch.zeros(NODES, 2)
    with pytest.raises(fastattn.ArgumentError, match="packed_batch are required"):
        TransducerJoint(pack_output=True)(*sides, *batch[1:])
    with pytest.raises(fastattn.Error, match=rf"\b{NODES - 1}\b"):
        TransducerJoint(pack_output=True)(*sides, batch[1], batch[2] + 1, batch[1], NODES - 1)
    with pytest.raises(fastattn.ArgumentError, match="max_f_len are required"):
        TransducerLoss(packed_input=True)(x, *batch, 0)
    with pytest.raises(fastattn.ArgumentError, match=r"x must be \[B, T, G, V\]"):
        TransducerLoss()(x, *batch, 0)

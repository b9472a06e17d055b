"""Patterns, layouts and bit masks."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
import torch

import fastattn
import sparse
from fastattn import blocksparse
from fastattn.blocksparse import Layout

R, C = np.indices((9, 11))
NEAR = abs(R - C) <= 1
GLOBAL = np.isin(R, [0, 10]) | np.isin(C, [0, 10])
Q = torch.ones(1, 16, 2, 4)
W = torch.ones(1, 2, 3, 8, 8)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("local", {"window": 1}, NEAR),
        ("strided", {"window": 1, "stride": 3}, NEAR | ((R - C) % 3 == 0)),
        ("fixed", {"window": 4, "globals": 2}, (R // 4 == C // 4) | (C % 4 >= 2)),
        ("longformer", {"window": 1}, NEAR),
        ("longformer", {"window": 1, "global_blocks": np.array([0, 10])}, NEAR | GLOBAL),
        ("bigbird", {"window": 1, "global_blocks": [0, 10], "random_blocks": 0}, NEAR | GLOBAL),
    ],
)
def test_pattern(name, options, expected, causal):
    actual = getattr(blocksparse, name)((9, 11), causal=causal, **options)
    np.testing.assert_array_equal(actual, np.tril(expected) if causal else expected, strict=True)


def test_patterns_by_head():
    rotated = blocksparse.fixed((3, 9, 11), window=4, rotate=True)
    np.testing.assert_array_equal(rotated, [(R // 4 == C // 4) | (n == C % 4) for n in (3, 2, 1)])
    first, again, other = (
        blocksparse.bigbird((2, 9, 11), window=1, random_blocks=2, seed=seed) for seed in (5, 5, -1)
    )
    assert (first >= NEAR).all() and ((first & ~NEAR).sum(-1) == 2).all()
    assert (first == again).all() and (first != other).any() and (first[0] != first[1]).any()
    np.testing.assert_array_equal(blocksparse.local(3, window=0), np.eye(3))


def test_layout_numbers_its_blocks_and_keeps_a_copy():
    array = np.array([[[0, 256], [0.5, 1]], [[0, 0], [-1, 0]]])
    layout = Layout(array, 16)
    array[:] = 0
    for each in (layout, copy.deepcopy(layout), pickle.loads(pickle.dumps(layout))):
        assert (each.heads, each.blocks, each.block_size) == (2, 3, 16)
        assert each.coordinates.tolist() == [[[0, 1], [1, 0], [1, 1]], [[1, 0], [-1, -1], [-1, -1]]]
        assert not each.array.flags.writeable and not each.coordinates.flags.writeable
    assert Layout(torch.eye(3), 8).array.shape == (1, 3, 3)


def test_plans_are_made_once_and_freed_with_the_layout(device, monkeypatch):
    library, destroyed = fastattn._runtime.library.library(), []
    destroy = library.fastattn_plan_destroy
    monkeypatch.setattr(
        library, "fastattn_plan_destroy", lambda plan: destroyed.append(destroy(plan))
    )
    layout, q = Layout(np.ones((2, 2, 2)), 8), Q.to(device).clone().requires_grad_()
    for _ in range(2):
        for kv in (q, q[:, :, :1]):
            out = blocksparse.attention(q, kv, kv, layout)
    alive = weakref.ref(layout)
    del layout
    out.sum().backward()  # autograd holds the layout
    assert not destroyed
    del out
    gc.collect()
    assert alive() is None
    assert len(destroyed) == 3  # the constructor's, and one for each count of key heads


@pytest.mark.parametrize("size", [8, 16, 32, 64])
def test_pack_mask(device, size):
    bits = torch.rand(2, 3, size, size) < 0.5
    words = (bits.numpy().astype(np.uint64) << np.arange(size, dtype=np.uint64)).sum(-1)
    expected = words.swapaxes(1, 2).astype(f"u{size // 8}")
    for given in (bits.numpy(), bits.numpy() * np.int16(256), bits.numpy() * np.uint8(2)):
        np.testing.assert_array_equal(blocksparse.pack_mask(given), expected, strict=True)
    packed = blocksparse.pack_mask(bits.to(device))
    assert packed.device.type == device
    np.testing.assert_array_equal(packed.cpu().numpy().view(expected.dtype), expected)


@pytest.mark.parametrize("size", [8, 16, 32, 64])
@pytest.mark.parametrize(("layout_heads", "mask_heads"), [(1, 2), (2, 1), (2, 0)])
def test_prefix_mask(device, size, layout_heads, mask_heads):
    layout, prefix = sparse.uneven_layout(size, layout_heads), size + 3
    bits = sparse.random_bits(layout, mask_heads) if mask_heads else None
    mask = blocksparse.pack_mask(bits.to(device)) if mask_heads else None
    actual = blocksparse.prefix_mask(layout, prefix, mask=mask, like=Q.to(device))
    visible = sparse.prefix_rule(sparse.visibility(layout, 2, bits), prefix)
    expected = blocksparse.pack_mask(sparse.to_sparse(visible, layout)[0])
    torch.testing.assert_close(actual, expected.to(device))


def test_layout_without_blocks(device):
    layout, q = Layout(np.zeros((2, 2)), 8), Q.to(device)
    mask = blocksparse.pack_mask(torch.ones(1, 0, 8, 8, dtype=torch.bool, device=device))
    weights = blocksparse.softmax(blocksparse.nt(q, q, layout), layout, mask=mask)
    assert weights.shape == (1, 2, 0, 8, 8) and layout.coordinates.shape == (1, 0, 2)
    assert not blocksparse.nn(weights, q, layout).any()
    assert not blocksparse.attention(q, q, q, layout).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: blocksparse.local((1, 2, 3, 4), window=1), "shape is"),
        (lambda _: blocksparse.local(-1, window=1), "extent of shape is -1"),
        (lambda _: blocksparse.local(4, window=-1), "window is -1"),
        (lambda _: blocksparse.local(4, window=2**32), "window is 4294967296"),
        (lambda _: blocksparse.strided(4, window=1, stride=0), "stride is 0"),
        (lambda _: blocksparse.fixed(4, window=2, globals=3), "globals is 3"),
        (lambda _: blocksparse.longformer(4, window=1, global_blocks=[4]), "global_blocks"),
        (lambda _: blocksparse.longformer(4, window=1, global_blocks=2), "list of blocks"),
        (lambda _: Layout(np.ones(4), 8), "layout has rank 1"),
        (lambda _: Layout([[1], [1, 1]], 8), "array in host memory"),
        (lambda _: Layout([["1"]], 8), "booleans or numbers"),
        (lambda _: Layout(np.ones((2, 2)), 24), "block_size is 24"),
        (lambda _: blocksparse.pack_mask(W), "visible has shape"),
        (lambda _: blocksparse.pack_mask(W[0]), "visible has type"),
        (lambda _: blocksparse.prefix_mask(Layout([[1]], 128), 0), "block size is 128"),
        (lambda layout: blocksparse.prefix_mask(layout, 17), "prefix is 17"),
        (lambda layout: blocksparse.nt(Q, Q, layout.array), "must be a Layout"),
        (lambda layout: blocksparse.nt(Q, Q[0], layout), "b has rank 3"),
        (lambda layout: blocksparse.nt(Q[:, :8], Q, layout), "a has"),
        (lambda layout: blocksparse.nt(Q, Q.half(), layout), "b has"),
        (lambda layout: blocksparse.nt(Q, Q, layout, dtype=np.float16), "dtype is"),
        (lambda layout: blocksparse.softmax(W.numpy(), layout, dtype=torch.half), "dtype is"),
        (lambda layout: blocksparse.nn(W, Q.numpy(), layout), "b is of type ndarray"),
        (lambda layout: blocksparse.tn(W[:, :, :2], Q, layout), "w has"),
        (lambda layout: blocksparse.softmax(W, layout, scale="1"), "scale is '1'"),
        (lambda layout: blocksparse.softmax(W, layout, mask=W[0] > 0), "mask has"),
        (lambda layout: blocksparse.attention(Q, Q[0], Q, layout), "k has rank 3"),
        (lambda layout: blocksparse.attention(Q[:, :8], Q, Q, layout), "q has"),
        (lambda layout: blocksparse.attention(Q, Q, Q, layout, diagonal=0), "diagonal is 0"),
        (lambda layout: blocksparse.attention(Q, Q, Q, layout, dropout_p=2), "dropout_p is 2"),
        (
            lambda layout: blocksparse.attention_backward(*[Q] * 6, layout, dropout_p=0.1),
            "seed is None",
        ),
    ],
)
def test_errors(call, message):
    with pytest.raises(fastattn.ArgumentError, match=message):
        call(Layout(np.tri(2), 8))

"""The block-sparse products, softmax and fused attention, against dense formulas."""

import gc

import numpy as np
import pytest
import torch

import fastattn
import reference
import sparse
from fastattn import blocksparse
from fastattn.blocksparse import Layout
from graphs import capture
from reference import assert_near, exact_leaves, gradients, inputs, normal

HALF, BRAIN, SINGLE = torch.float16, torch.bfloat16, torch.float32
# The block size, the dense and the sparse type, and D.
SETTINGS = [
    (8, SINGLE, SINGLE, 19),
    (16, HALF, BRAIN, 32),
    (32, BRAIN, BRAIN, 64),
    (64, HALF, SINGLE, 128),
    (128, HALF, HALF, 64),
]


def assert_same_function(ours, formula, leaves):
    """Compares the result and the gradients with float64, to the coarsest of their types."""
    out, exact_inputs = ours(*leaves), exact_leaves(*leaves)
    exact, dout = formula(*exact_inputs), normal(*out.shape, dtype=out.dtype)
    actual = [out, *gradients(out, dout, leaves)]
    coarsest = max((x.dtype for x in actual), key=lambda dtype: torch.finfo(dtype).eps)
    for result, value in zip(actual, [exact, *gradients(exact, dout, exact_inputs)], strict=True):
        assert_near(result.to(coarsest), value)
    return out


@pytest.mark.parametrize(("size", "dense_type", "sparse_type", "head_dim"), SETTINGS)
@pytest.mark.parametrize("name", ["nt", "nn", "tn"])
def test_product(device, name, size, dense_type, sparse_type, head_dim):
    layout = sparse.uneven_layout(size)
    q, k, _ = inputs(*[(2, n * size, 2, head_dim) for n in (3, 4)], dtype=dense_type, device=device)
    w = normal(2, 2, layout.blocks, size, size, dtype=sparse_type, device=device).requires_grad_()
    subscripts, leaves = {
        "nt": ("bihd,bjhd->bhij", (q, k)),
        "nn": ("bhij,bjhd->bihd", (w, k)),
        "tn": ("bhij,bihd->bjhd", (w, q)),
    }[name]

    def ours(left, b):
        options = {"dtype": sparse_type} if name == "nt" else {}
        return getattr(blocksparse, name)(left, b, layout, **options)

    def formula(left, b):
        if name == "nt":
            return sparse.to_sparse(torch.einsum(subscripts, left, b), layout)
        return torch.einsum(subscripts, sparse.to_dense(left, layout), b)

    out = assert_same_function(ours, formula, leaves)
    assert out.dtype == (sparse_type if name == "nt" else dense_type)


@pytest.mark.parametrize(("size", "y_type", "x_type"), [setting[:3] for setting in SETTINGS])
def test_softmax(device, size, y_type, x_type):
    layout = sparse.uneven_layout(size)
    bits = sparse.random_bits(layout, 2) if size <= 64 else None
    mask = None if bits is None else blocksparse.pack_mask(bits.to(device))
    x = normal(2, 2, layout.blocks, size, size, dtype=x_type, device=device).requires_grad_()

    def formula(x):
        visible = sparse.visibility(layout, 2, bits)
        weights = sparse.masked_softmax(0.5 * sparse.to_dense(x, layout), visible)
        return sparse.to_sparse(weights, layout)

    y = assert_same_function(
        lambda x: blocksparse.softmax(x, layout, scale=0.5, mask=mask, dtype=y_type), formula, [x]
    )
    assert y.dtype == y_type


def with_gradients(out, dout, leaves):
    return dict(zip(("out", "dq", "dk", "dv"), (out, *gradients(out, dout, leaves)), strict=True))


def fused(q, k, v, dout, layout, **options):
    out, lse = blocksparse.attention(q, k, v, layout, return_lse=True, **options)
    return {"lse": lse, **with_gradients(out, dout, (q, k, v))}


def staged(q, k, v, dout, layout, mask):
    scores = blocksparse.nt(q, k, layout)
    weights = blocksparse.softmax(scores, layout, scale=q.shape[-1] ** -0.5, mask=mask)
    return with_gradients(blocksparse.nn(weights, v, layout), dout, (q, k, v))


@pytest.mark.parametrize(("size", "dtype", "head_dim"), [(s, t, d) for s, t, _, d in SETTINGS])
def test_fused_equals_staged_equals_dense(backend_device, size, dtype, head_dim):
    layout, place = sparse.uneven_layout(size), {"dtype": dtype, "device": backend_device}
    bits = sparse.random_bits(layout, 2) if size <= 64 else None
    mask = None if bits is None else blocksparse.pack_mask(bits.to(backend_device))
    q, k, v = inputs(*[(1, n * size, 2, head_dim) for n in (3, 4)], **place)
    dout = normal(*q.shape, **place)
    dense = {"visible": sparse.visibility(layout, 2, bits)[0]}
    for chain in (fused, staged):
        reference.assert_accurate(chain(q, k, v, dout, layout, mask=mask), q, k, v, dout, dense)


@pytest.mark.parametrize(
    ("layout_heads", "kv_heads", "options"),
    [
        (1, 4, {"causal": True}),
        (4, 2, {"causal": True, "diagonal": "start", "scale": 0.2}),
        (1, 1, {"dropout_p": 0.3, "seed": 7, "offset": 2}),
    ],
)
def test_fused_options_with_cut_blocks(backend_device, layout_heads, kv_heads, options):
    layout = sparse.uneven_layout(32, layout_heads)
    place = {"dtype": HALF, "device": backend_device}
    q, k, v = inputs((2, 70, 4, 64), (2, 121, kv_heads, 64), **place)
    dout = normal(*q.shape, **place)
    dense = {"visible": sparse.visibility(layout, 4)[0], **options}
    reference.assert_accurate(fused(q, k, v, dout, layout, **options), q, k, v, dout, dense)


def test_full_layout_draws_the_dropout_of_dense_attention(device):
    q, k, v = inputs((1, 30, 2, 16), device=device)
    results = []
    for call in (fastattn.attention, blocksparse.attention):
        torch.manual_seed(1)
        layout = [Layout(np.ones((2, 2)), 16)] * (call is blocksparse.attention)
        out = call(q, k, v, *layout, dropout_p=0.5)
        results.append([out, *torch.autograd.grad(out.sum(), (q, k, v))])
    for dense, ours in zip(*results, strict=True):
        assert_near(ours, dense)


def test_only_wanted_gradients_are_computed():
    layout, (q, k, _) = Layout(np.tri(2), 8), inputs((1, 16, 2, 4))
    with fastattn.record_kernels() as names:
        blocksparse.nt(q, k.detach(), layout).sum().backward()
    assert len(names) == 2


def test_numpy_gradients_of_the_chain_equal_the_fused_ones():
    layout = Layout(blocksparse.strided(4, window=0, stride=2), 16)
    q, k, v, dout = np.random.default_rng(0).standard_normal((4, 2, 64, 3, 8), dtype=np.float32)
    options = {"scale": 0.3, "mask": blocksparse.prefix_mask(layout, 20)}
    assert options["mask"].dtype == np.uint16
    out, lse = blocksparse.attention(q, k, v, layout, return_lse=True, **options)
    dq, dk, dv = blocksparse.attention_backward(dout, q, k, v, out, lse, layout, **options)

    weights = blocksparse.softmax(blocksparse.nt(q, k, layout), layout, **options)
    dweights = blocksparse.nt(dout, v, layout)
    dscores = blocksparse.softmax_backward(dweights, weights, layout, scale=0.3)
    for actual, expected in [
        (blocksparse.nn(weights, v, layout), out),
        (blocksparse.nn(dscores, k, layout), dq),
        (blocksparse.tn(dscores, q, layout), dk),
        (blocksparse.tn(weights, dout, layout), dv),
    ]:
        assert_near(torch.from_numpy(actual), torch.from_numpy(expected))
    assert blocksparse.nt(q, k, layout, dtype="float16").dtype == np.float16


@pytest.mark.gpu
def test_graph_replays_after_the_layout_is_dropped():
    layouts = [sparse.uneven_layout(32)]
    dense = {"visible": sparse.visibility(layouts[0], 2)[0]}
    q, k, v = inputs((1, 96, 2, 64), (1, 128, 2, 64), dtype=HALF, device="cuda")
    dout = normal(*q.shape, dtype=HALF, device="cuda")

    def step():
        # Detached, so that autograd does not hold the layout.
        results = (chain(q, k, v, dout, layouts[0], mask=None) for chain in (fused, staged))
        return [{name: x.detach() for name, x in each.items()} for each in results]

    graph, results = capture(step)
    layouts.clear()
    gc.collect()
    q.detach().normal_()
    graph.replay()
    for each in results:
        reference.assert_accurate(each, q, k, v, dout, dense)

"""BlocksparseTransformer, and the values that OpenAI's reference computed."""

import numpy as np
import pytest
import torch

import fastattn
import reference
import sparse
from fastattn import blocksparse
from fastattn.compat.blocksparse import BlocksparseTransformer
from reference import assert_near, gradients, inputs, normal
from stored import stored_file


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("size", [8, 16, 32, 64])
def test_vectors(backend_device, size, dtype):
    with np.load(stored_file(f"blocksparse_{size}.npz")) as file:
        data = dict(file)
    words, scale, prefix = data["mask"], float(data["scale"]), int(data["autoregress_at"])

    def callback(shape, head, r, c, z):
        return words[head, :, z, None] >> np.arange(size, dtype=words.dtype) & 1

    model = BlocksparseTransformer(data["layout"], size, int(data["heads"]), callback)
    q, k, w, dy = (torch.tensor(data[n]).to(backend_device, dtype) for n in ("q", "k", "w", "dy"))
    mask = torch.from_numpy(words).to(backend_device)  # unsigned
    y = blocksparse.softmax(w.requires_grad_(), model.layout, scale=scale, mask=mask)
    for name, actual in [
        ("nt", model.nt_op(q, k)),
        ("nn", model.nn_op(w, k)),
        ("tn", model.tn_op(w, q)),
        ("softmax", y),
        ("softmax", model.masked_softmax(w, scale)),
        ("softmax_prefix", model.masked_softmax(w, scale, prefix)),
        ("softmax_grad", *gradients(y, dy, [w])),
    ]:
        assert actual.dtype == (torch.bfloat16 if (name, dtype) == ("nt", torch.float16) else dtype)
        assert_near(actual, torch.from_numpy(data[name]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_causal_attention_with_gradients(device, dtype):
    calls = []

    def causal(shape, head, r, c, z):
        calls.append((shape, head, r, c, z))
        return np.tri(*shape, dtype=bool) if r == c else np.ones(shape, bool)

    model = BlocksparseTransformer(np.tri(2), block_size=32, heads=3, mask_callback=causal)
    assert calls == [((32, 32), 0, *block) for block in [(0, 0, 0), (1, 0, 1), (1, 1, 2)]]
    assert model.blocks == 3 and model.block_coord(1, head=2) == (1, 0)

    scores = torch.bfloat16 if dtype == torch.float16 else dtype
    q, k, v = (
        x.detach().to(dtype).requires_grad_()
        for x in inputs((2, 64, 3, 16), dtype=scores, device=device)
    )
    dout = normal(*q.shape, dtype=dtype, device=device)
    weights = model.masked_softmax(model.query_key_op(q.flatten(2), k.flatten(2)), scale=0.25)
    out = model.weight_value_op(weights, v.flatten(2)).view(q.shape)
    dq, dk, dv = gradients(out, dout, (q, k, v))
    results = {"out": out, "dq": dq, "dk": dk, "dv": dv}
    assert {x.dtype for x in (weights, *results.values())} == {dtype}
    # The scores' type sets the accuracy, and the inputs are exact in it.
    reference.assert_accurate(results, *(x.to(scores) for x in (q, k, v)), dout, {"causal": True})


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("product", ["query_key_op", "nt_op"])
def test_float16_scores_do_not_overflow(backend_device, product, autocast):
    model = BlocksparseTransformer(np.ones((2, 2)), 16, heads=1)
    dtype = torch.float32 if autocast else torch.float16
    q = torch.full((1, 32, 64), 64, dtype=dtype, device=backend_device, requires_grad=True)
    v = normal(1, 32, 64, dtype=torch.float16, device=backend_device)
    with torch.autocast(backend_device, torch.float16, enabled=autocast):
        scores = getattr(model, product)(q, q)
        weights = model.masked_softmax(scores, scale=0.125)
        out = model.weight_value_op(weights, v)
    assert scores.dtype == torch.bfloat16 and (scores == 64**3).all()
    assert weights.dtype == model.softmax(scores).dtype == torch.float16
    assert_near(out, v.double().mean(1, keepdim=True).expand_as(v))
    assert gradients(out, v, [q])[0].isfinite().all()


def test_names_and_attributes():
    model = BlocksparseTransformer(np.ones((2, 3)), 8, heads=2, name="layer")
    assert (model.name, model.blk_size, model.blk_shape) == ("layer", 8, (8, 8))
    assert (model.lut_heads, model.ctx_blks_q, model.ctx_blks_k) == (1, 2, 3)
    q, k, w = normal(1, 16, 8), normal(1, 24, 8), normal(1, 2, 6, 8, 8)
    factors = {
        "nt": (q, k),
        "query_key": (q, k),
        "nn": (w, k),
        "weight_value": (w, k),
        "tn": (w, q),
    }
    for name, pair in factors.items():
        product = getattr(model, f"{name}_op")
        assert torch.equal(product(*pair, name=name, bench=0), product(*pair))


def test_callback_by_head_and_softmaxes_without_it(device):
    layout, calls = sparse.uneven_layout(8), []

    def hide_all(shape, head, r, c, z):
        calls.append([head, r, c])
        return np.zeros(shape, bool)

    hiding = BlocksparseTransformer(layout.array, 8, mask_callback=hide_all)
    plain = BlocksparseTransformer(layout.array, 8)
    assert calls == np.argwhere(layout.array).tolist()
    assert plain.block_coord(plain.blocks - 1) == (-1, -1)

    x, present = normal(1, 2, plain.blocks, 8, 8, device=device), sparse.visibility(layout, 2)
    assert not hiding.masked_softmax(x).any()
    for actual, visible in [
        (hiding.softmax(x), present),
        (plain.masked_softmax(x), present),
        (plain.masked_softmax(x, autoregress_at_key=3), sparse.prefix_rule(present, 3)),
    ]:
        weights = sparse.masked_softmax(sparse.to_dense(x.cpu().double(), layout), visible)
        assert_near(actual, sparse.to_sparse(weights, layout))
    for softmax in (plain.softmax, plain.masked_softmax):
        assert softmax(x, dtype=torch.bfloat16).dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: BlocksparseTransformer(np.tri(2)), "heads is None"),
        (lambda _: BlocksparseTransformer(np.ones((2, 1, 1)), heads=3), "layout has 2"),
        (lambda _: BlocksparseTransformer(np.tri(2), 8, 1, lambda *_: True), "returned shape"),
        (lambda _: BlocksparseTransformer(np.tri(2), 128, 1, lambda *_: True), "at most 64"),
        (lambda _: BlocksparseTransformer(np.tri(2), 8, 1, np.tri(8)), "must be a function"),
        (lambda model: model.block_coord(3), "z is 3"),
        (lambda model: model.block_coord(0, head=2), "head is 2"),
        (lambda model: model.nt_op(*torch.ones(2, 1, 16, 5)), "a has shape"),
        (lambda model: model.softmax(np.ones(3)), "must be a PyTorch tensor"),
        (lambda model: model.masked_softmax(torch.ones(1), 1, 17), "autoregress_at_key is 17"),
    ],
)
def test_errors(call, message):
    with pytest.raises(fastattn.ArgumentError, match=message):
        call(BlocksparseTransformer(np.tri(2), 8, heads=2))

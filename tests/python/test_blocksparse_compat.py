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
        assert actual.dtype == dtype
        assert_near(actual, torch.from_numpy(data[name]))


def test_causal_attention_with_gradients(device):
    calls = []

    def causal(shape, head, r, c, z):
        calls.append((shape, head, r, c, z))
        return np.tri(*shape, dtype=bool) if r == c else np.ones(shape, bool)

    model = BlocksparseTransformer(np.tri(2), block_size=32, heads=3, mask_callback=causal)
    assert calls == [((32, 32), 0, *block) for block in [(0, 0, 0), (1, 0, 1), (1, 1, 2)]]
    assert model.blocks == 3 and model.block_coord(1, head=2) == (1, 0)

    q, k, v = inputs((2, 64, 3, 16), dtype=torch.float16, device=device)
    dout = normal(*q.shape, dtype=torch.float16, device=device)
    weights = model.masked_softmax(model.query_key_op(q.flatten(2), k.flatten(2)), scale=0.25)
    out = model.weight_value_op(weights, v.flatten(2)).view(q.shape)
    dq, dk, dv = gradients(out, dout, (q, k, v))
    results = {"out": out, "dq": dq, "dk": dk, "dv": dv}
    reference.assert_accurate(results, q, k, v, dout, {"causal": True})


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

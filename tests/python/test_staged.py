"""The staged products, alone and chained with softmax."""

import numpy as np
import pytest
import torch

import fastattn
import reference
from graphs import capture
from reference import assert_near, gradients, inputs, normal


def ragged(offsets_q, offsets_k, device="cpu"):
    tables = torch.tensor([offsets_q, offsets_k], device=device)
    return {"cu_seqlens_q": tables[0], "cu_seqlens_k": tables[1]}


def chain(q, k, v, dout, batch, total_scores=None, total_q=None, **options):
    scores = fastattn.attention_scores(q, k, total_scores=total_scores, **batch)
    weights = fastattn.softmax(scores, heads=q.shape[1] if batch else None, **batch, **options)
    out = fastattn.attention_values(weights, v, total_q=total_q, **batch)
    dq, dk, dv = gradients(out, dout, (q, k, v))
    return {"out": out, "dq": dq, "dk": dk, "dv": dv}


@pytest.mark.parametrize(
    ("dtype", "head_dim"), [(torch.float16, 64), (torch.bfloat16, 128), (torch.float32, 19)]
)
@pytest.mark.parametrize("padded", [False, True])
def test_chain_equals_fused_attention(device, padded, dtype, head_dim):
    batch = {} if padded else ragged([0, 0, 71, 72, 105, 110], [0, 9, 76, 109, 150, 150], device)
    shapes = [(*[2] * padded, tokens, 2, head_dim) for tokens in (110, 150)]
    q, k, v = inputs(*shapes, dtype=dtype, device=device)
    dout, options = normal(*q.shape, dtype=dtype, device=device), {"causal": True, **batch}
    staged, fused = chain(q, k, v, dout, batch, causal=True), reference.run(q, k, v, dout, options)
    reference.assert_accurate(staged, q, k, v, dout, options)
    for name, result in staged.items():
        assert_near(result, fused[name], units=4)


def test_numpy_products():
    q, k, dout = np.random.default_rng(0).standard_normal((3, 2, 5, 3, 8), dtype=np.float32)
    scores = fastattn.attention_scores(q, k, scale=2.0)
    dq, dk = fastattn.attention_scores_backward(scores, q, k, scale=2.0)
    dweights, dv = fastattn.attention_values_backward(dout, scores, k)
    for actual, factor, subscripts, operands in [
        (scores, 2, "bihd,bjhd->bhij", (q, k)),
        (dq, 2, "bhij,bjhd->bihd", (scores, k)),
        (dk, 2, "bhij,bihd->bjhd", (scores, q)),
        (fastattn.attention_values(scores, k), 1, "bhij,bjhd->bihd", (scores, k)),
        (dweights, 1, "bihd,bjhd->bhij", (dout, k)),
        (dv, 1, "bhij,bihd->bjhd", (scores, dout)),
    ]:
        exact = factor * np.einsum(subscripts, *operands, dtype=np.float64)
        assert_near(torch.from_numpy(actual), torch.from_numpy(exact))
    absent, alone = fastattn.attention_values_backward(dout, scores, k, wanted=(False, True))
    assert absent is None
    np.testing.assert_array_equal(alone, dv)


def test_sizes_given_leave_tails_of_zeros(device):
    q, batch = torch.ones(5, 1, 4, device=device), ragged([0, 2, 5], [0, 2, 5], device)
    assert fastattn.attention_scores(q, q, **batch).tolist() == [2] * 13
    scores = fastattn.attention_scores(q, q, total_scores=15, **batch)
    assert scores.tolist() == [2] * 13 + [0] * 2
    out = fastattn.attention_values(scores, q, total_q=6, **batch)
    assert out[:, 0, 0].tolist() == [4, 4, 6, 6, 6, 0]


def test_undersized_scores_are_a_fault(device):
    q = torch.ones(5, 1, 4, device=device)
    with pytest.raises(fastattn.Error, match=r"scores.*\b12\b"):
        fastattn.attention_scores(q, q, total_scores=12, **ragged([0, 2, 5], [0, 2, 5], device))
        fastattn.synchronize()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda q: fastattn.attention_scores(q, q), "are required"),
        (lambda q: fastattn.attention_scores(q[0], q), "q has rank 2"),
        (lambda q: fastattn.attention_scores(q[None], q), "k has rank 3"),
        (lambda q: fastattn.attention_scores(q[None], q[None, :, :1]), "k has shape"),
        (lambda q: fastattn.attention_scores(q[None], q[None], total_scores=9), "only a ragged"),
        (lambda q: fastattn.attention_scores(q, q, **ragged([0, 6], [0, 5])), "are 5 tokens"),
        (lambda q: fastattn.attention_scores(q, q, **ragged([3, 2], [0, 5])), "not decrease"),
        (lambda q: fastattn.attention_values(q, q[None]), "probabilities has rank 3"),
        (lambda q: fastattn.attention_values(q[None], q[None]), "probabilities has shape"),
        (lambda q: fastattn.attention_values(q[0, 0], q, **ragged([0, 5], [0, 5])), "need 50"),
    ],
)
def test_errors(call, message):
    with pytest.raises(fastattn.Error, match=message):
        call(torch.ones(5, 2, 4))


def test_recorded_kernels(device):
    q = normal(1, 8, 2, 64, device=device)
    with fastattn.record_kernels() as names:
        fastattn.softmax(fastattn.attention_scores(q, q))
        fastattn.attention(q, q, q)
    fastattn.softmax(q)
    assert len(names) == 3
    assert names[2] == fastattn.attention_kernel(q, q, q)


@pytest.mark.gpu
def test_graph_replays_with_new_lengths():
    q, k, v = inputs((120, 2, 64), dtype=torch.float16, device="cuda")
    dout = normal(*q.shape, dtype=torch.float16, device="cuda")
    batch = ragged([0, 40, 80, 120], [0, 40, 80, 120], "cuda")
    graph, results = capture(lambda: chain(q, k, v, dout, batch, 2 * 120 * 120, 120))
    for table in batch.values():
        table.copy_(torch.tensor([0, 1, 98, 115]))
    graph.replay()
    reference.assert_accurate(results, q, k, v, dout, batch)

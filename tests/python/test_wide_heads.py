"""Values with a head size of their own, the widest heads, and out=."""

import contextlib

import numpy as np
import pytest
import torch

import fastattn
import reference
from reference import inputs, normal
from test_array_kinds import Foreign, Immutable
from test_operators import Calls

every_path = pytest.mark.parametrize(
    "path",
    [contextlib.nullcontext, fastattn.record_kernels, Calls],
    ids=["shortcut", "full", "operator"],
)


@pytest.mark.parametrize(("columns", "width"), [(192, 128), (20, 72), (512, 512), (576, 512)])
def test_forward_and_backward(backend_device, columns, width):
    kind = {"width": width, "dtype": torch.bfloat16, "device": backend_device}
    reference.check(*inputs((2, 33, 4, columns), (2, 70, 2, columns), **kind), causal=True)


def test_ragged_with_dropout(backend_device):
    rows, keys = torch.tensor([[0, 7, 7, 30], [0, 20, 25, 40]], device=backend_device)
    qkv = inputs((30, 4, 192), (40, 2, 192), width=128, dtype=torch.float16, device=backend_device)
    reference.check(*qkv, cu_seqlens_q=rows, cu_seqlens_k=keys, dropout_p=0.2, seed=3)


def test_a_new_width_is_not_taken_for_the_last(device):
    for width in (16, 8, 32, 8):
        reference.check(*inputs((1, 5, 2, 16), width=width, device=device))


def test_merged_parts_equal_the_whole(device):
    q, k, v = inputs((2, 3, 2, 576), (2, 9, 1, 576), width=512, device=device)
    halves = slice(4), slice(4, None)
    parts = [x for s in halves for x in fastattn.attention(q, k[:, s], v[:, s], return_lse=True)]
    whole = fastattn.attention(q, k, v, return_lse=True)
    torch.testing.assert_close(fastattn.attention_merge(*parts), whole)


@pytest.mark.parametrize(
    ("v", "message"),
    [(torch.zeros(1, 4, 2, 513), "head_dim_v is 513"), (torch.zeros(()), "v has rank 0")],
)
def test_refusals(v, message):
    q = torch.zeros(1, 4, 2, 8)
    with pytest.raises(fastattn.ArgumentError, match=message):
        fastattn.attention(q, q, v)


@every_path
@torch.no_grad()
def test_out_receives_the_result(device, path):
    qkv = inputs((2, 5, 4, 32), width=16, dtype=torch.float16, device=device)
    # The second has lengths that must be converted, and so never has a shortcut.
    for options in ({}, {"seqlens_k": torch.tensor([5, 3], device=device)}) * 2:
        buffer = qkv[0].new_zeros(2, 5, 4, 24)
        out = buffer[..., :16]
        with path():
            returned, lse = fastattn.attention(*qkv, return_lse=True, out=out, **options)
        assert returned is out and not buffer[..., 16:].any()
        torch.testing.assert_close((out, lse), fastattn.attention(*qkv, return_lse=True, **options))


@every_path
def test_a_bad_out_is_refused(path):
    q = normal(1, 4, 2, 8)
    fastattn.attention(q, q, q, out=torch.empty_like(q))
    for change, message in (
        ({"out": q.new_zeros(2, 4, 2, 8)}, r"out has shape \[2, 4, 2, 8\], but must have \[1, 4"),
        ({"out": q.half()}, "out has type torch.float16"),
        ({"out": q.numpy()}, "out is of type ndarray"),
        ({"out": q.clone()._neg_view()}, "out is read-only"),
        ({"out": q.clone().requires_grad_()}, "out requires a gradient"),
        ({"k": q.clone().requires_grad_()}, "k requires a gradient, but out="),
    ):
        with pytest.raises(fastattn.ArgumentError, match=message), path():
            fastattn.attention(**{"q": q, "k": q, "v": q, "out": q.clone(), **change})


def test_overwriting_a_saved_tensor_is_an_error():
    q, weight = normal(1, 4, 2, 8), normal(8).requires_grad_()
    for _ in range(2):
        out = torch.zeros_like(q)
        product = (out * weight).sum()
        fastattn.attention(q, q, q, out=out)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            product.backward()


def test_out_of_other_kinds():
    q = normal(1, 4, 2, 8)
    expected = fastattn.attention(q, q, q)
    for wrap in (np.asarray, Foreign):
        out = torch.zeros_like(q)
        x, target = wrap(q), wrap(out)
        assert fastattn.attention(x, x, x, out=target) is target
        assert torch.equal(out, expected)
    with pytest.raises(fastattn.ArgumentError, match="out is immutable"):
        fastattn.attention(*[Immutable(q)] * 3, out=Immutable(out))

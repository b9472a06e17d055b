"""fastattn.compat.flash_attn."""

import numpy as np
import pytest
import torch

import fastattn
import reference
from fastattn.compat import flash_attn
from reference import inputs, normal

# FlashAttention's keywords, and the same in the reference's terms.
OPTIONS = {
    "plain": ({}, {}),
    "causal": ({"causal": True, "softmax_scale": 0.3}, {"causal": True, "scale": 0.3}),
    "window": ({"window_size": (5, 2), "deterministic": True}, {"window": (5, 2)}),
    "softcap": ({"softcap": 2.0}, {"softcap": 2.0}),
    "window_tensor": ({"window_size": torch.tensor([5, 2])}, {"window": (5, 2)}),
    "window_array": ({"window_size": np.array([-1, 3])}, {"window": (-1, 3)}),
    "window_of_tensors": ({"window_size": tuple(torch.tensor([4, 0]))}, {"window": (4, 0)}),
    "negative_side": ({"window_size": (5, -7)}, {"window": (5, -1)}),
    "negative_is_off": ({"window_size": [-2, -100], "softcap": -1.0}, {}),
}


def check(function, q, k, v, options):
    out, lse, probabilities = function(q, k, v)
    assert probabilities.numel() == 0
    dout = normal(*q.shape, dtype=q.dtype, device=q.device)
    dq, dk, dv = reference.gradients(out, dout, (q, k, v))
    results = {"out": out, "lse": lse, "dq": dq, "dk": dk, "dv": dv}
    reference.assert_accurate(results, q, k, v, dout, options)


@pytest.mark.parametrize("name", OPTIONS)
def test_padded(device, name):
    theirs, ours = OPTIONS[name]
    qkv = inputs((2, 20, 4, 32), (2, 31, 2, 32), dtype=torch.float16, device=device)
    check(lambda *x: flash_attn.flash_attn_func(*x, **theirs, return_attn_probs=True), *qkv, ours)


@pytest.mark.parametrize("name", OPTIONS)
def test_varlen(device, name):
    theirs, ours = OPTIONS[name]
    rows, keys = torch.tensor([[0, 7, 7, 30], [0, 20, 25, 40]], dtype=torch.int32, device=device)
    check(
        lambda *x: flash_attn.flash_attn_varlen_func(
            *x, rows, keys, 23, 20, **theirs, return_attn_probs=True
        ),
        *inputs((30, 4, 32), (40, 2, 32), dtype=torch.bfloat16, device=device),
        {"cu_seqlens_q": rows, "cu_seqlens_k": keys, **ours},
    )


@pytest.mark.parametrize("compiled", [False, True])
def test_alibi_and_the_order_of_arguments(compiled):
    slopes = torch.rand(2, 4)
    distance = (torch.arange(6)[:, None] + 3 - torch.arange(9)).abs()
    bias = -slopes[..., None, None].double() * distance

    def function(q, k, v):
        return flash_attn.flash_attn_func(q, k, v, 0.0, 0.3, True, (4, -1), 5.0, slopes, True, True)

    if compiled:
        function = torch.compile(function, fullgraph=True, backend="aot_eager")
    options = {"scale": 0.3, "causal": True, "window": (4, -1), "softcap": 5.0, "bias": bias}
    check(function, *inputs((2, 6, 4, 8), (2, 9, 4, 8)), options)


def test_packed_forms_and_dropout():
    qkv, offsets = normal(2, 6, 3, 4, 8), torch.tensor([0, 6, 12], dtype=torch.int32)
    flat = qkv.flatten(0, 1)
    calls = [
        (flash_attn.flash_attn_func, qkv.unbind(2)),
        (flash_attn.flash_attn_qkvpacked_func, (qkv,)),
        (flash_attn.flash_attn_kvpacked_func, (qkv[:, :, 0], qkv[:, :, 1:])),
        (flash_attn.flash_attn_varlen_qkvpacked_func, (flat, offsets, 6)),
        (
            flash_attn.flash_attn_varlen_kvpacked_func,
            (flat[:, 0], flat[:, 1:], offsets, offsets, 6, 6),
        ),
    ]
    torch.manual_seed(1)
    expected = fastattn.attention(*qkv.unbind(2), dropout_p=0.4, causal=True)
    for function, arguments in calls:
        torch.manual_seed(1)
        out = function(*arguments, 0.4, causal=True)
        assert torch.equal(out.reshape(expected.shape), expected)


@pytest.mark.parametrize("ragged", [False, True])
def test_returned_weights_explain_the_result(device, ragged):
    q, k, v = normal(3, 2, 12, 4, 16, device=device)
    k, v, slopes = k[:, :, :2], v[:, :, :2], torch.rand(4, device=device)
    options = {"window_size": (6, 1), "softcap": 3.0, "alibi_slopes": slopes}
    present = torch.ones(2, 12, dtype=torch.bool, device=device)
    if ragged:
        present[0, 5:] = False
        rows, keys = torch.tensor([[0, 5, 17], [0, 12, 24]], dtype=torch.int32, device=device)
        given = q[present], k.flatten(0, 1), v.flatten(0, 1), rows, keys, 12, 12, 0.25
    else:
        given = q, k, v, 0.25
    function = flash_attn.flash_attn_varlen_func if ragged else flash_attn.flash_attn_func
    torch.manual_seed(1)
    out, _, signed = function(*given, **options, return_attn_probs=True)
    assert signed.shape == (2, 4, 12, 12) and (signed < 0).any()
    assert torch.equal(signed.abs().amax(-1), present[:, None].expand(2, 4, 12).float())
    weights = signed.clamp(min=0) / signed.abs().sum(-1, keepdim=True) / 0.75
    expected = torch.einsum("bhij,bjhd->bihd", weights, v.repeat_interleave(2, 2))
    reference.assert_near(out.flatten(0, -3), expected[present], units=4)
    torch.manual_seed(1)
    assert torch.equal(function(*given, **options), out)


def test_refusals():
    x = torch.zeros(4, 2, 8)
    with pytest.raises(fastattn.ArgumentError, match=r"q must be a tensor \[B, S, H, D\]"):
        flash_attn.flash_attn_func(x, x, x)
    for window in (3, torch.tensor(3), torch.tensor([1, 2, 3]), torch.tensor([1.5, 2])):
        with pytest.raises(fastattn.ArgumentError, match="window_size is"):
            flash_attn.flash_attn_func(x[None], x[None], x[None], window_size=window)
    with pytest.raises(fastattn.ArgumentError, match=r"qkv must be a tensor \[..., 3, H, D\]"):
        flash_attn.flash_attn_qkvpacked_func(x[None])

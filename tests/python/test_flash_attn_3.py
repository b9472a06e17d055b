"""fastattn.compat.flash_attn_interface, but for its cache."""

import pytest
import torch

import fastattn
from fastattn.compat import flash_attn_interface as fa3
from reference import assert_accurate, assert_near, gradients, inputs, normal


def same_chunk(queries, keys, chunk):
    starts = (torch.arange(queries)[:, None] + keys - queries).div(
        chunk, rounding_mode="floor"
    ) * chunk
    return ((starts <= torch.arange(keys)) & (torch.arange(keys) < starts + chunk))[None]


def results_of(out, lse, qkv):
    dout = normal(*out.shape, dtype=out.dtype, device=out.device)
    dq, dk, dv = gradients(out, dout, qkv)
    return {"out": out, "lse": lse, "dq": dq, "dk": dk, "dv": dv}, dout


@pytest.mark.parametrize("chunk", [0, 7])
def test_the_order_of_arguments(device, chunk):
    qkv = inputs((2, 20, 4, 48), (2, 31, 2, 48), width=32, dtype=torch.float16, device=device)
    options = 0.3, True, None, None, None, None, (9, -1), chunk, 5.0, 1, None, True, 0, True
    results, dout = results_of(*fa3.flash_attn_func(*qkv, *options), qkv)
    ours = {"scale": 0.3, "causal": True, "window": (9, -1), "softcap": 5.0}
    assert_accurate(
        results, *qkv, dout, ours | {"visible": same_chunk(20, 31, chunk) if chunk else None}
    )


def test_qv_scores_the_values(device):
    q, k, v = inputs((2, 5, 4, 16), (2, 9, 1, 16), width=48, device=device)
    qv = normal(2, 5, 4, 48, device=device)
    scores = (
        torch.einsum("bihd,bjd->bihj", q, k[:, :, 0])
        + torch.einsum("bihd,bjd->bihj", qv, v[:, :, 0])
    ) / 8
    assert_near(
        fa3.flash_attn_func(q, k, v, qv=qv), scores.softmax(-1) @ v.transpose(1, 2), units=4
    )


@pytest.mark.parametrize("chunk", [0, 4])
@pytest.mark.parametrize(
    ("used_q", "used_k"), [(None, None), ([3, 9], None), ([7, 4], [15, 6])], ids=str
)
def test_varlen(device, used_q, used_k, chunk):
    qkv = q, k, v = inputs((18, 4, 32), (32, 2, 32), dtype=torch.bfloat16, device=device)
    rows, keys = [0, 7, 18], [0, 20, 32]
    tables = [
        x and torch.tensor(x, dtype=torch.int32, device=device)
        for x in (rows, keys, used_q, used_k)
    ]
    options = {"causal": True, "attention_chunk": chunk, "return_attn_probs": True}
    out, lse = fa3.flash_attn_varlen_func(*qkv, *tables[:2], 11, 20, *tables[2:], **options)
    results, dout = results_of(out, lse, qkv)
    for b, (queries, count) in enumerate(zip(used_q or [7, 11], used_k or [20, 12], strict=True)):
        i, j = slice(rows[b], rows[b + 1]), slice(keys[b], keys[b + 1])
        ours = {name: results[name][None, i] for name in ("out", "dq")} | {"lse": lse[None, :, i]}
        ours |= {name: results[name][None, j] for name in ("dk", "dv")}
        options = {"causal": True, "seqlens_q": [queries], "seqlens_k": [count]}
        options["visible"] = same_chunk(queries, count, chunk) if chunk else None
        assert_accurate(ours, q[None, i], k[None, j], v[None, j], dout[None, i], options)


def test_packed_forms():
    qkv = normal(2, 6, 3, 4, 8)
    expected = fastattn.attention(*qkv.unbind(2), causal=True)
    assert torch.equal(fa3.flash_attn_qkvpacked_func(qkv, None, True), expected)
    heads = qkv.flatten(2, 3)
    expected = fastattn.attention(*heads.split([8, 2, 2], 2))
    assert torch.equal(fa3.flash_attn_qkvpacked_func(heads, num_heads_q=8), expected)
    for count, message in ((None, "num_heads_q is None"), (7, "must leave an even number")):
        with pytest.raises(fastattn.ArgumentError, match=message):
            fa3.flash_attn_qkvpacked_func(heads, num_heads_q=count)


def test_combine(device):
    q, k, v = normal(3, 2, 9, 4, 16, device=device)
    parts = [
        fastattn.attention(q, k[:, s : s + 3], v[:, s : s + 3], return_lse=True) for s in (0, 3, 6)
    ]
    outs, lses = (torch.stack(x) for x in zip(*parts, strict=True))
    expected, expected_lse = fastattn.attention(q, k, v, return_lse=True)
    out, lse = fa3.flash_attn_combine(outs, lses.mT, out_dtype=torch.float16)
    assert out.dtype == torch.float16
    assert_near(out, expected)
    assert_near(lse, expected_lse.mT)
    assert fa3.flash_attn_combine(outs, lses.mT, out)[0] is out


def test_float8_inputs_are_refused():
    x = torch.zeros(1, 4, 2, 16).to(torch.float8_e4m3fn)
    with pytest.raises(fastattn.ArgumentError, match=r"flash_attn_func: .*float8"):
        fa3.flash_attn_func(x, x, x)

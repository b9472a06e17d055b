"""RWKV-4's operations, and ChatRWKV's signatures for them."""

import numpy as np
import pytest
import torch

import fastattn
from families.rwkv4.reference import dense
from families.rwkv4.weights import Size, random_checkpoint
from fastattn import rwkv
from fastattn.compat import rwkv as compat
from fastattn.rwkv.model import Model
from reference import assert_near, normal

C = 32


def recurrence(w, u, k, v, state, lengths):
    ys = []
    for t in range(k.shape[1]):
        (aa, bb, pp), key, value, live = state, k[:, t], v[:, t], (t < lengths)[:, None]
        p, q = torch.maximum(pp, u + key), torch.maximum(pp + w, key)
        past, now = (pp - p).exp(), (u + key - p).exp()
        ys.append(live * (past * aa + now * value) / (past * bb + now))
        past, now = (pp + w - q).exp(), (key - q).exp()
        new = past * aa + now * value, past * bb + now, q
        state = [after.where(live, before) for after, before in zip(new, state, strict=True)]
    return torch.stack(ys, 1), *state


def wkv_inputs(dtype=torch.float32, device="cpu"):
    """w, u, k, v, aa, bb, pp."""
    w, u = normal(2, C, device=device)
    aa, bb, pp = normal(3, 3, C, device=device)
    return [-w.exp(), u, *normal(2, 3, 37, C, dtype=dtype, device=device), aa, bb.exp(), pp]


@pytest.mark.parametrize("used", [(0, 1, 2, 3), (0,), (1,)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_wkv4_autograd(device, dtype, used):
    leaves = [x.clone().requires_grad_() for x in wkv_inputs(dtype, device)]
    exact = [x.detach().cpu().double().requires_grad_() for x in leaves]
    lengths = torch.tensor([37, 0, 20])
    y, state = fastattn.wkv4(*leaves[:4], leaves[4:], lengths=lengths.to(device))
    results, expected = (y, *state), recurrence(*exact[:4], exact[4:], lengths)
    douts = [normal(*results[i].shape, dtype=results[i].dtype) for i in used]
    torch.autograd.backward([results[i] for i in used], [d.to(device) for d in douts])
    torch.autograd.backward([expected[i] for i in used], [d.double() for d in douts])
    for actual, wanted in zip(results, expected, strict=True):
        assert_near(actual, wanted)
    for leaf, twin in zip(leaves, exact, strict=True):
        assert_near(leaf.grad, torch.zeros_like(twin) if twin.grad is None else twin.grad, 4)


def test_wkv4_gradients_cross_calls(device):
    w, u, k, v = leaves = [x.clone().requires_grad_() for x in wkv_inputs(device=device)[:4]]
    whole = torch.autograd.grad(fastattn.wkv4(*leaves)[0][:, 11:].sum(), leaves)
    _, state = fastattn.wkv4(w, u, k[:, :11], v[:, :11])
    pieces = torch.autograd.grad(fastattn.wkv4(w, u, k[:, 11:], v[:, 11:], state)[0].sum(), leaves)
    for actual, wanted in zip(pieces, whole, strict=True):
        assert_near(actual, wanted, 4)


def test_wkv4_in_numpy():
    v, dy = np.float32([[1, 2, 3], [0, 0, 1]]).reshape(2, 1, 3, 1)
    inputs = np.float32([-np.log(2)]), np.float32([0]), np.zeros_like(v), v
    y, state = fastattn.wkv4(*inputs)
    *gradients, dstate = fastattn.wkv4_backward(dy, *inputs)
    expected = [1, 1.5, 2.2, 4.25, 1.75, 0, -0.24, 0.32, -0.24, -0.08, 0.32, 0.2, 0.4, 0.4]
    np.testing.assert_allclose(np.concatenate([y, *state, *gradients], None), expected, atol=1e-6)
    assert dstate is None


@pytest.mark.parametrize("transposed", [False, True])
def test_quantize_and_mm8(device, transposed):
    weight = normal(70, 50, device=device).T if transposed else normal(50, 70, device=device)
    matrix, x = rwkv.quantize(weight), normal(5, 50, dtype=torch.float16, device=device)
    assert matrix.weight.stride(0 if transposed else 1) == 1
    assert (dense(matrix) - weight).abs().max() < (weight.max() - weight.min()) / 256
    expected = x.double() @ dense(matrix).double()
    assert_near(rwkv.mm8(x, matrix), expected)
    assert_near(rwkv.mm8(x[1], matrix), expected[1])


@pytest.mark.parametrize("value", [0, 3])
def test_constant_matrix_in_numpy(value):
    matrix = rwkv.quantize(np.full((4, 6), value, np.float32))
    np.testing.assert_array_equal(rwkv.mm8(np.ones(4, np.float32), matrix), [4 * value] * 6)


def layer_on(device):
    model = Model(random_checkpoint(Size(1, C, 64, 10), torch.device("cpu")), device=device)
    return model.layers[0].att, model.layers[0].ffn


def test_refusals_leave_the_state():
    att, _ = layer_on("cpu")
    x = normal(2, 5, C)
    _, state = rwkv.att(x, att)
    before = [part.clone() for part in state]
    for message, changes in {
        "x requires a gradient": {"x": x.clone().requires_grad_()},
        "value.weight requires": {"weights": att._replace(value=normal(C, C).requires_grad_())},
        "x has rank 1": {"x": x[0, 0]},
        "output": {"weights": att._replace(output=att.output[1:])},
        "key has rank 1": {"weights": att._replace(key=att.key[0])},
        "not AttWeights": {"weights": tuple(att)},
        "sx": {"x": x.half()},
        "the tuple": {"state": state[1:]},
        "state_out must be None": {"slots": torch.tensor([0, 1])},
    }.items():
        with pytest.raises(fastattn.ArgumentError, match=message):
            rwkv.att(**{"x": x, "weights": att, "state": state, "state_out": state, **changes})
    torch.testing.assert_close(state, before, rtol=0, atol=0)
    with torch.no_grad():
        assert rwkv.att(x.requires_grad_(), att)[0].isfinite().all()


@pytest.mark.parametrize("block", [rwkv.att, rwkv.ffn])
def test_equal_slots_are_a_fault(device, block):
    weights, x = layer_on(device)[block is rwkv.ffn], normal(3, C, device=device)
    _, pools = block(x, weights)
    parts = pools if block is rwkv.att else [pools]
    before, out = [part.clone() for part in parts], torch.empty_like(x)
    with pytest.raises(fastattn.Error, match=r"slots\[1\] is 2, as is a later entry"):
        block(-x, weights, pools, slots=torch.tensor([0, 2, 2], device=device), out=out)
        fastattn.synchronize()
    assert out[0].isfinite().all() and out[1:].isnan().all()
    for part, old in zip(parts, before, strict=True):
        assert (part != old).any(1).tolist() == [True, False, False]


@pytest.fixture(params=["module", "torch.ops"])
def ops(request):
    compat.register()
    return compat if request.param == "module" else torch.ops.rwkv


def test_compat_wkv(ops, device):
    w, u, *rest = wkv_inputs(torch.float16, device)
    expected, after = fastattn.wkv4(w, u, *rest[:2], rest[2:])
    k, v, *state = (x[0] for x in rest)
    y = torch.empty_like(k)
    with pytest.raises(fastattn.ArgumentError, match="k has shape"):
        ops.wkv_forward(1, 36, C, w, u, k, v, y, *state)
    ops.wkv_forward(1, 37, C, w, u, k, v, y, *state)
    for actual, wanted in zip((y, *state), (expected, *after), strict=True):
        assert_near(actual, wanted[0])


def test_compat_products(ops, device):
    w, *scales = rwkv.quantize(normal(48, 80, device=device))
    mx, rx, my, ry = (scale.half() for scale in scales)
    x = normal(3, 48, dtype=torch.float16, device=device)
    expected = x.float() @ dense(rwkv.Matrix(w, mx, rx, my, ry))
    y, total = x.new_ones(3, 80), torch.ones(80, device=device)
    ops.mm8_seq(3, 48, 80, x, w, mx, rx, my[:, None], ry[:, None], y)
    ops.mm8_one(48, 80, x[0], w, mx, rx, my[:, None], ry[:, None], total)
    assert_near(y, expected)
    assert_near(total.half(), expected[0] + 1)
    ops.gemm_fp16_cublas(x.new_full((1, 64), 64), x.new_full((64, 80), 32), total)
    assert total.tolist() == [131072] * 80


@pytest.mark.parametrize("shape", [(C,), (6, C)])
def test_compat_blocks(ops, device, shape):
    att, ffn = layer_on(device)
    x, scratch = normal(*shape, device=device), torch.empty(0, device=device)
    _, state = rwkv.att(normal(1, 4, C, device=device), att)
    expected, after = rwkv.att(x[None], att, state)
    (sx, aa, bb, pp), out = (part[0].clone() for part in state), torch.empty_like(x)
    if x.ndim == 1:
        new = x.new_empty(3, C).unbind()
        matrices = att.key, scratch, att.value, scratch, att.receptance, scratch, att.output
        sums = att.u, scratch, pp, scratch, aa, bb, att.w, scratch, scratch
        z = ops.att_one(x, *att[:2], sx, *att[2:5], *matrices, *sums, out, *new)
        assert torch.equal(aa, state[1][0])
    else:
        z, new = ops.att_seq(x, sx, *att[:9], att.u, pp, aa, bb, att.w, scratch, out), (aa, bb, pp)
    assert_near(z, torch.layer_norm(x, [C], *att[:2]))
    for actual, wanted in zip((out, *new), (expected, *after[1:]), strict=True):
        assert_near(actual, wanted[0])

    z = (ops.ffn_one if x.ndim == 1 else ops.ffn_seq)(x, sx, *ffn, scratch, out)
    assert_near(z, torch.layer_norm(x, [C], *ffn[:2]))
    assert_near(out, rwkv.ffn(x[None], ffn, state[0])[0][0])
    assert torch.equal(sx, state[0][0])

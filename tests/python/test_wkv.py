"""WKV-5, WKV-6 and WKV-7, and the benchmark's cases for them."""

import itertools

import numpy as np
import pytest
import torch

import fastattn
import run as bench
from cases import Case, WrongResult
from families import wkv as family
from graphs import capture
from reference import assert_near, exact_leaves, normal
from timing import CpuTimer

CPU = torch.device("cpu")
B, T, H, N = 3, 70, 2, 32
FUNCTIONS = {5: fastattn.wkv6, 6: fastattn.wkv6, 7: fastattn.wkv7}
BACKWARDS = {5: fastattn.wkv6_backward, 6: fastattn.wkv6_backward, 7: fastattn.wkv7_backward}

every_version = pytest.mark.parametrize("version", FUNCTIONS)


def draw(version, dtype=torch.float32, device="cpu"):
    """The function's arguments, up to the state. WKV-5's decay and u stay float32."""
    r, k, v, decay, unit, rate = normal(6, B, T, H, N)
    unit = torch.nn.functional.normalize(unit, dim=-1)
    rest = {
        5: [],
        6: [-decay.exp(), normal(H, N)],
        7: [-0.607 * decay.sigmoid(), -unit, unit * rate.sigmoid()],
    }
    wide = [-normal(H, N).exp(), normal(H, N)] if version == 5 else []
    narrow = [x.to(dtype) for x in (r, k, v, *rest[version])]
    return [x.to(device, copy=True) for x in (*narrow, *wide, normal(B, H, N, N))]


def recurrence(r, k, v, log_decay, *rest, lengths):
    *extra, state = rest
    decay, ys = log_decay.exp().expand_as(r), []
    for t in range(r.shape[1]):
        new = state * decay[:, t, :, None] + v[:, t, :, :, None] * k[:, t, :, None]
        if len(extra) == 2:
            a, b = extra
            new = new + (state @ a[:, t, :, :, None]) * b[:, t, :, None]
            y = new @ r[:, t, :, :, None]
        else:
            bonus = (r[:, t] * extra[0] * k[:, t]).sum(-1, keepdim=True)
            y = state @ r[:, t, :, :, None] + (bonus * v[:, t])[..., None]
        live = (t < lengths)[:, None, None, None]
        ys.append((live * y)[..., 0])
        state = new.where(live, state)
    return torch.stack(ys, 1), state


def assert_accurate(actual, exact, dtype):
    """With 16-bit streams the measure is the relative RMS error, of float32 results too."""
    if dtype == torch.float32:
        assert_near(actual, exact, 4)
    else:
        assert actual.shape == exact.shape
        assert (actual.cpu().double() - exact).norm() <= family.MOST_ERROR * exact.norm()


@pytest.mark.parametrize("used", [(0, 1), (0,), (1,)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@every_version
def test_autograd(device, version, dtype, used):
    leaves = [x.requires_grad_() for x in draw(version, dtype, device)]
    exact, lengths = exact_leaves(*leaves), torch.tensor([T, 0, 37])
    results = FUNCTIONS[version](*leaves, lengths=lengths.to(device))
    expected = recurrence(*exact, lengths=lengths)
    douts = {i: normal(*results[i].shape, dtype=results[i].dtype) for i in used}
    for outputs in (results, expected):
        sum((outputs[i] * dout.to(outputs[i])).sum() for i, dout in douts.items()).backward()
    for actual, wanted in zip(results, expected, strict=True):
        assert_accurate(actual, wanted, dtype)
    for leaf, twin in zip(leaves, exact, strict=True):
        assert_accurate(
            leaf.grad, torch.zeros_like(twin) if twin.grad is None else twin.grad, dtype
        )


def with_gradients(y, state, leaves):
    return y, state, *torch.autograd.grad(y.sum() + state.sum(), leaves)


def streams_of(inputs, *index):
    return [x[index] if x.ndim == 4 else x for x in inputs]


@every_version
def test_gradients_cross_calls(device, version):
    function, leaves = (
        FUNCTIONS[version],
        [x.requires_grad_() for x in draw(version, device=device)],
    )
    leaves.pop()
    first, state = function(*streams_of(leaves, slice(None), slice(0, 11)))
    second, state = function(*streams_of(leaves, slice(None), slice(11, T)), state)
    pieces = with_gradients(torch.cat([first, second], 1), state, leaves)
    for actual, wanted in zip(pieces, with_gradients(*function(*leaves), leaves), strict=True):
        assert_near(actual, wanted, 4)


@every_version
def test_ragged_equals_padded(device, version):
    *inputs, state = leaves = [x.requires_grad_() for x in draw(version, device=device)]
    function, lengths = FUNCTIONS[version], [33, 0, T]
    offsets = torch.tensor([0, *itertools.accumulate(lengths)], device=device)
    live = torch.arange(T, device=device) < offsets.diff()[:, None]
    y, after = function(*leaves, lengths=offsets.diff())
    padded = with_gradients(y[live], after, leaves)
    ragged = with_gradients(*function(*streams_of(inputs, live), state, cu_seqlens=offsets), leaves)
    for actual, wanted in zip(ragged, padded, strict=True):
        assert_near(actual, wanted, 4)


@every_version
def test_backward_without_autograd(version):
    leaves = [x.requires_grad_() for x in draw(version)]
    y, state, *expected = with_gradients(*FUNCTIONS[version](*leaves), leaves)
    dy, dstate = (np.ones(x.shape, np.float32) for x in (y, state))
    arrays = [x.detach().numpy() for x in leaves]
    for actual, wanted in zip(
        BACKWARDS[version](dy, *arrays, dstate=dstate), expected, strict=True
    ):
        assert_near(torch.from_numpy(actual), wanted)
    assert BACKWARDS[version](dy, *arrays[:-1])[-1] is None


def test_worked_examples_in_numpy():
    vectors = [[1, 1], [0, 1], [1, 2], np.log([0.75, 0.625]), [-1, 0], [0.5, 0]]
    *streams, a, b = np.float32(vectors).reshape(6, 1, 1, 1, 2)
    state = np.float32([[[[1, 2], [3, 4]]]])
    six = fastattn.wkv6(*streams, np.float32([[0.5, 2]]), state)
    np.testing.assert_allclose(np.concatenate(six, None), [5, 11, 0.75, 2.25, 2.25, 4.5], 1e-6)
    seven = fastattn.wkv7(*streams, a, b, state, state_out=state)
    np.testing.assert_allclose(
        np.concatenate(seven, None), [2.5, 5.25, 0.25, 2.25, 0.75, 4.5], 1e-6
    )
    assert seven[1] is state


@pytest.mark.parametrize("tokens", [1, T])
@every_version
def test_slots_update_their_rows_only(device, version, tokens):
    inputs = streams_of(draw(version, device=device)[:-1], slice(None), slice(0, tokens))
    pool, slots = normal(5, H, N, N, device=device), torch.tensor([3, -1, 0], device=device)
    expected, after = FUNCTIONS[version](*inputs, pool[slots])
    wanted = pool.clone()
    wanted[slots[::2]], expected[1] = after[::2], 0
    y, returned = FUNCTIONS[version](*inputs, pool, slots=slots)
    assert returned is pool
    assert_near(y, expected)
    assert_near(pool, wanted)


@pytest.mark.parametrize("tokens", [1, T])
@every_version
def test_equal_slots_are_a_fault(backend_device, version, tokens):
    *inputs, pool = draw(version, torch.bfloat16, backend_device)
    inputs, before = streams_of(inputs, slice(None), slice(0, tokens)), pool.clone()
    with pytest.raises(fastattn.Error, match=r"slots\[0\] is 2, as is a later entry"):
        FUNCTIONS[version](*inputs, pool, slots=torch.tensor([2, 0, 2], device=backend_device))
        fastattn.synchronize()
    assert (pool != before).flatten(1).any(1).tolist() == [True, False, False]


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("version", [6, 7])
def test_a_positive_log_decay_is_a_fault(backend_device, version, in_place):
    *inputs, before = draw(version, torch.bfloat16, backend_device)
    inputs[3][1, 40:, 1, 5:] = inputs[3][2] = 0.5
    state = before.clone()
    after = state if in_place else torch.empty_like(state)
    message = "log_decay is 0.5 in sequence 1, token 40, head 1, but must be at most 0"
    with pytest.raises(fastattn.Error, match=message):
        FUNCTIONS[version](*inputs, state, state_out=after)
        fastattn.synchronize()
    assert (after != before).flatten(1).any(1).tolist() == [True, False, False]
    with pytest.raises(fastattn.Error, match=message):
        BACKWARDS[version](inputs[0], *inputs, before)
        fastattn.synchronize()


@pytest.mark.parametrize("version", [6, 7])
def test_a_state_beyond_float16(backend_device, version):
    zeros = torch.zeros(1, T, H, 64, dtype=torch.float16, device=backend_device)
    state = torch.full((1, H, 64, 64), 1e5, device=backend_device)
    rest = [zeros[0, 0]] if version == 6 else [zeros, zeros]
    y, after = FUNCTIONS[version](zeros + 2**-10, zeros, zeros, zeros, *rest, state)
    assert torch.equal(y, zeros + 6250) and torch.equal(after, state)


@pytest.mark.gpu
@every_version
def test_a_graph_moves_the_state_on(version):
    *inputs, start = draw(version, torch.float16, "cuda")
    token, state = streams_of(inputs, slice(None), slice(0, 1)), start.clone()
    graph, (y, _) = capture(lambda: FUNCTIONS[version](*token, state, state_out=state))
    state.copy_(start)
    for _ in range(2):
        graph.replay()
        expected, start = FUNCTIONS[version](*token, start)
    assert_near(y, expected)
    assert_near(state, start)


@pytest.mark.gpu
@pytest.mark.parametrize("decay_type", [torch.bfloat16, torch.float32], ids=str)
@every_version
def test_awkward_strides_keep_the_tuned_kernel(version, decay_type):
    *inputs, state = draw(version, torch.bfloat16, "cuda")
    inputs[3] = inputs[3].to(decay_type)
    dy = inputs[0].new_ones(()).expand(B, T, H, N)
    spread = [torch.stack([x, x], -1)[..., 0] for x in inputs]
    shifted = [torch.cat([x[..., :1], x], -1)[..., 1:] for x in inputs]
    expected = None
    for given in (inputs, spread, shifted):
        with fastattn.record_kernels() as kernels:
            results = *FUNCTIONS[version](*given, state), *BACKWARDS[version](dy, *given, state)
            FUNCTIONS[version](*given, state_out=torch.empty_like(state))
        assert len(kernels) == 3 and all(name.startswith("sm") for name in kernels), kernels
        expected = expected or results
        torch.testing.assert_close(results, expected)


def test_autocast_keeps_float32_parameters():
    leaves = [x.requires_grad_() for x in draw(5)]
    with torch.autocast("cpu", torch.bfloat16):
        results = fastattn.wkv6(*leaves)
    expected = fastattn.wkv6(*(x.bfloat16() for x in leaves[:3]), *leaves[3:])
    torch.testing.assert_close(results, expected, rtol=0, atol=0)


def test_refusals_leave_the_state():
    named = dict(zip(("r", "k", "v", "log_decay", "a", "b", "state"), draw(7), strict=True))
    r, state = named["r"], named["state"]
    before, slots = state.clone(), torch.arange(B)
    for message, changes in {
        "r has rank 3, but .* with cu_seqlens": {"r": r[0]},
        "r has rank 4": {"cu_seqlens": slots},
        r"cu_seqlens has shape \[0\]": {"r": r[0], "cu_seqlens": slots[:0]},
        "log_decay has": {"log_decay": r[0, 0]},
        "b is of type NoneType": {"b": None},
        "k has": {"k": r.half()},
        "state_out has": {"state_out": state[1:]},
        "v requires a gradient, but state_out": {"v": r.clone().requires_grad_()},
        "state_out must be None": {"slots": slots},
        "state is the pool": {"state": None, "state_out": None, "slots": slots},
        "state requires a gradient, but slots": {
            "state": before.clone().requires_grad_(),
            "state_out": None,
            "slots": slots,
        },
    }.items():
        with pytest.raises(fastattn.ArgumentError, match=message):
            fastattn.wkv7(**{**named, "state_out": state, **changes})
    assert torch.equal(state, before)


def test_overwriting_a_saved_state_is_an_error():
    r, *rest, state = draw(7)
    y, _ = fastattn.wkv7(r.requires_grad_(), *rest, state)
    with torch.no_grad():
        fastattn.wkv7(r, *rest, state, state_out=state)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("version", [6, 7])
def test_benchmark_of_sequences(version, backward):
    trial = family.sequences(family.Workload(version, 2, 50, 3), backward, CPU)
    results = trial.call()
    trial.check(results)
    for index, tensor in enumerate(results):
        for wrong in (tensor * 1.01, tensor * torch.nan):
            with pytest.raises(
                WrongResult, match="dr .*, dk .*, dv" if backward else "y .*, state"
            ):
                trial.check([*results[:index], wrong, *results[index + 1 :]])


@pytest.mark.parametrize("version", [6, 7])
def test_benchmark_of_one_token(version, monkeypatch):
    trial = family.one_token(family.Workload(version, 2, 1, 3), CPU)
    times, line = bench.run_case(Case("one", lambda: trial), CpuTimer(1), with_peers=True)
    assert list(times) == ["fastattn"], line

    def leave_the_state(state, state_out, **inputs):
        return FUNCTIONS[version](**inputs, state=state)[0], state_out

    monkeypatch.setitem(family.FORWARD, version, leave_the_state)
    with pytest.raises(WrongResult):
        trial.check(trial.call())

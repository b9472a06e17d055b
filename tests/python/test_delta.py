"""The delta rule and the short convolution, and the benchmark's cases for them."""

import functools
import itertools

import numpy as np
import pytest
import torch

import fastattn
import run as bench
from cases import RATES, Case, WrongResult
from delta import HV, B, T, draw_conv, draw_rule, plain_conv, plain_rule
from families import delta as family
from graphs import capture
from reference import assert_near, normal
from test_wkv import assert_accurate, with_gradients
from timing import CpuTimer

CPU = torch.device("cpu")
LENGTHS = torch.tensor([T, 0, 37])
rule = functools.partial(fastattn.delta_rule, normalize=True)
# The function, its backward pass, what draws its arguments, and how many of those are streams.
KINDS = {
    "rule": (rule, functools.partial(fastattn.delta_rule_backward, normalize=True), draw_rule, 5),
    "conv": (fastattn.short_conv, fastattn.short_conv_backward, draw_conv, 1),
}

both_kinds = pytest.mark.parametrize("kind", KINDS)
both_types = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)


def assert_follows(function, formula, inputs, used=(0, 1), **options):
    """Judges the results, and the gradients of a loss on the `used` ones, against float64."""
    leaves = [x if x is None else x.requires_grad_() for x in inputs]
    exact = [x if x is None else x.detach().cpu().double().requires_grad_() for x in inputs]
    results = function(*leaves, lengths=LENGTHS.to(leaves[0].device), **options)
    expected = formula(*exact, lengths=LENGTHS, **options)
    douts = {i: normal(*results[i].shape, dtype=results[i].dtype) for i in used}
    for outputs in (results, expected):
        sum((outputs[i] * dout.to(outputs[i])).sum() for i, dout in douts.items()).backward()
    pairs = list(zip(results, expected, strict=True))
    for leaf, twin in zip(leaves, exact, strict=True):
        if leaf is not None:
            pairs.append((leaf.grad, torch.zeros_like(twin) if twin.grad is None else twin.grad))
    for actual, wanted in pairs:
        assert actual.shape == wanted.shape
        if actual.numel():
            assert_accurate(actual, wanted, leaves[0].dtype)


def streams_at(kind, inputs, *index):
    count = KINDS[kind][3]
    return [*(x[index] for x in inputs[:count]), *inputs[count:]]


@both_types
@pytest.mark.parametrize("decay", ["head", "channel", None])
def test_the_rule(device, decay, dtype):
    inputs = draw_rule(decay, dtype, device, (128, 64) if device == "cuda" else (32, 16))
    assert_follows(fastattn.delta_rule, plain_rule, inputs, normalize=True)


@pytest.mark.parametrize("used", [(0,), (1,)])
def test_the_rule_with_a_scale_and_one_result_used(device, used):
    q, k, *rest = draw_rule(device=device)
    assert_follows(fastattn.delta_rule, plain_rule, [q, k / 8, *rest], used, scale=0.3)


@both_types
@pytest.mark.parametrize(("width", "activation"), [(1, "silu"), (4, "silu"), (8, None)])
def test_the_convolution(device, width, activation, dtype):
    x, weight, bias, state = draw_conv(dtype, device, width)
    inputs = [x, weight, bias if activation else None, state]
    assert_follows(fastattn.short_conv, plain_conv, inputs, activation=activation)


@pytest.mark.parametrize("used", [(0,), (1,)])
def test_the_convolution_of_contiguous_tokens(device, used):
    x, *rest = draw_conv(device=device)
    assert_follows(fastattn.short_conv, plain_conv, [x.mT.contiguous().mT, *rest], used)


@pytest.mark.parametrize(
    ("decay", "model", "loop"),
    [
        ("head", "qwen3_5", "torch_recurrent_gated_delta_rule"),
        ("channel", "kimi_linear", "recurrent_kimi_delta_attention"),
    ],
)
def test_the_rule_equals_transformers_loop(decay, model, loop):
    module = pytest.importorskip(f"transformers.models.{model}.modeling_{model}")
    q, k, v, log_decay, beta, state = inputs = draw_rule(decay)
    q, k = (x.repeat_interleave(HV // x.shape[2], 2) for x in (q, k))
    y, after = getattr(module, loop)(q, k, v, log_decay, beta, state.mT, True, True)
    for actual, wanted in zip(rule(*inputs), (y, after.mT), strict=True):
        assert_near(actual, wanted, 4)


@both_kinds
def test_gradients_cross_calls(device, kind):
    function, _, draw, _ = KINDS[kind]
    leaves, ys, state = [x.requires_grad_() for x in draw(device=device)[:-1]], [], None
    for start, end in itertools.pairwise([0, 11, 12, T]):
        y, state = function(*streams_at(kind, leaves, slice(None), slice(start, end)), state)
        ys.append(y)
    pieces = with_gradients(torch.cat(ys, 1), state, leaves)
    for actual, wanted in zip(pieces, with_gradients(*function(*leaves), leaves), strict=True):
        assert_near(actual, wanted, 4)


@both_kinds
def test_ragged_equals_padded(device, kind):
    function, _, draw, _ = KINDS[kind]
    leaves = [x.requires_grad_() for x in draw(device=device)]
    offsets = torch.tensor([0, 2, 2, 2 + T], device=device)
    live = torch.arange(T, device=device) < offsets.diff()[:, None]
    y, after = function(*leaves, lengths=offsets.diff())
    ragged = with_gradients(*function(*streams_at(kind, leaves, live), cu_seqlens=offsets), leaves)
    for actual, wanted in zip(ragged, with_gradients(y[live], after, leaves), strict=True):
        assert_near(actual, wanted, 4)


@both_kinds
def test_backward_without_autograd(kind):
    function, backward, draw, _ = KINDS[kind]
    leaves = [x.requires_grad_() for x in draw()]
    y, state, *expected = with_gradients(*function(*leaves), leaves)
    dy, dstate = (np.ones(x.shape, np.float32) for x in (y, state))
    arrays = [x.detach().numpy() for x in leaves]
    for actual, wanted in zip(backward(dy, *arrays, dstate=dstate), expected, strict=True):
        assert_near(torch.from_numpy(actual), wanted)
    arrays[3 if kind == "rule" else 2] = arrays[-1] = None
    assert [x is None for x in backward(dy, *arrays)] == [x is None for x in arrays]


def test_worked_examples_in_numpy():
    vectors = [[1, 1], [0, 1], [1, 2], np.log([0.5, 0.25])]
    streams, state = np.float32(vectors).reshape(4, 1, 1, 1, 2), np.float32([[[[1, 2], [3, 4]]]])
    results = fastattn.delta_rule(*streams, np.float32([[[0.5]]]), state, scale=1, state_out=state)
    np.testing.assert_allclose(np.concatenate(results, None), [1.25, 3, 0.5, 0.75, 1.5, 1.5], 1e-6)
    assert results[1] is state
    x, weight, state = np.float32([[[1]]]), np.float32([[1, 2, 3]]), np.float32([[[10], [20]]])
    results = fastattn.short_conv(x, weight, None, state, activation=None)
    assert np.concatenate(results, None).tolist() == [53, 20, 1]


@pytest.mark.parametrize("tokens", [1, T])
@both_kinds
def test_slots_update_their_rows_only(device, kind, tokens):
    function, _, draw, _ = KINDS[kind]
    *inputs, state = streams_at(kind, draw(device=device), slice(None), slice(0, tokens))
    pool = normal(5, *state.shape[1:], device=device)
    slots = torch.tensor([3, -1, 0], device=device)
    expected, after = function(*inputs, pool[slots])
    wanted = pool.clone()
    wanted[slots[::2]], expected[1] = after[::2], 0
    y, returned = function(*inputs, pool, slots=slots)
    assert returned is pool
    assert_near(y, expected)
    assert_near(pool, wanted)


def test_a_positive_log_decay_is_a_fault(device):
    *inputs, before = draw_rule(device=device)
    inputs[3][1, 40, 3], state = 0.5, before.clone()
    with pytest.raises(fastattn.Error, match=r"log_decay is 0\.5 in sequence 1, token 40, head 3"):
        rule(*inputs, state, state_out=state)
        fastattn.synchronize()
    assert (state != before).flatten(1).any(1).tolist() == [True, False, True]


@pytest.mark.gpu
@both_kinds
def test_a_graph_moves_the_state_on(kind):
    function, _, draw, _ = KINDS[kind]
    *token, start = streams_at(kind, draw(dtype=torch.half, device="cuda"), slice(B), slice(1))
    state = start.clone()
    graph, (y, _) = capture(lambda: function(*token, state, state_out=state))
    state.copy_(start)
    for _ in range(2):
        graph.replay()
        expected, start = function(*token, start)
    assert_near(y, expected)
    assert_near(state, start)


@pytest.mark.gpu
@pytest.mark.parametrize("decay", ["head", "channel"])
def test_awkward_strides_keep_the_kernel(decay):
    *inputs, state = draw_rule(decay, torch.bfloat16, "cuda", (128, 128))
    dy = inputs[2].new_ones(()).expand_as(inputs[2])
    spread = [torch.stack([x, x], -1)[..., 0] for x in inputs]
    shifted = [torch.cat([x[..., :1], x], -1)[..., 1:] for x in inputs]
    runs = []
    for given in (inputs, spread, shifted):
        with fastattn.record_kernels() as kernels:
            results = *rule(*given, state), *KINDS["rule"][1](dy, *given, state)
        runs.append((kernels, results))
        assert kernels == runs[0][0]
        torch.testing.assert_close(results, runs[0][1])


@pytest.mark.parametrize(("kind", "lowered"), [("rule", (0, 1, 2)), ("conv", (0, 3))])
def test_autocast_keeps_float32_parameters(kind, lowered):
    function, _, draw, _ = KINDS[kind]
    inputs = draw()
    with torch.autocast("cpu", torch.bfloat16):
        results = function(*inputs)
    expected = function(*(x.bfloat16() if i in lowered else x for i, x in enumerate(inputs)))
    torch.testing.assert_close(results, expected, rtol=0, atol=0)


def assert_refused(function, named, refusals):
    state = named["state"]
    before = state.clone()
    for message, changes in refusals.items():
        with pytest.raises(fastattn.ArgumentError, match=message):
            function(**{**named, "state_out": state, **changes})
    assert torch.equal(state, before)


def test_refusals_of_the_rule():
    named = dict(zip(("q", "k", "v", "log_decay", "beta", "state"), draw_rule(), strict=True))
    q, v = named["q"], named["v"]
    refusals = {
        r"q has rank 3, but must be \[B, T, H, K\], or else \[T, H, K\]": {"q": q[0]},
        r"v has rank 4, but must be \[T, Hv, V\]": {"q": q[0], "cu_seqlens": torch.arange(B)},
        "^delta_rule: k has": {"k": q.half()},
        "log_decay has": {"log_decay": v},
        "beta is of type NoneType": {"beta": None},
        "scale is 'one', but must be a number": {"scale": "one"},
        "state has": {"state": named["state"].mT},
        "v requires a gradient, but state_out": {"v": v.clone().requires_grad_()},
    }
    assert_refused(fastattn.delta_rule, named, refusals)


def test_refusals_of_the_convolution():
    named = dict(zip(("x", "weight", "bias", "state"), draw_conv(), strict=True))
    weight = named["weight"]
    refusals = {
        r"x has rank 2, but must be \[B, T, C\], or else \[T, C\]": {"x": named["x"][0]},
        r"weight has shape \[24, 1, 4\], but must be \[C, W\]": {"weight": weight[:, None]},
        r"weight has shape \[24, 0\]": {"weight": weight[:, :0]},
        "^short_conv: .*12": {"weight": weight.repeat(1, 3)},
        "bias has": {"bias": weight[0]},
        "activation is 'relu', but must be 'silu' or None": {"activation": "relu"},
        "state_out must be None": {"slots": torch.arange(B)},
    }
    assert_refused(fastattn.short_conv, named, refusals)


TRIALS = {
    "gated": functools.partial(family.sequences, family.Workload(2, 150, False, 3, 32)),
    "channel": functools.partial(family.sequences, family.Workload(2, 150, True, 3, 32)),
    "conv": functools.partial(family.convolution, (2, 50, 80)),
}


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("name", TRIALS)
def test_benchmark_of_sequences(name, backward):
    trial = TRIALS[name](backward, CPU)
    results = trial.call()
    trial.check(results)
    assert trial.floor(RATES["H200"]) > 0
    for index, tensor in enumerate(results):
        for wrong in (tensor * 1.01, tensor * torch.nan):
            with pytest.raises(WrongResult):
                trial.check([*results[:index], wrong, *results[index + 1 :]])


def test_benchmark_of_one_token(monkeypatch):
    trial = family.one_token(family.Workload(2, 1, False, 3, 32), CPU)
    times, line = bench.run_case(Case("one", lambda: trial), CpuTimer(1), with_peers=True)
    assert list(times) == ["fastattn"], line

    def leave_the_state(*inputs, state_out, **options):
        return rule(*inputs, **options)[0], state_out

    monkeypatch.setattr(fastattn, "delta_rule", leave_the_state)
    with pytest.raises(WrongResult):
        trial.check(trial.call())

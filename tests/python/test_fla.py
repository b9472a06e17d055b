"""fastattn.compat.fla, against the plain formulas."""

import pytest
import torch
from torch.nn.functional import silu, softplus

import fastattn
from delta import HV, B, C, K, T, W, draw_conv, draw_rule, plain_conv, plain_rule
from fastattn.compat import fla
from reference import assert_near, exact_leaves, gradients, normal
from test_rwkv_recipes import recurrence

both_forms = pytest.mark.parametrize("form", ["chunk", "fused_recurrent"])
DECAYS = {"delta_rule": None, "gated_delta_rule": "head", "kda": "channel"}
FINAL = {"output_final_state": True, "use_qk_l2norm_in_kernel": True}


def assert_same(results, expected, leaves, twins):
    """Also the gradients of a loss on all the results."""
    dout, found = normal(sum(x.numel() for x in results)), []
    for outputs, among in ((results, leaves), (expected, twins)):
        found.append([*outputs, *gradients(torch.cat([x.flatten() for x in outputs]), dout, among)])
    for actual, wanted in zip(*found, strict=True):
        assert_near(actual, wanted, 4)


def packed(streams):
    return [x.flatten(0, 1)[None] for x in streams]


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("name", DECAYS)
@both_forms
def test_delta_rules(device, form, name, ragged):
    q, k, v, g, beta, state = draw_rule(DECAYS[name], device=device)
    named = {"q": q, "k": k, "v": v, "beta": beta} | ({} if g is None else {"g": g})
    leaves = [x.requires_grad_() for x in (*named.values(), state.mT.contiguous())]
    options = FINAL | {"initial_state": leaves[-1]}
    if ragged:
        named = dict(zip(named, packed(named.values()), strict=True))
        options["cu_seqlens"] = T * torch.arange(B + 1, device=device)
    y, final = getattr(fla, f"{form}_{name}")(**named, **options)
    assert y.shape == named["v"].shape
    q, k, v, beta, *g, state = twins = exact_leaves(*leaves)
    expected, after = plain_rule(q, k, v, g[0] if g else None, beta, state.mT, normalize=True)
    assert_same((y.view(v.shape), final), (expected, after.mT), leaves, twins)


@pytest.mark.parametrize(
    ("name", "bound"), [("gated_delta_rule", {}), ("kda", {}), ("kda", {"lower_bound": -5.0})]
)
@both_forms
def test_gates_in_the_kernel(form, name, bound):
    q, k, v, g, beta, state = draw_rule(DECAYS[name])
    leaves = [normal(*x).requires_grad_() for x in (g.shape, beta.shape, [HV], [g[0, 0].numel()])]
    results = getattr(fla, f"{form}_{name}")(
        q,
        k,
        v,
        **dict(zip(("g", "beta", "A_log", "dt_bias"), leaves, strict=True)),
        **dict.fromkeys(("use_gate_in_kernel", "use_beta_sigmoid_in_kernel"), True),
        **FINAL | bound,
        allow_neg_eigval=True,
        scale=0.3,
        initial_state=state,
        state_v_first=True,
    )
    g, beta, log_rate, bias = twins = exact_leaves(*leaves)
    g, rate = g + bias.view(g.shape[2:]), log_rate.exp().view(HV, *[1] * (g.ndim - 3))
    g = -5 * (rate * g).sigmoid() if bound else -rate * softplus(g)
    q, k, v, state = exact_leaves(q, k, v, state)
    expected = plain_rule(q, k, v, g, 2 * beta.sigmoid(), state, 0.3, normalize=True)
    assert_same(results, expected, leaves, twins)


def test_defaults_and_both_decays():
    q, k, v, gk, beta, state = draw_rule("channel")
    g, ones, k = -beta, torch.ones_like(beta), k / 8
    for options, decay in (({}, None), ({"gk": gk}, gk), ({"g": g, "gk": gk}, gk + g[..., None])):
        y, final = fla.fused_recurrent_gated_delta_rule(q, k, v, **options)
        assert final is None
        assert_near(y, plain_rule(q, k, v, decay, ones, 0 * state)[0], 4)


def test_other_types_and_ignored_options():
    q, k, v, g, beta, state = draw_rule(dtype=torch.bfloat16)
    g, state = g.half(), state.bfloat16()
    tuning = {"chunk_size": 32, "head_first": False, "disable_recompute": True, "use_graph": True}
    results = fla.chunk_gated_delta_rule(
        q, k, v, g, beta, initial_state=state, transpose_state_layout=True, **FINAL, **tuning
    )
    expected = fastattn.delta_rule(q, k, v, g.float(), beta, state.float(), normalize=True)
    torch.testing.assert_close(results, expected, rtol=0, atol=0)


@pytest.mark.parametrize(("values", "ragged"), [(K, False), (K, True), (16, False), (48, True)])
@pytest.mark.parametrize("version", [6, 7])
@both_forms
def test_rwkv(device, form, version, values, ragged):
    r, k, w, unit = normal(4, 2, 21, HV, K)
    unit = torch.nn.functional.normalize(unit, dim=-1)
    named = {"r": r, "k": k, "v": normal(2, 21, HV, values), "w": -w.exp()}
    named |= {"u": normal(HV, K)} if version == 6 else {"a": -unit, "b": unit / 2}
    named["initial_state"] = normal(2, HV, K, values)
    named = {name: x.to(device, copy=True).requires_grad_() for name, x in named.items()}
    options = named | {"output_final_state": True}
    if ragged:
        options |= {x: packed([named[x]])[0] for x in "rkvwab" if x in named}
        options["cu_seqlens"] = torch.tensor([0, 21, 42], device=device)
    y, final = getattr(fla, f"{form}_rwkv{version}")(**options)
    assert y.shape == options["v"].shape
    r, k, v, w, *terms, state = twins = exact_leaves(*named.values())
    scale = 1 if (form, version) == ("chunk", 7) else K**-0.5
    terms = dict(zip("u" if version == 6 else "ab", terms, strict=True))
    expected = recurrence(r * scale, w.exp(), k, v, state, **terms)
    assert_same((y.view(v.shape), final), expected, list(named.values()), twins)


@pytest.mark.parametrize("activation", [None, "swish"])
def test_convolution(device, activation):
    x, weight, bias, state = draw_conv(device=device)
    leaves = [y.requires_grad_() for y in (x.mT.contiguous(), weight, bias, state.mT.contiguous())]
    carried = leaves[3].clone()
    y, final = fla.causal_conv1d_fn(*leaves[:3], None, carried, True, carried, activation)
    assert final is carried
    x, weight, bias, state = twins = exact_leaves(*leaves)
    expected = plain_conv(x.mT, weight, bias, state.mT, activation)
    assert_same((y.mT, final.mT), expected, leaves, twins)
    fresh = fla.causal_conv1d_fn(*leaves[:2])
    assert_near(fresh.mT, plain_conv(x.mT, weight, None, 0 * state.mT, None)[0])


def test_convolution_of_packed_sequences(device):
    x, weight, bias, _ = draw_conv(device=device)
    runs = [[T], [1, 2, T - 3], [30, T - 30]]
    seq_idx = torch.stack([torch.repeat_interleave(torch.tensor(x)) for x in runs]).to(device)
    seq_idx[2, 30:] = -1
    y = fla.causal_conv1d_fn(x.mT, weight, bias, seq_idx.int(), activation="silu")
    for row, lengths in enumerate(runs):
        pieces = x[row, None].mT.split(lengths, 2)
        expected = torch.cat([silu(fla.causal_conv1d_fn(x, weight, bias)) for x in pieces], 2)
        assert_near(y[row], expected[0] * (seq_idx[row] >= 0))


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize("tokens", [None, 2, 9])
@pytest.mark.parametrize("length", [W - 1, W, 7])
def test_update(device, length, tokens, indexed):
    x, weight, bias, _ = draw_conv(device=device)
    x, pool = x[:, : tokens or 1].mT, normal(5 if indexed else B, C, length, device=device)
    rows = torch.tensor([3, -1, 0] if indexed else range(B), device=device)
    live, wanted = rows >= 0, pool.clone()
    wanted[rows[live]] = torch.cat([pool[rows], x], 2)[live, :, -length:]
    exact = exact_leaves(x.mT, weight, bias, pool[rows].mT[:, 1 - W :])
    expected = plain_conv(*exact)[0].mT * live.cpu()[:, None, None]
    given = x if tokens else x[..., 0]
    y = fla.causal_conv1d_update(given, pool, weight, bias, "silu", None, rows if indexed else None)
    assert_near(y, expected if tokens else expected[..., 0])
    assert torch.equal(pool, wanted)


def test_compiles_whole():
    def layer(x, weight, q, k, g, beta, state, offsets):
        v = fla.causal_conv1d_fn(x.flatten(2).mT, weight, activation="silu").mT.view(x.shape)
        gate = {"use_gate_in_kernel": True, "A_log": weight[0], "dt_bias": weight[:, 0].repeat(2)}
        return fla.chunk_kda(q, k, v, g, beta, None, state, cu_seqlens=offsets, **FINAL, **gate)

    *streams, state = draw_rule("channel")
    q, k, v, g, beta = packed(streams)
    given = v, normal(v[0, 0].numel(), HV), q, k, g, beta, state.mT, T * torch.arange(B + 1)
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(*given), layer(*given))


def test_one_graph_serves_every_batch():
    def step(x, window, state, weight):
        mixed = fla.causal_conv1d_fn(x, weight, None, None, window)
        mixed = fla.causal_conv1d_update(mixed, window.clone(), weight).mT.unflatten(2, (2, -1))
        unit, gate = torch.nn.functional.normalize(mixed, dim=3), -mixed.abs()
        y, state = fla.fused_recurrent_rwkv7(unit, gate, unit, mixed, -unit, unit, None, state)
        return fla.chunk_kda(y, y, mixed, gate, y[..., 0].sigmoid(), None, state, **FINAL)

    torch._dynamo.reset()
    compiled, weight = (
        torch.compile(step, backend="eager", fullgraph=True, dynamic=True),
        normal(C, W),
    )
    for batch, stance in ((5, "default"), (7, "fail_on_recompile")):
        given = (
            normal(batch, C, 3 * batch),
            normal(batch, C, W - 1),
            normal(batch, 2, 12, 12),
            weight,
        )
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(compiled(*given), step(*given))


def test_refusals_of_the_recurrences():
    q, k, v, g, beta, state = draw_rule()
    gated = {"q": q, "k": k, "v": v, "g": g, "beta": beta}
    kda = gated | {"g": g[..., None].expand(B, T, HV, K), "use_gate_in_kernel": True}
    six = dict.fromkeys("rkvw", -q.abs()) | {"u": q[0, 0]}
    seven = dict.fromkeys("rwkvab", -q.abs())
    chunk, step = fla.chunk_gated_delta_rule, fla.fused_recurrent_gated_delta_rule
    for function, named, message in (
        (chunk, gated | {"cp_context": object()}, "cp_context is set, but is not supported"),
        (chunk, gated | {"return_intermediate_states": True}, "return_intermediate_states is set"),
        (chunk, gated | {"head_first": True}, "head_first is set"),
        (chunk, gated | {"ssm_state_indices": g}, "the keyword ssm_state_indices is not supported"),
        (chunk, gated | {"use_gate_in_kernel": True}, "A_log is None"),
        (chunk, gated | {"allow_neg_eigval": True}, "needs use_beta_sigmoid_in_kernel"),
        (chunk, gated | {"cu_seqlens": torch.tensor([0, T])}, "the batch size is 3"),
        (chunk, gated | {"initial_state": state}, r"4, 16, 32\], .* K, V\] = \[3, 4, 32, 16\]"),
        (chunk, gated | {"initial_state": state.mT, "state_v_first": True}, r"\[N, H, V, K\]"),
        (chunk, gated | {"cu_seqlens": [0, T]}, "cu_seqlens is of type list"),
        (chunk, gated | {"g": g[:, :5]}, "^chunk_gated_delta_rule: log_decay has shape"),
        (chunk, gated | {"g": kda["g"]}, r"g has shape .*, but must be a tensor \[B, T, Hv\]"),
        (chunk, gated | {"q": None}, "q is None, but must be a tensor"),
        (step, gated | {"gv": v}, "gv is set"),
        (step, gated | {"beta": v}, "beta has shape"),
        (step, gated | {"gk": kda["g"][:1]}, "but gk has"),
        (fla.chunk_kda, kda | {"safe_gate": True}, "lower_bound is None"),
        (fla.chunk_kda, kda | {"lower_bound": "-5"}, "lower_bound is '-5', but must be a number"),
        (fla.chunk_kda, kda | {"dt_bias": g[0, 0]}, "dt_bias has shape .* of 128 elements"),
        (fla.chunk_kda, kda | {"num_accepted_tokens": g}, "the keyword num_accepted_tokens"),
        (fla.fused_recurrent_rwkv6, six | {"reverse": True}, "reverse is set"),
        (fla.chunk_rwkv6, six | {"u": q[0, 0, :, :8]}, r"u has shape \[2, 8\]"),
        (fla.chunk_rwkv7, seven | {"a": q[..., :8]}, "a has shape"),
        (fla.chunk_rwkv7, seven | {"initial_state": state}, "initial_state has shape"),
        (fla.chunk_rwkv7, seven | {"cp_context": object()}, "cp_context is set"),
    ):
        with pytest.raises(fastattn.ArgumentError, match=message):
            function(**named)


def test_refusals_of_the_convolution():
    x, weight, _, state = draw_conv()
    state, slots = state.mT, torch.arange(B)
    whole, before = {"x": x.mT, "weight": weight}, state.clone()
    update, long = whole | {"conv_state": state}, state.repeat(1, 1, 3)
    for named, message in (
        (whole | {"activation": "gelu"}, "activation is 'gelu'"),
        (whole | {"seq_idx": slots}, r"seq_idx has shape \[3\]"),
        (whole | {"seq_idx": slots, "initial_states": state}, "excludes initial_states"),
        (whole | {"final_states_out": long}, "final_states_out has shape"),
        (update | {"cache_seqlens": slots}, "cache_seqlens is set"),
        (update | {"conv_state": state[..., :2]}, "holds 2 tokens, but weight needs 3"),
        (update | {"conv_state": state[:2]}, "conv_state has shape"),
        (update | {"conv_state": long, "conv_state_indices": slots}, "at most 7"),
        (update | {"conv_state": state[:, :5], "conv_state_indices": slots}, r"\[S, C, L\]"),
        (update | {"bias": weight[0]}, "^causal_conv1d_update: bias has"),
    ):
        function = fla.causal_conv1d_update if "conv_state" in named else fla.causal_conv1d_fn
        with pytest.raises(fastattn.ArgumentError, match=message):
            function(**named)
    assert torch.equal(state, before)

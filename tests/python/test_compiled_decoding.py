"""The operators of inference, and steps of decoding that compile whole."""

import functools

import pytest
import torch

import fastattn
from delta import draw_conv, draw_rule
from families import rwkv4, rwkv7
from fastattn._arrays.function import FUNCTIONS
from fastattn._ops.operation import Operation
from fastattn.rwkv.model import load
from reference import angles, normal
from test_operators import Calls, close, compiled, forget_compiled_code  # noqa: F401
from test_wkv import draw


def paged_arguments(device, batch=2, dtype=torch.float32):
    """A token's q and k, a cache for each of k and v, and the tables."""
    q, k = normal(batch, 4, 32, device=device), normal(batch, 2, 32, device=device)
    caches = [normal(8, 4, 2, 32, dtype=dtype, device=device) for _ in "kv"]
    table = torch.arange(2 * batch, dtype=torch.int32, device=device).view(batch, 2)
    lengths = torch.arange(5, 5 + batch, dtype=torch.int32, device=device)
    slots = table[:, 0] * 4 + lengths - 1
    return [q, k, *caches, table, lengths, slots, *angles(8, 8, device)]


def plain_step(q, k, k_cache, v_cache, table, lengths, slots, cos, sin, **scales):
    at = lengths - 1
    fastattn.rotary(q, cos, sin, at, out=q)
    fastattn.cache_append(k, -k, k_cache, v_cache, slots, cos=cos, sin=sin, positions=at, **scales)
    return fastattn.attention_paged(q[:, None], k_cache, v_cache, table, lengths, **scales)


def float8_step(*arguments):
    return plain_step(*arguments, k_scale=0.5, v_scale=arguments[-2][1, :2].abs())


def latent_step(q, k, cache, _, table, lengths, slots, cos, sin):
    fastattn.cache_append(k, None, cache, None, slots)
    return fastattn.attention_paged(q[:, None], cache, cache[..., :16], table, lengths, causal=True)


def given_view_step(q, k, cache, view, table, lengths, slots, cos, sin):
    fastattn.cache_append(k, None, cache, None, slots)
    out = q.new_empty(len(q), 1, 4, 16)
    return fastattn.attention_paged(q[:, None], cache, view, table, lengths, out=out)


def with_a_view(device):
    q, k, cache, _, *rest = paged_arguments(device)
    return [q, k, cache, cache[..., :16], *rest]


def with_one_buffer(device):
    q, k, k_cache, v_cache, *rest = paged_arguments(device)
    return [q, k, *torch.stack((k_cache, v_cache), 1).unbind(1), *rest]


RECURRENCES = {
    "wkv6": (fastattn.wkv6, functools.partial(draw, 6)),
    "wkv7": (fastattn.wkv7, functools.partial(draw, 7)),
    "delta_rule": (functools.partial(fastattn.delta_rule, normalize=True), draw_rule),
    "short_conv": (fastattn.short_conv, draw_conv),
}


def recurrence(name, keyword):
    function, inputs_on = RECURRENCES[name]

    def step(*arguments):
        *given, slots = arguments
        options = {"slots": slots} if keyword == "slots" else {"state_out": given[-1]}
        return function(*given, **options)[0]

    return step, lambda device: [
        *inputs_on(device=device),
        torch.tensor([2, -1, 0], device=device),
    ]


def rwkv_model(family, size, **options):
    """A whole model's step, on a pool of states."""
    models = {}

    def step(tokens, slots, *state):
        half = len(state) // 2
        return models[tokens.device.type](tokens, [state[:half], state[half:]], slots=slots)

    def arguments_on(device):
        weights = family.weights.random_checkpoint(size, torch.device("cpu"))
        model = models.setdefault(device, load(weights, device=device, **options))
        tables = [torch.tensor(x, device=device) for x in ([5, 9], [2, 0])]
        return [*tables, *(part.clone() for layer in model.new_state(3) for part in layer)]

    return step, arguments_on


# A step, and what draws its arguments.
STEPS = {
    "plain": (plain_step, paged_arguments),
    "one_buffer": (plain_step, with_one_buffer),
    "float8": (float8_step, functools.partial(paged_arguments, dtype=torch.float8_e4m3fn)),
    "latent": (latent_step, paged_arguments),
    "given_view": (given_view_step, with_a_view),
    "rwkv4": rwkv_model(rwkv4, rwkv4.Size(2, 16, 32, 10), uint8=True),
    "rwkv7": rwkv_model(rwkv7, rwkv7.Size(2, 16, 32, 10, 8, (2, 3, 4, 5))),
    **{f"{x}_{way}": recurrence(x, way) for x in RECURRENCES for way in ("state_out", "slots")},
}


def outcome(step, arguments_on, device="cpu"):
    """The results of two steps, and what the arguments then hold."""
    torch.manual_seed(0)
    arguments = arguments_on(device)
    return [x.float() for x in (step(*arguments), step(*arguments), *arguments)]


@pytest.mark.parametrize("name", STEPS)
def test_compiles_whole(device, name):
    step, arguments_on = STEPS[name]
    close(outcome(compiled(step), arguments_on, device), outcome(step, arguments_on, device))


def test_opcheck():
    with Calls() as calls:
        for name in ("plain", "rwkv4", "rwkv7", *(f"{x}_slots" for x in RECURRENCES)):
            step, arguments_on = STEPS[name]
            step(*arguments_on("cpu"))
    names = [name for name, kind in FUNCTIONS.items() if not kind.differentiable]
    assert set(calls.seen) == {*names, "rotary"}
    for name in names:
        torch.library.opcheck(getattr(torch.ops.fastattn, name), calls.seen[name])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", ["latent", "wkv7_state_out", "delta_rule_state_out"])
def test_inductor_writes_in_place(monkeypatch, name):
    """The operators get the caller's own memory, and no copy of a cache or a state."""
    step, arguments_on = STEPS[name]
    # With only our operators in the graph, and no probe of the CPU, Inductor compiles no C++.
    with torch._inductor.config.patch({"cpp.vec_isa_ok": False}):
        function = torch.compile(step, fullgraph=True)
        close(outcome(function, arguments_on), outcome(step, arguments_on))
        arguments, addresses = arguments_on("cpu"), []
        run = Operation.run

        def noting_run(self, context, plan, args):
            fields = ("k_cache", "v_cache", "state", "state_out")
            addresses.extend(getattr(args, x).data for x in fields if hasattr(args, x))
            run(self, context, plan, args)

        monkeypatch.setattr(Operation, "run", noting_run)
        function(*arguments)
    assert set(addresses) - {None} == {arguments[2 if name == "latent" else -2].data_ptr()}


def test_a_new_batch_size_does_not_recompile():
    function = compiled(plain_step, dynamic=True)
    for batch, stance in ((3, "default"), (4, "fail_on_recompile")):
        arguments_on = functools.partial(paged_arguments, batch=batch)
        with torch.compiler.set_stance(stance):
            close(outcome(function, arguments_on), outcome(plain_step, arguments_on))


def test_export():
    class Model(torch.nn.Module):
        def forward(self, *arguments):
            return latent_step(*arguments)

    program = torch.export.export(Model(), tuple(paged_arguments("cpu"))).run_decompositions()
    close(outcome(program.module(), paged_arguments), outcome(latent_step, paged_arguments))


def test_an_operator_refuses_a_gradient():
    with Calls() as calls:
        latent_step(*paged_arguments("cpu"))
    q, *rest = calls.seen["attention_paged"]
    with pytest.raises(fastattn.ArgumentError, match="q requires a gradient"):
        torch.ops.fastattn.attention_paged(q.clone().requires_grad_(), *rest)

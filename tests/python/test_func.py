"""Every differentiable function under the transforms of torch.func."""

import functools

import pytest
import torch
from torch import func

import fastattn
from fastattn import blocksparse
from fastattn._ops.operation import Operation
from fastattn.compat import fla
from functions import ANGLES, CASES, LAYOUT, TOKENS, Case
from mapping import assert_maps, autograd, close, func_grad, looped, loss_of
from reference import normal
from test_second_derivatives import OTHER_CASES, no_jvp, twice

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

LENGTHS = [5, 2]
STREAM, STATE = (2, 5, 2, 8), (2, 2, 8, 8)


def masked_attention(q, k, v, bias, alibi, mask, key_mask, block_mask, lengths):
    masks = {"mask": mask, "key_mask": key_mask, "block_mask": block_mask, "block_size": 3}
    return fastattn.attention(
        q, k, v, bias=bias, alibi=alibi, seqlens_q=lengths, causal=True, return_lse=True, **masks
    )


def attention_case(batch):
    """Whose bias, slopes and masks each have `batch` entries."""
    mask = (torch.arange(batch * 25).view(batch, 1, 5, 5) % 7).tolist()
    tables = [[0.5, 0.25], [1.0, 0.0]], [[1, 1, 0, 1, 1], [1, 0, 1, 1, 1]], [[[[1, 0], [1, 1]]]] * 2
    slopes, keys, blocks = (x[:batch] for x in tables)
    shapes = [STREAM, (2, 5, 1, 8), (2, 5, 1, 16), (batch, 2, 5, 5)]
    return Case(masked_attention, shapes, (slopes, mask, keys, blocks, LENGTHS))


def wkv7(r, k, v, decay, a, b, state, lengths):
    return fastattn.wkv7(r, k, v, -abs(decay), a / 8, b / 8, state, lengths=lengths)


def kda(q, k, v, decay, beta):
    return fastattn.delta_rule(q, k, v, -abs(decay), abs(beta) / 3, normalize=True)


def softmax(x, bias, mask):
    return fastattn.softmax(x, bias=bias, mask=mask, causal=True, scale=0.5)


# Padded, with no dropout and no parameter, so that each pass is one call for all samples.
JOINED = {
    "padded_attention": attention_case(2),
    "padded_rotary": Case(
        lambda x, positions: fastattn.rotary(x, *map(x.new_tensor, ANGLES), positions),
        [STREAM],
        ([[4, 3, 2, 1, 0], [7, 9, 11, 13, 15]],),
    ),
    "broadcast_softmax": Case(softmax, [(2, 3, 4), (3, 1)], ([1, 0, 1, 1],)),
    "softmax_of_a_matrix": Case(softmax, [(3, 4), (4,)], ([1, 0, 1, 1],)),
    "softmax_of_a_row": Case(fastattn.softmax, [(4,)]),
    "padded_scores": Case(fastattn.attention_scores, [STREAM, TOKENS]),
    "undropped_blocksparse": Case(
        lambda *qkv: blocksparse.attention(*qkv, LAYOUT, return_lse=True), [TOKENS] * 3
    ),
    "padded_joint": Case(fastattn.rnnt_joint, [(2, 5, 8), (2, 3, 8)], ([5, 3], [3, 2])),
    "padded_wkv7": Case(wkv7, [STREAM] * 6 + [STATE], (LENGTHS,)),
    "kda": Case(kda, [STREAM] * 4 + [STREAM[:3]]),
} | {
    name: case
    for name, case in CASES.items()
    if name in ("attention_merge", "attention_values", "delta_rule")
    or (name.startswith("blocksparse") and name != "blocksparse_attention")
}
ALL_CASES = {
    **CASES,
    **OTHER_CASES,
    **JOINED,
    "broadcast_attention": attention_case(1),
    "one_sequence": Case(
        lambda q, k, v, bias, sinks: fastattn.attention(q, k, v, bias=bias, sinks=sinks),
        [(1, 5, 2, 8)] * 3 + [(1, 1, 5, 5), (2,)],
    ),
    "softmax_of_the_highest_rank": Case(fastattn.softmax, [(2, 1, 2, 1, 2, 3)]),
    "bounded_joint": JOINED["padded_joint"]._replace(
        function=functools.partial(fastattn.rnnt_joint, max_nodes=21)
    ),
    "padded_conv": Case(fastattn.short_conv, [(2, 5, 8), (8, 4), (8,), (2, 3, 8)]),
    "fla": Case(
        lambda q, k, v, g, beta: fla.chunk_gated_delta_rule(
            q, k, v, -abs(g), abs(beta) / 3, use_qk_l2norm_in_kernel=True, output_final_state=True
        ),
        [STREAM] * 3 + [STREAM[:3]] * 2,
    ),
}

every_case = pytest.mark.parametrize("name", ALL_CASES)


def sampled(case, axes, device="cpu", count=3):
    """Arguments with `count` samples along each axis that is not None."""
    draws = [case.arguments(device) for _ in range(count)]
    return [
        (xs[0] if axis is None else torch.stack(xs, axis)).detach()
        for xs, axis in zip(zip(*draws, strict=True), axes, strict=True)
    ]


def mapping(case, floating=0, constant=None):
    return (floating,) * len(case.shapes) + (constant,) * len(case.constants)


@every_case
def test_grad(device, name):
    case, arguments = ALL_CASES[name], ALL_CASES[name].arguments(device)
    count = len(case.shapes)
    close(func_grad(case, count)(*arguments), autograd(case, count)(*arguments))


@every_case
def test_everything_is_mapped(device, name):
    case = ALL_CASES[name]
    axes = mapping(case, 1, 0)
    assert_maps(case, len(case.shapes), sampled(case, axes, device), axes)


@every_case
def test_all_but_one_argument_is_shared(name):
    case = ALL_CASES[name]
    for index in range(len(mapping(case))):
        axes = [-1 if other == index else None for other in range(len(mapping(case)))]
        assert_maps(case, len(case.shapes), sampled(case, axes, count=2), axes)


@pytest.mark.parametrize("name", JOINED)
def test_tables_and_masks_differ_by_sample(name):
    case = JOINED[name]
    axes = mapping(case, 0, 0)
    arguments = sampled(case, axes)
    for table in arguments[len(case.shapes) :]:
        table[1] = table[1].flip(0)
    assert_maps(case, len(case.shapes), arguments, axes)


@every_case
def test_jacobian(device, name):
    """Only the incoming gradients are mapped, and in the second way only backward sees vmap."""
    case = ALL_CASES[name]
    x, *rest = case.arguments(device)

    def last(x):
        return case(x, *rest)[-1].reshape(-1)[:3]

    y = last(x)

    rows = torch.eye(len(y), device=device)
    expected = looped(lambda row: torch.autograd.grad(last(x), x, row), [0])(rows)
    close([func.jacrev(last)(x)], expected)
    close(torch.vmap(lambda row: torch.autograd.grad(y, x, row))(rows), expected)


@every_case
def test_nested_maps_and_plain_autograd(name):
    case = ALL_CASES[name]
    count, inner = len(case.shapes), mapping(case)
    outer = (0,) + (None,) * (len(inner) - 1)
    first, *rest = sampled(case, inner, count=2)
    arguments = [torch.stack([first, first / 2]), *rest]
    mapped, expected = (each(each(case, inner), outer) for each in (torch.vmap, looped))
    close(mapped(*arguments), expected(*arguments))
    close(autograd(mapped, count)(*arguments), autograd(expected, count)(*arguments))


@pytest.mark.parametrize("name", CASES | JOINED)
def test_no_samples(name):
    case = ALL_CASES[name]
    count, axes = len(case.shapes), mapping(case)
    arguments = sampled(case, axes, count=1)
    none = [x if axis is None else x[:0] for x, axis in zip(arguments, axes, strict=True)]

    def gradients(*sample):
        results, pull_back = func.vjp(lambda *x: case(*x, *sample[count:]), *sample[:count])
        return *results, *pull_back(results)

    mapped = torch.vmap(gradients, axes)
    close(mapped(*none), [y[:0] for y in mapped(*arguments)])


@pytest.mark.parametrize("name", JOINED)
def test_samples_join_one_batch(monkeypatch, name):
    case, calls, run = JOINED[name], [], Operation.run
    monkeypatch.setattr(Operation, "run", lambda *given: calls.append(run(*given)))
    counts = []
    for samples in (1, 4):
        calls.clear()
        arguments = sampled(case, mapping(case), count=samples)
        torch.vmap(func_grad(case, len(case.shapes)), mapping(case))(*arguments)
        counts.append(len(calls))
    assert counts[0] == counts[1] > 0


@every_case
def test_second_derivatives_and_forward_mode_raise(name):
    case = ALL_CASES[name]
    x, *rest = (x.detach() for x in case.arguments())

    def loss(x):
        return sum(y.square().sum() for y in case(x, *rest))

    def penalty(x):
        return x.sum() + func.grad(loss)(x).square().sum()

    def mapped(function):
        return lambda x: torch.vmap(function)(x[None]).sum()

    for function in (penalty, mapped(penalty)):
        with twice():
            func.grad(function)(x)
        with twice():
            function(x.detach().requires_grad_()).backward()
    for function in (loss, mapped(loss), func.grad(loss)):
        with no_jvp():
            func.jvp(function, (x,), (x,))


@pytest.mark.parametrize("name", ["attention", "padded_attention", "rnnt_joint_loss", "wkv6"])
def test_per_sample_gradients_compile_whole(name):
    torch.compiler.reset()
    case = ALL_CASES[name]
    axes = (0,) + (None,) * (len(mapping(case)) - 1)
    per_sample = torch.vmap(func_grad(case.__call__, len(case.shapes)), axes)
    compiled = torch.compile(per_sample, backend="aot_eager", fullgraph=True)
    arguments = sampled(case, axes, count=2)
    close(compiled(*arguments), per_sample(*arguments))


def test_a_mapped_call_exports():
    class Model(torch.nn.Module):
        def forward(self, q):
            return torch.vmap(lambda x: fastattn.attention(x, x, x, causal=True))(q)

    program, q = torch.export.export(Model(), (normal(3, *STREAM),)), normal(3, *STREAM)
    close(program.module()(q), Model()(q))


@pytest.mark.parametrize("name", ["padded_attention", "wkv6"])
def test_autocast(device, name):
    case = ALL_CASES[name]
    count, axes = len(case.shapes), mapping(case)
    arguments = sampled(case, axes, device)

    def lowered(*sample):
        with torch.autocast(device, torch.bfloat16):
            y = case(*sample)[0]
        assert y.dtype == torch.bfloat16
        return (y,)

    actual = torch.vmap(func_grad(lowered, count), axes)(*arguments)
    for ours, theirs in zip(
        actual, looped(autograd(lowered, count), axes)(*arguments), strict=True
    ):
        allowed = 4 * torch.finfo(torch.bfloat16).eps * float(theirs.abs().max())
        torch.testing.assert_close(ours, theirs, rtol=0, atol=allowed)


def test_a_value_beside_its_gradient_keeps_its_history():
    q = normal(*STREAM).requires_grad_()
    loss = loss_of(lambda x: [fastattn.attention(x, x, x)])
    gradient, value = func.grad_and_value(loss)(q)
    close(torch.autograd.grad(value, q), [gradient])
    with torch.no_grad():
        assert not func.grad_and_value(loss)(q)[1].requires_grad

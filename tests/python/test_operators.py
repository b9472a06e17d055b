"""Every differentiable function as a PyTorch operator."""

import functools
import gc

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import fastattn
from fastattn import blocksparse
from fastattn._arrays.function import FUNCTIONS
from fastattn._ops.operation import Operation
from functions import CASES, LAYOUT, with_gradients
from graphs import capture
from reference import inputs, normal

every_function = pytest.mark.parametrize("name", CASES)
compiled = functools.partial(torch.compile, backend="aot_eager", fullgraph=True)
close = functools.partial(torch.testing.assert_close, rtol=1e-5, atol=1e-5)


@pytest.fixture(autouse=True)
def forget_compiled_code():
    """So that no test meets the limit on recompiling a function that another has used."""
    torch.compiler.reset()


class Calls(TorchDispatchMode):
    """The arguments of our operators, by name."""

    def __init__(self):
        super().__init__()
        self.seen = {}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "fastattn":
            self.seen[operator.name().partition("::")[2]] = args
        return operator(*args, **(kwargs or {}))


def test_every_function_has_a_case():
    assert set(CASES) == {name for name, kind in FUNCTIONS.items() if kind.differentiable}


@every_function
def test_opcheck(name):
    with Calls() as calls:
        with_gradients(CASES[name], CASES[name].arguments())
    assert list(calls.seen) == [name, f"{name}_backward"]
    for operator, args in calls.seen.items():
        leaves = [
            x.detach().requires_grad_(operator == name and x.requires_grad)
            if torch.is_tensor(x)
            else x
            for x in args
        ]
        torch.library.opcheck(getattr(torch.ops.fastattn, operator), leaves)


@every_function
def test_operators_match_the_eager_path(device, name):
    arguments = CASES[name].arguments(device)
    with Calls():
        actual = with_gradients(CASES[name], arguments)
    close(actual, with_gradients(CASES[name], arguments))


@every_function
def test_compiles_whole(name):
    case, arguments = CASES[name], CASES[name].arguments()
    close(with_gradients(compiled(case.__call__), arguments), with_gradients(case, arguments))


@pytest.mark.gpu
def test_compiles_for_the_gpu():
    case, arguments = CASES["attention"], CASES["attention"].arguments("cuda")
    close(with_gradients(compiled(case.__call__), arguments), with_gradients(case, arguments))


@every_function
def test_checkpointing(name):
    case, arguments = CASES[name], CASES[name].arguments()
    again = functools.partial(checkpoint, case, use_reentrant=False)
    close(with_gradients(again, arguments), with_gradients(case, arguments))


@every_function
def test_autocast(name):
    case, arguments = CASES[name], CASES[name].arguments()
    with torch.autocast("cpu", torch.bfloat16):
        results = case(*arguments)
        with Calls() as calls:
            close(case(*arguments), results)
    keeps_type = name in ("attention_merge", "rotary") or name.endswith(("softmax", "loss"))
    assert results[0].dtype == (torch.float32 if keeps_type else torch.bfloat16)
    results[0].sum().backward()
    assert all(x.grad.isfinite().all() for x in arguments if x.requires_grad)
    # The operator follows autocast by itself too.
    widened = [
        x.float() if torch.is_tensor(x) and x.is_floating_point() else x for x in calls.seen[name]
    ]
    with torch.autocast("cpu", torch.bfloat16):
        close(getattr(torch.ops.fastattn, name)(*widened)[0], results[0])


@pytest.mark.gpu
@every_function
def test_cuda_graph(name):
    case, arguments = CASES[name], CASES[name].arguments("cuda")

    def step():
        # New leaves, whose gradient nodes belong to the current stream.
        return with_gradients(case, [x.detach().requires_grad_(x.requires_grad) for x in arguments])

    graph, results = capture(step)
    arguments[0].detach().mul_(0.5)
    graph.replay()
    close(results, step())


def dropped_twice(q, k, v):
    return tuple(fastattn.attention(q, k, v, dropout_p=0.5) for _ in range(2))


def checkpointed(*qkv):
    return checkpoint(dropped_twice, *qkv, use_reentrant=False)


@pytest.mark.parametrize(
    "variant",
    [lambda: checkpointed, lambda: compiled(dropped_twice), lambda: compiled(checkpointed)],
    ids=["checkpointed", "compiled", "both"],
)
def test_drawn_seeds_follow_the_generator(variant):
    function, qkv = variant(), inputs((1, 16, 2, 8))
    runs = []
    for each, seed in ((dropped_twice, 1), (function, 1), (function, 2)):
        torch.manual_seed(seed)
        runs.append(with_gradients(each, qkv))
    close(runs[0], runs[1])
    assert not torch.equal(runs[1][0], runs[1][1])
    assert not torch.equal(runs[1][0], runs[2][0])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_inductor():
    # With only our operator in the graph, and no probe of the CPU, Inductor compiles no C++.
    case, arguments = CASES["attention"], CASES["attention"].arguments()
    arguments[-1] = arguments[-1].int()
    with torch._inductor.config.patch({"cpp.vec_isa_ok": False}):
        actual = with_gradients(torch.compile(case.__call__, fullgraph=True), arguments)
    close(actual, with_gradients(case, arguments))


@every_function
def test_the_tracer_never_reads_the_table_of_modules(name):
    # It would fail whenever something was imported meanwhile.
    case = CASES[name]
    guards = torch._dynamo.explain(case.__call__)(*case.arguments()).out_guards
    assert guards and not [x.name for x in guards if "sys.modules" in x.name]


def test_new_sizes_and_seeds_do_not_recompile():
    def model(q, logits, table, targets, seed):
        ragged = {"cu_seqlens_q": table, "cu_seqlens_k": table, "max_seqlen_q": len(q)}
        out = fastattn.attention(q, q, q, dropout_p=0.5, seed=seed, **ragged)
        return out, fastattn.rnnt_loss(logits, targets, table[1:], table[:1], blank=0)

    function = compiled(model, dynamic=True)
    for size, stance in ((11, "default"), (13, "fail_on_recompile")):
        leaves = [normal(*shape).requires_grad_() for shape in ((size, 2, 8), (1, size, 3, 5))]
        arguments = [*leaves, torch.tensor([0, size]), torch.tensor([[1, 2]])]
        with torch.compiler.set_stance(stance):
            actual = with_gradients(functools.partial(function, seed=size), arguments)
        close(actual, with_gradients(functools.partial(model, seed=size), arguments))


def test_compiled_code_outlives_its_layout():
    layout, (q, k, v) = blocksparse.Layout(np.eye(3), 8), inputs((1, 24, 1, 8))
    (expected,) = torch.autograd.grad(blocksparse.attention(q, k, v, layout).sum(), v)
    out = compiled(blocksparse.attention)(q, k, v, layout)
    del layout
    gc.collect()
    close(torch.autograd.grad(out.sum(), v)[0], expected)


def test_what_is_not_an_operator_breaks_the_graph():
    def model(q, table):
        scores = fastattn.attention_scores(q, q, cu_seqlens_q=table, cu_seqlens_k=table)
        ones = np.ones((1, 2, 1, 4), np.float32)
        kernel = fastattn.attention_kernel(q[None], q[None], q[None])
        return scores.sin(), fastattn.attention(ones, ones, ones), len(kernel)

    arguments = normal(5, 2, 8), torch.tensor([0, 2, 5])
    close(compiled(model, fullgraph=False)(*arguments), model(*arguments))


def test_export():
    class Model(torch.nn.Module):
        def forward(self, q):
            return fastattn.attention(q, q, q, causal=True)

    lengths = ({1: torch.export.Dim("length")},)
    program = torch.export.export(Model(), (normal(2, 6, 2, 8),), dynamic_shapes=lengths)
    q = normal(2, 9, 2, 8)
    close(program.module()(q), Model()(q))


def test_operators_check_their_arguments():
    q = normal(1, 4, 1, 8).requires_grad_()
    with Calls():
        out = fastattn.attention(q, q, q)
    (dq,) = torch.autograd.grad(out.square().sum(), q, create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        dq.sum().backward()
    with pytest.raises(fastattn.ArgumentError, match="out_a has rank 2"):
        torch.ops.fastattn.attention_merge(*[q[0, 0]] * 4)
    with pytest.raises(fastattn.ArgumentError, match=r"no Layout .* has the digest 00"):
        torch.ops.fastattn.blocksparse_nt(q, q, "00", 0)


@pytest.mark.parametrize("deterministic", [None, True])
def test_an_added_argument_has_a_default_and_reaches_backward(monkeypatch, deterministic):
    operators = torch.ops.fastattn
    for operator in (operators.blocksparse_attention, operators.blocksparse_attention_backward):
        assert "bool? deterministic=None) ->" in str(operator.default._schema)
    flags, run = [], Operation.run

    def recording_run(self, context, plan, args):
        flags.append(getattr(args, "deterministic", None))
        run(self, context, plan, args)

    monkeypatch.setattr(Operation, "run", recording_run)
    attend = compiled(lambda q: blocksparse.attention(q, q, q, LAYOUT, deterministic=deterministic))
    attend(normal(1, 16, 2, 8).requires_grad_()).sum().backward()
    assert flags == [None, int(bool(deterministic))]

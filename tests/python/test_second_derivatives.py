"""A derivative that the package lacks is an error on every path, and never zeros."""

import contextlib
import functools

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.autograd import forward_ad, functional
from torch.utils.checkpoint import checkpoint

import fastattn
from fastattn.compat import apex, flash_attn
from fastattn.compat.blocksparse import BlocksparseTransformer
from fastattn.torch import ring_attention, scaled_dot_product_attention
from functions import CASES, TARGETS, TOKENS, Case
from reference import normal
from test_operators import Calls

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

SPARSE = BlocksparseTransformer(np.ones((2, 2)), 8, heads=2)
OTHER_CASES = {
    "shortcut": Case(fastattn.attention, [TOKENS] * 3),
    # It is linear, so the second derivative of its plain sum is rightly zero.
    "rotary": CASES["rotary"]._replace(function=lambda *given: CASES["rotary"](*given)[0].square()),
    # Its backward pass keeps only the result.
    "plain_softmax": Case(fastattn.softmax, [(3, 4)]),
    "loss_in_place": Case(
        lambda x, *rest: fastattn.rnnt_loss(x * 1, *rest, blank=0, inplace=True),
        [(2, 5, 3, 6)],
        TARGETS,
    ),
    "sdpa": Case(scaled_dot_product_attention, [TOKENS] * 3),
    "flash_attn": Case(flash_attn.flash_attn_func, [TOKENS] * 3),
    "apex_softmax": Case(
        lambda x: apex.fast_mask_softmax_dropout_func(False, 2, x, None, False, 0.0), [(2, 3, 4)]
    ),
    "apex_joint": Case(apex.TransducerJoint(relu=True), [(2, 5, 8), (2, 3, 8)], ([5, 3], [3, 2])),
    "apex_loss": Case(lambda *given: apex.TransducerLoss()(*given, 0), [(2, 5, 3, 6)], TARGETS),
    "openai_blocksparse": Case(SPARSE.query_key_op, [(1, 16, 16)] * 2),
}
ALL_CASES = CASES | OTHER_CASES

every_case = pytest.mark.parametrize("name", ALL_CASES)
every_path = pytest.mark.parametrize(
    "path", [contextlib.nullcontext, Calls], ids=["eager", "operator"]
)
twice = functools.partial(pytest.raises, fastattn.Error, match="differentiate twice")
no_jvp = functools.partial(pytest.raises, NotImplementedError, match="jvp")


def total(case, arguments, index=0):
    """The results' sum, whose own gradient is a constant, as a function of one argument."""

    def function(x):
        return sum(y.sum() for y in case(*arguments[:index], x, *arguments[index + 1 :]))

    return function


def assert_no_second_derivative(function, x):
    ones = torch.ones_like(x)
    for derivative in (functional.hvp, functional.vhp, functional.jvp):
        with twice():
            derivative(function, x, ones)
    with twice():
        functional.hessian(function, x)
    # A gradient penalty, beside a term that has a gradient in any case.
    for finish in (torch.Tensor.backward, lambda loss: torch.autograd.grad(loss, x)):
        (dx,) = torch.autograd.grad(function(x), x, create_graph=True)
        with twice():
            finish(x.sum() + dx.square().sum())


@every_path
@every_case
def test_second_derivatives_raise(device, name, path):
    case, arguments = ALL_CASES[name], ALL_CASES[name].arguments(device)
    with path():
        assert_no_second_derivative(total(case, arguments), arguments[0])


@every_path
@every_case
def test_every_mixed_derivative_raises(name, path):
    case, arguments = ALL_CASES[name], ALL_CASES[name].arguments()
    leaves = [x for x in arguments if x.requires_grad]
    with path():
        loss = total(case, arguments)(arguments[0])
        for gradient in torch.autograd.grad(loss, leaves, create_graph=True):
            for leaf in leaves:
                with twice():
                    torch.autograd.grad(gradient.sum(), leaf, retain_graph=True, allow_unused=True)


@every_path
@every_case
def test_create_graph_alone_works(device, name, path):
    case, arguments = ALL_CASES[name], ALL_CASES[name].arguments(device)
    leaves = [x for x in arguments if x.requires_grad]

    def gradients(create_graph):
        loss = sum(y.sin().sum() for y in case(*arguments))
        return torch.autograd.grad(loss, leaves, create_graph=create_graph)

    with path():
        torch.testing.assert_close(gradients(True), gradients(False), rtol=1e-5, atol=1e-5)


@every_path
def test_a_second_derivative_that_avoids_our_backward_works(path):
    q, w = normal(*TOKENS).requires_grad_(), normal(8).requires_grad_()
    with path():
        out = fastattn.attention(q, q, q)
        _, dw = torch.autograd.grad((out * w).square().sum(), (q, w), create_graph=True)
        (ddw,) = torch.autograd.grad(dw.sum(), w)
    torch.testing.assert_close(ddw, 2 * out.square().sum((0, 1, 2)))


@every_path
def test_the_linear_joint_has_a_hessian_of_zeros(path):
    f, g, *lengths = CASES["rnnt_joint"].arguments()

    def joint(x):
        return fastattn.rnnt_joint(x, g, *lengths, activation=None)

    with path():
        assert not functional.hvp(lambda x: joint(x).sum(), f, f)[1].any()
        with twice():
            functional.hvp(lambda x: joint(x).square().sum(), f, f)


def test_under_checkpointing():
    q = normal(*TOKENS).requires_grad_()
    assert_no_second_derivative(
        lambda x: checkpoint(fastattn.attention, x, x, x, use_reentrant=False).sum(), q
    )


def test_a_backward_function_in_the_callers_own_autograd():
    class Own(torch.autograd.Function):
        @staticmethod
        def forward(ctx, q):
            out, lse = fastattn.attention(q, q, q, return_lse=True)
            ctx.save_for_backward(q, out, lse)
            return out

        @staticmethod
        def backward(ctx, dout):
            q, out, lse = ctx.saved_tensors
            return sum(fastattn.attention_backward(dout, q, q, q, out, lse))

    q = normal(*TOKENS).requires_grad_()
    assert_no_second_derivative(lambda x: Own.apply(x).sum(), q)
    out, lse = fastattn.attention(q, q, q, return_lse=True)
    assert not fastattn.attention_backward(out, q, q, q, out, lse)[0].requires_grad


@every_path
@every_case
def test_forward_mode_raises(name, path):
    case, arguments = ALL_CASES[name], ALL_CASES[name].arguments()
    x, function = arguments[0], total(case, arguments)
    with path():
        loss = function(x)
    with forward_ad.dual_level():
        with no_jvp():
            function(forward_ad.make_dual(x.detach(), torch.ones_like(x)))
        # Forward over reverse, with a tangent on the incoming gradient alone.
        with no_jvp():
            torch.autograd.grad(loss, x, forward_ad.make_dual(torch.ones(()), torch.ones(())))


@pytest.mark.parametrize("name", CASES)
def test_forward_mode_raises_in_an_operator(name):
    with Calls() as calls:
        CASES[name](*CASES[name].arguments())
    x, *rest = (x.detach() if torch.is_tensor(x) else x for x in calls.seen[name])

    def function(x):
        return getattr(torch.ops.fastattn, name)(x, *rest)[0]

    with forward_ad.dual_level(), no_jvp():
        function(forward_ad.make_dual(x, x))
    with no_jvp():
        torch.func.jvp(function, (x,), (x,))


def test_the_outer_of_two_jvps_raises():
    q, one = normal(*TOKENS), torch.ones(())

    def inner(x):
        return torch.func.jvp(lambda s: s * fastattn.attention(x, x, x), (one,), (one,))[1]

    with no_jvp():
        torch.func.jvp(inner, (q,), (q,))


def test_ring_attention(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        q = normal(*TOKENS).requires_grad_()
        assert_no_second_derivative(lambda x: ring_attention(x, x, x).sum(), q)
        with twice():
            torch.func.jacrev(torch.func.grad(lambda x: ring_attention(x, x, x).sum()))(q[:1, :2])
        out = ring_attention(q, q, q)
        with forward_ad.dual_level(), no_jvp():
            torch.autograd.grad(out, q, forward_ad.make_dual(q.detach(), q.detach()))
        torch.testing.assert_close(
            torch.autograd.grad(out.sum(), q, create_graph=True),
            torch.autograd.grad(fastattn.attention(q, q, q).sum(), q),
        )
    finally:
        dist.destroy_process_group()

"""Calls under a green context, whose streams are its own and which has few multiprocessors."""

import contextlib
import functools

import pytest
import torch
from torch.cuda.green_contexts import GreenContext

import fastattn
import reference
from fastattn import rwkv
from functions import CASES, with_gradients

pytestmark = pytest.mark.gpu

HALF = {"dtype": torch.float16, "device": "cuda"}
SPIN_CYCLES = 100_000_000


@pytest.fixture
def green():
    return one_green_context()


@functools.cache
def one_green_context():
    torch.zeros(1, device="cuda")
    return GreenContext.create(16, torch.cuda.current_device())


@contextlib.contextmanager
def made_current(green):
    green.set_context()
    try:
        yield
    finally:
        torch.cuda.synchronize()
        green.pop_context()


@pytest.mark.parametrize("enter", [made_current, lambda green: torch.cuda.stream(green.Stream())])
@pytest.mark.parametrize("backend", ["general", "sm80", "sm90"])
def test_work_is_ordered_with_the_callers(green, enter, backend):
    source, k, v, dout = (reference.normal(4, 700, 3, 64, **HALF) for _ in range(4))
    q, options = torch.zeros_like(source), {"causal": True}

    def both_passes():
        out, lse = fastattn.attention(q, k, v, return_lse=True, **options)
        dq, dk, dv = fastattn.attention_backward(
            dout, q, k, v, out, lse, deterministic=True, **options
        )
        return {"out": out, "dq": dq, "dk": dk, "dv": dv}

    torch.cuda.synchronize()
    with fastattn.max_backend(backend), enter(green):
        both_passes()  # loading a kernel may wait for the device
        torch.cuda._sleep(SPIN_CYCLES)
        q.copy_(source)
        results = {name: x.cpu() for name, x in both_passes().items()}
    reference.assert_accurate(results, source, k, v, dout, options)


def assert_as_on_the_whole_card(green, call):
    expected = call()
    torch.cuda.synchronize()
    with made_current(green), torch.autograd.set_multithreading_enabled(False):
        results = call()
    for result, wanted in zip(results, expected, strict=True):
        reference.assert_near(result, wanted)


@pytest.mark.parametrize("name", CASES)
def test_every_differentiable_function(green, name):
    arguments = CASES[name].arguments("cuda")
    assert_as_on_the_whole_card(green, lambda: with_gradients(CASES[name], arguments))


def test_kernels_that_fill_the_card(green):
    q, cache = reference.normal(3, 1, 8, 128, **HALF), reference.normal(600, 16, 2, 128, **HALF)
    table = torch.arange(600, dtype=torch.int32, device="cuda").view(3, 200)
    lengths = table.new_tensor([3200, 77, 1000])
    x, weight = reference.normal(300, 2048, **HALF), reference.normal(2048, 4096, **HALF)
    matrix = rwkv.quantize(weight)
    f, g = (reference.normal(4, tokens, 256, **HALF) for tokens in (200, 40))
    targets = torch.randint(1, 512, (4, 39), device="cuda")
    lattice = (targets, lengths.new_full((4,), 200), lengths.new_full((4,), 39))
    assert_as_on_the_whole_card(
        green,
        lambda: [
            fastattn.attention_paged(q, cache, cache, table, lengths),
            *(rwkv.mm8(x[:rows], matrix) for rows in (1, 16, 300)),
            fastattn.rnnt_joint_loss(f, g, weight[:512, :256] / 16, None, *lattice, blank=0),
        ],
    )

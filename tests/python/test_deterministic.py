"""Every differentiable function under torch.use_deterministic_algorithms."""

import numpy as np
import pytest
import torch

import fastattn
from fastattn import blocksparse
from functions import ANGLES, CASES, DROPOUT, Case, with_gradients
from reference import assert_near

RUNS = 4

LAYOUT = blocksparse.Layout(np.tril(np.ones((32, 32))), 64)
TOKENS, BLOCKS = (2, 2048, 4, 64), (2, 4, LAYOUT.blocks, 64, 64)
OFFSETS = [0, 700, 701, 1500, 2048]
FRAMES, LABELS = [500, 333, 32, 480], [59, 40, 3, 17]
SIDES = [(4, 500, 256), (4, 60, 256)]
TARGETS = ([[1 + (7 * u + b) % 139 for u in range(59)] for b in range(4)], FRAMES, LABELS)
STATE = (2, 4, 64, 64)


def _attention(q, k, v, bias, sinks):
    return fastattn.attention(q, k, v, bias=bias, sinks=sinks, causal=True, **DROPOUT)


def _ragged_softmax(x, bias, table):
    return fastattn.softmax(x, bias=bias, cu_seqlens_q=table, cu_seqlens_k=table, heads=2)


def _fused_loss(f, g, weight, *others):
    return fastattn.rnnt_joint_loss(f, g, weight / 16, *others, blank=0, **DROPOUT)


def _larger(name, shapes, *constants):
    return Case(CASES[name].function, shapes, constants)


# Many blocks add to each sum, and so many sums are rounded to 16 bits that a change of order shows.
LARGE = {
    "attention": Case(_attention, [TOKENS, *[(2, 2048, 2, 64)] * 2, (1, 4, 1, 2048), (4,)]),
    "attention_merge": _larger("attention_merge", [TOKENS, (2, 4, 2048)] * 2),
    "rotary": _larger("rotary", [TOKENS], *ANGLES, [[token % 20 for token in range(2048)]]),
    "softmax": Case(_ragged_softmax, [(2 * sum(np.diff(OFFSETS) ** 2),), (2048,)], (OFFSETS,)),
    "attention_scores": Case(fastattn.attention_scores, [(2, 2048, 4, 64), (2, 256, 4, 64)]),
    "attention_values": _larger("attention_values", [(2, 4, 256, 2048), TOKENS]),
    "blocksparse_attention": Case(lambda *x: blocksparse.attention(*x, LAYOUT), [TOKENS] * 3),
    "blocksparse_nt": Case(lambda *x: blocksparse.nt(*x, LAYOUT), [TOKENS] * 2),
    "blocksparse_nn": Case(lambda *x: blocksparse.nn(*x, LAYOUT), [BLOCKS, TOKENS]),
    "blocksparse_tn": Case(lambda *x: blocksparse.tn(*x, LAYOUT), [BLOCKS, TOKENS]),
    "blocksparse_softmax": Case(lambda x: blocksparse.softmax(x, LAYOUT), [BLOCKS]),
    "rnnt_joint": Case(fastattn.rnnt_joint, SIDES, (FRAMES, [u + 1 for u in LABELS])),
    "rnnt_loss": _larger("rnnt_loss", [(4, 500, 60, 140)], *TARGETS),
    "rnnt_joint_loss": Case(_fused_loss, [*SIDES, (140, 256), (140,)], TARGETS),
    "tdt_loss": _larger("tdt_loss", [(4, 500, 60, 143)], *TARGETS),
    "tdt_joint_loss": Case(
        lambda f, g, weight, *others: CASES["tdt_joint_loss"](f, g, weight / 16, *others),
        [*SIDES, (143, 256), (143,)],
        TARGETS,
    ),
    "wkv4": _larger("wkv4", [(512,)] * 2 + [(4, 512, 512)] * 2 + [(4, 512)] * 3, FRAMES),
    "wkv6": _larger("wkv6", [TOKENS] * 3 + [(4, 64), (4, 64), STATE], [2048, 1100]),
    "wkv7": _larger("wkv7", [(2048, 4, 64)] * 6 + [STATE], [0, 1500, 2048]),
    "delta_rule": _larger(
        "delta_rule", [(2, 2048, 2, 64)] * 2 + [TOKENS, *[TOKENS[:3]] * 2, STATE], [2048, 1100]
    ),
    "short_conv": _larger("short_conv", [(2048, 512), (512, 4), (512,), (4, 3, 512)], OFFSETS),
}


@pytest.fixture(autouse=True)
def deterministic():
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(before)


def assert_repeats(case, arguments):
    first = with_gradients(case, arguments)
    assert all(result.isfinite().all() for result in first)
    for _ in range(RUNS - 1):
        results = with_gradients(case, arguments)
        varying = [index for index, x in enumerate(results) if not torch.equal(x, first[index])]
        assert not varying, "of the results and then the gradients"


@pytest.mark.parametrize("name", CASES)
def test_small_calls_repeat(device, name):
    assert_repeats(CASES[name], CASES[name].arguments(device))


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_large_calls_repeat_on_every_backend(name):
    arguments = LARGE[name].arguments("cuda")
    for backend in ("general", "sm80", "sm90"):
        with fastattn.max_backend(backend), torch.autocast("cuda", torch.float16):
            assert_repeats(LARGE[name], arguments)


def test_the_fused_transducer_gives_the_usual_gradients(backend_device):
    case = LARGE["rnnt_joint_loss"] if backend_device == "cuda" else CASES["rnnt_joint_loss"]
    arguments = case.arguments(backend_device)
    with torch.autocast(backend_device, torch.float16):
        ordered = with_gradients(case, arguments)
        torch.use_deterministic_algorithms(False)
        usual = with_gradients(case, arguments)
    for actual, expected in zip(ordered, usual, strict=True):
        assert_near(actual.detach().half(), expected)

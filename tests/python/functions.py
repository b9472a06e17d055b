"""One small call of every differentiable function, for the tests that apply to them all."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

import fastattn
from fastattn import blocksparse
from reference import angles, normal

LAYOUT = blocksparse.Layout(np.array([[1, 0], [1, 1]]), 8)


class Case(NamedTuple):
    function: Callable  # of the arrays that have a gradient, and then the others
    shapes: list
    constants: tuple = ()

    def arguments(self, device="cpu"):
        floating = [normal(*shape, device=device).requires_grad_() for shape in self.shapes]
        return [*floating, *(torch.tensor(x, device=device) for x in self.constants)]

    def __call__(self, *arguments):
        results = self.function(*arguments)
        return results if isinstance(results, tuple) else (results,)


def _wkv4(w, u, k, v, aa, bb, pp, lengths):
    y, state = fastattn.wkv4(-abs(w), u, k, v, (aa, abs(bb), pp), lengths=lengths)
    return y, *state


def _wkv6(r, k, v, decay, u, state, lengths):
    return fastattn.wkv6(r, k, v, -abs(decay), u, state, lengths=lengths)


def _wkv7(r, k, v, decay, a, b, state, table):
    return fastattn.wkv7(r, k, v, -abs(decay), a / 8, b / 8, state, cu_seqlens=table)


def _delta_rule(q, k, v, decay, beta, state, lengths):
    return fastattn.delta_rule(
        q, k, v, -abs(decay), abs(beta) / 3, state, scale=0.5, normalize=True, lengths=lengths
    )


def _short_conv(x, weight, bias, state, table):
    return fastattn.short_conv(x, weight, bias, state, cu_seqlens=table)


def _ragged(table):
    return {"cu_seqlens_q": table, "cu_seqlens_k": table}


DROPOUT = {"dropout_p": 0.25, "seed": 2**63 + 5}
TOKENS, BLOCKS = (2, 16, 2, 8), (2, 2, 3, 8, 8)
ANGLES = [table.tolist() for table in angles(20, 3)]
TARGETS = ([[1, 2], [3, 1]], [5, 3], [2, 1])

# By the name of the operator.
CASES = {
    "attention": Case(
        lambda q, k, v, bias, sinks, lengths: fastattn.attention(
            q,
            k,
            v,
            bias=bias,
            sinks=sinks,
            seqlens_k=lengths,
            window=(5, 2),
            return_lse=True,
            **DROPOUT,
        ),
        [TOKENS, (2, 9, 1, 8), (2, 9, 1, 8), (1, 2, 16, 9), (2,)],
        ([9, 4],),
    ),
    "attention_merge": Case(fastattn.attention_merge, [TOKENS, (2, 2, 16)] * 2),
    "rotary": Case(
        lambda *given: fastattn.rotary(*given, interleaved=True),
        [TOKENS],
        (*ANGLES, [list(range(19, 3, -1))]),
    ),
    "softmax": Case(
        lambda x, bias, mask: fastattn.softmax(
            x, bias=bias, mask=mask, scale=0.5, return_probabilities=True, **DROPOUT
        ),
        [(2, 3, 4), (3, 4)],
        ([1, 0, -1, 1],),
    ),
    "attention_scores": Case(
        lambda q, k, table: fastattn.attention_scores(q, k, total_scores=40, **_ragged(table)),
        [(5, 2, 8)] * 2,
        ([0, 2, 5],),
    ),
    "attention_values": Case(fastattn.attention_values, [(2, 2, 5, 16), TOKENS]),
    "blocksparse_attention": Case(
        lambda q, k, v: blocksparse.attention(q, k, v, LAYOUT, return_lse=True, **DROPOUT),
        [TOKENS] * 3,
    ),
    "blocksparse_nt": Case(lambda a, b: blocksparse.nt(a, b, LAYOUT), [TOKENS] * 2),
    "blocksparse_nn": Case(lambda w, b: blocksparse.nn(w, b, LAYOUT), [BLOCKS, TOKENS]),
    "blocksparse_tn": Case(lambda w, b: blocksparse.tn(w, b, LAYOUT), [BLOCKS, TOKENS]),
    "blocksparse_softmax": Case(lambda x: blocksparse.softmax(x, LAYOUT, scale=2), [BLOCKS]),
    "rnnt_joint": Case(
        lambda *given: fastattn.rnnt_joint(
            *given, activation="tanh", packed=True, max_nodes=24, **DROPOUT
        ),
        [(2, 5, 8), (2, 3, 8)],
        ([5, 3], [3, 2]),
    ),
    "rnnt_loss": Case(lambda *given: fastattn.rnnt_loss(*given, blank=-1), [(2, 5, 3, 6)], TARGETS),
    "rnnt_joint_loss": Case(
        lambda *given: fastattn.rnnt_joint_loss(*given, blank=0, max_nodes=25, **DROPOUT),
        [(2, 5, 8), (2, 3, 8), (6, 8), (6,)],
        TARGETS,
    ),
    "tdt_loss": Case(
        lambda *given: fastattn.tdt_loss(*given, blank=-1, durations=(0, 1, 2), sigma=0.05),
        [(2, 5, 3, 9)],
        TARGETS,
    ),
    "tdt_joint_loss": Case(
        lambda *given: fastattn.tdt_joint_loss(*given, blank=0, durations=[1, 0, 3], **DROPOUT),
        [(2, 5, 8), (2, 3, 8), (9, 8), (9,)],
        TARGETS,
    ),
    "wkv4": Case(_wkv4, [(8,), (8,), (2, 5, 8), (2, 5, 8), (2, 8), (2, 8), (2, 8)], ([5, 2],)),
    "wkv6": Case(_wkv6, [(2, 5, 2, 8)] * 3 + [(2, 8), (2, 8), (2, 2, 8, 8)], ([5, 2],)),
    "wkv7": Case(_wkv7, [(7, 2, 8)] * 6 + [(2, 2, 8, 8)], ([0, 5, 7],)),
    "delta_rule": Case(
        _delta_rule,
        [(2, 5, 1, 8)] * 2 + [(2, 5, 2, 4), (2, 5, 2), (2, 5, 2), (2, 2, 4, 8)],
        ([5, 2],),
    ),
    "short_conv": Case(_short_conv, [(7, 8), (8, 4), (8,), (2, 3, 8)], ([0, 5, 7],)),
}


def with_gradients(function, arguments):
    """The results, and the gradients of a loss that depends on them all."""
    results = function(*arguments)
    loss = sum(result.float().sin().sum() for result in results)
    return (*results, *torch.autograd.grad(loss, [x for x in arguments if x.requires_grad]))

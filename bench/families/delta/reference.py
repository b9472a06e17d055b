"""One head of the normalised delta rule, and the convolution, for float64 tensors with autograd."""

import torch
from torch import Tensor
from torch.nn import functional

CHUNK = 64  # float64 holds the decay of a chunk, and its inverse, while ln d is above -11


def _chunks(x: Tensor) -> Tensor:
    """A token of zeros changes nothing."""
    return functional.pad(x, (0, 0, 0, -len(x) % CHUNK)).reshape(-1, CHUNK, x.shape[1])


def head(
    q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, beta: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    """y and the new state, from [T, K], [T, K], [T, V], [T] or [T, K], [T] and [V, K].

    The writes of a chunk solve one triangular system, so the loop has few steps.
    """
    tokens, size = q.shape
    q, k = (x / (x.square().sum(1, keepdim=True) + 1e-6).sqrt() for x in (q, k))
    q, k, v, log_decay, beta = (_chunks(x.reshape(tokens, -1)) for x in (q, k, v, log_decay, beta))
    decay = log_decay.cumsum(1).exp()  # from the chunk's start
    queries, readers, writers = q * decay / size**0.5, beta * k * decay, k / decay
    system, right = (readers @ writers.mT).tril(-1), torch.cat([beta * v, readers], 2)
    solved = torch.linalg.solve_triangular(system, right, upper=False, unitriangular=True)
    fresh, erased = solved.split([v.shape[2], size], 2)
    states, writes = [], []
    for new, old, keys, last in zip(fresh, erased, writers, decay[:, -1], strict=True):
        states.append(state)
        writes.append(new - old @ state.T)
        state = (state + writes[-1].T @ keys) * last
    y = queries @ torch.stack(states).mT + (queries @ writers.mT).tril() @ torch.stack(writes)
    return y.flatten(0, 1)[:tokens], state


def convolution(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """y after SiLU and the new state, from [B, T, C] and [C, W]."""
    tokens, width = x.shape[1], weight.shape[1]
    x = functional.pad(x, (0, 0, width - 1, 0))
    return functional.silu((x.unfold(1, width, 1) * weight).sum(3)), x[:, tokens:]

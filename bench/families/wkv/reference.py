"""One head of WKV-6 and WKV-7 in float64 NumPy, with backward written out to make it quick.

Streams are [T, N], and a state is [value, key].
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Named: TypeAlias = dict[str, Array]


def _scan(state: Array, decay: Array, k: Array, v: Array, a: Array, b: Array) -> Array:
    """[T + 1, N, N]: the state before each token, and after the last."""
    states = np.empty((len(k) + 1, *state.shape))
    states[0] = state
    columns, rows = np.stack([v, v], 1), np.stack([k, b], 1)
    for t in range(len(k)):
        columns[t, 1] = states[t] @ a[t]
        np.multiply(states[t], decay[t], out=states[t + 1])
        states[t + 1] += columns[t].T @ rows[t]
    return states


def _right(matrices: Array, vectors: Array) -> Array:
    return (matrices @ vectors[:, :, None])[:, :, 0]


def _left(vectors: Array, matrices: Array) -> Array:
    return (vectors[:, None] @ matrices)[:, 0]


def head(given: Named, dy: Array, state: Array) -> Named:
    """y, the final state and the streams' gradients. WKV-6 is given u, and WKV-7 a and b."""
    r, k, v, decay = given["r"], given["k"], given["v"], np.exp(given["log_decay"])
    a, b = (given.get(name, np.zeros_like(r)) for name in "ab")
    is_wkv6 = "u" in given
    states = _scan(state, decay, k, v, a, b)
    before = states[:-1]
    seen = before if is_wkv6 else states[1:]
    removed = _right(before, a)

    # `dstate` is the gradient of the state after token t. WKV-6's next token reads that state,
    # and WKV-7's own does.
    dstate = np.zeros_like(state)
    columns, rows = np.stack([v, removed], 1), np.stack([k, b], 1)
    dcolumns, drows, ddecay = np.empty_like(columns), np.empty_like(rows), np.empty_like(decay)
    reads, readers = np.stack([dy, dy], 1), np.stack([r, a], 1)
    if not is_wkv6:
        dstate += np.outer(dy[-1], r[-1])
        reads[:, 0], readers[:, 0] = np.roll(dy, 1, 0), np.roll(r, 1, 0)
    for t in reversed(range(len(r))):
        dcolumns[t], drows[t] = rows[t] @ dstate.T, columns[t] @ dstate
        ddecay[t] = np.einsum("ij,ij->j", dstate, before[t])
        reads[t, 1] = dcolumns[t, 1]
        dstate *= decay[t]
        dstate += reads[t].T @ readers[t]

    y, dr, dk, dv = _right(seen, r), _left(dy, seen), drows[:, 0], dcolumns[:, 0]
    results = {"state": states[-1].copy(), "dlog_decay": ddecay * decay}
    if is_wkv6:
        u = given["u"]
        bonus, dbonus = (r * u * k).sum(1, keepdims=True), (dy * v).sum(1, keepdims=True)
        y, dv = y + bonus * v, dv + bonus * dy
        dr, dk = dr + dbonus * u * k, dk + dbonus * u * r
    else:
        results |= {"da": _left(dcolumns[:, 1], before), "db": drows[:, 1]}
    return {"y": y, "dr": dr, "dk": dk, "dv": dv, **results}

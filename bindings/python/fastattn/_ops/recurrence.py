"""The recurrences of RWKV-5, 6 and 7, whose heads each keep a matrix."""

from dataclasses import dataclass
from typing import ClassVar

from .._arrays import Array, Arrays, eager
from .._arrays.function import REQUIRED, ROWS, Named, Spec
from .._runtime import abi
from .operation import Operation
from .stateful import BATCH, SERVING, InPlace, Stateful

_STREAMS = dict.fromkeys(("r", "k", "v", "log_decay"), ROWS)


@dataclass
class _Multihead(Stateful):
    family = "rwkv"
    axes: ClassVar = {"r": ("H", "N")}
    values, wide = "r", ("log_decay", "u")
    batched: ClassVar = dict.fromkeys((*_STREAMS, *"aby", "state", "state_out"), 4) | {"lengths": 1}

    def state_spec(self, arrays: Arrays, named: Named, batch: int) -> Spec:
        heads, size = named["r"].shape[-2:]
        return (batch, heads, size, size), abi.DTYPE_FLOAT32

    def repacked(self, arrays: Arrays, named: Named) -> Named:
        named = super().repacked(arrays, named)
        if named["r"].itemsize == 2 and named["log_decay"].itemsize == 4:
            named["log_decay"] = arrays.wide_rows(named["log_decay"])
        return named


@dataclass
class _Wkv6(_Multihead):
    name = "wkv6"
    inputs: ClassVar = {**_STREAMS, "u": REQUIRED, **BATCH}
    differentiable, inseparable, lowered = 6, 5, 5
    forward_operation = Operation("rwkv_wkv6_forward")
    backward_operation = Operation("rwkv_wkv6_backward")


@dataclass
class _Wkv7(_Multihead):
    name = "wkv7"
    inputs: ClassVar = {**_STREAMS, "a": ROWS, "b": ROWS, **BATCH}
    differentiable, inseparable, lowered = 7, 6, 6
    forward_operation = Operation("rwkv_wkv7_forward")
    backward_operation = Operation("rwkv_wkv7_backward")


@dataclass
class _Wkv6InPlace(InPlace, _Wkv6):
    name, title = "wkv6_in_place", "wkv6"
    inputs: ClassVar = {**_Wkv6.inputs, **SERVING}


@dataclass
class _Wkv7InPlace(InPlace, _Wkv7):
    name, title = "wkv7_in_place", "wkv7"
    inputs: ClassVar = {**_Wkv7.inputs, **SERVING}


def wkv6(
    r: Array,
    k: Array,
    v: Array,
    log_decay: Array,
    u: Array,
    state: Array | None = None,
    *,
    cu_seqlens: Array | None = None,
    lengths: Array | None = None,
    state_out: Array | None = None,
    slots: Array | None = None,
) -> tuple[Array, Array]:
    """The recurrence of RWKV-5 and RWKV-6, differentiable in its arrays and the state.

    For each token and head, with d = exp(log_decay):

        y = S @ r + v * sum(r * u * k);   then S = S * d + outer(v, k)

    Args:
        log_decay: r's shape, or [H, N] for RWKV-5; r's type or float32.
        u: [H, N]; r's type or float32.

    The other arguments and the results are those of `wkv7`.
    """
    given = (r, k, v, log_decay, u, state, cu_seqlens, lengths)
    if state_out is None and slots is None:
        return _Wkv6().evaluate(given)
    return _Wkv6InPlace().serve(given, state_out, slots)


def wkv7(
    r: Array,
    k: Array,
    v: Array,
    log_decay: Array,
    a: Array,
    b: Array,
    state: Array | None = None,
    *,
    cu_seqlens: Array | None = None,
    lengths: Array | None = None,
    state_out: Array | None = None,
    slots: Array | None = None,
) -> tuple[Array, Array]:
    """RWKV-7's recurrence, differentiable in its streams and the state.

    For each token and head, with d = exp(log_decay):

        S = S * d + outer(S @ a, b) + outer(v, k);   then y = S @ r

    Args:
        r, k, v, a, b: [B, T, H, N], or ragged [T, H, N]; float16, bfloat16 or float32; N <= 128.
        log_decay: r's shape; r's type or float32. From -inf to 0; a positive one is a fault.
        state: float32 [B, H, N, N], as [value, key]. None is a fresh state of zeros.
        cu_seqlens: ragged only, and required: int32 or int64 offsets [B + 1].
        lengths: padded only: [B]. Tokens past a length leave the state alone and give zeros.
        state_out: receives the new state, and may be `state`. For inference only.
        slots: [B]. `state` is a pool [S, H, N, N], whose row slots[b] is updated in place. A
            negative slot gives zeros. Sharing a row is a fault. For inference only.

    Returns:
        y, as r, and the new state or the pool.
    """
    given = (r, k, v, log_decay, a, b, state, cu_seqlens, lengths)
    if state_out is None and slots is None:
        return _Wkv7().evaluate(given)
    return _Wkv7InPlace().serve(given, state_out, slots)


@eager
def wkv6_backward(
    dy: Array,
    r: Array,
    k: Array,
    v: Array,
    log_decay: Array,
    u: Array,
    state: Array | None = None,
    *,
    dstate: Array | None = None,
    cu_seqlens: Array | None = None,
    lengths: Array | None = None,
) -> tuple[Array, ...]:
    """(dr, dk, dv, dlog_decay, du, the gradient of `state` or None) without autograd.

    dy and the optional dstate are the gradients of `wkv6`'s results; the rest are its arguments.
    """
    given = (r, k, v, log_decay, u, state, cu_seqlens, lengths)
    return _Wkv6().differentiate(given, dy, dstate)


@eager
def wkv7_backward(
    dy: Array,
    r: Array,
    k: Array,
    v: Array,
    log_decay: Array,
    a: Array,
    b: Array,
    state: Array | None = None,
    *,
    dstate: Array | None = None,
    cu_seqlens: Array | None = None,
    lengths: Array | None = None,
) -> tuple[Array, ...]:
    """(dr, dk, dv, dlog_decay, da, db, the gradient of `state` or None) without autograd.

    dy and the optional dstate are the gradients of `wkv7`'s results; the rest are its arguments.
    """
    given = (r, k, v, log_decay, a, b, state, cu_seqlens, lengths)
    return _Wkv7().differentiate(given, dy, dstate)

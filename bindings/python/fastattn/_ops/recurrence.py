"""The recurrences of RWKV-5, 6 and 7, whose heads each keep a matrix."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from .._arrays import Array, Arrays, Context, arrays_of, eager
from .._arrays.function import (
    INDICES,
    OPTIONAL,
    REQUIRED,
    ROWS,
    WRITTEN,
    Function,
    Inference,
    Named,
    Spec,
    refuse_gradients,
    spec_of,
)
from .._runtime import abi
from .._runtime.errors import ArgumentError
from .._runtime.handles import Handle
from .arguments import require_rank
from .operation import Operation

_STREAMS = dict.fromkeys(("r", "k", "v", "log_decay"), ROWS)
_BATCH = {"state": OPTIONAL, "offsets": INDICES, "lengths": INDICES}
_SERVING = {"slots": INDICES, "state_out": WRITTEN}

# In float32 these suit streams of every type, and keep a float32 gradient.
_WIDE = ("log_decay", "u")


@dataclass
class _Multihead(Function):
    outputs: ClassVar = {"y": ROWS, "state_out": OPTIONAL}
    labels: ClassVar = {"offsets": "cu_seqlens"}
    forward_operation: ClassVar[Operation]
    backward_operation: ClassVar[Operation]

    def autocast(self, arrays: Arrays, given: Sequence[Array]) -> Sequence[Array]:
        lowered = [
            array
            if name in _WIDE and getattr(array, "itemsize", 0) != 2
            else arrays.autocast(array)
            for name, array in [*zip(self.inputs, given, strict=True)][: self.lowered]
        ]
        return (*lowered, *given[self.lowered :])

    def check(self, arrays: Arrays, named: Named) -> None:
        r, offsets = named["r"], named["offsets"]
        if offsets is None:
            require_rank("r", r, [4], "[B, T, H, N], or else [T, H, N] with cu_seqlens")
            return
        require_rank("r", r, [3], "[T, H, N] with cu_seqlens")
        if offsets.ndim != 1 or offsets.shape[0] == 0:
            raise ArgumentError(f"cu_seqlens has shape {list(offsets.shape)}, but must be [B + 1]")

    def results(self, arrays: Arrays, named: Named, everything: bool) -> list[Spec]:
        r, offsets = named["r"], named["offsets"]
        batch = r.shape[0] if offsets is None else offsets.shape[0] - 1
        heads, size = r.shape[-2:]
        return [spec_of(arrays, r), ((batch, heads, size, size), abi.DTYPE_FLOAT32)]

    def repacked(self, arrays: Arrays, named: Named) -> Named:
        named = super().repacked(arrays, named)
        if named["r"].itemsize == 2 and named["log_decay"].itemsize == 4:
            named["log_decay"] = arrays.wide_rows(named["log_decay"])
        return named

    def _pack(self, context: Context, named: Named) -> tuple[Handle, ctypes.Structure]:
        plan = context.plan("rwkv", dtype=context.arrays.dtype(named["r"]))
        return plan, self.forward_operation.pack(context.arrays, named)

    def forward(self, context: Context, named: Named) -> None:
        self.forward_operation.run(context, *self._pack(context, named))

    def unused(self) -> Sequence[str]:
        return tuple(self.outputs)

    def backward(self, context: Context, named: Named) -> None:
        arrays, operation = context.arrays, self.backward_operation
        if "dy" not in named:
            named["dy"] = arrays.zeros(*spec_of(arrays, named["r"]))
        plan, forward = self._pack(context, named)
        args = operation.pack(arrays, named, forward=ctypes.addressof(forward))
        operation.run(context, plan, args)

    def evaluate(self, given: Sequence[Array]) -> tuple[Array, Array]:
        y, state = self(arrays_of("r", given[0]), given)
        return y, state


@dataclass
class _InPlace(Inference, _Multihead):
    """Writes the new state into the caller's array, where autograd cannot follow."""

    outputs: ClassVar = {"y": ROWS}

    def inference_only(self, named: Named) -> str:
        return "state_out" if named["slots"] is None else "slots"

    def results(self, arrays: Arrays, named: Named, everything: bool) -> list[Spec]:
        return [spec_of(arrays, named["r"])]

    def serve(
        self, given: Sequence[Array], state_out: Array | None, slots: Array | None
    ) -> tuple[Array, Array]:
        arrays = arrays_of("r", given[0])
        *streams, state, offsets, lengths = given
        if slots is not None:
            if state_out is not None or state is None:
                raise ArgumentError("with slots, state is the pool and state_out must be None")
            # Accepted here too, so that a refusal names the argument that the caller gave.
            refuse_gradients(arrays, {"state": arrays.output("state", state)}, "slots")
            state, state_out = None, state
        (y,) = self(arrays, (*streams, state, offsets, lengths, slots, state_out))
        return y, state_out


@dataclass
class _Wkv6(_Multihead):
    name = "wkv6"
    inputs: ClassVar = {**_STREAMS, "u": REQUIRED, **_BATCH}
    differentiable, inseparable, lowered = 6, 5, 5
    forward_operation = Operation("rwkv_wkv6_forward")
    backward_operation = Operation("rwkv_wkv6_backward")


@dataclass
class _Wkv7(_Multihead):
    name = "wkv7"
    inputs: ClassVar = {**_STREAMS, "a": ROWS, "b": ROWS, **_BATCH}
    differentiable, inseparable, lowered = 7, 6, 6
    forward_operation = Operation("rwkv_wkv7_forward")
    backward_operation = Operation("rwkv_wkv7_backward")


@dataclass
class _Wkv6InPlace(_InPlace, _Wkv6):
    name, title = "wkv6_in_place", "wkv6"
    inputs: ClassVar = {**_Wkv6.inputs, **_SERVING}


@dataclass
class _Wkv7InPlace(_InPlace, _Wkv7):
    name, title = "wkv7_in_place", "wkv7"
    inputs: ClassVar = {**_Wkv7.inputs, **_SERVING}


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
    return tuple(_Wkv6().gradients(arrays_of("r", r), given, (), (dy, dstate)))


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
    return tuple(_Wkv7().gradients(arrays_of("r", r), given, (), (dy, dstate)))

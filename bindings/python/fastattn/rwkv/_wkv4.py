"""RWKV-4's recurrence."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from .._arrays import Array, Arrays, Context, arrays_of, eager
from .._arrays.function import INDICES, OPTIONAL, REQUIRED, ROWS, Function, Named, Spec, spec_of
from .._ops.arguments import require_rank
from .._ops.operation import Operation
from .._runtime import abi
from .._runtime.handles import Handle
from ._call import WKV_STATE, Call, State, parts_of

_FORWARD = Operation("rwkv_wkv4_forward")
_BACKWARD = Operation("rwkv_wkv4_backward")


@eager
def wkv(
    w: Array,
    u: Array,
    k: Array,
    v: Array,
    state: Sequence[Array] | None = None,
    *,
    state_out: Sequence[Array] | None = None,
    lengths: Array | None = None,
    slots: Array | None = None,
    out: Array | None = None,
) -> tuple[Array, State]:
    """`fastattn.wkv4` for inference, with the keywords of `att`."""
    call = Call("k", k)
    require_rank("k", k, [3], "[B, T, C]")
    call.read(w=w, u=u, k=call.arrays.rows("k", k), v=call.arrays.rows("v", v))
    shapes = dict.fromkeys(WKV_STATE, (k.shape[0], k.shape[2]))
    new = call.state(shapes, state, state_out, lengths, slots)
    y = call.result("y", out, k.shape)
    call.run("wkv4_forward")
    return y, new


@dataclass
class _Recurrence(Function):
    name = "wkv4"
    inputs: ClassVar = {
        **dict.fromkeys("wu", REQUIRED),
        **dict.fromkeys("kv", ROWS),
        **dict.fromkeys(WKV_STATE, OPTIONAL),
        "lengths": INDICES,
    }
    outputs: ClassVar = {"y": ROWS, **{f"{name}_out": OPTIONAL for name in WKV_STATE}}
    differentiable = inseparable = 7
    batched: ClassVar = {
        **dict.fromkeys((*WKV_STATE, *outputs), 2),
        **{"k": 3, "v": 3, "y": 3, "lengths": 1},
    }

    def autocast(self, arrays: Arrays, given: Sequence[Array]) -> Sequence[Array]:
        w, u, k, v, *rest = given
        return (w, u, arrays.autocast(k), arrays.autocast(v), *rest)

    def check(self, arrays: Arrays, named: Named) -> None:
        require_rank("k", named["k"], [3], "[B, T, C]")

    def results(self, arrays: Arrays, named: Named, everything: bool) -> list[Spec]:
        k = named["k"]
        return [spec_of(arrays, k), *[((k.shape[0], k.shape[2]), abi.DTYPE_FLOAT32)] * 3]

    def _pack(self, context: Context, named: Named) -> tuple[Handle, ctypes.Structure]:
        plan = context.plan("rwkv", dtype=context.arrays.dtype(named["k"]))
        return plan, _FORWARD.pack(context.arrays, named)

    def forward(self, context: Context, named: Named) -> None:
        _FORWARD.run(context, *self._pack(context, named))

    def unused(self) -> Sequence[str]:
        return tuple(self.outputs)

    def backward(self, context: Context, named: Named) -> None:
        # The library needs dy, and either all or none of the state's gradients.
        names = [f"d{name}" for name in self.outputs]
        needed = names if any(name in named for name in names[1:]) else names[:1]
        for name, spec in zip(needed, self.results(context.arrays, named, True), strict=False):
            if name not in named:
                named[name] = context.arrays.zeros(*spec)
        plan, forward = self._pack(context, named)
        args = _BACKWARD.pack(context.arrays, named, forward=ctypes.addressof(forward))
        _BACKWARD.run(context, plan, args)


def _state_parts(arrays: Arrays, state: Sequence[Array] | None) -> State:
    parts = parts_of("state", state, WKV_STATE)
    return parts if state is None else tuple(map(arrays.accept, WKV_STATE, parts))


def wkv4(
    w: Array,
    u: Array,
    k: Array,
    v: Array,
    state: Sequence[Array] | None = None,
    *,
    lengths: Array | None = None,
) -> tuple[Array, State]:
    """RWKV-4's recurrence, differentiable in w, u, k, v and the state.

    Args:
        w, u: float32 [C]: -exp(time_decay) and time_first.
        k, v: [B, T, C]; float16, bfloat16 or float32.
        state: (aa, bb, pp), each float32 [B, C]. None is a fresh state, (0, 0, -1e30).
        lengths: int32 or int64 [B]. Tokens past a length leave the state alone and give zeros.

    Returns:
        y, as k, and the new (aa, bb, pp).
    """
    arrays = arrays_of("k", k)
    y, *new = _Recurrence()(arrays, (w, u, k, v, *_state_parts(arrays, state), lengths))
    return y, tuple(new)


@eager
def wkv4_backward(
    dy: Array,
    w: Array,
    u: Array,
    k: Array,
    v: Array,
    state: Sequence[Array] | None = None,
    *,
    dstate: Sequence[Array] | None = None,
    lengths: Array | None = None,
) -> tuple[Array, Array, Array, Array, State | None]:
    """(dw, du, dk, dv, the gradient of `state` if it is given) without autograd.

    dy and the optional dstate are the gradients of `wkv4`'s results; the rest are its arguments.
    """
    arrays = arrays_of("k", k)
    given = (w, u, k, v, *_state_parts(arrays, state), lengths)
    gradients = dy, *parts_of("dstate", dstate, WKV_STATE)
    dw, du, dk, dv, *dbefore = _Recurrence().gradients(arrays, given, (), gradients)
    return dw, du, dk, dv, None if state is None else tuple(dbefore)

"""RWKV-4's recurrence."""

from collections.abc import Sequence

from .. import _abi
from .._arguments import require_rank
from .._arrays import Array, arrays_of
from .._eager import eager
from .._handles import context_for
from ._call import WKV_STATE, Call, State, parts_of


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


class _Recurrence:
    """Inputs are w, u, k, v, the three parts of the state, and the lengths."""

    def __init__(self, k: Array) -> None:
        self.arrays = arrays_of("k", k)
        self._context = context_for(self.arrays)
        require_rank("k", k, [3], "[B, T, C]")

    def gather(
        self, streams: Sequence[Array], state: Sequence[Array] | None, lengths: Array | None
    ) -> tuple[Array, ...]:
        arrays = self.arrays
        inputs = [*map(arrays.accept, "wu", streams[:2]), *map(arrays.rows, "kv", streams[2:])]
        parts = parts_of("state", state, WKV_STATE)
        inputs += parts if state is None else map(arrays.accept, WKV_STATE, parts)
        return (*inputs, arrays.indices("lengths", lengths))

    def forward(self, inputs: Sequence[Array]) -> tuple[Array, ...]:
        w, u, k, v, *state, lengths = inputs
        y, new = wkv(w, u, k, v, None if state[0] is None else state, lengths=lengths)
        return y, *new

    def keep(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Sequence[Array]:
        return inputs

    def _or_zeros(self, gradient: Array | None, shape: Sequence[int], dtype: int) -> Array:
        if gradient is None:
            gradient = self.arrays.empty(shape, dtype)
            gradient[...] = 0
        return gradient

    def backward(
        self, kept: Sequence[Array], gradients: Sequence[Array], wanted: Sequence[bool] = ()
    ) -> Sequence[Array]:
        arrays, k, (dy, *dstate) = self.arrays, kept[2], gradients
        call, names = Call("k", k, self._context), (*"wukv", *WKV_STATE)
        call.read(**dict(zip((*names, "lengths"), kept, strict=True)))
        call.read(dy=arrays.rows("dy", self._or_zeros(dy, k.shape, call.dtype)))
        if any(part is not None for part in dstate):
            for name, part in zip(WKV_STATE, dstate, strict=True):
                filled = self._or_zeros(part, (k.shape[0], k.shape[2]), _abi.DTYPE_FLOAT32)
                call.read(**{f"d{name}_out": filled})
        results = [None if array is None else arrays.empty_like(array) for array in kept[:-1]]
        call.write(**{f"d{name}": result for name, result in zip(names, results, strict=True)})
        call.run("wkv4_backward")
        return results


@eager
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
    recurrence = _Recurrence(k)
    inputs, arrays = recurrence.gather((w, u, k, v), state, lengths), recurrence.arrays
    recorded = arrays.needs_gradient(*inputs)
    y, *new = arrays.apply(recurrence, inputs) if recorded else recurrence.forward(inputs)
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
    recurrence = _Recurrence(k)
    inputs = recurrence.gather((w, u, k, v), state, lengths)
    gradients = dy, *parts_of("dstate", dstate, WKV_STATE)
    dw, du, dk, dv, *dbefore = recurrence.backward(inputs, gradients)
    return dw, du, dk, dv, None if state is None else tuple(dbefore)

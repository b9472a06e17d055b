"""The two blocks of an RWKV-4 layer, and the head."""

from collections.abc import Sequence
from typing import NamedTuple

from .._arrays import Array, eager
from .._ops.arguments import require_rank, scale_fields
from .._runtime.errors import ArgumentError
from ._call import WKV_STATE, Call, Matrix, State

_MATRICES = ("key", "value", "receptance", "output")


class AttWeights(NamedTuple):
    """Vectors are [C], in float32 or x's type. Matrices are [in, out], floating or quantised."""

    ln_weight: Array
    ln_bias: Array
    k_mix: Array
    v_mix: Array
    r_mix: Array
    key: Matrix | Array
    value: Matrix | Array
    receptance: Matrix | Array
    output: Matrix | Array
    w: Array  # float32: -exp(time_decay)
    u: Array  # float32: time_first


class FfnWeights(NamedTuple):
    """As `AttWeights`. key is [C, F], value [F, C] and receptance [C, C]."""

    ln_weight: Array
    ln_bias: Array
    k_mix: Array
    r_mix: Array
    key: Matrix | Array
    value: Matrix | Array
    receptance: Matrix | Array


def _block(x: Array, weights: AttWeights | FfnWeights, kind: type) -> tuple[Call, int]:
    """A call with x and the weights in place, and the width of the keys."""
    call = Call("x", x)
    require_rank("x", x, [2, 3], "[B, C] or [B, T, C]")
    if not isinstance(weights, kind):
        raise ArgumentError(f"weights is of type {type(weights).__name__}, not {kind.__name__}")
    parts = weights._asdict()
    shapes = {name: call.matrix(name, parts.pop(name)) for name in _MATRICES if name in parts}
    call.read(x=x, **parts)
    return call, shapes["key"][1]


@eager
def att(
    x: Array,
    weights: AttWeights,
    state: Sequence[Array] | None = None,
    *,
    state_out: Sequence[Array] | None = None,
    lengths: Array | None = None,
    slots: Array | None = None,
    out: Array | None = None,
    z: Array | None = None,
) -> tuple[Array, State]:
    """The time-mixing block, with its LayerNorm and residual. Returns (out, the new state).

    Args:
        x: [B, T, C], or [B, C] for one token each; float16, bfloat16 or float32.
        state: (sx, aa, bb, pp), each [B, C]; sx has x's type, and the rest float32. None is fresh.
        state_out: where the new state goes. It may be `state`.
        lengths: int32 or int64 [B]. Tokens past a length leave the state alone and give zeros.
        slots: int32 or int64 [B]. `state` is then a pool [S, C], whose row slots[b] is updated in
            place. A negative slot touches nothing and gives zeros. Sharing a row is a fault.
        out: where the result goes. It may be x.
        z: receives LayerNorm(x).
    """
    call, width = _block(x, weights, AttWeights)
    shapes = {"sx": (len(x), x.shape[-1]), **dict.fromkeys(WKV_STATE, (len(x), width))}
    new = call.state(shapes, state, state_out, lengths, slots)
    out = call.result("out", out, x.shape)
    call.write(z=z)
    call.run("att_one" if x.ndim == 2 else "att_seq")
    return out, new


@eager
def ffn(
    x: Array,
    weights: FfnWeights,
    state: Array | None = None,
    *,
    state_out: Array | None = None,
    lengths: Array | None = None,
    slots: Array | None = None,
    scale: float | None = None,
    out: Array | None = None,
    z: Array | None = None,
) -> tuple[Array, Array]:
    """The channel-mixing block. As `att`, but the state is sx alone, and `scale` multiplies out."""
    call, _ = _block(x, weights, FfnWeights)
    before, after = (None if sx is None else [sx] for sx in (state, state_out))
    (new,) = call.state({"sx": (len(x), x.shape[-1])}, before, after, lengths, slots)
    out = call.result("out", out, x.shape)
    call.write(z=z)
    call.run("ffn_one" if x.ndim == 2 else "ffn_seq", **scale_fields(scale))
    return out, new


@eager
def head(
    x: Array, ln_weight: Array, ln_bias: Array, matrix: Matrix | Array, *, out: Array | None = None
) -> Array:
    """LayerNorm(x) @ matrix for x [B, C]. The logits go to `out` if given, which may be float32."""
    call = Call("x", x)
    require_rank("x", x, [2], "[B, C]")
    call.read(x=x, ln_weight=ln_weight, ln_bias=ln_bias)
    _, vocabulary = call.matrix("matrix", matrix)
    logits = call.result("logits", out, (len(x), vocabulary))
    call.run("head")
    return logits

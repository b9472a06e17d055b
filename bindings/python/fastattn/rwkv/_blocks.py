"""The two blocks of an RWKV-4 layer, and the head."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from .._arrays import Array
from .._arrays.base import exported
from .._arrays.function import Named
from .._ops.arguments import optional_real, require_rank, scale_fields
from ._call import WKV_STATE, Block, Call, Matrix, State, block_inputs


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


@dataclass
class _Att(Block):
    name, title = "rwkv_att", "rwkv.att"
    inputs: ClassVar = block_inputs(
        (*AttWeights._fields, "sx", *WKV_STATE, "lengths", "slots"),
        ("out", "z", "sx_out", "aa_out", "bb_out", "pp_out"),
    )


@dataclass
class _Ffn(Block):
    name, title = "rwkv_ffn", "rwkv.ffn"
    inputs: ClassVar = block_inputs(
        (*FfnWeights._fields, "sx", "lengths", "slots"), ("out", "z", "sx_out")
    )

    scale: float | None

    def numbers(self) -> dict[str, Any]:
        return scale_fields(self.scale)


@dataclass
class _Head(Block):
    name, title = "rwkv_head", "rwkv.head"
    inputs: ClassVar = block_inputs(("ln_weight", "ln_bias", "matrix"), ("logits",))

    def operation(self, named: Named) -> str:
        return "head"


def _block(x: Array, weights: AttWeights | FfnWeights, kind: type) -> tuple[Call, int]:
    """A call with x and the weights in place, and the width of the keys."""
    call = Call("x", x)
    require_rank("x", x, [2, 3], "[B, C] or [B, T, C]")
    call.read(x=x)
    return call, call.weights(weights, kind)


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
    shapes = {"sx": (x.shape[0], x.shape[-1]), **dict.fromkeys(WKV_STATE, (x.shape[0], width))}
    new = call.state(shapes, state, state_out, lengths, slots)
    out = call.result("out", out, x.shape)
    call.write(z=z)
    call.run_block(_Att())
    return exported(out), exported(new)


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
    (new,) = call.state({"sx": (x.shape[0], x.shape[-1])}, before, after, lengths, slots)
    out = call.result("out", out, x.shape)
    call.write(z=z)
    call.run_block(_Ffn(optional_real("scale", scale)))
    return exported(out), exported(new)


def head(
    x: Array, ln_weight: Array, ln_bias: Array, matrix: Matrix | Array, *, out: Array | None = None
) -> Array:
    """LayerNorm(x) @ matrix for x [B, C]. The logits go to `out` if given, which may be float32."""
    call = Call("x", x)
    require_rank("x", x, [2], "[B, C]")
    call.read(x=x, ln_weight=ln_weight, ln_bias=ln_bias)
    _, vocabulary = call.matrix("matrix", matrix)
    logits = call.result("logits", out, (x.shape[0], vocabulary))
    call.run_block(_Head())
    return exported(logits)

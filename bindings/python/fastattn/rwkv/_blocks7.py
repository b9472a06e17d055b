"""The two blocks of an RWKV-7 layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from .._arrays import Array
from .._arrays.base import exported
from .._ops.arguments import require_rank
from .._runtime.errors import ArgumentError
from ._call import Block, Call, Matrix, State, block_inputs

_BATCH = ("offsets", "lengths", "slots")


class Att7Weights(NamedTuple):
    """Vectors are float32 [C], or [A] for the inner width A = H * N, which is usually C.

    Matrices are [in, out], floating or quantised. The low-rank pairs are [C, R] and [R, A] of x's
    type, each with a rank of its own. The first layer has no v0, v1 and v2.
    """

    ln_weight: Array
    ln_bias: Array
    x_r: Array
    x_w: Array
    x_k: Array
    x_v: Array
    x_a: Array
    x_g: Array
    receptance: Matrix | Array
    key: Matrix | Array
    value: Matrix | Array
    output: Matrix | Array
    w0: Array
    w1: Array
    w2: Array
    a0: Array
    a1: Array
    a2: Array
    g1: Array
    g2: Array
    k_k: Array
    k_a: Array
    r_k: Array  # float32 [H, N], which gives the heads
    ln_x_weight: Array
    ln_x_bias: Array
    v0: Array | None = None
    v1: Array | None = None
    v2: Array | None = None


class Ffn7Weights(NamedTuple):
    """As `Att7Weights`. key is [C, F] and value [F, C]."""

    ln_weight: Array
    ln_bias: Array
    x_k: Array
    key: Matrix | Array
    value: Matrix | Array


@dataclass
class _Att7(Block):
    name, title = "rwkv_att7", "rwkv.att7"
    inputs: ClassVar = block_inputs(
        (*Att7Weights._fields, "v_first", "sx", "state", *_BATCH),
        ("out", "v_first_out", "sx_out", "state_out"),
    )


@dataclass
class _Ffn7(Block):
    name, title = "rwkv_ffn7", "rwkv.ffn7"
    inputs: ClassVar = block_inputs((*Ffn7Weights._fields, "sx", *_BATCH), ("out", "sx_out"))


def _batch(x: Array, cu_seqlens: Array | None) -> tuple[Call, int]:
    """A call with x and any offsets in place, and the count of sequences."""
    call = Call("x", x)
    offsets = call.arrays.indices("cu_seqlens", cu_seqlens)
    call.read(x=x, offsets=offsets)
    if offsets is None:
        require_rank("x", x, [2, 3], "[B, C] or [B, T, C]")
        return call, x.shape[0]
    require_rank("x", x, [2], "[T, C] with cu_seqlens")
    if offsets.ndim != 1 or offsets.shape[0] == 0:
        raise ArgumentError(f"cu_seqlens has shape {list(offsets.shape)}, but must be [B + 1]")
    return call, offsets.shape[0] - 1


def att7(
    x: Array,
    weights: Att7Weights,
    state: Sequence[Array] | None = None,
    v_first: Array | None = None,
    *,
    state_out: Sequence[Array] | None = None,
    cu_seqlens: Array | None = None,
    lengths: Array | None = None,
    slots: Array | None = None,
    out: Array | None = None,
) -> tuple[Array, State, Array]:
    """RWKV-7's time mixing, with its LayerNorm and residual. Returns (out, the new state, v_first).

    Args:
        x: [B, T, C], [B, C] for one token each, or ragged [T, C]; float16, bfloat16 or float32.
        state: (sx, S). sx is [B, C] of x's type, and S float32 [B, H, N, N]. None is fresh.
        v_first: what the first layer's call returned for these tokens; None in that layer.
        cu_seqlens: ragged only, and required: int32 or int64 offsets [B + 1].

    The other arguments are those of `att`.
    """
    call, batch = _batch(x, cu_seqlens)
    width = call.weights(weights, Att7Weights)
    heads = tuple(getattr(weights.r_k, "shape", ()))
    if len(heads) != 2:
        raise ArgumentError(f"r_k has rank {len(heads)}, but must be [H, N]")
    if (v_first is None) != (weights.v1 is None):
        raise ArgumentError(
            f"v_first is {'None' if v_first is None else 'given'}, but weights.v1 is not: "
            "the first layer has neither, and later ones have both"
        )
    shapes = {"sx": (batch, x.shape[-1]), "state": (batch, *heads, heads[1])}
    new = call.state(shapes, state, state_out, lengths, slots)
    out = call.result("out", out, x.shape)
    if v_first is None:
        v_first = call.result("v_first_out", None, (*x.shape[:-1], width))
    else:
        call.read(v_first=v_first)
    call.run_block(_Att7())
    return exported(out), exported(new), exported(v_first)


def ffn7(
    x: Array,
    weights: Ffn7Weights,
    state: Array | None = None,
    *,
    state_out: Array | None = None,
    cu_seqlens: Array | None = None,
    lengths: Array | None = None,
    slots: Array | None = None,
    out: Array | None = None,
) -> tuple[Array, Array]:
    """RWKV-7's channel mixing. As `att7`, but the state is sx alone, and there is no v_first."""
    call, batch = _batch(x, cu_seqlens)
    call.weights(weights, Ffn7Weights)
    before, after = (None if sx is None else [sx] for sx in (state, state_out))
    (new,) = call.state({"sx": (batch, x.shape[-1])}, before, after, lengths, slots)
    out = call.result("out", out, x.shape)
    call.run_block(_Ffn7())
    return exported(out), exported(new)

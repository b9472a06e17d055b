"""Fused block-sparse attention."""

import ctypes
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from .. import _abi
from .._arguments import (
    diagonal_code,
    draw_rng,
    pack_rng,
    real,
    refuse_lse_gradient,
    require_rank,
    require_seed,
    scale_fields,
)
from .._arrays import Array, Arrays, arrays_of
from .._eager import eager
from .._handles import Context, context_for
from ._layout import Layout, require_layout, run
from ._masks import accept_mask


class Numbers(NamedTuple):
    """A call's plain values."""

    scale: float | None
    causal: bool
    diagonal: int
    dropout_p: float
    seed: int
    offset: int


def _pack(
    arrays: Arrays, inputs: Sequence[Array], out: Array, lse: Array, numbers: Numbers
) -> ctypes.Structure:
    q, k, v, mask, seed, offset = inputs
    describe = arrays.describe
    return _abi.pack_blocksparse_attention_forward_args(
        q=describe(q),
        k=describe(k),
        v=describe(v),
        out=describe(out),
        lse=describe(lse),
        mask=describe(mask),
        causal=numbers.causal,
        diagonal=numbers.diagonal,
        dropout_p=numbers.dropout_p,
        rng=pack_rng(arrays, numbers.seed, numbers.offset, seed, offset),
        **scale_fields(numbers.scale),
    )


def forward(
    context: Context, layout: Layout, inputs: Sequence[Array], numbers: Numbers, with_lse: bool
) -> tuple[Array, Array]:
    """(out, lse) from the accepted arrays q, k, v, mask, seed and offset; the last may be None."""
    arrays, (q, k) = context.arrays, inputs[:2]
    batch, queries, heads, _ = q.shape
    out = arrays.empty_like(q)
    lse = arrays.empty((batch, heads, queries), _abi.DTYPE_FLOAT32) if with_lse else None
    run("attention_forward", context, layout, _pack(arrays, inputs, out, lse, numbers), k.shape[2])
    return out, lse


def backward(
    context: Context,
    layout: Layout,
    inputs: Sequence[Array],
    out: Array,
    lse: Array,
    dout: Array,
    numbers: Numbers,
) -> tuple[Array, Array, Array]:
    """(dq, dk, dv) from forward's arguments and results."""
    arrays, describe = context.arrays, context.arrays.describe
    dout, first = arrays.rows("dout", dout), _pack(arrays, inputs, out, lse, numbers)
    dq, dk, dv = map(arrays.empty_like, inputs[:3])
    args = _abi.pack_blocksparse_attention_backward_args(
        forward=ctypes.addressof(first),
        dout=describe(dout),
        dq=describe(dq),
        dk=describe(dk),
        dv=describe(dv),
    )
    run("attention_backward", context, layout, args, dk.shape[2])
    return dq, dk, dv


class _Attention(NamedTuple):
    context: Context
    layout: Layout
    numbers: Numbers

    def forward(self, inputs: Sequence[Array], with_lse: bool = True) -> tuple[Array, ...]:
        return forward(self.context, self.layout, inputs, self.numbers, with_lse)

    def keep(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Sequence[Array]:
        return (*inputs, *outputs)

    def backward(
        self, kept: Sequence[Array], gradients: Sequence[Array], wanted: Sequence[bool]
    ) -> Sequence[Array]:
        (*inputs, out, lse), (dout, dlse) = kept, gradients
        refuse_lse_gradient(dlse)
        return backward(self.context, self.layout, inputs, out, lse, dout, self.numbers)


def _gather(
    tensors: Sequence[Array],
    layout: Layout,
    *,
    scale: float | None = None,
    causal: bool = False,
    diagonal: str = "end",
    mask: Array | None = None,
    dropout_p: float = 0.0,
    seed: int | Array | None = None,
    offset: int | Array = 0,
) -> tuple[_Attention, list[Array]]:
    """Parts a call into its plain values and its arrays, converted as the library needs."""
    require_layout(layout)
    arrays, inputs = arrays_of("q", tensors[0]), []
    for name, tensor in zip("qkv", tensors, strict=True):
        inputs.append(arrays.rows(name, tensor))
        require_rank(name, tensor, (4,), "[B, tokens, heads, D]")
    scale, dropout_p = None if scale is None else real("scale", scale), real("dropout_p", dropout_p)
    key, counter = draw_rng(arrays, dropout_p, seed, offset)
    inputs += accept_mask(arrays, mask), key.array, counter.array
    numbers = Numbers(
        scale, bool(causal), diagonal_code(diagonal), dropout_p, key.value, counter.value
    )
    return _Attention(context_for(arrays), layout, numbers), inputs


@eager
def attention(
    q: Array,
    k: Array,
    v: Array,
    layout: Layout,
    *,
    scale: float | None = None,
    causal: bool = False,
    diagonal: Literal["end", "start"] = "end",
    mask: Array | None = None,
    dropout_p: float = 0.0,
    seed: int | Array | None = None,
    offset: int | Array = 0,
    return_lse: bool = False,
) -> Any:
    """`fastattn.attention` over the visible keys of the present blocks, without storing a score.

    With PyTorch the result is differentiable in q, k and v. A row with no such key gives zeros.

    Args:
        q: [B, Sq, H, D], where the layout has ceil(Sq / s) rows; D up to 256.
        k, v: [B, Sk, Hkv, D], where it has ceil(Sk / s) columns. Hkv divides H.
        scale: 1 / sqrt(D) if None.
        causal, diagonal: also hide a query's later keys within the present blocks.
        mask: a bit mask [1 or H, s, Z], as `pack_mask` and `prefix_mask` give.
        dropout_p, seed, offset: as for `fastattn.attention`, whose dropout mask this shares.
        return_lse: also return each row's log-sum-exp, float32 [B, H, Sq].

    Returns:
        out, shaped as q; or (out, lse).
    """
    call, inputs = _gather(
        (q, k, v),
        layout,
        scale=scale,
        causal=causal,
        diagonal=diagonal,
        mask=mask,
        dropout_p=dropout_p,
        seed=seed,
        offset=offset,
    )
    if call.context.arrays.needs_gradient(q, k, v):
        outputs = call.context.arrays.apply(call, inputs)
    else:
        outputs = call.forward(inputs, return_lse)
    return outputs if return_lse else outputs[0]


@eager
def attention_backward(
    dout: Array,
    q: Array,
    k: Array,
    v: Array,
    out: Array,
    lse: Array,
    layout: Layout,
    **options: Any,
) -> tuple[Array, Array, Array]:
    """(dq, dk, dv) without autograd, from the gradient of out.

    `out` and `lse` are what `attention` returned, and `options` are the keywords that it was
    given, less return_lse. With dropout, both calls need the same explicit seed.
    """
    require_seed(options.get("dropout_p", 0.0), options.get("seed"))
    call, inputs = _gather((q, k, v), layout, **options)
    arrays = call.context.arrays
    out, lse = arrays.rows("out", out), arrays.accept("lse", lse)
    return backward(call.context, layout, inputs, out, lse, dout, call.numbers)

"""Fused block-sparse attention."""

import ctypes
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

from .._arrays import Array, Arrays, Context, arrays_of, eager
from .._arrays.function import OPTIONAL, ROWS, Named, Spec, spec_of
from .._ops.arguments import require_rank
from .._ops.attention.dense import attention_results
from .._ops.attention.options import Causal, Deterministic, Diagonal, OptionTable, Scale
from .._ops.dropout import RNG_INPUTS, Random, draw, require_seed
from ._layout import Layout, Sparse, pack, require_layout, run


@dataclass
class _Attention(Sparse, Random):
    name = "blocksparse_attention"
    inputs: ClassVar = {**dict.fromkeys("qkv", ROWS), "mask": OPTIONAL, **RNG_INPUTS}
    outputs: ClassVar = {"out": ROWS, "lse": OPTIONAL}
    differentiable = inseparable = lowered = 3
    batched: ClassVar = {"q": 4, "k": 4, "v": 4, "out": 4, "lse": 3}

    scale: Scale
    causal: Causal
    diagonal: Diagonal
    deterministic: Deterministic = None

    def check(self, arrays: Arrays, named: Named) -> None:
        for name in "qkv":
            require_rank(name, named[name], (4,), "[B, tokens, heads, D]")

    def results(self, arrays: Arrays, named: Named, everything: bool) -> list[Spec]:
        return attention_results(arrays, named["q"], named["q"], everything)

    def _pack(self, arrays: Arrays, named: Named) -> ctypes.Structure:
        fields = _OPTIONS.fields(self) | self.dropout_fields(arrays, named)
        fields.update(causal=self.causal, diagonal=self.diagonal)
        return pack("attention_forward", arrays, named, **fields)

    def forward(self, context: Context, named: Named) -> None:
        args = self._pack(context.arrays, named)
        run("attention_forward", context, self.layout, args, named["k"].shape[2])

    def _launch_backward(self, context: Context, named: Named) -> None:
        forward = self._pack(context.arrays, named)
        chosen = self.deterministic
        deterministic = context.arrays.is_deterministic() if chosen is None else chosen
        fields = {"forward": ctypes.addressof(forward), "deterministic": deterministic}
        args = pack("attention_backward", context.arrays, named, **fields)
        run("attention_backward", context, self.layout, args, named["k"].shape[2])

    def _add_lse_gradient(self, context: Context, named: Named) -> None:
        """For PyTorch. The library takes no dlse here, but its part of dS is dlse * P, and both
        P k and P^T (dlse * q) come from attention with v = k and no dropout."""
        q, k, new = named["q"], named["k"], context.arrays.empty_like
        scale = q.shape[-1] ** -0.5 if self.scale is None else self.scale
        weights = scale * named["dlse"].transpose(1, 2)[..., None]
        plain = replace(self, dropout_p=0.0)
        other = named | {"v": k, "out": new(q), "lse": new(named["lse"])}
        plain.forward(context, other)
        other.update(dout=new(q).copy_(weights * q), dq=new(q), dk=new(k), dv=new(k))
        plain._launch_backward(context, other)
        named["dq"] += weights * other["out"]
        named["dk"] += other["dv"]

    def backward(self, context: Context, named: Named) -> None:
        if "dout" not in named:
            named["dout"] = context.arrays.zeros(*spec_of(context.arrays, named["out"]))
        self._launch_backward(context, named)
        if "dlse" in named:
            self._add_lse_gradient(context, named)


_OPTIONS = OptionTable(_Attention)


def _prepare(
    arrays: Arrays, layout: Layout, given: tuple[Array, ...], values: tuple[Any, ...]
) -> tuple[_Attention, tuple[Array, ...]]:
    """Parts a call into its function and its inputs."""
    require_layout(layout)
    seed, offset, dropout_p, *rest = values
    dropout, rng = draw(arrays, dropout_p, seed, offset)
    options = _OPTIONS.checked(rest)
    return _Attention(*dropout, layout.digest, *options, held=layout), (*given, *rng)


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
    deterministic: bool | None = None,
) -> Any:
    """`fastattn.attention` over the visible keys of the present blocks, without storing a score.

    With PyTorch out and lse are differentiable in q, k and v. A row with no such key gives zeros.

    Args:
        q: [B, Sq, H, D], where the layout has ceil(Sq / s) rows; D up to 256.
        k, v: [B, Sk, Hkv, D], where it has ceil(Sk / s) columns. Hkv divides H.
        scale: 1 / sqrt(D) if None.
        causal, diagonal: also hide a query's later keys within the present blocks.
        mask: a bit mask [1 or H, s, Z], as `pack_mask` and `prefix_mask` give.
        dropout_p, seed, offset: as for `fastattn.attention`, whose dropout mask this shares.
        return_lse: also return each row's log-sum-exp, float32 [B, H, Sq].
        deterministic: as for `fastattn.attention`.

    Returns:
        out, shaped as q; or (out, lse).
    """
    arrays = arrays_of("q", q)
    values = (seed, offset, dropout_p, scale, causal, diagonal, deterministic)
    function, inputs = _prepare(arrays, layout, (q, k, v, mask), values)
    outputs = function(arrays, inputs, return_lse)
    return (outputs[0], outputs[1]) if return_lse else outputs[0]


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
    arrays = arrays_of("q", q)
    optional, values = _OPTIONS.parted(attention, options)
    function, inputs = _prepare(arrays, layout, (q, k, v, *optional), values)
    dq, dk, dv = function.gradients(arrays, inputs, (out, lse), (dout,))
    return dq, dk, dv

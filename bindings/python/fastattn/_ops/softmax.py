"""Softmax with mask and dropout: the Python side of softmax.h."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from .._arrays import Array, Arrays, Context, arrays_of, eager
from .._arrays.function import INDICES, MASK, OPTIONAL, SCORES, Named, Spec, spec_of
from .._runtime import abi
from .._runtime.errors import ArgumentError
from .._runtime.handles import context_for
from .arguments import integer, real
from .dropout import RNG_INPUTS, Random, draw, require_seed
from .operation import Operation
from .staged import OFFSET_LABELS, run_stage

_DIRECTIONS = {name: Operation(f"softmax_{name}") for name in ("forward", "backward")}


@dataclass
class Softmax(Random):
    name = "softmax"
    inputs: ClassVar = {
        "x": SCORES,
        "bias": OPTIONAL,
        "mask": MASK,
        **dict.fromkeys(OFFSET_LABELS, INDICES),
        **RNG_INPUTS,
    }
    outputs: ClassVar = {"out": SCORES, "probabilities": SCORES}
    labels: ClassVar = OFFSET_LABELS
    differentiable = 2
    broadcasts = True

    scale: float
    causal: bool
    heads: int  # 0 unless ragged

    def check(self, arrays: Arrays, named: Named) -> None:
        if not (named["offsets_q"] is None) == (named["offsets_k"] is None) == (self.heads == 0):
            raise ArgumentError("ragged scores need all of cu_seqlens_q, cu_seqlens_k and heads")

    def results(self, arrays: Arrays, named: Named, everything: bool) -> list[Spec]:
        # Without dropout, out is the probabilities.
        return [spec_of(arrays, named["x"])] * (2 if everything and self.dropout_p != 0 else 1)

    def batch_ranks(self) -> Mapping[str, int]:
        if self.heads or self.dropout_p != 0:
            return {}
        return dict.fromkeys(("x", *self.outputs), 2 if self.causal else 1) | {"bias": 0, "mask": 0}

    def launch(self, direction: str, context: Context, named: Named, **changes: float) -> None:
        """Calls fastattn_softmax_<direction>. `changes` replace the scale or the rate."""
        arrays, operation = context.arrays, _DIRECTIONS[direction]
        scores = named["x" if direction == "forward" else "probabilities"]
        plan = context.plan("softmax", dtype=arrays.dtype(scores), causal=self.causal)
        fields = {"heads": self.heads, "has_scale": 1, "scale": self.scale}
        fields |= self.dropout_fields(arrays, named) | changes
        operation.run(context, plan, operation.pack(arrays, named, **fields))

    def forward(self, context: Context, named: Named) -> None:
        for name in ("bias", "mask"):
            if named[name] is not None:
                named[name] = context.arrays.with_rank(named[name], named["x"].ndim)
        self.launch("forward", context, named)

    def unused(self) -> Sequence[str]:
        return ("x", "bias", "mask", "out")[: 4 if self.dropout_p != 0 else 3]

    def _gradient(self, context: Context, named: Named, scale: float, dx: Array) -> None:
        """Fills dx. A gradient of the probabilities does not pass through dropout."""
        rates = {"dout": self.dropout_p, "dprobabilities": 0.0}
        for index, name in enumerate(name for name in rates if name in named):
            term = context.arrays.empty_like(dx) if index else dx
            tensors = named | {"dout": named[name], "dx": term}
            self.launch("backward", context, tensors, scale=scale, dropout_p=rates[name])
            if index:
                dx += term

    def backward(self, context: Context, named: Named) -> None:
        arrays, dx, dbias = context.arrays, named["dx"], named["dbias"]
        if named["probabilities"] is None:
            named["probabilities"] = named["out"]
        if dx is not None:
            self._gradient(context, named, self.scale, dx)
        if dbias is None:
            return
        # The bias is not scaled, and dx / scale would be lost to underflow or a scale of 0.
        if dx is None or self.scale != 1:
            dx = arrays.empty_like(named["probabilities"])
            self._gradient(context, named, 1.0, dx)
        dbias = arrays.with_rank(dbias, dx.ndim)
        if self.heads:
            dbias[...] = self._sum_per_key(context, named, dx, len(dbias))
        else:
            dbias[...] = arrays.sum_to(dx, dbias.shape)

    def _sum_per_key(self, context: Context, named: Named, terms: Array, keys: int) -> Array:
        """Sums ragged PyTorch scores over queries and heads, as the product terms^T * ones."""
        heads, offsets_q, offsets_k = self.heads, named["offsets_q"], named["offsets_k"]
        # The count of queries is on the device. Less those with no key, it is at most N / H.
        rows = offsets_q.new_zeros(offsets_q.shape)
        rows[1:] = (offsets_q.diff() * (offsets_k.diff() > 0)).cumsum(0)
        bound = min(len(terms) // heads, 2**29, 2**30 // heads - len(rows))  # staged.h's limits
        ones, sums = terms.new_ones(()).expand(bound, heads, 1), terms.new_empty(keys, heads, 1)
        tensors = {"probabilities": terms, "dout": ones, "dv": sums}
        tensors.update(offsets_q=rows, offsets_k=offsets_k)
        run_stage("values_backward", context, sums, tensors)
        return context.arrays.sum_to(sums, (keys, 1, 1)).reshape(keys)


def _prepare(
    arrays: Arrays,
    dropout: tuple[Any, Any, Any],
    scale: float = 1.0,
    causal: bool = False,
    heads: int | None = None,
) -> tuple[Softmax, tuple[Array, Array]]:
    """The function and its last inputs, where `dropout` is dropout_p, seed and offset."""
    numbers, rng = draw(arrays, *dropout)
    count = 0 if heads is None else integer("heads", heads, 1, 2**31 - 1)
    return Softmax(*numbers, real("scale", scale), bool(causal), count), rng


@eager
def _write(
    function: Softmax, given: Sequence[Array], out: Array, everything: bool
) -> Sequence[Array]:
    arrays = arrays_of("x", given[0])
    named = function.repacked(arrays, function.gather(arrays, given))
    if arrays.needs_gradient(named["x"], named["bias"], arrays.accept("out", out)):
        raise ArgumentError("out is given, but x, bias or out requires a gradient")
    extra = [arrays.empty(*spec) for spec in function.results(arrays, named, everything)[1:]]
    named.update(zip(function.outputs, (arrays.output("out", out), *extra), strict=False))
    function.forward(context_for(arrays), named)
    return out, *extra


def softmax(
    x: Array,
    *,
    scale: float = 1.0,
    mask: Array | None = None,
    bias: Array | None = None,
    causal: bool = False,
    dropout_p: float = 0.0,
    seed: int | Array | None = None,
    offset: int | Array = 0,
    cu_seqlens_q: Array | None = None,
    cu_seqlens_k: Array | None = None,
    heads: int | None = None,
    return_probabilities: bool = False,
    out: Array | None = None,
) -> Any:
    """dropout(softmax(scale * x + bias)) over the visible entries of the last axis.

    All arrays are of one kind and on one device. With PyTorch tensors the result is
    differentiable in x and bias. A row with no visible entry gives zeros.

    Args:
        x: [..., Lq, Lk], or ragged [N] as from `attention_scores`; float16, bfloat16 or float32.
        mask: booleans or integers, non-zero for visible. It broadcasts to x; if ragged, it is [Tk].
        bias: x's type or float32, shaped as a mask is.
        causal: row i sees the entries j <= i + Lk - Lq.
        dropout_p, seed, offset: as for `attention`, but the mask is not the same.
        cu_seqlens_q, cu_seqlens_k, heads: all three for ragged x: offsets [B + 1], and H.
        return_probabilities: also return the result before dropout, for `softmax_backward`.
        out: the array to write into, which may be x. It rules out autograd.

    Returns:
        out, shaped as x; or (out, probabilities), which without dropout are one array.
    """
    arrays = arrays_of("x", x)
    function, rng = _prepare(arrays, (dropout_p, seed, offset), scale, causal, heads)
    given = (x, bias, mask, cu_seqlens_q, cu_seqlens_k, *rng)
    if out is None:
        outputs = function(arrays, given, return_probabilities)
    else:
        outputs = _write(function, given, out, return_probabilities)
    return (outputs[0], outputs[-1]) if return_probabilities else outputs[0]


@eager
def softmax_backward(
    dout: Array,
    probabilities: Array,
    *,
    scale: float = 1.0,
    dropout_p: float = 0.0,
    seed: int | Array | None = None,
    offset: int | Array = 0,
    cu_seqlens_q: Array | None = None,
    cu_seqlens_k: Array | None = None,
    heads: int | None = None,
) -> Array:
    """dx without autograd, from the gradient of out and the `probabilities` of `softmax`.

    The keywords have the forward call's values. With dropout, both need the same explicit seed.
    A bias's gradient is the result for scale=1, summed over the axes that the bias broadcasts on.
    """
    arrays = arrays_of("probabilities", probabilities)
    require_seed(dropout_p, seed)
    function, rng = _prepare(arrays, (dropout_p, seed, offset), scale, heads=heads)
    # x is not read, and has the same shape and type.
    like = arrays.accept("probabilities", probabilities)
    given = (like, None, None, cu_seqlens_q, cu_seqlens_k, *rng)
    return function.gradients(arrays, given, (like, like), (dout,))[0]


@eager
def softmax_dropout_mask(
    x: Array, *, dropout_p: float, seed: int | Array, offset: int | Array = 0
) -> Array:
    """The dropout mask that `softmax` uses for x: booleans of its shape, True for kept.

    It depends only on an element's row-major index, so ragged x needs no offsets.
    """
    arrays = arrays_of("x", x)
    require_seed(dropout_p, seed)
    function, rng = _prepare(arrays, (dropout_p, seed, offset))
    named = function.repacked(arrays, function.gather(arrays, (x, None, None, None, None, *rng)))
    named["dropout_mask"] = arrays.empty(named["x"].shape, abi.DTYPE_BOOL)
    function.forward(context_for(arrays), named)
    return named["dropout_mask"]

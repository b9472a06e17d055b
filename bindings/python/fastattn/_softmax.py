"""Softmax with mask and dropout: the Python side of softmax.h."""

from collections.abc import Sequence
from typing import Any

from . import _abi
from ._arguments import draw_rng, integer, pack_rng, real, require_seed, scale_fields
from ._arrays import Array, arrays_of
from ._eager import eager
from ._errors import ArgumentError
from ._handles import context_for
from ._operation import Operation
from ._staged import Products

_DIRECTIONS = {
    name: (Operation(f"softmax_{name}"), getattr(_abi, f"pack_softmax_{name}_args"))
    for name in ("forward", "backward")
}


class Softmax:
    """The two entry points, for the type and device of a tensor of scores.

    As a differentiable operation its inputs are x, bias and mask, then the shared arrays.
    """

    def __init__(
        self,
        name: str,
        scores: Array,
        *,
        scale: float = 1.0,
        causal: bool = False,
        dropout_p: float = 0.0,
        heads: int | None = None,
    ) -> None:
        self.arrays = arrays = arrays_of(name, scores)
        dtype = arrays.dtype(arrays.accept(name, scores))
        self.numbers: dict[str, Any] = {
            "dropout_p": real("dropout_p", dropout_p),
            "heads": 0 if heads is None else integer("heads", heads, 1, 2**31 - 1),
            **scale_fields(real("scale", scale)),
        }
        self.context = context_for(arrays)
        self.plan = self.context.plan("softmax", dtype=dtype, causal=bool(causal))
        self.seed = self.offset = 0
        self.bias_shape: Sequence[int] = ()

    def shared(
        self, cu_seqlens_q: Array | None, cu_seqlens_k: Array | None, seed: Any, offset: Any = 0
    ) -> tuple[Array, ...]:
        """The arrays that both directions take, in the order that `run` does."""
        arrays = self.arrays
        if not (cu_seqlens_q is None) == (cu_seqlens_k is None) == (self.numbers["heads"] == 0):
            raise ArgumentError("ragged scores need all of cu_seqlens_q, cu_seqlens_k and heads")
        key, counter = draw_rng(arrays, self.numbers["dropout_p"], seed, offset)
        self.seed, self.offset = key.value, counter.value
        return (
            arrays.indices("cu_seqlens_q", cu_seqlens_q),
            arrays.indices("cu_seqlens_k", cu_seqlens_k),
            key.array,
            counter.array,
        )

    def run(
        self, direction: str, shared: Sequence[Array], tensors: dict[str, Array], **numbers: float
    ) -> None:
        """Calls fastattn_softmax_<direction> on accepted arrays, which go by their names in C."""
        operation, pack = _DIRECTIONS[direction]
        offsets_q, offsets_k, seed, offset = shared
        describe = self.arrays.describe
        args = pack(
            offsets_q=describe(offsets_q),
            offsets_k=describe(offsets_k),
            rng=pack_rng(self.arrays, self.seed, self.offset, seed, offset),
            **{name: describe(array) for name, array in tensors.items()},
            **self.numbers | numbers,
        )
        operation.run(self.context, self.plan, args)

    def forward(
        self, inputs: Sequence[Array], with_probabilities: bool = True, out: Array | None = None
    ) -> tuple[Array, ...]:
        """(Y, P) if dropout sets them apart and P is asked for, and otherwise (Y,)."""
        x, bias, mask, *shared = inputs
        outputs = {"out": self.arrays.empty_like(x) if out is None else out}
        if with_probabilities and self.numbers["dropout_p"] != 0:
            outputs["probabilities"] = self.arrays.empty_like(x)
        self.run("forward", shared, {"x": x, "bias": bias, "mask": mask, **outputs})
        self.bias_shape = () if bias is None else bias.shape
        return tuple(outputs.values())

    def keep(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Sequence[Array]:
        return (outputs[-1], *inputs[3:])

    def gradient(self, kept: Sequence[Array], dout: Array, **numbers: float) -> Array:
        probabilities, *shared = kept
        dout, dx = self.arrays.scores("dout", dout), self.arrays.empty_like(probabilities)
        tensors = {"probabilities": probabilities, "dout": dout, "dx": dx}
        self.run("backward", shared, tensors, **numbers)
        return dx

    def backward(
        self, kept: Sequence[Array], gradients: Sequence[Array], wanted: Sequence[bool]
    ) -> Sequence[Array]:
        def through(scale: float) -> Array:
            # A gradient of P does not pass through dropout.
            rates = (self.numbers["dropout_p"], 0.0)
            first, *rest = (
                self.gradient(kept, dout, scale=scale, dropout_p=rate)
                for dout, rate in zip(gradients, rates, strict=False)
                if dout is not None
            )
            return sum(rest, first)

        scale = self.numbers["scale"]
        dx = through(scale) if wanted[0] else None
        if not wanted[1]:
            return (dx,)
        # The bias is not scaled, and dx / scale would be lost to underflow or a scale of 0.
        terms = dx if dx is not None and scale == 1 else through(1.0)
        if self.numbers["heads"]:
            return dx, self._sum_per_key(terms, *kept[1:3])
        return dx, self.arrays.sum_to(terms, self.bias_shape)

    def _sum_per_key(self, terms: Array, offsets_q: Array, offsets_k: Array) -> Array:
        """Sums ragged PyTorch scores over queries and heads, as the product terms^T * ones."""
        heads, keys = self.numbers["heads"], self.bias_shape[0]
        # The count of queries is on the device. Less those with no key, it is at most N / H.
        rows = offsets_q.new_zeros(offsets_q.shape)
        rows[1:] = (offsets_q.diff() * (offsets_k.diff() > 0)).cumsum(0)
        bound = min(len(terms) // heads, 2**29, 2**30 // heads - len(rows))  # staged.h's limits
        ones, sums = terms.new_ones(()).expand(bound, heads, 1), terms.new_empty(keys, heads, 1)
        Products("bias", sums).run(
            "values_backward", (rows, offsets_k), probabilities=terms, dout=ones, dv=sums
        )
        return self.arrays.sum_to(sums, (keys, 1, 1)).reshape(keys)


def _with_rank(array: Array | None, rank: int) -> Array | None:
    if array is None or array.ndim >= rank:
        return array
    return array[(None,) * (rank - array.ndim)]


@eager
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
    call = Softmax("x", x, scale=scale, causal=causal, dropout_p=dropout_p, heads=heads)
    arrays = call.arrays
    x, mask = arrays.scores("x", x), arrays.mask("mask", mask)
    bias = None if bias is None else arrays.accept("bias", bias)
    shared = call.shared(cu_seqlens_q, cu_seqlens_k, seed, offset)
    inputs = (x, _with_rank(bias, x.ndim), _with_rank(mask, x.ndim), *shared)
    if out is not None:
        if arrays.needs_gradient(x, bias, arrays.accept("out", out)):
            raise ArgumentError("out is given, but x, bias or out requires a gradient")
        outputs = call.forward(inputs, return_probabilities, arrays.output("out", out))
    elif arrays.needs_gradient(x, bias):
        outputs = arrays.apply(call, inputs)
    else:
        outputs = call.forward(inputs, return_probabilities)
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
    call = Softmax("probabilities", probabilities, scale=scale, dropout_p=dropout_p, heads=heads)
    require_seed(dropout_p, seed)
    shared = call.shared(cu_seqlens_q, cu_seqlens_k, seed, offset)
    return call.gradient((call.arrays.scores("probabilities", probabilities), *shared), dout)


@eager
def softmax_dropout_mask(
    x: Array, *, dropout_p: float, seed: int | Array, offset: int | Array = 0
) -> Array:
    """The dropout mask that `softmax` uses for x: booleans of its shape, True for kept.

    It depends only on an element's row-major index, so ragged x needs no offsets.
    """
    call = Softmax("x", x, dropout_p=dropout_p)
    require_seed(dropout_p, seed)
    x = call.arrays.scores("x", x)
    kept = call.arrays.empty(x.shape, _abi.DTYPE_BOOL)
    call.run("forward", call.shared(None, None, seed, offset), {"x": x, "dropout_mask": kept})
    return kept

"""The three products, each of whose gradients is one of the three."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import _abi
from .._arguments import require_rank
from .._arrays import Array, arrays_of
from .._eager import eager
from .._handles import Context, context_for
from ._layout import Layout, require_layout, run

_DENSE = ((4,), "[B, tokens, H, D]")
_SPARSE = ((5,), "[B, H, Z, s, s]")


def product_forward(
    context: Context, layout: Layout, name: str, left: Array, b: Array, dtype: int
) -> Array:
    """The product `name` of accepted arrays, as a new array of `dtype`."""
    arrays, size = context.arrays, layout.block_size
    batch, _, heads, head_dim = b.shape
    if name == "nt":
        out = arrays.empty((batch, heads, layout.blocks, size, size), dtype)
        tensors = {"a": left, "b": b, "w": out}
    else:
        tokens = size * layout.array.shape[1 if name == "nn" else 2]
        out = arrays.empty((batch, tokens, heads, head_dim), dtype)
        tensors = {"w": left, "b": b, "c": out}
    fields = {key: arrays.describe(array) for key, array in tensors.items()}
    run(name, context, layout, getattr(_abi, f"pack_blocksparse_{name}_args")(**fields))
    return out


def product_backward(
    context: Context,
    layout: Layout,
    name: str,
    left: Array,
    b: Array,
    dout: Array,
    wanted: Sequence[bool],
) -> list[Array]:
    """The gradients of `left` and `b`, each in its own type, or None if it is not wanted."""
    dout = context.arrays.rows("dout", dout)
    recipes = {
        "nt": (("nn", dout, b), ("tn", dout, left)),
        "nn": (("nt", dout, b), ("tn", left, dout)),
        "tn": (("nt", b, dout), ("nn", left, dout)),
    }[name]
    return [
        product_forward(context, layout, *recipe, context.arrays.dtype(factor)) if flag else None
        for recipe, factor, flag in zip(recipes, (left, b), wanted, strict=True)
    ]


class _Product(NamedTuple):
    context: Context
    layout: Layout
    name: str
    dtype: int

    def forward(self, inputs: Sequence[Array]) -> tuple[Array, ...]:
        left, b = inputs
        return (product_forward(self.context, self.layout, self.name, left, b, self.dtype),)

    def keep(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Sequence[Array]:
        return inputs

    def backward(
        self, kept: Sequence[Array], gradients: Sequence[Array], wanted: Sequence[bool]
    ) -> Sequence[Array]:
        left, b = kept
        return product_backward(self.context, self.layout, self.name, left, b, gradients[0], wanted)


def _evaluate(name: str, left: Array, b: Array, layout: Layout, dtype: Any = None) -> Array:
    require_layout(layout)
    left_name, left_shape = ("a", _DENSE) if name == "nt" else ("w", _SPARSE)
    arrays = arrays_of(left_name, left)
    left, b = inputs = arrays.rows(left_name, left), arrays.rows("b", b)
    require_rank(left_name, left, *left_shape)
    require_rank("b", b, *_DENSE)
    product = _Product(context_for(arrays), layout, name, arrays.result_dtype(dtype, b))
    if arrays.needs_gradient(left, b):
        return arrays.apply(product, inputs)[0]
    return product.forward(inputs)[0]


@eager
def nt(a: Array, b: Array, layout: Layout, *, dtype: Any = None) -> Array:
    """a b^T on the present blocks, unscaled. With PyTorch it is differentiable.

    Args:
        a, b: [B, nq * s, H, D] and [B, nk * s, H, D], of one type.
        dtype: the result's type; theirs if None.

    Returns:
        [B, H, Z, s, s], with zeros in a head's unused blocks.
    """
    return _evaluate("nt", a, b, layout, dtype)


@eager
def nn(w: Array, b: Array, layout: Layout) -> Array:
    """w b, for sparse w and b [B, nk * s, H, D]. With PyTorch it is differentiable.

    Returns:
        [B, nq * s, H, D] of b's type, with zeros for an empty row of blocks.
    """
    return _evaluate("nn", w, b, layout)


@eager
def tn(w: Array, b: Array, layout: Layout) -> Array:
    """w^T b, for sparse w and b [B, nq * s, H, D]. With PyTorch it is differentiable.

    Returns:
        [B, nk * s, H, D] of b's type, with zeros for an empty column of blocks.
    """
    return _evaluate("tn", w, b, layout)

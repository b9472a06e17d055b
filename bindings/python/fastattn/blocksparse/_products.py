"""The three products, each of whose gradients is one of the three."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from .._arrays import Array, Arrays, Context, arrays_of
from .._arrays.function import ROWS, Named, Spec
from .._ops.arguments import require_rank
from ._layout import Layout, Sparse, pack, require_layout, run

# The two factors and the result, by their names in C. Only w is sparse.
_FIELDS = {"nt": "abw", "nn": "wbc", "tn": "wbc"}


@dataclass
class _Product(Sparse):
    differentiable = lowered = 2
    batched: ClassVar = {"a": 4, "b": 4, "c": 4, "w": 5}
    product: ClassVar[str]
    # For each factor, the product that is its gradient, and that product's factors.
    recipes: ClassVar[Sequence[tuple[str, str, str]]]

    def check(self, arrays: Arrays, named: Named) -> None:
        for name in self.inputs:
            rank, shape = (5, "[B, H, Z, s, s]") if name == "w" else (4, "[B, tokens, H, D]")
            require_rank(name, named[name], (rank,), shape)

    def results(self, arrays: Arrays, named: Named, everything: bool) -> list[Spec]:
        batch, _, heads, head_dim = named["b"].shape
        tokens = self.layout.block_size * self.layout.array.shape[1 if self.product == "nn" else 2]
        return [((batch, tokens, heads, head_dim), arrays.dtype(named["b"]))]

    def _multiply(self, context: Context, product: str, tensors: Sequence[Array]) -> None:
        named = dict(zip(_FIELDS[product], tensors, strict=True))
        run(product, context, self.layout, pack(product, context.arrays, named))

    def forward(self, context: Context, named: Named) -> None:
        self._multiply(context, self.product, [named[name] for name in _FIELDS[self.product]])

    def unused(self) -> Sequence[str]:
        return tuple(self.outputs)

    def backward(self, context: Context, named: Named) -> None:
        for name, (product, left, right) in zip(self.inputs, self.recipes, strict=True):
            if (gradient := named[f"d{name}"]) is not None:
                self._multiply(context, product, (named[left], named[right], gradient))


@dataclass
class _Nt(_Product):
    name, product = "blocksparse_nt", "nt"
    inputs: ClassVar = {"a": ROWS, "b": ROWS}
    outputs: ClassVar = {"w": ROWS}
    recipes = (("nn", "dw", "b"), ("tn", "dw", "a"))

    dtype: int  # 0: the factors'

    def results(self, arrays: Arrays, named: Named, everything: bool) -> list[Spec]:
        b, size = named["b"], self.layout.block_size
        shape = (b.shape[0], b.shape[2], self.layout.blocks, size, size)
        return [(shape, int(self.dtype) or arrays.dtype(b))]


@dataclass
class _Nn(_Product):
    name, product = "blocksparse_nn", "nn"
    inputs: ClassVar = {"w": ROWS, "b": ROWS}
    outputs: ClassVar = {"c": ROWS}
    recipes = (("nt", "dc", "b"), ("tn", "w", "dc"))


@dataclass
class _Tn(_Nn):
    name, product = "blocksparse_tn", "tn"
    recipes = (("nt", "b", "dc"), ("nn", "w", "dc"))


def nt(a: Array, b: Array, layout: Layout, *, dtype: Any = None) -> Array:
    """a b^T on the present blocks, unscaled. With PyTorch it is differentiable.

    Args:
        a, b: [B, nq * s, H, D] and [B, nk * s, H, D], of one type.
        dtype: the result's type; theirs if None.

    Returns:
        [B, H, Z, s, s], with zeros in a head's unused blocks.
    """
    require_layout(layout)
    arrays = arrays_of("a", a)
    return _Nt(layout.digest, arrays.dtype_code(dtype), held=layout)(arrays, (a, b))[0]


def nn(w: Array, b: Array, layout: Layout) -> Array:
    """w b, for sparse w and b [B, nk * s, H, D]. With PyTorch it is differentiable.

    Returns:
        [B, nq * s, H, D] of b's type, with zeros for an empty row of blocks.
    """
    require_layout(layout)
    return _Nn(layout.digest, held=layout)(arrays_of("w", w), (w, b))[0]


def tn(w: Array, b: Array, layout: Layout) -> Array:
    """w^T b, for sparse w and b [B, nq * s, H, D]. With PyTorch it is differentiable.

    Returns:
        [B, nk * s, H, D] of b's type, with zeros for an empty column of blocks.
    """
    require_layout(layout)
    return _Tn(layout.digest, held=layout)(arrays_of("w", w), (w, b))[0]

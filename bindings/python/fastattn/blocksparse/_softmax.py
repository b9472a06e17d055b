"""The softmax of a sparse array."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .. import _abi
from .._arguments import real
from .._arrays import Array, arrays_of
from .._eager import eager
from .._handles import Context, context_for
from ._layout import Layout, require_layout, run
from ._masks import accept_mask


def forward(
    context: Context, layout: Layout, x: Array, mask: Array | None, scale: float, dtype: int
) -> Array:
    """y as a new array of `dtype`, from accepted arrays."""
    y, describe = context.arrays.empty(x.shape, dtype), context.arrays.describe
    args = _abi.pack_blocksparse_softmax_forward_args(
        x=describe(x), y=describe(y), mask=describe(mask), has_scale=1, scale=scale
    )
    run("softmax_forward", context, layout, args)
    return y


def backward(
    context: Context, layout: Layout, y: Array, dy: Array, scale: float, dtype: int
) -> Array:
    """dx as a new array of `dtype`."""
    dy = context.arrays.rows("dy", dy)
    dx, describe = context.arrays.empty(y.shape, dtype), context.arrays.describe
    args = _abi.pack_blocksparse_softmax_backward_args(
        y=describe(y), dy=describe(dy), dx=describe(dx), has_scale=1, scale=scale
    )
    run("softmax_backward", context, layout, args)
    return dx


class _Softmax(NamedTuple):
    context: Context
    layout: Layout
    scale: float
    x_dtype: int
    y_dtype: int

    def forward(self, inputs: Sequence[Array]) -> tuple[Array, ...]:
        x, mask = inputs
        return (forward(self.context, self.layout, x, mask, self.scale, self.y_dtype),)

    def keep(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Sequence[Array]:
        return outputs

    def backward(
        self, kept: Sequence[Array], gradients: Sequence[Array], wanted: Sequence[bool]
    ) -> Sequence[Array]:
        y, dy = kept[0], gradients[0]
        return (backward(self.context, self.layout, y, dy, self.scale, self.x_dtype),)


@eager
def softmax(
    x: Array, layout: Layout, *, scale: float = 1.0, mask: Array | None = None, dtype: Any = None
) -> Array:
    """softmax(scale * x) over each query's present, visible keys, and 0 elsewhere.

    A row with no such key gives zeros. With PyTorch the result is differentiable.

    Args:
        x: [B, H, Z, s, s].
        mask: a bit mask [1 or H, s, Z], as `pack_mask` and `prefix_mask` give.
        dtype: the result's type; x's if None.
    """
    require_layout(layout)
    arrays = arrays_of("x", x)
    x, _ = inputs = arrays.rows("x", x), accept_mask(arrays, mask)
    dtypes = arrays.dtype(x), arrays.result_dtype(dtype, x)
    call = _Softmax(context_for(arrays), layout, real("scale", scale), *dtypes)
    return (arrays.apply(call, inputs) if arrays.needs_gradient(x) else call.forward(inputs))[0]


@eager
def softmax_backward(
    dy: Array, y: Array, layout: Layout, *, scale: float = 1.0, dtype: Any = None
) -> Array:
    """dx without autograd, from softmax's result y and its gradient, which have one type.

    `scale` is the forward call's, and `dtype` is the result's type; y's if None.
    """
    require_layout(layout)
    arrays = arrays_of("dy", dy)
    y = arrays.rows("y", y)
    code = arrays.result_dtype(dtype, y)
    return backward(context_for(arrays), layout, y, dy, real("scale", scale), code)

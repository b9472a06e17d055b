"""The softmax of a sparse array."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from .._arrays import Array, Arrays, Context, arrays_of, eager
from .._arrays.function import OPTIONAL, ROWS, Named, Spec
from .._ops.arguments import real
from .._runtime.handles import context_for
from ._layout import Layout, Sparse, pack, require_layout, run


@dataclass
class _Softmax(Sparse):
    name = "blocksparse_softmax"
    inputs: ClassVar = {"x": ROWS, "mask": OPTIONAL}
    outputs: ClassVar = {"y": ROWS}
    differentiable = 1
    batched: ClassVar = {"x": 5, "y": 5}

    scale: float
    dtype: int  # 0: x's

    def results(self, arrays: Arrays, named: Named, everything: bool) -> list[Spec]:
        return [(named["x"].shape, int(self.dtype) or arrays.dtype(named["x"]))]

    def _launch(self, name: str, context: Context, named: Named) -> None:
        args = pack(name, context.arrays, named, has_scale=1, scale=self.scale)
        run(name, context, self.layout, args)

    def forward(self, context: Context, named: Named) -> None:
        self._launch("softmax_forward", context, named)

    def unused(self) -> Sequence[str]:
        return "x", "mask"

    def backward(self, context: Context, named: Named) -> None:
        self._launch("softmax_backward", context, named)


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
    function = _Softmax(layout.digest, real("scale", scale), arrays.dtype_code(dtype), held=layout)
    return function(arrays, (x, mask))[0]


@eager
def softmax_backward(
    dy: Array, y: Array, layout: Layout, *, scale: float = 1.0, dtype: Any = None
) -> Array:
    """dx without autograd, from softmax's result y and its gradient, which have one type.

    `scale` is the forward call's, and `dtype` is the result's type; y's if None.
    """
    require_layout(layout)
    arrays = arrays_of("dy", dy)
    y = arrays.accept("y", y)
    function = _Softmax(layout.digest, real("scale", scale), 0, held=layout)
    dx = y.shape, arrays.dtype_code(dtype) or arrays.dtype(y)
    return function.run_backward(context_for(arrays), (None, None, y), (dy,), (dx,))[0]

"""Rotary position embeddings."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from ..._arrays import Array, Arrays, Context, arrays_of
from ..._arrays.function import (
    OPTIONAL,
    REQUIRED,
    Function,
    Named,
    Spec,
    spec_of,
    unsupported_gradient,
)
from ..._runtime.handles import Handle
from ..arguments import require_rank
from ..operation import Operation
from ..shortcut import NO_DROPOUT, Shortcuts
from .dense import attention_plan

_ROTARY = Operation("attention_rotary")


@dataclass
class _Rotary(Function):
    name = "rotary"
    inputs: ClassVar = {**dict.fromkeys(("x", "cos", "sin"), REQUIRED), "positions": OPTIONAL}
    outputs: ClassVar = {"out": REQUIRED}
    differentiable = inseparable = 1
    batched: ClassVar = {"x": 4, "positions": 2, "out": 4}

    interleaved: bool
    inverse: bool

    def check(self, arrays: Arrays, named: Named) -> None:
        require_rank("x", named["x"], (3, 4), "[B, S, H, D] or ragged [T, H, D]")
        for name in ("cos", "sin"):
            if arrays.needs_gradient(named[name]):
                raise unsupported_gradient(name)

    def results(self, arrays: Arrays, named: Named, everything: bool) -> list[Spec]:
        return [spec_of(arrays, named["x"])]

    def pack(self, context: Context, named: Named) -> tuple[Handle, ctypes.Structure]:
        flags = {"interleaved": self.interleaved, "inverse": self.inverse}
        plan = attention_plan(context, named["x"], None)
        return plan, _ROTARY.pack(context.arrays, named, **flags)

    def forward(self, context: Context, named: Named) -> None:
        _ROTARY.run(context, *self.pack(context, named))

    def unused(self) -> Sequence[str]:
        return "x", "out"

    def backward(self, context: Context, named: Named) -> None:
        gradients = {"x": named["dout"], "out": named["dx"]}
        replace(self, inverse=not self.inverse).forward(context, named | gradients)


def _prepare(
    arrays: Arrays, given: tuple[Array, ...], values: tuple[Any, ...]
) -> tuple[_Rotary, tuple[Array, ...]]:
    return _Rotary(bool(values[-2]), bool(values[-1])), given


_SHORTCUTS = Shortcuts(_ROTARY, _Rotary, _prepare)


def rotary(
    x: Array,
    cos: Array,
    sin: Array,
    positions: Array | None = None,
    *,
    interleaved: bool = False,
    inverse: bool = False,
    out: Array | None = None,
) -> Array:
    """Rotates the first R channels of each head, and copies the others. Differentiable in x.

    A pair (x1, x2) becomes (x1 * cos - x2 * sin, x1 * sin + x2 * cos).

    Args:
        x: [B, S, H, D], or ragged [T, H, D]; float16, bfloat16 or float32.
        cos, sin: [P, R / 2], with a row for each position; x's type or float32.
        positions: int32 or int64 [B, S], where B may be 1, or ragged [T]. In a padded batch None
            means each token's index. One outside 0 to P - 1 is a fault.
        interleaved: pairs channels 2c and 2c + 1, and not c and c + R / 2.
        inverse: negates sin. Applied to the gradient of the result, it gives that of x.
        out: receives the result, and may be x. For inference only.
    """
    arrays = arrays_of("x", x)
    # A shortcut's backward pass would take its shapes from x, which is not kept.
    call = _SHORTCUTS.call_in_full if arrays.needs_gradient(x) else _SHORTCUTS.call
    return call(arrays, (x, cos, sin, positions), (*NO_DROPOUT, interleaved, inverse), False, out)[
        0
    ]

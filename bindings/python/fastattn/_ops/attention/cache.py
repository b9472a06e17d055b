"""Writing to a paged cache."""

import ctypes
import math
import numbers
from dataclasses import dataclass
from typing import Any, ClassVar

from ..._arrays import Array, Arrays, Context, arrays_of
from ..._arrays.function import OPTIONAL, REQUIRED, WRITTEN, Inference, Named, Spec
from ..._runtime.errors import ArgumentError
from ..._runtime.handles import Handle
from ..arguments import require_rank
from ..operation import Operation
from ..shortcut import NO_DROPOUT, Shortcuts
from .dense import attention_plan

_APPEND = Operation("attention_cache_append")


def _scale(arrays: Arrays, name: str, given: Any) -> Array | None:
    if getattr(given, "ndim", None) == 0 and not isinstance(given, numbers.Real):
        return arrays.with_rank(arrays.accept(name, given), 1)
    if not isinstance(given, (float, int, numbers.Real)):
        return given
    if not 0 < (value := float(given)) < math.inf:
        raise ArgumentError(f"{name} is {given}, but must be positive and finite")
    return None if value == 1 else arrays.scalar(value)


def cache_scales(arrays: Arrays, k_scale: Any, v_scale: Any) -> tuple[Array | None, Array | None]:
    """A number, or an array without axes, becomes an array [1]."""
    return _scale(arrays, "k_scale", k_scale), _scale(arrays, "v_scale", v_scale)


@dataclass
class _Append(Inference):
    name = "cache_append"
    inputs: ClassVar = {
        "k": REQUIRED,
        "v": OPTIONAL,
        **dict.fromkeys(("k_cache", "v_cache"), WRITTEN),
        "slots": REQUIRED,
        **dict.fromkeys(("k_scale", "v_scale", "cos", "sin", "positions"), OPTIONAL),
    }
    outputs: ClassVar = {}

    interleaved: bool

    def check(self, arrays: Arrays, named: Named) -> None:
        require_rank("k", named["k"], (3,), "[T, Hkv, D]")
        if named["v"] is not None:
            require_rank("v", named["v"], (3,), "[T, Hkv, Dv]")
        if named["k_cache"] is None:
            raise ArgumentError("k_cache is None, but only v and v_cache may be")

    def results(self, arrays: Arrays, named: Named, everything: bool) -> list[Spec]:
        return []

    def pack(self, context: Context, named: Named) -> tuple[Handle, ctypes.Structure]:
        plan = attention_plan(context, named["k"], named["v"])
        return plan, _APPEND.pack(context.arrays, named, interleaved=self.interleaved)

    def forward(self, context: Context, named: Named) -> None:
        _APPEND.run(context, *self.pack(context, named))


def _prepare(
    arrays: Arrays, given: tuple[Array, ...], values: tuple[Any, ...]
) -> tuple[_Append, tuple[Array, ...]]:
    return _Append(bool(values[-1])), given


_SHORTCUTS = Shortcuts(_APPEND, _Append, _prepare)


def cache_append(
    k: Array,
    v: Array | None,
    k_cache: Array,
    v_cache: Array | None,
    slots: Array,
    *,
    k_scale: Array | float | None = None,
    v_scale: Array | float | None = None,
    cos: Array | None = None,
    sin: Array | None = None,
    positions: Array | None = None,
    interleaved: bool = False,
) -> None:
    """Writes token t of k and v to row slots[t] % page_size of page slots[t] // page_size.

    Args:
        k, v: [T, Hkv, D] and [T, Hkv, Dv]. For a latent cache, v and v_cache are None.
        k_cache, v_cache: [pages, page_size, Hkv, D or Dv], of k's type or float8_e4m3fn; changed
            in place.
        slots: int32 or int64 [T]. A negative slot is skipped. Of equal slots the last is written.
        k_scale, v_scale: divide what a float8 cache stores: float32 [1] or [Hkv], or a number.
        cos, sin, positions, interleaved: k is rotated as by `rotary`. Give all the arrays or none.
    """
    arrays = arrays_of("k", k)
    if k_scale is not None or v_scale is not None:
        k_scale, v_scale = cache_scales(arrays, k_scale, v_scale)
    given = (k, v, k_cache, v_cache, slots, k_scale, v_scale, cos, sin, positions)
    _SHORTCUTS.call(arrays, given, (*NO_DROPOUT, interleaved), False)

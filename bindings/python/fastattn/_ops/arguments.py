"""Checks numbers from the caller, so that none wraps or is cut short on its way into a struct."""

import numbers
import operator
from collections.abc import Sequence
from typing import Any

from .._arrays import Array
from .._runtime.errors import ArgumentError


def integer(name: str, value: Any, low: int = -(2**63), high: int = 2**63 - 1) -> int:
    try:
        # An int may be symbolic to torch.compile, and operator.index would fix its value.
        result = value if type(value) is int else operator.index(value)
    except TypeError:
        raise ArgumentError(f"{name} is {value!r}, but must be an integer") from None
    if not low <= result <= high:
        raise ArgumentError(f"{name} is {result}, outside {low} to {high}")
    return result


def real(name: str, value: Any) -> float:
    # A tensor is not taken for a number: that would wait for its device and drop its gradient.
    if not isinstance(value, (float, int, numbers.Real)):
        raise ArgumentError(f"{name} is {value!r}, but must be a number")
    return float(value)


def optional_real(name: str, value: Any) -> float | None:
    return None if value is None else real(name, value)


def probability(name: str, value: Any) -> float:
    result = real(name, value)
    if not 0 <= result <= 1:
        raise ArgumentError(f"{name} is {value}, but must be from 0 to 1")
    return result


def length_bound(name: str, value: Any) -> int:
    """None is no bound, which is 0 in C."""
    return 0 if value is None else integer(name, value)


def head_dim_of(tokens: Array) -> int:
    """Saturates, so that a plan still refuses a size too large for its int32 field."""
    return min(int(tokens.shape[-1]), 2**31 - 1)


def scale_fields(scale: Any) -> dict[str, Any]:
    """None leaves the operation's default."""
    return {} if scale is None else {"has_scale": 1, "scale": real("scale", scale)}


def require_rank(name: str, array: Array, ranks: Sequence[int], layout: str) -> None:
    if array.ndim not in ranks:
        raise ArgumentError(f"{name} has rank {array.ndim}, but must be {layout}")

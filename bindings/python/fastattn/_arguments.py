"""Checks numbers from the caller, so that none wraps or is cut short on its way into a struct."""

import numbers
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import _abi
from ._arrays import Array, Arrays
from ._errors import ArgumentError


def integer(name: str, value: Any, low: int = -(2**63), high: int = 2**63 - 1) -> int:
    try:
        result = operator.index(value)
    except TypeError:
        raise ArgumentError(f"{name} is {value!r}, but must be an integer") from None
    if not low <= result <= high:
        raise ArgumentError(f"{name} is {result}, outside {low} to {high}")
    return result


def real(name: str, value: Any) -> float:
    # A tensor is not taken for a number: that would wait for its device and drop its gradient.
    if not isinstance(value, (float, numbers.Real)):
        raise ArgumentError(f"{name} is {value!r}, but must be a number")
    return float(value)


def scale_fields(scale: Any) -> dict[str, Any]:
    """None leaves the operation's default."""
    return {} if scale is None else {"has_scale": 1, "scale": real("scale", scale)}


def diagonal_code(diagonal: Any) -> int:
    if diagonal not in ("end", "start"):
        raise ArgumentError(f"diagonal is {diagonal!r}, but must be 'end' or 'start'")
    return _abi.DIAGONAL_END if diagonal == "end" else _abi.DIAGONAL_START


def require_rank(name: str, array: Array, ranks: Sequence[int], layout: str) -> None:
    if array.ndim not in ranks:
        raise ArgumentError(f"{name} has rank {array.ndim}, but must be {layout}")


def refuse_lse_gradient(dlse: Array | None) -> None:
    if dlse is not None:
        raise ArgumentError("a gradient flows into lse, which is not supported: detach lse")


class Rng(NamedTuple):
    """A seed or an offset: a number, plus an int64 array that is read when the work runs."""

    value: int = 0
    array: Array | None = None


def rng_part(arrays: Arrays, name: str, given: Any) -> Rng:
    if isinstance(given, (int, numbers.Integral)):
        # A negative number selects the same stream as an int64 array that holds it.
        return Rng(integer(name, given, high=2**64 - 1) % 2**64)
    if isinstance(given, arrays.array_type):
        array = arrays.accept(name, given)
        if arrays.dtype(array) == _abi.DTYPE_INT64 and all(size == 1 for size in array.shape):
            return Rng(0, array)
    raise ArgumentError(f"{name} must be an integer, or a {arrays.kind} that holds one int64")


def draw_rng(arrays: Arrays, dropout_p: float, seed: Any, offset: Any) -> tuple[Rng, Rng]:
    """A call's seed and offset. With dropout, a seed of None comes from the framework."""
    if seed is not None:
        key = rng_part(arrays, "seed", seed)
    else:
        key = Rng(0, arrays.draw_seed() if dropout_p > 0 else None)
    return key, rng_part(arrays, "offset", offset)


def require_seed(dropout_p: float, seed: Any) -> None:
    """For a backward pass without autograd, which cannot know what forward drew."""
    if real("dropout_p", dropout_p) > 0 and seed is None:
        raise ArgumentError("seed is None, but with dropout it must be the forward call's seed")


def pack_rng(
    arrays: Arrays, seed: int, offset: int, seed_array: Array | None, offset_array: Array | None
) -> bytes:
    return _abi.pack_rng(
        seed=seed,
        offset=offset,
        seed_pointer=0 if seed_array is None else arrays.address(seed_array),
        offset_pointer=0 if offset_array is None else arrays.address(offset_array),
    )

"""A dropout mask's rate, seed and offset, on their way from the caller to a struct."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._arrays import Array, Arrays
from .._arrays.function import OPTIONAL, Function, Named
from .._runtime import abi
from .._runtime.errors import ArgumentError
from .arguments import integer, real

# The last inputs of a Random function. They are read when the work runs.
RNG_INPUTS = {"seed_array": OPTIONAL, "offset_array": OPTIONAL}


def _part(arrays: Arrays, name: str, given: Any) -> tuple[int, Array]:
    """A seed or an offset as a number, signed as an operator needs it, plus an optional array."""
    if isinstance(given, (int, numbers.Integral)):
        value = integer(name, given, high=2**64 - 1)
        return value - 2**64 if value >= 2**63 else value, None
    if isinstance(given, arrays.array_type):
        array = arrays.accept(name, given)
        if arrays.dtype(array) == abi.DTYPE_INT64 and all(size == 1 for size in array.shape):
            return 0, array
    raise ArgumentError(f"{name} must be an integer, or a {arrays.kind} that holds one int64")


def draw(
    arrays: Arrays, dropout_p: Any, seed: Any, offset: Any
) -> tuple[tuple[float, int, int], tuple[Array, Array]]:
    """Random's fields, and its inputs. With dropout, a seed of None comes from the framework."""
    rate = real("dropout_p", dropout_p)
    if seed is None:
        seed = arrays.draw_seed() if rate > 0 else 0
    key, key_array = _part(arrays, "seed", seed)
    counter, counter_array = _part(arrays, "offset", offset)
    return (rate, key, counter), (key_array, counter_array)


def require_seed(dropout_p: float, seed: Any) -> None:
    """For a backward pass without autograd, which cannot know what forward drew."""
    if real("dropout_p", dropout_p) > 0 and seed is None:
        raise ArgumentError("seed is None, but with dropout it must be the forward call's seed")


@dataclass
class Random(Function):
    """A function with dropout. Its seed is an argument, so that a recomputation repeats it."""

    dropout_p: float
    seed: int
    offset: int

    def batch_ranks(self) -> Mapping[str, int]:
        # The mask depends on a sequence's index in its batch.
        return self.batched if self.dropout_p == 0 else {}

    def dropout_fields(self, arrays: Arrays, named: Named) -> dict[str, Any]:
        seed, offset = named.get("seed_array"), named.get("offset_array")
        rng = abi.pack_rng(
            seed=self.seed % 2**64,
            offset=self.offset % 2**64,
            seed_pointer=0 if seed is None else arrays.address(seed),
            offset_pointer=0 if offset is None else arrays.address(offset),
        )
        return {"dropout_p": self.dropout_p, "rng": rng}

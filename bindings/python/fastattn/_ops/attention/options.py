"""Attention's options, each declared once.

An option that is an array is an entry of its Function's `inputs`. Any other is a field whose
annotation holds an `Option`. From those come its check, its place in the C struct and in the
operators' schemas, and the keywords of the functions that take `**options`. A public function only
names it in its signature and hands it on, in the order of declaration.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypeAlias, get_args

from ..._arrays import Array
from ..._arrays.function import Function
from ..._runtime import abi
from ..._runtime.errors import ArgumentError
from ..arguments import integer, length_bound, optional_real, real, scale_fields
from ..dropout import RNG_INPUTS

# They lead a call's values, and the bounds on the lengths follow, as Shortcuts needs.
_DROPOUT = ("seed", "offset", "dropout_p")


@dataclasses.dataclass(frozen=True)
class Option:
    # (name, the caller's value) -> a value that an operator can carry.
    check: Callable[[str, Any], Any]
    # That value -> fields of the argument struct, unless it is one field of the option's name.
    fields: Callable[[Any], dict[str, Any]] | None = None


def _flag(name: str, value: Any) -> bool:
    return bool(value)


def _optional_flag(name: str, value: Any) -> bool | None:
    return None if value is None else bool(value)


def _diagonal_code(name: str, value: Any) -> int:
    if value not in ("end", "start"):
        raise ArgumentError(f"{name} is {value!r}, but must be 'end' or 'start'")
    return abi.DIAGONAL_END if value == "end" else abi.DIAGONAL_START


def _window_sides(name: str, value: Any) -> list[int] | None:
    if value is None:
        return None
    if not isinstance(value, Sequence) or len(value) != 2:
        raise ArgumentError(f"{name} is {value!r}, but must be a pair (left, right)")
    return [integer("a side of window", side) for side in value]


def _window_fields(sides: Sequence[int]) -> dict[str, Any]:
    return {"has_window": 1, "window_left": sides[0], "window_right": sides[1]}


def _block_sizes(name: str, value: Any) -> list[int]:
    sizes = value if isinstance(value, Sequence) else (value, value)
    if len(sizes) != 2:
        raise ArgumentError(f"{name} is {value!r}, but must be a size or a pair (queries, keys)")
    return [integer(name, size, low=1) for size in sizes]


def _block_fields(sizes: Sequence[int]) -> dict[str, Any]:
    return {"block_size_q": sizes[0], "block_size_k": sizes[1]}


def _elsewhere(value: Any) -> dict[str, Any]:
    """For an option of the plan, or of the backward pass."""
    return {}


Scale: TypeAlias = Annotated[float | None, Option(optional_real, scale_fields)]
Flag: TypeAlias = Annotated[bool, Option(_flag)]
Causal: TypeAlias = Annotated[bool, Option(_flag, _elsewhere)]
Diagonal: TypeAlias = Annotated[int, Option(_diagonal_code, _elsewhere)]
BlockSize: TypeAlias = Annotated[Sequence[int] | None, Option(_block_sizes, _block_fields)]
Deterministic: TypeAlias = Annotated[bool | None, Option(_optional_flag, _elsewhere)]


@dataclasses.dataclass
class Options(Function):
    """Of dense and paged attention. A new one comes last in each, with a default, for operators."""

    max_seqlen_q: Annotated[int, Option(length_bound)]
    max_seqlen_k: Annotated[int, Option(length_bound)]
    scale: Scale
    causal: Causal
    diagonal: Diagonal
    window: Annotated[Sequence[int] | None, Option(_window_sides, _window_fields)]
    softcap: Annotated[float, Option(real)]


class OptionTable:
    """What follows from the options that a Function declares."""

    def __init__(self, kind: type[Function]) -> None:
        options = {
            field.name: note
            for field in dataclasses.fields(kind)
            for note in get_args(field.type)
            if isinstance(note, Option)
        }
        self._checks = [(name, option.check) for name, option in options.items()]
        self._fields = [(name, x.fields) for name, x in options.items() if x.fields != _elsewhere]
        self._arrays = [kind.labels.get(x, x) for x in kind.inputs if x not in RNG_INPUTS]
        self._values = [*_DROPOUT, *options]

    def checked(self, values: Sequence[Any]) -> list[Any]:
        """The function's fields, from a caller's values. The last may be left to their defaults."""
        return [check(name, x) for (name, check), x in zip(self._checks, values, strict=False)]

    def fields(self, function: Function) -> dict[str, Any]:
        """Of the argument struct. Zeros are left out, so a struct may lack an unused option."""
        result: dict[str, Any] = {}
        for name, fields in self._fields:
            value = getattr(function, name)
            if fields is None:
                if value:
                    result[name] = value
            elif value is not None:
                result.update(fields(value))
        return result

    def parted(
        self, public: Any, keywords: Mapping[str, Any]
    ) -> tuple[tuple[Array, ...], tuple[Any, ...]]:
        """The optional arrays and the values that the function `public` would hand on."""
        defaults = public.__kwdefaults__
        for name in keywords:
            if name not in defaults or name in ("return_lse", "out"):
                raise TypeError(f"got an unexpected keyword argument {name!r}")
        given = {**defaults, **keywords}
        arrays = [given[name] for name in self._arrays if name in given]
        return tuple(arrays), tuple([given[name] for name in self._values])

"""Finds the band and the documents in one of transformers' mask functions.

Such a function is a closure over (batch, head, query, key), and torch.compile cannot look inside a
closure. So it is called with symbols for the indices. They have only the operations that give a
Pattern, and any other raises.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


def _tighter(a: int | None, b: int | None) -> int | None:
    return a if b is None else b if a is None else min(a, b)


class _Symbol:
    # Python's defaults would let a function compare or test a symbol, and carry on.
    def __bool__(self) -> bool:
        raise TypeError("a symbol has no truth value")

    def __eq__(self, other: object) -> Any:
        raise TypeError("not a comparison of documents")


class Pattern(_Symbol):
    """Query i sees key j if i - left <= j <= i + right and documents[b, i] == documents[b, j].

    None stands for no condition.
    """

    def __init__(
        self,
        left: int | None = None,
        right: int | None = None,
        documents: torch.Tensor | None = None,
    ) -> None:
        self.left, self.right, self.documents = left, right, documents
        self.device = None

    def to(self, device: None) -> "Pattern":
        return self

    def __and__(self, other: "Pattern") -> "Pattern":
        if not isinstance(other, Pattern):
            raise TypeError("not a pattern")
        if self.documents is not None and other.documents is not None:
            raise TypeError("two sets of documents")
        documents = other.documents if self.documents is None else self.documents
        return Pattern(
            _tighter(self.left, other.left), _tighter(self.right, other.right), documents
        )


class _Lookup(_Symbol):
    """table[batch, index]."""

    def __init__(self, table: torch.Tensor, index: "_Linear") -> None:
        self.table, self.index = table, index

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, _Lookup) or other.table is not self.table:
            raise TypeError("not a comparison of documents")
        if sorted((self.index.terms, other.index.terms)) != [(0, 1, 0), (1, 0, 0)]:
            raise TypeError("not a comparison of the query's document and the key's")
        return Pattern(documents=self.table)


class _Batch(_Symbol):
    """The index of a sequence."""


class _OnlyLookups(TorchFunctionMode):
    """A mode, because torch.compile does not ask the members of an index tuple for overrides."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.Tensor.__getitem__ or not isinstance(args[1], tuple):
            raise TypeError("not a lookup")
        batch, index = args[1]
        if not isinstance(batch, _Batch) or not isinstance(index, _Linear):
            raise TypeError("not a lookup by batch and token")
        return _Lookup(args[0], index)


class _Linear(_Symbol):
    """query * i + key * j + constant."""

    def __init__(self, query: int, key: int, constant: int) -> None:
        self.terms = query, key, constant

    def new_ones(self, shape: tuple[()], dtype: torch.dtype) -> Pattern:
        return Pattern()

    def __sub__(self, other: "_Linear | int") -> "_Linear":
        if isinstance(other, int):
            other = _Linear(0, 0, other)
        if not isinstance(other, _Linear):
            raise TypeError("not an index or an integer")
        return _Linear(*(a - b for a, b in zip(self.terms, other.terms, strict=True)))

    def __abs__(self) -> "_Magnitude":
        return _Magnitude(self)

    def __ge__(self, other: "_Linear | int") -> Pattern:
        query, key, constant = (self - other).terms
        if query >= 0 and key >= 0 and constant >= 0:
            return Pattern()
        if (query, key) == (1, -1):
            return Pattern(right=constant)
        if (query, key) == (-1, 1):
            return Pattern(left=constant)
        raise TypeError("not a band")

    def __gt__(self, other: "_Linear | int") -> Pattern:
        return self - 1 >= other

    def __le__(self, other: "_Linear | int") -> Pattern:
        return _Linear(0, 0, 0) - (self - other) >= 0


class _Magnitude(_Symbol):
    def __init__(self, inner: _Linear) -> None:
        self.inner = inner

    def __le__(self, bound: int) -> Pattern:
        return (self.inner <= bound) & (self.inner >= -bound)


def find_pattern(function: Callable[..., Any]) -> Pattern | None:
    """None if the function is not a band around the diagonal, within documents or not."""
    with _OnlyLookups():
        try:
            pattern = function(_Batch(), _Symbol(), _Linear(1, 0, 0), _Linear(0, 1, 0))
        except Exception:
            # A fault of the function's own is raised again when it is called with tensors.
            pattern = None
    if not isinstance(pattern, Pattern):
        return None
    if any(side is not None and side < 0 for side in (pattern.left, pattern.right)):
        return None
    return pattern

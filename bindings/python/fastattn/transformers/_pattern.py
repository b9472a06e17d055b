"""Finds the band, the documents and the chunks in one of transformers' mask functions.

Such a function is a closure over (batch, head, query, key), and torch.compile cannot look inside a
closure. So it is called with symbols for the indices. They have only the operations that give a
Pattern, and any other raises.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.overrides import TorchFunctionMode

_T = TypeVar("_T")

_QUERY, _KEY = (1, 0, 0), (0, 1, 0)


def _tighter(a: int | None, b: int | None) -> int | None:
    return a if b is None else b if a is None else min(a, b)


def _sole(a: _T | None, b: _T | None) -> _T | None:
    if a is not None and b is not None and a is not b:
        raise TypeError("two tables")
    return b if a is None else a


class _Symbol:
    # Python's defaults would let a function compare or test a symbol, and carry on.
    def __bool__(self) -> bool:
        raise TypeError("a symbol has no truth value")

    def __eq__(self, other: object) -> Any:
        raise TypeError("not a comparison of documents")


class Chunks:
    """Token t of sequence b lies in chunk (t - origins[b]) // size."""

    def __init__(self, origins: torch.Tensor, size: int) -> None:
        self.origins, self.size = origins, size

    def numbers(self, batch: int, first: int | torch.Tensor, count: int) -> torch.Tensor:
        """[B, count], of the tokens from `first`."""
        tokens = torch.arange(count, device=self.origins.device) + first
        return (tokens - self.origins[:batch, None]) // self.size


class Pattern(_Symbol):
    """Query i sees key j if i - left <= j <= i + right and documents[b, i] == documents[b, j].

    None stands for no condition. With `positions`, the band holds positions[b, i] and
    positions[b, j] in place of i and j. With `chunks`, both also lie in the same chunk.
    """

    def __init__(
        self,
        left: int | None = None,
        right: int | None = None,
        documents: torch.Tensor | None = None,
        positions: torch.Tensor | None = None,
        chunks: Chunks | None = None,
    ) -> None:
        self.left, self.right = left, right
        self.documents, self.positions, self.chunks = documents, positions, chunks
        self.device = None

    def to(self, device: None) -> "Pattern":
        return self

    def __and__(self, other: "Pattern") -> "Pattern":
        if not isinstance(other, Pattern):
            raise TypeError("not a pattern")
        return Pattern(
            _tighter(self.left, other.left),
            _tighter(self.right, other.right),
            _sole(self.documents, other.documents),
            _sole(self.positions, other.positions),
            _sole(self.chunks, other.chunks),
        )


class _Batch(_Symbol):
    """The index of a sequence."""


class _Origin(_Symbol):
    """table[b]."""

    def __init__(self, table: torch.Tensor) -> None:
        self.table = table


class _Chunk(_Symbol):
    """(i - origins[b]) // size, or the same of j. The size is None before the division."""

    def __init__(self, terms: tuple[int, ...], origins: torch.Tensor, size: int | None) -> None:
        self.terms, self.origins, self.size = terms, origins, size

    def __floordiv__(self, size: int) -> "_Chunk":
        if self.size is not None or not isinstance(size, int) or size < 1:
            raise TypeError("not a division into chunks")
        return _Chunk(self.terms, self.origins, size)

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, _Chunk) or other.origins is not self.origins:
            raise TypeError("not a comparison of chunks")
        if self.size is None or other.size != self.size:
            raise TypeError("not chunks of one size")
        if sorted((self.terms, other.terms)) != [_KEY, _QUERY]:
            raise TypeError("not a comparison of the query's chunk and the key's")
        return Pattern(chunks=Chunks(self.origins, self.size))


class _OnlyLookups(TorchFunctionMode):
    """A mode, because torch.compile does not ask the members of an index tuple for overrides."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.Tensor.__getitem__ or not isinstance(args[1], (tuple, _Batch)):
            raise TypeError("not a lookup")
        if isinstance(args[1], _Batch):
            return _Origin(args[0])
        batch, index = args[1]
        if not isinstance(batch, _Batch) or not isinstance(index, _Linear):
            raise TypeError("not a lookup by batch and token")
        if index.table is not None or index.terms not in (_QUERY, _KEY):
            raise TypeError("not a lookup of the query or the key")
        return _Linear(*index.terms, args[0])


class _Linear(_Symbol):
    """query * i + key * j + constant, or the same of table[b, i] and table[b, j]."""

    def __init__(
        self, query: int, key: int, constant: int, table: torch.Tensor | None = None
    ) -> None:
        self.terms, self.table = (query, key, constant), table

    def new_ones(self, shape: tuple[()], dtype: torch.dtype) -> Pattern:
        return Pattern()

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, _Linear) or self.table is None or other.table is not self.table:
            raise TypeError("not a comparison of documents")
        if sorted((self.terms, other.terms)) != [_KEY, _QUERY]:
            raise TypeError("not a comparison of the query's document and the key's")
        return Pattern(documents=self.table)

    def __sub__(self, other: "_Linear | _Origin | int") -> Any:
        if isinstance(other, _Origin) and self.table is None:
            return _Chunk(self.terms, other.table, None)
        if isinstance(other, int):
            other = _Linear(0, 0, other, self.table)
        if not isinstance(other, _Linear) or other.table is not self.table:
            raise TypeError("not an integer, or an index of the same kind")
        query, key, constant = (a - b for a, b in zip(self.terms, other.terms, strict=True))
        return _Linear(query, key, constant, self.table)

    def __abs__(self) -> "_Magnitude":
        return _Magnitude(self)

    def __ge__(self, other: "_Linear | int") -> Pattern:
        difference = self - other
        if not isinstance(difference, _Linear):
            raise TypeError("not a band")
        query, key, constant = difference.terms
        if query >= 0 and key >= 0 and constant >= 0:
            return Pattern(positions=self.table)
        if (query, key) == (1, -1):
            return Pattern(right=constant, positions=self.table)
        if (query, key) == (-1, 1):
            return Pattern(left=constant, positions=self.table)
        raise TypeError("not a band")

    def __gt__(self, other: "_Linear | int") -> Pattern:
        lowered: _Linear = self - 1
        return lowered >= other

    def __le__(self, other: "_Linear | int") -> Pattern:
        negated: _Linear = _Linear(0, 0, 0, self.table) - (self - other)
        return negated >= 0


class _Magnitude(_Symbol):
    def __init__(self, inner: _Linear) -> None:
        self.inner = inner

    def __le__(self, bound: int) -> Pattern:
        return (self.inner <= bound) & (self.inner >= -bound)


def find_pattern(function: Callable[..., Any]) -> Pattern | None:
    """None unless the function is a band around the diagonal, perhaps within runs of tokens."""
    with _OnlyLookups():
        try:
            pattern = function(_Batch(), _Symbol(), _Linear(*_QUERY), _Linear(*_KEY))
        except Exception:
            # A fault of the function's own is raised again when it is called with tensors.
            pattern = None
    if not isinstance(pattern, Pattern):
        return None
    if any(side is not None and side < 0 for side in (pattern.left, pattern.right)):
        return None
    if pattern.chunks is not None:
        origins = pattern.chunks.origins
        if origins.ndim != 1 or origins.is_floating_point():
            return None
    # transformers starts a document wherever its position_ids do not rise by one. So within
    # documents, and only there, a band of positions is the same band of indices.
    if pattern.positions is not None and pattern.documents is None:
        return None
    return pattern

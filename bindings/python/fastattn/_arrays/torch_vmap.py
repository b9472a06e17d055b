"""An operator's call under torch.vmap, which gives what a call for each sample would.

Where it can, it joins the samples' batches into one, and so makes one call. Parameters that differ
by sample, their gradients, offsets and dropout's mask have no such form, and take a call each.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import torch

from .._runtime.errors import ArgumentError
from .base import Array
from .function import Function

# An operator's arguments, by name.
Given: TypeAlias = dict[str, Any]
Call: TypeAlias = Callable[[Given], Sequence[Array]]
Shapes: TypeAlias = Mapping[str, Sequence[int]]


def samples_first(x: torch.Tensor, axis: int | None, count: int) -> torch.Tensor:
    """A view with an entry for each sample. `axis` is None if they all share x."""
    return x.expand(count, *x.shape) if axis is None else x.movedim(axis, 0)


class Samples:
    """The arguments of `count` calls. `axes` has the axis of the samples in each that is mapped."""

    def __init__(
        self, count: int, names: Sequence[str], arguments: Sequence[Any], axes: Sequence[Any]
    ) -> None:
        self.count = count
        self.given: Given = dict(zip(names, arguments, strict=False))
        self.mapped = {
            name: samples_first(self.given[name], axis, count)
            for name, axis in zip(names, axes, strict=False)
            if isinstance(axis, int)
        }

    def in_turn(self, call: Call, allocate: Call) -> list[Array]:
        """The stacked results of a call for each sample. `allocate` gives just their shapes."""
        if self.count == 0:
            sample = {name: x.new_empty(x.shape[1:]) for name, x in self.mapped.items()}
            return [x.new_empty(0, *x.shape) for x in allocate(self.given | sample)]
        samples = zip(*[x.unbind() for x in self.mapped.values()], strict=True)
        results = [call(self.given | dict(zip(self.mapped, x, strict=True))) for x in samples]
        return [torch.stack(parts) for parts in zip(*results, strict=True)]

    def at_once(
        self,
        function: Function,
        lead: str,
        wanted: Shapes,
        call: Callable[[Given, Shapes], Sequence[Array]],
    ) -> list[Array] | None:
        """As `in_turn` by one call, or None. The array `lead` has a sample's whole batch.

        A backward pass has the shapes of its results in `wanted`, by the names of their inputs.
        """
        ranks, first = dict(function.batch_ranks()), self._shape(lead)
        ranks |= {f"d{name}": ranks[name] for name in function.outputs if name in ranks}
        if lead not in ranks or len(first) < ranks[lead]:
            return None
        batch = 1 if function.broadcasts else first[0]

        def joined(name: str, shape: Sequence[int]) -> list[int] | None:
            """The array's shape for all samples, if its own has the whole batch."""
            if name not in ranks or len(shape) < ranks[name]:
                return None
            if function.broadcasts:
                missing = len(first) - len(shape)
                return [self.count, *[1] * missing, *shape] if missing >= 0 else None
            return [self.count * batch, *shape[1:]] if shape[0] == batch else None

        shapes = {name: joined(name, shape) or [] for name, shape in wanted.items()}
        if not all(shapes.values()):
            return None
        arrays = {}
        for name in (name for name, x in self.given.items() if isinstance(x, torch.Tensor)):
            shape = self._shape(name)
            if target := joined(name, shape):
                arrays[name] = target
            elif name in self.mapped or (name in ranks and not _is_shared(shape, ranks[name])):
                return None
        given = self.given | {name: self._all(name).reshape(x) for name, x in arrays.items()}
        try:
            results = call(given, shapes)
        except ArgumentError:
            # A sample alone may be within the limits. If not, its refusal has the caller's shapes.
            return None
        if wanted:
            return [x.view(self.count, *y) for x, y in zip(results, wanted.values(), strict=True)]
        return [x if function.broadcasts else x.unflatten(0, (self.count, batch)) for x in results]

    def _shape(self, name: str) -> Sequence[int]:
        """In one sample."""
        shape: Sequence[int] = self.given[name].shape
        return self.mapped[name].shape[1:] if name in self.mapped else shape

    def _all(self, name: str) -> torch.Tensor:
        if name in self.mapped:
            return self.mapped[name]
        return samples_first(self.given[name], None, self.count)


def _is_shared(shape: Sequence[int], rank: int) -> bool:
    """Whether an array that may have a batch has instead one entry for every sequence."""
    return rank > 0 and (len(shape) < rank or shape[0] == 1)

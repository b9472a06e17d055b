"""What the loss shares with the fused loss."""

import abc
import ctypes
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from .. import _abi
from .._arguments import integer, real
from .._arrays import Array, Arrays
from .._errors import ArgumentError
from .._handles import Handle, context_for
from .._operation import Operation, realigned
from .joint import node_bound

Reduction: TypeAlias = Literal["none", "sum", "mean"]


class CostsCall(abc.ABC):
    """A call whose outputs are the costs and the buffer that backward reads.

    Its last three inputs are the targets and the two arrays of lengths.
    """

    forward_operation: Operation
    plan: Handle

    def __init__(
        self,
        arrays: Arrays,
        classes: int,
        blank: int,
        max_nodes: int | None,
        fastemit: float,
        clamp: float | None,
    ) -> None:
        self.arrays, self.context = arrays, context_for(arrays)
        blank = integer("blank", blank)
        if not -classes <= blank < classes:
            raise ArgumentError(f"blank is {blank}, but there are {classes} classes")
        self._numbers = {"blank": blank % classes, "max_nodes": node_bound(max_nodes)}
        # Checked here too, so that the error does not wait for the backward pass.
        self._fastemit = real("fastemit", fastemit)
        if not 0 <= self._fastemit < float("inf"):
            raise ArgumentError(f"fastemit is {fastemit}, but must be finite and at least 0")
        self._clamp = 0.0 if clamp is None else max(real("clamp", clamp), 0.0)
        if not self._clamp < float("inf"):
            raise ArgumentError(f"clamp is {clamp}, but must be finite, or None")

    def gather_targets(
        self, targets: Array, frames_name: str, frame_lengths: Array, target_lengths: Array
    ) -> tuple[Array, ...]:
        given = {"targets": targets, frames_name: frame_lengths, "target_lengths": target_lengths}
        arrays = self.arrays
        results = tuple(arrays.indices(name, arrays.accept(name, x)) for name, x in given.items())
        if targets.ndim != 2:
            raise ArgumentError(f"targets has rank {targets.ndim}, but must be [B, U]")
        return results

    @abc.abstractmethod
    def pack(self, inputs: Sequence[Array], **fields: Any) -> ctypes.Structure:
        """The forward arguments, given the fields that both kinds have."""

    @abc.abstractmethod
    def backward(
        self, kept: Sequence[Array], gradients: Sequence[Array], wanted: Sequence[bool]
    ) -> Sequence[Array]: ...

    def _pack(self, inputs: Sequence[Array], **fields: Any) -> ctypes.Structure:
        labels, frames, lengths = map(self.arrays.describe, inputs[-3:])
        fields.update(self._numbers, labels=labels, frame_lengths=frames, label_lengths=lengths)
        return self.pack(inputs, **fields)

    def forward(self, inputs: Sequence[Array], saving: bool = True) -> tuple[Array, ...]:
        costs = self.arrays.empty(inputs[-3].shape[:1], _abi.DTYPE_FLOAT32)
        args = self._pack(inputs, costs=self.arrays.describe(costs))
        operation = self.forward_operation
        saved = operation.attach_saved(self.context, self.plan, args) if saving else None
        operation.run(self.context, self.plan, args)
        return costs, saved

    def keep(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Sequence[Array]:
        return (*inputs, outputs[1])

    def run_backward(
        self,
        operation: Operation,
        pack: Any,
        kept: Sequence[Array],
        dcosts: Array,
        **outputs: Array,
    ) -> None:
        """Runs a backward operation, whose arguments `pack` makes."""
        arrays = self.arrays
        saved = realigned(arrays, kept[-1])
        forward = self._pack(kept[:-1], saved=arrays.address(saved), saved_bytes=len(saved))
        dcosts = None if dcosts is None else arrays.accept("dcosts", dcosts)
        args = pack(
            forward=ctypes.addressof(forward),
            dcosts=arrays.describe(dcosts),
            fastemit=self._fastemit,
            clamp=self._clamp,
            **{field: arrays.describe(array) for field, array in outputs.items()},
        )
        operation.run(self.context, self.plan, args)

    def reduced(self, inputs: Sequence[Array], reduction: Reduction) -> Array:
        """The result of the public call, with autograd."""
        if reduction not in ("none", "sum", "mean"):
            raise ArgumentError(f"reduction is {reduction!r}, but must be 'none', 'sum' or 'mean'")
        if self.arrays.needs_gradient(*inputs):
            costs, _ = self.arrays.apply(self, inputs)
        else:
            costs, _ = self.forward(inputs, saving=False)
        return costs if reduction == "none" else getattr(costs, reduction)()

    def with_gradients(self, inputs: Sequence[Array], dcosts: Array) -> tuple[Array, ...]:
        """The costs and every gradient, without autograd."""
        outputs = self.forward(inputs)
        wanted = [array is not None for array in inputs]
        return (outputs[0], *self.backward(self.keep(inputs, outputs), [dcosts], wanted))

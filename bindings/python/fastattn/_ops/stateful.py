"""What the functions that carry a state along each sequence share: batches, pools and gradients."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from .._arrays import Array, Arrays, Context, arrays_of
from .._arrays.function import (
    INDICES,
    OPTIONAL,
    ROWS,
    WRITTEN,
    Function,
    Inference,
    Named,
    Spec,
    refuse_gradients,
    spec_of,
)
from .._runtime.errors import ArgumentError
from .._runtime.handles import Handle
from .arguments import require_rank
from .operation import Operation

# The last inputs of a Stateful function, and those that its InPlace form adds.
BATCH = {"state": OPTIONAL, "offsets": INDICES, "lengths": INDICES}
SERVING = {"slots": INDICES, "state_out": WRITTEN}


@dataclass
class Stateful(Function):
    """Gives y and the new state. The first input sets the type and the batch."""

    outputs: ClassVar = {"y": ROWS, "state_out": OPTIONAL}
    labels: ClassVar = {"offsets": "cu_seqlens"}
    family: ClassVar[str]  # of the plan
    forward_operation: ClassVar[Operation]
    backward_operation: ClassVar[Operation]
    # By name, the axes that follow the tokens' in the inputs whose shapes `results` reads.
    axes: ClassVar[dict[str, tuple[str, ...]]]
    values: ClassVar[str]  # the input whose shape and type y has
    # In float32 these suit streams of every type, and keep a float32 gradient.
    wide: ClassVar[Sequence[str]]

    def state_spec(self, arrays: Arrays, named: Named, batch: int) -> Spec:
        raise NotImplementedError

    def options(self) -> dict[str, Any]:
        """The fields of forward's struct that are not tensors."""
        return {}

    def autocast(self, arrays: Arrays, given: Sequence[Array]) -> Sequence[Array]:
        lowered = [
            array
            if name in self.wide and getattr(array, "itemsize", 0) != 2
            else arrays.autocast(array)
            for name, array in [*zip(self.inputs, given, strict=True)][: self.lowered]
        ]
        return (*lowered, *given[self.lowered :])

    def check(self, arrays: Arrays, named: Named) -> None:
        offsets = named["offsets"]
        for name, axes in self.axes.items():
            ragged = f"T, {', '.join(axes)}"
            if offsets is None:
                layout = f"[B, {ragged}], or else [{ragged}] with cu_seqlens"
                require_rank(name, named[name], [len(axes) + 2], layout)
            else:
                require_rank(name, named[name], [len(axes) + 1], f"[{ragged}] with cu_seqlens")
        if offsets is not None and (offsets.ndim != 1 or offsets.shape[0] == 0):
            raise ArgumentError(f"cu_seqlens has shape {list(offsets.shape)}, but must be [B + 1]")

    def results(self, arrays: Arrays, named: Named, everything: bool) -> list[Spec]:
        first, offsets = named[self._first()], named["offsets"]
        batch = first.shape[0] if offsets is None else offsets.shape[0] - 1
        return [spec_of(arrays, named[self.values]), self.state_spec(arrays, named, batch)]

    def _first(self) -> str:
        return next(iter(self.inputs))

    def _pack(self, context: Context, named: Named) -> tuple[Handle, ctypes.Structure]:
        plan = context.plan(self.family, dtype=context.arrays.dtype(named[self._first()]))
        return plan, self.forward_operation.pack(context.arrays, named, **self.options())

    def forward(self, context: Context, named: Named) -> None:
        self.forward_operation.run(context, *self._pack(context, named))

    def unused(self) -> Sequence[str]:
        return tuple(self.outputs)

    def backward(self, context: Context, named: Named) -> None:
        arrays, operation = context.arrays, self.backward_operation
        if "dy" not in named:
            named["dy"] = arrays.zeros(*spec_of(arrays, named[self.values]))
        plan, forward = self._pack(context, named)
        args = operation.pack(arrays, named, forward=ctypes.addressof(forward))
        operation.run(context, plan, args)

    def evaluate(self, given: Sequence[Array]) -> tuple[Array, Array]:
        y, state = self(arrays_of(self._first(), given[0]), given)
        return y, state

    def differentiate(
        self, given: Sequence[Array], dy: Array, dstate: Array | None
    ) -> tuple[Array, ...]:
        return tuple(self.gradients(arrays_of(self._first(), given[0]), given, (), (dy, dstate)))


@dataclass
class InPlace(Inference, Stateful):
    """Writes the new state into the caller's array, where autograd cannot follow."""

    outputs: ClassVar = {"y": ROWS}

    def inference_only(self, named: Named) -> str:
        return "state_out" if named["slots"] is None else "slots"

    def results(self, arrays: Arrays, named: Named, everything: bool) -> list[Spec]:
        return [spec_of(arrays, named[self.values])]

    def serve(
        self, given: Sequence[Array], state_out: Array | None, slots: Array | None
    ) -> tuple[Array, Array]:
        arrays = arrays_of(self._first(), given[0])
        *streams, state, offsets, lengths = given
        if slots is not None:
            if state_out is not None or state is None:
                raise ArgumentError("with slots, state is the pool and state_out must be None")
            # Accepted here too, so that a refusal names the argument that the caller gave.
            refuse_gradients(arrays, {"state": arrays.output("state", state)}, "slots")
            state, state_out = None, state
        (y,) = self(arrays, (*streams, state, offsets, lengths, slots, state_out))
        return y, state_out

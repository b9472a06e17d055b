"""What the losses share, fused or not."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias, get_args

from ..._arrays import Array, Arrays, Context
from ..._arrays.function import INDICES, OPTIONAL, REQUIRED, Function, Named, Spec
from ..._runtime import abi
from ..._runtime.errors import ArgumentError
from ..._runtime.handles import Handle, context_for
from ..arguments import integer, real, require_rank
from ..operation import Operation
from .joint import node_bound

Reduction: TypeAlias = Literal["none", "sum", "mean", "mean_batch", "mean_volume", "mean_per_label"]

_REDUCTIONS = get_args(Reduction)

TARGET_INPUTS = dict.fromkeys(("labels", "frame_lengths", "label_lengths"), INDICES)

# The library's size query takes no symbolic shape. It refuses a buffer that is too small.
_SAVED_BYTES_PER_NODE, _SAVED_BYTES_PER_DURATION = 16, 4


def cost_numbers(
    blank: int, max_nodes: int | None, fastemit: float, clamp: float | None
) -> dict[str, Any]:
    """The fields of Costs, checked here too so that no error waits for the backward pass."""
    if not 0 <= real("fastemit", fastemit) < float("inf"):
        raise ArgumentError(f"fastemit is {fastemit}, but must be finite and at least 0")
    bound = 0.0 if clamp is None else max(real("clamp", clamp), 0.0)
    if not bound < float("inf"):
        raise ArgumentError(f"clamp is {clamp}, but must be finite, or None")
    return {
        "blank": integer("blank", blank),
        "max_nodes": node_bound(max_nodes),
        "fastemit": float(fastemit),
        "clamp": bound,
    }


def _aligned(arrays: Arrays, saved: Array) -> Array:
    """The buffer, or a copy if a CPU allocator or one of autograd's hooks has misplaced it."""
    alignment = abi.WORKSPACE_ALIGNMENT
    if arrays.address(saved) % alignment == 0:
        return saved
    buffer = arrays.empty((len(saved) + alignment,), abi.DTYPE_UINT8)
    moved = buffer[-arrays.address(buffer) % alignment :][: len(saved)]
    moved[:] = saved
    return moved


@dataclass
class Costs(Function):
    """A function whose outputs are the costs and the buffer that backward reads."""

    outputs: ClassVar = {"costs": REQUIRED, "saved": OPTIONAL}
    opaque = ("saved",)
    operations: ClassVar[tuple[Operation, Operation]]  # forward and backward

    blank: int
    max_nodes: int
    fastemit: float
    clamp: float

    def width(self, named: Named) -> Any:
        """Of a node's logits."""
        raise NotImplementedError

    def duration_count(self) -> int:
        return 0

    def classes(self, named: Named) -> Any:
        return self.width(named) - self.duration_count()

    def nodes(self, named: Named) -> Any:
        """How many the shapes allow."""
        raise NotImplementedError

    def prepare(self, context: Context, named: Named) -> tuple[Handle, dict[str, Any]]:
        """The plan, and the forward fields that only this kind has."""
        raise NotImplementedError

    def check(self, arrays: Arrays, named: Named) -> None:
        if not -self.classes(named) <= self.blank < self.classes(named):
            rest = f" before the {self.duration_count()} durations" if self.duration_count() else ""
            raise ArgumentError(
                f"blank is {self.blank}, but there are {max(self.classes(named), 0)} classes{rest}"
            )
        for name in TARGET_INPUTS:
            if named[name] is None:
                raise ArgumentError(
                    f"{self.labels[name]} is of type NoneType, but must be a {arrays.kind}"
                )
        require_rank("targets", named["labels"], (2,), "[B, U]")

    def results(self, arrays: Arrays, named: Named, everything: bool) -> list[Spec]:
        nodes = min(self.nodes(named), self.max_nodes) if self.max_nodes else self.nodes(named)
        # Never empty, because NULL means that there will be no backward.
        each = _SAVED_BYTES_PER_NODE + _SAVED_BYTES_PER_DURATION * self.duration_count()
        saved = ((nodes + 1) * each,), abi.DTYPE_UINT8
        return [(named["labels"].shape[:1], abi.DTYPE_FLOAT32), saved][: 2 if everything else 1]

    def _pack(self, context: Context, named: Named) -> tuple[Handle, ctypes.Structure]:
        arrays, (plan, fields) = context.arrays, self.prepare(context, named)
        if "saved" in named:
            named["saved"] = saved = _aligned(arrays, named["saved"])
            fields.update(saved=arrays.address(saved), saved_bytes=len(saved))
        fields.update(blank=self.blank % self.classes(named), max_nodes=self.max_nodes)
        return plan, self.operations[0].pack(arrays, named, **fields)

    def forward(self, context: Context, named: Named) -> None:
        saved = named.get("saved")
        self.operations[0].run(context, *self._pack(context, named))
        if saved is not None and named["saved"] is not saved:
            saved[:] = named["saved"]

    def unused(self) -> Sequence[str]:
        return ("costs",)

    def backward(self, context: Context, named: Named) -> None:
        operation, (plan, forward) = self.operations[1], self._pack(context, named)
        fields = {
            "forward": ctypes.addressof(forward),
            "fastemit": self.fastemit,
            "clamp": self.clamp,
        }
        operation.run(context, plan, operation.pack(context.arrays, named, **fields))

    def reduced(self, arrays: Arrays, given: Sequence[Array], reduction: Reduction) -> Array:
        """The result of the public call, with autograd."""
        if reduction not in _REDUCTIONS:
            raise ArgumentError(f"reduction is {reduction!r}, but must be one of {_REDUCTIONS}")
        costs = self(arrays, given)[0]
        if reduction in ("none", "sum"):
            return costs if reduction == "none" else costs.sum()
        if reduction in ("mean", "mean_batch"):
            return costs.mean()
        counts = given[list(self.inputs).index("label_lengths")]
        if hasattr(counts, "astype"):  # NumPy would divide in float64
            counts = counts.astype(costs.dtype)
        # A divisor of 0 would make every gradient NaN.
        if reduction == "mean_volume":
            return costs.sum() / counts.sum().clip(1, None)
        return (costs / counts.clip(1, None)).mean()

    def with_gradients(
        self, arrays: Arrays, given: Sequence[Array], dcosts: Array
    ) -> tuple[Array, ...]:
        """The costs and every gradient, without autograd."""
        context, named = context_for(arrays), self.gather(arrays, self.autocast(arrays, given))
        inputs, outputs = list(named.values()), self.run(context, named, True)
        specs = self.gradient_specs(arrays, inputs, [True] * self.differentiable)
        return outputs[0], *self.run_backward(context, self.keep(inputs, outputs), [dcosts], specs)

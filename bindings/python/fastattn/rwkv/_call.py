"""What RWKV's operations share: matrices, states, and filling an argument struct."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from .._arrays import Array, arrays_of
from .._ops.operation import Operation
from .._runtime import abi
from .._runtime.errors import ArgumentError
from .._runtime.handles import context_for

State: TypeAlias = tuple[Array, ...]

WKV_STATE = ("aa", "bb", "pp")

_operation = functools.cache(Operation)


class Matrix(NamedTuple):
    """uint8 weights [N, M] that stand for (weight + 0.5) * rx * ry[:, None] + mx + my[:, None].

    mx and rx are [M], and my and ry [N]; all are float32, or all have the activations' type.
    """

    weight: Array
    mx: Array
    rx: Array
    my: Array
    ry: Array


def parts_of(name: str, state: Sequence[Array] | None, names: Sequence[str]) -> State:
    """A state's arrays, which are all None if it is."""
    if state is None:
        return (None,) * len(names)
    if not isinstance(state, (tuple, list)) or len(state) != len(names):
        raise ArgumentError(f"{name} must be None or the tuple ({', '.join(names)})")
    return tuple(state)


class Call:
    """The arguments of one call, and the arrays and structs that they point to."""

    def __init__(self, name: str, first: Array) -> None:
        """`first` gives the kind of array, the device and the type of activations."""
        self.arrays = arrays_of(name, first)
        self.context = context_for(self.arrays)
        self.dtype = self.arrays.dtype(self.arrays.accept(name, first))
        self.fields: dict[str, Any] = {}
        self._held: list[object] = []

    def _describe(self, name: str, array: Array | None, written: bool) -> bytes:
        if array is None:
            return b""
        array = self.arrays.output(name, array) if written else self.arrays.accept(name, array)
        if self.arrays.needs_gradient(array):
            raise ArgumentError(
                f"{name} requires a gradient, but fastattn.rwkv is for inference: "
                "call it under torch.no_grad()"
            )
        self._held.append(array)
        return self.arrays.describe(array)

    def read(self, **arrays: Array | None) -> None:
        for name, array in arrays.items():
            self.fields[name] = self._describe(name, array, False)

    def write(self, **arrays: Array | None) -> None:
        for name, array in arrays.items():
            self.fields[name] = self._describe(name, array, True)

    def result(self, field: str, out: Array | None, shape: Sequence[int]) -> Array:
        """The caller's output, or else a new one of the activations' type."""
        out = self.arrays.empty(shape, self.dtype) if out is None else out
        self.fields[field] = self._describe("out", out, True)
        return out

    def matrix(self, name: str, given: Matrix | Array, written: bool = False) -> tuple[int, ...]:
        """Adds a Matrix or a floating array, and returns its shape."""
        parts = given._asdict() if isinstance(given, Matrix) else {"weight": given}
        packed = abi.pack_rwkv_matrix(
            **{key: self._describe(f"{name}.{key}", part, written) for key, part in parts.items()}
        )
        self._held.append(packed)
        self.fields[name] = ctypes.addressof(packed)
        shape = tuple(getattr(parts["weight"], "shape", ()))
        if len(shape) != 2:
            raise ArgumentError(f"{name} has rank {len(shape)}, but must be [in, out]")
        return shape

    def state(
        self,
        shapes: dict[str, tuple[int, int]],
        before: Sequence[Array] | None,
        after: Sequence[Array] | None,
        lengths: Array | None,
        slots: Array | None,
    ) -> State:
        """Adds a state whose parts have these names and shapes. Returns where the new one goes."""
        names = list(shapes)
        if slots is not None:
            if before is None or after is not None:
                raise ArgumentError("with slots, state is the pool and state_out must be None")
            before, after = None, before
        elif after is None:
            after = [
                self.arrays.empty(shape, abi.DTYPE_FLOAT32 if name in WKV_STATE else self.dtype)
                for name, shape in shapes.items()
            ]
        new = parts_of("state_out" if slots is None else "state", after, names)
        self.read(**dict(zip(names, parts_of("state", before, names), strict=True)))
        self.write(**{f"{name}_out": part for name, part in zip(names, new, strict=True)})
        indices = self.arrays.indices
        self.read(lengths=indices("lengths", lengths), slots=indices("slots", slots))
        return new

    def run(self, name: str, **numbers: Any) -> None:
        args = getattr(abi, f"pack_rwkv_{name}_args")(**self.fields, **numbers)
        plan = self.context.plan("rwkv", dtype=self.dtype)
        _operation(f"rwkv_{name}").run(self.context, plan, args)

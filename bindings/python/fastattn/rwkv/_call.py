"""What RWKV's operations share: matrices, states, and filling an argument struct."""

import ctypes
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias

from .._arrays import Array, Arrays, Context, arrays_of, eager
from .._arrays.function import OPTIONAL, REQUIRED, WRITTEN, Autograd, Inference, Named, Spec
from .._ops.operation import Operation
from .._runtime import abi
from .._runtime.errors import ArgumentError
from .._runtime.handles import context_for

State: TypeAlias = tuple[Array, ...]

WKV_STATE = ("aa", "bb", "pp")

# The fields that point to a fastattn_rwkv_matrix. Among a call's arrays, key's mx is "key_mx".
MATRICES = ("key", "value", "receptance", "output", "matrix", "quantized")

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


def launch(context: Context, name: str, dtype: int, named: Named, **fields: Any) -> None:
    """Calls fastattn_rwkv_<name> with accepted arrays."""
    arrays, operation = context.arrays, _operation(f"rwkv_{name}")
    matrices = {
        field: abi.pack_rwkv_matrix(
            **{part: arrays.describe(named.get(f"{field}_{part}")) for part in Matrix._fields}
        )
        for field in MATRICES
        if named.get(f"{field}_weight") is not None
    }
    fields.update((field, ctypes.addressof(packed)) for field, packed in matrices.items())
    args = operation.pack(arrays, named, **fields)
    operation.run(context, context.plan("rwkv", dtype=dtype), args)


def block_inputs(read: Sequence[str], written: Sequence[str]) -> dict[str, str]:
    """The roles of x and of a block's other fields, with each matrix in its parts."""
    roles = {"x": REQUIRED}
    for field in read:
        parts = [f"{field}_{part}" for part in Matrix._fields] if field in MATRICES else [field]
        roles |= dict.fromkeys(parts, OPTIONAL)
    return roles | dict.fromkeys(written, WRITTEN)


@dataclass
class Block(Inference):
    """A block as a PyTorch operator, which is given every array that it writes."""

    outputs: ClassVar = {}

    def results(self, arrays: Arrays, named: Named, everything: bool) -> list[Spec]:
        return []

    def operation(self, named: Named) -> str:
        one_token = named["x"].ndim == 2 and named.get("offsets") is None
        return self.name.removeprefix("rwkv_") + ("_one" if one_token else "_seq")

    def numbers(self) -> dict[str, Any]:
        return {}

    def forward(self, context: Context, named: Named) -> None:
        dtype = context.arrays.dtype(named["x"])
        launch(context, self.operation(named), dtype, named, **self.numbers())


class Call:
    """Gathers the arrays of one call. torch.compile traces all of it but `run`."""

    def __init__(self, name: str, first: Array) -> None:
        """`first` gives the kind of array, the device and the type of activations."""
        self.arrays = arrays_of(name, first)
        self.dtype = self.arrays.dtype(self.arrays.accept(name, first))
        self._named: Named = {}

    def _add(self, field: str, name: str, array: Array | None, written: bool) -> None:
        if array is None:
            return
        array = self.arrays.output(name, array) if written else self.arrays.accept(name, array)
        if self.arrays.needs_gradient(array):
            raise ArgumentError(
                f"{name} requires a gradient, but fastattn.rwkv is for inference: "
                "call it under torch.no_grad()"
            )
        self._named[field] = array

    def read(self, **arrays: Array | None) -> None:
        for name, array in arrays.items():
            self._add(name, name, array, False)

    def write(self, **arrays: Array | None) -> None:
        for name, array in arrays.items():
            self._add(name, name, array, True)

    def result(self, field: str, out: Array | None, shape: Sequence[int]) -> Array:
        """The caller's output, or else a new one of the activations' type."""
        out = self.arrays.empty(shape, self.dtype) if out is None else out
        self._add(field, "out", out, True)
        return out

    def matrix(self, name: str, given: Matrix | Array, written: bool = False) -> tuple[int, ...]:
        """Adds a Matrix or a floating array, and returns its shape."""
        parts = given if isinstance(given, Matrix) else (given,)
        for key, part in zip(Matrix._fields, parts, strict=False):
            self._add(f"{name}_{key}", f"{name}.{key}", part, written)
        shape = tuple(getattr(parts[0], "shape", ()))
        if len(shape) != 2:
            raise ArgumentError(f"{name} has rank {len(shape)}, but must be [in, out]")
        return shape

    def weights(self, given: Any, kind: Any) -> int:
        """Adds a block's weights, which are a named tuple. Returns the width of the keys."""
        if not isinstance(given, kind):
            raise ArgumentError(f"weights is of type {type(given).__name__}, not {kind.__name__}")
        shapes = {}
        for name, part in zip(kind._fields, given, strict=True):
            if name in MATRICES:
                shapes[name] = self.matrix(name, part)
            else:
                self._add(name, name, part, False)
        return shapes["key"][1]

    def state(
        self,
        shapes: Mapping[str, Sequence[int]],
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
                self.arrays.empty(shape, self.dtype if name == "sx" else abi.DTYPE_FLOAT32)
                for name, shape in shapes.items()
            ]
        new = parts_of("state_out" if slots is None else "state", after, names)
        self.read(**dict(zip(names, parts_of("state", before, names), strict=True)))
        self.write(**{f"{name}_out": part for name, part in zip(names, new, strict=True)})
        indices = self.arrays.indices
        self.read(lengths=indices("lengths", lengths), slots=indices("slots", slots))
        return new

    def run(self, name: str, **numbers: Any) -> None:
        launch(context_for(self.arrays), name, self.dtype, self._named, **numbers)

    def run_block(self, block: Block) -> None:
        arrays, named = self.arrays, self._named
        if isinstance(arrays, Autograd) and arrays.needs_operator(list(named.values())):
            arrays.call(block, {name: named.get(name) for name in block.inputs}, False)
        else:
            self._run_eagerly(block)

    @eager
    def _run_eagerly(self, block: Block) -> None:
        block.forward(context_for(self.arrays), self._named)

"""Runs a Function's passes while JAX traces: each C call becomes one of XLA's custom calls.

The passes are written for memory that they fill. So a new array is a Blank, and an address is a
number that stands for an array. A call's results are the blanks in its struct.
"""

import ctypes
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays import NUMPY, Array, Arrays
from .._arrays.base import INT32_RANGE, contiguous_strides
from .._arrays.numpy_arrays import DTYPES
from .._runtime import abi, handles
from .._runtime.errors import ArgumentError
from ._handler import TARGET, Link

# JAX has no int64 by default. The 64 bits of a seed or an offset travel as a key of this kind.
WORD_IMPL = "threefry2x32"
_WORD = jax.eval_shape(lambda: jax.random.key(0, impl=WORD_IMPL)).dtype
_DTYPES = {_WORD: abi.DTYPE_INT64, **DTYPES, np.dtype(jnp.bfloat16): abi.DTYPE_BFLOAT16}

_DETERMINISTIC = re.compile(
    r"--xla_gpu_(deterministic_ops|exclude_nondeterministic_ops)(=(true|True|1))?(\s|$)"
)


class Blank:
    """An array that is yet to be written, or a view of one under another shape."""

    def __init__(self, shape: Sequence[int], dtype: Any, base: "Blank | None" = None) -> None:
        self.shape, self.ndim, self.dtype = tuple(shape), len(shape), dtype
        self.base = self if base is None else base
        self.contents: Array | None = None  # of a base, once written

    def __len__(self) -> int:
        return self.shape[0]

    def __setitem__(self, everything: Any, value: Array) -> None:
        self.base.contents = value.astype(self.dtype).reshape(self.base.shape)

    def __iadd__(self, other: "Blank") -> "Blank":
        self[...] = value_of(self) + value_of(other)
        return self


def value_of(array: Array) -> Array:
    """The JAX array, or None for what is None or not yet written."""
    if not isinstance(array, Blank):
        return array
    contents = array.base.contents
    return None if contents is None else contents.reshape(array.shape)


def varying_axes(arrays: Sequence[Array]) -> frozenset[Any]:
    """Within shard_map, the mesh's axes along which any of these differs."""
    return frozenset().union(*(jax.typeof(x).mat.varying for x in arrays if x is not None))


def vary(array: Array, axes: frozenset[Any]) -> Array:
    missing = array is not None and tuple(sorted(axes - varying_axes([array]), key=str))
    return jax.lax.pcast(array, missing, to="varying") if missing else array


def operand(array: Array) -> Array:
    """As a custom call takes it: a key as its bits, and whole where its type says it is sharded."""
    if array is not None and array.dtype == _WORD:
        array = jax.random.key_data(array)
    if array is not None and any(jax.typeof(array).sharding.spec):
        sharding = jax.typeof(array).sharding
        array = jax.sharding.reshard(array, sharding.update(spec=jax.sharding.PartitionSpec()))
    return array


class JaxArrays(Arrays):
    """The arrays of one traced call. XLA chooses the device later, and keeps them contiguous."""

    def __init__(self) -> None:
        super().__init__("JAX array", jax.Array, _DTYPES)
        self._addressed: list[Array] = []

    def address(self, array: Array) -> int:
        array = array.base if isinstance(array, Blank) else array
        index = next((i for i, x in enumerate(self._addressed) if x is array), len(self._addressed))
        self._addressed[index : index + 1] = [array]
        return (index + 1) * abi.WORKSPACE_ALIGNMENT

    def at(self, address: int) -> Array:
        return self._addressed[address // abi.WORKSPACE_ALIGNMENT - 1]

    def empty(self, shape: Sequence[int], dtype: int) -> Array:
        return Blank(shape, self._dtypes[dtype])

    def zeros(self, shape: Sequence[int], dtype: int) -> Array:
        return jnp.zeros(shape, self._dtypes[dtype])

    def scalar(self, value: float) -> Array:
        return jnp.full(1, value, jnp.float32)

    def cast(self, array: Array, dtype: int) -> Array:
        return array.astype(self._dtypes[dtype])

    def with_rank(self, array: Array, rank: int) -> Array:
        if isinstance(array, Blank):
            return Blank((1,) * (rank - array.ndim) + array.shape, array.dtype, array.base)
        return super().with_rank(array, rank)

    def sum_to(self, array: Array, shape: Sequence[int]) -> Array:
        return super().sum_to(value_of(array), shape)

    def is_deterministic(self) -> bool:
        return _DETERMINISTIC.search(os.environ.get("XLA_FLAGS", "")) is not None

    def draw_seed(self) -> Array:
        raise ArgumentError(
            "seed is None, but JAX has no global generator: with dropout, give a key or an integer"
        )

    def read_table(self, name: str, table: Array, size: str) -> list[int]:
        raise ArgumentError(f"{size} is None, but JAX must know the result's size in advance")

    def begin_writing(self, array: Array) -> bool:
        return False

    def _usable(self, name: str, array: Array) -> Array:
        if array.dtype == _WORD and name.removesuffix("_array") not in ("seed", "offset"):
            raise ArgumentError(f"{name} is a random key, but must be an array of numbers")
        if any(map(jax.export.is_symbolic_dim, array.shape)):
            raise ArgumentError(
                f"{name} has the symbolic shape {array.shape}, but needs a fixed one"
            )
        return array

    def _strides(self, array: Array) -> Sequence[int]:
        return contiguous_strides(array.shape)

    def _contiguous_copy(self, array: Array) -> Array:
        return array

    def _saturate(self, array: Array) -> Array:
        return array.clip(*INT32_RANGE).astype(jnp.int32)


def _open_fields(
    struct: ctypes.Structure, start: int, packed: bytearray
) -> Iterator[tuple[Link, int, int]]:
    """The kind, offset and target of each address in `packed`'s copy of a struct, from `start`.

    A struct that it points to is appended.
    """
    for name, kind, *_ in struct._fields_:
        offset, value = start + getattr(type(struct), name).offset, getattr(struct, name)
        if kind is abi.Tensor:
            if value.dtype != abi.DTYPE_ABSENT:
                yield Link.TENSOR, offset, value.data
        elif kind is abi.Rng:
            yield from _open_fields(value, offset, packed)
        elif name in ("seed_pointer", "offset_pointer") and value:
            yield Link.POINTER, offset, ctypes.addressof(value.contents)
        elif name == "saved" and value:
            yield Link.SAVED, offset, value
        elif name == "forward":
            target = len(packed)
            packed += bytes(value.contents)
            yield Link.STRUCT, offset, target
            yield from _open_fields(value.contents, target, packed)
        elif name == "workspace" and start == 0:
            yield Link.WORKSPACE, offset, 0


def _words(data: Any) -> Any:
    return np.frombuffer(bytes(data), np.int64)


class Staging(handles.Context[Arrays]):
    """Its plans are the CPU's, which checks a call as every device does. It has no stream."""

    def __init__(self, backend: int) -> None:
        self.arrays = self._traced = JaxArrays()
        self.stage = self._emit
        self._backend = backend
        self._descs: dict[int | None, tuple[str, Any]] = {}

    def plan(self, family: str, **fields: Any) -> handles.Handle:
        plan = handles.context_for(NUMPY).plan(family, **fields)
        self._descs[plan.value] = family, getattr(abi, f"pack_{family}_desc")(**fields)
        return plan

    def _emit(self, symbol: str, plan: handles.Handle, args: ctypes.Structure) -> None:
        packed = bytearray(bytes(args))
        links = list(_open_fields(args, 0, packed))
        of_arrays = (Link.TENSOR, Link.POINTER, Link.SAVED)
        arrays = {x: self._traced.at(x) for kind, _, x in links if kind in of_arrays}
        operands = {x: value for x in arrays if (value := value_of(arrays[x])) is not None}
        blanks = {x: arrays[x] for x in arrays if x not in operands}
        order = [*operands, *blanks]
        table = []
        for kind, offset, target in links:
            packed[offset : offset + 8] = bytes(8)
            table += [kind, offset, order.index(target) if kind in of_arrays else target]

        family, desc = self._descs[plan.value]
        values = list(operands.values())
        shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in blanks.values()]
        results = jax.ffi.ffi_call(TARGET, shapes)(
            *values,
            operation=symbol,
            family=family,
            desc=_words(desc),
            backend=np.array([self._backend], np.int64),
            args=_words(packed),
            links=np.array(table, np.int64),
        )
        for blank, result in zip(blanks.values(), results, strict=True):
            blank.contents = vary(result, varying_axes(values))

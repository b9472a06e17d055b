"""What a family needs from a kind of array."""

import abc
import contextlib
import struct
from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

from .. import _abi
from .._errors import ArgumentError

Array: TypeAlias = Any

INT32_RANGE = (-(2**31), 2**31 - 1)

# The library's boolean masks are BOOL or UINT8.
_OTHER_INTEGERS = {
    _abi.DTYPE_INT8,
    _abi.DTYPE_INT16,
    _abi.DTYPE_INT32,
    _abi.DTYPE_INT64,
    _abi.DTYPE_UINT16,
    _abi.DTYPE_UINT32,
    _abi.DTYPE_UINT64,
}

# fastattn_tensor, which never changes, for each rank: one call packs the shape and strides too.
_PACK_TENSOR = [
    struct.Struct("=Qiiii8x" + f"{rank}q{8 * (_abi.MAX_RANK - rank)}x" * 2).pack
    for rank in range(_abi.MAX_RANK + 1)
]


class Differentiable(Protocol):
    """An operation with its numbers fixed. It holds no array, so that autograd owns them all."""

    def forward(self, inputs: Sequence[Array]) -> tuple[Array, ...]: ...

    def keep(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Sequence[Array]:
        """What backward needs."""

    def backward(
        self, kept: Sequence[Array], gradients: Sequence[Array], wanted: Sequence[bool]
    ) -> Sequence[Array]:
        """The gradients of the leading inputs, of which those not `wanted` may be None.

        That of an unused output is given as None, but at least one output is used.
        """


class Arrays(abc.ABC):
    """One framework's arrays on one device. Types are the C ABI's codes.

    An argument passes through accept, indices or mask before any other method sees it.
    """

    def __init__(
        self, kind: str, array_type: type, dtypes: dict[Any, int], gpu: int | None = None
    ) -> None:
        self.kind, self.array_type = kind, array_type
        self.on_gpu = gpu is not None
        self.device_kind = _abi.DEVICE_CUDA if self.on_gpu else _abi.DEVICE_CPU
        self.device_ordinal = gpu or 0
        self._codes = dtypes
        self._dtypes = {code: dtype for dtype, code in dtypes.items()}

    def accept(self, name: str, array: Array) -> Array:
        """Checks an argument, and copies it if a fastattn_tensor cannot describe it."""
        if not isinstance(array, self.array_type):
            raise ArgumentError(
                f"{name} is of type {type(array).__name__}, but must be a {self.kind} "
                "like the first argument"
            )
        usable: Array = self._usable(name, array)
        if usable.dtype not in self._codes:
            raise ArgumentError(f"{name} has the unsupported type {usable.dtype}")
        if usable.ndim > _abi.MAX_RANK:
            raise ArgumentError(f"{name} has rank {usable.ndim}, above {_abi.MAX_RANK}")
        return usable

    def optional(self, name: str, array: Array | None) -> Array | None:
        return None if array is None else self.accept(name, array)

    def indices(self, name: str, array: Array | None) -> Array | None:
        """Accepts optional indices. int64 saturates, so that a value out of range stays so."""
        if array is None:
            return None
        array = self.accept(name, array)
        return self._saturate(array) if self.dtype(array) == _abi.DTYPE_INT64 else array

    def mask(self, name: str, array: Array | None) -> Array | None:
        """Accepts an optional mask of booleans or integers."""
        if array is None:
            return None
        array = self.accept(name, array)
        return array != 0 if self.dtype(array) in _OTHER_INTEGERS else array

    def output(self, name: str, array: Array) -> Array:
        """Accepts an array to write into, for which no copy can stand in."""
        if self.accept(name, array) is not array or not self._begin_writing(array):
            raise ArgumentError(f"{name} is read-only, or has a layout that cannot be written")
        return array

    def dtype(self, array: Array) -> int:
        return self._codes[array.dtype]

    def result_dtype(self, dtype: Any, like: Array) -> int:
        """The code of a caller's `dtype`, which is the framework's, or None for like's type."""
        if dtype is None:
            return self.dtype(like)
        for known, code in self._codes.items():
            # NumPy spells a type in several ways, and raises if compared with another framework's.
            with contextlib.suppress(TypeError):
                if known == dtype:
                    return code
        raise ArgumentError(f"dtype is {dtype!r}, but must be a supported type of a {self.kind}")

    def reinterpret(self, array: Array, dtype: int) -> Array:
        """A view of a contiguous array's bytes as another type, which resizes the last axis."""
        return array.view(self._dtypes[dtype])

    def describe(self, array: Array | None) -> bytes:
        """The array's fastattn_tensor. It does not keep the array alive."""
        if array is None:
            return b""
        shape = array.shape
        return _PACK_TENSOR[len(shape)](
            self.address(array),
            self._codes[array.dtype],
            self.device_kind,
            self.device_ordinal,
            len(shape),
            *shape,
            *self._strides(array),
        )

    def rows(self, name: str, array: Array) -> Array:
        """Accepts a matrix operand, and repacks it if only its layout bars the tuned kernels."""
        array = self.accept(name, array)
        if self.on_gpu and self.needs_repacking(array):
            return self._contiguous_copy(array)
        return array

    def scores(self, name: str, array: Array) -> Array:
        """Accepts scores, which tuned kernels take at any alignment if each row is contiguous."""
        array = self.accept(name, array)
        if self.on_gpu and array.ndim and array.shape[-1] > 1 and self._strides(array)[-1] != 1:
            return self._contiguous_copy(array)
        return array

    def needs_repacking(self, array: Array) -> bool:
        """Tuned kernels load 16-bit rows in aligned pieces of 16 bytes, and do not broadcast."""
        shape = array.shape
        if array.itemsize != 2 or not shape or shape[-1] % 8:
            return False
        *outer, inner = self._strides(array)
        if inner != 1 or self.address(array) % 16:
            return True
        for extent, stride in zip(shape, outer, strict=False):
            if extent > 1 and (stride % 8 or stride == 0):
                return True
        return False

    def is_transposed(self, matrix: Array) -> bool:
        """Whether a matrix is laid out column by column."""
        row_stride, column_stride = self._strides(matrix)
        return abs(row_stride) < abs(column_stride)

    def current_stream(self) -> int:
        """The cudaStream_t on which the framework queues work; 0 on the CPU."""
        return 0

    def is_capturing(self) -> bool:
        """Whether the current stream is being captured into a CUDA graph."""
        return False

    def wait(self) -> None:
        """Waits for all work on the device."""
        return

    def is_deterministic(self) -> bool:
        """Whether the framework has been told to give the same bits on every run."""
        return False

    def needs_gradient(self, *arrays: Array | None) -> bool:
        """Whether the framework is recording a derivative for any of these."""
        return False

    def apply(self, operation: Differentiable, inputs: Sequence[Array]) -> tuple[Array, ...]:
        """Runs forward, and records backward if the framework has autograd."""
        return operation.forward(inputs)

    def autocast(self, array: Array) -> Array:
        """The array in the type that the framework would now choose for a matrix product."""
        return array

    def empty_like(self, array: Array) -> Array:
        return self.empty(array.shape, self.dtype(array))

    def sum_to(self, array: Array, shape: Sequence[int]) -> Array:
        """Undoes the broadcasting of a `shape` of the array's rank. Sums are float32."""
        axes = tuple(axis for axis, extent in enumerate(shape) if extent != array.shape[axis])
        total_type = self._dtypes[_abi.DTYPE_FLOAT32]
        return array.sum(axes, dtype=total_type, keepdims=True) if axes else array

    @abc.abstractmethod
    def empty(self, shape: Sequence[int], dtype: int) -> Array:
        """A new contiguous array."""

    @abc.abstractmethod
    def cast(self, array: Array, dtype: int) -> Array:
        """The array itself if it has this type, and otherwise a contiguous copy."""

    @abc.abstractmethod
    def address(self, array: Array) -> int: ...

    @abc.abstractmethod
    def draw_seed(self) -> Array:
        """One int64 on the device, from the framework's generator."""

    @abc.abstractmethod
    def _usable(self, name: str, array: Array) -> Array:
        """The framework's own part of accept."""

    @abc.abstractmethod
    def _begin_writing(self, array: Array) -> bool:
        """Tells the framework that the array will change; False if it may not."""

    @abc.abstractmethod
    def _strides(self, array: Array) -> Sequence[int]:
        """In elements."""

    @abc.abstractmethod
    def _contiguous_copy(self, array: Array) -> Array: ...

    @abc.abstractmethod
    def _saturate(self, array: Array) -> Array:
        """The nearest int32 values."""

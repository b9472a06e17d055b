"""What an operation needs from a kind of array, and how its results return to that kind."""

import abc
import functools
import math
import struct
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn, ParamSpec, TypeAlias, TypeVar, cast

from .._runtime import abi, handles
from .._runtime.errors import ArgumentError, Error, called_function

Array: TypeAlias = Any
# An array's address, shape and strides.
Place: TypeAlias = tuple[int, Sequence[int], Sequence[int]]
# All that Python's checks of a call depend on, the places of the inputs that are present, and
# whether autograd is recording.
Fingerprint: TypeAlias = tuple[Hashable, list[Place], bool]

_P = ParamSpec("_P")
_R = TypeVar("_R")

INT32_RANGE = (-(2**31), 2**31 - 1)

# The library's boolean masks are BOOL or UINT8.
_OTHER_INTEGERS = {
    abi.DTYPE_INT8,
    abi.DTYPE_INT16,
    abi.DTYPE_INT32,
    abi.DTYPE_INT64,
    abi.DTYPE_UINT16,
    abi.DTYPE_UINT32,
    abi.DTYPE_UINT64,
}

# fastattn_tensor, which never changes, for each rank: one call packs the shape and strides too.
_PACK_TENSOR = [
    struct.Struct("=Qiiii8x" + f"{rank}q{8 * (abi.MAX_RANK - rank)}x" * 2).pack
    for rank in range(abi.MAX_RANK + 1)
]


def contiguous_strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


class Borrowed(abc.ABC):
    """Our stand-in for an array of a library that has no adapter of its own."""

    @abc.abstractmethod
    def exported(self) -> Array:
        """That library's array of the same memory."""


def exported(result: Any) -> Any:
    """A result, or a tuple of results, in the caller's kind."""
    if type(result) is tuple:
        return tuple([exported(part) for part in result])
    return result.exported() if isinstance(result, Borrowed) else result


def _has_torch() -> bool:
    return sys.modules.get("torch") is not None


# As torch.compiler.assume_constant_result marks it. The tracer would otherwise walk through
# sys.modules, and fail if anything is imported meanwhile.
vars(_has_torch)["_dynamo_marked_constant"] = True


def imported_torch() -> Any:
    """PyTorch, or None if the program has not imported it."""
    if not _has_torch():
        return None
    import torch

    return torch


def eager(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Makes a function one graph break for torch.compile, and returns the caller's kind of array.

    The tracer cannot see that a struct holds an array's address, so it could free the array early.
    """

    @functools.wraps(function)
    def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        torch = imported_torch()
        try:
            compiling = torch is not None and torch.compiler.is_dynamo_compiling()
        except AttributeError:  # a PyTorch that is too old must not stop a call on other arrays
            compiling = False
        target = torch.compiler.disable(function) if compiling else function
        try:
            return cast(_R, exported(target(*args, **kwargs)))
        except RuntimeError as error:
            # Found only now, so that a call which succeeds pays nothing.
            if torch is not None and _lacks_address(torch, error):
                raise Error(
                    f"{called_function() or function.__name__}: this call has no PyTorch operator, "
                    "so it cannot be made under a transform of torch.func"
                ) from error
            raise

    return wrapper


def _lacks_address(torch: Any, error: RuntimeError) -> bool:
    """Whether PyTorch has refused the address of a tensor that a transform wraps."""
    refused = not isinstance(error, Error) and "storage" in str(error)
    return refused and bool(torch._C._are_functorch_transforms_active())


class Arrays(abc.ABC):
    """One framework's arrays on one device. Types are the C ABI's codes.

    An argument passes through accept, indices or mask before any other method sees it.
    """

    # Whether each call waits for its work. Its workspace then comes from the library's own pool.
    waits = False

    def __init__(
        self, kind: str, array_type: type, dtypes: dict[Any, int], gpu: int | None = None
    ) -> None:
        self.kind, self.array_type = kind, array_type
        self.on_gpu = gpu is not None
        self.device_kind = abi.DEVICE_CUDA if self.on_gpu else abi.DEVICE_CPU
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
        if usable.ndim > abi.MAX_RANK:
            raise ArgumentError(f"{name} has rank {usable.ndim}, above {abi.MAX_RANK}")
        return usable

    def optional(self, name: str, array: Array | None) -> Array | None:
        return None if array is None else self.accept(name, array)

    def indices(self, name: str, array: Array | None) -> Array | None:
        """Accepts optional indices. int64 saturates, so that a value out of range stays so."""
        if array is None:
            return None
        array = self.accept(name, array)
        return self._saturate(array) if self.dtype(array) == abi.DTYPE_INT64 else array

    def mask(self, name: str, array: Array | None) -> Array | None:
        """Accepts an optional mask of booleans or integers."""
        if array is None:
            return None
        array = self.accept(name, array)
        return self.cast(array, abi.DTYPE_BOOL) if self.dtype(array) in _OTHER_INTEGERS else array

    def output(self, name: str, array: Array) -> Array:
        """Accepts an array to write into, for which no copy can stand in."""
        if self.accept(name, array) is not array or not self.begin_writing(array):
            raise ArgumentError(f"{name} is read-only, or has a layout that cannot be written")
        return array

    def dtype(self, array: Array) -> int:
        return self._codes[array.dtype]

    def dtype_code(self, dtype: Any) -> int:
        """The code of a caller's `dtype`, which is the framework's; 0 for None."""
        if dtype is None:
            return abi.DTYPE_ABSENT
        for known, code in self._codes.items():
            # NumPy spells a type in several ways, and raises if compared with another framework's.
            try:
                if known == dtype:
                    return code
            except TypeError:
                break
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

    def wide_rows(self, array: Array) -> Array:
        """As `rows`, for an accepted float32 array that a tuned kernel reads beside 16-bit ones."""
        return self._contiguous_copy(array) if self.on_gpu and self._is_misaligned(array) else array

    def scores(self, name: str, array: Array) -> Array:
        """Accepts scores, which tuned kernels take at any alignment if each row is contiguous."""
        array = self.accept(name, array)
        if self.on_gpu and array.ndim and array.shape[-1] > 1 and self._strides(array)[-1] != 1:
            return self._contiguous_copy(array)
        return array

    def needs_repacking(self, array: Array) -> bool:
        """Tuned kernels load 16-bit rows in aligned pieces of 16 bytes, and do not broadcast."""
        return array.itemsize == 2 and self._is_misaligned(array)

    def _is_misaligned(self, array: Array) -> bool:
        shape = array.shape
        if not shape or shape[-1] % 8:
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

    def framework_threads(self) -> int | None:
        """How many CPU threads the framework has been told to use, if it has such a setting."""
        return None

    def needs_gradient(self, *arrays: Array | None) -> bool:
        """Whether the framework is recording a derivative for any of these."""
        return False

    def backward_pass(
        self, name: str, compute: Callable[[], Sequence[Array]], sources: Sequence[Array]
    ) -> Sequence[Array]:
        """The gradients that `compute` makes of `sources`, which autograd may not differentiate."""
        return compute()

    def fingerprint(self, inputs: Sequence[Array], rows: int) -> Fingerprint | None:
        """None if a Shortcut cannot serve. The first `rows` inputs are matrix operands, and the
        last extents of the first three may choose the plan."""
        return None

    def place(self, array: Array) -> Place:
        return self.address(array), array.shape, self._strides(array)

    def with_rank(self, array: Array, rank: int) -> Array:
        """A view with leading axes of extent 1, if the array has fewer than `rank`."""
        return array if array.ndim >= rank else array[(None,) * (rank - array.ndim)]

    def read_table(self, name: str, table: Array, size: str) -> list[int]:
        """Waits for the entries of a table, because the caller left out the keyword `size`."""
        return [int(entry) for entry in table.tolist()]

    def require_operators(self, purpose: str) -> None:
        """Refuses if these arrays cannot be sliced and computed with."""
        return

    def autocast(self, array: Array) -> Array:
        """The array in the type that the framework would now choose for a matrix product."""
        return array

    def empty_like(self, array: Array) -> Array:
        return self.empty(array.shape, self.dtype(array))

    def sum_to(self, array: Array, shape: Sequence[int]) -> Array:
        """Undoes the broadcasting of a `shape` of the array's rank. Sums are float32."""
        axes = tuple(axis for axis, extent in enumerate(shape) if extent != array.shape[axis])
        total_type = self._dtypes[abi.DTYPE_FLOAT32]
        return array.sum(axes, dtype=total_type, keepdims=True) if axes else array

    def _refuse_device(self, name: str, device: object, expected: object) -> NoReturn:
        raise ArgumentError(f"{name} is on {device}, but the first argument is on {expected}")

    @abc.abstractmethod
    def zeros(self, shape: Sequence[int], dtype: int) -> Array: ...

    @abc.abstractmethod
    def empty(self, shape: Sequence[int], dtype: int) -> Array:
        """A new contiguous array."""

    @abc.abstractmethod
    def scalar(self, value: float) -> Array:
        """A new float32 array [1]."""

    @abc.abstractmethod
    def cast(self, array: Array, dtype: int) -> Array:
        """The array itself if it has this type, and otherwise a contiguous copy."""

    @abc.abstractmethod
    def address(self, array: Array) -> int: ...

    @abc.abstractmethod
    def draw_seed(self) -> Array | int:
        """A number, or one int64 on the device, from the framework's generator."""

    @abc.abstractmethod
    def begin_writing(self, array: Array) -> bool:
        """Tells the framework that the array will change; False if it may not."""

    @abc.abstractmethod
    def _usable(self, name: str, array: Array) -> Array:
        """The framework's own part of accept."""

    @abc.abstractmethod
    def _strides(self, array: Array) -> Sequence[int]:
        """In elements."""

    @abc.abstractmethod
    def _contiguous_copy(self, array: Array) -> Array: ...

    @abc.abstractmethod
    def _saturate(self, array: Array) -> Array:
        """The nearest int32 values."""


Context: TypeAlias = handles.Context[Arrays]

# By the array's class and device. Contexts are kept by adapter, so each is made once.
ADAPTERS: dict[tuple[type, object], Arrays] = {}

"""The arrays of any other library that speaks DLPack, such as JAX.

Nothing else is asked of that library: conversions and results use our own memory helpers. DLPack
does not say on which stream its allocator reuses memory, so a GPU call waits for its work.
"""

import ctypes
import math
import sys
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from .._runtime import abi
from .._runtime.errors import ArgumentError
from .._runtime.handles import context_for
from .._runtime.library import check, library
from . import dlpack
from .base import Array, Arrays, Borrowed, contiguous_strides
from .numpy_arrays import DTYPES, NUMPY

_STORED_AS = {code: dtype for dtype, code in DTYPES.items()}
_STORED_AS[abi.DTYPE_BFLOAT16] = np.dtype(np.uint16)
_STORED_AS[abi.DTYPE_FLOAT8_E4M3] = np.dtype(np.uint8)


@runtime_checkable
class _Exporter(Protocol):
    def __dlpack__(self) -> object: ...

    def __dlpack_device__(self) -> tuple[int, int]: ...


def gpu_of(name: str, array: Array) -> int | None:
    try:
        kind, ordinal = array.__dlpack_device__()
    except (BufferError, RuntimeError, TypeError, AttributeError) as error:
        raise ArgumentError(f"{name} is not in one device's memory ({error})") from None
    if kind not in (dlpack.CPU, dlpack.PINNED, dlpack.CUDA, dlpack.MANAGED):
        raise ArgumentError(f"{name} is on DLPack device {kind}, but must be on the CPU or CUDA")
    return int(ordinal) if kind in (dlpack.CUDA, dlpack.MANAGED) else None


def _importer(array: Array) -> Callable[[Any], Array] | None:
    """The from_dlpack of the array's namespace, class or package."""
    namespace = getattr(array, "__array_namespace__", lambda: None)()
    package = sys.modules.get(type(array).__module__.partition(".")[0])
    homes = (namespace, type(array), package)
    return next((home.from_dlpack for home in homes if hasattr(home, "from_dlpack")), None)  # type: ignore[union-attr]


class _Memory:
    def __init__(self, arrays: Arrays, size: int) -> None:
        context, data = context_for(arrays).handle, ctypes.c_void_p()
        check(library().fastattn_allocate(context, max(size, 1), ctypes.byref(data)))
        self.address = data.value or 0
        weakref.finalize(self, library().fastattn_free, context, data).atexit = False


@dataclass(eq=False)
class View(Borrowed):
    """Memory that `owner` keeps alive. It is itself a DLPack array."""

    arrays: "DlpackArrays"
    owner: object
    address: int
    dtype: int
    shape: tuple[int, ...]
    strides: Sequence[int]
    writable: bool = True

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def itemsize(self) -> int:
        return _STORED_AS[self.dtype].itemsize

    def __len__(self) -> int:
        return self.shape[0]

    def tolist(self) -> Any:
        host = NUMPY.empty(self.shape, self.dtype)
        self.arrays.copy(NUMPY.describe(host), self)
        return host.tolist()

    def exported(self) -> Array:
        return self if self.arrays.importer is None else self.arrays.importer(self)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA if self.arrays.on_gpu else dlpack.CPU, self.arrays.device_ordinal

    def __dlpack__(
        self,
        *,
        stream: Any = None,  # the contents are complete, so any may read them
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        device = self.__dlpack_device__()
        if dl_device is not None and tuple(dl_device) != device:
            raise BufferError(f"the array is on device {device}, not {dl_device}")
        view = self.arrays.converted(self, self.dtype) if copy else self
        layout = (view.address, view.shape, view.strides, view.dtype, _STORED_AS[view.dtype])
        return dlpack.lend(view.owner, *layout, device, max_version)


class DlpackArrays(Arrays):
    waits = True

    def __init__(self, example: Array, gpu: int | None) -> None:
        super().__init__("DLPack array", _Exporter, {code: code for code in _STORED_AS}, gpu)
        self._gpu, self.importer = gpu, _importer(example)

    def wait(self) -> None:
        return  # every call already has

    def copy(self, destination: bytes, source: View | bytes) -> None:
        stream = context_for(self).stream()
        sides = destination, source if isinstance(source, bytes) else self.describe(source)
        check(library().fastattn_copy(stream, *map(abi.Tensor.from_buffer_copy, sides)))
        check(library().fastattn_stream_synchronize(stream))

    def converted(self, array: View, dtype: int) -> View:
        result = self.empty(array.shape, dtype)
        self.copy(self.describe(result), array)
        return result

    def empty(self, shape: Sequence[int], dtype: int) -> View:
        memory = _Memory(self, math.prod(shape) * _STORED_AS[dtype].itemsize)
        return View(self, memory, memory.address, dtype, tuple(shape), contiguous_strides(shape))

    def zeros(self, shape: Sequence[int], dtype: int) -> View:
        host = np.zeros(shape, np.float32 if dtype == abi.DTYPE_BFLOAT16 else _STORED_AS[dtype])
        result = self.empty(shape, dtype)
        self.copy(self.describe(result), NUMPY.describe(host))
        return result

    def scalar(self, value: float) -> View:
        host, result = NUMPY.scalar(value), self.empty((1,), abi.DTYPE_FLOAT32)
        self.copy(self.describe(result), NUMPY.describe(host))
        return result

    def cast(self, array: View, dtype: int) -> Array:
        return array if array.dtype == dtype else self.converted(array, dtype)

    def with_rank(self, array: View, rank: int) -> Array:
        extra = max(rank - array.ndim, 0)
        shape, strides = (1,) * extra + array.shape, (*[0] * extra, *array.strides)
        return View(self, array.owner, array.address, array.dtype, shape, strides, array.writable)

    def output(self, name: str, array: Array) -> Array:
        view = self.accept(name, array)
        if not view.writable:
            raise ArgumentError(f"{name} is immutable, or its library does not say that it is not")
        return view

    def dtype_code(self, dtype: Any) -> int:
        # Array libraries name their types as NumPy does.
        name = getattr(dtype, "__name__", str(dtype)).rpartition(".")[2]
        return abi.DTYPE_BFLOAT16 if name == "bfloat16" else NUMPY.dtype_code(dtype)

    def require_operators(self, purpose: str) -> None:
        raise ArgumentError(f"{purpose} needs a NumPy array, a PyTorch tensor or a CuPy array")

    def address(self, array: View) -> int:
        return array.address

    def draw_seed(self) -> int:
        return int(NUMPY.draw_seed()[0])

    def _usable(self, name: str, array: Array) -> Array:
        if (gpu := gpu_of(name, array)) != self._gpu:
            self._refuse_device(
                name, *("the CPU" if x is None else f"GPU {x}" for x in (gpu, self._gpu))
            )
        if isinstance(array, View):
            return array
        tensor = abi.Tensor()
        try:
            capsule = dlpack.borrow(array, self.on_gpu)
            address, writable = dlpack.contents(capsule)
            check(library().fastattn_tensor_from_dlpack(address, tensor))
        except (BufferError, ArgumentError) as error:
            raise ArgumentError(f"{name} cannot be read through DLPack ({error})") from None
        shape, strides = tuple(tensor.shape[: tensor.rank]), tensor.strides[: tensor.rank]
        return View(self, capsule, tensor.data or 0, tensor.dtype, shape, strides, writable)

    def begin_writing(self, array: View) -> bool:
        return array.writable

    def _strides(self, array: View) -> Sequence[int]:
        return array.strides

    def _contiguous_copy(self, array: View) -> Array:
        return self.converted(array, array.dtype)

    def _saturate(self, array: View) -> Array:
        return self.converted(array, abi.DTYPE_INT32)

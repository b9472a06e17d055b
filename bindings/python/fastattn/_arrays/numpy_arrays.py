"""NumPy arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._runtime import abi
from .base import INT32_RANGE, Array, Arrays

DTYPES: dict[np.dtype[Any], int] = {
    np.dtype(np.float16): abi.DTYPE_FLOAT16,
    np.dtype(np.float32): abi.DTYPE_FLOAT32,
    np.dtype(np.float64): abi.DTYPE_FLOAT64,
    np.dtype(np.int8): abi.DTYPE_INT8,
    np.dtype(np.int16): abi.DTYPE_INT16,
    np.dtype(np.int32): abi.DTYPE_INT32,
    np.dtype(np.int64): abi.DTYPE_INT64,
    np.dtype(np.uint8): abi.DTYPE_UINT8,
    np.dtype(np.uint16): abi.DTYPE_UINT16,
    np.dtype(np.uint32): abi.DTYPE_UINT32,
    np.dtype(np.uint64): abi.DTYPE_UINT64,
    np.dtype(np.bool_): abi.DTYPE_BOOL,
}
# By name, since they come from the package ml_dtypes, which only the caller imports.
_ML_DTYPES = {"bfloat16": abi.DTYPE_BFLOAT16, "float8_e4m3fn": abi.DTYPE_FLOAT8_E4M3}


class NumpyArrays(Arrays):
    def __init__(self, kind: str, array_type: type, gpu: int | None = None) -> None:
        super().__init__(kind, array_type, dict(DTYPES), gpu)

    def _learn(self, dtype: Any) -> None:
        if dtype not in self._codes and (code := _ML_DTYPES.get(dtype.name)):
            self._dtypes[code] = dtype
            self._codes[dtype] = code

    def zeros(self, shape: Sequence[int], dtype: int) -> Array:
        return np.zeros(shape, self._dtypes[dtype])

    def empty(self, shape: Sequence[int], dtype: int) -> Array:
        return np.empty(shape, self._dtypes[dtype])

    def scalar(self, value: float) -> Array:
        return np.full(1, value, np.float32)

    def cast(self, array: Array, dtype: int) -> Array:
        return array if self.dtype(array) == dtype else array.astype(self._dtypes[dtype], order="C")

    def address(self, array: Array) -> int:
        return int(array.ctypes.data)

    def draw_seed(self) -> Array:
        # The global generator, so that np.random.seed repeats a run.
        return np.random.randint(2**63, size=1, dtype=np.int64)

    def _usable(self, name: str, array: Array) -> Array:
        self._learn(array.dtype)
        if array.flags.aligned and array.dtype.isnative and min(array.strides, default=0) >= 0:
            return array
        return self._contiguous_copy(array)

    def begin_writing(self, array: Array) -> bool:
        return bool(array.flags.writeable)

    def _strides(self, array: Array) -> Sequence[int]:
        return [stride // array.itemsize for stride in array.strides]

    def _contiguous_copy(self, array: Array) -> Array:
        return array.astype(array.dtype.newbyteorder("="), order="C")

    def _saturate(self, array: Array) -> Array:
        return array.clip(*INT32_RANGE).astype(np.int32)


NUMPY = NumpyArrays("NumPy array", np.ndarray)

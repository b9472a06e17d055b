"""CuPy arrays, on CuPy's current stream."""

from collections.abc import Sequence

import cupy  # type: ignore[import-not-found, unused-ignore]

from .base import Array
from .numpy_arrays import NumpyArrays


class CupyArrays(NumpyArrays):
    """CuPy works on its current device, so whatever allocates or launches selects ours first."""

    def __init__(self, gpu: int) -> None:
        super().__init__("CuPy array", cupy.ndarray, gpu)

    def current_stream(self) -> int:
        return int(cupy.cuda.get_current_stream(self.device_ordinal).ptr)

    def is_capturing(self) -> bool:
        with cupy.cuda.Device(self.device_ordinal):
            return bool(cupy.cuda.get_current_stream().is_capturing())

    def wait(self) -> None:
        cupy.cuda.Device(self.device_ordinal).synchronize()

    def empty(self, shape: Sequence[int], dtype: int) -> Array:
        with cupy.cuda.Device(self.device_ordinal):
            return cupy.empty(tuple(shape), self._dtypes[dtype])

    def zeros(self, shape: Sequence[int], dtype: int) -> Array:
        with cupy.cuda.Device(self.device_ordinal):
            return cupy.zeros(tuple(shape), self._dtypes[dtype])

    def scalar(self, value: float) -> Array:
        with cupy.cuda.Device(self.device_ordinal):
            return cupy.full(1, value, cupy.float32)

    def cast(self, array: Array, dtype: int) -> Array:
        with cupy.cuda.Device(self.device_ordinal):
            return super().cast(array, dtype)

    def address(self, array: Array) -> int:
        return int(array.data.ptr)

    def draw_seed(self) -> int:
        # CuPy's generator always writes on the default stream, where ours might not wait for it.
        with cupy.cuda.Device(self.device_ordinal), cupy.cuda.Stream.null:
            return int(cupy.random.random(1).get()[0] * 2**53)

    def _usable(self, name: str, array: Array) -> Array:
        if array.device.id != self.device_ordinal:
            self._refuse_device(name, f"GPU {array.device.id}", f"GPU {self.device_ordinal}")
        self._learn(array.dtype)
        return array if min(array.strides, default=0) >= 0 else self._contiguous_copy(array)

    def begin_writing(self, array: Array) -> bool:
        return True

    def _contiguous_copy(self, array: Array) -> Array:
        with cupy.cuda.Device(self.device_ordinal):
            return array.copy(order="C")

    def _saturate(self, array: Array) -> Array:
        with cupy.cuda.Device(self.device_ordinal):
            return super()._saturate(array)

"""PyTorch tensors, with autograd."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.autograd.function import once_differentiable

from .. import _abi
from .._eager import eager
from .._errors import ArgumentError
from .base import INT32_RANGE, Array, Arrays, Differentiable

_DTYPES = {
    torch.float16: _abi.DTYPE_FLOAT16,
    torch.bfloat16: _abi.DTYPE_BFLOAT16,
    torch.float32: _abi.DTYPE_FLOAT32,
    torch.float64: _abi.DTYPE_FLOAT64,
    torch.int8: _abi.DTYPE_INT8,
    torch.int16: _abi.DTYPE_INT16,
    torch.int32: _abi.DTYPE_INT32,
    torch.int64: _abi.DTYPE_INT64,
    torch.uint8: _abi.DTYPE_UINT8,
    torch.uint16: _abi.DTYPE_UINT16,
    torch.uint32: _abi.DTYPE_UINT32,
    torch.uint64: _abi.DTYPE_UINT64,
    torch.bool: _abi.DTYPE_BOOL,
}


class Fastattn(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, operation: Differentiable, *inputs: Array) -> tuple[Array, ...]:
        outputs = operation.forward(inputs)
        ctx.operation = operation
        # Lengths, masks and seeds are saved too, so that changing one in place is an error.
        ctx.save_for_backward(*operation.keep(inputs, outputs))
        ctx.set_materialize_grads(False)
        return outputs

    @staticmethod
    @eager
    @once_differentiable
    def backward(ctx: Any, *gradients: Array) -> tuple[Array, ...]:
        wanted, results = ctx.needs_input_grad[1:], ()
        if any(gradient is not None for gradient in gradients):
            results = ctx.operation.backward(ctx.saved_tensors, gradients, wanted)
        return (None, *results, *[None] * (len(wanted) - len(results)))


class TorchArrays(Arrays):
    def __init__(self, name: str, device: torch.device) -> None:
        if device.type not in ("cpu", "cuda"):
            raise ArgumentError(f"{name} is on {device}, but must be on the CPU or a CUDA device")
        gpu = device.index if device.type == "cuda" else None
        super().__init__("PyTorch tensor", torch.Tensor, _DTYPES, gpu)
        self._device = device

    def current_stream(self) -> int:
        # torch.cuda.current_stream gives the same, but builds a Stream object on each call.
        return torch._C._cuda_getCurrentRawStream(self.device_ordinal) if self.on_gpu else 0

    def is_capturing(self) -> bool:
        if not self.on_gpu:
            return False
        with torch.cuda.device(self.device_ordinal):
            return torch.cuda.is_current_stream_capturing()

    def wait(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize(self._device)

    def is_deterministic(self) -> bool:
        return torch.are_deterministic_algorithms_enabled()

    def needs_gradient(self, *arrays: Array | None) -> bool:
        given = [array for array in arrays if array is not None]
        if torch.is_grad_enabled() and any(array.requires_grad for array in given):
            return True
        # A tangent of forward mode must reach autograd as well, to be refused there.
        return forward_ad._current_level >= 0 and any(
            forward_ad.unpack_dual(array).tangent is not None for array in given
        )

    def apply(self, operation: Differentiable, inputs: Sequence[Array]) -> tuple[Array, ...]:
        function: Any = Fastattn
        return tuple(function.apply(operation, *inputs))

    def empty(self, shape: Sequence[int], dtype: int) -> Array:
        return torch.empty(shape, dtype=self._dtypes[dtype], device=self._device)

    def cast(self, array: torch.Tensor, dtype: int) -> Array:
        if self.dtype(array) == dtype:
            return array
        return array.to(self._dtypes[dtype], memory_format=torch.contiguous_format)

    def autocast(self, array: torch.Tensor) -> Array:
        kind = self._device.type
        eligible = array.is_floating_point() and array.dtype != torch.float64
        if eligible and torch.is_autocast_enabled(kind):
            return array.to(torch.get_autocast_dtype(kind))
        return array

    def address(self, array: torch.Tensor) -> int:
        return array.data_ptr()

    def draw_seed(self) -> Array:
        # Drawn by a kernel, so that each replay of a CUDA graph gets a new one.
        return self.empty((1,), _abi.DTYPE_INT64).random_()

    def _usable(self, name: str, array: torch.Tensor) -> Array:
        if array.device != self._device:
            raise ArgumentError(
                f"{name} is on {array.device}, but the first argument is on {self._device}"
            )
        if array.layout != torch.strided or array.is_nested:
            raise ArgumentError(f"{name} is sparse or nested, but must be a plain strided tensor")
        return array.resolve_neg() if array.is_neg() else array

    def _begin_writing(self, array: torch.Tensor) -> bool:
        # So that autograd refuses a backward pass which needs the old contents.
        torch.autograd.graph.increment_version(array)
        return True

    def _strides(self, array: torch.Tensor) -> Sequence[int]:
        return array.stride()

    def _contiguous_copy(self, array: torch.Tensor) -> Array:
        return array.clone(memory_format=torch.contiguous_format)

    def _saturate(self, array: torch.Tensor) -> Array:
        return array.clamp(*INT32_RANGE).to(torch.int32)

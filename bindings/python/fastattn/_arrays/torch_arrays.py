"""PyTorch tensors. torch.compile traces this adapter as far as the call of an operator."""

import functools
from collections.abc import Sequence
from math import gcd
from typing import Any

import torch
from torch.autograd import forward_ad

from .._runtime import abi
from .._runtime.errors import ArgumentError
from .._runtime.handles import context_for
from .base import ADAPTERS, INT32_RANGE, Array, Arrays, Context, Fingerprint, Place
from .function import FUNCTIONS, Autograd, Function, Named, Spec
from .torch_autograd import Tape
from .torch_guards import guarded_backward, has_tangent, refuse_tangents
from .torch_operators import define_operators
from .torch_transforms import is_transforming, read_table, requires_gradient

_DTYPES = {
    torch.float16: abi.DTYPE_FLOAT16,
    torch.bfloat16: abi.DTYPE_BFLOAT16,
    torch.float32: abi.DTYPE_FLOAT32,
    torch.float64: abi.DTYPE_FLOAT64,
    torch.float8_e4m3fn: abi.DTYPE_FLOAT8_E4M3,
    torch.int8: abi.DTYPE_INT8,
    torch.int16: abi.DTYPE_INT16,
    torch.int32: abi.DTYPE_INT32,
    torch.int64: abi.DTYPE_INT64,
    torch.uint8: abi.DTYPE_UINT8,
    torch.uint16: abi.DTYPE_UINT16,
    torch.uint32: abi.DTYPE_UINT32,
    torch.uint64: abi.DTYPE_UINT64,
    torch.bool: abi.DTYPE_BOOL,
}


_PLAIN_TYPES = frozenset((torch.Tensor, torch.nn.Parameter, type(None)))

_is_compiling = torch.compiler.is_dynamo_compiling


def _is_intercepted() -> bool:
    """Whether something is watching the dispatcher, and so has to see an operator."""
    return (
        _is_compiling()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
    )


class TorchArrays(Arrays, Autograd):
    def __init__(self, name: str, device: Any) -> None:
        if device.type not in ("cpu", "cuda"):
            raise ArgumentError(f"{name} is on {device}, but must be on the CPU or a CUDA device")
        gpu = device.index if device.type == "cuda" else None
        super().__init__("PyTorch tensor", torch.Tensor, _DTYPES, gpu)
        self._device, self._kind = device, device.type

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

    framework_threads: Any = staticmethod(torch.get_num_threads)

    def needs_gradient(self, *arrays: Array | None) -> bool:
        if torch.is_grad_enabled():
            for array in arrays:
                if array is not None and array.requires_grad:
                    return True
            # torch.compile cannot look into a wrapper. An operator finds out at the level below.
            if not _is_compiling() and is_transforming() and requires_gradient(arrays):
                return True
        return has_tangent(arrays)

    def needs_operator(self, given: Sequence[Array]) -> bool:
        return _is_intercepted() or not _PLAIN_TYPES.issuperset(map(type, given))

    def call(self, function: Function, named: Named, everything: bool) -> Sequence[Array]:
        inputs = list(named.values())
        refuse_tangents(function.title, inputs)
        if self.needs_operator(inputs):
            return _OPERATORS[function.name].forward(function, named)  # type: ignore[no-any-return]
        context: Context = context_for(self)
        if not self.needs_gradient(*inputs[: function.differentiable]):
            return function.run(context, named, everything)
        run = functools.partial(function.run, context, named)
        return Tape(function, context, inputs).record(run, True, inputs)

    def call_backward(
        self,
        function: Function,
        kept: Sequence[Array],
        gradients: Sequence[Array],
        specs: Sequence[Spec | None],
    ) -> list[Array]:
        return _OPERATORS[function.name].backward(function, kept, gradients, specs)

    backward_pass: Any = staticmethod(guarded_backward)
    read_table: Any = staticmethod(read_table)

    def fingerprint(self, inputs: Sequence[Array], rows: int) -> Fingerprint | None:
        if _is_intercepted() or forward_ad._current_level >= 0:
            return None
        kinds: list[object] = []
        places, recording = [], False
        for array in inputs:
            if array is None:
                kinds.append(None)
                continue
            if type(array) not in _PLAIN_TYPES or array.is_neg():
                return None
            try:
                address, shape, strides = place = array.data_ptr(), array.shape, array.stride()
            except RuntimeError:  # it is sparse or nested
                return None
            width = None
            if len(kinds) < 3 and strides:
                width = shape[-1]
                # The first tests are quick, and pass nearly all that needs no repacking.
                if (
                    self.on_gpu
                    and (address % 16 or strides[-1] != 1 or gcd(*strides[:-1]) % 8 or 0 in strides)
                    and len(kinds) < rows
                    and self.needs_repacking(array)
                ):
                    return None
            if needed := array.requires_grad:
                recording = True
            kinds.append((array.dtype, array.device, len(strides), width, needed))
            places.append(place)
        if torch.is_autocast_enabled(self._kind):
            # Only a call that autocast leaves as it is gets a shortcut.
            kinds.append(torch.get_autocast_dtype(self._kind))
        return tuple(kinds), places, recording and torch.is_grad_enabled()

    def recorder(self, function: Function, context: Context, inputs: Sequence[Array]) -> Any:
        return Tape(function, context, inputs).record

    def place(self, array: torch.Tensor) -> Place:
        return array.data_ptr(), array.shape, array.stride()

    def empty(self, shape: Sequence[int], dtype: int) -> Array:
        # By keyword, the shape is parsed in half the time.
        return torch.empty(size=shape, dtype=self._dtypes[dtype], device=self._device)

    def zeros(self, shape: Sequence[int], dtype: int) -> Array:
        return torch.zeros(shape, dtype=self._dtypes[dtype], device=self._device)

    def scalar(self, value: float) -> Array:
        return torch.full((1,), value, dtype=torch.float32, device=self._device)

    def cast(self, array: torch.Tensor, dtype: int) -> Array:
        if self.dtype(array) == dtype:
            return array
        return array.to(self._dtypes[dtype], memory_format=torch.contiguous_format)

    def autocast(self, array: Array) -> Array:
        eligible = (
            torch.is_autocast_enabled(self._kind)
            and isinstance(array, torch.Tensor)
            and array.dtype in (torch.float16, torch.bfloat16, torch.float32)
            and array.device == self._device
        )
        return array.to(torch.get_autocast_dtype(self._kind)) if eligible else array

    address: Any = staticmethod(torch.Tensor.data_ptr)

    def draw_seed(self) -> Array:
        # Drawn by a kernel, so that each replay of a CUDA graph gets a new one; and outside the
        # operator, which the compiler would otherwise merge with an equal call.
        return torch.randint(2**62, (1,), dtype=torch.int64, device=self._device)

    def _usable(self, name: str, array: torch.Tensor) -> Array:
        if array.device != self._device:
            self._refuse_device(name, array.device, self._device)
        if array.layout != torch.strided or array.is_nested:
            raise ArgumentError(f"{name} is sparse or nested, but must be a plain strided tensor")
        return array.resolve_neg() if not _is_compiling() and array.is_neg() else array

    def begin_writing(self, array: torch.Tensor) -> bool:
        # So that autograd refuses a backward pass which needs the old contents.
        if not _is_compiling():
            torch.autograd.graph.increment_version(array)
        return True

    def _strides(self, array: torch.Tensor) -> Sequence[int]:
        return array.stride()

    def _contiguous_copy(self, array: torch.Tensor) -> Array:
        return array.clone(memory_format=torch.contiguous_format)

    def _saturate(self, array: torch.Tensor) -> Array:
        return array.clamp(*INT32_RANGE).to(torch.int32)


def arrays_on(name: str, device: Any) -> Arrays:
    """The one adapter for the device of the argument `name`."""
    key = (torch.Tensor, device)
    return ADAPTERS.get(key) or ADAPTERS.setdefault(key, TorchArrays(name, device))


# Defined on import, which torch.compile runs and does not trace.
_OPERATORS = {name: define_operators(kind, arrays_on) for name, kind in FUNCTIONS.items()}

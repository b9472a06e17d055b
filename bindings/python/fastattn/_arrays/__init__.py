"""One adapter for each kind of array. A framework is imported only once its array is seen."""

import contextvars
import sys

import numpy as np

from .._runtime.errors import ArgumentError
from .base import ADAPTERS, Array, Arrays, Context, eager, imported_torch
from .numpy_arrays import NUMPY

__all__ = ["NUMPY", "Array", "Arrays", "Context", "arrays_of", "eager", "register_torch_operators"]

# The adapter of a framework that is tracing this thread's call, if that is not PyTorch.
TRACING = contextvars.ContextVar[Arrays | None]("fastattn_tracing", default=None)


def register_torch_operators() -> None:
    """Defines torch.ops.fastattn, as the first call with a tensor does. It imports PyTorch."""
    from . import torch_arrays  # noqa: F401


def arrays_of(name: str, array: Array) -> Arrays:
    """The adapter for the kind and the device of this argument."""
    torch = imported_torch()
    if torch is not None and isinstance(array, torch.Tensor):
        try:
            compiling = torch.compiler.is_dynamo_compiling()
        except AttributeError:  # importing the adapter says that this PyTorch is too old
            compiling = False
        if compiling:
            from .torch_arrays import TorchArrays

            # Compiled code that had read the cache would be discarded whenever it grew.
            return TorchArrays(name, array.device)
        if known := ADAPTERS.get((torch.Tensor, array.device)):
            return known
        from .torch_arrays import arrays_on

        return arrays_on(name, array.device)
    if isinstance(array, np.ndarray):
        return NUMPY
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(array, cupy.ndarray):
        from .cupy_arrays import CupyArrays

        key = (cupy.ndarray, array.device.id)
        return ADAPTERS.get(key) or ADAPTERS.setdefault(key, CupyArrays(array.device.id))
    if tracing := TRACING.get():
        return tracing
    jax = sys.modules.get("jax")
    if jax is not None and isinstance(array, jax.core.Tracer):
        raise ArgumentError(f"{name} is being traced by JAX, so call the function of fastattn.jax")
    if hasattr(array, "__dlpack_device__"):
        from .dlpack_arrays import DlpackArrays, View, gpu_of

        if isinstance(array, View):
            return array.arrays
        key = (type(array), gpu := gpu_of(name, array))
        return ADAPTERS.get(key) or ADAPTERS.setdefault(key, DlpackArrays(array, gpu))
    raise ArgumentError(
        f"{name} is of type {type(array).__name__}, but must be a NumPy, PyTorch, CuPy or other "
        "DLPack array"
    )

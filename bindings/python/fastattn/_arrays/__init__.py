"""One adapter for each kind of array. A framework is imported only once its array is seen."""

import importlib
import sys

import numpy as np

from .._errors import ArgumentError
from .base import Array, Arrays
from .numpy_arrays import NUMPY

__all__ = ["NUMPY", "Array", "Arrays", "arrays_of", "register_torch_operators"]

# By the array's class and device.
_known: dict[tuple[type, object], Arrays] = {}


def register_torch_operators() -> None:
    """Defines torch.ops.fastattn, as the first call with a tensor does. It imports PyTorch."""
    importlib.import_module(".torch_operators", __name__)


def _torch_arrays(name: str, device: object) -> Arrays:
    from .torch_arrays import TorchArrays

    return TorchArrays(name, device)


def arrays_of(name: str, array: Array) -> Arrays:
    """The adapter for the kind and the device of this argument."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        try:
            compiling = torch.compiler.is_dynamo_compiling()
        except AttributeError:  # importing the adapter says that this PyTorch is too old
            compiling = False
        if compiling:
            # Compiled code that had read the cache would be discarded whenever it grew.
            return _torch_arrays(name, array.device)
        key = (torch.Tensor, array.device)
        return _known.get(key) or _known.setdefault(key, _torch_arrays(name, array.device))
    if isinstance(array, np.ndarray):
        return NUMPY
    cupy = sys.modules.get("cupy")
    if cupy is not None and isinstance(array, cupy.ndarray):
        from .cupy_arrays import CupyArrays

        key = (cupy.ndarray, array.device.id)
        return _known.get(key) or _known.setdefault(key, CupyArrays(array.device.id))
    if hasattr(array, "__dlpack_device__"):
        from .dlpack_arrays import DlpackArrays, View, gpu_of

        if isinstance(array, View):
            return array.arrays
        key = (type(array), gpu := gpu_of(name, array))
        return _known.get(key) or _known.setdefault(key, DlpackArrays(array, gpu))
    raise ArgumentError(
        f"{name} is of type {type(array).__name__}, but must be a NumPy, PyTorch, CuPy or other "
        "DLPack array"
    )

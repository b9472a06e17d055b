"""One adapter for each kind of array. A framework is imported only once its array is seen."""

import sys

import numpy as np

from .._errors import ArgumentError
from .base import Array, Arrays, Differentiable
from .numpy_arrays import NUMPY

__all__ = ["NUMPY", "Array", "Arrays", "Differentiable", "arrays_of"]

# By the array's class and device.
_known: dict[tuple[type, object], Arrays] = {}


def arrays_of(name: str, array: Array) -> Arrays:
    """The adapter for the kind and the device of this argument."""
    if isinstance(array, np.ndarray):
        return NUMPY
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(array, torch.Tensor):
        raise ArgumentError(
            f"{name} is of type {type(array).__name__}, but must be a NumPy array or PyTorch tensor"
        )
    key = (torch.Tensor, array.device)
    if (arrays := _known.get(key)) is None:
        from .torch_arrays import TorchArrays

        arrays = _known.setdefault(key, TorchArrays(name, array.device))
    return arrays

"""DLPack's capsules: reading another library's, and making our own."""

import ctypes
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._runtime import abi

CPU, CUDA, PINNED, MANAGED = 1, 2, 3, 13
LEGACY_DEFAULT_STREAM = 1

_VERSIONED, _LEGACY = b"dltensor_versioned", b"dltensor"
_READ_ONLY, _COPIED = 1, 2
_BFLOAT = 4
# In DLManagedTensorVersioned.
_FLAGS_OFFSET, _TENSOR_OFFSET = 24, 32

_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _TensorHead(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


def contents(capsule: object) -> tuple[int, bool]:
    """The address of a capsule's DLTensor, and whether writing to it changes the array.

    A capsule from before version 1 cannot say, and JAX gives those for its immutable arrays.
    """
    if not _is_named(capsule, _VERSIONED):
        return _pointer(capsule, _LEGACY), False
    managed = _pointer(capsule, _VERSIONED)
    flags = ctypes.c_uint64.from_address(managed + _FLAGS_OFFSET).value
    return managed + _TENSOR_OFFSET, not flags & (_READ_ONLY | _COPIED)


def borrow(array: Any, on_gpu: bool) -> object:
    """A capsule that is never consumed, and so holds the memory until it is itself freed."""
    stream = LEGACY_DEFAULT_STREAM if on_gpu else None
    try:
        return array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:
        return array.__dlpack__(stream=stream)


def lend(
    owner: object,
    address: int,
    shape: Sequence[int],
    strides: Sequence[int],
    dtype: int,
    stored_as: np.dtype[Any],
    device: tuple[int, int],
    max_version: tuple[int, int] | None,
) -> object:
    """A capsule that keeps `owner` alive.

    NumPy makes it, because its deleter is safe on any thread and at exit, as one in Python is not.
    NumPy never reads the memory, so only the device and bfloat16 need correcting.
    """
    interface = {
        "version": 3,
        "data": (address, False),
        "shape": tuple(shape),
        "strides": tuple(stride * stored_as.itemsize for stride in strides),
        "typestr": stored_as.str,
    }
    carrier: Any = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))
    try:
        capsule = carrier.__dlpack__(max_version=max_version)
    except TypeError:  # NumPy before 2.1
        capsule = carrier.__dlpack__()
    head = _TensorHead.from_address(contents(capsule)[0])
    head.device_type, head.device_id = device
    if dtype == abi.DTYPE_BFLOAT16:
        head.type_code = _BFLOAT
    return capsule

"""Finds and loads libfastattn on first use, and turns its statuses into exceptions."""

import ctypes
import functools
import os
import re
from pathlib import Path

from . import _abi
from ._caller import called_function
from ._errors import ArgumentError, Error

_SONAME = "libfastattn.so.1"


def _location() -> str:
    if chosen := os.environ.get("FASTATTN_LIBRARY"):
        return chosen
    bundled = Path(__file__).with_name(_SONAME)
    return str(bundled) if bundled.exists() else _SONAME


@functools.cache
def library() -> ctypes.CDLL:
    location = _location()
    try:
        loaded = ctypes.CDLL(location)
        for name, (result, *parameters) in _abi.PROTOTYPES.items():
            function = getattr(loaded, name)
            function.restype, function.argtypes = result, parameters
    except OSError as error:
        raise Error(
            f"cannot load {location} ({error}): install the package with pip, "
            "or set FASTATTN_LIBRARY to the library's path"
        ) from None
    except AttributeError as error:
        raise Error(f"{location} is not libfastattn, or is too old ({error})") from None
    return loaded


def check(status: int) -> None:
    """Raises the failure of the C call that this thread has just made, under Python's name."""
    if status != _abi.SUCCESS:
        refused = status in (_abi.ERROR_INVALID_ARGUMENT, _abi.ERROR_UNSUPPORTED)
        message = library().fastattn_last_error().decode(errors="replace")
        symbol, _, reason = message.partition(": ")
        name = called_function() or re.sub("_(workspace_size|kernel_name)$", "", symbol)
        raise (ArgumentError if refused else Error)(f"{name}: {reason}")

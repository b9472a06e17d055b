"""Finds and loads libfastattn on first use, and turns its statuses into exceptions."""

import ctypes
import functools
import os
import re
import sys
from pathlib import Path

from . import abi
from .errors import ArgumentError, Error, called_function

_SONAME = "libfastattn.so.1"


def bundled(name: str) -> Path | None:
    """What cmake/Install.cmake put in the package. An editable one spans two folders."""
    folders = sys.modules[__name__.rsplit(".", 2)[0]].__path__
    return next(filter(Path.exists, (Path(folder, name) for folder in folders)), None)


def _location() -> str:
    return os.environ.get("FASTATTN_LIBRARY") or str(bundled(_SONAME) or _SONAME)


@functools.cache
def library() -> ctypes.CDLL:
    location = _location()
    try:
        loaded = ctypes.CDLL(location)
        for name, (result, *parameters) in abi.PROTOTYPES.items():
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
    if status != abi.SUCCESS:
        refused = status in (abi.ERROR_INVALID_ARGUMENT, abi.ERROR_UNSUPPORTED)
        message = library().fastattn_last_error().decode(errors="replace")
        symbol, _, reason = message.partition(": ")
        name = called_function() or re.sub("_(workspace_size|kernel_name)$", "", symbol)
        raise (ArgumentError if refused else Error)(f"{name}: {reason}")

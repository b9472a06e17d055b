"""Loads libfastattn_xla.so, which bindings/xla builds, and makes its handler known to XLA."""

import ctypes
import enum
from pathlib import Path

import jax

from .._runtime.errors import Error
from .._runtime.handles import RUNNERS, thread_count
from .._runtime.library import check, library

# Cached programs hold this name, so it must change if the meaning of an attribute does.
TARGET = "fastattn_operation_1"

_FILE = "libfastattn_xla.so"
_OLDEST = (0, 10)  # pyproject.toml repeats it


class Link(enum.IntEnum):
    """What the handler fills in: see bindings/xla/handler.cpp."""

    TENSOR, POINTER, SAVED, STRUCT, WORKSPACE = range(5)


class _Handler:
    def __init__(self) -> None:
        location = Path(library()._name)
        # A bare name is left to the loader's search, as the library's was.
        beside = (location.resolve() if "/" in library()._name else location).with_name(_FILE)
        try:
            self._loaded = ctypes.CDLL(str(beside))
        except OSError as error:
            raise Error(
                f"cannot load {beside} ({error}): fastattn.jax needs it beside the library, "
                "where the build and the wheel put it"
            ) from None
        self._loaded.fastattn_xla_attach(ctypes.c_void_p(library()._handle))
        self.set_threads(thread_count(None))
        for platform in ("cpu", "CUDA"):
            function = self._loaded[f"fastattn_xla_{platform.lower()}"]
            jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(function), platform=platform)

    def set_threads(self, count: int) -> None:
        self._loaded.fastattn_xla_set_threads(count)

    def synchronize(self) -> None:
        check(self._loaded.fastattn_xla_synchronize())


def register() -> None:
    if jax.__version_info__[:2] < _OLDEST:
        raise Error(
            f"JAX is version {jax.__version__}, but fastattn.jax needs "
            f"{_OLDEST[0]}.{_OLDEST[1]} or later"
        )
    RUNNERS.append(_Handler())

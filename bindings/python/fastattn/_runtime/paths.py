"""Where the library and its files are, for building other code against them."""

import ctypes
import os
from pathlib import Path

from .errors import Error
from .library import bundled, library

_RTLD_DI_LINKMAP = 2


class _LinkMap(ctypes.Structure):
    """The start of the loader's record of a library."""

    _fields_ = (("address", ctypes.c_void_p), ("name", ctypes.c_char_p))


def file_of(loaded: ctypes.CDLL) -> Path:
    """The file that the loader chose, which may have been asked for by its name alone."""
    record = ctypes.POINTER(_LinkMap)()
    handle = ctypes.c_void_p(loaded._handle)
    if ctypes.CDLL(None).dlinfo(handle, _RTLD_DI_LINKMAP, ctypes.byref(record)) != 0:
        raise Error(f"the loader does not say where {loaded._name} is")
    return Path(os.fsdecode(record.contents.name)).absolute()


def _folder_of(name: str, depth: int) -> str:
    if (path := bundled(name)) is None:
        raise Error(
            f"the package has no {name}, since pip did not install it: install it with pip, or "
            "use the files that `cmake --install` gives"
        )
    return str(path.parents[depth])


def get_library() -> str:
    """The path of the libfastattn.so.1 that this process uses, which it loads if need be."""
    return str(file_of(library()))


def get_include() -> str:
    """The folder to give a compiler, so that it finds `<fastattn/fastattn.h>` in this package."""
    return _folder_of("include/fastattn/fastattn.h", 1)


def get_cmake_dir() -> str:
    """The value of fastattn_DIR with which find_package(fastattn) takes this package's library."""
    return _folder_of("cmake/fastattnConfig.cmake", 0)

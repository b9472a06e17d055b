"""Contexts, streams and plans, made on first use.

None that is cached here is ever destroyed: a captured CUDA graph may refer to any of them, and a
stream handle holds its pending fault.
"""

import contextlib
import contextvars
import ctypes
from collections.abc import Callable, Iterator
from typing import Any

from . import _abi
from ._arrays import Arrays
from ._errors import ArgumentError
from ._library import check, library
from ._threads import threads_for

_BACKENDS = {
    None: _abi.BACKEND_DEFAULT,
    "general": _abi.BACKEND_GENERAL,
    "sm80": _abi.BACKEND_SM80,
    "sm90": _abi.BACKEND_SM90,
}
_cap = contextvars.ContextVar("fastattn_max_backend", default=_abi.BACKEND_DEFAULT)

Handle = ctypes.c_void_p


def _create(function: Callable[..., int], *arguments: object) -> Handle:
    handle = Handle()
    check(function(*arguments, ctypes.byref(handle)))
    return handle


class Context:
    """One kind of array on one device, under one `setting`.

    The caches fill by setdefault, so that threads which race agree on one handle.
    """

    def __init__(self, arrays: Arrays, setting: int) -> None:
        self.arrays = arrays
        desc = _abi.pack_context_desc(
            device_kind=arrays.device_kind,
            device_ordinal=arrays.device_ordinal,
            **{"max_backend" if arrays.on_gpu else "cpu_threads": setting},
        )
        self.handle = _create(library().fastattn_context_create, desc)
        self._streams: dict[int, Handle] = {}
        self._plans: dict[tuple[object, ...], Handle] = {}

    def stream(self) -> Handle:
        """The handle of the framework's current stream."""
        native = self.arrays.current_stream()
        if (handle := self._streams.get(native)) is None:
            handle = _create(library().fastattn_stream_wrap, self.handle, native)
            handle = self._streams.setdefault(native, handle)
        return handle

    def plan(self, family: str, **fields: Any) -> Handle:
        """The plan whose fastattn_<family>_desc has these fields."""
        key = (family, *fields.items())
        if (handle := self._plans.get(key)) is None:
            handle = self._plans.setdefault(key, self.new_plan(family, **fields))
        return handle

    def new_plan(self, family: str, **fields: Any) -> Handle:
        """A plan that the caller owns."""
        desc = getattr(_abi, f"pack_{family}_desc")(**fields)
        return _create(getattr(library(), f"fastattn_{family}_plan_create"), self.handle, desc)

    def synchronize(self) -> None:
        # Wait for the whole device: a graph replays on any stream, but its faults go to the handle
        # that captured it.
        self.arrays.wait()
        for handle in list(self._streams.values()):
            check(library().fastattn_stream_check(handle))


_contexts: dict[tuple[Arrays, int], Context] = {}


def current_setting(arrays: Arrays) -> int:
    """What tells a device's contexts apart: a GPU's cap on the backend, or the CPU's threads."""
    return _cap.get() if arrays.on_gpu else threads_for(arrays)


def context_for(arrays: Arrays) -> Context:
    """The context of these arrays under the current setting."""
    key = (arrays, current_setting(arrays))
    return _contexts.get(key) or _contexts.setdefault(key, Context(*key))


@contextlib.contextmanager
def max_backend(name: str | None) -> Iterator[None]:
    """Within the block, this thread's GPU calls use no backend above `name`.

    In rising order the backends are "general", "sm80" and "sm90"; None lifts the cap. Autograd
    runs a backward pass under the cap of its forward pass. Calls on the CPU are not affected.
    """
    if name not in _BACKENDS:
        raise ArgumentError(f"the backend is {name!r}, but must be one of {list(_BACKENDS)}")
    token = _cap.set(_BACKENDS[name])
    try:
        yield
    finally:
        _cap.reset(token)


def synchronize() -> None:
    """Waits for every GPU that the package has used, and raises a pending fault as Error."""
    for context in list(_contexts.values()):
        context.synchronize()

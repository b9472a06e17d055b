"""Contexts, streams and plans, made on first use.

None that is cached here is ever destroyed: a captured CUDA graph may refer to any of them, and a
stream handle holds its pending fault.
"""

import contextlib
import contextvars
import ctypes
import os
from collections.abc import Callable, Iterator
from typing import Any, Generic, Protocol, TypeVar

from . import abi
from .errors import ArgumentError
from .library import check, library

_BACKENDS = {
    None: abi.BACKEND_DEFAULT,
    "general": abi.BACKEND_GENERAL,
    "sm80": abi.BACKEND_SM80,
    "sm90": abi.BACKEND_SM90,
}
_cap = contextvars.ContextVar("fastattn_max_backend", default=abi.BACKEND_DEFAULT)

MOST_THREADS = 1024  # that a context takes
_chosen_threads: int | None = None

Handle = ctypes.c_void_p


class Device(Protocol):
    """What a context needs from a kind of array: where it lives, and how its framework runs."""

    on_gpu: bool
    device_kind: int
    device_ordinal: int

    def current_stream(self) -> int: ...

    def wait(self) -> None: ...

    def framework_threads(self) -> int | None: ...


class Runner(Protocol):
    """Native code that calls the library on its own, with handles of its own."""

    def set_threads(self, count: int) -> None: ...

    def synchronize(self) -> None: ...


RUNNERS: list[Runner] = []

_D = TypeVar("_D", bound=Device)


def _create(function: Callable[..., int], *arguments: object) -> Handle:
    handle = Handle()
    check(function(*arguments, ctypes.byref(handle)))
    return handle


class Context(Generic[_D]):
    """One kind of array on one device, under one `setting`.

    The caches fill by setdefault, so that threads which race agree on one handle.
    """

    # If set, it takes (the C function's name, plan, args) in place of each operation's launch.
    stage: Callable[[str, Handle, ctypes.Structure], None] | None = None

    def __init__(self, arrays: _D, setting: int) -> None:
        self.arrays = arrays
        desc = abi.pack_context_desc(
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
        desc = getattr(abi, f"pack_{family}_desc")(**fields)
        return _create(getattr(library(), f"fastattn_{family}_plan_create"), self.handle, desc)

    def synchronize(self) -> None:
        # Wait for the whole device: a graph replays on any stream, but its faults go to the handle
        # that captured it.
        self.arrays.wait()
        for handle in list(self._streams.values()):
            check(library().fastattn_stream_check(handle))


_contexts: dict[tuple[Device, int], Context[Any]] = {}


def _process_threads() -> int:
    """Read at each call, because a forked worker often narrows its own affinity."""
    cores = len(os.sched_getaffinity(0))
    # In a list, the first count is that of the outermost parallel region.
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(limit) or cores, cores) if limit.isdecimal() else cores


def choose_threads(count: int | None) -> None:
    """The process has one pool, and a context only says how much of it a call takes. So a new
    count starts no second pool."""
    global _chosen_threads
    _chosen_threads = count
    for runner in RUNNERS:
        runner.set_threads(thread_count(None))


def thread_count(framework_threads: int | None) -> int:
    return _chosen_threads or min(framework_threads or _process_threads(), MOST_THREADS)


def backend_cap() -> int:
    return _cap.get()


def current_setting(arrays: Device) -> int:
    """What tells a device's contexts apart: a GPU's cap on the backend, or the CPU's threads."""
    return _cap.get() if arrays.on_gpu else thread_count(arrays.framework_threads())


def context_for(arrays: _D) -> Context[_D]:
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
    for runner in RUNNERS:
        runner.synchronize()

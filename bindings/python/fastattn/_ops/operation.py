"""Calls one operation of the C ABI, with its workspace, and lets the user steer such calls."""

import contextlib
import contextvars
import ctypes
import functools
from collections.abc import Iterator, Mapping
from typing import Any

from .._arrays import Array, Arrays, Context, arrays_of
from .._arrays.base import imported_torch
from .._runtime import abi
from .._runtime.handles import MOST_THREADS, Handle, choose_threads, thread_count
from .._runtime.library import check, library
from .arguments import integer

_record = contextvars.ContextVar[list[str] | None]("fastattn_kernels", default=None)
recorded_kernels = _record.get


@contextlib.contextmanager
def record_kernels() -> Iterator[list[str]]:
    """Gives a list, to which each of this thread's calls in the block adds its kernel's name.

    A name starts with its backend's: "cpu", "general", "sm80" or "sm90". Autograd runs a GPU's
    backward pass on another thread, which is not recorded.
    """
    names: list[str] = []
    token = _record.set(names)
    try:
        yield names
    finally:
        _record.reset(token)


def set_num_threads(n: int | None) -> None:
    """Makes every later call on the CPU, from any thread, use at most `n` threads.

    None restores the default: torch.get_num_threads() for PyTorch tensors, and for other arrays
    the cores of the affinity mask, or OMP_NUM_THREADS if that is fewer.
    """
    choose_threads(None if n is None else integer("n", n, 1, MOST_THREADS))


def get_num_threads(*, like: Array | None = None) -> int:
    """The most threads that a call on the CPU would now use, for arrays of the kind of `like`.

    Without `like` it answers for tensors if PyTorch has been imported, and else for NumPy arrays.
    """
    if like is not None:
        return thread_count(arrays_of("like", like).framework_threads())
    torch = imported_torch()
    return thread_count(None if torch is None else int(torch.get_num_threads()))


class Operation:
    """fastattn_<name>, with its argument struct and its queries."""

    def __init__(self, name: str) -> None:
        self._symbol = f"fastattn_{name}"
        self._pack = getattr(abi, f"pack_{name}_args")
        fields = type(self._pack())._fields_
        self._tensors = frozenset(field for field, kind in fields if kind is abi.Tensor)

    @functools.cached_property
    def _launch(self) -> Any:
        return getattr(library(), self._symbol)

    @functools.cached_property
    def unchecked(self) -> tuple[Any, Any]:
        """The C function and its query of the workspace. With no prototype they cost less."""
        return library()[self._symbol], library()[f"{self._symbol}_workspace_size"]

    @functools.cached_property
    def _workspace_size(self) -> Any:
        symbol = f"{self._symbol}_workspace_size"
        return getattr(library(), symbol) if symbol in abi.PROTOTYPES else None

    def pack(self, arrays: Arrays, named: Mapping[str, Array], **fields: Any) -> ctypes.Structure:
        """The struct with `fields`, and with those of these accepted arrays that it has."""
        for name, array in named.items():
            if array is not None and name in self._tensors:
                fields[name] = arrays.describe(array)
        args: ctypes.Structure = self._pack(**fields)
        return args

    def workspace_size(self, plan: Handle, args: ctypes.Structure) -> int:
        size = ctypes.c_uint64()
        if self._workspace_size is not None:
            check(self._workspace_size(plan, args, size))
        return size.value

    def run(self, context: Context, plan: Handle, args: ctypes.Structure) -> None:
        """Runs on the framework's current stream, with workspace from its allocator."""
        if context.stage is not None:
            self.workspace_size(plan, args)  # which refuses what the launch would
            context.stage(self._symbol, plan, args)
            return
        arrays, stream = context.arrays, context.stream()
        if not arrays.waits and (size := self.workspace_size(plan, args)):
            # Freed on return, which is safe because the allocator reuses memory in stream order.
            alignment = abi.WORKSPACE_ALIGNMENT
            workspace = arrays.empty((size + alignment,), abi.DTYPE_UINT8)
            address = arrays.address(workspace)
            args.workspace, args.workspace_bytes = address + -address % alignment, size
        check(self._launch(plan, stream, args))
        if arrays.waits:
            check(library().fastattn_stream_synchronize(stream))
        names = recorded_kernels()
        if names is not None and f"{self._symbol}_kernel_name" in abi.PROTOTYPES:
            names.append(self.kernel_name(plan, args))

    def kernel_name(self, plan: Handle, args: ctypes.Structure) -> str:
        name = ctypes.c_char_p()
        check(getattr(library(), f"{self._symbol}_kernel_name")(plan, args, name))
        return ctypes.string_at(name).decode()

"""Calls one operation of the C ABI, with its workspace."""

import contextlib
import contextvars
import ctypes
import functools
from collections.abc import Iterator
from typing import Any

from . import _abi
from ._arrays import Array, Arrays
from ._handles import Context, Handle
from ._library import check, library

_record = contextvars.ContextVar[list[str] | None]("fastattn_kernels", default=None)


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


def _aligned_bytes(arrays: Arrays, size: int) -> Array:
    alignment = _abi.WORKSPACE_ALIGNMENT
    buffer = arrays.empty((size + alignment,), _abi.DTYPE_UINT8)
    first = -arrays.address(buffer) % alignment
    return buffer[first : first + size]


def realigned(arrays: Arrays, saved: Array) -> Array:
    """A saved buffer, which autograd's hooks may have moved, at an address that is accepted."""
    if arrays.address(saved) % _abi.WORKSPACE_ALIGNMENT == 0:
        return saved
    moved = _aligned_bytes(arrays, len(saved))
    moved[:] = saved
    return moved


class Operation:
    """fastattn_<name>, with its _workspace_size and _kernel_name queries."""

    def __init__(self, name: str) -> None:
        self._symbol = f"fastattn_{name}"

    @functools.cached_property
    def _launch(self) -> Any:
        return getattr(library(), self._symbol)

    @functools.cached_property
    def _workspace_size(self) -> Any:
        symbol = f"{self._symbol}_workspace_size"
        return getattr(library(), symbol) if symbol in _abi.PROTOTYPES else None

    def run(self, context: Context, plan: Handle, args: ctypes.Structure) -> None:
        """Runs on the framework's current stream, with workspace from its allocator."""
        size = ctypes.c_uint64()
        if self._workspace_size is not None:
            check(self._workspace_size(plan, args, size))
        if size.value:
            # Freed on return, which is safe because the allocator reuses memory in stream order.
            alignment = _abi.WORKSPACE_ALIGNMENT
            workspace = context.arrays.empty((size.value + alignment,), _abi.DTYPE_UINT8)
            address = context.arrays.address(workspace)
            args.workspace, args.workspace_bytes = address + -address % alignment, size.value
        check(self._launch(plan, context.stream(), args))
        if (
            names := _record.get()
        ) is not None and f"{self._symbol}_kernel_name" in _abi.PROTOTYPES:
            names.append(self.kernel_name(plan, args))

    def attach_saved(self, context: Context, plan: Handle, args: ctypes.Structure) -> Array:
        """Gives `args` a new buffer for what backward needs, and returns it."""
        size = ctypes.c_uint64()
        check(getattr(library(), f"{self._symbol}_saved_size")(plan, args, size))
        # Never empty, because NULL means that there will be no backward.
        saved = _aligned_bytes(context.arrays, max(size.value, 1))
        args.saved, args.saved_bytes = context.arrays.address(saved), len(saved)
        return saved

    def kernel_name(self, plan: Handle, args: ctypes.Structure) -> str:
        name = ctypes.c_char_p()
        check(getattr(library(), f"{self._symbol}_kernel_name")(plan, args, name))
        return ctypes.string_at(name).decode()

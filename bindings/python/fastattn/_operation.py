"""Calls one operation of the C ABI, with its workspace."""

import contextlib
import contextvars
import ctypes
import functools
from collections.abc import Iterator, Mapping
from typing import Any

from . import _abi
from ._arrays import Array, Arrays
from ._handles import Context, Handle
from ._library import check, library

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


class Operation:
    """fastattn_<name>, with its argument struct and its queries."""

    def __init__(self, name: str) -> None:
        self._symbol = f"fastattn_{name}"
        self._pack = getattr(_abi, f"pack_{name}_args")
        fields = type(self._pack())._fields_
        self._tensors = frozenset(field for field, kind in fields if kind is _abi.Tensor)

    @functools.cached_property
    def _launch(self) -> Any:
        return getattr(library(), self._symbol)

    @functools.cached_property
    def unchecked_launch(self) -> Any:
        """The C function with no prototype, which takes any ctypes array for its struct."""
        return library()[self._symbol]

    @functools.cached_property
    def _workspace_size(self) -> Any:
        symbol = f"{self._symbol}_workspace_size"
        return getattr(library(), symbol) if symbol in _abi.PROTOTYPES else None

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
        arrays, stream = context.arrays, context.stream()
        if not arrays.waits and (size := self.workspace_size(plan, args)):
            # Freed on return, which is safe because the allocator reuses memory in stream order.
            alignment = _abi.WORKSPACE_ALIGNMENT
            workspace = arrays.empty((size + alignment,), _abi.DTYPE_UINT8)
            address = arrays.address(workspace)
            args.workspace, args.workspace_bytes = address + -address % alignment, size
        check(self._launch(plan, stream, args))
        if arrays.waits:
            check(library().fastattn_stream_synchronize(stream))
        names = recorded_kernels()
        if names is not None and f"{self._symbol}_kernel_name" in _abi.PROTOTYPES:
            names.append(self.kernel_name(plan, args))

    def kernel_name(self, plan: Handle, args: ctypes.Structure) -> str:
        name = ctypes.c_char_p()
        check(getattr(library(), f"{self._symbol}_kernel_name")(plan, args, name))
        return ctypes.string_at(name).decode()

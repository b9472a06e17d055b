"""Calls one operation of the C ABI, with its workspace."""

import ctypes
import functools
from typing import Any

from . import _abi
from ._handles import Context, Handle
from ._library import check, library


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

    def kernel_name(self, plan: Handle, args: ctypes.Structure) -> str:
        name = ctypes.c_char_p()
        check(getattr(library(), f"{self._symbol}_kernel_name")(plan, args, name))
        return ctypes.string_at(name).decode()

"""A layout with its plans."""

import ctypes
import functools
import hashlib
import weakref
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._arrays import NUMPY, Arrays, Context, eager
from .._arrays.base import INT32_RANGE
from .._arrays.function import Function, Named
from .._ops.arguments import integer, require_rank
from .._ops.operation import Operation
from .._runtime import abi
from .._runtime.errors import ArgumentError
from .._runtime.handles import Handle, context_for
from .._runtime.library import check, library

# Never emptied: a CUDA graph reads their plans' tables, and nothing tells us when it is gone.
_captured: set["Layout"] = set()
# By digest, and never emptied either: compiled code may outlive the caller's reference.
_in_operators: dict[str, "Layout"] = {}
_alive: "weakref.WeakValueDictionary[int, Layout]" = weakref.WeakValueDictionary()


def _booleans(given: ArrayLike) -> NDArray[np.bool_]:
    """A read-only copy [heads, nq, nk]."""
    try:
        array = np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ArgumentError(f"the layout must be an array in host memory ({error})") from None
    if array.dtype.kind not in "biuf":
        raise ArgumentError(f"the layout has type {array.dtype}, but must be booleans or numbers")
    require_rank("the layout", array, (2, 3), "[nq, nk] or [heads, nq, nk]")
    present = np.array(array, bool, order="C", ndmin=3)
    present.flags.writeable = False
    return present


class Layout:
    """Which blocks of scores are present. It is immutable, and meant to be made once.

    Its first call on each device builds tables there, and waits for them. They are freed with the
    layout, unless a CUDA graph or torch.compile has captured a call with it.

    Args:
        array: [nq, nk] or [1, nq, nk] for all heads, or [H, nq, nk]; non-zero for a present block.
        block_size: s, which is 8, 16, 32, 64 or 128.
    """

    @eager
    def __init__(self, array: ArrayLike, block_size: int) -> None:
        self._array = _booleans(array)
        self._block_size = integer("block_size", block_size, *INT32_RANGE)
        self._plans: dict[tuple[Context, int], Handle] = {}
        blocks = ctypes.c_int64()
        check(library().fastattn_blocksparse_plan_blocks(self._plan(context_for(NUMPY)), blocks))
        self._blocks = blocks.value
        contents = repr(self).encode() + np.packbits(self._array).tobytes()
        self._digest = hashlib.blake2b(contents, digest_size=16).hexdigest()
        _alive[id(self)] = self

    @property
    def digest(self) -> str:
        """Names the layout to a PyTorch operator. Equal layouts have equal digests."""
        return self._digest

    @property
    def array(self) -> NDArray[np.bool_]:
        """Read-only booleans [heads, nq, nk]."""
        return self._array

    @property
    def block_size(self) -> int:
        return self._block_size

    @property
    def heads(self) -> int:
        """1 if all heads share the layout."""
        return len(self._array)

    @property
    def blocks(self) -> int:
        """Z: the most present blocks of any head."""
        return self._blocks

    @functools.cached_property
    @eager
    def coordinates(self) -> NDArray[np.int32]:
        """Read-only [heads, Z, 2]: each block's (r, c), or (-1, -1) for an unused one."""
        result = np.empty((self.heads, self.blocks, 2), np.int32)
        tensor = abi.Tensor.from_buffer_copy(NUMPY.describe(result))
        plan = self._plan(context_for(NUMPY))
        check(library().fastattn_blocksparse_plan_coordinates(plan, tensor))
        result.flags.writeable = False
        return result

    def __repr__(self) -> str:
        shape = list(self._array.shape)
        return f"Layout(shape={shape}, block_size={self.block_size}, blocks={self.blocks})"

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy builds plans of its own.
        return Layout, (self._array, self._block_size)

    def _plan(self, context: Context, kv_heads: int = 0) -> Handle:
        # Only grouped heads of several layouts need other tables. A count that does not divide the
        # heads is left for the call to refuse, which can name the tensor.
        grouped = 0 < kv_heads < self.heads and self.heads % kv_heads == 0
        key = (context, kv_heads if grouped else 0)
        if (plan := self._plans.get(key)) is None:
            plan = context.new_plan(
                "blocksparse",
                layout=NUMPY.describe(self._array),
                block_size=self._block_size,
                kv_heads=key[1],
            )
            weakref.finalize(self, library().fastattn_plan_destroy, plan).atexit = False
            plan = self._plans.setdefault(key, plan)
        return plan


def require_layout(layout: Layout) -> None:
    if not isinstance(layout, Layout):
        raise ArgumentError(
            f"layout is of type {type(layout).__name__}, but must be a Layout(array, block_size)"
        )


_operation = functools.cache(lambda name: Operation(f"blocksparse_{name}"))


def pack(name: str, arrays: Arrays, named: Named, **fields: Any) -> ctypes.Structure:
    return _operation(name).pack(arrays, named, **fields)


def run(
    name: str, context: Context, layout: Layout, args: ctypes.Structure, kv_heads: int = 0
) -> None:
    """Calls fastattn_blocksparse_<name> with the layout's plan."""
    if context.arrays.is_capturing():
        _captured.add(layout)
    _operation(name).run(context, layout._plan(context, kv_heads), args)


@dataclass
class Sparse(Function):
    """A function of a layout. An operator cannot hold an object, so it has only the digest."""

    digest: str
    held: Layout | None = field(default=None, kw_only=True)

    @property
    def layout(self) -> Layout:
        if self.held is not None:
            return self.held
        if self.digest not in _in_operators:
            alive = (reference() for reference in _alive.valuerefs())
            found = next((x for x in alive if x is not None and x.digest == self.digest), None)
            if found is None:
                raise ArgumentError(f"no Layout in this process has the digest {self.digest}")
            _in_operators[self.digest] = found
        return _in_operators[self.digest]

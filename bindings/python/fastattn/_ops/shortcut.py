"""Repeats a call from its packed arguments, when only the addresses have changed.

Checking, describing and packing take the host several times as long as a small kernel's launch.
"""

import ctypes
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from .._arrays import Array, Arrays, Context
from .._arrays.function import Autograd, Named
from .._runtime import abi
from .._runtime.handles import context_for, current_setting
from .._runtime.library import check
from .operation import Operation, recorded_kernels

_CAPACITY = 512
_WORD = 8  # bytes


def _address_word(args: ctypes.Structure, name: str) -> int:
    """Where the address of the array `name` lies in the struct."""
    fields: Any = type(args)
    rng: Any = abi.Rng
    if name.endswith("_array"):
        pointer = getattr(rng, name.replace("_array", "_pointer"))
        return int(fields.rng.offset + pointer.offset) // _WORD
    return int(getattr(fields, name).offset) // _WORD


class Shortcut:
    """A function's forward pass as one C call. It keeps none of the arrays of `named`."""

    def __init__(
        self, function: Any, context: Context, operation: Operation, named: Named, everything: bool
    ) -> None:
        self.record: Any = None  # from Autograd.recorder, if autograd records these calls
        self.context, arrays = context, context.arrays
        allocator, specs = arrays.allocator, function.results(arrays, named, everything)
        outputs = dict(zip(function.outputs, specs, strict=False))
        self._plan, args = function.pack(context, named)
        self._launch = operation.unchecked_launch
        for name, (shape, dtype) in outputs.items():
            setattr(args, name, abi.Tensor.from_buffer_copy(arrays.describe_new(shape, dtype)))
        self._inputs = [_address_word(args, x) for x in named if named[x] is not None]
        self._outputs = [(_address_word(args, x), allocator(*spec)) for x, spec in outputs.items()]
        args.workspace_bytes = size = operation.workspace_size(self._plan, args)
        self._workspace = None
        if size:
            self._workspace = allocator((size + abi.WORKSPACE_ALIGNMENT,), abi.DTYPE_UINT8)
        self._workspace_word = _address_word(args, "workspace")
        self._packed = bytes(args)
        self._copy = (ctypes.c_uint64 * (len(self._packed) // _WORD)).from_buffer_copy

    def run(self, addresses: Sequence[int]) -> list[Array]:
        """The outputs, given the addresses of the inputs that are present."""
        # A copy, because other threads may be here too.
        words, outputs, context = self._copy(self._packed), [], self.context
        address_of = context.arrays.address
        for index, word in enumerate(self._inputs):
            words[word] = addresses[index]
        for word, allocate in self._outputs:
            outputs.append(output := allocate())
            words[word] = address_of(output)
        if self._workspace is not None:
            workspace = self._workspace()
            address = address_of(workspace)
            words[self._workspace_word] = address + -address % abi.WORKSPACE_ALIGNMENT
        if status := self._launch(self._plan, context.stream(), words):
            check(status)
        return outputs


def _is_plain(value: Any) -> bool:
    """Whether an option can be part of a key: it never changes."""
    if type(value) is tuple:
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


class Shortcuts:
    """The shortcuts of a Random function that has a method pack(context, named) -> (plan, args).

    `prepare(arrays, given, values)` gives the function and its inputs, where `given` lacks the
    arrays of the seed and the offset, and `values` starts with seed, offset and dropout_p.
    """

    def __init__(self, operation: Operation, prepare: Callable[..., tuple[Any, Any]]) -> None:
        self._operation, self._prepare = operation, prepare
        self._known: dict[Hashable, Shortcut] = {}

    def call(
        self, arrays: Arrays, given: tuple[Array, ...], values: tuple[Any, ...], everything: bool
    ) -> Sequence[Array]:
        """As Function.__call__."""
        seed, seed_array, plain = values[0], None, values
        if seed is None and isinstance(values[2], float) and values[2] > 0:
            seed = arrays.draw_seed()
            values = (seed, *values[1:])
        if seed is not None and not isinstance(seed, int):
            seed_array, plain = seed, (0, *values[1:])
        inputs = (*given, seed_array, None)
        seen = arrays.fingerprint(inputs)
        if seen is None or recorded_kernels() is not None:
            function, inputs = self._prepare(arrays, given, values)
            return function(arrays, inputs, everything)  # type: ignore[no-any-return]
        layouts, addresses, recording = seen
        everything = recording or bool(everything)
        key = (arrays, current_setting(arrays), everything, recording, layouts, plain)
        try:
            shortcut = self._known.get(key)
        except TypeError:  # an option is a list
            shortcut = None
        if shortcut is None:
            function, prepared = self._prepare(arrays, given, values)
            named = function.gather(arrays, function.autocast(arrays, prepared))
            named = function.repacked(arrays, named)
            if not (_is_plain(plain) and all(map(operator.is_, named.values(), inputs))):
                return function.dispatch(arrays, named, everything)  # type: ignore[no-any-return]
            if len(self._known) >= _CAPACITY:
                self._known.clear()
            shortcut = Shortcut(function, context_for(arrays), self._operation, named, everything)
            if recording and isinstance(arrays, Autograd):
                shortcut.record = arrays.recorder(function, shortcut.context, inputs)
            self._known[key] = shortcut
        if recording:
            return shortcut.record(shortcut.run, addresses, inputs)  # type: ignore[no-any-return]
        return shortcut.run(addresses)

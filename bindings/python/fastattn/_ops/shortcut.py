"""Repeats a call from its packed arguments, when only addresses, extents and strides have changed.

Checking, describing and packing take the host several times as long as a small kernel's launch.
Python's checks depend on types, ranks and options; the library checks the extents in every call.
"""

import ctypes
import dataclasses
import functools
import operator
import struct
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias, TypeVar

from .._arrays import Array, Arrays, Context
from .._arrays.base import Place
from .._arrays.function import ROWS, WRITTEN, Autograd, Function, Named, Spec, require_result
from .._runtime import abi
from .._runtime.handles import context_for, current_setting
from .._runtime.library import check
from .operation import Operation, recorded_kernels

# A shape -> a new array of the first output's type.
Allocate: TypeAlias = Callable[[Sequence[int]], Array]
# Rewrites an argument struct in which a tensor has a stride of 0.
Collapse: TypeAlias = Callable[[Any], None]

# The seed, offset and dropout_p that lead the values of a function without dropout.
NO_DROPOUT = (None, 0, 0.0)

_T = TypeVar("_T")

_CAPACITY = 512
_BOUNDS = slice(3, 5)  # max_seqlen_q and max_seqlen_k, among a call's values

# fastattn_tensor for each rank: the address, the fields that a shortcut keeps, shape and strides.
_KEPT = slice(8, 32)
_PACK_TENSOR = [
    struct.Struct("=Q24s" + f"{rank}q{8 * (abi.MAX_RANK - rank)}x" * 2).pack_into
    for rank in range(abi.MAX_RANK + 1)
]
_PACK_ADDRESS = struct.Struct("=Q").pack_into


class Shortcut:
    """A function's forward pass as one C call. It keeps none of the arrays of `named`."""

    def __init__(
        self,
        function: Any,
        context: Context,
        operation: Operation,
        named: Named,
        everything: bool,
        collapse: Collapse | None,
    ) -> None:
        self.record: Any = None  # from Autograd.recorder, if autograd records these calls
        self.context, arrays = context, context.arrays
        self.function, self._everything, self._collapse = function, everything, collapse
        self._plan, args = function.pack(context, named)
        self._launch, self._workspace_size = operation.unchecked
        self._seeded = named.get("seed_array") is not None
        self._written = [
            index
            for index, (name, role) in enumerate(function.inputs.items())
            if role == WRITTEN and named[name] is not None
        ]
        present = [name for name in named if named[name] is not None and name != "seed_array"]
        specs = function.results(arrays, named, everything)
        self._last_results: tuple[Sequence[int], list[Spec]] = named[present[0]].shape, specs
        for name, (shape, dtype) in zip(function.outputs, specs, strict=False):
            tensor = getattr(args, name)
            tensor.dtype, tensor.rank = dtype, len(shape)
            tensor.device_kind, tensor.device_ordinal = arrays.device_kind, arrays.device_ordinal
            present.append(name)
        # For the inputs that are present and then the outputs: how and where to pack, and the kind.
        self.tensors = [
            (_PACK_TENSOR[x.rank], getattr(type(args), name).offset, bytes(x)[_KEPT])
            for name in present
            for x in [getattr(args, name)]
        ]
        # Each call fills a copy, because other threads may be here too.
        self.new_args = functools.partial(type(args).from_buffer_copy, bytes(args))

    def launch(self, args: Any) -> None:
        """Runs a copy from `new_args`, all of whose `tensors` have been packed anew."""
        context = self.context
        pointer, needed = ctypes.byref(args), ctypes.c_uint64()
        if status := self._workspace_size(self._plan, pointer, ctypes.byref(needed)):
            check(status)
        if size := needed.value:
            arrays, alignment = context.arrays, abi.WORKSPACE_ALIGNMENT
            workspace = arrays.empty((size + alignment,), abi.DTYPE_UINT8)
            address = arrays.address(workspace)
            args.workspace, args.workspace_bytes = address + -address % alignment, size
        if status := self._launch(self._plan, context.stream(), pointer):
            check(status)

    def run(
        self, call: tuple[Sequence[Array], list[Place], Sequence[Any], Allocate | None]
    ) -> list[Array]:
        """The outputs, given the inputs, their places, the bounds and a way to allocate."""
        inputs, places, bounds, allocate = call
        function, arrays, outputs = self.function, self.context.arrays, []
        seed = places.pop()[0] if self._seeded else 0
        first, specs = self._last_results
        if first != places[0][1]:
            named = dict(zip(function.inputs, inputs, strict=False))
            specs = function.results(arrays, named, self._everything)
            self._last_results = places[0][1], specs
        for shape, dtype in specs:
            output = arrays.empty(shape, dtype) if allocate is None else allocate(shape)
            outputs.append(output)
            places.append(arrays.place(output))
            allocate = None
        args, broadcasts = self.new_args(), False
        for index, (pack, offset, kept) in enumerate(self.tensors):
            address, extents, strides = places[index]
            pack(args, offset, address, kept, *extents, *strides)
            if 0 in strides:
                broadcasts = True
        if broadcasts and self._collapse is not None:
            self._collapse(args)
        if seed:
            _PACK_ADDRESS(args.rng, abi.Rng.seed_pointer.offset, seed)
        if bounds:
            args.max_seqlen_q, args.max_seqlen_k = bounds[0] or 0, bounds[1] or 0
        for index in self._written:
            arrays.begin_writing(inputs[index])
        self.launch(args)
        return outputs


def remember(known: dict[Hashable, _T], key: Hashable, value: _T) -> None:
    if len(known) >= _CAPACITY:
        known.clear()
    known[key] = value


def _is_plain(value: Any) -> bool:
    """Whether an option can be part of a key: it never changes."""
    if type(value) is tuple:
        return all(map(_is_plain, value))
    return value is None or type(value) in (bool, int, float, str)


def _is_bound(value: Any) -> bool:
    return value is None or (type(value) is int and 0 <= value < 2**63)


def _lend(arrays: Arrays, out: Array, first: Array, shape: Sequence[int]) -> Array:
    """The caller's `out`, as an Allocate."""
    require_result(arrays, arrays.output("out", out), (shape, arrays.dtype(first)))
    return out


class Shortcuts:
    """The shortcuts of a Function that has a method pack(context, named) -> (plan, args).

    `prepare(arrays, given, values)` gives the function and its inputs, where `given` lacks the
    arrays of the seed and the offset, and `values` starts with seed, offset and dropout_p, and then
    max_seqlen_q and max_seqlen_k if the function has them. The matrix operands lead the inputs, and
    the outputs' shapes follow from the first input's shape and the next two's widths. The first
    output has the first input's type.
    """

    def __init__(
        self,
        operation: Operation,
        kind: type[Function],
        prepare: Callable[..., tuple[Any, Any]],
        collapse: Collapse | None = None,
    ) -> None:
        self._operation, self._prepare, self._collapse = operation, prepare, collapse
        self._rows = list(kind.inputs.values()).count(ROWS)
        self._bounded = any(field.name == "max_seqlen_q" for field in dataclasses.fields(kind))
        self._known: dict[Hashable, Shortcut] = {}

    def create(
        self, arrays: Arrays, given: tuple[Array, ...], values: tuple[Any, ...], everything: bool
    ) -> tuple[Shortcut | None, Function, Named]:
        """Checks a call. It has no shortcut if one of its arrays had to be converted."""
        function, inputs = self._prepare(arrays, given, values)
        named = function.gather(arrays, function.autocast(arrays, inputs))
        named = function.repacked(arrays, named)
        as_given = all(map(operator.is_, named.values(), (*given, *inputs[len(given) :])))
        if not (as_given and _is_plain(values[1:])):
            return None, function, named
        context = context_for(arrays)
        shortcut = Shortcut(function, context, self._operation, named, everything, self._collapse)
        return shortcut, function, named

    def call_in_full(
        self,
        arrays: Arrays,
        given: tuple[Array, ...],
        values: tuple[Any, ...],
        everything: bool,
        out: Array | None,
    ) -> Sequence[Array]:
        """As `call`, without a shortcut."""
        function, inputs = self._prepare(arrays, given, values)
        outputs: Sequence[Array] = (
            function(arrays, inputs, everything)
            if out is None
            else function.call_into(out, arrays, inputs, everything)
        )
        return outputs

    def call(
        self,
        arrays: Arrays,
        given: tuple[Array, ...],
        values: tuple[Any, ...],
        everything: bool,
        out: Array | None = None,
        allocate: Allocate | None = None,
    ) -> Sequence[Array]:
        """As Function.__call__, or call_into. If autograd records, backward keeps every input."""
        seed, seed_array = values[0], None
        if seed is None and isinstance(values[2], (float, int)) and values[2] > 0:
            seed = arrays.draw_seed()
            values = (seed, *values[1:])
        if seed is not None and not isinstance(seed, int):
            seed_array = seed
        inputs = (*given, seed_array, None)
        seen = arrays.fingerprint(inputs, self._rows)
        if seen is None or recorded_kernels() is not None:
            return self.call_in_full(arrays, given, values, everything, out)
        kinds, places, recording = seen
        if out is not None:
            target = arrays.fingerprint((out,), 0)
            if recording or target is None or target[2]:
                return self.call_in_full(arrays, given, values, everything, out)
            allocate = functools.partial(_lend, arrays, out, given[0])
        everything = recording or bool(everything)
        plain = values if seed_array is None else (seed_array.shape, *values[1:])
        bounds = values[_BOUNDS]
        # They grow with the extents. Backward takes them from the function that forward made.
        if self._bounded and not recording and _is_bound(bounds[0]) and _is_bound(bounds[1]):
            plain = plain[: _BOUNDS.start] + plain[_BOUNDS.stop :]
        else:
            bounds = ()
        key = (arrays, current_setting(arrays), everything, recording, kinds, plain)
        try:
            shortcut = self._known.get(key)
        except TypeError:  # an option is a list
            shortcut = None
        if shortcut is None:
            shortcut, function, named = self.create(arrays, given, values, everything)
            if shortcut is None:
                if out is not None:
                    return function.call_into(out, arrays, list(named.values()), everything)
                return function.dispatch(arrays, named, everything)
            if recording and isinstance(arrays, Autograd):
                shortcut.record = arrays.recorder(function, shortcut.context, inputs)
            remember(self._known, key, shortcut)
        call = (inputs, places, bounds, allocate)
        if recording:
            return shortcut.record(shortcut.run, call, inputs)  # type: ignore[no-any-return]
        return shortcut.run(call)

"""Autograd's backward pass of a Shortcut, which likewise packs only addresses, extents and strides.

In a model of small layers the host sets the pace, and it finds its caches cold in each call.
"""

import ctypes
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ..._arrays import Array
from ..._arrays.base import Place
from ..._arrays.function import Named
from ..._runtime import abi
from ..._runtime.errors import on_behalf_of
from ..._runtime.handles import context_for
from ..operation import Operation, recorded_kernels
from ..shortcut import KIND, PACK_ADDRESS, Shortcut

_FORWARD_OFFSET = abi.AttentionBackwardArgs.forward.offset


class BackwardShortcut:
    """Of attention. Its arrays are dout, and then the inputs that are present, out and lse."""

    def __init__(
        self,
        operation: Operation,
        collapse: Callable[..., None],
        forward: Shortcut,
        named: Named,
    ) -> None:
        function, arrays = forward.function, forward.context.arrays
        self._forward, self._calls = forward, operation.unchecked
        self._accepted: Hashable = None  # the fingerprint of the last arrays that were right

        inputs = list(named.values())
        specs = function.gradient_specs(arrays, inputs, [*map(arrays.needs_gradient, inputs)])
        wanted = {name: spec[1] for name, spec in zip(named, specs, strict=False) if spec}
        given = [name for name, array in named.items() if array is not None]
        self._names = ["dout", *given, *function.outputs]
        self._collapse = functools.partial(collapse, keep_bias="bias" in wanted)

        def gradient(name: str) -> tuple[Any, int, bytes]:
            pack, _, kind = forward.tensors[forward.names.index(name)]
            return pack, getattr(abi.AttentionBackwardArgs, f"d{name}").offset, kind

        self._dout = gradient("out")
        self._gradients = [(wanted[x], *gradient(x)) if x in wanted else None for x in given]
        self._new_args = functools.partial(
            abi.AttentionBackwardArgs.from_buffer_copy, bytes(abi.pack_attention_backward_args())
        )

    def __call__(self, saved: Sequence[Array], gradients: Sequence[Array]) -> list[Array] | None:
        """A gradient or None for each input that is present. None if the call is unusual."""
        dout, dlse = gradients
        if dout is None or dlse is not None or recorded_kernels() is not None:
            return None
        context, given = self._forward.context, (dout, *saved)
        arrays = context.arrays
        # A GPU keeps forward's cap on the backend; the CPU takes the present count of threads.
        if not arrays.on_gpu and context is not context_for(arrays):
            return None
        if (seen := arrays.fingerprint(given, 1)) is None:
            return None
        kinds, places, recording = seen
        if recording or (kinds != self._accepted and not self._are_as_in_forward(given)):
            return None
        self._accepted = kinds
        return on_behalf_of("backward of attention", self._run, places)

    def _are_as_in_forward(self, given: Sequence[Array]) -> bool:
        """A hook on saved tensors may give back anything."""
        forward, arrays = self._forward, self._forward.context.arrays
        found = {
            name: arrays.describe(arrays.accept(name, array))[KIND]
            for name, array in zip(self._names, given, strict=True)
        }
        expected = zip(("dout", *forward.names), (self._dout, *forward.tensors), strict=True)
        return all(found[name] == kind for name, (_, _, kind) in expected)

    def _run(self, places: list[Place]) -> list[Array]:
        forward, arrays = self._forward, self._forward.context.arrays
        args, results = self._new_args(), []
        (address, extents, strides), (pack, offset, kind) = places.pop(0), self._dout
        pack(args, offset, address, kind, *extents, *strides)
        for gradient, (_, extents, _) in zip(self._gradients, places, strict=False):
            result = None
            if gradient is not None:
                dtype, pack, offset, kind = gradient
                result = arrays.empty(extents, dtype)
                address, _, strides = arrays.place(result)
                pack(args, offset, address, kind, *extents, *strides)
            results.append(result)
        forward_args = forward.packed(places, self._collapse)
        PACK_ADDRESS(args, _FORWARD_OFFSET, ctypes.addressof(forward_args))
        args.deterministic = forward.function.is_deterministic(arrays)
        forward.launch(args, self._calls)
        return results

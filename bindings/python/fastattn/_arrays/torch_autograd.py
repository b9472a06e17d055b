"""Eager autograd, which needs neither the dispatcher nor an operator."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .._runtime.handles import context_for
from .base import Array, Arrays, Context, eager
from .function import Autograd, Function, Spec
from .torch_transforms import is_transforming


def wanted_specs(function: Function, arrays: Arrays, inputs: Sequence[Array]) -> list[Spec | None]:
    wanted = [array is not None and array.requires_grad for array in inputs]
    return function.gradient_specs(arrays, inputs, wanted)


class Tape:
    """Records calls whose inputs are like these. Autograd sees only those that are present.

    If backward needs them all, their extents may differ from call to call.
    """

    def __init__(self, function: Function, context: Context, inputs: Sequence[Array]) -> None:
        self._function, self._context = function, context
        self._wanted = [array is not None and array.requires_grad for array in inputs]
        self._given = [
            x for x, array in zip(function.inputs, inputs, strict=True) if array is not None
        ]
        self._names = [*self._given, *function.outputs]
        self.dropped = [index for index, x in enumerate(self._names) if x in function.unused()]
        self._specs = wanted_specs(function, context.arrays, inputs) if self.dropped else None

    def backward(self, saved: Sequence[Array], gradients: Sequence[Array]) -> list[Array]:
        function, named = self._function, dict(zip(self._names, saved, strict=False))
        kept = [named.get(name) for name in (*function.inputs, *function.outputs)]
        results = {}
        for gradient in gradients:
            if gradient is not None:
                results = dict(zip(function.inputs, self._compute(kept, gradients), strict=False))
                break
        return [results.get(name) for name in self._given]

    def _compute(self, kept: Sequence[Array], gradients: Sequence[Array]) -> list[Array]:
        function, arrays = self._function, self._context.arrays
        specs = self._specs or function.gradient_specs(arrays, kept, self._wanted)
        # Forward was outside the transform, as in a vmap of autograd.grad.
        if is_transforming() and isinstance(arrays, Autograd):
            return arrays.call_backward(function, kept, gradients, specs)
        # A GPU keeps forward's cap on the backend; the CPU takes the present count of threads.
        context = self._context if arrays.on_gpu else context_for(arrays)
        return function.run_backward(context, kept, gradients, specs)

    def record(
        self, run: Callable[[Any], list[Array]], argument: Any, inputs: Sequence[Array]
    ) -> Sequence[Array]:
        """The outputs that run(argument) computes from `inputs`."""
        return _apply((self, run, argument), *[array for array in inputs if array is not None])


class Fastattn(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: tuple[Tape, Any, Any], *inputs: Array) -> tuple[Array, ...]:
        tape, run, argument = call
        outputs = tuple(run(argument))
        # Lengths, masks and seeds are saved too, so that changing one in place is an error.
        kept = inputs + outputs
        if tape.dropped:
            kept = tuple(None if index in tape.dropped else x for index, x in enumerate(kept))
        ctx.tape = tape
        ctx.save_for_backward(*kept)
        ctx.set_materialize_grads(False)
        return outputs

    @staticmethod
    @eager
    def backward(ctx: Any, *gradients: Array) -> tuple[Array, ...]:
        return (None, *ctx.tape.backward(ctx.saved_tensors, gradients))


# Fastattn.apply less its Python wrapper, which serves only torch.func. Those calls never come here.
_apply: Callable[..., Sequence[Array]] = super(torch.autograd.Function, Fastattn).apply

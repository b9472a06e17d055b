"""A Function as JAX sees it: its forward pass, with its backward pass as the rule for grad."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp

from .._arrays import Array, Context
from .._arrays.function import Autograd, Function, Named
from .._ops.softmax import Softmax
from .._runtime.errors import ArgumentError, Error, on_behalf_of
from ._batching import Pass, Shape, mappable
from ._staging import JaxArrays, Staging, operand, value_of, vary, varying_axes


class _Softmax(Softmax):
    """With JAX's way to the gradient of a ragged bias."""

    def _sum_per_key(self, context: Context, named: Named, terms: Array, keys: int) -> Array:
        terms, offsets_k = value_of(terms).astype(jnp.float32), named["offsets_k"]
        if terms.size == 0 or offsets_k.size == 1:
            return jnp.zeros(keys, jnp.float32)
        widths = jnp.diff(offsets_k)
        sizes = self.heads * jnp.diff(named["offsets_q"]) * widths
        ends, place = sizes.cumsum(), jnp.arange(len(terms))
        # Terms past the last sequence are zeros, which may join any key's sum.
        sequence = jnp.searchsorted(ends[:-1], place, side="right")
        column = (place - (ends - sizes)[sequence]) % widths.clip(1)[sequence]
        return jax.ops.segment_sum(terms, offsets_k[sequence] + column, keys)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Wanted:
    """The name, shape and type of each gradient that backward computes."""

    specs: tuple[tuple[str, Shape, int], ...]


def _present(names: Any, arrays: Sequence[Array]) -> Named:
    return {name: x for name, x in zip(names, arrays, strict=False) if x is not None}


class _Passes:
    def __init__(self, function: Function, backend: int) -> None:
        self._function, self._backend = function, backend

    def _refuse_derivative(self, *given: Any) -> NoReturn:
        raise Error(
            f"trying to differentiate twice fastattn's {self._function.title}, "
            "which has no second derivative"
        )

    def _apply(self, title: str, run: Pass, named: Named, wanted: Mapping[str, Shape]) -> Named:
        named_run = functools.partial(on_behalf_of, title, run)
        call = jax.custom_jvp(lambda arrays: mappable(self._function, named_run, arrays, wanted))
        call.defjvp(self._refuse_derivative)
        return dict(call(named))

    def forward(self, inputs: Sequence[Array], everything: bool) -> list[Array]:
        function = self._function

        def run(arrays: Named, wanted: Mapping[str, Shape]) -> Named:
            named = {name: arrays.get(name) for name in function.inputs}
            outputs = function.run(Staging(self._backend), named, everything)
            return _present(function.outputs, [value_of(x) for x in outputs])

        results = self._apply(function.title, run, _present(function.inputs, inputs), {})
        return [results[name] for name in function.outputs if name in results]

    def backward(self, residuals: tuple[Named, _Wanted], gradients: Sequence[Array]) -> Any:
        function, (kept, wanted) = self._function, residuals
        of_inputs = [f"d{name}" for name in function.inputs]
        of_outputs = [f"d{name}" for name in function.outputs]
        dtypes = {name: dtype for name, _, dtype in wanted.specs}

        def run(arrays: Named, shapes: Mapping[str, Shape]) -> Named:
            results = function.run_backward(
                Staging(self._backend),
                [arrays.get(name) for name in (*function.inputs, *function.outputs)],
                [arrays.get(name) for name in of_outputs],
                [
                    (shapes[name], dtypes[name]) if name in shapes else None
                    for name in of_inputs[: function.differentiable]
                ],
            )
            return _present(of_inputs, [value_of(x) for x in results])

        zero = jax.custom_derivatives.SymbolicZero
        given = _present(of_outputs, [None if isinstance(x, zero) else x for x in gradients])
        results = {}
        if given and dtypes:
            shapes = {name: shape for name, shape, _ in wanted.specs}
            results = self._apply(f"backward of {function.title}", run, kept | given, shapes)
        return tuple(results.get(name) for name in of_inputs)


class Differentiating(JaxArrays, Autograd):
    """The adapter that the public functions get."""

    def __init__(self, backend: int) -> None:
        super().__init__()
        self._backend = backend

    def call(self, function: Function, named: Named, everything: bool) -> Sequence[Array]:
        if type(function) is Softmax:
            function = _Softmax(**vars(function))
        passes, count = (
            _Passes(function, self._backend),
            len(function.results(self, named, everything)),
        )

        def recorded(*primals: Any) -> tuple[list[Array], tuple[Named, _Wanted]]:
            inputs = [x and x.value for x in primals]
            perturbed = [x is not None and x.perturbed for x in primals]
            for name, flag in [*zip(function.inputs, perturbed, strict=True)][
                function.differentiable :
            ]:
                if flag:
                    raise ArgumentError(
                        f"{name} is being differentiated, but {function.title} has no gradient "
                        f"for it: pass jax.lax.stop_gradient({name})"
                    )
            outputs = passes.forward(inputs, True)
            kept = _present((*function.inputs, *function.outputs), function.keep(inputs, outputs))
            specs = _present(
                function.inputs, function.gradient_specs(JaxArrays(), inputs, perturbed)
            )
            wanted = tuple(
                (f"d{name}", tuple(shape), dtype) for name, (shape, dtype) in specs.items()
            )
            return outputs[:count], (kept, _Wanted(wanted))

        call = jax.custom_vjp(lambda *inputs: passes.forward(inputs, everything))
        call.defvjp(recorded, passes.backward, symbolic_zeros=True)
        # Here, where JAX sees it, so that the gradient of what devices share is summed over them.
        axes = varying_axes(list(named.values()))
        return tuple(call(*[vary(operand(x), axes) for x in named.values()]))

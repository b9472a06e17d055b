"""Registers each Function as the operators fastattn::<name> and fastattn::<name>_backward.

Forward takes the function's inputs and then its fields, and returns all its outputs. Backward takes
what was kept, the outputs' gradients, the fields, and the shapes and types of its own results.
A field or an input that a release adds has a default, and comes last in both, so stored programs
still run.
"""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Annotated, Any, get_args, get_origin

import torch

from .._runtime import abi
from .._runtime.errors import on_behalf_of
from .._runtime.handles import context_for
from .base import Array, Arrays, eager
from .function import REQUIRED, ROWS, SCORES, Function, Named, Spec
from .torch_autograd import wanted_specs
from .torch_guards import refuse_second_derivative, refuse_tangents

_SCHEMA_TYPES: dict[Any, str] = {
    bool: "bool",
    int: "SymInt",
    float: "float",
    str: "str",
    bool | None: "bool?",
    float | None: "float?",
    Sequence[int] | None: "SymInt[]?",
}
# The shapes and types of backward's results.
_SPECS = {"extents": "SymInt[] extents", "ranks": "int[] ranks", "dtypes": "int[] dtypes"}


class _Library(torch.library.Library):
    """register_autograd's kernel drops a tangent if no input requires a gradient. Ours raises."""

    def impl(self, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> None:
        def checked(keyset: Any, *arguments: Any) -> Any:
            refuse_tangents(op_name, arguments)
            return fn(keyset, *arguments)

        kernel = checked if dispatch_key == "Autograd" else fn
        super().impl(op_name, kernel, dispatch_key, **options)  # type: ignore[no-untyped-call]


_library: Any = _Library("fastattn", "DEF")  # type: ignore[no-untyped-call]


def _parameter(field: "dataclasses.Field[Any]") -> str:
    default = "" if field.default is dataclasses.MISSING else f"={field.default!r}"
    kind = get_args(field.type)[0] if get_origin(field.type) is Annotated else field.type
    return f"{_SCHEMA_TYPES[kind]} {field.name}{default}"


class Operators:
    """Defines the two operators of `kind`. `arrays_on` gives the adapter for a device."""

    def __init__(self, kind: type[Function], arrays_on: Callable[[str, Any], Arrays]) -> None:
        self._kind, self._arrays_on = kind, arrays_on
        fields = [field for field in dataclasses.fields(kind) if not field.kw_only]
        self._fields = [field.name for field in fields]
        inputs = [name for name in kind.inputs if name not in kind.added]
        required = {x.name: _parameter(x) for x in fields if x.default is dataclasses.MISSING}
        later: dict[str, str] = {}
        for field in fields[len(required) :]:
            later |= {x: f"Tensor? {x}=None" for x in kind.added if kind.added[x] == field.name}
            later[field.name] = _parameter(field)
        # The declarations of each operator's parameters, by name.
        forward = {
            name: f"Tensor{'' if kind.inputs[name] in (ROWS, SCORES, REQUIRED) else '?'} {name}"
            for name in inputs
        }
        forward |= required | later
        self._gradients = [f"d{name}" for name in kind.outputs]
        backward = {x: f"Tensor? {x}" for x in (*inputs, *kind.outputs, *self._gradients)}
        backward |= required | _SPECS | later
        self._names, self._backward_names = list(forward), list(backward)
        self._forward = self._define(
            kind.name, forward, self._run, self._allocate, self._differentiate, self._save
        )
        for key in ("AutocastCPU", "AutocastCUDA"):
            _library.impl(kind.name, self._autocast, key)
        self._backward = self._define(
            f"{kind.name}_backward",
            backward,
            self._run_backward,
            self._allocate_backward,
            lambda ctx, gradients: refuse_second_derivative(kind.title),
        )

    @staticmethod
    def _define(
        name: str,
        parameters: dict[str, str],
        run: Any,
        allocate: Any,
        derivative: Any,
        setup: Any = None,
    ) -> Any:
        _library.define(
            f"{name}({', '.join(parameters.values())}) -> Tensor[]",
            tags=[torch.Tag.pt2_compliant_tag],
        )
        _library.impl(name, eager(run), "CompositeExplicitAutograd")
        operator = getattr(torch.ops.fastattn, name).default
        torch.library.register_fake(operator, allocate, lib=_library)
        torch.library.register_autograd(operator, derivative, setup_context=setup, lib=_library)
        return operator

    def _values(self, function: Function) -> dict[str, Any]:
        return {name: getattr(function, name) for name in self._fields}

    def _function(self, given: dict[str, Any]) -> Function:
        """PyTorch leaves out the last arguments where they have their defaults."""
        return self._kind(*[given[name] for name in self._fields if name in given])

    def forward(self, function: Function, named: Named) -> Any:
        given = {**named, **self._values(function)}
        return self._forward(*[given[name] for name in self._names])

    def _arrays_among(self, tensors: Sequence[Array]) -> Arrays:
        first = next(x for x in tensors if x is not None)
        return self._arrays_on("the first argument", first.device)

    def _unpack(self, arguments: Sequence[Any]) -> tuple[Function, Arrays, Sequence[Array]]:
        given = dict(zip(self._names, arguments, strict=False))
        inputs = [given.get(name) for name in self._kind.inputs]
        return self._function(given), self._arrays_among(arguments), inputs

    def _run(self, *arguments: Any) -> list[Array]:
        function, arrays, inputs = self._unpack(arguments)
        # An operator's every byte must follow from its arguments.
        named = function.gather(arrays, inputs)
        return on_behalf_of(
            function.title, lambda: function.run(context_for(arrays), named, True, function.opaque)
        )

    def _allocate(self, *arguments: Any) -> list[Array]:
        function, arrays, inputs = self._unpack(arguments)
        named = dict(zip(function.inputs, inputs, strict=True))
        function.check(arrays, named)
        return [arrays.empty(*spec) for spec in function.results(arrays, named, True)]

    def _autocast(self, *arguments: Any) -> Any:
        function, arrays, inputs = self._unpack(arguments)
        inputs = function.autocast(arrays, inputs)
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            return self.forward(function, dict(zip(function.inputs, inputs, strict=True)))

    def _save(self, ctx: Any, inputs: Sequence[Any], output: Sequence[Array]) -> None:
        function, arrays, tensors = self._unpack(inputs)
        ctx.function, ctx.specs = function, wanted_specs(function, arrays, tensors)
        ctx.save_for_backward(*function.keep(tensors, output))
        ctx.set_materialize_grads(False)

    def _differentiate(self, ctx: Any, gradients: Sequence[Array]) -> tuple[Array, ...]:
        function, specs, results = ctx.function, ctx.specs, []
        if any(gradient is not None for gradient in gradients):
            given = dict(zip((*function.inputs, *function.outputs), ctx.saved_tensors, strict=True))
            given |= dict(zip(self._gradients, gradients, strict=False)) | self._values(function)
            given["extents"] = [extent for spec in specs if spec for extent in spec[0]]
            given["ranks"] = [len(spec[0]) if spec else 0 for spec in specs]
            given["dtypes"] = [spec[1] if spec else abi.DTYPE_ABSENT for spec in specs]
            present = iter(self._backward(*map(given.get, self._backward_names)))
            results = [spec and next(present) for spec in specs]
        # PyTorch leaves out the last arguments where they have their defaults.
        return (*results, *[None] * (len(ctx.needs_input_grad) - len(results)))

    def _unpack_backward(
        self, arguments: Sequence[Any]
    ) -> tuple[dict[str, Any], list[Spec | None]]:
        given = dict(zip(self._backward_names, arguments, strict=False))
        bounds = itertools.pairwise([0, *itertools.accumulate(given["ranks"])])
        return given, [
            None if dtype == abi.DTYPE_ABSENT else (given["extents"][start:end], dtype)
            for (start, end), dtype in zip(bounds, given["dtypes"], strict=True)
        ]

    def _run_backward(self, *arguments: Any) -> list[Array]:
        arrays, (given, specs) = self._arrays_among(arguments), self._unpack_backward(arguments)
        function = self._function(given)
        kept = [arrays.optional(x, given.get(x)) for x in (*function.inputs, *function.outputs)]
        gradients = [given[name] for name in self._gradients]
        results = function.run_backward(context_for(arrays), kept, gradients, specs)
        return [result for result in results if result is not None]

    def _allocate_backward(self, *arguments: Any) -> list[Array]:
        arrays = self._arrays_among(arguments)
        return [arrays.empty(*spec) for spec in self._unpack_backward(arguments)[1] if spec]

"""Registers each Function as the operators fastattn::<name> and fastattn::<name>_backward.

Forward takes the function's inputs and then its fields, and returns all its outputs. Backward takes
what was kept, the outputs' gradients, the fields, and the shapes and types of its own results.
A field or an input that a release adds has a default, and comes last in both, so stored programs
still run.

An Inference function has only the first. It declares the inputs that it changes, and returns a
tuple, since PyTorch cannot compile an operator that changes an input and returns a list.

The transforms of torch.func reach every operator through the dispatcher, one level at a time.
"""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar, get_args, get_origin

import torch

from .._runtime import abi
from .._runtime.errors import ArgumentError, on_behalf_of
from .._runtime.handles import context_for
from .base import Array, Arrays, eager
from .function import (
    REQUIRED,
    ROWS,
    SCORES,
    WRITTEN,
    Function,
    Inference,
    Named,
    Spec,
    unsupported_gradient,
)
from .torch_autograd import wanted_specs
from .torch_guards import refuse_second_derivative, refuse_tangents
from .torch_transforms import is_transforming, record_at_level
from .torch_vmap import Given, Samples, Shapes

_SCHEMA_TYPES: dict[Any, str] = {
    bool: "bool",
    int: "SymInt",
    float: "float",
    str: "str",
    bool | None: "bool?",
    float | None: "float?",
    Sequence[int]: "int[]",
    Sequence[int] | None: "SymInt[]?",
}
# The shapes and types of backward's results.
_SPECS = {"extents": "SymInt[] extents", "ranks": "int[] ranks", "dtypes": "int[] dtypes"}


class _Library(torch.library.Library):
    """Mends register_autograd's kernel, which refuses torch.func, and drops a tangent if no input
    requires a gradient."""

    derivatives: ClassVar[dict[str, tuple[Any, Any, Any]]] = {}

    def register_autograd(self, operator: Any, differentiate: Any, save: Any = None) -> None:
        self.derivatives[operator.name().partition("::")[2]] = operator, differentiate, save
        torch.library.register_autograd(operator, differentiate, setup_context=save, lib=self)

    def impl(self, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> None:
        def checked(keyset: Any, *arguments: Any) -> Any:
            refuse_tangents(op_name, arguments)
            if is_transforming():
                return record_at_level(*self.derivatives[op_name], keyset, arguments)
            return fn(keyset, *arguments)

        kernel = checked if dispatch_key == "Autograd" else fn
        super().impl(op_name, kernel, dispatch_key, **options)  # type: ignore[no-untyped-call]


_library: Any = _Library("fastattn", "DEF")  # type: ignore[no-untyped-call]


def _parameter(field: "dataclasses.Field[Any]") -> str:
    default = "" if field.default is dataclasses.MISSING else f"={field.default!r}"
    kind = get_args(field.type)[0] if get_origin(field.type) is Annotated else field.type
    return f"{_SCHEMA_TYPES[kind]} {field.name}{default}"


def _input(name: str, role: str) -> str:
    if role == WRITTEN:
        return f"Tensor({name.replace('_', '')}!)? {name}"
    return f"Tensor{'' if role in (ROWS, SCORES, REQUIRED) else '?'} {name}"


def _define(
    name: str, parameters: dict[str, str], returns: str, run: Any, allocate: Any, mapped: Any
) -> Any:
    def vmap(info: Any, axes: Sequence[Any], *arguments: Any) -> tuple[Any, int]:
        return mapped(Samples(info.batch_size, list(parameters), arguments, axes)), 0

    _library.define(
        f"{name}({', '.join(parameters.values())}) -> {returns}",
        tags=[torch.Tag.pt2_compliant_tag],
    )
    _library.impl(name, eager(run), "CompositeExplicitAutograd")
    operator = getattr(torch.ops.fastattn, name).default
    torch.library.register_fake(operator, allocate, lib=_library)
    torch.library.register_vmap(operator, vmap, lib=_library)
    return operator


def _spec_arguments(specs: Sequence[Spec | None]) -> Given:
    return {
        "extents": [extent for spec in specs if spec for extent in spec[0]],
        "ranks": [len(spec[0]) if spec else 0 for spec in specs],
        "dtypes": [spec[1] if spec else abi.DTYPE_ABSENT for spec in specs],
    }


def _specs(given: Given) -> list[Spec | None]:
    bounds = itertools.pairwise([0, *itertools.accumulate(given["ranks"])])
    return [
        None if dtype == abi.DTYPE_ABSENT else (given["extents"][start:end], dtype)
        for (start, end), dtype in zip(bounds, given["dtypes"], strict=True)
    ]


class Operators:
    """What every forward operator has. `arrays_on` gives the adapter for a device."""

    _forward: Any

    def __init__(self, kind: type[Function], arrays_on: Callable[[str, Any], Arrays]) -> None:
        self._kind, self._arrays_on = kind, arrays_on
        fields = [field for field in dataclasses.fields(kind) if not field.kw_only]
        self._fields = [field.name for field in fields]
        # The declarations of the parameters, by name.
        self._inputs = {
            x: _input(x, role) for x, role in kind.inputs.items() if x not in kind.added
        }
        self._required = {x.name: _parameter(x) for x in fields if x.default is dataclasses.MISSING}
        self._later: dict[str, str] = {}
        for field in fields[len(self._required) :]:
            added = [x for x in kind.added if kind.added[x] == field.name]
            self._later |= {x: f"Tensor? {x}=None" for x in added}
            self._later[field.name] = _parameter(field)
        self._parameters = self._inputs | self._required | self._later
        self._names = list(self._parameters)

    def _values(self, function: Function) -> dict[str, Any]:
        return {name: getattr(function, name) for name in self._fields}

    def _function(self, given: dict[str, Any]) -> Function:
        """PyTorch leaves out the last arguments where they have their defaults."""
        return self._kind(*[given[name] for name in self._fields if name in given])

    def forward(self, function: Function, named: Named) -> Any:
        given = {**named, **self._values(function)}
        return self._forward(*[given[name] for name in self._names])

    def backward(
        self,
        function: Function,
        kept: Sequence[Array],
        gradients: Sequence[Array],
        specs: Sequence[Spec | None],
    ) -> list[Array]:
        raise NotImplementedError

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


class _InferenceOperator(Operators):
    def __init__(self, kind: type[Function], arrays_on: Callable[[str, Any], Arrays]) -> None:
        super().__init__(kind, arrays_on)
        self._forward = _define(
            kind.name,
            self._parameters,
            f"({', '.join(['Tensor'] * len(kind.outputs))})",
            lambda *arguments: self._returned(self._run(*arguments)),
            lambda *arguments: self._returned(self._allocate(*arguments)),
            self._map,
        )

    @staticmethod
    def _returned(outputs: Sequence[Array]) -> Any:
        """The dispatcher has no tuple of fewer than two."""
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def forward(self, function: Function, named: Named) -> Any:
        result = super().forward(function, named)
        return (result,) if isinstance(result, torch.Tensor) else result or ()

    def _map(self, samples: Samples) -> Any:
        for name, role in self._kind.inputs.items():
            written = role == WRITTEN and samples.given.get(name) is not None
            if written and name not in samples.mapped:
                raise ArgumentError(
                    f"{self._kind.title} writes to {name}, which all of vmap's samples share, "
                    "but each must have its own: map it too"
                )

        def call(given: Given) -> Any:
            function, arrays, inputs = self._unpack(list(given.values()))
            # It refuses a gradient that vmap has hidden from torch.compile.
            return self.forward(function, function.gather(arrays, inputs))

        return self._returned(samples.in_turn(call, lambda x: self._allocate(*x.values())))


class _DifferentiableOperators(Operators):
    def __init__(self, kind: type[Function], arrays_on: Callable[[str, Any], Arrays]) -> None:
        super().__init__(kind, arrays_on)
        self._forward = _define(
            kind.name, self._parameters, "Tensor[]", self._run, self._allocate, self._map
        )
        _library.register_autograd(self._forward, self._differentiate, self._save)
        for key in ("AutocastCPU", "AutocastCUDA"):
            _library.impl(kind.name, self._autocast, key)
        self._gradients = [f"d{name}" for name in kind.outputs]
        backward = {x: f"Tensor? {x}" for x in (*self._inputs, *kind.outputs, *self._gradients)}
        backward |= self._required | _SPECS | self._later
        self._backward_names = list(backward)
        self._backward = _define(
            f"{kind.name}_backward",
            backward,
            "Tensor[]",
            self._run_backward,
            self._allocate_backward,
            self._map_backward,
        )
        _library.register_autograd(
            self._backward, lambda *given: refuse_second_derivative(kind.title)
        )

    def _autocast(self, *arguments: Any) -> Any:
        function, arrays, inputs = self._unpack(arguments)
        inputs = function.autocast(arrays, inputs)
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            return self.forward(function, dict(zip(function.inputs, inputs, strict=True)))

    def _save(self, ctx: Any, inputs: Sequence[Any], output: Sequence[Array]) -> None:
        function, arrays, tensors = self._unpack(inputs)
        # A transform may have hidden this from the function's own check.
        for name, x in [*zip(function.inputs, tensors, strict=True)][function.differentiable :]:
            if x is not None and x.requires_grad:
                raise unsupported_gradient(name)
        ctx.function, ctx.specs = function, wanted_specs(function, arrays, tensors)
        ctx.save_for_backward(*function.keep(tensors, output))
        ctx.set_materialize_grads(False)

    def _differentiate(self, ctx: Any, gradients: Sequence[Array]) -> tuple[Array, ...]:
        results = []
        if any(gradient is not None for gradient in gradients):
            results = self.backward(ctx.function, ctx.saved_tensors, gradients, ctx.specs)
        # PyTorch leaves out the last arguments where they have their defaults.
        return (*results, *[None] * (len(ctx.needs_input_grad) - len(results)))

    def backward(
        self,
        function: Function,
        kept: Sequence[Array],
        gradients: Sequence[Array],
        specs: Sequence[Spec | None],
    ) -> list[Array]:
        given = dict(zip((*function.inputs, *function.outputs), kept, strict=True))
        given |= dict(zip(self._gradients, gradients, strict=False))
        given |= self._values(function) | _spec_arguments(specs)
        present = iter(self._backward(*map(given.get, self._backward_names)))
        return [spec and next(present) for spec in specs]

    def _run_backward(self, *arguments: Any) -> list[Array]:
        given = dict(zip(self._backward_names, arguments, strict=False))
        arrays, function = self._arrays_among(arguments), self._function(given)
        kept = [arrays.optional(x, given.get(x)) for x in (*function.inputs, *function.outputs)]
        gradients = [given[name] for name in self._gradients]
        results = function.run_backward(context_for(arrays), kept, gradients, _specs(given))
        return [result for result in results if result is not None]

    def _allocate_backward(self, *arguments: Any) -> list[Array]:
        given = dict(zip(self._backward_names, arguments, strict=False))
        arrays = self._arrays_among(arguments)
        return [arrays.empty(*spec) for spec in _specs(given) if spec]

    def _map(self, samples: Samples) -> list[Array]:
        function = self._function(samples.given)
        return samples.at_once(
            function, self._names[0], {}, lambda given, _: self._forward(*given.values())
        ) or samples.in_turn(
            lambda given: self._forward(*given.values()),
            lambda given: self._allocate(*given.values()),
        )

    def _map_backward(self, samples: Samples) -> list[Array]:
        function = self._function(samples.given)
        specs = dict(zip(function.inputs, _specs(samples.given), strict=False))
        lead = next(name for name in self._gradients if samples.given[name] is not None)

        def call(given: Given, shapes: Shapes) -> Any:
            joined = [spec and (shapes[name], spec[1]) for name, spec in specs.items()]
            return self._backward(*(given | _spec_arguments(joined)).values())

        wanted = {name: spec[0] for name, spec in specs.items() if spec}
        return samples.at_once(function, lead, wanted, call) or samples.in_turn(
            lambda given: self._backward(*given.values()),
            lambda given: self._allocate_backward(*given.values()),
        )


def define_operators(kind: type[Function], arrays_on: Callable[[str, Any], Arrays]) -> Operators:
    operators = _InferenceOperator if issubclass(kind, Inference) else _DifferentiableOperators
    return operators(kind, arrays_on)

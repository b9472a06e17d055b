"""A function, described once for every kind of array and every way to call it.

A family subclasses Function. From that description come the eager call, the backward pass with or
without autograd, and PyTorch's operators with their schemas and shape functions.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

from .._runtime.errors import ArgumentError
from .._runtime.handles import context_for
from .base import Array, Arrays, Context, eager

# A call's arrays by their names in C. The gradient of "x" is "dx".
Named: TypeAlias = dict[str, Array]
# The shape and the type of an array to allocate.
Spec: TypeAlias = tuple[Sequence[int], int]

# An array's role is the method of Arrays that accepts it.
ROWS, SCORES, REQUIRED = "rows", "scores", "accept"
OPTIONAL, INDICES, MASK = "optional", "indices", "mask"
WRITTEN = "output"  # an optional input that the call changes

# By the operator's name.
FUNCTIONS: dict[str, type["Function"]] = {}


@dataclass
class Function:
    """The fields are a call's plain values. It holds no array, so that autograd owns them all.

    torch.compile traces `gather` and `check`, and runs `results` on symbolic shapes.
    """

    name: ClassVar[str]
    title: ClassVar[str] = ""  # the public function's name, for messages
    inputs: ClassVar[dict[str, str]]  # with their roles
    outputs: ClassVar[dict[str, str]]  # with the roles of their gradients
    labels: ClassVar[dict[str, str]] = {}  # the names that Python gives differently
    differentiable: ClassVar[int]  # how many leading inputs have a gradient
    inseparable: ClassVar[int] = 0  # how many of those backward computes, wanted or not
    lowered: ClassVar[int] = 0  # how many leading inputs autocast converts
    # Optional inputs that a release added, each with the field that it precedes in the operators.
    added: ClassVar[dict[str, str]] = {}
    opaque: ClassVar[Sequence[str]] = ()  # the outputs that forward may fill only in part
    # For vmap: the inputs and outputs whose first axis counts a padded batch's sequences, each with
    # the least rank at which it does. No sequence may affect another, except by a parameter.
    batched: ClassVar[dict[str, int]] = {}
    broadcasts: ClassVar[bool] = False  # whether those instead take any new leading axis

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            FUNCTIONS[cls.name] = cls
            cls.title = vars(cls).get("title", cls.name.replace("blocksparse_", "blocksparse."))

    def check(self, arrays: Arrays, named: Named) -> None:
        """Refuses what `results` could not handle. The library checks the rest."""

    def results(self, arrays: Arrays, named: Named, everything: bool) -> list[Spec]:
        """The leading outputs. Without `everything`, one that only backward needs may be left."""
        raise NotImplementedError

    def forward(self, context: Context, named: Named) -> None:
        """Fills the outputs."""
        raise NotImplementedError

    def unused(self) -> Sequence[str]:
        """The inputs and outputs that backward does not read, and so are not kept."""
        return ()

    def backward(self, context: Context, named: Named) -> None:
        """Fills the inputs' gradients that are present, from at least one of the outputs'."""
        raise NotImplementedError

    def batch_ranks(self) -> Mapping[str, int]:
        """`batched`, or nothing if a field rules out joining several calls' batches."""
        return self.batched

    def autocast(self, arrays: Arrays, given: Sequence[Array]) -> Sequence[Array]:
        return (
            *[arrays.autocast(array) for array in given[: self.lowered]],
            *given[self.lowered :],
        )

    def gather(self, arrays: Arrays, given: Sequence[Array]) -> Named:
        """Accepts the inputs, converted as the library needs."""
        named = {}
        for (name, role), array in zip(self.inputs.items(), given, strict=True):
            if role in (ROWS, SCORES, REQUIRED):
                array = arrays.accept(self.labels.get(name, name), array)
            elif array is not None:
                array = getattr(arrays, role)(self.labels.get(name, name), array)
            named[name] = array
        self.check(arrays, named)
        return named

    def __call__(self, arrays: Arrays, given: Sequence[Array], everything: bool = False) -> Any:
        """The outputs, with autograd if the framework has it."""
        return self.dispatch(arrays, self.gather(arrays, self.autocast(arrays, given)), everything)

    def dispatch(self, arrays: Arrays, named: Named, everything: bool) -> Sequence[Array]:
        """As a call, for gathered inputs."""
        if isinstance(arrays, Autograd):
            return arrays.call(self, named, everything)
        return self.run_eagerly(arrays, named, everything)

    def call_into(
        self, out: Array, arrays: Arrays, given: Sequence[Array], everything: bool
    ) -> Sequence[Array]:
        """As a call without autograd, whose first output is the caller's array."""
        named = self.gather(arrays, self.autocast(arrays, given))
        target = arrays.output("out", out)
        refuse_gradients(arrays, {**named, "out": target}, "out=")
        require_result(arrays, target, self.results(arrays, named, everything)[0])
        if isinstance(arrays, Autograd) and arrays.needs_operator([*named.values(), out]):
            result, *others = arrays.call(self, named, everything)
            out.copy_(result)
            return out, *others
        return out, *self._run_into(target, arrays, named, everything)

    @eager
    def _run_into(
        self, out: Array, arrays: Arrays, named: Named, everything: bool
    ) -> Sequence[Array]:
        others = [arrays.empty(*spec) for spec in self.results(arrays, named, everything)[1:]]
        named = self.repacked(arrays, named)
        named.update(zip(self.outputs, (out, *others), strict=False))
        self.forward(context_for(arrays), named)
        return tuple(others)

    def repacked(self, arrays: Arrays, named: Named) -> Named:
        """A copy of `named`, without layouts that would bar the tuned kernels."""
        named = dict(named)
        if arrays.on_gpu:
            for name, role in (*self.inputs.items(), *self.outputs.items()):
                if role in (ROWS, SCORES) and named.get(name) is not None:
                    named[name] = getattr(arrays, role)(name, named[name])
        return named

    def run(
        self, context: Context, named: Named, everything: bool, zeroed: Sequence[str] = ()
    ) -> list[Array]:
        """The outputs of gathered inputs, without autograd."""
        arrays = context.arrays
        specs = zip(self.outputs, self.results(arrays, named, everything), strict=False)
        outputs = [
            (arrays.zeros if name in zeroed else arrays.empty)(*spec) for name, spec in specs
        ]
        named = self.repacked(arrays, named)
        named.update(zip(self.outputs, outputs, strict=False))
        self.forward(context, named)
        return outputs

    @eager
    def run_eagerly(self, arrays: Arrays, named: Named, everything: bool) -> Sequence[Array]:
        return tuple(self.run(context_for(arrays), named, everything))

    def keep(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> list[Array]:
        """What backward needs: an entry for each input and each output."""
        unused, missing = self.unused(), [None] * (len(self.outputs) - len(outputs))
        pairs = zip((*self.inputs, *self.outputs), (*inputs, *outputs, *missing), strict=True)
        return [None if name in unused else array for name, array in pairs]

    def gradient_specs(
        self, arrays: Arrays, inputs: Sequence[Array], wanted: Sequence[bool]
    ) -> list[Spec | None]:
        return [
            (array.shape, arrays.dtype(array))
            if array is not None and (index < self.inseparable or wanted[index])
            else None
            for index, array in enumerate(inputs[: self.differentiable])
        ]

    def new_gradient(self, arrays: Arrays, named: Named, spec: Spec) -> Array:
        return arrays.empty(*spec)

    def run_backward(
        self,
        context: Context,
        kept: Sequence[Array],
        gradients: Sequence[Array],
        specs: Sequence[Spec | None],
    ) -> list[Array]:
        """The gradients that `specs` describe, from those of the outputs."""
        compute = functools.partial(self._compute_gradients, context, kept, gradients, specs)
        return list(context.arrays.backward_pass(self.title, compute, (*kept, *gradients)))

    def _compute_gradients(
        self,
        context: Context,
        kept: Sequence[Array],
        gradients: Sequence[Array],
        specs: Sequence[Spec | None],
    ) -> list[Array]:
        arrays = context.arrays
        named = self.repacked(arrays, dict(zip((*self.inputs, *self.outputs), kept, strict=True)))
        for (name, role), gradient in zip(self.outputs.items(), gradients, strict=False):
            if gradient is not None:
                named[f"d{name}"] = getattr(arrays, role)(f"d{name}", gradient)
        results = [spec and self.new_gradient(arrays, named, spec) for spec in specs]
        named.update((f"d{name}", x) for name, x in zip(self.inputs, results, strict=False))
        self.backward(context, named)
        return results

    def gradients(
        self,
        arrays: Arrays,
        given: Sequence[Array],
        outputs: Sequence[Array],
        gradients: Sequence[Array],
        wanted: Sequence[bool] | None = None,
    ) -> list[Array]:
        """The backward pass without autograd, from a caller's arrays."""
        inputs = list(self.gather(arrays, self.autocast(arrays, given)).values())
        kept = self.keep(inputs, list(map(arrays.accept, self.outputs, outputs)))
        arrays.accept(f"d{next(iter(self.outputs))}", gradients[0])
        specs = self.gradient_specs(arrays, inputs, wanted or [True] * self.differentiable)
        return self.run_backward(context_for(arrays), kept, gradients, specs)


@dataclass
class Inference(Function):
    """A function without a gradient. Only such a one may have WRITTEN inputs."""

    differentiable = 0

    def inference_only(self, named: Named) -> str:
        """What the refusal of a gradient blames."""
        return self.title

    def gather(self, arrays: Arrays, given: Sequence[Array]) -> Named:
        named = super().gather(arrays, given)
        refuse_gradients(arrays, named, self.inference_only(named))
        return named


class Autograd:
    """A second base of the Arrays whose framework differentiates, and so runs a Function itself."""

    def needs_operator(self, given: Sequence[Array]) -> bool:
        """Whether a call with these arrays must go through the framework's dispatcher."""
        raise NotImplementedError

    def call(self, function: Function, named: Named, everything: bool) -> Sequence[Array]:
        """The outputs of gathered inputs."""
        raise NotImplementedError

    def call_backward(
        self,
        function: Function,
        kept: Sequence[Array],
        gradients: Sequence[Array],
        specs: Sequence[Spec | None],
    ) -> list[Array]:
        """As Function.run_backward, through the framework's dispatcher."""
        raise NotImplementedError

    def recorder(self, function: Function, context: Context, inputs: Sequence[Array]) -> Any:
        """A function (run, argument, inputs) that records run(argument) for autograd."""
        raise NotImplementedError


def spec_of(arrays: Arrays, array: Array) -> Spec:
    return array.shape, arrays.dtype(array)


def refuse_gradients(arrays: Arrays, named: Named, what: str) -> None:
    if arrays.needs_gradient(*named.values()):
        name = next(name for name, array in named.items() if arrays.needs_gradient(array))
        raise ArgumentError(
            f"{name} requires a gradient, but {what} is for inference: "
            f"call it under torch.no_grad(), or detach {name}"
        )


def unsupported_gradient(name: str) -> ArgumentError:
    """For an input of a differentiable function that is not among those which have one."""
    return ArgumentError(f"{name} requires a gradient, which is not supported: detach {name}")


def require_result(arrays: Arrays, out: Array, spec: Spec) -> None:
    """Refuses an accepted `out` that cannot hold a result."""
    shape, dtype = spec
    if tuple(out.shape) != tuple(shape):
        raise ArgumentError(f"out has shape {list(out.shape)}, but must have {list(shape)}")
    if arrays.dtype(out) != dtype:
        raise ArgumentError(f"out has type {out.dtype}, but must have the first argument's")

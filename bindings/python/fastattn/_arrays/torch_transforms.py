"""The levels of torch.func, each of which wraps the tensors of the level below."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._C import _functorch
from torch._functorch.utils import enable_single_level_autograd_function

from .._runtime.errors import ArgumentError
from .base import Array

is_transforming: Callable[[], bool] = torch._C._are_functorch_transforms_active


def _layers(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """The tensor, and what it is to each level below."""
    yield tensor
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
        yield tensor


def requires_gradient(arrays: Sequence[Array]) -> bool:
    """Whether any level requires one. A wrapper's `requires_grad` speaks only for its own."""
    return any(
        layer.requires_grad for array in arrays if array is not None for layer in _layers(array)
    )


def read_table(name: str, table: torch.Tensor, size: str) -> list[int]:
    """As Arrays.read_table."""
    layers = list(_layers(table))
    if any(map(_functorch.is_batchedtensor, layers)):
        raise ArgumentError(
            f"{size} is None and vmap maps {name}, but all samples' results must have one shape: "
            f"give {size}"
        )
    with torch._C._DisableFuncTorch():
        return layers[-1].tolist()


class _Level(torch.autograd.Function):
    """Gives an operator's outputs their history at one level."""

    @staticmethod
    def forward(ctx: Any, *given: Any) -> tuple[Array, ...]:
        *arguments, (outputs, save, ctx.differentiate) = given
        if save is not None:
            save(ctx, arguments, outputs)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Array) -> Any:
        return ctx.differentiate(ctx, gradients)


def record_at_level(
    operator: Any, differentiate: Any, save: Any, keyset: Any, arguments: Sequence[Any]
) -> Sequence[Array]:
    """The autograd kernel under `grad`, where the one from torch.library.register_autograd raises.

    As with PyTorch's own operators, the call then reaches the levels below, each in its turn. It is
    made outside `_Level.forward`, which would turn their derivatives off.
    """
    with torch._C._AutoDispatchBelowAutograd():
        outputs: list[Array] = operator.redispatch(
            keyset & torch._C._after_autograd_keyset, *arguments
        )
    if not (torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments)):
        return outputs
    # The wrapper of `apply` would start again from the top level.
    apply: Any = super(torch.autograd.Function, _Level).apply
    with enable_single_level_autograd_function():
        return list(apply(*arguments, (outputs, save, differentiate)))

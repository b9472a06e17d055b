"""Refuses a PyTorch that is too old, and a derivative that we lack and it would take for zero."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch.autograd import forward_ad

from .._runtime.errors import Error, on_behalf_of
from .base import Array

# It added P2POp's group_peer, and 2.5 torch.library.infer_schema. pyproject.toml repeats it.
OLDEST = (2, 6)


def require_version() -> None:
    # Only two numbers count, so that a build such as 2.6.0a0 passes.
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < OLDEST:
        raise Error(
            f"PyTorch is version {torch.__version__}, but fastattn needs {OLDEST[0]}.{OLDEST[1]} "
            "or later: upgrade PyTorch, or pass NumPy or CuPy arrays"
        )


# Every use of PyTorch imports this module before it needs anything recent.
require_version()


def has_tangent(values: Sequence[Any]) -> bool:
    # What vmap maps cannot be asked. The operator asks again, one level below.
    return forward_ad._current_level >= 0 and any(
        isinstance(x, torch.Tensor)
        and not torch._C._functorch.is_batchedtensor(x)
        and forward_ad.unpack_dual(x).tangent is not None
        for x in values
    )


def refuse_tangents(name: str, values: Sequence[Any]) -> None:
    if has_tangent(values):
        raise NotImplementedError(f"{name} has no jvp for forward-mode derivatives")


def refuse_second_derivative(name: str) -> NoReturn:
    raise Error(f"trying to differentiate twice fastattn's {name}, which has no second derivative")


class _Gradients(torch.autograd.Function):
    """Its inputs are all that the gradients depend on, so every second derivative leads here.

    once_differentiable's node hangs from detached copies, which autograd.grad never visits.
    """

    @staticmethod
    def forward(ctx: Any, name: str, compute: Any, *sources: Array) -> tuple[Array, ...]:
        ctx.name_of_function = name
        # Detached, because a gradient may be a view, or be written over an input.
        return tuple(None if x is None else x.detach() for x in compute())

    @staticmethod
    def backward(ctx: Any, *gradients: Array) -> NoReturn:
        refuse_second_derivative(ctx.name_of_function)


def guarded_backward(
    name: str, compute: Callable[[], Sequence[Array]], sources: Sequence[Array]
) -> Sequence[Array]:
    """The gradients that `compute` makes of `sources`, as the backward pass of the function `name`.

    Under create_graph they can be read, but not differentiated.
    """
    title = f"backward of {name}"
    refuse_tangents(title, sources)
    # Outside autograd's backward pass this is a `_backward` function, which records nothing.
    if torch.is_grad_enabled() and torch._C._current_graph_task_id() >= 0:
        node: Any = _Gradients
        return on_behalf_of(title, node.apply, name, compute, *sources)  # type: ignore[no-any-return]
    return on_behalf_of(title, compute)

"""Keeps torch.compile from tracing the package."""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")


def eager(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Makes a function one graph break. Every entry point that takes arrays needs it.

    The tracer cannot see that a struct holds an array's address, so it could free the array early.
    """

    @functools.wraps(function)
    def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        torch: Any = sys.modules.get("torch")
        target = function
        if torch is not None and torch.compiler.is_dynamo_compiling():
            target = torch.compiler.disable(function)
        return target(*args, **kwargs)

    return wrapper

"""The boundary of the entry points that are not operators."""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

from ._arrays.base import exported

_P = ParamSpec("_P")
_R = TypeVar("_R")


def eager(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Makes a function one graph break for torch.compile, and returns the caller's kind of array.

    The tracer cannot see that a struct holds an array's address, so it could free the array early.
    """

    @functools.wraps(function)
    def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        torch: Any = sys.modules.get("torch")
        try:
            compiling = torch is not None and torch.compiler.is_dynamo_compiling()
        except AttributeError:  # a PyTorch that is too old must not stop a call on other arrays
            compiling = False
        target = torch.compiler.disable(function) if compiling else function
        return cast(_R, exported(target(*args, **kwargs)))

    return wrapper

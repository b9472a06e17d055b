"""The package's exceptions, and the name of the function that the user called, for their messages.

The name is read from the stack once a call has failed, so that a call which succeeds pays nothing.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, ModuleType
from typing import Any, TypeVar

_R = TypeVar("_R")

_PACKAGE = __name__.rsplit(".", 2)[0]
# Their functions go by the names that they have in the libraries which they replace.
_DROP_INS = ("compat", "torch")


class Error(RuntimeError):
    """A call failed, or a kernel found bad data such as offsets that decrease."""

    __module__ = "fastattn"


class ArgumentError(Error, ValueError):
    """A call was refused for its arguments, and did nothing."""

    __module__ = "fastattn"


def on_behalf_of(name: str, function: Callable[..., _R], *arguments: Any) -> _R:
    """function(*arguments), for autograd or the dispatcher, which call no public function."""
    return function(*arguments)


def _place(code: CodeType) -> tuple[str, str, int]:
    """Identifies a function, even if torch.compile has rewritten its code."""
    return code.co_filename, code.co_name, code.co_firstlineno


def _public_members(module: ModuleType, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """What the module, its imported submodules and their classes offer, with its name."""
    listed = getattr(module, "__all__", ())
    for name, member in list(vars(module).items()):
        if name.startswith("_"):
            continue
        if inspect.ismodule(member):
            if member.__name__ == f"{module.__name__}.{name}":
                bare = member.__name__.split(".")[1] in _DROP_INS
                yield from _public_members(member, "" if bare else f"{prefix}{name}.")
        elif name in listed or getattr(member, "__module__", None) == module.__name__:
            yield prefix + name, member
            for key, method in vars(member).items() if inspect.isclass(member) else ():
                if key in ("__init__", "__call__"):
                    yield prefix + name, method
                elif not key.startswith("_"):
                    yield f"{prefix}{name}.{key}", method


def _is_within_call(frame: FrameType) -> bool:
    """Autograd, the dispatcher and its modes put their frames between ours."""
    module = frame.f_globals.get("__name__", "")
    hook = frame.f_code.co_name in ("__torch_dispatch__", "__torch_function__")
    return hook or module.startswith((f"{_PACKAGE}.", "torch."))


def called_function() -> str | None:
    """The outermost public function between here and the user's own code."""
    public = {
        _place(inspect.unwrap(member).__code__): name
        for name, member in _public_members(sys.modules[_PACKAGE])
        if inspect.isfunction(member)
    }
    found, frame = None, inspect.currentframe()
    while frame and _is_within_call(frame):
        if frame.f_code is on_behalf_of.__code__:
            found = frame.f_locals["name"]
        else:
            found = public.get(_place(frame.f_code), found)
        frame = frame.f_back
    return found

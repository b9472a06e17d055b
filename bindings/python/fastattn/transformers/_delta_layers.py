"""Moves one model's delta-rule layers to this library.

A layer finds its rule and its convolution among the globals of its modelling file, which every
model of the type shares. So the layer changes to a subclass, whose forward is the same code over a
copy of those globals. Projections, gates, caches and weights stay transformers' own.
"""

import functools
import inspect
import sys
from types import CellType, FunctionType, ModuleType
from typing import Any

import torch

from .. import ArgumentError
from ._delta_functions import CONVOLUTIONS, RULES, with_documents


def _calls_a_rule(kind: type) -> bool:
    """Whether this class defines a forward that names a rule and a convolution."""
    forward = inspect.unwrap(vars(kind).get("forward", None) or object)
    names = set(forward.__code__.co_names) if isinstance(forward, FunctionType) else set()
    return not names.isdisjoint(RULES) and not names.isdisjoint(CONVOLUTIONS)


def _namespace(original: dict[str, Any]) -> dict[str, Any]:
    """A module's, since torch.compile finds a function's globals by the module that they name."""
    name = f"{__name__}.{original['__name__']}"
    if name not in sys.modules:
        module = ModuleType(name)
        vars(module).update({**original, **RULES, **CONVOLUTIONS, "__name__": name})
        sys.modules[name] = module
    return vars(sys.modules[name])


def _holds(cell: CellType, value: Any) -> bool:
    try:
        return cell.cell_contents is value
    except ValueError:  # it is empty
        return False


def _rebound(function: Any) -> Any:
    """A copy of the function, with its decorators, that calls this library."""
    names, cells = function.__globals__, function.__closure__ or ()
    if (inner := getattr(function, "__wrapped__", None)) is None:
        names = _namespace(names)
    elif any(_holds(cell, inner) for cell in cells):
        cells = tuple(CellType(_rebound(inner)) if _holds(x, inner) else x for x in cells)
    else:
        raise ArgumentError(f"{function.__qualname__} has a decorator that hides its code")
    copy = FunctionType(function.__code__, names, None, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


class _Switched:
    """A base of every class that `_switched` makes."""

    _original_class: type

    def __reduce_ex__(self, protocol: Any) -> Any:
        # No module holds the class, so a pickle or a deep copy has it made again.
        return _blank_layer, (self._original_class,), self.__getstate__()


def _blank_layer(original: type) -> Any:
    return object.__new__(_switched(original))


@functools.cache
def _switched(kind: type) -> Any:
    members: dict[str, Any] = {"_original_class": kind}
    if not _calls_a_rule(kind):
        # It inherits forward, or calls it through super(), and both then find the switched one.
        owner = next(filter(_calls_a_rule, kind.__mro__))
        return type(kind.__name__, (kind, _switched(owner)), members)
    original = vars(kind)["forward"]
    rebound = _rebound(original)

    @functools.wraps(original)
    def forward(self: Any, hidden_states: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        return rebound(self, hidden_states, *args, **with_documents(hidden_states, kwargs))

    return type(kind.__name__, (_Switched, kind), members | {"forward": forward})


def _slot_of_forward(name: str, layer: Any) -> str | None:
    """The attribute in which the instance keeps its class's forward, as accelerate's hooks do."""
    slot = next((x for x in ("_old_forward", "forward") if x in vars(layer)), None)
    if slot is not None and getattr(vars(layer)[slot], "__func__", None) is not type(layer).forward:
        raise ArgumentError(
            f"the forward of the layer '{name}' has been replaced, as by a kernel of "
            "transformers' hub: load the model with use_kernels=False"
        )
    return slot


def switch_layers(model: torch.nn.Module) -> None:
    if not isinstance(model, torch.nn.Module):
        raise ArgumentError(f"model is of type {type(model).__name__}, but must be a Module")
    layers: dict[str, Any] = {
        name: layer
        for name, layer in model.named_modules()
        if any(map(_calls_a_rule, type(layer).__mro__))
    }
    if not layers:
        raise ArgumentError(
            f"{type(model).__name__} has no delta-rule layer as transformers 5.17 and later write "
            "them, such as those of Qwen3-Next, Qwen3.5, OLMo Hybrid and Kimi Linear"
        )
    # All that can fail comes first, so that a refused model is unchanged.
    changes = [
        (layer, _switched(layer.__class__), _slot_of_forward(name, layer))
        for name, layer in layers.items()
        if not isinstance(layer, _Switched)
    ]
    for layer, kind, slot in changes:
        layer.__class__ = kind
        if slot is not None:
            setattr(layer, slot, kind.forward.__get__(layer))

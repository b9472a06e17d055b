"""Models whose layers do not call the registered attention function.

Some look their layers' class up in a table of their own, by the name of the implementation, and
transformers has no way to register a name there. So each model's tables are completed as it checks
that name, which it does before it builds a layer.
"""

import functools
import sys
from typing import Any

import torch
from transformers import PreTrainedModel, logging

_log = logging.get_logger("transformers.fastattn")


def _is_table(x: object) -> bool:
    layer = x.get("eager") if type(x) is dict else None
    return isinstance(layer, type) and issubclass(layer, torch.nn.Module)


def _prepare(model: Any) -> None:
    classes = (x for x in type(model).__mro__ if x not in PreTrainedModel.__mro__)
    modules = [sys.modules[x.__module__] for x in classes if x.__module__ in sys.modules]
    tables = [x for module in modules for x in vars(module).values() if _is_table(x)]
    for table in tables:
        table.setdefault("fastattn", table["eager"])
    # The check reads the model's source, so it also fails for a class from a notebook.
    calls_us = any("ALL_ATTENTION_FUNCTIONS" in vars(module) for module in modules)
    if tables or not (calls_us or model._can_set_attn_implementation()):
        _log.warning_once(
            f"The {model.config.model_type} model has attention layers of its own, which run as "
            "with attn_implementation='eager' and do not call fastattn."
        )


@functools.cache
def watch_models() -> None:
    """Prepares each model that is asked for "fastattn", and leaves all others as they are."""
    check = PreTrainedModel.get_correct_attn_implementation

    @functools.wraps(check)
    def check_and_prepare(model: Any, *args: Any, **kwargs: Any) -> Any:
        name = check(model, *args, **kwargs)
        if name == "fastattn":
            _prepare(model)
        return name

    PreTrainedModel.get_correct_attn_implementation = check_and_prepare

"""Attention and delta-rule layers for Hugging Face transformers."""

import functools
import re
from collections.abc import Iterable
from typing import TypeVar

import torch
import transformers

from .. import Error

__all__ = ["register", "use_kernels"]

_Model = TypeVar("_Model", bound=torch.nn.Module)

_OLDEST = (5, 4)  # before it, a mask function has other arguments


def register(*, ignore: Iterable[str] = ()) -> None:
    """Makes attn_implementation="fastattn" available to every model. It may be called again.

    Args:
        ignore: keywords that a model passes to its attention function and that mean nothing to it.
            Any other unknown keyword is refused.

    Raises:
        fastattn.Error: transformers is older than 5.4.
    """
    version = transformers.__version__
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST:
        raise Error(
            f"transformers is version {version}, but fastattn needs {_OLDEST[0]}.{_OLDEST[1]} or "
            "later: run pip install --upgrade transformers"
        )
    # Only now, since an older version lacks what these modules import.
    from ._attention import attention_function
    from ._manager import PAGED_NAME, watch_managers
    from ._mask import mask_function
    from ._own_attention import watch_models

    names = (ignore,) if isinstance(ignore, str) else tuple(ignore)
    attention = functools.partial(attention_function, names)
    transformers.AttentionInterface.register("fastattn", attention)
    transformers.AttentionInterface.register(PAGED_NAME, attention)
    # Without a mask function of the same name, transformers drops the padding mask.
    transformers.AttentionMaskInterface.register("fastattn", mask_function)
    watch_models()
    watch_managers()


def use_kernels(model: _Model) -> _Model:
    """Makes this model's delta-rule layers call `delta_rule` and `short_conv`, and returns it.

    Its weights and its attention stay as they are, and so does every other model.

    Raises:
        fastattn.ArgumentError: the model has no such layer, or something else has replaced one's
            forward.
    """
    from ._delta_layers import switch_layers

    switch_layers(model)
    return model

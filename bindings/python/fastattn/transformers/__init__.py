"""attn_implementation="fastattn" for Hugging Face transformers."""

import functools
from collections.abc import Iterable

from transformers import AttentionInterface, AttentionMaskInterface

from ._attention import attention_function
from ._mask import mask_function

__all__ = ["register"]


def register(*, ignore: Iterable[str] = ()) -> None:
    """Makes attn_implementation="fastattn" available to every model. It may be called again.

    Args:
        ignore: keywords that a model passes to its attention function and that mean nothing to it.
            Any other unknown keyword is refused.
    """
    names = (ignore,) if isinstance(ignore, str) else tuple(ignore)
    AttentionInterface.register("fastattn", functools.partial(attention_function, names))
    # Without a mask function of the same name, transformers drops the padding mask.
    AttentionMaskInterface.register("fastattn", mask_function)

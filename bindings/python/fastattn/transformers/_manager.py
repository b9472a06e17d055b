"""Lets transformers' manager of continuous batching run a model that has "fastattn".

It knows implementations by their names, and has no way to register one. So three of its functions
are wrapped, which leave every other implementation as it is.
"""

import contextvars
import functools
from collections.abc import Callable
from typing import Any

import transformers
from transformers.generation import continuous_batching

PAGED_NAME = "paged|fastattn"


def _is_ours(config: Any) -> bool:
    return config._attn_implementation in ("fastattn", PAGED_NAME)


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """The wrapper gets the original as its first argument. Not every version has every function."""
    if (original := getattr(owner, name, None)) is not None:
        wrapped = functools.wraps(original)(lambda *a, **kw: wrapper(original, *a, **kw))
        setattr(owner, name, wrapped)


def _keep_attention(switch: Any, manager: Any, model: Any, *args: Any, **kwargs: Any) -> None:
    """The manager would change to FlashAttention where that is installed, or refuse the name."""
    if not _is_ours(model.config):
        switch(manager, model, *args, **kwargs)
        return
    # In the versions that have the prefix, it is what stops the model from making a mask.
    prefixed = "paged|sdpa" in transformers.AttentionInterface().valid_keys()
    if prefixed and model.config._attn_implementation != PAGED_NAME:
        model.set_attn_implementation(PAGED_NAME)
        manager._original_attn_impl = "fastattn"


def _keep_block_table(check: Any, config: Any, *args: Any, **kwargs: Any) -> None:
    """Only FlashAttention would get one. Without it the host lists every key in every step."""
    kinds = getattr(config, "layer_types", None)
    full = set(kinds) == {"full_attention"} if kinds else not getattr(config, "sliding_window", 0)
    if not (_is_ours(config) and full) or hasattr(config, "kv_lora_rank"):
        check(config, *args, **kwargs)


def _start_in_context(start: Any, manager: Any, *args: Any, **kwargs: Any) -> None:
    """`record_kernels` and `max_backend` reach the thread that the manager starts."""
    if _is_ours(manager.model.config):
        loop = type(manager)._run_generation_loop
        manager._run_generation_loop = functools.partial(
            contextvars.copy_context().run, loop, manager
        )
    try:
        start(manager, *args, **kwargs)
    finally:
        # The thread has it, and a cycle would keep the manager's memory.
        vars(manager).pop("_run_generation_loop", None)


@functools.cache
def watch_managers() -> None:
    manager = continuous_batching.ContinuousBatchingManager
    _wrap(manager, "switch_to_cb_friendly_attn", _keep_attention)
    _wrap(manager, "start", _start_in_context)
    settings = getattr(continuous_batching, "initialization", None)
    for name in ("ensure_decode_fast_path_is_available", "ensure_block_table_is_available"):
        _wrap(settings, name, _keep_block_table)

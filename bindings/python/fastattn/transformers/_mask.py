"""The mask function that transformers calls once for all the layers of a kind."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import masking_utils

from ._lazy_mask import Structure, lazy_mask
from ._pattern import Pattern, find_pattern


def _document_offsets(documents: Tensor) -> Tensor:
    """[B * S + 1]. Only the device knows the count of documents, so the last ones are empty."""
    starts = torch.nn.functional.pad(documents[:, 1:] != documents[:, :-1], (1, 0), value=True)
    started = starts.flatten().cumsum(0)
    numbers = torch.arange(started.numel() + 1, device=documents.device)
    return torch.searchsorted(started, numbers, right=True, out_int32=True)


def _band(
    pattern: Pattern, shape: tuple[int, ...], shift: int | Tensor, device: Any
) -> dict[str, Any] | None:
    """The keywords for a band whose diagonal joins query i to key i + shift, if there are any."""
    batch, _, queries, keys = shape
    left, right = pattern.left, pattern.right
    if left is None and right is None:
        return {}
    options: dict[str, Any] = {}
    if right == 0:
        options["causal"] = True
    if left is not None or right != 0:
        options["window"] = (-1 if left is None else left, -1 if right is None else right)
    if not isinstance(shift, Tensor):
        if shift == 0:
            return {**options, "diagonal": "start"}
        if shift + queries == keys:
            return options
        if not 0 <= shift + queries < keys:
            return None
    if right != 0:
        return None
    # A static cache. No query sees its unused keys, and cutting them off places the diagonal.
    lengths = torch.full((batch,), queries, dtype=torch.int32, device=device) + shift
    return {**options, "seqlens_k": lengths.int()}


def _padding(padding: Tensor, band: dict[str, Any]) -> dict[str, Tensor]:
    """The keywords for a mask [B, Sk]. Lengths let the kernel skip padding on the right."""
    if band and band.get("diagonal") != "start":
        return {"key_mask": padding}  # lengths would move the diagonal
    lengths = (padding.flip(1).cumsum(1) > 0).sum(1, dtype=torch.int32)
    return {"key_mask": padding, "seqlens_k": lengths}


def mask_function(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    mask_function: Callable[..., Any] = masking_utils.causal_mask_function,
    attention_mask: Tensor | None = None,
    use_vmap: bool = False,
    device: torch.device | str = "cpu",
    dtype: torch.dtype = torch.float32,
    allow_is_bidirectional_skip: bool = False,
    local_size: int | None = None,
    **hints: Any,
) -> Tensor | None:
    """The mask as structure where that is exact, and otherwise as booleans. It never synchronises.

    `hints` are for other backends, and say nothing that `mask_function` does not.
    """
    if allow_is_bidirectional_skip and attention_mask is None and local_size is None:
        return None  # as for eager attention: some models could not use a mask of this shape
    shape = (batch_size, 1, q_length, kv_length)
    # use_vmap marks a function of the model's own. Calling one with symbols might break the graph,
    # and its documents need not be runs of tokens, as those found from position_ids are.
    pattern = None if use_vmap and torch.compiler.is_compiling() else find_pattern(mask_function)
    if pattern is not None and (pattern.documents is None or not use_vmap):
        shift, documents = q_offset - kv_offset, pattern.documents
        options = _band(pattern, shape, shift, device)
        if options is not None and (attention_mask is None or documents is None):
            if attention_mask is not None:
                padding = masking_utils.prepare_padding_mask(attention_mask, kv_length, kv_offset)
                padding = padding[:, kv_offset : kv_offset + kv_length].bool()
                options = {**options, **_padding(padding.expand(batch_size, -1), options)}
            offsets = None if documents is None else _document_offsets(documents)
            structure = Structure(shape, options, shift, documents, offsets)
            return lazy_mask(structure, dtype, device)
    visible = masking_utils.sdpa_mask(
        batch_size=batch_size,
        q_length=q_length,
        kv_length=kv_length,
        q_offset=q_offset,
        kv_offset=kv_offset,
        mask_function=mask_function,
        attention_mask=attention_mask,
        allow_is_causal_skip=False,
        use_vmap=use_vmap,
        device=device,
    )
    return lazy_mask(Structure(shape, {"mask": visible}), dtype, device)

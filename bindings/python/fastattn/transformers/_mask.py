"""The mask function that transformers calls once for all the layers of a kind."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import masking_utils

from ..torch._head_major import unexpanded
from ._lazy_mask import Structure, lazy_mask
from ._pattern import Pattern, find_pattern


def _starts(documents: Tensor) -> Tensor:
    return torch.nn.functional.pad(documents[:, 1:] != documents[:, :-1], (1, 0), value=True)


def _document_offsets(documents: Tensor, most: int) -> Tensor:
    """[most + 1]. Only the device knows the count of documents, so the last ones are empty."""
    started = _starts(documents).flatten().cumsum(0)
    numbers = torch.arange(most + 1, device=documents.device)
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


def _structure(
    pattern: Pattern,
    shape: tuple[int, ...],
    q_offset: int | Tensor,
    kv_offset: int,
    padding: Tensor | None,
    device: Any,
) -> Structure | None:
    """None if the keywords of `attention` cannot say it in linear memory."""
    batch, _, queries, keys = shape
    shift, documents, chunks = q_offset - kv_offset, pattern.documents, pattern.chunks
    options = _band(pattern, shape, shift, device)
    if options is None:
        return None
    most, size = batch * queries, None if chunks is None else chunks.size
    if chunks is not None:
        numbers = chunks.numbers(batch, kv_offset, keys)
        if queries == 1 and documents is None:
            near = numbers == chunks.numbers(batch, q_offset, 1)
            padding = near if padding is None else padding & near
        elif isinstance(shift, Tensor) or shift != 0 or queries != keys:
            return None
        elif documents is None:
            # The first chunk and the last may be partial.
            documents = numbers
            most = batch * ((queries + 2 * chunks.size - 2) // chunks.size)
        else:
            documents = (_starts(documents) | _starts(numbers)).cumsum(1)
    if padding is not None:
        options = {**options, "key_mask": padding}
    offsets = None if documents is None else _document_offsets(documents, most)
    return Structure(shape, options, shift, documents, offsets, size)


def _general(visible: Tensor, padding: Tensor | None) -> dict[str, Tensor]:
    """The keywords for a mask [B, 1, Sq, Sk], whose axes of stride 0 stay so, and for padding."""
    if padding is None:
        return {"mask": visible}
    compact = unexpanded(visible, (0, 2))
    if compact.shape[0] < padding.shape[0] and compact.shape[2] > 1:
        return {"mask": visible, "key_mask": padding}  # the whole batch shares one matrix
    return {"mask": (compact & padding[:, None, None]).expand(visible.shape)}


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
    padding = None
    if attention_mask is not None:
        padding = masking_utils.prepare_padding_mask(attention_mask, kv_length, kv_offset)
        padding = padding[:, kv_offset : kv_offset + kv_length].bool().expand(batch_size, -1)
    if pattern is not None and (pattern.documents is None or not use_vmap):
        structure = _structure(pattern, shape, q_offset, kv_offset, padding, device)
        if structure is not None:
            return lazy_mask(structure, dtype, device)
    visible = masking_utils.sdpa_mask(
        batch_size=batch_size,
        q_length=q_length,
        kv_length=kv_length,
        q_offset=q_offset,
        kv_offset=kv_offset,
        mask_function=mask_function,
        allow_is_causal_skip=False,
        use_vmap=use_vmap,
        device=device,
    )
    return lazy_mask(Structure(shape, _general(visible, padding)), dtype, device)

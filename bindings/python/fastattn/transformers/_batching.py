"""A layer's attention in a step of continuous batching, on transformers' paged cache.

A step holds the new tokens of all requests as one row. transformers says where they and the earlier
ones lie in the cache: by a table of pages if every request decodes, and otherwise token by token.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import ArgumentError, attention, attention_paged, cache_append


class Step(NamedTuple):
    """The keywords that continuous batching adds. A list has a member for each group of layers."""

    write_index: list[Tensor]  # the cache's row for each new token
    read_index: list[Tensor]  # its row for each key; empty if all of them are new
    block_table: Tensor | None  # in place of both
    logits_indices: Any
    logits_processor_args: Any
    # Where transformers leaves the cache to the attention function, as 5.17 does.
    cache: Any
    max_seqlen_q: int
    max_seqlen_k: Any
    # Where the layer has used the cache, as in 5.27. With a block table it hands on the pages.
    k_cache: Tensor | None
    v_cache: Tensor | None


def take_step(keywords: dict[str, Any]) -> Step | None:
    """Removes a step's keywords. None unless the new tokens are still to be written."""
    if "write_index" not in keywords:
        return None
    step = Step(*(keywords.pop(name, None) for name in Step._fields))
    return None if step.cache is None and step.k_cache is None else step


def _of_kind(x: Any, window: int | None) -> Any:
    """A model with both kinds of layer has a value for each."""
    if not isinstance(x, dict):
        return x
    return x["full_attention" if window is None else "sliding_attention"]


def _last_slots(table: Tensor, lengths: Tensor, page_size: int) -> Tensor:
    """The slot of each sequence's last token, or -1 for an empty one, which pads the batch."""
    last = (lengths - 1).clamp(min=0)
    pages = table.gather(1, (last // page_size).long()[:, None])[:, 0]
    return torch.where(lengths > 0, pages * page_size + last % page_size, -1)


def _rows_at(rows: Tensor, offsets: Tensor, longest: int, stride: int) -> Tensor:
    """[B, ceil(longest / stride)]: every stride-th of each sequence's rows, and then any row."""
    places = offsets[:-1, None] + torch.arange(0, longest, stride, device=rows.device)
    return rows[places.clamp(max=len(rows) - 1)]


def _with_own_cache(
    step: Step,
    layer: int,
    qkv: tuple[Tensor, ...],
    offsets: tuple[Tensor, Any],
    options: dict[str, Any],
) -> Any:
    cache, (q, k, v) = step.cache, qkv
    if not hasattr(cache, "layer_index_to_group_indices"):
        raise ArgumentError(
            f"the layer passes a {type(cache).__name__} that is laid out in a way that fastattn "
            "does not know"
        )
    group, member = cache.layer_index_to_group_indices[layer]
    window = cache.sliding_windows[layer] if cache.sliding_windows[layer] > 1 else None
    offsets_k, longest = _of_kind(offsets[1], window), _of_kind(step.max_seqlen_k, window)
    options = dict(options, cu_seqlens_q=offsets[0], max_seqlen_q=step.max_seqlen_q, causal=True)
    if window is not None and step.max_seqlen_q > 1:
        # The cache is a ring of one window, in which a chunk would overwrite keys that it needs.
        new = (x.transpose(0, 1)[None] for x in (k, v))
        k, v = cache.update(*new, layer, step.read_index, step.write_index)
        options.update(cu_seqlens_k=offsets_k, max_seqlen_k=longest, window=(window - 1, 0))
        return attention(q, k, v, **options)

    # The oldest key of a ring lies anywhere in a page.
    page_size = cache.block_size if window is None else 1
    stores = (cache.key_cache[member], cache.value_cache[member])
    k_cache, v_cache = (x.unflatten(0, (-1, page_size)) for x in stores)
    lengths = offsets_k.diff()
    if step.block_table is not None:
        table = step.block_table[group]
        slots = _last_slots(table, lengths, page_size)
    else:
        slots, rows = step.write_index[group], step.read_index[group]
        table = _rows_at(rows if len(rows) else slots, offsets_k, longest, page_size)
        if window is None:
            table = table // page_size
        else:
            table = torch.where(table == cache.sentinel_index, slots[:, None], table)
    cache_append(k, v, k_cache, v_cache, slots)
    return attention_paged(q, k_cache, v_cache, table, lengths, **options)


def attend_step(
    step: Step,
    layer: int,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    offsets: tuple[Tensor, Any],
    options: dict[str, Any],
) -> Tensor:
    """Writes the new tokens [1, H, T, D] to the cache, and gives their output [1, T, H, Dv].

    `offsets` are those of the queries and of the keys, and `options` concern the scores.
    """
    q, k, v = (x[0].transpose(0, 1) for x in (query, key, value))
    if step.k_cache is None or step.v_cache is None or step.block_table is None:
        out: Tensor = _with_own_cache(step, layer, (q, k, v), offsets, options)
        return out[None]
    lengths = offsets[1].diff()
    slots = _last_slots(step.block_table, lengths, step.k_cache.shape[1])
    # One at a time, since the two caches are overlapping views of one store.
    cache_append(k, None, step.k_cache, None, slots)
    cache_append(v, None, step.v_cache, None, slots)
    caches = (step.k_cache, step.v_cache)
    by_request: Tensor = attention_paged(q[:, None], *caches, step.block_table, lengths, **options)
    return by_request.transpose(0, 1)

"""The attention function that transformers calls in each layer."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers.utils import output_capturing

from .. import ArgumentError
from ..torch._head_major import attend, mask_options
from ._batching import attend_step, take_step
from ._chosen_keys import can_read_chosen, chosen_mask, read_chosen
from ._lazy_mask import LazyMask, Structure, plain

# Models pass their own keywords on to the attention function. These do not concern it.
_BYSTANDERS = (
    "cache_position",
    "input_ids",
    "labels",
    "logits_to_keep",
    "num_items_in_batch",
    "output_hidden_states",
    "output_router_logits",
    "position_ids",  # the mask function has already found the documents that they mark
    "return_dict",
    "seq_idx",
    "shift_labels",
    "token_type_ids",
    "use_cache",
)


@functools.cache
def _declares_it(module_name: str) -> bool:
    members = vars(sys.modules[module_name]).values() if module_name in sys.modules else ()
    return any(
        vars(x).get("_is_stateful") or vars(x).get("_supports_flash_attn") is False
        for x in members
        if isinstance(x, type)
    )


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _reads_padding(layer: type) -> bool:
    """Whether the layer's model is recurrent, or rules out FlashAttention, which drops padding."""
    return _declares_it(layer.__module__)


def _average_empty_rows(out: Tensor, value: Tensor, mask: Structure) -> Tensor:
    """out [B, Sq, H, Dv] as eager attention gives it, for value [B, Hk, Sk, Dv].

    The kernels give zeros to padding that sees no key, and eager attention the mean of all values.
    Making up the difference takes passes over the output, so it is done only for models in which
    padding may reach real tokens.
    """
    if (empty := mask.empty_rows()) is None:
        return out
    mean = value.mean(2).repeat_interleave(out.shape[2] // value.shape[1], 1)
    return torch.where(empty.to(out.device)[:, :, None, None], mean[:, None].to(out.dtype), out)


def _refuse_probabilities(asked: bool | None) -> None:
    # Most models collect them with hooks, and not all of those pass the keyword down to the layer.
    collector = output_capturing._active_collector
    # Its `get` breaks the graph if a layer is compiled without its model.
    compiling = torch.compiler.is_compiling()
    collected = getattr(collector, "global_var", None) if compiling else collector.get()
    if asked or (collected and any(name.endswith("attentions") for name in collected)):
        raise ArgumentError(
            "output_attentions is set, but fastattn never stores the probabilities: "
            "use attn_implementation='eager'"
        )


def _refuse_unknown(keywords: dict[str, Any], ignore: tuple[str, ...]) -> None:
    for name, value in keywords.items():
        if value is None or value is False or name in _BYSTANDERS or name in ignore:
            continue
        raise ArgumentError(
            f"the model passes {name} to its attention function, which fastattn does not support. "
            "Use attn_implementation='eager', or if it has no bearing on attention, "
            f"call register(ignore=['{name}'])"
        )


def _from_structure(mask: Structure, query: Tensor, key: Tensor, general: bool) -> dict[str, Any]:
    """`general` says that the layer has offsets of its own, or something for each pair."""
    options = dict(mask.options)
    lengths = (query.shape[2], key.shape[2])
    by_position = "causal" in options or "window" in options or mask.documents is not None
    if by_position and mask.shape[2:] != lengths:
        raise ArgumentError(
            f"the mask is for {mask.shape[2]} queries and {mask.shape[3]} keys, "
            f"but the layer has {lengths[0]} and {lengths[1]}: use attn_implementation='eager'"
        )
    if "seqlens_k" in options:
        options["seqlens_k"] = options["seqlens_k"].expand(query.shape[0])
    if mask.documents is not None and general:
        # With offsets, a bias would be indexed by the positions within a document.
        options["mask"] = mask.documents[:, None, :, None] == mask.documents[:, None, None]
    elif mask.documents is not None:
        options["cu_seqlens_q"] = options["cu_seqlens_k"] = mask.offsets
        longest = lengths[0] if mask.chunk_size is None else mask.chunk_size
        options["max_seqlen_q"] = options["max_seqlen_k"] = min(longest, lengths[0])
        if "key_mask" in options:
            options["key_mask"] = options["key_mask"].flatten()
    # The layers of one model may be on several devices.
    return {name: x.to(query.device) if isinstance(x, Tensor) else x for name, x in options.items()}


def _from_tensor(mask: Tensor, keys: int) -> dict[str, Any]:
    if mask.ndim != 4 or not (mask.dtype == torch.bool or mask.is_floating_point()):
        raise ArgumentError(
            f"attention_mask has rank {mask.ndim} and type {mask.dtype} when it reaches the layer, "
            "but must be [B, H, Sq, Sk], and boolean or floating: use attn_implementation='eager'"
        )
    return mask_options(mask, keys)


def _is_causal(module: Any, is_causal: bool | None) -> bool:
    return getattr(module, "is_causal", False) if is_causal is None else is_causal


def _from_layer(module: Any, is_causal: bool | None, sliding_window: int | None) -> dict[str, Any]:
    """For a caller that leaves the mask to the layer."""
    window = None if sliding_window is None else (sliding_window - 1, sliding_window - 1)
    return {"causal": _is_causal(module, is_causal), "window": window}


def _unmasked(module: Any, is_causal: bool | None, queries: int) -> dict[str, Any]:
    """For transformers' own layers, whose eager attention hides nothing when it has no mask."""
    if _is_causal(module, is_causal) and queries > 1:
        raise ArgumentError(
            f"{type(module).__name__} is causal but is given no mask, so eager attention would let "
            "it see later tokens: pass an attention_mask, or use attn_implementation='sdpa'"
        )
    return {}


def _with_offsets(options: dict[str, Any], ragged: dict[str, Any]) -> dict[str, Any]:
    """Adds the documents that a data collator marks."""
    if ragged["cu_seqlens_q"] is None or ragged["cu_seqlens_k"] is None:
        raise ArgumentError("cu_seq_lens_q and cu_seq_lens_k must be given together")
    if "seqlens_k" in options or "mask" in options or "bias" in options:
        raise ArgumentError(
            "cu_seq_lens_q cannot be combined with a general mask, a bias or a static cache: "
            "leave one of them out"
        )
    options = {**options, **ragged}
    if "key_mask" in options:
        options["key_mask"] = options["key_mask"].flatten()
    return options


def _refuse_in_a_step(module: Any, is_causal: bool | None, **given: Any) -> None:
    names = [name for name, x in given.items() if x is not None]
    if names or not _is_causal(module, is_causal):
        cause = f"passes {names[0]}" if names else "is not causal"
        raise ArgumentError(
            f"{type(module).__name__} {cause}, but continuous batching has only plain causal "
            "attention: use generate"
        )


def _naming_the_way_out(function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    try:
        return function(*arguments)
    except ArgumentError as error:
        # The model chose these arguments, so its user needs another way out than to change them.
        raise ArgumentError(f"{error}. For this model, use attn_implementation='eager'") from None


def attention_function(
    ignore: tuple[str, ...],
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    *,
    is_causal: bool | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    position_bias: Tensor | None = None,
    s_aux: Tensor | None = None,
    indices: Tensor | None = None,
    deterministic: bool = False,
    output_attentions: bool | None = None,
    cu_seq_lens_q: Tensor | None = None,
    cu_seq_lens_k: Tensor | None = None,
    max_length_q: int | None = None,
    max_length_k: int | None = None,
    **keywords: Any,
) -> tuple[Tensor, None]:
    """([B, Sq, H, Dv], no probabilities) from tensors [B, H, S, D].

    A mask already holds what is_causal and sliding_window say, so they count only without one.
    """
    _refuse_probabilities(output_attentions)
    step = take_step(keywords)
    _refuse_unknown(keywords, ignore)
    qkv = (query, key, value)
    scores = {
        "scale": scaling,
        "softcap": 0.0 if softcap is None else softcap,
        "sinks": None if s_aux is None else s_aux.float().flatten(),
    }
    if step is not None:
        extras = {"a mask": attention_mask, "position_bias": position_bias, "indices": indices}
        _refuse_in_a_step(module, is_causal, **extras)
        offsets = (cu_seq_lens_q, cu_seq_lens_k)
        return _naming_the_way_out(attend_step, step, module.layer_idx, *qkv, offsets, scores), None
    collated = cu_seq_lens_q is not None or cu_seq_lens_k is not None
    structure = None
    if isinstance(attention_mask, LazyMask) and attention_mask.structure.holds():
        structure = attention_mask.structure
        chunked = structure.chunk_size is not None
        general = position_bias is not None or indices is not None or (collated and chunked)
        options = _from_structure(structure, query, key, general)
    elif attention_mask is not None:
        options = _from_tensor(plain(attention_mask), key.shape[2])
    elif collated or not type(module).__module__.startswith("transformers."):
        options = _from_layer(module, is_causal, sliding_window)
    else:
        options = _unmasked(module, is_causal, query.shape[2])
    if position_bias is not None:
        bias = position_bias + options["bias"] if "bias" in options else position_bias
        options["bias"] = bias[(None,) * (4 - bias.ndim)]
    if indices is not None:
        chosen = chosen_mask(indices, key.shape[2])
        options["mask"] = chosen & options["mask"] if "mask" in options else chosen
    if collated:
        ragged = {
            "cu_seqlens_q": cu_seq_lens_q,
            "cu_seqlens_k": cu_seq_lens_k,
            "max_seqlen_q": max_length_q,
            "max_seqlen_k": max_length_k,
        }
        options = _with_offsets(options, ragged)
    options.update(scores, dropout_p=dropout, deterministic=True if deterministic else None)
    most = 0 if indices is None else indices.shape[2]
    if structure is not None and can_read_chosen(qkv, most, options):
        seen = options["mask"] & structure.to(query.device).visible(query.device)
        out = _naming_the_way_out(read_chosen, qkv, seen[:, 0, 0], most, options)
    else:
        out = _naming_the_way_out(attend, *qkv, options)
    # A sink takes all the weight of an empty row, and a step of generation has no such row.
    may_differ = s_aux is None and query.shape[2] > 1
    if structure is not None and may_differ and _reads_padding(type(module)):
        out = _average_empty_rows(out, value, structure)
    return out.contiguous(), None  # some models take a view of the result

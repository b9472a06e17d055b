"""The attention function that transformers calls in each layer."""

from typing import Any

import torch
from torch import Tensor

from .. import ArgumentError
from ..torch._head_major import attend, mask_options
from ._mask import Mask

# Models pass their own keywords on to the attention function. These do not concern it.
_BYSTANDERS = (
    "cache_position",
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


def _refuse_unknown(keywords: dict[str, Any], ignore: tuple[str, ...]) -> None:
    for name, value in keywords.items():
        if value is None or value is False or name in _BYSTANDERS or name in ignore:
            continue
        if name == "output_attentions":
            raise ArgumentError(
                "output_attentions is set, but fastattn never stores the probabilities: "
                "use attn_implementation='eager'"
            )
        raise ArgumentError(
            f"the model passes {name} to its attention function, which fastattn does not support. "
            f"If it has no bearing on attention, call register(ignore=['{name}'])"
        )


def _from_mask(mask: Mask, query: Tensor, key: Tensor, biased: bool) -> dict[str, Any]:
    options = dict(mask.options)
    lengths = (query.shape[2], key.shape[2])
    if ("causal" in options or "window" in options) and mask.shape[2:] != lengths:
        raise ArgumentError(
            f"the mask is for {mask.shape[2]} queries and {mask.shape[3]} keys, "
            f"but the layer has {lengths[0]} and {lengths[1]}"
        )
    if "seqlens_k" in options:
        options["seqlens_k"] = options["seqlens_k"].expand(query.shape[0])
    if mask.documents is not None and biased:
        # With offsets, a bias would be indexed by the positions within a document.
        options["mask"] = mask.documents[:, None, :, None] == mask.documents[:, None, None]
    elif mask.documents is not None:
        options["cu_seqlens_q"] = options["cu_seqlens_k"] = mask.offsets
        options["max_seqlen_q"], options["max_seqlen_k"] = lengths
    # The layers of one model may be on several devices.
    return {name: x.to(query.device) if isinstance(x, Tensor) else x for name, x in options.items()}


def _from_tensor(mask: Tensor, keys: int) -> dict[str, Any]:
    if mask.ndim != 4 or not (mask.dtype == torch.bool or mask.is_floating_point()):
        raise ArgumentError(
            f"attention_mask has rank {mask.ndim} and type {mask.dtype} when it reaches the layer, "
            "but must be [B, H, Sq, Sk], and boolean or floating"
        )
    return mask_options(mask, keys)


def _from_layer(module: Any, is_causal: bool | None, sliding_window: int | None) -> dict[str, Any]:
    """For a model that makes no mask."""
    causal = getattr(module, "is_causal", False) if is_causal is None else is_causal
    window = None if sliding_window is None else (sliding_window - 1, sliding_window - 1)
    return {"causal": causal, "window": window}


def _with_offsets(options: dict[str, Any], ragged: dict[str, Any]) -> dict[str, Any]:
    """Adds the documents that a data collator marks."""
    if ragged["cu_seqlens_q"] is None or ragged["cu_seqlens_k"] is None:
        raise ArgumentError("cu_seq_lens_q and cu_seq_lens_k must be given together")
    # Lengths that place the diagonal cannot be left to the key mask, as those of padding can.
    static_cache = "seqlens_k" in options and "causal" in options and "diagonal" not in options
    if static_cache or "mask" in options or "bias" in options:
        raise ArgumentError(
            "cu_seq_lens_q cannot be combined with a general mask, a bias or a static cache"
        )
    options = {**options, **ragged, "seqlens_k": None}
    if "key_mask" in options:
        options["key_mask"] = options["key_mask"].flatten()
    return options


def attention_function(
    ignore: tuple[str, ...],
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Mask | Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    *,
    is_causal: bool | None = None,
    sliding_window: int | None = None,
    softcap: float | None = None,
    position_bias: Tensor | None = None,
    s_aux: Tensor | None = None,
    deterministic: bool = False,
    cu_seq_lens_q: Tensor | None = None,
    cu_seq_lens_k: Tensor | None = None,
    max_length_q: int | None = None,
    max_length_k: int | None = None,
    **keywords: Any,
) -> tuple[Tensor, None]:
    """([B, Sq, H, Dv], no probabilities) from tensors [B, H, S, D].

    A mask already holds what is_causal and sliding_window say, so they count only without one.
    """
    _refuse_unknown(keywords, ignore)
    if isinstance(attention_mask, Mask):
        options = _from_mask(attention_mask, query, key, position_bias is not None)
    elif attention_mask is not None:
        options = _from_tensor(attention_mask, key.shape[2])
    else:
        options = _from_layer(module, is_causal, sliding_window)
    if position_bias is not None:
        bias = position_bias + options["bias"] if "bias" in options else position_bias
        options["bias"] = bias[(None,) * (4 - bias.ndim)]
    if cu_seq_lens_q is not None or cu_seq_lens_k is not None:
        ragged = {
            "cu_seqlens_q": cu_seq_lens_q,
            "cu_seqlens_k": cu_seq_lens_k,
            "max_seqlen_q": max_length_q,
            "max_seqlen_k": max_length_k,
        }
        options = _with_offsets(options, ragged)
    options.update(
        scale=scaling,
        dropout_p=dropout,
        softcap=0.0 if softcap is None else softcap,
        sinks=None if s_aux is None else s_aux.float().flatten(),
        deterministic=True if deterministic else None,
    )
    # Some models take a view of the result.
    return attend(query, key, value, options).contiguous(), None

"""What a delta-rule layer calls in place of its modelling file's functions of the same names.

As there, a function ignores the model's keywords that are meant for other layers.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.activations import ACT2FN

from .. import ArgumentError
from ..compat import fla
from ..compat.fla._convolution import convolve_packed, offsets_of


class Documents(NamedTuple):
    """Packed sequences. A layer hands this keyword on to all its functions."""

    offsets: Tensor  # through the whole batch
    tokens: int  # of a row, without those that a cache puts before them


def with_documents(hidden_states: Tensor, keywords: dict[str, Any]) -> dict[str, Any]:
    """transformers gives one kind of mark to the convolution, and the other to some of its rules.
    Either counts for both here, so that no state passes from one document to the next."""
    offsets, seq_idx = keywords.get("cu_seq_lens_q"), keywords.get("seq_idx")
    if offsets is None and seq_idx is not None:
        offsets = offsets_of(seq_idx)
    if offsets is None:
        return keywords
    return {**keywords, "documents": Documents(offsets, hidden_states.shape[1])}


def _fused(activation: str | None) -> str | None:
    return activation if activation in ("silu", "swish") else None


def _finish(y: Tensor, activation: str | None) -> Any:
    return y if activation == _fused(activation) else ACT2FN[activation](y)


def _convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    dilation: int = 1,
    documents: Documents | None = None,
    **others: Any,
) -> Any:
    if dilation != 1:
        raise ArgumentError(f"the convolution's dilation is {dilation}, but must be 1")
    if documents is None:
        y = fla.causal_conv1d_fn(x, weight, bias, activation=_fused(activation))
    else:
        x = x[..., -documents.tokens :]
        y = convolve_packed(x, weight, bias, _fused(activation), documents.offsets)
    return _finish(y, activation)


def _convolution_step(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
) -> Any:
    y = fla.causal_conv1d_update(x, conv_state, weight, bias, _fused(activation))
    return _finish(y, activation)


def _cached_convolution(
    conv1d: torch.nn.Conv1d,
    x: Tensor,
    cache: Any,
    layer_idx: int,
    activation: str | None = None,
    state_idx: int = 0,
    **others: Any,
) -> Any:
    """In later releases of transformers, this one function stands for the two above."""
    tokens, weight = x.shape[2], conv1d.weight.squeeze(1)
    if cache is not None:
        width = weight.shape[1]
        x = cache.update_conv_state(x, layer_idx, state_idx=state_idx, conv_kernel_size=width)
    y = _convolution(x, weight, conv1d.bias, activation, **others)
    return y if y.shape[2] == tokens else y[..., -tokens:]


def _rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    g: Tensor,
    beta: Tensor,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    documents: Documents | None = None,
    **others: Any,
) -> tuple[Tensor, Tensor | None]:
    """Never in place: a layer may keep the earlier states, to take back drafted tokens."""
    streams = [q, k, v, g, beta]
    if documents is not None:
        if initial_state is not None:
            raise ArgumentError("packed documents cannot continue from a cache")
        streams = [x.flatten(0, 1)[None] for x in streams]
    if initial_state is not None and torch.is_grad_enabled():
        initial_state = initial_state.clone()  # backward reads it, and the cache overwrites it
    function: Any = fla.chunk_kda if g.ndim == 4 else fla.chunk_gated_delta_rule
    y, state = function(
        *streams,
        initial_state=initial_state,
        output_final_state=output_final_state,
        use_qk_l2norm_in_kernel=use_qk_l2norm_in_kernel,
        cu_seqlens=None if documents is None else documents.offsets,
    )
    return y.view(v.shape), state


RULES = dict.fromkeys(
    (
        "torch_chunk_gated_delta_rule",
        "torch_recurrent_gated_delta_rule",
        "chunk_kimi_delta_attention",
        "recurrent_kimi_delta_attention",
    ),
    _rule,
)
CONVOLUTIONS = {
    "causal_conv1d_fn": _convolution,
    "causal_conv1d_update": _convolution_step,
    "causal_conv1d_forward": _cached_convolution,
}

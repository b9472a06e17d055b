"""causal-conv1d's functions, whose tensors have their channels before their tokens."""

from typing import Any

import torch
from torch import Tensor

from ... import ArgumentError, short_conv
from ._arguments import refuse, require_shape, require_tensors, widened

_WIDEST = 8  # of short_conv


def _convolve(
    x: Tensor, weight: Tensor, bias: Any, state: Any, activation: Any, **batch: Any
) -> tuple[Tensor, Tensor]:
    if activation not in (None, "silu", "swish"):
        raise ArgumentError(f"activation is {activation!r}, but must be None, 'silu' or 'swish'")
    silu = None if activation is None else "silu"
    return short_conv(x, widened(weight, x), widened(bias, x), state, activation=silu, **batch)


def offsets_of(seq_idx: Tensor) -> Tensor:
    """Where each run of equal entries in a row starts, through the whole batch. This waits."""
    starts = torch.ones_like(seq_idx, dtype=torch.bool)
    starts[:, 1:] = seq_idx[:, 1:] != seq_idx[:, :-1]
    return torch.cat([starts.flatten(), starts.new_ones(1)]).nonzero()[:, 0]


def convolve_packed(x: Tensor, weight: Tensor, bias: Any, activation: Any, offsets: Tensor) -> Any:
    """On [B, C, T], whose tokens `offsets` counts through the whole batch."""
    y, _ = _convolve(x.mT.flatten(0, 1), weight, bias, None, activation, cu_seqlens=offsets)
    return y.view(x.mT.shape).mT


def causal_conv1d_fn(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    seq_idx: Tensor | None = None,
    initial_states: Tensor | None = None,
    return_final_states: bool = False,
    final_states_out: Tensor | None = None,
    activation: str | None = None,
) -> Any:
    """`short_conv` on x [B, C, T], with states [B, C, W - 1].

    seq_idx [B, T] numbers packed sequences, and a negative entry is padding, which gives zeros.
    """
    require_tensors("[B, C, T]", x=x)
    require_tensors("[C, W]", weight=weight)
    if seq_idx is not None:
        if initial_states is not None or return_final_states:
            raise ArgumentError("seq_idx is set, but excludes initial_states and final states")
        require_shape("seq_idx", seq_idx, "[B, T]", (x.shape[0], x.shape[2]))
        y = convolve_packed(x, weight, bias, activation, offsets_of(seq_idx))
        return y.mT.masked_fill(seq_idx[..., None] < 0, 0).mT
    state, shape = None, (*x.shape[:2], weight.shape[1] - 1)
    if final_states_out is not None:
        require_shape("final_states_out", final_states_out, "[B, C, W - 1]", shape)
    if initial_states is not None:
        require_shape("initial_states", initial_states, "[B, C, W - 1]", shape)
        # Backward reads it, and the caller may pass the same tensor for the final states.
        state = initial_states.mT.to(x.dtype, copy=True, memory_format=torch.contiguous_format)
    y, state = _convolve(x.mT, weight, bias, state, activation)
    if not return_final_states:
        return y.mT
    return y.mT, state.mT if final_states_out is None else final_states_out.copy_(state.mT)


def causal_conv1d_update(
    x: Tensor,
    conv_state: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    cache_seqlens: Tensor | None = None,
    conv_state_indices: Tensor | None = None,
) -> Tensor:
    """`short_conv` on x [B, C] or [B, C, T], which then joins conv_state [B, C, L] in place.

    L is at least W - 1. With conv_state_indices [B], conv_state is a pool, and L is at most 7.
    """
    refuse(cache_seqlens=cache_seqlens)
    single = isinstance(x, Tensor) and x.ndim == 2
    x = x[..., None] if single else x
    require_tensors("[B, C, T]", x=x)
    require_tensors("[B, C, L]", conv_state=conv_state)
    require_tensors("[C, W]", weight=weight)
    (rows, _, length), needed = conv_state.shape, weight.shape[1] - 1
    if length < needed:
        raise ArgumentError(f"conv_state holds {length} tokens, but weight needs {needed}")
    if conv_state_indices is None:
        require_shape("conv_state", conv_state, "[B, C, L]", (*x.shape[:2], length))
        joined = torch.cat([conv_state.mT.to(x.dtype), x.mT], 1)
        y, _ = _convolve(x.mT, weight, bias, joined[:, length - needed : length], activation)
        conv_state.copy_(joined[:, x.shape[2] :].mT)
    else:
        require_shape("conv_state", conv_state, "[S, C, L]", (rows, x.shape[1], length))
        if length >= _WIDEST:
            raise ArgumentError(
                f"conv_state holds {length} tokens, but with conv_state_indices may hold at most "
                f"{_WIDEST - 1}"
            )
        # A wider kernel, whose first taps are zero, moves the whole state on.
        if length > needed:
            weight = torch.nn.functional.pad(weight, (length - needed, 0))
        y, _ = _convolve(x.mT, weight, bias, conv_state.mT, activation, slots=conv_state_indices)
    return y[:, 0] if single else y.mT

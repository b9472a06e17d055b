"""From a padded batch to a ragged one, and back. All are differentiable in the hidden states."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from fastattn import ArgumentError


def index_first_axis(input: Tensor, indices: Tensor) -> Tensor:
    """The rows `indices`."""
    return input.index_select(0, indices)


def index_first_axis_residual(input: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    """The rows `indices`, and the input."""
    return index_first_axis(input, indices), input


def index_put_first_axis(values: Tensor, indices: Tensor, first_axis_dim: int) -> Tensor:
    """`first_axis_dim` rows, which are zeros but for `values` at `indices`."""
    return values.new_zeros((first_axis_dim, *values.shape[1:])).index_put_((indices,), values)


def _unpad(x: Tensor, present: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor, int]:
    if present.shape != x.shape[:2]:
        raise ArgumentError(
            f"the mask has shape {list(present.shape)}, but must have the first two extents of "
            f"hidden_states, {list(x.shape[:2])}"
        )
    indices = present.flatten().nonzero()[:, 0]
    offsets = pad(lengths, (1, 0)).cumsum(0, dtype=torch.int32)
    longest = int(lengths.max()) if len(lengths) else 0
    return index_first_axis(x.flatten(0, 1), indices), indices, offsets, longest


def unpad_input(
    hidden_states: Tensor, attention_mask: Tensor, unused_mask: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor, int, Tensor]:
    """Keeps the tokens of [B, S, ...] that either mask [B, S] marks. It waits for the device.

    Returns:
        The tokens [T, ...], their indices among the B * S, the offsets [B + 1], the greatest
        length, and each sequence's count of the tokens that attention_mask marks.
    """
    used = attention_mask != 0
    present = used if unused_mask is None else used | (unused_mask != 0)
    return *_unpad(hidden_states, present, present.sum(-1)), used.sum(-1, dtype=torch.int32)


def unpad_input_for_concatenated_sequences(
    hidden_states: Tensor, attention_mask_in_length: Tensor
) -> tuple[Tensor, Tensor, Tensor, int]:
    """The first four results of `unpad_input`, where a row holds several sequences end to end.

    attention_mask_in_length [B, S] lists each row's lengths, and then zeros.
    """
    lengths = attention_mask_in_length
    tokens = torch.arange(lengths.shape[-1], device=lengths.device)
    return _unpad(hidden_states, tokens < lengths.sum(-1, keepdim=True), lengths[lengths != 0])


def pad_input(hidden_states: Tensor, indices: Tensor, batch: int, seqlen: int) -> Tensor:
    """[batch, seqlen, ...] from the tokens and indices that `unpad_input` gave. Padding is zero."""
    rows = index_put_first_axis(hidden_states, indices, batch * seqlen)
    return rows.view(batch, seqlen, *rows.shape[1:])

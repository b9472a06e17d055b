"""Apex's fused mask, softmax and dropout."""

import torch

from ..._ops.arguments import integer, probability
from ..._ops.softmax import softmax
from ..._runtime.errors import ArgumentError


def fast_mask_softmax_dropout_func(
    is_training: bool,
    heads: int,
    inputs: torch.Tensor,
    pad_mask: torch.Tensor | None,
    mask_additive: bool,
    dropout_prob: float,
) -> torch.Tensor:
    """Softmax and, in training, dropout of `inputs` [B * heads, Lq, Lk], with autograd.

    `pad_mask` is None or [B, Lk]. It is added if `mask_additive`, and otherwise 1 hides a key.
    """
    heads = integer("heads", heads, low=1)
    probability("dropout_prob", dropout_prob)
    if not isinstance(inputs, torch.Tensor) or inputs.ndim != 3 or len(inputs) % heads:
        raise ArgumentError(f"inputs must be a tensor [B * heads, Lq, Lk], where heads is {heads}")
    batch, keys = len(inputs) // heads, inputs.shape[2]
    mask = bias = None
    if pad_mask is not None:
        if not isinstance(pad_mask, torch.Tensor) or pad_mask.shape != (batch, keys):
            raise ArgumentError(f"pad_mask must be None or a tensor [B, Lk] = [{batch}, {keys}]")
        if pad_mask.is_floating_point() != bool(mask_additive):
            raise ArgumentError(
                f"pad_mask has type {pad_mask.dtype} and mask_additive is {mask_additive}, but an "
                "additive mask is floating, and any other is bytes or booleans"
            )
        per_key = pad_mask[:, None, None]
        if mask_additive:
            bias = per_key if per_key.dtype == inputs.dtype else per_key.float()
        else:
            mask = per_key == 0
    x = inputs.unflatten(0, (batch, heads))
    out: torch.Tensor = softmax(
        x, mask=mask, bias=bias, dropout_p=dropout_prob if is_training else 0.0
    )
    return out.flatten(0, 1)

"""torchaudio.functional's transducer loss."""

from typing import Literal

import torch

from .._ops.transducer import loss as _loss
from .._runtime.errors import ArgumentError

__all__ = ["rnnt_loss"]


def rnnt_loss(
    logits: torch.Tensor,
    targets: torch.Tensor,
    logit_lengths: torch.Tensor,
    target_lengths: torch.Tensor,
    blank: int = -1,
    clamp: float = -1,
    reduction: Literal["none", "mean", "sum"] = "mean",
    fused_log_softmax: bool = True,
) -> torch.Tensor:
    """`fastattn.rnnt_loss` with torchaudio's defaults, and a result of the logits' type."""
    if reduction not in ("none", "mean", "sum"):
        raise ArgumentError(f"reduction is {reduction!r}, but must be 'none', 'mean' or 'sum'")
    if not isinstance(logits, torch.Tensor):
        raise ArgumentError(f"logits is of type {type(logits).__name__}, but must be a tensor")
    result: torch.Tensor = _loss.rnnt_loss(
        *(logits, targets, logit_lengths, target_lengths),
        blank=blank,
        clamp=clamp,
        reduction=reduction,
        fused_log_softmax=fused_log_softmax,
    )
    return result.to(logits.dtype)

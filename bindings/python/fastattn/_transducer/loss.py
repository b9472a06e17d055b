"""The loss of logits or log-probabilities that the caller has stored."""

import ctypes
from collections.abc import Sequence
from typing import Any

from .. import _abi
from .._arrays import Array, arrays_of
from .._eager import eager
from .._errors import ArgumentError
from .._operation import Operation
from .costs import CostsCall, Reduction

_BACKWARD = Operation("transducer_loss_backward")


class _Call(CostsCall):
    forward_operation = Operation("transducer_loss_forward")

    def __init__(
        self,
        logits: Array,
        *,
        blank: int,
        clamp: float | None = None,
        fused_log_softmax: bool = True,
        fastemit: float = 0.0,
        max_nodes: int | None = None,
        inplace: bool = False,
    ) -> None:
        arrays = arrays_of("logits", logits)
        logits = arrays.accept("logits", logits)
        if logits.ndim not in (2, 4):
            raise ArgumentError(
                f"logits has rank {logits.ndim}, but must be [B, T, G, V] or packed [N, V]"
            )
        super().__init__(arrays, logits.shape[-1], blank, max_nodes, fastemit, clamp)
        self.plan = self.context.plan(
            "transducer", dtype=arrays.dtype(logits), log_probabilities=not fused_log_softmax
        )
        self._inplace = inplace

    def gather(
        self, logits: Array, targets: Array, logit_lengths: Array, target_lengths: Array
    ) -> tuple[Array, ...]:
        indices = self.gather_targets(targets, "logit_lengths", logit_lengths, target_lengths)
        return (self.arrays.scores("logits", logits), *indices)

    def pack(self, inputs: Sequence[Array], **fields: Any) -> ctypes.Structure:
        logits = self.arrays.describe(inputs[0])
        return _abi.pack_transducer_loss_forward_args(logits=logits, **fields)

    def backward(
        self, kept: Sequence[Array], gradients: Sequence[Array], wanted: Sequence[bool]
    ) -> Sequence[Array]:
        arrays, logits = self.arrays, kept[0]
        dlogits = arrays.output("logits", logits) if self._inplace else arrays.empty_like(logits)
        pack = _abi.pack_transducer_loss_backward_args
        self.run_backward(_BACKWARD, pack, kept, gradients[0], dlogits=dlogits)
        return (dlogits,)


@eager
def rnnt_loss(
    logits: Array,
    targets: Array,
    logit_lengths: Array,
    target_lengths: Array,
    *,
    blank: int,
    clamp: float | None = None,
    reduction: Reduction = "none",
    fused_log_softmax: bool = True,
    fastemit: float = 0.0,
    max_nodes: int | None = None,
    inplace: bool = False,
) -> Array:
    """Minus the log of the probability of the targets, summed over all alignments.

    An utterance with no alignment, or no frame, has cost +inf and a zero gradient.

    Args:
        logits: [B, T, G, V] or packed [N, V]; float16, bfloat16 or float32.
        targets: int32 or int64 [B, U].
        logit_lengths, target_lengths: int32 or int64 [B]: counts of frames and of labels.
        blank: its class; a negative one counts from the end.
        clamp: if positive, bounds each element of a cost's gradient, before any scaling.
        reduction: "sum" or "mean" over the utterances, or "none".
        fused_log_softmax: False takes log-probabilities in place of logits.
        fastemit: FastEmit's weight. It changes the gradient but not the cost.
        max_nodes: a bound on sum(logit_lengths * (target_lengths + 1)), to save work and memory.
        inplace: lets the backward pass write the gradient over the logits.

    Returns:
        float32 costs [B], or their reduction.
    """
    call = _Call(
        logits,
        blank=blank,
        clamp=clamp,
        fused_log_softmax=fused_log_softmax,
        fastemit=fastemit,
        max_nodes=max_nodes,
        inplace=inplace,
    )
    return call.reduced(call.gather(logits, targets, logit_lengths, target_lengths), reduction)


@eager
def rnnt_loss_and_gradient(
    logits: Array,
    targets: Array,
    logit_lengths: Array,
    target_lengths: Array,
    *,
    dcosts: Array | None = None,
    **options: Any,
) -> tuple[Array, Array]:
    """(costs, dlogits) without autograd. `options` are `rnnt_loss`'s keywords, less reduction.

    The gradient is that of sum(dcosts * costs), where dcosts is float32 [B], or None for ones.
    """
    call = _Call(logits, **options)
    inputs = call.gather(logits, targets, logit_lengths, target_lengths)
    costs, dlogits = call.with_gradients(inputs, dcosts)
    return costs, dlogits

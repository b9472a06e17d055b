"""The loss of logits or log-probabilities that the caller has stored."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ..._arrays import Array, Arrays, Context, arrays_of, eager
from ..._arrays.function import SCORES, Named, Spec
from ..._runtime.handles import Handle
from ..arguments import require_rank
from ..operation import Operation
from .costs import TARGET_INPUTS, Costs, Reduction, cost_numbers


@dataclass
class Loss(Costs):
    name = "rnnt_loss"
    inputs: ClassVar = {"logits": SCORES, **TARGET_INPUTS}
    labels: ClassVar = {
        "labels": "targets",
        "frame_lengths": "logit_lengths",
        "label_lengths": "target_lengths",
    }
    operations = Operation("transducer_loss_forward"), Operation("transducer_loss_backward")
    differentiable = 1

    log_probabilities: bool
    inplace: bool = field(default=False, kw_only=True)

    def check(self, arrays: Arrays, named: Named) -> None:
        require_rank("logits", named["logits"], (2, 4), "[B, T, G, V] or packed [N, V]")
        super().check(arrays, named)

    def width(self, named: Named) -> Any:
        return named["logits"].shape[-1]

    def nodes(self, named: Named) -> Any:
        return math.prod(named["logits"].shape[:-1])

    def prepare(self, context: Context, named: Named) -> tuple[Handle, dict[str, Any]]:
        dtype = context.arrays.dtype(named["logits"])
        return context.plan("transducer", dtype=dtype, log_probabilities=self.log_probabilities), {}

    def new_gradient(self, arrays: Arrays, named: Named, spec: Spec) -> Array:
        return arrays.output("logits", named["logits"]) if self.inplace else arrays.empty(*spec)


def _prepare(
    *,
    blank: int,
    clamp: float | None = None,
    fused_log_softmax: bool = True,
    fastemit: float = 0.0,
    max_nodes: int | None = None,
    inplace: bool = False,
) -> Loss:
    numbers = cost_numbers(blank, max_nodes, fastemit, clamp)
    return Loss(log_probabilities=not fused_log_softmax, inplace=inplace, **numbers)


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
        reduction: "none"; "sum"; "mean" or "mean_batch", over the utterances; "mean_volume", the
            sum over the count of all labels; or "mean_per_label", the mean of each cost over its
            own count of labels. A count of 0 divides as 1.
        fused_log_softmax: False takes log-probabilities in place of logits.
        fastemit: FastEmit's weight. It changes the gradient but not the cost.
        max_nodes: a bound on sum(logit_lengths * (target_lengths + 1)), to save memory.
        inplace: lets the backward pass write the gradient over the logits.

    Returns:
        float32 costs [B], or their reduction.
    """
    loss = _prepare(
        blank=blank,
        clamp=clamp,
        fused_log_softmax=fused_log_softmax,
        fastemit=fastemit,
        max_nodes=max_nodes,
        inplace=inplace,
    )
    given = (logits, targets, logit_lengths, target_lengths)
    return loss.reduced(arrays_of("logits", logits), given, reduction)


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
    given = (logits, targets, logit_lengths, target_lengths)
    costs, dlogits = _prepare(**options).with_gradients(arrays_of("logits", logits), given, dcosts)
    return costs, dlogits

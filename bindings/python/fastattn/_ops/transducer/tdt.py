"""The token-and-duration transducer's loss, apart and fused: RNN-T's, with durations."""

import struct
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

from ..._arrays import Array, Arrays, Context, arrays_of, eager
from ..._arrays.function import Named
from ..._runtime import abi
from ..._runtime.errors import ArgumentError
from ..._runtime.handles import Handle
from ..arguments import integer, real
from ..dropout import draw
from ..operation import Operation
from .costs import Costs, Reduction, cost_numbers
from .fused import JointLoss
from .joint import Activation, activation_code
from .loss import Loss

_LONGEST_DURATION = 16


def _duration_numbers(durations: Sequence[int], sigma: float) -> dict[str, Any]:
    """The fields of _Durations. The library checks the durations against each other."""
    if isinstance(durations, (Set, Mapping)):
        raise ArgumentError(f"durations is {durations!r}, but must be in the order of its logits")
    try:
        given = list(durations)
    except TypeError:
        raise ArgumentError(f"durations is {durations!r}, but must be a sequence") from None
    if not 1 <= len(given) <= abi.MAX_DURATIONS:
        raise ArgumentError(
            f"durations has {len(given)} entries, but must have 1 to {abi.MAX_DURATIONS}"
        )
    frames = [integer(f"durations[{j}]", x, 0, _LONGEST_DURATION) for j, x in enumerate(given)]
    return {"durations": frames, "sigma": real("sigma", sigma)}


@dataclass
class _Durations(Costs):
    """A first base, beside one of RNN-T's functions."""

    durations: Sequence[int]
    sigma: float

    def duration_count(self) -> int:
        return len(self.durations)

    def prepare(self, context: Context, named: Named) -> tuple[Handle, dict[str, Any]]:
        (plan, fields), count = super().prepare(context, named), len(self.durations)
        packed = struct.pack(f"={count}i", *self.durations)
        return plan, {**fields, "durations": packed, "durations_count": count, "sigma": self.sigma}


@dataclass
class _TdtLoss(_Durations, Loss):
    name = "tdt_loss"
    operations = Operation("transducer_tdt_loss_forward"), Operation("transducer_tdt_loss_backward")


@dataclass
class _TdtJointLoss(_Durations, JointLoss):
    name = "tdt_joint_loss"
    operations = (
        Operation("transducer_tdt_joint_loss_forward"),
        Operation("transducer_tdt_joint_loss_backward"),
    )


def _prepare_loss(
    *,
    blank: int,
    durations: Sequence[int],
    sigma: float = 0.0,
    clamp: float | None = None,
    fused_log_softmax: bool = True,
    fastemit: float = 0.0,
    max_nodes: int | None = None,
    inplace: bool = False,
) -> _TdtLoss:
    numbers = cost_numbers(blank, max_nodes, fastemit, clamp) | _duration_numbers(durations, sigma)
    return _TdtLoss(log_probabilities=not fused_log_softmax, inplace=inplace, **numbers)


def tdt_loss(
    logits: Array,
    targets: Array,
    logit_lengths: Array,
    target_lengths: Array,
    *,
    blank: int,
    durations: Sequence[int],
    sigma: float = 0.0,
    clamp: float | None = None,
    reduction: Reduction = "none",
    fused_log_softmax: bool = True,
    fastemit: float = 0.0,
    max_nodes: int | None = None,
    inplace: bool = False,
) -> Array:
    """As `rnnt_loss`, where each step also chooses how many frames it moves on.

    An utterance with no path, as with durations (0, 2) and an odd count of frames, has cost +inf
    and a zero gradient. The other arguments are those of `rnnt_loss`.

    Args:
        logits: [B, T, G, V + D] or packed [N, V + D]: the token classes, and then the durations.
        blank: its class; a negative one counts from V.
        durations: up to 16 distinct integers from 0 to 16, not only 0, in their logits' order.
        sigma: is taken from every token's log-probability, which favours paths of fewer steps.
        fastemit: changes the gradient of the token classes alone.

    Returns:
        float32 costs [B], or their reduction.
    """
    loss = _prepare_loss(
        blank=blank,
        durations=durations,
        sigma=sigma,
        clamp=clamp,
        fused_log_softmax=fused_log_softmax,
        fastemit=fastemit,
        max_nodes=max_nodes,
        inplace=inplace,
    )
    given = (logits, targets, logit_lengths, target_lengths)
    return loss.reduced(arrays_of("logits", logits), given, reduction)


@eager
def tdt_loss_and_gradient(
    logits: Array,
    targets: Array,
    logit_lengths: Array,
    target_lengths: Array,
    *,
    dcosts: Array | None = None,
    **options: Any,
) -> tuple[Array, Array]:
    """(costs, dlogits) without autograd. `options` are `tdt_loss`'s keywords, less reduction.

    The gradient is that of sum(dcosts * costs), where dcosts is float32 [B], or None for ones.
    """
    loss, given = _prepare_loss(**options), (logits, targets, logit_lengths, target_lengths)
    costs, dlogits = loss.with_gradients(arrays_of("logits", logits), given, dcosts)
    return costs, dlogits


def _prepare_joint_loss(
    arrays: Arrays,
    tensors: Sequence[Array],
    *,
    blank: int,
    durations: Sequence[int],
    sigma: float = 0.0,
    activation: Activation = "relu",
    clamp: float | None = None,
    fastemit: float = 0.0,
    max_nodes: int | None = None,
    dropout_p: float = 0.0,
    seed: int | Array | None = None,
    offset: int | Array = 0,
) -> tuple[_TdtJointLoss, tuple[Array, ...]]:
    """Parts a call into its function and its inputs."""
    numbers = cost_numbers(blank, max_nodes, fastemit, clamp) | _duration_numbers(durations, sigma)
    dropout, rng = draw(arrays, dropout_p, seed, offset)
    loss = _TdtJointLoss(*dropout, activation=activation_code(activation), **numbers)
    return loss, (*tensors, *rng)


def tdt_joint_loss(
    f: Array,
    g: Array,
    weight: Array,
    bias: Array | None,
    targets: Array,
    f_lengths: Array,
    target_lengths: Array,
    *,
    blank: int,
    durations: Sequence[int],
    sigma: float = 0.0,
    activation: Activation = "relu",
    clamp: float | None = None,
    reduction: Reduction = "none",
    fastemit: float = 0.0,
    max_nodes: int | None = None,
    dropout_p: float = 0.0,
    seed: int | Array | None = None,
    offset: int | Array = 0,
) -> Array:
    """tdt_loss(rnnt_joint(f, g) @ weight.T + bias), storing neither the joint nor the logits.

    `weight` is [V + D, H] and `bias` [V + D] or None. The other arguments are those of
    `rnnt_joint_loss` and `tdt_loss`.

    Returns:
        float32 costs [B], or their reduction.
    """
    arrays = arrays_of("f", f)
    loss, given = _prepare_joint_loss(
        arrays,
        (f, g, weight, bias, targets, f_lengths, target_lengths),
        blank=blank,
        durations=durations,
        sigma=sigma,
        activation=activation,
        clamp=clamp,
        fastemit=fastemit,
        max_nodes=max_nodes,
        dropout_p=dropout_p,
        seed=seed,
        offset=offset,
    )
    return loss.reduced(arrays, given, reduction)


@eager
def tdt_joint_loss_and_gradients(
    f: Array,
    g: Array,
    weight: Array,
    bias: Array | None,
    targets: Array,
    f_lengths: Array,
    target_lengths: Array,
    *,
    dcosts: Array | None = None,
    **options: Any,
) -> tuple[Array, ...]:
    """(costs, df, dg, dweight, dbias) without autograd; dbias is None if bias is.

    `options` are `tdt_joint_loss`'s keywords, less reduction. The gradients are those of
    sum(dcosts * costs), where dcosts is float32 [B], or None for ones.
    """
    arrays, tensors = arrays_of("f", f), (f, g, weight, bias, targets, f_lengths, target_lengths)
    loss, given = _prepare_joint_loss(arrays, tensors, **options)
    return loss.with_gradients(arrays, given, dcosts)

"""The joint, the projection and the loss in one call."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from ..._arrays import Array, Arrays, Context, arrays_of, eager
from ..._arrays.function import OPTIONAL, ROWS, Named
from ..._runtime import abi
from ..._runtime.handles import Handle
from ..arguments import require_rank
from ..dropout import RNG_INPUTS, Random, draw
from ..operation import Operation
from .costs import TARGET_INPUTS, Costs, Reduction, cost_numbers
from .joint import Activation, activation_code, check_sides


@dataclass
class JointLoss(Costs, Random):
    name = "rnnt_joint_loss"
    inputs: ClassVar = {
        "f": ROWS,
        "g": ROWS,
        "weight": ROWS,
        "bias": OPTIONAL,
        **TARGET_INPUTS,
        **RNG_INPUTS,
    }
    labels: ClassVar = {
        "labels": "targets",
        "frame_lengths": "f_lengths",
        "label_lengths": "target_lengths",
    }
    operations = (
        Operation("transducer_joint_loss_forward"),
        Operation("transducer_joint_loss_backward"),
    )
    differentiable, inseparable, lowered = 4, 2, 2

    activation: int

    def check(self, arrays: Arrays, named: Named) -> None:
        check_sides(named)
        require_rank("weight", named["weight"], (2,), "[V, H]")
        super().check(arrays, named)

    def width(self, named: Named) -> Any:
        return named["weight"].shape[0]

    def nodes(self, named: Named) -> Any:
        return named["f"].shape[0] * named["f"].shape[1] * named["g"].shape[1]

    def prepare(self, context: Context, named: Named) -> tuple[Handle, dict[str, Any]]:
        arrays, dtype = context.arrays, context.arrays.dtype(named["f"])
        plan = context.plan("transducer", dtype=dtype, activation=self.activation)
        # Rounded out of autograd's sight, so that their gradients are not.
        for name in ("weight", "bias"):
            if named[name] is not None and arrays.dtype(named[name]) == abi.DTYPE_FLOAT32:
                named[name] = arrays.cast(named[name], dtype)
        return plan, self.dropout_fields(arrays, named)


def _prepare(
    arrays: Arrays,
    tensors: Sequence[Array],
    *,
    blank: int,
    activation: Activation = "relu",
    clamp: float | None = None,
    fastemit: float = 0.0,
    max_nodes: int | None = None,
    dropout_p: float = 0.0,
    seed: int | Array | None = None,
    offset: int | Array = 0,
) -> tuple[JointLoss, tuple[Array, ...]]:
    """Parts a call into its function and its inputs."""
    numbers = cost_numbers(blank, max_nodes, fastemit, clamp)
    dropout, rng = draw(arrays, dropout_p, seed, offset)
    return JointLoss(*dropout, activation=activation_code(activation), **numbers), (*tensors, *rng)


def rnnt_joint_loss(
    f: Array,
    g: Array,
    weight: Array,
    bias: Array | None,
    targets: Array,
    f_lengths: Array,
    target_lengths: Array,
    *,
    blank: int,
    activation: Activation = "relu",
    clamp: float | None = None,
    reduction: Reduction = "none",
    fastemit: float = 0.0,
    max_nodes: int | None = None,
    dropout_p: float = 0.0,
    seed: int | Array | None = None,
    offset: int | Array = 0,
) -> Array:
    """rnnt_loss(rnnt_joint(f, g) @ weight.T + bias), storing neither the joint nor the logits.

    With PyTorch tensors it is differentiable in f, g, weight and bias. Under torch.autocast it
    works in the autocast type. In 16 bits, backward leaves out the nodes that next to no alignment
    passes. The keywords are those of `rnnt_joint` and `rnnt_loss`.

    Args:
        f, g: [B, T, H] and [B, G, H]; float16, bfloat16 or float32.
        weight, bias: [V, H], and [V] or None, as in torch.nn.Linear. Each has f's type or float32.
            A float32 one is rounded to f's type, and gets a float32 gradient.
        targets: int32 or int64 [B, U].
        f_lengths, target_lengths: int32 or int64 [B]: counts of frames and of labels.

    Returns:
        float32 costs [B], or their reduction.
    """
    arrays = arrays_of("f", f)
    loss, given = _prepare(
        arrays,
        (f, g, weight, bias, targets, f_lengths, target_lengths),
        blank=blank,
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
def rnnt_joint_loss_and_gradients(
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

    `options` are `rnnt_joint_loss`'s keywords, less reduction. The gradients are those of
    sum(dcosts * costs), where dcosts is float32 [B], or None for ones.
    """
    arrays, tensors = arrays_of("f", f), (f, g, weight, bias, targets, f_lengths, target_lengths)
    loss, given = _prepare(arrays, tensors, **options)
    return loss.with_gradients(arrays, given, dcosts)

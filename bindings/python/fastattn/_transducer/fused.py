"""The joint, the projection and the loss in one call."""

import ctypes
from collections.abc import Sequence
from typing import Any

from .. import _abi
from .._arrays import Array, arrays_of
from .._eager import eager
from .._errors import ArgumentError
from .._operation import Operation
from .costs import CostsCall, Reduction
from .joint import Activation, Joint

_BACKWARD = Operation("transducer_joint_loss_backward")


class _Call(CostsCall):
    """Inputs start with f, g, weight, bias, and the arrays of the seed and the offset."""

    forward_operation = Operation("transducer_joint_loss_forward")

    @classmethod
    def gather(
        cls,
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
        fastemit: float = 0.0,
        max_nodes: int | None = None,
        dropout_p: float = 0.0,
        seed: int | Array | None = None,
        offset: int | Array = 0,
    ) -> tuple["_Call", tuple[Array, ...]]:
        """The call, and apart from it its inputs."""
        arrays = arrays_of("f", f)
        f = arrays.rows("f", arrays.autocast(arrays.accept("f", f)))
        g = arrays.rows("g", arrays.autocast(arrays.accept("g", g)))
        weight = arrays.rows("weight", weight)
        if weight.ndim != 2:
            raise ArgumentError(f"weight has rank {weight.ndim}, but must be [V, H]")
        bias = None if bias is None else arrays.accept("bias", bias)
        joint = Joint(arrays, f, activation, dropout_p)
        call = cls(joint, len(weight), blank, max_nodes, fastemit, clamp)
        indices = call.gather_targets(targets, "f_lengths", f_lengths, target_lengths)
        return call, (f, g, weight, bias, *joint.draw(seed, offset), *indices)

    def __init__(self, joint: Joint, *numbers: Any) -> None:
        super().__init__(joint.arrays, *numbers)
        self._joint, self.plan = joint, joint.plan

    def _rounded(self, inputs: Sequence[Array]) -> list[Array]:
        """Rounds a float32 weight and bias out of autograd's sight, so their gradients are not."""
        arrays, results = self.arrays, list(inputs)
        for index in (2, 3):
            if inputs[index] is not None and arrays.dtype(inputs[index]) == _abi.DTYPE_FLOAT32:
                results[index] = arrays.cast(inputs[index], self._joint.dtype)
        return results

    def pack(self, inputs: Sequence[Array], **fields: Any) -> ctypes.Structure:
        f, g, weight, bias = map(self.arrays.describe, inputs[:4])
        return _abi.pack_transducer_joint_loss_forward_args(
            f=f, g=g, weight=weight, bias=bias, **self._joint.dropout_fields(*inputs[4:6]), **fields
        )

    def forward(self, inputs: Sequence[Array], saving: bool = True) -> tuple[Array, ...]:
        return super().forward(self._rounded(inputs), saving)

    def backward(
        self, kept: Sequence[Array], gradients: Sequence[Array], wanted: Sequence[bool]
    ) -> Sequence[Array]:
        new = self.arrays.empty_like
        results = {
            "df": new(kept[0]),
            "dg": new(kept[1]),
            "dweight": new(kept[2]) if wanted[2] else None,
            "dbias": new(kept[3]) if wanted[3] else None,
        }
        pack = _abi.pack_transducer_joint_loss_backward_args
        self.run_backward(_BACKWARD, pack, self._rounded(kept), gradients[0], **results)
        return tuple(results.values())


@eager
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
    works in the autocast type. The keywords are those of `rnnt_joint` and `rnnt_loss`.

    Args:
        f, g: [B, T, H] and [B, G, H]; float16, bfloat16 or float32.
        weight, bias: [V, H], and [V] or None, as in torch.nn.Linear. Each has f's type or float32.
            A float32 one is rounded to f's type, and gets a float32 gradient.
        targets: int32 or int64 [B, U].
        f_lengths, target_lengths: int32 or int64 [B]: counts of frames and of labels.

    Returns:
        float32 costs [B], or their reduction.
    """
    call, inputs = _Call.gather(
        *(f, g, weight, bias, targets, f_lengths, target_lengths),
        blank=blank,
        activation=activation,
        clamp=clamp,
        fastemit=fastemit,
        max_nodes=max_nodes,
        dropout_p=dropout_p,
        seed=seed,
        offset=offset,
    )
    return call.reduced(inputs, reduction)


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
    call, inputs = _Call.gather(f, g, weight, bias, targets, f_lengths, target_lengths, **options)
    return call.with_gradients(inputs, dcosts)

"""The short causal convolution of each channel, which comes before a delta rule."""

from dataclasses import dataclass
from typing import Any, ClassVar

from .._arrays import Array, Arrays, eager
from .._arrays.function import OPTIONAL, REQUIRED, ROWS, Named, Spec
from .._runtime.errors import ArgumentError
from .operation import Operation
from .stateful import BATCH, SERVING, InPlace, Stateful


@dataclass
class _ShortConv(Stateful):
    silu: bool

    name = "short_conv"
    inputs: ClassVar = {"x": ROWS, "weight": REQUIRED, "bias": OPTIONAL, **BATCH}
    axes: ClassVar = {"x": ("C",)}
    values, wide = "x", ("weight", "bias")
    differentiable, inseparable, lowered = 4, 3, 4
    batched: ClassVar = {"x": 3, "state": 3, "lengths": 1, "y": 3, "state_out": 3}
    family = "recurrence"
    forward_operation = Operation("recurrence_short_conv_forward")
    backward_operation = Operation("recurrence_short_conv_backward")

    def check(self, arrays: Arrays, named: Named) -> None:
        super().check(arrays, named)
        shape = named["weight"].shape
        if len(shape) != 2 or shape[1] == 0:
            raise ArgumentError(f"weight has shape {list(shape)}, but must be [C, W] with W >= 1")

    def state_spec(self, arrays: Arrays, named: Named, batch: int) -> Spec:
        x = named["x"]
        return (batch, named["weight"].shape[1] - 1, x.shape[-1]), arrays.dtype(x)

    def options(self) -> dict[str, Any]:
        return {"silu": self.silu}


@dataclass
class _ShortConvInPlace(InPlace, _ShortConv):
    name, title = "short_conv_in_place", "short_conv"
    inputs: ClassVar = {**_ShortConv.inputs, **SERVING}


def _is_silu(activation: Any) -> bool:
    if activation not in (None, "silu"):
        raise ArgumentError(f"activation is {activation!r}, but must be 'silu' or None")
    return activation is not None


def short_conv(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    state: Array | None = None,
    *,
    activation: str | None = "silu",
    cu_seqlens: Array | None = None,
    lengths: Array | None = None,
    state_out: Array | None = None,
    slots: Array | None = None,
) -> tuple[Array, Array]:
    """A causal convolution of each channel, differentiable in its arrays and the state.

        y[t] = activation(bias + sum(weight[:, i] * x[t - (W - 1) + i] for i in range(W)))

    Args:
        x: [B, T, C], or ragged [T, C]; float16, bfloat16 or float32.
        weight: [C, W] with W <= 8; x's type or float32.
        bias: [C]; x's type or float32.
        state: [B, W - 1, C], of x's type: the inputs before the first token, oldest first. None is
            a fresh state of zeros.
        activation: "silu" or None.
        cu_seqlens, lengths, state_out, slots: as in `wkv7`.

    Returns:
        y, as x, and the new state or the pool.
    """
    given = (x, weight, bias, state, cu_seqlens, lengths)
    if state_out is None and slots is None:
        return _ShortConv(_is_silu(activation)).evaluate(given)
    return _ShortConvInPlace(_is_silu(activation)).serve(given, state_out, slots)


@eager
def short_conv_backward(
    dy: Array,
    x: Array,
    weight: Array,
    bias: Array | None = None,
    state: Array | None = None,
    *,
    dstate: Array | None = None,
    activation: str | None = "silu",
    cu_seqlens: Array | None = None,
    lengths: Array | None = None,
) -> tuple[Array, ...]:
    """The gradients of x, weight, bias and state without autograd; None for what is None.

    dy and the optional dstate are the gradients of `short_conv`'s results; the rest are its
    arguments.
    """
    given = (x, weight, bias, state, cu_seqlens, lengths)
    return _ShortConv(_is_silu(activation)).differentiate(given, dy, dstate)

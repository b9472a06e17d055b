"""Merging two partial results of attention."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from ..._arrays import Array, Arrays, Context, arrays_of, eager
from ..._arrays.function import OPTIONAL, REQUIRED, Function, Named, Spec, spec_of
from ..._runtime import abi
from ..._runtime.handles import Handle
from ..arguments import head_dim_of, require_rank
from ..operation import Operation

_FORWARD = Operation("attention_merge")
_BACKWARD = Operation("attention_merge_backward")


def _plan(context: Context, named: Named) -> Handle:
    size = head_dim_of(named["out_a"])
    return context.plan("attention", dtype=abi.DTYPE_FLOAT32, head_dim=size, head_dim_v=size)


@dataclass
class _Merge(Function):
    name = "attention_merge"
    inputs: ClassVar = dict.fromkeys(("out_a", "lse_a", "out_b", "lse_b"), REQUIRED)
    outputs: ClassVar = {"out": REQUIRED, "lse": OPTIONAL}
    differentiable = inseparable = 4
    batched: ClassVar = {name: 4 if "out" in name else 3 for name in (*inputs, *outputs)}

    def check(self, arrays: Arrays, named: Named) -> None:
        require_rank("out_a", named["out_a"], (3, 4), "[B, Sq, H, Dv] or ragged [Tq, H, Dv]")

    def results(self, arrays: Arrays, named: Named, everything: bool) -> list[Spec]:
        return [spec_of(arrays, named["out_a"]), spec_of(arrays, named["lse_a"])]

    def forward(self, context: Context, named: Named) -> None:
        _FORWARD.run(context, _plan(context, named), _FORWARD.pack(context.arrays, named))

    def unused(self) -> Sequence[str]:
        return "out", "lse"

    def backward(self, context: Context, named: Named) -> None:
        arrays = context.arrays
        if "dout" not in named:
            named["dout"] = arrays.zeros(*spec_of(arrays, named["out_a"]))
        forward = _FORWARD.pack(arrays, named)
        args = _BACKWARD.pack(arrays, named, forward=ctypes.addressof(forward))
        _BACKWARD.run(context, _plan(context, named), args)


def attention_merge(out_a: Array, lse_a: Array, out_b: Array, lse_b: Array) -> tuple[Array, Array]:
    """Attention over all keys, from its results over two disjoint sets of them.

    With PyTorch tensors both results are differentiable in all four arguments. Give sinks to one
    part only. A part whose lse is -inf is ignored.

    Args:
        out_a, out_b: [B, Sq, H, Dv], or ragged [Tq, H, Dv]; each float16, bfloat16 or float32.
        lse_a, lse_b: float32 [B, H, Sq], or ragged [H, Tq].

    Returns:
        (out, lse). out has out_a's type, so that a running result can stay in float32.
    """
    out, lse = _Merge()(arrays_of("out_a", out_a), (out_a, lse_a, out_b, lse_b))
    return out, lse


@eager
def attention_merge_backward(
    dout: Array,
    out_a: Array,
    lse_a: Array,
    out_b: Array,
    lse_b: Array,
    *,
    dlse: Array | None = None,
) -> tuple[Array, ...]:
    """(dout_a, dlse_a, dout_b, dlse_b) without autograd, from the gradients of out and lse."""
    parts = (out_a, lse_a, out_b, lse_b)
    return tuple(_Merge().gradients(arrays_of("out_a", out_a), parts, (), (dout, dlse)))

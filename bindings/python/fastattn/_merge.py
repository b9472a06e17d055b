"""Merging two partial results of attention."""

import ctypes
from collections.abc import Sequence

from . import _abi
from ._arguments import require_rank
from ._arrays import Array, arrays_of
from ._eager import eager
from ._handles import context_for
from ._operation import Operation

_FORWARD = Operation("attention_merge")
_BACKWARD = Operation("attention_merge_backward")
_PARTS = ("out_a", "lse_a", "out_b", "lse_b")


class _Merge:
    def __init__(self, out_a: Array) -> None:
        self.arrays = arrays = arrays_of("out_a", out_a)
        require_rank("out_a", out_a, (3, 4), "[B, Sq, H, D] or ragged [Tq, H, D]")
        self.context = context_for(arrays)
        self.plan = self.context.plan(
            "attention", dtype=_abi.DTYPE_FLOAT32, head_dim=min(out_a.shape[-1], 2**31 - 1)
        )

    def gather(self, *parts: Array) -> list[Array]:
        return list(map(self.arrays.accept, _PARTS, parts))

    def _fields(self, names: Sequence[str], tensors: Sequence[Array]) -> dict:
        return dict(zip(names, map(self.arrays.describe, tensors), strict=True))

    def forward(self, inputs: Sequence[Array]) -> tuple[Array, ...]:
        outputs = tuple(map(self.arrays.empty_like, inputs[:2]))
        fields = self._fields((*_PARTS, "out", "lse"), (*inputs, *outputs))
        _FORWARD.run(self.context, self.plan, _abi.pack_attention_merge_args(**fields))
        return outputs

    def keep(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Sequence[Array]:
        return inputs

    def backward(
        self, kept: Sequence[Array], gradients: Sequence[Array], wanted: Sequence[bool] = ()
    ) -> Sequence[Array]:
        arrays, (dout, dlse) = self.arrays, gradients
        dout = kept[0].new_zeros(kept[0].shape) if dout is None else arrays.accept("dout", dout)
        results, dlse = tuple(map(arrays.empty_like, kept)), arrays.optional("dlse", dlse)
        forward = _abi.pack_attention_merge_args(**self._fields(_PARTS, kept))
        names = ("dout", "dlse", *(f"d{name}" for name in _PARTS))
        args = _abi.pack_attention_merge_backward_args(
            forward=ctypes.addressof(forward), **self._fields(names, (dout, dlse, *results))
        )
        _BACKWARD.run(self.context, self.plan, args)
        return results


@eager
def attention_merge(out_a: Array, lse_a: Array, out_b: Array, lse_b: Array) -> tuple[Array, Array]:
    """Attention over all keys, from its results over two disjoint sets of them.

    With PyTorch tensors both results are differentiable in all four arguments. Give sinks to one
    part only. A part whose lse is -inf is ignored.

    Args:
        out_a, out_b: [B, Sq, H, D], or ragged [Tq, H, D]; each float16, bfloat16 or float32.
        lse_a, lse_b: float32 [B, H, Sq], or ragged [H, Tq].

    Returns:
        (out, lse). out has out_a's type, so that a running result can stay in float32.
    """
    call = _Merge(out_a)
    inputs = call.gather(out_a, lse_a, out_b, lse_b)
    recorded = call.arrays.needs_gradient(*inputs)
    out, lse = call.arrays.apply(call, inputs) if recorded else call.forward(inputs)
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
    call = _Merge(out_a)
    inputs = call.gather(out_a, lse_a, out_b, lse_b)
    return tuple(call.backward(inputs, (call.arrays.accept("dout", dout), dlse)))

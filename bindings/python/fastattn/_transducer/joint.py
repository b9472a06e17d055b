"""The joint: every frame plus every predictor row."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from .. import _abi
from .._arguments import draw_rng, integer, pack_rng, real, require_seed
from .._arrays import Array, Arrays, arrays_of
from .._eager import eager
from .._errors import ArgumentError
from .._handles import context_for
from .._operation import Operation

_FORWARD = Operation("transducer_joint_forward")
_BACKWARD = Operation("transducer_joint_backward")

Activation: TypeAlias = Literal["none", "relu", "tanh", "sigmoid"] | None

_ACTIVATIONS = {
    None: _abi.ACTIVATION_NONE,
    "none": _abi.ACTIVATION_NONE,
    "relu": _abi.ACTIVATION_RELU,
    "tanh": _abi.ACTIVATION_TANH,
    "sigmoid": _abi.ACTIVATION_SIGMOID,
}


def node_bound(max_nodes: int | None) -> int:
    return 0 if max_nodes is None else integer("max_nodes", max_nodes, low=0)


class Joint:
    """The plan and the dropout of a joint, fused or not."""

    def __init__(self, arrays: Arrays, f: Array, activation: Activation, dropout_p: float) -> None:
        if not isinstance(activation, str | None) or activation not in _ACTIVATIONS:
            raise ArgumentError(
                f"activation is {activation!r}, but must be one of {list(_ACTIVATIONS)}"
            )
        self.arrays, self.context = arrays, context_for(arrays)
        self.dtype, self.activation = arrays.dtype(f), _ACTIVATIONS[activation]
        self.plan = self.context.plan("transducer", dtype=self.dtype, activation=self.activation)
        self._dropout_p = real("dropout_p", dropout_p)
        self._seed = self._offset = 0

    def draw(self, seed: Any, offset: Any) -> tuple[Array, Array]:
        """Fixes the mask. The result is the arrays that `dropout_fields` takes."""
        key, counter = draw_rng(self.arrays, self._dropout_p, seed, offset)
        self._seed, self._offset = key.value, counter.value
        return key.array, counter.array

    def dropout_fields(self, seed: Array, offset: Array) -> dict[str, Any]:
        rng = pack_rng(self.arrays, self._seed, self._offset, seed, offset)
        return {"dropout_p": self._dropout_p, "rng": rng}


class _Call:
    """Inputs are f, g, their lengths, and the arrays of the seed and the offset."""

    def __init__(
        self, f: Array, g: Array, activation: Activation, dropout_p: float, max_nodes: int | None
    ) -> None:
        self.arrays = arrays = arrays_of("f", f)
        for name, side, axis in (("f", f, "T"), ("g", g, "G")):
            if arrays.accept(name, side).ndim != 3:
                raise ArgumentError(f"{name} has rank {side.ndim}, but must be [B, {axis}, H]")
        self.joint = Joint(arrays, arrays.accept("f", f), activation, dropout_p)
        self.side_shapes = f.shape, g.shape
        self.max_nodes = node_bound(max_nodes)
        self.out_shape: tuple[int, ...] = (*f.shape[:2], g.shape[1], f.shape[2])
        self.fill, self.with_mask = 0.0, False

    def gather(
        self, f: Array, g: Array, f_lengths: Array, g_lengths: Array, seed: Any, offset: Any
    ) -> tuple[Array, ...]:
        arrays = self.arrays
        return (
            arrays.rows("f", f),
            arrays.rows("g", g),
            arrays.indices("f_lengths", f_lengths),
            arrays.indices("g_lengths", g_lengths),
            *self.joint.draw(seed, offset),
        )

    def count_nodes(self, inputs: Sequence[Array]) -> int:
        """Reads the lengths on the host. Bad ones are left for the library to report."""
        columns = []
        for lengths, shape in zip(inputs[2:4], self.side_shapes, strict=True):
            if lengths is None or lengths.ndim != 1:
                return 0
            if self.arrays.dtype(lengths) != _abi.DTYPE_INT32:
                return 0
            columns.append([min(max(length, 0), shape[1]) for length in lengths.tolist()])
        return sum(frames * rows for frames, rows in zip(*columns, strict=False))

    def _fields(self, inputs: Sequence[Array]) -> dict[str, Any]:
        tensors = map(self.arrays.describe, inputs[:4])
        return {
            **dict(zip(("f", "g", "f_lengths", "g_lengths"), tensors, strict=True)),
            **self.joint.dropout_fields(*inputs[4:]),
            "max_nodes": self.max_nodes,
        }

    def forward(self, inputs: Sequence[Array]) -> tuple[Array, ...]:
        arrays, joint = self.arrays, self.joint
        out = arrays.empty(self.out_shape, joint.dtype)
        mask = arrays.empty(self.out_shape, _abi.DTYPE_BOOL) if self.with_mask else None
        args = _abi.pack_transducer_joint_forward_args(
            out=arrays.describe(out),
            mask=arrays.describe(mask),
            fill=self.fill,
            **self._fields(inputs),
        )
        _FORWARD.run(joint.context, joint.plan, args)
        return out, mask

    def keep(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Sequence[Array]:
        linear = self.joint.activation == _abi.ACTIVATION_NONE
        return (None, None, *inputs[2:]) if linear else inputs

    def backward(
        self, kept: Sequence[Array], gradients: Sequence[Array], wanted: Sequence[bool] = ()
    ) -> Sequence[Array]:
        arrays, joint = self.arrays, self.joint
        dout = arrays.rows("dout", gradients[0])
        df, dg = (arrays.empty(shape, joint.dtype) for shape in self.side_shapes)
        args = _abi.pack_transducer_joint_backward_args(
            dout=arrays.describe(dout),
            df=arrays.describe(df),
            dg=arrays.describe(dg),
            **self._fields(kept),
        )
        _BACKWARD.run(joint.context, joint.plan, args)
        return df, dg


@eager
def rnnt_joint(
    f: Array,
    g: Array,
    f_lengths: Array,
    g_lengths: Array,
    *,
    activation: Activation = "relu",
    packed: bool = False,
    max_nodes: int | None = None,
    fill: float = 0.0,
    dropout_p: float = 0.0,
    seed: int | Array | None = None,
    offset: int | Array = 0,
    return_mask: bool = False,
) -> Any:
    """dropout(activation(f[b, t] + g[b, u])) for each node, differentiable in f and g.

    Args:
        f, g: [B, T, H] and [B, G, H]; float16, bfloat16, float32 or float64.
        f_lengths, g_lengths: int32 or int64 [B]. g_lengths is the count of labels plus one.
        packed: return only the nodes, as [max_nodes, H], with zeros after the last.
        max_nodes: a bound on sum(f_lengths * g_lengths). If packed and without it, the call reads
            the lengths on the host, and so waits for the GPU.
        fill: what a padded result holds outside the nodes.
        dropout_p, seed, offset: as for `attention`. `rnnt_joint_loss` draws the same mask.
        return_mask: also return booleans, True where dropout keeps and a ReLU passes.

    Returns:
        h, [B, T, G, H] or packed; or (h, mask).
    """
    call = _Call(f, g, activation, dropout_p, max_nodes)
    inputs = call.gather(f, g, f_lengths, g_lengths, seed, offset)
    call.fill, call.with_mask = real("fill", fill), bool(return_mask)
    if packed:
        rows = call.count_nodes(inputs) if max_nodes is None else call.max_nodes
        call.out_shape = (rows, f.shape[2])
    recorded = call.arrays.needs_gradient(f, g)
    out, mask = call.arrays.apply(call, inputs) if recorded else call.forward(inputs)
    return (out, mask) if return_mask else out


@eager
def rnnt_joint_backward(
    dout: Array,
    f: Array,
    g: Array,
    f_lengths: Array,
    g_lengths: Array,
    *,
    activation: Activation = "relu",
    max_nodes: int | None = None,
    dropout_p: float = 0.0,
    seed: int | Array | None = None,
    offset: int | Array = 0,
) -> tuple[Array, Array]:
    """(df, dg) without autograd, from the gradient of `rnnt_joint`'s padded or packed result.

    The keywords are the forward call's. With dropout, both need the same explicit seed.
    """
    call = _Call(f, g, activation, dropout_p, max_nodes)
    require_seed(dropout_p, seed)
    inputs = call.gather(f, g, f_lengths, g_lengths, seed, offset)
    df, dg = call.backward(call.keep(inputs, ()), [dout])
    return df, dg

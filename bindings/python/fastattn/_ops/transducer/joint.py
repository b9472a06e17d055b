"""The joint: every frame plus every predictor row."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias

from ..._arrays import Array, Arrays, Context, arrays_of, eager
from ..._arrays.function import INDICES, OPTIONAL, ROWS, Named, Spec
from ..._runtime import abi
from ..._runtime.errors import ArgumentError
from ..arguments import integer, real, require_rank
from ..dropout import RNG_INPUTS, Random, draw, require_seed
from ..operation import Operation

_FORWARD = Operation("transducer_joint_forward")
_BACKWARD = Operation("transducer_joint_backward")

Activation: TypeAlias = Literal["none", "relu", "tanh", "sigmoid"] | None

_ACTIVATIONS = {
    None: abi.ACTIVATION_NONE,
    "none": abi.ACTIVATION_NONE,
    "relu": abi.ACTIVATION_RELU,
    "tanh": abi.ACTIVATION_TANH,
    "sigmoid": abi.ACTIVATION_SIGMOID,
}


def node_bound(max_nodes: int | None) -> int:
    return 0 if max_nodes is None else integer("max_nodes", max_nodes, low=0)


def activation_code(activation: Activation) -> int:
    if not (activation is None or isinstance(activation, str)) or activation not in _ACTIVATIONS:
        raise ArgumentError(
            f"activation is {activation!r}, but must be one of {list(_ACTIVATIONS)}"
        )
    return _ACTIVATIONS[activation]


def check_sides(named: Named) -> None:
    require_rank("f", named["f"], (3,), "[B, T, H]")
    require_rank("g", named["g"], (3,), "[B, G, H]")


@dataclass
class _Joint(Random):
    name = "rnnt_joint"
    inputs: ClassVar = {
        "f": ROWS,
        "g": ROWS,
        "f_lengths": INDICES,
        "g_lengths": INDICES,
        **RNG_INPUTS,
    }
    outputs: ClassVar = {"out": ROWS, "mask": OPTIONAL}
    differentiable = inseparable = lowered = 2
    batched: ClassVar = {"f": 3, "g": 3, "f_lengths": 1, "g_lengths": 1, "out": 4, "mask": 4}

    activation: int
    max_nodes: int
    packed_rows: int = -1  # -1: padded
    fill: float = 0.0
    with_mask: bool = False

    def check(self, arrays: Arrays, named: Named) -> None:
        check_sides(named)

    def results(self, arrays: Arrays, named: Named, everything: bool) -> list[Spec]:
        (batch, frames, width), rows = named["f"].shape, self.packed_rows
        shape = (batch, frames, named["g"].shape[1], width) if rows < 0 else (rows, width)
        dtypes = (arrays.dtype(named["f"]), abi.DTYPE_BOOL)
        return [(shape, dtype) for dtype in dtypes[: 2 if self.with_mask else 1]]

    def batch_ranks(self) -> Mapping[str, int]:
        # Both count the nodes of one batch.
        return {} if self.max_nodes or self.packed_rows >= 0 else super().batch_ranks()

    def _launch(
        self, operation: Operation, context: Context, named: Named, like: Array, **fields: Any
    ) -> None:
        arrays = context.arrays
        plan = context.plan("transducer", dtype=arrays.dtype(like), activation=self.activation)
        fields.update(self.dropout_fields(arrays, named), max_nodes=self.max_nodes)
        operation.run(context, plan, operation.pack(arrays, named, **fields))

    def forward(self, context: Context, named: Named) -> None:
        self._launch(_FORWARD, context, named, named["f"], fill=self.fill)

    def unused(self) -> Sequence[str]:
        return ("out", "mask", "f", "g")[: 4 if self.activation == abi.ACTIVATION_NONE else 2]

    def backward(self, context: Context, named: Named) -> None:
        self._launch(_BACKWARD, context, named, named["df"])


@eager
def _count_nodes(arrays: Arrays, named: Named) -> int:
    """Reads the lengths on the host. Bad ones are left for the library to report."""
    columns = []
    for side in "fg":
        lengths, extent = named[f"{side}_lengths"], named[side].shape[1]
        if lengths is None or lengths.ndim != 1 or arrays.dtype(lengths) != abi.DTYPE_INT32:
            return 0
        entries = arrays.read_table(f"{side}_lengths", lengths, "max_nodes")
        columns.append([min(max(length, 0), extent) for length in entries])
    return sum(frames * rows for frames, rows in zip(*columns, strict=False))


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
    arrays = arrays_of("f", f)
    dropout, rng = draw(arrays, dropout_p, seed, offset)
    joint = _Joint(*dropout, activation_code(activation), node_bound(max_nodes))
    joint.fill, joint.with_mask = real("fill", fill), bool(return_mask)
    named = joint.gather(arrays, joint.autocast(arrays, (f, g, f_lengths, g_lengths, *rng)))
    if packed:
        joint.packed_rows = _count_nodes(arrays, named) if max_nodes is None else joint.max_nodes
    outputs = joint.dispatch(arrays, named, False)
    return (outputs[0], outputs[1]) if return_mask else outputs[0]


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
    arrays = arrays_of("f", f)
    require_seed(dropout_p, seed)
    dropout, rng = draw(arrays, dropout_p, seed, offset)
    joint = _Joint(*dropout, activation_code(activation), node_bound(max_nodes))
    df, dg = joint.gradients(arrays, (f, g, f_lengths, g_lengths, *rng), (), (dout,))
    return df, dg

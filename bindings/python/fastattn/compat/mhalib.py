"""Stands in for mhalib, the unpadded attention of NVIDIA's MLPerf BERT code.

Tensors are contiguous, of any shape, and read as flat buffers; whatever lies past the batch is left
alone. No function records a gradient or waits for the GPU. These arguments recur:

    seq_len         a tensor of lengths on the CPU
    embed           the head size, D
    scale           multiply by 1 / sqrt(D); the Bmm2 functions ignore it
    strided         Q, K and V, or their gradients, share one buffer [T, H, 3, D]
    enable_stream   True: ragged. False: padded to seq_len[0], and sequence-major
    sync            ignored, since all work is on the current stream
"""

from collections.abc import Callable

import torch
from torch import Tensor

from .._arrays import eager
from .._ops.arguments import probability
from .._ops.dropout import RNG_INPUTS, draw
from .._ops.softmax import Softmax
from .._ops.staged import run_stage
from .._runtime.handles import context_for
from ._flat_batch import FlatBatch

_SCORES = ("scores", "dscores", "probabilities", "dprobabilities")
_SLOTS = {"q": 0, "dq": 0, "k": 1, "dk": 1, "v": 2, "dv": 2}


def InitMHACUDAExtension() -> None:
    """Does nothing: there are no streams or handles to set up."""


def _product(name: str, stage: str, *fields: str) -> Callable[..., None]:
    """The function whose three buffers are these fields of fastattn_staged_<stage>."""

    def function(
        a: Tensor,
        b: Tensor,
        result: Tensor,
        batch: int,
        seq_len: Tensor,
        heads: int,
        embed: int,
        scale: bool,
        strided: bool,
        enable_stream: bool,
        sync: bool,
    ) -> None:
        layout = FlatBatch(a, batch, seq_len, heads, enable_stream)
        views: dict[str, Tensor | None] = {
            field: layout.scores(field, buffer)
            if field in _SCORES
            else layout.tokens(field, buffer, embed, _SLOTS.get(field) if strided else None)
            for field, buffer in zip(fields, (a, b, result), strict=True)
        }
        unscaled = stage.startswith("scores") and not scale
        views["offsets_q"], views["offsets_k"] = layout.offsets()
        context = context_for(layout.arrays)
        run_stage(stage, context, views[fields[0]], views, 1.0 if unscaled else None)

    function.__name__ = function.__qualname__ = name
    function.__code__ = function.__code__.replace(co_name=name)  # for messages and tracebacks
    function.__doc__ = "Writes {2}, from {0} and {1}.".format(*fields)
    return eager(function)


FastBmm1Fprop = _product("FastBmm1Fprop", "scores_forward", "k", "q", "scores")
FastBmm1Dgrad1 = _product("FastBmm1Dgrad1", "scores_backward", "q", "dscores", "dk")
FastBmm1Dgrad2 = _product("FastBmm1Dgrad2", "scores_backward", "k", "dscores", "dq")
FastBmm2Fprop = _product("FastBmm2Fprop", "values_forward", "v", "probabilities", "out")
FastBmm2Dgrad1 = _product("FastBmm2Dgrad1", "values_backward", "v", "dout", "dprobabilities")
FastBmm2Dgrad2 = _product("FastBmm2Dgrad2", "values_backward", "dout", "probabilities", "dv")


def _softmax(direction: str, layout: FlatBatch, views: dict[str, Tensor], p: float) -> None:
    # Backward reads forward's mask, and so draws no seed.
    dropout, rng = draw(layout.arrays, p, None if direction == "forward" else 0, 0)
    shared = zip(("offsets_q", "offsets_k", *RNG_INPUTS), (*layout.offsets(), *rng), strict=True)
    function = Softmax(*dropout, 1.0, False, layout.heads if layout.ragged else 0)
    function.launch(direction, context_for(layout.arrays), views | dict(shared))


def _forward(
    layout: FlatBatch, x: Tensor, mask: Tensor | None = None, p: float = 0.0, **outputs: Tensor
) -> None:
    views = {name: layout.scores(name, buffer) for name, buffer in {"x": x, **outputs}.items()}
    views["probabilities"] = views["x"]
    if mask is not None:
        views["bias"] = layout.per_key("mask", mask)
    _softmax("forward", layout, views, p)


def _backward(layout: FlatBatch, p: float = 0.0, **inputs: Tensor) -> None:
    views = {name: layout.scores(name, buffer) for name, buffer in inputs.items()}
    views["dx"] = views["dout"]
    _softmax("backward", layout, views, p)


@eager
def FastSoftmaxFprop(
    x: Tensor, batch: int, seq_len: Tensor, heads: int, enable_stream: bool, sync: bool
) -> None:
    """x becomes its softmax."""
    _forward(FlatBatch(x, batch, seq_len, heads, enable_stream), x)


@eager
def FastSoftmaxBprop(
    probabilities: Tensor,
    grad: Tensor,
    batch: int,
    seq_len: Tensor,
    heads: int,
    enable_stream: bool,
    sync: bool,
) -> None:
    """grad becomes the gradient of x."""
    layout = FlatBatch(probabilities, batch, seq_len, heads, enable_stream)
    _backward(layout, probabilities=probabilities, dout=grad)


@eager
def FastMaskSoftmaxFprop(
    x: Tensor,
    mask: Tensor,
    batch: int,
    seq_len: Tensor,
    heads: int,
    enable_stream: bool,
    sync: bool,
) -> None:
    """x becomes the softmax of x + mask, where mask has one value per key and is batch-major."""
    _forward(FlatBatch(x, batch, seq_len, heads, enable_stream), x, mask)


@eager
def FastMaskSoftmaxDropoutFprop(
    x: Tensor,
    mask: Tensor,
    batch: int,
    seq_len: Tensor,
    heads: int,
    dropout_prob: float,
    enable_stream: bool,
    sync: bool,
    is_training: bool,
) -> list[Tensor]:
    """As FastMaskSoftmaxFprop, and returns the result after dropout and the mask, 1 for kept.

    Both have x's shape. Past the batch the result is 0 and the mask is 1.
    """
    layout = FlatBatch(x, batch, seq_len, heads, enable_stream)
    probability("dropout_prob", dropout_prob)
    out, kept = x.new_empty(x.shape), x.new_empty(x.shape, dtype=torch.uint8)
    _forward(layout, x, mask, dropout_prob if is_training else 0.0, out=out, dropout_mask=kept)
    if x.numel() > layout.score_count:
        out.view(-1)[layout.score_count :].zero_()
        kept.view(-1)[layout.score_count :].fill_(1)
    return [out, kept]


@eager
def FastMaskSoftmaxDropoutBprop(
    probabilities: Tensor,
    grad: Tensor,
    dropout_mask: Tensor,
    batch: int,
    seq_len: Tensor,
    heads: int,
    dropout_prob: float,
    enable_stream: bool,
    sync: bool,
) -> None:
    """grad becomes the gradient of x. After forward in evaluation, pass a dropout_prob of 0."""
    layout = FlatBatch(probabilities, batch, seq_len, heads, enable_stream)
    _backward(
        layout, dropout_prob, probabilities=probabilities, dout=grad, dropout_mask=dropout_mask
    )

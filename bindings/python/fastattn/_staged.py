"""Attention's matrix products on their own: the Python side of staged.h."""

import itertools
from collections.abc import Sequence
from typing import Any

from . import _abi
from ._arguments import integer, scale_fields
from ._arrays import Array, arrays_of
from ._eager import eager
from ._errors import ArgumentError, Error
from ._handles import context_for
from ._operation import Operation

_STAGES = {
    name: (Operation(f"staged_{name}"), getattr(_abi, f"pack_staged_{name}_args"))
    for name in ("scores_forward", "scores_backward", "values_forward", "values_backward")
}


class Products:
    """The four entry points, for the type, device and head size of a tensor of tokens."""

    def __init__(self, name: str, tokens: Array, scale: float | None = None) -> None:
        self.arrays = arrays = arrays_of(name, tokens)
        tokens = arrays.accept(name, tokens)
        if tokens.ndim not in (3, 4):
            raise ArgumentError(
                f"{name} has rank {tokens.ndim}, but must be [B, S, H, D] or ragged [T, H, D]"
            )
        self.ragged = tokens.ndim == 3
        self.numbers = scale_fields(scale)
        self.context = context_for(arrays)
        self.plan = self.context.plan(
            "staged", dtype=arrays.dtype(tokens), head_dim=min(tokens.shape[-1], 2**31 - 1)
        )

    def offsets(self, cu_seqlens_q: Array | None, cu_seqlens_k: Array | None) -> list[Array]:
        if self.ragged and (cu_seqlens_q is None or cu_seqlens_k is None):
            raise ArgumentError(
                "tensors of rank 3 are a ragged batch, so cu_seqlens_q and cu_seqlens_k are "
                "required"
            )
        indices = self.arrays.indices
        return [indices("cu_seqlens_q", cu_seqlens_q), indices("cu_seqlens_k", cu_seqlens_k)]

    def run(self, stage: str, offsets: Sequence[Array], **tensors: Array) -> None:
        """Calls fastattn_staged_<stage> on accepted arrays, which go by their names in C."""
        operation, pack = _STAGES[stage]
        tensors["offsets_q"], tensors["offsets_k"] = offsets
        fields = {name: self.arrays.describe(array) for name, array in tensors.items()}
        operation.run(self.context, self.plan, pack(**fields, **self.numbers))


class _Stage(Products):
    """One product with its gradients. Its inputs are the two factors, then the two offsets."""

    shape: Sequence[int]  # of the product

    def keep(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Sequence[Array]:
        return inputs

    def new_gradients(self, factors: Sequence[Array], wanted: Sequence[bool]) -> list[Array]:
        return [
            self.arrays.empty_like(factor) if flag else None
            for factor, flag in zip(factors, wanted, strict=False)
        ]


class _Scores(_Stage):
    def gather(self, q: Array, k: Array, *offsets: Array) -> list[Array]:
        return [self.arrays.rows("q", q), self.arrays.rows("k", k), *self.offsets(*offsets)]

    def forward(self, inputs: Sequence[Array]) -> tuple[Array, ...]:
        q, k, *offsets = inputs
        scores = self.arrays.empty(self.shape, self.arrays.dtype(q))
        self.run("scores_forward", offsets, q=q, k=k, scores=scores)
        return (scores,)

    def backward(
        self, kept: Sequence[Array], gradients: Sequence[Array], wanted: Sequence[bool]
    ) -> Sequence[Array]:
        q, k, *offsets = kept
        dscores = self.arrays.scores("dscores", gradients[0])
        dq, dk = self.new_gradients((q, k), wanted)
        self.run("scores_backward", offsets, q=q, k=k, dscores=dscores, dq=dq, dk=dk)
        return dq, dk


class _Values(_Stage):
    def gather(self, probabilities: Array, v: Array, *offsets: Array) -> list[Array]:
        weights = self.arrays.scores("probabilities", probabilities)
        return [weights, self.arrays.rows("v", v), *self.offsets(*offsets)]

    def forward(self, inputs: Sequence[Array]) -> tuple[Array, ...]:
        weights, v, *offsets = inputs
        out = self.arrays.empty(self.shape, self.arrays.dtype(v))
        self.run("values_forward", offsets, probabilities=weights, v=v, out=out)
        return (out,)

    def backward(
        self, kept: Sequence[Array], gradients: Sequence[Array], wanted: Sequence[bool]
    ) -> Sequence[Array]:
        weights, v, *offsets = kept
        dout = self.arrays.rows("dout", gradients[0])
        dweights, dv = self.new_gradients((weights, v), wanted)
        outputs = {"dprobabilities": dweights, "dv": dv}
        self.run("values_backward", offsets, probabilities=weights, v=v, dout=dout, **outputs)
        return dweights, dv


def _read_lengths(name: str, offsets: Array, tokens: int | None) -> list[int]:
    """Waits for the device. The offsets are checked here, before they size an allocation."""
    if offsets.ndim != 1 or len(offsets) == 0:
        raise ArgumentError(f"{name} has shape {list(offsets.shape)}, but must be [B + 1]")
    values = [int(value) for value in offsets.tolist()]
    for index, (before, value) in enumerate(itertools.pairwise([0, *values])):
        if value < before:
            raise Error(f"{name}[{index}] is {value}, but offsets must not decrease from {before}")
        if tokens is not None and value > tokens:
            raise Error(f"{name}[{index}] is {value}, but there are {tokens} tokens")
    return [end - start for start, end in itertools.pairwise(values)]


def _count_scores(offsets: Sequence[Array], heads: int, queries: int | None, keys: int) -> int:
    lengths_q = _read_lengths("cu_seqlens_q", offsets[0], queries)
    lengths_k = _read_lengths("cu_seqlens_k", offsets[1], keys)
    # The library refuses tables of different sizes.
    return heads * sum(rows * columns for rows, columns in zip(lengths_q, lengths_k, strict=False))


def _evaluate(stage: _Scores | _Values, inputs: Sequence[Array]) -> Array:
    if stage.arrays.needs_gradient(*inputs[:2]):
        return stage.arrays.apply(stage, inputs)[0]
    return stage.forward(inputs)[0]


def _refuse_if_given(name: str, value: Any) -> None:
    if value is not None:
        raise ArgumentError(f"{name} is {value!r}, but only a ragged batch has it")


@eager
def attention_scores(
    q: Array,
    k: Array,
    *,
    cu_seqlens_q: Array | None = None,
    cu_seqlens_k: Array | None = None,
    scale: float | None = None,
    total_scores: int | None = None,
) -> Array:
    """scale * q k^T for each sequence and head. With PyTorch it is differentiable.

    Args:
        q, k: [B, Sq, H, D] and [B, Sk, H, D], or ragged [Tq, H, D] and [Tk, H, D]; float16,
            bfloat16 or float32.
        cu_seqlens_q, cu_seqlens_k: ragged only, and required: int32 or int64 offsets [B + 1].
        scale: 1 / sqrt(D) if None.
        total_scores: ragged only: N, at least H * sum(Lq * Lk). If it is None, the call reads the
            offsets on the host, so it waits for the GPU and cannot be captured.

    Returns:
        [B, H, Sq, Sk]; or ragged [N], with each sequence's [H, Lq, Lk] in turn and then zeros.
    """
    stage = _Scores("q", q, scale)
    q, k, *offsets = inputs = stage.gather(q, k, cu_seqlens_q, cu_seqlens_k)
    if k.ndim != q.ndim:
        raise ArgumentError(f"k has rank {k.ndim}, but q has rank {q.ndim}")
    if not stage.ragged:
        _refuse_if_given("total_scores", total_scores)
        stage.shape = (q.shape[0], q.shape[2], q.shape[1], k.shape[1])
    elif total_scores is None:
        stage.shape = (_count_scores(offsets, q.shape[1], len(q), len(k)),)
    else:
        stage.shape = (integer("total_scores", total_scores, low=0),)
    return _evaluate(stage, inputs)


@eager
def attention_values(
    probabilities: Array,
    v: Array,
    *,
    cu_seqlens_q: Array | None = None,
    cu_seqlens_k: Array | None = None,
    total_q: int | None = None,
) -> Array:
    """probabilities v for each sequence and head. With PyTorch it is differentiable.

    Args:
        probabilities: laid out as the result of `attention_scores`.
        v: [B, Sk, H, D], or ragged [Tk, H, D].
        cu_seqlens_q, cu_seqlens_k: ragged only, and required: int32 or int64 offsets [B + 1].
        total_q: ragged only: Tq, at least the last of cu_seqlens_q. If it is None, the call reads
            the offsets on the host, so it waits for the GPU and cannot be captured.

    Returns:
        [B, Sq, H, D], or ragged [Tq, H, D] with zeros outside every sequence.
    """
    stage = _Values("v", v)
    weights, v, *offsets = inputs = stage.gather(probabilities, v, cu_seqlens_q, cu_seqlens_k)
    if weights.ndim != (1 if stage.ragged else 4):
        layout = "[N]" if stage.ragged else "[B, H, Sq, Sk]"
        raise ArgumentError(
            f"probabilities has rank {weights.ndim}, but must be {layout} for v of rank {v.ndim}"
        )
    if not stage.ragged:
        _refuse_if_given("total_q", total_q)
        stage.shape = (v.shape[0], weights.shape[2], *v.shape[2:])
        return _evaluate(stage, inputs)
    if total_q is None:
        if (needed := _count_scores(offsets, v.shape[1], None, len(v))) > len(weights):
            raise Error(f"probabilities has {len(weights)} elements, but the offsets need {needed}")
        total_q = int(offsets[0][-1])
    stage.shape = (integer("total_q", total_q, low=0), *v.shape[1:])
    return _evaluate(stage, inputs)


def _gradients(
    stage: _Scores | _Values, inputs: Sequence[Array], gradient: Array, wanted: Sequence[bool]
) -> tuple[Array, Array]:
    if not isinstance(wanted, Sequence) or len(wanted) != 2:
        raise ArgumentError(f"wanted is {wanted!r}, but must be a pair of booleans")
    first, second = stage.backward(stage.gather(*inputs), [gradient], wanted)
    return first, second


@eager
def attention_scores_backward(
    dscores: Array,
    q: Array,
    k: Array,
    *,
    cu_seqlens_q: Array | None = None,
    cu_seqlens_k: Array | None = None,
    scale: float | None = None,
    wanted: tuple[bool, bool] = (True, True),
) -> tuple[Array, Array]:
    """(dq, dk) without autograd. One that is not `wanted` is not computed, and is None."""
    return _gradients(_Scores("q", q, scale), (q, k, cu_seqlens_q, cu_seqlens_k), dscores, wanted)


@eager
def attention_values_backward(
    dout: Array,
    probabilities: Array,
    v: Array,
    *,
    cu_seqlens_q: Array | None = None,
    cu_seqlens_k: Array | None = None,
    wanted: tuple[bool, bool] = (True, True),
) -> tuple[Array, Array]:
    """(dprobabilities, dv) without autograd. One that is not `wanted` is None."""
    return _gradients(_Values("v", v), (probabilities, v, cu_seqlens_q, cu_seqlens_k), dout, wanted)

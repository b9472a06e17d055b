"""Attention's matrix products on their own: the Python side of staged.h."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from .._arrays import Array, Arrays, Context, arrays_of, eager
from .._arrays.function import INDICES, ROWS, SCORES, Function, Named, Spec
from .._runtime.errors import ArgumentError, Error
from .arguments import head_dim_of, integer, optional_real, require_rank, scale_fields
from .operation import Operation

OFFSET_LABELS = {"offsets_q": "cu_seqlens_q", "offsets_k": "cu_seqlens_k"}

_STAGES = {
    name: Operation(f"staged_{name}")
    for name in ("scores_forward", "scores_backward", "values_forward", "values_backward")
}


def run_stage(
    stage: str, context: Context, tokens: Array, named: Named, scale: float | None = None
) -> None:
    """Calls fastattn_staged_<stage>, for the type and the head size of `tokens`."""
    arrays, operation = context.arrays, _STAGES[stage]
    plan = context.plan("staged", dtype=arrays.dtype(tokens), head_dim=head_dim_of(tokens))
    operation.run(context, plan, operation.pack(arrays, named, **scale_fields(scale)))


def _check_tokens(name: str, named: Named) -> None:
    require_rank(name, named[name], (3, 4), "[B, S, H, D] or ragged [T, H, D]")
    if named[name].ndim == 3 and (named["offsets_q"] is None or named["offsets_k"] is None):
        raise ArgumentError(
            "tensors of rank 3 are a ragged batch, so cu_seqlens_q and cu_seqlens_k are required"
        )


@dataclass
class _Product(Function):
    labels: ClassVar = OFFSET_LABELS
    differentiable = lowered = 2
    batched: ClassVar = dict.fromkeys(("q", "k", "scores", "probabilities", "v", "out"), 4)

    total: int  # the first extent of a ragged result

    def unused(self) -> Sequence[str]:
        return tuple(self.outputs)


@dataclass
class _Scores(_Product):
    name = "attention_scores"
    inputs: ClassVar = {"q": ROWS, "k": ROWS, **dict.fromkeys(OFFSET_LABELS, INDICES)}
    outputs: ClassVar = {"scores": SCORES}

    scale: float | None

    def check(self, arrays: Arrays, named: Named) -> None:
        _check_tokens("q", named)
        if named["k"].ndim != named["q"].ndim:
            raise ArgumentError(f"k has rank {named['k'].ndim}, but q has rank {named['q'].ndim}")

    def results(self, arrays: Arrays, named: Named, everything: bool) -> list[Spec]:
        q, k = named["q"], named["k"]
        shape = (self.total,) if q.ndim == 3 else (q.shape[0], q.shape[2], q.shape[1], k.shape[1])
        return [(shape, arrays.dtype(q))]

    def forward(self, context: Context, named: Named) -> None:
        run_stage("scores_forward", context, named["q"], named, self.scale)

    def backward(self, context: Context, named: Named) -> None:
        run_stage("scores_backward", context, named["q"], named, self.scale)


@dataclass
class _Values(_Product):
    name = "attention_values"
    inputs: ClassVar = {"probabilities": SCORES, "v": ROWS, **dict.fromkeys(OFFSET_LABELS, INDICES)}
    outputs: ClassVar = {"out": ROWS}

    def check(self, arrays: Arrays, named: Named) -> None:
        _check_tokens("v", named)
        rank = named["v"].ndim
        ranks, layout = ((1,), "[N]") if rank == 3 else ((4,), "[B, H, Sq, Sk]")
        require_rank(
            "probabilities", named["probabilities"], ranks, f"{layout} for v of rank {rank}"
        )

    def results(self, arrays: Arrays, named: Named, everything: bool) -> list[Spec]:
        v = named["v"]
        rows = (self.total,) if v.ndim == 3 else (v.shape[0], named["probabilities"].shape[2])
        return [((*rows, *v.shape[-2:]), arrays.dtype(v))]

    def forward(self, context: Context, named: Named) -> None:
        run_stage("values_forward", context, named["v"], named)

    def backward(self, context: Context, named: Named) -> None:
        run_stage("values_backward", context, named["v"], named)


def _read_offsets(arrays: Arrays, named: Named, side: str, size: str) -> list[int]:
    name, offsets = f"cu_seqlens_{side}", named[f"offsets_{side}"]
    if offsets.ndim != 1 or len(offsets) == 0:
        raise ArgumentError(f"{name} has shape {list(offsets.shape)}, but must be [B + 1]")
    return arrays.read_table(name, offsets, size)


def _lengths(name: str, offsets: list[int], tokens: int | None) -> list[int]:
    """The offsets are checked here, before they size an allocation."""
    for index, (before, value) in enumerate(itertools.pairwise([0, *offsets])):
        if value < before:
            raise Error(f"{name}[{index}] is {value}, but offsets must not decrease from {before}")
        if tokens is not None and value > tokens:
            raise Error(f"{name}[{index}] is {value}, but there are {tokens} tokens")
    return [end - start for start, end in itertools.pairwise(offsets)]


def _count_scores(offsets: list[list[int]], heads: int, queries: int | None, keys: int) -> int:
    lengths_q = _lengths("cu_seqlens_q", offsets[0], queries)
    lengths_k = _lengths("cu_seqlens_k", offsets[1], keys)
    # The library refuses tables of different sizes.
    return heads * sum(rows * columns for rows, columns in zip(lengths_q, lengths_k, strict=False))


@eager
def _read_total(arrays: Arrays, named: Named, size: str) -> int:
    """The first extent of a ragged product, from the offsets. It waits for the device."""
    offsets = [_read_offsets(arrays, named, side, size) for side in "qk"]
    if "q" in named:
        return _count_scores(offsets, named["q"].shape[1], len(named["q"]), len(named["k"]))
    given, v = len(named["probabilities"]), named["v"]
    if (needed := _count_scores(offsets, v.shape[1], None, len(v))) > given:
        raise Error(f"probabilities has {given} elements, but the offsets need {needed}")
    return offsets[0][-1]


def _evaluate(
    product: _Product, arrays: Arrays, given: Sequence[Array], total_name: str, total: Any
) -> Array:
    named = product.gather(arrays, product.autocast(arrays, given))
    if named["k" if "k" in named else "v"].ndim == 3:
        product.total = (
            _read_total(arrays, named, total_name)
            if total is None
            else integer(total_name, total, low=0)
        )
    elif total is not None:
        raise ArgumentError(f"{total_name} is {total!r}, but only a ragged batch has it")
    return product.dispatch(arrays, named, False)[0]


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
    product, given = _Scores(0, optional_real("scale", scale)), (q, k, cu_seqlens_q, cu_seqlens_k)
    return _evaluate(product, arrays_of("q", q), given, "total_scores", total_scores)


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
    given = (probabilities, v, cu_seqlens_q, cu_seqlens_k)
    return _evaluate(_Values(0), arrays_of("v", v), given, "total_q", total_q)


def _gradients(
    product: _Product, arrays: Arrays, given: Sequence[Array], gradient: Array, wanted: Any
) -> tuple[Array, Array]:
    if not isinstance(wanted, Sequence) or len(wanted) != 2:
        raise ArgumentError(f"wanted is {wanted!r}, but must be a pair of booleans")
    first, second = product.gradients(arrays, given, (), (gradient,), wanted)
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
    product, given = _Scores(0, optional_real("scale", scale)), (q, k, cu_seqlens_q, cu_seqlens_k)
    return _gradients(product, arrays_of("q", q), given, dscores, wanted)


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
    given = (probabilities, v, cu_seqlens_q, cu_seqlens_k)
    return _gradients(_Values(0), arrays_of("v", v), given, dout, wanted)

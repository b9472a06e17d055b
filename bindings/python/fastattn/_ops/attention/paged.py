"""Attention over a paged cache, and writing to one. Neither has a gradient."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from ..._arrays import Array, Arrays, Context, arrays_of, eager
from ..._arrays.function import INDICES, OPTIONAL, REQUIRED, ROWS, Named, Spec
from ..._runtime.errors import ArgumentError
from ..._runtime.handles import Handle, context_for
from ..arguments import (
    head_dim_of,
    require_rank,
)
from ..operation import Operation
from ..shortcut import Shortcuts
from .dense import attention_results
from .options import Options, OptionTable

_PAGED = Operation("attention_paged")
_CACHE_APPEND = Operation("attention_cache_append")

# The seed, offset and dropout_p that Shortcuts expects before a call's own values.
_NO_DROPOUT = (None, 0, 0.0)


def _plan(context: Context, tokens: Array, **modes: int) -> Handle:
    head_dim = head_dim_of(tokens)
    return context.plan("attention", dtype=context.arrays.dtype(tokens), head_dim=head_dim, **modes)


def _refuse_gradients(function: str, arrays: Arrays, named: Named) -> None:
    for name, array in named.items():
        if arrays.needs_gradient(array):
            raise ArgumentError(
                f"{name} requires a gradient, but {function} has none: "
                f"use torch.no_grad(), or detach {name}"
            )


@dataclass
class _Paged(Options):
    """It has no `name`, which would make it an operator with a backward pass."""

    inputs: ClassVar = {
        "q": ROWS,
        # Not ROWS, because repacking a whole cache would cost more than it saves.
        **dict.fromkeys(("k_cache", "v_cache"), REQUIRED),
        **dict.fromkeys(("page_table", "lengths_k", "offsets_q", "lengths_q"), INDICES),
        **dict.fromkeys(("alibi", "sinks"), OPTIONAL),
    }
    outputs: ClassVar = {"out": ROWS, "lse": OPTIONAL}
    labels: ClassVar = {
        "lengths_k": "seqlens_k",
        "offsets_q": "cu_seqlens_q",
        "lengths_q": "seqlens_q",
    }
    differentiable = 0

    def check(self, arrays: Arrays, named: Named) -> None:
        require_rank("q", named["q"], (3, 4), "[B, Sq, H, D] or ragged [Tq, H, D]")
        if named["q"].ndim == 3 and named["offsets_q"] is None:
            raise ArgumentError("q has rank 3, so cu_seqlens_q is required")
        _refuse_gradients("attention_paged", arrays, named)

    def results(self, arrays: Arrays, named: Named, everything: bool) -> list[Spec]:
        return attention_results(arrays, named["q"], everything)

    def pack(self, context: Context, named: Named) -> tuple[Handle, ctypes.Structure]:
        plan = _plan(context, named["q"], causal=self.causal, diagonal=self.diagonal)
        return plan, _PAGED.pack(context.arrays, named, **_OPTIONS.fields(self))

    def forward(self, context: Context, named: Named) -> None:
        _PAGED.run(context, *self.pack(context, named))

    def __call__(self, arrays: Arrays, given: Sequence[Array], everything: bool = False) -> Any:
        return self.run(context_for(arrays), self.gather(arrays, given), everything)


_OPTIONS = OptionTable(_Paged)


def _prepare(
    arrays: Arrays, given: tuple[Array, ...], values: tuple[Any, ...]
) -> tuple[_Paged, tuple[Array, ...]]:
    return _Paged(*_OPTIONS.checked(values[len(_NO_DROPOUT) :])), given


_SHORTCUTS = Shortcuts(_PAGED, _Paged, _prepare)


@eager
def attention_paged(
    q: Array,
    k_cache: Array,
    v_cache: Array,
    page_table: Array,
    seqlens_k: Array,
    *,
    cu_seqlens_q: Array | None = None,
    seqlens_q: Array | None = None,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    scale: float | None = None,
    causal: bool = False,
    diagonal: Literal["end", "start"] = "end",
    window: tuple[int, int] | None = None,
    softcap: float = 0.0,
    alibi: Array | None = None,
    sinks: Array | None = None,
    return_lse: bool = False,
) -> Any:
    """Attention of any number of queries per sequence over a paged cache. Forward only.

    Key j of sequence b is row j % page_size of page page_table[b, j // page_size]. The keywords
    are those of `attention`.

    Args:
        q: [B, Sq, H, D], or ragged [Tq, H, D] with cu_seqlens_q.
        k_cache, v_cache: [pages, page_size, Hkv, D], of q's type. They are never repacked.
        page_table: int32 or int64 [B, max_pages]. An entry with no visible key is not read.
        seqlens_k: int32 or int64 [B], counting this call's tokens.

    Returns:
        out, shaped as q; or (out, lse).
    """
    given = (q, k_cache, v_cache, page_table, seqlens_k, cu_seqlens_q, seqlens_q, alibi, sinks)
    deterministic = None  # there is no backward pass
    values = (max_seqlen_q, max_seqlen_k, scale, causal, diagonal, window, softcap, deterministic)
    outputs = _SHORTCUTS.call(arrays_of("q", q), given, _NO_DROPOUT + values, return_lse)
    return (outputs[0], outputs[1]) if return_lse else outputs[0]


@eager
def cache_append(k: Array, v: Array, k_cache: Array, v_cache: Array, slots: Array) -> None:
    """Writes token t of k and v to row slots[t] % page_size of page slots[t] // page_size.

    Args:
        k, v: [T, Hkv, D].
        k_cache, v_cache: [pages, page_size, Hkv, D], of k's type; changed in place.
        slots: int32 or int64 [T]. A negative slot is skipped, and the others must be distinct.
    """
    arrays = arrays_of("k", k)
    named = {
        "k": arrays.accept("k", k),
        "v": arrays.accept("v", v),
        "k_cache": arrays.output("k_cache", k_cache),
        "v_cache": arrays.output("v_cache", v_cache),
        "slots": arrays.accept("slots", slots),
    }
    require_rank("k", named["k"], (3,), "[T, Hkv, D]")
    _refuse_gradients("cache_append", arrays, named)
    context = context_for(arrays)
    _CACHE_APPEND.run(context, _plan(context, named["k"]), _CACHE_APPEND.pack(arrays, named))

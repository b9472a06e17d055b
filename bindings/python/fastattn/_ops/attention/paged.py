"""Attention over a paged cache. It has no gradient."""

import ctypes
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from ..._arrays import Array, Arrays, Context, arrays_of
from ..._arrays.function import INDICES, MASK, OPTIONAL, REQUIRED, ROWS, Inference, Named, Spec
from ..._runtime.errors import ArgumentError
from ..._runtime.handles import Handle
from ..arguments import require_rank
from ..operation import Operation
from ..shortcut import NO_DROPOUT, Shortcuts
from .cache import cache_scales
from .dense import attention_plan, attention_results
from .options import Flag, Options, OptionTable

_PAGED = Operation("attention_paged")


@dataclass
class _Paged(Options, Inference):
    name = "attention_paged"
    inputs: ClassVar = {
        "q": ROWS,
        # Not ROWS, because repacking a whole cache would cost more than it saves.
        **dict.fromkeys(("k_cache", "v_cache"), REQUIRED),
        **dict.fromkeys(("page_table", "lengths_k", "offsets_q", "lengths_q"), INDICES),
        **dict.fromkeys(("alibi", "sinks", "k_scale", "v_scale"), OPTIONAL),
        "mask": MASK,
    }
    outputs: ClassVar = {"out": ROWS, "lse": OPTIONAL}
    labels: ClassVar = {
        "lengths_k": "seqlens_k",
        "offsets_q": "cu_seqlens_q",
        "lengths_q": "seqlens_q",
    }

    batch_invariant: Flag

    def check(self, arrays: Arrays, named: Named) -> None:
        require_rank("q", named["q"], (3, 4), "[B, Sq, H, D] or ragged [Tq, H, D]")
        require_rank("v_cache", named["v_cache"], (4,), "[pages, page_size, Hkv, Dv]")
        if named["q"].ndim == 3 and named["offsets_q"] is None:
            raise ArgumentError("q has rank 3, so cu_seqlens_q is required")

    def results(self, arrays: Arrays, named: Named, everything: bool) -> list[Spec]:
        return attention_results(arrays, named["q"], named["v_cache"], everything)

    def pack(self, context: Context, named: Named) -> tuple[Handle, ctypes.Structure]:
        q, v = named["q"], named["v_cache"]
        plan = attention_plan(context, q, v, causal=self.causal, diagonal=self.diagonal)
        return plan, _PAGED.pack(context.arrays, named, **_OPTIONS.fields(self))

    def forward(self, context: Context, named: Named) -> None:
        _PAGED.run(context, *self.pack(context, named))


_OPTIONS = OptionTable(_Paged)


def _prepare(
    arrays: Arrays, given: tuple[Array, ...], values: tuple[Any, ...]
) -> tuple[_Paged, tuple[Array, ...]]:
    return _Paged(*_OPTIONS.checked(values[len(NO_DROPOUT) :])), given


_SHORTCUTS = Shortcuts(_PAGED, _Paged, _prepare)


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
    k_scale: Array | float | None = None,
    v_scale: Array | float | None = None,
    mask: Array | None = None,
    batch_invariant: bool = False,
    out: Array | None = None,
) -> Any:
    """Attention of any number of queries per sequence over a paged cache. Forward only.

    Key j of sequence b is row j % page_size of page page_table[b, j // page_size]. The other
    keywords are those of `attention`.

    Args:
        q: [B, Sq, H, D], or ragged [Tq, H, D] with cu_seqlens_q.
        k_cache: [pages, page_size, Hkv, D], of q's type or float8_e4m3fn. It is never repacked.
        v_cache: likewise, with Dv for D. For latent attention it is k_cache[..., :Dv].
        page_table: int32 or int64 [B, max_pages]. An entry with no visible key is not read.
        seqlens_k: int32 or int64 [B], counting this call's tokens.
        k_scale, v_scale: multiply what a float8 cache stores: float32 [1] or [Hkv], or a number.
        mask: for drafts: booleans or integers [B, Q, Q], where B may be 1. Of a sequence's Lq
            queries, the i-th sees the j-th of its last Lq keys only if mask[b, i, j] is non-zero.
        batch_invariant: a token's result has the same bits whatever else is in the batch.

    Returns:
        out, shaped as q with Dv for D; or (out, lse).
    """
    arrays = arrays_of("q", q)
    if k_scale is not None or v_scale is not None:
        k_scale, v_scale = cache_scales(arrays, k_scale, v_scale)
    tables = (page_table, seqlens_k, cu_seqlens_q, seqlens_q)
    given = (q, k_cache, v_cache, *tables, alibi, sinks, k_scale, v_scale, mask)
    values = (max_seqlen_q, max_seqlen_k, scale, causal, diagonal, window, softcap, batch_invariant)
    outputs = _SHORTCUTS.call(arrays, given, NO_DROPOUT + values, return_lse, out)
    return (outputs[0], outputs[1]) if return_lse else outputs[0]

"""The caches of flash_attn_with_kvcache as paged ones. Nothing here waits for the device.

An index that is out of range never reaches PyTorch, whose assertion would end the process's use of
the GPU. It becomes a page or a slot of -1, which is never written, and is a fault if it is read.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import ArgumentError, attention_paged, cache_append, rotary
from ..._arrays import eager
from ..._ops.arguments import integer
from ._arguments import require_indices, require_tokens
from ._tokens import Tokens


class Rotation(NamedTuple):
    cos: Tensor | None
    sin: Tensor | None
    interleaved: bool
    starts: Tensor | None = None  # the positions of the new tokens, if not the cache's lengths


@eager
def _joined(k: Tensor, v: Tensor) -> Tensor:
    """v's channels and then k's: a view if they lie so in memory, as a latent cache's do."""
    width, axes = v.shape[3], [axis for axis in range(3) if v.shape[axis] > 1]
    if (
        k.untyped_storage().data_ptr() == v.untyped_storage().data_ptr()
        and k.storage_offset() == v.storage_offset() + width
        and k.stride(3) == v.stride(3) == 1
        and all(k.stride(axis) == v.stride(axis) for axis in axes)
    ):
        return v.as_strided((*v.shape[:3], width + k.shape[3]), v.stride())
    return torch.cat((v, k), -1)


def with_value_queries(q: Tensor, qv: Any, v: Tensor) -> Tensor:
    """qv's channels and then q's. Against v's and then k's they give the scores qv v + q k."""
    if not isinstance(qv, Tensor) or qv.shape != (*q.shape[:-1], v.shape[-1]):
        raise ArgumentError(f"qv must be a tensor of shape {[*q.shape[:-1], v.shape[-1]]}")
    return torch.cat((qv, q), -1)


class Cache:
    """The keys and values of a call's sequences. Without a table, each sequence is one page."""

    def __init__(
        self,
        queries: Tokens,
        caches: tuple[Tensor, Tensor],
        table: tuple[str, Tensor | None],
        seqlens: Tensor | int | None,
        batch_idx: Tensor | None,
        leftpad: Tensor | None,
    ) -> None:
        self._queries, (self._k, self._v), self._leftpad = queries, caches, leftpad
        require_tokens("k_cache", self._k, False)
        require_tokens("v_cache", self._v, False)
        if self._k.shape[:3] != self._v.shape[:3]:
            raise ArgumentError(
                f"v_cache has shape {list(self._v.shape)}, but must differ from k_cache's "
                f"{list(self._k.shape)} only in its head size"
            )
        for name, x in (("cache_batch_idx", batch_idx), ("cache_leftpad", leftpad)):
            if x is not None:
                require_indices(name, x, self._k, queries.batch)
        self._table = self._table_of(*table, batch_idx)
        self._capacity = self._table.shape[1] * self._k.shape[1]
        if self._capacity == 0:
            raise ArgumentError(
                "k_cache has no room for a sequence, but must hold at least one key"
            )
        self._full = seqlens is None
        if not isinstance(seqlens, Tensor):
            length = (
                self._capacity if seqlens is None else integer("cache_seqlens", seqlens, 0, 2**29)
            )
            seqlens = self._k.new_full((queries.batch,), length, dtype=torch.int32)
        require_indices("cache_seqlens", seqlens, self._k, queries.batch)
        self._lengths = seqlens

    def _table_of(self, name: str, table: Tensor | None, batch_idx: Tensor | None) -> Tensor:
        batch = self._queries.batch
        if table is not None:
            require_indices(name, table, self._k, batch if batch_idx is None else None, rank=2)
            if batch_idx is None:
                return table
            if table.shape[0] == 0:
                raise ArgumentError(f"{name} has no rows, but cache_batch_idx must name one")
            rows = batch_idx.clamp(0, table.shape[0] - 1)
            return torch.where((rows == batch_idx)[:, None], table[rows], -1)
        if batch_idx is not None:
            return batch_idx[:, None]
        if self._k.shape[0] < batch:
            raise ArgumentError(f"k_cache has {self._k.shape[0]} sequences, but q has {batch}")
        return torch.arange(batch, dtype=torch.int32, device=self._k.device)[:, None]

    def _slots(self, positions: Tensor, sequences: Tensor | None = None) -> Tensor:
        """Of positions [B, n], or else of any that broadcast with their `sequences`."""
        size, inside = self._k.shape[1], positions.clamp(0, self._capacity - 1).long()
        if sequences is not None:
            pages, rows = self._table[sequences, inside // size], inside % size
        elif self._table.shape[1] > 1:
            pages, rows = self._table.gather(1, inside // size), inside % size
        else:
            pages, rows = self._table, inside
        return torch.where(inside == positions, rows.add(pages, alpha=size), -1)

    def _append(self, k: Tensor, v: Tensor, new: Tokens, rotation: Rotation) -> None:
        positions = new.positions(self._lengths, outside=-1)
        slots = self._slots(positions, None if new.offsets is None else new.sequences())
        if rotation.starts is not None:
            positions = new.positions(rotation.starts, outside=-1)
        cache_append(
            k.flatten(0, -3),
            v.flatten(0, -3),
            self._k,
            self._v,
            slots.flatten(),
            cos=rotation.cos,
            sin=rotation.sin,
            positions=None if rotation.cos is None else positions.flatten(),
            interleaved=rotation.interleaved,
        )
        self._lengths = self._lengths + new.counts()

    def step(
        self,
        q: Tensor,
        tokens: tuple[Tensor | None, Tensor | None, Tensor | None],
        rotation: Rotation,
        advance: bool,
    ) -> Tensor:
        """Appends k and v, with their offsets if they are ragged. Returns q, rotated as k is.

        Without `advance`, all of a sequence's queries have the position of its first new key.
        """
        (k, v, offsets), (cos, sin, interleaved, starts) = tokens, rotation
        if self._k.dtype != q.dtype:
            raise ArgumentError(f"k_cache has type {self._k.dtype}, but must have q's {q.dtype}")
        if (k is None) != (v is None) or (cos is None) != (sin is None):
            raise ArgumentError("k needs v, and rotary_cos needs rotary_sin: give both or neither")
        if k is None or v is None:
            if cos is not None:
                raise ArgumentError("rotary_cos is given, but applies only when k and v are too")
            return q
        if self._full:
            raise ArgumentError("cache_seqlens is None, but must say where k and v go")
        new = Tokens("k", k, "cu_seqlens_k_new", offsets)
        if new.batch != self._queries.batch:
            raise ArgumentError(f"k has {new.batch} sequences, but q has {self._queries.batch}")
        if not isinstance(v, Tensor) or v.shape[:-1] != k.shape[:-1]:
            raise ArgumentError(f"v must be a tensor {[*k.shape[:-1], self._v.shape[3]]}")
        if starts is not None:
            require_indices("rotary_seqlens", starts, q, new.batch)
        if cos is not None and sin is not None:
            at = self._queries.positions(self._lengths if starts is None else starts, 0, advance)
            q = rotary(q, cos, sin, at, interleaved=interleaved)
        self._append(k, v, new, rotation)
        return q

    def attend(self, q: Tensor, qv: Tensor | None, chunk: int, **options: Any) -> Any:
        """What `attention_paged` returns for `options`."""
        k, v, table, lengths = self._k, self._v, self._table, self._lengths
        if qv is not None:
            q, k = with_value_queries(q, qv, v), _joined(k, v)
            v = k[..., : v.shape[3]]
        if self._leftpad is not None or chunk:
            # Keys that start anywhere are listed one by one, as pages of 1.
            k = k.flatten(0, 1)[:, None]
            v = v.flatten(0, 1)[:, None] if qv is None else k[..., : v.shape[3]]
            starts = torch.zeros_like(lengths) if self._leftpad is None else self._leftpad
            lengths = lengths - starts
            if chunk:
                return self._attend_in_chunks((q, k, v), starts, lengths, chunk, **options)
            table = self._slots(starts[:, None] + torch.arange(self._capacity, device=q.device))
        offsets = self._queries.offsets
        return attention_paged(q, k, v, table, lengths, cu_seqlens_q=offsets, **options)

    def _attend_in_chunks(
        self,
        qkv: tuple[Tensor, Tensor, Tensor],
        starts: Tensor,
        lengths: Tensor,
        chunk: int,
        *,
        causal: bool,
        window: tuple[int, int] | None,
        max_seqlen_q: int | None,
        return_lse: bool,
        **options: Any,
    ) -> Any:
        """Each query becomes a sequence, with the keys that it sees."""
        (q, k, v), queries, (left, right) = qkv, self._queries, window or (-1, -1)
        sequences, right = queries.sequences(), 0 if causal else right
        at = queries.positions(lengths - queries.counts(), outside=-1).long()
        first = at - at % chunk
        end = torch.minimum(first + chunk, lengths[sequences])
        if left >= 0:
            first = torch.maximum(first, at - left)
        if right >= 0:
            end = torch.minimum(end, at + right + 1)
        first = first.clamp(min=0)
        keys = torch.arange(min(chunk, self._capacity), device=q.device)
        table = self._slots((starts[sequences] + first)[..., None] + keys, sequences[..., None])
        tables = table.flatten(0, -2), (end - first).clamp(min=0).flatten()
        out, lse = attention_paged(
            q.flatten(0, -3)[:, None], k, v, *tables, return_lse=True, **options
        )
        out = out.view(*q.shape[:-1], v.shape[3])
        return (out, lse.view(q.shape[:-1]).mT.contiguous()) if return_lse else out

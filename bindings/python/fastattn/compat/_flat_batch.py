"""mhalib's batches: lengths on the host, and tensors that are read as flat buffers."""

import functools
import itertools
from collections.abc import Sequence

import torch

from .._arrays import arrays_of
from .._ops.arguments import integer
from .._runtime.errors import ArgumentError

_CACHED_BATCHES = 64

# A captured copy reads its source at each replay, so these are never freed.
_captured_sources: dict[tuple[int, ...], torch.Tensor] = {}


@functools.lru_cache(_CACHED_BATCHES)
def _host_offsets(lengths: tuple[int, ...], pinned: bool) -> torch.Tensor:
    offsets = torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32, device="cpu")
    return offsets.pin_memory() if pinned else offsets


@functools.lru_cache(_CACHED_BATCHES)
def _uploaded_offsets(lengths: tuple[int, ...], device: torch.device, stream: int) -> torch.Tensor:
    """One copy per stream, since only its own stream is ordered after the upload."""
    return _host_offsets(lengths, True).to(device, non_blocking=True)


class FlatBatch:
    """Views the leading part of each buffer as the library's tensor, or refuses the buffer."""

    def __init__(
        self, first: torch.Tensor, batch: int, seq_len: torch.Tensor, heads: int, ragged: bool
    ) -> None:
        if not isinstance(first, torch.Tensor):
            raise ArgumentError(f"the first argument is a {type(first).__name__}, not a tensor")
        self.arrays, self._device = arrays_of("the first argument", first), first.device
        self.count, self.heads = integer("batch", batch, low=0), integer("heads", heads, low=1)
        self.ragged = bool(ragged)
        if not (
            isinstance(seq_len, torch.Tensor)
            and seq_len.is_cpu
            and seq_len.dtype in (torch.int32, torch.int64)
        ):
            raise ArgumentError("seq_len must be an int32 or int64 tensor on the CPU")
        used = self.count if ragged else 1
        self._lengths = lengths = tuple(seq_len.reshape(-1).tolist()[:used])
        if len(lengths) < used:
            raise ArgumentError(f"seq_len has {len(lengths)} lengths, but the batch needs {used}")
        if min(lengths, default=0) < 0:
            raise ArgumentError(f"seq_len holds {min(lengths)}, but a length cannot be negative")
        repeats = 1 if ragged else self.count
        self.token_count = integer("the sum of seq_len", repeats * sum(lengths), high=2**29)
        self.score_count = repeats * self.heads * sum(length * length for length in lengths)

    def offsets(self) -> tuple[torch.Tensor | None, torch.Tensor | None]:
        """Those of the queries and of the keys, on the device, without waiting for it."""
        lengths = self._lengths
        if not self.ragged:
            return None, None
        if not self.arrays.on_gpu:
            table = _host_offsets(lengths, False)
        elif torch.cuda.is_current_stream_capturing():
            # The graph gets its own upload: a cached table could be freed before a replay.
            source = _captured_sources.setdefault(lengths, _host_offsets(lengths, True))
            table = source.to(self._device, non_blocking=True)
        else:
            table = _uploaded_offsets(lengths, self._device, self.arrays.current_stream())
        return table, table

    def _flat(self, name: str, buffer: torch.Tensor, needed: int) -> torch.Tensor:
        copied = self.arrays.accept(name, buffer) is not buffer
        if copied or not buffer.is_contiguous():
            raise ArgumentError(f"{name} must be contiguous")
        if buffer.numel() < needed:
            raise ArgumentError(
                f"{name} has {buffer.numel()} elements, but the batch needs {needed}"
            )
        return buffer.detach()

    def _packed(
        self, name: str, buffer: torch.Tensor, count: int, shape: Sequence[int]
    ) -> torch.Tensor:
        flat = self._flat(name, buffer, count).as_strided((count,), (1,))
        return flat if self.ragged else flat.view(shape)

    def scores(self, name: str, buffer: torch.Tensor) -> torch.Tensor:
        """[N], or padded [B, H, L, L]."""
        shape = (self.count, self.heads, *self._lengths[:1] * 2)
        return self._packed(name, buffer, self.score_count, shape)

    def per_key(self, name: str, buffer: torch.Tensor) -> torch.Tensor:
        """[T], or padded [B, 1, 1, L]."""
        return self._packed(name, buffer, self.token_count, (self.count, 1, 1, *self._lengths[:1]))

    def tokens(self, name: str, buffer: torch.Tensor, embed: int, slot: int | None) -> torch.Tensor:
        """[T, H, D], or padded [B, L, H, D]; with a slot, that third of [T, H, 3, D]."""
        embed = integer("embed", embed, low=1)
        head = embed if slot is None else 3 * embed
        row = self.heads * head
        flat = self._flat(name, buffer, self.token_count * row)
        start = flat.storage_offset() + (slot or 0) * embed
        if self.ragged:
            return flat.as_strided((self.token_count, self.heads, embed), (row, head, 1), start)
        # Sequence-major: token i of sequence b is row i * B + b.
        shape = (self.count, self._lengths[0], self.heads, embed)
        return flat.as_strided(shape, (row, self.count * row, head, 1), start)

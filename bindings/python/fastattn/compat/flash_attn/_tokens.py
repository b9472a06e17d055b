"""Which sequence each token belongs to, and where in it, found without waiting for the device."""

from typing import Any

import torch
from torch import Tensor

from ... import ArgumentError
from ._arguments import require_indices, require_tokens


class Tokens:
    """Those of x [B, S, H, D], or of ragged x [T, H, D] with its offsets."""

    def __init__(self, name: str, x: Any, offsets_name: str, offsets: Tensor | None) -> None:
        require_tokens(name, x, offsets is not None)
        self.offsets, self._extent, self._device = offsets, x.shape[-3], x.device
        if offsets is not None:
            require_indices(offsets_name, offsets, x, None)
            if offsets.shape[0] < 2:
                raise ArgumentError(f"{offsets_name} must be [B + 1], with B at least 1")
        self.batch: int = x.shape[0] if offsets is None else offsets.shape[0] - 1

    def counts(self) -> Tensor | int:
        """Of each sequence."""
        return self._extent if self.offsets is None else self.offsets.diff()

    def sequences(self) -> Tensor:
        """Each token's, as [B, 1] or [T]. One outside them all has the nearest."""
        if self.offsets is None:
            return torch.arange(self.batch, device=self._device)[:, None]
        tokens = torch.arange(self._extent, device=self._device)
        return torch.searchsorted(self.offsets[1:-1].contiguous(), tokens, right=True)

    def positions(self, starts: Tensor, outside: int, advance: bool = True) -> Tensor:
        """[B, S] or [T]: a sequence's start, plus with `advance` the token's index in it."""
        if self.offsets is None and (self._extent == 1 or not advance):
            return starts[:, None].expand(-1, self._extent)
        tokens = torch.arange(self._extent, device=self._device)
        if self.offsets is None:
            return starts[:, None] + tokens
        sequences = self.sequences()
        at = tokens + (starts - self.offsets[:-1])[sequences] if advance else starts[sequences]
        return torch.where((self.offsets[0] <= tokens) & (tokens < self.offsets[-1]), at, outside)

"""The transformer operations of OpenAI's blocksparse, on PyTorch tensors with autograd."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike

from .. import blocksparse
from .._arrays import arrays_of
from .._ops.arguments import integer
from .._runtime.errors import ArgumentError

MaskCallback: TypeAlias = Callable[[tuple[int, int], int, int, int, int], ArrayLike]


def _ask_for_mask(layout: blocksparse.Layout, callback: MaskCallback) -> torch.Tensor:
    """The bit mask on the CPU, from one call for each present block of each of layout's heads."""
    shape = (layout.block_size, layout.block_size)
    if not callable(callback):
        raise ArgumentError(f"mask_callback is {callback!r}, but must be a function or None")
    if layout.block_size > 64:
        raise ArgumentError(f"block_size is {shape[0]}, but mask_callback needs at most 64")
    masks = []
    for head, coordinates in enumerate(layout.coordinates.tolist()):
        visible = np.zeros((1, layout.blocks, *shape), bool)
        for z, (row, column) in enumerate(coordinates):
            if row < 0:
                break
            block = np.asarray(callback(shape, head, row, column, z))
            if block.shape != shape:
                raise ArgumentError(
                    f"mask_callback returned shape {list(block.shape)} for block {z} of head "
                    f"{head}, but must return {list(shape)}"
                )
            visible[0, z] = block
        masks.append(blocksparse.pack_mask(torch.from_numpy(visible)))
    return torch.cat(masks)


def _require_tensor(name: str, x: torch.Tensor) -> None:
    if not isinstance(x, torch.Tensor):
        raise ArgumentError(f"{name} is of type {type(x).__name__}, but must be a PyTorch tensor")


class BlocksparseTransformer:
    """Dense tensors are [B, tokens, heads * D], and sparse ones [B, heads, blocks, s, s].

    Args:
        layout: [nq, nk] or [1, nq, nk] for all heads, or [heads, nq, nk]; non-zero for present.
        heads: required for a layout of rank 2.
        mask_callback: (block_shape, head, r, c, z) -> booleans [s, s], true for visible. For a
            shared layout it is called for head 0 only.
        name: only kept. The operations ignore their `name` and `bench`, which serve TensorFlow.
    """

    def __init__(
        self,
        layout: ArrayLike,
        block_size: int = 64,
        heads: int | None = None,
        mask_callback: MaskCallback | None = None,
        name: str | None = None,
    ) -> None:
        self.layout = blocksparse.Layout(layout, block_size)
        if heads is None and np.ndim(layout) == 2:
            raise ArgumentError("heads is None, but a layout [nq, nk] needs it")
        self.heads = self.layout.heads if heads is None else integer("heads", heads, low=1)
        if self.layout.heads not in (1, self.heads):
            raise ArgumentError(f"heads is {heads}, but the layout has {self.layout.heads}")
        self.name, self.blocks, self.blk_size = name, self.layout.blocks, self.layout.block_size
        self.blk_shape = self.blk_size, self.blk_size
        self.lut_heads, self.ctx_blks_q, self.ctx_blks_k = self.layout.array.shape
        self._scores_widened = False  # whether the latest scores came from float16
        self._masks: dict[torch.device, torch.Tensor] = {}
        if mask_callback is not None:
            self._masks[torch.device("cpu")] = _ask_for_mask(self.layout, mask_callback)

    def block_coord(self, z: int, head: int = 0) -> tuple[int, int]:
        """The block's (r, c), or (-1, -1) if this head has no block z."""
        head = integer("head", head, 0, self.heads - 1) % self.layout.heads
        row, column = self.layout.coordinates[head, integer("z", z, 0, self.blocks - 1)]
        return int(row), int(column)

    def nt_op(
        self, a: torch.Tensor, b: torch.Tensor, name: str | None = None, bench: int = 0
    ) -> torch.Tensor:
        """a b^T on the present blocks. It is unscaled, so float16 gives bfloat16, for its range."""
        a, b = self._split("a", a), self._split("b", b)
        a = arrays_of("a", a).autocast(a)
        self._scores_widened = widened = a.dtype == torch.float16
        w: torch.Tensor = blocksparse.nt(
            a, b, self.layout, dtype=torch.bfloat16 if widened else None
        )
        return w

    def nn_op(
        self, w: torch.Tensor, b: torch.Tensor, name: str | None = None, bench: int = 0
    ) -> torch.Tensor:
        """w b, of b's type."""
        return torch.flatten(blocksparse.nn(w, self._split("b", b), self.layout), 2)

    def tn_op(
        self, w: torch.Tensor, b: torch.Tensor, name: str | None = None, bench: int = 0
    ) -> torch.Tensor:
        """w^T b, of b's type."""
        return torch.flatten(blocksparse.tn(w, self._split("b", b), self.layout), 2)

    def query_key_op(
        self, q: torch.Tensor, k: torch.Tensor, name: str | None = None, bench: int = 0
    ) -> torch.Tensor:
        return self.nt_op(q, k)

    def weight_value_op(
        self, w: torch.Tensor, v: torch.Tensor, name: str | None = None, bench: int = 0
    ) -> torch.Tensor:
        return self.nn_op(w, v)

    def softmax(
        self, x: torch.Tensor, scale: float = 1.0, dtype: torch.dtype | None = None
    ) -> torch.Tensor:
        """Over all keys of the present blocks: it ignores mask_callback."""
        _require_tensor("x", x)
        return self._softmax(x, scale, None, dtype)

    def masked_softmax(
        self,
        x: torch.Tensor,
        scale: float = 1.0,
        autoregress_at_key: int | None = None,
        dtype: torch.dtype | None = None,
    ) -> torch.Tensor:
        """Over the keys that mask_callback shows. From `autoregress_at_key` on they are causal."""
        _require_tensor("x", x)
        mask = self._mask_on(x.device)
        if autoregress_at_key is not None:
            keys = self.ctx_blks_k * self.blk_size
            prefix = integer("autoregress_at_key", autoregress_at_key, 0, keys)
            mask = blocksparse.prefix_mask(self.layout, prefix, mask=mask, like=x)
        return self._softmax(x, scale, mask, dtype)

    def _softmax(
        self, x: torch.Tensor, scale: float, mask: torch.Tensor | None, dtype: torch.dtype | None
    ) -> torch.Tensor:
        if dtype is None and self._scores_widened and x.dtype == torch.bfloat16:
            dtype = torch.float16
        y: torch.Tensor = blocksparse.softmax(x, self.layout, scale=scale, mask=mask, dtype=dtype)
        return y

    def _mask_on(self, device: torch.device) -> torch.Tensor | None:
        if self._masks and device not in self._masks:
            self._masks.setdefault(device, self._masks[torch.device("cpu")].to(device))
        return self._masks.get(device)

    def _split(self, name: str, x: torch.Tensor) -> torch.Tensor:
        _require_tensor(name, x)
        if x.ndim != 3 or x.shape[2] % self.heads:
            raise ArgumentError(
                f"{name} has shape {list(x.shape)}, but must be [B, tokens, heads * D], "
                f"where heads is {self.heads}"
            )
        return torch.unflatten(x, 2, (self.heads, x.shape[2] // self.heads))

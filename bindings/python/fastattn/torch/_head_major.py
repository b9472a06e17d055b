"""Attention on tensors [B, H, S, D], the layout of PyTorch and of transformers."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from .. import attention
from .._arrays.torch_transforms import is_transforming
from .._ops.attention.dense import attention_into
from .._ops.shortcut import Allocate
from ._replay import attend_again


def unexpanded(x: Tensor, axes: Iterable[int]) -> Tensor:
    """A view in which those of the axes that have a stride of 0 have an extent of 1."""
    for axis in axes:
        if x.shape[axis] > 1 and x.stride(axis) == 0:
            x = x.narrow(axis, 0, 1)
    return x


def mask_options(mask: Tensor, keys: int) -> dict[str, Tensor]:
    """The cheapest keyword for a boolean or additive mask [B, H, Sq, Sk] whose axes may be 1."""
    if mask.is_floating_point():
        return {"bias": mask}
    # A padding mask is often expanded over heads and queries.
    mask = unexpanded(mask, (1, 2))
    if mask.shape[1] == 1 and mask.shape[2] == 1:
        return {"key_mask": mask[:, 0, 0].expand(-1, keys)}
    return {"mask": mask}


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    options: dict[str, Any],
    allocate: Allocate | None = None,
) -> Tensor:
    """[B, Sq, H, Dv] for the keywords of `attention`. Offsets count tokens through the batch.

    `allocate` may be asked for the result's memory.
    """
    bias = options.get("bias")
    if bias is not None and bias.dtype not in (query.dtype, torch.float32):
        followed = bias.requires_grad or is_transforming()
        compact = bias if followed else unexpanded(bias, range(bias.ndim))
        options = {**options, "bias": compact.float().expand(bias.shape)}
    ragged = options.get("cu_seqlens_q") is not None
    again = None if ragged or allocate is not None else attend_again(query, key, value, options)
    if again is not None:
        return again
    q, k, v = (x.transpose(1, 2) for x in (query, key, value))
    shape = q.shape
    if ragged:
        q, k, v = (x.flatten(0, 1) for x in (q, k, v))
    out: Tensor = (
        attention(q, k, v, **options)
        if allocate is None
        else attention_into(allocate, q, k, v, **options)
    )
    return out.view(*shape[:3], value.shape[-1]) if ragged else out

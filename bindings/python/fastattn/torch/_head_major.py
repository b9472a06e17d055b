"""Attention on tensors [B, H, S, D], the layout of PyTorch and of transformers."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from .. import attention


def mask_options(mask: Tensor, keys: int) -> dict[str, Tensor]:
    """The cheapest keyword for a boolean or additive mask [B, H, Sq, Sk] whose axes may be 1."""
    if mask.is_floating_point():
        return {"bias": mask}
    # A padding mask is often expanded over heads and queries.
    for axis in (1, 2):
        if mask.shape[axis] > 1 and mask.stride(axis) == 0:
            mask = mask.narrow(axis, 0, 1)
    if mask.shape[1] == 1 and mask.shape[2] == 1:
        return {"key_mask": mask[:, 0, 0].expand(-1, keys)}
    return {"mask": mask}


def attend(query: Tensor, key: Tensor, value: Tensor, options: dict[str, Any]) -> Tensor:
    """[B, Sq, H, Dv] for the keywords of `attention`. Offsets count tokens through the batch."""
    width, value_width = query.shape[-1], value.shape[-1]
    # The kernels have one head size. Columns of zeros change neither product.
    if value_width < width:
        value = pad(value, (0, width - value_width))
    elif value_width > width:
        query, key = (pad(x, (0, value_width - width)) for x in (query, key))
        if options.get("scale") is None:
            options = {**options, "scale": max(width, 1) ** -0.5}
    bias = options.get("bias")
    if bias is not None and bias.dtype not in (query.dtype, torch.float32):
        options = {**options, "bias": bias.float()}
    q, k, v = (x.transpose(1, 2) for x in (query, key, value))
    ragged, shape = options.get("cu_seqlens_q") is not None, q.shape
    if ragged:
        q, k, v = (x.flatten(0, 1) for x in (q, k, v))
    out: Tensor = attention(q, k, v, **options)
    if ragged:
        out = out.view(shape)
    return out[..., :value_width] if value_width < width else out

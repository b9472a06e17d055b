"""FlashAttention-2's S_dmask, which is for tests: PyTorch computes it, in quadratic memory."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ... import attention_dropout_mask
from ..._ops.arguments import integer


def _padded(x: Tensor, options: dict[str, Any], axis: str) -> tuple[Tensor, Tensor]:
    """q or k as [B, S, H, D], and the lengths as [B, 1, 1, 1]."""
    offsets = options.get(f"cu_seqlens_{axis}")
    if offsets is None:
        return x, x.new_full((1, 1, 1, 1), x.shape[1], dtype=torch.int64)
    extent = integer(f"max_seqlen_{axis}", options[f"max_seqlen_{axis}"], low=0)
    rows = offsets[:-1, None] + torch.arange(extent, device=x.device)
    return pad(x, (0, 0, 0, 0, 0, 1))[rows.clamp(0, len(x))], offsets.diff().view(-1, 1, 1, 1)


def signed_weights(q: Tensor, k: Tensor, options: dict[str, Any]) -> Tensor:
    """[B, H, Sq, Sk] for the keywords of `attention`: exp(s - the row's largest s), negated where
    dropped, and 0 where hidden."""
    (q, queries), (k, keys) = _padded(q.detach(), options, "q"), _padded(k.detach(), options, "k")
    scale = q.shape[3] ** -0.5 if options["scale"] is None else options["scale"]
    k = k.repeat_interleave(q.shape[2] // max(k.shape[2], 1), 2)
    with torch.autocast(q.device.type, enabled=False):
        scores = torch.einsum("bihd,bjhd->bhij", q.float(), k.float()) * scale
    if cap := options["softcap"]:
        scores = cap * torch.tanh(scores / cap)
    i, j = (torch.arange(x.shape[1], device=q.device) for x in (q, k))
    ahead = j - (i[:, None] + keys - queries)
    if options["alibi"] is not None:
        scores -= options["alibi"][..., None, None] * ahead.abs()
    left, right = options["window"] or (-1, -1)
    right = 0 if options["causal"] else right
    visible = (i[:, None] < queries) & (j < keys)
    visible &= ((left < 0) | (ahead >= -left)) & ((right < 0) | (ahead <= right))
    scores.masked_fill_(~visible, -torch.inf)
    if scores.numel():
        scores -= scores.amax(-1, keepdim=True)
    rng = {"dropout_p": options["dropout_p"], "seed": options["seed"]}
    kept = attention_dropout_mask(scores.shape, **rng, like=q)
    # A weight that underflowed would lose its sign to a comparison with 0.
    weights, limits = scores.exp_(), torch.finfo(q.dtype)
    signed = torch.where(kept, weights, -weights.clamp(min=limits.tiny * limits.eps))
    return signed.masked_fill_(~visible, 0).to(q.dtype)

"""FlashAttention's rotary functions.

All are differentiable. As there, autograd follows a call in place only through its result.
Under torch.func nothing is out of its sight, so there the call is followed as `copy_` is.
"""

import torch
from torch import Tensor

from fastattn import ArgumentError, rotary
from fastattn._arrays.torch_transforms import is_transforming
from fastattn._ops.arguments import integer
from fastattn.compat.flash_attn._arguments import require_indices, split_heads
from fastattn.compat.flash_attn._tokens import Tokens


def _is_followed(x: Tensor) -> bool:
    return x.requires_grad and torch.is_grad_enabled()


def _overwrite(x: Tensor, result: Tensor) -> Tensor:
    """Out of autograd's sight, since x may be a leaf or one of the views that unbind made."""
    x.data.copy_(result.detach())
    return result


def apply_rotary_emb(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    inplace: bool = False,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
) -> Tensor:
    """`fastattn.rotary` of x [B, S, H, D], or of [T, H, D] with cu_seqlens.

    A token's position is its index in its sequence plus seqlen_offsets, a number or a tensor [B].
    max_seqlen is not needed.
    """
    tokens, starts, positions = Tokens("x", x, "cu_seqlens", cu_seqlens), seqlen_offsets, None
    if not isinstance(starts, Tensor):
        start = integer("seqlen_offsets", starts, 0, 2**31 - 1)
        if start or cu_seqlens is not None:
            starts = x.new_full((tokens.batch,), start, dtype=torch.int32)
    if isinstance(starts, Tensor):
        require_indices("seqlen_offsets", starts, x, tokens.batch)
        positions = tokens.positions(starts, outside=0)
    if inplace and is_transforming():
        return x.copy_(rotary(x, cos, sin, positions, interleaved=interleaved))
    target = x if inplace and not _is_followed(x) else None
    out: Tensor = rotary(x, cos, sin, positions, interleaved=interleaved, out=target)
    return _overwrite(x, out) if inplace and target is None else out


apply_rotary_emb_func = apply_rotary_emb


def apply_rotary_emb_torch(
    x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False
) -> Tensor:
    """The formula in PyTorch, for x [B, S, H, D] and tables [S, R / 2] or [B, S, R / 2]."""
    pairs, axis = cos.shape[-1], -1 if interleaved else -2
    turned, rest = x.split([2 * pairs, x.shape[-1] - 2 * pairs], -1)
    x1, x2 = turned.unflatten(-1, (pairs, 2) if interleaved else (2, pairs)).unbind(axis)
    cos, sin = cos.unsqueeze(-2), sin.unsqueeze(-2)
    turned = torch.stack((x1 * cos - x2 * sin, x1 * sin + x2 * cos), axis)
    return torch.cat((turned.flatten(-2), rest), -1)


def apply_rotary_emb_qkv_(
    qkv: Tensor,
    cos: Tensor,
    sin: Tensor,
    cos_k: Tensor | None = None,
    sin_k: Tensor | None = None,
    interleaved: bool = False,
    seqlen_offsets: int | Tensor = 0,
    num_heads_q: int | None = None,
) -> Tensor:
    """Rotates q and k within [B, S, 3, H, D], or within [B, S, H + 2 Hkv, D] given H."""
    q, k, v = split_heads(qkv, num_heads_q)
    cos_k, sin_k = cos if cos_k is None else cos_k, sin if sin_k is None else sin_k
    inplace = not is_transforming()
    q = apply_rotary_emb(q, cos, sin, interleaved, inplace, seqlen_offsets)
    k = apply_rotary_emb(k, cos_k, sin_k, interleaved, inplace, seqlen_offsets)
    if not inplace:
        return qkv.copy_(torch.cat((q, k, v), 2).view(qkv.shape))
    return torch.cat((q, k, v), 2).view(qkv.shape) if _is_followed(qkv) else qkv


def apply_rotary_emb_kv_(
    kv: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    seqlen_offsets: int | Tensor = 0,
) -> Tensor:
    """Rotates k within [B, S, 2, H, D]."""
    if not isinstance(kv, Tensor) or kv.shape[2:-2] != (2,):
        raise ArgumentError("kv must be a tensor [B, S, 2, H, D]")
    k, v = kv.unbind(2)
    inplace = not is_transforming()
    k = apply_rotary_emb(k, cos, sin, interleaved, inplace, seqlen_offsets)
    if not inplace:
        return kv.copy_(torch.stack((k, v), 2))
    return torch.stack((k, v), 2) if _is_followed(kv) else kv

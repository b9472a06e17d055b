"""FlashAttention's arguments in this library's terms."""

from typing import Any

import torch
from torch import Tensor

from ... import ArgumentError
from ..._ops.arguments import integer, real


def _window(window_size: Any) -> tuple[int, int] | None:
    """The sides of any pair, such as a tensor. Every negative side is unbounded."""
    if window_size is None:
        return None
    try:
        left, right = window_size
    except (TypeError, ValueError):
        raise ArgumentError(
            f"window_size is {window_size!r}, but must be a pair (left, right)"
        ) from None
    left, right = (max(integer("a side of window_size", side), -1) for side in (left, right))
    return None if left == right == -1 else (left, right)


def score_options(
    softmax_scale: Any, causal: Any, window_size: Any, softcap: Any
) -> dict[str, Any]:
    """Keywords of both `attention` and `attention_paged`."""
    return {
        "scale": softmax_scale,
        "causal": causal,
        "window": _window(window_size),
        "softcap": max(real("softcap", softcap), 0.0),
    }


def determinism(deterministic: Any) -> bool | None:
    """False leaves the choice to torch.use_deterministic_algorithms."""
    return True if deterministic else None


def require_tokens(name: str, x: Any, ragged: bool) -> None:
    if not isinstance(x, Tensor) or x.ndim != (3 if ragged else 4):
        raise ArgumentError(f"{name} must be a tensor {'[T, H, D]' if ragged else '[B, S, H, D]'}")


def require_indices(name: str, x: Any, like: Tensor, rows: int | None, rank: int = 1) -> None:
    """For a table that PyTorch reads before the library has checked it. None allows any rows."""
    if not isinstance(x, Tensor) or x.dtype not in (torch.int32, torch.int64) or x.ndim != rank:
        raise ArgumentError(f"{name} must be an int32 or int64 tensor of rank {rank}")
    if x.device != like.device:
        raise ArgumentError(f"{name} is on {x.device}, but must be on {like.device}")
    if rows is not None and x.shape[0] != rows:
        raise ArgumentError(
            f"{name} has shape {list(x.shape)}, but its first extent must be {rows}"
        )


def unpack(name: str, packed: Any, count: int) -> tuple[Tensor, ...]:
    if not isinstance(packed, Tensor) or packed.ndim < 4 or packed.shape[-3] != count:
        raise ArgumentError(f"{name} must be a tensor [..., {count}, H, D]")
    return packed.unbind(-3)


def split_heads(qkv: Any, num_heads_q: Any) -> tuple[Tensor, ...]:
    """Views of q, k and v, from [B, S, 3, H, D] or else [B, S, H + 2 Hkv, D]."""
    if not isinstance(qkv, Tensor) or qkv.ndim not in (4, 5) or qkv.shape[2:-2] not in ((), (3,)):
        raise ArgumentError("qkv must be a tensor [B, S, 3, H, D] or [B, S, H + 2 Hkv, D]")
    if qkv.ndim == 5:
        return qkv.unbind(2)
    heads = integer("num_heads_q", num_heads_q, 0, qkv.shape[2])
    if (qkv.shape[2] - heads) % 2:
        raise ArgumentError(f"num_heads_q is {heads}, but must leave an even number of qkv's heads")
    return qkv.tensor_split([heads, (qkv.shape[2] + heads) // 2], 2)

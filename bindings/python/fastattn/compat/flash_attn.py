"""FlashAttention-2's attention functions, with its arguments in its order.

The causal mask, the window and ALiBi put the last query at the last key, as they do there.
"""

from typing import Any

from torch import Tensor

from .. import ArgumentError, attention
from .._ops.arguments import integer, real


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


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float,
    options: tuple[Any, ...],
    return_attn_probs: bool,
    **ragged: Any,
) -> Any:
    if not isinstance(q, Tensor) or q.ndim != (3 if ragged else 4):
        raise ArgumentError(f"q must be a tensor {'[T, H, D]' if ragged else '[B, S, H, D]'}")
    if return_attn_probs and dropout_p:
        raise ArgumentError(
            f"dropout_p is {dropout_p}, but must be 0 with return_attn_probs: the probabilities "
            "are never stored"
        )
    softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic = options
    result = attention(
        q,
        k,
        v,
        dropout_p=dropout_p,
        scale=softmax_scale,
        causal=causal,
        window=_window(window_size),
        softcap=max(real("softcap", softcap), 0.0),
        alibi=alibi_slopes,
        # False leaves the choice to torch.use_deterministic_algorithms.
        deterministic=True if deterministic else None,
        return_lse=return_attn_probs,
        **ragged,
    )
    return (*result, q.new_empty(0)) if return_attn_probs else result


def _unpack(name: str, packed: Tensor, count: int) -> tuple[Tensor, ...]:
    if not isinstance(packed, Tensor) or packed.ndim < 4 or packed.shape[-3] != count:
        raise ArgumentError(f"{name} must be a tensor [..., {count}, H, D]")
    return packed.unbind(-3)


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] | Tensor = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Attention of q [B, Sq, H, D] over k and v [B, Sk, Hkv, D].

    Returns out, or with return_attn_probs (out, lse [B, H, Sq], an empty tensor).
    """
    options = softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic
    return _attend(q, k, v, dropout_p, options, return_attn_probs)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] | Tensor = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    """Attention of q [Tq, H, D] over k and v [Tk, Hkv, D], cut into sequences by offsets [B + 1].

    Returns out, or with return_attn_probs (out, lse [H, Tq], an empty tensor).
    """
    if block_table is not None:
        raise ArgumentError("block_table must be None: a paged cache is not supported")
    options = softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic
    return _attend(
        q,
        k,
        v,
        dropout_p,
        options,
        return_attn_probs,
        cu_seqlens_q=cu_seqlens_q,
        cu_seqlens_k=cu_seqlens_k,
        max_seqlen_q=max_seqlen_q,
        max_seqlen_k=max_seqlen_k,
    )


def flash_attn_qkvpacked_func(qkv: Tensor, *args: Any, **kwargs: Any) -> Any:
    """`flash_attn_func` on qkv [B, S, 3, H, D]."""
    q, k, v = _unpack("qkv", qkv, 3)
    return flash_attn_func(q, k, v, *args, **kwargs)


def flash_attn_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **kwargs: Any) -> Any:
    """`flash_attn_func` on kv [B, Sk, 2, Hkv, D]."""
    k, v = _unpack("kv", kv, 2)
    return flash_attn_func(q, k, v, *args, **kwargs)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor, cu_seqlens: Tensor, max_seqlen: int, *args: Any, **kwargs: Any
) -> Any:
    """`flash_attn_varlen_func` on qkv [T, 3, H, D]."""
    q, k, v = _unpack("qkv", qkv, 3)
    return flash_attn_varlen_func(
        q, k, v, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen, *args, **kwargs
    )


def flash_attn_varlen_kvpacked_func(q: Tensor, kv: Tensor, *args: Any, **kwargs: Any) -> Any:
    """`flash_attn_varlen_func` on kv [Tk, 2, Hkv, D]."""
    k, v = _unpack("kv", kv, 2)
    return flash_attn_varlen_func(q, k, v, *args, **kwargs)

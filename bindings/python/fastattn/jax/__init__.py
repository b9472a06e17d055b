"""The package's differentiable functions for JAX, under jit, grad and vmap, on the CPU and GPUs.

Each takes the arguments of its namesake in `fastattn`, less those that write in place. An array may
be JAX's or NumPy's, and every other argument is static. With dropout, `seed` is required: a random
key, or an integer, which may be traced.
"""

from collections.abc import Sequence
from typing import Any

import fastattn as _eager

from .._arrays import Array
from . import _handler
from ._dot_product import dot_product_attention
from ._tracing import traced

__all__ = [
    "attention",
    "attention_merge",
    "attention_scores",
    "attention_values",
    "delta_rule",
    "dot_product_attention",
    "rnnt_joint",
    "rnnt_joint_loss",
    "rnnt_loss",
    "rotary",
    "short_conv",
    "softmax",
    "tdt_joint_loss",
    "tdt_loss",
    "wkv4",
    "wkv6",
    "wkv7",
]

_handler.register()


def attention(q: Array, k: Array, v: Array, **options: Any) -> Any:
    """`fastattn.attention` for JAX."""
    return traced(_eager.attention, q, k, v, **options)


def attention_merge(out_a: Array, lse_a: Array, out_b: Array, lse_b: Array) -> Any:
    """`fastattn.attention_merge` for JAX."""
    return traced(_eager.attention_merge, out_a, lse_a, out_b, lse_b)


def rotary(x: Array, cos: Array, sin: Array, positions: Array | None = None, **options: Any) -> Any:
    """`fastattn.rotary` for JAX."""
    return traced(_eager.rotary, x, cos, sin, positions, **options)


def softmax(x: Array, **options: Any) -> Any:
    """`fastattn.softmax` for JAX."""
    return traced(_eager.softmax, x, **options)


def attention_scores(q: Array, k: Array, **options: Any) -> Any:
    """`fastattn.attention_scores` for JAX. A ragged batch needs total_scores."""
    return traced(_eager.attention_scores, q, k, **options)


def attention_values(probabilities: Array, v: Array, **options: Any) -> Any:
    """`fastattn.attention_values` for JAX. A ragged batch needs total_q."""
    return traced(_eager.attention_values, probabilities, v, **options)


def rnnt_joint(f: Array, g: Array, f_lengths: Array, g_lengths: Array, **options: Any) -> Any:
    """`fastattn.rnnt_joint` for JAX. A packed result needs max_nodes."""
    return traced(_eager.rnnt_joint, f, g, f_lengths, g_lengths, **options)


def rnnt_loss(
    logits: Array, targets: Array, logit_lengths: Array, target_lengths: Array, **options: Any
) -> Any:
    """`fastattn.rnnt_loss` for JAX."""
    return traced(_eager.rnnt_loss, logits, targets, logit_lengths, target_lengths, **options)


def rnnt_joint_loss(
    f: Array,
    g: Array,
    weight: Array,
    bias: Array | None,
    targets: Array,
    f_lengths: Array,
    target_lengths: Array,
    **options: Any,
) -> Any:
    """`fastattn.rnnt_joint_loss` for JAX."""
    return traced(
        _eager.rnnt_joint_loss, f, g, weight, bias, targets, f_lengths, target_lengths, **options
    )


def tdt_loss(
    logits: Array, targets: Array, logit_lengths: Array, target_lengths: Array, **options: Any
) -> Any:
    """`fastattn.tdt_loss` for JAX."""
    return traced(_eager.tdt_loss, logits, targets, logit_lengths, target_lengths, **options)


def tdt_joint_loss(
    f: Array,
    g: Array,
    weight: Array,
    bias: Array | None,
    targets: Array,
    f_lengths: Array,
    target_lengths: Array,
    **options: Any,
) -> Any:
    """`fastattn.tdt_joint_loss` for JAX."""
    return traced(
        _eager.tdt_joint_loss, f, g, weight, bias, targets, f_lengths, target_lengths, **options
    )


def wkv4(
    w: Array, u: Array, k: Array, v: Array, state: Sequence[Array] | None = None, **options: Any
) -> Any:
    """`fastattn.wkv4` for JAX."""
    return traced(_eager.wkv4, w, u, k, v, state, **options)


def wkv6(
    r: Array,
    k: Array,
    v: Array,
    log_decay: Array,
    u: Array,
    state: Array | None = None,
    **options: Any,
) -> Any:
    """`fastattn.wkv6` for JAX."""
    return traced(_eager.wkv6, r, k, v, log_decay, u, state, **options)


def wkv7(
    r: Array,
    k: Array,
    v: Array,
    log_decay: Array,
    a: Array,
    b: Array,
    state: Array | None = None,
    **options: Any,
) -> Any:
    """`fastattn.wkv7` for JAX."""
    return traced(_eager.wkv7, r, k, v, log_decay, a, b, state, **options)


def delta_rule(
    q: Array,
    k: Array,
    v: Array,
    log_decay: Array | None,
    beta: Array,
    state: Array | None = None,
    **options: Any,
) -> Any:
    """`fastattn.delta_rule` for JAX."""
    return traced(_eager.delta_rule, q, k, v, log_decay, beta, state, **options)


def short_conv(
    x: Array, weight: Array, bias: Array | None = None, state: Array | None = None, **options: Any
) -> Any:
    """`fastattn.short_conv` for JAX."""
    return traced(_eager.short_conv, x, weight, bias, state, **options)

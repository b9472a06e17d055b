"""Attention in PyTorch's own terms: its functional signature, and a ring of processes."""

from ._ring import ring_attention
from ._sdpa import scaled_dot_product_attention

__all__ = ["ring_attention", "scaled_dot_product_attention"]

"""Block-sparse attention, as separate products and a softmax, or fused.

With blocks of s x s scores, a sparse array is [B, H, Z, s, s], where Z is `Layout.blocks`, and a
dense one is [B, tokens, H, D]. Both are float16, bfloat16 or float32.
"""

from ._attention import attention, attention_backward
from ._layout import Layout
from ._masks import pack_mask, prefix_mask
from ._patterns import bigbird, fixed, local, longformer, strided
from ._products import nn, nt, tn
from ._softmax import softmax, softmax_backward

__all__ = [
    "Layout",
    "attention",
    "attention_backward",
    "bigbird",
    "fixed",
    "local",
    "longformer",
    "nn",
    "nt",
    "pack_mask",
    "prefix_mask",
    "softmax",
    "softmax_backward",
    "strided",
    "tn",
]

"""Padding that sees no key. The kernels give it zeros, and eager attention the mean of all values.

Making up the difference takes passes over the output, so it is done only for models in which
padding may reach real tokens.
"""

import functools
import sys

import torch
from torch import Tensor

from ._lazy_mask import Structure


@functools.cache
def _declares_it(module_name: str) -> bool:
    members = vars(sys.modules[module_name]).values() if module_name in sys.modules else ()
    return any(
        vars(x).get("_is_stateful") or vars(x).get("_supports_flash_attn") is False
        for x in members
        if isinstance(x, type)
    )


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def reads_padding(layer: type) -> bool:
    """Whether the layer's model is recurrent, or rules out FlashAttention, which drops padding."""
    return _declares_it(layer.__module__)


def average_empty_rows(out: Tensor, value: Tensor, mask: Structure) -> Tensor:
    """out [B, Sq, H, Dv] as eager attention gives it, for value [B, Hk, Sk, Dv]."""
    if (empty := mask.empty_rows()) is None:
        return out
    mean = value.mean(2).repeat_interleave(out.shape[2] // value.shape[1], 1)
    return torch.where(empty.to(out.device)[:, :, None, None], mean[:, None].to(out.dtype), out)

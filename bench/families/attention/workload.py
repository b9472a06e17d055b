"""The shape of an attention case, and its data."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import torch

from cases import DROPOUT_SEED, normal_source

BLOCK_SIZE = 128
BLOCK_MASKS = 4  # which the calls take in turn


@dataclass(frozen=True)
class Workload:
    lengths: list[int]  # all equal, unless ragged
    heads: int
    kv_heads: int
    head_dim: int
    head_dim_v: int | None = None  # if it differs
    ragged: bool = False
    causal: bool = False
    dropout_p: float = 0.0
    bias: bool = False  # [1, H, S, S]
    key_mask: bool = False  # of ones
    softcap: float = 0.0
    kept_share: float = 1.0  # of each row of blocks; below 1 there is a block mask
    deterministic: bool = False
    dtype: torch.dtype = torch.bfloat16
    max_backend: str | None = None

    @property
    def value_dim(self) -> int:
        return self.head_dim_v or self.head_dim

    def flops(self, backward: bool) -> float:
        """Forward has a product over each head size, and backward three over D and two over Dv."""
        over_keys, over_values = (3, 2) if backward else (1, 1)
        width = over_keys * self.head_dim + over_values * self.value_dim
        scores = sum(length**2 for length in self.lengths) / (2 if self.causal else 1)
        return 2 * scores * self.kept_share * self.heads * width

    def plain(self) -> "Workload":
        """Without the options whose cost is measured against this library's own plain call."""
        return replace(self, key_mask=False, softcap=0.0, kept_share=1.0)


class Batch:
    """Normal random tensors for a workload, and the keywords of fastattn.attention."""

    def __init__(self, workload: Workload, device: torch.device) -> None:
        normal = normal_source(workload.dtype, device)
        self.workload = workload
        self.starts = [0, *itertools.accumulate(workload.lengths)]
        self.longest = max(workload.lengths)
        tokens = [self.starts[-1]] if workload.ragged else [len(workload.lengths), self.longest]
        self.q = normal(*tokens, workload.heads, workload.head_dim)
        self.k = normal(*tokens, workload.kv_heads, workload.head_dim)
        self.v = normal(*tokens, workload.kv_heads, workload.value_dim)
        self.dout = normal(*tokens, workload.heads, workload.value_dim)
        self.offsets = torch.tensor(self.starts, dtype=torch.int32, device=device)
        self.bias = normal(1, workload.heads, self.longest, self.longest) if workload.bias else None

        self.options: dict[str, Any] = {
            "causal": workload.causal,
            "bias": self.bias,
            "dropout_p": workload.dropout_p,
            "deterministic": workload.deterministic,
            "seed": DROPOUT_SEED,
            "softcap": workload.softcap,
        }
        if workload.key_mask:
            self.options["key_mask"] = torch.ones(tokens, dtype=torch.bool, device=device)
        self.block_masks: list[torch.Tensor | None] = [None]
        if workload.kept_share < 1:
            blocks = -(-self.longest // BLOCK_SIZE)
            draws = normal(BLOCK_MASKS, len(workload.lengths), workload.heads, blocks, blocks)
            self.block_masks = list(draws.argsort(-1) < blocks * workload.kept_share)
        self.block_mask = self.block_masks[0]  # that of the latest call
        if workload.ragged:
            self.options.update(cu_seqlens_q=self.offsets, cu_seqlens_k=self.offsets)
            self.options.update(max_seqlen_q=self.longest, max_seqlen_k=self.longest)

    def sequence(self, tensor: torch.Tensor, index: int) -> torch.Tensor:
        """One sequence of a tensor that is laid out as q or k, as [heads, length, D]."""
        if self.workload.ragged:
            return tensor[self.starts[index] : self.starts[index + 1]].transpose(0, 1)
        return tensor[index].transpose(0, 1)

"""The layouts and the data of the blocksparse/ cases."""

from dataclasses import dataclass
from typing import Literal

import torch

from cases import normal_source
from fastattn import blocksparse

HEAD_DIM = 64
FIXED_WINDOW = 8


@dataclass(frozen=True)
class Workload:
    pattern: Literal["fixed", "bigbird"]
    block_size: int
    batch: int = 4
    tokens: int = 8192
    heads: int = 16

    @property
    def causal(self) -> bool:
        return self.pattern == "fixed"

    def layout(self) -> blocksparse.Layout:
        """One for all heads."""
        side = self.tokens // self.block_size
        if self.pattern == "fixed":
            array = blocksparse.fixed(side, window=FIXED_WINDOW, globals=1, causal=True)
        else:
            array = blocksparse.bigbird(side, window=1, global_blocks=[0, 1], random_blocks=3)
        return blocksparse.Layout(array, self.block_size)


class Batch:
    def __init__(self, workload: Workload, device: torch.device) -> None:
        self.workload, self.layout = workload, workload.layout()
        self.normal = normal_source(torch.bfloat16, device)
        shape = (workload.batch, workload.tokens, workload.heads, HEAD_DIM)
        self.q, self.k, self.v, self.dout = (self.normal(*shape) for _ in range(4))
        self.present = torch.tensor(self.layout.array[0], device=device)  # [nq, nk]
        size = workload.block_size
        self.sparse_shape = (workload.batch, workload.heads, self.layout.blocks, size, size)
        # The sequences and heads that are checked.
        self.samples = [(0, 0), (workload.batch - 1, workload.heads - 1)]

    def _blocks_of(self, matrix: torch.Tensor) -> torch.Tensor:
        side, size = len(self.present), self.workload.block_size
        return matrix.view(side, size, side, size).transpose(1, 2)

    def to_sparse(self, matrix: torch.Tensor) -> torch.Tensor:
        """[S, S] to [Z, s, s]."""
        return self._blocks_of(matrix)[self.present]

    def to_dense(self, blocks: torch.Tensor, absent: float) -> torch.Tensor:
        """[Z, s, s] to [S, S] in fp32."""
        matrix = blocks.new_full((self.workload.tokens,) * 2, absent, dtype=torch.float32)
        self._blocks_of(matrix)[self.present] = blocks.float()
        return matrix

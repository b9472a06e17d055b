"""Apex's transducer joint and loss.

The library derives a packed batch's offsets from the lengths, so `batch_offset` is never read.
"""

import torch

from ..._ops.arguments import integer
from ..._ops.transducer.joint import rnnt_joint
from ..._ops.transducer.loss import rnnt_loss
from ..._runtime.errors import ArgumentError


class TransducerJoint(torch.nn.Module):
    """f + g for each node, with an optional ReLU and, in training, dropout. Padding holds -1.

    With `probe_mask` and a ReLU or dropout, each call adds its uint8 mask to `mask_probe`.
    `opt` and `fwd_tile_size` change nothing.
    """

    def __init__(
        self,
        pack_output: bool = False,
        relu: bool = False,
        dropout: bool = False,
        opt: int = 1,
        fwd_tile_size: int = 4,
        dropout_prob: float = 0,
        probe_mask: bool = False,
    ) -> None:
        super().__init__()
        self.pack_output, self.relu = pack_output, relu
        self.dropout, self.dropout_prob = dropout, dropout_prob
        self.opt, self.fwd_tile_size = opt, fwd_tile_size
        self.mask_probe: list[torch.Tensor] | None = None
        if probe_mask and (relu or dropout):
            self.mask_probe = []

    def forward(
        self,
        f: torch.Tensor,
        g: torch.Tensor,
        f_len: torch.Tensor,
        g_len: torch.Tensor,
        batch_offset: torch.Tensor | None = None,
        packed_batch: int | torch.Tensor = 0,
    ) -> torch.Tensor:
        """`g_len` is the count of labels plus one. A packed result has `packed_batch` rows."""
        rows = integer("packed_batch", packed_batch, low=0) if self.pack_output else None
        if self.pack_output and (batch_offset is None or rows == 0):
            raise ArgumentError("pack_output is set, so batch_offset and packed_batch are required")
        dropping = self.dropout and self.training
        probe = self.mask_probe if self.relu or dropping else None
        result = rnnt_joint(
            *(f, g, f_len, g_len),
            activation="relu" if self.relu else None,
            packed=self.pack_output,
            max_nodes=rows,
            fill=-1.0,
            dropout_p=self.dropout_prob if dropping else 0.0,
            return_mask=probe is not None,
        )
        out: torch.Tensor = result if probe is None else result[0]
        if probe is not None:
            probe.append(result[1].view(torch.uint8))
        return out


class TransducerLoss(torch.nn.Module):
    """A float32 cost per utterance, from logits. `fuse_softmax_backward` and `opt` are ignored."""

    def __init__(
        self, fuse_softmax_backward: bool = True, opt: int = 1, packed_input: bool = False
    ) -> None:
        super().__init__()
        self.fuse_softmax_backward, self.opt = fuse_softmax_backward, opt
        self.packed_input = packed_input

    def forward(
        self,
        x: torch.Tensor,
        label: torch.Tensor,
        f_len: torch.Tensor,
        y_len: torch.Tensor,
        blank_idx: int,
        batch_offset: torch.Tensor | None = None,
        max_f_len: int | torch.Tensor | None = None,
        debug_list: None = None,
    ) -> torch.Tensor:
        """`y_len` is the count of labels."""
        if debug_list is not None:
            raise ArgumentError("debug_list must be None: the library does not give alpha and beta")
        if self.packed_input and (batch_offset is None or max_f_len is None):
            raise ArgumentError("packed_input is set, so batch_offset and max_f_len are required")
        rank, shape = (2, "[N, V]") if self.packed_input else (4, "[B, T, G, V]")
        if not isinstance(x, torch.Tensor) or x.ndim != rank:
            raise ArgumentError(f"packed_input is {self.packed_input}, so x must be {shape}")
        costs: torch.Tensor = rnnt_loss(x, label, f_len, y_len, blank=blank_idx)
        return costs

"""PyTorch and torchaudio, on padded tensors, and our own calls unfused."""

import importlib
import math
from collections.abc import Callable, Sequence

import torch

import fastattn
from cases import Call, Peer

from .batch import BLANK, Batch


def joint(batch: Batch, dropout_p: float, backward: bool) -> list[Peer]:
    """Dropout comes with a ReLU."""

    def forward() -> torch.Tensor:
        sums = batch.f[:, :, None] + batch.g[:, None]
        return torch.dropout(sums.relu_(), dropout_p, True) if dropout_p else sums

    def prepare_backward() -> Call:
        kept = forward() > 0
        dout = batch.normal(*kept.shape)

        def call() -> tuple[torch.Tensor, torch.Tensor]:
            ds = dout
            if dropout_p:  # one kernel with the combined mask, where autograd would run two
                ds = torch.ops.aten.native_dropout_backward(dout, kept, 1 / (1 - dropout_p))
            return ds.sum(2), ds.sum(1)

        return call

    return [Peer("PyTorch", prepare_backward if backward else lambda: forward)]


def torchaudio(
    batch: Batch,
    targets: torch.Tensor,
    classes: int,
    inputs: Callable[[], Sequence[torch.Tensor]],
    logits: Callable[..., torch.Tensor],
) -> list[Peer]:
    """The loss of logits(*inputs()), and the gradients of those inputs."""

    def prepare() -> Call:
        # A stray access would end the whole run, so this is not left to torchaudio to notice.
        if math.prod(batch.padded) * classes >= 2**31:
            raise OverflowError("the padded logits have more elements than an int32 can index")
        loss = importlib.import_module("torchaudio.functional").rnnt_loss
        leaves = [x.detach().requires_grad_() for x in inputs()]
        rest = targets, batch.f_lengths, batch.target_lengths
        return lambda: torch.autograd.grad(
            loss(logits(*leaves), *rest, blank=BLANK, reduction="sum"), leaves
        )

    return [Peer("torchaudio", prepare, waits=True)]


def unfused(batch: Batch, targets: torch.Tensor, inputs: Sequence[torch.Tensor]) -> list[Peer]:
    """Our joint, PyTorch's linear layer and our loss, on packed nodes."""

    def prepare() -> Call:
        f, g, weight, bias = leaves = [x.detach().requires_grad_() for x in inputs]

        def call() -> Sequence[torch.Tensor]:
            h = fastattn.rnnt_joint(
                f, g, batch.f_lengths, batch.g_lengths, packed=True, max_nodes=batch.nodes
            )
            cost = fastattn.rnnt_loss(
                torch.nn.functional.linear(h, weight, bias),
                *(targets, batch.f_lengths, batch.target_lengths),
                blank=BLANK,
                reduction="sum",
                inplace=True,
            )
            return torch.autograd.grad(cost, leaves)

        return call

    return [Peer("unfused", prepare)]


def padded_logits(
    f: torch.Tensor, g: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor
) -> torch.Tensor:
    return torch.nn.functional.linear((f[:, :, None] + g[:, None]).relu_(), weight, bias)

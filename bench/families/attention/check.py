"""Checks a few whole sequences and heads against the plain formula in fp32."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

import fastattn
from cases import DROPOUT_SEED, WrongResult, require_close, require_finite

from .workload import BLOCK_SIZE, Batch, Workload

LSE_TOLERANCE = 0.02


class Sample(NamedTuple):
    """One key head of one sequence, with the query heads that use it."""

    sequence: int
    heads: slice
    kv_heads: slice

    def label(self, name: str) -> str:
        return f"{name} of sequence {self.sequence}, key head {self.kv_heads.start}"


def _samples(workload: Workload) -> list[Sample]:
    """The longest sequence, the last and the shortest, each with another head."""
    lengths, group = workload.lengths, workload.heads // workload.kv_heads
    chosen = {
        (lengths.index(max(lengths)), 0),
        (len(lengths) - 1, workload.kv_heads - 1),
        (lengths.index(min(lengths)), workload.kv_heads // 2),
    }
    return [
        Sample(sequence, slice(head * group, (head + 1) * group), slice(head, head + 1))
        for sequence, head in sorted(chosen)
    ]


def _select(batch: Batch, sample: Sample, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """The sample's part of (q, k, v), or of their gradients."""
    heads = (sample.heads, sample.kv_heads, sample.kv_heads)
    return [batch.sequence(x, sample.sequence)[h] for x, h in zip(tensors, heads, strict=True)]


def _formula(
    batch: Batch, sample: Sample, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """The output and the scores, from fp32 [heads, length, D]."""
    workload, length = batch.workload, q.shape[1]
    scores = (q * workload.head_dim**-0.5) @ k.transpose(1, 2)
    if workload.softcap:
        scores = workload.softcap * (scores / workload.softcap).tanh()
    if batch.block_mask is not None:
        blocks = torch.arange(length, device=q.device) // BLOCK_SIZE
        visible = batch.block_mask[sample.sequence, sample.heads][:, blocks][:, :, blocks]
        scores = scores.masked_fill(~visible, -torch.inf)
    if batch.bias is not None:
        scores = scores + batch.bias[0, sample.heads, :length, :length]
    if workload.causal:
        positions = torch.arange(length, device=q.device)
        scores = scores.masked_fill(positions > positions[:, None], -torch.inf)
    weights = scores.softmax(-1)
    if workload.dropout_p:
        shape = (sample.sequence + 1, sample.heads.stop, length, length)
        kept = fastattn.attention_dropout_mask(
            shape, dropout_p=workload.dropout_p, seed=DROPOUT_SEED, like=q
        )
        weights = weights * kept[sample.sequence, sample.heads] / (1 - workload.dropout_p)
    return weights @ v, scores


def check_forward(batch: Batch, result: Sequence[torch.Tensor]) -> None:
    require_finite(("out", "lse"), result)
    out, lse = result
    lse_rows = lse.transpose(-1, -2)[..., None]  # laid out as q
    for sample in _samples(batch.workload):
        inputs = [x.float() for x in _select(batch, sample, (batch.q, batch.k, batch.v))]
        expected, scores = _formula(batch, sample, *inputs)
        actual = batch.sequence(out, sample.sequence)[sample.heads]
        require_close(sample.label("out"), actual, expected)
        actual = batch.sequence(lse_rows, sample.sequence)[sample.heads]
        error = float((actual - scores.logsumexp(-1, keepdim=True)).abs().max())
        if error > LSE_TOLERANCE:
            raise WrongResult(f"{sample.label('lse')} is off by {error:.2g}")


def check_backward(batch: Batch, result: Sequence[torch.Tensor]) -> None:
    names = ("dq", "dk", "dv")
    require_finite(names, result)
    for sample in _samples(batch.workload):
        selected = _select(batch, sample, (batch.q, batch.k, batch.v))
        inputs = [x.detach().float().requires_grad_() for x in selected]
        out, _ = _formula(batch, sample, *inputs)
        dout = batch.sequence(batch.dout, sample.sequence)[sample.heads].float()
        # From a scalar: given an explicit gradient, autograd spends seconds importing SymPy.
        gradients = torch.autograd.grad((out * dout).sum(), inputs)
        actuals = _select(batch, sample, result)
        for name, actual, expected in zip(names, actuals, gradients, strict=True):
            require_close(sample.label(name), actual, expected)

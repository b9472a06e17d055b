"""The blocksparse/ cases. Each checks two whole heads against dense fp32 formulas."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch

from cases import (
    Call,
    Case,
    Trial,
    WrongResult,
    kernels_of,
    memory_bound,
    require_close,
    require_finite,
)
from fastattn import blocksparse

from ..attention.check import LSE_TOLERANCE
from .flex import peers_for
from .workload import HEAD_DIM, Batch, Workload

STAGES = ("nt", "nn", "tn", "softmax")
SCALE = HEAD_DIM**-0.5


def _check_fused(batch: Batch, backward: bool, results: Sequence[torch.Tensor]) -> None:
    names = ("dq", "dk", "dv") if backward else ("out", "lse")
    require_finite(names, results)
    hidden = batch.to_dense(batch.q.new_zeros(batch.sparse_shape[2:]), 1) != 0
    if batch.workload.causal:
        hidden |= torch.ones_like(hidden).triu(1)
    for b, h in batch.samples:
        inputs = [x[b, :, h].float().requires_grad_(backward) for x in (batch.q, batch.k, batch.v)]
        q, k, v = inputs
        scores = (SCALE * q @ k.T).masked_fill(hidden, -torch.inf)
        out = scores.softmax(-1) @ v
        expected: Sequence[torch.Tensor] = [out]
        if backward:
            expected = torch.autograd.grad((out * batch.dout[b, :, h]).sum(), inputs)
        elif (error := (results[1][b, h] - scores.logsumexp(-1)).abs().max()) > LSE_TOLERANCE:
            raise WrongResult(f"lse of sequence {b}, head {h} is off by {float(error):.2g}")
        for name, actual, exact in zip(names, results, expected, strict=False):
            require_close(f"{name} of sequence {b}, head {h}", actual[b, :, h], exact)


def fused(workload: Workload, backward: bool, device: torch.device) -> Trial:
    batch = Batch(workload, device)
    inputs, layout, causal = (batch.q, batch.k, batch.v), batch.layout, workload.causal
    call: Call = functools.partial(
        blocksparse.attention, *inputs, layout, causal=causal, return_lse=True
    )
    if backward:
        out, lse = call()
        call = functools.partial(
            blocksparse.attention_backward, batch.dout, *inputs, out, lse, layout, causal=causal
        )
    # Each product covers the present blocks whole. Forward has two, and backward five.
    flops = 2 * HEAD_DIM * math.prod(batch.sparse_shape) * (5 if backward else 2)
    check = functools.partial(_check_fused, batch, backward)
    return Trial(kernels_of(call), flops, call, check, peers_for(batch, backward, call))


def stage(name: str, workload: Workload, device: torch.device) -> Trial:
    batch = Batch(workload, device)
    left, right = batch.q, batch.k
    if name != "nt":
        left = batch.normal(*batch.sparse_shape)

    def call() -> Any:
        if name == "softmax":
            return blocksparse.softmax(left, batch.layout, scale=SCALE)
        return getattr(blocksparse, name)(left, right, batch.layout)

    def expected(b: int, h: int) -> torch.Tensor:
        if name == "nt":
            return batch.to_sparse(left[b, :, h].float() @ right[b, :, h].float().T)
        if name == "softmax":
            return batch.to_sparse((SCALE * batch.to_dense(left[b, h], -torch.inf)).softmax(-1))
        weights = batch.to_dense(left[b, h], 0)
        return torch.mm(weights if name == "nn" else weights.T, right[b, :, h].float())

    def check(result: torch.Tensor) -> None:
        require_finite([name], [result])
        for b, h in batch.samples:
            actual = result[b, :, h] if name in ("nn", "tn") else result[b, h]
            require_close(f"{name} of sequence {b}, head {h}", actual, expected(b, h))

    sparse_bytes = math.prod(batch.sparse_shape) * right.itemsize
    moved = 2 * sparse_bytes if name == "softmax" else sparse_bytes + 2 * right.nbytes
    return memory_bound(moved, call, check, [])


def cases(device: torch.device) -> list[Case]:
    if device.type == "cpu":
        return []
    workloads = {f"fused_{size}": Workload("fixed", size) for size in (64, 32, 16)}
    workloads |= {f"bigbird_{size}": Workload("bigbird", size) for size in (32, 64)}
    trials = {
        f"{name}_32": functools.partial(stage, name, workloads["fused_32"], device)
        for name in STAGES
    }
    for name, workload in workloads.items():
        trials[f"{name}/fwd"] = functools.partial(fused, workload, False, device)
        trials[f"{name}/bwd"] = functools.partial(fused, workload, True, device)
    return [Case(f"blocksparse/{name}", prepare) for name, prepare in trials.items()]

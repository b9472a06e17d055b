"""The attention kernels that ship with PyTorch."""

import functools

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from cases import Call, Peer

from .workload import Batch


def dense(batch: Batch, backward: bool, backend: SDPBackend) -> Call:
    # Leaves that require a gradient: forward then writes lse, and backward adds no kernel.
    q, k, v = (x.transpose(1, 2).detach().requires_grad_() for x in (batch.q, batch.k, batch.v))
    workload = batch.workload

    def forward() -> torch.Tensor:
        with sdpa_kernel(backend):
            return scaled_dot_product_attention(
                q, k, v, batch.bias, workload.dropout_p, is_causal=workload.causal
            )

    if not backward:
        return forward
    out, dout = forward(), batch.dout.transpose(1, 2)
    return lambda: torch.autograd.grad(out, (q, k, v), dout, retain_graph=True)


def ragged_flash(batch: Batch, backward: bool) -> Call:
    inputs = (batch.q, batch.k, batch.v)
    lengths = (batch.offsets, batch.offsets, batch.longest, batch.longest)
    modes = (batch.workload.dropout_p, batch.workload.causal)
    aten = torch.ops.aten
    forward = functools.partial(aten._flash_attention_forward, *inputs, *lengths, *modes, False)
    if not backward:
        return forward
    out, lse, rng_state, unused, _ = forward()
    return lambda: aten._flash_attention_backward(
        batch.dout, *inputs, out, lse, *lengths, *modes, rng_state, unused
    )


def ragged_cudnn(batch: Batch, backward: bool) -> Call:
    inputs, no_bias = (batch.q, batch.k, batch.v), None
    lengths = (batch.offsets, batch.offsets, batch.longest, batch.longest)
    modes = (batch.workload.dropout_p, batch.workload.causal)
    aten = torch.ops.aten
    forward = functools.partial(
        aten._cudnn_attention_forward, *inputs, no_bias, *lengths, True, *modes
    )
    if not backward:
        return forward
    out, lse, *_, seed, offset, _ = forward()
    return lambda: aten._cudnn_attention_backward(
        batch.dout, *inputs, out, lse, seed, offset, no_bias, *lengths, *modes
    )


def per_sequence(batch: Batch) -> Call:
    # With a batch axis, without which PyTorch leaves its fused CPU kernel for the plain formula.
    sequences = [
        [batch.sequence(x, index)[None] for x in (batch.q, batch.k, batch.v)]
        for index in range(len(batch.workload.lengths))
    ]
    causal = batch.workload.causal
    return lambda: [
        scaled_dot_product_attention(q, k, v, is_causal=causal) for q, k, v in sequences
    ]


def peers_for(batch: Batch, backward: bool) -> list[Peer]:
    workload = batch.workload
    if not batch.q.is_cuda:
        return [] if backward else [Peer("PyTorch per sequence", lambda: per_sequence(batch))]
    if workload.deterministic:  # as called here, none of them is
        return []
    if workload.ragged:
        return [
            Peer("FlashAttention-2", lambda: ragged_flash(batch, backward)),
            # It spends about 50 ms a call on the host.
            Peer("cuDNN", lambda: ragged_cudnn(batch, backward), profiled_kernels="cudnn"),
        ]
    flash = Peer("FlashAttention-2", lambda: dense(batch, backward, SDPBackend.FLASH_ATTENTION))
    cudnn = Peer("cuDNN", lambda: dense(batch, backward, SDPBackend.CUDNN_ATTENTION))
    if workload.bias:  # FlashAttention-2 takes none
        return [cudnn]
    # cuDNN cannot be held to Ampere's instructions.
    return [flash] if workload.max_backend else [flash, cudnn]

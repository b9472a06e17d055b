"""The attention kernels that ship with PyTorch."""

import functools
from collections.abc import Callable

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from cases import Call, Peer

from .workload import Batch

WIDEST_FUSED_HEAD = 256


def _head_major(batch: Batch, backward: bool, attend: Callable[..., torch.Tensor]) -> Call:
    # Leaves that require a gradient: forward then writes lse, and backward adds no kernel.
    q, k, v = (x.transpose(1, 2).detach().requires_grad_() for x in (batch.q, batch.k, batch.v))
    forward = functools.partial(attend, q, k, v)
    if not backward:
        return forward
    out, dout = forward(), batch.dout.transpose(1, 2)
    return lambda: torch.autograd.grad(out, (q, k, v), dout, retain_graph=True)


def dense(batch: Batch, backward: bool, backend: SDPBackend) -> Call:
    workload = batch.workload

    def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel(backend):
            return scaled_dot_product_attention(
                q, k, v, batch.bias, workload.dropout_p, is_causal=workload.causal
            )

    return _head_major(batch, backward, attend)


def unfused(batch: Batch, backward: bool) -> Call:
    """Two products and a softmax in the inputs' type, for a workload with no option."""

    def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        scaled: torch.Tensor = q * q.shape[-1] ** -0.5
        return (scaled @ k.mT).softmax(-1) @ v

    return _head_major(batch, backward, attend)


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
    if workload.head_dim > WIDEST_FUSED_HEAD and not workload.causal:
        return [Peer("PyTorch unfused", lambda: unfused(batch, backward))]
    flash = Peer("FlashAttention-2", lambda: dense(batch, backward, SDPBackend.FLASH_ATTENTION))
    cudnn = Peer("cuDNN", lambda: dense(batch, backward, SDPBackend.CUDNN_ATTENTION))
    if workload.bias or workload.head_dim_v:  # FlashAttention-2 takes neither
        return [cudnn]
    # cuDNN cannot be held to Ampere's instructions.
    return [flash] if workload.max_backend else [flash, cudnn]

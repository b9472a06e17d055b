"""PyTorch's FlexAttention, compiled without autotuning."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch.nn.attention.flex_attention import BlockMask, flex_attention, noop_mask

from cases import Call, Peer, require_close

from .workload import FIXED_WINDOW, Batch

DEFAULT_WIDTH = 128

MaskMod = Callable[[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


def _mask_mod(batch: Batch, width: int) -> MaskMod:
    """The cheapest rule for an element of a tile that is listed, but not as full."""
    size, present = batch.workload.block_size, batch.present
    span = FIXED_WINDOW * size
    if width == size:
        return (lambda b, h, q, k: k <= q) if batch.workload.causal else noop_mask
    if batch.workload.pattern == "fixed":
        return lambda b, h, q, k: (k <= q) & ((q // span == k // span) | (k % span >= span - size))
    return lambda b, h, q, k: present[q // size, k // size]


def _lists(tiles: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Each row's count of true tiles, and its columns with those first, for all heads."""
    flags = tiles[None, None].int()
    return flags.sum(-1).int(), flags.argsort(dim=-1, descending=True, stable=True).int()


def block_mask(batch: Batch, width: int) -> BlockMask:
    """Tiles of `width`, a multiple of the block size. The full ones skip the element's rule."""
    side = batch.workload.tokens // width
    blocks = batch.present.view(side, width // batch.workload.block_size, side, -1)
    used, full = blocks.any(3).any(1), blocks.all(3).all(1)
    if batch.workload.causal:
        full = full.tril(-1)
    mask: BlockMask = BlockMask.from_kv_blocks(
        *_lists(used & ~full), *_lists(full), BLOCK_SIZE=width, mask_mod=_mask_mod(batch, width)
    )
    return mask


def _kernel_options(width: int) -> dict[str, Any] | None:
    """Inductor's own tiles are up to 128 wide, and a tile must divide the mask's."""
    if width == DEFAULT_WIDTH:
        return None
    tiles = ["fwd_BLOCK_M", "fwd_BLOCK_N", *(f"bwd_BLOCK_{n}" for n in ("M1", "N1", "M2", "N2"))]
    # A warp multiplies 16 rows. Every row has a visible key in each of its tiles.
    others = {"num_warps": width // 16, "num_stages": 3, "ROWS_GUARANTEED_SAFE": True}
    return {**dict.fromkeys(tiles, width), **others}


@contextlib.contextmanager
def _compiling(width: int) -> Iterator[None]:
    """Inductor drops a backward candidate whose default tile does not divide the mask's, before it
    reads the kernel options. So for a narrow mask it is given a candidate that does.
    """
    # These take seconds to import.
    from torch._inductor.choices import InductorChoices
    from torch._inductor.template_heuristics.triton import FlexBwDConfig

    candidates = [FlexBwDConfig(width, width, width, width, 3, width // 16)]
    narrow = mock.patch.object(
        InductorChoices, "get_flex_attention_bwd_configs", lambda *_: candidates
    )
    with contextlib.nullcontext() if width == DEFAULT_WIDTH else narrow:
        yield


@functools.cache
def _compiled() -> Any:
    """One function for all cases, so that a backward case finds its forward case's compilation."""
    import torch._dynamo.config
    import torch._functorch.config

    # Each layout and width is a variant, and one forward pass serves many backward passes.
    torch._dynamo.config.recompile_limit = 32
    torch._functorch.config.donated_buffer = False
    return torch.compile(flex_attention, dynamic=False, fullgraph=True)


def prepare(batch: Batch, width: int, backward: bool, ours: Call) -> Call:
    """The peer's call, once its result has matched that of `ours`."""
    # In its own layout, [B, H, S, D], so that it copies nothing. Its inputs require a gradient in
    # both directions: it then writes lse as we do, and compiles forward only once.
    tensors = (batch.q, batch.k, batch.v, batch.dout)
    *inputs, dout = (x.transpose(1, 2).contiguous() for x in tensors)
    leaves = [x.detach().requires_grad_() for x in inputs]
    options = {"block_mask": block_mask(batch, width), "kernel_options": _kernel_options(width)}

    def forward() -> Sequence[torch.Tensor]:
        return [_compiled()(*leaves, **options)]

    call: Call = forward
    with _compiling(width):
        results = forward()
        if backward:
            call = functools.partial(torch.autograd.grad, results, leaves, dout, retain_graph=True)
            results = call()
    names = ("dq", "dk", "dv") if backward else ("out",)
    for name, actual, expected in zip(names, results, ours(), strict=False):
        require_close(name, actual.detach().transpose(1, 2), expected.float(), slack=2)
    return call


def peers_for(batch: Batch, backward: bool, ours: Call) -> list[Peer]:
    widths = (batch.workload.block_size, DEFAULT_WIDTH) if batch.q.is_cuda else ()
    return [
        Peer(f"FlexAttention-{width}", functools.partial(prepare, batch, width, backward, ours))
        for width in widths
    ]

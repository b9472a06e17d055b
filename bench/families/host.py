"""The host/ cases: the time that a call takes on the host, whatever the GPU then does."""

import functools
import itertools
from collections.abc import Callable, Sequence

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import fastattn.torch
import host_time
from cases import Call, Case, Peer, Trial, kernels_of, normal_source, require_close

HEADS, KV_HEADS, HEAD_DIM = 32, 8, 128
FIRST_KEYS, BURSTS = 1024, 20


def growing_keys(first: int, steps: int, device: torch.device) -> Trial:
    """One query against a contiguous cache that has one more key in each of `steps` calls."""
    normal = normal_source(torch.bfloat16, device)
    width = KV_HEADS * HEAD_DIM
    query, memory = normal(1, HEADS, 1, HEAD_DIM), normal(2, (first + steps) * width)
    caches = [
        memory[:, : keys * width].view(2, 1, KV_HEADS, keys, HEAD_DIM).unbind()
        for keys in range(first, first + steps)
    ]

    def stepping(attend: Callable[..., torch.Tensor]) -> Call:
        cycle = itertools.cycle(caches)

        def step() -> tuple[torch.Tensor, ...]:
            key, value = next(cycle)
            return attend(query, key, value, enable_gqa=True), key, value

        return step

    def check(result: Sequence[torch.Tensor]) -> None:
        out, key, value = result
        rows = query.float().view(1, KV_HEADS, -1, HEAD_DIM) * HEAD_DIM**-0.5
        expected = (rows @ key.float().mT).softmax(-1) @ value.float()
        require_close("out", out, expected.view(out.shape))

    call = stepping(fastattn.torch.scaled_dot_product_attention)
    peer = Peer(
        "PyTorch",
        lambda: stepping(torch.nn.functional.scaled_dot_product_attention),
        context=lambda: sdpa_kernel(SDPBackend.FLASH_ATTENTION),
    )
    return Trial(kernels_of(call), 0, call, check, [peer])


def cases(device: torch.device) -> list[Case]:
    if device.type == "cpu":
        return []
    # The bursts, the one that warms up, and room for the calls that name the kernel and check it.
    steps = (BURSTS + 2) * host_time.CALLS_PER_BURST
    return [
        Case(
            "host/growing_keys",
            functools.partial(growing_keys, FIRST_KEYS, steps, device),
            measure=functools.partial(host_time.measure, device=device, bursts=BURSTS),
        )
    ]

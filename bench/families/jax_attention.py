"""The jax/ cases: attention under jax.jit, beside jax.nn.dot_product_attention.

XLA queues its work on a stream of its own, where PyTorch's events cannot time it. So these are
wall-clock times of calls in a burst, and include whatever time on the host the GPU does not hide.
"""

import functools
import importlib.util
import os
from collections.abc import Sequence
from typing import Any

import torch

import fastattn
from cases import Call, Case, Peer, Trial, require_alike
from timing import CpuTimer

from .attention.check import check_backward, check_forward
from .attention.workload import Batch, Workload

WORKLOAD = Workload([2048] * 8, 16, 16, 128, causal=True)
BURSTS, CALLS_PER_BURST = 5, 20


def measure(call: Call) -> float:
    import jax

    def burst() -> None:
        for _ in range(CALLS_PER_BURST):
            result = call()
        jax.block_until_ready(result)

    return CpuTimer(BURSTS).measure(burst) / CALLS_PER_BURST


def prepare(workload: Workload, device: torch.device, backward: bool) -> Trial:
    """With `backward`, a call makes both passes."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    from fastattn.jax import dot_product_attention

    torch.cuda.empty_cache()  # XLA has an allocator of its own
    batch = Batch(workload, device)
    qkv = batch.q, batch.k, batch.v
    arrays = [jax.dlpack.from_dlpack(x) for x in (*qkv, batch.dout)]

    def compiled(attend: Any, **options: Any) -> Call:
        attend = functools.partial(attend, is_causal=workload.causal, **options)

        def run(q: Any, k: Any, v: Any, dout: Any) -> Any:
            return jax.vjp(attend, q, k, v)[1](dout) if backward else (attend(q, k, v),)

        return functools.partial(jax.jit(run), *arrays)

    def check(result: Sequence[Any]) -> None:
        tensors = [torch.utils.dlpack.from_dlpack(x) for x in jax.block_until_ready(result)]
        if backward:
            check_backward(batch, tensors)
        else:
            out, lse = fastattn.attention(*qkv, causal=workload.causal, return_lse=True)
            check_forward(batch, (tensors[0], lse))
            require_alike("out", tensors[0], out, 1e-3)

    theirs = functools.partial(compiled, jax.nn.dot_product_attention)
    return Trial(
        kernel=fastattn.attention_kernel(*qkv, backward=backward, causal=workload.causal),
        flops=workload.flops(False) + backward * workload.flops(True),
        call=compiled(dot_product_attention),
        check=check,
        peers=[
            Peer(f"jax.nn {name}", functools.partial(theirs, implementation=name.lower()))
            for name in ("XLA", "cuDNN")[: 1 if device.type == "cpu" else 2]
        ],
    )


def cases(device: torch.device) -> list[Case]:
    if device.type == "cpu" or importlib.util.find_spec("jax") is None:
        return []
    return [
        Case(
            f"jax/d128_2k_causal/{name}",
            functools.partial(prepare, WORKLOAD, device, name == "fwd_bwd"),
            measure=measure,
        )
        for name in ("fwd", "fwd_bwd")
    ]

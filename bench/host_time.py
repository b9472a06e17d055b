"""The host's time for one small fastattn.attention call on PyTorch tensors, in microseconds."""

import argparse
import functools
import itertools
import statistics
import time
from collections.abc import Callable

import torch

import fastattn

# Few enough that the launch queue never fills, which would make the host wait for the GPU.
CALLS_PER_BURST = 100


def measure(call: Callable[[], object], device: torch.device, bursts: int) -> float:
    """The median over bursts. On the CPU it is this thread's CPU time, kernel included."""
    clock = time.perf_counter if device.type == "cuda" else time.thread_time
    times = []
    for _ in range(bursts + 1):
        start = clock()
        for _ in range(CALLS_PER_BURST):
            call()
        times.append((clock() - start) / CALLS_PER_BURST * 1e6)
        if device.type == "cuda":
            torch.cuda.synchronize()
    return statistics.median(times[1:])


def calls(device: torch.device) -> dict[str, Callable[[], object]]:
    on_gpu = device.type == "cuda"
    shape, dtype = ((1, 128, 8, 64), torch.bfloat16) if on_gpu else ((1, 1, 1, 8), torch.float32)
    qkv = [torch.randn(shape, dtype=dtype, device=device) for _ in range(3)]
    leaves, flat = [x.clone().requires_grad_() for x in qkv], [x[0] for x in qkv]
    table = torch.tensor([0, shape[1]], dtype=torch.int32, device=device)
    attention = functools.partial(functools.partial, fastattn.attention)
    scales = itertools.count(1)
    q, k, v = (x.transpose(1, 2) for x in qkv)
    return {
        "padded": attention(*qkv),
        "causal, with lse": attention(*qkv, causal=True, return_lse=True),
        "ragged": attention(*flat, cu_seqlens_q=table, cu_seqlens_k=table),
        "recorded by autograd": attention(*leaves),
        "dropout, seed drawn": attention(*qkv, dropout_p=0.1),
        "unlike any earlier call": lambda: fastattn.attention(*qkv, scale=1 / next(scales)),
        "PyTorch's own attention": functools.partial(
            torch.nn.functional.scaled_dot_product_attention, q, k, v
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--bursts", type=int, default=50)
    options = parser.parse_args()
    device = torch.device(options.device)
    for name, call in calls(device).items():
        print(f"{name:<26}{measure(call, device, options.bursts):7.1f} us")
    fastattn.synchronize()


if __name__ == "__main__":
    main()

"""The attention/ cases."""

import functools
from dataclasses import replace

import torch

import fastattn
from cases import LENGTHS, Case, Trial

from .check import check_backward, check_forward
from .peers import peers_for
from .workload import Batch, Workload


def _dense(head_dim: int, length: int) -> Workload:
    """16,384 tokens, with H * D = 2048."""
    heads = 2048 // head_dim
    return Workload([length] * (16384 // length), heads, heads, head_dim)


def _gpu_workloads() -> dict[str, Workload]:
    result = {}
    for head_dim, thousands in ((128, 1), (128, 4), (128, 16), (64, 1), (64, 4)):
        name, workload = f"d{head_dim}_{thousands}k", _dense(head_dim, thousands * 1024)
        result[name] = workload
        result[f"{name}_causal"] = replace(workload, causal=True)
    for name in ("d128_4k", "d64_4k"):
        result[f"{name}_dropout"] = replace(result[name], dropout_p=0.1)
    result["bias"] = Workload([2048] * 8, 16, 16, 64, bias=True)
    result["sm80_d128_4k"] = replace(result["d128_4k"], max_backend="sm80")
    # Last, because their cuDNN peer attaches the profiler to the process.
    result["bert"] = Workload(LENGTHS["bert"], 16, 16, 64, ragged=True)
    result["bert_dropout"] = replace(result["bert"], dropout_p=0.1)
    result["short"] = Workload(LENGTHS["short"], 12, 12, 64, ragged=True)
    result["packed"] = Workload(LENGTHS["packed"], 32, 8, 128, ragged=True, causal=True)
    return result


def prepare(workload: Workload, device: torch.device, backward: bool) -> Trial:
    batch = Batch(workload, device)
    q, k, v, options = batch.q, batch.k, batch.v, batch.options
    call = functools.partial(fastattn.attention, q, k, v, return_lse=True, **options)
    if backward:
        out, lse = call()
        call = functools.partial(
            fastattn.attention_backward, batch.dout, q, k, v, out, lse, **options
        )
    return Trial(
        kernel=fastattn.attention_kernel(q, k, v, backward=backward, **options),
        # Backward has five matrix products to forward's two.
        flops=workload.forward_flops() * (2.5 if backward else 1),
        call=call,
        check=functools.partial(check_backward if backward else check_forward, batch),
        peers=peers_for(batch, backward),
        least_bytes=(q.nbytes + k.nbytes) * (4 if backward else 2),
    )


def cases(device: torch.device) -> list[Case]:
    def case(name: str, direction: str, workload: Workload) -> Case:
        trial = functools.partial(prepare, workload, device, direction != "fwd")
        return Case(f"attention/{name}/{direction}", trial, workload.max_backend)

    workloads = _gpu_workloads()
    if device.type == "cpu":
        return [case("bert", "fwd", replace(workloads["bert"], dtype=torch.float32))]
    result: list[Case] = []
    for name, workload in workloads.items():
        result += case(name, "fwd", workload), case(name, "bwd", workload)
        if name == "d128_4k_causal":
            result.append(case(name, "bwd_deterministic", replace(workload, deterministic=True)))
    return result

"""The attention/ cases."""

import functools
import itertools
from dataclasses import replace
from typing import Any

import torch

import fastattn
from cases import LENGTHS, Call, Case, Peer, Trial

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
    result["d128_4k_causal_key_mask"] = replace(result["d128_4k_causal"], key_mask=True)
    for head_dim in (128, 256):
        capped = replace(_dense(head_dim, 4096), causal=True, softcap=50.0)
        result[f"d{head_dim}_4k_causal_softcap"] = capped
    result["top_blocks"] = replace(result["d128_16k"], kept_share=1 / 8)
    result["bias"] = Workload([2048] * 8, 16, 16, 64, bias=True)
    result["sm80_d128_4k"] = replace(result["d128_4k"], max_backend="sm80")
    result["mla_4k_causal"] = Workload([4096] * 4, 16, 16, 192, head_dim_v=128, causal=True)
    result["d512_4k"] = Workload([4096], 8, 8, 512)
    # Last, because their cuDNN peer attaches the profiler to the process.
    result["bert"] = Workload(LENGTHS["bert"], 16, 16, 64, ragged=True)
    result["bert_dropout"] = replace(result["bert"], dropout_p=0.1)
    result["short"] = Workload(LENGTHS["short"], 12, 12, 64, ragged=True)
    result["packed"] = Workload(LENGTHS["packed"], 32, 8, 128, ragged=True, causal=True)
    return result


def _call(batch: Batch, backward: bool) -> Call:
    """Each call takes the next of the block masks."""
    qkv, turns = (batch.q, batch.k, batch.v), []
    for block_mask in batch.block_masks:
        options = {**batch.options, "block_mask": block_mask}
        call = functools.partial(fastattn.attention, *qkv, return_lse=True, **options)
        if backward:
            out, lse = call()
            call = functools.partial(
                fastattn.attention_backward, batch.dout, *qkv, out, lse, **options
            )
        turns.append((block_mask, call))
    cycle = itertools.cycle(turns)

    def take_turn() -> Any:
        batch.block_mask, call = next(cycle)
        return call()

    return take_turn


def prepare(workload: Workload, device: torch.device, backward: bool) -> Trial:
    batch, plain = Batch(workload, device), workload.plain()
    q, k, v = batch.q, batch.k, batch.v
    options = {**batch.options, "block_mask": batch.block_mask}
    if workload == plain:
        peers = peers_for(batch, backward)
    else:
        peers = [Peer("plain", lambda: _call(Batch(plain, device), backward))]
    return Trial(
        kernel=fastattn.attention_kernel(q, k, v, backward=backward, **options),
        flops=workload.flops(backward),
        call=_call(batch, backward),
        check=functools.partial(check_backward if backward else check_forward, batch),
        peers=peers,
        least_bytes=sum(x.nbytes for x in (q, k, v, batch.dout)) * (2 if backward else 1),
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

"""The three ranks of test_ring.py: ring_rank.py FOLDER.

Each saves what each case gave, in rings of three, two and one, and leaves the judging to the test.
"""

import datetime
import importlib
import itertools
import multiprocessing
import sys
from pathlib import Path
from typing import NamedTuple

import torch
import torch.distributed as dist
from torch.autograd import profiler_legacy

import fastattn
import mapping
import reference
from fastattn.torch import ring_attention

# The ring of two leaves out rank 0, so that its ranks differ from the default group's.
RINGS = {3: [0, 1, 2], 2: [1, 2], 1: [0]}


class Case(NamedTuple):
    options: dict
    queries: tuple = (24, 24, 24)  # of each rank
    keys: tuple = (24, 24, 24)
    dtype: torch.dtype = torch.float32
    tie: float = 0.0  # the first feature of every key, and the only one of every third query
    width: int = 16  # of the values


CASES = {
    "plain": Case({}),
    "causal": Case({"causal": True}),
    "bfloat16": Case({"causal": True, "scale": 0.3, "softcap": 3.0}, dtype=torch.bfloat16),
    "uneven": Case({}, (5, 1, 30), (17, 0, 40)),
    "uneven_causal": Case({"causal": True}, (7, 33, 0), (7, 33, 0)),
    "zigzag": Case({"causal": True, "layout": "zigzag"}, (24, 10, 16), (24, 10, 16)),
    "narrow_values": Case(
        {"causal": True, "layout": "zigzag"}, (24, 10, 16), (24, 10, 16), width=8
    ),
    "wide_values": Case({}, (5, 1, 30), (17, 0, 40), width=21),
    "large": Case({}, (5, 1, 30), (17, 0, 40), tie=2.0**16),
    "large_causal": Case({"causal": True, "scale": 0.3}, (7, 33, 0), (7, 33, 0), tie=2.0**8),
    "large_zigzag": Case(
        {"causal": True, "layout": "zigzag"}, dtype=torch.bfloat16, tie=-(2.0**20)
    ),
}


def whole_tensors(case, size):
    """q, k, v and dout, with four heads on two."""
    torch.manual_seed(size)
    rows, keys = (2, sum(case.queries[:size]), 4), (2, sum(case.keys[:size]), 2)
    shapes = (*rows, 16), (*keys, 16), (*keys, case.width), (*rows, case.width)
    q, k, v, dout = (reference.normal(*shape, dtype=case.dtype) for shape in shapes)
    if case.tie:
        q[..., 0], q[:, ::3] = 0, 0
        q[:, ::3, :, 0], k[..., 0] = abs(case.tie), case.tie
    return q, k, v, dout


def shard_tokens(case, size):
    """For q, k, v and dout, a list of each rank's positions in the whole sequence."""

    def split(lengths):
        if case.options.get("layout") != "zigzag":
            return torch.arange(sum(lengths)).split(lengths)
        halves = [length // 2 for length in lengths]
        chunks = torch.arange(sum(lengths)).split(halves + halves[::-1])
        return [torch.cat((chunks[r], chunks[-1 - r])) for r in range(size)]

    rows, keys = split(case.queries[:size]), split(case.keys[:size])
    return rows, keys, keys, rows


def run_case(case, group):
    size, rank = dist.get_world_size(group), dist.get_rank(group)
    pairs = zip(whole_tensors(case, size), shard_tokens(case, size), strict=True)
    *qkv, dout = (x[:, tokens[rank]].requires_grad_() for x, tokens in pairs)
    out = ring_attention(*qkv, group=group, **case.options)
    dq, dk, dv = reference.gradients(out, dout, qkv)
    return {"out": out.detach(), "dq": dq, "dk": dk, "dv": dv}


def transformed(case):
    """Pairs of a transform's results and a loop's. The samples share k and v."""
    pairs = zip(whole_tensors(case, 3)[:3], shard_tokens(case, 3), strict=False)
    q, k, v = (x[:, tokens[dist.get_rank()]] for x, tokens in pairs)
    arguments, axes = (torch.stack([q, q.flip(0), q.flip(2)]), k, v), (0, None, None)

    def attend(*qkv):
        return (ring_attention(*qkv, **case.options),)

    def pulled_back(each):
        (out,), pull_back = torch.func.vjp(attend, q, k, v)
        return each(lambda dout: pull_back((dout,)), (0,))(torch.stack([out, out.cos()]))

    mapped, looped = torch.vmap(attend, axes), mapping.looped(attend, axes)
    return [
        (mapped(*arguments), looped(*arguments)),
        (mapping.func_grad(mapped, 3)(*arguments), mapping.autograd(looped, 3)(*arguments)),
        (
            torch.vmap(mapping.func_grad(attend, 3), axes)(*arguments),
            mapping.looped(mapping.autograd(attend, 3), axes)(*arguments),
        ),
        (pulled_back(torch.vmap), pulled_back(mapping.looped)),
    ]


def peak_bytes(group, causal):
    """The most that a forward pass holds at once, and then a backward pass, in units of q."""
    qkv = reference.inputs((1, 128, 2, 64))

    def measure(step):
        # The newer profiler spends seconds importing the compiler.
        config = profiler_legacy.profile(profile_memory=True).config()
        torch.autograd._enable_profiler_legacy(config)
        result = step()
        events = itertools.chain(*torch.autograd._disable_profiler_legacy())
        changes = (x.cpu_memory_usage() for x in sorted(events, key=lambda x: x.start_us()))
        return result, max(itertools.accumulate(changes)) / qkv[0].nbytes

    out, forward = measure(lambda: ring_attention(*qkv, group=group, causal=causal))
    return forward, measure(lambda: out.sum().backward())[1]


def refusal(**change):
    """The message on this rank when rank 1 changes its arguments."""
    x = torch.zeros(1, 5, 2, 8)
    arguments = {"q": x, "k": x, "v": x, "causal": True}
    try:
        ring_attention(**arguments | (change if dist.get_rank() == 1 else {}))
    except fastattn.ArgumentError as error:
        return str(error)
    return None


def under_autocast():
    qkv = reference.inputs((1, 5, 2, 8))
    with torch.autocast("cpu", torch.bfloat16):
        out = ring_attention(*qkv)
        out.sum().backward()
    return out.detach(), ring_attention(*(x.detach().bfloat16() for x in qkv)), qkv[1].grad


def run_rank(rank, folder):
    torch.set_num_threads(1)
    store, timeout = (folder / "store").as_uri(), datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", store, timeout, world_size=3, rank=rank)
    short = torch.zeros(1, 4, 2, 8)
    results = {
        "short_keys": refusal(k=short, v=short),
        "odd_zigzag": refusal(layout="zigzag"),
        "not_causal": refusal(causal=False),
        "autocast": under_autocast(),
        "transformed": [pair for name in ("zigzag", "large") for pair in transformed(CASES[name])],
    }
    for size, members in RINGS.items():
        group = None if size == 3 else dist.new_group(members, timeout)
        if rank in members:
            results |= {(size, name): run_case(case, group) for name, case in CASES.items()}
            results[size, "memory"] = [peak_bytes(group, causal) for causal in (False, True)]
    torch.save(results, folder / f"{rank}.pt")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    # Forked, so that PyTorch is imported once, with the compiler that torch.func imports.
    importlib.import_module("torch._dynamo")
    start = multiprocessing.get_context("fork").Process
    processes = [start(target=run_rank, args=(rank, Path(sys.argv[1]))) for rank in range(3)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    sys.exit(any(process.exitcode for process in processes))

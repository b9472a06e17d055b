#!/usr/bin/env python3
"""Look for cliffs: dense attention by length, head size and batch, against PyTorch's best backend.

Prints every case as it ends, and then a table. Each of its entries is this library's
time over the best peer's. With --random it draws calls instead, times the SDPA drop-in against
PyTorch's default, and prints the distribution of those ratios. Exits with 1 if a case fails.
"""

import argparse
import contextlib
import functools
import itertools
import json
import multiprocessing
import random
import sys
import warnings
from multiprocessing.queues import Queue
from multiprocessing.synchronize import Barrier, Lock
from pathlib import Path
from typing import NamedTuple

import torch

import random_calls
from cases import Case
from families.attention import prepare
from families.attention.workload import Workload
from report import distribution
from run import run_case
from timing import GpuTimer, Timer

LENGTHS = [16, 128, 512, 2048, 8192, 32768]
HEAD_DIMS = [32, 64, 80, 96, 128, 256]
HEADS, FULL_TOKENS, REPEATS = 16, 16384, 7


class Point(NamedTuple):
    backward: bool
    full: bool  # FULL_TOKENS in all, or else one causal sequence
    head_dim: int
    length: int

    def row(self) -> str:
        batch = "full" if self.full else "B=1 causal"
        return f"{'bwd' if self.backward else 'fwd'} {batch} D={self.head_dim}"

    def case(self) -> Case:
        lengths = [self.length] * (FULL_TOKENS // self.length if self.full else 1)
        workload = Workload(lengths, HEADS, HEADS, self.head_dim, causal=not self.full)
        trial = functools.partial(prepare, workload, torch.device("cuda"), self.backward)
        return Case(f"{self.row()} S={self.length}", trial)


Result = tuple[Point, dict[str, float], str]


def measure(points: list[Point], ready: Barrier, card: Lock, results: "Queue[Result]") -> None:
    """cuDNN compiles for each shape, which the workers do together. They then time in turn."""
    warnings.simplefilter("ignore")
    for point in points:
        # Whatever fails here fails again, and is reported, when it is timed.
        with contextlib.suppress(Exception):
            for peer in point.case().prepare().peers:
                peer.prepare()()
        torch.cuda.empty_cache()
    timer = GpuTimer(REPEATS)
    torch.cuda.synchronize()
    ready.wait()
    with card:
        for point in points:
            results.put((point, *run_case(point.case(), timer, with_peers=True)))
        torch.cuda.empty_cache()


def entry(times: dict[str, float]) -> str:
    peers = [time for name, time in times.items() if name != "fastattn"]
    return f"{times['fastattn'] / min(peers):.2f}" if peers else "-"


def sweep_random(
    count: int, seed: int, path: Path | None, timer: Timer, device: torch.device
) -> int:
    generator, results = random.Random(seed), {}
    for number in range(count):
        for case in random_calls.cases(number, random_calls.draw(generator), device):
            results[case.name], line = run_case(case, timer, with_peers=True)
            print(f"{case.name:76} {line}", file=sys.stderr, flush=True)
        if path:  # after every call, so that a run that is cut short keeps its results
            report = {"device": timer.device_name, "seed": seed, "cases": results}
            path.write_text(json.dumps(report, indent=2) + "\n")
    print(distribution(results), end="")
    return 0 if all(results.values()) else 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lengths", type=int, nargs="+", default=LENGTHS)
    parser.add_argument("--head-dims", type=int, nargs="+", default=HEAD_DIMS)
    parser.add_argument("--jobs", type=int, default=8, help="worker processes")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the times here")
    parser.add_argument("--random", type=int, metavar="COUNT", help="draw this many calls")
    parser.add_argument("--seed", type=int, default=0, help="of the drawn calls")
    args = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    if args.random:
        timer = GpuTimer(REPEATS)
        return sweep_random(args.random, args.seed, args.json, timer, torch.device("cuda"))

    grid = itertools.product(*[(False, True)] * 2, args.head_dims, args.lengths)
    points = [p for p in itertools.starmap(Point, grid) if not p.full or p.length <= FULL_TOKENS]
    shapes = sorted({point[1:] for point in points})  # a worker takes both directions of one
    spawner = multiprocessing.get_context("spawn")
    ready, card, queue = spawner.Barrier(args.jobs), spawner.Lock(), spawner.Queue()
    for job in range(args.jobs):
        share = [point for point in points if shapes.index(point[1:]) % args.jobs == job]
        spawner.Process(target=measure, args=(share, ready, card, queue), daemon=True).start()
    results: dict[Point, dict[str, float]] = {}
    for _ in points:
        point, results[point], line = queue.get(timeout=600)
        print(f"{point.case().name:32} {line}", file=sys.stderr, flush=True)

    print(" " * 22, *(f"{length:6}" for length in args.lengths))
    for row, members in itertools.groupby(points, Point.row):
        print(f"{row:22}", *(f"{entry(results[point]):>6}" for point in members))
    if args.json:
        named = {point.case().name: results[point] for point in points}
        args.json.write_text(json.dumps(named, indent=2) + "\n")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())

"""Capturing a CUDA graph in a process that does other things too."""

import contextlib
import gc
from collections.abc import Iterator

import torch


@contextlib.contextmanager
def capturing(
    graph: torch.cuda.CUDAGraph, stream: torch.cuda.Stream | None = None
) -> Iterator[None]:
    """As torch.cuda.graph, whose capture fails at random for either of two reasons.

    The garbage collector may destroy another graph or a compiled kernel meanwhile, and another
    thread may allocate or wait.
    """
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            yield
    finally:
        if was_collecting:
            gc.enable()

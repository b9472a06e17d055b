"""CUDA graphs for the tests."""

import gc

import torch


def capture(step):
    """The graph of `step`, after a run that loads its kernels, and the results that it rewrites."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    gc.collect()  # An earlier test's graph, if destroyed meanwhile, would end the capture.
    with torch.cuda.graph(graph):
        results = step()
    # Capture writes the generator's seed on its own stream, which could come after a replay's.
    torch.cuda.synchronize()
    return graph, results

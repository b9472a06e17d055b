"""A model's capture is safe from the garbage collector, and from other threads."""

import contextlib
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from fastattn.rwkv._capture import capturing
from graphs import capture


class Cycle:
    def __init__(self, content=None):
        self.itself, self.content = self, content


def make_much_garbage():
    """Enough for the collector to run, on its youngest two generations."""
    for _ in range(100 * gc.get_threshold()[0]):
        Cycle()


@pytest.fixture
def without_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "graph", lambda *args, **options: contextlib.nullcontext())


def test_garbage_outlives_the_capture(without_a_gpu):
    with capturing(None):
        garbage = weakref.ref(Cycle())
        make_much_garbage()
        assert garbage() is not None
    assert gc.isenabled()


@pytest.mark.parametrize("enabled", [False, True])
def test_a_failure_leaves_the_collector_as_it_was(without_a_gpu, enabled, request):
    request.addfinalizer(gc.enable)
    if not enabled:
        gc.disable()
    with pytest.raises(KeyError), capturing(None):
        raise KeyError
    assert gc.isenabled() == enabled


def drop_a_graph(graphs):
    Cycle(graphs.pop())
    make_much_garbage()


def allocate_in_another_thread(graphs):
    def allocate():
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.empty(1 << 24, device="cuda")

    with ThreadPoolExecutor() as pool:
        pool.submit(allocate).result()


@pytest.mark.gpu
@pytest.mark.parametrize("disturb", [drop_a_graph, allocate_in_another_thread])
def test_what_ends_a_plain_capture(disturb):
    x = torch.ones(4, device="cuda")
    earlier, graph = [capture(lambda: x + 1)], torch.cuda.CUDAGraph()
    with capturing(graph):
        disturb(earlier)
        y = x + 2
    graph.replay()
    assert y.tolist() == [3] * 4

"""A model's capture is safe from the garbage collector. PyTorch's own part is replaced here."""

import contextlib
import gc
import weakref

import pytest
import torch

from fastattn.rwkv._capture import capturing


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture(autouse=True)
def without_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "graph", lambda *args, **options: contextlib.nullcontext())


def test_garbage_outlives_the_capture():
    with capturing(None):
        garbage = weakref.ref(Cycle())
        for _ in range(100 * gc.get_threshold()[0]):
            Cycle()
        assert garbage() is not None
    assert gc.isenabled()


@pytest.mark.parametrize("enabled", [False, True])
def test_a_failure_leaves_the_collector_as_it_was(enabled, request):
    request.addfinalizer(gc.enable)
    if not enabled:
        gc.disable()
    with pytest.raises(KeyError), capturing(None):
        raise KeyError
    assert gc.isenabled() == enabled

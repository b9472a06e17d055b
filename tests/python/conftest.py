import importlib.util
import os

import pytest
import torch

import fastattn

# JAX would otherwise take most of the card, which the tests share.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
# A recent JAX needs Python 3.11.
collect_ignore_glob = [] if importlib.util.find_spec("jax") else ["test_jax*.py"]


def require_gpu():
    try:
        if not torch.cuda.is_available():
            raise fastattn.Error("PyTorch finds no GPU")
        probe = torch.empty(1, 1, 1, 8, device="cuda")
        fastattn.attention_kernel(probe, probe, probe)
    except fastattn.Error as error:
        if os.environ.get("FASTATTN_REQUIRE_GPU") == "1":
            pytest.fail(f"FASTATTN_REQUIRE_GPU is set, but: {error}")
        pytest.skip(str(error))


@pytest.fixture(autouse=True)
def isolate(request):
    """Seeds each test, and keeps a GPU fault from passing to the next."""
    on_gpu = request.node.get_closest_marker("gpu") is not None
    if on_gpu:
        require_gpu()
    torch.manual_seed(0)
    yield
    if on_gpu:
        fastattn.synchronize()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(
    params=[
        "cpu",
        *(pytest.param(name, marks=pytest.mark.gpu) for name in ("general", "sm80", "sm90")),
    ]
)
def backend_device(request):
    """A device, with the test run under each cap on its backend."""
    with fastattn.max_backend(None if request.param == "cpu" else request.param):
        yield "cpu" if request.param == "cpu" else "cuda"


@pytest.fixture(scope="session")
def transformers():
    """The package, with our attention registered. It takes seconds to import."""
    import transformers

    import fastattn.transformers

    fastattn.transformers.register()
    return transformers

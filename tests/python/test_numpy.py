"""NumPy arrays, and the package without PyTorch."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import fastattn
import reference


def normal(*shape, dtype=np.float32):
    return reference.normal(*shape).numpy().astype(dtype)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_forward_and_backward(dtype):
    q, k, v, dout = (normal(50, heads, 24, dtype=dtype) for heads in (4, 2, 2, 4))
    offsets = np.array([0, 17, 50])
    arrays = {
        "cu_seqlens_q": offsets,
        "cu_seqlens_k": offsets,
        "key_mask": np.arange(50) % 5,
        "bias": normal(2, 1, 33, 33),
        "seed": np.array(11),
    }
    numbers = {"causal": True, "dropout_p": 0.2, "offset": np.int64(3)}
    out, lse = fastattn.attention(q, k, v, return_lse=True, **arrays, **numbers)
    dq, dk, dv = fastattn.attention_backward(dout, q, k, v, out, lse, **arrays, **numbers)
    assert [x.dtype for x in (out, dq, dk, dv, lse)] == [dtype] * 4 + [np.float32]

    def tensors(named):
        return {name: torch.from_numpy(array) for name, array in named.items()}

    results = tensors({"out": out, "lse": lse, "dq": dq, "dk": dk, "dv": dv})
    reference.assert_accurate(
        results, *map(torch.from_numpy, (q, k, v, dout)), tensors(arrays) | numbers
    )


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:, ::-1],
        lambda x: x[:, ::2, :, 1::3],
        lambda x: x.astype(">f4"),
        lambda x: np.broadcast_to(x[:1], x.shape),
        np.asfortranarray,
        unaligned,
    ],
)
def test_any_view(view):
    qkv = [view(normal(2, 10, 2, 12)) for _ in range(3)]
    expected = fastattn.attention(*(np.array(x, np.float32, order="C") for x in qkv))
    np.testing.assert_array_equal(fastattn.attention(*qkv), expected)


def test_int64_lengths_do_not_wrap():
    q = normal(1, 4, 1, 8)
    with pytest.raises(fastattn.Error, match="is 2147483647"):
        fastattn.attention(q, q, q, seqlens_k=np.array([2**32 + 2]))


def test_seed_comes_from_the_global_generator():
    q = normal(1, 32, 2, 8)
    np.random.seed(5)
    first, second = (fastattn.attention(q, q, q, dropout_p=0.5) for _ in range(2))
    np.random.seed(5)
    assert np.array_equal(first, fastattn.attention(q, q, q, dropout_p=0.5))
    assert not np.array_equal(first, second)


def test_cap_leaves_the_cpu_alone():
    q = normal(1, 4, 1, 8)
    with fastattn.max_backend("sm80"):
        assert fastattn.attention_kernel(q, q, q, backward=True).startswith("cpu")


def run_alone(**environment):
    script = (
        "import sys, types, numpy, fastattn; q = numpy.ones((1, 2, 1, 4), 'f');"
        "bare = types.SimpleNamespace(__dlpack__=q.__dlpack__, __dlpack_device__=lambda: (1, 0));"
        "fastattn.softmax(bare); fastattn.synchronize();"
        "print(fastattn.attention(q, q, q).sum(), {'torch', 'cupy', 'jax'} & set(sys.modules))"
    )
    return subprocess.run(
        [sys.executable, "-c", script], env=os.environ | environment, capture_output=True, text=True
    )


def test_no_framework_is_imported():
    assert run_alone().stdout == "8.0 set()\n"


@pytest.mark.parametrize(
    ("path", "message"), [("/absent.so", "cannot load /absent.so"), ("libm.so.6", "is not libfast")]
)
def test_wrong_library_is_explained(path, message):
    last_line = run_alone(FASTATTN_LIBRARY=path).stderr.splitlines()[-1]
    assert last_line.startswith("fastattn.Error: ")
    assert message in last_line

"""CuPy arrays, and those of a library that offers nothing but DLPack."""

import gc
import weakref

import numpy as np
import pytest
import torch

import fastattn
from fastattn import rwkv
from functions import CASES
from reference import normal


class Foreign:
    """The array of a library that the package has never heard of."""

    def __init__(self, tensor):
        self._tensor, self.shape, self.ndim = tensor.detach(), tuple(tensor.shape), tensor.ndim

    @classmethod
    def from_dlpack(cls, array):
        return cls(torch.from_dlpack(array))

    def __dlpack__(self, **options):
        return self._tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._tensor.__dlpack_device__()

    def __abs__(self):
        return type(self)(abs(self._tensor))

    def __neg__(self):
        return type(self)(-self._tensor)

    def __truediv__(self, number):
        return type(self)(self._tensor / number)


class Immutable(Foreign):
    """As JAX's: its capsules predate DLPack's read-only flag."""

    def __dlpack__(self, stream=None):
        return super().__dlpack__(stream=stream)


def assert_same(results, expected, kind):
    for result, tensor in zip(results, expected, strict=True):
        assert type(result) is kind
        torch.testing.assert_close(torch.from_dlpack(result), tensor.detach())


@pytest.mark.parametrize("name", CASES)
def test_every_function_through_dlpack(device, name):
    arguments = CASES[name].arguments(device)
    assert_same(CASES[name](*map(Foreign, arguments)), CASES[name](*arguments), Foreign)


@pytest.mark.parametrize("kind", [Foreign, Immutable])
def test_strided_bfloat16_forward_and_backward(device, kind):
    def both(wrap):
        q, k, v, dout = map(wrap, tensors)
        options = {"dropout_p": 0.2, "seed": wrap(torch.tensor(3, device=device))}
        out, lse = fastattn.attention(q, k, v, return_lse=True, **options)
        gradients = fastattn.attention_backward(
            dout, q, k, v, out, lse, deterministic=True, **options
        )
        return out, lse, *gradients

    tensors = normal(4, 2, 2, 20, 65, dtype=torch.bfloat16, device=device)[..., 1:].transpose(2, 3)
    assert_same(both(kind), both(lambda x: x), kind)


def test_sizes_are_read_from_the_device(device):
    q, table = normal(5, 2, 8, device=device), torch.tensor([0, 2, 5], device=device)
    expected = fastattn.attention_scores(q, q, cu_seqlens_q=table, cu_seqlens_k=table)
    q, table = Foreign(q), Foreign(table)
    actual = fastattn.attention_scores(q, q, cu_seqlens_q=table, cu_seqlens_k=table)
    assert_same([actual], [expected], Foreign)


def test_only_a_mutable_array_is_written():
    x = normal(3, 5)
    before = x.clone()
    with pytest.raises(fastattn.ArgumentError, match="out is immutable"):
        fastattn.softmax(Immutable(x), out=Immutable(x))
    with pytest.raises(fastattn.ArgumentError, match="out is immutable"):
        rwkv.gemm(Immutable(x), Immutable(torch.eye(5)), out=Immutable(x))
    assert torch.equal(x, before)
    out = Foreign(x)
    assert fastattn.softmax(out, out=out) is out
    torch.testing.assert_close(x, before.softmax(-1))


def test_memory_is_shared_and_released():
    class Bare:
        """Has no from_dlpack, so results are the package's own DLPack arrays."""

        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    x = np.zeros((2, 4), np.float32)
    result = fastattn.softmax(Bare(x))
    argument, memory = weakref.ref(x), weakref.ref(result.owner)
    first, second = np.from_dlpack(result), torch.from_dlpack(result)
    assert first.ctypes.data == second.data_ptr()
    del x, result, second
    gc.collect()
    assert argument() is None and memory() is not None
    assert (first == 0.25).all()
    del first
    assert memory() is None


def test_bad_dlpack_arguments():
    class Elsewhere(Foreign):
        def __dlpack_device__(self):
            return 10, 0

    q = normal(1, 4, 1, 8)
    for k, message in (
        (Elsewhere(q), "k is on DLPack device 10"),
        (Foreign(q.to(torch.complex64)), "k cannot be read through DLPack .*type code 5"),
        ([1.0], "k is of type list, but must be a DLPack array"),
    ):
        with pytest.raises(fastattn.ArgumentError, match=message):
            fastattn.attention(Foreign(q), k, Foreign(q))
    with pytest.raises(fastattn.ArgumentError, match="quantize needs a NumPy array"):
        rwkv.quantize(Foreign(q[0, :, 0]))


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def as_cupy(cupy, tensor):
    # CuPy compiles a kernel for each conversion, which int32 indices avoid.
    return cupy.asarray(
        (tensor if tensor.is_floating_point() else tensor.int()).detach().cpu().numpy()
    )


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["attention", "blocksparse_attention", "rnnt_joint_loss"])
def test_cupy(cupy, name):
    arguments = CASES[name].arguments("cuda")
    results = CASES[name](*(as_cupy(cupy, x) for x in arguments))
    assert_same(results, CASES[name](*arguments), cupy.ndarray)


@pytest.mark.gpu
def test_cupy_converts_and_draws_from_its_generator(cupy):
    q, lengths = normal(2, 40, 2, 64, dtype=torch.float16, device="cuda"), np.array([40, 7])
    flipped, on_device = q.flip(1), torch.from_numpy(lengths).cuda()
    expected = fastattn.attention(flipped, flipped, flipped, seqlens_k=on_device)
    q = as_cupy(cupy, q)[:, ::-1]
    out = fastattn.attention(q, q, q, seqlens_k=cupy.asarray(lengths))
    assert_same([out], [expected], cupy.ndarray)
    runs = []
    for seed in (1, 2, 1):
        cupy.random.seed(seed)
        runs.append(fastattn.attention(out, out, out, dropout_p=0.5).get())
    assert np.array_equal(runs[0], runs[2]) and not np.array_equal(runs[0], runs[1])


@pytest.mark.gpu
def test_cupy_runs_on_its_own_stream(cupy):
    source = normal(2, 100, 2, 64, dtype=torch.float16, device="cuda")
    expected, q = fastattn.attention(source, source, source), torch.zeros_like(source)
    shared = cupy.from_dlpack(q)
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        fastattn.attention(shared, shared, shared)  # the first call may wait for the device
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(200_000_000)
            q.copy_(source)
        out = fastattn.attention(shared, shared, shared)
        assert not stream.done
        stream.synchronize()
    assert_same([out], [expected], cupy.ndarray)

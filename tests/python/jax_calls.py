"""Makes one call in both PyTorch and JAX, and compares the results and the gradients."""

import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from reference import assert_near, normal


def device_of(tensor):
    try:
        return jax.devices(tensor.device.type)[0]
    except RuntimeError as error:
        if os.environ.get("FASTATTN_REQUIRE_GPU") == "1":
            raise
        pytest.skip(f"JAX has no GPU: {error}")


def to_jax(tensor):
    """A copy on the same kind of device."""
    host = tensor.detach().cpu()
    if host.dtype == torch.bfloat16:
        return jax.device_put(host.float().numpy().astype(jnp.bfloat16), device_of(tensor))
    return jax.device_put(host.numpy().copy(), device_of(tensor))


def to_torch(array):
    if array.dtype == jnp.bfloat16:
        return torch.tensor(np.asarray(array).astype(np.float32)).bfloat16()
    return torch.tensor(np.asarray(array))


def assert_same(arrays, tensors):
    for array, tensor in zip(arrays, tensors, strict=True):
        actual = to_torch(array)
        assert (actual.shape, actual.dtype) == (tensor.shape, tensor.dtype)
        assert array.devices() == {device_of(tensor)}
        finite = tensor.cpu().isfinite()
        assert torch.equal(actual[~finite], tensor.cpu()[~finite])
        assert_near(actual[finite], tensor.cpu()[finite])


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def pulled_back(function, count, arrays, cotangents):
    """The results, and the gradients of the first `count` arrays."""
    results, pull = jax.vjp(lambda *x: as_tuple(function(*x, *arrays[count:])), *arrays[:count])
    return (*results, *pull(cotangents))


def torch_results(function, tensors):
    """The results and the gradients, and the random cotangents that gave those."""
    results = as_tuple(function(*tensors))
    cotangents = tuple(normal(*x.shape, dtype=x.dtype, device=x.device) for x in results)
    gradients = torch.autograd.grad(results, [x for x in tensors if x.requires_grad], cotangents)
    return (*results, *gradients), cotangents


def compare(in_jax, in_torch, tensors):
    """Under jit. The tensors that require a gradient come first."""
    expected, cotangents = torch_results(in_torch, tensors)
    count = sum(x.requires_grad for x in tensors)
    compiled = jax.jit(lambda *given: pulled_back(in_jax, count, *given))
    assert_same(compiled([*map(to_jax, tensors)], tuple(map(to_jax, cotangents))), expected)

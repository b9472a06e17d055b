"""Runs one of the package's public functions under jit, with the adapter for JAX's tracers."""

import functools
import numbers
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._arrays import TRACING, Array
from .._arrays.base import INT32_RANGE
from .._ops.arguments import integer
from .._runtime.errors import ArgumentError
from .._runtime.handles import backend_cap
from ._gradients import Differentiating
from ._staging import WORD_IMPL

_IN_PLACE = ("out", "state_out", "slots", "inplace")
_ARRAYS = (jax.Array, np.ndarray)


def _word(name: str, value: Any) -> Array:
    """A seed's or an offset's 64 bits. As an array, a new value compiles nothing anew."""
    if isinstance(value, np.ndarray) and value.size == 1 and value.dtype.kind in "iu":
        value = value.item()
    if isinstance(value, numbers.Integral):
        bits = integer(name, value, high=2**64 - 1) % 2**64
        halves = np.array([bits % 2**32, bits >> 32], np.uint32)
    elif (
        isinstance(value, _ARRAYS) and value.size == 1 and jnp.issubdtype(value.dtype, jnp.integer)
    ):
        whole = value.reshape(())
        whole = whole if whole.dtype.itemsize >= 4 else whole.astype(jnp.int32)
        halves = jnp.stack([whole, whole >> 16 >> 16]).astype(jnp.uint32)
    elif isinstance(value, _ARRAYS) and (
        value.shape == ()
        if jnp.issubdtype(value.dtype, jax.dtypes.prng_key)
        else (value.shape, value.dtype) == ((2,), np.uint32)
    ):
        halves = jax.random.bits(value, (2,), jnp.uint32)
    else:
        raise ArgumentError(f"{name} is {value!r}, but must be one integer or one random key")
    return jax.random.wrap_key_data(halves, impl=WORD_IMPL)


def _operand(array: Array) -> Array:
    """int64 saturates where JAX would wrap it, so that a value out of range stays so."""
    wide = isinstance(array, np.ndarray) and array.dtype == np.int64
    return array.clip(*INT32_RANGE) if wide else array


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3), inline=True)
def _run(
    function: Callable[..., Any], backend: int, tree: Any, values: tuple[Any, ...], *arrays: Array
) -> Any:
    remaining = iter(arrays)
    leaves = [jnp.asarray(next(remaining)) if x is None else x[1] for x in values]
    arguments, options = tree.unflatten(leaves)
    token = TRACING.set(Differentiating(backend))
    try:
        return function(*arguments, **options)
    finally:
        TRACING.reset(token)


def traced(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """function(*arguments, **options), where all but the arrays is static."""
    for name in _IN_PLACE:
        if options.get(name) is not None and options[name] is not False:
            raise ArgumentError(f"{name} is given, but JAX's arrays cannot be written in place")
    for name in ("seed", "offset"):
        if options.get(name) is not None:
            options[name] = _word(name, options[name])
    if isinstance(options.get("durations"), np.ndarray):
        options["durations"] = options["durations"].tolist()
    leaves, tree = jax.tree.flatten((arguments, options))
    for leaf in leaves:
        if not isinstance(leaf, (*_ARRAYS, np.generic)) and hasattr(leaf, "__dlpack__"):
            raise ArgumentError(
                f"an argument is of type {type(leaf).__name__}, but must be a JAX or NumPy array"
            )
    # With their types, since 1, 1.0 and True are equal but not all valid for the same option.
    values = tuple(None if isinstance(x, _ARRAYS) else (type(x), x) for x in leaves)
    arrays = [_operand(x) for x in leaves if isinstance(x, _ARRAYS)]
    return _run(function, backend_cap(), tree, values, *arrays)

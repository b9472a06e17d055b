"""ChatRWKV's CUDA operations for RWKV-4. None records a gradient, and scratch is left alone."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .. import rwkv
from .._errors import ArgumentError

# Each operation, with the arguments that it writes.
_OPERATIONS: dict[Callable[..., Any], tuple[str, ...]] = {}


def _operation(*written: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def declare(function: Callable[..., Any]) -> Callable[..., Any]:
        operation = torch.no_grad()(function)
        _OPERATIONS[operation] = written
        return operation

    return declare


def _shaped(name: str, tensor: Tensor, *shape: int) -> Tensor:
    """A view with this shape, from which the tensor's may differ only by axes of extent 1."""
    if not isinstance(tensor, Tensor):
        raise ArgumentError(f"{name} is of type {type(tensor).__name__}, but must be a tensor")
    if list(tensor.squeeze().shape) != [extent for extent in shape if extent != 1]:
        raise ArgumentError(f"{name} has shape {list(tensor.shape)}, but must be {list(shape)}")
    return tensor.view(shape)


def _matrix(N: int, M: int, w: Tensor, *scales: Tensor) -> rwkv.Matrix:
    vectors = map(_shaped, ("mx", "rx", "my", "ry"), scales, (M, M, N, N))
    return rwkv.Matrix(_shaped("w", w, N, M), *vectors)


def _batched(*tensors: Tensor) -> list[Tensor]:
    return [tensor[None] for tensor in tensors]


def _block(
    block: Callable[..., Any], rank: int, x: Tensor, out: Tensor, *arguments: Any, **keywords: Any
) -> Tensor:
    """Runs a block on a batch of one, and returns z."""
    if x.ndim != rank:
        raise ArgumentError(f"x has rank {x.ndim}, but must be {'[C]' if rank == 1 else '[T, C]'}")
    z = x.new_empty(x.shape)
    block(x[None], *arguments, out=out[None], z=z[None], **keywords)
    return z


# The signatures are long, and are laid out to be compared with ChatRWKV's.
# fmt: off
@_operation("y", "aa", "bb", "pp")
def wkv_forward(
    B: int, T: int, C: int, w: Tensor, u: Tensor, k: Tensor, v: Tensor, y: Tensor,
    aa: Tensor, bb: Tensor, pp: Tensor,
) -> None:
    """Writes y, and updates the state in place. With B = 1 the batch axis is optional."""
    k, v, y = _shaped("k", k, B, T, C), _shaped("v", v, B, T, C), _shaped("y", y, B, T, C)
    state = _shaped("aa", aa, B, C), _shaped("bb", bb, B, C), _shaped("pp", pp, B, C)
    rwkv.wkv(w, u, k, v, state, state_out=state, out=y)


@_operation("y")
def mm8_seq(
    B: int, N: int, M: int, x: Tensor, w: Tensor, mx: Tensor, rx: Tensor, my: Tensor, ry: Tensor,
    y: Tensor,
) -> None:
    """Overwrites y."""
    rwkv.mm8(_shaped("x", x, B, N), _matrix(N, M, w, mx, rx, my, ry), out=_shaped("y", y, B, M))


@_operation("y")
def mm8_one(
    N: int, M: int, x: Tensor, w: Tensor, mx: Tensor, rx: Tensor, my: Tensor, ry: Tensor, y: Tensor
) -> None:
    """Adds to y."""
    matrix = _matrix(N, M, w, mx, rx, my, ry)
    rwkv.mm8(_shaped("x", x, N), matrix, out=_shaped("y", y, M), accumulate=True)


@_operation("c")
def gemm_fp16_cublas(a: Tensor, b: Tensor, c: Tensor) -> None:
    """c = a @ b. For one row, c may be [N] although a is [1, K]."""
    rwkv.gemm(a, b, out=c[None] if (a.ndim, c.ndim) == (2, 1) else c)


@_operation("x_plus_out", "t1", "t2", "p")
def att_one(
    x: Tensor, ln_w: Tensor, ln_b: Tensor, sx: Tensor, k_mix: Tensor, v_mix: Tensor, r_mix: Tensor,
    kw: Tensor, kx: Tensor, vw: Tensor, vx: Tensor, rw: Tensor, rx: Tensor, ow: Tensor,
    t_first: Tensor, k: Tensor, pp: Tensor, ww: Tensor, aa: Tensor, bb: Tensor, t_decay: Tensor,
    v: Tensor, r: Tensor, x_plus_out: Tensor, t1: Tensor, t2: Tensor, p: Tensor,
) -> Tensor:
    """Returns LayerNorm(x), and writes the new aa, bb and pp to t1, t2 and p."""
    weights = rwkv.AttWeights(ln_w, ln_b, k_mix, v_mix, r_mix, kw, vw, rw, ow, t_decay, t_first)
    before, after = _batched(sx, aa, bb, pp), [None, *_batched(t1, t2, p)]
    return _block(rwkv.att, 1, x, x_plus_out, weights, before, state_out=after)


@_operation("pp", "aa", "bb", "x_plus_out")
def att_seq(
    x: Tensor, sx: Tensor, ln_w: Tensor, ln_b: Tensor, k_mix: Tensor, v_mix: Tensor, r_mix: Tensor,
    kw: Tensor, vw: Tensor, rw: Tensor, ow: Tensor, t_first: Tensor, pp: Tensor, aa: Tensor,
    bb: Tensor, t_decay: Tensor, buf: Tensor, x_plus_out: Tensor,
) -> Tensor:
    """Returns LayerNorm(x), and updates aa, bb and pp in place."""
    weights = rwkv.AttWeights(ln_w, ln_b, k_mix, v_mix, r_mix, kw, vw, rw, ow, t_decay, t_first)
    before = _batched(sx, aa, bb, pp)
    return _block(rwkv.att, 2, x, x_plus_out, weights, before, state_out=[None, *before[1:]])


@_operation("x_plus_out")
def ffn_one(
    x: Tensor, sx: Tensor, ln_w: Tensor, ln_b: Tensor, k_mix: Tensor, r_mix: Tensor,
    kw: Tensor, vw: Tensor, rw: Tensor, buf: Tensor, x_plus_out: Tensor,
) -> Tensor:
    """Returns LayerNorm(x)."""
    weights = rwkv.FfnWeights(ln_w, ln_b, k_mix, r_mix, kw, vw, rw)
    return _block(rwkv.ffn, 1, x, x_plus_out, weights, sx[None])


@_operation("x_plus_out")
def ffn_seq(
    x: Tensor, sx: Tensor, ln_w: Tensor, ln_b: Tensor, k_mix: Tensor, r_mix: Tensor,
    kw: Tensor, vw: Tensor, rw: Tensor, buf: Tensor, x_plus_out: Tensor,
) -> Tensor:
    """Returns LayerNorm(x)."""
    weights = rwkv.FfnWeights(ln_w, ln_b, k_mix, r_mix, kw, vw, rw)
    return _block(rwkv.ffn, 2, x, x_plus_out, weights, sx[None])
# fmt: on


@functools.cache
def _library() -> torch.library.Library:
    """Cached, also because the operations last only as long as this object."""
    library = torch.library.Library("rwkv", "FRAGMENT")
    for operation, written in _OPERATIONS.items():
        name = operation.__name__
        library.define(torch.library.infer_schema(operation, mutates_args=written, op_name=name))
        library.impl(name, operation, "CompositeExplicitAutograd")
    return library


def register() -> None:
    """Makes the operations `torch.ops.rwkv.*`. A second call does nothing."""
    _library()

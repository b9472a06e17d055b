"""ChatRWKV's CUDA operations. None records a gradient, and scratch is left alone."""

import functools
import importlib
import os
import sys
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from .. import rwkv, wkv6, wkv7
from .._runtime.errors import ArgumentError, Error

# Each operation of RWKV-4, with the arguments that it writes.
_OPERATIONS: dict[Callable[..., Any], tuple[str, ...]] = {}


# The names that an extension of RWKV-5, 6 or 7 has for its one kernel.
_TYPED_NAMES = ("forward_fp16", "forward_bf16", "forward_fp32")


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


def _heads(B: int, T: int, C: int, H: int, **streams: Tensor) -> list[Tensor]:
    if H < 1 or C % H:
        raise ArgumentError(f"H is {H}, but must divide C, which is {C}")
    return [_shaped(name, x, B, T, C).unflatten(2, (H, C // H)) for name, x in streams.items()]


def _recur(recurrence: Callable[..., Any], state: Tensor, y: Tensor, *streams: Tensor) -> None:
    batch, _, heads, size = y.shape
    state = _shaped("state", state, batch, heads, size, size)
    y.copy_(recurrence(*streams, state, state_out=state)[0])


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


@torch.no_grad()
def rwkv6_forward(
    B: int, T: int, C: int, H: int, state: Tensor, r: Tensor, k: Tensor, v: Tensor, w: Tensor,
    u: Tensor, y: Tensor,
) -> None:
    """Writes y, and updates the state in place. w is the factor of decay, [C] for RWKV-5."""
    r, k, v, y = _heads(B, T, C, H, r=r, k=k, v=v, y=y)
    u = _shaped("u", u.flatten(), C).view(H, -1)
    w = w.reshape(u.shape) if w.numel() == C else _shaped("w", w.flatten(), B * T * C).view_as(y)
    _recur(wkv6, state, y, r, k, v, w.float().log(), u)


@torch.no_grad()
def wkv7s_forward(
    B: int, T: int, C: int, H: int, state: Tensor, r: Tensor, w: Tensor, k: Tensor, v: Tensor,
    a: Tensor, b: Tensor, y: Tensor,
) -> None:
    """Writes y, and updates the state in place. The factor of decay is exp(-exp(w))."""
    r, w, k, v, a, b, y = _heads(B, T, C, H, r=r, w=w, k=k, v=v, a=a, b=b, y=y)
    _recur(wkv7, state, y, r, k, v, -w.float().exp(), a, b)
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
    """Makes RWKV-4's operations `torch.ops.rwkv.*`. A second call does nothing."""
    _library()


@functools.cache
def _wkv7s_library() -> torch.library.Library:
    library = torch.library.Library("wkv7s", "FRAGMENT")
    for name in _TYPED_NAMES:
        schema = torch.library.infer_schema(
            wkv7s_forward, mutates_args=("state", "y"), op_name=name
        )
        library.define(schema)
        library.impl(name, wkv7s_forward, "CompositeExplicitAutograd")
    return library


def _load_extension(name: str, **build_options: Any) -> SimpleNamespace | None:
    """What the package gets in place of compiling an extension."""
    if name in ("rwkv5", "rwkv6"):
        return SimpleNamespace(**dict.fromkeys(_TYPED_NAMES, rwkv6_forward))
    if name not in ("wkv_cuda", "wkv7s"):
        raise Error(f"the rwkv package asks for the extension {name}, which is not offered")
    (_library if name == "wkv_cuda" else _wkv7s_library)()
    return None


def _serve_cpu(model: type, name: str) -> None:
    """The package calls its extension only on a GPU, but this library runs on the CPU too."""
    plain = getattr(model, name, None)  # a scripted method is not an attribute of its class

    def method(self: Any, x: Tensor, *arguments: Any) -> Any:
        if x.is_cpu:
            return getattr(self, f"cuda_{name}")(x, *arguments)
        return plain(self, x, *arguments) if plain else self.__getattr__(name)(x, *arguments)

    setattr(model, name, method)


def import_package() -> ModuleType:
    """Imports `rwkv.model` with this library as its CUDA extensions, so that nothing is compiled.

    It sets RWKV_CUDA_ON to 1. Set the package's other environment variables first.
    """
    if (module := sys.modules.get("rwkv.model")) is not None:
        if getattr(module, "load", None) is not _load_extension:
            raise Error(
                "rwkv.model has chosen its kernels: call import_package before importing it"
            )
        return module
    os.environ["RWKV_CUDA_ON"] = "1"  # read on each call, too
    # The module keeps the name `load` that it imports, for the extensions that a model asks for.
    with mock.patch("torch.utils.cpp_extension.load", _load_extension):
        module = importlib.import_module("rwkv.model")
    if hasattr(module.RWKV, "RUN_RWKV_5"):  # RWKV-7's class calls its extension on any device
        for name in ("att_seq", "att_seq_v5_2", "att_seq_v6_0"):
            _serve_cpu(module.RWKV, name)
    return module

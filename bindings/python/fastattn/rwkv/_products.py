"""Quantising weights, and multiplying by them."""

from .._arrays import Array, eager
from .._ops.arguments import require_rank
from .._runtime import abi
from .._runtime.errors import ArgumentError
from ._call import Call, Matrix

_ROW_ALIGNMENT = 16  # bytes, as the tuned kernels need


@eager
def quantize(weight: Array) -> Matrix:
    """Floating weights [in, out] as uint8 with float32 scales. The same axis is contiguous."""
    call = Call("weight", weight)
    call.arrays.require_operators("quantize")
    require_rank("weight", weight, [2], "[in, out]")
    arrays, (inputs, outputs) = call.arrays, weight.shape
    transposed = arrays.is_transposed(weight)
    rows, columns = (outputs, inputs) if transposed else (inputs, outputs)
    codes = arrays.empty((rows, columns + -columns % _ROW_ALIGNMENT), abi.DTYPE_UINT8)[:, :columns]
    sizes = outputs, outputs, inputs, inputs
    scales = (arrays.empty((size,), abi.DTYPE_FLOAT32) for size in sizes)
    quantized = Matrix(codes.T if transposed else codes, *scales)
    call.read(weight=weight)
    call.matrix("quantized", quantized, written=True)
    call.run("quantize")
    return quantized


@eager
def mm8(x: Array, matrix: Matrix, *, out: Array | None = None, accumulate: bool = False) -> Array:
    """x @ matrix for x [N] or [B, N], the same bit for bit on every run.

    The result goes to `out` if given, which may be float32. `accumulate` adds it to `out`.
    """
    call = Call("x", x)
    require_rank("x", x, [1, 2], "[N] or [B, N]")
    if accumulate and out is None:
        raise ArgumentError("out is None, but accumulate needs something to add to")
    call.read(x=call.arrays.rows("x", x))
    _, outputs = call.matrix("matrix", matrix)
    y = call.result("y", out, (*x.shape[:-1], outputs))
    call.run("mm8_one" if x.ndim == 1 else "mm8_seq", accumulate=bool(accumulate))
    return y


@eager
def gemm(a: Array, b: Array, *, out: Array | None = None) -> Array:
    """a @ b, summed in float32. The result goes to `out` if given, which may be float32.

    a is [K], [M, K] or [batch, M, K]. b is [K, N], or with a batch also [batch, K, N].
    """
    call = Call("a", a)
    call.read(a=a, b=call.arrays.accept("b", b))
    require_rank("a", a, [1, 2, 3], "[K], [M, K] or [batch, M, K]")
    require_rank("b", b, [2, 3], "[K, N] or [batch, K, N]")
    c = call.result("c", out, (*a.shape[:-1], b.shape[-1]))
    call.run("gemm")
    return c

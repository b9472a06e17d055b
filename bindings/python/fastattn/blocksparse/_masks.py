"""Bit masks: [1 or H, s, Z] words, where bit j of word [h, i, z] shows element (z, i, j)."""

from .._arrays import NUMPY, Array, Arrays, Context, arrays_of, eager
from .._arrays.numpy_arrays import NumpyArrays
from .._ops.arguments import integer
from .._runtime import abi
from .._runtime.errors import ArgumentError
from .._runtime.handles import context_for
from ._layout import Layout, require_layout, run

# A word's type by block size: for NumPy and CuPy, and for the others. PyTorch's wide unsigned types
# have few operators.
_WORDS = {
    8: (abi.DTYPE_UINT8, abi.DTYPE_UINT8),
    16: (abi.DTYPE_UINT16, abi.DTYPE_INT16),
    32: (abi.DTYPE_UINT32, abi.DTYPE_INT32),
    64: (abi.DTYPE_UINT64, abi.DTYPE_INT64),
}


def _word_type(arrays: Arrays, block_size: int) -> int:
    if block_size not in _WORDS:
        raise ArgumentError(f"the block size is {block_size}, but a bit mask needs 8, 16, 32 or 64")
    return _WORDS[block_size][not isinstance(arrays, NumpyArrays)]


@eager
def pack_mask(visible: Array) -> Array:
    """The bit mask [heads, s, Z] of booleans or integers [heads, Z, s, s], non-zero for visible.

    `heads` is 1 or H. The result has visible's kind and device.
    """
    arrays = arrays_of("visible", visible)
    arrays.require_operators("pack_mask")
    shape = visible.shape
    if len(shape) != 4 or shape[2] != shape[3]:
        raise ArgumentError(f"visible has shape {list(shape)}, but must be [heads, Z, s, s]")
    heads, blocks, size, _ = shape
    word_type, flags = _word_type(arrays, size), arrays.mask("visible", visible)
    assert flags is not None
    if arrays.dtype(flags) not in (abi.DTYPE_BOOL, abi.DTYPE_UINT8):
        raise ArgumentError(f"visible has type {visible.dtype}, but must be booleans or integers")
    bits = arrays.cast(flags != 0, abi.DTYPE_UINT8).swapaxes(1, 2)
    # Every supported host and device is little-endian.
    octets = arrays.empty((heads, size, blocks, size // 8), abi.DTYPE_UINT8)
    octets[...] = sum(bits[..., bit::8] << bit for bit in range(8))
    return arrays.reinterpret(octets, word_type)[..., 0]


def prefix_forward(context: Context, layout: Layout, mask: Array | None, prefix: int) -> Array:
    """A new bit mask, from an accepted one."""
    arrays, heads = context.arrays, layout.heads
    word_type = _word_type(arrays, layout.block_size)
    if mask is not None:
        word_type = arrays.dtype(mask)
        if heads == 1 and mask.ndim == 3:
            heads = len(mask)
    out = arrays.empty((heads, layout.block_size, layout.blocks), word_type)
    args = abi.pack_blocksparse_prefix_mask_args(
        mask=arrays.describe(mask), out=arrays.describe(out), prefix=prefix
    )
    run("prefix_mask", context, layout, args)
    return out


@eager
def prefix_mask(
    layout: Layout, prefix: int, *, mask: Array | None = None, like: Array | None = None
) -> Array:
    """A new bit mask: `mask` AND (key < prefix OR key <= query). A prefix of 0 is causal.

    The result has the kind and the device of `mask`; without one, those of the array `like`; and
    without either it is a NumPy array.
    """
    require_layout(layout)
    if mask is not None:
        arrays = arrays_of("mask", mask)
    else:
        arrays = NUMPY if like is None else arrays_of("like", like)
    mask, prefix = arrays.optional("mask", mask), integer("prefix", prefix)
    return prefix_forward(context_for(arrays), layout, mask, prefix)

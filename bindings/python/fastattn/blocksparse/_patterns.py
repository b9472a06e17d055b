"""The layouts of published models. r and c are a block's row and column.

`shape` counts blocks: n for [n, n], or (nq, nk), or (heads, nq, nk). The result is a NumPy array
of booleans. With `causal`, only blocks with c <= r are present.
"""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._arrays import NUMPY, eager
from .._arrays.base import INT32_RANGE
from .._ops.arguments import integer
from .._runtime import abi
from .._runtime.errors import ArgumentError
from .._runtime.library import check, library

Shape: TypeAlias = int | Sequence[int]
Pattern: TypeAlias = NDArray[np.bool_]


def _int32s(**numbers: Any) -> dict[str, Any]:
    return {name: integer(name, value, *INT32_RANGE) for name, value in numbers.items()}


def _build(
    name: str, shape: Shape, causal: bool, global_blocks: Iterable[int] = (), **fields: Any
) -> Pattern:
    extents = shape if isinstance(shape, Sequence) else (shape, shape)
    if len(extents) not in (2, 3):
        raise ArgumentError(f"shape is {shape!r}, but must be n, (nq, nk) or (heads, nq, nk)")
    result = np.empty([integer("an extent of shape", n, 0, INT32_RANGE[1]) for n in extents], bool)
    if not isinstance(global_blocks, Iterable):
        raise ArgumentError(f"global_blocks is {global_blocks!r}, but must be a list of blocks")
    chosen = np.array([integer("a global block", n, *INT32_RANGE) for n in global_blocks], np.int32)
    if len(chosen):
        fields["global_blocks"] = NUMPY.describe(chosen)
    args = getattr(abi, f"pack_blocksparse_pattern_{name}_args")(
        layout=NUMPY.describe(result if result.ndim == 3 else result[None]),
        causal=bool(causal),
        **fields,
    )
    check(getattr(library(), f"fastattn_blocksparse_pattern_{name}")(args))
    return result


@eager
def local(shape: Shape, *, window: int, causal: bool = False) -> Pattern:
    """Blocks with |r - c| <= window. `shape` is n, (nq, nk) or (heads, nq, nk), in blocks."""
    return _build("local", shape, causal, **_int32s(window=window))


@eager
def strided(shape: Shape, *, window: int, stride: int, causal: bool = False) -> Pattern:
    """`local`, and the blocks whose r - c is a multiple of stride."""
    return _build("strided", shape, causal, **_int32s(window=window, stride=stride))


@eager
def fixed(
    shape: Shape, *, window: int, globals: int = 1, rotate: bool = False, causal: bool = False
) -> Pattern:
    """Blocks with r // window == c // window, and the last `globals` columns of each window.

    With `rotate`, head h's global columns lie h * globals earlier in their window, wrapping round.
    """
    numbers = _int32s(window=window, globals=globals)
    return _build("fixed", shape, causal, rotate=bool(rotate), **numbers)


@eager
def longformer(
    shape: Shape, *, window: int, global_blocks: Iterable[int] = (), causal: bool = False
) -> Pattern:
    """`local`, and the whole rows and columns of `global_blocks`."""
    return _build("longformer", shape, causal, global_blocks, **_int32s(window=window))


@eager
def bigbird(
    shape: Shape,
    *,
    window: int,
    random_blocks: int,
    global_blocks: Iterable[int] = (),
    seed: int = 0,
    causal: bool = False,
) -> Pattern:
    """`longformer`, and `random_blocks` more in each row, drawn from the seed, head and row."""
    numbers = _int32s(window=window, random_blocks=random_blocks)
    seed = integer("seed", seed, high=2**64 - 1) % 2**64
    return _build("bigbird", shape, causal, global_blocks, seed=seed, **numbers)

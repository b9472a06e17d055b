"""flash-linear-attention's batches, states and options in this library's terms."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ... import ArgumentError

# The output, and the final state if it was asked for.
Results: TypeAlias = tuple[Tensor, Tensor | None]


def mismatch(name: str, x: Any, rule: str) -> ArgumentError:
    kind = "is None" if x is None else f"is of type {type(x).__name__}"
    found = f"has shape {list(x.shape)}" if isinstance(x, Tensor) else kind
    return ArgumentError(f"{name} {found}, but must be a tensor {rule}")


def require_tensors(layout: str, **tensors: Any) -> None:
    """For what PyTorch handles before the library has checked it. `layout` names each axis."""
    for name, x in tensors.items():
        if not isinstance(x, Tensor) or x.ndim != layout.count(",") + 1:
            raise mismatch(name, x, layout)


def require_shape(name: str, x: Any, layout: str, shape: Sequence[int]) -> None:
    # Only a refusal makes text of the shape: torch.compile cannot, if that is symbolic.
    if not isinstance(x, Tensor) or tuple(x.shape) != tuple(shape):
        raise mismatch(name, x, f"{layout} = {list(shape)}")


def require_batch(
    q: Tensor, v: Tensor, initial_state: Any, cu_seqlens: Any, value_first: bool = False
) -> None:
    """The library would describe the state with its axes exchanged, as it gets it."""
    count = q.shape[0]
    if cu_seqlens is not None:
        require_tensors("[N + 1]", cu_seqlens=cu_seqlens)
        count = cu_seqlens.shape[0] - 1
    if initial_state is None:
        return
    keys, (heads, values) = q.shape[3], v.shape[2:]
    if value_first:
        require_shape("initial_state", initial_state, "[N, H, V, K]", (count, heads, values, keys))
    else:
        require_shape("initial_state", initial_state, "[N, H, K, V]", (count, heads, keys, values))


def refuse(**options: Any) -> None:
    """Each is an option that this library lacks, and must be off."""
    for name, value in options.items():
        if value is not None and value is not False:
            raise ArgumentError(f"{name} is set, but is not supported")


def refuse_others(keywords: dict[str, Any], *known: str) -> None:
    """The original drops keywords that it does not know. One may be a newer release's option."""
    for name in keywords:
        if name not in (*known, "chunk_size", "head_first"):
            raise ArgumentError(f"the keyword {name} is not supported")
    refuse(head_first=keywords.get("head_first"))


def widened(x: Any, like: Tensor) -> Any:
    """A parameter of the other 16-bit type than the streams' becomes float32."""
    narrow = isinstance(x, Tensor) and x.dtype in (torch.float16, torch.bfloat16)
    return x.float() if narrow and x.dtype != like.dtype else x


def run(
    function: Callable[..., tuple[Tensor, Tensor]],
    streams: Sequence[Tensor | None],
    initial_state: Tensor | None,
    output_final_state: bool,
    cu_seqlens: Tensor | None,
    value_first: bool = False,
) -> Results:
    """After `require_batch`: function(*streams, state=, cu_seqlens=), whose state is [V, K]."""
    if cu_seqlens is not None:
        for x in streams:
            if x is not None and x.shape[0] != 1:
                raise ArgumentError(f"the batch size is {x.shape[0]}, but cu_seqlens needs 1")
        streams = [None if x is None else x.squeeze(0) for x in streams]
    state = initial_state
    if state is not None:
        # One that an earlier call returned is not copied.
        state = (state if value_first else state.mT).float().contiguous()
    y, state = function(*streams, state=state, cu_seqlens=cu_seqlens)
    y = y if cu_seqlens is None else y[None]
    return y, (state if value_first else state.mT) if output_final_state else None

"""RWKV-6 and RWKV-7, whose w is the log-decay. Both forms of each are `wkv6` or `wkv7`."""

import functools
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn.functional import pad

from ... import wkv6, wkv7
from ..._ops.arguments import real
from ._arguments import (
    Results,
    refuse,
    refuse_others,
    require_batch,
    require_shape,
    require_tensors,
    run,
    widened,
)


def _wkv(
    function: Callable[..., tuple[Tensor, Tensor]],
    streams: dict[str, Tensor],
    u: Tensor | None,
    scale: float | None,
    initial_state: Tensor | None,
    output_final_state: bool,
    cu_seqlens: Tensor | None,
) -> Results:
    """Keys and values of different sizes are padded with zeros to the larger."""
    require_tensors("[B, T, H, size]", **streams)
    r, keys, values = streams["r"], streams["r"].shape[3], streams["v"].shape[3]
    for name, x in streams.items():
        require_shape(name, x, "[B, T, H, size]", (*r.shape[:3], values if name == "v" else keys))
    require_batch(r, streams["v"], initial_state, cu_seqlens)
    scale = max(keys, 1) ** -0.5 if scale is None else real("scale", scale)
    streams = streams | {"r": r if scale == 1 else r * scale, "w": widened(streams["w"], r)}
    size = max(keys, values)

    def padded(x: Tensor) -> Tensor:
        return x if x.shape[-1] == size else pad(x, (0, size - x.shape[-1]))

    if u is not None:
        require_shape("u", u, "[H, K]", r.shape[2:])
        function = functools.partial(function, u=padded(widened(u, r)))
    if initial_state is not None and keys != values:
        initial_state = pad(initial_state, (0, size - values, 0, size - keys))
    given = [padded(x) for x in streams.values()]
    y, state = run(function, given, initial_state, output_final_state, cu_seqlens)
    return y[..., :values].contiguous(), None if state is None else state[..., :keys, :values]


def chunk_rwkv6(
    r: Tensor,
    k: Tensor,
    v: Tensor,
    w: Tensor,
    u: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    **kwargs: Any,
) -> Results:
    """`wkv6` with r scaled, by default by 1 / sqrt(K). The state is [N, H, K, V]."""
    refuse_others(kwargs)
    return fused_recurrent_rwkv6(
        r, k, v, w, u, scale, initial_state, output_final_state, cu_seqlens=cu_seqlens
    )


def fused_recurrent_rwkv6(
    r: Tensor,
    k: Tensor,
    v: Tensor,
    w: Tensor,
    u: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    reverse: bool = False,
    cu_seqlens: Tensor | None = None,
) -> Results:
    """As `chunk_rwkv6`."""
    refuse(reverse=reverse)
    require_tensors("[H, K]", u=u)
    streams = {"r": r, "k": k, "v": v, "w": w}
    return _wkv(wkv6, streams, u, scale, initial_state, output_final_state, cu_seqlens)


def chunk_rwkv7(
    r: Tensor,
    w: Tensor,
    k: Tensor,
    v: Tensor,
    a: Tensor,
    b: Tensor,
    scale: float | None = 1.0,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    safe_gate: bool = False,
    chunk_size: int | None = None,
    disable_recompute: bool = False,
    cp_context: Any = None,
    lower_bound: float | None = None,
) -> Results:
    """`wkv7` with r scaled. The state is [N, H, K, V]."""
    refuse(cp_context=cp_context)
    return fused_recurrent_rwkv7(
        r, w, k, v, a, b, scale, initial_state, output_final_state, cu_seqlens
    )


def fused_recurrent_rwkv7(
    r: Tensor,
    w: Tensor,
    k: Tensor,
    v: Tensor,
    a: Tensor,
    b: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = True,
    cu_seqlens: Tensor | None = None,
) -> Results:
    """As `chunk_rwkv7`, but by default it scales by 1 / sqrt(K) and returns the state."""
    streams = {"r": r, "k": k, "v": v, "w": w, "a": a, "b": b}
    return _wkv(wkv7, streams, None, scale, initial_state, output_final_state, cu_seqlens)

"""DeltaNet, Gated DeltaNet and KDA. Both forms of each are `delta_rule`, which picks the kernel."""

import functools
from typing import Any

import torch
from torch import Tensor

from ... import ArgumentError, delta_rule
from ..._ops.arguments import real
from ._arguments import (
    Results,
    mismatch,
    refuse,
    refuse_others,
    require_batch,
    require_tensors,
    run,
    widened,
)

_GATE = ("use_gate_in_kernel", "A_log", "dt_bias")
_OLD_NAME = "transpose_state_layout"  # of state_v_first


def _parameter(name: str, x: Any, shape: torch.Size) -> Tensor:
    if not isinstance(x, Tensor) or x.numel() != shape.numel():
        raise mismatch(name, x, f"of {shape.numel()} elements")
    return x.float().reshape(shape)


def _gate(
    g: Tensor, A_log: Tensor | None, dt_bias: Tensor | None, lower_bound: float | None = None
) -> Tensor:
    """The log-decay that the original computes under use_gate_in_kernel."""
    g, rate = g.float(), torch.ones((), device=g.device)
    if dt_bias is not None:
        g = g + _parameter("dt_bias", dt_bias, g.shape[2:])
    if A_log is not None:
        rate = _parameter("A_log", A_log, g.shape[2:3]).exp()
        rate = rate[:, None] if g.ndim == 4 else rate
    if lower_bound is not None:
        return real("lower_bound", lower_bound) * (rate * g).sigmoid()
    return -rate * torch.nn.functional.softplus(g)


def _head_gate(g: Any, in_kernel: bool, A_log: Tensor | None, dt_bias: Tensor | None) -> Any:
    require_tensors("[B, T, Hv]", g=g)
    if in_kernel and A_log is None:
        raise ArgumentError("A_log is None, but use_gate_in_kernel needs it")
    return _gate(g, A_log, dt_bias) if in_kernel else g


def _strength(beta: Any, v: Tensor, sigmoid: bool = False, doubled: bool = False) -> Any:
    require_tensors("[B, T, Hv, V]", v=v)
    beta = v.new_ones(v.shape[:3]) if beta is None else beta
    require_tensors("[B, T, Hv]", beta=beta)
    if doubled and not sigmoid:
        raise ArgumentError("allow_neg_eigval is set, but needs use_beta_sigmoid_in_kernel")
    return beta.float().sigmoid() * (2 if doubled else 1) if sigmoid else beta


def _rule(
    streams: tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor],
    scale: float | None,
    normalize: bool,
    initial_state: Tensor | None,
    output_final_state: bool,
    cu_seqlens: Tensor | None,
    value_first: Any = False,
) -> Results:
    q, k, v, g, beta = streams
    require_tensors("[B, T, H, K]", q=q, k=k)
    require_batch(q, v, initial_state, cu_seqlens, value_first)
    function = functools.partial(delta_rule, scale=scale, normalize=normalize)
    given = q, k, v, widened(g, q), widened(beta, q)
    return run(function, given, initial_state, output_final_state, cu_seqlens, value_first)


def chunk_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    **kwargs: Any,
) -> Results:
    """The delta rule with no decay. The state is [N, H, K, V]."""
    refuse_others(kwargs)
    batch = initial_state, output_final_state, cu_seqlens
    return _rule((q, k, v, None, _strength(beta, v)), scale, use_qk_l2norm_in_kernel, *batch)


def fused_recurrent_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    beta: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    cu_seqlens: Tensor | None = None,
) -> Results:
    """As `chunk_delta_rule`. Without beta, it is 1."""
    batch = initial_state, output_final_state, cu_seqlens
    return _rule((q, k, v, None, _strength(beta, v)), scale, use_qk_l2norm_in_kernel, *batch)


def chunk_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    chunk_indices: Tensor | None = None,
    cp_context: Any = None,
    return_intermediate_states: bool = False,
    disable_recompute: bool = False,
    use_graph: bool = False,
    max_num_seqs: int | None = None,
    **kwargs: Any,
) -> Results:
    """The delta rule with a log-decay g [B, T, Hv] for each head."""
    refuse(cp_context=cp_context, return_intermediate_states=return_intermediate_states)
    refuse_others(kwargs, *_GATE, _OLD_NAME)
    in_kernel = kwargs.get("use_gate_in_kernel", False)
    g = _head_gate(g, in_kernel, kwargs.get("A_log"), kwargs.get("dt_bias"))
    beta = _strength(beta, v, use_beta_sigmoid_in_kernel, allow_neg_eigval)
    batch = initial_state, output_final_state, cu_seqlens, state_v_first or kwargs.get(_OLD_NAME)
    return _rule((q, k, v, g, beta), scale, use_qk_l2norm_in_kernel, *batch)


def fused_recurrent_gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor | None = None,
    gk: Tensor | None = None,
    gv: Tensor | None = None,
    beta: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    **kwargs: Any,
) -> Results:
    """As `chunk_gated_delta_rule`. gk [B, T, Hv, K] adds a log-decay for each key channel."""
    refuse(gv=gv)
    refuse_others(kwargs, _OLD_NAME)
    if g is not None or use_gate_in_kernel:
        g = _head_gate(g, use_gate_in_kernel, A_log, dt_bias)
    if gk is not None:
        require_tensors("[B, T, Hv, K]", gk=gk)
        if g is not None and g.shape != gk.shape[:3]:
            raise ArgumentError(f"g has shape {list(g.shape)}, but gk has {list(gk.shape)}")
        g = gk if g is None else gk.float() + g[..., None]
    beta = _strength(beta, v, use_beta_sigmoid_in_kernel, allow_neg_eigval)
    batch = initial_state, output_final_state, cu_seqlens, state_v_first or kwargs.get(_OLD_NAME)
    return _rule((q, k, v, g, beta), scale, use_qk_l2norm_in_kernel, *batch)


def chunk_kda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    safe_gate: bool = False,
    lower_bound: float | None = None,
    disable_recompute: bool = False,
    return_intermediate_states: bool = False,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    cu_seqlens_cpu: Tensor | None = None,
    cp_context: Any = None,
    use_graph: bool = False,
    max_num_seqs: int | None = None,
    **kwargs: Any,
) -> Results:
    """The delta rule with a log-decay g [B, T, Hv, K] for each key channel."""
    refuse(cp_context=cp_context, return_intermediate_states=return_intermediate_states)
    if safe_gate and use_gate_in_kernel and lower_bound is None:
        raise ArgumentError("lower_bound is None, but safe_gate with use_gate_in_kernel needs it")
    return fused_recurrent_kda(
        q,
        k,
        v,
        g,
        beta,
        scale=scale,
        initial_state=initial_state,
        output_final_state=output_final_state,
        use_qk_l2norm_in_kernel=use_qk_l2norm_in_kernel,
        use_gate_in_kernel=use_gate_in_kernel,
        use_beta_sigmoid_in_kernel=use_beta_sigmoid_in_kernel,
        allow_neg_eigval=allow_neg_eigval,
        lower_bound=lower_bound,
        state_v_first=state_v_first,
        cu_seqlens=cu_seqlens,
        **kwargs,
    )


def fused_recurrent_kda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    A_log: Tensor | None = None,
    dt_bias: Tensor | None = None,
    scale: float | None = None,
    initial_state: Tensor | None = None,
    output_final_state: bool = False,
    use_qk_l2norm_in_kernel: bool = False,
    use_gate_in_kernel: bool = False,
    use_beta_sigmoid_in_kernel: bool = False,
    allow_neg_eigval: bool = False,
    lower_bound: float | None = None,
    state_v_first: bool = False,
    cu_seqlens: Tensor | None = None,
    **kwargs: Any,
) -> Results:
    """As `chunk_kda`."""
    refuse_others(kwargs, _OLD_NAME)
    require_tensors("[B, T, Hv, K]", g=g)
    g = _gate(g, A_log, dt_bias, lower_bound) if use_gate_in_kernel else g
    beta = _strength(beta, v, use_beta_sigmoid_in_kernel, allow_neg_eigval)
    batch = initial_state, output_final_state, cu_seqlens, state_v_first or kwargs.get(_OLD_NAME)
    return _rule((q, k, v, g, beta), scale, use_qk_l2norm_in_kernel, *batch)

"""The gated delta rule, with a decay for each head (Gated DeltaNet) or for each channel (KDA)."""

from dataclasses import dataclass
from typing import Any, ClassVar

from .._arrays import Array, Arrays, eager
from .._arrays.function import OPTIONAL, REQUIRED, ROWS, Named, Spec
from .._runtime import abi
from .arguments import optional_real, scale_fields
from .operation import Operation
from .stateful import BATCH, SERVING, InPlace, Stateful


@dataclass
class _DeltaRule(Stateful):
    scale: float | None
    normalize: bool

    name = "delta_rule"
    inputs: ClassVar = {
        **dict.fromkeys("qkv", ROWS),
        "log_decay": OPTIONAL,
        "beta": REQUIRED,
        **BATCH,
    }
    axes: ClassVar = {"q": ("H", "K"), "v": ("Hv", "V")}
    values, wide = "v", ("log_decay", "beta")
    differentiable, inseparable, lowered = 6, 5, 5
    batched: ClassVar = {
        **dict.fromkeys((*"qkvy", "state", "state_out"), 4),
        **{"log_decay": 3, "beta": 3, "lengths": 1},
    }
    family = "recurrence"
    forward_operation = Operation("recurrence_delta_rule_forward")
    backward_operation = Operation("recurrence_delta_rule_backward")

    def state_spec(self, arrays: Arrays, named: Named, batch: int) -> Spec:
        return (batch, *named["v"].shape[-2:], named["q"].shape[-1]), abi.DTYPE_FLOAT32

    def options(self) -> dict[str, Any]:
        return {**scale_fields(self.scale), "normalize": self.normalize}

    def repacked(self, arrays: Arrays, named: Named) -> Named:
        named = super().repacked(arrays, named)
        q, decay = named["q"], named["log_decay"]
        if q.itemsize == 2 and decay is not None and decay.ndim == q.ndim:
            named["log_decay"] = arrays.wide_rows(decay)
        return named


@dataclass
class _DeltaRuleInPlace(InPlace, _DeltaRule):
    name, title = "delta_rule_in_place", "delta_rule"
    inputs: ClassVar = {**_DeltaRule.inputs, **SERVING}


def delta_rule(
    q: Array,
    k: Array,
    v: Array,
    log_decay: Array | None,
    beta: Array,
    state: Array | None = None,
    *,
    scale: float | None = None,
    normalize: bool = False,
    cu_seqlens: Array | None = None,
    lengths: Array | None = None,
    state_out: Array | None = None,
    slots: Array | None = None,
) -> tuple[Array, Array]:
    """The gated delta rule, differentiable in its arrays and the state.

    For each token and value head, with d = exp(log_decay):

        S = S * d;   S = S + beta * outer(v - S @ k, k);   y = scale * S @ q

    Args:
        q, k: [B, T, H, K], or ragged [T, H, K]; float16, bfloat16 or float32; K <= 256.
        v: [B, T, Hv, V], of q's type; V <= 256. H divides Hv, and value head h uses q and k of
            head h // (Hv // H).
        log_decay: [B, T, Hv], [B, T, Hv, K], or None for no decay; q's type or float32. From -inf
            to 0; a positive one is a fault.
        beta: [B, T, Hv]; q's type or float32.
        state: float32 [B, Hv, V, K]. None is a fresh state of zeros.
        scale: 1 / sqrt(K) if None.
        normalize: first divides q by sqrt(sum(q * q) + 1e-6), and k likewise.
        cu_seqlens, lengths, state_out, slots: as in `wkv7`.

    Returns:
        y, as v, and the new state or the pool.
    """
    given = (q, k, v, log_decay, beta, state, cu_seqlens, lengths)
    options = optional_real("scale", scale), bool(normalize)
    if state_out is None and slots is None:
        return _DeltaRule(*options).evaluate(given)
    return _DeltaRuleInPlace(*options).serve(given, state_out, slots)


@eager
def delta_rule_backward(
    dy: Array,
    q: Array,
    k: Array,
    v: Array,
    log_decay: Array | None,
    beta: Array,
    state: Array | None = None,
    *,
    dstate: Array | None = None,
    scale: float | None = None,
    normalize: bool = False,
    cu_seqlens: Array | None = None,
    lengths: Array | None = None,
) -> tuple[Array, ...]:
    """The gradients of q, k, v, log_decay, beta and state without autograd; None for what is None.

    dy and the optional dstate are the gradients of `delta_rule`'s results; the rest are its
    arguments.
    """
    function = _DeltaRule(optional_real("scale", scale), bool(normalize))
    given = (q, k, v, log_decay, beta, state, cu_seqlens, lengths)
    return function.differentiate(given, dy, dstate)

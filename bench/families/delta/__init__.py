"""The delta/ cases: the delta rule over long sequences and for one token, and its convolution."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import fastattn
from cases import (
    Case,
    Trial,
    WrongResult,
    kernels_of,
    memory_bound,
    normal_source,
    require_finite,
)

from . import reference

MOST_ERROR = 5e-3  # relative RMS, against float64
CHECKED_CHANNELS = 64  # of the convolution, the last ones
CONV_WIDTH = 4


class Workload(NamedTuple):
    batch: int
    tokens: int
    per_channel: bool = False
    heads: int = 32
    head_size: int = 128

    def draw(self, device: torch.device) -> tuple[dict[str, Tensor], Tensor]:
        """The inputs by name, and dy, all in bf16."""
        source = normal_source(torch.bfloat16, device)
        per_head = functools.partial(source, self.batch, self.tokens, self.heads)
        inputs = {name: per_head(self.head_size) for name in "qkv"}
        gate = per_head(self.head_size) if self.per_channel else per_head()
        inputs |= {"log_decay": torch.nn.functional.logsigmoid(gate), "beta": per_head().sigmoid()}
        return inputs, per_head(self.head_size)

    @property
    def flops(self) -> float:
        """Forward's. The state is read by k and by q, and written once."""
        return 6 * self.batch * self.tokens * self.heads * self.head_size**2


def last_head(x: Tensor) -> Tensor:
    return x[-1, :, -1]


def exact(
    function: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor], dy: Tensor | None
) -> Sequence[Tensor]:
    """In float64: the function's results, or given dy its gradients."""
    leaves = [x.double().requires_grad_(dy is not None) for x in inputs]
    results = function(*leaves)
    return results if dy is None else torch.autograd.grad((results[0] * dy).sum(), leaves)


def require_accurate(
    names: Sequence[str], parts: Sequence[Tensor], expected: Sequence[Tensor]
) -> None:
    errors = {
        name: float((x - wanted).norm() / wanted.norm())
        for name, x, wanted in zip(names, parts, expected, strict=True)
    }
    if not all(error <= MOST_ERROR for error in errors.values()):
        listed = ", ".join(f"{name} {error:.2e}" for name, error in errors.items())
        raise WrongResult(f"a relative RMS error is above {MOST_ERROR}: {listed}")


def expected_head(inputs: dict[str, Tensor], state: Tensor, dy: Tensor | None) -> Sequence[Tensor]:
    head = functools.partial(reference.head, state=state.double())
    return exact(head, [*map(last_head, inputs.values())], None if dy is None else last_head(dy))


def sequences(workload: Workload, backward: bool, device: torch.device) -> Trial:
    inputs, dy = workload.draw(device)
    names = [f"d{name}" for name in inputs] if backward else ["y", "state"]

    def call() -> Any:
        if backward:
            return fastattn.delta_rule_backward(dy, *inputs.values(), normalize=True)[:-1]
        return fastattn.delta_rule(*inputs.values(), normalize=True)

    def check(results: Sequence[Tensor]) -> None:
        pairs = zip(names, results, strict=True)
        parts = [x[-1, -1] if name == "state" else last_head(x) for name, x in pairs]
        fresh = dy.new_zeros(workload.head_size, workload.head_size)
        require_accurate(names, parts, expected_head(inputs, fresh, dy if backward else None))
        require_finite(names, results)

    passes = 2 if backward else 1
    bytes_moved = passes * sum(x.nbytes for x in inputs.values()) + dy.nbytes
    return Trial(kernels_of(call), passes * workload.flops, call, check, [], bytes_moved)


def one_token(workload: Workload, device: torch.device) -> Trial:
    """The state is updated in place, as when generating."""
    inputs, _ = workload.draw(device)
    q, k, v, log_decay, beta = inputs.values()
    shape = workload.batch, workload.heads, workload.head_size, workload.head_size
    normal = normal_source(torch.float32, device)
    state = normal(*shape)

    def call() -> Any:
        return fastattn.delta_rule(q, k, v, log_decay, beta, state, normalize=True, state_out=state)

    def check(results: Sequence[Tensor]) -> None:
        require_finite(["y", "state"], results)
        # Repeating one token leads the state to a fixed point, so check a call from a new one.
        state[-1, -1] = normal(*shape[2:])
        expected = expected_head(inputs, state[-1, -1], None)
        require_accurate(["y", "state"], [last_head(call()[0]), state[-1, -1]], expected)

    return memory_bound(2 * state.nbytes, call, check, [])


def convolution(shape: tuple[int, int, int], backward: bool, device: torch.device) -> Trial:
    normal = normal_source(torch.bfloat16, device)
    x, dy, weight = normal(*shape), normal(*shape), normal(shape[2], CONV_WIDTH) / 2
    names = ["dx", "dweight"] if backward else ["y", "state"]
    some = slice(-CHECKED_CHANNELS, None)

    def call() -> Any:
        if backward:
            return fastattn.short_conv_backward(dy, x, weight)[:2]
        return fastattn.short_conv(x, weight)

    def check(results: Sequence[Tensor]) -> None:
        parts = [result[some] if result.ndim == 2 else result[..., some] for result in results]
        given = [x[..., some], weight[some]]
        expected = exact(reference.convolution, given, dy[..., some] if backward else None)
        require_accurate(names, parts, expected)
        require_finite(names, results)

    return memory_bound((3 if backward else 2) * x.nbytes, call, check, [])


def cases(device: torch.device) -> list[Case]:
    if device.type == "cpu":
        return []
    passes: dict[str, Callable[..., Trial]] = {}
    for kind, per_channel in (("gated", False), ("channel", True)):
        for batch, tokens in ((8, 4096), (1, 16384)):
            workload = Workload(batch, tokens, per_channel)
            passes[f"{kind}_b{batch}"] = functools.partial(sequences, workload)
    passes["conv"] = functools.partial(convolution, (8, 4096, 8192))
    result = [
        Case(f"delta/{name}/{direction}", functools.partial(make, direction == "bwd", device))
        for name, make in passes.items()
        for direction in ("fwd", "bwd")
    ]
    return [*result, Case("delta/one_b256", functools.partial(one_token, Workload(256, 1), device))]

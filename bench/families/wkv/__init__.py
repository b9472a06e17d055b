"""The wkv/ cases: WKV-6 and WKV-7 over long sequences, and one token for a large batch."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import fastattn
from cases import Case, Trial, WrongResult, memory_bound, normal_source, require_finite

from . import reference

MOST_ERROR = 5e-3  # relative RMS, against float64
FORWARD: dict[int, Any] = {6: fastattn.wkv6, 7: fastattn.wkv7}
BACKWARD: dict[int, Any] = {6: fastattn.wkv6_backward, 7: fastattn.wkv7_backward}

# By workload and device. The data repeats, so forward and backward share one reference.
_expected: dict[Any, reference.Named] = {}


class Workload(NamedTuple):
    version: int
    batch: int
    tokens: int
    heads: int
    head_size: int = 64

    def draw(self, device: torch.device) -> tuple[dict[str, Tensor], Tensor]:
        """The inputs by name, and dy, all in bf16."""
        source = normal_source(torch.float32, device)
        normal = functools.partial(source, self.batch, self.tokens, self.heads, self.head_size)
        inputs = {name: normal() for name in "rkv"}
        if self.version == 7:
            unit = torch.nn.functional.normalize(normal(), dim=-1)
            inputs["log_decay"] = -0.607 * normal().sigmoid()
            inputs |= {"a": -unit, "b": unit * normal().sigmoid()}
        else:
            uniform = (1 + (normal() / 2**0.5).erf()) / 2
            inputs["log_decay"] = -(9 * uniform - 6).exp()
            inputs["u"] = source(self.heads, self.head_size)
        return {name: x.bfloat16() for name, x in inputs.items()}, normal().bfloat16()


def checked_head(name: str, tensor: Tensor) -> reference.Array:
    """The part of a tensor that belongs to the last head of the last sequence."""
    if tensor.ndim == 4:
        tensor = tensor[-1, -1] if name == "state" else tensor[-1, :, -1]
    else:
        tensor = tensor[-1]
    return tensor.cpu().double().numpy()


def expected_head(inputs: dict[str, Tensor], dy: Tensor, state: reference.Array) -> reference.Named:
    given = {name: checked_head(name, tensor) for name, tensor in inputs.items()}
    expected = reference.head(given, checked_head("dy", dy), state)
    if "u" in inputs:
        # du is summed over the batch, but needs no recurrence.
        r, k, v, dy = (x[:, :, -1].double() for x in (inputs["r"], inputs["k"], inputs["v"], dy))
        expected["du"] = (r * k * (v * dy).sum(-1, keepdim=True)).sum((0, 1)).cpu().numpy()
    return expected


def require_accurate(
    names: Sequence[str], results: Sequence[Tensor], expected: reference.Named
) -> None:
    errors = {
        name: np.linalg.norm(checked_head(name, x) - expected[name])
        / np.linalg.norm(expected[name])
        for name, x in zip(names, results, strict=True)
    }
    if not all(error <= MOST_ERROR for error in errors.values()):
        listed = ", ".join(f"{name} {error:.2e}" for name, error in errors.items())
        raise WrongResult(f"a relative RMS error is above {MOST_ERROR}: {listed}")
    require_finite(names, results)


def sequences(workload: Workload, backward: bool, device: torch.device) -> Trial:
    inputs, dy = workload.draw(device)
    names = [f"d{name}" for name in inputs] if backward else ["y", "state"]

    def call() -> Any:
        if backward:
            return BACKWARD[workload.version](dy, **inputs)[:-1]
        return FORWARD[workload.version](**inputs)

    def check(results: Sequence[Tensor]) -> None:
        if (key := (workload, device)) not in _expected:
            _expected[key] = expected_head(inputs, dy, np.zeros((workload.head_size,) * 2))
        require_accurate(names, results, _expected[key])

    streams = sum(x.nbytes for x in inputs.values() if x.ndim == 4)
    return memory_bound((2 if backward else 1) * streams + dy.nbytes, call, check, [])


def one_token(workload: Workload, device: torch.device) -> Trial:
    """The state is updated in place, as when generating."""
    inputs, dy = workload.draw(device)
    shape = workload.batch, workload.heads, workload.head_size, workload.head_size
    state = normal_source(torch.float32, device)(*shape)

    def call() -> Any:
        return FORWARD[workload.version](**inputs, state=state, state_out=state)

    def check(results: Sequence[Tensor]) -> None:
        require_finite(["y", "state"], results)
        # Each call moves the state on, so compare one more with the reference from where it is.
        expected = expected_head(inputs, dy, checked_head("state", state))
        require_accurate(["y", "state"], call(), expected)

    return memory_bound(2 * state.nbytes, call, check, [])


def cases(device: torch.device) -> list[Case]:
    if device.type == "cpu":
        return []
    table, workloads = {}, {"7_n128_b8": Workload(7, 8, 4096, 32, 128)}
    for version in (7, 6):
        workloads[f"{version}_b8"] = Workload(version, 8, 4096, 64)
        workloads[f"{version}_b1"] = Workload(version, 1, 4096, 32)
        table[f"{version}_one_b256"] = functools.partial(one_token, Workload(version, 256, 1, 64))
    for name, workload in workloads.items():
        table[f"{name}/fwd"] = functools.partial(sequences, workload, False)
        table[f"{name}/bwd"] = functools.partial(sequences, workload, True)
    return [Case(f"wkv/{name}", functools.partial(make, device)) for name, make in table.items()]

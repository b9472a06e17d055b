"""What a family gives to the benchmark, and the pieces that families share."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

Call = Callable[[], Any]

# Synthetic sequence lengths, drawn to resemble each workload.
LENGTHS: dict[str, list[int]] = json.loads(Path(__file__).with_name("lengths.json").read_text())


@dataclass(frozen=True)
class Peer:
    name: str
    prepare: Callable[[], Call]
    # For a call too slow on the host to hide: add up the kernels with this word in their names.
    profiled_kernels: str | None = None


@dataclass(frozen=True)
class Trial:
    """A case with its data in place."""

    kernel: str
    flops: float
    call: Call  # exactly one call of the library
    check: Callable[[Any], None]  # raises WrongResult unless the call's result is right
    peers: Sequence[Peer]


@dataclass(frozen=True)
class Case:
    name: str
    prepare: Callable[[], Trial]
    max_backend: str | None = None


class WrongResult(Exception):
    pass


def require_close(name: str, actual: torch.Tensor, expected: torch.Tensor) -> None:
    """Compares with an fp32 reference, as a whole and row by row.

    This catches a wrong kernel; the tests judge accuracy. A row's error is taken against its own
    norm plus a quarter of the largest, since a row may be what is left when large terms cancel.
    """
    unit = max(torch.finfo(actual.dtype).eps, 2e-5)
    errors, norms = (actual.float() - expected).norm(dim=-1), expected.norm(dim=-1)
    whole = float(errors.norm() / norms.norm())
    rows = errors / (norms + norms.max() / 4)
    worst = float(rows.max())
    if not (whole <= 3 * unit and worst <= 8 * unit):
        row = [int(index) for index in torch.unravel_index(rows.argmax(), rows.shape)]
        raise WrongResult(f"{name} is off by {whole:.2g} in all, and by {worst:.2g} at row {row}")

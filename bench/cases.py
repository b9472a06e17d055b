"""What a family gives to the benchmark, and the pieces that families share."""

import contextlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

import fastattn

Call = Callable[[], Any]

DROPOUT_SEED = 2024


class Rates(NamedTuple):
    """What a card was measured to do in a microsecond: a large copy, and a bf16 cuBLAS product."""

    bytes: float
    flops: float


RATES = {"H100": Rates(3.05e6, 809e6), "H200": Rates(4.3e6, 790e6)}

# Synthetic sequence lengths, drawn to resemble each workload.
LENGTHS: dict[str, list[int]] = json.loads(Path(__file__).with_name("lengths.json").read_text())


@dataclass(frozen=True)
class Peer:
    name: str
    prepare: Callable[[], Call]
    # For a call too slow on the host to hide: add up the kernels with this word in their names.
    profiled_kernels: str | None = None
    waits: bool = False  # for the GPU, so that its time on the host cannot be hidden
    context: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext


@dataclass(frozen=True)
class Trial:
    """A case with its data in place."""

    kernel: str
    flops: float
    call: Call  # calls of the library, and nothing else
    check: Callable[[Any], None]  # raises WrongResult unless the call's result is right
    peers: Sequence[Peer]
    bytes_moved: float = 0  # given by a case that memory bounds, which then reports GB/s
    least_bytes: float = 0  # of another case, if they may be its floor

    def floor(self, rates: Rates) -> float:
        return max(self.flops / rates.flops, max(self.bytes_moved, self.least_bytes) / rates.bytes)

    def rate(self, microseconds: float) -> str:
        if self.bytes_moved:
            return f"{self.bytes_moved / microseconds / 1e3:7.1f} GB/s   "
        return f"{self.flops / microseconds / 1e6:7.2f} TFLOP/s" if self.flops else " " * 15


@dataclass(frozen=True)
class Case:
    name: str
    prepare: Callable[[], Trial]
    max_backend: str | None = None
    peak_memory: bool = False  # reports MiB in place of microseconds
    measure: Callable[[Call], float] | None = None  # in place of the GPU's time, for its peers too
    turns: int = 1  # that it and its peers take, so that a drift in speed meets them alike


class WrongResult(Exception):
    pass


def kernels_of(call: Call) -> str:
    """Makes the call once, to learn the names of its kernels."""
    with fastattn.record_kernels() as kernels:
        call()
    return "+".join(dict.fromkeys(kernels))


def memory_bound(
    bytes_moved: float, call: Call, check: Callable[[Any], None], peers: Sequence[Peer]
) -> Trial:
    """A trial that is judged by its bandwidth."""
    return Trial(kernels_of(call), 0, call, check, peers, bytes_moved)


def normal_source(dtype: torch.dtype, device: torch.device) -> Callable[..., torch.Tensor]:
    """A function from extents to normal random data, which repeats from run to run."""
    generator = torch.Generator(device).manual_seed(0)
    return lambda *shape: torch.randn(shape, dtype=dtype, device=device, generator=generator)


def fp8_scales(heads: int, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """For keys and for values. They differ by head, and keep normal data within e4m3's range."""
    scales = torch.linspace(0.02, 0.05, 2 * heads, device=device)
    return scales[:heads], scales[heads:]


def to_fp8(x: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    """What a cache stores of x [..., Hkv, D]."""
    return (x / scale[:, None]).to(torch.float8_e4m3fn)


def require_finite(names: Sequence[str], tensors: Sequence[torch.Tensor]) -> None:
    for name, tensor in zip(names, tensors, strict=True):
        if not tensor.isfinite().all():
            raise WrongResult(f"{name} has {int((~tensor.isfinite()).sum())} values not finite")


def require_alike(name: str, actual: torch.Tensor, peer: torch.Tensor, tolerance: float) -> None:
    """Compares with a peer's result, which has rounding errors of its own, as a whole."""
    actual, peer = actual.detach().float(), peer.detach().float()
    error = float((actual - peer).norm() / peer.norm())
    if not error <= tolerance:
        raise WrongResult(f"{name} differs from the peer's by {error:.2g}")


def require_close(name: str, actual: torch.Tensor, expected: torch.Tensor, slack: int = 1) -> None:
    """Compares with an fp32 reference, as a whole and row by row.

    This catches a wrong kernel; the tests judge accuracy. A row's error is taken against its own
    norm plus a quarter of the largest, since a row may be what is left when large terms cancel.
    """
    unit = slack * max(torch.finfo(actual.dtype).eps, 2e-5)
    errors, norms = (actual.float() - expected).norm(dim=-1), expected.norm(dim=-1)
    whole = float(errors.norm() / norms.norm())
    rows = errors / (norms + norms.max() / 4)
    worst = float(rows.max())
    if not (whole <= 3 * unit and worst <= 8 * unit):
        row = [int(index) for index in torch.unravel_index(rows.argmax(), rows.shape)]
        raise WrongResult(f"{name} is off by {whole:.2g} in all, and by {worst:.2g} at row {row}")

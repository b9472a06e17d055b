"""Median times of one call, in microseconds, and its peak memory."""

import gc
import statistics
import time
from typing import Protocol

import torch

from cases import Call

FLUSH_BYTES = 128 << 20
FIRST_SPIN_CYCLES = 500_000
LONGEST_SPIN_CYCLES = 128_000_000
LONGEST_REST_SECONDS = 0.1
PROFILED_REPEATS = 3
WAITING_REPEATS = 3


class Timer(Protocol):
    device_name: str

    def measure(self, call: Call, profiled_kernels: str | None = None) -> float: ...

    def once(self, call: Call) -> None: ...


class CpuTimer:
    """Wall-clock time."""

    def __init__(self, repeats: int) -> None:
        self.device_name = "CPU"
        self._repeats = repeats

    def measure(self, call: Call, profiled_kernels: str | None = None) -> float:
        call()
        times = []
        for _ in range(self._repeats):
            start = time.perf_counter()
            call()
            times.append((time.perf_counter() - start) * 1e6)
        return statistics.median(times)

    def once(self, call: Call) -> None:
        call()


def measure_waiting(call: Call, repeats: int = WAITING_REPEATS) -> float:
    """Wall-clock time, for a slow call that waits for the GPU."""

    def finish() -> None:
        call()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()

    return CpuTimer(repeats).measure(finish)


def peak_mib(call: Call) -> float:
    """The most GPU memory that a call holds from PyTorch's allocator, its results included."""
    gc.collect()  # or earlier garbage, freed meanwhile, would hide the peak
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    call()
    return (torch.cuda.max_memory_allocated() - before) / 2**20


class GpuTimer:
    """GPU time between two events around the whole call, starting with an empty L2."""

    def __init__(self, repeats: int) -> None:
        self.device_name = torch.cuda.get_device_name()
        self._repeats = repeats
        self._filler = torch.zeros(FLUSH_BYTES // 4, dtype=torch.float32, device="cuda")
        self._rested_at = 0.0

    def _empty_cache(self) -> None:
        # By reading: a write would leave dirty lines for the timed call to evict.
        self._filler.sum()

    def measure(self, call: Call, profiled_kernels: str | None = None) -> float:
        call()
        torch.cuda.synchronize()
        if profiled_kernels:
            return self._profile(call, profiled_kernels)
        # A card lowers its clock under load, which would slow whatever is timed next.
        time.sleep(max(self._rested_at - time.perf_counter(), 0))
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        times: list[float] = []
        spin = FIRST_SPIN_CYCLES
        while len(times) < self._repeats:
            torch.cuda._sleep(spin)
            self._empty_cache()
            start.record()
            call()
            end.record()
            # A timing counts only if all was queued before the GPU reached the first event.
            host_was_hidden = not start.query()
            end.synchronize()
            if host_was_hidden:
                times.append(start.elapsed_time(end) * 1e3)
            elif (spin := spin * 2) > LONGEST_SPIN_CYCLES:
                raise RuntimeError("the call waits for the GPU, or is too slow on the host to hide")
        self._rested_at = time.perf_counter() + min(sum(times) / 1e6, LONGEST_REST_SECONDS)
        return statistics.median(times)

    def _profile(self, call: Call, word: str) -> float:
        """The mean time that a call spends in kernels with `word` in their names."""
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for _ in range(PROFILED_REPEATS):
                self._empty_cache()
                call()
            torch.cuda.synchronize()
        total = sum(
            event.time_range.elapsed_us()
            for event in profile.events() or []
            if event.device_type.name == "CUDA" and word in event.name.lower()
        )
        if not total:
            raise RuntimeError(f"the profiler saw no kernel named *{word}*")
        return float(total) / PROFILED_REPEATS

    def once(self, call: Call) -> None:
        torch.cuda.synchronize()
        torch.cuda.profiler.start()
        call()
        torch.cuda.synchronize()
        torch.cuda.profiler.stop()

"""Describes this installation, checks each device, and says what to do about what is missing."""

import argparse
import ctypes
import os
import platform
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import __version__
from ._arrays import NUMPY, Array
from ._arrays.dlpack_arrays import DlpackArrays
from ._ops.attention.dense import attention
from ._ops.operation import get_num_threads, record_kernels
from ._ops.staged import attention_scores
from ._runtime import abi
from ._runtime.errors import Error
from ._runtime.handles import context_for, max_backend
from ._runtime.library import check, library
from ._runtime.paths import file_of, get_cmake_dir, get_include, get_library

_GPU_BACKENDS = {abi.BACKEND_SM90: "sm90", abi.BACKEND_SM80: "sm80", abi.BACKEND_GENERAL: "general"}
# Of results near 1 in float16, whose weights are rounded too.
_TOLERANCE = 5e-3

Floats = NDArray[np.floating[Any]]


class _Report:
    def __init__(self) -> None:
        self.advice: list[str] = []
        self.failed = False

    def say(self, subject: str, text: object) -> None:
        # At once, so that a crash in a driver leaves the lines before it.
        print(f"{subject:<10}{text}", flush=True)

    def advise(self, text: str) -> None:
        if text not in self.advice:
            self.advice.append(text)


def _on_device(values: Floats, arrays: DlpackArrays) -> Array:
    """In the library's own memory, so that a GPU's check needs no framework."""
    result = arrays.empty(values.shape, abi.DTYPE_FLOAT16)
    arrays.copy(arrays.describe(result), NUMPY.describe(values))
    return result


def _compare(result: Array, expected: Floats) -> None:
    error = np.abs(np.array(result.tolist()) - expected).max()
    if not error <= _TOLERANCE:
        raise Error(f"a result is off by {error:.3g}, but must be within {_TOLERANCE}")


def _inputs() -> Floats:
    """q, k and v."""
    return np.random.default_rng(0).standard_normal((3, 1, 256, 1, 64)).astype(np.float16)


def _check_attention(arrays: DlpackArrays) -> str:
    """Compares a causal call with NumPy's float64, and names its kernel."""
    inputs = _inputs()
    with record_kernels() as names:
        out = attention(*(_on_device(x, arrays) for x in inputs), causal=True)
    q, k, v = inputs[:, 0, :, 0].astype(np.float64)
    weights = np.tril(np.exp(q @ k.T / np.sqrt(q.shape[1])))
    _compare(out, (weights @ v / weights.sum(1, keepdims=True))[None, :, None])
    return names[-1]


def _check_product(arrays: DlpackArrays) -> str:
    """The same for a product that cuBLASLt takes if the library can load it."""
    inputs = _inputs()[:2]
    with record_kernels() as names:
        scores = attention_scores(*(_on_device(x, arrays) for x in inputs), scale=1 / 32)
    q, k = inputs[:, 0, :, 0].astype(np.float64)
    _compare(scores, q @ k.T / 32)
    return names[-1]


def _report_backend(report: _Report, arrays: DlpackArrays, backend: str) -> None:
    try:
        with max_backend(backend if arrays.on_gpu else None):
            report.say(f"  {backend}", f"ok, with the kernel {_check_attention(arrays)}")
    except Error as error:
        report.say(f"  {backend}", f"FAILED: {error}")
        report.failed = True
        report.advise(
            "A check failed. If the device is out of memory or in exclusive use, free it and try "
            "again. Otherwise do not use that backend, and report this output as a bug."
        )


def _report_library(report: _Report) -> bool:
    try:
        path = get_library()
    except Error as error:
        report.say("library", f"FAILED: {error}")
        report.failed = True
        report.advise(
            "Unset FASTATTN_LIBRARY, or set it to a libfastattn.so.1 of this release."
            if os.environ.get("FASTATTN_LIBRARY")
            else "Install the package with pip, or set FASTATTN_LIBRARY to a built library."
        )
        return False
    number = library().fastattn_version()
    report.say("library", f"{number // 10000}.{number // 100 % 100}.{number % 100}, {path}")
    return True


def _driver() -> str | None:
    try:
        driver, number = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
        if driver.cuDriverGetVersion(ctypes.byref(number)) != 0:
            return None
    except (OSError, AttributeError):
        return None
    # The file's name ends in the driver's own version.
    return (
        f"for CUDA {number.value // 1000}.{number.value % 1000 // 10}, {file_of(driver).resolve()}"
    )


def _remedy(reason: str, has_driver: bool) -> str:
    """For the library's reason to refuse a GPU."""
    if "built without CUDA" in reason:
        return (
            "This library is for the CPU only. For a GPU, install the package again without "
            "FASTATTN_CUDA=OFF, giving pip --force-reinstall --no-deps --no-cache-dir."
        )
    if "driver supports CUDA" in reason:
        return "Update NVIDIA's driver, or build from source with a CUDA Toolkit that it supports."
    if not has_driver:
        return (
            "If this machine has an NVIDIA GPU, install its driver: 580 or later for a build with "
            "CUDA 13. In a container, give the container the GPU, as docker's --gpus all does."
        )
    if "compute capability" in reason:
        return (
            "A GPU needs compute capability 8.0 or later, and a build whose "
            "FASTATTN_CUDA_ARCHITECTURES has its own or an earlier one."
        )
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return f"CUDA_VISIBLE_DEVICES is {visible!r}: unset it, or name a GPU that is there."
    return "See that nvidia-smi lists the GPU, and that this user may open /dev/nvidia*."


def _report_gpus(report: _Report, has_driver: bool) -> list[DlpackArrays]:
    """Gives those that are usable."""
    count, usable = ctypes.c_int32(), []
    check(library().fastattn_cuda_device_count(count))
    # With no device, asking for the first gives the reason.
    for ordinal in range(max(count.value, 1)):
        subject, arrays = f"GPU {ordinal}" if count.value else "GPU", DlpackArrays(None, ordinal)
        try:
            context = context_for(arrays).handle
        except Error as error:
            reason = str(error).partition(": ")[2]
            report.say(subject, f"{'unusable' if count.value else 'none'}: {reason}")
            report.advise(_remedy(reason, has_driver))
            continue
        name, best = ctypes.c_char_p(), ctypes.c_int32()
        check(library().fastattn_context_device_name(context, name))
        check(library().fastattn_context_backend(context, best))
        report.say(subject, ctypes.string_at(name).decode())
        for code, backend in _GPU_BACKENDS.items():
            if code <= best.value:
                _report_backend(report, arrays, backend)
        usable.append(arrays)
    return usable


def _loaded_cublas() -> str:
    maps = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    return next((x.split(maxsplit=5)[5] for x in maps if "/libcublasLt" in x), "loaded")


def _cublas_remedy() -> str:
    advice = (
        "Without cuBLASLt, large products of RWKV and staged attention are slower. Run "
        "`pip install nvidia-cublas`, or nvidia-cublas-cu12 for a build with CUDA 12."
    )
    packaged = (x for folder in sys.path for x in Path(folder).glob("nvidia/*/lib/libcublasLt.so*"))
    if found := next(packaged, None):
        advice += f" If {found.name} is the right release, add {found.parent} to LD_LIBRARY_PATH."
    return advice


def _report_cublas(report: _Report, gpus: Sequence[DlpackArrays]) -> None:
    if not gpus:
        report.say("cuBLASLt", "not loaded: only a GPU uses it")
        return
    try:
        kernel = _check_product(gpus[0])
    except Error as error:
        report.say("cuBLASLt", f"FAILED: {error}")
        report.failed = True
        report.advise("See that the GPU has free memory, and that cuBLASLt suits the driver.")
        return
    if "cublas" in kernel:
        report.say("cuBLASLt", f"ok, {_loaded_cublas()}")
    else:
        report.say("cuBLASLt", "not found")
        report.advise(_cublas_remedy())


def _diagnose(require_gpu: bool) -> int:
    report = _Report()
    report.say("fastattn", f"{__version__}, {Path(__file__).parent}")
    report.say("Python", f"{platform.python_version()}, with NumPy {np.__version__}")
    if _report_library(report):
        driver = _driver()
        report.say("driver", driver or "none")
        report.say("CPU", f"{platform.machine()}, threads: {get_num_threads(like=np.empty(0))}")
        _report_backend(report, DlpackArrays(None, None), "cpu")
        gpus = _report_gpus(report, driver is not None)
        report.failed |= require_gpu and not gpus
        _report_cublas(report, gpus)
    for advice in report.advice:
        print(f"\n{textwrap.fill(advice, 100, break_long_words=False, break_on_hyphens=False)}")
    return int(report.failed)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m fastattn", description=__doc__)
    options = parser.add_mutually_exclusive_group()
    options.add_argument("--require-gpu", action="store_true", help="fail if no GPU is usable")
    for flag, function, what in (
        ("--library", get_library, "the library's path"),
        ("--include-dir", get_include, "the headers' folder"),
        ("--cmake-dir", get_cmake_dir, "the CMake package's folder"),
    ):
        options.add_argument(
            flag, dest="path", action="store_const", const=function, help=f"print only {what}"
        )
    chosen = parser.parse_args(arguments)
    if chosen.path is None:
        return _diagnose(chosen.require_gpu)
    try:
        print(chosen.path())
    except Error as error:
        parser.exit(1, f"{parser.prog}: {error}\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())

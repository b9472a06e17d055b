"""The build backend for pip: scikit-build-core's, with a CUDA compiler always at hand.

The compiler is the one that the user names, else a Toolkit of this machine that can build the
library, else the one in NVIDIA's Python packages, which the build then requires.
"""

import contextlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from scikit_build_core import build as base
from scikit_build_core.build import (
    build_sdist,
    get_requires_for_build_sdist,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

Settings = dict[str, list[str] | str] | None

# One release of every part: nvcc's own requirements would take the newest of each.
NVIDIA_PACKAGES = "cuda-toolkit[cccl,crt,cublas,cudart,curand,nvcc,nvtx,nvvm]==13.0.2"
NVIDIA_MACHINES = ("x86_64", "aarch64")
DEFAULT_TOOLKIT = "/usr/local/cuda"

CPU_ONLY = "set FASTATTN_CUDA=OFF to build for the CPU only"

# Some installations have a compiler without the libraries' headers.
PROBE = """
#include <cublasLt.h>
#include <curand_philox4x32_x.h>
#include <nvtx3/nvToolsExt.h>
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ < 1205
#error CUDA 12.5 or later is needed
#endif
"""


def listed(value: list[str] | str) -> list[str]:
    return value.split(";") if isinstance(value, str) else value


def defined(name: str, settings: Settings) -> str | None:
    """The value that the user gives a CMake variable. Each way overrides those before it."""
    given = {key.removeprefix("skbuild."): value for key, value in (settings or {}).items()}
    values = listed(given.get(f"cmake.define.{name}", []))
    arguments = [f"-D{pair}" for pair in listed(os.environ.get("SKBUILD_CMAKE_DEFINE", ""))]
    arguments += listed(os.environ.get("SKBUILD_CMAKE_ARGS") or given.get("cmake.args", []))
    arguments += shlex.split(os.environ.get("CMAKE_ARGS", ""))
    lines = "\n".join(arguments)
    values = values + re.findall(rf"^-D\s*{name}(?::\w+)?=(.*)$", lines, flags=re.MULTILINE)
    return values[-1] if values else None


def requires_cuda(settings: Settings) -> bool:
    """AUTO takes a Toolkit only if the machine has one, which CMake finds out."""
    choice = defined("FASTATTN_CUDA", settings)
    if choice is None:
        choice = os.environ.get("FASTATTN_CUDA", "ON")
    if choice.upper() in ("ON", "TRUE", "YES", "Y", "1"):
        return True
    if choice == "AUTO" or choice.upper() in ("OFF", "FALSE", "NO", "N", "0"):
        return False
    raise SystemExit(f"FASTATTN_CUDA is {choice!r}, but must be ON, OFF or AUTO")


def can_build(nvcc: str) -> bool:
    host = ["-ccbin", name] if (name := os.environ.get("CUDAHOSTCXX")) else []
    command = [nvcc, *host, "-std=c++20", "-x", "cu", "-E", "-o", os.devnull, "-"]
    result = subprocess.run(command, input=PROBE, capture_output=True, text=True)
    if result.returncode != 0:
        print(f"fastattn: {nvcc} cannot build the library:\n{result.stderr}", file=sys.stderr)
    return result.returncode == 0


def machine_nvcc() -> str | None:
    """The first that will do, in the places where Compilers.cmake looks."""
    homes = (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), DEFAULT_TOOLKIT)
    names = ["nvcc", *(f"{home}/bin/nvcc" for home in homes if home)]
    found = dict.fromkeys(filter(None, map(shutil.which, names)))
    return next(filter(can_build, found), None)


def packaged_nvcc() -> str:
    for folder in sys.path:
        if (nvcc := Path(folder, "nvidia/cu13/bin/nvcc")).is_file():
            return str(nvcc.absolute())
    raise SystemExit(
        f"fastattn found no CUDA compiler that can build it: pip install '{NVIDIA_PACKAGES}', "
        f"or {CPU_ONLY}"
    )


def must_find_nvcc(settings: Settings) -> bool:
    named = defined("CMAKE_CUDA_COMPILER", settings) or os.environ.get("CUDACXX")
    return requires_cuda(settings) and not named


def own_nvcc() -> str | None:
    """This machine's compiler, unless FASTATTN_NVCC asks for the packaged one."""
    source = os.environ.get("FASTATTN_NVCC", "")
    if source not in ("", "pip"):
        raise SystemExit(
            f"FASTATTN_NVCC is {source!r}, but must be pip or unset: CUDACXX names a compiler"
        )
    return None if source else machine_nvcc()


def cuda_requirements(settings: Settings) -> list[str]:
    if not must_find_nvcc(settings) or own_nvcc():
        return []
    if (machine := platform.machine()) not in NVIDIA_MACHINES:
        raise SystemExit(f"NVIDIA has no CUDA compiler for {machine}: {CPU_ONLY}")
    return [NVIDIA_PACKAGES]


@contextlib.contextmanager
def cuda_compiler(settings: Settings) -> Iterator[None]:
    """Names the compiler to CMake."""
    if not must_find_nvcc(settings):
        yield
        return
    os.environ["CUDACXX"] = nvcc = own_nvcc() or packaged_nvcc()
    print(f"fastattn: building the GPU kernels with {nvcc}; {CPU_ONLY}", flush=True)
    try:
        yield
    finally:
        del os.environ["CUDACXX"]


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    return base.get_requires_for_build_wheel(config_settings) + cuda_requirements(config_settings)


def get_requires_for_build_editable(config_settings: Settings = None) -> list[str]:
    own = base.get_requires_for_build_editable(config_settings)
    return own + cuda_requirements(config_settings)


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    with cuda_compiler(config_settings):
        return base.build_wheel(wheel_directory, config_settings, metadata_directory)


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    with cuda_compiler(config_settings):
        return base.build_editable(wheel_directory, config_settings, metadata_directory)

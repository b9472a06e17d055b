"""The build backend's choice of a CUDA compiler, and the wheel that it makes."""

import os
import runpy
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import fastattn

pytest.importorskip("scikit_build_core")

ROOT = Path(__file__).parents[2]
STEERING = ("CUDA", "CMAKE_ARGS", "SKBUILD_", "FASTATTN_", "LIBRARY_PATH", "LD_LIBRARY_PATH")


@pytest.fixture
def backend(monkeypatch, tmp_path):
    """On a machine whose only Toolkits are those that the test puts in tmp_path."""
    monkeypatch.syspath_prepend(ROOT / "cmake")
    import pip_backend

    for name in [x for x in os.environ if x.startswith(STEERING)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", str(tmp_path / "path/bin"))
    monkeypatch.setattr(pip_backend, "DEFAULT_TOOLKIT", str(tmp_path / "default"))
    monkeypatch.setattr(sys, "path", [str(tmp_path / "site")])
    return pip_backend


def toolkit(folder, works=True):
    nvcc = folder / "bin/nvcc"
    nvcc.parent.mkdir(parents=True)
    nvcc.write_text(f"#!/bin/sh\nexit {int(not works)}\n")
    nvcc.chmod(0o755)
    return str(nvcc)


def compiler_of(backend, settings=None):
    with backend.cuda_compiler(settings):
        return os.environ.get("CUDACXX")


def test_without_a_toolkit_the_packaged_one_is_required_and_used(backend, tmp_path):
    assert backend.cuda_requirements(None) == [backend.NVIDIA_PACKAGES]
    with pytest.raises(SystemExit, match=r"pip install 'cuda-toolkit.*FASTATTN_CUDA=OFF"):
        compiler_of(backend)
    nvcc = toolkit(tmp_path / "site/nvidia/cu13")
    assert compiler_of(backend) == nvcc
    assert "CUDACXX" not in os.environ


@pytest.mark.parametrize("place", ["path", "CUDA_HOME", "CUDA_PATH", "default"])
def test_a_toolkit_of_the_machine_comes_first(backend, monkeypatch, tmp_path, place):
    toolkit(tmp_path / "site/nvidia/cu13")
    if place.isupper():
        monkeypatch.setenv(place, str(tmp_path / place))
    nvcc = toolkit(tmp_path / place)
    assert (backend.cuda_requirements(None), compiler_of(backend)) == ([], nvcc)


def test_a_toolkit_that_cannot_build_is_passed_over(backend, tmp_path):
    toolkit(tmp_path / "path", works=False)
    assert backend.cuda_requirements(None) == [backend.NVIDIA_PACKAGES]
    nvcc = toolkit(tmp_path / "default")
    assert (backend.cuda_requirements(None), compiler_of(backend)) == ([], nvcc)


def test_the_packaged_compiler_can_be_asked_for(backend, monkeypatch, tmp_path):
    toolkit(tmp_path / "path")
    nvcc = toolkit(tmp_path / "site/nvidia/cu13")
    monkeypatch.setenv("FASTATTN_NVCC", "pip")
    assert backend.cuda_requirements(None) == [backend.NVIDIA_PACKAGES]
    assert compiler_of(backend) == nvcc


@pytest.mark.parametrize(
    ("variables", "settings", "downloads"),
    [
        ({"FASTATTN_CUDA": "OFF"}, {}, False),
        ({"FASTATTN_CUDA": "0"}, {}, False),
        ({"FASTATTN_CUDA": "AUTO"}, {}, False),
        ({"CMAKE_ARGS": "-DOTHER=1 -DFASTATTN_CUDA:BOOL=off"}, {}, False),
        ({"CMAKE_ARGS": "-D FASTATTN_CUDA=OFF"}, {}, False),
        ({"SKBUILD_CMAKE_DEFINE": "OTHER=1;FASTATTN_CUDA=OFF"}, {}, False),
        ({"SKBUILD_CMAKE_ARGS": "-DFASTATTN_CUDA=OFF"}, {}, False),
        ({}, {"cmake.define.FASTATTN_CUDA": "OFF"}, False),
        ({}, {"skbuild.cmake.define.FASTATTN_CUDA": "OFF"}, False),
        ({}, {"cmake.args": ["-DOTHER=1", "-DFASTATTN_CUDA=OFF"]}, False),
        ({"CUDACXX": "/opt/nvcc"}, {}, False),
        ({}, {"cmake.define.CMAKE_CUDA_COMPILER": "/opt/nvcc"}, False),
        ({"CMAKE_ARGS": "-DFASTATTN_CUDA_ARCHITECTURES=80"}, {}, True),
        ({"FASTATTN_CUDA": "OFF"}, {"cmake.define.FASTATTN_CUDA": "ON"}, True),
        ({"CMAKE_ARGS": "-DFASTATTN_CUDA=ON"}, {"cmake.define.FASTATTN_CUDA": "OFF"}, True),
    ],
)
def test_a_stated_choice_decides_the_download(backend, monkeypatch, variables, settings, downloads):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert backend.cuda_requirements(settings) == [backend.NVIDIA_PACKAGES] * downloads
    if not downloads:
        assert compiler_of(backend, settings) == variables.get("CUDACXX")


@pytest.mark.parametrize(
    ("name", "value"), [("FASTATTN_CUDA", "cpu"), ("FASTATTN_CUDA", ""), ("FASTATTN_NVCC", "/x")]
)
def test_an_unknown_choice_is_refused(backend, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(SystemExit, match=f"{name} is '{value}', but must be"):
        backend.cuda_requirements(None)


def test_a_processor_without_cuda_needs_the_choice(backend, monkeypatch):
    monkeypatch.setattr(backend.platform, "machine", lambda: "riscv64")
    with pytest.raises(SystemExit, match="riscv64: set FASTATTN_CUDA=OFF"):
        backend.cuda_requirements(None)


def test_the_workflow_has_the_backends_toolkit():
    wanted = runpy.run_path(str(ROOT / "cmake/pip_backend.py"))["NVIDIA_PACKAGES"]
    assert wanted in (ROOT / ".github/workflows/tests.yml").read_text()


# It stands in for all the sources, so that the project's own build takes seconds.
KERNEL = """
#include <dlfcn.h>
__global__ void nothing() {}
extern "C" __attribute__((visibility("default"))) void* fastattn_open(const char* name) {
  nothing<<<1, 1>>>();
  void* volatile handle = dlopen(name, RTLD_NOW);  // a tail call would hide who asks
  return handle;
}
"""


def run(*command, cwd, **variables):
    kept = {name: value for name, value in os.environ.items() if not name.startswith(STEERING)}
    done = subprocess.run(command, cwd=cwd, env=kept | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def call_backend(hook, source, out, **variables):
    program = f"import pip_backend; print(pip_backend.{hook}({str(out)!r}))"
    output = run(sys.executable, "-c", program, cwd=source, PYTHONPATH="cmake", **variables)
    return out / output.splitlines()[-1], output


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A wheel of one kernel, built from the sdist with the packaged nvcc, and unpacked."""
    if not any(Path(folder, "nvidia/cu13/bin/nvcc").exists() for folder in sys.path):
        pytest.skip("NVIDIA's package of nvcc is not installed")
    scratch = tmp_path_factory.mktemp("packaging")
    sdist, _ = call_backend("build_sdist", ROOT, scratch)
    run("tar", "-xf", sdist, cwd=scratch)
    source = scratch / sdist.name.removesuffix(".tar.gz")
    for listing in source.glob("src/*/CMakeLists.txt"):
        listing.write_text("")
    (source / "src/core/kernel.cu").write_text(KERNEL)
    (source / "src/core/host.cpp").touch()
    (source / "src/core/CMakeLists.txt").write_text(
        "fastattn_add_sources(HOST host.cpp CUDA kernel.cu)"
    )
    choices = {"FASTATTN_NVCC": "pip", "CMAKE_ARGS": "-DFASTATTN_CUDA_ARCHITECTURES=80"}
    wheel, output = call_backend("build_wheel", source, scratch, **choices)
    assert "/nvidia/cu13/include" in output
    assert wheel.name.startswith(f"fastattn-{fastattn.__version__}-py3-none-")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(scratch / "site")
    return scratch / "site"


def test_the_wheel_has_both_libraries_and_nothing_outside_the_package(site):
    libraries = {path.name for path in site.glob("fastattn/*.so*")}
    assert libraries == {"libfastattn.so.1", "libfastattn_xla.so"}
    tops = {path.name.partition("-")[0] for path in site.iterdir()}
    assert tops - {"nvidia"} == {"fastattn"}  # the next test adds that


def test_the_wheel_has_the_notices_of_what_it_embeds(site):
    notices = {path.name: path.read_text() for path in site.glob("*.dist-info/licenses/*")}
    assert set(notices) == {"LICENSE", "THIRD_PARTY_NOTICES.md", "curand_philox.txt"}
    philox = notices["curand_philox.txt"]
    assert "NVIDIA" in philox and "D. E. Shaw Research" in philox and "#define" not in philox


def test_the_wheels_library_finds_cublas_in_its_environment(site, tmp_path):
    packaged, chosen = site / "nvidia/cu13/lib", tmp_path
    for folder in (packaged, chosen):
        folder.mkdir(parents=True, exist_ok=True)
        run("cc", "-shared", "-x", "c", os.devnull, "-o", "libcublasLt.so.13", cwd=folder)
    program = """import ctypes
ctypes.CDLL("fastattn/libfastattn.so.1").fastattn_open(b"libcublasLt.so.13")
print(open("/proc/self/maps").read())"""
    assert f"{packaged}/libcublasLt" in run(sys.executable, "-c", program, cwd=site)
    maps = run(sys.executable, "-c", program, cwd=site, LD_LIBRARY_PATH=str(chosen))
    assert f"{chosen}/libcublasLt" in maps


def test_c_programs_build_against_the_package(site, tmp_path):
    package = shutil.copytree(site / "fastattn", tmp_path / "moved/fastattn")
    shutil.copy(fastattn.get_library(), package / "libfastattn.so.1")

    def ask(flag):
        command = (sys.executable, "-m", "fastattn", flag)
        return run(*command, cwd=tmp_path, PYTHONPATH=str(package.parent)).strip()

    consumer, library = ROOT / "tests/install/consumer", ask("--library")
    assert library == str(package / "libfastattn.so.1")
    flags = (f"-I{ask('--include-dir')}", library, f"-Wl,-rpath,{package}")
    run("cc", consumer / "main.c", *flags, cwd=tmp_path)
    assert "out is 4" in run("./a.out", cwd=tmp_path)

    options = (f"-Dfastattn_DIR={ask('--cmake-dir')}", f"-DWANTED_VERSION={fastattn.__version__}")
    run("cmake", "-S", consumer, "-B", "build", *options, cwd=tmp_path)
    assert "out is 4" in run("cmake", "--build", "build", "--target", "run", cwd=tmp_path)

"""How Rust and Julia programs outside the checkout find the library, and how Rust builds it."""

import ctypes.util
import itertools
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SONAME = "libfastattn.so.1"
LIBRARY = Path(os.environ.get("FASTATTN_LIBRARY", "")).absolute()

pytestmark = [
    pytest.mark.skipif(not LIBRARY.is_file(), reason="FASTATTN_LIBRARY is not set"),
    pytest.mark.skipif(
        any([ctypes.util.find_library("fastattn"), *Path("/usr/local").glob(f"lib*/{SONAME}")]),
        reason="a library that is installed for the whole system would be found first",
    ),
]

RUST_PROGRAM = """
fn main() -> Result<(), fastattn::Error> {
    fastattn::Context::new(fastattn::Device::CPU)?;
    println!("{}", fastattn::library_path()?.display());
    Ok(())
}
"""

JULIA_PROGRAM = "using FastAttn; Context(:cpu); println(FastAttn.library_path())"

# The real build takes minutes: tests/install/outside.sh runs that.
QUICK_PROJECT = f"""
cmake_minimum_required(VERSION 3.25)
project(quick NONE)
if(FASTATTN_CUDA)
  message(FATAL_ERROR "this machine has no nvcc")
endif()
add_custom_target(library ALL ${{CMAKE_COMMAND}} -E copy "{LIBRARY}" {SONAME})
"""


class Machine:
    """A home, a Python and a copy of one package's source, with no library yet."""

    def __init__(self, folder, language):
        self.folder, self.source = folder, folder / "source"
        ignored = shutil.ignore_patterns("target")
        shutil.copytree(
            ROOT / "bindings" / language, self.source / "bindings" / language, ignore=ignored
        )
        venv = folder / "venv"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": venv}))
        # In the order of the search.
        self.places = {
            "loader": folder / "listed",
            "pkg-config": folder / "prefix",
            "home": folder / "home/.local/lib",
            "python": packages / "fastattn",
            "checkout": self.source / "build/release",
        }
        for place in self.places.values():
            place.mkdir(parents=True)
        (self.places["python"] / "__init__.py").write_text("raise SystemExit('imported')")
        (folder / "fastattn.pc").write_text(
            f"libdir={self.places['pkg-config']}\nName: fastattn\nDescription:\nVersion: 1\n"
        )
        self.environment = {
            "HOME": folder / "home",
            "PATH": f"{venv / 'bin'}:{os.environ['PATH']}",
            "PKG_CONFIG_PATH": folder,
        }

    def clear(self):
        for place in self.places.values():
            (place / SONAME).unlink(missing_ok=True)

    def install(self, place, library=LIBRARY):
        file = self.places[place] / SONAME
        file.symlink_to(library)
        return file

    def command(self, *arguments, **variables):
        environment = self.environment | variables
        return subprocess.run(
            arguments, cwd=self.folder, env=environment, capture_output=True, text=True
        )


class Julia(Machine):
    def __init__(self, folder):
        super().__init__(folder, "julia")

    def run(self, **variables):
        project = f"--project={self.source}/bindings/julia"
        options = ["--startup-file=no", "-O0", "--compile=min", project]
        return self.command("julia", *options, "-e", JULIA_PROGRAM, **variables)


class Rust(Machine):
    def __init__(self, folder):
        super().__init__(folder, "rust")
        self.environment["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", Path.home() / ".rustup")
        self.builds = itertools.count()
        self.program = folder / "app/target/debug/app"
        (folder / "app/src").mkdir(parents=True)
        (folder / "app/src/main.rs").write_text(RUST_PROGRAM)
        self.depend()

    def depend(self, options=""):
        (self.folder / "app/Cargo.toml").write_text(
            '[package]\nname = "app"\nedition = "2024"\n[profile.dev]\ndebug = false\n'
            f'[dependencies.fastattn]\npath = "../source/bindings/rust/fastattn"\n{options}'
        )

    def build(self, **variables):
        # Cargo keeps its last choice until such a variable changes.
        variables["PKG_CONFIG_PATH"] = f"{self.folder}:{self.folder}/{next(self.builds)}"
        options = ["--offline", "--manifest-path", "app/Cargo.toml"]
        return self.command("cargo", "build", *options, **variables)

    def run(self, **variables):
        """The variables are for the build alone."""
        built = self.build(**variables)
        return built if built.returncode else self.command(self.program)


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    made = {}

    def get(tool):
        if not shutil.which(tool):
            pytest.skip(f"{tool} was not found")
        if tool not in made:
            made[tool] = {"cargo": Rust, "julia": Julia}[tool](tmp_path_factory.mktemp(tool))
        made[tool].clear()
        return made[tool]

    return get


@pytest.fixture(params=["cargo", "julia"])
def machine(request, machines):
    return machines(request.param)


@pytest.fixture
def rust(machines):
    machine = machines("cargo")
    yield machine
    machine.depend()


def loaded(result):
    assert result.returncode == 0, result.stderr
    return Path(result.stdout.strip())


def failure(result):
    assert result.returncode != 0
    return result.stderr


def impostor(folder, source):
    file = folder / "impostor.so"
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", file], input=source, text=True, check=True)
    return file


def test_places_are_searched_in_order(machine):
    if not shutil.which("pkg-config"):
        pytest.skip("pkg-config was not found")
    variables = {"LD_LIBRARY_PATH": machine.places["loader"]}
    for place in reversed(machine.places):
        assert machine.install(place) == loaded(machine.run(**variables))
    assert loaded(machine.run(FASTATTN_LIBRARY=LIBRARY, **variables)) == LIBRARY


def test_an_old_library_is_passed_over(machine, tmp_path):
    machine.install("home", impostor(tmp_path, "int fastattn_version(void) { return 10000; }"))
    assert machine.install("python") == loaded(machine.run())


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (None, "No such file"),
        ("int other;", "it is not libfastattn"),
        ("int fastattn_version(void) { return 20000; }", "it is version 2.0, but must be 1."),
        ("int fastattn_version(void) { return 19900; }", "it is too old to have fastattn_"),
    ],
)
def test_a_bad_choice_is_not_replaced(machine, tmp_path, source, reason):
    machine.install("home")
    chosen = impostor(tmp_path, source) if source else tmp_path / "absent.so"
    message = failure(machine.run(FASTATTN_LIBRARY=chosen))
    assert f"FASTATTN_LIBRARY is unusable: {chosen}: " in message
    assert reason in message


def test_without_a_library_the_message_says_what_to_do(machine):
    assert "or set FASTATTN_LIBRARY to its path" in failure(machine.run())


def test_a_rust_program_outlives_its_library(rust, tmp_path):
    installed = rust.install("home")
    assert loaded(rust.run()) == installed
    program = shutil.copy(rust.program, tmp_path)
    assert loaded(rust.command(program, FASTATTN_LIBRARY=LIBRARY)) == LIBRARY
    listed = rust.install("loader")
    assert loaded(rust.command(program, LD_LIBRARY_PATH=listed.parent)) == listed

    installed.unlink()
    result = rust.command(program)
    assert result.returncode == 1  # main's own error
    assert f"cannot load libfastattn ({installed}: " in result.stderr
    (tmp_path / SONAME).symlink_to(LIBRARY)
    assert loaded(rust.command(program)) == tmp_path / SONAME


def test_rust_builds_a_library_into_the_program(rust, tmp_path, request):
    header = rust.source / "include/fastattn/core.h"
    header.parent.mkdir(parents=True)
    header.touch()
    request.addfinalizer(header.unlink)
    (rust.source / "CMakeLists.txt").write_text(QUICK_PROJECT)

    message = failure(rust.build())
    assert "this machine has no nvcc" in message
    assert "default-features = false" in message

    rust.install("home")
    rust.depend('default-features = false\nfeatures = ["vendored"]')
    assert loaded(rust.run()).parent == Path("/proc/self/fd")
    program = shutil.copy(rust.program, tmp_path)
    shutil.rmtree(rust.folder / "app/target")
    assert loaded(rust.command(program)).parent == Path("/proc/self/fd")

"""python -m fastattn, and the paths that it prints."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import fastattn
from fastattn import __main__ as doctor
from fastattn._runtime import paths


def run(*arguments, **variables):
    command = [sys.executable, "-m", "fastattn", *arguments]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def lines_of(output):
    """Each subject's text, from the table above the advice."""
    table = output.partition("\n\n")[0].splitlines()
    return {line[:10].strip(): line[10:] for line in table}


def advice_of(output):
    return " ".join(output.partition("\n\n")[2].split())


def test_without_a_gpu_it_checks_the_cpu_and_gives_the_reason():
    done = run(CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 0, done.stdout + done.stderr
    lines = lines_of(done.stdout)
    assert " ".join(lines) == "fastattn Python library driver CPU cpu GPU cuBLASLt"
    assert lines["library"] == f"{fastattn.__version__}, {fastattn.get_library()}"
    assert lines["cpu"] == "ok, with the kernel cpu"
    assert re.match("none: (no CUDA device is usable|this library was built)", lines["GPU"])
    assert re.search("FASTATTN_CUDA=OFF|its driver|CUDA_VISIBLE_DEVICES", advice_of(done.stdout))


def test_a_gpu_can_be_required():
    done = run("--require-gpu", CUDA_VISIBLE_DEVICES="")
    assert (done.returncode, done.stderr) == (1, "")


@pytest.mark.gpu
def test_each_backend_of_a_gpu_is_checked(capsys):
    assert doctor.main(["--require-gpu"]) == 0
    lines = lines_of(capsys.readouterr().out)
    assert re.match(r"for CUDA \d+\.\d, /", lines["driver"])
    assert lines["GPU 0"] == torch.cuda.get_device_name(0)
    backends = {"general", "sm80"} | ({"sm90"} & set(lines))
    assert all(lines[x].startswith(f"ok, with the kernel {x}") for x in backends)
    assert re.match("ok, /.*libcublasLt", lines["cuBLASLt"])  # PyTorch brings it


def test_an_old_driver_is_named():
    folder = Path(fastattn.get_library()).parent / "tests/driver"
    if not (folder / "libcuda.so.1").exists():
        pytest.skip("the build has no stand-in driver")
    output = run(LD_LIBRARY_PATH=str(folder)).stdout
    assert "the NVIDIA driver supports CUDA 11.4" in lines_of(output)["GPU"]
    assert advice_of(output).startswith("Update NVIDIA's driver")


@pytest.mark.parametrize("path", ["/absent/libfastattn.so.1", "libm.so.6"])
def test_a_library_that_does_not_load_is_a_failure(path):
    done = run(FASTATTN_LIBRARY=path)
    assert (done.returncode, done.stderr) == (1, "")
    assert re.match(f"FAILED: .*{path}", lines_of(done.stdout)["library"])
    assert "Unset FASTATTN_LIBRARY" in advice_of(done.stdout)


@pytest.mark.parametrize("change", [{"causal": False}, {"scale": 0.13}])
def test_a_wrong_result_is_a_failure(monkeypatch, capsys, change):
    def wrong(*arrays, **options):
        return fastattn.attention(*arrays, **options | change)

    monkeypatch.setattr(doctor, "attention", wrong)
    assert doctor.main([]) == 1
    assert lines_of(capsys.readouterr().out)["cpu"].startswith("FAILED: a result is off by")


def test_missing_cublas_is_looked_for_in_other_environments(monkeypatch, capsys, tmp_path):
    folder = tmp_path / "nvidia/cu13/lib"
    folder.mkdir(parents=True)
    (folder / "libcublasLt.so.13").touch()
    monkeypatch.syspath_prepend(tmp_path)
    # The CPU's product stands in for a GPU's own kernel.
    monkeypatch.setattr(doctor, "_report_gpus", lambda *_: [doctor.DlpackArrays(None, None)])
    assert doctor.main([]) == 0
    output = capsys.readouterr().out
    assert lines_of(output)["cuBLASLt"] == "not found"
    assert "pip install nvidia-cublas" in advice_of(output)
    assert f"add {folder} to LD_LIBRARY_PATH" in advice_of(output)


def test_the_path_is_that_of_the_file_which_the_loader_chose():
    path = Path(fastattn.get_library())
    done = run("--library", FASTATTN_LIBRARY=path.name, LD_LIBRARY_PATH=str(path.parent))
    assert done.stdout == f"{path}\n"


@pytest.mark.parametrize("flag", ["--include-dir", "--cmake-dir"])
def test_a_package_that_pip_did_not_install_has_no_headers(monkeypatch, capsys, flag):
    monkeypatch.setattr(paths, "bundled", lambda _: None)
    with pytest.raises(SystemExit, match=r"^1$"):
        doctor.main([flag])
    output = capsys.readouterr()
    assert output.out == ""
    assert "install it with pip" in output.err

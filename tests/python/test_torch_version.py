"""A PyTorch that is too old is refused by name, and hinders no other kind of array."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

import fastattn
from fastattn._arrays.torch_guards import OLDEST, require_version

ROOT = Path(__file__).parents[2]

# PyTorch, less what these versions lack.
SCRIPT = """
import numpy, torch, fastattn
torch.__version__ = "2.2.1+cu121"
del torch.compiler.is_dynamo_compiling, torch.library.register_fake
q = numpy.ones((1, 2, 1, 4), "f")
print(fastattn.attention(q, q, q).sum())
for use in (
    "fastattn.softmax(torch.ones(2))",
    "fastattn.attention_kernel(*torch.ones(3, 1, 2, 1, 4))",
    "fastattn.register_torch_operators()",
    "import fastattn.torch",
    "import fastattn.compat.rwkv",
):
    try:
        exec(use)
    except fastattn.Error as error:
        print(error)
"""


def test_each_first_use_checks_the_version():
    run = subprocess.run([sys.executable, "-c", SCRIPT], stdout=subprocess.PIPE, check=True)
    total, *messages = run.stdout.decode().splitlines()
    assert total == "8.0"
    assert len(messages) == 5
    assert all("version 2.2.1+cu121, but fastattn needs 2.6 or later" in x for x in messages)


def test_versions_compare_as_numbers(monkeypatch):
    for version in ("2.6.0a0+git1234", "2.10.0", "3.0"):
        monkeypatch.setattr(torch, "__version__", version)
        require_version()
    for version in ("2.5.1", "1.13.1"):
        monkeypatch.setattr(torch, "__version__", version)
        with pytest.raises(fastattn.Error, match=version):
            require_version()


def test_the_extra_and_the_manual_state_the_same_version():
    version = ".".join(map(str, OLDEST))
    assert f'"torch>={version}"' in (ROOT / "pyproject.toml").read_text()
    assert f"PyTorch {version} or later" in (ROOT / "docs/guide/pytorch.md").read_text()

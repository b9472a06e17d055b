"""FASTATTN_LOG, which the library reads when it is loaded."""

import os
import subprocess
import sys

import pytest

ON_THE_CPU = """
import numpy, fastattn
for tokens in (4, 9):
    x = numpy.ones((1, tokens, 2, 8), "float32")
    fastattn.attention(x, x, x), fastattn.softmax(x)
"""

ON_A_GPU = """
import torch, fastattn
for head_dim in (12, 20):
    x = torch.ones(1, 4, 2, head_dim, dtype=torch.float16, device="cuda")
    with fastattn.max_backend("sm80"):
        fastattn.attention(x, x, x)
"""


def log_of(program, value):
    environment = os.environ | {"FASTATTN_LOG": value}
    command = [sys.executable, "-W", "ignore", "-c", program]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    return done.stderr.splitlines()


def test_each_kind_of_call_is_logged_once():
    assert log_of(ON_THE_CPU, "1") == [
        "fastattn: attention_forward ran cpu",
        "fastattn: softmax_forward ran cpu",
    ]


@pytest.mark.parametrize("value", ["", "0"])
def test_it_is_otherwise_silent(value):
    assert log_of(ON_THE_CPU, value) == []


@pytest.mark.gpu
def test_faster_kernels_give_their_reasons():
    lines = log_of(ON_A_GPU, "1")
    assert [line for line in lines if " ran " in line] == [
        "fastattn: attention_forward ran sm80_repacked"
    ]
    assert "  not sm90_d64: the device or max_backend does not allow its backend" in lines
    assert "  not sm80_d64: the head size is not a multiple of 8" in lines

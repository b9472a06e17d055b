"""The benchmark's jax/ cases, on a small batch."""

import pytest
import torch

import run as bench
from cases import Case, WrongResult
from families import jax_attention
from families.attention.workload import Workload
from timing import CpuTimer


@pytest.mark.parametrize("backward", [False, True])
def test_case_checks_its_result_and_times_its_peer(backward):
    workload = Workload([48] * 2, 2, 2, 16, causal=True, dtype=torch.float32)
    trial = jax_attention.prepare(workload, torch.device("cpu"), backward)
    trial.check(trial.peers[0].prepare()())
    with pytest.raises(WrongResult):
        trial.check([x * 1.05 for x in trial.call()])
    case = Case("jax", lambda: trial, measure=jax_attention.measure)
    times, line = bench.run_case(case, CpuTimer(1), with_peers=True)
    assert list(times) == ["fastattn", "jax.nn XLA"], line

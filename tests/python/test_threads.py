"""How many threads a call on the CPU uses."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
import torch

import fastattn
from fastattn._ops.operation import Operation
from fastattn._runtime import abi, handles
from functions import CASES, with_gradients
from reference import inputs

CORES = len(os.sched_getaffinity(0))

# A process of its own, since the pool never shrinks. `workers` counts the pool's threads.
PRELUDE = """
import os, numpy, fastattn
q = numpy.ones((4, 256, 8, 32), "f")
def workers(x=q):
    fastattn.attention(x, x, x)
    return len(os.listdir("/proc/self/task")) - others
others = len(os.listdir("/proc/self/task"))
"""


def printed(script, omp=None):
    environment = {name: x for name, x in os.environ.items() if name != "OMP_NUM_THREADS"}
    environment |= {} if omp is None else {"OMP_NUM_THREADS": omp}
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    return [int(word) for word in output.split()]


@pytest.fixture(autouse=True)
def restore_counts():
    count = torch.get_num_threads()
    yield
    torch.set_num_threads(count)
    fastattn.set_num_threads(None)


@pytest.fixture
def asked(monkeypatch):
    """The cpu_threads of the context of each C call, other than a shortcut's."""
    counts, by_context = [], {}
    pack, create, run = abi.pack_context_desc, handles.Context.__init__, Operation.run

    def created(context, *arguments):
        def packed(**fields):
            by_context[context] = fields["cpu_threads"]
            return pack(**fields)

        monkeypatch.setattr(abi, "pack_context_desc", packed)
        create(context, *arguments)

    def ran(operation, context, *arguments):
        counts.append(by_context[context])
        run(operation, context, *arguments)

    monkeypatch.setattr(handles, "_contexts", {})
    monkeypatch.setattr(handles.Context, "__init__", created)
    monkeypatch.setattr(Operation, "run", ran)
    return counts


def test_the_count_limits_the_pool_and_changing_it_adds_no_pool():
    script = """
        for count in (1, 3, 2, 5, 1, 4, 5, 3):
            fastattn.set_num_threads(count)
            print(workers())
    """
    assert printed(script) == [0, 2, 2, 4, 4, 4, 4, 4]


def test_omp_num_threads():
    assert printed("print(workers(), fastattn.get_num_threads())", "1") == [0, 1]


@pytest.mark.parametrize(
    ("value", "expected"),
    [("1", 1), (" 1,4", 1), ("100000", CORES), ("0", CORES), ("", CORES), ("many", CORES)],
)
def test_values_of_omp_num_threads(monkeypatch, value, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert fastattn.get_num_threads(like=np.ones(1)) == expected


def test_a_forked_child_follows_its_own_affinity():
    script = """
        fastattn.attention(q, q, q)
        print(fastattn.get_num_threads(), flush=True)
        if os.fork() == 0:
            others = 1
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
            print(fastattn.get_num_threads(), workers())
            fastattn.set_num_threads(3)
            print(workers(), flush=True)
            os._exit(0)
        os.wait()
    """
    assert printed(script) == [CORES, 1, 0, 2]


def test_a_repeated_call_follows_pytorch():
    script = """
        import torch
        x = torch.from_numpy(q)
        for count in (1, 1, 3):
            torch.set_num_threads(count)
            others = len(os.listdir("/proc/self/task"))
            print(workers(x))
    """
    assert printed(script) == [0, 0, 2]


def test_the_chosen_count_overrides_every_default(monkeypatch):
    def counts():
        return [fastattn.get_num_threads(like=x) for x in (None, torch.ones(1), np.ones(1))]

    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    torch.set_num_threads(3)
    assert counts() == [3, 3, 1]
    fastattn.set_num_threads(2)
    assert counts() == [2, 2, 2]
    assert torch.get_num_threads() == 3
    fastattn.set_num_threads(None)
    assert counts() == [3, 3, 1]


@pytest.mark.parametrize("name", CASES)
def test_each_pass_takes_the_present_count(asked, name):
    case, arguments = CASES[name], CASES[name].arguments()
    torch.set_num_threads(1)
    fastattn.set_num_threads(3)
    results = case(*arguments)
    assert set(asked) == {3}
    asked.clear()
    fastattn.set_num_threads(None)
    results[0].sum().backward()
    assert set(asked) == {1}


@pytest.mark.parametrize("name", CASES)
def test_results_do_not_depend_on_the_count(name):
    runs, arguments = [], CASES[name].arguments()
    for count in (1, 3):
        fastattn.set_num_threads(count)
        runs.append(with_gradients(CASES[name], arguments))
    torch.testing.assert_close(*runs, rtol=0, atol=0)


@pytest.mark.gpu
def test_the_count_leaves_a_gpu_alone():
    qkv = inputs((1, 8, 2, 8), device="cuda")
    expected, contexts = fastattn.attention(*qkv), len(handles._contexts)
    fastattn.set_num_threads(7)
    assert torch.equal(fastattn.attention(*qkv), expected)
    assert len(handles._contexts) == contexts


@pytest.mark.parametrize("count", [0, -1, 1025, 1.5, "2"])
def test_a_bad_count_changes_nothing(count):
    fastattn.set_num_threads(2)
    with pytest.raises(fastattn.ArgumentError, match=f"n is {count!r}"):
        fastattn.set_num_threads(count)
    assert fastattn.get_num_threads() == 2

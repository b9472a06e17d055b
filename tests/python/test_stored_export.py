"""A program that torch.export saved with release 1.0 loads, and gives that release's results.

It takes and returns a dictionary of tuples, with an entry for each call. Its buffers "<call>_<i>"
hold what `with_gradients` gave for that call on the example inputs.
"""

from pathlib import Path

import pytest
import torch

import fastattn
from functions import LAYOUT, with_gradients
from mapping import close
from reference import normal

pytestmark = pytest.mark.filterwarnings("ignore:The given buffer is not writable")


@pytest.fixture(scope="module")
def program():
    fastattn.register_torch_operators()
    return torch.export.load(Path(__file__).with_name("export_1.0.pt2"))


def test_it_calls_every_operator_of_its_release(program):
    names = [str(node.target).split(".") for node in program.graph.nodes]
    assert len({name[1] for name in names if name[0] == "fastattn"}) == 16
    assert LAYOUT.digest in program.graph_module.code


def test_results_and_gradients_are_the_same(program):
    ((given,), _), module = program.example_inputs, program.module()
    for name, arguments in given.items():
        leaves = [x.clone().requires_grad_(x.is_floating_point()) for x in arguments]
        actual = with_gradients(lambda *xs, name=name: module(given | {name: xs})[name], leaves)
        close(actual, [program.state_dict[f"{name}_{i}"] for i in range(len(actual))])


def test_its_dynamic_extent_still_varies(program):
    ((given,), _), qkv, table = (
        program.example_inputs,
        normal(3, 12, 2, 8),
        torch.tensor([0, 2, 12]),
    )
    expected = fastattn.attention(*qkv, cu_seqlens_q=table, cu_seqlens_k=table, causal=True)
    close(program.module()(given | {"ragged": (*qkv, table)})["ragged"], [expected])

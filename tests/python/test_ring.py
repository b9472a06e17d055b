"""fastattn.torch.ring_attention on gloo ranks, against the whole sequence in one process."""

import os
import subprocess
import sys

import pytest
import torch

import fastattn
import mapping
import reference
import ring_rank
from fastattn.torch import ring_attention
from ring_rank import CASES, RINGS


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """What each process saved. They meet through a file, and talk over the loopback interface."""
    folder = tmp_path_factory.mktemp("ring")
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([sys.executable, ring_rank.__file__, folder], env=environment, check=True)
    return [torch.load(folder / f"{rank}.pt") for rank in range(3)]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("size", RINGS)
def test_matches_one_process(ranks, size, name):
    case = CASES[name]
    rows, keys, _, _ = ring_rank.shard_tokens(case, size)
    results = {}
    for result, tokens in (("out", rows), ("dq", rows), ("dk", keys), ("dv", keys)):
        shards = [ranks[rank][size, name][result] for rank in RINGS[size]]
        assert shards[0].dtype == case.dtype
        results[result] = torch.cat(shards, 1)[:, torch.cat(tokens).argsort()]
    if case.tie:
        # This is the tie times the sum of a row's dS, which cancels only to its terms' rounding.
        assert results["dq"][..., 0].abs().max() < 64 * torch.finfo(case.dtype).eps * abs(case.tie)
        results["dq"][..., 0] = 0
    reference.assert_accurate(results, *ring_rank.whole_tensors(case, size), case.options)


@pytest.mark.parametrize("size", [2, 3])
def test_memory_does_not_grow_with_the_ring(ranks, size):
    # In shards: two pairs of k and v, and three of out. Backward has those pairs, two pairs of
    # sums, dq, and three terms. One more pair of k and v would show.
    for rank in RINGS[size]:
        for forward, backward in ranks[rank][size, "memory"]:
            assert 4 < forward < 8
            assert 4 < backward < 13


def test_a_bad_argument_raises_on_every_rank(ranks):
    assert "k has 4 tokens, but with causal must have q's 5" in ranks[1]["short_keys"]
    assert "k has 5 tokens, but a zigzag shard is two equal halves" in ranks[1]["odd_zigzag"]
    for rank in (0, 2):
        assert ranks[rank]["short_keys"] == "the arguments of rank 1 were refused"
    assert all("causal differs on rank" in results["not_causal"] for results in ranks)


def test_autocast(ranks):
    for results in ranks:
        out, expected, dk = results["autocast"]
        torch.testing.assert_close(out, expected, rtol=0, atol=0)
        assert dk.dtype == torch.float32


def test_torch_func(ranks):
    for results in ranks:
        assert len(results["transformed"]) == 8
        for actual, expected in results["transformed"]:
            mapping.close(actual, expected)


def test_needs_a_process_group():
    x = torch.zeros(1, 4, 2, 8)
    with pytest.raises(fastattn.ArgumentError, match="init_process_group"):
        ring_attention(x, x, x)

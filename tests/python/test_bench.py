"""The benchmark's checks, peers and reporting, on small batches."""

import functools
import json
import sys
from dataclasses import replace

import pytest
import torch
from torch.nn.attention import SDPBackend

import compare
import report
import run as bench
import speech
from cases import RATES, Case, Peer, WrongResult, require_alike
from families import attention, blocksparse, cache, decode, softmax, staged, transducer
from families.attention import peers
from families.attention.workload import Batch, Workload
from families.blocksparse import flex
from families.transducer.batch import Batch as Utterances
from timing import CpuTimer

CPU = torch.device("cpu")
WORKLOADS = {
    "dense": Workload([96] * 3, 4, 4, 64, causal=True),
    "bias": Workload([96] * 2, 2, 2, 64, bias=True),
    "ragged": Workload([70, 130, 6, 41], 8, 2, 32, ragged=True, causal=True, dropout_p=0.1),
    "narrow_values": Workload([96] * 2, 2, 2, 48, head_dim_v=32, causal=True),
    "fp32": Workload([70, 130, 6], 2, 2, 32, ragged=True, dtype=torch.float32),
}


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("name", WORKLOADS)
def test_check_passes_right_results_only(name, backward):
    trial = attention.prepare(WORKLOADS[name], CPU, backward)
    assert_check_is_strict(trial)


def assert_check_is_strict(trial):
    result = trial.call()
    trial.check(result)
    for index, tensor in enumerate(result):
        for wrong in (tensor * 1.05, tensor.roll(1, -1), tensor * torch.nan):
            with pytest.raises(WrongResult):
                trial.check([*result[:index], wrong, *result[index + 1 :]])


@pytest.mark.parametrize("name", ["dense", "bias", "narrow_values"])
def test_dense_peer_computes_the_same(name):
    batch = Batch(WORKLOADS[name], CPU)
    forward, backward = (peers.dense(batch, flag, SDPBackend.MATH) for flag in (False, True))
    out, _ = attention.prepare(batch.workload, CPU, False).call()
    torch.testing.assert_close(forward().transpose(1, 2), out, atol=0.02, rtol=0.02)
    attention.check_backward(batch, [x.transpose(1, 2) for x in backward()])


def test_unfused_peer_computes_the_same():
    batch = Batch(Workload([40], 2, 2, 512), CPU)
    attention.check_backward(batch, [x.transpose(1, 2) for x in peers.unfused(batch, True)()])


LATENT = {"heads": 4, "kv_heads": 1, "head_dim": 576, "latent": 512}
PAGED = {
    "single": decode.Workload(3, 64),
    "mixed": decode.Workload(3, 64, chunks=2, chunk=20),
    "chunks": decode.Workload(0, 64, chunks=3, chunk=16),
    "pages_of_1": decode.Workload(0, 128, chunks=2, chunk=80, page_size=1),
    "invariant": decode.Workload(3, 64, invariant=True),
    "fp8": decode.Workload(3, 64, fp8=True),
    "latent": decode.Workload(3, 128, page_size=64, **LATENT),
    "chosen": decode.Workload(5, 128, page_size=1, chosen=16, **LATENT),
}


@pytest.mark.parametrize("name", PAGED)
def test_paged_case(name):
    one = decode.prepare(PAGED[name], CPU)
    assert one.floor(RATES["H200"]) > 0
    assert_check_is_strict(replace(one, call=lambda: [one.call()], check=lambda x: one.check(*x)))
    plain = [peer.prepare()() for peer in one.peers if peer.name == "plain"]
    assert len(plain) == (name in ("pages_of_1", "invariant", "fp8"))
    for out in plain:
        require_alike("out", one.call(), out, 0.06 if name == "fp8" else 0.01)


def test_append_case():
    trial = cache.append(48, CPU)
    trial.check(trial.peers[0].prepare()())
    k_cache, v_cache = trial.call()
    trial.check([k_cache, v_cache])
    for wrong in ([v_cache, v_cache], [k_cache, (v_cache.float() * 1.1).to(v_cache.dtype)]):
        with pytest.raises(WrongResult):
            trial.check(wrong)


MEMORY_BOUND = {
    "rotary": functools.partial(cache.rotary, 2, 20),
    "plain": functools.partial(softmax.plain, 300, 50),
    "mask_dropout/fwd": functools.partial(softmax.mask_dropout, (3, 2, 40, 40), False),
    "mask_dropout/bwd": functools.partial(softmax.mask_dropout, (3, 2, 40, 40), True),
    "ragged": functools.partial(softmax.ragged, [70, 13, 41], 2),
    **{name: functools.partial(staged.prepare, name, [70, 13, 41], 2) for name in staged.PRODUCTS},
}


@pytest.mark.parametrize("name", MEMORY_BOUND)
def test_memory_bound_case(name):
    trial = MEMORY_BOUND[name](CPU)
    result = trial.call()
    for spoil in (lambda x: x * 1.05, lambda x: x.roll(1, -1), lambda x: x * torch.nan):
        with pytest.raises(WrongResult):
            trial.check(spoil(result) if torch.is_tensor(result) else [*map(spoil, result)])
    times, line = bench.run_case(Case(name, lambda: trial), CpuTimer(1), with_peers=True)
    assert len(times) == 2, line
    assert line.startswith("cpu") and "GB/s" in line


@pytest.mark.parametrize("name", ["ragged", *staged.PRODUCTS])
def test_per_sequence_peer_computes_the_same(name):
    trial = MEMORY_BOUND[name](CPU)
    parts = trial.peers[0].prepare()()
    if name.startswith("values"):
        trial.check(torch.cat(parts, 1).transpose(0, 1))
    else:
        trial.check(torch.cat([part.flatten() for part in parts]))


TRANSDUCER = {
    "joint/fwd": functools.partial(transducer.joint, 0.0, False),
    "joint/bwd": functools.partial(transducer.joint, 0.0, True),
    "joint_relu_dropout/fwd": functools.partial(transducer.joint, 0.3, False),
    "joint_relu_dropout/bwd": functools.partial(transducer.joint, 0.3, True),
    "loss": functools.partial(transducer.loss, 20),
    "fused": functools.partial(transducer.fused, 20),
    "unbounded": functools.partial(transducer.fused, 20, bounded=False, peer="unfused"),
    "tdt": functools.partial(transducer.fused, 20, durations=transducer.DURATIONS, peer="plain"),
}


@pytest.mark.parametrize("name", TRANSDUCER)
def test_transducer_case(name):
    trial = TRANSDUCER[name](Utterances([30, 41, 25], [9, 12, 14], 64, CPU))
    times, line = bench.run_case(Case(name, lambda: trial), CpuTimer(1), with_peers=True)
    assert "fastattn" in times, line
    assert len(times) == 2 or "No module named 'torchaudio'" in line, line
    if name.endswith("fwd"):
        one = trial
        trial = replace(one, call=lambda: [one.call()], check=lambda results: one.check(*results))
    assert_check_is_strict(trial)


def test_parakeet_case(monkeypatch):
    trial = transducer.parakeet.training(CPU, 3, 140, **speech.SMALL_PARAKEET)
    result = trial.call()
    trial.check(result)
    for ours, theirs in zip(result, trial.peers[0].prepare()(), strict=True):
        require_alike("a result", ours, theirs, 1e-4)
    right = transducer.parakeet.fused_loss
    monkeypatch.setattr(transducer.parakeet, "fused_loss", lambda *given: 1.1 * right(*given))
    with pytest.raises(WrongResult):
        trial.check(result)


def sparse_workload(pattern, size):
    return blocksparse.Workload(pattern, size, batch=2, tokens=512, heads=2)


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("pattern", ["fixed", "bigbird"])
def test_fused_blocksparse_case(pattern, backward):
    assert_check_is_strict(blocksparse.fused(sparse_workload(pattern, 32), backward, CPU))


@pytest.mark.parametrize("name", blocksparse.STAGES)
def test_staged_blocksparse_case(name):
    one = blocksparse.stage(name, sparse_workload("fixed", 32), CPU)
    assert_check_is_strict(replace(one, call=lambda: [one.call()], check=lambda x: one.check(*x)))


@pytest.mark.parametrize("size", [16, 32, 64])
@pytest.mark.parametrize("pattern", ["fixed", "bigbird"])
def test_flex_masks_show_the_layout(pattern, size):
    batch = blocksparse.Batch(replace(sparse_workload(pattern, size), tokens=1024), CPU)
    tokens = torch.arange(1024)
    expected = batch.present[tokens[:, None] // size, tokens // size]
    expected = expected.tril() if batch.workload.causal else expected

    def listed(counts, columns):
        tiles = torch.zeros(columns.shape[2:], dtype=torch.bool)
        return tiles.scatter(1, columns[0, 0].long(), torch.arange(len(tiles)) < counts[0].T)

    for width in (size, flex.DEFAULT_WIDTH):
        mask, tile_of = flex.block_mask(batch, width), (tokens[:, None] // width, tokens // width)
        partial = listed(mask.kv_num_blocks, mask.kv_indices)
        full = listed(mask.full_kv_num_blocks, mask.full_kv_indices)
        rule = mask.mask_mod(tokens[0], tokens[0], tokens[:, None], tokens)
        assert torch.equal(full[tile_of] | partial[tile_of] & rule, expected)
        # No tile is listed in vain, or masked without need.
        shown = expected.view(len(full), width, -1, width).sum((1, 3))
        assert torch.equal(partial, (shown > 0) & (shown < width**2))


def test_failures_do_not_stop_the_run(monkeypatch, tmp_path, capsys):
    good = attention.prepare(WORKLOADS["fp32"], CPU, False)
    wrong = replace(good, call=lambda: [-x for x in good.call()])
    broken_peer = replace(good, peers=[Peer("absent", lambda: 1 / 0), *good.peers])
    cases = [Case("a/1", lambda: wrong), Case("a/2", lambda: broken_peer), Case("b", lambda: good)]
    cases.insert(0, Case("a/0", lambda: replace(good, call=lambda: [][0])))
    path = tmp_path / "times.json"
    monkeypatch.setattr(attention, "cases", lambda device: cases)
    monkeypatch.setattr(sys, "argv", ["run.py", "a/", "--device", "cpu", "--json", str(path)])

    assert bench.main() == 1
    times = json.loads(path.read_text())["cases"]
    assert {name: list(row) for name, row in times.items()} == {
        "a/0": [],
        "a/1": [],
        "a/2": ["fastattn", "PyTorch per sequence"],
    }
    printed = capsys.readouterr().out
    assert "FAILED WrongResult" in printed
    assert "FAILED IndexError" in printed
    assert "absent skipped (ZeroDivisionError" in printed


def test_report_rewrites_only_the_table(tmp_path, monkeypatch):
    cases = {"attention/a": {"fastattn": 2000, "slow": 4000, "fast": 1000}, "b": {"fastattn": 7}}
    results, page = tmp_path / "times.json", tmp_path / "performance.md"
    results.write_text(json.dumps({"cases": cases, "floors": {"attention/a": 500}}))
    page.write_text("before\n\n| Case | fastattn | old |\n|---|\n| stale |\n\n| other |\n")
    monkeypatch.setattr(sys, "argv", ["report.py", str(results), "--docs", str(tmp_path)])
    report.main()
    lines = page.read_text().splitlines()
    assert lines[0] == "before"
    assert lines[4:] == [
        "| `attention/a` | 2,000 | 500 | 0.50 | fast 1,000; slow 4,000 |",
        "| `b` | 7 |  |  |  |",
        "",
        "| other |",
    ]
    assert "0.50&#215; fast" in (tmp_path / "speed.svg").read_text()


@pytest.mark.parametrize(
    ("times", "status", "line"),
    [({"fastattn": 102}, 0, "+2.0%"), ({"fastattn": 110}, 1, "+10.0% SLOWER"), ({}, 1, "FAILED")],
)
def test_compare_finds_a_worse_case(tmp_path, monkeypatch, capsys, times, status, line):
    old = {"a": {"fastattn": 100}, "b": {"fastattn": 50}, "gone": {"fastattn": 1}}
    for name, cases in (("old", old), ("new", {"a": times, "b": {"fastattn": 40}})):
        (tmp_path / name).write_text(json.dumps({"device": "card", "cases": cases}))
    monkeypatch.setattr(sys, "argv", ["compare.py", str(tmp_path / "old"), str(tmp_path / "new")])
    assert compare.main() == status
    first, second, summary = capsys.readouterr().out.splitlines()
    assert first.endswith(line)
    assert second.endswith("-20.0% faster")
    assert summary.endswith(f"{status} are worse, and 1 in one file only")

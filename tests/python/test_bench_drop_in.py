"""The benchmark's cases that replace PyTorch's attention, and its random sweep, at small sizes."""

import json
import random
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest
import torch

import random_calls
import report
import run as bench
import sweep
from cases import Case, Trial, WrongResult
from families import attention, host, models
from families.attention.workload import Batch, Workload
from timing import CpuTimer

CPU = torch.device("cpu")
NARROW = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}
TEXT = NARROW | {"vocab_size": 100, "num_attention_heads": 4, "initializer_range": 0.2}
# Changes to the configuration, and the length.
SHRUNKEN: dict[str, tuple[dict[str, Any], int]] = {
    "llama_32k": (TEXT | {"num_key_value_heads": 2}, 40),
    "qwen35_4k": (
        TEXT
        | {
            "num_hidden_layers": 4,
            "initializer_range": 0.05,
            "linear_num_key_heads": 1,
            "linear_num_value_heads": 2,
        },
        40,
    ),
    "deepseek_8k": (TEXT | {"num_key_value_heads": 4, "q_lora_rank": 8, "kv_lora_rank": 8}, 40),
    "gemma4_8k": (TEXT | {"num_hidden_layers": 2, "vocab_size_per_layer_input": 100}, 40),
    "bert_fp32": (TEXT, 40),
    "swin": ({"embed_dim": 16, "depths": [2], "num_heads": [2], "image_size": 56}, 56),
    "parakeet": (NARROW | {"subsampling_conv_channels": 8}, 81),
}


def shrunken(name: str) -> models.Model:
    model, (changes, length) = models.TRAINED[name], SHRUNKEN[name]
    return replace(model, config=model.config | changes, batch=min(model.batch, 2), length=length)


def assert_runs(trial: Trial, peer: str, **fields: Any) -> None:
    times, line = bench.run_case(Case("", lambda: trial, **fields), CpuTimer(1), with_peers=True)
    assert list(times) == ["fastattn", peer], line
    first, *rest = trial.call()
    with pytest.raises(WrongResult):
        trial.check([first.roll(1, -1), *rest])


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("option", [{"key_mask": True}, {"softcap": 2.0}, {"kept_share": 0.5}])
def test_an_option_against_the_plain_call(option: dict[str, Any], backward: bool) -> None:
    trial = attention.prepare(Workload([400], 2, 2, 16, **option), CPU, backward)
    assert_runs(trial, "plain")
    if "key_mask" not in option:
        with pytest.raises(WrongResult):
            trial.check(trial.peers[0].prepare()())


def test_block_masks_keep_their_share_and_differ() -> None:
    masks = torch.stack(Batch(Workload([2048], 2, 2, 8, kept_share=1 / 8), CPU).block_masks)
    assert (masks.sum(-1) == 2).all()
    assert len(masks.unique(dim=0)) == len(masks) > 1


def test_growing_keys() -> None:
    trial = host.growing_keys(3, 20, CPU)
    assert [trial.call()[1].shape[2] for _ in range(3)] == [4, 5, 6]
    assert_runs(trial, "PyTorch")


@pytest.mark.parametrize("name", models.TRAINED)
def test_training_step(name: str) -> None:
    trial = models.training(shrunken(name), CPU)
    assert trial.kernel == "cpu"
    assert_runs(trial, models.TRAINED[name].peer)
    output, gradients = trial.call()
    with pytest.raises(WrongResult, match="gradient"):
        trial.check([output, [1.2 * x for x in gradients]])


@pytest.mark.parametrize(("name", "peer"), [("llama_32k", "sdpa"), ("qwen35_4k", "transformers")])
def test_generation(name: str, peer: str) -> None:
    trial = models.generation(shrunken(name), CPU)
    assert_runs(trial, peer, measure=models.time_of_a_token)


def test_random_calls_agree_with_pytorch() -> None:
    generator = random.Random(0)
    shapes = {shape.mask: shape for shape in (random_calls.draw(generator) for _ in range(300))}
    assert set(shapes) == {mask for masks in random_calls.MASKS.values() for mask in masks}
    for shape in shapes.values():
        queries = 30 if shape.queries == shape.keys else min(shape.queries, 5)
        for case in random_calls.cases(0, replace(shape, batch=2, queries=queries, keys=30), CPU):
            assert_runs(case.prepare(), "PyTorch")


def test_a_sweep_goes_into_the_report(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    for name in ("LONGEST", "LONGEST_CACHE", "LONGEST_LEARNED"):
        monkeypatch.setattr(random_calls, name, 50)
    draw = random_calls.draw
    monkeypatch.setattr(random_calls, "draw", lambda source: replace(draw(source), batch=1))
    page, results = tmp_path / "performance.md", tmp_path / "sweep.json"
    assert sweep.sweep_random(3, 5, results, CpuTimer(1), CPU) == 0
    shutil.copy(report.DOCS / page.name, page)
    monkeypatch.setattr(sys, "argv", ["", "--sweep", str(results), "--docs", str(tmp_path)])
    report.main()
    assert "On one CPU, with seed 5:" in page.read_text()
    assert "| Forward | 3 |" in page.read_text()


def test_report_writes_the_distribution(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    page, results = tmp_path / "performance.md", tmp_path / "sweep.json"
    shutil.copy(report.DOCS / page.name, page)
    monkeypatch.setattr(sys, "argv", ["", "--sweep", str(results), "--docs", str(tmp_path)])
    pages = []
    for times in ([7], [40, 10, 20, 80]):
        cases = {f"{n} fwd": {"fastattn": time, "PyTorch": 20} for n, time in enumerate(times)}
        results.write_text(json.dumps({"device": "card", "seed": 3, "cases": cases}))
        report.main()
        pages.append(page.read_text().splitlines())
    assert [new for old, new in zip(*pages, strict=True) if old != new] == [
        "| Forward | 4 | 0.50 | 0.50 | 1.00 | 2.00 | 4.00 | 4.00 | 1.41 | 50% |"
    ]
    assert "On one card, with seed 3:" in pages[1]


def test_a_first_distribution_keeps_the_next_section(tmp_path):
    results = tmp_path / "sweep.json"
    cases = {"0 fwd": {"fastattn": 7, "PyTorch": 20}}
    results.write_text(json.dumps({"device": "card", "seed": 3, "cases": cases}))
    following = "### Next\n\n| A |\n|---|\n\n"
    text = report.with_distribution(f"### Random calls\n\nWords.\n\n{following}", results)
    assert "| Forward | 1 |" in text
    assert text.endswith(following)

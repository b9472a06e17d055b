"""examples/bert.py on a whole pretrained model."""

import importlib
import sys

import pytest

import fastattn

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


@pytest.fixture(scope="module")
def bert():
    # Imported here, because transformers takes seconds to load even when no test needs it.
    example = importlib.import_module("bert")
    try:
        example.transformers.AutoConfig.from_pretrained(MODEL)
    except OSError as error:
        pytest.skip(f"cannot download {MODEL}: {error}")
    return example


@pytest.fixture
def run(bert, monkeypatch):
    def run_example(*arguments):
        command = ["bert.py", "--model", MODEL, "--device", "cpu", *map(str, arguments)]
        monkeypatch.setattr(sys, "argv", command)
        return bert.main()

    return run_example


def test_finds_paraphrases_and_matches_transformers(run, capsys):
    assert run("--compare", "--pairs", 7) == 0
    printed = capsys.readouterr().out
    assert "kernels: forward cpu" in printed
    assert "How do I reset my password?\n       I forgot my password" in printed
    assert printed.endswith("matches transformers\n")


@pytest.mark.parametrize(
    "spoil",
    [lambda k, v: (k, v.flip(0)), lambda k, v: (k + 0.01 * (k - k.detach()), v)],
    ids=["values", "gradient_only"],
)
def test_comparison_notices_wrong_attention(run, monkeypatch, tmp_path, spoil):
    text, attention = tmp_path / "text", fastattn.attention
    text.write_text("The cat sat on the mat.\n\nA dog barked twice and went to sleep.\n")
    monkeypatch.setattr(
        fastattn, "attention", lambda q, k, v, **options: attention(q, *spoil(k, v), **options)
    )
    assert run(text, "--compare") == 1


def test_bad_file_is_explained(run, tmp_path, capsys):
    (tmp_path / "blank").write_text("\n \n")
    assert run(tmp_path / "blank") == 2
    assert "has no text" in capsys.readouterr().err
    assert run(tmp_path / "absent") == 2
    assert "No such file" in capsys.readouterr().err

"""The two programs that generate text: python -m fastattn.rwkv, and examples/generate.c."""

import collections
import importlib.util
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from families import rwkv4, rwkv7
from fastattn.rwkv import __main__ as command
from fastattn.rwkv._text import WorldTokenizer, generate, sample
from fastattn.rwkv.model import load
from stored import stored_file

CPU = torch.device("cpu")
# Between them they have every escape that repr writes, and both of its quotes.
PIECES = [*"abcdefghijklmnopqrstuvwxyz .", "th", "the", " the", "\n", "\r\t", "\\", "'", "'\""]
PIECES += ["\0", "\x85", "\u2028", "\U000e0001", "é", "日本", "🙂", b"\xe6\x97", b"\xa5"]
SIZE = rwkv7.Size(3, 39, 101, len(PIECES) + 3, head_size=13, ranks=(5, 7, 3, 19))
PROMPT = "then the 日本 é\\'\"\x85\u2028\U000e0001\r\t🙂 日."


def utf8(piece):
    return piece if isinstance(piece, bytes) else piece.encode()


def vocabulary_text(pieces=PIECES):
    return "".join(f"{i} {piece!r} {len(utf8(piece))}\n" for i, piece in enumerate(pieces, 1))


def weights_of(size=SIZE):
    return rwkv7.weights.random_checkpoint(size, CPU)


@pytest.fixture
def files(tmp_path):
    model, vocabulary = tmp_path / "model.safetensors", tmp_path / "vocabulary.txt"
    save_file(weights_of(), model)
    vocabulary.write_bytes(vocabulary_text().encode())
    return model, vocabulary


class Stopped(Exception):
    """A program failed, with this message."""


@pytest.fixture
def in_python(capsys):
    def run(model, vocabulary, *options):
        tokenizer = [] if vocabulary is None else [f"--tokenizer={vocabulary}"]
        try:
            command.main([str(model), *tokenizer, "--device=cpu", *options])
        except SystemExit as stop:
            raise Stopped(f"{stop} {capsys.readouterr().err}") from None
        return capsys.readouterr()

    return run


@pytest.fixture
def in_c():
    program = Path(os.environ.get("FASTATTN_LIBRARY", "")).parent / "examples/generate"
    if not program.is_file():
        pytest.skip("FASTATTN_LIBRARY is not in a build that has the examples")

    def run(model, vocabulary, *options):
        words = [program, model, "--tokenizer", vocabulary, "--device=cpu", *options]
        result = subprocess.run(words, capture_output=True, timeout=60)
        out, err = (x.decode(errors="replace") for x in (result.stdout, result.stderr))
        assert result.returncode in (0, 1), err
        if result.returncode:
            raise Stopped(err)
        return out, err

    return run


@pytest.fixture(params=["in_python", "in_c"])
def either(request):
    return request.getfixturevalue(request.param)


def greedy_text(model, vocabulary, prompt, count):
    tokenizer = WorldTokenizer(vocabulary)
    pieces = map(tokenizer.piece, generate(model, tokenizer.encode(prompt), count, 0))
    return prompt + b"".join(pieces).decode(errors="replace") + "\n"


@pytest.mark.parametrize(
    ("prompt", "dtype", "uint8"),
    [(PROMPT, "float32", False), ("a", "float32", True), ("abcde" * 206, "float16", False)],
    ids=["float32", "uint8", "float16_in_pieces"],
)
def test_greedy_text(either, files, device, prompt, dtype, uint8):
    model = load(files[0], dtype=getattr(torch, dtype), device=device, uint8=uint8)
    expected = greedy_text(model, files[1], prompt, 30)
    assert len(set(expected.removeprefix(prompt))) > 5
    options = [f"--device={device}", f"--dtype={dtype}", *["--uint8"] * uint8]
    out, err = either(*files, "--prompt", prompt, "--tokens=30", "--temperature=0", *options)
    assert out == expected
    assert re.search(r"30 tokens in .*: [\d.]+ tokens a second\n$", err)


def test_seeds_repeat_and_top_p_narrows(either, files, device):
    def text(*options):
        return either(*files, "--prompt=a", "--tokens=20", f"--device={device}", *options)[0]

    assert text("--seed=1") == text("--seed=1", "--top-p=1")
    assert text("--top-p=0.01") == greedy_text(load(files[0], device=device), files[1], "a", 20)
    assert text("--temperature=1e-60") == text("--temperature=0")
    if device == "cpu":
        assert text("--seed=1") != text("--seed=2")


# At a temperature of 2 these are drawn, and top-p 0.8 leaves the first three.
LIKELY = {2500: 0.4, 7: 0.3, 1024: 0.15, 2050: 0.1, 1023: 0.05}


def fixed_logits():
    logits = torch.full((2501,), -100.0)
    logits[list(LIKELY)] = 2 * torch.tensor(list(LIKELY.values())).log()
    return logits


def assert_drawn_from_top(tokens, kept):
    shares = dict(list(LIKELY.items())[:kept])
    counts, total = collections.Counter(tokens), sum(shares.values())
    assert set(counts) == set(shares)
    for token, share in shares.items():
        assert counts[token] / len(tokens) == pytest.approx(share / total, abs=0.035)


@pytest.mark.parametrize(("top_p", "kept"), [(1, 5), (0.8, 3)])
def test_python_samples_the_distribution(top_p, kept):
    logits = fixed_logits()[None]
    assert_drawn_from_top([int(sample(logits, 2, top_p)) for _ in range(2000)], kept)


@pytest.mark.parametrize(("top_p", "kept"), [(1, 5), (0.8, 3)])
def test_c_samples_the_distribution(in_c, files, top_p, kept):
    weights = dict(weights_of(rwkv7.Size(1, 8, 8, 2501, 8, (1, 1, 1, 1))))
    weights["ln_out.weight"], weights["ln_out.bias"] = torch.zeros(8), torch.ones(8)
    weights["head.weight"] = fixed_logits()[:, None].repeat(1, 8) / 8
    save_file(weights, files[0])
    files[1].write_text(vocabulary_text([f"{token} " for token in range(1, 2501)]))
    out, _ = in_c(*files, "--prompt=1 ", "--tokens=2000", "--temperature=2", f"--top-p={top_p}")
    assert_drawn_from_top([int(word) for word in out.split()[1:]], kept)


def test_the_real_world_vocabulary(in_python, in_c, files):
    if (package := importlib.util.find_spec("rwkv")) is None:
        pytest.skip("the rwkv package is not installed")
    from rwkv.rwkv_tokenizer import TRIE_TOKENIZER

    vocabulary = Path(package.origin).with_name("rwkv_vocab_v20230424.txt")
    theirs = TRIE_TOKENIZER(str(vocabulary))
    save_file(weights_of(rwkv7.Size(1, 16, 16, 65536, 16, (2, 2, 2, 2))), files[0])
    tokens = generate(load(files[0]), theirs.encode(PROMPT), 20, 0)
    expected = PROMPT + theirs.decodeBytes(tokens).decode(errors="replace") + "\n"
    options = f"--prompt={PROMPT}", "--tokens=20", "--temperature=0"
    for program in (in_python, in_c):
        assert program(files[0], vocabulary, *options)[0] == expected


def test_files_as_people_save_them(either, files):
    options = f"--prompt={PROMPT}", "--tokens=10", "--temperature=0"
    expected = either(*files, *options)[0]
    lines = vocabulary_text().split("\n")
    files[1].write_bytes(("\ufeff" + " \r\n".join(["", *reversed(lines)])).encode())
    weights = {f"_orig_mod.{name}": x.squeeze().float() for name, x in weights_of().items()}
    save_file(weights | {"step": torch.tensor(7)}, files[0], metadata={"note": 'a "{run}"\\'})
    assert either(*files, *options)[0] == expected


def test_damaged_vocabularies_are_named(either, files):
    text = vocabulary_text()
    for content, words in (
        (text[:-6].encode(), f"line {len(PIECES)}.* must be like 7 'ab' 2"),
        (b'{"version": "1.0"}', "line 1.* must be like"),
        (text.encode("utf-16"), "is not UTF-8 text"),
        (text.replace("é", "Ã©").encode(), "that text has 4 bytes"),
        (f"{text}1 'zz' 2".encode(), "an earlier line has that token|has token 1 again"),
        (f"{text}99 'zz' 2".encode(), "belongs to another model"),
        (text.replace("1 'a' 1\n", "", 1).encode(), "has no token for"),
    ):
        files[1].write_bytes(content)
        with pytest.raises(Stopped, match=words):
            either(*files, "--prompt=a")
    files[1].write_bytes(text.encode())
    save_file(weights_of(SIZE._replace(vocabulary=400)), files[0])
    with pytest.raises(Stopped, match="but the model 400: it is truncated"):
        either(*files)


def test_wrong_models_are_named(either, files):
    weights, one = weights_of(), torch.ones(39)
    for content, words in (
        (weights | {"blocks.1.ffn.s_emb.weight": one}, r"s_emb\.weight, which RWKV-7 does not"),
        ({x: weights[x] for x in weights if x != "blocks.2.att.v1"}, r"has no blocks\.2\.att\.v1"),
        (weights | {"blocks.0.att.g1": torch.ones(19, 39)}, r"g1 has shape \[19, 39\], but must"),
        (weights | {"ln_out.bias": one.char()}, "ln_out.bias has type"),
        (weights | {"ln_out.bias": one * torch.nan}, "the logits are not finite"),
        ({"blocks.0.att.time_maa_x": one}, "RWKV-6"),
        ({"wte.weight": one}, r"wte\.weight"),
    ):
        save_file(content, files[0])
        with pytest.raises(Stopped, match=words):
            either(*files, "--prompt=a")


@pytest.mark.parametrize("temperature", "01")
@pytest.mark.parametrize(("name", "rows"), [("head.weight", 7), ("emb.weight", slice(2, None))])
def test_one_logit_or_later_step_of_nan_stops_the_text(either, files, name, rows, temperature):
    weights = weights_of()
    damaged = weights[name].clone()
    damaged[rows] = torch.nan
    save_file(weights | {name: damaged}, files[0])
    with pytest.raises(Stopped, match="the logits are not finite"):
        either(*files, "--prompt=a", f"--temperature={temperature}")


def test_c_names_damaged_files(in_c, files):
    whole = files[0].read_bytes()
    size = int.from_bytes(whole[:8], "little")

    def with_header(text):
        return len(text).to_bytes(8, "little") + text + whole[8 + size :]

    header = json.loads(whole[8 : 8 + size])
    expected = in_c(*files, "--prompt=a")[0]
    files[0].write_bytes(with_header(json.dumps(header, indent=1, sort_keys=True).encode()))
    assert in_c(*files, "--prompt=a")[0] == expected

    header["emb.weight"]["shape"][0] += 1
    torch.save(weights_of(), files[0])
    for content, words in (
        (files[0].read_bytes(), r"but a zip archive, as \.pth"),
        (b"GGUF" + bytes(20), "but a GGUF file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "but a Git LFS pointer"),
        (b"", "is empty"),
        (whole[:5], "is truncated"),
        (whole[:500], "is truncated: it has 500 bytes, but its header alone needs"),
        (whole[:-1], f"is truncated: it has {len(whole) - 1} bytes, but its tensors need"),
        (with_header(whole[8:500]), "has a damaged header: expected"),
        (with_header(json.dumps(header).encode()), "emb.weight has .* but its shape needs"),
    ):
        files[0].write_bytes(content)
        with pytest.raises(Stopped, match=words):
            in_c(*files, "--prompt=a")


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--prompt=", "one or more tokens"),
        ("--tokens=-1", "--tokens"),
        ("--temperature=nan", "--temperature"),
        ("--top-p=90", "--top-p is '?90"),
        (f"--seed={2**64}", "--seed is"),
        ("--dtype=half", "float16"),
        ("--tokenizer=absent.txt", "No such file"),
    ],
)
def test_bad_options_are_named(either, files, option, words):
    with pytest.raises(Stopped, match=words):
        either(*files, option)


def test_python_reverses_digits(in_python, files):
    files[1].write_text("".join(f"{i} {text!r} 1\n" for i, text in enumerate("0123456789,#")))
    options = "--prompt=31415926,", "--tokens=9", "--temperature=0"
    out, err = in_python(stored_file("rwkv7_reverse_digits.npz"), files[1], *options)
    assert out == "31415926,62951413#\n"
    assert err.startswith(f"\rloading [{' ' * 25}]   0%\r") and f"[{'#' * 25}] 100%\n" in err


def test_python_runs_rwkv4_on_bytes_or_a_tokenizer_json(in_python, files, tmp_path):
    from tokenizers import ByteLevelBPETokenizer

    with pytest.raises(Stopped, match="not bytes, so it needs --tokenizer"):
        in_python(files[0], None)
    weights = rwkv4.weights.random_checkpoint(rwkv4.Size(2, 32, 64, 256), CPU)
    torch.save(weights, path := tmp_path / "model.pth")
    model, options = load(weights, uint8=True), ("--prompt=é", "--temperature=0", "--uint8")
    text = bytes([*"é".encode(), *generate(model, list("é".encode()), 8, 0)])
    assert in_python(path, None, *options, "--tokens=8")[0] == text.decode(errors="replace") + "\n"

    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([], show_progress=False)
    prompt = tokenizer.encode("é").ids
    tokenizer.enable_truncation(1)
    tokenizer.enable_padding(length=4)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    text = tokenizer.decode([*prompt, *generate(model, prompt, 30, 0)])
    out, _ = in_python(path, tmp_path / "tokenizer.json", *options, "--tokens=30")
    assert out == text.rstrip("\ufffd") + "\n"
    with pytest.raises(Stopped, match=r"model\.pth is not UTF-8"):
        in_python(path, path)

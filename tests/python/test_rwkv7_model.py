"""The RWKV-7 example, with a trained model that reverses up to 60 digits."""

import functools

import numpy as np
import pytest
import torch

import fastattn
import rwkv7 as example
from rwkv_text import WorldTokenizer, read_checkpoint
from stored import stored_file

COMMA, END, MOST_DIGITS = 10, 11, 60
SAMPLES_PER_LENGTH = 8  # 15,120 predictions in all, of which 15 may be wrong


def checkpoint():
    return stored_file("rwkv7_reverse_digits.npz")


@functools.cache
def problems():
    """Tokens [B, T], each row "digits , reversed digits end", and each row's count of digits."""
    random = np.random.default_rng(0)
    counts = random.permutation(np.arange(1, MOST_DIGITS + 1).repeat(SAMPLES_PER_LENGTH))
    tokens = np.zeros((len(counts), 2 * MOST_DIGITS + 2), np.int64)
    for row, count in zip(tokens, counts, strict=True):
        digits = [random.integers(1, 10), *random.integers(10, size=count - 1)]
        row[: 2 * count + 2] = [*digits, COMMA, *digits[::-1], END]
    return torch.from_numpy(tokens), torch.from_numpy(counts)


def feed(model, tokens, lengths, feeding, state):
    """The logits of the tokens within the lengths, end to end."""
    live = torch.arange(tokens.shape[1], device=model.device) < lengths[:, None]
    if feeding == "padded":
        return model.logits(model.hidden(tokens, state, lengths=lengths))[live]
    if feeding == "ragged":
        offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
        return model.logits(model.hidden(tokens[live], state, cu_seqlens=offsets))
    token = tokens[:, 0].clone()
    step, rows = model.graphed(token, state), []
    for column in tokens.T:
        token.copy_(column)
        rows.append(step().clone())
    return torch.stack(rows, 1)[live]


@pytest.mark.parametrize("feeding", ["padded", "ragged", "one by one"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_reverses_digits(device, dtype, feeding):
    model = example.Model(example.load_weights(checkpoint()), dtype=dtype, device=device)
    tokens, counts = (x.to(device) for x in problems())
    logits = feed(model, tokens[:, :-1], 2 * counts + 1, feeding, model.new_state(len(tokens)))
    places = torch.arange(tokens.shape[1] - 1, device=device)
    live, answering = places <= 2 * counts[:, None], places >= counts[:, None]
    right = (logits.argmax(-1) == tokens[:, 1:][live])[answering[live]]
    assert len(right) > 15_000
    assert right.float().mean() >= 0.999


@pytest.mark.parametrize("feeding", ["padded", "ragged"])
def test_a_batch_leaves_the_state_of_its_rows(device, feeding):
    model = example.Model(example.load_weights(checkpoint()), device=device)
    tokens, lengths = torch.randint(10, (4, 9), device=device), [9, 0, 4, 0]
    state = model.new_state(4)
    model(tokens, state)
    feed(model, tokens, torch.tensor(lengths, device=device), feeding, state)
    for row, length in enumerate(lengths):
        alone = model.new_state()
        model(torch.cat([tokens[row], tokens[row, :length]])[None], alone)
        kept = [tuple(x[row, None] for x in layer) for layer in state]
        torch.testing.assert_close(kept, alone, rtol=1e-3, atol=1e-3)


def under_official_names():
    """As in a released checkpoint, which may lack the first layer's unused v0, v1 and v2."""
    prefixes = {"e.": "emb.", "lno.": "ln_out.", "o.": "head."}
    parts = {"ln{}a": "ln1", "ln{}b": "ln2", "rwkv{}": "att", "ffn{}": "ffn"}
    for layer in (0, 1):
        for old, new in {**parts, "rosa{}.o": "att.output"}.items():
            prefixes[f"{old.format(layer + 1)}."] = f"blocks.{layer}.{new}."
    return {
        new + name.removeprefix(old): torch.from_numpy(value)
        for name, value in read_checkpoint(checkpoint()).items()
        for old, new in prefixes.items()
        if name.startswith(old) and name not in ("rwkv1.v0", "rwkv1.v1", "rwkv1.v2")
    }


def test_example_reads_each_format(tmp_path, capsys):
    from safetensors.torch import save_file

    weights, vocabulary = under_official_names(), tmp_path / "vocabulary.txt"
    vocabulary.write_text("".join(f"{i} {text!r} 1\n" for i, text in enumerate("0123456789,#")))
    torch.save(weights, tmp_path / "model.pth")
    save_file(weights, tmp_path / "model.safetensors")
    np.savez(tmp_path / "model.npz", **weights)
    options = ["--device=cpu", f"--tokenizer={vocabulary}", "--tokens=9", "--temperature=0"]
    for path in (checkpoint(), *tmp_path.glob("model.*")):
        example.main([str(path), *options, "--prompt=31415926,"])
        assert capsys.readouterr().out == "31415926,62951413#\n"
    del weights["blocks.1.att.k_a"]
    torch.save(weights, tmp_path / "model.pth")
    with pytest.raises(SystemExit, match=r"has no blocks\.1\.att\.k_a"):
        example.main([str(tmp_path / "model.pth"), *options, "--prompt=1,"])


def test_ln0_normalises_the_embedding():
    weights, tokens = under_official_names(), torch.randint(12, (2, 9))
    scale, bias = torch.randn(2, 32)
    with_ln0 = weights | {"blocks.0.ln0.weight": scale, "blocks.0.ln0.bias": bias}
    folded = weights | {"emb.weight": torch.layer_norm(weights["emb.weight"], [32], scale, bias)}
    torch.testing.assert_close(example.Model(with_ln0)(tokens), example.Model(folded)(tokens))


@pytest.mark.parametrize(
    "name",
    [
        "blocks.1.ffn.s_emb.weight",
        "blocks.0.ffn.s1",
        "blocks.0.att.time_state",
        "blocks.3.ln1.weight",
        "emb.bias",
    ],
)
def test_unknown_tensors_are_refused(name):
    with pytest.raises(fastattn.ArgumentError, match=f"has {name}, which RWKV-7 does not"):
        example.Model(under_official_names() | {name: torch.ones(32)})


def test_example_names_the_first_unknown_tensors(tmp_path):
    extras = {f"blocks.0.ffn.s{index}": torch.ones(3) for index in range(11)}
    torch.save(under_official_names() | extras, tmp_path / "model.pth")
    with pytest.raises(SystemExit, match=r"has blocks\.0\.ffn\.s0, .*\.s7 and 3 more, which"):
        example.main([str(tmp_path / "model.pth"), "--device=cpu"])


def test_what_checkpoints_hold_unused_is_accepted():
    weights, tokens = under_official_names(), torch.randint(12, (2, 9))
    unused = {f"blocks.0.att.v{part}": weights[f"blocks.1.att.v{part}"] for part in "012"}
    unused |= {f"blocks.1.ln0.{part}": torch.randn(32) for part in ("weight", "bias")}
    unused |= {"step": torch.tensor(7), "run": "digits"}
    assert torch.equal(example.Model(weights | unused)(tokens), example.Model(weights)(tokens))


def test_world_tokenizer_takes_the_longest_match(tmp_path):
    path = tmp_path / "vocabulary.txt"
    path.write_text("1 'a' 1\n2 ' ' 1\n3 'a a' 3\n4 b'\\xc3' 1\n5 b'\\xa9' 1\n")
    tokenizer = WorldTokenizer(path)
    assert tokenizer.encode("a a aé") == [3, 2, 1, 4, 5]
    assert tokenizer.decode([3, 2, 1, 4, 5, 0]) == "a a aé"
    with pytest.raises(ValueError, match="no token for b'b'"):
        tokenizer.encode("ab")
    path.write_text("1 'a 1\n")
    with pytest.raises(ValueError, match="a line must be like"):
        WorldTokenizer(path)

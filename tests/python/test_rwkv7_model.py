"""RWKV-7 through the fused blocks: a trained model that reverses digits, batches and slots."""

import functools
import re

import numpy as np
import pytest
import torch

import fastattn
from families.rwkv7 import reference
from families.rwkv7.weights import Size, random_checkpoint
from fastattn import rwkv
from fastattn.rwkv.model import load
from stored import stored_file

COMMA, END, MOST_DIGITS = 10, 11, 60
SAMPLES_PER_LENGTH = 8  # 15,120 predictions in all, of which 15 may be wrong
SMALL = Size(layers=2, channels=32, ffn=48, vocabulary=20, head_size=16, ranks=(5, 8, 3, 9))


def small_weights():
    return random_checkpoint(SMALL, torch.device("cpu"))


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
    model = load(checkpoint(), dtype=dtype, device=device)
    tokens, counts = (x.to(device) for x in problems())
    logits = feed(model, tokens[:, :-1], 2 * counts + 1, feeding, model.new_state(len(tokens)))
    places = torch.arange(tokens.shape[1] - 1, device=device)
    live, answering = places <= 2 * counts[:, None], places >= counts[:, None]
    right = (logits.argmax(-1) == tokens[:, 1:][live])[answering[live]]
    assert len(right) > 15_000
    assert right.float().mean() >= 0.999


@pytest.mark.parametrize("feeding", ["padded", "ragged"])
def test_a_batch_leaves_the_state_of_its_rows(device, feeding):
    model = load(small_weights(), device=device)
    tokens, lengths = torch.randint(10, (4, 9), device=device), [9, 0, 4, 0]
    state = model.new_state(4)
    model(tokens, state)
    feed(model, tokens, torch.tensor(lengths, device=device), feeding, state)
    for row, length in enumerate(lengths):
        alone = model.new_state()
        model(torch.cat([tokens[row], tokens[row, :length]])[None], alone)
        kept = [tuple(x[row, None] for x in layer) for layer in state]
        torch.testing.assert_close(kept, alone, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("count", [1, 6])
@pytest.mark.parametrize("uint8", [False, True])
def test_a_graph_follows_its_lengths_and_slots(device, uint8, count):
    model = load(small_weights(), device=device, uint8=uint8)
    pool, tokens = model.new_state(4), torch.randint(20, (3, count), device=device)
    model(torch.randint(20, (4, 5), device=device), pool)
    lengths, slots = torch.zeros(2, 3, dtype=torch.int64, device=device)
    step = model.graphed(tokens.squeeze(1), pool, lengths=lengths, slots=slots)
    for places, sizes in (([2, -1, 0], [count, count, 1]), ([3, 2, 1], [1, count, 0])):
        before = [[x.clone() for x in layer] for layer in pool]
        slots.copy_(torch.tensor(places))
        lengths.copy_(torch.tensor(sizes))
        logits = step()
        for row, (slot, size) in enumerate(zip(places, sizes, strict=True)):
            if slot >= 0 and size > 0:
                own = [tuple(x[slot, None] for x in layer) for layer in before]
                expected = reference.logits(model, tokens[row, None, :size], own)
                torch.testing.assert_close(logits[row], expected[0], rtol=0, atol=1e-4)
                model(tokens[row, None, :size], own)
        torch.testing.assert_close(pool, before, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-4), (torch.float16, 2e-2)])
@pytest.mark.parametrize("head_size", [13, 64])
def test_odd_ranks_and_widths(device, head_size, dtype, error):
    size = Size(3, 3 * head_size, 101, 51, head_size, ranks=(5, 7, 3, 19))
    model = load(random_checkpoint(size, torch.device("cpu")), dtype=dtype, device=device)
    tokens, state = torch.randint(51, (1, 78), device=device), model.new_state()
    for end, piece in ((77, tokens[:, :77]), (78, tokens[:, 77])):
        expected = reference.logits(model, tokens[:, :end], model.new_state())
        torch.testing.assert_close(model(piece, state), expected, rtol=0, atol=error)


def test_blocks_take_numpy_arrays():
    layers = load(small_weights()).layers

    def run(convert):
        x, v_first, results = convert(torch.linspace(-1, 1, 7 * 32).view(7, 32).sin()), None, []
        offsets = convert(torch.tensor([0, 2, 7]))
        for att, ffn, _ in layers:
            att, ffn = (type(w)(*(p if p is None else convert(p) for p in w)) for w in (att, ffn))
            x, state, v_first = rwkv.att7(x, att, None, v_first, cu_seqlens=offsets)
            x, sx = rwkv.ffn7(x, ffn, cu_seqlens=offsets)
            results += [x, v_first, *state, sx]
        return results

    shapes = [(7, 32), (7, 32), (2, 32), (2, 2, 16, 16), (2, 32)]
    for array, tensor, shape in zip(run(np.asarray), run(torch.clone), 2 * shapes, strict=True):
        assert isinstance(array, np.ndarray) and array.shape == shape
        np.testing.assert_array_equal(array, tensor)


def test_refusals_leave_the_state():
    model, x = load(small_weights()), torch.randn(2, 5, 32)
    first, later = (layer.att for layer in model.layers)
    _, state, v_first = rwkv.att7(x, first)
    before = [part.clone() for part in state]
    for message, changes in {
        "not Att7Weights": {"weights": model.layers[0].ffn},
        "r_k has rank 1": {"weights": first._replace(r_k=first.r_k.flatten())},
        "w1 requires a gradient": {"weights": first._replace(w1=first.w1.clone().requires_grad_())},
        "v_first is None, but weights.v1 is not": {"weights": later},
        "v_first is given, but": {"v_first": v_first},
        "rwkv.att7: x_w has shape": {"weights": first._replace(x_w=first.x_w[1:])},
        r"must be \[T, C\] with cu_seqlens": {"cu_seqlens": torch.tensor([0, 5, 10])},
        "cu_seqlens has shape": {"x": x[0], "cu_seqlens": torch.tensor(0)},
        r"the tuple \(sx, state\)": {"state": state[1]},
    }.items():
        with pytest.raises(fastattn.ArgumentError, match=message):
            rwkv.att7(**{"x": x, "weights": first, "state": state, "state_out": state, **changes})
    torch.testing.assert_close(state, before, rtol=0, atol=0)
    with pytest.raises(fastattn.ArgumentError, match="state has 5 tensors in a layer"):
        model(torch.tensor([1]), [(x,) * 5] * 2)
    with pytest.raises(fastattn.ArgumentError, match=r"tokens has shape \[2, 0\], but T must"):
        model(torch.zeros(2, 0, dtype=torch.int64))


def test_ln0_normalises_the_embedding():
    weights, tokens = dict(small_weights()), torch.randint(20, (2, 9))
    expected = load(weights)(tokens)
    norm = [weights.pop(f"blocks.0.ln0.{part}").float() for part in ("weight", "bias")]
    weights["emb.weight"] = torch.layer_norm(weights["emb.weight"].float(), [32], *norm)
    torch.testing.assert_close(load(weights)(tokens), expected)


@pytest.mark.parametrize(
    "name",
    [
        "blocks.1.ffn.s_emb.weight",
        "blocks.0.ffn.s1",
        "blocks.0.att.time_state",
        "blocks.3.ln1.weight",
        "blocks.0.att.key.bias",
        "emb.bias",
    ],
)
def test_unknown_tensors_are_refused(name):
    with pytest.raises(fastattn.ArgumentError, match=f"has {name}, which RWKV-7 does not"):
        load(small_weights() | {name: torch.ones(32)})


def test_what_checkpoints_hold_unused_is_accepted():
    weights, tokens = small_weights(), torch.randint(20, (2, 9))
    fewer = {name: x for name, x in weights.items() if not re.match(r"blocks.0.att.v\d", name)}
    more = weights | {f"blocks.1.ln0.{part}": torch.randn(32) for part in ("weight", "bias")}
    more |= {"step": torch.tensor(7), "run": "digits"}
    assert len(fewer) == len(weights) - 3
    assert torch.equal(load(more)(tokens), load(fewer)(tokens))

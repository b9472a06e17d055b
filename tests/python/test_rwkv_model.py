"""Whole RWKV-4 models: outside vectors, batches and the benchmark's cases."""

import functools

import numpy as np
import pytest
import torch

import fastattn
import run as bench
from cases import Case, WrongResult
from families import rwkv4 as family
from families import rwkv7
from families.rwkv4 import reference
from families.rwkv4.weights import Size, random_checkpoint
from fastattn import rwkv
from fastattn.rwkv._text import generate
from fastattn.rwkv.model import Model, RecurrentModel, load
from stored import stored_file
from timing import CpuTimer

CPU = torch.device("cpu")
SMALL = Size(layers=7, channels=32, ffn=64, vocabulary=256)  # the seventh layer is rescaled
DEEP_7 = rwkv7.Size(24, 64, 128, 256, head_size=32, ranks=(8, 8, 8, 16))
LOGIT_ERRORS = {torch.float32: 2e-5, torch.float16: 1e-2, torch.bfloat16: 8e-2}


@functools.cache
def vectors(name):
    return dict(np.load(stored_file(f"rwkv4_{name}.npz")))


def weights_among(data):
    return {x: data[x] for x in data if x.startswith(("emb.", "blocks.", "ln_out.", "head."))}


def assert_within(actual, expected, error):
    expected = torch.as_tensor(expected).cpu().float()
    torch.testing.assert_close(actual.cpu().float(), expected, rtol=0, atol=error)


def feed(model, tokens, feeding):
    """Every token's logits, and the final state."""
    tokens, state = torch.tensor(tokens, device=model.device)[None], model.new_state()
    if feeding == "one by one":
        token = tokens[:, 0].clone()
        step, rows = model.graphed(token, state), []
        for column in tokens.T:
            token.copy_(column)
            rows.append(step().clone())
        return torch.cat(rows), state
    pieces = [tokens] if feeding == "at once" else tokens.tensor_split([1, 8, 75, 77], 1)
    rows = [model.logits(model.hidden(piece, state))[0] for piece in pieces if piece.numel()]
    return torch.cat(rows), state


feedings = pytest.mark.parametrize("feeding", ["at once", "one by one", "in pieces"])


@feedings
@pytest.mark.parametrize("uint8", [False, True])
@pytest.mark.parametrize("dtype", LOGIT_ERRORS, ids=str)
def test_random_model_vectors(device, dtype, uint8, feeding):
    data = vectors("random_model")
    model = Model(weights_among(data), dtype=dtype, device=device, uint8=uint8)
    logits, state = feed(model, data["tokens"], feeding)
    assert_within(logits, data["logits_uint8" if uint8 else "logits"], LOGIT_ERRORS[dtype])
    if dtype == torch.float32 and not uint8:
        assert_within(torch.stack([torch.cat(layer) for layer in state]), data["state"], 3e-4)


@feedings
def test_trained_model_vectors(device, feeding):
    data = vectors("trained_tiny")
    logits, _ = feed(Model(weights_among(data), device=device), data["tokens"], feeding)
    assert_within(logits[-1], data["last_logits"], 5e-5)


@pytest.mark.parametrize("name", ["blocks.0.ffn.key.weight", "blocks.0.ffn.value.weight"])
def test_quantised_vectors(device, name):
    data = vectors("random_model")
    weight = torch.tensor(data[name], device=device).T
    for matrix in map(rwkv.quantize, (weight, weight.contiguous())):
        for suffix, part in zip(("", ".mx", ".rx", ".my", ".ry"), matrix, strict=True):
            assert_within(part, data[f"uint8.{name}{suffix}"], 0)


def test_batch_with_slots_equals_its_rows(device):
    model = Model(random_checkpoint(SMALL._replace(layers=2), CPU), device=device)
    tokens, pool = torch.randint(256, (4, 9), device=device), model.new_state(4)
    model(tokens, pool)
    alone = [[tuple(x[row, None].clone() for x in layer) for layer in pool] for row in range(4)]
    lengths, slots = [9, 4, 5, 0], [2, 0, -1, 3]
    tables = torch.tensor([lengths, slots], device=device)
    hidden = model.hidden(tokens, pool, lengths=tables[0], slots=tables[1])
    for row in (0, 1):
        expected = model.hidden(tokens[row, None, : lengths[row]], alone[slots[row]])
        assert_within(hidden[row, : lengths[row]], expected[0], 1e-4)
    assert not hidden[1, 4:].any() and not hidden[2:].any()
    for row, state in enumerate(alone):
        kept = [tuple(x[row, None] for x in layer) for layer in pool]
        torch.testing.assert_close(kept, state, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("uint8", [False, True])
def test_rescaling_keeps_the_logits(device, uint8):
    weights, tokens = random_checkpoint(SMALL, CPU), torch.randint(256, (2, 9), device=device)
    plain, halved = (Model(weights, device=device, uint8=uint8, rescale_every=n) for n in (0, 6))
    assert_within(2 * halved.hidden(tokens), plain.hidden(tokens), 1e-3)
    assert_within(halved(tokens), reference.logits(plain, tokens, plain.new_state(2)), 1e-3)


def test_generation_follows_the_reference(device):
    model, tokens = Model(random_checkpoint(SMALL, CPU), device=device), [5, 200, 17]
    for token in list(generate(model, tokens, 4, temperature=0)):
        logits = reference.logits(model, torch.tensor([tokens], device=device), model.new_state())
        assert token == logits.argmax()
        tokens.append(token)


@pytest.mark.parametrize(
    "name",
    [
        "head_q.weight",
        "head.bias",
        "blocks.0.pos_emb_x",
        "blocks.1.tiny_q.weight",
        "pos_emb",
        "blocks.9.ln1.weight",
    ],
)
def test_unknown_tensors_are_refused(name):
    weights = random_checkpoint(SMALL, CPU)
    for extra in (torch.ones(32), np.ones(32, np.float32)):
        with pytest.raises(fastattn.ArgumentError, match=f"has {name}, which RWKV-4 does not"):
            Model(weights | {name: extra})


def test_loads_a_model_of_transformers(tmp_path):
    from transformers import RwkvConfig, RwkvForCausalLM

    config = RwkvConfig(vocab_size=50, hidden_size=32, num_hidden_layers=2)
    theirs, tokens = RwkvForCausalLM(config).eval(), torch.randint(50, (1, 9))
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter.normal_(0, 0.3)
        torch.save(theirs.state_dict(), tmp_path / "pytorch_model.bin")
        ours = load(tmp_path / "pytorch_model.bin")
        assert_within(ours(tokens), theirs(tokens).logits[:, -1], 2e-5)


BENCHMARKS = {
    "wkv": functools.partial(family.wkv, 2, 70, 32),
    "mm8_one": functools.partial(family.mm8, 1, 64, 96, False),
    "mm8_transposed": functools.partial(family.mm8, 130, 64, 96, True),
    "decode": functools.partial(family.whole_model, SMALL._replace(layers=24), 1, 1, True),
    "prefill": functools.partial(family.whole_model, SMALL._replace(layers=24), 1, 130, False),
    "decode7": functools.partial(rwkv7.whole_model, DEEP_7, 3, 1, True),
    "prefill7": functools.partial(rwkv7.whole_model, DEEP_7, 1, 130, False),
}


@pytest.mark.parametrize("name", BENCHMARKS)
def test_benchmark_case(name, monkeypatch):
    trial = BENCHMARKS[name](CPU)
    times, line = bench.run_case(Case(name, lambda: trial), CpuTimer(1), with_peers=True)
    assert len(times) == 1 + len(trial.peers), line
    # A model's check makes a call of its own, so the fault goes into the model too.
    right = RecurrentModel.logits
    monkeypatch.setattr(RecurrentModel, "logits", lambda *arguments: 1.05 * right(*arguments))
    with pytest.raises(WrongResult):
        trial.check(trial.call() * 1.05)

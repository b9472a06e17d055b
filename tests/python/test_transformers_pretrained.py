"""attn_implementation="fastattn" on whole pretrained models, against eager attention."""

import pytest
import torch

import fastattn
from reference import assert_near, normal

TEXTS = ["The house is wonderful, and the garden behind it is full of roses.", "Good morning."]


def load(kind, name, **options):
    try:
        return kind.from_pretrained(name, **options)
    except OSError as error:
        pytest.skip(f"cannot download {name}: {error}")


def compare(kind, name, run):
    """`run` gives a list of tensors. Returns ours, once they have matched the eager ones."""
    model = load(kind, name, attn_implementation="fastattn")
    with fastattn.record_kernels() as kernels:
        actual = run(model)
    assert kernels
    # set_attn_implementation would not reach T5's encoder and decoder.
    model = load(kind, name, attn_implementation="eager")
    with fastattn.record_kernels() as kernels:
        expected = run(model)
    assert not kernels
    for pair in zip(actual, expected, strict=True):
        if pair[0].is_floating_point():
            assert_near(*pair, units=8)
        else:
            assert torch.equal(*pair)
    return actual


def generate(model, batch, **options):
    result = model.generate(
        **batch, max_new_tokens=5, output_logits=True, return_dict_in_generate=True, **options
    )
    return [result.sequences, torch.stack(result.logits)]


def test_bert(transformers):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    batch = load(transformers.AutoTokenizer, name)(TEXTS, padding=True, return_tensors="pt")
    # The worst error of one gradient varies tenfold from draw to draw, in eager attention too.
    douts = normal(8, *batch.input_ids.shape, 384)

    def run(model):
        out = model(**batch).last_hidden_state
        weight = model.encoder.layer[0].attention.self.query.weight
        each = [torch.autograd.grad(out, weight, x.to(out), retain_graph=True)[0] for x in douts]
        return [out, torch.stack(each)]

    ours, eager = (
        load(transformers.AutoModel, name, attn_implementation=x) for x in ("fastattn", "eager")
    )
    # Six layers round this gradient too much for one float32 result to judge another.
    for actual, plain, exact in zip(run(ours), run(eager), run(eager.double()), strict=True):
        assert not torch.equal(actual, plain)
        assert (actual - exact).abs().max() <= 3 * (plain - exact).abs().max()


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_gpt2_generates_from_a_left_padded_batch(transformers, cache):
    name = "distilbert/distilgpt2"
    tokenizer = load(transformers.AutoTokenizer, name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    options = {"cache_implementation": cache, "pad_token_id": tokenizer.eos_token_id}
    compare(transformers.AutoModelForCausalLM, name, lambda x: generate(x, batch, **options))


def test_t5_translates_and_trains_its_position_bias(transformers):
    name = "google-t5/t5-small"
    tokenizer = load(transformers.AutoTokenizer, name)
    prompts = [f"translate English to German: {text}" for text in TEXTS]
    batch = tokenizer(prompts, padding=True, return_tensors="pt")

    def run(model):
        tokens, logits = generate(model, batch)
        tables = [x for name, x in model.named_parameters() if "relative_attention_bias" in name]
        loss = model(**batch, labels=tokens[:, 1:].flip(0)).loss
        return [tokens, logits, *torch.autograd.grad(loss, tables)]

    tokens, *_ = compare(transformers.AutoModelForSeq2SeqLM, name, run)
    assert tokenizer.decode(tokens[1], skip_special_tokens=True).startswith("Guten Morgen")


def test_whisper(transformers):
    name = "openai/whisper-tiny"
    tone = torch.sin(torch.arange(16000) * 0.17).numpy()
    extractor = load(transformers.AutoFeatureExtractor, name)
    batch = extractor(tone, sampling_rate=16000, return_tensors="pt")
    compare(
        transformers.AutoModelForSpeechSeq2Seq, name, lambda x: generate(x, batch, language="en")
    )

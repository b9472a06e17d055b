"""Models with delta-rule layers after use_kernels, against transformers' own PyTorch code."""

import copy
import functools
import pickle
from collections.abc import Iterator
from typing import Any

import pytest
import torch

import fastattn
from fastattn._ops.operation import Operation
from reference import gradients, normal

SMALL = {
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 3,
    "layer_types": ["linear_attention", "linear_attention", "full_attention"],
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
GATED = {
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 64,
}
MODELS: dict[str, dict[str, Any]] = {
    "qwen3_next": GATED | {"head_dim": 32, "mlp_only_layers": [0, 1, 2]},
    "qwen3_5_text": GATED | {"head_dim": 32},
    "olmo_hybrid": GATED | {"linear_key_head_dim": 96, "linear_value_head_dim": 192},
    "kimi_linear": {
        "linear_num_heads": 2,
        "linear_head_dim": 64,
        "kv_lora_rank": 16,
        "mlp_layer_types": ["dense"] * 3,
    },
}
TOKENS = 70
FORWARD = ["short_conv_forward", "delta_rule_forward"] * 2  # of the two layers

every_model = pytest.mark.parametrize("name", MODELS)


def build(transformers: Any, name: str, device: str = "cpu", **changes: Any) -> tuple[Any, Any]:
    """With our kernels, and without."""
    config = transformers.AutoConfig.for_model(
        name, **copy.deepcopy(SMALL | MODELS[name] | changes)
    )
    theirs = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    for key, parameter in theirs.named_parameters():
        if key.endswith("A_log"):  # so that a state lasts for many tokens
            torch.nn.init.uniform_(parameter, -4, 0)
    ours = copy.deepcopy(theirs.to(device).eval())
    assert fastattn.transformers.use_kernels(ours) is ours
    return ours, theirs


@pytest.fixture(autouse=True)
def exact_convolutions() -> Iterator[None]:
    with torch.backends.cudnn.flags(enabled=False):
        yield


@pytest.fixture
def calls(monkeypatch: pytest.MonkeyPatch) -> list[str]:
    """The operations that run, on any thread."""
    seen, run = [], Operation.run

    def noting_run(self: Operation, *arguments: Any) -> None:
        seen.append(self._symbol.removeprefix("fastattn_recurrence_"))
        run(self, *arguments)

    monkeypatch.setattr(Operation, "run", noting_run)
    return seen


def batch(padding: str | None, device: str = "cpu", tokens: int = TOKENS) -> dict[str, Any]:
    ids = torch.randint(1, 50, (2, tokens), device=device)
    mask = torch.ones_like(ids)
    if padding is not None:
        mask[1, : tokens // 3] = 0
    mask = mask.flip(1) if padding == "right" else mask
    return {"input_ids": ids * mask, "attention_mask": mask}


def error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    assert actual.shape == expected.shape
    return float((actual.detach() - expected.detach()).norm() / expected.detach().norm())


def assert_alike(actual: torch.Tensor, expected: torch.Tensor, name: str = "logits") -> None:
    """Both sides round in float32, in every layer."""
    assert error(actual, expected) < 2e-4, name


def trained(model: Any, inputs: dict[str, Any], dlogits: torch.Tensor) -> dict[str, torch.Tensor]:
    """The logits of the real tokens, and each parameter's gradient."""
    logits = model.train()(**inputs).logits * inputs["attention_mask"][..., None]
    names, parameters = zip(*model.named_parameters(), strict=True)
    return dict(
        zip(("logits", *names), (logits, *gradients(logits, dlogits, parameters)), strict=True)
    )


@pytest.mark.parametrize("padding", [None, "left", "right"])
@every_model
def test_logits_and_gradients(transformers, calls, device, name, padding):
    ours, theirs = build(transformers, name, device)
    inputs, dlogits = batch(padding, device), normal(2, TOKENS, 50)
    expected = trained(theirs, inputs, dlogits)
    assert calls == []
    for key, actual in trained(ours, inputs, dlogits).items():
        assert_alike(actual, expected[key], key)
    assert calls == FORWARD + ["delta_rule_backward", "short_conv_backward"] * 2


@every_model
def test_autocast_errs_no_more_than_transformers(transformers, device, name):
    ours, theirs = build(transformers, name, device)
    inputs, dlogits = batch("left", device), normal(2, TOKENS, 50)
    exact = trained(theirs, inputs, dlogits)
    errors = []
    for model in (ours, theirs):
        model.forward = torch.autocast(device, torch.bfloat16)(model.forward)
        results = trained(model, inputs, dlogits)
        errors.append(torch.tensor([error(results[key].float(), exact[key]) for key in exact]))
    assert errors[0][0] <= 1.5 * errors[1][0] and errors[0].median() <= 1.5 * errors[1].median()


def generated(model: Any, inputs: dict[str, Any], **options: Any) -> Any:
    options |= {"output_logits": True, "return_dict_in_generate": True, "disable_compile": True}
    return model.generate(**inputs, max_new_tokens=6, do_sample=False, **options)


def assert_generates_alike(ours: Any, theirs: Any, inputs: dict[str, Any], **options: Any) -> None:
    actual, expected = (generated(model, inputs, **options) for model in (ours, theirs))
    assert torch.equal(actual.sequences, expected.sequences)
    assert_alike(torch.stack(actual.logits), torch.stack(expected.logits))


@pytest.mark.parametrize(("padding", "tokens"), [(None, 2), ("left", TOKENS)])
@every_model
def test_greedy_tokens(transformers, calls, device, name, padding, tokens):
    ours, theirs = build(transformers, name, device)
    with fastattn.record_kernels() as kernels:
        assert_generates_alike(ours, theirs, batch(padding, device, tokens))
    assert calls == FORWARD * 6 and len(kernels) == len(calls)
    assert all(kernel.startswith("cpu") == (device == "cpu") for kernel in kernels)


@every_model
def test_bfloat16_takes_the_tuned_kernels(transformers, device, name):
    ours, theirs = (model.bfloat16() for model in build(transformers, name, device))
    ids = batch(None, device)["input_ids"]

    def prompt_and_token(model):
        prompt = model(ids[:, :-1], use_cache=True)
        token = model(ids[:, -1:], past_key_values=prompt.past_key_values)
        return torch.cat([prompt.logits, token.logits], 1).float()

    with torch.no_grad(), fastattn.record_kernels() as kernels:
        actual, rounded = prompt_and_token(ours), prompt_and_token(theirs)
        exact = theirs.float()(ids).logits
    typical = [(x - exact).norm(dim=2).median() for x in (actual, rounded)]  # of a token
    assert typical[0] <= 1.5 * typical[1]
    assert error(actual[:, -1], exact[:, -1]) <= 3 * error(rounded, exact)
    tuned = ["general", "sm"] * 2 + ["general", "general_one_token"] * 2
    assert [x.rstrip("890") for x in kernels] == (["cpu"] * 8 if device == "cpu" else tuned)


@pytest.mark.parametrize("options", [{"num_beams": 3}, {"cache_implementation": "static"}], ids=str)
def test_other_ways_to_generate(transformers, device, options):
    models = build(transformers, "qwen3_5_text", device)
    assert_generates_alike(*models, batch("left", device, 9), **options)


@every_model
def test_a_prompt_in_pieces(transformers, name):
    ours, theirs = build(transformers, name)
    ids, cache, pieces = batch(None)["input_ids"], None, []
    with torch.no_grad():
        for piece in ids.tensor_split([30, 31, 33], 1):
            output = ours(piece, past_key_values=cache, use_cache=True)
            cache = output.past_key_values
            pieces.append(output.logits)
        assert_alike(torch.cat(pieces, 1), theirs(ids).logits)


def test_gradients_reach_a_cached_prefix(transformers):
    ours, theirs = build(transformers, "qwen3_5_text")
    ids, dlogits = batch(None)["input_ids"], normal(2, TOKENS - 30, 50)
    cache = ours(ids[:, :30], use_cache=True).past_key_values
    logits = ours(ids[:, 30:], past_key_values=cache).logits, theirs(ids).logits[:, 30:]
    actual, expected = (
        gradients(x, dlogits, model.get_input_embeddings().weight)[0]
        for x, model in zip(logits, (ours, theirs), strict=True)
    )
    assert_alike(actual, expected)


@pytest.mark.parametrize("lengths", [[40, 1, 29], [1, 2]], ids=str)
@pytest.mark.parametrize("mark", ["cu_seq_lens_q", "seq_idx"])
@pytest.mark.parametrize("name", ["qwen3_5_text", "kimi_linear"])
def test_no_state_passes_between_packed_documents(transformers, device, name, mark, lengths):
    models = build(transformers, name, device)
    ours, theirs = (next(x for x in model.modules() if hasattr(x, "conv1d")) for model in models)
    x, counts = normal(1, sum(lengths), 32, device=device), torch.tensor(lengths, device=device)
    marks = {
        "cu_seq_lens_q": torch.nn.functional.pad(counts.cumsum(0), (1, 0)),
        "seq_idx": torch.repeat_interleave(counts)[None],
    }
    expected = torch.cat([theirs(document) for document in x.split(lengths, 1)], 1)
    cache = transformers.DynamicCache(config=models[0].config)
    for given in (None, cache):
        assert_alike(ours(x, given, **{mark: marks[mark]}), expected)
    with pytest.raises(fastattn.ArgumentError, match="documents cannot continue from a cache"):
        ours(x, cache, **{mark: marks[mark]})


@pytest.mark.parametrize("mark", ["return_flash_attn_kwargs", "return_seq_idx"])
@every_model
def test_a_flattened_batch(transformers, name, mark):
    ours, theirs = build(transformers, name)
    ours.set_attn_implementation("fastattn")
    documents = [torch.randint(1, 50, (length,)) for length in (9, 2, 20)]
    collate = transformers.DataCollatorWithFlattening(**{mark: True})
    packed = collate([{"input_ids": x.tolist()} for x in documents]) | {"use_cache": False}
    assert_alike(ours(**packed).logits, torch.cat([theirs(x[None]).logits for x in documents], 1))


def test_another_activation(transformers):
    models = build(transformers, "qwen3_5_text", hidden_act="gelu")
    assert_generates_alike(*models, batch(None, tokens=9))


def test_checkpointing(transformers, calls):
    ours, theirs = build(transformers, "qwen3_5_text")
    ours.gradient_checkpointing_enable()
    inputs, dlogits = batch("right"), normal(2, TOKENS, 50)
    expected = trained(theirs, inputs, dlogits)
    for key, actual in trained(ours, inputs, dlogits).items():
        assert_alike(actual, expected[key], key)
    assert calls.count("delta_rule_forward") == 4


def test_compiles_whole(transformers, calls):
    ours, theirs = build(transformers, "qwen3_5_text")
    ids = batch(None, tokens=9)["input_ids"]
    cache = transformers.StaticCache(ours.config, 9)
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    with torch.no_grad():
        ours(ids[:, :7], past_key_values=cache)
        steps = [compiled(ids[:, t : t + 1], past_key_values=cache).logits for t in (7, 8)]
        assert_alike(torch.cat(steps, 1), theirs(ids).logits[:, 7:])
    assert calls == FORWARD * 3


@pytest.mark.parametrize(
    "again",
    [
        copy.deepcopy,
        lambda x: pickle.loads(pickle.dumps(x)),
        lambda x: fastattn.transformers.use_kernels(x),
    ],
    ids=["copied", "pickled", "switched"],
)
def test_a_model_keeps_its_kernels_and_its_names(transformers, calls, again):
    ours, theirs = build(transformers, "olmo_hybrid")
    model, inputs = again(ours), batch(None, tokens=9)
    assert_alike(model(**inputs).logits, theirs(**inputs).logits)
    assert calls == FORWARD
    assert repr(model) == repr(theirs) and list(model.state_dict()) == list(theirs.state_dict())


def test_layers_with_hooks_or_of_a_subclass(transformers, calls):
    _, model = build(transformers, "qwen3_5_text")
    hooked, derived = (layer.linear_attn for layer in model.model.layers[:2])

    class Doubled(type(derived)):
        def forward(self, *args, **kwargs):
            return 2 * super().forward(*args, **kwargs)

    derived.__class__ = Doubled
    # As accelerate does for a model on several devices.
    hooked._old_forward = hooked.forward
    hooked.forward = functools.partial(
        lambda x, *args, **kwargs: x._old_forward(*args, **kwargs), hooked
    )
    inputs = batch(None, tokens=9)
    expected = model(**inputs).logits
    assert_alike(fastattn.transformers.use_kernels(model)(**inputs).logits, expected)
    assert calls == FORWARD


def test_refusals(transformers):
    use_kernels = fastattn.transformers.use_kernels
    _, model = build(transformers, "qwen3_5_text")
    with pytest.raises(fastattn.ArgumentError, match="Qwen3_5DecoderLayer has no delta-rule layer"):
        use_kernels(model.model.layers[2])
    with pytest.raises(fastattn.ArgumentError, match="model is of type str"):
        use_kernels("Qwen/Qwen3.5-9B")
    kinds = [type(x) for x in model.modules()]
    model.model.layers[1].linear_attn.forward = lambda hidden_states, **others: hidden_states
    with pytest.raises(fastattn.ArgumentError, match=r"layers\.1\.linear_attn' has been replaced"):
        use_kernels(model)
    assert [type(x) for x in model.modules()] == kinds

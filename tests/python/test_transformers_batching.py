"""transformers' continuous batching on the paged kernels, against eager attention's `generate`."""

import copy
from collections import Counter
from typing import Any

import pytest
import torch

import fastattn
from reference import assert_near
from test_transformers import MODELS, SMALL

NEW_TOKENS = 7
# A step holds 12 tokens, so the longer prompts come in chunks, beside requests that decode.
SETTINGS = {"block_size": 4, "num_blocks": 128, "max_batch_tokens": 12, "return_logprobs": True}
PROMPT_LENGTHS = [3, 21, 1, 9, 14]


@pytest.fixture(autouse=True)
def memory(transformers: Any, monkeypatch: pytest.MonkeyPatch) -> None:
    """Without psutil, transformers finds no memory on the CPU."""
    from transformers.generation.continuous_batching import cache, continuous_api

    if not torch.cuda.is_available():
        breakdown = (torch.device("cpu"), 1 << 30, 0, 0)
        name = "get_device_and_memory_breakdown"
        user = cache if hasattr(cache, name) else continuous_api
        monkeypatch.setattr(user, name, lambda *_: breakdown)


@pytest.fixture
def calls(transformers: Any, monkeypatch: pytest.MonkeyPatch) -> Counter[str]:
    from fastattn.transformers import _batching

    counts: Counter[str] = Counter()
    for name in ("attention_paged", "cache_append"):

        def counting(*args: Any, name: str = name, **kwargs: Any) -> Any:
            counts[name] += 1
            return getattr(fastattn, name)(*args, **kwargs)

        monkeypatch.setattr(_batching, name, counting)
    return counts


def hands_over_its_cache(transformers: Any) -> bool:
    """Later versions use it themselves, outside any graph, unless they have a block table."""
    return "paged|sdpa" in transformers.AttentionInterface().valid_keys()


def build(transformers: Any, name: str, device: str) -> Any:
    config = transformers.AutoConfig.for_model(name, **SMALL | MODELS[name])
    model = transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation="fastattn", experts_implementation="eager"
    )
    return model.eval().to(device)


def generate_batch(transformers: Any, model: Any, **settings: Any) -> list[Any]:
    prompts = [torch.randint(2, 50, (length,)).tolist() for length in PROMPT_LENGTHS]
    prompts.append([*prompts[1][:13], 7])  # which may share that request's pages
    results = model.generate_batch(
        prompts,
        transformers.GenerationConfig(max_new_tokens=NEW_TOKENS, do_sample=False, eos_token_id=-1),
        transformers.ContinuousBatchingConfig(**SETTINGS | settings),
        progress_bar=False,
    )
    assert [result.prompt_ids for result in results.values()] == prompts
    return list(results.values())


def assert_as_eager(model: Any, results: list[Any]) -> None:
    """Each token is the one that eager attention would pick next, and is as probable."""
    eager = copy.deepcopy(model)
    eager.set_attn_implementation("eager")
    for result in results:
        assert result.error is None
        tokens = torch.tensor([result.prompt_ids + result.generated_tokens], device=model.device)
        with torch.no_grad():
            best = eager(tokens).logits[0, len(result.prompt_ids) - 1 : -1].log_softmax(-1).max(-1)
        assert result.generated_tokens == best.indices.tolist()
        assert len(result.generated_tokens) == NEW_TOKENS
        assert_near(torch.tensor(result.logprobs), best.values, units=8)


@pytest.mark.parametrize("name", MODELS)
def test_gives_eagers_tokens(transformers: Any, calls: Any, device: str, name: str) -> None:
    model = build(transformers, name, device)
    with fastattn.record_kernels() as kernels:
        results = generate_batch(transformers, model)
    assert_as_eager(model, results)
    assert len(kernels) >= max(calls.total(), 2 * NEW_TOKENS)
    if name == "llama" or hands_over_its_cache(transformers):
        assert calls["cache_append"] >= calls["attention_paged"] > 0
    assert model.config._attn_implementation == "fastattn"


@pytest.mark.parametrize("most_pages", [0, 16])
def test_with_and_without_a_block_table(
    transformers: Any, monkeypatch: pytest.MonkeyPatch, most_pages: int
) -> None:
    from fastattn.transformers import _batching

    tables, last_slots = [], _batching._last_slots
    monkeypatch.setattr(_batching, "_last_slots", lambda *x: tables.append(x) or last_slots(*x))
    model = build(transformers, "llama", "cpu")
    assert_as_eager(model, generate_batch(transformers, model, max_blocks_per_request=most_pages))
    assert bool(tables) == bool(most_pages)


@pytest.mark.parametrize("name", ["llama", "gemma2"])
def test_padded_steps(transformers: Any, device: str, name: str) -> None:
    """transformers pads the steps that it compiles or captures."""
    torch.compiler.reset()
    model = build(transformers, name, device)
    settings: dict[str, Any] = {"q_padding_interval_size": 12, "kv_padding_interval_size": 128}
    if device == "cuda":
        settings["use_cuda_graph"] = True
    else:
        whole = hands_over_its_cache(transformers)
        config = transformers.CompileConfig(fullgraph=whole, backend="eager", mode=None)
        settings["varlen_compile_config"] = config
    assert_as_eager(model, generate_batch(transformers, model, **settings))


def test_flash_attention_does_not_take_over(
    transformers: Any, monkeypatch: pytest.MonkeyPatch, calls: Any
) -> None:
    from transformers.generation.continuous_batching import continuous_api

    monkeypatch.setattr(continuous_api, "is_flash_attn_3_available", lambda **_: True)
    results = generate_batch(transformers, build(transformers, "llama", "cpu").bfloat16())
    assert [result.error for result in results] == [None] * len(results)
    assert calls["attention_paged"] > 0


def test_other_implementations_are_left_alone(transformers: Any) -> None:
    model = build(transformers, "llama", "cpu")
    model.set_attn_implementation("paged|eager")
    with fastattn.record_kernels() as kernels:
        assert_as_eager(model, generate_batch(transformers, model))
    assert not kernels


def test_what_a_step_cannot_do_is_refused(transformers: Any) -> None:
    attend, x = transformers.AttentionInterface()["fastattn"], torch.zeros(1, 2, 3, 8)
    layer = build(transformers, "llama", "cpu").model.layers[0].self_attn
    for mask, keywords, message in (
        (torch.zeros(1, 1, 3, 3), {}, "LlamaAttention passes a mask, but continuous batching"),
        (None, {"is_causal": False}, "LlamaAttention is not causal"),
        (None, {}, "passes a dict that is laid out in a way"),
    ):
        with pytest.raises(fastattn.ArgumentError, match=message):
            attend(layer, x, x, x, mask, cache={}, write_index=[], **keywords)

"""attn_implementation="fastattn" on small seeded models, against transformers' eager attention."""

import copy
import itertools

import pytest
import torch

import fastattn
from fastattn.torch import _head_major
from reference import assert_near, gradients, normal

SMALL = {
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "initializer_range": 0.2,  # so that attention is far from uniform
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
}
# Gemma 2 and GPT-OSS have one layer with a window and one without.
MODELS = {
    "llama": {},
    "gemma2": {"sliding_window": 5, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 4},
    "gpt_oss": {"sliding_window": 5, "num_local_experts": 2, "num_experts_per_tok": 2},
}
# Two rows of documents. The second has one of a single token.
POSITIONS = torch.tensor([[*range(9), *range(7)], [*range(3), 0, *range(12)]])
TOKENS = torch.arange(16)
BATCHES = {
    "plain": {},
    "left_padded": {"attention_mask": torch.tensor([[0], [7]]) <= TOKENS},
    "right_padded": {"attention_mask": torch.tensor([[16], [7]]) > TOKENS},
    "packed": {"position_ids": POSITIONS},
}


@pytest.fixture
def build(transformers):
    def build_pair(name, device="cpu", kind=transformers.AutoModelForCausalLM, **changes):
        """One model with our attention and with the eager one."""
        config = transformers.AutoConfig.for_model(name, **SMALL | MODELS.get(name, {}) | changes)
        ours = kind.from_config(
            config, attn_implementation="fastattn", experts_implementation="eager"
        )
        eager = copy.deepcopy(ours.eval().to(device))
        eager.set_attn_implementation("eager")
        assert ours.config._attn_implementation == "fastattn"
        return ours, eager

    return build_pair


@pytest.fixture
def calls(monkeypatch):
    """For each call of fastattn.attention, the keywords that are not None."""
    seen = []

    def recording(*qkv, **options):
        seen.append({name for name, value in options.items() if value is not None})
        return fastattn.attention(*qkv, **options)

    monkeypatch.setattr(_head_major, "attention", recording)
    monkeypatch.setattr(_head_major, "attend_again", lambda *call: None)
    return seen


def results(model, batch, function=None):
    """The output for each real token, and the gradients that flow from those."""
    torch.manual_seed(1)
    batch = {"input_ids": torch.randint(2, 50, (2, 16)), "use_cache": False, **batch}
    batch = {name: x.to(model.device) if torch.is_tensor(x) else x for name, x in batch.items()}
    out = (model if function is None else function)(**batch)[0]
    if (padding := batch.get("attention_mask")) is not None and padding.ndim == 2:
        out = out[padding]
    return out, *gradients(out, normal(*out.shape), list(model.parameters()))


def compare(ours, eager, batch, function=None, eager_batch=None):
    actual, expected = results(ours, batch, function), results(eager, eager_batch or batch)
    for pair in zip(actual, expected, strict=True):
        assert_near(*pair, units=8)


@pytest.mark.parametrize(
    ("name", "batch"),
    # GPT-OSS, which has sinks, does not look for documents.
    [case for case in itertools.product(MODELS, BATCHES) if case != ("gpt_oss", "packed")],
)
def test_decoders(build, calls, device, name, batch):
    compare(*build(name, device), BATCHES[batch])
    assert len(calls) == 2
    for keywords in calls:
        assert not keywords & {"mask", "bias"}
        assert ("cu_seqlens_q" in keywords) == (batch == "packed")


@pytest.mark.parametrize("batch", ["left_padded", "packed"])
def test_compiles_as_one_graph(build, calls, batch):
    torch.compiler.reset()
    ours, eager = build("gemma2", num_hidden_layers=1)
    compare(ours, eager, BATCHES[batch], torch.compile(ours, fullgraph=True, backend="aot_eager"))
    (keywords,) = calls
    assert keywords & {"window", "mask"} == {"window"}


@pytest.mark.gpu
def test_compiles_on_a_gpu(build):
    torch.compiler.reset()
    ours, eager = build("gemma2", "cuda", num_hidden_layers=1)
    compiled = torch.compile(ours, fullgraph=True, backend="eager")  # the quickest to compile
    compare(ours, eager, BATCHES["packed"], compiled)


@pytest.mark.parametrize("batch", ["left_padded", "packed"])
def test_autocast(build, device, batch):
    ours, eager = build("gemma2", device)
    exact = results(eager, BATCHES[batch])
    errors = []
    for model in (ours, eager):
        rounded = results(model, BATCHES[batch], torch.autocast(device, torch.float16)(model))
        errors.append(max((x - y).norm() / y.norm() for x, y in zip(rounded, exact, strict=True)))
    assert errors[0] <= 2 * errors[1]


def generate(model, cache):
    """The logits of six steps after a left-padded batch."""
    tokens = torch.tensor([[7, 30, 12], [0, 41, 5]], device=model.device)
    options = {"output_logits": True, "return_dict_in_generate": True, "disable_compile": True}
    result = model.generate(
        tokens,
        attention_mask=tokens.sign(),
        max_new_tokens=6,
        cache_implementation=cache,
        **options,
    )
    return torch.stack(result.logits)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generation_past_the_window(build, calls, device, cache):
    assert_near(*(generate(model, cache) for model in build("gemma2", device)), units=8)
    assert len(calls) == 12
    assert not any("mask" in keywords for keywords in calls)


def test_compiled_generation_with_a_static_cache(build):
    torch.compiler.reset()
    ours, eager = build("llama", num_hidden_layers=1)
    ours.forward = torch.compile(ours.forward, fullgraph=True, backend="aot_eager", dynamic=False)
    # One graph for the prompt, and one for all the steps after it.
    with torch._dynamo.config.patch(recompile_limit=2):
        assert_near(generate(ours, "static"), generate(eager, "static"), units=8)


def test_activation_checkpointing(build):
    ours, eager = build("gemma2")
    ours.gradient_checkpointing_enable()
    compare(ours.train(), eager, BATCHES["packed"])


def test_encoder_with_a_window(transformers, build, calls):
    pair = build("modernbert", kind=transformers.AutoModel, local_attention=6)
    compare(*pair, BATCHES["right_padded"])
    assert ["window" in keywords for keywords in calls] == [False, True]


def test_latent_attention_has_narrower_values(build):
    sizes = {"qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 8, "kv_lora_rank": 8}
    pair = build("deepseek_v3", q_lora_rank=8, num_key_value_heads=4, **sizes)
    compare(*pair, BATCHES["left_padded"])


CHUNKED = {"attention_chunk_size": 5, "intermediate_size_mlp": 32, "moe_layers": []}


@pytest.mark.parametrize("batch", BATCHES)
def test_chunks_are_ragged_sequences(build, calls, device, batch):
    compare(*build("llama4_text", device, **CHUNKED), BATCHES[batch])
    assert [keywords & {"cu_seqlens_q", "mask"} for keywords in calls] == [{"cu_seqlens_q"}] * 2


def test_chunks_compile_and_generate(build, calls):
    ours, eager = build("llama4_text", num_hidden_layers=1, **CHUNKED)
    assert_near(generate(ours, "dynamic"), generate(eager, "dynamic"), units=8)
    torch.compiler.reset()
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    compare(ours, eager, BATCHES["left_padded"], compiled)
    assert not any("mask" in keywords for keywords in calls)
    marks = dict.fromkeys(("cu_seq_lens_q", "cu_seq_lens_k"), torch.tensor([0, 16]))
    with pytest.raises(fastattn.ArgumentError, match="cannot be combined"):
        ours(TOKENS[None], **marks)


def test_a_shared_mask_stays_apart_from_padding(transformers):
    function, _ = mask_functions(transformers.masking_utils)["prefix"]
    padding = BATCHES["right_padded"]["attention_mask"]
    mask = transformers.AttentionMaskInterface()["fastattn"](2, 16, 16, 0, 0, function, padding)
    assert mask.structure.options["mask"].stride(0) == 0
    assert torch.equal(mask.structure.options["key_mask"], padding)


def test_offsets_from_a_collator(build):
    offsets = torch.tensor([0, 9, 16, 19, 20, 32], dtype=torch.int32)
    marks = {"cu_seq_lens_q": offsets, "cu_seq_lens_k": offsets, "max_length_q": 12}
    # With a cache, transformers does not look for documents in position_ids.
    batch = {**BATCHES["packed"], **marks, "use_cache": True}
    compare(*build("gemma2"), batch, eager_batch=BATCHES["packed"])


def test_a_mask_of_the_callers_own(build):
    visible = (torch.rand(2, 1, 16, 16) < 0.5) | torch.eye(16, dtype=torch.bool)
    additive = {"attention_mask": torch.where(visible, 0, torch.finfo(torch.float32).min)}
    for batch in (additive, {"attention_mask": visible}):
        compare(*build("llama"), batch, eager_batch=additive)


def test_dropout_applies_in_training(build):
    ours, _ = build("llama", attention_dropout=0.5)
    quiet, first, second = (results(ours.train(mode), {})[0] for mode in (False, True, True))
    assert torch.equal(first, second)
    assert not torch.allclose(first, quiet)


def mask_functions(masks):
    """Each function, and whether it has a structure that the kernels take."""
    documents = masks.packed_sequence_mask_function(torch.arange(32).reshape(2, 16) // 5)
    packed = masks.packed_sequence_mask_function(masks.find_packed_sequence_indices(POSITIONS))

    def by_position(function):
        return lambda b, h, i, j: function(b, h, POSITIONS[b, i], POSITIONS[b, j])

    sliding = by_position(masks.sliding_window_causal_mask_function(3))
    chunked = masks.chunked_causal_mask_function(4, torch.tensor([0, 1]))
    two_sided = by_position(masks.sliding_window_bidirectional_mask_function(2))
    return {
        "causal": (masks.causal_mask_function, True),
        "full": (masks.bidirectional_mask_function, True),
        "sliding": (masks.sliding_window_causal_mask_function(3), True),
        "two_sided": (masks.sliding_window_bidirectional_mask_function(2), True),
        "documents": (masks.and_masks(masks.causal_mask_function, documents), True),
        "documents_sliding": (masks.and_masks(sliding, packed), True),
        "documents_two_sided": (masks.and_masks(two_sided, packed), True),
        "documents_twice": (masks.and_masks(documents, packed), False),
        "documents_mixed": (
            masks.and_masks(lambda b, h, i, j: j <= POSITIONS[b, i], packed),
            False,
        ),
        "documents_unmarked": (sliding, False),
        "chunked": (chunked, True),
        "chunked_both_ways": (masks.chunked_overlay(5, torch.tensor([7, 4])), True),
        "chunked_twice": (masks.and_masks(chunked, masks.chunked_overlay(3, TOKENS)), False),
        "documents_chunked": (masks.and_masks(chunked, packed), True),
        "prefix": (masks.or_masks(masks.causal_mask_function, lambda b, h, i, j: j < 3), False),
        "strict": (lambda b, h, i, j: i > j, False),
        "not_equal": (lambda b, h, i, j: (j <= i) & (i != j), False),
    }


@pytest.mark.parametrize("biased", [False, True])
@pytest.mark.parametrize(
    ("queries", "keys", "q_offset", "kv_offset"),
    [
        pytest.param(16, 16, 0, 0, id="whole"),
        pytest.param(3, 9, 10, 4, id="sliding_cache"),
        pytest.param(3, 16, 5, 0, id="static_cache"),
        pytest.param(3, 16, torch.tensor(5), 0, id="static_cache_on_device"),
        pytest.param(3, 5, 9, 0, id="past_the_keys"),
        pytest.param(1, 7, 10, 4, id="one_query"),
        pytest.param(1, 16, torch.tensor(9), 0, id="one_query_on_device"),
    ],
)
def test_masks_are_exact(transformers, device, queries, keys, q_offset, kv_offset, biased):
    masks = transformers.masking_utils
    attend = transformers.AttentionInterface()["fastattn"]
    q, (k, v) = normal(2, 2, queries, 8), normal(2, 2, 2, keys, 8)
    bias = normal(1, 2, queries, keys) if biased else None
    for name, (function, structured) in mask_functions(masks).items():
        for padding in (None, torch.rand(2, 13) < 0.7):
            if name.startswith("documents") and queries != keys:
                continue
            sizes = (2, queries, keys, q_offset, kv_offset, function, padding)
            visible = masks.sdpa_mask(*sizes, allow_is_causal_skip=False)
            mask = transformers.AttentionMaskInterface()["fastattn"](*sizes)
            if queries == keys:
                assert ("mask" not in mask.structure.options) == structured, name
            expected = torch.nn.functional.scaled_dot_product_attention(
                q.double(),
                k.double(),
                v.double(),
                torch.where(visible, bias.double(), -torch.inf) if biased else visible,
            )
            assert torch.equal(mask, masks.eager_mask(*sizes)), name
            if (empty := mask.structure.empty_rows()) is not None:
                assert torch.equal(empty, ~visible[:, 0].any(-1)), name
            qkv = (x.to(device) for x in (q, k, v))
            out, _ = attend(None, *qkv, mask, position_bias=bias.to(device) if biased else None)
            assert_near(out, expected.transpose(1, 2))


def test_without_a_mask_the_layer_decides(transformers):
    attend, layer = transformers.AttentionInterface()["fastattn"], torch.nn.Module()
    layer.is_causal = True
    x = normal(1, 9, 2, 8)
    for keywords, options in (
        ({"sliding_window": 3}, {"window": (2, 0)}),
        ({"is_causal": False}, {}),
    ):
        out, _ = attend(layer, *[x.transpose(1, 2)] * 3, None, **keywords)
        assert_near(out, fastattn.attention(x, x, x, **options))


def test_unsupported_options_are_refused(build):
    (ours, _), tokens = build("llama"), torch.randint(2, 50, (1, 4))
    offsets = torch.tensor([0, 4])
    both = {"cu_seq_lens_q": offsets, "cu_seq_lens_k": offsets}
    for keywords, message in (
        ({"output_attentions": True}, "never stores the probabilities"),
        ({"block_indices": offsets}, "passes block_indices to its attention function"),
        ({"cu_seq_lens_q": offsets}, "must be given together"),
        ({"attention_mask": torch.zeros(1, 1, 4, 4), **both}, "cannot be combined"),
        ({"attention_mask": torch.ones(1, 1, 4, 4).long()}, "boolean or floating"),
    ):
        with pytest.raises(fastattn.ArgumentError, match=message):
            ours(tokens, **keywords)
    try:
        fastattn.transformers.register(ignore=["task"])
        assert ours(tokens, task="summary").logits.shape == (1, 4, 50)
    finally:
        fastattn.transformers.register()

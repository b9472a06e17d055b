"""Models with wide heads, latent attention or chosen keys, against transformers' eager attention.

The heads have their real sizes, and all else is small.
"""

import copy
import re
import sys
from typing import Any

import pytest
import torch

import fastattn
from fastattn.torch import _head_major
from reference import assert_near, gradients, normal

SMALL = {
    "vocab_size": 50,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "initializer_range": 0.2,  # so that attention is far from uniform
    "pad_token_id": 0,
    "eos_token_id": None,
}
LATENT = {"intermediate_size": 32, "num_key_value_heads": 2, "q_lora_rank": 16, "kv_lora_rank": 16}
# With few heads the indexer's scores, which are sums of ReLUs, would tie at zero.
INDEXER = {"index_topk": 5, "index_n_heads": 32}
# Each model's configuration, and the head sizes of its layers' keys and values.
MODELS: dict[str, tuple[dict[str, Any], list[tuple[int, int]]]] = {
    "gemma4_text": (
        {
            "intermediate_size": 32,
            "num_key_value_heads": 1,
            "layer_types": ["sliding_attention", "full_attention"],
            "sliding_window": 5,
            "vocab_size_per_layer_input": 50,
            "hidden_size_per_layer_input": 8,
        },
        [(256, 256), (512, 512)],
    ),
    "deepseek_v3": (LATENT, [(192, 128)] * 2),
    "deepseek_v32": (LATENT | INDEXER, [(192, 128)] * 2),
    "glm_moe_dsa": (LATENT | INDEXER | {"indexer_types": ["full", "shared"]}, [(256, 256)] * 2),
    "deepseek_v4": (
        {
            "layer_types": ["heavily_compressed_attention", "compressed_sparse_attention"],
            "compress_rates": {"heavily_compressed_attention": 4, "compressed_sparse_attention": 2},
            "sliding_window": 5,
            "index_topk": 3,
            "index_n_heads": 32,
            "q_lora_rank": 16,
            "o_groups": 2,
            "o_lora_rank": 16,
            "moe_intermediate_size": 16,
            "n_routed_experts": 2,
            "num_experts_per_tok": 2,
            "mlp_layer_types": ["moe", "moe"],
            "hc_mult": 2,
            "hc_sinkhorn_iters": 2,
        },
        [(512, 512)] * 2,
    ),
}
SPARSE = ["deepseek_v32", "glm_moe_dsa"]


def build(transformers: Any, name: str, device: str) -> tuple[Any, Any]:
    config = transformers.AutoConfig.for_model(name, **copy.deepcopy(SMALL | MODELS[name][0]))
    ours = transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation="fastattn", experts_implementation="eager"
    )
    if name == "gemma4_text":  # whose scores have no other scale
        for layer in ours.model.layers:
            torch.nn.init.constant_(layer.self_attn.k_norm.weight, layer.self_attn.head_dim**-0.5)
    eager = copy.deepcopy(ours.to(device))
    eager.set_attn_implementation("eager")
    return ours, eager


@pytest.fixture
def head_sizes(monkeypatch: pytest.MonkeyPatch) -> list[tuple[int, int]]:
    """Those of k and v, in each call of fastattn.attention."""
    seen = []

    def recording(q: Any, k: Any, v: Any, **options: Any) -> Any:
        seen.append((k.shape[-1], v.shape[-1]))
        return fastattn.attention(q, k, v, **options)

    monkeypatch.setattr(_head_major, "attention", recording)
    monkeypatch.setattr(_head_major, "attend_again", lambda *call: None)
    return seen


def left_padded(length: int, padding: int, device: str) -> dict[str, torch.Tensor]:
    real = torch.arange(length) >= torch.tensor([[0], [padding]])
    tokens = torch.randint(2, 50, real.shape) * real
    return {"input_ids": tokens.to(device), "attention_mask": real.long().to(device)}


def step(model: Any, batch: dict[str, torch.Tensor]) -> list[torch.Tensor]:
    """The real tokens' logits, and their gradients for the attention layers and the embeddings."""
    torch.manual_seed(1)
    logits = model.train()(**batch, use_cache=False).logits[batch["attention_mask"].bool()]
    named = model.named_parameters()
    leaves = [x for name, x in named if re.search("self_attn(?!.*indexer)|embed_tokens", name)]
    return [logits, *gradients(logits, normal(*logits.shape), leaves)]


@pytest.mark.parametrize("padding", [0, 7])
@pytest.mark.parametrize("name", MODELS)
def test_training(transformers: Any, head_sizes: Any, device: str, name: str, padding: int) -> None:
    batch = left_padded(20, padding, device)
    ours, eager = (step(model, batch) for model in build(transformers, name, device))
    for pair in zip(ours, eager, strict=True):
        assert_near(*pair, units=8)
    assert head_sizes == MODELS[name][1]


@pytest.mark.parametrize("name", MODELS)
def test_training_in_16_bits(transformers: Any, device: str, name: str) -> None:
    """On a GPU these reach the tuned kernels, with several tiles of keys."""
    batch = left_padded(200 if device == "cuda" else 20, 7, device)
    ours, eager = build(transformers, name, device)
    # The choices are those made in fp32, since rounding would change some for each side.
    choices: list[Any] = []
    hooks = [
        x.register_forward_hook(lambda *call: choices.append(call[2])) for x in indexers(eager)
    ]
    exact = step(eager, batch)
    for hook in hooks:
        hook.remove()
    errors = []
    for model in (ours, eager):
        for indexer, choice in zip(indexers(model), choices, strict=True):
            indexer.register_forward_hook(lambda *_, choice=choice: choice)
        with torch.autocast(device, torch.bfloat16):
            logits, *rest = step(model, batch)
        flat = [torch.cat([x.flatten() for x in side]) for side in (rest, exact[1:])]
        errors.append([(x - y).norm() / y.norm() for x, y in ((logits, exact[0]), flat)])
    for our_error, eager_error in zip(*errors, strict=True):
        assert our_error <= 2 * eager_error


def indexers(model: Any) -> list[torch.nn.Module]:
    return [x for name, x in model.named_modules() if name.endswith("indexer")]


def generate(model: Any, batch: dict[str, torch.Tensor], cache: str | None) -> torch.Tensor:
    options = {"output_logits": True, "return_dict_in_generate": True, "disable_compile": True}
    result = model.eval().generate(**batch, max_new_tokens=6, cache_implementation=cache, **options)
    return torch.stack(result.logits)


@pytest.mark.parametrize(
    ("name", "cache"),
    # DeepSeek-V4 has no static cache.
    [(name, None) for name in MODELS] + [(name, "static") for name in MODELS if "v4" not in name],
)
def test_generation(transformers: Any, head_sizes: Any, device: str, name: str, cache: Any) -> None:
    # The second sequence starts with fewer keys than a sparse model chooses.
    batch = left_padded(9, 7, device)
    ours, eager = build(transformers, name, device)
    assert_near(generate(ours, batch, cache), generate(eager, batch, cache), units=8)
    # A sparse model decodes over pages, unless it turns its choice into a mask, as later ones do.
    makes_a_mask = hasattr(sys.modules[type(ours).__module__], "build_attention_mask_from_topk")
    assert head_sizes == MODELS[name][1] * (1 if name in SPARSE and not makes_a_mask else 6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_decoding_reads_only_the_chosen_keys(transformers: Any, device: str, dtype: Any) -> None:
    q, k, v = normal(2, 4, 1, 192), normal(2, 2, 40, 192), normal(2, 2, 40, 128)
    q, k, v = (x.to(dtype) for x in (q, k, v))
    real = torch.arange(40) >= torch.tensor([[0], [10]])
    # Out of order, and with a repeated key, a key of the padding, a later key, and no key.
    indices = torch.tensor([[[30, 2, 17, 2, -1]], [[3, 12, 39, 25, 11]]], dtype=torch.int32)
    seen = torch.zeros(2, 1, 1, 40, dtype=torch.bool)
    seen[0, ..., [2, 17, 30]] = seen[1, ..., [11, 12, 25]] = True
    expected = torch.nn.functional.scaled_dot_product_attention(
        q.double(), k.double(), v.double(), seen, enable_gqa=True
    )
    q, k, v = (x.to(device) for x in (q, *(x.where(seen.mT, torch.nan) for x in (k, v))))
    mask = transformers.AttentionMaskInterface()["fastattn"](
        2, 1, 40, 35, attention_mask=real.to(device), device=device
    )
    attend = transformers.AttentionInterface()["fastattn"]
    out, _ = attend(None, q, k, v, mask, indices=indices.to(device))
    assert_near(out, expected.transpose(1, 2))

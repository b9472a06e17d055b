"""One model for each way in which transformers' types depart from the common attention layer.

sweep_transformers.py makes the same comparison for every type.
"""

import pytest
import torch

import fastattn
from reference import assert_near, gradients, normal

pytestmark = pytest.mark.usefixtures("transformers")


def pair(model_type):
    """A tiny model with our attention and with the eager one, and inputs for them."""
    # Imported here, because transformers takes seconds to load even when no test needs it.
    import sweep_transformers
    import tiny_models

    eager, config, batch = sweep_transformers.eager_model(model_type)
    return tiny_models.build(type(eager), config, "fastattn", eager), eager, batch


@pytest.mark.parametrize(
    ("model_type", "verdict"),
    [
        pytest.param("bloom", "own", id="own_attention_adds_the_mask"),
        pytest.param("mpt", "own", id="own_attention_converts_the_mask"),
        pytest.param("xglm", "own", id="own_attention_checks_the_masks_size"),
        pytest.param("gptj", "own", id="table_of_layers"),
        pytest.param("git", "same", id="table_of_layers_beside_common_ones"),
        pytest.param("doge", "same", id="mask_becomes_a_bias"),
        pytest.param("t5gemma2", "same", id="masks_are_joined"),
        pytest.param("deepseek_v4", "same", id="mask_is_extended_if_a_tensor"),
        pytest.param("deepseek_v32", "same", id="keys_are_chosen_by_index"),
        pytest.param("recurrent_gemma", "same", id="recurrence_reads_padding"),
        pytest.param("blt", "same", id="pooling_reads_padding"),
    ],
)
def test_gives_eagers_output(model_type, verdict):
    import sweep_transformers

    outcomes = sweep_transformers.check(model_type)
    assert {"plain", "left padding", "dynamic cache"} <= {case for case, *_ in outcomes}
    assert sweep_transformers.worst(outcomes)[1:] == (verdict, None)


def test_a_model_gets_no_mask_where_eager_gets_none():
    ours, eager, batch = pair("autoformer")
    assert torch.equal(ours(**batch)[0], eager(**batch)[0])


def test_attention_that_stays_eager_is_logged(transformers, monkeypatch):
    said = []
    log = transformers.logging.get_logger("transformers.fastattn")
    monkeypatch.setattr(log, "warning_once", said.append)
    pair("llama")
    assert not said
    pair("bloom")
    assert "bloom model has attention layers of its own" in said[0]


def test_computing_with_the_mask_compiles_as_one_graph():
    torch.compiler.reset()
    ours, eager, batch = pair("doge")
    real = torch.arange(16) >= torch.tensor([[0], [5]])
    batch.update(attention_mask=real, use_cache=False)
    with torch.no_grad():
        compiled = torch.compile(ours, fullgraph=True, backend="eager")
        assert_near(compiled(**batch).logits[real], eager(**batch).logits[real], units=8)


def causal_mask(transformers):
    return transformers.AttentionMaskInterface()["fastattn"](1, 6, 6)


def test_a_mask_that_is_passed_on_takes_no_memory(transformers):
    mask = causal_mask(transformers).to("cpu", non_blocking=True).detach().contiguous()
    assert (mask.shape, mask.dtype, mask.to("meta").device.type) == (
        (1, 1, 6, 6),
        torch.float32,
        "meta",
    )
    assert mask.structure._additive is None


def test_a_layer_compiled_alone_keeps_the_masks_structure(transformers):
    torch.compiler.reset()
    attend, mask = transformers.AttentionInterface()["fastattn"], causal_mask(transformers)
    x = normal(1, 2, 6, 8)

    @torch.compile(fullgraph=True, backend="eager")
    def layer(x, mask):
        return attend(None, x, x, x, mask)[0]

    assert_near(layer(x, mask), fastattn.attention(*[x.transpose(1, 2)] * 3, causal=True))
    assert mask.structure._additive is None


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_write_to_the_mask_counts(transformers, mode):
    attend, x = transformers.AttentionInterface()["fastattn"], normal(1, 2, 6, 8)
    with mode():
        mask = causal_mask(transformers)
        mask[0, 0].zero_()
        out, _ = attend(None, x, x, x, mask)
    assert_near(out, fastattn.attention(*[x.transpose(1, 2)] * 3))


def test_a_layer_is_recomputed_alike_after_another_reads_the_mask(transformers):
    attend, mask = transformers.AttentionInterface()["fastattn"], causal_mask(transformers)
    x, dout = normal(1, 2, 6, 8).requires_grad_(), normal(1, 6, 2, 8)

    def layer(x, mask):
        return attend(None, x, x, x, mask)[0]

    expected = gradients(layer(x, mask), dout, [x])
    out = torch.utils.checkpoint.checkpoint(layer, x, mask, use_reentrant=False)
    assert (mask == 0).sum() == 21
    assert torch.equal(*gradients(out, dout, [x]), *expected)


def test_a_window_without_a_mask_hides_nothing_in_transformers_own_layers(transformers):
    ours, _, _ = pair("llama")
    attend, x = transformers.AttentionInterface()["fastattn"], normal(1, 2, 6, 8)
    out, _ = attend(
        ours.model.layers[0].self_attn, x, x, x, None, is_causal=False, sliding_window=2
    )
    assert_near(out, fastattn.attention(*[x.transpose(1, 2)] * 3))


def test_a_causal_layer_without_a_mask_is_refused():
    ours, eager, batch = pair("moshi")
    with pytest.raises(fastattn.ArgumentError, match=r"MoshiAttention .* pass an attention_mask"):
        ours(**batch)
    batch["attention_mask"] = torch.ones(2, 16)
    assert_near(ours(**batch).logits, eager(**batch).logits, units=8)


def test_probabilities_are_refused_where_the_layer_is_not_told():
    ours, _, batch = pair("llama")
    ours.config._output_attentions = True
    with pytest.raises(fastattn.ArgumentError, match="never stores the probabilities"):
        ours(**batch)


def test_a_refusal_by_the_kernels_names_the_way_out():
    ours, _, batch = pair("llama")
    with pytest.raises(fastattn.ArgumentError, match=r"float64.*use attn_implementation='eager'"):
        ours.double()(**batch)


@pytest.mark.parametrize("version", ["4.57.1", "5.3.0", "5.0.0rc1"])
def test_an_old_version_is_refused(monkeypatch, version):
    monkeypatch.setattr(fastattn.transformers.transformers, "__version__", version)
    with pytest.raises(fastattn.Error, match=f"version {version}, but fastattn needs 5.4 or later"):
        fastattn.transformers.register()

"""torchaudio's loss, and the speech recipes of docs/guide/migrating.md, run as they are printed."""

import inspect

import pytest
import torch
from torch import nn

import speech
from families.transducer import parakeet
from families.transducer.batch import plain_cost
from fastattn.compat import torchaudio
from reference import assert_near, normal
from speech import T, U, assert_all_near, with_gradients
from test_rwkv_recipes import defined_by, recipe

ONE = torch.ones(())


def test_torchaudio_signature():
    parameters = inspect.signature(torchaudio.rnnt_loss).parameters
    assert list(parameters)[:4] == ["logits", "targets", "logit_lengths", "target_lengths"]
    defaults = [(name, x.default) for name, x in parameters.items()][4:]
    assert defaults == [
        ("blank", -1),
        ("clamp", -1),
        ("reduction", "mean"),
        ("fused_log_softmax", True),
    ]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_torchaudio_defaults_and_result_type(device, dtype):
    (logits,) = speech.leaves((4, T, U + 1, 6), dtype=dtype, device=device)
    batch = [x.int() for x in speech.labelled(5, device)]
    total = torchaudio.rnnt_loss(logits, *batch)
    assert total.dtype == dtype and total.shape == ()
    exact = logits.detach().cpu().double().requires_grad_()
    expected = speech.costs(exact.log_softmax(-1), batch[0], 5).mean()
    assert_all_near(with_gradients(total, [logits], ONE), with_gradients(expected, [exact], ONE))

    costs = torchaudio.rnnt_loss(logits, *batch, 1, 0.1, "none", False)
    assert_near(costs, speech.costs(exact, batch[0], 1))
    assert with_gradients(costs, [logits], ONE)[1].abs().max() == torch.tensor(0.1, dtype=dtype)
    with pytest.raises(ValueError, match="reduction is 'mean_volume'"):
        torchaudio.rnnt_loss(logits, *batch, reduction="mean_volume")


def assert_same_training(total, expected, module):
    leaves = list(module.parameters())
    ours, theirs = (
        torch.cat([x.flatten() for x in torch.autograd.grad(y, leaves)]) for y in (total, expected)
    )
    assert_all_near([total, ours], [expected, theirs], units=16)


def parakeet_and_batch(transformers, kind):
    small = speech.SMALL_PARAKEET
    config = {**small, "encoder_config": {**small["encoder_config"], **parakeet.NO_DROPOUT}}
    model = getattr(transformers, kind)
    model = model(model.config_class(**config)).train()
    return model, parakeet.draw_inputs(model, 3, 140)


def test_parakeet_tdt(transformers):
    model, batch = parakeet_and_batch(transformers, "ParakeetForTDT")
    fused_loss = defined_by(recipe("transformers' Parakeet"))["parakeet_loss"]
    assert_same_training(fused_loss(model, **batch), model(**batch).loss, model)


def test_parakeet_rnnt(transformers):
    """Its own loss needs torchaudio, so the plain formula takes its logits."""
    model, batch = parakeet_and_batch(transformers, "ParakeetForRNNT")
    config = model.config
    labels = batch.pop("labels")
    labels = labels.where(labels != config.pad_token_id, config.blank_token_id)
    total = defined_by(recipe("transformers' Parakeet"))["parakeet_loss"](
        model, **batch, labels=labels
    )
    audio = model.get_audio_features(batch["input_features"], batch["attention_mask"])
    scores, counts = (
        model(**batch).logits.log_softmax(-1),
        (labels != config.blank_token_id).sum(-1),
    )
    costs = [
        plain_cost(scores[b, :t, : u + 1], labels[b, :u], config.blank_token_id)
        for b, (t, u) in enumerate(zip(audio.attention_mask.sum(-1), counts, strict=True))
    ]
    assert_same_training(total, sum(costs) / counts.sum(), model)


@pytest.mark.parametrize("durations", [(), (0, 1, 2)])
def test_nemo(durations):
    """On modules with the names and the layout of its RNNTJoint."""
    layers = nn.Sequential(nn.Tanh(), nn.Dropout(0.2), nn.Linear(16, 6 + len(durations)))
    joint = nn.ModuleDict(
        {"enc": nn.Linear(10, 16), "pred": nn.Linear(12, 16), "joint_net": layers}
    )
    joint.activation = "tanh"
    encoded, predicted = normal(4, 10, T), normal(4, 12, U + 1)
    targets, frames, counts = speech.labelled(5)
    nemo_loss = defined_by(recipe("NeMo"))["nemo_loss"]
    options = {"durations": durations, "sigma": 0.02} if durations else {}

    def total():
        return nemo_loss(joint, encoded, frames, predicted, targets, counts, **options)

    assert total() != total()
    joint.eval()
    logits = layers(joint.enc(encoded.mT)[:, :, None] + joint.pred(predicted.mT)[:, None]).double()
    if durations:
        costs = speech.tdt_costs(logits, targets, 5, durations, 0.02)
    else:
        costs = speech.costs(logits.log_softmax(-1), targets, 5)
    assert_same_training(total(), costs.mean(), joint)


def test_icefall():
    """On modules with the names and the layout of its Joiner."""
    sizes = {"encoder_proj": (10, 16), "decoder_proj": (12, 16), "output_linear": (16, 6)}
    joiner = nn.ModuleDict({name: nn.Linear(*size) for name, size in sizes.items()})
    encoded, predicted = normal(4, T, 10), normal(4, U + 1, 12)
    targets, frames, counts = speech.labelled(6)
    icefall_loss = defined_by(recipe("icefall"))["icefall_loss"]
    total = icefall_loss(joiner, encoded, frames, predicted, targets, counts)
    h = speech.joint(joiner.encoder_proj(encoded), joiner.decoder_proj(predicted), "tanh")
    costs = speech.costs(joiner.output_linear(h).double().log_softmax(-1), targets, 0)
    assert_same_training(total, costs.sum(), joiner)

"""A training step of Parakeet TDT 0.6B: the fused loss against transformers' joint and loss."""

import functools
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

import fastattn
from cases import Call, Case, Peer, Trial, kernels_of, normal_source, require_alike, require_finite

# Utterances of 8 to 16 seconds, with three labels a second. The peer holds 22 bytes for each of
# their 1.3 billion padded logits.
UTTERANCES, LONGEST, FRAMES_PER_LABEL = 16, 1601, 33
# The peer takes about a second a step, so the check has a short batch, and the timing a budget.
CHECKED = 2, 161
MOST_REPEATS, SECONDS = 15, 0.6
NO_DROPOUT = dict.fromkeys(("dropout", "activation_dropout", "attention_dropout", "layerdrop"), 0.0)

Inputs = dict[str, torch.Tensor]


def draw_inputs(model: Any, utterances: int, longest: int) -> Inputs:
    """As the model's processor gives them."""
    config, device = model.config, model.device
    frames = torch.linspace(longest, longest // 2, utterances, device=device).long()[:, None]
    columns = torch.arange(longest // FRAMES_PER_LABEL, device=device)
    generator = torch.Generator(device).manual_seed(0)
    labels = torch.randint(
        *(config.pad_token_id + 1, config.blank_token_id, (utterances, len(columns))),
        device=device,
        generator=generator,
    ).where(columns < frames // FRAMES_PER_LABEL, config.pad_token_id)
    bins = config.encoder_config.num_mel_bins
    return {
        "input_features": normal_source(torch.float32, device)(utterances, longest, bins),
        "attention_mask": (torch.arange(longest, device=device) < frames).long(),
        "decoder_input_ids": torch.nn.functional.pad(labels, (1, 0), value=config.blank_token_id),
        "labels": labels,
    }


def fused_loss(model: Any, inputs: Inputs) -> Any:
    audio = model.get_audio_features(inputs["input_features"], inputs["attention_mask"])
    config, head, labels = model.config, model.joint.head, inputs["labels"]
    return fastattn.tdt_joint_loss(
        *(audio.pooler_output, model.decoder(inputs["decoder_input_ids"]), head.weight, head.bias),
        *(labels, audio.attention_mask.sum(-1), (labels != config.pad_token_id).sum(-1)),
        blank=config.blank_token_id,
        durations=config.durations,
        reduction="mean_per_label",
    )


def own_loss(model: Any, inputs: Inputs) -> Any:
    return model(**inputs).loss


def _step(model: Any, loss_of: Callable[[Any, Inputs], Any], inputs: Inputs) -> list[torch.Tensor]:
    """Gives the loss, and the gradients of the layers around the joint."""
    with torch.autocast(model.device.type, torch.bfloat16, enabled=model.device.type == "cuda"):
        loss = loss_of(model, inputs)
    loss.backward()
    layers = model.joint.head, model.encoder_projector, model.decoder.decoder_projector
    results = [loss.detach(), *(layer.weight.grad for layer in layers)]
    model.zero_grad()
    return results


def training(device: torch.device, utterances: int, longest: int, **config: Any) -> Trial:
    import transformers

    torch.manual_seed(0)
    config["encoder_config"] = {**NO_DROPOUT, **config.get("encoder_config", {})}
    with device:
        model = transformers.ParakeetForTDT(transformers.ParakeetTDTConfig(**config)).train()
    inputs = draw_inputs(model, utterances, longest)
    call, peer = (functools.partial(_step, model, loss, inputs) for loss in (fused_loss, own_loss))

    def check(result: Sequence[torch.Tensor]) -> None:
        names = (
            "the loss",
            "the head's gradient",
            "the encoder's gradient",
            "the decoder's gradient",
        )
        require_finite(names, result)
        short = draw_inputs(model, *CHECKED)
        both = (_step(model, loss, short) for loss in (fused_loss, own_loss))
        for name, ours, theirs in zip(names, *both, strict=True):
            require_alike(name, ours, theirs, 0.05)

    return Trial(kernels_of(call), 0, call, check, [Peer("transformers", lambda: peer)])


def time_of_a_step(call: Call) -> float:
    """By the wall clock, after one call to warm up."""
    times: list[float] = []
    while len(times) <= MOST_REPEATS and sum(times[1:]) < SECONDS:
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]) * 1e6


def cases(device: torch.device) -> list[Case]:
    prepare = functools.partial(training, device, UTTERANCES, LONGEST)
    return [
        Case("transducer/parakeet_step", prepare, measure=time_of_a_step),
        Case("transducer/parakeet_step/peak_mib", prepare, peak_memory=True),
    ]

"""The rwkv7/ cases: a whole model."""

import functools

import torch

from cases import Case, Trial
from families.rwkv4.whole import MODEL_CASES, model_trial

from . import reference
from .weights import Size, random_model

BILLION_AND_A_HALF = Size(
    layers=24, channels=2048, ffn=8192, vocabulary=65536, head_size=64, ranks=(96, 96, 64, 256)
)


def whole_model(size: Size, batch: int, count: int, uint8: bool, device: torch.device) -> Trial:
    return model_trial(random_model(size, uint8, device), reference.logits, batch, count)


def cases(device: torch.device) -> list[Case]:
    if device.type == "cpu":
        return []
    return [
        Case(f"rwkv7/{name}", functools.partial(whole_model, BILLION_AND_A_HALF, *shape, device))
        for name, shape in MODEL_CASES.items()
    ]

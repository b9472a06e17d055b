"""RWKV-4 models with random weights."""

import functools
from typing import NamedTuple

import torch

from cases import normal_source
from fastattn.rwkv.model import Model


class Size(NamedTuple):
    layers: int
    channels: int
    ffn: int
    vocabulary: int


@functools.lru_cache(maxsize=1)
def random_checkpoint(size: Size, device: torch.device) -> dict[str, torch.Tensor]:
    """float16 weights with a checkpoint's names and layout, scaled to keep activations near 1."""
    normal, channels = normal_source(torch.float16, device), size.channels
    weights = {"emb.weight": normal(size.vocabulary, channels)}
    shapes, norms = {"head": (size.vocabulary, channels)}, ["blocks.0.ln0", "ln_out"]
    for block in (f"blocks.{index}" for index in range(size.layers)):
        norms += [f"{block}.ln1", f"{block}.ln2"]
        for name in ("att.key", "att.value", "att.receptance", "att.output", "ffn.receptance"):
            shapes[f"{block}.{name}"] = channels, channels
        shapes[f"{block}.ffn.key"] = size.ffn, channels
        shapes[f"{block}.ffn.value"] = channels, size.ffn
        for name in ("time_decay", "time_first"):
            weights[f"{block}.att.{name}"] = normal(channels)
        for part, streams in (("att", "kvr"), ("ffn", "kr")):
            for stream in streams:
                weights[f"{block}.{part}.time_mix_{stream}"] = normal(1, 1, channels).sigmoid()
    for name in norms:
        weights[f"{name}.weight"] = 1 + normal(channels) / 10
        weights[f"{name}.bias"] = normal(channels) / 10
    for name, (outputs, inputs) in shapes.items():
        weights[f"{name}.weight"] = normal(outputs, inputs).mul_(inputs**-0.5)
    return weights


@functools.lru_cache(maxsize=2)
def random_model(size: Size, uint8: bool, device: torch.device) -> Model:
    return Model(random_checkpoint(size, device), dtype=torch.float16, device=device, uint8=uint8)

"""RWKV-7 models with random weights."""

import functools
from typing import NamedTuple

import torch

from cases import normal_source
from fastattn.rwkv.model import Model, Model7, load


class Size(NamedTuple):
    layers: int
    channels: int
    ffn: int
    vocabulary: int
    head_size: int
    ranks: tuple[int, int, int, int]  # of w, a, v and g


@functools.lru_cache(maxsize=1)
def random_checkpoint(size: Size, device: torch.device) -> dict[str, torch.Tensor]:
    """float16 weights with a checkpoint's names and layout, scaled to keep activations near 1."""
    normal, channels = normal_source(torch.float16, device), size.channels
    weights = {"emb.weight": normal(size.vocabulary, channels)}
    shapes, norms = {"head": (size.vocabulary, channels)}, ["blocks.0.ln0", "ln_out"]
    for block in (f"blocks.{index}" for index in range(size.layers)):
        att = f"{block}.att"
        norms += [f"{block}.ln1", f"{block}.ln2", f"{att}.ln_x"]
        for name in ("receptance", "key", "value", "output"):
            shapes[f"{att}.{name}"] = channels, channels
        shapes[f"{block}.ffn.key"] = size.ffn, channels
        shapes[f"{block}.ffn.value"] = channels, size.ffn
        for name in (*(f"att.x_{stream}" for stream in "rwkvag"), "att.k_k", "att.k_a", "ffn.x_k"):
            weights[f"{block}.{name}"] = normal(1, 1, channels).sigmoid()
        for pair, rank in zip("wavg", size.ranks, strict=True):
            weights[f"{att}.{pair}1"] = normal(channels, rank).mul_(channels**-0.5)
            weights[f"{att}.{pair}2"] = normal(rank, channels).mul_(rank**-0.5)
        for pair in "wav":
            weights[f"{att}.{pair}0"] = normal(1, 1, channels)
        weights[f"{att}.r_k"] = normal(channels // size.head_size, size.head_size) / 10
    for name in norms:
        weights[f"{name}.weight"] = 1 + normal(channels) / 10
        weights[f"{name}.bias"] = normal(channels) / 10
    for name, (outputs, inputs) in shapes.items():
        weights[f"{name}.weight"] = normal(outputs, inputs).mul_(inputs**-0.5)
    return weights


@functools.lru_cache(maxsize=2)
def random_model(size: Size, uint8: bool, device: torch.device) -> Model | Model7:
    return load(random_checkpoint(size, device), dtype=torch.float16, device=device, uint8=uint8)

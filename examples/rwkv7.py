#!/usr/bin/env python3
"""Generate text with an RWKV-7 checkpoint: fastattn.wkv7, with plain PyTorch around it."""

import argparse
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

import fastattn
from fastattn.rwkv.model import ModelState, RecurrentModel, refuse_unknown
from rwkv_text import read_checkpoint, run

HEAD_NORM_EPS = 64e-5

# RWKV-LM's digit-reversing model has names of its own, and counts its layers from 1.
OUTER_NAMES = {"e": "emb", "lno": "ln_out", "o": "head"}
LAYER_NAMES = {
    r"ln(\d+)a": "ln1",
    r"rwkv(\d+)": "att",
    r"rosa(\d+)\.o": "att.output",  # a constant that is added with the attention's output
    r"ln(\d+)b": "ln2",
    r"ffn(\d+)": "ffn",
}

# A block's tensors. Checkpoints often hold an ln0 in every block, and v0, v1 and v2 in the first,
# although RWKV-7 never reads those.
BLOCK_MODULES = (
    *("ln0", "ln1", "ln2", "ffn.key", "ffn.value"),
    *(f"att.{name}" for name in ("receptance", "key", "value", "output", "ln_x")),
)
BLOCK_PARAMETERS = (
    *(f"att.x_{stream}" for stream in "rwkvag"),
    *(f"att.{stream}{part}" for stream in "wav" for part in "012"),
    *("att.g1", "att.g2", "att.k_k", "att.k_a", "att.r_k", "ffn.x_k"),
)


def known_names(depth: int) -> set[str]:
    blocks = [f"blocks.{index}" for index in range(depth)]
    modules = ["ln_out", "head", *(f"{x}.{name}" for x in blocks for name in BLOCK_MODULES)]
    return {
        "emb.weight",
        *(f"{module}.{part}" for module in modules for part in ("weight", "bias")),
        *(f"{block}.{name}" for block in blocks for name in BLOCK_PARAMETERS),
    }


def official_name(name: str) -> str:
    for pattern, part in LAYER_NAMES.items():
        if match := re.match(rf"{pattern}\.", name):
            return f"blocks.{int(match[1]) - 1}.{part}.{name[match.end() :]}"
    first, dot, rest = name.partition(".")
    return OUTER_NAMES.get(first, first) + dot + rest


def load_weights(path: Path) -> dict[str, Any]:
    return {official_name(name): value for name, value in read_checkpoint(path).items()}


class Weights:
    """The tensors under a prefix. Products take their matrix's type, and give float32."""

    def __init__(self, tensors: Mapping[str, Tensor], prefix: str = "") -> None:
        self._tensors, self._prefix = tensors, prefix

    def __contains__(self, name: str) -> bool:
        return self._prefix + name in self._tensors

    def __getitem__(self, name: str) -> Tensor:
        if name not in self:
            raise ValueError(f"the checkpoint has no {self._prefix}{name}, which RWKV-7 needs")
        return self._tensors[self._prefix + name]

    def under(self, name: str) -> "Weights":
        return Weights(self._tensors, f"{self._prefix}{name}.")

    def norm(self, name: str, x: Tensor) -> Tensor:
        return torch.layer_norm(x, x.shape[-1:], self[f"{name}.weight"], self[f"{name}.bias"])

    def linear(self, name: str, x: Tensor) -> Tensor:
        weight = self[f"{name}.weight"]
        y = functional.linear(x.to(weight.dtype), weight).float()
        return y + self[f"{name}.bias"] if f"{name}.bias" in self else y

    def gate(self, name: str, hidden: Tensor) -> Tensor:
        """The second half of a low-rank pair, with its bias, through a sigmoid."""
        return (self[f"{name}0"] + hidden @ self[f"{name}2"]).sigmoid()


class Batch:
    """Where the sequences lie among the tokens. Nothing here waits for the device."""

    def __init__(self, tokens: Tensor, cu_seqlens: Tensor | None, lengths: Tensor | None) -> None:
        self.keywords = {"cu_seqlens": cu_seqlens, "lengths": lengths}
        rows, offsets = torch.arange(tokens.numel(), device=tokens.device), cu_seqlens
        if offsets is None:
            offsets = torch.arange(len(tokens) + 1, device=tokens.device) * tokens.shape[1]
        starts, lengths = offsets[:-1], offsets.diff() if lengths is None else lengths
        self.count = len(starts)
        # Indices into the rows of all tokens, followed by the shift state's.
        saved = len(rows) + torch.arange(self.count, device=tokens.device)
        owner = torch.bucketize(rows, starts[1:], right=True)
        self._previous = torch.where(rows == starts[owner], saved[owner], rows - 1)
        self._last = torch.where(lengths > 0, starts + lengths - 1, saved)

    def shift(self, z: Tensor, state: Tensor) -> Tensor:
        """Each token's predecessor. `state` [B, C] precedes the first, and receives the last."""
        rows = torch.cat([z.flatten(0, -2), state])
        state.copy_(rows[self._last])
        return rows[self._previous].view_as(z)


class Model(RecurrentModel):
    """For inference. The large matrices and the recurrence's streams have the type `dtype`.

    A layer's state is att's shift [B, C], the recurrence's [B, H, N, N] and ffn's shift [B, C].
    """

    def __init__(
        self,
        weights: Mapping[str, Any],
        *,
        dtype: torch.dtype = torch.float32,
        device: torch.device | str = "cpu",
    ) -> None:
        self.dtype, self.device = dtype, torch.device(device)
        depth = next(n for n in itertools.count(1) if f"blocks.{n}.ln1.weight" not in weights)
        known, tensors = known_names(depth), {}
        refuse_unknown(weights, known, "RWKV-7")
        for name in filter(known.__contains__, weights):
            tensor = torch.as_tensor(weights[name]).detach()
            is_large = name.endswith(".weight") and tensor.ndim == 2
            tensor = tensor.to(self.device, dtype if is_large else torch.float32)
            tensors[name] = tensor.flatten() if tensor.ndim == 3 else tensor  # from [1, 1, C]
        self.weights = Weights(tensors)
        self.embedding = self.weights["emb.weight"]
        self.heads, self.head_size = self.weights["blocks.0.att.r_k"].shape
        self.blocks = [self.weights.under(f"blocks.{index}") for index in range(depth)]

    def new_state(self, rows: int = 1) -> ModelState:
        shift = rows, self.embedding.shape[1]
        shapes = shift, (rows, self.heads, self.head_size, self.head_size), shift
        return [tuple(torch.zeros(x, device=self.device) for x in shapes) for _ in self.blocks]

    def _time_mixing(
        self, att: Weights, z: Tensor, first_v: Tensor | None, state: Sequence[Tensor], batch: Batch
    ) -> tuple[Tensor, Tensor]:
        """The block's output, and the first layer's v."""
        previous = batch.shift(z, state[0])
        mixed = {name: z.lerp(previous, att[f"x_{name}"]) for name in "rwkvag"}
        r = att.linear("receptance", mixed["r"])
        k = att.linear("key", mixed["k"])
        v = att.linear("value", mixed["v"])
        if first_v is None:
            first_v = v
        else:
            v = v.lerp(first_v, att.gate("v", mixed["v"] @ att["v1"]))
        log_decay = -math.exp(-0.5) * att.gate("w", (mixed["w"] @ att["w1"]).tanh())
        rate = att.gate("a", mixed["a"] @ att["a1"])
        kappa, k = k * att["k_k"], k * (1 + (rate - 1) * att["k_a"])

        r, k, v, log_decay, kappa, rate = (
            x.unflatten(-1, (self.heads, self.head_size)) for x in (r, k, v, log_decay, kappa, rate)
        )
        kappa = functional.normalize(kappa, dim=-1)
        bonus = v * (r * k * att["r_k"]).sum(-1, keepdim=True)
        r, k, v, a, b = (x.to(self.dtype) for x in (r, k, v, -kappa, kappa * rate))
        y, _ = fastattn.wkv7(
            r, k, v, log_decay, a, b, state[1], state_out=state[1], **batch.keywords
        )

        y = torch.layer_norm(y.float(), [self.head_size], eps=HEAD_NORM_EPS).flatten(-2)
        y = y * att["ln_x.weight"] + att["ln_x.bias"] + bonus.flatten(-2)
        gate = (mixed["g"] @ att["g1"]).sigmoid() @ att["g2"]
        return att.linear("output", y * gate), first_v

    def hidden(
        self,
        tokens: Tensor,
        state: ModelState | None = None,
        *,
        cu_seqlens: Tensor | None = None,
        lengths: Tensor | None = None,
    ) -> Tensor:
        """The last layer's output for tokens [B, T], or [T] with `cu_seqlens`.

        `state` is updated in place. The rows past a length mean nothing.
        """
        batch, first_v = Batch(tokens, cu_seqlens, lengths), None
        x = functional.embedding(tokens, self.embedding).float()
        if "ln0.weight" in self.blocks[0] or "ln0.bias" in self.blocks[0]:
            x = self.blocks[0].norm("ln0", x)
        for block, layer in zip(self.blocks, state or self.new_state(batch.count), strict=True):
            z = block.norm("ln1", x)
            out, first_v = self._time_mixing(block.under("att"), z, first_v, layer, batch)
            x = x + out
            z = block.norm("ln2", x)
            mixed = z.lerp(batch.shift(z, layer[2]), block["ffn.x_k"])
            x = x + block.linear("ffn.value", block.linear("ffn.key", mixed).relu().square())
        return x

    def logits(self, hidden: Tensor) -> Tensor:
        """float32 [..., V] from [..., C]."""
        return self.weights.linear("head", self.weights.norm("ln_out", hidden))

    def __call__(self, tokens: Tensor, state: ModelState | None = None) -> Tensor:
        return self.logits(self.hidden(tokens.reshape(len(tokens), -1), state)[:, -1])


def load_model(args: argparse.Namespace, dtype: torch.dtype, device: str) -> Model:
    return Model(load_weights(args.checkpoint), dtype=dtype, device=device)


def main(arguments: Sequence[str] | None = None) -> None:
    run(argparse.ArgumentParser(description=__doc__), arguments, load_model)


if __name__ == "__main__":
    main()

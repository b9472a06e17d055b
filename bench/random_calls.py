"""Calls of scaled_dot_product_attention drawn at random, as cases whose peer is PyTorch."""

import functools
import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

import fastattn.torch
from cases import Call, Case, Peer, Trial, kernels_of, normal_source, require_alike

# Each is drawn in proportion to its number.
PHASES = {"encoder": 3, "decoder": 4, "cross": 1, "decode": 2, "verify": 1}
HEAD_DIMS = {24: 1, 32: 2, 36: 1, 48: 1, 64: 8, 80: 2, 88: 1, 96: 2, 128: 8, 192: 1, 256: 2}
DTYPES = {"bfloat16": 5, "float16": 2, "float32": 1}
MASKS = {
    "encoder": {"none": 4, "padding": 3, "additive": 2, "window": 1, "learned": 1},
    "decoder": {"causal": 5, "causal_padding": 2, "documents": 2, "window": 1},
    "cross": {"none": 1, "padding": 1},
    "decode": {"none": 1, "left_padding": 1},
    "verify": {"none": 1, "causal_padding": 1},
}
LONGEST, LONGEST_CACHE, LONGEST_LEARNED = 6000, 30000, 700


@dataclass(frozen=True)
class Shape:
    batch: int
    queries: int
    keys: int
    heads: int
    kv_heads: int
    head_dim: int
    dtype: str
    mask: str
    head_major: bool  # in memory; otherwise the heads of a token are adjacent
    trained: bool

    def __str__(self) -> str:
        order = "BHSD" if self.head_major else "BSHD"
        sizes = f"B={self.batch} S={self.queries}x{self.keys} H={self.heads}/{self.kv_heads}"
        return f"{sizes} D={self.head_dim} {self.dtype} {order} {self.mask}"


def draw(generator: random.Random) -> Shape:
    def weighted(weights: dict[Any, int]) -> Any:
        return generator.choices(list(weights), list(weights.values()))[0]

    def log_uniform(low: int, high: int) -> int:
        return round(math.exp(generator.uniform(math.log(low), math.log(high))))

    phase = weighted(PHASES)
    mask, cached = weighted(MASKS[phase]), phase in ("decode", "verify")
    longest = LONGEST_CACHE if cached else LONGEST_LEARNED if mask == "learned" else LONGEST
    keys = log_uniform(40, longest)
    if generator.random() < 0.4:
        keys = -(-keys // 64) * 64
    few = {"decode": 1, "verify": generator.randint(2, 32), "cross": log_uniform(16, 1000)}
    group = 1 if phase in ("encoder", "cross") else generator.choice([1, 2, 4, 4, 7, 8, 16])
    kv_heads = max(1, generator.choice([6, 8, 12, 16, 24, 32]) // group)
    tokens = log_uniform(4000, 100_000) if cached else log_uniform(2000, 20_000)
    return Shape(
        batch=max(1, min(tokens // keys, 256)),
        queries=few.get(phase, keys),
        keys=keys,
        heads=kv_heads * group,
        kv_heads=kv_heads,
        head_dim=weighted(HEAD_DIMS),
        dtype=weighted(DTYPES),
        mask=mask,
        head_major=generator.random() < (0.7 if cached else 0.25),
        trained=not cached,
    )


def _mask(shape: Shape, device: torch.device) -> torch.Tensor | None:
    """Every row keeps a key, since PyTorch's kernels disagree about one that has none."""
    if shape.mask in ("none", "causal"):
        return None
    dtype, generator = getattr(torch, shape.dtype), torch.Generator().manual_seed(0)
    if shape.mask == "learned":
        return normal_source(dtype, device)(1, shape.heads, shape.queries, shape.keys)
    key = torch.arange(shape.keys, device=device).view(1, 1, 1, -1)
    diagonal = key.mT[:, :, shape.keys - min(shape.queries, shape.keys) :]
    size = (shape.batch, 1, 1, 1)
    lengths = torch.randint(shape.keys // 3 + 1, shape.keys + 1, size, generator=generator)
    lengths = lengths.to(device)
    match shape.mask:
        case "padding":
            return key < lengths
        case "left_padding":
            return key >= shape.keys - lengths
        case "additive":
            return (key >= lengths).to(dtype) * torch.finfo(dtype).min
        case "causal_padding":
            return (key <= diagonal) & (key < lengths)
        case "window":
            return (key - diagonal).abs() <= shape.keys // 8
        case _:
            document = lengths // 3 + 1
            return (key <= diagonal) & (key // document == diagonal // document)


def prepare(shape: Shape, device: torch.device, backward: bool) -> Trial:
    normal = normal_source(getattr(torch, shape.dtype), device)

    def operand(heads: int, tokens: int) -> torch.Tensor:
        if shape.head_major:
            return normal(shape.batch, heads, tokens, shape.head_dim)
        return normal(shape.batch, tokens, heads, shape.head_dim).transpose(1, 2)

    query, dout = (operand(shape.heads, shape.queries) for _ in range(2))
    key, value = (operand(shape.kv_heads, shape.keys) for _ in range(2))
    mask = _mask(shape, device)
    leaves = [query, key, value, *([mask] if mask is not None and shape.mask == "learned" else [])]
    for leaf in leaves:
        leaf.requires_grad_(shape.trained)
    options = {"is_causal": shape.mask == "causal", "enable_gqa": shape.heads != shape.kv_heads}

    def forward(attend: Callable[..., torch.Tensor]) -> list[torch.Tensor]:
        return [attend(query, key, value, mask, **options)]

    def call_of(attend: Callable[..., torch.Tensor]) -> Call:
        if not backward:
            return functools.partial(forward, attend)
        return functools.partial(torch.autograd.grad, forward(attend), leaves, [dout], True)

    ours = fastattn.torch.scaled_dot_product_attention
    peer = functools.partial(call_of, torch.nn.functional.scaled_dot_product_attention)

    def check(results: Sequence[torch.Tensor]) -> None:
        names = ("dq", "dk", "dv", "dbias") if backward else ("out",)
        tolerance = max(4 * torch.finfo(query.dtype).eps, 1e-4)
        for name, actual, expected in zip(names, results, peer()(), strict=False):
            require_alike(name, actual, expected, tolerance)

    kernel = kernels_of(functools.partial(forward, ours))
    return Trial(kernel, 0, call_of(ours), check, [Peer("PyTorch", peer)])


def cases(number: int, shape: Shape, device: torch.device) -> list[Case]:
    return [
        Case(f"{number} {shape} {name}", functools.partial(prepare, shape, device, name == "bwd"))
        for name in ("fwd", "bwd")[: 1 + shape.trained]
    ]

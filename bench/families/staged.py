"""The staged/ cases: one product over a ragged batch."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

import fastattn
from cases import LENGTHS, Call, Case, Peer, Trial, memory_bound, normal_source
from ragged import RaggedBatch

PRODUCTS = ("scores", "values", "values_transposed")
HEAD_DIM = 64


def prepare(product: str, lengths: Sequence[int], heads: int, device: torch.device) -> Trial:
    batch, normal = RaggedBatch(lengths, heads, device), normal_source(torch.float16, device)
    tokens, offsets = (batch.token_count, heads, HEAD_DIM), batch.offsets
    # Each sequence's result is scale * left @ right.
    a = normal(*tokens) if product == "scores" else normal(batch.score_count)
    b = normal(*tokens)
    left, right, scale = batch.split(a), batch.split(b), 1.0
    if product == "scores":
        right, scale = [part.mT for part in right], HEAD_DIM**-0.5
    elif product == "values_transposed":
        left = [part.mT for part in left]

    def call() -> Any:
        if product == "scores":
            result = fastattn.attention_scores(a, b, total_scores=batch.score_count, **offsets)
        elif product == "values":
            result = fastattn.attention_values(a, b, total_q=batch.token_count, **offsets)
        else:  # b is dout, and stands in for v, of which dv needs only the shape
            _, result = fastattn.attention_values_backward(b, a, b, wanted=(False, True), **offsets)
        return result

    def check(result: torch.Tensor) -> None:
        batch.check(result, lambda index: scale * left[index].float() @ right[index].float())

    def per_sequence() -> Call:
        # Contiguous results, so that PyTorch adds no copy to cuBLAS's kernel.
        outs = [a.new_empty(*x.shape[:2], y.shape[2]) for x, y in zip(left, right, strict=True)]
        return batch.per_sequence(
            lambda index: outs[index].baddbmm_(left[index], right[index], beta=0, alpha=scale)
        )

    peer = Peer(f"{'cuBLAS' if a.is_cuda else 'PyTorch'} per sequence", per_sequence)
    return memory_bound(batch.score_count * b.itemsize + 2 * b.nbytes, call, check, [peer])


def cases(device: torch.device) -> list[Case]:
    if device.type == "cpu":
        return []
    return [
        Case(f"staged/{product}", functools.partial(prepare, product, LENGTHS["bert"], 16, device))
        for product in PRODUCTS
    ]

"""A step of a whole model, of either version, as a CUDA graph."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import fastattn
from cases import Trial, require_close, require_finite
from fastattn.rwkv import Matrix
from fastattn.rwkv.model import Model, Model7, ModelState

MATRIX_BOUND_ROWS = 128
MODEL_SLACK = 8  # every layer rounds its activations several times

# The batch, the tokens of each row, and whether the matrices are uint8.
MODEL_CASES = {
    "decode_fp16": (1, 1, False),
    "decode_uint8": (1, 1, True),
    "decode_fp16_b64": (64, 1, False),
    "decode_uint8_b64": (64, 1, True),
    "prefill_fp16": (1, 1024, False),
    "prefill_uint8": (1, 1024, True),
}


def matrices(model: Model | Model7) -> list[Tensor]:
    """The weights of every product, with the head's last."""
    parts = [part for layer in model.layers for block in layer[:2] for part in block]
    weights = [x.weight if isinstance(x, Matrix) else x for x in (*parts, model.head)]
    return [x for x in weights if x is not None and x.ndim == 2 and x.dtype != torch.float32]


def model_trial(
    model: Model | Model7,
    reference: Callable[[Any, Tensor, ModelState], Tensor],
    batch: int,
    count: int,
) -> Trial:
    """`count` tokens with the last logits. The state is updated in place, as when generating."""
    generator = torch.Generator(model.device).manual_seed(0)
    shape = batch, count
    tokens = torch.randint(len(model.embedding), shape, generator=generator, device=model.device)
    given, state = tokens[:, 0] if count == 1 else tokens, model.new_state(batch)
    with fastattn.record_kernels() as kernels:
        call = model.graphed(given, state)
        call()

    def check(logits: Tensor) -> None:
        require_finite(["logits"], [logits])
        # Each call moves the state on, so compare one more with the reference from where it is.
        expected = reference(model, tokens, state)
        require_close("logits", call().half(), expected, MODEL_SLACK)

    *blocks, head = matrices(model)
    flops = 2 * batch * (count * sum(weight.numel() for weight in blocks) + head.numel())
    moved = sum(weight.nbytes for weight in (*blocks, head))
    moved += 2 * sum(part.nbytes for layer in state for part in layer)
    bound = moved if batch * count < MATRIX_BOUND_ROWS else 0
    return Trial("+".join(dict.fromkeys(kernels)), flops, call, check, [], bound)

"""The rwkv4/ cases: the recurrence, products with uint8 weights, and a whole model."""

import functools
from typing import Any

import torch

import fastattn
from cases import (
    Case,
    Peer,
    Trial,
    kernels_of,
    memory_bound,
    normal_source,
    require_close,
)
from fastattn import rwkv

from . import reference
from .weights import Size, random_model
from .whole import MATRIX_BOUND_ROWS, MODEL_CASES, model_trial

BILLION_AND_A_HALF = Size(layers=24, channels=2048, ffn=8192, vocabulary=50277)
PRODUCTS = ((1, 4096, 4096), *((rows, 4096, 16384) for rows in (1, 16, 64, 512, 1024)))


def wkv(batch: int, tokens: int, channels: int, device: torch.device) -> Trial:
    w, u = normal_source(torch.float32, device)(2, channels)
    w = -w.exp()
    k, v = normal_source(torch.float16, device)(2, batch, tokens, channels)

    def check(y: torch.Tensor) -> None:
        require_close("y", y, reference.wkv(w, u, k.float(), v.float()))

    return memory_bound(3 * k.nbytes, lambda: fastattn.wkv4(w, u, k, v)[0], check, [])


def mm8(rows: int, inputs: int, outputs: int, transposed: bool, device: torch.device) -> Trial:
    normal = normal_source(torch.float16, device)
    x = normal(inputs) if rows == 1 else normal(rows, inputs)
    weight = normal(outputs, inputs).T if transposed else normal(inputs, outputs)
    matrix = rwkv.quantize(weight)

    def call() -> Any:
        return rwkv.mm8(x, matrix)

    def check(y: torch.Tensor) -> None:
        expected = x.float() @ reference.dense(matrix)
        require_close("y", y.view(rows, -1), expected.view(rows, -1))

    peer = Peer(f"{'cuBLAS' if x.is_cuda else 'PyTorch'} fp16", lambda: lambda: x @ weight)
    if rows < MATRIX_BOUND_ROWS:
        return memory_bound(weight.numel(), call, check, [peer])
    return Trial(kernels_of(call), 2 * rows * weight.numel(), call, check, [peer])


def whole_model(size: Size, batch: int, count: int, uint8: bool, device: torch.device) -> Trial:
    return model_trial(random_model(size, uint8, device), reference.logits, batch, count)


def cases(device: torch.device) -> list[Case]:
    if device.type == "cpu":
        return []
    table = {
        f"wkv_b{batch}/fwd": functools.partial(wkv, batch, tokens, 2048)
        for batch, tokens in ((1, 4096), (8, 1024))
    }
    for shape in PRODUCTS:
        name = "mm8_" + "x".join(map(str, shape))
        table[name] = functools.partial(mm8, *shape, False)
        table[f"{name}_transposed"] = functools.partial(mm8, *shape, True)
    for name, shape in MODEL_CASES.items():
        table[name] = functools.partial(whole_model, BILLION_AND_A_HALF, *shape)
    return [Case(f"rwkv4/{name}", functools.partial(make, device)) for name, make in table.items()]

"""block_mask, against the boolean mask that it stands for."""

import functools
import io
from typing import Any

import numpy as np
import pytest
import torch

import fastattn
import reference
from reference import inputs, normal

Q, K = (2, 150, 4, 16), (2, 200, 2, 16)
close = functools.partial(torch.testing.assert_close, rtol=1e-5, atol=1e-5)


def draw_blocks(rows: int, columns: int, device: str = "cpu") -> torch.Tensor:
    return (torch.rand(1, Q[2], rows, columns) < 0.6).to(device)


def spelt_out(blocks: torch.Tensor, sizes: tuple[int, int]) -> torch.Tensor:
    return blocks.repeat_interleave(sizes[0], 2).repeat_interleave(sizes[1], 3)[..., : Q[1], : K[1]]


def with_gradients(function: Any, qkv: list[torch.Tensor], **options: Any) -> tuple[Any, ...]:
    out = function(*qkv, **options)
    return out, *torch.autograd.grad(out.sin().sum(), qkv)


@pytest.mark.parametrize("size", [None, 64, (7, 48), [128, 64]], ids=str)
def test_forward_and_backward(device: str, size: Any) -> None:
    sizes = (128, 128) if size is None else (size, size) if size == 64 else size
    blocks = draw_blocks(-(-Q[1] // sizes[0]), -(-K[1] // sizes[1]), device)
    qkv = inputs(Q, K, dtype=torch.float16, device=device)
    dout = normal(*Q, dtype=torch.float16, device=device)
    out = fastattn.attention(*qkv, block_mask=blocks, **({"block_size": size} if size else {}))
    dq, dk, dv = reference.gradients(out, dout, qkv)
    results = {"out": out, "dq": dq, "dk": dk, "dv": dv}
    reference.assert_accurate(results, *qkv, dout, {"visible": spelt_out(blocks, sizes)[0]})


def test_numpy_with_integers_and_nan() -> None:
    q, k, v, dout = (normal(*shape).numpy() for shape in (Q, K, K, Q))
    blocks = draw_blocks(3, 4)
    blocks[..., 1] = False
    mask = spelt_out(blocks, (64, 64)).numpy()
    out, lse = fastattn.attention(q, k, v, mask=mask, return_lse=True)
    expected = fastattn.attention_backward(dout, q, k, v, out, lse, mask=mask)
    k[:, 64:128] = v[:, 64:128] = np.nan
    options = {"block_mask": blocks.numpy() * 256, "block_size": 64}
    close(fastattn.attention(q, k, v, return_lse=True, **options), (out, lse))
    close(fastattn.attention_backward(dout, q, k, v, out, lse, **options), expected)


def test_compiles_and_follows_a_new_mask() -> None:
    torch.compiler.reset()
    compiled = torch.compile(fastattn.attention, backend="aot_eager", fullgraph=True)
    qkv = inputs(Q, K)
    for stance in ("default", "fail_on_recompile"):
        blocks = draw_blocks(3, 7)
        with torch.compiler.set_stance(stance):
            actual = with_gradients(compiled, qkv, block_mask=blocks, block_size=(64, 32))
        close(actual, with_gradients(fastattn.attention, qkv, mask=spelt_out(blocks, (64, 32))))


def test_export() -> None:
    class Model(torch.nn.Module):
        def forward(self, *given: torch.Tensor) -> Any:
            return fastattn.attention(*given[:3], block_mask=given[3], block_size=64)

    qkv, stored = inputs(Q, K), io.BytesIO()
    torch.export.save(torch.export.export(Model(), (*qkv, draw_blocks(3, 4))), stored)
    blocks = draw_blocks(3, 4)
    actual = torch.export.load(stored).module()(*qkv, blocks)
    close(actual, fastattn.attention(*qkv, mask=spelt_out(blocks, (64, 64))))


def test_operators_take_the_arguments_of_release_1_0() -> None:
    qkv, absent = inputs(Q, K), [None] * 11
    expected = with_gradients(fastattn.attention, qkv, causal=True)
    values = (0.0, 0, 0, 0, 0, None, True, 0, None, 0.0, None)
    out, lse = torch.ops.fastattn.attention(*qkv, *absent, *values)
    close((out, *torch.autograd.grad(out.sin().sum(), qkv)), expected)
    float32 = fastattn._runtime.abi.DTYPE_FLOAT32
    specs = ([*Q, *K, *K], [4, 4, 4, 0, 0], [float32] * 3 + [0, 0])
    with torch.no_grad():
        kept = (*qkv, *absent, out, lse, out.cos(), None)
        close(torch.ops.fastattn.attention_backward(*kept, *values, *specs), expected[1:])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"block_size": 0}, "block_size is 0, outside 1"),
        ({"block_size": (64, -1)}, "block_size is -1, outside 1"),
        ({"block_size": 1.5}, "must be an integer"),
        ({"block_size": (1, 2, 3)}, "a size or a pair"),
        ({"block_size": 64}, r"block_mask has shape \[1, 4, 2, 2\]"),
        ({"block_mask": torch.ones(1, 4, 2, 2)}, "block_mask has type float32"),
        ({"block_mask": np.ones((1, 4, 2, 2), bool)}, "block_mask is of type ndarray"),
    ],
)
def test_refusals(options: dict[str, Any], message: str) -> None:
    with pytest.raises(fastattn.ArgumentError, match=message):
        fastattn.attention(*inputs(Q, K), **{"block_mask": draw_blocks(2, 2), **options})

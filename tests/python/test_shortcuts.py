"""What reaches the library when a call reuses packed arguments, or has broadcast masks."""

import contextlib
import ctypes
from typing import Any

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as original

import fastattn
from fastattn._ops import shortcut
from fastattn._ops.attention import dense
from fastattn._ops.operation import Operation
from fastattn._runtime import abi
from fastattn.torch import _direct, scaled_dot_product_attention
from reference import assert_near, exact_leaves, gradients, inputs, normal


@pytest.fixture(autouse=True)
def forget_shortcuts(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(dense._SHORTCUTS, "_known", {})
    monkeypatch.setattr(_direct, "_known", {})


@pytest.fixture
def launched(monkeypatch: pytest.MonkeyPatch) -> list[Any]:
    """The forward struct of each call of attention, forward or backward."""
    seen, run = [], Operation.run
    launch, query = dense._FORWARD.unchecked

    def note(address: int) -> None:
        size = ctypes.sizeof(abi.AttentionForwardArgs)
        seen.append(abi.AttentionForwardArgs.from_buffer_copy(ctypes.string_at(address, size)))

    def noting_run(self: Operation, context: Any, plan: Any, args: Any) -> None:
        note(getattr(args, "forward", ctypes.addressof(args)))
        run(self, context, plan, args)

    def noting_launch(plan: Any, stream: Any, pointer: Any) -> Any:
        note(ctypes.addressof(pointer._obj))
        return launch(plan, stream, pointer)

    monkeypatch.setattr(Operation, "run", noting_run)
    monkeypatch.setattr(dense._FORWARD, "unchecked", (noting_launch, query))
    return seen


@pytest.mark.parametrize("trained", [False, True])
def test_new_extents_need_no_new_shortcut(device: str, trained: bool) -> None:
    for batch, queries, keys, heads in ((1, 1, 5, 2), (1, 1, 6, 2), (3, 7, 70, 4), (2, 9, 3, 6)):
        shapes = (batch, queries, heads, 16), (batch, keys, 2, 16)
        qkv = [x.requires_grad_(trained) for x in inputs(*shapes, dtype=torch.half, device=device)]
        options = {
            "key_mask": torch.rand(batch, keys, device=device) < 0.8,
            "max_seqlen_k": None if trained else keys,
            "deterministic": True,
        }
        results = []
        for context in (contextlib.nullcontext, fastattn.record_kernels):
            with context():
                out, lse = fastattn.attention(*qkv, return_lse=True, **options)
            results.append((out, lse, *(gradients(out, out.detach(), qkv) if trained else ())))
        torch.testing.assert_close(*results, rtol=0, atol=0)
    assert len(dense._SHORTCUTS._known) == 1


def test_an_integer_rate_draws_a_seed_too() -> None:
    q = normal(1, 4, 1, 8)
    assert not any(fastattn.attention(q, q, q, dropout_p=1).any() for _ in range(2))


def test_a_shortcut_keeps_the_checks() -> None:
    q, seed = normal(2, 5, 4, 8), torch.tensor([1])
    valid = {"k": q, "v": q, "max_seqlen_q": 5, "dropout_p": 0.5, "seed": seed}
    fastattn.attention(q, **valid)
    for change, message in (
        ({"v": q[:, :4]}, "v has shape"),
        ({"k": q[:1], "v": q[:1]}, "k has 1 sequences"),
        ({"k": q[..., :4]}, "k has head size 4"),
        ({"max_seqlen_q": 4}, "max_seqlen_q is 4"),
        ({"max_seqlen_q": 2**64 + 5}, "max_seqlen_q is 18446744073709551621"),
        ({"max_seqlen_q": 5.0}, "must be an integer"),
        ({"seed": seed.repeat(2)}, "holds one int64"),
    ):
        with pytest.raises(fastattn.ArgumentError, match=message):
            fastattn.attention(q, **valid | change)


@pytest.mark.parametrize("mask_type", [None, torch.bool, torch.float16], ids=str)
def test_the_drop_in_follows_a_growing_cache(
    device: str, mask_type: Any, monkeypatch: pytest.MonkeyPatch
) -> None:
    made, create = [], shortcut.Shortcut.__init__
    monkeypatch.setattr(shortcut.Shortcut, "__init__", lambda *x: made.append(create(*x)))
    k, v = normal(2, 2, 2, 40, 16, dtype=torch.float16, device=device)
    for queries, keys in ((1, 30), (1, 31), (4, 35), (1, 36)):
        q = normal(2, 4, queries, 16, dtype=torch.float16, device=device)
        qkv = q, k[:, :, :keys], v[:, :, :keys].contiguous()
        mask = mask_type and (normal(2, 1, 1, keys) + 0.5).clamp(min=0).to(device, mask_type)
        out = scaled_dot_product_attention(*qkv, mask, scale=0.3, enable_gqa=True)
        exact = (
            mask if mask is None else mask.cpu() if mask_type is torch.bool else mask.cpu().double()
        )
        assert_near(out, original(*exact_leaves(*qkv), exact, scale=0.3, enable_gqa=True))
    assert len(made) == 1
    with pytest.raises(fastattn.ArgumentError, match="key has 2 heads, which must be 1"):
        scaled_dot_product_attention(*qkv, mask, scale=0.3)


def test_the_drop_in_reads_each_operand_as_it_lies(device: str) -> None:
    half = {"dtype": torch.float16, "device": device}
    x, mask = normal(2, 4, 6, 16, **half), normal(1, 1, 6, 6, **half)
    shifted = torch.cat([x.flatten()[:1], x.flatten()])[1:].view_as(x)
    for other in (x, x._neg_view(), shifted, x.mT.contiguous().mT, x[:1].expand_as(x)):
        for qkv in ((other, x, x), (x, other, x), (x, x, other)):
            for bias in (mask, mask._neg_view(), mask.expand(2, 4, 6, 6), mask.bfloat16()):
                expected = original(*exact_leaves(*qkv, bias))
                assert_near(scaled_dot_product_attention(*qkv, bias), expected)


def test_the_drop_in_follows_autocast_and_grad_mode() -> None:
    q = normal(1, 2, 3, 8)
    assert scaled_dot_product_attention(q, q, q).dtype == torch.float32
    with torch.autocast("cpu", torch.bfloat16):
        assert scaled_dot_product_attention(q, q, q).dtype == torch.bfloat16
    with torch.no_grad():
        assert not scaled_dot_product_attention(q.requires_grad_(), q, q).requires_grad
    assert scaled_dot_product_attention(q, q, q).requires_grad


@pytest.mark.parametrize("trained", [False, True])
@pytest.mark.parametrize("mask", ["none", "padding", "pairs", "additive", "learned"])
@pytest.mark.parametrize("kernel", ["MATH", "default"])
def test_the_drop_in_only_allocates_and_takes_views(
    device: str, kernel: str, mask: str, trained: bool
) -> None:
    from torch.nn.attention import SDPBackend, sdpa_kernel

    half = {"dtype": torch.bfloat16, "device": device}
    qkv = [normal(2, 9, h, 16, **half).transpose(1, 2).requires_grad_(trained) for h in (4, 2, 2)]
    given = {
        "none": None,
        "padding": normal(2, 1, 1, 9, **half) < 1,
        "pairs": (normal(2, 1, 9, 9, **half) < 1).expand(-1, 4, -1, -1),
        "additive": normal(2, 1, 1, 9, **half),
        "learned": normal(1, 4, 9, 9, **half).requires_grad_(trained),
    }[mask]
    leaves, dout = [*qkv, given][: 4 if mask == "learned" else 3], normal(2, 4, 9, 16, **half)
    # The plain formula's result has another layout than the query.
    setting = sdpa_kernel(SDPBackend.MATH) if kernel == "MATH" else contextlib.nullcontext()
    with setting, torch.autograd.profiler.profile() as profile:
        out = scaled_dot_product_attention(*qkv, given, enable_gqa=True)
        if trained:
            torch.autograd.grad(out, leaves, dout)
    names = {x.name[6:] for x in profile.function_events if x.name.startswith("aten::")}
    views = {"as_strided", "expand", "narrow", "permute", "select", "slice", "transpose"}
    assert {x for x in names if "empty" not in x} <= {*views, "_fused_sdp_choice"}


@pytest.mark.parametrize("context", [contextlib.nullcontext, fastattn.record_kernels])
def test_broadcast_axes_reach_the_library_with_extent_1(launched: list[Any], context: Any) -> None:
    qkv = inputs((2, 5, 4, 8), (2, 7, 4, 8))
    options = {
        "mask": (normal(2, 1, 1, 7) < 1).expand(2, 4, 5, 7),
        "bias": normal(5, 7).expand(2, 4, 5, 7),
        "key_mask": (normal(7) < 1).expand(2, 7),
        "block_mask": torch.ones(1, 1, 1, 1, dtype=torch.bool).expand(2, 4, 2, 2),
    }
    with context():
        out = fastattn.attention(*qkv, block_size=4, **options)
    out.sum().backward()
    assert len(launched) == 2
    for args in launched:
        tensors = (getattr(args, name) for name in options)
        shapes = [x.shape[: x.rank] for x in tensors]
        assert shapes == [[2, 1, 1, 7], [1, 1, 5, 7], [1, 7], [1, 1, 2, 2]]
    dense_options = {name: x.contiguous() for name, x in options.items()}
    torch.testing.assert_close(out, fastattn.attention(*qkv, block_size=4, **dense_options))


def test_a_broadcast_keeps_its_gradient_and_its_checks() -> None:
    q, bias = normal(2, 5, 4, 8), normal(5, 5).expand(2, 4, 5, 5)
    leaves = [bias.detach().requires_grad_(), bias.contiguous().requires_grad_()]
    torch.testing.assert_close(
        *(gradients(fastattn.attention(q, q, q, bias=x), q, [x]) for x in leaves)
    )
    visible = torch.ones(1, dtype=torch.bool)
    with pytest.raises(fastattn.ArgumentError, match=r"mask has shape \[1, 3, 1, 1\]"):
        fastattn.attention(q, q, q, mask=visible.expand(1, 3, 1, 1))
    ragged = dict.fromkeys(("cu_seqlens_q", "cu_seqlens_k"), torch.tensor([0, 5]))
    with pytest.raises(fastattn.Error, match="the key extent of mask"):
        fastattn.attention(q[0], q[0], q[0], mask=visible.expand(1, 4, 5, 4), **ragged)

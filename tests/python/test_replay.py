"""A recorded call of the drop-ins that has come before gives what the general path gives."""

import contextlib
from collections.abc import Callable
from typing import Any

import pytest
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

import fastattn
from fastattn._ops.operation import Operation
from fastattn._runtime import abi
from fastattn.torch import _replay
from fastattn.torch._head_major import attend
from graphs import capture
from reference import normal

pytestmark = pytest.mark.skipif(
    not hasattr(torch._C._autograd, "_top_saved_tensors_default_hooks"),
    reason="this PyTorch replays nothing",
)


@pytest.fixture(autouse=True)
def forget_replays(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(_replay, "_known", {})


def fresh(*shape: int, device: str = "cpu", dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.randn(shape, device=device, dtype=dtype)


def operands(tokens: int = 9, **kind: Any) -> list[Tensor]:
    shapes = (2, tokens, 4, 16), (2, tokens, 2, 16), (2, tokens, 2, 8)
    return [fresh(*x, **kind).transpose(1, 2).requires_grad_() for x in shapes]


def is_replayed(out: Tensor) -> bool:
    return out.grad_fn is not None and "Replay" in out.grad_fn.name()


def replayed(qkv: list[Tensor], **options: Any) -> Tensor:
    attend(*qkv, options)
    out = attend(*qkv, options)
    assert is_replayed(out)
    return out


def in_general(qkv: list[Tensor], **options: Any) -> Tensor:
    return fastattn.attention(*(x.transpose(1, 2) for x in qkv), **options)


def same_gradients(first: Tensor, second: Tensor, dout: Tensor, leaves: list[Tensor]) -> None:
    both = (torch.autograd.grad(x, leaves, dout, retain_graph=True) for x in (first, second))
    torch.testing.assert_close(*both, rtol=0, atol=0)


OPTIONS: dict[str, Callable[..., dict[str, Any]]] = {
    "plain": lambda **kind: {"causal": True, "window": (5, 0), "sinks": None},
    "dropout": lambda **kind: {"dropout_p": 0.25, "key_mask": fresh(2, 9, **kind) < 1},
    "fixed bias": lambda **kind: {"bias": fresh(9, 9, **kind).expand(2, 4, 9, 9)},
    "learned": lambda device, dtype: {
        "seqlens_k": torch.randint(1, 10, (2,), dtype=torch.int32, device=device),
        "sinks": fresh(4, device=device).requires_grad_(),
        "mask": (fresh(2, 1, 9, 9, device=device) < 1).expand(-1, 4, -1, -1),
        "bias": fresh(9, 9, device=device, dtype=dtype).expand(2, 4, 9, 9).requires_grad_(),
    },
}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("name", OPTIONS)
def test_new_tensors_give_the_same_bits(device: str, name: str, dtype: torch.dtype) -> None:
    kind, kept = {"device": device, "dtype": dtype}, []
    for step in range(4):
        qkv, options = operands(**kind), OPTIONS[name](**kind) | {"deterministic": True}
        leaves = [*qkv, *(x for x in options.values() if getattr(x, "requires_grad", False))]
        torch.manual_seed(step)
        out = attend(*qkv, options)
        torch.manual_seed(step)
        expected = in_general(qkv, **options)
        assert is_replayed(out) == (step > 0) and torch.equal(out, expected)
        same_gradients(out, expected, fresh(*out.shape, **kind), leaves)
        with fastattn.record_kernels():
            same_gradients(out, expected, fresh(*out.shape, **kind), leaves)
        kept.append((leaves, options, out))  # so that the next step has other addresses


def test_both_passes_pack_nothing(device: str, monkeypatch: pytest.MonkeyPatch) -> None:
    qkv = operands(device=device, dtype=torch.float16)
    out = replayed(qkv, deterministic=True)
    expected = torch.autograd.grad(out, qkv, out.detach())
    monkeypatch.delattr(Operation, "pack")
    out = attend(*qkv, {"deterministic": True})
    torch.testing.assert_close(torch.autograd.grad(out, qkv, out.detach()), expected)


def test_dout_may_lie_in_any_way(device: str) -> None:
    half = {"device": device, "dtype": torch.float16}
    qkv = operands(**half)
    out, expected = replayed(qkv, deterministic=True), in_general(qkv, deterministic=True)
    dout = fresh(*out.shape, **half)
    shifted = fresh(out.numel() + 1, **half)[1:].view(out.shape)
    head_major = dout.transpose(1, 2).contiguous().transpose(1, 2)
    for x in (dout, head_major, shifted, dout._neg_view(), dout[:1].expand_as(dout), dout):
        same_gradients(out, expected, x, qkv)


def test_a_change_is_no_repeat(device: str) -> None:
    qkv = operands(device=device)
    replayed(qkv, scale=0.5)
    q, k, v = qkv
    for other, scale in (
        ([q, k, v], 0.25),
        ([q, k, v.contiguous()], 0.5),
        ([q, k._neg_view(), v], 0.5),
        (operands(10, device=device), 0.5),
    ):
        for _ in range(3):
            out = attend(*other, {"scale": scale})
            torch.testing.assert_close(out, in_general(other, scale=scale))
    for _ in range(3):
        with torch.autocast(device, torch.bfloat16):
            assert attend(*qkv, {"scale": 0.5}).dtype == torch.bfloat16
        with fastattn.record_kernels() as kernels:
            attend(*qkv, {"scale": 0.5})
        assert len(kernels) == 1


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_may_recompute_on_another_path(reentrant: bool) -> None:
    qkv = operands(4)  # as many tokens as heads, so that no shape would show a mix-up
    expected = torch.autograd.grad(in_general(qkv).square().sum(), qkv)
    for context in (contextlib.nullcontext, contextlib.nullcontext, fastattn.record_kernels):
        with context():
            out = checkpoint(lambda *x: attend(*x, {}), *qkv, use_reentrant=reentrant)
        out.square().sum().backward()
        torch.testing.assert_close(tuple(x.grad for x in qkv), expected)
        for x in qkv:
            x.grad = None


def test_backward_follows_deterministic_algorithms(monkeypatch: pytest.MonkeyPatch) -> None:
    flags, run = [], _replay._Pass.run
    out = replayed(operands())

    def noting_run(self: Any, tensors: Any) -> None:
        flags.append(abi.AttentionBackwardArgs.from_buffer(self._copy()))
        run(self, tensors)

    monkeypatch.setattr(_replay._Pass, "run", noting_run)
    for enabled in (False, True, False):
        torch.use_deterministic_algorithms(enabled)
        out.backward(out.detach(), retain_graph=True)
    assert [args.deterministic for args in flags] == [0, 1, 0]


def test_autograd_keeps_its_guards() -> None:
    qkv = operands()
    out, douts = replayed(qkv), normal(3, 2, 9, 4, 8)

    def pull(x: Tensor) -> Tensor:
        return torch.vmap(lambda d: torch.autograd.grad(x, qkv[0], d, retain_graph=True)[0])(douts)

    torch.testing.assert_close(pull(out), pull(in_general(qkv)))
    (dq,) = torch.autograd.grad(out.sum(), qkv[0], create_graph=True)
    with pytest.raises(fastattn.Error, match="no second derivative"):
        torch.autograd.grad(dq.sum(), qkv[1])
    qkv[1].detach().zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def test_a_fault_names_the_call() -> None:
    qkv, lengths = operands(), torch.tensor([9, 9], dtype=torch.int32)
    replayed(qkv, seqlens_k=lengths)
    with pytest.raises(fastattn.Error, match=r"^attention: .*lengths_k"):
        attend(*qkv, {"seqlens_k": lengths + 1})


@pytest.mark.gpu
def test_a_graph_captures_a_replay_under_its_cap() -> None:
    qkv = operands(70, device="cuda", dtype=torch.float16)

    def step(function: Callable[..., Tensor]) -> tuple[Tensor, ...]:
        out = function(qkv, deterministic=True)
        return out.detach(), *torch.autograd.grad(out, qkv, out.detach())

    for backend in ("general", "sm80", None):
        with fastattn.max_backend(backend):
            graph, results = capture(lambda: step(replayed))
            qkv[0].detach().normal_()
            graph.replay()
            torch.testing.assert_close(results, step(in_general), rtol=0, atol=0)

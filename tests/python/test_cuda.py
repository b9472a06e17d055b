"""Streams, graphs and backends, which only a GPU has."""

import gc

import pytest
import torch

import fastattn
import reference
from fastattn._ops.operation import Operation
from graphs import capture
from reference import inputs, normal

pytestmark = pytest.mark.gpu

HALF = {"dtype": torch.float16, "device": "cuda"}
SPIN_CYCLES = 200_000_000  # about 0.1 s


def offsets(*values):
    return torch.tensor(values, dtype=torch.int32, device="cuda")


@pytest.mark.parametrize("backward", [False, True])
def test_cap_selects_the_backend(backward):
    qkv = inputs((2, 1024, 2, 128), **HALF)
    best = "sm90" if torch.cuda.get_device_capability() == (9, 0) else "sm80"
    for cap, expected in (("general", "general"), ("sm80", "sm80"), ("sm90", best)):
        with fastattn.max_backend(cap):
            assert fastattn.attention_kernel(*qkv, backward=backward).startswith(expected)
    assert fastattn.attention_kernel(*qkv, backward=backward).startswith(best)


def test_backward_keeps_the_cap_of_forward(monkeypatch):
    kernels, run = [], Operation.run

    def recording_run(self, context, plan, args):
        kernels.append(self.kernel_name(plan, args))
        run(self, context, plan, args)

    monkeypatch.setattr(Operation, "run", recording_run)
    # While kernels are recorded, a repeated call takes no shortcut past Operation.run.
    with fastattn.max_backend("general"), fastattn.record_kernels():
        out = fastattn.attention(*inputs((1, 64, 2, 64), **HALF))
    out.sum().backward()
    assert [name.startswith("general") for name in kernels] == [True, True]


def test_side_stream_orders_the_work_without_waiting():
    source, k, v = inputs((2, 100, 2, 64), **HALF)
    dout, q = normal(*source.shape, **HALF), torch.zeros_like(source, requires_grad=True)
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        reference.run(q, k, v, dout, {})  # loading a kernel may wait for the device
        torch.cuda._sleep(SPIN_CYCLES)
        q.detach().copy_(source.detach())
        out = fastattn.attention(q, k, v)
        assert not side.query()
        dq, dk, dv = torch.autograd.grad((out * dout).sum(), (q, k, v))
    side.synchronize()
    reference.assert_accurate({"out": out, "dq": dq, "dk": dk, "dv": dv}, source, k, v, dout, {})


@pytest.mark.parametrize("backend", ["general", "sm80", "sm90"])
def test_graph_replays_with_new_lengths_and_seed(backend):
    q, k, v = inputs((300, 2, 64), **HALF)
    dout, table = normal(*q.shape, **HALF), offsets(0, 100, 200, 300).long()
    seed = torch.tensor(1, device="cuda")
    options = {"cu_seqlens_q": table, "cu_seqlens_k": table, "dropout_p": 0.2, "seed": seed}
    with fastattn.max_backend(backend):
        graph, results = capture(lambda: reference.run(q, k, v, dout, options))
    for lengths in (offsets(0, 1, 258, 300), offsets(0, 130, 130, 270)):
        table.copy_(lengths)
        seed += 1
        graph.replay()
        reference.assert_accurate(results, q, k, v, dout, options)


def test_graph_draws_a_new_mask_each_replay():
    q, k, v = (normal(1, 64, 2, 64, **HALF) for _ in range(3))
    graph, out = capture(lambda: fastattn.attention(q, k, v, dropout_p=0.5))
    replays = []
    for seed in (1, 2, 1):
        torch.cuda.manual_seed(seed)
        graph.replay()
        replays.append(out.clone())
    graph.replay()
    assert torch.equal(replays[0], replays[2])
    assert not torch.equal(replays[0], replays[1])
    assert not torch.equal(replays[2], out)


def test_fault_in_a_replay_is_raised():
    q, table = normal(20, 2, 64, **HALF), offsets(0, 10, 20)
    graph, out = capture(
        lambda: fastattn.attention(q, q, q, cu_seqlens_q=table, cu_seqlens_k=table)
    )
    table[2] = 21
    graph.replay()
    with pytest.raises(fastattn.Error, match=r"attention_forward.*\[2\] is 21"):
        fastattn.synchronize()
    assert out[:10].isfinite().all()
    assert out[10:].isnan().all()


def test_later_call_raises_a_fault_once():
    q = normal(1, 8, 2, 64, **HALF)
    fastattn.attention(q, q, q, seqlens_k=offsets(9))
    torch.cuda.synchronize()
    with pytest.raises(fastattn.Error, match=r"lengths_k\[0\] is 9"):
        fastattn.attention(q, q, q)
    assert fastattn.attention(q, q, q).isfinite().all()


def test_mixed_devices_are_refused():
    q = normal(1, 8, 2, 64, **HALF)
    with pytest.raises(fastattn.ArgumentError, match=r"seqlens_k is on cpu, but .* on cuda"):
        fastattn.attention(q, q, q, seqlens_k=torch.tensor([8]))


def test_memory_is_linear_in_the_length():
    q, k, v = inputs((1, 131_072, 1, 64), dtype=torch.bfloat16, device="cuda")
    gc.collect()  # or earlier garbage, freed meanwhile, would hide the peak
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    out = fastattn.attention(q, k, v, causal=True)
    out.sum().backward()
    assert torch.cuda.max_memory_allocated() - before < 16 * q.nbytes
    # The last query sees every key.
    last, dout = q[:, -1:], torch.ones(1, 1, 1, 64)
    reference.assert_accurate({"out": out[:, -1:], "dq": q.grad[:, -1:]}, last, k, v, dout, {})
    # Each row of weights adds up to 1.
    assert v.grad.float().mean().item() == pytest.approx(1, abs=0.01)

"""The softmax/ cases."""

import functools
from collections.abc import Sequence

import torch

import fastattn
from cases import (
    DROPOUT_SEED,
    LENGTHS,
    Call,
    Case,
    Peer,
    Trial,
    memory_bound,
    normal_source,
    require_close,
    require_finite,
)
from ragged import RaggedBatch

DROPOUT_P = 0.1
CHECKED_ROWS = 64


def _sample(tensor: torch.Tensor) -> torch.Tensor:
    """Rows from all over the tensor, with the first and the last."""
    rows = tensor.flatten(0, -2)
    # An odd step does not keep to one position within a block of rows.
    return torch.cat([rows[:: len(rows) // CHECKED_ROWS | 1], rows[-1:]])


def _check(name: str, actual: torch.Tensor, expected_sample: torch.Tensor) -> None:
    require_finite([name], [actual])
    require_close(name, _sample(actual), expected_sample)


def plain(rows: int, length: int, device: torch.device) -> Trial:
    x = normal_source(torch.float16, device)(rows, length)
    return memory_bound(
        2 * x.nbytes,
        lambda: fastattn.softmax(x),
        lambda out: _check("out", out, _sample(x).float().softmax(-1)),
        [Peer("PyTorch", lambda: lambda: x.softmax(-1))],
    )


def mask_dropout(shape: Sequence[int], backward: bool, device: torch.device) -> Trial:
    normal, (batch, _, _, keys) = normal_source(torch.float16, device), shape
    x = normal(*shape)
    lengths = torch.linspace(keys // 2, keys, batch, device=device).view(batch, 1, 1, 1)
    bias = (torch.arange(keys, device=device) >= lengths).half() * -10000

    def forward() -> Sequence[torch.Tensor]:
        results: Sequence[torch.Tensor] = fastattn.softmax(
            x, bias=bias, dropout_p=DROPOUT_P, seed=DROPOUT_SEED, return_probabilities=True
        )
        return results

    def dropped(sample: torch.Tensor) -> torch.Tensor:
        kept = fastattn.softmax_dropout_mask(x, dropout_p=DROPOUT_P, seed=DROPOUT_SEED)
        return sample.float() * _sample(kept) / (1 - DROPOUT_P)

    def check_forward(result: Sequence[torch.Tensor]) -> None:
        expected = (_sample(x).float() + _sample(bias.expand_as(x))).softmax(-1)
        _check("out", result[0], dropped(expected))
        _check("probabilities", result[1], expected)

    def eager_forward() -> tuple[torch.Tensor, torch.Tensor]:
        return torch.native_dropout((x + bias).softmax(-1), DROPOUT_P, True)

    if not backward:
        peer = Peer("PyTorch", lambda: eager_forward)
        return memory_bound(3 * x.nbytes, forward, check_forward, [peer])
    weights, dout = forward()[1], normal(*shape)

    def check_backward(dx: torch.Tensor) -> None:
        sample = _sample(weights).float()
        terms = dropped(_sample(dout)) * sample
        _check("dx", dx, terms - sample * terms.sum(-1, keepdim=True))

    def eager_backward() -> Call:
        # The two kernels that autograd would run.
        kept, aten = eager_forward()[1], torch.ops.aten
        return lambda: aten._softmax_backward_data(
            aten.native_dropout_backward(dout, kept, 1 / (1 - DROPOUT_P)), weights, -1, x.dtype
        )

    return memory_bound(
        3 * x.nbytes,
        lambda: fastattn.softmax_backward(dout, weights, dropout_p=DROPOUT_P, seed=DROPOUT_SEED),
        check_backward,
        [Peer("PyTorch", eager_backward)],
    )


def ragged(lengths: Sequence[int], heads: int, device: torch.device) -> Trial:
    batch = RaggedBatch(lengths, heads, device)
    x = normal_source(torch.float16, device)(batch.score_count)
    parts = batch.split(x)

    def per_sequence() -> Call:
        outs = batch.split(torch.empty_like(x))
        return batch.per_sequence(lambda index: torch.softmax(parts[index], -1, out=outs[index]))

    return memory_bound(
        2 * x.nbytes,
        lambda: fastattn.softmax(x, heads=heads, **batch.offsets),
        lambda out: batch.check(out, lambda index: parts[index].float().softmax(-1)),
        [Peer("PyTorch per sequence", per_sequence)],
    )


def cases(device: torch.device) -> list[Case]:
    if device.type == "cpu":
        return []
    trials = {
        f"{rows}x{length}": functools.partial(plain, rows, length, device)
        for rows, length in ((262144, 512), (262144, 500), (65536, 2048), (4096, 32768))
    }
    for direction in ("fwd", "bwd"):
        trials[f"mask_dropout/{direction}"] = functools.partial(
            mask_dropout, (32, 16, 512, 512), direction == "bwd", device
        )
    trials["ragged"] = functools.partial(ragged, LENGTHS["bert"], 16, device)
    return [Case(f"softmax/{name}", prepare) for name, prepare in trials.items()]

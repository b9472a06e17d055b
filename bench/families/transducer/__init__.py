"""The transducer/ cases. Those of the loss, fused or not, are forward plus backward."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

import fastattn
from cases import (
    DROPOUT_SEED,
    LENGTHS,
    Call,
    Case,
    Peer,
    Trial,
    WrongResult,
    kernels_of,
    memory_bound,
    require_close,
    require_finite,
)

from . import parakeet, peers
from .batch import BLANK, Batch

FEATURES = 512
DROPOUT_P = 0.3
DURATIONS = (0, 1, 2, 3, 4)
# A posterior gathers the rounding of the logits along whole paths.
FUSED_SLACK = 4
UTTERANCES_APART = 8


def joint(dropout_p: float, backward: bool, batch: Batch) -> Trial:
    """Dropout comes with a ReLU."""
    inputs = batch.f, batch.g, batch.f_lengths, batch.g_lengths
    options: dict[str, Any] = {
        "activation": "relu" if dropout_p else None,
        "dropout_p": dropout_p,
        "seed": DROPOUT_SEED,
        "max_nodes": batch.nodes,
    }
    forward = functools.partial(fastattn.rnnt_joint, *inputs, packed=True, **options)
    dout = batch.normal(batch.nodes if backward else 0, batch.f.shape[2])

    def check(result: Any) -> None:
        require_finite(*((["df", "dg"], result) if backward else (["out"], [result])))
        mask = forward(return_mask=True)[1] if dropout_p else None
        for b in batch.checked:
            sums = batch.sums(batch.f[b], batch.g[b], b)
            factor = torch.ones_like(sums)
            if mask is not None:
                factor = (batch.nodes_of(mask, b) & (sums > 0)) / (1 - dropout_p)
                if not abs((mean := float(factor.sum() / (sums > 0).sum())) - 1) < 0.02:
                    raise WrongResult(f"dropout scales utterance {b} by {mean:.3f} on average")
            if backward:
                ds = batch.nodes_of(dout, b) * factor
                require_close(f"df[{b}]", result[0][b, : batch.frames[b]], ds.sum(1))
                require_close(f"dg[{b}]", result[1][b, : batch.rows[b]], ds.sum(0))
            else:
                require_close(f"utterance {b}", batch.nodes_of(result, b), sums * factor)

    return memory_bound(
        batch.nodes * batch.f[0, 0].nbytes + batch.f.nbytes + batch.g.nbytes,
        (lambda: fastattn.rnnt_joint_backward(dout, *inputs, **options)) if backward else forward,
        check,
        peers.joint(batch, dropout_p, backward),
    )


def _check_cost(costs: torch.Tensor, b: int, expected: torch.Tensor) -> None:
    require_close(f"cost {b}", costs[b].cpu().view(1, 1), expected.detach().float().view(1, 1))


def loss(classes: int, batch: Batch) -> Trial:
    logits, targets = batch.normal(batch.nodes, classes), batch.targets(classes)

    def check(result: Sequence[torch.Tensor]) -> None:
        require_finite(["costs", "dlogits"], result)
        for b in batch.checked:
            leaf = batch.nodes_of(logits, b).float().requires_grad_()
            _check_cost(result[0], b, cost := batch.cost(leaf, targets, b))
            (expected,) = torch.autograd.grad(cost, leaf)
            require_close(f"dlogits of utterance {b}", batch.nodes_of(result[1], b), expected)

    return memory_bound(
        3 * logits.nbytes,
        lambda: fastattn.rnnt_loss_and_gradient(
            logits, targets, batch.f_lengths, batch.target_lengths, blank=BLANK
        ),
        check,
        peers.torchaudio(
            batch, targets, classes, lambda: [batch.normal(*batch.padded, classes)], lambda x: x
        ),
    )


def _apart(
    batch: Batch,
    targets: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor,
    durations: Sequence[int],
) -> list[torch.Tensor]:
    """Float32 costs, dweight and dbias from the unfused calls, a few utterances at a time."""
    costs, dweight, dbias = [], torch.zeros_like(weight).float(), torch.zeros_like(bias).float()
    unfused = fastattn.rnnt_loss_and_gradient
    if durations:
        unfused = functools.partial(fastattn.tdt_loss_and_gradient, durations=durations)
    for first in range(0, len(targets), UTTERANCES_APART):
        part = slice(first, first + UTTERANCES_APART)
        frames = batch.f_lengths[part]
        h = fastattn.rnnt_joint(
            batch.f[part], batch.g[part], frames, batch.g_lengths[part], packed=True
        )
        some_costs, dlogits = unfused(
            torch.nn.functional.linear(h, weight, bias),
            *(targets[part], frames, batch.target_lengths[part]),
            blank=BLANK,
            inplace=True,
        )
        costs.append(some_costs)
        dweight += dlogits.T @ h
        dbias += dlogits.sum(0, dtype=torch.float32)
    return [torch.cat(costs), dweight, dbias]


def fused(
    classes: int,
    batch: Batch,
    durations: Sequence[int] = (),
    bounded: bool = True,
    peer: str = "torchaudio",
) -> Trial:
    """The peer may also be "unfused", or "plain": RNN-T with max_nodes."""
    features, targets = batch.f.shape[2], batch.targets(classes)
    weight, bias = batch.normal(classes, features) * features**-0.5, batch.normal(classes)
    plain_inputs = inputs = batch.f, batch.g, weight, bias
    if durations:
        weight = torch.cat([weight, batch.normal(len(durations), features) * features**-0.5])
        bias = torch.cat([bias, batch.normal(len(durations))])
        inputs = batch.f, batch.g, weight, bias
    # The blank's dbias is about minus the count of frames, and must fit float16.
    scale = min(1.0, 2**15 / sum(batch.frames))
    dcosts = torch.full((len(targets),), scale, device=batch.device)

    def step(function: Callable[..., Any], given: Sequence[torch.Tensor], **options: Any) -> Call:
        rest = targets, batch.f_lengths, batch.target_lengths
        return functools.partial(function, *given, *rest, blank=BLANK, dcosts=dcosts, **options)

    rnnt, tdt = fastattn.rnnt_joint_loss_and_gradients, fastattn.tdt_joint_loss_and_gradients
    options = {"max_nodes": batch.nodes if bounded else None}
    call = (
        step(tdt, inputs, durations=durations, **options)
        if durations
        else step(rnnt, inputs, **options)
    )
    close = functools.partial(require_close, slack=FUSED_SLACK)

    def check(result: Sequence[torch.Tensor]) -> None:
        require_finite(["costs", "df", "dg", "dweight", "dbias"], result)
        for b in batch.checked:
            f, g = (side[b].float().requires_grad_() for side in inputs[:2])
            logits = batch.sums(f, g, b).relu() @ weight.float().T + bias
            _check_cost(result[0], b, cost := batch.cost(logits, targets, b, durations))
            df, dg = torch.autograd.grad(scale * cost, (f, g))
            close(f"df[{b}]", result[1][b], df)
            close(f"dg[{b}]", result[2][b], dg)
        costs, dweight, dbias = _apart(batch, targets, weight, bias, durations)
        require_close("costs", result[0][:, None], costs[:, None])
        # The blank's gradients are large enough to hide errors in the others'.
        for name, part in (("blank", slice(BLANK, BLANK + 1)), ("labels", slice(BLANK + 1, None))):
            close(f"dweight of the {name}", result[3][part], scale * dweight[part])
            close(f"dbias of the {name}", result[4][None, part], scale * dbias[None, part])

    others = {
        "torchaudio": peers.torchaudio(
            batch, targets, classes, lambda: inputs, peers.padded_logits
        ),
        "unfused": peers.unfused(batch, targets, inputs),
        "plain": [Peer("plain", lambda: step(rnnt, plain_inputs, max_nodes=batch.nodes))],
    }
    # Forward's product alone, since the data decide how many nodes backward's three take.
    return Trial(kernels_of(call), 2 * batch.nodes * weight.numel(), call, check, others[peer])


def cases(device: torch.device) -> list[Case]:
    def case(
        name: str, trial: Callable[[Batch], Trial], utterances: int = 32, features: int = FEATURES
    ) -> Case:
        frames, labels = (
            list(itertools.islice(itertools.cycle(LENGTHS[key]), utterances))
            for key in ("speech_frames", "speech_labels")
        )
        return Case(
            f"transducer/{name}",
            lambda: trial(Batch(frames, labels, features, device)),
            peak_memory=name.endswith("/peak_mib"),
        )

    if device.type == "cpu":
        return []
    joints = [
        case(f"{name}/{direction}", functools.partial(joint, dropout_p, direction == "bwd"))
        for name, dropout_p in (("joint", 0.0), ("joint_relu_dropout", DROPOUT_P))
        for direction in ("fwd", "bwd")
    ]
    headline = functools.partial(fused, 1024)
    return [
        *joints,
        *(case(f"loss_v{v}", functools.partial(loss, v)) for v in (500, 1024)),
        *(case(f"fused_v{v}", functools.partial(fused, v)) for v in (500, 1024, 4096)),
        case("fused_v1024/peak_mib", headline),
        case("fused_v1024_unbounded", functools.partial(headline, bounded=False, peer="plain")),
        case("tdt_v1024", functools.partial(headline, durations=DURATIONS, peer="plain")),
        case("fused_h1024", functools.partial(headline, peer="unfused"), features=1024),
        case("fused_v32000", functools.partial(fused, 32000, peer="unfused"), utterances=4),
        case("tenfold_v1024", headline, utterances=320),
        case("tenfold_v1024/peak_mib", headline, utterances=320),
        *parakeet.cases(device),
    ]

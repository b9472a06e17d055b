"""A packed batch of utterances, and the loss of one by the plain formula."""

from collections.abc import Sequence

import torch

from cases import normal_source

BLANK = 0
# Stands for -inf, whose gradients autograd makes NaN.
NEVER = -1e30


def plain_cost(
    log_probabilities: torch.Tensor, labels: torch.Tensor, blank: int, fastemit: float = 0
) -> torch.Tensor:
    """Of one utterance, [T, U + 1, V] and [U]. The lattice is float64, on the CPU."""
    index = labels.long().expand(len(log_probabilities), -1)[..., None]
    emit = log_probabilities[:, :-1].gather(2, index)[..., 0].cpu().double()
    emit = emit + fastemit * (emit - emit.detach())
    stay = log_probabilities[..., blank].cpu().double()
    # A path that enters a column at frame s and is there at t has paid waited[t] - waited[s].
    waited = stay.cumsum(0) - stay
    alpha = waited[:, 0]
    for entering, column in zip(emit.unbind(1), waited.unbind(1)[1:], strict=True):
        alpha = column + (alpha + entering - column).logcumsumexp(0)
    return -(alpha[-1] + stay[-1, -1])


def plain_tdt_cost(
    tokens: torch.Tensor,
    steps: torch.Tensor,
    labels: torch.Tensor,
    blank: int,
    durations: Sequence[int],
) -> torch.Tensor:
    """As plain_cost, from log-probabilities of the tokens and of the durations, [T, U + 1, D]."""
    index = labels.long().expand(len(tokens), -1)[..., None]
    steps = steps.cpu().double()
    blanks = (tokens[..., blank, None].cpu().double() + steps).unbind()
    emits = (tokens[:, :-1].gather(2, index).cpu().double() + steps[:, :-1]).unbind()
    pad = torch.nn.functional.pad
    start = pad(torch.zeros(1, dtype=torch.float64), (0, len(labels)), value=NEVER)
    # For each frame, what reaches its nodes from earlier ones. Only blanks may reach the end.
    arrivals = [[start], *([torch.full_like(start, NEVER)] for _ in tokens)]
    for t in range(len(tokens)):
        alpha = torch.stack(arrivals[t]).logsumexp(0)
        if 0 in durations:
            emitted = pad(emits[t][:, durations.index(0)].cumsum(0), (1, 0))
            alpha = emitted + (alpha - emitted).logcumsumexp(0)
        for j, frames in enumerate(durations):
            if 0 < frames <= len(tokens) - t:
                arrivals[t + frames].append(alpha + blanks[t][:, j])
            if 0 < frames < len(tokens) - t:
                arrivals[t + frames].append(pad(alpha[:-1] + emits[t][:, j], (1, 0), value=NEVER))
    total = torch.stack(arrivals[-1])[:, -1].logsumexp(0)
    return (-total).where(total > NEVER / 2, torch.inf)


class Batch:
    def __init__(
        self, frames: Sequence[int], labels: Sequence[int], features: int, device: torch.device
    ) -> None:
        self.frames, self.rows = list(frames), [count + 1 for count in labels]
        self.sizes = [t * u for t, u in zip(self.frames, self.rows, strict=True)]
        self.nodes, self.device = sum(self.sizes), device
        self.padded = (len(frames), max(self.frames), max(self.rows))
        self.normal = normal_source(torch.float16, device)
        self.f = self.normal(len(frames), max(self.frames), features)
        self.g = self.normal(len(frames), max(self.rows), features)
        self.f_lengths, self.g_lengths, self.target_lengths = (
            torch.tensor(lengths, dtype=torch.int32, device=device)
            for lengths in (self.frames, self.rows, labels)
        )
        # The largest utterance and the last.
        self.checked = sorted({self.sizes.index(max(self.sizes)), len(frames) - 1})

    def targets(self, classes: int) -> torch.Tensor:
        generator, (count, _, rows) = torch.Generator().manual_seed(0), self.padded
        labels = torch.randint(BLANK + 1, classes, (count, rows - 1), generator=generator)
        return labels.int().to(self.device)

    def nodes_of(self, packed: torch.Tensor, b: int) -> torch.Tensor:
        """An utterance's part of [N, .], as [T, G, .]."""
        first = sum(self.sizes[:b])
        return packed[first : first + self.sizes[b]].view(self.frames[b], self.rows[b], -1)

    def sums(self, f: torch.Tensor, g: torch.Tensor, b: int) -> torch.Tensor:
        """An utterance's joint before its activation, from its [T, H] and [G, H], in float32."""
        return f[: self.frames[b], None].float() + g[: self.rows[b]].float()

    def cost(
        self, logits: torch.Tensor, targets: torch.Tensor, b: int, durations: Sequence[int] = ()
    ) -> torch.Tensor:
        labels = targets[b, : self.rows[b] - 1]
        if not durations:
            return plain_cost(logits.log_softmax(-1), labels, BLANK)
        tokens, steps = (x.log_softmax(-1) for x in logits.tensor_split([-len(durations)], -1))
        return plain_tdt_cost(tokens, steps, labels, BLANK, durations)

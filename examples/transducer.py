#!/usr/bin/env python3
"""Train a small transducer with the fused loss, until greedy decoding makes no mistake.

An utterance is a string of symbols, each heard as a noisy vector for one to three frames, with
silences between some. The model is never told which frames belong to which symbol. With --tdt it
also learns how many frames to move on at each step.
Exits with 1 if it has not learnt the task after --steps steps.
"""

import argparse
import functools
import random
import sys
from typing import NamedTuple

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

import fastattn

BLANK = 0  # also the sound of silence, and the predictor's first input
CLASSES = 9
DURATIONS = (0, 1, 2)  # of TDT
FEATURES = 64
NOISE = 0.1
BATCH = 32
STEPS_PER_CHECK = 25


class Batch(NamedTuple):
    sounds: torch.Tensor  # [B, T, CLASSES]
    targets: torch.Tensor  # [B, U]
    frame_counts: torch.Tensor
    target_counts: torch.Tensor


def draw_batch(size: int, device: str) -> Batch:
    heard, spoken = [], []
    for _ in range(size):
        symbols = random.sample(range(1, CLASSES), random.randint(1, 6))
        frames = []
        for symbol in symbols:
            frames += [symbol] * random.randint(1, 3) + [BLANK] * random.randint(0, 1)
        heard.append(torch.tensor(frames))
        spoken.append(torch.tensor(symbols))
    sounds = torch.eye(CLASSES)[pad_sequence(heard, batch_first=True)]
    parts = (
        sounds + NOISE * torch.randn_like(sounds),
        pad_sequence(spoken, batch_first=True),
        torch.tensor([len(frames) for frames in heard]),
        torch.tensor([len(symbols) for symbols in spoken]),
    )
    return Batch(*(part.to(device) for part in parts))


class Transducer(nn.Module):
    """The predictor knows the last label, which is how a held symbol comes out only once."""

    def __init__(self, durations: tuple[int, ...]) -> None:
        """Without durations it is an RNN-T."""
        super().__init__()
        self.durations = durations
        self.encoder = nn.Sequential(
            nn.Linear(CLASSES, FEATURES), nn.ReLU(), nn.Linear(FEATURES, FEATURES)
        )
        self.predictor = nn.Embedding(CLASSES, FEATURES)
        self.projection = nn.Linear(FEATURES, CLASSES + len(durations))

    def forward(self, batch: Batch) -> torch.Tensor:
        """The mean cost."""
        loss = fastattn.rnnt_joint_loss
        if self.durations:
            loss = functools.partial(fastattn.tdt_joint_loss, durations=self.durations)
        cost: torch.Tensor = loss(
            self.encoder(batch.sounds),
            self.predictor(nn.functional.pad(batch.targets, (1, 0), value=BLANK)),
            self.projection.weight,
            self.projection.bias,
            batch.targets,
            batch.frame_counts,
            batch.target_counts,
            blank=BLANK,
            reduction="mean",
            # Favours the first frame of a symbol, where greedy decoding would otherwise hesitate.
            fastemit=0.05,
        )
        return cost

    @torch.no_grad()
    def decode(self, batch: Batch) -> list[list[int]]:
        """Greedily, with at most three steps for each frame."""
        f, each = self.encoder(batch.sounds), torch.arange(len(batch.sounds))
        t, last = torch.zeros_like(batch.frame_counts), torch.full_like(batch.frame_counts, BLANK)
        choices = []
        for _ in range(3 * f.shape[1]):
            h = (f[each, t.clamp(max=f.shape[1] - 1)] + self.predictor(last)).relu()
            tokens, steps = self.projection(h).tensor_split([CLASSES], -1)
            best = tokens.argmax(-1).where(t < batch.frame_counts, BLANK)
            choices.append(best)
            last = last.where(best == BLANK, best)
            frames = (best == BLANK).long()  # a blank always moves on
            if self.durations:
                frames = frames.maximum(t.new_tensor(self.durations)[steps.argmax(-1)])
            t = t + frames
        return [[y for y in row if y != BLANK] for row in torch.stack(choices, 1).tolist()]


def count_right(model: Transducer, batch: Batch) -> int:
    rows = zip(model.decode(batch), batch.targets.tolist(), strict=True)
    return sum(decoded == [y for y in padded if y != BLANK] for decoded, padded in rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    default_device = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=["cuda", "cpu"], default=default_device)
    parser.add_argument("--bfloat16", action="store_true", help="train under autocast")
    parser.add_argument("--tdt", action="store_true", help="predict durations too")
    parser.add_argument("--steps", type=int, default=1000, help="give up after this many")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    random.seed(args.seed)
    torch.manual_seed(args.seed)

    model = Transducer(DURATIONS if args.tdt else ()).to(args.device)
    held_out = draw_batch(200, args.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for step in range(1, args.steps + 1):
        with torch.autocast(args.device, torch.bfloat16, enabled=args.bfloat16):
            cost = model(draw_batch(BATCH, args.device))
        optimizer.zero_grad()
        cost.backward()
        optimizer.step()
        if step % STEPS_PER_CHECK == 0:
            right, count = count_right(model, held_out), len(held_out.targets)
            print(f"step {step:4}  cost {cost.item():7.4f}  decoded {right} of {count}")
            if right == count:
                print("every held-out utterance is right")
                return 0
    print(f"not learnt in {args.steps} steps", file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main())

#!/usr/bin/env python3
"""Train a small transducer with the fused loss, until greedy decoding makes no mistake.

An utterance is a string of symbols, each heard as a noisy vector for one to three frames, with
silences between some. The model is never told which frames belong to which symbol.
Exits with 1 if it has not learnt the task after --steps steps.
"""

import argparse
import random
import sys
from typing import NamedTuple

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

import fastattn

BLANK = 0  # also the sound of silence, and the predictor's first input
CLASSES = 9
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

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Linear(CLASSES, FEATURES), nn.ReLU(), nn.Linear(FEATURES, FEATURES)
        )
        self.predictor = nn.Embedding(CLASSES, FEATURES)
        self.projection = nn.Linear(FEATURES, CLASSES)

    def forward(self, batch: Batch) -> torch.Tensor:
        """The mean cost."""
        cost: torch.Tensor = fastattn.rnnt_joint_loss(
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
        """Greedily, with at most two labels a frame."""
        last, choices = torch.full_like(batch.frame_counts, BLANK), []
        for t, f in enumerate(self.encoder(batch.sounds).unbind(1)):
            for _ in range(2):
                best = self.projection((f + self.predictor(last)).relu()).argmax(-1)
                choices.append(best.where(t < batch.frame_counts, BLANK))
                last = last.where(choices[-1] == BLANK, best)
        return [[y for y in row if y != BLANK] for row in torch.stack(choices, 1).tolist()]


def count_right(model: Transducer, batch: Batch) -> int:
    rows = zip(model.decode(batch), batch.targets.tolist(), strict=True)
    return sum(decoded == [y for y in padded if y != BLANK] for decoded, padded in rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    default_device = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=["cuda", "cpu"], default=default_device)
    parser.add_argument("--bfloat16", action="store_true", help="train under autocast")
    parser.add_argument("--steps", type=int, default=1000, help="give up after this many")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    random.seed(args.seed)
    torch.manual_seed(args.seed)

    model, held_out = Transducer().to(args.device), draw_batch(200, args.device)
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

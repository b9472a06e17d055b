"""A small batch of utterances, and the transducer by the plain formula in float64."""

import torch

from families.transducer.batch import plain_cost
from reference import normal

# With no label, with one frame, and with more labels than frames; the extents are larger still.
FRAMES, LABELS = [9, 4, 1, 6], [3, 0, 2, 7]
T, U = 10, 8
NODES = sum(t * (u + 1) for t, u in zip(FRAMES, LABELS, strict=True))
INSIDE = (torch.arange(T)[:, None] < torch.tensor(FRAMES).view(-1, 1, 1)) & (
    torch.arange(U + 1) <= torch.tensor(LABELS).view(-1, 1, 1)
)
DCOSTS = torch.tensor([1.0, -0.5, 2.0, 0.25])


def leaves(*shapes, dtype=torch.float32, device="cpu"):
    return [normal(*shape, dtype=dtype, device=device).requires_grad_() for shape in shapes]


def sides(features, **placement):
    return leaves((4, T, features), (4, U + 1, features), **placement)


def model(features, classes, **placement):
    """f, g, weight and bias."""
    weight, bias = leaves((classes, features), (classes,), **placement)
    return [*sides(features, **placement), (weight / features**0.5).detach().requires_grad_(), bias]


def labelled(classes, device="cpu"):
    """int64 targets and both lengths."""
    parts = torch.randint(classes, (4, U)), torch.tensor(FRAMES), torch.tensor(LABELS)
    return [part.to(device) for part in parts]


def joint(f, g, activation):
    sums = f[:, :, None] + g[:, None]
    return sums if activation == "none" else getattr(torch, activation)(sums)


def costs(log_probabilities, targets, blank, fastemit=0):
    return torch.stack(
        [
            plain_cost(log_probabilities[b, :t, : u + 1], targets[b, :u].cpu(), blank, fastemit)
            for b, (t, u) in enumerate(zip(FRAMES, LABELS, strict=True))
        ]
    )

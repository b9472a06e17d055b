"""A small batch of utterances, and the transducer by the plain formula in float64."""

import torch

from families.transducer.batch import plain_cost, plain_tdt_cost
from reference import assert_near, gradients, normal

# With no label, with one frame, and with more labels than frames; the extents are larger still.
FRAMES, LABELS = [9, 4, 1, 6], [3, 0, 2, 7]
T, U = 10, 8
NODES = sum(t * (u + 1) for t, u in zip(FRAMES, LABELS, strict=True))
INSIDE = (torch.arange(T)[:, None] < torch.tensor(FRAMES).view(-1, 1, 1)) & (
    torch.arange(U + 1) <= torch.tensor(LABELS).view(-1, 1, 1)
)
DCOSTS = torch.tensor([1.0, -0.5, 2.0, 0.25])
SMALL_PARAKEET = {
    "vocab_size": 17,
    "blank_token_id": 16,
    "decoder_hidden_size": 24,
    "encoder_config": {
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "num_mel_bins": 16,
        "subsampling_conv_channels": 8,
    },
}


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


def tdt_costs(logits, targets, blank, durations, sigma=0):
    tokens, steps = (x.log_softmax(-1) for x in logits.tensor_split([-len(durations)], -1))
    return torch.stack(
        [
            plain_tdt_cost(
                tokens[b, :t, : u + 1] - sigma,
                steps[b, :t, : u + 1],
                targets[b, :u].cpu(),
                blank,
                durations,
            )
            for b, (t, u) in enumerate(zip(FRAMES, LABELS, strict=True))
        ]
    )


def assert_all_near(actual, expected, units=2):
    for result, exact in zip(actual, expected, strict=True):
        assert_near(result, exact, units)


def with_gradients(out, leaves, dout=DCOSTS):
    return out, *gradients(out, dout, leaves)

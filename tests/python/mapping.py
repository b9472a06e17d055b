"""What torch.func's results are held to: plain calls and plain autograd, a sample at a time."""

import torch


def close(actual, expected):
    """For sequences of tensors, to the rounding of float32 sums in another order."""
    for ours, theirs in zip(actual, expected, strict=True):
        largest = float(theirs.detach().abs().max()) if theirs.numel() else 0.0
        torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-5 * max(largest, 1.0))


def loss_of(function):
    """A scalar in which every element of every result has its own weight."""

    def loss(*arguments):
        return sum(
            (y * torch.arange(y.numel(), device=y.device).cos().view(y.shape)).sum()
            for y in function(*arguments)
        )

    return loss


def autograd(function, count):
    """As torch.func.grad of loss_of(function), in the first `count` arguments."""

    def gradients(*arguments):
        leaves = [x.detach().requires_grad_() for x in arguments[:count]]
        return torch.autograd.grad(loss_of(function)(*leaves, *arguments[count:]), leaves)

    return gradients


def func_grad(function, count):
    return torch.func.grad(loss_of(function), tuple(range(count)))


def looped(function, axes):
    """As torch.vmap, for a function that returns a tuple."""

    def stacked(*arguments):
        pairs = list(zip(arguments, axes, strict=True))
        count = next(x.shape[axis] for x, axis in pairs if axis is not None)
        results = [
            function(*[x if axis is None else x.select(axis, i) for x, axis in pairs])
            for i in range(count)
        ]
        return tuple(map(torch.stack, zip(*results, strict=True)))

    return stacked


def assert_maps(function, count, arguments, axes):
    """vmap, vmap(grad) and grad(vmap) agree with a loop."""
    axes = tuple(axes)
    mapped, expected = torch.vmap(function, axes), looped(function, axes)
    close(mapped(*arguments), expected(*arguments))
    per_sample = torch.vmap(func_grad(function, count), axes)(*arguments)
    close(per_sample, looped(autograd(function, count), axes)(*arguments))
    close(func_grad(mapped, count)(*arguments), autograd(expected, count)(*arguments))

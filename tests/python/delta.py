"""Inputs of the delta rule and of its convolution, and their plain formulas."""

import torch

from reference import normal

B, T, H, HV, K, V = 3, 70, 2, 4, 32, 16
C, W = 24, 4


def draw_rule(decay="head", dtype=torch.float32, device="cpu", sizes=(K, V)):
    """q, k, v, log_decay, beta and the state. The decay stays float32."""
    keys, values = sizes
    q, k, v = normal(B, T, H, keys), normal(B, T, H, keys), normal(B, T, HV, values)
    q, k, v, beta = (x.to(device, dtype) for x in (q, k, v, 2 * normal(B, T, HV).sigmoid()))
    gate = normal(B, T, HV, *[keys] * (decay == "channel"), device=device)
    log_decay = decay and torch.nn.functional.logsigmoid(gate + 2)
    return [q, k, v, log_decay, beta, normal(B, HV, values, keys, device=device)]


def draw_conv(dtype=torch.float32, device="cpu", width=W):
    """x, weight, bias and the state."""
    shapes = (B, T, C), (C, width), (C,), (B, width - 1, C)
    return [normal(*shape, dtype=dtype, device=device) for shape in shapes]


def plain_rule(q, k, v, log_decay, beta, state, scale=None, normalize=False, lengths=None):
    if normalize:
        q, k = (x / (x.square().sum(-1, keepdim=True) + 1e-6).sqrt() for x in (q, k))
    q, k = (x.repeat_interleave(v.shape[2] // x.shape[2], 2)[..., None] for x in (q, k))
    decay = torch.ones_like(beta) if log_decay is None else log_decay.exp()
    decay, ys = decay.reshape(*beta.shape, 1, -1), []
    for t in range(v.shape[1]):
        new = state * decay[:, t]
        new = new + beta[:, t, :, None, None] * (v[:, t, ..., None] - new @ k[:, t]) * k[:, t].mT
        live = torch.tensor(True) if lengths is None else (t < lengths)[:, None, None, None]
        ys.append((live * new @ q[:, t])[..., 0])
        state = new.where(live, state)
    return torch.stack(ys, 1) * (q.shape[-2] ** -0.5 if scale is None else scale), state


def plain_conv(x, weight, bias, state, activation="silu", lengths=None):
    tokens, width = x.shape[1], weight.shape[1]
    lengths = torch.full((len(x),), tokens) if lengths is None else lengths
    whole = torch.cat([state, x], 1)
    y = torch.nn.functional.conv1d(whole.mT, weight[:, None], bias, groups=len(weight)).mT
    y = torch.nn.functional.silu(y) if activation else y
    after = [rows[length : length + width - 1] for rows, length in zip(whole, lengths, strict=True)]
    return y * (torch.arange(tokens) < lengths[:, None])[..., None], torch.stack(after)

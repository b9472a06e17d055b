"""RWKV-7 in plain float32 PyTorch."""

import math
from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor

from families.rwkv4.reference import dense
from fastattn.rwkv import Att7Weights
from fastattn.rwkv.model import Model7, ModelState

HEAD_NORM_EPS = 64e-5
CHUNK = 32  # a decay is at least exp(-0.61), so a chunk's product and its inverse are in range


def wkv7(streams: Sequence[Tensor], state: Tensor) -> Tensor:
    """y for r, k, v, log_decay, a and b, each [B, H, T, N], and a state [B, H, value, key].

    Within a chunk, what each token removes, u = S a, solves one triangular system.
    """
    ys = []
    for r, k, v, log_decay, a, b in zip(*(x.split(CHUNK, 2) for x in streams), strict=True):
        decayed = log_decay.cumsum(2).exp()
        r, k, a, b = r * decayed, k / decayed, a * decayed / log_decay.exp(), b / decayed
        known = a @ state.mT + (a @ k.mT).tril(-1) @ v
        u = torch.linalg.solve_triangular(-a @ b.mT, known, upper=False, unitriangular=True)
        ys.append(r @ state.mT + (r @ k.mT).tril() @ v + (r @ b.mT).tril() @ u)
        state = (state + v.mT @ k + u.mT @ b) * decayed[:, :, -1:]
    return torch.cat(ys, 2)


def _mixed(x: Tensor, sx: Tensor, norm: Sequence[Tensor], *mixes: Tensor) -> list[Tensor]:
    z = torch.layer_norm(x, x.shape[-1:], norm[0], norm[1])
    previous = torch.cat([sx[:, None].float(), z[:, :-1]], 1)
    return [z.lerp(previous, mix) for mix in mixes]


def _time_mixing(
    x: Tensor, att: Att7Weights, sx: Tensor, state: Tensor, v_first: Tensor | None
) -> tuple[Tensor, Tensor]:
    z_r, z_w, z_k, z_v, z_a, z_g = _mixed(x, sx, att[:2], *att[2:8])
    r, k, v = z_r @ dense(att.receptance), z_k @ dense(att.key), z_v @ dense(att.value)
    if v_first is None:
        v_first = v
    else:
        v0, v1, v2 = cast(Sequence[Tensor], att[-3:])
        v = v.lerp(v_first, (v0 + z_v @ dense(v1) @ dense(v2)).sigmoid())
    log_decay = -math.exp(-0.5) * (att.w0 + (z_w @ dense(att.w1)).tanh() @ dense(att.w2)).sigmoid()
    alpha = (att.a0 + z_a @ dense(att.a1) @ dense(att.a2)).sigmoid()
    streams = r, k * (1 + (alpha - 1) * att.k_a), v, log_decay, k * att.k_k, alpha
    r, k, v, log_decay, kappa, alpha = (y.unflatten(-1, att.r_k.shape) for y in streams)
    kappa = torch.nn.functional.normalize(kappa, dim=-1)
    by_head = [y.transpose(1, 2) for y in (r, k, v, log_decay, -kappa, kappa * alpha)]
    y = wkv7(by_head, state).transpose(1, 2)
    y = torch.layer_norm(y, y.shape[-1:], eps=HEAD_NORM_EPS).flatten(-2)
    bonus = v * (r * k * att.r_k).sum(-1, keepdim=True)
    y = y * att.ln_x_weight + att.ln_x_bias + bonus.flatten(-2)
    gate = (z_g @ dense(att.g1)).sigmoid() @ dense(att.g2)
    return x + (y * gate) @ dense(att.output), v_first


def logits(model: Model7, tokens: Tensor, state: ModelState) -> Tensor:
    """After the last of tokens [B, T], for a model without biases. The state is only read."""
    x, v_first = model.embedding[tokens].float(), None
    for (att, ffn, _), (att_sx, matrices, ffn_sx) in zip(model.layers, state, strict=True):
        x, v_first = _time_mixing(x, att, att_sx, matrices, v_first)
        (z_k,) = _mixed(x, ffn_sx, ffn[:2], ffn.x_k)
        x = x + (z_k @ dense(ffn.key)).relu().square() @ dense(ffn.value)
    return torch.layer_norm(x[:, -1], x.shape[-1:], *model.ln_out) @ dense(model.head)

"""RWKV-4 in plain float32 PyTorch, for keys small enough that exp(k) is in range."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fastattn.rwkv import Matrix
from fastattn.rwkv.model import Model, ModelState


def dense(matrix: Matrix | Tensor) -> Tensor:
    if not isinstance(matrix, Matrix):
        return matrix.float()
    codes, mx, rx, my, ry = matrix
    weight: Tensor = (codes.float() + 0.5) * rx * ry[:, None] + mx + my[:, None]
    return weight


def wkv(w: Tensor, u: Tensor, k: Tensor, v: Tensor, state: Sequence[Tensor] = ()) -> Tensor:
    """The sums over the past take log2(T) steps, each of which doubles their reach."""
    terms = torch.stack([v, torch.ones_like(v)]) * k.exp()
    past = terms.roll(1, 2)
    past[:, :, 0] = torch.stack(tuple(state[:2])) * state[2].exp() if state else 0
    for step in range((k.shape[1] - 1).bit_length()):
        reach = 2**step
        past[:, :, reach:] += past[:, :, :-reach] * (reach * w).exp()
    numerator, denominator = past + terms * u.exp()
    return torch.div(numerator, denominator)


def _mixed(x: Tensor, sx: Tensor, norm: Sequence[Tensor], *mixes: Tensor) -> list[Tensor]:
    z = torch.layer_norm(x, x.shape[-1:], norm[0], norm[1])
    previous = torch.cat([sx[:, None].float(), z[:, :-1]], 1)
    return [previous.lerp(z, mix) for mix in mixes]


def logits(model: Model, tokens: Tensor, state: ModelState) -> Tensor:
    """After the last of tokens [B, T]. The state is only read."""
    x = model.embedding[tokens].float()
    for (att, ffn, scale), (att_sx, *sums, ffn_sx) in zip(model.layers, state, strict=True):
        k, v, r = _mixed(x, att_sx, att[:2], att.k_mix, att.v_mix, att.r_mix)
        y = wkv(att.w, att.u, k @ dense(att.key), v @ dense(att.value), sums)
        x = x + ((r @ dense(att.receptance)).sigmoid() * y) @ dense(att.output)
        k, r = _mixed(x, ffn_sx, ffn[:2], ffn.k_mix, ffn.r_mix)
        y = (k @ dense(ffn.key)).relu().square() @ dense(ffn.value)
        x = scale * (x + (r @ dense(ffn.receptance)).sigmoid() * y)
    return torch.layer_norm(x[:, -1], x.shape[-1:], *model.ln_out) @ dense(model.head)

"""Attention by the plain formula in PyTorch, on the CPU, and the accuracy rule."""

import itertools

import torch

import fastattn


def normal(*shape, dtype=torch.float32, device="cpu"):
    return torch.randn(shape).to(dtype).to(device)


def inputs(q_shape, k_shape=None, *, width=None, dtype=torch.float32, device="cpu"):
    """q, k and v, whose head size is `width` if that is given."""
    k_shape = k_shape or q_shape
    shapes = (q_shape, k_shape, (*k_shape[:-1], width or k_shape[-1]))
    return [normal(*shape, dtype=dtype, device=device).requires_grad_() for shape in shapes]


def angles(positions, pairs, device="cpu"):
    """cos and sin, in float32."""
    rates = 0.9 ** torch.arange(pairs, device=device)
    turns = torch.arange(positions, device=device)[:, None] * rates
    return turns.cos(), turns.sin()


def rotated(x, cos, sin, positions, interleaved=False):
    """By complex multiplication, in float64 on the CPU. `positions` has x's axes of tokens."""
    x, pairs = x.cpu().double(), cos.shape[1]
    turn = torch.complex(cos.cpu().double(), sin.cpu().double())[positions.cpu().long()]
    first = torch.arange(pairs) * (2 if interleaved else 1)
    second = first + (1 if interleaved else pairs)
    turned = torch.complex(x[..., first], x[..., second]) * turn[..., None, :]
    return x.index_copy(-1, first, turned.real).index_copy(-1, second, turned.imag)


def assert_near(actual, exact, units=2):
    """Against float64: within `units` in the last place (16 times that in fp32) of the largest."""
    unit = torch.finfo(actual.dtype).eps * (16 if actual.dtype == torch.float32 else 1)
    exact = exact.detach().cpu().double()
    allowed = units * unit * float(exact.abs().max())
    torch.testing.assert_close(actual.detach().cpu().double(), exact, rtol=0, atol=allowed)


def exact_leaves(*tensors):
    return [x.detach().cpu().double().requires_grad_() for x in tensors]


def gradients(out, dout, leaves):
    # From a scalar: given an explicit gradient, autograd spends seconds importing SymPy.
    return torch.autograd.grad((out * dout.to(out)).sum(), leaves)


def _spans(extent, batch, offsets, lengths):
    """For each sequence, the index of its tokens."""
    if offsets is not None:
        return [(slice(*pair),) for pair in itertools.pairwise(offsets.tolist())]
    return [(b, slice(0, extent if lengths is None else int(lengths[b]))) for b in range(batch)]


def _visible(queries, keys, options):
    shift = 0 if options.get("diagonal") == "start" else keys - queries
    distance = torch.arange(keys) - torch.arange(queries)[:, None] - shift
    left, right = options.get("window") or (-1, -1)
    right = 0 if options.get("causal") else right
    return ((left < 0) | (distance >= -left)) & ((right < 0) | (distance <= right))


def _sequence(q, k, v, b, key_index, options, rounded):
    (queries, heads, head_dim), keys = q.shape, k.shape[0]
    k, v = (x.repeat_interleave(heads // x.shape[1], 1) for x in (k, v))
    scores = rounded(torch.einsum("ihd,jhd->hij", q, k)) * options.get("scale", head_dim**-0.5)
    if cap := options.get("softcap"):
        scores = cap * torch.tanh(scores / cap)
    if (bias := options.get("bias")) is not None:
        scores = scores + bias[b % len(bias), :, :queries, :keys]
    visible = _visible(queries, keys, options)
    if (key_mask := options.get("key_mask")) is not None:
        visible = visible & (key_mask[key_index] != 0)
    if (pattern := options.get("visible")) is not None:  # [H, queries, keys], of a sparse layout
        visible = visible & pattern[:, :queries, :keys]
    empty = ~visible.any(-1, keepdim=True)
    scores = rounded(scores).masked_fill(~visible & ~empty, -torch.inf)
    weights = scores.softmax(-1) * ~empty
    if p := options.get("dropout_p"):
        rng = {"seed": int(options["seed"]), "offset": int(options.get("offset", 0))}
        kept = fastattn.attention_dropout_mask((b + 1, heads, queries, keys), dropout_p=p, **rng)
        weights = weights * torch.from_numpy(kept[b]) / (1 - p)
    lse = scores.logsumexp(-1).masked_fill(empty[..., 0], -torch.inf)
    return rounded(torch.einsum("hij,jhd->ihd", rounded(weights), v)), lse.T.detach()


def formula(q, k, v, dout, options, precision=torch.float64):
    """out, lse, dq, dk and dv in float64, with intermediates rounded to `precision`."""

    def rounded(x):
        return x.to(precision).double()

    options = {name: x.cpu() if torch.is_tensor(x) else x for name, x in options.items()}
    q, k, v = exact_leaves(q, k, v)
    out, lse = q.new_zeros(*q.shape[:-1], v.shape[-1]), torch.full_like(q[..., 0], -torch.inf)
    rows, keys = (
        _spans(x.shape[-3], len(x), options.get(f"cu_seqlens_{n}"), options.get(f"seqlens_{n}"))
        for n, x in (("q", q), ("k", k))
    )
    for b, (i, j) in enumerate(zip(rows, keys, strict=True)):
        out[i], lse[i] = _sequence(q[i], k[j], v[j], b, j, options, rounded)
    return out.detach(), lse.transpose(-1, -2), *map(rounded, gradients(out, dout, (q, k, v)))


def assert_accurate(results, q, k, v, dout, options):
    """Judges a dict of results by their worst element against float64.

    The error may be twice (gradients: three times) that of the formula in the tensors' type, plus
    one unit in the last place (16 in fp32) of the largest value.
    """
    names = ("out", "lse", "dq", "dk", "dv")
    exact = dict(zip(names, formula(q, k, v, dout, options), strict=True))
    plain = dict(zip(names, formula(q, k, v, dout, options, q.dtype), strict=True))
    unit = torch.finfo(q.dtype).eps * (16 if q.dtype == torch.float32 else 1)
    for name, result in results.items():
        actual, finite = result.detach().cpu().double(), exact[name].isfinite()
        assert actual.shape == exact[name].shape, name
        assert torch.equal(actual[~finite], exact[name][~finite]), name
        error, plain_error = ((x - exact[name])[finite].abs().max() for x in (actual, plain[name]))
        factor = 3 if name.startswith("d") else 2
        assert error <= factor * plain_error + unit * exact[name][finite].abs().max(), name


def run(q, k, v, dout, options):
    """Forward and backward through autograd, in the form that assert_accurate takes."""
    out, lse = fastattn.attention(q, k, v, return_lse=True, **options)
    dq, dk, dv = torch.autograd.grad((out * dout).sum(), (q, k, v))
    return {"out": out, "lse": lse, "dq": dq, "dk": dk, "dv": dv}


def check(q, k, v, **options):
    dout = normal(*q.shape[:-1], v.shape[-1], dtype=q.dtype, device=q.device)
    assert_accurate(run(q, k, v, dout, options), q, k, v, dout, options)

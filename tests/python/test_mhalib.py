"""fastattn.compat.mhalib, against the formulas sequence by sequence."""

import itertools

import pytest
import torch

import fastattn
from fastattn.compat import mhalib
from graphs import capture
from reference import assert_near, normal

HEADS, EMBED, TAIL = 2, 64, 11


class Layout:
    """Buffers with tails, and float64 copies of their sequences."""

    def __init__(self, ragged, device):
        self.ragged, self.device = ragged, device
        self.seq_len = torch.tensor([21, 0, 8, 67], dtype=torch.int32)
        self.lengths = self.seq_len.tolist() if ragged else [21] * 4
        self.batch = (4, self.seq_len, HEADS)
        self.sizes = [HEADS * length**2 for length in self.lengths]

    def new(self, count):
        return normal(count + TAIL, dtype=torch.float16, device=self.device)

    def scores(self, buffer):
        parts = buffer.cpu().double()[:-TAIL].split(self.sizes)
        return [part.view(HEADS, n, n) for part, n in zip(parts, self.lengths, strict=True)]

    def tokens(self, buffer, slot):
        """Each is [H, L, D]. A slot picks from [T, H, 3, D]."""
        rows = (
            buffer.cpu().double()[:-TAIL].view(sum(self.lengths), HEADS, -1, EMBED)[:, :, slot or 0]
        )
        parts = rows.split(self.lengths) if self.ragged else [rows[b::4] for b in range(4)]
        return [part.transpose(0, 1) for part in parts]


def assert_parts_near(actual, expected):
    assert_near(
        *(
            torch.cat([part.flatten() for part in parts]).to(dtype)
            for parts, dtype in ((actual, torch.float16), (expected, torch.float64))
        )
    )


# What each buffer holds, and the product of the first two.
PRODUCTS = {
    "FastBmm1Fprop": ("KQS", lambda k, q: q @ k.mT),
    "FastBmm1Dgrad1": ("QSK", lambda q, ds: ds.mT @ q),
    "FastBmm1Dgrad2": ("KSQ", lambda k, ds: ds @ k),
    "FastBmm2Fprop": ("VSO", lambda v, p: p @ v),
    "FastBmm2Dgrad1": ("VOS", lambda v, dout: dout @ v.mT),
    "FastBmm2Dgrad2": ("OSV", lambda dout, p: p.mT @ dout),
}


@pytest.mark.parametrize("strided", [False, True])
@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("name", PRODUCTS)
def test_product(device, name, ragged, strided):
    mhalib.InitMHACUDAExtension()
    layout, (roles, formula) = Layout(ragged, device), PRODUCTS[name]
    slots = {role: index for index, role in enumerate("QKV") if strided}

    def new(role):
        tokens = sum(layout.lengths) * HEADS * EMBED * (3 if role in slots else 1)
        return layout.new(sum(layout.sizes) if role == "S" else tokens)

    def read(role, buffer):
        return layout.scores(buffer) if role == "S" else layout.tokens(buffer, slots.get(role))

    buffers = [new(role) for role in roles]
    before = buffers[2].clone()
    for scale in (False, True):
        getattr(mhalib, name)(*buffers, *layout.batch, EMBED, scale, strided, ragged, False)
        factor = EMBED**-0.5 if scale and "Bmm1" in name else 1
        first, second, result = map(read, roles, buffers)
        assert_parts_near(
            result, [factor * formula(*pair) for pair in zip(first, second, strict=True)]
        )
    assert torch.equal(buffers[2][-TAIL:], before[-TAIL:])
    for other in set(slots) - {roles[2]} if roles[2] in slots else ():
        assert all(map(torch.equal, read(other, buffers[2]), read(other, before)))


@pytest.mark.parametrize("mode", ["plain", "mask", "training", "evaluation"])
@pytest.mark.parametrize("ragged", [False, True])
def test_softmax(device, ragged, mode):
    layout, p = Layout(ragged, device), 0.25 if mode == "training" else 0.0
    x, grad, mask = map(layout.new, [sum(layout.sizes)] * 2 + [sum(layout.lengths)])
    scores, douts, tails = (
        layout.scores(x),
        layout.scores(grad),
        torch.cat([x[-TAIL:], grad[-TAIL:]]),
    )
    biases = (mask.cpu()[:-TAIL] * (mode != "plain")).split(layout.lengths)
    weights = [(part + bias).softmax(-1) for part, bias in zip(scores, biases, strict=True)]

    factors = [1] * 4
    if mode in ("plain", "mask"):
        forward = mhalib.FastSoftmaxFprop if mode == "plain" else mhalib.FastMaskSoftmaxFprop
        forward(x, *[mask] * (mode == "mask"), *layout.batch, ragged, False)
        mhalib.FastSoftmaxBprop(x, grad, *layout.batch, ragged, False)
    else:
        out, kept = mhalib.FastMaskSoftmaxDropoutFprop(
            x, mask, *layout.batch, 0.25, ragged, False, mode == "training"
        )
        mhalib.FastMaskSoftmaxDropoutBprop(x, grad, kept, *layout.batch, p, ragged, False)
        assert kept.sum().item() / kept.numel() == pytest.approx(1 - p, abs=0.04 if p else 0)
        assert not out[-TAIL:].any()
        factors = [part / (1 - p) for part in layout.scores(kept)]
        assert_parts_near(layout.scores(out), map(torch.mul, weights, factors))

    assert_parts_near(layout.scores(x), weights)
    terms = [w * dout * factor for w, dout, factor in zip(weights, douts, factors, strict=True)]
    expected = [t - w * t.sum(-1, keepdim=True) for t, w in zip(terms, weights, strict=True)]
    assert_parts_near(layout.scores(grad), expected)
    assert torch.equal(torch.cat([x[-TAIL:], grad[-TAIL:]]), tails)


def test_each_sequence_uses_its_own_dropout_mask(device):
    weights, grad = torch.tensor([[0.5] * 8, [1, 0] * 4], dtype=torch.float16, device=device)
    kept = torch.tensor([1] * 4 + [0] * 4, dtype=torch.uint8, device=device)
    seq_len = torch.tensor([2, 2], dtype=torch.int32)
    mhalib.FastMaskSoftmaxDropoutBprop(weights, grad, kept, 2, seq_len, 1, 0.5, True, False)
    assert grad.tolist() == [0.5, -0.5] * 2 + [0] * 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"heads": 2}, "x has 13 elements, but the batch needs 26"),
        ({"mask": torch.zeros(4)}, "mask has 4 elements, but the batch needs 5"),
        ({"mask": torch.zeros(10)[::2]}, "mask must be contiguous"),
        ({"batch": 3}, "seq_len has 2 lengths"),
        ({"seq_len": torch.tensor([2, -3])}, "seq_len holds -3"),
        ({"seq_len": [2, 3]}, "seq_len must be"),
        ({"dropout_prob": 1.5}, "dropout_prob is 1.5"),
    ],
)
def test_refusal_writes_nothing(change, message):
    x = torch.ones(13)
    arguments = {"mask": torch.zeros(5), "batch": 2, "seq_len": torch.tensor([2, 3]), "heads": 1}
    flags = {"dropout_prob": 0.1, "enable_stream": True, "sync": False, "is_training": False}
    with pytest.raises(fastattn.ArgumentError, match=message):
        mhalib.FastMaskSoftmaxDropoutFprop(x, **arguments | flags | change)
    assert (x == 1).all()


def test_product_refuses_short_buffers():
    tokens, seq_len = torch.ones(5, 1, 4), torch.tensor([2, 3])
    for scores, strided, message in ((12, False, "scores has 12"), (13, True, "k has 20")):
        with pytest.raises(fastattn.ArgumentError, match=message):
            mhalib.FastBmm1Fprop(
                tokens, tokens, torch.ones(scores), 2, seq_len, 1, 4, True, strided, True, False
            )


@pytest.mark.gpu
def test_graph_outlives_the_cached_offsets():
    x = torch.zeros(100, device="cuda")

    def run(*lengths):
        mhalib.FastSoftmaxFprop(x, len(lengths), torch.tensor(lengths), 1, True, False)

    graph, _ = capture(lambda: run(2, 4))
    for lengths in itertools.product(range(1, 6), repeat=3):
        run(*lengths)
    x.zero_()
    graph.replay()
    assert x.tolist() == [0.5] * 4 + [0.25] * 16 + [0] * 80

"""flash_attn's bert_padding and layers.rotary, and the package under its original's name."""

import importlib
import sys

import pytest
import torch

import fastattn
from fastattn.compat import flash_attn
from fastattn.compat.flash_attn import bert_padding
from fastattn.compat.flash_attn.layers import rotary
from reference import angles, assert_near, exact_leaves, gradients, normal, rotated


def test_unpadding_and_padding(device):
    x = normal(3, 4, 2, 5, device=device).requires_grad_()
    mask = torch.tensor([[1, 1, 0, 0], [0, 0, 0, 0], [0, 1, 1, 1]], device=device)
    tokens, indices, offsets, longest, used = bert_padding.unpad_input(x, mask)
    assert torch.equal(tokens, x[mask.bool()])
    assert (offsets.tolist(), longest, used.tolist()) == ([0, 2, 2, 5], 3, [2, 0, 3])
    assert offsets.dtype == used.dtype == torch.int32
    padded, kept = bert_padding.pad_input(tokens, indices, 3, 4), mask[..., None, None]
    assert torch.equal(padded, x * kept)
    assert torch.equal(*gradients(padded, x.detach(), [x]), x * kept)


def test_unused_tokens_keep_their_room():
    mask, unused = torch.tensor([[[1, 0, 0], [1, 1, 0]], [[0, 1, 0], [0, 0, 1]]]).bool()
    _, indices, offsets, longest, used = bert_padding.unpad_input(normal(2, 3, 1), mask, unused)
    assert indices.tolist() == [0, 1, 3, 4, 5]
    assert (offsets.tolist(), longest, used.tolist()) == ([0, 2, 5], 3, [1, 2])
    with pytest.raises(fastattn.ArgumentError, match=r"the mask has shape \[2, 3\]"):
        bert_padding.unpad_input(normal(3, 2, 1), mask)


def test_concatenated_sequences():
    x, lengths = normal(2, 4, 3), torch.tensor([[1, 2, 0, 0], [4, 0, 0, 0]])
    tokens, indices, offsets, longest = bert_padding.unpad_input_for_concatenated_sequences(
        x, lengths
    )
    assert (indices.tolist(), offsets.tolist(), longest) == ([0, 1, 2, 4, 5, 6, 7], [0, 1, 3, 7], 4)
    rows = x.flatten(0, 1)
    torch.testing.assert_close(
        bert_padding.index_first_axis_residual(rows, indices), (tokens, rows)
    )


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize(
    ("offsets", "cu_seqlens", "positions"),
    [
        (0, None, [[0, 1, 2]] * 2),
        (4, None, [[4, 5, 6]] * 2),
        ([7, 2], None, [[7, 8, 9], [2, 3, 4]]),
        (0, [0, 2, 2, 5], [0, 1, 0, 1, 2, 0]),
        ([5, 9, 1], [0, 2, 2, 6], [5, 6, 1, 2, 3, 4]),
    ],
)
def test_apply_rotary_emb(device, offsets, cu_seqlens, positions, inplace):
    def on_device(values):
        return torch.tensor(values).int().to(device) if isinstance(values, list) else values

    positions, tables = torch.tensor(positions), angles(10, 8, device)
    leaf = normal(*positions.shape, 2, 24, device=device).requires_grad_()
    (exact,), dout = exact_leaves(leaf), normal(*leaf.shape)
    expected = rotated(exact, *tables, positions, True)
    for x in (leaf.detach().clone(), leaf):
        given = True, inplace, on_device(offsets), on_device(cu_seqlens), 4
        out = rotary.apply_rotary_emb(x, *tables, *given)
        assert torch.equal(out, x) == inplace
        assert_near(out, expected)
    assert_near(*gradients(out, dout, [leaf]), *gradients(expected, dout, [exact]))


@pytest.mark.parametrize(
    ("function", "shape", "turned", "options"),
    [
        (rotary.apply_rotary_emb_qkv_, (3, 2), 4, {}),
        (rotary.apply_rotary_emb_qkv_, (6,), 5, {"num_heads_q": 4}),
        (rotary.apply_rotary_emb_kv_, (2, 3), 3, {}),
    ],
)
def test_packed_rotation_leaves_the_values(function, shape, turned, options):
    leaf, tables = normal(2, 5, *shape, 16).requires_grad_(), angles(7, 8)
    (exact,), dout = exact_leaves(leaf), normal(2, 5, 6, 16)
    heads = exact.flatten(2, -2)
    expected = torch.cat(
        (rotated(heads[:, :, :turned], *tables, torch.arange(2, 7)), heads[:, :, turned:]), 2
    )
    for x in (leaf.detach().clone(), leaf):
        out = function(x, *tables, seqlen_offsets=2, **options).flatten(2, -2)
        assert torch.equal(out, x.flatten(2, -2))
        assert_near(out, expected)
    assert_near(*gradients(out, dout, [leaf]), *gradients(expected, dout, [exact]))


@pytest.mark.parametrize("interleaved", [False, True])
def test_the_formula_in_pytorch(interleaved):
    x, (cos, sin), positions = normal(2, 3, 2, 24), angles(9, 8), torch.randint(9, (2, 3))
    out = rotary.apply_rotary_emb_torch(x, cos[positions], sin[positions], interleaved)
    assert_near(out, rotated(x, cos, sin, positions, interleaved))


def test_it_stands_in_under_the_originals_name(monkeypatch):
    modules = ("bert_padding", "flash_attn_interface", "layers", "layers.rotary")
    # So that what the imports change is put back.
    for name in modules[:3]:
        monkeypatch.setattr(flash_attn, name, getattr(flash_attn, name))
    for name in modules:
        monkeypatch.setitem(sys.modules, f"flash_attn.{name}", None)
        del sys.modules[f"flash_attn.{name}"]
    monkeypatch.setitem(sys.modules, "flash_attn", flash_attn)
    loaded = {name: importlib.import_module(f"flash_attn.{name}") for name in modules}
    q = normal(1, 3, 2, 8)
    assert torch.equal(
        loaded["flash_attn_interface"].flash_attn_func(q, q, q), fastattn.attention(q, q, q)
    )
    assert flash_attn.__version__.startswith("2.")

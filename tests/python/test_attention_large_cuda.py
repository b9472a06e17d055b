"""Ways through attention on a GPU that only large calls take, against its other ways."""

import gc

import pytest
import torch

import fastattn

pytestmark = pytest.mark.gpu


def leaves(tokens, heads, kv_heads, head_dim):
    torch.manual_seed(0)
    shapes = [(1, tokens, count, head_dim) for count in (heads, kv_heads, kv_heads)]
    return [torch.randn(x, dtype=torch.bfloat16, device="cuda", requires_grad=True) for x in shapes]


def results(out, inputs):
    torch.manual_seed(1)
    return [out, *torch.autograd.grad(out, inputs, torch.randn_like(out))]


def assert_alike(actual, expected):
    """Each head on its own, so that one that is left out of a sum shows."""
    for ours, theirs in zip(actual, expected, strict=True):
        error = (ours.float() - theirs.float()).square().sum((0, 1, 3)).sqrt()
        assert (error <= 8e-3 * theirs.float().square().sum((0, 1, 3)).sqrt()).all()


@pytest.mark.parametrize("backend", ["sm80", "sm90"])
@pytest.mark.parametrize("head_dim", [64, 80, 160])
@pytest.mark.parametrize("masked", [False, True])
def test_a_group_split_into_unequal_parts(backend, head_dim, masked):
    """Seven parts would not fit the workspace, and one leaves the card's second wave empty."""
    tokens = 4841 if head_dim <= 128 else 2500
    inputs = q, k, v = leaves(tokens, 28, 4, head_dim)
    options = {"deterministic": masked}
    if masked:
        options["block_mask"] = torch.rand(1, 28, 1, -(-tokens // 128), device="cuda") < 0.7
        options["block_size"] = (tokens, 128)
    with fastattn.max_backend(backend):
        grouped = results(fastattn.attention(q, k, v, **options), inputs)
        copies = [x.repeat_interleave(7, 2) for x in (k, v)]
        assert_alike(grouped, results(fastattn.attention(q, *copies, **options), inputs))


def test_a_mask_too_large_for_a_tile_map():
    tokens = 48_000
    inputs = leaves(tokens, 1, 1, 64)
    mask = torch.ones(1, 1, tokens, tokens, dtype=torch.bool, device="cuda").tril_()
    expected = results(fastattn.attention(*inputs, causal=True), inputs)
    assert_alike(results(fastattn.attention(*inputs, mask=mask), inputs), expected)


@pytest.mark.parametrize("option", ["key_mask", "bias", "block_mask"])
def test_memory_is_linear_under_masks(option):
    def peak(tokens):
        inputs = leaves(tokens, 2, 1, 64)
        shape = {
            "key_mask": (1, tokens),
            "bias": (1, 1, 1, tokens),
            "block_mask": (1, 1, tokens // 128, tokens // 128),
        }[option]
        dtype = torch.bfloat16 if option == "bias" else torch.bool
        given = {option: torch.ones(shape, dtype=dtype, device="cuda")}
        gc.collect()  # or earlier garbage, freed meanwhile, would hide the peak
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        results(fastattn.attention(*inputs, window=(256, 0), **given), inputs)
        return torch.cuda.max_memory_allocated() - before

    assert peak(1 << 18) <= 8.5 * peak(1 << 15)

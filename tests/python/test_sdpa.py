"""fastattn.torch.scaled_dot_product_attention against PyTorch's, in float64."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as original

import fastattn
from fastattn.torch import _head_major, scaled_dot_product_attention
from reference import assert_near, exact_leaves, gradients, normal

Q, K = (2, 4, 9, 16), (2, 4, 13, 16)
# The shapes of query, key and value, and the keywords.
CASES = {
    "plain": (Q, K, K, {}),
    "causal_from_the_start": (Q, K, K, {"is_causal": True, "scale": 0.4}),
    "causal_with_few_keys": (K, Q, Q, {"is_causal": True}),
    "grouped": (Q, (2, 2, 13, 16), (2, 2, 13, 16), {"enable_gqa": True}),
    "unequal_groups": ((1, 6, 9, 8), (1, 2, 5, 8), (1, 3, 5, 8), {"enable_gqa": True}),
    "shared_keys": (Q, (1, 1, 13, 16), (13, 16), {}),
    "shared_queries": ((9, 16), K, K, {}),
    "rank_2": ((9, 16), (13, 16), (13, 16), {}),
    "rank_3": (Q[1:], K[1:], K[1:], {}),
    "rank_5": ((3, *Q), (3, 1, *K[1:]), K, {}),
    "narrow_values": (Q, K, (2, 4, 13, 8), {}),
    "wide_values": (Q, K, (2, 4, 13, 24), {}),
}


def check(shapes, device, dtype, mask=None, function=scaled_dot_product_attention, **options):
    leaves = [normal(*shape, dtype=dtype, device=device).requires_grad_() for shape in shapes]
    if mask is not None and mask.is_floating_point():
        leaves.append(mask.to(device).requires_grad_())
    exact = exact_leaves(*leaves)
    if mask is not None and not mask.is_floating_point():
        out = function(*leaves, mask.to(device), **options)
        expected = original(*exact, torch.atleast_2d(mask), **options)
    else:
        out, expected = function(*leaves, **options), original(*exact, **options)
    assert out.dtype == dtype
    assert_near(out, expected)
    dout = normal(*out.shape, dtype=dtype)
    pairs = zip(gradients(out, dout, leaves), gradients(expected, dout, exact), strict=True)
    for actual, wanted in pairs:
        assert_near(actual.to(dtype), wanted, units=3)


@pytest.mark.parametrize("name", CASES)
def test_shapes(device, name):
    *shapes, options = CASES[name]
    check(shapes, device, torch.float16, **options)


@pytest.mark.parametrize("shape", [(9, 13), (2, 1, 1, 13), (4, 9, 13), (2, 4, 9, 1)], ids=str)
@pytest.mark.parametrize("dtype", [torch.bool, torch.float16, torch.float32], ids=str)
def test_masks(device, shape, dtype):
    mask = torch.rand(shape) < 0.6
    if dtype != torch.bool:
        # A bias that is constant along its rows has a gradient of zero, which has no scale.
        mask = normal(*shape[:-1], 13, dtype=dtype).masked_fill(~mask, -torch.inf)
    check((Q, K, K), device, torch.float16, mask)


@pytest.mark.parametrize("shape", [(13,), (3, 1, 1, 9, 13), (2, 1, 9, 13)], ids=str)
def test_masks_broadcast_over_several_batch_axes(shape):
    check(((3, *Q), (3, *K), (3, *K)), "cpu", torch.float32, torch.rand(shape) < 0.6)


def test_mask_and_is_causal_both_apply():
    q, k, mask = normal(*Q), normal(*K), torch.rand(9, 13) < 0.6
    out = scaled_dot_product_attention(q, k, k, mask, is_causal=True)
    assert_near(out, original(*exact_leaves(q, k, k), mask.tril()))


def test_expanded_padding_becomes_a_key_mask():
    padding = torch.rand(2, 1, 1, 13) < 0.6
    options = _head_major.mask_options(padding.expand(2, 4, 9, 13), 13)
    assert list(options) == ["key_mask"]
    assert torch.equal(options["key_mask"], padding[:, 0, 0])


@pytest.mark.parametrize(("name", "shift"), [("causal_upper_left", 0), ("causal_lower_right", 4)])
def test_causal_bias(name, shift):
    from torch.nn.attention import bias

    q, k = normal(*Q), normal(*K)
    out = scaled_dot_product_attention(q, k, k, getattr(bias, name)(9, 13))
    assert_near(out, original(*exact_leaves(q, k, k), torch.ones(9, 13).tril(shift).bool()))
    with pytest.raises(fastattn.ArgumentError, match="for 9 queries and 12 keys"):
        scaled_dot_product_attention(q, k, k, getattr(bias, name)(9, 12))


def test_dropout_follows_the_seed(device):
    q = normal(*Q, device=device)
    results = []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        results.append(scaled_dot_product_attention(q, q, q, None, 0.5))
    assert torch.equal(results[0], results[1])
    assert not torch.equal(results[0], results[2])


@pytest.mark.parametrize("mask_type", [torch.float32, torch.float16], ids=str)
def test_autocast(device, mask_type):
    q, k = (normal(*shape, dtype=torch.bfloat16, device=device) for shape in (Q, K))
    mask = normal(9, 13, dtype=torch.bfloat16, device=device).to(mask_type)
    with torch.autocast(device, torch.bfloat16):
        out = scaled_dot_product_attention(q.float(), k, k.float(), mask)
    assert out.dtype == torch.bfloat16
    assert_near(out, original(*exact_leaves(q, k, k, mask)))


def test_compiles():
    torch.compiler.reset()
    function = torch.compile(scaled_dot_product_attention, fullgraph=True, backend="aot_eager")
    shapes = Q, (2, 2, 13, 16), (2, 2, 13, 24)
    mask = normal(9, 13)
    check(shapes, "cpu", torch.float32, mask, function, enable_gqa=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"query": torch.zeros(16)}, "query must be a tensor"),
        ({"key": torch.zeros(2, 4, 13, 8)}, "key has 8 columns"),
        ({"value": torch.zeros(2, 4, 12, 16)}, "value has 12 tokens"),
        ({"key": torch.zeros(2, 2, 13, 16)}, "key has 2 heads, which must be 1"),
        ({"key": torch.zeros(2, 3, 13, 16), "enable_gqa": True}, "must divide query's 4"),
        ({"value": torch.zeros(3, 4, 13, 16)}, r"value has batch axes \[3\]"),
        ({"attn_mask": torch.ones(9, 13, dtype=torch.int64)}, "booleans or of floating"),
        ({"attn_mask": torch.ones(2, 13)}, r"must broadcast to \[2, 4, 9, 13\]"),
        ({"dropout_p": 2.0}, "dropout_p"),
    ],
)
def test_refusals(change, message):
    arguments = {"query": torch.zeros(Q), "key": torch.zeros(K), "value": torch.zeros(K)}
    with pytest.raises(fastattn.ArgumentError, match=message):
        scaled_dot_product_attention(**arguments | change)

"""fastattn.torch.scaled_dot_product_attention against PyTorch's, in float64."""

import contextlib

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


@pytest.mark.parametrize(("columns", "width"), [(192, 128), (512, 512), (576, 512)])
def test_wide_heads_reach_the_kernels(device, columns, width):
    shapes = (1, 2, 9, columns), (1, 2, 13, columns), (1, 2, 13, width)
    with fastattn.record_kernels() as kernels:
        check(shapes, device, torch.float16, is_causal=True)
    assert kernels


@pytest.mark.parametrize("queries", [1, 9])
def test_a_new_width_of_values_is_not_taken_for_the_last(device, queries):
    q, k = (normal(*x, dtype=torch.float16, device=device) for x in ((2, 4, queries, 16), K))
    for width in (16, 8, 24, 8):
        v = normal(2, 4, 13, width, dtype=torch.float16, device=device)
        assert_near(scaled_dot_product_attention(q, k, v), original(*exact_leaves(q, k, v)))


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


# Each makes [B, H, tokens, E] from a function that draws a tensor.
LAYOUTS = {
    "head_major": lambda draw, b, h, t, e: draw(b, h, t, e),
    "token_major": lambda draw, b, h, t, e: draw(b, t, h, e).transpose(1, 2),
    "batch_second": lambda draw, b, h, t, e: draw(t, b, h, e).permute(1, 2, 0, 3),
    "packed": lambda draw, b, h, t, e: draw(b, t, 3, h, e)[:, :, 1].transpose(1, 2),
    "expanded": lambda draw, b, h, t, e: draw(1, t, h, e).transpose(1, 2).expand(b, -1, -1, -1),
    "columns_apart": lambda draw, b, h, t, e: draw(b, h, e, t).transpose(2, 3),
}
LAYOUT_CASES = CASES | {
    "one_query": ((2, 4, 1, 16), K, K, {}),
    "one_key_head": (Q, (2, 1, 13, 16), (2, 1, 13, 16), {}),
    "shared_batch": (Q, (1, 4, 13, 16), (1, 4, 13, 16), {}),
    "odd_columns": ((2, 4, 9, 12), (2, 4, 13, 12), (2, 4, 13, 12), {}),
    "dropout": (Q, K, K, {"dropout_p": 0.5}),
    "padding": (Q, K, K, {"attn_mask": torch.ones(2, 1, 1, 13, dtype=torch.bool)}),
    "mask_of_rank_3": (Q, K, K, {"attn_mask": torch.ones(4, 9, 13, dtype=torch.bool)}),
    "learned_bias": (Q, K, K, {"attn_mask": torch.zeros(9, 13, requires_grad=True)}),
}


def laid_out_call(name, layout, device, dtype):
    def draw(*shape):
        return normal(*shape, dtype=dtype, device=device)

    *shapes, options = LAYOUT_CASES[name]
    if (mask := options.get("attn_mask")) is not None:
        options = {"attn_mask": mask.to(device, dtype if mask.is_floating_point() else None)}
    return [LAYOUTS[layout](draw, *x) if len(x) == 4 else draw(*x) for x in shapes], options


def assert_same_layout(out, theirs, label=None):
    """PyTorch's result may have gaps, which only make fewer views possible."""
    assert out.shape == theirs.shape, label
    dense, axes = torch.empty_like(theirs), [i for i, n in enumerate(out.shape) if n > 1]
    assert [out.stride(i) for i in axes] == [dense.stride(i) for i in axes], label


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_layout_is_pytorchs(device, dtype, layout):
    for name in LAYOUT_CASES:
        qkv, options = laid_out_call(name, layout, device, dtype)
        out = scaled_dot_product_attention(*qkv, **options)
        try:
            assert_same_layout(out, original(*qkv, **options), name)
        except RuntimeError as error:
            # PyTorch 2.11 gives cuDNN an output that it refuses, for some expanded queries.
            assert layout == "expanded" and "cuDNN" in str(error)
        if name != "dropout":
            if (mask := options.get("attn_mask")) is not None:
                options = {
                    "attn_mask": mask.cpu().double() if mask.is_floating_point() else mask.cpu()
                }
            assert_near(out, original(*exact_leaves(*qkv), **options))


@pytest.mark.parametrize("layout", ["head_major", "token_major"])
@pytest.mark.parametrize("setting", ["autocast", "math", "traced"])
def test_layout_under_a_setting(device, setting, layout):
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    context = {
        "autocast": lambda: torch.autocast(device, torch.bfloat16),
        "math": lambda: sdpa_kernel(SDPBackend.MATH),
        "traced": lambda: FlopCounterMode(display=False),
    }[setting]
    for name in LAYOUT_CASES:
        dtype = torch.float32 if setting == "autocast" else torch.bfloat16
        qkv, options = laid_out_call(name, layout, device, dtype)
        with context():
            out = scaled_dot_product_attention(*qkv, **options)
        with contextlib.nullcontext() if setting == "traced" else context():
            assert_same_layout(out, original(*qkv, **options), name)


@pytest.mark.parametrize(
    ("name", "layout"), [("plain", "head_major"), ("padding", "head_major"), ("plain", "expanded")]
)
def test_compiled_layout(device, name, layout):
    torch.compiler.reset()
    function = torch.compile(
        scaled_dot_product_attention, fullgraph=True, dynamic=True, backend="aot_eager"
    )
    qkv, options = laid_out_call(name, layout, device, torch.float16)
    out, theirs = function(*qkv, **options), original(*qkv, **options)
    assert_same_layout(out, theirs)
    assert_near(out, theirs)


@pytest.fixture(params=["imported", "assigned"])
def drop_in(request, monkeypatch):
    if request.param == "assigned":
        name = "scaled_dot_product_attention"
        monkeypatch.setattr(torch.nn.functional, name, scaled_dot_product_attention)
    return scaled_dot_product_attention


@pytest.mark.parametrize(("dtype", "columns"), [(torch.float64, 16), (torch.float32, 520)], ids=str)
def test_pytorch_takes_what_has_no_kernel(drop_in, device, dtype, columns):
    from torch.nn.attention.bias import causal_lower_right

    q = normal(2, 4, 9, columns, dtype=dtype, device=device).requires_grad_()
    k = normal(2, 2, 13, columns, dtype=dtype, device=device)
    options = {"scale": 0.1, "enable_gqa": True}
    out, theirs = (f(q, k, k, None, 0.0, True, **options) for f in (drop_in, original))
    assert torch.equal(out, theirs)
    torch.testing.assert_close(*(gradients(x, theirs.detach(), [q]) for x in (out, theirs)))
    visible = torch.ones(9, 13, dtype=torch.bool, device=device).tril(4)
    out = drop_in(q, k, k, causal_lower_right(9, 13), **options)
    torch.testing.assert_close(out, original(q, k, k, visible, **options))


def test_pytorch_takes_meta_tensors(drop_in):
    q, k, v = (torch.empty(shape, device="meta") for shape in CASES["wide_values"][:3])
    out = drop_in(q, k, v)
    assert out.is_meta and out.shape == (2, 4, 9, 24)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("layout", [torch.strided, torch.jagged], ids=str)
def test_pytorch_takes_nested_tensors(drop_in, device, layout):
    sequences = [normal(tokens, 4, 16, device=device) for tokens in (5, 9)]
    x = torch.nested.nested_tensor(sequences, layout=layout).transpose(1, 2)
    x = x.contiguous() if layout == torch.strided else x
    for out, alone in zip(drop_in(x, x, x).unbind(), x.unbind(), strict=True):
        assert_near(out, original(*exact_leaves(alone, alone, alone)), units=4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_multihead_attention_after_assignment(monkeypatch, device, dtype):
    layer = torch.nn.MultiheadAttention(32, 4, device=device, dtype=dtype)
    x = normal(9, 2, 32, dtype=dtype, device=device)
    theirs, _ = layer(x, x, x, need_weights=False)
    name = "scaled_dot_product_attention"
    monkeypatch.setattr(torch.nn.functional, name, scaled_dot_product_attention)
    torch.testing.assert_close(layer(x, x, x, need_weights=False)[0], theirs)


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

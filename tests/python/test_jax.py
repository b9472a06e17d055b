"""fastattn.jax gives PyTorch's results and gradients, under each of JAX's transformations."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import fastattn
import fastattn.jax
import functions
from jax_calls import assert_same, compare, pulled_back, to_jax, to_torch, torch_results
from reference import angles, assert_near, inputs, normal

NAMES = [name for name in functions.CASES if not name.startswith("blocksparse")]


def in_jax(name):
    """The shared case, with fastattn.jax in the place of fastattn."""
    case = functions.CASES[name]
    if case.function is getattr(fastattn, name):
        return getattr(fastattn.jax, name)

    def call(*arrays):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(functions, "fastattn", fastattn.jax)
            return case(*arrays)

    return call


def both(call):
    """call(module, ...), for JAX and for PyTorch."""
    return [functools.partial(call, module) for module in (fastattn.jax, fastattn)]


def compare_call(name, tensors, keywords=(), **options):
    """The last tensors are those of the `keywords`."""
    count = len(tensors) - len(keywords)

    def call(module, *given):
        named = dict(zip(keywords, given[count:], strict=True))
        return getattr(module, name)(*given[:count], **named, **options)

    compare(*both(call), tensors)


def leaf(*shape, **options):
    return normal(*shape, **options).requires_grad_()


def test_every_function_has_a_case():
    assert {*NAMES, "dot_product_attention"} == set(fastattn.jax.__all__)


@pytest.mark.parametrize("name", NAMES)
def test_results_and_gradients(name, device):
    compare(in_jax(name), functions.CASES[name], functions.CASES[name].arguments(device))


def compare_mapped(in_jax, in_torch, make, axes):
    """vmap of the results and gradients, against a call for each of three elements."""
    first = make()
    samples = [
        [x if axis is None else y for x, y, axis in zip(first, make(), axes, strict=True)]
        for _ in range(3)
    ]
    expected, cotangents = zip(*[torch_results(in_torch, x) for x in samples], strict=True)
    arrays = [
        to_jax(parts[0] if axis is None else torch.stack(parts, axis))
        for parts, axis in zip(zip(*samples, strict=True), axes, strict=True)
    ]
    stacked = tuple(to_jax(torch.stack(x)) for x in zip(*cotangents, strict=True))
    each = functools.partial(pulled_back, in_jax, sum(x.requires_grad for x in first))
    lowered = jax.jit(jax.vmap(each, (list(axes), 0))).lower(arrays, stacked)
    assert_same(lowered.compile()(arrays, stacked), map(torch.stack, zip(*expected, strict=True)))
    return "stablehlo.while" in lowered.as_text()


@pytest.mark.parametrize("name", NAMES)
def test_vmap_of_gradients(name, device):
    """The first array is mapped along its second axis, and those of rank 1 are shared."""
    case = functions.CASES[name]
    axes = [None if len(shape) == 1 else 0 for shape in case.shapes] + [None] * len(case.constants)
    axes[0] = None if axes[0] is None else 1
    compare_mapped(in_jax(name), case, lambda: case.arguments(device), axes)


@pytest.mark.parametrize(
    ("bias", "axis", "learned", "loops"),
    [
        ((2, 2, 5, 7), 0, True, False),
        ((2, 1, 1, 7), None, True, False),
        ((1, 2, 5, 7), None, False, False),
        ((1, 2, 5, 7), None, True, True),
        ((1, 2, 5, 7), 0, False, True),
    ],
)
def test_vmap_folds_attention_into_one_call(bias, axis, learned, loops, device):
    def make():
        lengths = torch.randint(1, 8, (2,), device=device)
        scores = normal(*bias, device=device).requires_grad_(learned)
        slopes = normal(2, device=device)  # as many as there are sequences
        return [*inputs((2, 5, 2, 8), (2, 7, 1, 8), device=device), scores, lengths, slopes]

    def call(module, q, k, v, scores, lengths, slopes):
        return module.attention(q, k, v, bias=scores, seqlens_k=lengths, alibi=slopes)

    assert compare_mapped(*both(call), make, (0, None, 0, axis, 0, None)) == loops


@pytest.mark.parametrize(
    ("shape", "causal", "axes"),
    [((5,), False, (0, None)), ((4, 5), True, (0, 0)), ((2, 4, 5), True, (None, 0))],
)
def test_vmap_folds_softmax_into_one_call(shape, causal, axes):
    def call(module, x, bias):
        return module.softmax(x, bias=bias, causal=causal, scale=0.5)

    assert not compare_mapped(*both(call), lambda: [leaf(*shape), leaf(5)], axes)


def test_vmap_folds_single_sequences_with_shared_positions():
    def make():
        return [leaf(1, 4, 2, 8), *angles(9, 3), torch.tensor([[8, 0, 3, 3]])]

    def call(module, x, *tables):
        return module.rotary(x, *tables)

    assert not compare_mapped(*both(call), make, (0, None, None, None))


def test_vmap_loops_where_one_call_would_pass_a_limit():
    def call(module, x):
        return module.softmax(x)

    assert compare_mapped(*both(call), lambda: [leaf(2, 1, 1, 1, 2, 5)], (0,))


def test_gradient_of_nested_vmap():
    q, k, v = inputs((3, 2, 1, 6, 2, 8), (1, 6, 2, 8))
    inner = jax.vmap(fastattn.jax.attention, (0, None, None))

    def flat(q, k, v):
        shared = [x.expand(6, -1, -1, -1) for x in (k, v)]
        return fastattn.attention(q.flatten(0, 2), *shared).view(q.shape)

    compare(jax.vmap(inner, (0, None, None)), flat, [q, k, v])


def test_jacobian_of_a_loss():
    """Only the cotangents are mapped, and every backward call reads one saved buffer."""
    case = functions.CASES["rnnt_loss"]
    logits, *rest = case.arguments()
    expected = torch.autograd.functional.jacobian(lambda x: case(x, *rest)[0], logits)
    actual = jax.jacrev(lambda x: in_jax("rnnt_loss")(x, *map(to_jax, rest))[0])(to_jax(logits))
    assert_same([actual], [expected])


def test_scan_and_checkpoint():
    def layers(attend, x, weights):
        for weight in weights:
            x = attend(x * weight, x, x, causal=True)
        return x

    def scanned(x, weights):
        step = jax.checkpoint(lambda x, weight: (layers(fastattn.jax.attention, x, [weight]), None))
        return jax.lax.scan(step, x, weights)[0]

    compare(scanned, functools.partial(layers, fastattn.attention), [leaf(1, 6, 2, 8), leaf(2, 8)])


def test_without_jit_and_with_numpy_arrays(device):
    q, k, v = inputs((2, 9, 2, 8), device=device)
    out = fastattn.attention(q, k, v, window=(2, 1))
    given = [to_jax(q), *(x.detach().cpu().numpy() for x in (k, v))]
    attend = functools.partial(fastattn.jax.attention, window=[2, 1])
    assert_same([attend(*given)], [out])
    gradient = jax.grad(lambda q: attend(q, *given[1:]).sum())(given[0])
    assert_same([gradient], torch.autograd.grad(out.sum(), q))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_tuned_attention(dtype, backend_device):
    """These kernels need workspace."""
    tensors = inputs((2, 200, 4, 64), (2, 300, 2, 64), dtype=dtype, device=backend_device)
    compare_call("attention", tensors, causal=True, return_lse=True, deterministic=True)


def test_ragged_attention_with_masks(device):
    tensors = inputs((40, 2, 16), dtype=torch.bfloat16, device=device)
    offsets = torch.tensor([0, 9, 9, 40], device=device)
    keys = torch.arange(40, device=device) % 7
    blocks = torch.ones(1, 1, 2, 2, dtype=torch.bool, device=device).tril()
    names = ("cu_seqlens_q", "cu_seqlens_k", "key_mask", "block_mask")
    compare_call("attention", [*tensors, offsets, offsets, keys, blocks], names, block_size=16)


def test_ragged_softmax_with_a_bias(device):
    tables = [torch.tensor(x, device=device) for x in ([0, 2, 2, 5, 6], [1, 4, 6, 6, 8])]
    tensors = [leaf(20, device=device), leaf(9, device=device), *tables]
    compare_call("softmax", tensors, ("bias", "cu_seqlens_q", "cu_seqlens_k"), heads=2, scale=0.5)


@pytest.mark.parametrize("reduction", ["sum", "mean", "mean_volume", "mean_per_label"])
def test_fused_loss_with_float32_weights(reduction, device):
    sides = [leaf(2, rows, 64, dtype=torch.bfloat16, device=device) for rows in (5, 3)]
    weights = [(normal(*x, device=device) / 8).requires_grad_() for x in ((16, 64), (16,))]
    targets = [torch.tensor(x, device=device) for x in functions.TARGETS]
    compare_call("rnnt_joint_loss", [*sides, *weights, *targets], blank=0, reduction=reduction)


def test_tuned_delta_rule(device):
    streams = [leaf(2, 150, 2, 64, dtype=torch.bfloat16, device=device) for _ in range(3)]
    gates = [(sign * torch.rand(2, 150, 2, device=device)).requires_grad_() for sign in (-1, 1)]
    compare_call("delta_rule", [*streams, *gates], normalize=True)


def test_an_unused_result_and_an_empty_batch():
    tensors = inputs((2, 5, 2, 8))
    compare(*both(lambda module, *x: module.attention(*x, return_lse=True)[1]), tensors)
    q, k = jnp.ones((0, 5, 2, 8)), jnp.ones((1, 0, 2, 8))
    assert jax.grad(lambda q: fastattn.jax.attention(q, q, q).sum())(q).shape == q.shape
    assert not fastattn.jax.attention(jnp.ones((1, 5, 2, 8)), k, k).any()


def test_seeds(device):
    x = normal(8, 64, device=device)
    drop = functools.partial(fastattn.jax.softmax, to_jax(x), dropout_p=0.5)
    expected = fastattn.softmax(x, dropout_p=0.5, seed=-7, offset=3)
    compiled = jax.jit(functools.partial(fastattn.jax.softmax, dropout_p=0.5))
    assert_same([compiled(to_jax(x), seed=-7, offset=3)], [expected])
    assert_same([drop(seed=np.array([-7]), offset=np.int8(3))], [expected])
    keys = jax.random.split(jax.random.key(0), 3)
    mapped = np.asarray(jax.vmap(lambda key: drop(seed=key))(keys))
    assert all((a != b).any() for a, b in itertools.combinations(mapped, 2))
    np.testing.assert_array_equal(mapped[1], drop(seed=keys[1]))
    np.testing.assert_array_equal(mapped[2], drop(seed=jax.random.key_data(keys[2])))


def test_subnormal_numbers_survive():
    """XLA's threads flush them."""
    x = torch.tensor([[0.0, -95.0]])
    v = torch.full((1, 1, 1, 8), 1e-40)
    assert torch.equal(to_torch(fastattn.jax.softmax(to_jax(x))), fastattn.softmax(x))
    out = to_torch(fastattn.jax.attention(*[to_jax(v)] * 3))
    assert out.all() and torch.equal(out, fastattn.attention(v, v, v))


def test_64_bit_mode():
    case = functions.CASES["rnnt_joint"]
    f, g, *lengths = case.arguments()
    with jax.enable_x64():
        tensors = [
            f.detach().double().requires_grad_(),
            g.detach().double().requires_grad_(),
            *lengths,
        ]
        compare(in_jax("rnnt_joint"), case, tensors)


DOT_PRODUCT = {
    "plain": {},
    "causal": {"is_causal": True, "scale": 0.3},
    "window": {"local_window_size": (2, 1)},
    "symmetric_window": {"local_window_size": 1, "implementation": "xla"},
    "lengths": {
        "query_seq_lengths": np.int32([3, 9]),
        "key_value_seq_lengths": np.int32([7, 2]),
    },
    "mask": {"mask": np.tri(5, 7, 1, dtype=bool), "return_residual": True},
    "array_scale": {"scale": np.array(0.25, np.float32)},
}


@pytest.mark.parametrize("name", DOT_PRODUCT)
def test_dot_product_attention_equals_jax(name, device):
    tensors = [*inputs((2, 5, 4, 8), (2, 7, 2, 8), device=device), leaf(4, 5, 7, device=device)]
    arrays = [*map(to_jax, tensors)]

    def results(attend, arrays):
        attend = functools.partial(attend, **DOT_PRODUCT[name])
        cotangents = jax.tree.leaves(jax.tree.map(jnp.cos, attend(*arrays)))
        return pulled_back(attend, 4, arrays, tuple(cotangents))

    actual = jax.jit(results, static_argnums=0)(fastattn.jax.dot_product_attention, arrays)
    # On the CPU, where XLA does not round the products' operands to TF32.
    on_cpu = jax.device_put(arrays, jax.devices("cpu")[0])
    expected = jax.jit(results, static_argnums=0)(jax.nn.dot_product_attention, on_cpu)
    for ours, theirs in zip(actual, expected, strict=True):
        assert_near(to_torch(ours), to_torch(theirs))


def test_dot_product_attention_with_narrow_lengths():
    q, k, v = map(to_jax, inputs((1, 300, 1, 8)))
    attend = functools.partial(fastattn.jax.dot_product_attention, q)
    actual = attend(k, v, key_value_seq_lengths=np.int8([100]))
    assert_same([actual], [to_torch(attend(k[:, :100], v[:, :100]))])


def test_dot_product_attention_without_a_batch():
    arrays = [*map(to_jax, inputs((3, 5, 2, 8)))]
    attend = jax.vmap(functools.partial(fastattn.jax.dot_product_attention, is_causal=True))
    assert_same(
        [attend(*arrays)], [to_torch(jax.nn.dot_product_attention(*arrays, is_causal=True))]
    )
    assert "stablehlo.while" not in jax.jit(attend).lower(*arrays).as_text()

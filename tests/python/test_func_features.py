"""Dropout, ragged batches, whole models and refusals under torch.func."""

import functools

import pytest
import torch
from torch import func

import fastattn
from fastattn import blocksparse
from fastattn.compat import flash_attn
from fastattn.compat.flash_attn.layers import rotary as flash_rotary
from fastattn.torch import scaled_dot_product_attention
from functions import CASES, LAYOUT, TARGETS
from mapping import assert_maps, autograd, close, func_grad, looped, loss_of
from reference import angles, normal
from test_transformers import SMALL

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

refused = functools.partial(pytest.raises, fastattn.ArgumentError)


def joint(x, **dropout):
    lengths = torch.tensor([5, 3], device=x.device)
    return fastattn.rnnt_joint(x, x, lengths, lengths, activation="tanh", **dropout)


def joint_loss(x, **dropout):
    tables = (torch.tensor(table, device=x.device) for table in TARGETS)
    return fastattn.rnnt_joint_loss(x, x[:, :3], x[0], None, *tables, blank=0, **dropout)


DROPPING = {
    "attention": (lambda x, **dropout: fastattn.attention(x, x, x, **dropout), (1, 16, 2, 8)),
    "softmax": (fastattn.softmax, (2, 4, 8)),
    "blocksparse": (
        lambda x, **dropout: blocksparse.attention(x, x, x, LAYOUT, **dropout),
        (1, 16, 2, 8),
    ),
    "joint": (joint, (2, 5, 8)),
    "joint_loss": (joint_loss, (2, 5, 8)),
}
with_dropout = pytest.mark.parametrize("name", DROPPING)


@with_dropout
@pytest.mark.parametrize("randomness", ["same", "different"])
@pytest.mark.parametrize("axis", [0, None], ids=["mapped", "shared"])
def test_drawn_seeds_follow_randomness(device, name, randomness, axis):
    function, shape = DROPPING[name]
    x = normal(*shape, device=device)

    def results(differentiate, x, seed=None):
        def dropped(x):
            return [function(x, dropout_p=0.5, seed=seed)]

        return differentiate(dropped, x)

    def by_func(dropped, x):
        (y,), pull_back = func.vjp(dropped, x)
        return y, *pull_back([y.cos()])

    def by_autograd(dropped, x):
        (y,) = dropped(x := x.detach().requires_grad_())
        return y.detach(), *torch.autograd.grad(y, x, y.detach().cos())

    def draw(_):
        return torch.randint(2**62, (1,), device=device)

    samples = torch.arange(3)
    torch.manual_seed(1)
    mapped = torch.vmap(lambda x, _: results(by_func, x), (axis, 0), randomness=randomness)
    actual = mapped(x if axis is None else x.expand(3, *shape), samples)
    torch.manual_seed(1)
    seeds = torch.vmap(draw, randomness=randomness)(samples)
    close(actual, looped(functools.partial(results, by_autograd, x), [0])(seeds))
    assert torch.equal(actual[0][0], actual[0][1]) == (randomness == "same")


@with_dropout
def test_drawing_a_seed_needs_a_mode_of_randomness(name):
    function, shape = DROPPING[name]
    with pytest.raises(RuntimeError, match="randomness"):
        torch.vmap(functools.partial(function, dropout_p=0.5))(normal(3, *shape))


@with_dropout
@pytest.mark.parametrize("keyword", ["seed", "offset"])
def test_each_sample_may_have_its_own_seed(name, keyword):
    function, shape = DROPPING[name]

    def dropped(x, number):
        return (function(x, dropout_p=0.5, **{"seed": 3, keyword: number}),)

    assert_maps(dropped, 1, [normal(3, *shape), torch.tensor([5, 9, 5])], (0, 0))


def ragged(table):
    return {"cu_seqlens_q": table, "cu_seqlens_k": table}


def staged(x, table, total_scores=None, total_q=None):
    scores = fastattn.attention_scores(x, x, total_scores=total_scores, **ragged(table))
    weights = fastattn.softmax(scores, bias=x[:, 0, 0], heads=2, **ragged(table))
    return (fastattn.attention_values(weights, x, total_q=total_q, **ragged(table)),)


RAGGED = {
    "attention": lambda x, table: fastattn.attention(
        x, x, x, causal=True, return_lse=True, **ragged(table)
    ),
    "staged": functools.partial(staged, total_scores=98, total_q=7),
    "wkv6": lambda x, table: fastattn.wkv6(x, x, x, -abs(x), x[0], cu_seqlens=table),
    "delta_rule": lambda x, table: fastattn.delta_rule(
        x, x, x, None, x[..., 0].sigmoid(), normalize=True, cu_seqlens=table
    ),
    # The only result is the state, which has a batch where the tokens have none.
    "state": lambda x, table: fastattn.short_conv(x[:, 0], x[:4, 1].T, cu_seqlens=table)[1:],
}


@pytest.mark.parametrize("name", RAGGED)
@pytest.mark.parametrize("axes", [(0, 0), (0, None), (None, 0)], ids=["both", "tokens", "offsets"])
def test_ragged_batches(device, name, axes):
    # The last sample leaves tokens outside its sequences.
    tables = torch.tensor([[0, 3, 7], [0, 7, 7], [1, 2, 5]], device=device)
    whole = zip((normal(3, 7, 2, 8, device=device), tables), axes, strict=True)
    arguments = [x[0] if axis is None else x for x, axis in whole]

    def function(x, table):
        return tuple(y.nan_to_num(neginf=0.0) for y in RAGGED[name](x, table))

    assert_maps(function, 1, arguments, axes)


def test_each_sample_has_its_own_transcripts(device):
    case = CASES["rnnt_joint_loss"]
    f, g, weight, bias, *tables = (x.detach() for x in case.arguments(device))
    arguments = [f, g, weight, bias, *(torch.stack([x, x.flip(0)]) for x in tables)]
    assert_maps(case, 4, arguments, (None,) * 4 + (0,) * 3)


def test_a_size_is_read_only_from_tables_that_all_samples_share(device):
    x, table = normal(3, 7, 2, 8, device=device), torch.tensor([0, 3, 7], device=device)
    assert_maps(staged, 1, [x, table], (0, None))
    with refused(match="total_scores is None and vmap maps cu_seqlens_q"):
        torch.vmap(staged)(x, table.expand(3, -1))
    with refused(match="total_q is None and vmap maps cu_seqlens_q"):
        torch.vmap(staged)(x, table.expand(3, -1), total_scores=50)

    def packed(f, lengths):
        return (fastattn.rnnt_joint(f, f, lengths, lengths, packed=True),)

    f, lengths = x[:, :3], table.clamp(max=2)
    assert_maps(packed, 1, [f, lengths], (0, None))
    with refused(match="max_nodes is None and vmap maps f_lengths"):
        torch.vmap(packed)(f, lengths.expand(3, -1))


def test_a_fault_in_one_sample_is_reported():
    x, tables = normal(2, 7, 2, 8), torch.tensor([[0, 3, 7], [0, 3, 8]])
    with pytest.raises(fastattn.Error, match=r"offsets_q\[2\] is 8"):
        torch.vmap(RAGGED["attention"])(x, tables)


def test_what_is_refused_for_one_sample_is_refused_for_many():
    q = normal(2, 2, 5, 2, 8)
    with refused(match="k has 1 sequences, but q has 2"):
        torch.vmap(fastattn.attention, (0, None, None))(q, q[0, :1], q[0, :1])
    with refused(match="k has 4 sequences, but q has 2"):
        torch.vmap(fastattn.attention, (0, None, None))(q, *[q.flatten(0, 1)] * 2)
    with refused(match=r"bias has shape \[2, 3, 5, 5\]"):
        torch.vmap(fastattn.attention)(q, q, q, bias=normal(2, 3, 5, 5))
    with refused(match="rank 1"):
        torch.vmap(fastattn.softmax)(normal(3, 4), causal=True)
    with refused(match="bias has"):
        torch.vmap(fastattn.softmax)(normal(3, 4), bias=normal(3, 4))


@pytest.mark.parametrize("name", ["alibi", "cos", "q"])
@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_vmap_does_not_hide_a_gradient_that_we_lack(name, compiled):
    q, table = normal(1, 4, 2, 8), torch.zeros(1, 1, dtype=torch.int32)
    function, shape = {
        "alibi": (lambda x: fastattn.attention(q, q, q, alibi=x), (2,)),
        "cos": (lambda x: fastattn.rotary(q, x, x), (4, 4)),
        "q": (lambda x: fastattn.attention_paged(x, q, q, table, table[0] + 4), q.shape),
    }[name]
    mapped = torch.vmap(function)
    if compiled:
        torch.compiler.reset()
        mapped = torch.compile(mapped, backend="aot_eager", fullgraph=True)
    with pytest.raises(RuntimeError, match=f"{name} requires a gradient"):
        mapped(normal(3, *shape).requires_grad_())


def test_inference_takes_a_call_for_each_sample(device):
    def step(q, token, cache, slot):
        fastattn.cache_append(token, None, cache, None, slot)
        return (fastattn.attention_paged(q, cache, cache, slot.new_zeros(1, 1), slot + 1),)

    q, token = normal(3, 1, 1, 2, 8, device=device), normal(3, 1, 1, 8, device=device)
    cache, slots = normal(3, 1, 16, 1, 8, device=device), torch.tensor([[2], [9], [5]]).to(device)
    expected = looped(step, [0] * 4)(q, token, copy := cache.clone(), slots)
    close([*torch.vmap(step)(q, token, cache, slots), cache], [*expected, copy])
    with refused(match="cache_append writes to k_cache, which all of vmap's samples share"):
        torch.vmap(step, (0, 0, None, 0))(q, token, cache[0], slots)


def test_out_takes_the_mapped_result():
    q, out = normal(3, 1, 4, 2, 8), torch.empty(3, 1, 4, 2, 8)
    torch.vmap(lambda x, out: fastattn.attention(x, x, x, out=out))(q, out)
    close(out, [fastattn.attention(x, x, x) for x in q])


@pytest.mark.parametrize("transform", [torch.vmap, func.grad])
def test_a_call_without_an_operator_says_so(transform):
    with pytest.raises(fastattn.Error, match="softmax_backward: this call has no PyTorch operator"):
        transform(lambda x: fastattn.softmax_backward(x, x).sum())(normal(3, 4))


def test_flash_attention_with_pages_still_has_no_backward():
    cache, table = normal(1, 16, 2, 8), torch.tensor([0, 4], dtype=torch.int32)

    def attend(q):
        pages = {"block_table": table[None, :1]}
        return flash_attn.flash_attn_varlen_func(q, cache, cache, table, table, 4, 4, **pages)

    with pytest.raises(fastattn.Error, match="no backward pass with block_table"):
        func.grad(lambda q: torch.vmap(attend)(q).sum())(normal(3, 4, 2, 8))


@pytest.mark.parametrize(
    ("rotate", "shape"),
    [
        (functools.partial(flash_rotary.apply_rotary_emb, inplace=True), (2, 4, 2, 8)),
        (flash_rotary.apply_rotary_emb_qkv_, (2, 4, 3, 2, 8)),
        (flash_rotary.apply_rotary_emb_kv_, (2, 4, 2, 2, 8)),
    ],
)
def test_rotation_in_place(rotate, shape):
    def function(x):
        result = rotate(x := x * 1, *angles(8, 4), seqlen_offsets=2)
        return result, x.detach() + 0 * result

    assert_maps(function, 1, [normal(3, *shape)], [0])


def test_the_drop_in_with_a_shared_mask():
    def attend(q, bias, mask):
        attention = functools.partial(scaled_dot_product_attention, q, q, q)
        return (
            attention(bias.double().expand(2, 2, 5, 5)),
            attention(mask),
            attention(None, 0, True),
        )

    arguments = [normal(3, 2, 2, 5, 8), normal(5, 5), normal(3, 1, 5) > -1]
    assert_maps(attend, 2, arguments, (0, None, 0))


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("name", ["llama", "bert"])
def test_per_sample_gradients_of_a_model(transformers, name):
    config = transformers.AutoConfig.for_model(name, **SMALL)
    model = transformers.AutoModel.from_config(config, attn_implementation="fastattn").eval()
    names, weights = zip(*((x, y.detach()) for x, y in model.named_parameters()), strict=True)

    def outputs(*arguments):
        *given, tokens, mask = arguments
        batch = {"input_ids": tokens[None], "attention_mask": mask[None], "use_cache": False}
        results = func.functional_call(model, dict(zip(names, given, strict=True)), (), batch)
        return [x for x in results.values() if torch.is_tensor(x)]

    batch = torch.randint(1, 50, (3, 9)), torch.arange(9) < torch.tensor([[9], [4], [6]])
    axes = (None,) * len(weights) + (0, 0)
    actual = torch.vmap(func_grad(outputs, len(weights)), axes)(*weights, *batch)
    close(actual, looped(autograd(outputs, len(weights)), axes)(*weights, *batch))


def test_chunks():
    q = normal(5, 1, 4, 2, 8)
    gradient = func.grad(loss_of(lambda x: [fastattn.attention(x, x, x)]))
    close(torch.vmap(gradient, chunk_size=2)(q), map(gradient, q))

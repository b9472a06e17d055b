"""Wide heads and the paged cache at the sizes that models use, against PyTorch on the GPU."""

import gc
import itertools

import pytest
import torch

import fastattn

pytestmark = pytest.mark.gpu

both_types = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)


@pytest.fixture(autouse=True, params=["sm80", "sm90"])
def backend(request):
    with fastattn.max_backend(request.param):
        yield


def draw(dtype, *shapes):
    return [torch.randn(shape, dtype=dtype, device="cuda") for shape in shapes]


def int32(values):
    return torch.as_tensor(values, device="cuda").int()


def formula(q, k, v, causal=False, lengths=None):
    """In the tensors' type. A group's heads are rows of one product, so no key is repeated."""
    (_, queries, _, columns), (_, keys, key_heads, _) = q.shape, k.shape
    scores = torch.einsum("bihgd,bjhd->bhgij", q.unflatten(2, (key_heads, -1)) * columns**-0.5, k)
    i, j = (torch.arange(extent, device="cuda") for extent in (queries, keys))
    end = keys if lengths is None else lengths.view(-1, 1, 1, 1, 1)
    hidden = j > i[:, None] + end - queries if causal else j >= end
    weights = scores.masked_fill(hidden, -torch.inf).softmax(-1)
    return torch.einsum("bhgij,bjhd->bihgd", weights, v).flatten(2, 3)


def assert_accurate(name, ours, plain, exact):
    """The accuracy rule with float32 for exact. It is also applied to the mean square, since the
    worst element of a causal result says little of the long rows."""
    assert ours.shape == exact.shape and ours.dtype == plain.dtype, name
    error, plain_error = ((x.float() - exact).abs() for x in (ours, plain))
    factor, unit = 3 if name.startswith("d") else 2, torch.finfo(ours.dtype).eps
    for norm in (torch.max, torch.linalg.vector_norm):
        assert norm(error) <= factor * norm(plain_error) + unit * norm(exact.abs()), name


def check_training(qkv, reference, **options):
    (dout,) = draw(qkv[0].dtype, (*qkv[0].shape[:-1], qkv[2].shape[-1]))

    def results(function, dtype):
        leaves = [x.detach().to(dtype).requires_grad_() for x in qkv]
        out = function(*leaves)
        return out.detach(), *torch.autograd.grad((out * dout.to(dtype)).sum(), leaves)

    ours = results(lambda *leaves: fastattn.attention(*leaves, **options), dout.dtype)
    theirs = results(reference, dout.dtype), results(reference, torch.float32)
    for compared in zip(("out", "dq", "dk", "dv"), ours, *theirs, strict=True):
        assert_accurate(*compared)
    for backward in (False, True):
        assert fastattn.attention_kernel(*qkv, backward=backward, **options).startswith("sm")


def check_paged(q, caches, table, lengths, stored=None, **options):
    """`stored` is what FP8 caches stand for."""
    with fastattn.record_kernels() as kernels:
        out = fastattn.attention_paged(q, *caches, table, lengths, **options)
    keys = [x[table].flatten(1, 2) for x in stored or caches]
    theirs = [
        formula(*(x.to(dtype) for x in (q, *keys)), options.get("causal", False), lengths)
        for dtype in (q.dtype, torch.float32)
    ]
    assert_accurate("out", out, *theirs)
    assert kernels[0].startswith("sm")


@both_types
def test_keys_of_192_with_values_of_128(dtype):
    qkv = draw(dtype, *[(2, 2048, 8, width) for width in (192, 192, 128)])
    check_training(qkv, lambda *x: formula(*x, causal=True), causal=True)


@both_types
@pytest.mark.parametrize("causal", [False, True])
def test_heads_of_512(dtype, causal):
    qkv = draw(dtype, *[(1, 4500, 8, 512)] * 3)
    check_training(qkv, lambda *x: formula(*x, causal), causal=causal)


@both_types
@pytest.mark.parametrize("causal", [False, True])
def test_ragged_grouped_heads_of_512(dtype, causal):
    queries, keys = [130, 1, 3500, 869], [130, 77, 4500, 900]
    qkv = draw(dtype, (sum(queries), 8, 512), *[(sum(keys), 2, 512)] * 2)

    def reference(q, k, v):
        sequences = zip(
            q[None].split(queries, 1), *(x[None].split(keys, 1) for x in (k, v)), strict=True
        )
        return torch.cat([formula(*sequence, causal)[0] for sequence in sequences])

    offsets_q, offsets_k = (int32([0, *itertools.accumulate(x)]) for x in (queries, keys))
    check_training(qkv, reference, cu_seqlens_q=offsets_q, cu_seqlens_k=offsets_k, causal=causal)


def test_memory_is_linear_with_heads_of_512():
    def peak(tokens):
        leaves = [x.requires_grad_() for x in draw(torch.bfloat16, *[(1, tokens, 1, 512)] * 3)]
        gc.collect()  # or earlier garbage, freed meanwhile, would hide the peak
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        torch.autograd.grad(fastattn.attention(*leaves, causal=True).square().sum(), leaves)
        return torch.cuda.max_memory_allocated() - before

    assert peak(1 << 16) <= 4.5 * peak(1 << 14)


@both_types
@pytest.mark.parametrize("queries", [1, 2])
@pytest.mark.parametrize("heads", [16, 128])
def test_latent_decoding(dtype, heads, queries):
    q, cache = draw(dtype, (8, queries, heads, 576), (512, 64, 1, 576))
    table = int32(torch.randperm(512).view(8, 64))
    lengths = int32([4096, 4095, 2, 63, 64, 65, 2049, 3333])
    check_paged(q, (cache, cache[..., :512]), table, lengths, causal=True)


@pytest.mark.parametrize(
    ("heads", "key_heads", "columns"), [(128, 1, 576), (16, 1, 576), (32, 2, 128)]
)
def test_each_query_with_its_own_keys(heads, key_heads, columns):
    q, k, v = draw(torch.bfloat16, (512, 1, heads, columns), *[(8192, 1, key_heads, columns)] * 2)
    table = int32(torch.rand(512, 8192, device="cuda").argsort()[:, :2048])
    lengths = int32(torch.arange(1793, 2305).clamp(max=2048))
    check_paged(q, (k, k[..., :512] if columns == 576 else v), table, lengths)


@both_types
@pytest.mark.parametrize(("heads", "key_heads", "columns"), [(32, 8, 128), (16, 1, 576)])
def test_float8_decoding(dtype, heads, key_heads, columns):
    q, k, v = draw(dtype, (32, 1, heads, columns), *[(32 * 4096, key_heads, columns)] * 2)
    caches = torch.empty(2, 8192, 16, key_heads, columns, dtype=torch.float8_e4m3fn, device="cuda")
    k_scale, v_scale = torch.rand(2, key_heads, device="cuda") * 0.05 + 0.02
    slots = torch.arange(32 * 4096, device="cuda")
    if columns == 576:
        fastattn.cache_append(k, None, caches[0], None, slots, k_scale=k_scale)
        caches, v_scale = (caches[0], caches[0][..., :512]), k_scale
    else:
        fastattn.cache_append(k, v, *caches, slots, k_scale=k_scale, v_scale=v_scale)
    stored = [caches[0].float() * k_scale[:, None], caches[1].float() * v_scale[:, None]]
    torch.testing.assert_close(stored[0].flatten(0, 1), k.float(), rtol=2**-4, atol=2**-10)
    table, lengths = int32(torch.randperm(8192).view(32, 256)), int32(4096 - 131 * torch.arange(32))
    check_paged(q, caches, table, lengths, stored, k_scale=k_scale, v_scale=v_scale)

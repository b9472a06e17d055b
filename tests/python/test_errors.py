"""Bad arguments and bad data."""

import numpy as np
import pytest
import torch

import fastattn
from reference import normal

# What replaces an argument of a valid call, given its q [2, 8, 4, 16]; and the message.
BAD_ARGUMENTS = [
    (lambda q: {"q": q.tolist()}, "q is of type list"),
    (lambda q: {"k": None}, "k is of type NoneType"),
    (lambda q: {"k": q.cpu().numpy()}, "k is of type ndarray, but must be a PyTorch tensor"),
    (lambda q: {"q": q.to("meta")}, "q is on meta"),
    (lambda q: {"v": q.to("meta")}, "v is on meta"),
    (lambda q: {"q": q[0, 0]}, "q has rank 2"),
    (lambda q: {"k": q[None, None, None]}, "k has rank 7"),
    (lambda q: {"q": q.double()}, "float64"),
    (lambda q: {"q": q.to(torch.complex64)}, "q has the unsupported type torch.complex64"),
    (lambda q: {"v": q.half()}, "v has type float16"),
    (lambda q: {"q": q.new_zeros(2, 8, 4, 577)}, "577"),
    (lambda q: {"k": q[:, :, :3], "v": q[:, :, :3]}, "k has 3 heads, which does not divide q's 4"),
    (lambda q: {"v": q[:, :7]}, r"v has shape \[2, 7, 4, 16\]"),
    (lambda q: {"q": q[0], "k": q[0], "v": q[0]}, "cu_seqlens_q and cu_seqlens_k are required"),
    (lambda q: {"cu_seqlens_q": q.new_zeros(3).int()}, "rank 4 are a padded batch"),
    (lambda q: {"seqlens_q": [8, 8]}, "seqlens_q is of type list"),
    (lambda q: {"seqlens_k": q.new_ones(2)}, "must be int32"),
    (lambda q: {"key_mask": q.new_ones(2, 8)}, "key_mask has type float32"),
    (lambda q: {"bias": q.new_ones(2, 3, 8, 8)}, "bias .* does not broadcast"),
    (lambda q: {"max_seqlen_q": 2**64 + 8}, "max_seqlen_q is 18446744073709551624, outside"),
    (lambda q: {"max_seqlen_k": 7.5}, "max_seqlen_k is 7.5, but must be an integer"),
    (lambda q: {"scale": float("nan")}, "scale"),
    (lambda q: {"scale": q.new_ones(())}, "scale .* must be a number"),
    (lambda q: {"softcap": -1}, "softcap is -1"),
    (lambda q: {"window": 3}, "window is 3, but must be a pair"),
    (lambda q: {"window": (-2, 0)}, "window_left is -2"),
    (lambda q: {"diagonal": "middle"}, "diagonal is 'middle'"),
    (lambda q: {"dropout_p": 1.5}, "dropout_p is 1.5"),
    (lambda q: {"seed": 2**64}, "seed is 18446744073709551616, outside"),
    (lambda q: {"seed": 1.0}, "seed must be an integer"),
    (lambda q: {"seed": q.new_ones(2).long()}, "holds one int64"),
    (lambda q: {"offset": q.new_ones(1).int()}, "offset must be an integer"),
]


@pytest.mark.parametrize(("change", "message"), BAD_ARGUMENTS, ids=[m for _, m in BAD_ARGUMENTS])
def test_bad_argument(device, change, message):
    q = normal(2, 8, 4, 16, device=device)
    with pytest.raises(fastattn.ArgumentError, match=message):
        fastattn.attention(**{"q": q, "k": q, "v": q, **change(q)})


def test_sparse_tensor():
    q = normal(2, 8, 4, 16)
    with pytest.raises(fastattn.ArgumentError, match="k is sparse"):
        fastattn.attention(q, q.to_sparse(), q)


def test_argument_error_is_a_value_error():
    with pytest.raises(ValueError, match="'sm70'") as raised, fastattn.max_backend("sm70"):
        pass
    assert isinstance(raised.value, fastattn.Error)


def test_bad_arguments_of_the_other_functions():
    q = np.ones((1, 4, 2, 8), np.float32)
    out, lse = fastattn.attention(q, q, q, return_lse=True)
    with pytest.raises(fastattn.ArgumentError, match="must be the forward call's seed"):
        fastattn.attention_backward(q, q, q, q, out, lse, dropout_p=0.1)
    with pytest.raises(fastattn.ArgumentError, match="dout has shape"):
        fastattn.attention_backward(q[:, 1:], q, q, q, out, lse)
    with pytest.raises(TypeError, match="casual"):
        fastattn.attention_backward(q, q, q, q, out, lse, casual=True)
    for shape in ((2, 2), (1, 1, -1, 1)):
        with pytest.raises(fastattn.ArgumentError):
            fastattn.attention_dropout_mask(shape, dropout_p=0.1, seed=0)


@pytest.mark.parametrize(
    ("offsets", "max_seqlen", "message"),
    [
        ([0, 12, 8, 20], None, "must not decrease"),
        ([0, 4, 8, 21], None, r"\[3\] is 21"),
        ([0, 4, 8, 20], 11, "has 12 tokens, but max_seqlen_q is 11"),
        # Cut to 32 bits, these would be valid.
        ([0, 4, 8, 2**32 + 20], None, "is 2147483647"),
        ([-(2**32), 4, 8, 20], None, "is -2147483648"),
    ],
)
def test_bad_offsets_are_a_fault(device, offsets, max_seqlen, message):
    q = normal(20, 2, 64, dtype=torch.float16, device=device)
    table = torch.tensor(offsets, device=device)
    with pytest.raises(fastattn.Error, match=message) as raised:
        fastattn.attention(q, q, q, cu_seqlens_q=table, cu_seqlens_k=table, max_seqlen_q=max_seqlen)
        fastattn.synchronize()
    assert not isinstance(raised.value, fastattn.ArgumentError)
    fastattn.synchronize()  # a fault is raised once

"""A message from the library starts with the function that the user called."""

import ctypes

import numpy as np
import pytest
import torch

import fastattn
from fastattn import blocksparse, rwkv
from fastattn._runtime import abi
from fastattn._runtime.library import library
from fastattn.compat import apex, flash_attn, mhalib
from fastattn.compat import rwkv as chatrwkv
from fastattn.compat.blocksparse import BlocksparseTransformer
from fastattn.torch import scaled_dot_product_attention
from functions import LAYOUT, TOKENS
from reference import normal
from test_operators import Calls

SPARSE = BlocksparseTransformer(np.ones((2, 2)), 8, heads=2)
LENGTHS = torch.tensor([16, 16])

# Calls that the library refuses, given a float32 x [2, 16, 2, 8].
REFUSED = {
    "attention": lambda x: fastattn.attention(x, x, x.half()),
    "attention_kernel": lambda x: fastattn.attention_kernel(x, x, x.half()),
    "attention_backward": lambda x: fastattn.attention_backward(x, x, x, x, x, x),
    "attention_merge": lambda x: fastattn.attention_merge(x, x, x, x),
    "attention_paged": lambda x: fastattn.attention_paged(x, x, x, x, x),
    "attention_scores": lambda x: fastattn.attention_scores(x, x.half()),
    "softmax": lambda x: fastattn.softmax(x.double()),  # by its plan
    "rnnt_joint": lambda x: fastattn.rnnt_joint(x[0], x[0], x, x),
    "wkv7": lambda x: fastattn.wkv7(x, x, x, x, x, x.half()),
    "rwkv.gemm": lambda x: rwkv.gemm(x[0, 0], x[0, 0]),
    "blocksparse.attention": lambda x: blocksparse.attention(x, x, x.half(), LAYOUT),
    "blocksparse.nt": lambda x: blocksparse.nt(x, x.half(), LAYOUT),
    "blocksparse.Layout": lambda x: blocksparse.Layout(np.eye(2), 7),
    "blocksparse.local": lambda x: blocksparse.local(4, window=-1),
    "scaled_dot_product_attention": lambda x: scaled_dot_product_attention(x, x, x, scale=np.inf),
    "flash_attn_func": lambda x: flash_attn.flash_attn_func(x, x, x.half()),
    "flash_attn_kvpacked_func": lambda x: flash_attn.flash_attn_kvpacked_func(
        x.half(), torch.stack((x, x), 2)
    ),
    "FastBmm1Fprop": lambda x: mhalib.FastBmm1Fprop(
        x, x.half(), x.repeat(2, 1, 1, 1), 2, LENGTHS, 2, 8, True, False, True, False
    ),
    "gemm_fp16_cublas": lambda x: chatrwkv.gemm_fp16_cublas(x[0, 0], x[0, 0], x[1, 0]),
    "TransducerJoint.forward": lambda x: apex.TransducerJoint()(x[0], x[0], x, x),
    "BlocksparseTransformer": lambda x: BlocksparseTransformer(np.eye(2), 7, heads=1),
    "BlocksparseTransformer.query_key_op": lambda x: SPARSE.query_key_op(
        x.flatten(2), x.flatten(2)[:1]
    ),
}


def name_in(raised):
    return str(raised.value).partition(": ")[0]


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal(device, name):
    with pytest.raises(fastattn.ArgumentError) as raised:
        REFUSED[name](normal(*TOKENS, device=device))
    assert name_in(raised) == name


def test_the_reason_is_kept():
    x = np.ones(TOKENS, np.float32)
    with pytest.raises(fastattn.ArgumentError, match=r"^attention: v has shape \[2, 7, 2, 8\]"):
        fastattn.attention(x, x, x[:, :7])


@pytest.mark.parametrize("name", ["attention", "blocksparse.nt", "flash_attn_func"])
def test_through_autograd_and_the_dispatcher(name):
    x = normal(*TOKENS).requires_grad_()
    with pytest.raises(fastattn.ArgumentError) as eager:
        REFUSED[name](x)
    with pytest.raises(fastattn.ArgumentError) as dispatched, Calls():
        REFUSED[name](x)
    assert name_in(eager) == name_in(dispatched) == name


def test_compiled_code_names_the_operators_function():
    with pytest.raises(fastattn.ArgumentError) as raised:
        torch.compile(REFUSED["blocksparse.nt"], backend="eager")(normal(*TOKENS))
    assert name_in(raised) == "blocksparse.nt"


def test_a_callback_is_the_users_own_code():
    def callback(*block):
        return blocksparse.local(8, window=-1)

    with pytest.raises(fastattn.ArgumentError) as raised:
        BlocksparseTransformer(np.eye(2), 8, heads=1, mask_callback=callback)
    assert name_in(raised) == "blocksparse.local"


@pytest.mark.parametrize("path", [torch.enable_grad, Calls], ids=["eager", "operator"])
def test_a_backward_pass(path):
    q, lengths = normal(*TOKENS).requires_grad_(), LENGTHS.int()
    with path():
        out = fastattn.attention(q, q, q, seqlens_k=lengths)
    lengths.numpy()[0] = 17  # out of autograd's sight
    with pytest.raises(fastattn.Error, match=r"^backward of attention: lengths_k\[0\] is 17"):
        out.sum().backward()


@pytest.mark.gpu
def test_a_fault_that_synchronize_finds():
    q = normal(*TOKENS, device="cuda")
    fastattn.attention(q, q, q, seqlens_k=LENGTHS.cuda() + 1)
    with pytest.raises(fastattn.Error, match=r"^synchronize: an earlier attention"):
        fastattn.synchronize()


def test_a_gpu_that_the_library_cannot_use_gives_its_reason():
    """An old driver fails in the same call as this GPU, which does not exist."""

    class Absent(torch.Tensor):
        device = torch.device("cuda", 99)

    desc = abi.pack_context_desc(device_kind=abi.DEVICE_CUDA, device_ordinal=99)
    assert library().fastattn_context_create(desc, ctypes.c_void_p()) != abi.SUCCESS
    reason = library().fastattn_last_error().decode().removeprefix("context_create: ")
    x = normal(*TOKENS).as_subclass(Absent)
    with pytest.raises(fastattn.Error) as raised:
        fastattn.attention(x, x, x)
    assert str(raised.value) == f"attention: {reason}"

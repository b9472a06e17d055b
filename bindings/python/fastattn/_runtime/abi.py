"""The raw C interface. Written by bindings/generate.py: do not edit.

A pack_ function fills a struct in one step, several times faster than ctypes does field by field.
It takes pointers as integers, and embedded structs and arrays as bytes. What is not given is zero.
"""

import ctypes
import struct
from typing import Any

VERSION_MAJOR = 1
VERSION_MINOR = 1
VERSION_PATCH = 0
MAX_RANK = 6
WORKSPACE_ALIGNMENT = 256
MAX_DURATIONS = 16

SUCCESS = 0
ERROR_INVALID_HANDLE = 1
ERROR_INVALID_ARGUMENT = 2
ERROR_UNSUPPORTED = 3
ERROR_BAD_DATA = 4
ERROR_OUT_OF_MEMORY = 5
ERROR_NO_DEVICE = 6
ERROR_CUDA = 7
ERROR_INTERNAL = 8

DTYPE_ABSENT = 0
DTYPE_FLOAT16 = 1
DTYPE_BFLOAT16 = 2
DTYPE_FLOAT32 = 3
DTYPE_FLOAT64 = 4
DTYPE_INT32 = 5
DTYPE_INT64 = 6
DTYPE_UINT8 = 7
DTYPE_BOOL = 8
DTYPE_INT8 = 9
DTYPE_INT16 = 10
DTYPE_UINT16 = 11
DTYPE_UINT32 = 12
DTYPE_UINT64 = 13
DTYPE_FLOAT8_E4M3 = 14

DEVICE_DEFAULT = 0
DEVICE_CPU = 1
DEVICE_CUDA = 2

BACKEND_DEFAULT = 0
BACKEND_CPU = 1
BACKEND_GENERAL = 2
BACKEND_SM80 = 3
BACKEND_SM90 = 4

DIAGONAL_END = 0
DIAGONAL_START = 1

ACTIVATION_NONE = 0
ACTIVATION_RELU = 1
ACTIVATION_TANH = 2
ACTIVATION_SIGMOID = 3


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int32),
        ("device_kind", ctypes.c_int32),
        ("device_ordinal", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("reserved", ctypes.c_int64),
        ("shape", ctypes.c_int64 * 6),
        ("strides", ctypes.c_int64 * 6),
    )


_TENSOR = struct.Struct(
    "="
    "Q"  # data
    "i"  # dtype
    "i"  # device_kind
    "i"  # device_ordinal
    "i"  # rank
    "q"  # reserved
    "48s"  # shape
    "48s"  # strides
)


def pack_tensor(
    *,
    data: int = 0,
    dtype: int = 0,
    device_kind: int = 0,
    device_ordinal: int = 0,
    rank: int = 0,
    reserved: int = 0,
    shape: bytes = b"",
    strides: bytes = b"",
) -> bytes:
    packed = _TENSOR.pack(
        data,
        dtype,
        device_kind,
        device_ordinal,
        rank,
        reserved,
        shape,
        strides,
    )
    return packed


class Rng(ctypes.Structure):
    _fields_ = (
        ("seed", ctypes.c_uint64),
        ("offset", ctypes.c_uint64),
        ("seed_pointer", ctypes.POINTER(ctypes.c_uint64)),
        ("offset_pointer", ctypes.POINTER(ctypes.c_uint64)),
    )


_RNG = struct.Struct(
    "="
    "Q"  # seed
    "Q"  # offset
    "Q"  # seed_pointer
    "Q"  # offset_pointer
)


def pack_rng(
    *,
    seed: int = 0,
    offset: int = 0,
    seed_pointer: int = 0,
    offset_pointer: int = 0,
) -> bytes:
    packed = _RNG.pack(
        seed,
        offset,
        seed_pointer,
        offset_pointer,
    )
    return packed


class ContextDesc(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("device_kind", ctypes.c_int32),
        ("device_ordinal", ctypes.c_int32),
        ("max_backend", ctypes.c_int32),
        ("cpu_threads", ctypes.c_int32),
    )


_CONTEXT_DESC = struct.Struct(
    "="
    "Q"  # struct_size
    "i"  # device_kind
    "i"  # device_ordinal
    "i"  # max_backend
    "i"  # cpu_threads
)


def pack_context_desc(
    *,
    device_kind: int = 0,
    device_ordinal: int = 0,
    max_backend: int = 0,
    cpu_threads: int = 0,
) -> ContextDesc:
    packed = _CONTEXT_DESC.pack(
        24,
        device_kind,
        device_ordinal,
        max_backend,
        cpu_threads,
    )
    return ContextDesc.from_buffer_copy(packed)


class AttentionDesc(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("dtype", ctypes.c_int32),
        ("head_dim", ctypes.c_int32),
        ("causal", ctypes.c_int32),
        ("diagonal", ctypes.c_int32),
        ("head_dim_v", ctypes.c_int32),
        ("reserved", ctypes.c_int32),
    )


_ATTENTION_DESC = struct.Struct(
    "="
    "Q"  # struct_size
    "i"  # dtype
    "i"  # head_dim
    "i"  # causal
    "i"  # diagonal
    "i"  # head_dim_v
    "i"  # reserved
)


def pack_attention_desc(
    *,
    dtype: int = 0,
    head_dim: int = 0,
    causal: int = 0,
    diagonal: int = 0,
    head_dim_v: int = 0,
    reserved: int = 0,
) -> AttentionDesc:
    packed = _ATTENTION_DESC.pack(
        32,
        dtype,
        head_dim,
        causal,
        diagonal,
        head_dim_v,
        reserved,
    )
    return AttentionDesc.from_buffer_copy(packed)


class AttentionForwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("q", Tensor),
        ("k", Tensor),
        ("v", Tensor),
        ("out", Tensor),
        ("lse", Tensor),
        ("offsets_q", Tensor),
        ("offsets_k", Tensor),
        ("lengths_q", Tensor),
        ("lengths_k", Tensor),
        ("max_seqlen_q", ctypes.c_int64),
        ("max_seqlen_k", ctypes.c_int64),
        ("key_mask", Tensor),
        ("bias", Tensor),
        ("mask", Tensor),
        ("alibi", Tensor),
        ("sinks", Tensor),
        ("has_scale", ctypes.c_int32),
        ("has_window", ctypes.c_int32),
        ("scale", ctypes.c_double),
        ("window_left", ctypes.c_int64),
        ("window_right", ctypes.c_int64),
        ("softcap", ctypes.c_double),
        ("dropout_p", ctypes.c_double),
        ("rng", Rng),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
        ("block_mask", Tensor),
        ("block_size_q", ctypes.c_int64),
        ("block_size_k", ctypes.c_int64),
    )


_ATTENTION_FORWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # q
    "128s"  # k
    "128s"  # v
    "128s"  # out
    "128s"  # lse
    "128s"  # offsets_q
    "128s"  # offsets_k
    "128s"  # lengths_q
    "128s"  # lengths_k
    "q"  # max_seqlen_q
    "q"  # max_seqlen_k
    "128s"  # key_mask
    "128s"  # bias
    "128s"  # mask
    "128s"  # alibi
    "128s"  # sinks
    "i"  # has_scale
    "i"  # has_window
    "d"  # scale
    "q"  # window_left
    "q"  # window_right
    "d"  # softcap
    "d"  # dropout_p
    "32s"  # rng
    "Q"  # workspace
    "Q"  # workspace_bytes
    "128s"  # block_mask
    "q"  # block_size_q
    "q"  # block_size_k
)


def pack_attention_forward_args(
    *,
    q: bytes = b"",
    k: bytes = b"",
    v: bytes = b"",
    out: bytes = b"",
    lse: bytes = b"",
    offsets_q: bytes = b"",
    offsets_k: bytes = b"",
    lengths_q: bytes = b"",
    lengths_k: bytes = b"",
    max_seqlen_q: int = 0,
    max_seqlen_k: int = 0,
    key_mask: bytes = b"",
    bias: bytes = b"",
    mask: bytes = b"",
    alibi: bytes = b"",
    sinks: bytes = b"",
    has_scale: int = 0,
    has_window: int = 0,
    scale: float = 0.0,
    window_left: int = 0,
    window_right: int = 0,
    softcap: float = 0.0,
    dropout_p: float = 0.0,
    rng: bytes = b"",
    workspace: int = 0,
    workspace_bytes: int = 0,
    block_mask: bytes = b"",
    block_size_q: int = 0,
    block_size_k: int = 0,
) -> AttentionForwardArgs:
    packed = _ATTENTION_FORWARD_ARGS.pack(
        2056,
        q,
        k,
        v,
        out,
        lse,
        offsets_q,
        offsets_k,
        lengths_q,
        lengths_k,
        max_seqlen_q,
        max_seqlen_k,
        key_mask,
        bias,
        mask,
        alibi,
        sinks,
        has_scale,
        has_window,
        scale,
        window_left,
        window_right,
        softcap,
        dropout_p,
        rng,
        workspace,
        workspace_bytes,
        block_mask,
        block_size_q,
        block_size_k,
    )
    return AttentionForwardArgs.from_buffer_copy(packed)


class AttentionBackwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("forward", ctypes.POINTER(AttentionForwardArgs)),
        ("dout", Tensor),
        ("dq", Tensor),
        ("dk", Tensor),
        ("dv", Tensor),
        ("dlse", Tensor),
        ("dbias", Tensor),
        ("dsinks", Tensor),
        ("deterministic", ctypes.c_int32),
        ("reserved", ctypes.c_int32),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_ATTENTION_BACKWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "Q"  # forward
    "128s"  # dout
    "128s"  # dq
    "128s"  # dk
    "128s"  # dv
    "128s"  # dlse
    "128s"  # dbias
    "128s"  # dsinks
    "i"  # deterministic
    "i"  # reserved
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_attention_backward_args(
    *,
    forward: int = 0,
    dout: bytes = b"",
    dq: bytes = b"",
    dk: bytes = b"",
    dv: bytes = b"",
    dlse: bytes = b"",
    dbias: bytes = b"",
    dsinks: bytes = b"",
    deterministic: int = 0,
    reserved: int = 0,
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> AttentionBackwardArgs:
    packed = _ATTENTION_BACKWARD_ARGS.pack(
        936,
        forward,
        dout,
        dq,
        dk,
        dv,
        dlse,
        dbias,
        dsinks,
        deterministic,
        reserved,
        workspace,
        workspace_bytes,
    )
    return AttentionBackwardArgs.from_buffer_copy(packed)


class AttentionMergeArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("out_a", Tensor),
        ("lse_a", Tensor),
        ("out_b", Tensor),
        ("lse_b", Tensor),
        ("out", Tensor),
        ("lse", Tensor),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_ATTENTION_MERGE_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # out_a
    "128s"  # lse_a
    "128s"  # out_b
    "128s"  # lse_b
    "128s"  # out
    "128s"  # lse
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_attention_merge_args(
    *,
    out_a: bytes = b"",
    lse_a: bytes = b"",
    out_b: bytes = b"",
    lse_b: bytes = b"",
    out: bytes = b"",
    lse: bytes = b"",
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> AttentionMergeArgs:
    packed = _ATTENTION_MERGE_ARGS.pack(
        792,
        out_a,
        lse_a,
        out_b,
        lse_b,
        out,
        lse,
        workspace,
        workspace_bytes,
    )
    return AttentionMergeArgs.from_buffer_copy(packed)


class AttentionMergeBackwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("forward", ctypes.POINTER(AttentionMergeArgs)),
        ("dout", Tensor),
        ("dlse", Tensor),
        ("dout_a", Tensor),
        ("dlse_a", Tensor),
        ("dout_b", Tensor),
        ("dlse_b", Tensor),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_ATTENTION_MERGE_BACKWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "Q"  # forward
    "128s"  # dout
    "128s"  # dlse
    "128s"  # dout_a
    "128s"  # dlse_a
    "128s"  # dout_b
    "128s"  # dlse_b
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_attention_merge_backward_args(
    *,
    forward: int = 0,
    dout: bytes = b"",
    dlse: bytes = b"",
    dout_a: bytes = b"",
    dlse_a: bytes = b"",
    dout_b: bytes = b"",
    dlse_b: bytes = b"",
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> AttentionMergeBackwardArgs:
    packed = _ATTENTION_MERGE_BACKWARD_ARGS.pack(
        800,
        forward,
        dout,
        dlse,
        dout_a,
        dlse_a,
        dout_b,
        dlse_b,
        workspace,
        workspace_bytes,
    )
    return AttentionMergeBackwardArgs.from_buffer_copy(packed)


class AttentionPagedArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("q", Tensor),
        ("k_cache", Tensor),
        ("v_cache", Tensor),
        ("out", Tensor),
        ("lse", Tensor),
        ("page_table", Tensor),
        ("lengths_k", Tensor),
        ("offsets_q", Tensor),
        ("lengths_q", Tensor),
        ("max_seqlen_q", ctypes.c_int64),
        ("max_seqlen_k", ctypes.c_int64),
        ("alibi", Tensor),
        ("sinks", Tensor),
        ("has_scale", ctypes.c_int32),
        ("has_window", ctypes.c_int32),
        ("scale", ctypes.c_double),
        ("window_left", ctypes.c_int64),
        ("window_right", ctypes.c_int64),
        ("softcap", ctypes.c_double),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
        ("k_scale", Tensor),
        ("v_scale", Tensor),
        ("mask", Tensor),
        ("batch_invariant", ctypes.c_int32),
        ("reserved", ctypes.c_int32),
    )


_ATTENTION_PAGED_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # q
    "128s"  # k_cache
    "128s"  # v_cache
    "128s"  # out
    "128s"  # lse
    "128s"  # page_table
    "128s"  # lengths_k
    "128s"  # offsets_q
    "128s"  # lengths_q
    "q"  # max_seqlen_q
    "q"  # max_seqlen_k
    "128s"  # alibi
    "128s"  # sinks
    "i"  # has_scale
    "i"  # has_window
    "d"  # scale
    "q"  # window_left
    "q"  # window_right
    "d"  # softcap
    "Q"  # workspace
    "Q"  # workspace_bytes
    "128s"  # k_scale
    "128s"  # v_scale
    "128s"  # mask
    "i"  # batch_invariant
    "i"  # reserved
)


def pack_attention_paged_args(
    *,
    q: bytes = b"",
    k_cache: bytes = b"",
    v_cache: bytes = b"",
    out: bytes = b"",
    lse: bytes = b"",
    page_table: bytes = b"",
    lengths_k: bytes = b"",
    offsets_q: bytes = b"",
    lengths_q: bytes = b"",
    max_seqlen_q: int = 0,
    max_seqlen_k: int = 0,
    alibi: bytes = b"",
    sinks: bytes = b"",
    has_scale: int = 0,
    has_window: int = 0,
    scale: float = 0.0,
    window_left: int = 0,
    window_right: int = 0,
    softcap: float = 0.0,
    workspace: int = 0,
    workspace_bytes: int = 0,
    k_scale: bytes = b"",
    v_scale: bytes = b"",
    mask: bytes = b"",
    batch_invariant: int = 0,
    reserved: int = 0,
) -> AttentionPagedArgs:
    packed = _ATTENTION_PAGED_ARGS.pack(
        1880,
        q,
        k_cache,
        v_cache,
        out,
        lse,
        page_table,
        lengths_k,
        offsets_q,
        lengths_q,
        max_seqlen_q,
        max_seqlen_k,
        alibi,
        sinks,
        has_scale,
        has_window,
        scale,
        window_left,
        window_right,
        softcap,
        workspace,
        workspace_bytes,
        k_scale,
        v_scale,
        mask,
        batch_invariant,
        reserved,
    )
    return AttentionPagedArgs.from_buffer_copy(packed)


class AttentionCacheAppendArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("k", Tensor),
        ("v", Tensor),
        ("k_cache", Tensor),
        ("v_cache", Tensor),
        ("slots", Tensor),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
        ("k_scale", Tensor),
        ("v_scale", Tensor),
        ("cos", Tensor),
        ("sin", Tensor),
        ("positions", Tensor),
        ("interleaved", ctypes.c_int32),
        ("reserved", ctypes.c_int32),
    )


_ATTENTION_CACHE_APPEND_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # k
    "128s"  # v
    "128s"  # k_cache
    "128s"  # v_cache
    "128s"  # slots
    "Q"  # workspace
    "Q"  # workspace_bytes
    "128s"  # k_scale
    "128s"  # v_scale
    "128s"  # cos
    "128s"  # sin
    "128s"  # positions
    "i"  # interleaved
    "i"  # reserved
)


def pack_attention_cache_append_args(
    *,
    k: bytes = b"",
    v: bytes = b"",
    k_cache: bytes = b"",
    v_cache: bytes = b"",
    slots: bytes = b"",
    workspace: int = 0,
    workspace_bytes: int = 0,
    k_scale: bytes = b"",
    v_scale: bytes = b"",
    cos: bytes = b"",
    sin: bytes = b"",
    positions: bytes = b"",
    interleaved: int = 0,
    reserved: int = 0,
) -> AttentionCacheAppendArgs:
    packed = _ATTENTION_CACHE_APPEND_ARGS.pack(
        1312,
        k,
        v,
        k_cache,
        v_cache,
        slots,
        workspace,
        workspace_bytes,
        k_scale,
        v_scale,
        cos,
        sin,
        positions,
        interleaved,
        reserved,
    )
    return AttentionCacheAppendArgs.from_buffer_copy(packed)


class AttentionRotaryArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("x", Tensor),
        ("out", Tensor),
        ("cos", Tensor),
        ("sin", Tensor),
        ("positions", Tensor),
        ("interleaved", ctypes.c_int32),
        ("inverse", ctypes.c_int32),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_ATTENTION_ROTARY_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # x
    "128s"  # out
    "128s"  # cos
    "128s"  # sin
    "128s"  # positions
    "i"  # interleaved
    "i"  # inverse
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_attention_rotary_args(
    *,
    x: bytes = b"",
    out: bytes = b"",
    cos: bytes = b"",
    sin: bytes = b"",
    positions: bytes = b"",
    interleaved: int = 0,
    inverse: int = 0,
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> AttentionRotaryArgs:
    packed = _ATTENTION_ROTARY_ARGS.pack(
        672,
        x,
        out,
        cos,
        sin,
        positions,
        interleaved,
        inverse,
        workspace,
        workspace_bytes,
    )
    return AttentionRotaryArgs.from_buffer_copy(packed)


class AttentionDropoutMaskArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("mask", Tensor),
        ("dropout_p", ctypes.c_double),
        ("rng", Rng),
    )


_ATTENTION_DROPOUT_MASK_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # mask
    "d"  # dropout_p
    "32s"  # rng
)


def pack_attention_dropout_mask_args(
    *,
    mask: bytes = b"",
    dropout_p: float = 0.0,
    rng: bytes = b"",
) -> AttentionDropoutMaskArgs:
    packed = _ATTENTION_DROPOUT_MASK_ARGS.pack(
        176,
        mask,
        dropout_p,
        rng,
    )
    return AttentionDropoutMaskArgs.from_buffer_copy(packed)


class BlocksparsePatternLocalArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("layout", Tensor),
        ("causal", ctypes.c_int32),
        ("window", ctypes.c_int32),
    )


_BLOCKSPARSE_PATTERN_LOCAL_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # layout
    "i"  # causal
    "i"  # window
)


def pack_blocksparse_pattern_local_args(
    *,
    layout: bytes = b"",
    causal: int = 0,
    window: int = 0,
) -> BlocksparsePatternLocalArgs:
    packed = _BLOCKSPARSE_PATTERN_LOCAL_ARGS.pack(
        144,
        layout,
        causal,
        window,
    )
    return BlocksparsePatternLocalArgs.from_buffer_copy(packed)


class BlocksparsePatternStridedArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("layout", Tensor),
        ("causal", ctypes.c_int32),
        ("window", ctypes.c_int32),
        ("stride", ctypes.c_int32),
        ("reserved", ctypes.c_int32),
    )


_BLOCKSPARSE_PATTERN_STRIDED_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # layout
    "i"  # causal
    "i"  # window
    "i"  # stride
    "i"  # reserved
)


def pack_blocksparse_pattern_strided_args(
    *,
    layout: bytes = b"",
    causal: int = 0,
    window: int = 0,
    stride: int = 0,
    reserved: int = 0,
) -> BlocksparsePatternStridedArgs:
    packed = _BLOCKSPARSE_PATTERN_STRIDED_ARGS.pack(
        152,
        layout,
        causal,
        window,
        stride,
        reserved,
    )
    return BlocksparsePatternStridedArgs.from_buffer_copy(packed)


class BlocksparsePatternFixedArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("layout", Tensor),
        ("causal", ctypes.c_int32),
        ("window", ctypes.c_int32),
        ("globals", ctypes.c_int32),
        ("rotate", ctypes.c_int32),
    )


_BLOCKSPARSE_PATTERN_FIXED_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # layout
    "i"  # causal
    "i"  # window
    "i"  # globals
    "i"  # rotate
)


def pack_blocksparse_pattern_fixed_args(
    *,
    layout: bytes = b"",
    causal: int = 0,
    window: int = 0,
    globals: int = 0,
    rotate: int = 0,
) -> BlocksparsePatternFixedArgs:
    packed = _BLOCKSPARSE_PATTERN_FIXED_ARGS.pack(
        152,
        layout,
        causal,
        window,
        globals,
        rotate,
    )
    return BlocksparsePatternFixedArgs.from_buffer_copy(packed)


class BlocksparsePatternLongformerArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("layout", Tensor),
        ("global_blocks", Tensor),
        ("causal", ctypes.c_int32),
        ("window", ctypes.c_int32),
    )


_BLOCKSPARSE_PATTERN_LONGFORMER_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # layout
    "128s"  # global_blocks
    "i"  # causal
    "i"  # window
)


def pack_blocksparse_pattern_longformer_args(
    *,
    layout: bytes = b"",
    global_blocks: bytes = b"",
    causal: int = 0,
    window: int = 0,
) -> BlocksparsePatternLongformerArgs:
    packed = _BLOCKSPARSE_PATTERN_LONGFORMER_ARGS.pack(
        272,
        layout,
        global_blocks,
        causal,
        window,
    )
    return BlocksparsePatternLongformerArgs.from_buffer_copy(packed)


class BlocksparsePatternBigbirdArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("layout", Tensor),
        ("global_blocks", Tensor),
        ("causal", ctypes.c_int32),
        ("window", ctypes.c_int32),
        ("random_blocks", ctypes.c_int32),
        ("reserved", ctypes.c_int32),
        ("seed", ctypes.c_uint64),
    )


_BLOCKSPARSE_PATTERN_BIGBIRD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # layout
    "128s"  # global_blocks
    "i"  # causal
    "i"  # window
    "i"  # random_blocks
    "i"  # reserved
    "Q"  # seed
)


def pack_blocksparse_pattern_bigbird_args(
    *,
    layout: bytes = b"",
    global_blocks: bytes = b"",
    causal: int = 0,
    window: int = 0,
    random_blocks: int = 0,
    reserved: int = 0,
    seed: int = 0,
) -> BlocksparsePatternBigbirdArgs:
    packed = _BLOCKSPARSE_PATTERN_BIGBIRD_ARGS.pack(
        288,
        layout,
        global_blocks,
        causal,
        window,
        random_blocks,
        reserved,
        seed,
    )
    return BlocksparsePatternBigbirdArgs.from_buffer_copy(packed)


class BlocksparseDesc(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("layout", Tensor),
        ("block_size", ctypes.c_int32),
        ("kv_heads", ctypes.c_int32),
    )


_BLOCKSPARSE_DESC = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # layout
    "i"  # block_size
    "i"  # kv_heads
)


def pack_blocksparse_desc(
    *,
    layout: bytes = b"",
    block_size: int = 0,
    kv_heads: int = 0,
) -> BlocksparseDesc:
    packed = _BLOCKSPARSE_DESC.pack(
        144,
        layout,
        block_size,
        kv_heads,
    )
    return BlocksparseDesc.from_buffer_copy(packed)


class BlocksparseNtArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("a", Tensor),
        ("b", Tensor),
        ("w", Tensor),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_BLOCKSPARSE_NT_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # a
    "128s"  # b
    "128s"  # w
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_blocksparse_nt_args(
    *,
    a: bytes = b"",
    b: bytes = b"",
    w: bytes = b"",
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> BlocksparseNtArgs:
    packed = _BLOCKSPARSE_NT_ARGS.pack(
        408,
        a,
        b,
        w,
        workspace,
        workspace_bytes,
    )
    return BlocksparseNtArgs.from_buffer_copy(packed)


class BlocksparseNnArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("w", Tensor),
        ("b", Tensor),
        ("c", Tensor),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_BLOCKSPARSE_NN_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # w
    "128s"  # b
    "128s"  # c
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_blocksparse_nn_args(
    *,
    w: bytes = b"",
    b: bytes = b"",
    c: bytes = b"",
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> BlocksparseNnArgs:
    packed = _BLOCKSPARSE_NN_ARGS.pack(
        408,
        w,
        b,
        c,
        workspace,
        workspace_bytes,
    )
    return BlocksparseNnArgs.from_buffer_copy(packed)


class BlocksparseTnArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("w", Tensor),
        ("b", Tensor),
        ("c", Tensor),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_BLOCKSPARSE_TN_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # w
    "128s"  # b
    "128s"  # c
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_blocksparse_tn_args(
    *,
    w: bytes = b"",
    b: bytes = b"",
    c: bytes = b"",
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> BlocksparseTnArgs:
    packed = _BLOCKSPARSE_TN_ARGS.pack(
        408,
        w,
        b,
        c,
        workspace,
        workspace_bytes,
    )
    return BlocksparseTnArgs.from_buffer_copy(packed)


class BlocksparseSoftmaxForwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("x", Tensor),
        ("y", Tensor),
        ("mask", Tensor),
        ("has_scale", ctypes.c_int32),
        ("reserved", ctypes.c_int32),
        ("scale", ctypes.c_double),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_BLOCKSPARSE_SOFTMAX_FORWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # x
    "128s"  # y
    "128s"  # mask
    "i"  # has_scale
    "i"  # reserved
    "d"  # scale
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_blocksparse_softmax_forward_args(
    *,
    x: bytes = b"",
    y: bytes = b"",
    mask: bytes = b"",
    has_scale: int = 0,
    reserved: int = 0,
    scale: float = 0.0,
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> BlocksparseSoftmaxForwardArgs:
    packed = _BLOCKSPARSE_SOFTMAX_FORWARD_ARGS.pack(
        424,
        x,
        y,
        mask,
        has_scale,
        reserved,
        scale,
        workspace,
        workspace_bytes,
    )
    return BlocksparseSoftmaxForwardArgs.from_buffer_copy(packed)


class BlocksparseSoftmaxBackwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("y", Tensor),
        ("dy", Tensor),
        ("dx", Tensor),
        ("has_scale", ctypes.c_int32),
        ("reserved", ctypes.c_int32),
        ("scale", ctypes.c_double),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_BLOCKSPARSE_SOFTMAX_BACKWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # y
    "128s"  # dy
    "128s"  # dx
    "i"  # has_scale
    "i"  # reserved
    "d"  # scale
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_blocksparse_softmax_backward_args(
    *,
    y: bytes = b"",
    dy: bytes = b"",
    dx: bytes = b"",
    has_scale: int = 0,
    reserved: int = 0,
    scale: float = 0.0,
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> BlocksparseSoftmaxBackwardArgs:
    packed = _BLOCKSPARSE_SOFTMAX_BACKWARD_ARGS.pack(
        424,
        y,
        dy,
        dx,
        has_scale,
        reserved,
        scale,
        workspace,
        workspace_bytes,
    )
    return BlocksparseSoftmaxBackwardArgs.from_buffer_copy(packed)


class BlocksparsePrefixMaskArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("mask", Tensor),
        ("out", Tensor),
        ("prefix", ctypes.c_int64),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_BLOCKSPARSE_PREFIX_MASK_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # mask
    "128s"  # out
    "q"  # prefix
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_blocksparse_prefix_mask_args(
    *,
    mask: bytes = b"",
    out: bytes = b"",
    prefix: int = 0,
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> BlocksparsePrefixMaskArgs:
    packed = _BLOCKSPARSE_PREFIX_MASK_ARGS.pack(
        288,
        mask,
        out,
        prefix,
        workspace,
        workspace_bytes,
    )
    return BlocksparsePrefixMaskArgs.from_buffer_copy(packed)


class BlocksparseAttentionForwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("q", Tensor),
        ("k", Tensor),
        ("v", Tensor),
        ("out", Tensor),
        ("lse", Tensor),
        ("mask", Tensor),
        ("causal", ctypes.c_int32),
        ("diagonal", ctypes.c_int32),
        ("has_scale", ctypes.c_int32),
        ("reserved", ctypes.c_int32),
        ("scale", ctypes.c_double),
        ("dropout_p", ctypes.c_double),
        ("rng", Rng),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_BLOCKSPARSE_ATTENTION_FORWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # q
    "128s"  # k
    "128s"  # v
    "128s"  # out
    "128s"  # lse
    "128s"  # mask
    "i"  # causal
    "i"  # diagonal
    "i"  # has_scale
    "i"  # reserved
    "d"  # scale
    "d"  # dropout_p
    "32s"  # rng
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_blocksparse_attention_forward_args(
    *,
    q: bytes = b"",
    k: bytes = b"",
    v: bytes = b"",
    out: bytes = b"",
    lse: bytes = b"",
    mask: bytes = b"",
    causal: int = 0,
    diagonal: int = 0,
    has_scale: int = 0,
    reserved: int = 0,
    scale: float = 0.0,
    dropout_p: float = 0.0,
    rng: bytes = b"",
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> BlocksparseAttentionForwardArgs:
    packed = _BLOCKSPARSE_ATTENTION_FORWARD_ARGS.pack(
        856,
        q,
        k,
        v,
        out,
        lse,
        mask,
        causal,
        diagonal,
        has_scale,
        reserved,
        scale,
        dropout_p,
        rng,
        workspace,
        workspace_bytes,
    )
    return BlocksparseAttentionForwardArgs.from_buffer_copy(packed)


class BlocksparseAttentionBackwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("forward", ctypes.POINTER(BlocksparseAttentionForwardArgs)),
        ("dout", Tensor),
        ("dq", Tensor),
        ("dk", Tensor),
        ("dv", Tensor),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
        ("deterministic", ctypes.c_int32),
        ("reserved", ctypes.c_int32),
    )


_BLOCKSPARSE_ATTENTION_BACKWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "Q"  # forward
    "128s"  # dout
    "128s"  # dq
    "128s"  # dk
    "128s"  # dv
    "Q"  # workspace
    "Q"  # workspace_bytes
    "i"  # deterministic
    "i"  # reserved
)


def pack_blocksparse_attention_backward_args(
    *,
    forward: int = 0,
    dout: bytes = b"",
    dq: bytes = b"",
    dk: bytes = b"",
    dv: bytes = b"",
    workspace: int = 0,
    workspace_bytes: int = 0,
    deterministic: int = 0,
    reserved: int = 0,
) -> BlocksparseAttentionBackwardArgs:
    packed = _BLOCKSPARSE_ATTENTION_BACKWARD_ARGS.pack(
        552,
        forward,
        dout,
        dq,
        dk,
        dv,
        workspace,
        workspace_bytes,
        deterministic,
        reserved,
    )
    return BlocksparseAttentionBackwardArgs.from_buffer_copy(packed)


class RecurrenceDesc(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("dtype", ctypes.c_int32),
        ("reserved", ctypes.c_int32),
    )


_RECURRENCE_DESC = struct.Struct(
    "="
    "Q"  # struct_size
    "i"  # dtype
    "i"  # reserved
)


def pack_recurrence_desc(
    *,
    dtype: int = 0,
    reserved: int = 0,
) -> RecurrenceDesc:
    packed = _RECURRENCE_DESC.pack(
        16,
        dtype,
        reserved,
    )
    return RecurrenceDesc.from_buffer_copy(packed)


class RecurrenceDeltaRuleForwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("q", Tensor),
        ("k", Tensor),
        ("v", Tensor),
        ("log_decay", Tensor),
        ("beta", Tensor),
        ("y", Tensor),
        ("state", Tensor),
        ("state_out", Tensor),
        ("offsets", Tensor),
        ("lengths", Tensor),
        ("slots", Tensor),
        ("normalize", ctypes.c_int32),
        ("has_scale", ctypes.c_int32),
        ("scale", ctypes.c_double),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_RECURRENCE_DELTA_RULE_FORWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # q
    "128s"  # k
    "128s"  # v
    "128s"  # log_decay
    "128s"  # beta
    "128s"  # y
    "128s"  # state
    "128s"  # state_out
    "128s"  # offsets
    "128s"  # lengths
    "128s"  # slots
    "i"  # normalize
    "i"  # has_scale
    "d"  # scale
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_recurrence_delta_rule_forward_args(
    *,
    q: bytes = b"",
    k: bytes = b"",
    v: bytes = b"",
    log_decay: bytes = b"",
    beta: bytes = b"",
    y: bytes = b"",
    state: bytes = b"",
    state_out: bytes = b"",
    offsets: bytes = b"",
    lengths: bytes = b"",
    slots: bytes = b"",
    normalize: int = 0,
    has_scale: int = 0,
    scale: float = 0.0,
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> RecurrenceDeltaRuleForwardArgs:
    packed = _RECURRENCE_DELTA_RULE_FORWARD_ARGS.pack(
        1448,
        q,
        k,
        v,
        log_decay,
        beta,
        y,
        state,
        state_out,
        offsets,
        lengths,
        slots,
        normalize,
        has_scale,
        scale,
        workspace,
        workspace_bytes,
    )
    return RecurrenceDeltaRuleForwardArgs.from_buffer_copy(packed)


class RecurrenceDeltaRuleBackwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("forward", ctypes.POINTER(RecurrenceDeltaRuleForwardArgs)),
        ("dy", Tensor),
        ("dstate_out", Tensor),
        ("dq", Tensor),
        ("dk", Tensor),
        ("dv", Tensor),
        ("dlog_decay", Tensor),
        ("dbeta", Tensor),
        ("dstate", Tensor),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_RECURRENCE_DELTA_RULE_BACKWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "Q"  # forward
    "128s"  # dy
    "128s"  # dstate_out
    "128s"  # dq
    "128s"  # dk
    "128s"  # dv
    "128s"  # dlog_decay
    "128s"  # dbeta
    "128s"  # dstate
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_recurrence_delta_rule_backward_args(
    *,
    forward: int = 0,
    dy: bytes = b"",
    dstate_out: bytes = b"",
    dq: bytes = b"",
    dk: bytes = b"",
    dv: bytes = b"",
    dlog_decay: bytes = b"",
    dbeta: bytes = b"",
    dstate: bytes = b"",
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> RecurrenceDeltaRuleBackwardArgs:
    packed = _RECURRENCE_DELTA_RULE_BACKWARD_ARGS.pack(
        1056,
        forward,
        dy,
        dstate_out,
        dq,
        dk,
        dv,
        dlog_decay,
        dbeta,
        dstate,
        workspace,
        workspace_bytes,
    )
    return RecurrenceDeltaRuleBackwardArgs.from_buffer_copy(packed)


class RecurrenceShortConvForwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("x", Tensor),
        ("weight", Tensor),
        ("bias", Tensor),
        ("y", Tensor),
        ("state", Tensor),
        ("state_out", Tensor),
        ("offsets", Tensor),
        ("lengths", Tensor),
        ("slots", Tensor),
        ("silu", ctypes.c_int32),
        ("reserved", ctypes.c_int32),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_RECURRENCE_SHORT_CONV_FORWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # x
    "128s"  # weight
    "128s"  # bias
    "128s"  # y
    "128s"  # state
    "128s"  # state_out
    "128s"  # offsets
    "128s"  # lengths
    "128s"  # slots
    "i"  # silu
    "i"  # reserved
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_recurrence_short_conv_forward_args(
    *,
    x: bytes = b"",
    weight: bytes = b"",
    bias: bytes = b"",
    y: bytes = b"",
    state: bytes = b"",
    state_out: bytes = b"",
    offsets: bytes = b"",
    lengths: bytes = b"",
    slots: bytes = b"",
    silu: int = 0,
    reserved: int = 0,
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> RecurrenceShortConvForwardArgs:
    packed = _RECURRENCE_SHORT_CONV_FORWARD_ARGS.pack(
        1184,
        x,
        weight,
        bias,
        y,
        state,
        state_out,
        offsets,
        lengths,
        slots,
        silu,
        reserved,
        workspace,
        workspace_bytes,
    )
    return RecurrenceShortConvForwardArgs.from_buffer_copy(packed)


class RecurrenceShortConvBackwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("forward", ctypes.POINTER(RecurrenceShortConvForwardArgs)),
        ("dy", Tensor),
        ("dstate_out", Tensor),
        ("dx", Tensor),
        ("dweight", Tensor),
        ("dbias", Tensor),
        ("dstate", Tensor),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_RECURRENCE_SHORT_CONV_BACKWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "Q"  # forward
    "128s"  # dy
    "128s"  # dstate_out
    "128s"  # dx
    "128s"  # dweight
    "128s"  # dbias
    "128s"  # dstate
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_recurrence_short_conv_backward_args(
    *,
    forward: int = 0,
    dy: bytes = b"",
    dstate_out: bytes = b"",
    dx: bytes = b"",
    dweight: bytes = b"",
    dbias: bytes = b"",
    dstate: bytes = b"",
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> RecurrenceShortConvBackwardArgs:
    packed = _RECURRENCE_SHORT_CONV_BACKWARD_ARGS.pack(
        800,
        forward,
        dy,
        dstate_out,
        dx,
        dweight,
        dbias,
        dstate,
        workspace,
        workspace_bytes,
    )
    return RecurrenceShortConvBackwardArgs.from_buffer_copy(packed)


class RwkvDesc(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("dtype", ctypes.c_int32),
        ("reserved", ctypes.c_int32),
    )


_RWKV_DESC = struct.Struct(
    "="
    "Q"  # struct_size
    "i"  # dtype
    "i"  # reserved
)


def pack_rwkv_desc(
    *,
    dtype: int = 0,
    reserved: int = 0,
) -> RwkvDesc:
    packed = _RWKV_DESC.pack(
        16,
        dtype,
        reserved,
    )
    return RwkvDesc.from_buffer_copy(packed)


class RwkvWkv4ForwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("w", Tensor),
        ("u", Tensor),
        ("k", Tensor),
        ("v", Tensor),
        ("y", Tensor),
        ("aa", Tensor),
        ("bb", Tensor),
        ("pp", Tensor),
        ("aa_out", Tensor),
        ("bb_out", Tensor),
        ("pp_out", Tensor),
        ("lengths", Tensor),
        ("slots", Tensor),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_RWKV_WKV4_FORWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # w
    "128s"  # u
    "128s"  # k
    "128s"  # v
    "128s"  # y
    "128s"  # aa
    "128s"  # bb
    "128s"  # pp
    "128s"  # aa_out
    "128s"  # bb_out
    "128s"  # pp_out
    "128s"  # lengths
    "128s"  # slots
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_rwkv_wkv4_forward_args(
    *,
    w: bytes = b"",
    u: bytes = b"",
    k: bytes = b"",
    v: bytes = b"",
    y: bytes = b"",
    aa: bytes = b"",
    bb: bytes = b"",
    pp: bytes = b"",
    aa_out: bytes = b"",
    bb_out: bytes = b"",
    pp_out: bytes = b"",
    lengths: bytes = b"",
    slots: bytes = b"",
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> RwkvWkv4ForwardArgs:
    packed = _RWKV_WKV4_FORWARD_ARGS.pack(
        1688,
        w,
        u,
        k,
        v,
        y,
        aa,
        bb,
        pp,
        aa_out,
        bb_out,
        pp_out,
        lengths,
        slots,
        workspace,
        workspace_bytes,
    )
    return RwkvWkv4ForwardArgs.from_buffer_copy(packed)


class RwkvWkv4BackwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("forward", ctypes.POINTER(RwkvWkv4ForwardArgs)),
        ("dy", Tensor),
        ("daa_out", Tensor),
        ("dbb_out", Tensor),
        ("dpp_out", Tensor),
        ("dw", Tensor),
        ("du", Tensor),
        ("dk", Tensor),
        ("dv", Tensor),
        ("daa", Tensor),
        ("dbb", Tensor),
        ("dpp", Tensor),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_RWKV_WKV4_BACKWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "Q"  # forward
    "128s"  # dy
    "128s"  # daa_out
    "128s"  # dbb_out
    "128s"  # dpp_out
    "128s"  # dw
    "128s"  # du
    "128s"  # dk
    "128s"  # dv
    "128s"  # daa
    "128s"  # dbb
    "128s"  # dpp
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_rwkv_wkv4_backward_args(
    *,
    forward: int = 0,
    dy: bytes = b"",
    daa_out: bytes = b"",
    dbb_out: bytes = b"",
    dpp_out: bytes = b"",
    dw: bytes = b"",
    du: bytes = b"",
    dk: bytes = b"",
    dv: bytes = b"",
    daa: bytes = b"",
    dbb: bytes = b"",
    dpp: bytes = b"",
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> RwkvWkv4BackwardArgs:
    packed = _RWKV_WKV4_BACKWARD_ARGS.pack(
        1440,
        forward,
        dy,
        daa_out,
        dbb_out,
        dpp_out,
        dw,
        du,
        dk,
        dv,
        daa,
        dbb,
        dpp,
        workspace,
        workspace_bytes,
    )
    return RwkvWkv4BackwardArgs.from_buffer_copy(packed)


class RwkvWkv6ForwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("r", Tensor),
        ("k", Tensor),
        ("v", Tensor),
        ("log_decay", Tensor),
        ("u", Tensor),
        ("y", Tensor),
        ("state", Tensor),
        ("state_out", Tensor),
        ("offsets", Tensor),
        ("lengths", Tensor),
        ("slots", Tensor),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_RWKV_WKV6_FORWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # r
    "128s"  # k
    "128s"  # v
    "128s"  # log_decay
    "128s"  # u
    "128s"  # y
    "128s"  # state
    "128s"  # state_out
    "128s"  # offsets
    "128s"  # lengths
    "128s"  # slots
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_rwkv_wkv6_forward_args(
    *,
    r: bytes = b"",
    k: bytes = b"",
    v: bytes = b"",
    log_decay: bytes = b"",
    u: bytes = b"",
    y: bytes = b"",
    state: bytes = b"",
    state_out: bytes = b"",
    offsets: bytes = b"",
    lengths: bytes = b"",
    slots: bytes = b"",
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> RwkvWkv6ForwardArgs:
    packed = _RWKV_WKV6_FORWARD_ARGS.pack(
        1432,
        r,
        k,
        v,
        log_decay,
        u,
        y,
        state,
        state_out,
        offsets,
        lengths,
        slots,
        workspace,
        workspace_bytes,
    )
    return RwkvWkv6ForwardArgs.from_buffer_copy(packed)


class RwkvWkv6BackwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("forward", ctypes.POINTER(RwkvWkv6ForwardArgs)),
        ("dy", Tensor),
        ("dstate_out", Tensor),
        ("dr", Tensor),
        ("dk", Tensor),
        ("dv", Tensor),
        ("dlog_decay", Tensor),
        ("du", Tensor),
        ("dstate", Tensor),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_RWKV_WKV6_BACKWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "Q"  # forward
    "128s"  # dy
    "128s"  # dstate_out
    "128s"  # dr
    "128s"  # dk
    "128s"  # dv
    "128s"  # dlog_decay
    "128s"  # du
    "128s"  # dstate
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_rwkv_wkv6_backward_args(
    *,
    forward: int = 0,
    dy: bytes = b"",
    dstate_out: bytes = b"",
    dr: bytes = b"",
    dk: bytes = b"",
    dv: bytes = b"",
    dlog_decay: bytes = b"",
    du: bytes = b"",
    dstate: bytes = b"",
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> RwkvWkv6BackwardArgs:
    packed = _RWKV_WKV6_BACKWARD_ARGS.pack(
        1056,
        forward,
        dy,
        dstate_out,
        dr,
        dk,
        dv,
        dlog_decay,
        du,
        dstate,
        workspace,
        workspace_bytes,
    )
    return RwkvWkv6BackwardArgs.from_buffer_copy(packed)


class RwkvWkv7ForwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("r", Tensor),
        ("k", Tensor),
        ("v", Tensor),
        ("log_decay", Tensor),
        ("a", Tensor),
        ("b", Tensor),
        ("y", Tensor),
        ("state", Tensor),
        ("state_out", Tensor),
        ("offsets", Tensor),
        ("lengths", Tensor),
        ("slots", Tensor),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_RWKV_WKV7_FORWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # r
    "128s"  # k
    "128s"  # v
    "128s"  # log_decay
    "128s"  # a
    "128s"  # b
    "128s"  # y
    "128s"  # state
    "128s"  # state_out
    "128s"  # offsets
    "128s"  # lengths
    "128s"  # slots
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_rwkv_wkv7_forward_args(
    *,
    r: bytes = b"",
    k: bytes = b"",
    v: bytes = b"",
    log_decay: bytes = b"",
    a: bytes = b"",
    b: bytes = b"",
    y: bytes = b"",
    state: bytes = b"",
    state_out: bytes = b"",
    offsets: bytes = b"",
    lengths: bytes = b"",
    slots: bytes = b"",
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> RwkvWkv7ForwardArgs:
    packed = _RWKV_WKV7_FORWARD_ARGS.pack(
        1560,
        r,
        k,
        v,
        log_decay,
        a,
        b,
        y,
        state,
        state_out,
        offsets,
        lengths,
        slots,
        workspace,
        workspace_bytes,
    )
    return RwkvWkv7ForwardArgs.from_buffer_copy(packed)


class RwkvWkv7BackwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("forward", ctypes.POINTER(RwkvWkv7ForwardArgs)),
        ("dy", Tensor),
        ("dstate_out", Tensor),
        ("dr", Tensor),
        ("dk", Tensor),
        ("dv", Tensor),
        ("dlog_decay", Tensor),
        ("da", Tensor),
        ("db", Tensor),
        ("dstate", Tensor),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_RWKV_WKV7_BACKWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "Q"  # forward
    "128s"  # dy
    "128s"  # dstate_out
    "128s"  # dr
    "128s"  # dk
    "128s"  # dv
    "128s"  # dlog_decay
    "128s"  # da
    "128s"  # db
    "128s"  # dstate
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_rwkv_wkv7_backward_args(
    *,
    forward: int = 0,
    dy: bytes = b"",
    dstate_out: bytes = b"",
    dr: bytes = b"",
    dk: bytes = b"",
    dv: bytes = b"",
    dlog_decay: bytes = b"",
    da: bytes = b"",
    db: bytes = b"",
    dstate: bytes = b"",
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> RwkvWkv7BackwardArgs:
    packed = _RWKV_WKV7_BACKWARD_ARGS.pack(
        1184,
        forward,
        dy,
        dstate_out,
        dr,
        dk,
        dv,
        dlog_decay,
        da,
        db,
        dstate,
        workspace,
        workspace_bytes,
    )
    return RwkvWkv7BackwardArgs.from_buffer_copy(packed)


class RwkvMatrix(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("weight", Tensor),
        ("mx", Tensor),
        ("rx", Tensor),
        ("my", Tensor),
        ("ry", Tensor),
    )


_RWKV_MATRIX = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # weight
    "128s"  # mx
    "128s"  # rx
    "128s"  # my
    "128s"  # ry
)


def pack_rwkv_matrix(
    *,
    weight: bytes = b"",
    mx: bytes = b"",
    rx: bytes = b"",
    my: bytes = b"",
    ry: bytes = b"",
) -> RwkvMatrix:
    packed = _RWKV_MATRIX.pack(
        648,
        weight,
        mx,
        rx,
        my,
        ry,
    )
    return RwkvMatrix.from_buffer_copy(packed)


class RwkvQuantizeArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("weight", Tensor),
        ("quantized", ctypes.POINTER(RwkvMatrix)),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_RWKV_QUANTIZE_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # weight
    "Q"  # quantized
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_rwkv_quantize_args(
    *,
    weight: bytes = b"",
    quantized: int = 0,
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> RwkvQuantizeArgs:
    packed = _RWKV_QUANTIZE_ARGS.pack(
        160,
        weight,
        quantized,
        workspace,
        workspace_bytes,
    )
    return RwkvQuantizeArgs.from_buffer_copy(packed)


class RwkvMm8SeqArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("x", Tensor),
        ("matrix", ctypes.POINTER(RwkvMatrix)),
        ("y", Tensor),
        ("accumulate", ctypes.c_int32),
        ("reserved", ctypes.c_int32),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_RWKV_MM8_SEQ_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # x
    "Q"  # matrix
    "128s"  # y
    "i"  # accumulate
    "i"  # reserved
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_rwkv_mm8_seq_args(
    *,
    x: bytes = b"",
    matrix: int = 0,
    y: bytes = b"",
    accumulate: int = 0,
    reserved: int = 0,
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> RwkvMm8SeqArgs:
    packed = _RWKV_MM8_SEQ_ARGS.pack(
        296,
        x,
        matrix,
        y,
        accumulate,
        reserved,
        workspace,
        workspace_bytes,
    )
    return RwkvMm8SeqArgs.from_buffer_copy(packed)


class RwkvGemmArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("a", Tensor),
        ("b", Tensor),
        ("c", Tensor),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_RWKV_GEMM_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # a
    "128s"  # b
    "128s"  # c
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_rwkv_gemm_args(
    *,
    a: bytes = b"",
    b: bytes = b"",
    c: bytes = b"",
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> RwkvGemmArgs:
    packed = _RWKV_GEMM_ARGS.pack(
        408,
        a,
        b,
        c,
        workspace,
        workspace_bytes,
    )
    return RwkvGemmArgs.from_buffer_copy(packed)


class RwkvAttSeqArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("x", Tensor),
        ("out", Tensor),
        ("z", Tensor),
        ("ln_weight", Tensor),
        ("ln_bias", Tensor),
        ("k_mix", Tensor),
        ("v_mix", Tensor),
        ("r_mix", Tensor),
        ("key", ctypes.POINTER(RwkvMatrix)),
        ("value", ctypes.POINTER(RwkvMatrix)),
        ("receptance", ctypes.POINTER(RwkvMatrix)),
        ("output", ctypes.POINTER(RwkvMatrix)),
        ("w", Tensor),
        ("u", Tensor),
        ("sx", Tensor),
        ("aa", Tensor),
        ("bb", Tensor),
        ("pp", Tensor),
        ("sx_out", Tensor),
        ("aa_out", Tensor),
        ("bb_out", Tensor),
        ("pp_out", Tensor),
        ("lengths", Tensor),
        ("slots", Tensor),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_RWKV_ATT_SEQ_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # x
    "128s"  # out
    "128s"  # z
    "128s"  # ln_weight
    "128s"  # ln_bias
    "128s"  # k_mix
    "128s"  # v_mix
    "128s"  # r_mix
    "Q"  # key
    "Q"  # value
    "Q"  # receptance
    "Q"  # output
    "128s"  # w
    "128s"  # u
    "128s"  # sx
    "128s"  # aa
    "128s"  # bb
    "128s"  # pp
    "128s"  # sx_out
    "128s"  # aa_out
    "128s"  # bb_out
    "128s"  # pp_out
    "128s"  # lengths
    "128s"  # slots
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_rwkv_att_seq_args(
    *,
    x: bytes = b"",
    out: bytes = b"",
    z: bytes = b"",
    ln_weight: bytes = b"",
    ln_bias: bytes = b"",
    k_mix: bytes = b"",
    v_mix: bytes = b"",
    r_mix: bytes = b"",
    key: int = 0,
    value: int = 0,
    receptance: int = 0,
    output: int = 0,
    w: bytes = b"",
    u: bytes = b"",
    sx: bytes = b"",
    aa: bytes = b"",
    bb: bytes = b"",
    pp: bytes = b"",
    sx_out: bytes = b"",
    aa_out: bytes = b"",
    bb_out: bytes = b"",
    pp_out: bytes = b"",
    lengths: bytes = b"",
    slots: bytes = b"",
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> RwkvAttSeqArgs:
    packed = _RWKV_ATT_SEQ_ARGS.pack(
        2616,
        x,
        out,
        z,
        ln_weight,
        ln_bias,
        k_mix,
        v_mix,
        r_mix,
        key,
        value,
        receptance,
        output,
        w,
        u,
        sx,
        aa,
        bb,
        pp,
        sx_out,
        aa_out,
        bb_out,
        pp_out,
        lengths,
        slots,
        workspace,
        workspace_bytes,
    )
    return RwkvAttSeqArgs.from_buffer_copy(packed)


class RwkvFfnSeqArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("x", Tensor),
        ("out", Tensor),
        ("z", Tensor),
        ("ln_weight", Tensor),
        ("ln_bias", Tensor),
        ("k_mix", Tensor),
        ("r_mix", Tensor),
        ("key", ctypes.POINTER(RwkvMatrix)),
        ("value", ctypes.POINTER(RwkvMatrix)),
        ("receptance", ctypes.POINTER(RwkvMatrix)),
        ("sx", Tensor),
        ("sx_out", Tensor),
        ("lengths", Tensor),
        ("slots", Tensor),
        ("has_scale", ctypes.c_int32),
        ("reserved", ctypes.c_int32),
        ("scale", ctypes.c_double),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_RWKV_FFN_SEQ_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # x
    "128s"  # out
    "128s"  # z
    "128s"  # ln_weight
    "128s"  # ln_bias
    "128s"  # k_mix
    "128s"  # r_mix
    "Q"  # key
    "Q"  # value
    "Q"  # receptance
    "128s"  # sx
    "128s"  # sx_out
    "128s"  # lengths
    "128s"  # slots
    "i"  # has_scale
    "i"  # reserved
    "d"  # scale
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_rwkv_ffn_seq_args(
    *,
    x: bytes = b"",
    out: bytes = b"",
    z: bytes = b"",
    ln_weight: bytes = b"",
    ln_bias: bytes = b"",
    k_mix: bytes = b"",
    r_mix: bytes = b"",
    key: int = 0,
    value: int = 0,
    receptance: int = 0,
    sx: bytes = b"",
    sx_out: bytes = b"",
    lengths: bytes = b"",
    slots: bytes = b"",
    has_scale: int = 0,
    reserved: int = 0,
    scale: float = 0.0,
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> RwkvFfnSeqArgs:
    packed = _RWKV_FFN_SEQ_ARGS.pack(
        1472,
        x,
        out,
        z,
        ln_weight,
        ln_bias,
        k_mix,
        r_mix,
        key,
        value,
        receptance,
        sx,
        sx_out,
        lengths,
        slots,
        has_scale,
        reserved,
        scale,
        workspace,
        workspace_bytes,
    )
    return RwkvFfnSeqArgs.from_buffer_copy(packed)


class RwkvHeadArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("x", Tensor),
        ("ln_weight", Tensor),
        ("ln_bias", Tensor),
        ("matrix", ctypes.POINTER(RwkvMatrix)),
        ("logits", Tensor),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_RWKV_HEAD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # x
    "128s"  # ln_weight
    "128s"  # ln_bias
    "Q"  # matrix
    "128s"  # logits
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_rwkv_head_args(
    *,
    x: bytes = b"",
    ln_weight: bytes = b"",
    ln_bias: bytes = b"",
    matrix: int = 0,
    logits: bytes = b"",
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> RwkvHeadArgs:
    packed = _RWKV_HEAD_ARGS.pack(
        544,
        x,
        ln_weight,
        ln_bias,
        matrix,
        logits,
        workspace,
        workspace_bytes,
    )
    return RwkvHeadArgs.from_buffer_copy(packed)


class RwkvAtt7SeqArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("x", Tensor),
        ("out", Tensor),
        ("v_first", Tensor),
        ("v_first_out", Tensor),
        ("ln_weight", Tensor),
        ("ln_bias", Tensor),
        ("x_r", Tensor),
        ("x_w", Tensor),
        ("x_k", Tensor),
        ("x_v", Tensor),
        ("x_a", Tensor),
        ("x_g", Tensor),
        ("receptance", ctypes.POINTER(RwkvMatrix)),
        ("key", ctypes.POINTER(RwkvMatrix)),
        ("value", ctypes.POINTER(RwkvMatrix)),
        ("output", ctypes.POINTER(RwkvMatrix)),
        ("w0", Tensor),
        ("w1", Tensor),
        ("w2", Tensor),
        ("a0", Tensor),
        ("a1", Tensor),
        ("a2", Tensor),
        ("v0", Tensor),
        ("v1", Tensor),
        ("v2", Tensor),
        ("g1", Tensor),
        ("g2", Tensor),
        ("k_k", Tensor),
        ("k_a", Tensor),
        ("r_k", Tensor),
        ("ln_x_weight", Tensor),
        ("ln_x_bias", Tensor),
        ("sx", Tensor),
        ("state", Tensor),
        ("sx_out", Tensor),
        ("state_out", Tensor),
        ("offsets", Tensor),
        ("lengths", Tensor),
        ("slots", Tensor),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_RWKV_ATT7_SEQ_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # x
    "128s"  # out
    "128s"  # v_first
    "128s"  # v_first_out
    "128s"  # ln_weight
    "128s"  # ln_bias
    "128s"  # x_r
    "128s"  # x_w
    "128s"  # x_k
    "128s"  # x_v
    "128s"  # x_a
    "128s"  # x_g
    "Q"  # receptance
    "Q"  # key
    "Q"  # value
    "Q"  # output
    "128s"  # w0
    "128s"  # w1
    "128s"  # w2
    "128s"  # a0
    "128s"  # a1
    "128s"  # a2
    "128s"  # v0
    "128s"  # v1
    "128s"  # v2
    "128s"  # g1
    "128s"  # g2
    "128s"  # k_k
    "128s"  # k_a
    "128s"  # r_k
    "128s"  # ln_x_weight
    "128s"  # ln_x_bias
    "128s"  # sx
    "128s"  # state
    "128s"  # sx_out
    "128s"  # state_out
    "128s"  # offsets
    "128s"  # lengths
    "128s"  # slots
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_rwkv_att7_seq_args(
    *,
    x: bytes = b"",
    out: bytes = b"",
    v_first: bytes = b"",
    v_first_out: bytes = b"",
    ln_weight: bytes = b"",
    ln_bias: bytes = b"",
    x_r: bytes = b"",
    x_w: bytes = b"",
    x_k: bytes = b"",
    x_v: bytes = b"",
    x_a: bytes = b"",
    x_g: bytes = b"",
    receptance: int = 0,
    key: int = 0,
    value: int = 0,
    output: int = 0,
    w0: bytes = b"",
    w1: bytes = b"",
    w2: bytes = b"",
    a0: bytes = b"",
    a1: bytes = b"",
    a2: bytes = b"",
    v0: bytes = b"",
    v1: bytes = b"",
    v2: bytes = b"",
    g1: bytes = b"",
    g2: bytes = b"",
    k_k: bytes = b"",
    k_a: bytes = b"",
    r_k: bytes = b"",
    ln_x_weight: bytes = b"",
    ln_x_bias: bytes = b"",
    sx: bytes = b"",
    state: bytes = b"",
    sx_out: bytes = b"",
    state_out: bytes = b"",
    offsets: bytes = b"",
    lengths: bytes = b"",
    slots: bytes = b"",
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> RwkvAtt7SeqArgs:
    packed = _RWKV_ATT7_SEQ_ARGS.pack(
        4536,
        x,
        out,
        v_first,
        v_first_out,
        ln_weight,
        ln_bias,
        x_r,
        x_w,
        x_k,
        x_v,
        x_a,
        x_g,
        receptance,
        key,
        value,
        output,
        w0,
        w1,
        w2,
        a0,
        a1,
        a2,
        v0,
        v1,
        v2,
        g1,
        g2,
        k_k,
        k_a,
        r_k,
        ln_x_weight,
        ln_x_bias,
        sx,
        state,
        sx_out,
        state_out,
        offsets,
        lengths,
        slots,
        workspace,
        workspace_bytes,
    )
    return RwkvAtt7SeqArgs.from_buffer_copy(packed)


class RwkvFfn7SeqArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("x", Tensor),
        ("out", Tensor),
        ("ln_weight", Tensor),
        ("ln_bias", Tensor),
        ("x_k", Tensor),
        ("key", ctypes.POINTER(RwkvMatrix)),
        ("value", ctypes.POINTER(RwkvMatrix)),
        ("sx", Tensor),
        ("sx_out", Tensor),
        ("offsets", Tensor),
        ("lengths", Tensor),
        ("slots", Tensor),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_RWKV_FFN7_SEQ_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # x
    "128s"  # out
    "128s"  # ln_weight
    "128s"  # ln_bias
    "128s"  # x_k
    "Q"  # key
    "Q"  # value
    "128s"  # sx
    "128s"  # sx_out
    "128s"  # offsets
    "128s"  # lengths
    "128s"  # slots
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_rwkv_ffn7_seq_args(
    *,
    x: bytes = b"",
    out: bytes = b"",
    ln_weight: bytes = b"",
    ln_bias: bytes = b"",
    x_k: bytes = b"",
    key: int = 0,
    value: int = 0,
    sx: bytes = b"",
    sx_out: bytes = b"",
    offsets: bytes = b"",
    lengths: bytes = b"",
    slots: bytes = b"",
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> RwkvFfn7SeqArgs:
    packed = _RWKV_FFN7_SEQ_ARGS.pack(
        1320,
        x,
        out,
        ln_weight,
        ln_bias,
        x_k,
        key,
        value,
        sx,
        sx_out,
        offsets,
        lengths,
        slots,
        workspace,
        workspace_bytes,
    )
    return RwkvFfn7SeqArgs.from_buffer_copy(packed)


class SoftmaxDesc(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("dtype", ctypes.c_int32),
        ("causal", ctypes.c_int32),
    )


_SOFTMAX_DESC = struct.Struct(
    "="
    "Q"  # struct_size
    "i"  # dtype
    "i"  # causal
)


def pack_softmax_desc(
    *,
    dtype: int = 0,
    causal: int = 0,
) -> SoftmaxDesc:
    packed = _SOFTMAX_DESC.pack(
        16,
        dtype,
        causal,
    )
    return SoftmaxDesc.from_buffer_copy(packed)


class SoftmaxForwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("x", Tensor),
        ("probabilities", Tensor),
        ("out", Tensor),
        ("dropout_mask", Tensor),
        ("mask", Tensor),
        ("bias", Tensor),
        ("offsets_q", Tensor),
        ("offsets_k", Tensor),
        ("heads", ctypes.c_int32),
        ("has_scale", ctypes.c_int32),
        ("scale", ctypes.c_double),
        ("dropout_p", ctypes.c_double),
        ("rng", Rng),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_SOFTMAX_FORWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # x
    "128s"  # probabilities
    "128s"  # out
    "128s"  # dropout_mask
    "128s"  # mask
    "128s"  # bias
    "128s"  # offsets_q
    "128s"  # offsets_k
    "i"  # heads
    "i"  # has_scale
    "d"  # scale
    "d"  # dropout_p
    "32s"  # rng
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_softmax_forward_args(
    *,
    x: bytes = b"",
    probabilities: bytes = b"",
    out: bytes = b"",
    dropout_mask: bytes = b"",
    mask: bytes = b"",
    bias: bytes = b"",
    offsets_q: bytes = b"",
    offsets_k: bytes = b"",
    heads: int = 0,
    has_scale: int = 0,
    scale: float = 0.0,
    dropout_p: float = 0.0,
    rng: bytes = b"",
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> SoftmaxForwardArgs:
    packed = _SOFTMAX_FORWARD_ARGS.pack(
        1104,
        x,
        probabilities,
        out,
        dropout_mask,
        mask,
        bias,
        offsets_q,
        offsets_k,
        heads,
        has_scale,
        scale,
        dropout_p,
        rng,
        workspace,
        workspace_bytes,
    )
    return SoftmaxForwardArgs.from_buffer_copy(packed)


class SoftmaxBackwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("probabilities", Tensor),
        ("dout", Tensor),
        ("dx", Tensor),
        ("dropout_mask", Tensor),
        ("offsets_q", Tensor),
        ("offsets_k", Tensor),
        ("heads", ctypes.c_int32),
        ("has_scale", ctypes.c_int32),
        ("scale", ctypes.c_double),
        ("dropout_p", ctypes.c_double),
        ("rng", Rng),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_SOFTMAX_BACKWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # probabilities
    "128s"  # dout
    "128s"  # dx
    "128s"  # dropout_mask
    "128s"  # offsets_q
    "128s"  # offsets_k
    "i"  # heads
    "i"  # has_scale
    "d"  # scale
    "d"  # dropout_p
    "32s"  # rng
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_softmax_backward_args(
    *,
    probabilities: bytes = b"",
    dout: bytes = b"",
    dx: bytes = b"",
    dropout_mask: bytes = b"",
    offsets_q: bytes = b"",
    offsets_k: bytes = b"",
    heads: int = 0,
    has_scale: int = 0,
    scale: float = 0.0,
    dropout_p: float = 0.0,
    rng: bytes = b"",
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> SoftmaxBackwardArgs:
    packed = _SOFTMAX_BACKWARD_ARGS.pack(
        848,
        probabilities,
        dout,
        dx,
        dropout_mask,
        offsets_q,
        offsets_k,
        heads,
        has_scale,
        scale,
        dropout_p,
        rng,
        workspace,
        workspace_bytes,
    )
    return SoftmaxBackwardArgs.from_buffer_copy(packed)


class StagedDesc(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("dtype", ctypes.c_int32),
        ("head_dim", ctypes.c_int32),
    )


_STAGED_DESC = struct.Struct(
    "="
    "Q"  # struct_size
    "i"  # dtype
    "i"  # head_dim
)


def pack_staged_desc(
    *,
    dtype: int = 0,
    head_dim: int = 0,
) -> StagedDesc:
    packed = _STAGED_DESC.pack(
        16,
        dtype,
        head_dim,
    )
    return StagedDesc.from_buffer_copy(packed)


class StagedScoresForwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("q", Tensor),
        ("k", Tensor),
        ("scores", Tensor),
        ("offsets_q", Tensor),
        ("offsets_k", Tensor),
        ("has_scale", ctypes.c_int32),
        ("reserved", ctypes.c_int32),
        ("scale", ctypes.c_double),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_STAGED_SCORES_FORWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # q
    "128s"  # k
    "128s"  # scores
    "128s"  # offsets_q
    "128s"  # offsets_k
    "i"  # has_scale
    "i"  # reserved
    "d"  # scale
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_staged_scores_forward_args(
    *,
    q: bytes = b"",
    k: bytes = b"",
    scores: bytes = b"",
    offsets_q: bytes = b"",
    offsets_k: bytes = b"",
    has_scale: int = 0,
    reserved: int = 0,
    scale: float = 0.0,
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> StagedScoresForwardArgs:
    packed = _STAGED_SCORES_FORWARD_ARGS.pack(
        680,
        q,
        k,
        scores,
        offsets_q,
        offsets_k,
        has_scale,
        reserved,
        scale,
        workspace,
        workspace_bytes,
    )
    return StagedScoresForwardArgs.from_buffer_copy(packed)


class StagedScoresBackwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("q", Tensor),
        ("k", Tensor),
        ("dscores", Tensor),
        ("dq", Tensor),
        ("dk", Tensor),
        ("offsets_q", Tensor),
        ("offsets_k", Tensor),
        ("has_scale", ctypes.c_int32),
        ("reserved", ctypes.c_int32),
        ("scale", ctypes.c_double),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_STAGED_SCORES_BACKWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # q
    "128s"  # k
    "128s"  # dscores
    "128s"  # dq
    "128s"  # dk
    "128s"  # offsets_q
    "128s"  # offsets_k
    "i"  # has_scale
    "i"  # reserved
    "d"  # scale
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_staged_scores_backward_args(
    *,
    q: bytes = b"",
    k: bytes = b"",
    dscores: bytes = b"",
    dq: bytes = b"",
    dk: bytes = b"",
    offsets_q: bytes = b"",
    offsets_k: bytes = b"",
    has_scale: int = 0,
    reserved: int = 0,
    scale: float = 0.0,
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> StagedScoresBackwardArgs:
    packed = _STAGED_SCORES_BACKWARD_ARGS.pack(
        936,
        q,
        k,
        dscores,
        dq,
        dk,
        offsets_q,
        offsets_k,
        has_scale,
        reserved,
        scale,
        workspace,
        workspace_bytes,
    )
    return StagedScoresBackwardArgs.from_buffer_copy(packed)


class StagedValuesForwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("probabilities", Tensor),
        ("v", Tensor),
        ("out", Tensor),
        ("offsets_q", Tensor),
        ("offsets_k", Tensor),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_STAGED_VALUES_FORWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # probabilities
    "128s"  # v
    "128s"  # out
    "128s"  # offsets_q
    "128s"  # offsets_k
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_staged_values_forward_args(
    *,
    probabilities: bytes = b"",
    v: bytes = b"",
    out: bytes = b"",
    offsets_q: bytes = b"",
    offsets_k: bytes = b"",
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> StagedValuesForwardArgs:
    packed = _STAGED_VALUES_FORWARD_ARGS.pack(
        664,
        probabilities,
        v,
        out,
        offsets_q,
        offsets_k,
        workspace,
        workspace_bytes,
    )
    return StagedValuesForwardArgs.from_buffer_copy(packed)


class StagedValuesBackwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("probabilities", Tensor),
        ("v", Tensor),
        ("dout", Tensor),
        ("dprobabilities", Tensor),
        ("dv", Tensor),
        ("offsets_q", Tensor),
        ("offsets_k", Tensor),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_STAGED_VALUES_BACKWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # probabilities
    "128s"  # v
    "128s"  # dout
    "128s"  # dprobabilities
    "128s"  # dv
    "128s"  # offsets_q
    "128s"  # offsets_k
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_staged_values_backward_args(
    *,
    probabilities: bytes = b"",
    v: bytes = b"",
    dout: bytes = b"",
    dprobabilities: bytes = b"",
    dv: bytes = b"",
    offsets_q: bytes = b"",
    offsets_k: bytes = b"",
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> StagedValuesBackwardArgs:
    packed = _STAGED_VALUES_BACKWARD_ARGS.pack(
        920,
        probabilities,
        v,
        dout,
        dprobabilities,
        dv,
        offsets_q,
        offsets_k,
        workspace,
        workspace_bytes,
    )
    return StagedValuesBackwardArgs.from_buffer_copy(packed)


class TransducerDesc(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("dtype", ctypes.c_int32),
        ("activation", ctypes.c_int32),
        ("log_probabilities", ctypes.c_int32),
        ("reserved", ctypes.c_int32),
    )


_TRANSDUCER_DESC = struct.Struct(
    "="
    "Q"  # struct_size
    "i"  # dtype
    "i"  # activation
    "i"  # log_probabilities
    "i"  # reserved
)


def pack_transducer_desc(
    *,
    dtype: int = 0,
    activation: int = 0,
    log_probabilities: int = 0,
    reserved: int = 0,
) -> TransducerDesc:
    packed = _TRANSDUCER_DESC.pack(
        24,
        dtype,
        activation,
        log_probabilities,
        reserved,
    )
    return TransducerDesc.from_buffer_copy(packed)


class TransducerJointForwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("f", Tensor),
        ("g", Tensor),
        ("f_lengths", Tensor),
        ("g_lengths", Tensor),
        ("out", Tensor),
        ("mask", Tensor),
        ("max_nodes", ctypes.c_int64),
        ("fill", ctypes.c_double),
        ("dropout_p", ctypes.c_double),
        ("rng", Rng),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_TRANSDUCER_JOINT_FORWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # f
    "128s"  # g
    "128s"  # f_lengths
    "128s"  # g_lengths
    "128s"  # out
    "128s"  # mask
    "q"  # max_nodes
    "d"  # fill
    "d"  # dropout_p
    "32s"  # rng
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_transducer_joint_forward_args(
    *,
    f: bytes = b"",
    g: bytes = b"",
    f_lengths: bytes = b"",
    g_lengths: bytes = b"",
    out: bytes = b"",
    mask: bytes = b"",
    max_nodes: int = 0,
    fill: float = 0.0,
    dropout_p: float = 0.0,
    rng: bytes = b"",
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> TransducerJointForwardArgs:
    packed = _TRANSDUCER_JOINT_FORWARD_ARGS.pack(
        848,
        f,
        g,
        f_lengths,
        g_lengths,
        out,
        mask,
        max_nodes,
        fill,
        dropout_p,
        rng,
        workspace,
        workspace_bytes,
    )
    return TransducerJointForwardArgs.from_buffer_copy(packed)


class TransducerJointBackwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("f", Tensor),
        ("g", Tensor),
        ("f_lengths", Tensor),
        ("g_lengths", Tensor),
        ("dout", Tensor),
        ("mask", Tensor),
        ("df", Tensor),
        ("dg", Tensor),
        ("max_nodes", ctypes.c_int64),
        ("dropout_p", ctypes.c_double),
        ("rng", Rng),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_TRANSDUCER_JOINT_BACKWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # f
    "128s"  # g
    "128s"  # f_lengths
    "128s"  # g_lengths
    "128s"  # dout
    "128s"  # mask
    "128s"  # df
    "128s"  # dg
    "q"  # max_nodes
    "d"  # dropout_p
    "32s"  # rng
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_transducer_joint_backward_args(
    *,
    f: bytes = b"",
    g: bytes = b"",
    f_lengths: bytes = b"",
    g_lengths: bytes = b"",
    dout: bytes = b"",
    mask: bytes = b"",
    df: bytes = b"",
    dg: bytes = b"",
    max_nodes: int = 0,
    dropout_p: float = 0.0,
    rng: bytes = b"",
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> TransducerJointBackwardArgs:
    packed = _TRANSDUCER_JOINT_BACKWARD_ARGS.pack(
        1096,
        f,
        g,
        f_lengths,
        g_lengths,
        dout,
        mask,
        df,
        dg,
        max_nodes,
        dropout_p,
        rng,
        workspace,
        workspace_bytes,
    )
    return TransducerJointBackwardArgs.from_buffer_copy(packed)


class TransducerLossForwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("logits", Tensor),
        ("labels", Tensor),
        ("frame_lengths", Tensor),
        ("label_lengths", Tensor),
        ("costs", Tensor),
        ("blank", ctypes.c_int64),
        ("max_nodes", ctypes.c_int64),
        ("saved", ctypes.c_void_p),
        ("saved_bytes", ctypes.c_uint64),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_TRANSDUCER_LOSS_FORWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # logits
    "128s"  # labels
    "128s"  # frame_lengths
    "128s"  # label_lengths
    "128s"  # costs
    "q"  # blank
    "q"  # max_nodes
    "Q"  # saved
    "Q"  # saved_bytes
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_transducer_loss_forward_args(
    *,
    logits: bytes = b"",
    labels: bytes = b"",
    frame_lengths: bytes = b"",
    label_lengths: bytes = b"",
    costs: bytes = b"",
    blank: int = 0,
    max_nodes: int = 0,
    saved: int = 0,
    saved_bytes: int = 0,
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> TransducerLossForwardArgs:
    packed = _TRANSDUCER_LOSS_FORWARD_ARGS.pack(
        696,
        logits,
        labels,
        frame_lengths,
        label_lengths,
        costs,
        blank,
        max_nodes,
        saved,
        saved_bytes,
        workspace,
        workspace_bytes,
    )
    return TransducerLossForwardArgs.from_buffer_copy(packed)


class TransducerLossBackwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("forward", ctypes.POINTER(TransducerLossForwardArgs)),
        ("dcosts", Tensor),
        ("dlogits", Tensor),
        ("fastemit", ctypes.c_double),
        ("clamp", ctypes.c_double),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_TRANSDUCER_LOSS_BACKWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "Q"  # forward
    "128s"  # dcosts
    "128s"  # dlogits
    "d"  # fastemit
    "d"  # clamp
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_transducer_loss_backward_args(
    *,
    forward: int = 0,
    dcosts: bytes = b"",
    dlogits: bytes = b"",
    fastemit: float = 0.0,
    clamp: float = 0.0,
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> TransducerLossBackwardArgs:
    packed = _TRANSDUCER_LOSS_BACKWARD_ARGS.pack(
        304,
        forward,
        dcosts,
        dlogits,
        fastemit,
        clamp,
        workspace,
        workspace_bytes,
    )
    return TransducerLossBackwardArgs.from_buffer_copy(packed)


class TransducerJointLossForwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("f", Tensor),
        ("g", Tensor),
        ("weight", Tensor),
        ("bias", Tensor),
        ("labels", Tensor),
        ("frame_lengths", Tensor),
        ("label_lengths", Tensor),
        ("costs", Tensor),
        ("blank", ctypes.c_int64),
        ("max_nodes", ctypes.c_int64),
        ("dropout_p", ctypes.c_double),
        ("rng", Rng),
        ("saved", ctypes.c_void_p),
        ("saved_bytes", ctypes.c_uint64),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_TRANSDUCER_JOINT_LOSS_FORWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # f
    "128s"  # g
    "128s"  # weight
    "128s"  # bias
    "128s"  # labels
    "128s"  # frame_lengths
    "128s"  # label_lengths
    "128s"  # costs
    "q"  # blank
    "q"  # max_nodes
    "d"  # dropout_p
    "32s"  # rng
    "Q"  # saved
    "Q"  # saved_bytes
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_transducer_joint_loss_forward_args(
    *,
    f: bytes = b"",
    g: bytes = b"",
    weight: bytes = b"",
    bias: bytes = b"",
    labels: bytes = b"",
    frame_lengths: bytes = b"",
    label_lengths: bytes = b"",
    costs: bytes = b"",
    blank: int = 0,
    max_nodes: int = 0,
    dropout_p: float = 0.0,
    rng: bytes = b"",
    saved: int = 0,
    saved_bytes: int = 0,
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> TransducerJointLossForwardArgs:
    packed = _TRANSDUCER_JOINT_LOSS_FORWARD_ARGS.pack(
        1120,
        f,
        g,
        weight,
        bias,
        labels,
        frame_lengths,
        label_lengths,
        costs,
        blank,
        max_nodes,
        dropout_p,
        rng,
        saved,
        saved_bytes,
        workspace,
        workspace_bytes,
    )
    return TransducerJointLossForwardArgs.from_buffer_copy(packed)


class TransducerJointLossBackwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("forward", ctypes.POINTER(TransducerJointLossForwardArgs)),
        ("dcosts", Tensor),
        ("df", Tensor),
        ("dg", Tensor),
        ("dweight", Tensor),
        ("dbias", Tensor),
        ("fastemit", ctypes.c_double),
        ("clamp", ctypes.c_double),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
        ("deterministic", ctypes.c_int32),
        ("reserved", ctypes.c_int32),
    )


_TRANSDUCER_JOINT_LOSS_BACKWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "Q"  # forward
    "128s"  # dcosts
    "128s"  # df
    "128s"  # dg
    "128s"  # dweight
    "128s"  # dbias
    "d"  # fastemit
    "d"  # clamp
    "Q"  # workspace
    "Q"  # workspace_bytes
    "i"  # deterministic
    "i"  # reserved
)


def pack_transducer_joint_loss_backward_args(
    *,
    forward: int = 0,
    dcosts: bytes = b"",
    df: bytes = b"",
    dg: bytes = b"",
    dweight: bytes = b"",
    dbias: bytes = b"",
    fastemit: float = 0.0,
    clamp: float = 0.0,
    workspace: int = 0,
    workspace_bytes: int = 0,
    deterministic: int = 0,
    reserved: int = 0,
) -> TransducerJointLossBackwardArgs:
    packed = _TRANSDUCER_JOINT_LOSS_BACKWARD_ARGS.pack(
        696,
        forward,
        dcosts,
        df,
        dg,
        dweight,
        dbias,
        fastemit,
        clamp,
        workspace,
        workspace_bytes,
        deterministic,
        reserved,
    )
    return TransducerJointLossBackwardArgs.from_buffer_copy(packed)


class TransducerTdtLossForwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("logits", Tensor),
        ("labels", Tensor),
        ("frame_lengths", Tensor),
        ("label_lengths", Tensor),
        ("costs", Tensor),
        ("blank", ctypes.c_int64),
        ("max_nodes", ctypes.c_int64),
        ("durations", ctypes.c_int32 * 16),
        ("durations_count", ctypes.c_int64),
        ("sigma", ctypes.c_double),
        ("saved", ctypes.c_void_p),
        ("saved_bytes", ctypes.c_uint64),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_TRANSDUCER_TDT_LOSS_FORWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # logits
    "128s"  # labels
    "128s"  # frame_lengths
    "128s"  # label_lengths
    "128s"  # costs
    "q"  # blank
    "q"  # max_nodes
    "64s"  # durations
    "q"  # durations_count
    "d"  # sigma
    "Q"  # saved
    "Q"  # saved_bytes
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_transducer_tdt_loss_forward_args(
    *,
    logits: bytes = b"",
    labels: bytes = b"",
    frame_lengths: bytes = b"",
    label_lengths: bytes = b"",
    costs: bytes = b"",
    blank: int = 0,
    max_nodes: int = 0,
    durations: bytes = b"",
    durations_count: int = 0,
    sigma: float = 0.0,
    saved: int = 0,
    saved_bytes: int = 0,
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> TransducerTdtLossForwardArgs:
    packed = _TRANSDUCER_TDT_LOSS_FORWARD_ARGS.pack(
        776,
        logits,
        labels,
        frame_lengths,
        label_lengths,
        costs,
        blank,
        max_nodes,
        durations,
        durations_count,
        sigma,
        saved,
        saved_bytes,
        workspace,
        workspace_bytes,
    )
    return TransducerTdtLossForwardArgs.from_buffer_copy(packed)


class TransducerTdtLossBackwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("forward", ctypes.POINTER(TransducerTdtLossForwardArgs)),
        ("dcosts", Tensor),
        ("dlogits", Tensor),
        ("fastemit", ctypes.c_double),
        ("clamp", ctypes.c_double),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_TRANSDUCER_TDT_LOSS_BACKWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "Q"  # forward
    "128s"  # dcosts
    "128s"  # dlogits
    "d"  # fastemit
    "d"  # clamp
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_transducer_tdt_loss_backward_args(
    *,
    forward: int = 0,
    dcosts: bytes = b"",
    dlogits: bytes = b"",
    fastemit: float = 0.0,
    clamp: float = 0.0,
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> TransducerTdtLossBackwardArgs:
    packed = _TRANSDUCER_TDT_LOSS_BACKWARD_ARGS.pack(
        304,
        forward,
        dcosts,
        dlogits,
        fastemit,
        clamp,
        workspace,
        workspace_bytes,
    )
    return TransducerTdtLossBackwardArgs.from_buffer_copy(packed)


class TransducerTdtJointLossForwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("f", Tensor),
        ("g", Tensor),
        ("weight", Tensor),
        ("bias", Tensor),
        ("labels", Tensor),
        ("frame_lengths", Tensor),
        ("label_lengths", Tensor),
        ("costs", Tensor),
        ("blank", ctypes.c_int64),
        ("max_nodes", ctypes.c_int64),
        ("dropout_p", ctypes.c_double),
        ("rng", Rng),
        ("durations", ctypes.c_int32 * 16),
        ("durations_count", ctypes.c_int64),
        ("sigma", ctypes.c_double),
        ("saved", ctypes.c_void_p),
        ("saved_bytes", ctypes.c_uint64),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_TRANSDUCER_TDT_JOINT_LOSS_FORWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "128s"  # f
    "128s"  # g
    "128s"  # weight
    "128s"  # bias
    "128s"  # labels
    "128s"  # frame_lengths
    "128s"  # label_lengths
    "128s"  # costs
    "q"  # blank
    "q"  # max_nodes
    "d"  # dropout_p
    "32s"  # rng
    "64s"  # durations
    "q"  # durations_count
    "d"  # sigma
    "Q"  # saved
    "Q"  # saved_bytes
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_transducer_tdt_joint_loss_forward_args(
    *,
    f: bytes = b"",
    g: bytes = b"",
    weight: bytes = b"",
    bias: bytes = b"",
    labels: bytes = b"",
    frame_lengths: bytes = b"",
    label_lengths: bytes = b"",
    costs: bytes = b"",
    blank: int = 0,
    max_nodes: int = 0,
    dropout_p: float = 0.0,
    rng: bytes = b"",
    durations: bytes = b"",
    durations_count: int = 0,
    sigma: float = 0.0,
    saved: int = 0,
    saved_bytes: int = 0,
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> TransducerTdtJointLossForwardArgs:
    packed = _TRANSDUCER_TDT_JOINT_LOSS_FORWARD_ARGS.pack(
        1200,
        f,
        g,
        weight,
        bias,
        labels,
        frame_lengths,
        label_lengths,
        costs,
        blank,
        max_nodes,
        dropout_p,
        rng,
        durations,
        durations_count,
        sigma,
        saved,
        saved_bytes,
        workspace,
        workspace_bytes,
    )
    return TransducerTdtJointLossForwardArgs.from_buffer_copy(packed)


class TransducerTdtJointLossBackwardArgs(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_uint64),
        ("forward", ctypes.POINTER(TransducerTdtJointLossForwardArgs)),
        ("dcosts", Tensor),
        ("df", Tensor),
        ("dg", Tensor),
        ("dweight", Tensor),
        ("dbias", Tensor),
        ("fastemit", ctypes.c_double),
        ("clamp", ctypes.c_double),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_uint64),
    )


_TRANSDUCER_TDT_JOINT_LOSS_BACKWARD_ARGS = struct.Struct(
    "="
    "Q"  # struct_size
    "Q"  # forward
    "128s"  # dcosts
    "128s"  # df
    "128s"  # dg
    "128s"  # dweight
    "128s"  # dbias
    "d"  # fastemit
    "d"  # clamp
    "Q"  # workspace
    "Q"  # workspace_bytes
)


def pack_transducer_tdt_joint_loss_backward_args(
    *,
    forward: int = 0,
    dcosts: bytes = b"",
    df: bytes = b"",
    dg: bytes = b"",
    dweight: bytes = b"",
    dbias: bytes = b"",
    fastemit: float = 0.0,
    clamp: float = 0.0,
    workspace: int = 0,
    workspace_bytes: int = 0,
) -> TransducerTdtJointLossBackwardArgs:
    packed = _TRANSDUCER_TDT_JOINT_LOSS_BACKWARD_ARGS.pack(
        688,
        forward,
        dcosts,
        df,
        dg,
        dweight,
        dbias,
        fastemit,
        clamp,
        workspace,
        workspace_bytes,
    )
    return TransducerTdtJointLossBackwardArgs.from_buffer_copy(packed)


RwkvMm8OneArgs = RwkvMm8SeqArgs
pack_rwkv_mm8_one_args = pack_rwkv_mm8_seq_args
RwkvAttOneArgs = RwkvAttSeqArgs
pack_rwkv_att_one_args = pack_rwkv_att_seq_args
RwkvFfnOneArgs = RwkvFfnSeqArgs
pack_rwkv_ffn_one_args = pack_rwkv_ffn_seq_args
RwkvAtt7OneArgs = RwkvAtt7SeqArgs
pack_rwkv_att7_one_args = pack_rwkv_att7_seq_args
RwkvFfn7OneArgs = RwkvFfn7SeqArgs
pack_rwkv_ffn7_one_args = pack_rwkv_ffn7_seq_args

PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "fastattn_version": (
        ctypes.c_int32,  # the result
    ),
    "fastattn_status_name": (
        ctypes.c_char_p,  # the result
        ctypes.c_int32,  # status
    ),
    "fastattn_last_error": (
        ctypes.c_char_p,  # the result
    ),
    "fastattn_dtype_size": (
        ctypes.c_int32,  # the result
        ctypes.c_int32,  # dtype
    ),
    "fastattn_tensor_contiguous": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # data
        ctypes.c_int32,  # dtype
        ctypes.c_int32,  # device_kind
        ctypes.c_int32,  # device_ordinal
        ctypes.c_int32,  # rank
        ctypes.POINTER(ctypes.c_int64),  # shape
        ctypes.POINTER(Tensor),  # tensor
    ),
    "fastattn_tensor_from_dlpack": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # dl_tensor
        ctypes.POINTER(Tensor),  # tensor
    ),
    "fastattn_cuda_device_count": (
        ctypes.c_int32,  # the result
        ctypes.POINTER(ctypes.c_int32),  # count
    ),
    "fastattn_context_create": (
        ctypes.c_int32,  # the result
        ctypes.POINTER(ContextDesc),  # desc
        ctypes.POINTER(ctypes.c_void_p),  # context
    ),
    "fastattn_context_destroy": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # context
    ),
    "fastattn_context_device": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # context
        ctypes.POINTER(ctypes.c_int32),  # device_kind
        ctypes.POINTER(ctypes.c_int32),  # device_ordinal
    ),
    "fastattn_context_device_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # context
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_context_backend": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # context
        ctypes.POINTER(ctypes.c_int32),  # backend
    ),
    "fastattn_stream_create": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # context
        ctypes.POINTER(ctypes.c_void_p),  # stream
    ),
    "fastattn_stream_wrap": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # context
        ctypes.c_void_p,  # native
        ctypes.POINTER(ctypes.c_void_p),  # stream
    ),
    "fastattn_stream_destroy": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # stream
    ),
    "fastattn_stream_native": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # stream
        ctypes.POINTER(ctypes.c_void_p),  # native
    ),
    "fastattn_stream_synchronize": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # stream
    ),
    "fastattn_stream_check": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # stream
    ),
    "fastattn_plan_destroy": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
    ),
    "fastattn_stream_begin_capture": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # stream
    ),
    "fastattn_stream_end_capture": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # stream
        ctypes.POINTER(ctypes.c_void_p),  # graph
    ),
    "fastattn_graph_launch": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # graph
    ),
    "fastattn_graph_destroy": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # graph
    ),
    "fastattn_allocate": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # context
        ctypes.c_uint64,  # bytes
        ctypes.POINTER(ctypes.c_void_p),  # data
    ),
    "fastattn_free": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # context
        ctypes.c_void_p,  # data
    ),
    "fastattn_copy": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # stream
        ctypes.POINTER(Tensor),  # destination
        ctypes.POINTER(Tensor),  # source
    ),
    "fastattn_upload": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # stream
        ctypes.POINTER(Tensor),  # source
        ctypes.c_int32,  # dtype
        ctypes.POINTER(Tensor),  # tensor
    ),
    "fastattn_attention_plan_create": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # context
        ctypes.POINTER(AttentionDesc),  # desc
        ctypes.POINTER(ctypes.c_void_p),  # plan
    ),
    "fastattn_attention_forward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(AttentionForwardArgs),  # args
    ),
    "fastattn_attention_forward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(AttentionForwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_attention_forward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(AttentionForwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_attention_backward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(AttentionBackwardArgs),  # args
    ),
    "fastattn_attention_backward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(AttentionBackwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_attention_backward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(AttentionBackwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_attention_merge": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(AttentionMergeArgs),  # args
    ),
    "fastattn_attention_merge_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(AttentionMergeArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_attention_merge_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(AttentionMergeArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_attention_merge_backward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(AttentionMergeBackwardArgs),  # args
    ),
    "fastattn_attention_merge_backward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(AttentionMergeBackwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_attention_merge_backward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(AttentionMergeBackwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_attention_paged": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(AttentionPagedArgs),  # args
    ),
    "fastattn_attention_paged_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(AttentionPagedArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_attention_paged_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(AttentionPagedArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_attention_cache_append": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(AttentionCacheAppendArgs),  # args
    ),
    "fastattn_attention_cache_append_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(AttentionCacheAppendArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_attention_cache_append_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(AttentionCacheAppendArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_attention_rotary": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(AttentionRotaryArgs),  # args
    ),
    "fastattn_attention_rotary_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(AttentionRotaryArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_attention_rotary_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(AttentionRotaryArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_attention_dropout_mask": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(AttentionDropoutMaskArgs),  # args
    ),
    "fastattn_blocksparse_pattern_local": (
        ctypes.c_int32,  # the result
        ctypes.POINTER(BlocksparsePatternLocalArgs),  # args
    ),
    "fastattn_blocksparse_pattern_strided": (
        ctypes.c_int32,  # the result
        ctypes.POINTER(BlocksparsePatternStridedArgs),  # args
    ),
    "fastattn_blocksparse_pattern_fixed": (
        ctypes.c_int32,  # the result
        ctypes.POINTER(BlocksparsePatternFixedArgs),  # args
    ),
    "fastattn_blocksparse_pattern_longformer": (
        ctypes.c_int32,  # the result
        ctypes.POINTER(BlocksparsePatternLongformerArgs),  # args
    ),
    "fastattn_blocksparse_pattern_bigbird": (
        ctypes.c_int32,  # the result
        ctypes.POINTER(BlocksparsePatternBigbirdArgs),  # args
    ),
    "fastattn_blocksparse_plan_create": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # context
        ctypes.POINTER(BlocksparseDesc),  # desc
        ctypes.POINTER(ctypes.c_void_p),  # plan
    ),
    "fastattn_blocksparse_plan_blocks": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(ctypes.c_int64),  # blocks
    ),
    "fastattn_blocksparse_plan_coordinates": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(Tensor),  # coordinates
    ),
    "fastattn_blocksparse_nt": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(BlocksparseNtArgs),  # args
    ),
    "fastattn_blocksparse_nt_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(BlocksparseNtArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_blocksparse_nt_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(BlocksparseNtArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_blocksparse_nn": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(BlocksparseNnArgs),  # args
    ),
    "fastattn_blocksparse_nn_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(BlocksparseNnArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_blocksparse_nn_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(BlocksparseNnArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_blocksparse_tn": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(BlocksparseTnArgs),  # args
    ),
    "fastattn_blocksparse_tn_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(BlocksparseTnArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_blocksparse_tn_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(BlocksparseTnArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_blocksparse_softmax_forward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(BlocksparseSoftmaxForwardArgs),  # args
    ),
    "fastattn_blocksparse_softmax_forward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(BlocksparseSoftmaxForwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_blocksparse_softmax_forward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(BlocksparseSoftmaxForwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_blocksparse_softmax_backward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(BlocksparseSoftmaxBackwardArgs),  # args
    ),
    "fastattn_blocksparse_softmax_backward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(BlocksparseSoftmaxBackwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_blocksparse_softmax_backward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(BlocksparseSoftmaxBackwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_blocksparse_prefix_mask": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(BlocksparsePrefixMaskArgs),  # args
    ),
    "fastattn_blocksparse_prefix_mask_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(BlocksparsePrefixMaskArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_blocksparse_prefix_mask_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(BlocksparsePrefixMaskArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_blocksparse_attention_forward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(BlocksparseAttentionForwardArgs),  # args
    ),
    "fastattn_blocksparse_attention_forward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(BlocksparseAttentionForwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_blocksparse_attention_forward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(BlocksparseAttentionForwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_blocksparse_attention_backward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(BlocksparseAttentionBackwardArgs),  # args
    ),
    "fastattn_blocksparse_attention_backward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(BlocksparseAttentionBackwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_blocksparse_attention_backward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(BlocksparseAttentionBackwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_recurrence_plan_create": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # context
        ctypes.POINTER(RecurrenceDesc),  # desc
        ctypes.POINTER(ctypes.c_void_p),  # plan
    ),
    "fastattn_recurrence_delta_rule_forward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(RecurrenceDeltaRuleForwardArgs),  # args
    ),
    "fastattn_recurrence_delta_rule_forward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RecurrenceDeltaRuleForwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_recurrence_delta_rule_forward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RecurrenceDeltaRuleForwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_recurrence_delta_rule_backward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(RecurrenceDeltaRuleBackwardArgs),  # args
    ),
    "fastattn_recurrence_delta_rule_backward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RecurrenceDeltaRuleBackwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_recurrence_delta_rule_backward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RecurrenceDeltaRuleBackwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_recurrence_short_conv_forward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(RecurrenceShortConvForwardArgs),  # args
    ),
    "fastattn_recurrence_short_conv_forward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RecurrenceShortConvForwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_recurrence_short_conv_forward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RecurrenceShortConvForwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_recurrence_short_conv_backward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(RecurrenceShortConvBackwardArgs),  # args
    ),
    "fastattn_recurrence_short_conv_backward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RecurrenceShortConvBackwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_recurrence_short_conv_backward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RecurrenceShortConvBackwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_rwkv_plan_create": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # context
        ctypes.POINTER(RwkvDesc),  # desc
        ctypes.POINTER(ctypes.c_void_p),  # plan
    ),
    "fastattn_rwkv_wkv4_forward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(RwkvWkv4ForwardArgs),  # args
    ),
    "fastattn_rwkv_wkv4_forward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvWkv4ForwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_rwkv_wkv4_forward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvWkv4ForwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_rwkv_wkv4_backward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(RwkvWkv4BackwardArgs),  # args
    ),
    "fastattn_rwkv_wkv4_backward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvWkv4BackwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_rwkv_wkv4_backward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvWkv4BackwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_rwkv_wkv6_forward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(RwkvWkv6ForwardArgs),  # args
    ),
    "fastattn_rwkv_wkv6_forward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvWkv6ForwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_rwkv_wkv6_forward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvWkv6ForwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_rwkv_wkv6_backward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(RwkvWkv6BackwardArgs),  # args
    ),
    "fastattn_rwkv_wkv6_backward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvWkv6BackwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_rwkv_wkv6_backward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvWkv6BackwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_rwkv_wkv7_forward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(RwkvWkv7ForwardArgs),  # args
    ),
    "fastattn_rwkv_wkv7_forward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvWkv7ForwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_rwkv_wkv7_forward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvWkv7ForwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_rwkv_wkv7_backward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(RwkvWkv7BackwardArgs),  # args
    ),
    "fastattn_rwkv_wkv7_backward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvWkv7BackwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_rwkv_wkv7_backward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvWkv7BackwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_rwkv_quantize": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(RwkvQuantizeArgs),  # args
    ),
    "fastattn_rwkv_quantize_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvQuantizeArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_rwkv_quantize_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvQuantizeArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_rwkv_mm8_seq": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(RwkvMm8SeqArgs),  # args
    ),
    "fastattn_rwkv_mm8_seq_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvMm8SeqArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_rwkv_mm8_seq_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvMm8SeqArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_rwkv_mm8_one": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(RwkvMm8SeqArgs),  # args
    ),
    "fastattn_rwkv_mm8_one_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvMm8SeqArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_rwkv_mm8_one_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvMm8SeqArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_rwkv_gemm": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(RwkvGemmArgs),  # args
    ),
    "fastattn_rwkv_gemm_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvGemmArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_rwkv_gemm_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvGemmArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_rwkv_att_seq": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(RwkvAttSeqArgs),  # args
    ),
    "fastattn_rwkv_att_seq_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvAttSeqArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_rwkv_att_seq_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvAttSeqArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_rwkv_att_one": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(RwkvAttSeqArgs),  # args
    ),
    "fastattn_rwkv_att_one_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvAttSeqArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_rwkv_att_one_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvAttSeqArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_rwkv_ffn_seq": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(RwkvFfnSeqArgs),  # args
    ),
    "fastattn_rwkv_ffn_seq_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvFfnSeqArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_rwkv_ffn_seq_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvFfnSeqArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_rwkv_ffn_one": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(RwkvFfnSeqArgs),  # args
    ),
    "fastattn_rwkv_ffn_one_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvFfnSeqArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_rwkv_ffn_one_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvFfnSeqArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_rwkv_head": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(RwkvHeadArgs),  # args
    ),
    "fastattn_rwkv_head_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvHeadArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_rwkv_head_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvHeadArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_rwkv_att7_seq": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(RwkvAtt7SeqArgs),  # args
    ),
    "fastattn_rwkv_att7_seq_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvAtt7SeqArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_rwkv_att7_seq_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvAtt7SeqArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_rwkv_att7_one": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(RwkvAtt7SeqArgs),  # args
    ),
    "fastattn_rwkv_att7_one_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvAtt7SeqArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_rwkv_att7_one_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvAtt7SeqArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_rwkv_ffn7_seq": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(RwkvFfn7SeqArgs),  # args
    ),
    "fastattn_rwkv_ffn7_seq_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvFfn7SeqArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_rwkv_ffn7_seq_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvFfn7SeqArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_rwkv_ffn7_one": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(RwkvFfn7SeqArgs),  # args
    ),
    "fastattn_rwkv_ffn7_one_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvFfn7SeqArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_rwkv_ffn7_one_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(RwkvFfn7SeqArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_softmax_plan_create": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # context
        ctypes.POINTER(SoftmaxDesc),  # desc
        ctypes.POINTER(ctypes.c_void_p),  # plan
    ),
    "fastattn_softmax_forward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(SoftmaxForwardArgs),  # args
    ),
    "fastattn_softmax_forward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(SoftmaxForwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_softmax_forward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(SoftmaxForwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_softmax_backward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(SoftmaxBackwardArgs),  # args
    ),
    "fastattn_softmax_backward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(SoftmaxBackwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_softmax_backward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(SoftmaxBackwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_staged_plan_create": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # context
        ctypes.POINTER(StagedDesc),  # desc
        ctypes.POINTER(ctypes.c_void_p),  # plan
    ),
    "fastattn_staged_scores_forward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(StagedScoresForwardArgs),  # args
    ),
    "fastattn_staged_scores_forward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(StagedScoresForwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_staged_scores_forward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(StagedScoresForwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_staged_scores_backward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(StagedScoresBackwardArgs),  # args
    ),
    "fastattn_staged_scores_backward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(StagedScoresBackwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_staged_scores_backward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(StagedScoresBackwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_staged_values_forward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(StagedValuesForwardArgs),  # args
    ),
    "fastattn_staged_values_forward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(StagedValuesForwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_staged_values_forward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(StagedValuesForwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_staged_values_backward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(StagedValuesBackwardArgs),  # args
    ),
    "fastattn_staged_values_backward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(StagedValuesBackwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_staged_values_backward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(StagedValuesBackwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_transducer_plan_create": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # context
        ctypes.POINTER(TransducerDesc),  # desc
        ctypes.POINTER(ctypes.c_void_p),  # plan
    ),
    "fastattn_transducer_joint_forward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(TransducerJointForwardArgs),  # args
    ),
    "fastattn_transducer_joint_forward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(TransducerJointForwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_transducer_joint_forward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(TransducerJointForwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_transducer_joint_backward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(TransducerJointBackwardArgs),  # args
    ),
    "fastattn_transducer_joint_backward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(TransducerJointBackwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_transducer_joint_backward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(TransducerJointBackwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_transducer_loss_forward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(TransducerLossForwardArgs),  # args
    ),
    "fastattn_transducer_loss_forward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(TransducerLossForwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_transducer_loss_forward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(TransducerLossForwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_transducer_loss_forward_saved_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(TransducerLossForwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_transducer_loss_backward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(TransducerLossBackwardArgs),  # args
    ),
    "fastattn_transducer_loss_backward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(TransducerLossBackwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_transducer_loss_backward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(TransducerLossBackwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_transducer_joint_loss_forward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(TransducerJointLossForwardArgs),  # args
    ),
    "fastattn_transducer_joint_loss_forward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(TransducerJointLossForwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_transducer_joint_loss_forward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(TransducerJointLossForwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_transducer_joint_loss_forward_saved_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(TransducerJointLossForwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_transducer_joint_loss_backward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(TransducerJointLossBackwardArgs),  # args
    ),
    "fastattn_transducer_joint_loss_backward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(TransducerJointLossBackwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_transducer_joint_loss_backward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(TransducerJointLossBackwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_transducer_tdt_loss_forward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(TransducerTdtLossForwardArgs),  # args
    ),
    "fastattn_transducer_tdt_loss_forward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(TransducerTdtLossForwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_transducer_tdt_loss_forward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(TransducerTdtLossForwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_transducer_tdt_loss_forward_saved_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(TransducerTdtLossForwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_transducer_tdt_loss_backward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(TransducerTdtLossBackwardArgs),  # args
    ),
    "fastattn_transducer_tdt_loss_backward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(TransducerTdtLossBackwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_transducer_tdt_loss_backward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(TransducerTdtLossBackwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_transducer_tdt_joint_loss_forward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(TransducerTdtJointLossForwardArgs),  # args
    ),
    "fastattn_transducer_tdt_joint_loss_forward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(TransducerTdtJointLossForwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_transducer_tdt_joint_loss_forward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(TransducerTdtJointLossForwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
    "fastattn_transducer_tdt_joint_loss_forward_saved_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(TransducerTdtJointLossForwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_transducer_tdt_joint_loss_backward": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.c_void_p,  # stream
        ctypes.POINTER(TransducerTdtJointLossBackwardArgs),  # args
    ),
    "fastattn_transducer_tdt_joint_loss_backward_workspace_size": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(TransducerTdtJointLossBackwardArgs),  # args
        ctypes.POINTER(ctypes.c_uint64),  # bytes
    ),
    "fastattn_transducer_tdt_joint_loss_backward_kernel_name": (
        ctypes.c_int32,  # the result
        ctypes.c_void_p,  # plan
        ctypes.POINTER(TransducerTdtJointLossBackwardArgs),  # args
        ctypes.POINTER(ctypes.c_char_p),  # name
    ),
}

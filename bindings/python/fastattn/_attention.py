"""Fused attention: the Python side of attention.h."""

import ctypes
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from . import _abi
from ._arguments import (
    diagonal_code,
    draw_rng,
    integer,
    pack_rng,
    real,
    require_seed,
    rng_part,
    scale_fields,
)
from ._arrays import NUMPY, Array, arrays_of
from ._eager import eager
from ._errors import ArgumentError
from ._handles import context_for
from ._operation import Operation

_FORWARD = Operation("attention_forward")
_BACKWARD = Operation("attention_backward")
_DROPOUT_MASK = Operation("attention_dropout_mask")


class _Options(NamedTuple):
    """The keywords that attention shares with attention_backward and attention_kernel."""

    cu_seqlens_q: Array | None = None
    cu_seqlens_k: Array | None = None
    max_seqlen_q: int | None = None
    max_seqlen_k: int | None = None
    scale: float | None = None
    causal: bool = False
    window: tuple[int, int] | None = None
    key_mask: Array | None = None
    bias: Array | None = None
    softcap: float = 0.0
    dropout_p: float = 0.0
    seed: int | Array | None = None
    seqlens_q: Array | None = None
    seqlens_k: Array | None = None
    diagonal: str = "end"
    offset: int | Array = 0
    mask: Array | None = None
    alibi: Array | None = None
    sinks: Array | None = None
    deterministic: bool | None = None


def _numbers(options: _Options) -> dict[str, Any]:
    """The fields of the forward arguments that are plain numbers."""
    fields: dict[str, Any] = {
        "softcap": real("softcap", options.softcap),
        "dropout_p": real("dropout_p", options.dropout_p),
        **scale_fields(options.scale),
    }
    if options.max_seqlen_q is not None:
        fields["max_seqlen_q"] = integer("max_seqlen_q", options.max_seqlen_q)
    if options.max_seqlen_k is not None:
        fields["max_seqlen_k"] = integer("max_seqlen_k", options.max_seqlen_k)
    if (window := options.window) is not None:
        if not isinstance(window, Sequence) or len(window) != 2:
            raise ArgumentError(f"window is {window!r}, but must be a pair (left, right)")
        left, right = (integer("a side of window", side) for side in window)
        fields.update(has_window=1, window_left=left, window_right=right)
    return fields


class _Call:
    """What a forward pass and its backward pass share, apart from the arrays."""

    def __init__(self, q: Array, options: _Options) -> None:
        self.arrays = arrays = arrays_of("q", q)
        q = arrays.accept("q", q)
        if q.ndim not in (3, 4):
            raise ArgumentError(
                f"q has rank {q.ndim}, but must be [B, Sq, H, D] or ragged [Tq, H, D]"
            )
        if q.ndim == 3 and (options.cu_seqlens_q is None or options.cu_seqlens_k is None):
            raise ArgumentError("q has rank 3, so cu_seqlens_q and cu_seqlens_k are required")
        self.numbers = _numbers(options)
        self.context = context_for(arrays)
        self.plan = self.context.plan(
            "attention",
            dtype=arrays.dtype(q),
            head_dim=min(q.shape[-1], 2**31 - 1),
            causal=bool(options.causal),
            diagonal=diagonal_code(options.diagonal),
        )
        self.seed = self.offset = 0
        self.deterministic = options.deterministic

    def gather(self, q: Array, k: Array, v: Array, options: _Options) -> tuple[Array, ...]:
        """The call's arrays, converted as the library needs, in the order that `pack` takes."""
        arrays = self.arrays
        seed, offset = draw_rng(arrays, options.dropout_p, options.seed, options.offset)
        self.seed, self.offset = seed.value, offset.value
        return (
            arrays.rows("q", q),
            arrays.rows("k", k),
            arrays.rows("v", v),
            arrays.optional("bias", options.bias),
            arrays.optional("sinks", options.sinks),
            arrays.optional("alibi", options.alibi),
            arrays.mask("mask", options.mask),
            arrays.indices("cu_seqlens_q", options.cu_seqlens_q),
            arrays.indices("cu_seqlens_k", options.cu_seqlens_k),
            arrays.indices("seqlens_q", options.seqlens_q),
            arrays.indices("seqlens_k", options.seqlens_k),
            arrays.mask("key_mask", options.key_mask),
            seed.array,
            offset.array,
        )

    def pack(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> ctypes.Structure:
        q, k, v, bias, sinks, alibi, mask, *rest = inputs
        offsets_q, offsets_k, lengths_q, lengths_k, key_mask, seed, offset = rest
        describe = self.arrays.describe
        return _abi.pack_attention_forward_args(
            q=describe(q),
            k=describe(k),
            v=describe(v),
            out=describe(outputs[0]),
            lse=describe(outputs[1]),
            offsets_q=describe(offsets_q),
            offsets_k=describe(offsets_k),
            lengths_q=describe(lengths_q),
            lengths_k=describe(lengths_k),
            key_mask=describe(key_mask),
            bias=describe(bias),
            mask=describe(mask),
            alibi=describe(alibi),
            sinks=describe(sinks),
            rng=pack_rng(self.arrays, self.seed, self.offset, seed, offset),
            **self.numbers,
        )

    def pack_backward(
        self, forward: ctypes.Structure, dout: Array, dlse: Array, gradients: Sequence[Array]
    ) -> ctypes.Structure:
        """The result points to `forward`, which the caller keeps alive."""
        describe, deterministic = self.arrays.describe, self.deterministic
        if deterministic is None:
            deterministic = self.arrays.is_deterministic()
        dq, dk, dv, dbias, dsinks = map(describe, gradients)
        return _abi.pack_attention_backward_args(
            forward=ctypes.addressof(forward),
            dout=describe(dout),
            dlse=describe(dlse),
            dq=dq,
            dk=dk,
            dv=dv,
            dbias=dbias,
            dsinks=dsinks,
            deterministic=bool(deterministic),
        )

    def new_outputs(self, q: Array, with_lse: bool = True) -> tuple[Array, Array]:
        shape = q.shape
        lse_shape = (*shape[:-3], shape[-2], shape[-3])
        lse = self.arrays.empty(lse_shape, _abi.DTYPE_FLOAT32) if with_lse else None
        return self.arrays.empty_like(q), lse

    def new_gradients(self, inputs: Sequence[Array], wanted: Sequence[bool]) -> list[Array]:
        flags = (True, True, True, *wanted[3:5])
        return [
            self.arrays.empty_like(x) if flag else None
            for x, flag in zip(inputs, flags, strict=False)
        ]

    def forward(self, inputs: Sequence[Array], with_lse: bool = True) -> tuple[Array, ...]:
        outputs = self.new_outputs(inputs[0], with_lse)
        _FORWARD.run(self.context, self.plan, self.pack(inputs, outputs))
        return outputs

    def keep(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> Sequence[Array]:
        return (*inputs, *outputs)

    def backward(
        self, kept: Sequence[Array], gradients: Sequence[Array], wanted: Sequence[bool]
    ) -> Sequence[Array]:
        inputs, outputs = kept[:-2], kept[-2:]
        dout, dlse = gradients
        dout = self.arrays.rows(
            "dout", outputs[0].new_zeros(outputs[0].shape) if dout is None else dout
        )
        dlse = self.arrays.optional("dlse", dlse)
        forward, results = self.pack(inputs, outputs), self.new_gradients(inputs, wanted)
        _BACKWARD.run(self.context, self.plan, self.pack_backward(forward, dout, dlse, results))
        return results


@eager
def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    cu_seqlens_q: Array | None = None,
    cu_seqlens_k: Array | None = None,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    scale: float | None = None,
    causal: bool = False,
    window: tuple[int, int] | None = None,
    key_mask: Array | None = None,
    bias: Array | None = None,
    softcap: float = 0.0,
    dropout_p: float = 0.0,
    seed: int | Array | None = None,
    return_lse: bool = False,
    seqlens_q: Array | None = None,
    seqlens_k: Array | None = None,
    diagonal: Literal["end", "start"] = "end",
    offset: int | Array = 0,
    mask: Array | None = None,
    alibi: Array | None = None,
    sinks: Array | None = None,
    deterministic: bool | None = None,
) -> Any:
    """softmax(scale * q k^T + bias) v, without storing the scores.

    All arrays are of one kind and on one device. With PyTorch tensors out and lse are
    differentiable in q, k, v, bias and sinks. A row with no visible key gives zeros.

    Args:
        q: [B, Sq, H, D], or ragged [Tq, H, D]; float16, bfloat16 or float32; D up to 256.
        k, v: [B, Sk, Hkv, D], or ragged [Tk, Hkv, D]. Hkv divides H.
        cu_seqlens_q, cu_seqlens_k: ragged only, and required: int32 or int64 offsets [B + 1].
        max_seqlen_q, max_seqlen_k: bounds on the lengths, which help to choose a kernel.
        scale: 1 / sqrt(D) if None.
        causal: query i sees the keys j <= i + d, where `diagonal` sets d.
        window: (left, right): it sees i + d - left <= j <= i + d + right; -1 is unbounded.
        key_mask: booleans or integers [B, Sk], or ragged [Tk]; non-zero for a visible key.
        bias: [B, H, Sq, Sk], where any extent may be 1; q's type or float32.
        softcap: if positive, a score s becomes softcap * tanh(s / softcap) before the bias.
        dropout_p: the chance that a probability is dropped.
        seed, offset: select the dropout mask. Each is an integer, or an int64 array of one element
            that is read when the kernel runs. A seed of None draws from the framework's generator.
        return_lse: also return each row's log-sum-exp, float32 [B, H, Sq] or ragged [H, Tq].
        seqlens_q, seqlens_k: padded only: int32 or int64 lengths [B].
        diagonal: "end" sets d to a sequence's key count less its query count; "start" sets 0.
        mask: booleans or integers, shaped as bias may be; non-zero for a visible pair.
        alibi: float32 slopes [H] or [B, H]. Each score loses slope * |i + d - j|.
        sinks: float32 [H]. exp(sink) joins each row's denominator.
        deterministic: whether backward repeats bit for bit. None follows
            torch.use_deterministic_algorithms.

    Returns:
        out, shaped as q; or (out, lse).
    """
    options = _Options(
        cu_seqlens_q,
        cu_seqlens_k,
        max_seqlen_q,
        max_seqlen_k,
        scale,
        causal,
        window,
        key_mask,
        bias,
        softcap,
        dropout_p,
        seed,
        seqlens_q,
        seqlens_k,
        diagonal,
        offset,
        mask,
        alibi,
        sinks,
        deterministic,
    )
    call = _Call(q, options)
    inputs = call.gather(q, k, v, options)
    if call.arrays.needs_gradient(alibi):
        raise ArgumentError("alibi requires a gradient, which is not supported: detach alibi")
    if call.arrays.needs_gradient(q, k, v, bias, sinks):
        out, lse = call.arrays.apply(call, inputs)
    else:
        out, lse = call.forward(inputs, return_lse)
    return (out, lse) if return_lse else out


@eager
def attention_backward(
    dout: Array,
    q: Array,
    k: Array,
    v: Array,
    out: Array,
    lse: Array,
    *,
    dlse: Array | None = None,
    return_dbias: bool = False,
    return_dsinks: bool = False,
    **options: Any,
) -> tuple[Array, ...]:
    """(dq, dk, dv) without autograd, then dbias and dsinks if they are asked for.

    `out` and `lse` are what `attention` returned, and `options` are the keywords that it was
    given, less return_lse. With dropout, both calls need the same explicit seed.
    dout and the optional dlse are their gradients.
    """
    given = _Options(**options)
    call = _Call(q, given)
    require_seed(given.dropout_p, given.seed)
    outputs = call.arrays.rows("out", out), call.arrays.accept("lse", lse)
    gradients = call.arrays.accept("dout", dout), dlse
    for name, flag in (("bias", return_dbias), ("sinks", return_dsinks)):
        if flag and getattr(given, name) is None:
            raise ArgumentError(f"{name} is None, but return_d{name} is set")
    kept = call.keep(call.gather(q, k, v, given), outputs)
    results = call.backward(kept, gradients, (True, True, True, return_dbias, return_dsinks))
    return tuple(result for result in results if result is not None)


@eager
def attention_kernel(
    q: Array, k: Array, v: Array, *, backward: bool = False, **options: Any
) -> str:
    """The name of the kernel that `attention`, or its backward pass, would run with `options`.

    It starts with its backend's name: "cpu", "general", "sm80" or "sm90".
    """
    given = _Options(**options)._replace(seed=0)  # leaves the framework's generator alone
    call = _Call(q, given)
    inputs, outputs = call.gather(q, k, v, given), call.new_outputs(q)
    forward = call.pack(inputs, outputs)
    if not backward:
        return _FORWARD.kernel_name(call.plan, forward)
    args = call.pack_backward(forward, outputs[0], None, call.new_gradients(inputs, [False] * 5))
    return _BACKWARD.kernel_name(call.plan, args)


@eager
def attention_dropout_mask(
    shape: Sequence[int],
    *,
    dropout_p: float,
    seed: int | Array,
    offset: int | Array = 0,
    like: Array | None = None,
) -> Array:
    """The dropout mask that `attention` uses: booleans of `shape` [B, H, Sq, Sk], True for kept.

    For a ragged batch the last two axes are positions within a sequence. The result has the kind
    and the device of the array `like`, or else is a NumPy array.
    """
    arrays = NUMPY if like is None else arrays_of("like", like)
    if not isinstance(shape, Sequence) or len(shape) != 4:
        raise ArgumentError(f"shape is {shape!r}, but must be [B, H, Sq, Sk]")
    mask = arrays.empty([integer("an extent", size, low=0) for size in shape], _abi.DTYPE_BOOL)
    key, counter = rng_part(arrays, "seed", seed), rng_part(arrays, "offset", offset)
    args = _abi.pack_attention_dropout_mask_args(
        mask=arrays.describe(mask),
        dropout_p=real("dropout_p", dropout_p),
        rng=pack_rng(arrays, key.value, counter.value, key.array, counter.array),
    )
    context = context_for(arrays)
    # The mask is the same under every plan.
    _DROPOUT_MASK.run(
        context, context.plan("attention", dtype=_abi.DTYPE_FLOAT32, head_dim=1), args
    )
    return mask

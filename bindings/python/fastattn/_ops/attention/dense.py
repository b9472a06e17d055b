"""Attention over padded or ragged batches, with its backward pass."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from ..._arrays import NUMPY, Array, Arrays, Context, arrays_of, eager
from ..._arrays.function import (
    INDICES,
    MASK,
    OPTIONAL,
    ROWS,
    Named,
    Spec,
    spec_of,
    unsupported_gradient,
)
from ..._runtime import abi
from ..._runtime.errors import ArgumentError
from ..._runtime.handles import Handle, context_for
from ..arguments import (
    head_dim_of,
    integer,
    require_rank,
)
from ..dropout import RNG_INPUTS, Random, draw, require_seed
from ..operation import Operation
from ..shortcut import Allocate, Shortcut, Shortcuts
from .options import BlockSize, Deterministic, Options, OptionTable

_FORWARD = Operation("attention_forward")
_BACKWARD = Operation("attention_backward")
_DROPOUT_MASK = Operation("attention_dropout_mask")


def attention_plan(context: Context, keys: Array, values: Array | None, **modes: int) -> Handle:
    """For the type and width of queries or keys, and the width of values if the call has any."""
    return context.plan(
        "attention",
        dtype=context.arrays.dtype(keys),
        head_dim=head_dim_of(keys),
        head_dim_v=1 if values is None else head_dim_of(values),
        **modes,
    )


def attention_results(arrays: Arrays, q: Array, v: Array, with_lse: bool) -> list[Spec]:
    out = (*q.shape[:-1], v.shape[-1]), arrays.dtype(q)
    lse = (*q.shape[:-3], q.shape[-2], q.shape[-3]), abi.DTYPE_FLOAT32
    return [out, lse] if with_lse else [out]


def collapse_broadcasts(args: Any, keep_bias: bool = False) -> None:
    """Gives an extent of 1 to the masks' axes of stride 0, which kernels then classify only once.

    An extent that is wrong is left for the library to refuse, as is one that bounds ragged lengths.
    """
    q, k = args.q.shape, args.k.shape
    padded = args.q.rank == 4
    full = (q[0], q[2], q[1], k[1]) if padded else (args.offsets_q.shape[0] - 1, q[1])
    for tensor, rank, extents in (
        (args.mask, 4, full),
        (args.bias, 4, () if keep_bias else full),
        (args.block_mask, 4, full[:2]),
        (args.key_mask, 2, full[:1]),
    ):
        for axis, extent in enumerate(extents if tensor.rank == rank else ()):
            if extent > 1 and tensor.strides[axis] == 0 and tensor.shape[axis] == extent:
                tensor.shape[axis] = 1


@dataclass
class _Attention(Options, Random):
    name = "attention"
    operations: ClassVar = _FORWARD, _BACKWARD
    inputs: ClassVar = {
        **dict.fromkeys("qkv", ROWS),
        **dict.fromkeys(("bias", "sinks", "alibi"), OPTIONAL),
        **dict.fromkeys(("mask", "key_mask"), MASK),
        **dict.fromkeys(("offsets_q", "offsets_k", "lengths_q", "lengths_k"), INDICES),
        "block_mask": MASK,
        **RNG_INPUTS,
    }
    added: ClassVar = {"block_mask": "block_size"}
    outputs: ClassVar = {"out": ROWS, "lse": OPTIONAL}
    labels: ClassVar = {
        "offsets_q": "cu_seqlens_q",
        "offsets_k": "cu_seqlens_k",
        "lengths_q": "seqlens_q",
        "lengths_k": "seqlens_k",
    }
    differentiable, inseparable, lowered = 5, 3, 3
    batched: ClassVar = {
        **dict.fromkeys(("q", "k", "v", "bias", "mask", "block_mask", "out"), 4),
        **{"lse": 3, "alibi": 2, "key_mask": 2, "lengths_q": 1, "lengths_k": 1},
    }

    deterministic: Deterministic
    block_size: BlockSize = None

    def autocast(self, arrays: Arrays, given: Sequence[Array]) -> Sequence[Array]:
        q, k, v, bias, *rest = super().autocast(arrays, given)
        # A float32 bias suits every type, and keeps a float32 gradient.
        if getattr(bias, "itemsize", None) == 2:
            bias = arrays.autocast(bias)
        return (q, k, v, bias, *rest)

    def check(self, arrays: Arrays, named: Named) -> None:
        require_rank("q", named["q"], (3, 4), "[B, Sq, H, D] or ragged [Tq, H, D]")
        require_rank("v", named["v"], (3, 4), "[B, Sk, Hkv, Dv] or ragged [Tk, Hkv, Dv]")
        if named["q"].ndim == 3 and (named["offsets_q"] is None or named["offsets_k"] is None):
            raise ArgumentError("q has rank 3, so cu_seqlens_q and cu_seqlens_k are required")
        if named["alibi"] is not None and arrays.needs_gradient(named["alibi"]):
            raise unsupported_gradient("alibi")

    def results(self, arrays: Arrays, named: Named, everything: bool) -> list[Spec]:
        return attention_results(arrays, named["q"], named["v"], everything)

    def pack(self, context: Context, named: Named) -> tuple[Handle, ctypes.Structure]:
        arrays, q, v = context.arrays, named["q"], named["v"]
        plan = attention_plan(context, q, v, causal=self.causal, diagonal=self.diagonal)
        fields = _OPTIONS.fields(self) | self.dropout_fields(arrays, named)
        args = _FORWARD.pack(arrays, named, **fields)
        collapse_broadcasts(args, keep_bias=named.get("dbias") is not None)
        return plan, args

    def pack_backward(
        self, arrays: Arrays, named: Named, forward: ctypes.Structure
    ) -> ctypes.Structure:
        """The result points to `forward`, which the caller keeps alive."""
        chosen = self.deterministic
        deterministic = arrays.is_deterministic() if chosen is None else chosen
        address = ctypes.addressof(forward)
        return _BACKWARD.pack(arrays, named, forward=address, deterministic=deterministic)

    def forward(self, context: Context, named: Named) -> None:
        _FORWARD.run(context, *self.pack(context, named))

    def backward(self, context: Context, named: Named) -> None:
        arrays = context.arrays
        if "dout" not in named:
            named["dout"] = arrays.zeros(*spec_of(arrays, named["out"]))
        plan, forward = self.pack(context, named)
        _BACKWARD.run(context, plan, self.pack_backward(arrays, named, forward))


_OPTIONS = OptionTable(_Attention)


def _prepare(
    arrays: Arrays, given: tuple[Array, ...], values: tuple[Any, ...]
) -> tuple[_Attention, tuple[Array, ...]]:
    """Parts a call into its function and its inputs."""
    seed, offset, dropout_p, *rest = values
    options = _OPTIONS.checked(rest)
    dropout, rng = draw(arrays, dropout_p, seed, offset)
    return _Attention(*dropout, *options), (*given, *rng)


_SHORTCUTS = Shortcuts(_FORWARD, _Attention, _prepare, collapse_broadcasts)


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
    block_mask: Array | None = None,
    block_size: int | tuple[int, int] = 128,
    out: Array | None = None,
) -> Any:
    """softmax(scale * q k^T + bias) v, without storing the scores.

    All arrays are of one kind and on one device. With PyTorch tensors out and lse are
    differentiable in q, k, v, bias and sinks. A row with no visible key gives zeros.

    Args:
        q: [B, Sq, H, D], or ragged [Tq, H, D]; float16, bfloat16 or float32; D up to 576.
        k: [B, Sk, Hkv, D], or ragged [Tk, Hkv, D]. Hkv divides H.
        v: as k, with a head size Dv of its own, up to 512.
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
        block_mask: booleans or integers [B, H, ceil(Sq / bq), ceil(Sk / bk)], where B and H may be
            1; non-zero for a visible block. The others are skipped.
        block_size: bq and bk, as one positive size or a pair. Multiples of 64 are fast.
        out: receives the result. For inference only.

    Returns:
        out, shaped as q with Dv for D; or (out, lse).
    """
    arrays = arrays_of("q", q)
    tables = (cu_seqlens_q, cu_seqlens_k, seqlens_q, seqlens_k)
    given = (q, k, v, bias, sinks, alibi, mask, key_mask, *tables, block_mask)
    values = (max_seqlen_q, max_seqlen_k, scale, causal, diagonal, window, softcap, deterministic)
    dropout = (seed, offset, dropout_p)
    outputs = _SHORTCUTS.call(arrays, given, (*dropout, *values, block_size), return_lse, out)
    return (outputs[0], outputs[1]) if return_lse else outputs[0]


def attention_into(allocate: Allocate, q: Array, k: Array, v: Array, **options: Any) -> Array:
    """As `attention`. If a shortcut serves the call, `allocate` gives out its memory layout."""
    optional, values = _OPTIONS.parted(attention, options)
    given = (q, k, v, *optional)
    return _SHORTCUTS.call(arrays_of("q", q), given, values, False, allocate=allocate)[0]


def attention_shortcut(q: Array, k: Array, v: Array, **options: Any) -> Shortcut | None:
    """For calls of `attention` like this one. None if an array needs converting."""
    optional, values = _OPTIONS.parted(attention, options)
    return _SHORTCUTS.create(arrays_of("q", q), (q, k, v, *optional), values, False)[0]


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
    given, less return_lse and out. With dropout, both calls need the same explicit seed.
    dout and the optional dlse are their gradients.
    """
    (optional, values), arrays = _OPTIONS.parted(attention, options), arrays_of("q", q)
    require_seed(options.get("dropout_p", 0.0), options.get("seed"))
    for name, flag in (("bias", return_dbias), ("sinks", return_dsinks)):
        if flag and options.get(name) is None:
            raise ArgumentError(f"{name} is None, but return_d{name} is set")
    function, inputs = _prepare(arrays, (q, k, v, *optional), values)
    wanted = (True, True, True, return_dbias, return_dsinks)
    results = function.gradients(arrays, inputs, (out, lse), (dout, dlse), wanted)
    return tuple(result for result in results if result is not None)


@eager
def attention_kernel(
    q: Array, k: Array, v: Array, *, backward: bool = False, **options: Any
) -> str:
    """The name of the kernel that `attention`, or its backward pass, would run with `options`.

    It starts with its backend's name: "cpu", "general", "sm80" or "sm90".
    """
    arrays = arrays_of("q", q)
    # A seed of 0 leaves the framework's generator alone.
    optional, values = _OPTIONS.parted(attention, options | {"seed": 0})
    function, inputs = _prepare(arrays, (q, k, v, *optional), values)
    named = function.repacked(arrays, function.gather(arrays, function.autocast(arrays, inputs)))
    named["out"], named["lse"] = (arrays.empty(*x) for x in function.results(arrays, named, True))
    plan, forward = function.pack(context_for(arrays), named)
    if not backward:
        return _FORWARD.kernel_name(plan, forward)
    named.update({f"d{name}": arrays.empty_like(named[name]) for name in ("out", *"qkv")})
    return _BACKWARD.kernel_name(plan, function.pack_backward(arrays, named, forward))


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
    mask = arrays.empty([integer("an extent", size, low=0) for size in shape], abi.DTYPE_BOOL)
    require_seed(dropout_p, seed)
    dropout, rng = draw(arrays, dropout_p, seed, offset)
    fields = Random(*dropout).dropout_fields(arrays, dict(zip(RNG_INPUTS, rng, strict=True)))
    context = context_for(arrays)
    # The mask is the same under every plan.
    plan = context.plan("attention", dtype=abi.DTYPE_FLOAT32, head_dim=1)
    _DROPOUT_MASK.run(context, plan, _DROPOUT_MASK.pack(arrays, {"mask": mask}, **fields))
    return mask

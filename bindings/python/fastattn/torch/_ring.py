"""Context-parallel attention: each rank keeps its queries, and the keys go round a ring."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor

from .. import ArgumentError, attention, attention_backward, attention_kernel, attention_merge
from .._arrays import eager
from .._arrays.torch_guards import refuse_second_derivative
from .._arrays.torch_transforms import requires_gradient
from .._arrays.torch_vmap import samples_first
from .._runtime.errors import on_behalf_of

_SHARED = ("B", "H", "Hkv", "D", "Dv", "the type", "causal", "layout", "the need for a gradient")
_TYPES = (torch.float16, torch.bfloat16, torch.float32)
# Up to these scores, a float32 lse holds a part's share of a row as exactly as the type needs.
_ORDINARY_SCORES = {torch.float16: 1000.0, torch.bfloat16: 1000.0, torch.float32: 100.0}
_LARGEST_SHIFT = 9e29  # a bias of -1e30 would hide the keys
# Two kinds of message can be on their way to one neighbour.
_KEYS_TAG, _GRADIENTS_TAG = 0, 1


class _Transfer:
    """A tensor on its way from the previous rank."""

    def __init__(self, tensor: Tensor, requests: Sequence[Any] = ()) -> None:
        self._tensor, self._requests = tensor, requests

    def wait(self) -> Tensor:
        for request in self._requests:
            request.wait()
        self._requests = ()  # they hold the tensor that was sent
        return self._tensor


@dataclass(frozen=True)
class _Ring:
    group: Any
    rank: int
    lengths: Sequence[int]  # each rank's count of keys
    batch: int
    key_heads: int
    widths: tuple[int, int]  # D and Dv
    causal: bool
    zigzag: bool
    large: bool  # the lengths of this rank's queries and of any keys allow large scores

    @property
    def size(self) -> int:
        return len(self.lengths)

    def _shapes(self, step: int) -> list[tuple[int, ...]]:
        length = self.lengths[(self.rank - step) % self.size]
        return [(self.batch, length, self.key_heads, width) for width in self.widths]

    def unpack(self, held: Tensor, step: int) -> list[Tensor]:
        """A step's keys and values, or their gradients, which lie end to end in one message."""
        shapes = self._shapes(step)
        parts = held.split([math.prod(shape) for shape in shapes])
        return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]

    def pass_on(self, held: Tensor, step: int, tag: int) -> _Transfer:
        """Sends this step's message to the next rank, and receives the next step's."""
        if self.size == 1:
            return _Transfer(held)
        incoming = held.new_empty(sum(map(math.prod, self._shapes(step + 1))))
        operations = [
            dist.P2POp(op, x, group=self.group, tag=tag, group_peer=(self.rank + way) % self.size)
            for op, x, way in ((dist.isend, held, 1), (dist.irecv, incoming, -1))
        ]
        return _Transfer(incoming, dist.batch_isend_irecv(operations))

    def visible(self, step: int) -> tuple[slice, slice] | None:
        """Which of this rank's queries see which of a step's keys. Only step 0 needs a mask."""
        source, whole = (self.rank - step) % self.size, slice(None)
        if not self.causal or step == 0:
            return whole, whole
        if not self.zigzag:
            return (whole, whole) if source < self.rank else None
        if source < self.rank:
            return whole, slice(self.lengths[source] // 2)
        return slice(self.lengths[self.rank] // 2, None), whole


def _message(k: Tensor, v: Tensor) -> _Transfer:
    return _Transfer(torch.cat((k.flatten(), v.flatten())))


def _fine_lse(qkv: Sequence[Tensor], lse: Tensor, options: dict[str, Any]) -> Tensor:
    """In float64, with what float32 lost: that is the lse of the scores less `lse`."""
    shift = lse.nan_to_num(0.0, 0.0, 0.0).clamp(max=_LARGEST_SHIFT)
    _, rest = attention(*qkv, bias=-shift[..., None], return_lse=True, **options)
    fine: Tensor = shift.double() + rest
    return fine


def _share(steps_lse: Tensor, step: int) -> Tensor:
    """A step's part of each row's weight, as [B, Sq, H, 1], from the [N, B, H, Sq] of all steps."""
    share = steps_lse.softmax(0)[step].masked_fill(steps_lse[step] == -torch.inf, 0)
    return share.float().transpose(1, 2)[..., None]


def _forward(
    ring: _Ring, q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]
) -> tuple[Tensor, Tensor]:
    """out and lse. If scores may be large, the second has each step's own lse, in float64."""
    out = q.new_zeros((*q.shape[:3], v.shape[3]), dtype=torch.float32)
    lse = out.new_full((q.shape[0], q.shape[2], q.shape[1]), -torch.inf)
    if ring.large:
        lse = lse.double().repeat(ring.size, 1, 1, 1)
    arriving = _message(k, v)
    for step in range(ring.size):
        held = arriving.wait()
        if step + 1 < ring.size:
            arriving = ring.pass_on(held, step, _KEYS_TAG)
        if (visible := ring.visible(step)) is None:
            continue
        rows, keys = visible
        qkv = (q[:, rows], *(x[:, keys] for x in ring.unpack(held, step)))
        own: dict[str, Any] = options | {"causal": ring.causal and step == 0}
        part = attention(*qkv, return_lse=True, **own)
        if ring.large:
            lse[step, ..., rows] = _fine_lse(qkv, part[1], own)
            out[:, rows].lerp_(part[0].float(), _share(lse[..., rows], step))
        else:
            out[:, rows], lse[..., rows] = attention_merge(out[:, rows], lse[..., rows], *part)
        del qkv, part
    return out.to(q.dtype), lse


def _backward(
    ring: _Ring, dout: Tensor, saved: Sequence[Tensor], options: dict[str, Any]
) -> tuple[Tensor, Tensor, Tensor]:
    """The float32 sums of dk and dv follow their keys, and take one more step to get home."""
    q, k, v, out, lse = saved
    dq = torch.zeros_like(q, dtype=torch.float32)
    arriving, sums = _message(k, v), _Transfer(dq.new_zeros(k.numel() + v.numel()))
    for step in range(ring.size):
        held = arriving.wait()
        if step + 1 < ring.size:
            arriving = ring.pass_on(held, step, _KEYS_TAG)
        if (visible := ring.visible(step)) is not None:
            rows, keys = visible
            # Given the whole sequence's out and lse, these are the terms that these keys add. So
            # they are given the step's own lse and its share of dout.
            own_dout, own_lse = dout[:, rows], lse[..., rows]
            if ring.large:
                own_dout = (own_dout * _share(own_lse, step)).to(dout.dtype)
                own_lse = own_lse[step].float()
            held_k, held_v = ring.unpack(held, step)
            terms = attention_backward(
                own_dout,
                q[:, rows],
                held_k[:, keys],
                held_v[:, keys],
                out[:, rows],
                own_lse,
                causal=ring.causal and step == 0,
                **options,
            )
            dq[:, rows].add_(terms[0])
            dk, dv = ring.unpack(sums.wait(), step)
            dk[:, keys].add_(terms[1])
            dv[:, keys].add_(terms[2])
            del terms, held_k, held_v, dk, dv
        sums = ring.pass_on(sums.wait(), step, _GRADIENTS_TAG)
    dk, dv = ring.unpack(sums.wait().to(k.dtype), 0)
    return dq.to(q.dtype), dk, dv


def _map(function: Any, count: int, axes: Sequence[Any], arguments: Sequence[Any]) -> Any:
    """The rule of vmap for a function whose tensors have the batch first. It joins the batches."""
    given = [
        samples_first(x, axis, count) if isinstance(x, Tensor) else x
        for x, axis in zip(arguments, axes, strict=True)
    ]
    results = function.apply(*[x.flatten(0, 1) if isinstance(x, Tensor) else x for x in given])
    samples = given[0].shape[:2]
    return (
        tuple(x.unflatten(0, samples) if isinstance(x, Tensor) else x for x in results),
        tuple(0 if isinstance(x, Tensor) else None for x in results),
    )


class _RingAttention(torch.autograd.Function):
    """Gives out, lse with the batch first, and the ring that `join` makes of q, k and v."""

    @staticmethod
    def forward(q: Tensor, k: Tensor, v: Tensor, join: Any, options: dict[str, Any]) -> Any:
        ring = join((q, k, v))
        with torch.autocast(q.device.type, enabled=False):
            out, lse = _forward(ring, q, k, v, options)
        return out, lse.movedim(-3, 0), ring

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        out, lse, ctx.ring = output
        ctx.options = inputs[-1]
        ctx.mark_non_differentiable(lse)
        ctx.save_for_backward(*inputs[:3], out, lse)

    @staticmethod
    @eager
    def backward(ctx: Any, dout: Tensor, *others: Any) -> tuple[Tensor | None, ...]:
        function: Any = _RingGradients
        return (*function.apply(dout, *ctx.saved_tensors, ctx.ring, ctx.options), None, None)

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[Any], *arguments: Any) -> Any:
        return _map(_RingAttention, info.batch_size, in_dims, arguments)


class _RingGradients(torch.autograd.Function):
    """Of dout, q, k, v, out, lse, the ring and the options."""

    @staticmethod
    def forward(*arguments: Any) -> tuple[Tensor, ...]:
        dout, *saved, lse, ring, options = arguments
        # A vmap of the backward pass alone has a larger batch than forward had.
        given = replace(ring, batch=len(dout)), dout, (*saved, lse.movedim(0, -3)), options
        with torch.autocast(dout.device.type, enabled=False):
            gradients = on_behalf_of("backward of ring_attention", _backward, *given)
        return tuple(x.detach() for x in gradients)  # dk and dv are views

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        return

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> NoReturn:
        refuse_second_derivative("ring_attention")

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[Any], *arguments: Any) -> Any:
        return _map(_RingGradients, info.batch_size, in_dims, arguments)


def _describe(
    qkv: Sequence[Tensor], causal: bool, layout: str, gradient: bool, options: dict[str, Any]
) -> list[int]:
    """Checks this rank's arguments. Returns its count of keys, then the values of _SHARED."""
    q, k, v = qkv
    if layout not in ("contiguous", "zigzag"):
        raise ArgumentError(f"layout is {layout!r}, but must be 'contiguous' or 'zigzag'")
    if q.ndim != 4:
        raise ArgumentError(f"q has rank {q.ndim}, but must be [B, Sq, H, D]")
    attention_kernel(q, k, v, **options)
    (batch, queries, heads, head_dim), (keys, key_heads) = q.shape, k.shape[1:3]
    zigzag = layout == "zigzag"
    if causal and keys != queries:
        raise ArgumentError(f"k has {keys} tokens, but with causal must have q's {queries}")
    if causal and zigzag and keys % 2:
        raise ArgumentError(f"k has {keys} tokens, but a zigzag shard is two equal halves")
    return [
        keys,
        batch,
        heads,
        key_heads,
        head_dim,
        v.shape[3],
        _TYPES.index(q.dtype),
        causal,
        zigzag,
        gradient,
    ]


def _longest(x: Tensor) -> Tensor:
    """The greatest length of a row of features."""
    lengths: Tensor = torch.linalg.vector_norm(x.detach(), dim=-1, dtype=torch.float32)
    return lengths.max() if lengths.numel() else lengths.new_zeros(())


def _may_be_large(q: Tensor, product: float, options: dict[str, Any]) -> bool:
    """Whether queries and keys whose lengths have this product can have large scores."""
    scale = q.shape[-1] ** -0.5 if options["scale"] is None else abs(options["scale"])
    return bool(min(scale * product, options["softcap"] or math.inf) > _ORDINARY_SCORES[q.dtype])


def _join(
    group: Any,
    causal: bool,
    layout: str,
    gradient: bool,
    options: dict[str, Any],
    qkv: Sequence[Tensor],
) -> _Ring:
    """Compares arguments, so that a bad one raises on every rank and leaves none waiting."""
    q, k, v = qkv
    try:
        mine, refusal = _describe(qkv, causal, layout, gradient, options), None
    except ArgumentError as error:
        mine, refusal = [-1] * (1 + len(_SHARED)), error
    row = torch.tensor([0, 0, *mine], dtype=torch.float64, device=q.device)
    if refusal is None:
        row[0], row[1] = _longest(q), _longest(k)
    rows = [torch.empty_like(row) for _ in range(dist.get_world_size(group))]
    dist.all_gather(rows, row, group)
    if refusal is not None:
        raise refusal
    table = torch.stack(rows).tolist()
    for rank, (_, _, length, *shared) in enumerate(table):
        if length < 0:
            raise ArgumentError(f"the arguments of rank {rank} were refused")
        for name, theirs, ours in zip(_SHARED, shared, mine[1:], strict=True):
            if theirs != ours:
                raise ArgumentError(f"{name} differs on rank {rank}, but all ranks must agree")
    rank, lengths = dist.get_rank(group), [int(entry[2]) for entry in table]
    large = any(_may_be_large(q, table[rank][0] * entry[1], options) for entry in table)
    widths = k.shape[3], v.shape[3]
    return _Ring(
        group, rank, lengths, len(k), k.shape[2], widths, causal, layout == "zigzag", large
    )


@eager
def ring_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    group: "dist.ProcessGroup | None" = None,
    causal: bool = False,
    layout: Literal["contiguous", "zigzag"] = "contiguous",
    scale: float | None = None,
    softcap: float = 0.0,
    deterministic: bool | None = None,
) -> Tensor:
    """Attention over sequences whose tokens are shared out among the ranks of a process group.

    Every rank calls it, and every rank runs the backward pass. A rank holds two shards of keys at a
    time. The forward pass waits once for the device, to compare the ranks' shapes.

    Args:
        q: this rank's queries [B, Sq, H, D].
        k, v: its keys and values [B, Sk, Hkv, D or Dv]. Sq and Sk may differ from rank to rank.
        group: the default group if None.
        causal: a token sees itself and those before it in the whole sequence. Sq must equal Sk.
        layout: where the shards lie, which matters only if causal. "contiguous": in rank order.
            "zigzag": of 2 N chunks, rank r has chunks r and 2 N - 1 - r, of one length, so that
            all N ranks have as much to do.
        scale, softcap, deterministic: as in `fastattn.attention`.

    Returns:
        This rank's rows of the result, shaped as q with Dv for D.
    """
    if not all(isinstance(x, Tensor) for x in (q, k, v)):
        raise ArgumentError("q, k and v must be PyTorch tensors")
    if not dist.is_available() or not dist.is_initialized():
        raise ArgumentError("there is no process group: call torch.distributed.init_process_group")
    if dist.get_rank(group) < 0:
        raise ArgumentError("this process is not a member of group")
    if torch.is_autocast_enabled(q.device.type):
        dtype = torch.get_autocast_dtype(q.device.type)
        q, k, v = (x.to(dtype) if x.dtype in _TYPES else x for x in (q, k, v))
    options = {"scale": scale, "softcap": softcap, "deterministic": deterministic}
    gradient = torch.is_grad_enabled() and requires_gradient((q, k, v))
    join = functools.partial(_join, group, bool(causal), layout, gradient, options)
    function: Any = _RingAttention
    out: Tensor = function.apply(q, k, v, join, options)[0]
    return out

"""Repeats both passes of a call that autograd records, when only its addresses have changed.

Training makes the same calls in every step. In a model of small layers the host sets the pace, and
its caches are cold in each call, so every Python function on the way costs microseconds. A replay
has few: it makes no views, and writes only addresses into structs that are already packed.
"""

import ctypes
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._arrays import Context, eager
from .._arrays.torch_arrays import _PLAIN_TYPES, _is_intercepted
from .._arrays.torch_autograd import Tape
from .._ops.attention.dense import attention_shortcut
from .._ops.operation import Operation, recorded_kernels
from .._ops.shortcut import Shortcut, remember
from .._runtime import abi
from .._runtime.errors import on_behalf_of
from .._runtime.handles import Handle, backend_cap, context_for, thread_count
from .._runtime.library import check

_WORD = ctypes.sizeof(ctypes.c_uint64)
_VALUE_TYPES = frozenset((type(None), bool, int, float, str, tuple))

# Checkpointing needs the same saved tensors from a recomputation, which may take the general path.
# So nothing is replayed under hooks on those, nor by a PyTorch that cannot say if there are any.
_saving_hooks = getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", lambda _: True)


def _layouts(tensors: Sequence[Tensor]) -> Hashable:
    """All that a call depends on but addresses. None if it must take the general path."""
    if forward_ad._current_level >= 0 or recorded_kernels() is not None:
        return None
    if not _PLAIN_TYPES.issuperset(map(type, tensors)):
        return None
    found: list[object] = []
    try:
        for x in tensors:
            found += x.dtype, x.device, x.shape, x.stride()
            found += x.data_ptr() % 16, x.is_neg(), x.requires_grad
    except RuntimeError:  # it is sparse or nested
        return None
    return tuple(found)


def _swapped(tensors: Sequence[Any]) -> list[Any]:
    """Turns the first three from [B, H, S, D] to [B, S, H, D], or back."""
    return [*(x.transpose(1, 2) for x in tensors[:3]), *tensors[3:]]


def _address_offset(kind: Any, name: str) -> int:
    if name == "seed_array":
        return int(kind.rng.offset + abi.Rng.seed_pointer.offset)
    return int(getattr(kind, name).offset)


class _Pass:
    """An operation's struct, then any that it points to, each with the names of its tensors."""

    def __init__(
        self,
        title: str,
        context: Context,
        operation: Operation,
        plan: Handle,
        *structs: tuple[Any, Sequence[str]],
    ) -> None:
        self._title, self._context, self._plan = title, context, plan
        self._launch = operation.unchecked[0]
        args = structs[0][0]
        args.workspace_bytes = size = on_behalf_of(title, operation.workspace_size, plan, args)
        self._workspace_bytes = size and size + abi.WORKSPACE_ALIGNMENT
        self._workspace_word = type(args).workspace.offset // _WORD
        self._forward_word = type(args).forward.offset // _WORD if len(structs) > 1 else 0
        self._first_size = ctypes.sizeof(args)
        image = b""
        self._words: list[int] = []
        for each, names in structs:
            self._words += [(len(image) + _address_offset(type(each), x)) // _WORD for x in names]
            image += bytes(each)
        self._image = image
        # Each call takes a copy for itself, because other threads may be here too.
        self._idle: list[Any] = []

    def _copy(self) -> Any:
        words = (ctypes.c_uint64 * (len(self._image) // _WORD)).from_buffer_copy(self._image)
        if self._forward_word:
            words[self._forward_word] = ctypes.addressof(words) + self._first_size
        return words

    def run(self, tensors: Sequence[Tensor]) -> None:
        try:
            words = self._idle.pop()
        except IndexError:
            words = self._copy()
        for word, x in zip(self._words, tensors, strict=True):
            words[word] = x.data_ptr()
        if self._workspace_bytes:
            workspace = tensors[0].new_empty(self._workspace_bytes, dtype=torch.uint8)
            address = workspace.data_ptr()
            words[self._workspace_word] = address + -address % abi.WORKSPACE_ALIGNMENT
        if status := self._launch(self._plan, self._context.stream(), words):
            on_behalf_of(self._title, check, status)
        self._idle.append(words)


class _Replay:
    """For inputs that are laid out like these, of which it keeps none."""

    def __init__(self, shortcut: Shortcut, named: dict[str, Tensor]) -> None:
        self.function, self.context = function, context = shortcut.function, shortcut.context
        self._names = [*named, *function.outputs]
        inputs = {name: named.get(name) for name in function.inputs}
        self._tape = Tape(function, context, list(inputs.values()))
        self._wanted = [name in ("q", "k", "v") or x.requires_grad for name, x in named.items()]

        specs = function.results(context.arrays, inputs, True)
        self.out_shape, self.lse_shape = (shape for shape, _ in specs)
        outputs = zip(function.outputs, (context.arrays.empty(*x) for x in specs), strict=True)
        plan, args = function.pack(context, inputs | dict(outputs))
        operation = function.operations[0]
        self.forward = _Pass(function.title, context, operation, plan, (args, self._names))
        # For the latest backward pass: its key, itself, and each gradient's shape and strides.
        self.backward: tuple[Hashable, _Pass | None, list[Any]] = None, None, []

    def pack_backward(
        self, saved: Sequence[Tensor], dout: Tensor
    ) -> tuple[_Pass | None, list[Any]]:
        """No pass if a tensor needs a copy."""
        function, arrays = self.function, self.context.arrays
        named = {**dict(zip(self._names, _swapped(saved), strict=True)), "dout": dout}
        for name, x in named.items():
            accept = arrays.rows if name in ("q", "k", "v", "out", "dout") else arrays.accept
            if accept(name, x) is not x:
                return None, []
        results = [
            named[name].new_empty(named[name].shape) if wanted else None
            for name, wanted in zip(self._names, self._wanted, strict=False)
        ]
        gradients = {f"d{n}": x for n, x in zip(named, results, strict=False) if x is not None}
        plan, forward = function.pack(self.context, named | gradients)
        args = function.pack_backward(arrays, named | gradients, forward)
        structs = (args, ["dout", *gradients]), (forward, self._names)
        title, operation = f"backward of {function.title}", function.operations[1]
        layouts = [None if x is None else (x.shape, x.stride()) for x in _swapped(results)]
        return _Pass(title, self.context, operation, plan, *structs), layouts

    @eager
    def backward_in_full(self, saved: Sequence[Tensor], dout: Tensor) -> tuple[Tensor | None, ...]:
        named = dict(zip(self._names, _swapped(saved), strict=True))
        order = [x for x in (*self.function.inputs, *self.function.outputs) if x in named]
        results = self._tape.backward([named[name] for name in order], (dout, None))
        found = dict(zip(order, results, strict=False))
        return None, *_swapped([found[name] for name in self._names if name in found])


class FastattnReplay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, replay: _Replay, *inputs: Tensor) -> Tensor:
        out = inputs[0].new_empty(replay.out_shape)
        saved = (*inputs, out, out.new_empty(replay.lse_shape, dtype=torch.float32))
        replay.forward.run(saved)
        ctx.replay = replay
        ctx.save_for_backward(*saved)
        return out

    @staticmethod
    def backward(ctx: Any, dout: Tensor) -> Any:
        replay, saved = ctx.replay, ctx.saved_tensors
        if _is_intercepted() or torch.is_grad_enabled() or not (key := _layouts((dout, *saved))):
            return replay.backward_in_full(saved, dout)
        # A GPU keeps forward's cap on the backend; the CPU takes the present count of threads.
        if not dout.is_cuda and replay.context is not context_for(replay.context.arrays):
            return replay.backward_in_full(saved, dout)
        key = key, torch._C._get_deterministic_algorithms()
        known, backward, layouts = replay.backward
        if key != known:
            backward, layouts = replay.pack_backward(saved, dout)
            replay.backward = key, backward, layouts
        if backward is None:
            return replay.backward_in_full(saved, dout)
        results, tensors = [None], [dout]
        for x, layout in zip(saved, layouts, strict=False):
            results.append(result := layout and x.new_empty_strided(*layout))
            if layout:
                tensors.append(result)
        backward.run((*tensors, *saved))
        return tuple(results)


# Its Python wrapper serves only torch.func, whose calls never come here.
_apply: Callable[..., Tensor] = super(torch.autograd.Function, FastattnReplay).apply

# True: the call has come once. False: it can have no replay.
_known: dict[Hashable, _Replay | bool] = {}


def _new_replay(operands: Sequence[Tensor], options: dict[str, Any]) -> _Replay | bool:
    q, k, v = _swapped(operands)
    tensors = {name: x for name, x in options.items() if isinstance(x, Tensor)}
    if options.get("dropout_p"):
        tensors["seed"] = q.new_empty(1, dtype=torch.int64)
    if (shortcut := attention_shortcut(q, k, v, **options | tensors)) is None:
        return False
    names = {label: name for name, label in shortcut.function.labels.items()} | {
        "seed": "seed_array"
    }
    return _Replay(
        shortcut, {"q": q, "k": k, "v": v} | {names.get(n, n): x for n, x in tensors.items()}
    )


def attend_again(
    query: Tensor, key: Tensor, value: Tensor, options: dict[str, Any]
) -> Tensor | None:
    """As `attend` on a padded batch with no seed. None unless autograd records a repeated call."""
    if not (query.requires_grad and torch.is_grad_enabled()) or _is_intercepted():
        return None
    if _saving_hooks(True):
        return None
    tensors: list[Any] = [query, key, value]
    values = [*options]
    for x in options.values():
        if type(x) not in _VALUE_TYPES:
            tensors.append(x)
            x = Tensor
        values.append(x)
    if (layouts := _layouts(tensors)) is None:
        return None
    kind = "cuda" if query.is_cuda else "cpu"
    setting = backend_cap() if query.is_cuda else thread_count(torch.get_num_threads())
    autocast = torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind)
    name = layouts, setting, autocast, *values
    replay = _known.get(name)
    if not isinstance(replay, _Replay):
        # Packing costs more than the general path, so shapes that never return get none.
        if replay is not False:
            replay = True if replay is None else _new_replay(tensors[:3], options)
            remember(_known, name, replay)
        if not isinstance(replay, _Replay):
            return None
    if replay.function.dropout_p > 0:
        tensors.append(replay.context.arrays.draw_seed())
    return _apply(replay, *tensors)

"""vmap of a pass: one call with the mapped axis folded into the batch, or else a loop."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from .._arrays.function import Function, Named
from .._runtime import abi

Shape: TypeAlias = tuple[int, ...]
# (arrays, the shapes of the gradients to compute) -> results, all by name.
Pass: TypeAlias = Callable[[Named, Mapping[str, Shape]], Named]


@dataclass(frozen=True)
class _Batch:
    """How a function's padded batch runs along the first axis of its arrays."""

    first: str  # an array that has the batch in both passes
    # Arrays that all sequences share, if they have no more than this rank.
    shared: Mapping[str, int]
    broadcast: Collection[str] = ()  # arrays whose first extent may be 1


# Backward reads a loss's saved buffer, whose layout depends on the whole batch. So those loop.
_BATCHES = {
    "attention": _Batch(
        "q", {"sinks": 1, "alibi": 1}, ("bias", "alibi", "mask", "key_mask", "block_mask")
    ),
    "attention_merge": _Batch("out_a", {}),
    "delta_rule": _Batch("q", {}),
    "short_conv": _Batch("x", {"weight": 2, "bias": 1}),
    "wkv4": _Batch("k", {"w": 1, "u": 1}),
    "wkv6": _Batch("r", {"u": 2, "log_decay": 2}),
    "wkv7": _Batch("r", {}),
}
_RAGGED = ("offsets", "offsets_q")
_RANDOM = ("seed_array", "offset_array")


def _folded_softmax(
    size: int, shapes: Mapping[str, Shape], own: Collection[str]
) -> dict[str, Shape] | None:
    """Its rows may have any leading axes, so the mapped one stays as it is."""
    rank = max(map(len, shapes.values()))
    if rank == abi.MAX_RANK:
        return None
    return {
        name: (size, *(1,) * (rank - len(shape)), *shape)
        for name, shape in shapes.items()
        if name in own or name not in ("bias", "mask", *_RANDOM)
    }


def _folded(
    function: Function, size: int, shapes: Mapping[str, Shape], own: Collection[str]
) -> dict[str, Shape] | None:
    """The new shapes of the arrays that change, or None if one call cannot do it all.

    `shapes` are one element's, and each element has its `own` of some arrays and all gradients.
    """
    # A dropout mask depends on the place in the batch, and an element must get its own call's.
    if getattr(function, "dropout_p", 0) or any(x in own for x in _RANDOM):
        return None
    if any(x in shapes for x in _RAGGED):
        return None
    if function.name == "softmax":
        return _folded_softmax(size, shapes, own)
    batch = _BATCHES.get(function.name)
    if batch is None or (function.name == "attention_merge" and len(shapes["out_a"]) == 3):
        return None
    count, folded = shapes[batch.first][0], {}
    for name, shape in shapes.items():
        input_name = name if name in function.inputs else name.removeprefix("d")
        if name in _RANDOM or len(shape) <= batch.shared.get(input_name, 0):
            if name in own:
                return None
        elif name in batch.broadcast and shape[0] == 1 and not {name, f"d{name}"} & {*own}:
            continue
        elif shape[0] == count:
            folded[name] = (size * count, *shape[1:])
        else:
            return None
    return folded


def mappable(function: Function, run: Pass, named: Named, wanted: Mapping[str, Shape]) -> Named:
    """run(named, wanted), with a rule for vmap. `named` holds no None."""
    result_shapes: dict[str, Shape] = {}

    def rule(size: int, flags: Any, arrays: Named) -> tuple[Named, dict[str, bool]]:
        mapped = {name: x for name, x in arrays.items() if flags[0][name]}
        shapes = {name: x.shape[name in mapped :] for name, x in arrays.items()}
        folded = _folded(function, size, {**shapes, **wanted}, {*mapped, *wanted})
        if folded is None:
            results = jax.lax.map(lambda own: mappable(function, run, arrays | own, wanted), mapped)
        else:
            whole = arrays | {
                name: jnp.broadcast_to(x, (size, *shapes[name])).reshape(folded[name])
                for name, x in arrays.items()
                if name in folded
            }
            results = mappable(function, run, whole, {name: folded[name] for name in wanted})
            results = {name: x.reshape(size, *result_shapes[name]) for name, x in results.items()}
        return results, dict.fromkeys(results, True)

    def noting_shapes(arrays: Named) -> Named:
        results = run(arrays, wanted)
        result_shapes.update({name: x.shape for name, x in results.items()})
        return results

    call = jax.custom_batching.custom_vmap(noting_shapes)
    call.def_vmap(rule)
    return dict(call(named))

"""vmap of a pass: one call with the mapped axis folded into the batch, or else a loop."""

import contextlib
from collections.abc import Callable, Mapping, Set
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp

from .._arrays.function import Function, Named
from .._runtime import abi
from .._runtime.errors import ArgumentError

Shape: TypeAlias = tuple[int, ...]
# (arrays, the shapes of the gradients to compute) -> results, all by name.
Pass: TypeAlias = Callable[[Named, Mapping[str, Shape]], Named]

# These may have one entry for all sequences. XLA has no stride of 0, so to repeat one copies it.
_BROADCAST = ("bias", "mask", "key_mask", "block_mask", "alibi", "positions")


def _folded(
    function: Function, size: int, shapes: Mapping[str, Shape], own: Set[str]
) -> dict[str, Shape] | None:
    """The new shapes of the arrays that change, or None if one call cannot do it all.

    `shapes` are those of one element's arrays and results. Each element has its `own` of some.
    """
    ranks = dict(function.batch_ranks())
    ranks |= {f"d{name}": rank for name, rank in ranks.items()}
    if not ranks or "offsets" in shapes:
        return None
    # An output, or its gradient, always has the whole batch.
    lead = next(x for name in function.outputs for x in (name, f"d{name}") if x in shapes)
    whole, folded = shapes[lead], {}
    if not ranks[lead] <= len(whole) < abi.MAX_RANK:
        return None
    for name, shape in shapes.items():
        if name not in ranks or len(shape) < ranks[name]:
            if name in own:
                return None
        elif function.broadcasts:
            if name in own or name not in _BROADCAST:
                folded[name] = (size, *(1,) * (len(whole) - len(shape)), *shape)
        elif name in _BROADCAST and shape[0] == 1 and own.isdisjoint((name, f"d{name}")):
            continue
        elif shape[0] == whole[0]:
            folded[name] = (size * shape[0], *shape[1:])
        else:
            return None
    return folded


def mappable(function: Function, run: Pass, named: Named, wanted: Mapping[str, Shape]) -> Named:
    """run(named, wanted), with a rule for vmap. `named` holds no None."""
    result_shapes: dict[str, Shape] = {}

    def one_element(arrays: Named) -> Named:
        results = run(arrays, wanted)
        result_shapes.update({name: x.shape for name, x in results.items()})
        return results

    def all_elements(size: int, arrays: Named, mapped: Named) -> Named:
        shapes = {name: x.shape[name in mapped :] for name, x in arrays.items()}
        folded = _folded(function, size, shapes | result_shapes, {*mapped, *result_shapes})
        # One element may be within the library's limits where all together are not.
        with contextlib.suppress(ArgumentError):
            if folded is not None:
                whole = arrays | {
                    name: jnp.broadcast_to(x, (size, *shapes[name])).reshape(folded[name])
                    for name, x in arrays.items()
                    if name in folded
                }
                results = mappable(function, run, whole, {name: folded[name] for name in wanted})
                return {name: x.reshape(size, *result_shapes[name]) for name, x in results.items()}
        return dict(jax.lax.map(lambda own: mappable(function, run, arrays | own, wanted), mapped))

    def rule(size: int, flags: Any, arrays: Named) -> tuple[Named, dict[str, bool]]:
        results = all_elements(size, arrays, {x: arrays[x] for x in arrays if flags[0][x]})
        return results, dict.fromkeys(results, True)

    call = jax.custom_batching.custom_vmap(one_element)
    call.def_vmap(rule)
    return dict(call(named))

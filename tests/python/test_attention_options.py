"""A public function hands its keywords on by position, which must be where they are declared."""

import inspect
from types import ModuleType
from typing import Any

import numpy as np
import pytest

import fastattn
from fastattn._ops.attention import dense, paged
from fastattn.blocksparse import _attention as sparse


class HandedOn(Exception):
    pass


def hand_on(*arguments: Any) -> None:
    raise HandedOn(*arguments[-2:])


@pytest.mark.parametrize(
    ("module", "public"),
    [(dense, dense.attention), (paged, paged.attention_paged), (sparse, sparse.attention)],
)
def test_each_keyword_reaches_its_own_place(
    monkeypatch: pytest.MonkeyPatch, module: ModuleType, public: Any
) -> None:
    if module is sparse:
        monkeypatch.setattr(module, "_prepare", hand_on)
    else:
        monkeypatch.setattr(module._SHORTCUTS, "_prepare", hand_on)
    names = set(inspect.signature(public).parameters) - {"q", "return_lse", "out"}
    with pytest.raises(HandedOn) as caught:
        public(np.ones(1), **{name: name for name in names})
    given, values = caught.value.args
    assert list(given[1:]) == module._OPTIONS._arrays[1:]
    places = zip(module._OPTIONS._values, values, strict=False)
    assert all(value == name for name, value in places if name in names)
    assert names - {"layout"} <= {*given[1:], *values}


@pytest.mark.parametrize("name", ["casual", "return_lse", "out", "offsets_q"])
def test_only_a_forward_option_is_taken(name: str) -> None:
    q = np.ones((1, 2, 1, 4), "f")
    with pytest.raises(TypeError, match=f"unexpected keyword argument '{name}'"):
        fastattn.attention_kernel(q, q, q, **{name: True})

"""What a model hands from the mask function to the attention function.

Most models only pass it on, and the kernels get its structure. Some compute with it, or have
attention of their own. To those it is eager attention's mask, which is made on first use.
"""

from typing import Any

import torch
from torch import Tensor


class Structure:
    """Which keys each query sees, as keywords of `attention`."""

    def __init__(
        self,
        shape: tuple[int, ...],
        options: dict[str, Any],
        shift: int | Tensor = 0,
        documents: Tensor | None = None,
        offsets: Tensor | None = None,
        chunk_size: int | None = None,
    ) -> None:
        self.shape = shape  # [B, 1, Sq, Sk]
        self.options = options
        self.shift = shift  # a band's diagonal joins query i to key i + shift
        self.documents = documents  # [B, S], a number for each token's document
        self.offsets = offsets  # where the documents start
        self.chunk_size = chunk_size  # if chunks cut the documents, or stand in for them
        self._additive: Tensor | None = None

    def to(self, device: torch.device) -> "Structure":
        def move(x: Any) -> Any:
            return x.to(device) if isinstance(x, Tensor) else x

        options = {name: move(x) for name, x in self.options.items()}
        rest = (move(x) for x in (self.shift, self.documents, self.offsets, self.chunk_size))
        return Structure(self.shape, options, *rest)

    def _window(self) -> tuple[int, int]:
        left, right = self.options.get("window", (-1, 0 if "causal" in self.options else -1))
        return left, right

    def empty_rows(self) -> Tensor | None:
        """[B, Sq], True for a query that sees no key. None if only an empty sequence has one."""
        if "mask" in self.options:
            return ~torch.any(self.visible(self.options["mask"].device)[:, 0], -1)
        (left, right), (queries, keys) = self._window(), self.shape[2:]
        everywhere = left < 0 and right < 0 and self.offsets is None
        if (real := self.options.get("key_mask")) is None or everywhere:
            return None
        diagonal = torch.arange(queries, device=real.device) + self.shift
        first = (diagonal - left).clamp(0, keys) if left >= 0 else torch.zeros_like(diagonal)
        end = (diagonal + right + 1).clamp(0, keys) if right >= 0 else torch.full_like(first, keys)
        real_before = torch.nn.functional.pad(real.cumsum(1), (1, 0))
        if self.offsets is None:
            return real_before[:, end] == real_before[:, first]
        tokens = torch.arange(real.numel(), dtype=torch.int32, device=real.device).view(real.shape)
        following = torch.searchsorted(self.offsets, tokens, right=True)
        first = torch.maximum(first, self.offsets[following - 1] - tokens[:, :1])
        end = torch.minimum(end, self.offsets[following] - tokens[:, :1])
        return real_before.gather(1, end) == real_before.gather(1, first)

    def visible(self, device: torch.device) -> Tensor:
        """Booleans [B, 1, Sq, Sk]."""
        options = self.options
        if "mask" in options:
            visible: Tensor = options["mask"]
            padding = options.get("key_mask")
            return visible if padding is None else visible & padding[:, None, None]
        queries, keys = (torch.arange(length, device=device) for length in self.shape[2:])
        ahead = keys - (queries + self.shift)[:, None]
        left, right = self._window()
        visible = torch.ones(self.shape, dtype=torch.bool, device=device)
        if left >= 0:
            visible &= ahead >= -left
        if right >= 0:
            visible &= ahead <= right
        if "key_mask" in options:
            visible &= options["key_mask"][:, None, None]
        if self.documents is not None:
            visible &= self.documents[:, None, :, None] == self.documents[:, None, None]
        return visible

    def additive(self, dtype: torch.dtype, device: torch.device) -> Tensor:
        """Zero for a visible pair, and otherwise the type's lowest number."""
        if self._additive is None:
            zero = torch.zeros((), dtype=dtype, device=device)
            self._additive = torch.where(self.visible(device), zero, torch.finfo(dtype).min)
        return self._additive

    def holds(self) -> bool:
        """False if the model may have written to the additive mask.

        Reading it must not count: a layer that is recomputed for its gradients has to take the
        way that it took before. Where writes are not counted, nothing is recomputed so.
        """
        if self._additive is None:
            return True
        if torch.compiler.is_compiling() or self._additive.is_inference():
            return False
        return self._additive._version == 0


# What needs no elements. torch.compile asks most of it of each input.
_PROPERTIES = """
    _base device dtype grad grad_fn is_cpu is_cuda is_leaf is_meta is_mkldnn is_nested is_quantized
    is_sparse layout names ndim requires_grad shape
"""
_METHODS = """
    _is_view dim element_size get_device is_complex is_conj is_contiguous is_floating_point
    is_inference is_neg numel size storage_offset stride untyped_storage
"""
_DESCRIPTIONS = (
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES.split() if hasattr(Tensor, name)),
    *(getattr(Tensor, name) for name in _METHODS.split()),
    vars(torch._C.TensorBase)["requires_grad"].__set__,
)


class LazyMask(Tensor):
    """A tensor [B, 1, Sq, Sk] that every operation replaces with the additive mask.

    It has to be a tensor, because some models extend only a mask that is one.
    """

    structure: Structure

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = {} if kwargs is None else kwargs
        if func in _DESCRIPTIONS:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        # Activation checkpointing and accelerate do these to whatever a layer is given.
        if func is Tensor.detach or func is Tensor.contiguous:
            return args[0]
        if func is Tensor.to and isinstance(mask := args[0], LazyMask) and mask.structure.holds():
            probe = torch.empty(0, dtype=mask.dtype, device=mask.device)
            moved = probe.to(*plain(args[1:]), **kwargs)
            if moved is probe:
                return mask
            if moved.dtype == mask.dtype:
                return lazy_mask(mask.structure.to(moved.device), mask.dtype, moved.device)
        return func(*plain(args), **{name: plain(x) for name, x in kwargs.items()})


def lazy_mask(structure: Structure, dtype: torch.dtype, device: torch.device | str) -> LazyMask:
    # Its one element is NaN, so that code which gets round PyTorch to read it goes visibly wrong.
    stand_in = torch.full((), torch.nan, dtype=dtype, device=device).expand(structure.shape)
    mask = stand_in.as_subclass(LazyMask)
    mask.structure = structure
    return mask


def plain(x: Any) -> Any:
    """x, with the additive mask in place of each lazy one."""
    if isinstance(x, LazyMask):
        return x.structure.additive(x.dtype, x.device)
    if type(x) in (tuple, list):
        return type(x)([plain(member) for member in x])
    return x

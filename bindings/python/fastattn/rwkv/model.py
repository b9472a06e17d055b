"""A whole RWKV-4 model on PyTorch tensors: an embedding look-up, and then only library calls."""

import abc
import itertools
from collections.abc import Callable, Container, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._ops.arguments import integer
from .._runtime.errors import ArgumentError
from . import AttWeights, FfnWeights, Matrix, att, ffn, head, quantize

# A tuple for each layer. RWKV-4's is att's sx, aa, bb and pp, then ffn's sx, each [B, C].
ModelState = list[tuple[Tensor, ...]]

_FRESH_PP = -1e30
_NAMES_SHOWN = 8


class Layer(NamedTuple):
    att: AttWeights
    ffn: FfnWeights
    scale: float  # of the layer's output


def _may_be_weight(name: str, value: Any) -> bool:
    """False for what is saved beside a model, such as a step, a loss or a generator's state."""
    if not isinstance(value, (Tensor, np.ndarray)):
        return False
    floating = value.is_floating_point() if isinstance(value, Tensor) else value.dtype.kind == "f"
    return "." in name or (floating and value.ndim > 0)


def refuse_unknown(weights: Mapping[str, Any], known: Container[str], model: str) -> None:
    """Raises if the checkpoint is of a variant of `model`, whose results would be wrong."""
    unknown = [x for x in weights if x not in known and _may_be_weight(x, weights[x])]
    if unknown:
        rest = len(unknown) - _NAMES_SHOWN
        names = ", ".join(unknown[:_NAMES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")
        raise ArgumentError(
            f"the checkpoint has {names}, which {model} does not use: it is of another "
            "architecture, or else remove what is not a weight"
        )


class _Loader:
    """Brings a checkpoint's tensors to the device, one at a time."""

    def __init__(
        self, weights: Mapping[str, Any], dtype: torch.dtype, device: torch.device, uint8: bool
    ) -> None:
        self._weights, self._dtype, self._device, self._uint8 = weights, dtype, device, uint8
        self.names_read: set[str] = set()

    def tensor(self, name: str) -> Tensor:
        if name not in self._weights:
            raise ArgumentError(f"the checkpoint has no {name}, which an RWKV-4 model needs")
        self.names_read.add(name)
        return torch.as_tensor(self._weights[name]).detach().to(self._device)

    def vector(self, name: str) -> Tensor:
        return self.tensor(name).float().flatten()

    def norm(self, name: str) -> tuple[Tensor, Tensor]:
        return self.vector(f"{name}.weight"), self.vector(f"{name}.bias")

    def matrix(self, name: str, divisor: int = 1) -> Matrix | Tensor:
        weight = self.tensor(f"{name}.weight").T
        if divisor > 1:
            weight = weight.float() / divisor
        return quantize(weight) if self._uint8 else weight.to(self._dtype)

    def layer(self, index: int, rescale_every: int) -> Layer:
        block = f"blocks.{index}"
        if f"{block}.att.ln_x.weight" in self._weights:
            raise ArgumentError(f"the checkpoint has {block}.att.ln_x, so it is RWKV-5 or later")
        divisor = 2 ** (index // rescale_every) if rescale_every else 1
        time_mixing = AttWeights(
            *self.norm(f"{block}.ln1"),
            k_mix=self.vector(f"{block}.att.time_mix_k"),
            v_mix=self.vector(f"{block}.att.time_mix_v"),
            r_mix=self.vector(f"{block}.att.time_mix_r"),
            key=self.matrix(f"{block}.att.key"),
            value=self.matrix(f"{block}.att.value"),
            receptance=self.matrix(f"{block}.att.receptance"),
            output=self.matrix(f"{block}.att.output", divisor),
            w=-self.vector(f"{block}.att.time_decay").exp(),
            u=self.vector(f"{block}.att.time_first"),
        )
        channel_mixing = FfnWeights(
            *self.norm(f"{block}.ln2"),
            k_mix=self.vector(f"{block}.ffn.time_mix_k"),
            r_mix=self.vector(f"{block}.ffn.time_mix_r"),
            key=self.matrix(f"{block}.ffn.key"),
            value=self.matrix(f"{block}.ffn.value", divisor),
            receptance=self.matrix(f"{block}.ffn.receptance"),
        )
        halves = rescale_every and (index + 1) % rescale_every == 0
        return Layer(time_mixing, channel_mixing, 0.5 if halves else 1.0)


class RecurrentModel(abc.ABC):
    """What generating text needs from a model of any version."""

    device: torch.device
    embedding: Tensor  # [V, C]

    @abc.abstractmethod
    def new_state(self, rows: int = 1) -> ModelState:
        """A fresh state for a batch."""

    @abc.abstractmethod
    def __call__(self, tokens: Tensor, state: ModelState | None = None) -> Tensor:
        """The logits [B, V] after the last of tokens [B] or [B, T]. `state` is updated in place."""

    def graphed(self, tokens: Tensor, state: ModelState | None = None) -> Callable[[], Tensor]:
        """A function that gives self(tokens, state) for what they then hold.

        On a GPU it replays a CUDA graph, and each call overwrites the last one's result.
        """
        if self.device.type != "cuda":
            return lambda: self(tokens, state)
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(tokens.device)
        stream.wait_stream(torch.cuda.current_stream(tokens.device))
        with torch.cuda.stream(stream):
            # Loads the kernels and cuBLAS before the capture, and leaves the state alone.
            self(tokens, None if state is None else self.new_state(len(tokens)))
            stream.synchronize()
            with torch.cuda.graph(graph, stream=stream):
                logits = self(tokens, state)

        # The graph holds only addresses, so the function keeps their owners alive.
        def replay(_owners: object = (self, tokens, state)) -> Tensor:
            graph.replay()
            return logits

        return replay


class Model(RecurrentModel):
    """An RWKV-4 language model, for inference.

    Args:
        weights: tensors or NumPy arrays under a checkpoint's names, with matrices [out, in].
            One that RWKV-4 does not use is refused.
        uint8: quantise the blocks' matrices and the head.
        rescale_every: halve x after this many layers, which keeps float16 in range and changes
            the logits only through LayerNorm's eps. 0 is never. The default is 6 for float16.
    """

    def __init__(
        self,
        weights: Mapping[str, Any],
        *,
        dtype: torch.dtype = torch.float32,
        device: torch.device | str = "cpu",
        uint8: bool = False,
        rescale_every: int | None = None,
    ) -> None:
        if rescale_every is None:
            rescale_every = 6 if dtype == torch.float16 else 0
        rescale_every = integer("rescale_every", rescale_every, low=0)
        self.dtype, self.device = dtype, torch.device(device)
        load = _Loader(weights, dtype, self.device, uint8)
        table = load.tensor("emb.weight").float()
        self.embedding = torch.layer_norm(table, table.shape[1:], *load.norm("blocks.0.ln0"))
        self.embedding = self.embedding.to(dtype)
        depth = next(n for n in itertools.count(1) if f"blocks.{n}.ln1.weight" not in weights)
        self.layers = [load.layer(index, rescale_every) for index in range(depth)]
        self.ln_out, self.head = load.norm("ln_out"), load.matrix("head")
        refuse_unknown(weights, load.names_read, "RWKV-4")

    def new_state(self, rows: int = 1) -> ModelState:
        """A fresh state for a batch, or a pool of slots."""
        state: ModelState = []
        for layer in self.layers:
            att_sx, ffn_sx = self.embedding.new_zeros(2, rows, self.embedding.shape[1])
            aa, bb, pp = layer.att.w.new_zeros(3, rows, len(layer.att.w))
            state.append((att_sx, aa, bb, pp.fill_(_FRESH_PP), ffn_sx))
        return state

    def hidden(
        self,
        tokens: Tensor,
        state: ModelState | None = None,
        *,
        lengths: Tensor | None = None,
        slots: Tensor | None = None,
    ) -> Tensor:
        """The last layer's output for tokens [B] or [B, T]. `state` is updated in place.

        `lengths` and `slots` are as for `att`.
        """
        if state is not None and len(state) != len(self.layers):
            raise ArgumentError(f"state has {len(state)} layers, but the model {len(self.layers)}")
        x = torch.nn.functional.embedding(tokens, self.embedding)
        shared: dict[str, Any] = {"lengths": lengths, "slots": slots, "out": x}
        for index, layer in enumerate(self.layers):
            before: Any = (None, None) if state is None else (state[index][:4], state[index][4])
            after: Any = before if slots is None else (None, None)
            att(x, layer.att, before[0], state_out=after[0], **shared)
            ffn(x, layer.ffn, before[1], state_out=after[1], scale=layer.scale, **shared)
        return x

    def logits(self, hidden: Tensor) -> Tensor:
        """float32 [..., V] from [..., C]."""
        rows = hidden.reshape(-1, hidden.shape[-1])
        out = rows.new_empty(len(rows), len(self.embedding), dtype=torch.float32)
        head(rows, *self.ln_out, self.head, out=out)
        return out.view(*hidden.shape[:-1], len(self.embedding))

    def __call__(self, tokens: Tensor, state: ModelState | None = None) -> Tensor:
        x = self.hidden(tokens, state)
        return self.logits(x[:, -1] if x.ndim == 3 else x)

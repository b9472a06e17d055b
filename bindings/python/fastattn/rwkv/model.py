"""Whole RWKV-4 and RWKV-7 models on PyTorch tensors: an embedding look-up, then library calls."""

import abc
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._arrays import arrays_of
from .._ops.arguments import integer
from .._runtime.errors import ArgumentError
from ._blocks import AttWeights, FfnWeights, att, ffn, head
from ._blocks7 import Att7Weights, Ffn7Weights, att7, ffn7
from ._call import Matrix
from ._capture import capturing
from ._checkpoint import Loader, read_file, under_official_names, version_of

# A tuple for each layer. RWKV-4's is att's sx, aa, bb and pp, then ffn's sx, each [B, C].
# RWKV-7's is att7's sx [B, C] and S [B, H, N, N], then ffn7's sx.
ModelState = list[tuple[Tensor, ...]]

_FRESH_PP = -1e30


class Layer(NamedTuple):
    att: AttWeights
    ffn: FfnWeights
    scale: float  # of the layer's output


class Layer7(NamedTuple):
    att: Att7Weights
    ffn: Ffn7Weights
    bias: Tensor | None  # is added with the attention's output; released models have none


def _indices(tokens: Tensor, **tables: Tensor | None) -> dict[str, Any]:
    """Those that are given, as int32, so that no block has to convert them."""
    arrays = arrays_of("tokens", tokens)
    return {name: arrays.indices(name, x) for name, x in tables.items() if x is not None}


def _check_state(state: ModelState | None, depth: int, parts: int) -> None:
    if state is None:
        return
    if len(state) != depth:
        raise ArgumentError(f"state has {len(state)} layers, but the model {depth}")
    for layer in state:
        if len(layer) != parts:
            raise ArgumentError(f"state has {len(layer)} tensors in a layer, but must have {parts}")


class RecurrentModel(abc.ABC):
    """The calls of a model of either version."""

    dtype: torch.dtype
    device: torch.device
    embedding: Tensor  # [V, C], after ln0
    ln_out: tuple[Tensor, Tensor]
    head: Matrix | Tensor
    head_bias: Tensor | None = None

    @abc.abstractmethod
    def new_state(self, rows: int = 1) -> ModelState:
        """A fresh state for a batch, or a pool of slots."""

    @abc.abstractmethod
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

    def logits(self, hidden: Tensor) -> Tensor:
        """float32 [..., V] from [..., C]."""
        rows = hidden.reshape(-1, hidden.shape[-1])
        out = rows.new_empty(len(rows), len(self.embedding), dtype=torch.float32)
        head(rows, *self.ln_out, self.head, out=out)
        if self.head_bias is not None:
            out += self.head_bias
        return out.view(*hidden.shape[:-1], len(self.embedding))

    def __call__(
        self,
        tokens: Tensor,
        state: ModelState | None = None,
        *,
        lengths: Tensor | None = None,
        slots: Tensor | None = None,
    ) -> Tensor:
        """The logits [B, V] after each row's last token. The arguments are those of `hidden`."""
        x = self.hidden(tokens, state, lengths=lengths, slots=slots)
        if x.ndim == 2:
            return self.logits(x)
        if x.shape[1] == 0:
            raise ArgumentError(f"tokens has shape {list(tokens.shape)}, but T must be at least 1")
        if lengths is None:
            return self.logits(x[:, -1])
        last = (lengths.long() - 1).clamp(0, x.shape[1] - 1)
        return self.logits(x.take_along_dim(last[:, None, None], 1)[:, 0])

    def graphed(
        self,
        tokens: Tensor,
        state: ModelState | None = None,
        *,
        lengths: Tensor | None = None,
        slots: Tensor | None = None,
    ) -> Callable[[], Tensor]:
        """A function that calls the model with these arguments, for what they then hold.

        On a GPU it replays a CUDA graph, and each call overwrites the last one's result.
        """
        tables = {x: y for x, y in (("lengths", lengths), ("slots", slots)) if y is not None}
        if self.device.type != "cuda":
            return lambda: self(tokens, state, **tables)
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(tokens.device)
        stream.wait_stream(torch.cuda.current_stream(tokens.device))
        with torch.cuda.stream(stream):
            # Loads the kernels and cuBLAS before the capture, and leaves the state alone.
            self(tokens, None if state is None else self.new_state(len(tokens)))
            stream.synchronize()
            with capturing(graph, stream):
                logits = self(tokens, state, **tables)

        # The graph holds only addresses, so the function keeps their owners alive.
        def replay(_owners: object = (self, tokens, state, tables)) -> Tensor:
            graph.replay()
            return logits

        return replay

    def _load_ends(self, loader: Loader, normalised: bool) -> int:
        """Loads the embedding and the head, and returns C."""
        self.dtype, self.device = loader.dtype, loader.device
        table = loader.tensor("emb.weight", None, None)
        vocabulary, channels = table.shape
        if normalised:
            norm = loader.norm("blocks.0.ln0", channels)
            table = torch.layer_norm(table.float(), [channels], *norm)
        self.embedding = table.to(self.dtype)
        self.ln_out = loader.norm("ln_out", channels)
        self.head = loader.matrix("head", channels, vocabulary)
        return channels


def _ffn_matrices(loader: Loader, block: str, channels: int, divisor: int = 1) -> dict[str, Any]:
    key = loader.matrix(f"{block}.ffn.key", channels, None)
    inner = (key.weight if isinstance(key, Matrix) else key).shape[1]
    return {"key": key, "value": loader.matrix(f"{block}.ffn.value", inner, channels, divisor)}


def _layer(loader: Loader, index: int, channels: int, rescale_every: int) -> Layer:
    block = f"blocks.{index}"
    if f"{block}.att.ln_x.weight" in loader:
        raise ArgumentError(f"the checkpoint has {block}.att.ln_x, so it is RWKV-5 or later")
    divisor = 2 ** (index // rescale_every) if rescale_every else 1
    w = -loader.vector(f"{block}.att.time_decay").exp()
    time_mixing = AttWeights(
        *loader.norm(f"{block}.ln1", channels),
        k_mix=loader.vector(f"{block}.att.time_mix_k", channels),
        v_mix=loader.vector(f"{block}.att.time_mix_v", channels),
        r_mix=loader.vector(f"{block}.att.time_mix_r", channels),
        key=loader.matrix(f"{block}.att.key", channels, len(w)),
        value=loader.matrix(f"{block}.att.value", channels, len(w)),
        receptance=loader.matrix(f"{block}.att.receptance", channels, len(w)),
        output=loader.matrix(f"{block}.att.output", len(w), channels, divisor),
        w=w,
        u=loader.vector(f"{block}.att.time_first", len(w)),
    )
    channel_mixing = FfnWeights(
        *loader.norm(f"{block}.ln2", channels),
        k_mix=loader.vector(f"{block}.ffn.time_mix_k", channels),
        r_mix=loader.vector(f"{block}.ffn.time_mix_r", channels),
        receptance=loader.matrix(f"{block}.ffn.receptance", channels, channels),
        **_ffn_matrices(loader, block, channels, divisor),
    )
    halves = rescale_every and (index + 1) % rescale_every == 0
    return Layer(time_mixing, channel_mixing, 0.5 if halves else 1.0)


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
        weights: Mapping[str, Any] | Loader,
        *,
        dtype: torch.dtype = torch.float32,
        device: torch.device | str = "cpu",
        uint8: bool = False,
        rescale_every: int | None = None,
    ) -> None:
        loader = weights if isinstance(weights, Loader) else Loader(weights, dtype, device, uint8)
        if rescale_every is None:
            rescale_every = 6 if loader.dtype == torch.float16 else 0
        rescale_every = integer("rescale_every", rescale_every, low=0)
        loader.model = "RWKV-4"
        channels, depth = self._load_ends(loader, normalised=True), loader.depth()
        self.layers = [_layer(loader, index, channels, rescale_every) for index in range(depth)]
        loader.finish()

    def new_state(self, rows: int = 1) -> ModelState:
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
        _check_state(state, len(self.layers), 5)
        x = torch.nn.functional.embedding(tokens, self.embedding)
        shared = {**_indices(tokens, lengths=lengths, slots=slots), "out": x}
        for index, layer in enumerate(self.layers):
            before: Any = (None, None) if state is None else (state[index][:4], state[index][4])
            after: Any = before if slots is None else (None, None)
            att(x, layer.att, before[0], state_out=after[0], **shared)
            ffn(x, layer.ffn, before[1], state_out=after[1], scale=layer.scale, **shared)
        return x


def _att7_weights(loader: Loader, index: int, channels: int) -> Att7Weights:
    at = f"blocks.{index}.att"
    r_k = loader.tensor(f"{at}.r_k", None, None).float()
    width = r_k.numel()
    parts: dict[str, Any] = {"r_k": r_k, "output": loader.matrix(f"{at}.output", width, channels)}
    parts["ln_weight"], parts["ln_bias"] = loader.norm(f"blocks.{index}.ln1", channels)
    parts["ln_x_weight"], parts["ln_x_bias"] = loader.norm(f"{at}.ln_x", width)
    for name in ("receptance", "key", "value"):
        parts[name] = loader.matrix(f"{at}.{name}", channels, width)
    for name in ("x_r", "x_w", "x_k", "x_v", "x_a", "x_g"):
        parts[name] = loader.vector(f"{at}.{name}", channels)
    for name in ("k_k", "k_a", "w0", "a0", "v0")[: 5 if index else 4]:
        parts[name] = loader.vector(f"{at}.{name}", width)
    for pair in "wagv" if index else "wag":
        down = loader.tensor(f"{at}.{pair}1", channels, None).to(loader.dtype)
        up = loader.tensor(f"{at}.{pair}2", down.shape[1], width).to(loader.dtype)
        # With the long axis contiguous, rows are aligned whatever the rank.
        parts[f"{pair}1"], parts[f"{pair}2"] = down.T.contiguous().T, up.contiguous()
    return Att7Weights(**parts)


def _layer7(loader: Loader, index: int, channels: int) -> Layer7:
    block = f"blocks.{index}"
    time_mixing = _att7_weights(loader, index, channels)
    channel_mixing = Ffn7Weights(
        *loader.norm(f"{block}.ln2", channels),
        x_k=loader.vector(f"{block}.ffn.x_k", channels),
        **_ffn_matrices(loader, block, channels),
    )
    name = f"{block}.att.output.bias"
    return Layer7(
        time_mixing, channel_mixing, loader.vector(name, channels) if name in loader else None
    )


class Model7(RecurrentModel):
    """An RWKV-7 language model, for inference. `load` makes one."""

    def __init__(self, loader: Loader) -> None:
        loader.model, depth = "RWKV-7", loader.depth()
        has_ln0 = "blocks.0.ln0.weight" in loader or "blocks.0.ln0.bias" in loader
        channels = self._load_ends(loader, normalised=has_ln0)
        if "head.bias" in loader:
            self.head_bias = loader.vector("head.bias", len(self.embedding))
        self.layers = [_layer7(loader, index, channels) for index in range(depth)]
        # Checkpoints often hold these, although RWKV-7 never reads them.
        unused = [f"blocks.0.att.v{part}" for part in "012"]
        unused += [f"blocks.{x}.ln0.{part}" for x in range(1, depth) for part in ("weight", "bias")]
        loader.finish(unused)

    def new_state(self, rows: int = 1) -> ModelState:
        state: ModelState = []
        for layer in self.layers:
            r_k = layer.att.r_k
            att_sx, ffn_sx = (self.embedding.new_zeros(rows, self.embedding.shape[1]) for _ in "af")
            state.append((att_sx, r_k.new_zeros(rows, *r_k.shape, r_k.shape[1]), ffn_sx))
        return state

    def hidden(
        self,
        tokens: Tensor,
        state: ModelState | None = None,
        *,
        cu_seqlens: Tensor | None = None,
        lengths: Tensor | None = None,
        slots: Tensor | None = None,
    ) -> Tensor:
        """As for any model. With `cu_seqlens`, tokens [T] are a ragged batch.

        A state's shifts may have any floating type, but are fastest in the model's.
        """
        _check_state(state, len(self.layers), 3)
        x, v_first = torch.nn.functional.embedding(tokens, self.embedding), None
        shared = {**_indices(tokens, cu_seqlens=cu_seqlens, lengths=lengths, slots=slots), "out": x}
        for index, layer in enumerate(self.layers):
            before: Any = (None, None)
            if state is not None:
                att_sx, matrices, ffn_sx = state[index]
                before = (att_sx.to(x.dtype), matrices), ffn_sx.to(x.dtype)
            after: Any = before if slots is None else (None, None)
            _, _, v_first = att7(x, layer.att, before[0], v_first, state_out=after[0], **shared)
            if layer.bias is not None:
                x += layer.bias
            ffn7(x, layer.ffn, before[1], state_out=after[1], **shared)
            if state is not None:
                for given, used in ((att_sx, before[0][0]), (ffn_sx, before[1])):
                    if given.dtype != used.dtype:
                        given.copy_(used)
        return x


def load(
    source: Mapping[str, Any] | str | os.PathLike[str],
    *,
    dtype: torch.dtype = torch.float32,
    device: torch.device | str = "cpu",
    uint8: bool = False,
    progress: Callable[[float], None] | None = None,
) -> Model | Model7:
    """An RWKV-4 or RWKV-7 model, as its tensors' names tell. One that it would not use is refused.

    Args:
        source: tensors or NumPy arrays by name, or the path of a .pth, .safetensors or .npz file.
        dtype: of the activations and the matrices: float16, bfloat16 or float32.
        uint8: quantise the blocks' large matrices and the head.
        progress: is called with the share loaded so far, which ends at 1.
    """
    if not isinstance(source, (Mapping, str, os.PathLike)):
        raise ArgumentError(f"source is of type {type(source).__name__}, not a mapping or a path")
    checkpoint = source if isinstance(source, Mapping) else read_file(Path(source))
    weights = under_official_names(checkpoint)
    # A model must outlast changes to its file, which may be mapped.
    loader = Loader(weights, dtype, device, uint8, progress, copy=checkpoint is not source)
    return Model(loader) if version_of(weights) == 4 else Model7(loader)

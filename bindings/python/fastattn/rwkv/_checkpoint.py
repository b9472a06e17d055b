"""Checkpoints: their files, the names that trainers give their tensors, and loading those."""

import math
import pickle
import re
import zipfile
from collections.abc import Callable, Container, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._runtime.errors import ArgumentError
from ._call import Matrix
from ._products import quantize

_NAMES_SHOWN = 8
_LFS_POINTER = b"version https://git-lfs"
# Where Lightning, DeepSpeed and training loops put the weights among their other records.
_NESTS = ("state_dict", "model_state_dict", "model", "module")
# What DistributedDataParallel, torch.compile, Lightning and transformers put before each name.
_WRAPPERS = re.compile(r"^((module|_orig_mod|_forward_module|model|rwkv)\.)+")
# The parts of a name that transformers' RWKV-4 spells differently.
_PARTS = {
    "embeddings": "emb",
    "pre_ln": "ln0",
    "attention": "att",
    "feed_forward": "ffn",
    "time_mix_key": "time_mix_k",
    "time_mix_value": "time_mix_v",
    "time_mix_receptance": "time_mix_r",
}
# RWKV-LM's digit-reversing model has names of its own, and counts its layers from 1.
_OUTER_MODULES = {"e": "emb", "lno": "ln_out", "o": "head"}
_LAYER_MODULES = {
    r"ln(\d+)a": "ln1",
    r"rwkv(\d+)": "att",
    r"rosa(\d+)\.o": "att.output",  # a constant that is added with the attention's output
    r"ln(\d+)b": "ln2",
    r"ffn(\d+)": "ffn",
}
# The first row with a tensor in the first block's att gives the version.
_VERSIONS = (
    (7, ("r_k", "x_r", "k_k")),
    (6, ("time_maa_x", "time_maa_k")),
    (5, ("time_faaaa", "ln_x.weight")),
    (4, ("time_first", "time_mix_k", "time_decay")),
)


def _read_tensors(path: Path, start: bytes) -> Any:
    suffix = path.suffix.lower()
    if suffix == ".npz":
        with np.load(path) as archive:
            return dict(archive)
    if suffix == ".safetensors" or start[8:9] == b"{":  # its header, after that one's length
        from safetensors.torch import load_file

        return load_file(path)
    try:
        return torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        if match := re.search(r"GLOBAL (\S+)", str(error)):
            raise ArgumentError(
                f"{path} holds an object of {match[1]}, and reading it can run code: if you trust "
                "the file, read it with torch.load(weights_only=False) and save only the weights"
            ) from None
        raise ValueError("PyTorch cannot read it") from None


def read_file(path: Path) -> Mapping[str, Any]:
    """Its tensors may be views of the file."""
    with path.open("rb") as file:
        start = file.read(len(_LFS_POINTER))
    if not start:
        raise ArgumentError(f"{path} is empty")
    if start == _LFS_POINTER:
        raise ArgumentError(f"{path} is a Git LFS pointer, not the weights: run `git lfs pull`")
    try:
        content = _read_tensors(path, start)
    except (ArgumentError, ImportError, MemoryError):
        raise
    except Exception as error:  # each reader has several kinds of its own
        raise ArgumentError(
            f"{path} is truncated, or not the .pth, .safetensors or .npz file that its name says "
            f"({error})"
        ) from None
    if not isinstance(content, Mapping):
        raise ArgumentError(f"{path} holds a {type(content).__name__}, not tensors by name")
    return content


def _official_name(name: str) -> str:
    name = _WRAPPERS.sub("", name)
    for pattern, module in _LAYER_MODULES.items():
        if match := re.match(rf"{pattern}\.", name):
            return f"blocks.{int(match[1]) - 1}.{module}.{name[match.end() :]}"
    first, *rest = (_PARTS.get(part, part) for part in name.split("."))
    return ".".join([_OUTER_MODULES.get(first, first) if rest else first, *rest])


def under_official_names(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """The weights, wherever a trainer has nested them, and without its prefixes."""
    nests = [inner for name in _NESTS if isinstance(inner := checkpoint.get(name), Mapping)]
    if nests and not any("." in str(name) for name in checkpoint):
        return under_official_names(nests[0])
    originals: dict[str, str] = {}
    for name in checkpoint:
        if (other := originals.setdefault(_official_name(str(name)), name)) != name:
            raise ArgumentError(f"the checkpoint has both {other} and {name}, for one tensor")
    return {official: checkpoint[name] for official, name in originals.items()}


def _listed(names: Sequence[str]) -> str:
    rest = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {rest} more" if rest > 0 else "")


def version_of(weights: Mapping[str, Any]) -> int:
    """4 or 7."""
    for version, marks in _VERSIONS:
        found = [name for mark in marks if (name := f"blocks.0.att.{mark}") in weights]
        if found and version in (4, 7):
            return version
        if found:
            raise ArgumentError(
                f"the checkpoint has {found[0]}, so it is RWKV-{version}, but only RWKV-4 and "
                "RWKV-7 run as whole models"
            )
    if "layers.0.attn.r_k" in weights:
        raise ArgumentError(
            "the checkpoint has layers.0.attn.r_k, so it is flash-linear-attention's conversion of "
            "RWKV-7: use the original, whose tensors are under blocks.0.att and so on"
        )
    raise ArgumentError(
        "the checkpoint has neither RWKV-4's blocks.0.att.time_first nor RWKV-7's "
        f"blocks.0.att.r_k, but {_listed(list(weights)) or 'nothing'}"
    )


def _is_floating(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.is_floating_point()
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def _may_be_weight(name: str, value: Any) -> bool:
    """False for what is saved beside a model, such as a step, a loss or a generator's state."""
    if not isinstance(value, (Tensor, np.ndarray)):
        return False
    return "." in name or (_is_floating(value) and value.ndim > 0)


class Loader:
    """Brings a checkpoint's tensors to the device, one at a time.

    `progress` is told the share of the elements that has been read. With `copy`, no result shares
    memory with the checkpoint.
    """

    def __init__(
        self,
        weights: Mapping[str, Any],
        dtype: torch.dtype,
        device: torch.device | str,
        uint8: bool,
        progress: Callable[[float], None] | None = None,
        copy: bool = False,
    ) -> None:
        if dtype not in (torch.float16, torch.bfloat16, torch.float32):
            raise ArgumentError(f"dtype is {dtype}, but must be torch.float16, bfloat16 or float32")
        self.dtype, self.device, self.model = dtype, torch.device(device), "RWKV"
        self._weights, self._uint8, self._progress, self._copy = weights, uint8, progress, copy
        self._unread = {
            name: max(1, math.prod(value.shape))
            for name, value in weights.items()
            if _may_be_weight(name, value)
        }
        self._total = sum(self._unread.values())

    def __contains__(self, name: str) -> bool:
        return name in self._weights

    def depth(self) -> int:
        depth = 1
        while f"blocks.{depth}.ln1.weight" in self:
            depth += 1
        return depth

    def tensor(self, name: str, *shape: int | None) -> Tensor:
        """In its stored type, without leading axes of 1. None in `shape` stands for any extent."""
        if name not in self:
            raise ArgumentError(f"the checkpoint has no {name}, which an {self.model} model needs")
        value = self._weights[name]
        if not _is_floating(value):
            kind = getattr(value, "dtype", type(value).__name__)
            raise ArgumentError(f"{name} has type {kind}, but must be a floating tensor or array")
        tensor = torch.as_tensor(value).detach()
        stored = list(tensor.shape)
        while tensor.ndim > len(shape) and len(tensor) == 1:
            tensor = tensor[0]
        if tensor.ndim != len(shape) or any(
            wanted not in (None, extent) for wanted, extent in zip(shape, tensor.shape, strict=True)
        ):
            wanted = ", ".join("any" if extent is None else str(extent) for extent in shape)
            raise ArgumentError(f"{name} has shape {stored}, but must have [{wanted}]")
        if self._unread.pop(name, None) and self._progress:
            self._progress(1 - sum(self._unread.values()) / self._total)
        return tensor.to(self.device, copy=self._copy)

    def vector(self, name: str, size: int | None = None) -> Tensor:
        return self.tensor(name, size).float()

    def norm(self, name: str, size: int) -> tuple[Tensor, Tensor]:
        return self.vector(f"{name}.weight", size), self.vector(f"{name}.bias", size)

    def matrix(
        self, name: str, inputs: int, outputs: int | None, divisor: int = 1
    ) -> Matrix | Tensor:
        """[in, out], from a checkpoint's [out, in]."""
        weight = self.tensor(f"{name}.weight", outputs, inputs).T
        if divisor > 1:
            weight = weight.float() / divisor
        if not self._uint8:
            return weight.to(self.dtype)
        return quantize(weight if weight.itemsize in (2, 4) else weight.float())

    def finish(self, unused: Container[str] = ()) -> None:
        """Raises if the checkpoint is of a variant, whose results would be wrong."""
        if unknown := [name for name in self._unread if name not in unused]:
            raise ArgumentError(
                f"the checkpoint has {_listed(unknown)}, which {self.model} does not use: it is of "
                "another architecture, or else remove what is not a weight"
            )
        if self._progress:
            self._progress(1)

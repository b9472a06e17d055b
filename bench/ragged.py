"""A ragged batch with its flat scores, and peers that make one call per sequence."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from cases import Call, require_close, require_finite

PEER_STREAMS = 16


class RaggedBatch:
    def __init__(self, lengths: Sequence[int], heads: int, device: torch.device) -> None:
        self.lengths, self.heads, self.device = list(lengths), heads, device
        self.token_count = sum(lengths)
        self.score_count = heads * sum(length**2 for length in lengths)
        offsets = torch.tensor(
            [0, *itertools.accumulate(lengths)], dtype=torch.int32, device=device
        )
        self.offsets: dict[str, Any] = {"cu_seqlens_q": offsets, "cu_seqlens_k": offsets}

    def split(self, tensor: torch.Tensor) -> list[torch.Tensor]:
        """Views of each sequence: [H, L, L] of flat scores, or [H, L, D] of tokens [T, H, D]."""
        if tensor.ndim == 3:
            return [part.transpose(0, 1) for part in tensor.split(self.lengths)]
        parts = tensor.split([self.heads * length**2 for length in self.lengths])
        return [part.view(self.heads, n, n) for part, n in zip(parts, self.lengths, strict=True)]

    def check(self, result: torch.Tensor, formula: Callable[[int], torch.Tensor]) -> None:
        """Compares the longest sequence, the shortest and the last with formula(index)."""
        require_finite(["the result"], [result])
        lengths, parts = self.lengths, self.split(result)
        for index in {lengths.index(max(lengths)), lengths.index(min(lengths)), len(lengths) - 1}:
            require_close(f"sequence {index}", parts[index], formula(index))

    def per_sequence(self, step: Callable[[int], object]) -> Call:
        """Runs step(index) for each sequence. On a GPU that is a graph, spread over streams."""
        indices = range(len(self.lengths))
        if self.device.type == "cpu":
            return lambda: [step(index) for index in indices]
        streams = [torch.cuda.Stream() for _ in range(PEER_STREAMS)]

        def spread() -> None:
            origin = torch.cuda.current_stream()
            for first, stream in enumerate(streams):
                stream.wait_stream(origin)
                with torch.cuda.stream(stream):
                    for index in indices[first::PEER_STREAMS]:
                        step(index)
            for stream in streams:
                origin.wait_stream(stream)

        spread()  # loads the kernels, and gives cuBLAS its workspace on each stream
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            spread()

        def replay(step: object = step) -> None:  # holds the tensors that the graph addresses
            graph.replay()

        return replay

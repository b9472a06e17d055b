"""From text to tokens and back, and generating tokens from a model."""

import ast
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor

from .._runtime.errors import ArgumentError, Error
from .model import RecurrentModel

_PROMPT_PIECE = 1024  # tokens read at once, which bounds the workspace
_BYTE_VALUES = 256
_MOST_PADDING = 255  # rows of an embedding that are no token, and only round its size up
_LEAST_TEMPERATURE = 1e-6  # any less counts as 0, which it could become in float32
_WORLD_LINE = re.compile(r"(\d+)\s+(b?(?:'.*'|\".*\"))\s+(\d+)")


class Tokenizer(Protocol):
    size: int  # one more than the highest token

    def encode(self, text: str) -> list[int]: ...

    def piece(self, token: int) -> bytes:
        """What the next token of a text adds to its UTF-8."""


def _utf8(text: str) -> bytes:
    """A command line's bytes as they were typed."""
    return text.encode(errors="surrogateescape")


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise ArgumentError(f"{path} is not UTF-8 text ({error})") from None


class ByteTokenizer:
    size = _BYTE_VALUES

    def encode(self, text: str) -> list[int]:
        return list(_utf8(text))

    def piece(self, token: int) -> bytes:
        return bytes([token])


class WorldTokenizer:
    """Takes the longest match. A line is a token, its text or bytes as a literal, and a length."""

    def __init__(self, path: Path) -> None:
        self._pieces: dict[int, bytes] = {}
        for number, line in enumerate(_read_text(path).split("\n"), 1):
            try:
                if line.strip():
                    self._add(line.strip())
            except ValueError as error:
                raise ArgumentError(
                    f"{path} has {line[:80]!r} in line {number}, but {error}"
                ) from None
        if not self._pieces:
            raise ArgumentError(f"{path} has no tokens")
        self._tokens = {piece: token for token, piece in self._pieces.items()}
        self._longest, self.size = max(map(len, self._tokens)), max(self._pieces) + 1

    def _add(self, line: str) -> None:
        match = _WORLD_LINE.fullmatch(line)
        try:
            piece = ast.literal_eval(match[2]) if match else None
        except (SyntaxError, ValueError):
            piece = None
        if not match or not isinstance(piece, (bytes, str)):
            raise ValueError("a line must be like 7 'ab' 2")
        piece = piece if isinstance(piece, bytes) else piece.encode()
        if len(piece) != int(match[3]):
            raise ValueError(f"that text has {len(piece)} bytes in UTF-8")
        if self._pieces.setdefault(int(match[1]), piece) != piece:
            raise ValueError("an earlier line has that token")

    def encode(self, text: str) -> list[int]:
        data, start, tokens = _utf8(text), 0, []
        while start < len(data):
            pieces = (data[start : start + size] for size in range(self._longest, 0, -1))
            piece = next((piece for piece in pieces if piece in self._tokens), None)
            if piece is None:
                raise ArgumentError(f"the vocabulary has no token for {data[start : start + 1]!r}")
            tokens.append(self._tokens[piece])
            start += len(piece)
        return tokens

    def piece(self, token: int) -> bytes:
        """The end of a text, and the rows that pad an embedding, are in no line."""
        return self._pieces.get(token, b"")


class JsonTokenizer:
    """A tokenizer.json, through the tokenizers package."""

    def __init__(self, path: Path) -> None:
        import tokenizers

        text = _read_text(path)
        try:
            self._tokenizer = tokenizers.Tokenizer.from_str(text)
        except Exception as error:  # it raises no narrower kind
            raise ArgumentError(f"{path} is not a tokenizer.json ({error})") from None
        self._tokenizer.no_truncation()  # a file saved in training keeps its batches' settings
        self._tokenizer.no_padding()
        self._stream = tokenizers.decoders.DecodeStream(skip_special_tokens=True)
        self.size: int = self._tokenizer.get_vocab_size()

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text).ids)

    def piece(self, token: int) -> bytes:
        return str(self._stream.step(self._tokenizer, token) or "").encode()


def load_tokenizer(path: Path | None) -> Tokenizer:
    if path is None:
        return ByteTokenizer()
    return WorldTokenizer(path) if path.suffix.lower() == ".txt" else JsonTokenizer(path)


def require_fit(tokenizer: Tokenizer, model: RecurrentModel) -> None:
    rows = len(model.embedding)
    if isinstance(tokenizer, ByteTokenizer) and rows != _BYTE_VALUES:
        raise ArgumentError(f"the model has {rows} tokens, not bytes, so it needs --tokenizer")
    if not 0 <= rows - tokenizer.size <= _MOST_PADDING:
        raise ArgumentError(
            f"the tokenizer has {tokenizer.size} tokens, but the model {rows}: it is truncated, "
            "or belongs to another model"
        )


def sample(logits: Tensor, temperature: float, top_p: float) -> Tensor:
    """A token [1] from logits [1, V], among the likeliest whose probabilities reach `top_p`."""
    best, likeliest = logits.max(-1)
    if not math.isfinite(best):
        raise Error("the logits are not finite: the weights are damaged, or overflow their type")
    if temperature < _LEAST_TEMPERATURE:
        return likeliest
    probabilities = ((logits[0] - best) / temperature).softmax(-1)
    if top_p < 1:
        ordered = probabilities.sort(descending=True).values
        least = ordered.where(ordered.cumsum(0) - ordered < top_p, ordered[0]).min()
        probabilities = probabilities * (probabilities >= least)
    return probabilities.multinomial(1)


def generate(
    model: RecurrentModel, prompt: Sequence[int], count: int, temperature: float, top_p: float = 1
) -> Iterator[int]:
    """Reads the prompt, and returns an iterator over the `count` tokens after it."""
    if not prompt or not all(0 <= token < len(model.embedding) for token in prompt):
        raise ArgumentError(f"the prompt must be one or more tokens below {len(model.embedding)}")
    state = model.new_state()
    for piece in torch.tensor([prompt], device=model.device).split(_PROMPT_PIECE, 1):
        first = model(piece, state)
    token = torch.zeros(1, dtype=torch.int64, device=model.device)
    step = model.graphed(token, state)

    def tokens(logits: Tensor) -> Iterator[int]:
        for _ in range(count):
            chosen = int(token.copy_(sample(logits, temperature, top_p)))
            logits = step()  # a GPU works on while the caller prints
            yield chosen

    return tokens(first)

#!/usr/bin/env python3
"""Embed the lines of a text file with a pretrained BERT, and print the closest pairs.

The lines of a batch lie end to end with no padding, and every layer's attention is one ragged call
of fastattn. Needs PyTorch and transformers.
"""

import argparse
import itertools
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize

import fastattn

Tokens = list[list[int]]  # the token numbers of each line
Embedder = Callable[[Any, Tokens], Tensor]

BATCH_LINES = 64
LEAST_COSINE = 0.999
# The types offered, each with the relative error that rounding may leave in a gradient.
GRADIENT_TOLERANCES = {"float32": 1e-3, "float16": 2e-2}

kernels_used: set[str] = set()


def ragged_attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    offsets: Tensor,
    longest: int,
    scaling: float,
    dropout: float,
    **unused: Any,
) -> tuple[Tensor, None]:
    """An attention function for transformers, which passes [1, H, T, D] and takes [1, T, H, D]."""
    q, k, v = (x[0].transpose(0, 1) for x in (query, key, value))
    options: dict[str, Any] = {
        "cu_seqlens_q": offsets,
        "cu_seqlens_k": offsets,
        "max_seqlen_q": longest,
        "max_seqlen_k": longest,
        "scale": scaling,
        "dropout_p": dropout,
    }
    kernels_used.add(f"forward {fastattn.attention_kernel(q, k, v, **options)}")
    if q.requires_grad:
        kernels_used.add(f"backward {fastattn.attention_kernel(q, k, v, backward=True, **options)}")
    return fastattn.attention(q, k, v, **options)[None], None


transformers.AttentionInterface.register("fastattn_ragged", ragged_attention)


def embed_ragged(model: Any, tokens: Tokens) -> Tensor:
    """The mean of each line's last hidden states, from one row that holds all the lines."""
    lengths = [len(line) for line in tokens]
    positions = [position for length in lengths for position in range(length)]
    offsets = [0, *itertools.accumulate(lengths)]
    states = model(
        input_ids=torch.tensor([list(itertools.chain(*tokens))], device=model.device),
        position_ids=torch.tensor([positions], device=model.device),
        offsets=torch.tensor(offsets, dtype=torch.int32, device=model.device),
        longest=max(lengths),
    ).last_hidden_state[0]
    return torch.stack([line.mean(0) for line in states.split(lengths)])


def embed_singly(model: Any, tokens: Tokens) -> Tensor:
    """The same from an unchanged model, one line at a time."""
    outputs = (model(torch.tensor([line], device=model.device)) for line in tokens)
    return torch.cat([output.last_hidden_state.mean(1) for output in outputs])


def embed(
    embedder: Embedder, model: Any, tokens: Tokens, dtype: str, with_gradients: bool
) -> Tensor:
    """Embeds in batches, with matrix products and attention in `dtype` and the rest in float32.

    The gradients are those of a fixed random projection of the result.
    """
    generator, batches = torch.Generator().manual_seed(0), []
    for start in range(0, len(tokens), BATCH_LINES):
        mixed = torch.autocast(model.device.type, torch.float16, enabled=dtype == "float16")
        with mixed, torch.set_grad_enabled(with_gradients):
            batch = embedder(model, tokens[start : start + BATCH_LINES])
        if with_gradients:
            loss: Any = (batch * torch.randn(batch.shape, generator=generator).to(batch)).sum()
            loss.backward()
        batches.append(batch.detach())
    return torch.cat(batches)


def load_model(name: str, attention: str) -> Any:
    return transformers.BertModel.from_pretrained(
        name, attn_implementation=attention, dtype=torch.float32, add_pooling_layer=False
    ).eval()


def print_closest(lines: list[str], embeddings: Tensor, count: int) -> None:
    unit = normalize(embeddings.cpu())
    first, second = torch.triu_indices(len(lines), len(lines), 1)
    cosines = (unit @ unit.T)[first, second]
    for pair in cosines.topk(min(count, len(cosines))).indices:
        one, other = (textwrap.shorten(lines[side[pair]], 90) for side in (first, second))
        print(f"{cosines[pair]:.3f}  {one}\n       {other}")


def gradients_match(model: Any, reference: Any, tolerance: float) -> bool:
    names = [name for name, _ in model.named_parameters()]
    ours, theirs = ([p.grad.flatten().double() for p in m.parameters()] for m in (model, reference))
    norms = {name: gradient.norm() for name, gradient in zip(names, theirs, strict=True)}
    # Softmax ignores the keys' bias, so that gradient is only rounding: take the queries' scale.
    scales = torch.stack([norms[name.replace("key.bias", "query.bias")] for name in names])
    errors = torch.stack([(a - b).norm() for a, b in zip(ours, theirs, strict=True)]) / scales
    dot = torch.stack([a @ b for a, b in zip(ours, theirs, strict=True)]).sum()
    sizes = [torch.stack([x.norm() for x in side]).norm() for side in (ours, theirs)]
    cosine = dot / (sizes[0] * sizes[1])
    print(f"gradients of {len(names)} parameters: cosine {cosine:.6f}")
    print(f"largest relative error: {errors.max():.2e}, in {names[errors.argmax()]}")
    return bool(cosine >= LEAST_COSINE and errors.max() <= tolerance)


def matches_transformers(
    name: str, model: Any, tokens: Tokens, dtype: str, embeddings: Tensor
) -> bool:
    """Compares with transformers' own attention, run in float32."""
    reference = load_model(name, "eager").to(model.device)
    expected = embed(embed_singly, reference, tokens, "float32", with_gradients=True)
    cosine = cosine_similarity(embeddings.double(), expected.double()).min()
    print(f"least cosine between embeddings: {cosine:.6f}")
    tolerance = GRADIENT_TOLERANCES[dtype]
    return gradients_match(model, reference, tolerance) and bool(cosine >= LEAST_COSINE)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    sentences = Path(__file__).with_name("sentences.txt")
    parser.add_argument("file", nargs="?", type=Path, default=sentences, help="UTF-8 text")
    parser.add_argument(
        "--model",
        default="sentence-transformers/all-MiniLM-L6-v2",
        help="a BERT model's name on Hugging Face, or its folder (default: %(default)s)",
    )
    default_device = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=["cpu", "cuda"], default=default_device)
    parser.add_argument(
        "--dtype", choices=GRADIENT_TOLERANCES, help="default: float16 on a GPU, else float32"
    )
    parser.add_argument("--pairs", type=int, default=8, help="how many pairs to print")
    parser.add_argument(
        "--compare",
        action="store_true",
        help="compare embeddings and gradients with transformers' own; exit with 1 on a mismatch",
    )
    args = parser.parse_args()
    args.dtype = args.dtype or ("float16" if args.device == "cuda" else "float32")
    if args.pairs < 0:
        parser.error("--pairs must not be negative")
    if args.device == "cuda" and default_device != "cuda":
        parser.error("PyTorch finds no GPU")
    return args


def main() -> int:
    args = parse_arguments()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        lines = [line for line in args.file.read_text("utf-8").splitlines() if line.strip()]
        if not lines:
            raise ValueError(f"{args.file} has no text")
        config = transformers.AutoConfig.from_pretrained(args.model)
        if config.model_type != "bert" or config.is_decoder:
            raise ValueError(f"{args.model} is not a BERT encoder")
        tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
        model = load_model(args.model, "fastattn_ragged").to(args.device)
    except (OSError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2

    limit = config.max_position_embeddings
    tokens = tokenizer(lines, truncation=True, max_length=limit)["input_ids"]
    lengths = [len(line) for line in tokens]
    print(f"{len(lines)} lines of {min(lengths)} to {max(lengths)} tokens, {sum(lengths)} in all")
    if limit in lengths:
        print(f"lines are cut at the model's limit of {limit} tokens")

    embeddings = embed(embed_ragged, model, tokens, args.dtype, with_gradients=args.compare)
    fastattn.synchronize()
    print(f"{config.num_hidden_layers} layers in {args.dtype} on {args.device}")
    print(f"kernels: {', '.join(sorted(kernels_used, reverse=True))}")
    print_closest(lines, embeddings, args.pairs)
    if not args.compare:
        return 0
    matches = matches_transformers(args.model, model, tokens, args.dtype, embeddings)
    print("matches transformers" if matches else "MISMATCH with transformers")
    return 0 if matches else 1


if __name__ == "__main__":
    sys.exit(main())

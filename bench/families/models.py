"""The model/ cases: transformers models with random weights, by the wall clock."""

import copy
import functools
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from cases import LENGTHS, Call, Case, Peer, Trial, kernels_of, normal_source, require_alike
from timing import measure_waiting

VOCABULARY = 16384
COMPARED_ROWS = 2048  # of the output
GENERATIONS, WARM_TOKENS, TIMED_TOKENS = 3, 8, 48
# Both sides round in every layer, so these catch a wrong kernel and no more.
TOLERANCES = {torch.bfloat16: 0.1, torch.float32: 2e-3}

Inputs = dict[str, Any]


@dataclass(frozen=True)
class Model:
    architecture: str  # a class of transformers
    config: dict[str, Any]
    # (the model, its batch, its length) -> the keywords of its forward pass
    inputs: Callable[[Any, int, int], Inputs]
    batch: int
    length: int  # tokens, frames or pixels on a side
    dtype: torch.dtype = torch.bfloat16
    repeats: int = 15  # of a training step, in each turn
    turns: int = 1  # several for a step so short that the host's speed counts
    adjust: Callable[[Any], None] | None = None  # the random weights
    delta_rule: bool = False  # if so, use_kernels is the only difference from the peer

    @property
    def peer(self) -> str:
        return "transformers" if self.delta_rule else "sdpa"

    def build(self, device: torch.device) -> tuple[Any, Any]:
        """With our kernels, and the peer with the same weights."""
        import transformers

        import fastattn.transformers

        fastattn.transformers.register()
        torch.manual_seed(0)
        kind = getattr(transformers, self.architecture)
        with device:
            ours = kind._from_config(
                kind.config_class(**self.config), attn_implementation="fastattn", dtype=self.dtype
            )
        if self.adjust is not None:
            self.adjust(ours)
        theirs = copy.deepcopy(ours)
        if self.delta_rule:
            return fastattn.transformers.use_kernels(ours), theirs
        theirs.set_attn_implementation("sdpa")
        if theirs.config._attn_implementation != "sdpa":
            raise RuntimeError(f"{self.architecture} cannot change its attention")
        return ours, theirs


def _text(model: Any, batch: int, length: int) -> Inputs:
    tokens = torch.randint(model.config.vocab_size, (batch, length), device=model.device)
    return {"input_ids": tokens, "attention_mask": torch.ones_like(tokens), "labels": tokens}


def _padded_text(model: Any, batch: int, length: int) -> Inputs:
    inputs = _text(model, batch, length)
    lengths = torch.tensor(LENGTHS["bert"][:batch]) * length // max(LENGTHS["bert"])
    real = (torch.arange(length) < lengths[:, None].clamp(min=1)).to(model.device)
    labels = inputs["labels"].masked_fill(~real, -100)
    return {**inputs, "attention_mask": real.long(), "labels": labels}


def _images(model: Any, batch: int, side: int) -> Inputs:
    pixels = normal_source(model.dtype, model.device)(batch, 3, side, side)
    labels = torch.randint(model.config.num_labels, (batch,), device=model.device)
    return {"pixel_values": pixels, "labels": labels}


def _speech(model: Any, batch: int, frames: int) -> Inputs:
    features = normal_source(model.dtype, model.device)(batch, frames, model.config.num_mel_bins)
    mask = torch.ones(batch, frames, dtype=torch.int64, device=model.device)
    return {"input_features": features, "attention_mask": mask}


def _scale_keys(model: Any) -> None:
    """Gemma 4 leaves the scale of its scores to the weights of a norm. At their first value, 1,
    attention is so peaked that rounding sends any two implementations different ways."""
    for layer in model.model.layers:
        torch.nn.init.constant_(layer.self_attn.k_norm.weight, layer.self_attn.head_dim**-0.5)


LLAMA = Model(
    "LlamaForCausalLM",
    {
        "vocab_size": VOCABULARY,
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_hidden_layers": 2,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "max_position_embeddings": 131072,
        "use_cache": False,
        "eos_token_id": None,
    },
    _text,
    batch=1,
    length=32768,
)
QWEN = Model(
    "Qwen3_5ForCausalLM",
    # Three layers with the delta rule, and one with attention.
    {"vocab_size": VOCABULARY, "num_hidden_layers": 4, "use_cache": False},
    _text,
    batch=1,
    length=4096,
    repeats=5,
    delta_rule=True,
)
GENERATING = {"llama_generate_32k": LLAMA, "qwen35_generate": replace(QWEN, length=512)}
TRAINED = {
    "llama_32k": LLAMA,
    "qwen35_4k": QWEN,
    "deepseek_8k": Model(
        "DeepseekV3ForCausalLM",
        {
            "vocab_size": VOCABULARY,
            "num_hidden_layers": 2,  # the first three have no experts
            "max_position_embeddings": 8192,
            "use_cache": False,
        },
        _text,
        batch=1,
        length=8192,
        repeats=7,
    ),
    "gemma4_8k": Model(
        "Gemma4ForCausalLM",
        {
            "vocab_size": VOCABULARY,
            "vocab_size_per_layer_input": VOCABULARY,
            "num_hidden_layers": 6,  # five with a window and heads of 256, one with heads of 512
            "use_cache": False,
        },
        _text,
        batch=1,
        length=8192,
        repeats=7,
        adjust=_scale_keys,
    ),
    "swin": Model(
        "SwinForImageClassification",
        {"num_labels": 1000, "drop_path_rate": 0.0},
        _images,
        128,
        224,
        repeats=1,
        turns=31,
    ),
    "bert_fp32": Model(
        "BertForMaskedLM",
        {
            "vocab_size": VOCABULARY,
            "hidden_size": 1024,
            "intermediate_size": 4096,
            "num_hidden_layers": 4,
            "num_attention_heads": 16,
            "hidden_dropout_prob": 0.0,
            "attention_probs_dropout_prob": 0.0,
        },
        _padded_text,
        batch=32,
        length=512,
        dtype=torch.float32,
    ),
    "parakeet": Model(
        "ParakeetEncoder",
        {
            "num_hidden_layers": 4,
            **dict.fromkeys(("dropout", "activation_dropout", "attention_dropout"), 0.0),
            "layerdrop": 0.0,
        },
        _speech,
        batch=32,
        length=2001,
        repeats=1,
        turns=31,
    ),
}


def _step(model: Any, inputs: Inputs) -> Call:
    """Forward and backward. Gives some of the output, and the attention layers' gradients."""
    watched = [x for name, x in model.named_parameters() if "attn" in name or "attention" in name]

    def step() -> tuple[torch.Tensor, list[torch.Tensor]]:
        model.zero_grad()
        result = model(**inputs)
        if "labels" in inputs:
            loss, output = result.loss, result.logits
        else:
            output = result.last_hidden_state
            loss = output.float().sin().mean()
        loss.backward()
        return output.detach().flatten(0, -2)[-COMPARED_ROWS:].clone(), [x.grad for x in watched]

    return step


def training(model: Model, device: torch.device) -> Trial:
    ours, theirs = (x.train() for x in model.build(device))
    inputs = model.inputs(ours, model.batch, model.length)
    call, peer = _step(ours, inputs), _step(theirs, inputs)

    def check(result: Sequence[Any]) -> None:
        (output, gradients), (expected, wanted) = result, peer()
        require_alike("the output", output, expected, TOLERANCES[model.dtype])
        flat = [torch.cat([x.flatten() for x in side]) for side in (gradients, wanted)]
        require_alike("the attention layers' gradient", flat[0], flat[1], TOLERANCES[model.dtype])

    return Trial(kernels_of(call), 0, call, check, [Peer(model.peer, lambda: peer)])


class _Pacer:
    """A logits processor that times the later tokens. It dictates them all, so that a near tie
    cannot send two implementations different ways."""

    def __init__(self, model: Any) -> None:
        self._scores = torch.eye(WARM_TOKENS, model.config.vocab_size, device=model.device)
        self._count = 0
        self.times: list[float] = []

    def __call__(self, tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        self._count += 1
        if self._count in (WARM_TOKENS, WARM_TOKENS + TIMED_TOKENS):
            if scores.is_cuda:
                torch.cuda.synchronize()
            self.times.append(time.perf_counter())
        return self._scores[self._count % WARM_TOKENS].expand_as(scores)


def _generation(model: Any, inputs: Inputs, static: bool) -> Call:
    """Gives the logits of each new token, and the microseconds of one.

    On a GPU, `generate` compiles the steps over a static cache by itself.
    """
    import transformers

    new_tokens = WARM_TOKENS + TIMED_TOKENS
    # One cache for all calls, whose addresses the captured graphs keep.
    length = inputs["input_ids"].shape[1] + new_tokens
    cache = transformers.StaticCache(model.config, length) if static else None

    def generate() -> tuple[torch.Tensor, float]:
        if cache is not None:
            cache.reset()
        pacer = _Pacer(model)
        result = model.generate(
            inputs["input_ids"],
            attention_mask=inputs["attention_mask"],
            past_key_values=cache,
            use_cache=True,
            max_new_tokens=new_tokens,
            do_sample=False,
            logits_processor=transformers.LogitsProcessorList([pacer]),
            output_logits=True,
            return_dict_in_generate=True,
        )
        start, end = pacer.times
        return torch.stack(result.logits), (end - start) / TIMED_TOKENS * 1e6

    return generate


def generation(model: Model, device: torch.device) -> Trial:
    ours, theirs = (x.eval() for x in model.build(device))
    inputs = model.inputs(ours, model.batch, model.length)
    call, peer = (_generation(x, inputs, not model.delta_rule) for x in (ours, theirs))

    def check(result: Sequence[Any]) -> None:
        require_alike("the logits", result[0], peer()[0], TOLERANCES[model.dtype])

    # Not from a call, because the kernels of a replayed graph leave no record.
    return Trial("generate", 0, call, check, [Peer(model.peer, lambda: peer)])


def time_of_a_token(call: Call) -> float:
    return float(statistics.median(call()[1] for _ in range(GENERATIONS)))


def cases(device: torch.device) -> list[Case]:
    if device.type == "cpu":
        return []
    result = [
        Case(
            f"model/{name}",
            functools.partial(training, model, device),
            measure=functools.partial(measure_waiting, repeats=model.repeats),
            turns=model.turns,
        )
        for name, model in TRAINED.items()
    ]
    for name, model in GENERATING.items():
        generate = functools.partial(generation, model, device)
        result.append(Case(f"model/{name}", generate, measure=time_of_a_token))
    return result

"""A tiny seeded model of any transformers type, and inputs for it, by rules that name no type."""

import copy
import inspect
import re

import torch
import transformers
from transformers.initialization import no_init_weights
from transformers.models.auto import modeling_auto

BATCH, TOKENS, VOCABULARY = 2, 16, 512
MOST_PARAMETERS = 40_000_000
# What to divide the widths by, and what else to do: cut the depth, or divide the count of heads and
# not their size. Dividing all widths alike keeps their ratios.
SHRINKINGS = [
    (16, {"depth"}),
    (8, {"depth"}),
    (16, {"depth", "heads"}),
    (16, set()),
    (4, {"depth"}),
    (8, set()),
    (2, {"depth"}),
    (1, {"depth"}),
    (1, set()),
]

_DEPTH = re.compile(r"(^|_)(n|num)_(\w+_)?(layers?|blocks)$|(coder|text|vision)_layers$|^depth$")
_WIDTH = re.compile(
    r"hidden_(size|dim)|intermediate|dim(s|ension)?($|_)|^d_|_(embd|inner|rank|width|channels|channel_list|feats)$"
    r"|embed\w*_size|head_size|projection_size|^width$|^hidden_sizes$|upsample_groups|bottleneck_size|_d_(head|state|ssm)$"
)
_NOT_WIDTH = re.compile(
    r"input|feature_size|mel|^(num|in|base)_channels|kernel|patch|image|position"
)
_HEADS = re.compile(r"_heads$|^head_dim$")
_EXPERTS = re.compile(r"^(n|num|moe_num)_(local_|routed_|zero_)?experts$|zero_expert_num")
# Upper bounds. Windows and selections are short enough to hide something.
_BOUNDS = {
    r"^(sliding_window(_size)?|attention_chunk_size|keep_window_size)$": 6,
    r"^(attention_window|local_attention|index_topk)$": 4,
    r"^num_queries$|^(mamba_)?chunk_size$": 8,
    r"experts_per_tok|^moe_(top_?)?k$|top_k_experts|index_kpool|attn_layer_period": 2,
    r"^(n_group|topk_group|first_k_dense_replace|attn_layer_offset)$": 1,
    r"vocab(_size)?$|vocab_size": VOCABULARY,
    r"^max_position_embeddings$": 4096,
}
# What some default configurations leave as None, though their models need it.
_NEEDED = {
    "attn_layer_indices": [1],
    "moe_intermediate_size": 32,
    "n_routed_experts": 4,
    "n_shared_experts": 1,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "pad_token_id": 0,
    "prediction_length": 8,
    "top_k_experts": 2,
    "vocab_size": VOCABULARY,
    "vocabulary_map": {"<image>": VOCABULARY - 1},
}
_TABLES = {name: x for name, x in vars(modeling_auto).items() if re.match("MODEL.*_NAMES$", name)}


def model_types():
    """Every type that an Auto class builds."""
    return sorted(set().union(*_TABLES.values()) & modeling_auto.CONFIG_MAPPING_NAMES.keys())


def model_class(model_type):
    """The class that generates, if the type is meant to, and otherwise its base model."""
    tasks = ["SEQ_TO_SEQ_CAUSAL_LM", "SPEECH_SEQ_2_SEQ", "IMAGE_TEXT_TO_TEXT"]
    if model_type not in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES:
        tasks.append("CAUSAL_LM")
    first = [*(f"MODEL_FOR_{task}_MAPPING_NAMES" for task in tasks), "MODEL_MAPPING_NAMES"]
    for table in (*first, *_TABLES):
        if name := _TABLES[table].get(model_type):
            return getattr(transformers, name if isinstance(name, str) else name[0])
    return None


def _is_count(x):
    return type(x) is int and x > 0


def _cut_depth(fields):
    """Keeps the first two layers, or as many as have every kind that the lists of layers name."""
    depths = {name: x for name, x in fields.items() if _is_count(x) and _DEPTH.search(str(name))}
    for depth in set(depths.values()):
        lists = {
            name: x
            for name, x in fields.items()
            if isinstance(x, list | tuple) and len(x) == depth and depth > 4
        }
        kinds = [x for x in lists.values() if len(set(map(str, x))) <= 4]
        if pattern := fields.get("block_types"):  # it repeats: keep one round and a layer more
            kinds.append(range(len(pattern) + 1))
        kept = min(depth, max([2, *(x.index(kind) + 1 for x in kinds for kind in x)]), 8)
        fields.update({name: kept for name, x in depths.items() if x == depth})
        fields.update({name: x[:kept] for name, x in lists.items()})
        if isinstance(by_layer := fields.get("per_layer_config"), dict):
            fields["per_layer_config"] = {i: x for i, x in by_layer.items() if int(i) < kept}
    fields.update({name: 0 for name in depths if "shared" in name})


def _shrink_field(name, x, divisor, special):
    if isinstance(x, list | tuple):
        if name == "mrope_section":
            rest = [n // divisor for n in x[1:]]
            return [sum(x) // divisor - sum(rest), *rest]
        return type(x)(_shrink_field(name, member, divisor, special) for member in x)
    if not _is_count(x):
        return x
    if re.search(r"token_(id|index)|_token_ids$|(pad|bos|eos)_(index|idx)", name):
        return x if x < VOCABULARY - 64 else special.setdefault(x, VOCABULARY - 1 - len(special))
    if _EXPERTS.search(name):
        return min(x, 4)
    for pattern, bound in _BOUNDS.items():
        if re.search(pattern, name):
            return min(x, bound)
    if _WIDTH.search(name) and not _NOT_WIDTH.search(name) and x >= 32 and x % divisor == 0:
        return x // divisor
    return x


def _fit_heads(fields):
    """Takes fewer heads where a head's size would not be a multiple of 4."""
    name = "num_attention_heads" if "num_attention_heads" in fields else "num_heads"
    width, heads = fields.get("hidden_size"), fields.get(name)
    if not (_is_count(width) and _is_count(heads)):
        return
    if width % (4 * heads) and not fields.get("head_dim"):
        fields[name] = max(n for n in range(1, heads + 1) if n == 1 or width % (4 * n) == 0)
        if _is_count(fields.get("num_key_value_heads")):
            fields["num_key_value_heads"] = fields[name]
    for other, x in (("head_dim", width // fields[name]), ("num_key_value_heads", fields[name])):
        if fields.get(other, x) is None:
            fields[other] = x


def _shrink(fields, cut, divisor, special):
    if fields.get("model_type") == "timm_backbone":  # which needs another package
        stages = fields.get("out_indices") or fields.get("_out_indices")
        return {"model_type": "resnet", "hidden_sizes": [32] * 4, "out_indices": stages}
    fields = {name: _NEEDED.get(name) if x is None else x for name, x in fields.items()}
    for name in ("_name_or_path", "output_attentions"):
        fields.pop(name, None)
    if "depth" in cut:
        if "stage_names" not in fields:  # a backbone's stages may be its layers
            _cut_depth(fields)
        patch = fields["patch_size"] if _is_count(fields.get("patch_size")) else 16
        if _is_count(fields.get("image_size")):
            fields["image_size"] = min(fields["image_size"], max(8 * patch, 64))
    heads = {name: x for name, x in fields.items() if _is_count(x) and _HEADS.search(str(name))}
    fields = {
        name: _shrink(x, cut, divisor, special)
        if isinstance(x, dict)
        else _shrink_field(str(name), x, divisor, special)
        for name, x in fields.items()
    }
    if "heads" in cut:
        fields |= {n: x if "dim" in n else max(x // divisor, 1) for n, x in heads.items()}
    _fit_heads(fields)
    return fields


def configurations(model_type):
    """Functions that each try to make a small configuration, the smallest first."""
    default = transformers.AutoConfig.for_model(model_type)
    for divisor, cut in SHRINKINGS:
        fields = _shrink(default.to_dict(), cut, divisor, {})
        yield lambda fields=fields: type(default).from_dict(fields)


def build(kind, config, implementation, weights=None):
    """A model in float32. Its weights are large enough that attention is far from uniform."""
    options = {"attn_implementation": implementation, "experts_implementation": "eager"}
    with no_init_weights():
        model = kind._from_config(copy.deepcopy(config), dtype=torch.float32, **options).eval()
    if weights is not None:
        model.load_state_dict(weights.state_dict(), assign=True)
        for name, buffer in model.named_buffers():
            buffer.copy_(weights.get_buffer(name))
        # A state dict misses the layers that a model keeps in a plain list.
        for path, source in weights.named_modules():
            for name, x in vars(source).items():
                layers = isinstance(x, list) and x and isinstance(x[0], torch.nn.Module)
                if layers and x[0] not in weights.modules():
                    setattr(model.get_submodule(path), name, x)
        return model
    count = sum(x.numel() for x in model.parameters())
    if count > MOST_PARAMETERS:
        raise MemoryError(f"{count} parameters")
    torch.manual_seed(0)
    with torch.no_grad():
        for name, x in model.named_parameters():
            if not x.is_floating_point():
                x.zero_()
            elif x.ndim < 2:
                x.uniform_(-0.2, 0.2).add_(0 if "bias" in name else 1)
            else:
                inputs = x.shape[-1] if "expert" in name else x.numel() // max(len(x), 1)
                x.uniform_(-1.7, 1.7).div_(max(inputs, 1) ** 0.5)
    return model


def _field(config, names, default):
    parts = (getattr(config, name, None) for name in config.sub_configs)
    parts = sorted(filter(None, parts), key=lambda x: "vision" not in x.model_type)
    for source in (config, *parts):
        for name in names.split():
            if (x := getattr(source, name, None)) is not None:
                return x
    return default


def _makers(config):
    """For each input that models share a name for, a function that draws one."""
    size = _field(config, "image_size", 64)
    size = tuple(size)[-2:] if isinstance(size, list | tuple) else (size, size)
    image = (_field(config, "num_channels", 3), *size)
    video = (_field(config, "num_frames frames_per_clip", 2), *image)
    mels = _field(config, "num_mel_bins feature_size input_feat_per_channel", 80)
    frames = 2 * _field(config, "max_source_positions", 32)
    features = _field(config, "feature_projection_input_dim input_feat_size input_dim", mels)
    history = _field(config, "context_length", 32) + max(_field(config, "lags_sequence", [0]))
    words = min(_field(config, "vocab_size", 100), 100)

    def normal(*shapes):
        return [lambda shape=shape: torch.randn(BATCH, *shape) for shape in shapes]

    def tokens(length):
        ids = torch.randint(min(5, words - 1), words, (BATCH, length))
        # Some models pool at the end of the text, which they find by its token or as the largest.
        end = getattr(config.get_text_config(), "eos_token_id", None)
        ids[:, -1] = end if _is_count(end) and end > 2 else words - 1
        return ids

    return {
        "input_ids": [lambda: tokens(TOKENS)],
        "decoder_input_ids": [lambda: tokens(TOKENS - 5)],
        "pixel_values": normal(image, video, (1, *image)),
        "pixel_values_videos": normal(video),
        "input_values": normal((4000,), (1, 4000), (_field(config, "max_length", 64), mels)),
        "input_features": normal((64, features), (mels, frames), (mels, 64), (1, 64, mels)),
        "past_values": normal((history, _field(config, "num_input_channels", 1)), (history,)),
        "inputs_embeds": normal((TOKENS, _field(config, "hidden_size", 1))),
        "decoder_input_values": normal((TOKENS - 5, _field(config, "hidden_size", 1))),
    }


def _companions(batch):
    """What some models require beside `batch`."""
    found = {"use_cache": False}
    if (features := batch.get("input_features")) is not None:
        found["input_features_mask"] = torch.ones(BATCH, features.shape[1], dtype=torch.long)
    if (values := batch.get("past_values")) is not None:
        found["past_observed_mask"] = torch.ones_like(values)
        found["past_time_features"] = torch.zeros(*values.shape[:2], 0)
    return found


def _patches(config):
    """The flat patches of two images, for a vision model that takes any size."""
    patch, merge = _field(config, "patch_size", 14), _field(config, "spatial_merge_size", 2)
    grid = torch.tensor([[1, 2 * merge, 2 * merge], [1, merge, 2 * merge]])
    width = 3 * _field(config, "temporal_patch_size", 1) * patch * patch
    return torch.randn(int(grid.prod(1).sum()), width), grid


def inputs(model):
    """Guesses at the model's inputs, the fullest first."""
    torch.manual_seed(1)
    accepted = list(inspect.signature(model.forward).parameters)
    if "grid_thw" in accepted:
        patches, grid = _patches(model.config)
        yield {accepted[0]: patches, "grid_thw": grid}
        return
    makers = {name: x for name, x in _makers(model.config).items() if name in accepted}
    decoder = [name for name in makers if name.startswith("decoder")]
    media = [name for name in makers if name != "input_ids" and name not in decoder]
    text = ["input_ids"] if "input_ids" in makers else []
    both = text + [name for name in media if name != "inputs_embeds"][:1]
    choices = [both, text, *([name] for name in media)]
    for names in dict.fromkeys(tuple(choice + decoder) for choice in choices if choice):
        for variant in range(max(len(makers[name]) for name in names)):
            batch = {name: makers[name][variant % len(makers[name])]() for name in names}
            yield batch
            if more := {name: x for name, x in _companions(batch).items() if name in accepted}:
                yield batch | more

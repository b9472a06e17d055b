#include "attention/inputs.h"

#include <algorithm>

#include "attention/patterns.h"
#include "support/plan.h"

namespace fastattn::test::attention {
namespace {

using Side = Span Sequence::*;

// A token has `width` elements.
void poison_unused(const Case& c, Side side, int64_t width, Values& values) {
  auto unused = values.begin();
  for (const Sequence& sequence : sequences_of(c)) {
    const Span span = sequence.*side;
    std::fill(unused, values.begin() + span.first * width, kNan);
    unused = values.begin() + (span.first + span.length) * width;
  }
  std::fill(unused, values.end(), kNan);
}

// Makes the values agree with the zero strides of Storage::kBroadcast.
void repeat(const Case& c, const Axis& axis, int heads, int features, Values& values) {
  const int64_t width = int64_t{heads} * features;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    const int64_t row = c.broadcasts_batch() ? i / width % axis.extent : i / width;
    values[i] = values[row * width + i % features];
  }
}

void add_rise(const Case& c, Side side, int heads, Values& values) {
  constexpr double kQueryFeature = 8;
  for (const Sequence& sequence : sequences_of(c)) {
    const Span span = sequence.*side;
    for (int64_t i = 0; i < int64_t{span.length} * heads; ++i) {
      const int64_t later = span.length - 1 - i / heads;
      const double key = -c.score_rise * static_cast<double>(later) / c.score_scale();
      values.at((span.first * heads + i) * c.head_dim + 1) =
          side == &Sequence::keys ? Format::of(c.dtype).round(key / kQueryFeature) : kQueryFeature;
    }
  }
}

void add_ties(const Case& c, Side side, int heads, Values& values) {
  const double product = c.bias.values == BiasValues::kTiedRows ? 0 : c.tie / c.score_scale();
  const double root = product == 0 ? 0 : std::exp2(std::floor(std::log2(std::abs(product)) / 2));
  for (const Sequence& sequence : sequences_of(c)) {
    const Span span = sequence.*side;
    for (int i = 0; i < span.length * heads; ++i) {
      const auto row = values.begin() + (span.first * heads + i) * c.head_dim;
      if (side == &Sequence::keys) {
        if (product != 0) *row = Format::of(c.dtype).round(product / root);
      } else if (c.is_tied(i / heads)) {
        std::fill_n(row, c.head_dim, 0);
        *row = root;
      } else {
        *row = 0;
      }
    }
  }
}

// `which` names the tensor.
Values make_tokens(const Case& c, Nans which, Random& random) {
  const bool of_keys = which == Nans::kInK || which == Nans::kInV;
  const bool scored = which == Nans::kInQ || which == Nans::kInK;
  const Axis& axis = of_keys ? c.batch.keys : c.batch.queries;
  const Side side = of_keys ? &Sequence::keys : &Sequence::queries;
  const int heads = of_keys ? c.kv_heads() : c.heads, features = scored ? c.head_dim : c.v_dim();
  const int64_t width = int64_t{heads} * features;

  Values values = random.normals(c.batch.rows(axis) * width, c.dtype, scored ? c.deviation : 1);
  if (scored && c.score_shift != 0) {
    const double product = c.score_shift / c.score_scale();
    const double root = Format::of(c.dtype).round(std::sqrt(std::abs(product)));
    for (size_t i = 0; i < values.size(); i += c.head_dim) {
      values[i] = of_keys ? std::copysign(root, product) : root;
    }
  }
  if (scored && c.score_rise != 0) add_rise(c, side, heads, values);
  if (scored && c.tie != 0) add_ties(c, side, heads, values);
  if (c.storage == Storage::kBroadcast && which != Nans::kInQ)
    repeat(c, axis, heads, features, values);
  poison_unused(c, side, width, values);
  for (const Sequence& sequence : sequences_of(c)) {
    const Span span = sequence.*side;
    if (c.nans == Nans::kNeighbours && sequence.index % 2 == 1) {
      std::fill_n(values.begin() + span.first * width, span.length * width, kNan);
    } else if (c.nans == which && sequence.index == 0) {
      values.at((span.first + span.length / 2) * width + features / 2) = kNan;
    }
  }
  return values;
}

Values make_key_mask(const Case& c, Random& random) {
  // Any byte but 0 means visible. A BOOL mask, which kHoles is not, holds only 0 and 1.
  Values mask(element_count(c.key_mask_shape()), 1);
  if (c.key_mask == KeyMask::kHoles || c.key_mask == KeyMask::kShared) {
    for (double& byte : mask) {
      if (c.key_mask == KeyMask::kHoles) byte = random.pick({1, 2, 128, 255});
      if (random.chance(0.3)) byte = 0;
    }
    return mask;
  }
  for (const Sequence& sequence : sequences_of(c)) {
    const int length = sequence.keys.length;
    const auto keys = mask.begin() + sequence.keys.first;
    if (c.key_mask == KeyMask::kLeftPadding) std::fill_n(keys, random.between(0, length), 0);
    if (c.key_mask == KeyMask::kRightPadding)
      std::fill(keys + random.between(0, length), keys + length, 0);
    if (c.key_mask == KeyMask::kEveryOther) std::fill_n(keys, sequence.index % 2 * length, 0);
    if (c.key_mask == KeyMask::kZeros) std::fill_n(keys, length, 0);
    if (c.key_mask != KeyMask::kTileHoles) continue;
    const Pattern holes{MaskValues::kTiles, {c.batch.size, 1, 1, length}, c.seed};
    for (int j = 0; j < length; ++j) keys[j] = holes.shows(sequence.index, 0, 0, j) ? 1 : 0;
  }
  return mask;
}

double draw_bias(const Case& c, int query, Random& random) {
  const Format format = Format::of(c.bias_dtype());
  const bool whole_row = query % 7 == 3;
  if (c.bias.values == BiasValues::kHiding) {
    if (whole_row) return -kInfinity;
    if (random.chance(0.25)) return random.pick({-kInfinity, -format.largest});
  }
  if (whole_row && c.bias.values == BiasValues::kLowestRows) return -format.largest;
  if (whole_row && c.bias.values == BiasValues::kBillionRows) return format.round(-1e9);
  if (c.bias.values == BiasValues::kTiedRows && c.is_tied(query)) return format.round(c.tie);
  return format.round(random.normal());
}

double draw_additive_mask(const Case& c, bool visible, bool in_real_tile, Random& random) {
  const Format format = Format::of(c.bias_dtype());
  const bool mixed = c.bias.values == BiasValues::kMixedMask;
  if (visible) return mixed && in_real_tile ? format.round(random.normal()) : 0;
  const bool lowest = mixed ? random.chance(0.5) : c.bias.values == BiasValues::kLowestMask;
  return lowest ? -format.largest : -kInfinity;
}

// Repeats values along the axes on which `shape` is larger.
Values expand(const Values& values, const Shape& distinct, const Shape& shape) {
  if (distinct == shape) return values;
  Values result;
  for_each_position(shape, [&](int b, int h, int i, int j) {
    result.push_back(values[score_index(distinct, b, h, i, j)]);
  });
  return result;
}

Values make_bias(const Case& c, Random& random) {
  // Values are drawn for the distinct elements, and then repeated along the zero strides.
  Case compact = c;
  compact.bias.zero_strides = false;
  const Shape distinct = compact.bias_shape();
  Values drawn(element_count(distinct), kNan);
  const Pattern pattern{c.bias.pattern, distinct, c.seed};
  const auto draw = [&](int b, int h, int i, int j) {
    if (c.bias.values < BiasValues::kInfinityMask) return draw_bias(c, i, random);
    const bool in_real_tile = (i / Pattern::kTile + j / Pattern::kTile) % 3 == 1;
    return draw_additive_mask(c, pattern.shows(distinct[0] == 1 ? 0 : b, h, i, j), in_real_tile,
                              random);
  };
  for (const Sequence& sequence : sequences_of(c)) {
    for (int h = 0; h < distinct[1]; ++h) {
      for (int i = 0; i < std::min<int64_t>(sequence.queries.length, distinct[2]); ++i) {
        for (int j = 0; j < std::min<int64_t>(sequence.keys.length, distinct[3]); ++j) {
          drawn[score_index(distinct, sequence.index, h, i, j)] = draw(sequence.index, h, i, j);
        }
      }
    }
  }
  return expand(drawn, distinct, c.bias_shape());
}

// What lies past a length is drawn like the rest, so much of it is visible.
Values make_mask(const Case& c, Random& random) {
  Case compact = c;
  compact.mask.zero_strides = false;
  const Pattern pattern{c.mask.values, compact.mask_shape(), c.seed};
  Values drawn;
  for_each_position(compact.mask_shape(), [&](int b, int h, int i, int j) {
    if (c.mask.values != MaskValues::kHoles) {
      drawn.push_back(pattern.shows(b, h, i, j) ? 1 : 0);
    } else {
      // The first is visible, in case it is the only one.
      const bool hidden = !drawn.empty() && (i % 7 == 5 || random.chance(0.3));
      drawn.push_back(hidden ? 0 : random.pick({1, 2, 128, 255}));
    }
  });
  return expand(drawn, compact.mask_shape(), c.mask_shape());
}

Values make_block_mask(const Case& c, Random& random) {
  Case compact = c;
  compact.block_mask.zero_strides = false;
  const auto draw = [&](int b, int h, int row, int column) -> double {
    switch (c.block_mask.values) {
      case BlockValues::kMany:
        return random.chance(0.55) ? random.pick({1, 2, 128, 255}) : 0;
      case BlockValues::kFew:
        return random.chance(0.2) ? 1 : 0;
      case BlockValues::kCrossed:
        return (row + h) % 3 != 1 && (column + b + h / c.group) % 3 != 1 && random.chance(0.9) ? 1
                                                                                               : 0;
      default:
        return c.block_mask.values == BlockValues::kOnes ? 1 : 0;
    }
  };
  Values drawn;
  for_each_position(compact.block_mask_shape(),
                    [&](int b, int h, int i, int j) { drawn.push_back(draw(b, h, i, j)); });
  return expand(drawn, compact.block_mask_shape(), c.block_mask_shape());
}

void poison_hidden_blocks(const Case& c, Inputs& inputs) {
  const Shape shape = c.block_mask_shape();
  const auto is_seen = [&](int b, int kv_head, int column) {
    for (int h = kv_head * c.group; h < (kv_head + 1) * c.group; ++h) {
      for (int row = 0; row < shape[2]; ++row) {
        if (inputs.block_mask[score_index(shape, b, h, row, column)] != 0) return true;
      }
    }
    return false;
  };
  for (const Sequence& sequence : sequences_of(c)) {
    for (int j = 0; j < sequence.keys.length; ++j) {
      for (int kv_head = 0; kv_head < c.kv_heads(); ++kv_head) {
        if (is_seen(sequence.index, kv_head, j / c.block_mask.keys_per_block())) continue;
        const int64_t row = (sequence.keys.first + j) * c.kv_heads() + kv_head;
        std::fill_n(inputs.k.begin() + row * c.head_dim, c.head_dim, kNan);
        std::fill_n(inputs.v.begin() + row * c.v_dim(), c.v_dim(), kNan);
      }
    }
  }
}

Values make_alibi(const Case& c, Random& random) {
  Values slopes(element_count(c.alibi_shape()));
  for (double& slope : slopes) {
    const double size = random.pick({0.5, 0.1, 0.02, 0.004, -0.01});
    slope = Format::of(kFloat).round(size * (1 + random.normal() / 4));
  }
  return slopes;
}

Values make_sinks(const Case& c, Random& random) {
  constexpr std::array kExtremes{100.0, -kInfinity, -100.0, 9000.0, -1e30, 1e30, 12.0, -3e38};
  Values sinks;
  for (int head = 0; head < c.heads; ++head) {
    // A normal sink takes a good share of a row of about a hundred keys.
    sinks.push_back(c.sinks == Sinks::kExtreme ? kExtremes.at(head % kExtremes.size())
                                               : c.score_shift + 4 + random.normal());
  }
  if (c.tie != 0) std::ranges::fill(sinks, c.tie);
  round_all(kFloat, sinks);
  return sinks;
}

}  // namespace

Inputs make_inputs(const Case& c) {
  Random random(c.seed);
  Inputs inputs{make_tokens(c, Nans::kInQ, random), make_tokens(c, Nans::kInK, random),
                make_tokens(c, Nans::kInV, random), make_tokens(c, Nans::kInDout, random)};
  if (c.key_mask != KeyMask::kNone) inputs.key_mask = make_key_mask(c, random);
  if (c.bias.values != BiasValues::kNone) inputs.bias = make_bias(c, random);
  if (c.mask.values != MaskValues::kNone) inputs.mask = make_mask(c, random);
  if (c.alibi != Alibi::kNone) inputs.alibi = make_alibi(c, random);
  if (c.sinks != Sinks::kNone) inputs.sinks = make_sinks(c, random);
  if (c.dlse) {
    // As large as dot(dout, v), from which it is subtracted.
    inputs.dlse = random.normals(element_count(c.lse_shape()), kFloat, std::sqrt(c.v_dim()));
    poison_unused_lse(c, inputs.dlse);
  }
  if (c.block_mask.values != BlockValues::kNone) inputs.block_mask = make_block_mask(c, random);
  if (c.nans == Nans::kHiddenBlocks) poison_hidden_blocks(c, inputs);
  if (c.dropout_p > 0) {
    inputs.kept = dropout_mask(Device::cpu(), c.score_shape(), c.dropout_p, {c.seed, c.rng_offset});
  }
  return inputs;
}

void poison_unused_queries(const Case& c, Values& values) {
  poison_unused(c, &Sequence::queries, int64_t{c.heads} * c.v_dim(), values);
}

void poison_unused_lse(const Case& c, Values& lse) {
  Values result(lse.size(), kNan);
  for (const Sequence& sequence : sequences_of(c)) {
    for (int head = 0; head < c.heads; ++head) {
      const int64_t first = lse_index(c, sequence, head, 0);
      std::copy_n(lse.begin() + first, sequence.queries.length, result.begin() + first);
    }
  }
  lse = std::move(result);
}

OwnedPlan create_plan(fastattn_context context, const Case& c) {
  const fastattn_attention_desc desc{sizeof desc,
                                     c.dtype,
                                     c.head_dim,
                                     c.causal ? 1 : 0,
                                     c.from_start ? FASTATTN_DIAGONAL_START : FASTATTN_DIAGONAL_END,
                                     c.value_dim};
  return owned_plan(fastattn_attention_plan_create, context, desc);
}

Values dropout_mask(Device& device, const Shape& shape, double p, const fastattn_rng& rng) {
  const Tensor mask(device, FASTATTN_DTYPE_UINT8, shape);
  const fastattn_attention_dropout_mask_args args{sizeof args, mask.view(), p, rng};
  const OwnedPlan plan = create_plan(device.context(), {});
  require(fastattn_attention_dropout_mask(plan.get(), device.stream(), &args));
  return mask.read();
}

}  // namespace fastattn::test::attention

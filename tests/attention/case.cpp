#include "attention/case.h"

#include <algorithm>

namespace fastattn::test::attention {
namespace {

Shape token_shape(const Case& c, const Axis& axis, int heads) {
  if (c.batch.ragged) return {axis.extent, heads, c.head_dim};
  return {c.batch.size, axis.extent, heads, c.head_dim};
}

std::string describe_bias(const Case& c) {
  constexpr std::array kNames{"none", "normal", "hiding", "lowest-rows", "billion-rows"};
  const Bias& bias = c.bias;
  return text(kNames.at(static_cast<int>(bias.values)), ':', type_name(c.bias_dtype()),
              shape_text(c.bias_shape()),
              bias.zero_strides ? text(":stride0=", bias.broadcast) : "",
              bias.transposed ? ":transposed" : "");
}

}  // namespace

bool Case::broadcasts_batch() const {
  return !batch.ragged && batch.queries.table.empty() && batch.keys.table.empty();
}

Shape Case::q_shape() const { return token_shape(*this, batch.queries, heads); }
Shape Case::k_shape() const { return token_shape(*this, batch.keys, kv_heads()); }

Shape Case::lse_shape() const {
  if (batch.ragged) return {heads, batch.queries.extent};
  return {batch.size, heads, batch.queries.extent};
}

Shape Case::key_mask_shape() const {
  if (batch.ragged) return {batch.keys.extent};
  return {key_mask == KeyMask::kShared ? 1 : batch.size, batch.keys.extent};
}

Shape Case::score_shape() const {
  if (!batch.ragged) return {batch.size, heads, batch.queries.extent, batch.keys.extent};
  return {batch.size, heads, longest(batch, batch.queries), longest(batch, batch.keys)};
}

Shape Case::bias_shape() const {
  Shape shape = score_shape();
  if (bias.queries > 0) shape[2] = bias.queries;
  if (bias.keys > 0) shape[3] = bias.keys;
  for (int axis = 0; axis < 4; ++axis) {
    if ((bias.broadcast >> axis & 1) != 0 && !bias.zero_strides) shape[axis] = 1;
  }
  return shape;
}

std::string Case::describe() const {
  constexpr std::array kMasks{"", "holes", "left-padding", "shared", "every-other"};
  constexpr std::array kNans{"", "neighbours", "q", "k", "v", "dout"};
  constexpr std::array kStorages{"",      "packed",    "head-major", "sequence-major", "gaps",
                                 "mixed", "broadcast", "misaligned", "odd-gaps",       "strided"};
  std::string line =
      text(type_name(dtype), " D=", head_dim, " H=", heads, '/', kv_heads(), ' ', batch.describe());
  const auto add = [&](bool present, const auto&... parts) {
    if (present) line += text(' ', parts...);
  };
  add(causal, "causal");
  add(from_start, "from-start");
  if (window) add(true, "window=", window->left, ',', window->right);
  add(scale.has_value(), "scale=", score_scale());
  add(softcap != 0, "softcap=", softcap);
  add(dropout_p != 0, "p=", dropout_p);
  add(key_mask != KeyMask::kNone, "mask=", kMasks.at(static_cast<int>(key_mask)));
  add(bias.values != BiasValues::kNone, "bias=", describe_bias(*this));
  add(deviation != 1, "deviation=", deviation);
  add(score_shift != 0, "shift=", score_shift);
  add(nans != Nans::kOutside, "nan=", kNans.at(static_cast<int>(nans)));
  add(seed != Case{}.seed, "seed=", seed);
  add(rng_offset != Case{}.rng_offset, "rng-offset=", rng_offset);
  add(storage != Storage::kContiguous, kStorages.at(static_cast<int>(storage)));
  add(strided_tables, "strided-tables");
  add(rng_pointers, "rng-pointers");
  add(pooled, "pooled");
  add(!backward, "no-lse");
  return line;
}

std::vector<Sequence> sequences_of(const Case& c) {
  const std::vector<Placed> queries = place(c.batch, c.batch.queries);
  const std::vector<Placed> keys = place(c.batch, c.batch.keys);
  const auto is_bad = [](const Placed& placed, int max_seqlen, int bias_extent) {
    const int length = placed.span.length;
    return placed.faulty || (max_seqlen > 0 && length > max_seqlen) ||
           (bias_extent > 1 && length > bias_extent);
  };
  std::vector<Sequence> sequences;
  for (int b = 0; b < c.batch.size; ++b) {
    Sequence sequence{b, queries[b].span, keys[b].span,
                      is_bad(queries[b], c.batch.queries.max_seqlen, c.bias.queries) ||
                          is_bad(keys[b], c.batch.keys.max_seqlen, c.bias.keys)};
    if (sequence.faulty) sequence.queries.length = sequence.keys.length = 0;
    sequences.push_back(sequence);
  }
  return sequences;
}

int64_t lse_index(const Case& c, const Sequence& sequence, int head, int i) {
  const int64_t extent = c.batch.queries.extent, first = sequence.queries.first;
  return (c.batch.ragged ? first : first * c.heads) + head * extent + i;
}

int64_t score_index(const Shape& shape, int b, int h, int i, int j) {
  const std::array position{b, h, i, j};
  int64_t index = 0;
  for (int axis = 0; axis < 4; ++axis) {
    index = index * shape[axis] + (shape[axis] == 1 ? 0 : position[axis]);
  }
  return index;
}

}  // namespace fastattn::test::attention

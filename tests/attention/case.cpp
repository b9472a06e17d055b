#include "attention/case.h"

namespace fastattn::test::attention {
namespace {

Shape token_shape(const Case& c, const Axis& axis, int heads, int features) {
  if (c.batch.ragged) return {axis.extent, heads, features};
  return {c.batch.size, axis.extent, heads, features};
}

// A Spread is a Bias or a Mask.
template <class Spread>
Shape spread_shape(const Case& c, const Spread& spread) {
  Shape shape = c.score_shape();
  if (spread.queries > 0) shape[2] = spread.queries;
  if (spread.keys > 0) shape[3] = spread.keys;
  for (int axis = 0; axis < 4; ++axis) {
    if ((spread.broadcast >> axis & 1) != 0 && !spread.zero_strides) shape[axis] = 1;
  }
  return shape;
}

template <class Spread>
std::string describe_spread(const Shape& shape, const Spread& spread) {
  return text(shape_text(shape), spread.zero_strides ? text(":stride0=", spread.broadcast) : "",
              spread.transposed ? ":transposed" : "", spread.misaligned ? ":misaligned" : "");
}

template <class Enum>
const char* name_of(Enum value, std::initializer_list<const char*> names) {
  return std::data(names)[static_cast<int>(value)];
}

const char* pattern_name(MaskValues values) {
  return name_of(values, {"", "holes", "squares", "causal-padding", "chunks", "tiles", "rows",
                          "ones", "zeros"});
}

}  // namespace

bool Case::broadcasts_batch() const {
  return !batch.ragged && batch.queries.table.empty() && batch.keys.table.empty();
}

Shape Case::q_shape() const { return token_shape(*this, batch.queries, heads, head_dim); }
Shape Case::k_shape() const { return token_shape(*this, batch.keys, kv_heads(), head_dim); }
Shape Case::v_shape() const { return token_shape(*this, batch.keys, kv_heads(), v_dim()); }
Shape Case::out_shape() const { return token_shape(*this, batch.queries, heads, v_dim()); }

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

Shape Case::bias_shape() const { return spread_shape(*this, bias); }
Shape Case::mask_shape() const { return spread_shape(*this, mask); }

Shape Case::block_mask_shape() const {
  const BlockMask& m = block_mask;
  const auto blocks = [](int64_t length, int size) { return (length + size - 1) / size; };
  Shape shape = score_shape();
  for (int axis = 0; axis < 2; ++axis) {
    if ((m.broadcast >> axis & 1) != 0 && !m.zero_strides) shape[axis] = 1;
  }
  shape[2] = m.rows > 0 ? m.rows : blocks(shape[2], m.queries_per_block());
  shape[3] = m.columns > 0 ? m.columns : blocks(shape[3], m.keys_per_block());
  return shape;
}

Shape Case::alibi_shape() const {
  if (alibi == Alibi::kPerHead) return {heads};
  return {alibi == Alibi::kShared ? 1 : batch.size, heads};
}

std::string Case::describe() const {
  constexpr std::array kMasks{"",     "holes",         "left-padding", "shared", "every-other",
                              "ones", "right-padding", "tile-holes",   "zeros"};
  constexpr std::array kNans{"", "neighbours", "q", "k", "v", "dout", "hidden-blocks"};
  constexpr std::array kStorages{"",      "packed",    "head-major", "sequence-major", "gaps",
                                 "mixed", "broadcast", "misaligned", "odd-gaps",       "strided"};
  std::string line =
      text(type_name(dtype), " D=", head_dim, value_dim > 0 ? text(" Dv=", value_dim) : "",
           " H=", heads, '/', kv_heads(), ' ', batch.describe());
  const auto add = [&](bool present, const auto&... parts) {
    if (present) line += text(' ', parts...);
  };
  add(causal, "causal");
  add(from_start, "from-start");
  if (window) add(true, "window=", window->left, ',', window->right);
  add(scale.has_value(), "scale=", score_scale());
  add(softcap != 0, "softcap=", softcap);
  add(dropout_p != 0, "p=", dropout_p);
  add(key_mask != KeyMask::kNone, "key-mask=", kMasks.at(static_cast<int>(key_mask)));
  add(bias.values != BiasValues::kNone, "bias=",
      name_of(bias.values, {"", "normal:", "hiding:", "lowest-rows:", "billion-rows:", "tied-rows:",
                            "infinity-mask:", "lowest-mask:", "mixed-mask:"}),
      bias.values >= BiasValues::kInfinityMask ? text(pattern_name(bias.pattern), ':') : "",
      type_name(bias_dtype()), describe_spread(bias_shape(), bias));
  add(mask.values != MaskValues::kNone, "mask=", pattern_name(mask.values),
      describe_spread(mask_shape(), mask));
  add(block_mask.values != BlockValues::kNone, "block-mask=",
      name_of(block_mask.values, {"", "many:", "few:", "crossed:", "ones:", "zeros:"}),
      block_mask.size_q, 'x', block_mask.size_k, describe_spread(block_mask_shape(), block_mask));
  add(alibi != Alibi::kNone, "alibi=", shape_text(alibi_shape()));
  add(sinks != Sinks::kNone, "sinks=", name_of(sinks, {"", "normal", "extreme"}));
  add(dlse, "dlse");
  add(dbias != Dbias::kNone, "dbias=", type_name(dbias_dtype()));
  add(dsinks, "dsinks");
  add(deterministic, "deterministic");
  add(deviation != 1, "deviation=", deviation);
  add(score_shift != 0, "shift=", score_shift);
  add(score_rise != 0, "rise=", score_rise);
  add(tie != 0, "tie=", tie);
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
  const auto is_bad = [](const Placed& placed, int max_seqlen, int bias_extent, int mask_extent) {
    const int length = placed.span.length;
    return placed.faulty || (max_seqlen > 0 && length > max_seqlen) ||
           (bias_extent > 1 && length > bias_extent) || (mask_extent > 1 && length > mask_extent);
  };
  const auto outgrows = [](const Placed& placed, int blocks, int size) {
    return blocks > 0 && placed.span.length > blocks * size;
  };
  const BlockMask& blocks = c.block_mask;
  std::vector<Sequence> sequences;
  for (int b = 0; b < c.batch.size; ++b) {
    Sequence sequence{
        b, queries[b].span, keys[b].span,
        is_bad(queries[b], c.batch.queries.max_seqlen, c.bias.queries, c.mask.queries) ||
            is_bad(keys[b], c.batch.keys.max_seqlen, c.bias.keys, c.mask.keys) ||
            outgrows(queries[b], blocks.rows, blocks.queries_per_block()) ||
            outgrows(keys[b], blocks.columns, blocks.keys_per_block())};
    if (sequence.faulty) sequence.queries.length = sequence.keys.length = 0;
    sequences.push_back(sequence);
  }
  return sequences;
}

int64_t lse_index(const Case& c, const Sequence& sequence, int head, int i) {
  const int64_t extent = c.batch.queries.extent, first = sequence.queries.first;
  return (c.batch.ragged ? first : first * c.heads) + head * extent + i;
}

void for_each_position(const Shape& shape, const std::function<void(int, int, int, int)>& visit) {
  for (int b = 0; b < shape[0]; ++b) {
    for (int h = 0; h < shape[1]; ++h) {
      for (int i = 0; i < shape[2]; ++i) {
        for (int j = 0; j < shape[3]; ++j) visit(b, h, i, j);
      }
    }
  }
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

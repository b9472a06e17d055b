// Calls of rotary and cache_append, whose results have the same bits on every backend.
#include <fastattn/attention.h>

#include "calls/catalogue.h"

namespace fastattn::test::calls {
namespace {

constexpr Tolerance kEqual{0, 0};

fastattn_attention_desc draw_heads(Draw& d) {
  fastattn_attention_desc desc{.dtype = d.type(), .head_dim = d.width(576)};
  if (desc.head_dim > 512 || d.chance(0.3)) desc.head_dim_v = d.width(512);
  d.plan<fastattn_attention_plan_create>(desc);
  return desc;
}

fastattn_dtype index_type(Draw& d) { return d.pick({FASTATTN_DTYPE_INT32, FASTATTN_DTYPE_INT64}); }

// An empty `shape` leaves the positions absent.
template <class Args>
void draw_rotation(Draw& d, const fastattn_attention_desc& desc, int rows, const Extents& shape,
                   Args& args) {
  const int most = desc.head_dim / 2;
  const int pairs = d.pick({most, most, most / 16 * 8, d.between(0, most)});
  const fastattn_dtype dtype = d.or_float(desc.dtype);
  args.cos = d.input("cos", dtype, {rows, pairs}, normal(0.7));
  args.sin = d.input("sin", dtype, {rows, pairs}, normal(0.7));
  args.interleaved = d.chance(0.5);
  if (shape.empty()) return;
  Values positions(shape.front() * (shape.size() > 1 ? shape.back() : 1));
  for (double& position : positions) position = d.random().between(0, rows - 1);
  args.positions = d.indices("positions", shape, positions, rows, index_type(d));
}

void rotary(Draw& d) {
  const fastattn_attention_desc desc = draw_heads(d);
  const Tokens tokens{d.chance(0.4), d.count(3), d.length(40)};
  auto& args = d.keep(fastattn_attention_rotary_args{.inverse = d.chance(0.3)});
  args.x = d.input("x", desc.dtype, tokens.rows(d.count(9), desc.head_dim));
  args.out = d.output_or_in_place("out", args.x, kEqual);
  Extents shape{tokens.extent};
  if (!tokens.ragged)
    shape = d.pick<Extents>({{}, {1, tokens.extent}, {tokens.batch, tokens.extent}});
  const int rows = d.length(60) + (shape.empty() ? static_cast<int>(tokens.extent) : 1);
  draw_rotation(d, desc, rows, shape, args);
  d.step(FASTATTN_STEP(attention_rotary, args));
}

void cache_append(Draw& d) {
  const fastattn_attention_desc desc = draw_heads(d);
  const int tokens = d.length(40), heads = d.count(3);
  const int pages = d.length(8), page_size = d.length(16) + 1;
  const fastattn_dtype stored = d.chance(0.4) ? kFloat8 : desc.dtype;
  const auto scale = [&](const char* name) {
    if (stored != kFloat8 || d.chance(0.3)) return kAbsent;
    return d.input(name, kFloat, {d.chance(0.5) ? 1 : heads}, normal(0.02, 0.02));
  };
  auto& args = d.keep(fastattn_attention_cache_append_args{
      .k = d.input("k", desc.dtype, {tokens, heads, desc.head_dim}),
      .k_cache = d.updated("k_cache", stored, {pages, page_size, heads, desc.head_dim}, kEqual),
      .slots = d.slots(tokens, int64_t{pages} * page_size, index_type(d)),
      .k_scale = scale("k_scale")});
  if (d.chance(0.8)) {
    const int width = desc.head_dim_v != 0 ? desc.head_dim_v : desc.head_dim;
    args.v = d.input("v", desc.dtype, {tokens, heads, width});
    args.v_cache = d.updated("v_cache", stored, {pages, page_size, heads, width}, kEqual);
    args.v_scale = scale("v_scale");
  }
  if (d.chance(0.5)) draw_rotation(d, desc, d.length(60) + 1, {tokens}, args);
  d.step(FASTATTN_STEP(attention_cache_append, args));
}

}  // namespace

Entries cache_entries() {
  return {{"attention_rotary", rotary}, {"attention_cache_append", cache_append}};
}

}  // namespace fastattn::test::calls

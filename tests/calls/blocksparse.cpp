// Calls of blocksparse.h.
#include <fastattn/blocksparse.h>

#include "calls/catalogue.h"

namespace fastattn::test::calls {
namespace {

struct Sparsity {
  int size, batch, heads, kv_heads, layout_heads, rows, columns;
  int64_t blocks;

  [[nodiscard]] Extents sparse() const { return {batch, heads, blocks, size, size}; }
  [[nodiscard]] Extents queries(int dim) const { return {batch, rows * size, heads, dim}; }
  [[nodiscard]] Extents keys(int dim) const { return {batch, columns * size, heads, dim}; }
};

Sparsity draw_plan(Draw& d, int largest_size = 128) {
  const int shift = d.tiny() && d.chance(0.9) ? 0 : d.between(0, 4);
  Sparsity s{std::min(8 << shift, largest_size), d.count(2)};
  s.kv_heads = d.between(1, d.tiny() ? 1 : 2);
  s.heads = s.kv_heads * (s.batch * s.kv_heads > 2 ? 1 : d.between(1, 2));
  s.layout_heads = d.chance(0.4) ? s.heads : 1;
  const int most = d.tiny() && shift > 0 ? 1 : (s.batch * s.heads > 1 ? 160 : 320) / s.size + 1;
  s.rows = d.count(most);
  s.columns = d.count(most);
  const double share = d.pick({0.2, 0.5, 0.9});
  const fastattn_tensor layout = d.on_host(
      d.input("layout", d.byte_type(), {s.layout_heads, s.rows, s.columns}, flags(share)));
  const Values present = d.call.buffers.back().read(d.call.buffers.back().image);
  for (int head = 0; head < s.layout_heads; ++head) {
    const auto first = present.begin() + head * s.rows * s.columns;
    s.blocks = std::max<int64_t>(s.blocks, std::count(first, first + s.rows * s.columns, 1));
  }
  d.plan<fastattn_blocksparse_plan_create>(
      fastattn_blocksparse_desc{0, layout, s.size, s.kv_heads});
  return s;
}

fastattn_dtype word_type(Draw& d, int size) {
  if (size == 8) return d.pick({FASTATTN_DTYPE_UINT8, FASTATTN_DTYPE_INT8});
  if (size == 16) return d.pick({FASTATTN_DTYPE_UINT16, FASTATTN_DTYPE_INT16});
  if (size == 32) return d.pick({FASTATTN_DTYPE_UINT32, FASTATTN_DTYPE_INT32});
  return d.pick({FASTATTN_DTYPE_UINT64, FASTATTN_DTYPE_INT64});
}

fastattn_tensor draw_mask(Draw& d, const Sparsity& s) {
  if (s.size > 64 || d.chance(0.6)) return kAbsent;
  const fastattn_dtype dtype = word_type(d, s.size);
  return d.bits("mask", dtype, {d.chance(0.5) ? 1 : s.heads, s.size, s.blocks});
}

// The types of a product's dense and sparse tensors, and its head size.
struct Operands {
  fastattn_dtype dense, sparse;
  int dim;

  explicit Operands(Draw& d)
      : dense(d.type()), sparse(d.chance(0.7) ? dense : d.type()), dim(d.width(136)) {}
};

void nt(Draw& d) {
  const Sparsity s = draw_plan(d);
  const Operands o(d);
  const auto& args = d.keep(fastattn_blocksparse_nt_args{
      0, d.input("a", o.dense, s.queries(o.dim)), d.input("b", o.dense, s.keys(o.dim)),
      d.output("w", o.sparse, s.sparse(), product_of(o.dim))});
  d.step(FASTATTN_STEP(blocksparse_nt, args));
}

void nn(Draw& d) {
  const Sparsity s = draw_plan(d);
  const Operands o(d);
  const auto& args = d.keep(fastattn_blocksparse_nn_args{
      0, d.input("w", o.sparse, s.sparse()), d.input("b", o.dense, s.keys(o.dim)),
      d.output("c", o.dense, s.queries(o.dim), product_of(s.columns * s.size))});
  d.step(FASTATTN_STEP(blocksparse_nn, args));
}

void tn(Draw& d) {
  const Sparsity s = draw_plan(d);
  const Operands o(d);
  const auto& args = d.keep(fastattn_blocksparse_tn_args{
      0, d.input("w", o.sparse, s.sparse()), d.input("b", o.dense, s.queries(o.dim)),
      d.output("c", o.dense, s.keys(o.dim), product_of(s.rows * s.size))});
  d.step(FASTATTN_STEP(blocksparse_tn, args));
}

// The very same view as `input`, or an output of any type.
fastattn_tensor draw_result(Draw& d, const char* name, const fastattn_tensor& input,
                            const Tolerance& tolerance) {
  return d.chance(0.6) ? d.output_or_in_place(name, input, tolerance)
                       : d.output(name, d.type(), shape_of(input), tolerance);
}

const fastattn_blocksparse_softmax_forward_args& draw_softmax(Draw& d) {
  const Sparsity s = draw_plan(d);
  const fastattn_tensor x = d.input("x", d.type(), s.sparse(), normal(2));
  const Scale scale = d.scale(1);
  const auto& args = d.keep(fastattn_blocksparse_softmax_forward_args{
      0, x, draw_result(d, "y", x, kProbabilities), draw_mask(d, s), scale.given, 0, scale.value});
  d.step(FASTATTN_STEP(blocksparse_softmax_forward, args));
  return args;
}

void softmax_forward(Draw& d) { draw_softmax(d); }

void softmax_backward(Draw& d) {
  const auto& first = draw_softmax(d);
  const fastattn_tensor dy = d.input("dy", first.y.dtype, shape_of(first.y));
  Tolerance tolerance = kSoftmaxGradient;
  tolerance.through = first.y.dtype;
  const auto& args = d.keep(fastattn_blocksparse_softmax_backward_args{
      0, first.y, dy, draw_result(d, "dx", dy, tolerance), first.has_scale, 0, first.scale});
  d.step(FASTATTN_STEP(blocksparse_softmax_backward, args));
}

void prefix_mask(Draw& d) {
  const Sparsity s = draw_plan(d, 64);
  const fastattn_tensor mask = draw_mask(d, s);
  const bool alike = mask.dtype != FASTATTN_DTYPE_ABSENT && mask.shape[0] == s.heads;
  const auto& args = d.keep(fastattn_blocksparse_prefix_mask_args{
      0, mask,
      alike ? d.output_or_in_place("out", mask)
            : d.output("out", word_type(d, s.size), {s.heads, s.size, s.blocks}),
      d.between(0, s.columns * s.size)});
  d.step(FASTATTN_STEP(blocksparse_prefix_mask, args));
}

const fastattn_blocksparse_attention_forward_args& draw_fused(Draw& d, bool with_lse) {
  const Sparsity s = draw_plan(d);
  const fastattn_dtype dtype = d.type();
  const int dim = d.width(256);
  const auto tokens = [&](int blocks) {
    return blocks * s.size - (blocks > 0 && d.chance(0.5) ? d.between(1, s.size - 1) : 0);
  };
  const Extents queries{s.batch, tokens(s.rows), s.heads, dim};
  const Extents keys{s.batch, tokens(s.columns), s.kv_heads, dim};
  const Scale scale = d.scale(1 / std::sqrt(dim));
  const auto& args = d.keep(fastattn_blocksparse_attention_forward_args{
      0, d.input("q", dtype, queries), d.input("k", dtype, keys), d.input("v", dtype, keys),
      d.output("out", dtype, queries, kAttentionOut),
      with_lse ? d.output("lse", kFloat, {s.batch, s.heads, queries[1]}, kAttentionLse) : kAbsent,
      draw_mask(d, s), d.chance(0.4), d.chance(0.25) ? FASTATTN_DIAGONAL_START : 0, scale.given, 0,
      scale.value, d.dropout(), d.rng()});
  d.step(FASTATTN_STEP(blocksparse_attention_forward, args));
  return args;
}

void attention_forward(Draw& d) { draw_fused(d, d.chance(0.7)); }

void attention_backward(Draw& d) {
  const auto& first = draw_fused(d, true);
  const fastattn_dtype dtype = first.q.dtype;
  const Tolerance of_keys =
      attention_gradient(dtype, static_cast<double>(count_elements(first.q)) /
                                    std::max(static_cast<double>(count_elements(first.k)), 1.0));
  const auto& args = d.keep(fastattn_blocksparse_attention_backward_args{
      0, &first, d.input("dout", dtype, shape_of(first.q)),
      d.output("dq", dtype, shape_of(first.q), attention_gradient(dtype)),
      d.output("dk", dtype, shape_of(first.k), of_keys),
      d.output("dv", dtype, shape_of(first.k), of_keys), nullptr, 0, d.chance(0.25)});
  d.step(FASTATTN_STEP(blocksparse_attention_backward, args));
}

struct CoordinatesArgs {
  fastattn_tensor coordinates;
};

void plan_coordinates(Draw& d) {
  const Sparsity s = draw_plan(d);
  const auto& args = d.keep(CoordinatesArgs{
      d.on_host(d.output("coordinates", FASTATTN_DTYPE_INT32, {s.layout_heads, s.blocks, 2}))});
  d.step({"blocksparse_plan_coordinates", &args,
          [](fastattn_plan plan, fastattn_stream, AnyStruct any) {
            return fastattn_blocksparse_plan_coordinates(plan, any);
          }});
}

fastattn_tensor draw_layout(Draw& d) {
  const Extents shape{d.count(3), d.length(20) + 1, d.length(20)};
  return d.on_host(d.output("layout", d.byte_type(), shape));
}

fastattn_tensor draw_globals(Draw& d, const fastattn_tensor& layout) {
  if (d.chance(0.3)) return kAbsent;
  const int bound = static_cast<int>(std::max(layout.shape[1], layout.shape[2]));
  Values blocks(d.length(4));
  for (double& block : blocks) block = d.between(0, bound - 1);
  return d.on_host(d.indices("global_blocks", {std::ssize(blocks)}, blocks, bound));
}

#define FASTATTN_PATTERN(name, ...)                                                    \
  Entry {                                                                              \
    "blocksparse_pattern_" #name,                                                      \
        [](Draw& d) {                                                                  \
          const fastattn_tensor layout = draw_layout(d);                               \
          d.step({"blocksparse_pattern_" #name,                                        \
                  &d.keep(fastattn_blocksparse_pattern_##name##_args{0, __VA_ARGS__}), \
                  [](fastattn_plan, fastattn_stream, AnyStruct any) {                  \
                    return fastattn_blocksparse_pattern_##name(any);                   \
                  }});                                                                 \
        },                                                                             \
        true                                                                           \
  }

}  // namespace

Entries blocksparse_entries() {
  return {{"blocksparse_nt", nt},
          {"blocksparse_nn", nn},
          {"blocksparse_tn", tn},
          {"blocksparse_softmax_forward", softmax_forward},
          {"blocksparse_softmax_backward", softmax_backward},
          {"blocksparse_prefix_mask", prefix_mask},
          {"blocksparse_attention_forward", attention_forward},
          {"blocksparse_attention_backward", attention_backward},
          {"blocksparse_plan_coordinates", plan_coordinates, true},
          FASTATTN_PATTERN(local, layout, d.chance(0.5), d.length(4)),
          FASTATTN_PATTERN(strided, layout, d.chance(0.5), d.length(4), d.between(1, 4)),
          FASTATTN_PATTERN(fixed, layout, d.chance(0.5), d.between(2, 4), d.between(0, 2),
                           d.chance(0.5)),
          FASTATTN_PATTERN(longformer, layout, draw_globals(d, layout), d.chance(0.5), d.length(4)),
          FASTATTN_PATTERN(bigbird, layout, draw_globals(d, layout), d.chance(0.5), d.length(4),
                           d.length(4), 0, d.random().bits())};
}

}  // namespace fastattn::test::calls

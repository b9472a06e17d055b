// Calls of staged.h and softmax.h.
#include <fastattn/softmax.h>
#include <fastattn/staged.h>

#include "calls/catalogue.h"

namespace fastattn::test::calls {
namespace {

// The shapes of a batch's tensors.
struct Products {
  fastattn_dtype dtype;
  int dim;
  Tokens queries, keys;
  Extents of_queries, of_keys, of_scores;
};

Products draw_products(Draw& d) {
  Products p{d.type(), d.width(160)};
  d.plan<fastattn_staged_plan_create>(fastattn_staged_desc{0, p.dtype, p.dim});
  const bool ragged = d.chance(0.6);
  const int batch = d.count(3), heads = d.count(3), most = batch * heads > 2 ? 80 : 200;
  p.queries = d.tokens("offsets_q", ragged, false, batch, most);
  p.keys = d.tokens("offsets_k", ragged, false, batch, most);
  p.of_queries = p.queries.rows(heads, p.dim);
  p.of_keys = p.keys.rows(heads, p.dim);
  p.of_scores = ragged ? Extents{count_scores(p.queries, p.keys, heads) + d.pick({0, 0, 5})}
                       : Extents{batch, heads, p.queries.extent, p.keys.extent};
  return p;
}

void scores_forward(Draw& d) {
  const Products p = draw_products(d);
  const Scale scale = d.scale(1);
  const auto& args = d.keep(fastattn_staged_scores_forward_args{
      0, d.input("q", p.dtype, p.of_queries), d.input("k", p.dtype, p.of_keys),
      d.output("scores", p.dtype, p.of_scores, product_of(scale.given != 0 ? p.dim : 1)),
      p.queries.offsets, p.keys.offsets, scale.given, 0, scale.value});
  d.step(FASTATTN_STEP(staged_scores_forward, args));
}

// Which of two optional outputs a call has: at least one.
std::pair<bool, bool> draw_outputs(Draw& d) {
  const int choice = d.between(0, 3);
  return {choice != 0, choice != 1};
}

void scores_backward(Draw& d) {
  const Products p = draw_products(d);
  const Scale scale = d.scale(1);
  const auto [with_dq, with_dk] = draw_outputs(d);
  const auto& args = d.keep(fastattn_staged_scores_backward_args{
      0, with_dk || d.chance(0.5) ? d.input("q", p.dtype, p.of_queries) : kAbsent,
      with_dq || d.chance(0.5) ? d.input("k", p.dtype, p.of_keys) : kAbsent,
      d.input("dscores", p.dtype, p.of_scores),
      with_dq ? d.output("dq", p.dtype, p.of_queries, product_of(p.keys.longest)) : kAbsent,
      with_dk ? d.output("dk", p.dtype, p.of_keys, product_of(p.queries.longest)) : kAbsent,
      p.queries.offsets, p.keys.offsets, scale.given, 0, scale.value});
  d.step(FASTATTN_STEP(staged_scores_backward, args));
}

void values_forward(Draw& d) {
  const Products p = draw_products(d);
  const auto& args = d.keep(fastattn_staged_values_forward_args{
      0, d.input("probabilities", p.dtype, p.of_scores), d.input("v", p.dtype, p.of_keys),
      d.output("out", p.dtype, p.of_queries, product_of(p.keys.longest)), p.queries.offsets,
      p.keys.offsets});
  d.step(FASTATTN_STEP(staged_values_forward, args));
}

void values_backward(Draw& d) {
  const Products p = draw_products(d);
  const auto [with_dp, with_dv] = draw_outputs(d);
  const auto& args = d.keep(fastattn_staged_values_backward_args{
      0, with_dv || d.chance(0.5) ? d.input("probabilities", p.dtype, p.of_scores) : kAbsent,
      with_dp || d.chance(0.5) ? d.input("v", p.dtype, p.of_keys) : kAbsent,
      d.input("dout", p.dtype, p.of_queries),
      with_dp ? d.output("dprobabilities", p.dtype, p.of_scores, product_of(p.dim)) : kAbsent,
      with_dv ? d.output("dv", p.dtype, p.of_keys, product_of(p.queries.longest)) : kAbsent,
      p.queries.offsets, p.keys.offsets});
  d.step(FASTATTN_STEP(staged_values_backward, args));
}

// Gives x's shape, and that of a mask or bias before it is broadcast.
std::pair<Extents, Extents> draw_rows(Draw& d, bool causal, fastattn_softmax_forward_args& args) {
  if (d.chance(0.5)) {
    Extents shape(d.between(causal ? 2 : 1, FASTATTN_MAX_RANK));
    const bool long_rows = shape.size() < 3 && d.chance(0.3);
    for (int64_t& extent : shape) extent = d.count(shape.size() > 4 ? 2 : 3);
    if (shape.size() > 1 && !long_rows) shape[shape.size() - 2] = d.length(24);
    shape.back() = d.length(long_rows ? 40000 : 300);
    return {shape, shape};
  }
  const int batch = d.count(4);
  const Tokens queries = d.tokens("offsets_q", true, false, batch, 40);
  const Tokens keys = d.tokens("offsets_k", true, false, batch, d.pick({70, 300}));
  args.offsets_q = queries.offsets;
  args.offsets_k = keys.offsets;
  args.heads = d.between(1, 3);
  return {{count_scores(queries, keys, args.heads) + d.pick({0, 0, 5})}, {keys.extent}};
}

const fastattn_softmax_forward_args& draw_softmax(Draw& d, bool with_probabilities) {
  const fastattn_dtype dtype = d.type();
  const bool causal = d.chance(0.3);
  d.plan<fastattn_softmax_plan_create>(fastattn_softmax_desc{0, dtype, causal});
  auto& args = d.keep(fastattn_softmax_forward_args{});
  const std::pair<Extents, Extents> shapes = draw_rows(d, causal, args);
  const Extents& shape = shapes.first;
  const auto option = [&] { return args.heads > 0 ? shapes.second : d.broadcast(shape); };
  args.x = d.input("x", dtype, shape, with_holes(normal(2)));
  if (with_probabilities) {
    args.probabilities = d.output_or_in_place("probabilities", args.x, kProbabilities);
    if (d.chance(0.5)) args.out = d.output("out", dtype, shape, kProbabilities);
  } else {
    args.out = d.output_or_in_place("out", args.x, kProbabilities);
  }
  if (d.chance(0.3)) args.dropout_mask = d.output("dropout_mask", d.byte_type(), shape);
  if (d.chance(0.3)) {
    const fastattn_dtype mask_type = d.byte_type();
    args.mask = d.input("mask", mask_type, option(), flags(0.8));
  }
  if (d.chance(0.3)) {
    const fastattn_dtype bias_type = d.or_float(dtype);
    args.bias = d.input("bias", bias_type, option(), with_holes(normal()));
  }
  if (d.chance(0.4)) {
    args.has_scale = 1;
    args.scale = d.pick({0.125, 1.5});
  }
  args.dropout_p = d.dropout();
  args.rng = d.rng();
  d.step(FASTATTN_STEP(softmax_forward, args));
  return args;
}

void softmax_forward(Draw& d) { draw_softmax(d, d.chance(0.6)); }

void softmax_backward(Draw& d) {
  const fastattn_softmax_forward_args& first = draw_softmax(d, true);
  const fastattn_tensor dout = d.input("dout", first.x.dtype, shape_of(first.x));
  const auto& args = d.keep(fastattn_softmax_backward_args{
      0, first.probabilities, dout, d.output_or_in_place("dx", dout, kSoftmaxGradient),
      d.chance(0.7) ? first.dropout_mask : kAbsent, first.offsets_q, first.offsets_k, first.heads,
      first.has_scale, first.scale, first.dropout_p, first.rng});
  d.step(FASTATTN_STEP(softmax_backward, args));
}

}  // namespace

Entries staged_entries() {
  return {{"staged_scores_forward", scores_forward}, {"staged_scores_backward", scores_backward},
          {"staged_values_forward", values_forward}, {"staged_values_backward", values_backward},
          {"softmax_forward", softmax_forward},      {"softmax_backward", softmax_backward}};
}

}  // namespace fastattn::test::calls

// Calls of WKV-5, WKV-6 and WKV-7.
#include "calls/states.h"

namespace fastattn::test::calls {
namespace {

// The tuned kernels round the state and the decayed streams. Each result sums about N terms for
// each of `tokens` that add to it.
Tolerance tolerance_for(const fastattn_tensor& r, int64_t tokens = 1) {
  return {5, 512, 3 * std::sqrt((r.shape[r.rank - 1] + 1) * tokens), r.dtype};
}

// What both versions share, but for the decay.
template <class Args>
Args& draw_streams(Draw& d, bool for_backward) {
  const fastattn_dtype dtype = draw_rwkv_plan(d);
  const int size = d.chance(0.015) ? 0 : d.width(d.chance(0.85) ? 64 : 128);
  const int batch = d.count(3), heads = d.count(2);
  // Only a sequence of several hundred tokens is split.
  const int most = batch * heads * size <= 64 ? 800 : d.pick({1, 70, 70});
  const bool ragged = d.chance(0.4);
  const Tokens time = d.tokens("table", ragged, d.chance(0.5), batch, most);
  const States states(d, batch, for_backward);
  const Extents shape = time.rows(heads, size);
  Args& args = d.keep(Args{.r = d.input("r", dtype, shape),
                           .k = d.input("k", dtype, shape),
                           .v = d.input("v", dtype, shape),
                           .offsets = time.offsets,
                           .lengths = time.lengths,
                           .slots = states.slots()});
  args.y = d.output("y", dtype, shape, tolerance_for(args.r));
  states.add("state", kFloat, {heads, size, size}, normal(), {5, 512, 3, dtype}, args.state,
             args.state_out);
  return args;
}

template <class Args, class Forward>
Args& draw_gradients(Draw& d, const Forward& first) {
  const fastattn_tensor& r = first.r;
  const Extents shape = shape_of(r);
  const Tolerance each = tolerance_for(r);
  const int64_t rows = r.shape[0] * (r.rank == 4 ? r.shape[1] : 1);
  Args& args = d.keep(
      Args{.forward = &first,
           .dy = d.input("dy", r.dtype, shape),
           .dr = d.output("dr", r.dtype, shape, each),
           .dk = d.output("dk", r.dtype, shape, each),
           .dv = d.output("dv", r.dtype, shape, each),
           .dlog_decay = d.output("dlog_decay", first.log_decay.dtype, shape_of(first.log_decay),
                                  tolerance_for(r, first.log_decay.rank == 2 ? 4 * rows + 4 : 4))});
  const Extents state{r.rank == 4 ? r.shape[0] : first.offsets.shape[0] - 1, shape[r.rank - 2],
                      shape.back(), shape.back()};
  draw_state_gradients(d, args, kFloat, state, {5, 512, 3, r.dtype});
  return args;
}

const fastattn_rwkv_wkv6_forward_args& draw_wkv6(Draw& d, bool for_backward) {
  auto& args = draw_streams<fastattn_rwkv_wkv6_forward_args>(d, for_backward);
  const Extents shape = shape_of(args.r), per_head(shape.end() - 2, shape.end());
  const fastattn_dtype decay_type = d.or_float(args.r.dtype);
  args.log_decay = d.input("log_decay", decay_type, d.chance(0.3) ? per_head : shape, log_decay);
  args.u = d.input("u", d.or_float(args.r.dtype), per_head);
  d.step(FASTATTN_STEP(rwkv_wkv6_forward, args));
  return args;
}

const fastattn_rwkv_wkv7_forward_args& draw_wkv7(Draw& d, bool for_backward) {
  auto& args = draw_streams<fastattn_rwkv_wkv7_forward_args>(d, for_backward);
  const Extents shape = shape_of(args.r);
  // Small enough for the state not to grow, even if every token has the same a and b.
  const Source small = normal(0.25 / std::sqrt(shape.back() + 3));
  args.log_decay = d.input("log_decay", d.or_float(args.r.dtype), shape, log_decay);
  args.a = d.input("a", args.r.dtype, shape, small);
  args.b = d.input("b", args.r.dtype, shape, small);
  d.step(FASTATTN_STEP(rwkv_wkv7_forward, args));
  return args;
}

void wkv6_forward(Draw& d) { draw_wkv6(d, false); }
void wkv7_forward(Draw& d) { draw_wkv7(d, false); }

void wkv6_backward(Draw& d) {
  const auto& first = draw_wkv6(d, true);
  auto& args = draw_gradients<fastattn_rwkv_wkv6_backward_args>(d, first);
  const int64_t rows = count_elements(first.r) / std::max<int64_t>(count_elements(first.u), 1);
  args.du = d.output("du", first.u.dtype, shape_of(first.u), tolerance_for(first.r, rows + 1));
  d.step(FASTATTN_STEP(rwkv_wkv6_backward, args));
}

void wkv7_backward(Draw& d) {
  const auto& first = draw_wkv7(d, true);
  auto& args = draw_gradients<fastattn_rwkv_wkv7_backward_args>(d, first);
  args.da = d.output("da", first.r.dtype, shape_of(first.r), tolerance_for(first.r));
  args.db = d.output("db", first.r.dtype, shape_of(first.r), tolerance_for(first.r));
  d.step(FASTATTN_STEP(rwkv_wkv7_backward, args));
}

}  // namespace

Entries wkv_entries() {
  return {{"rwkv_wkv6_forward", wkv6_forward},
          {"rwkv_wkv6_backward", wkv6_backward},
          {"rwkv_wkv7_forward", wkv7_forward},
          {"rwkv_wkv7_backward", wkv7_backward}};
}

}  // namespace fastattn::test::calls

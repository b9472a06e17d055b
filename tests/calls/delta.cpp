// Calls of the delta rule and the short convolution.
#include <fastattn/recurrence.h>

#include "calls/states.h"

namespace fastattn::test::calls {
namespace {

fastattn_dtype draw_plan(Draw& d) {
  const fastattn_dtype dtype = d.type();
  d.plan<fastattn_recurrence_plan_create>(fastattn_recurrence_desc{0, dtype});
  return dtype;
}

// An output with the shape and type of `model`, and absent if that is.
fastattn_tensor gradient(Draw& d, const char* name, const fastattn_tensor& model,
                         const Tolerance& tolerance) {
  if (model.dtype == FASTATTN_DTYPE_ABSENT) return kAbsent;
  return d.output(name, model.dtype, shape_of(model), tolerance);
}

// The number of sequences, given a stream and its rank in a padded batch.
int64_t count_sequences(const fastattn_tensor& stream, int rank, const fastattn_tensor& offsets) {
  return stream.rank == rank ? stream.shape[0] : offsets.shape[0] - 1;
}

// The tuned kernels round the state and the decayed streams. A result sums `terms` of about 1.
Tolerance rounded(fastattn_dtype dtype, int64_t terms) {
  return {5, 512, 3 * std::sqrt(terms + 1), dtype};
}

const fastattn_recurrence_delta_rule_forward_args& draw_rule(Draw& d, bool for_backward) {
  const fastattn_dtype dtype = draw_plan(d);
  const int keys = d.width(d.chance(0.85) ? 128 : 256);
  const int values = d.chance(0.5) ? keys : d.width(d.chance(0.85) ? 128 : 256);
  const int batch = d.count(3), key_heads = d.between(1, 2), heads = key_heads * d.between(1, 2);
  const int most = batch * heads * keys * values <= 64 * 64 ? 800 : d.pick({1, 70, 70});
  const bool ragged = d.chance(0.4);
  const Tokens time = d.tokens("table", ragged, d.chance(0.5), batch, most);
  const States states(d, batch, for_backward);
  // Normalising a few channels may divide by almost nothing. Without it, k must be short.
  const bool normalize = keys >= 8 && d.chance(0.6);
  const Source key = normal(normalize ? 1 : 0.28 / std::sqrt(keys));
  const Extents per_channel = time.rows(heads, keys);
  const Extents per_head(per_channel.begin(), per_channel.end() - 1);
  const Scale scale = d.scale(1 / std::sqrt(keys));
  auto& args = d.keep(fastattn_recurrence_delta_rule_forward_args{
      .q = d.input("q", dtype, time.rows(key_heads, keys)),
      .k = d.input("k", dtype, time.rows(key_heads, keys), key),
      .v = d.input("v", dtype, time.rows(heads, values)),
      .beta = d.input("beta", d.or_float(dtype), per_head, normal(0.14, 0.5)),
      .y = d.output("y", dtype, time.rows(heads, values), rounded(dtype, 0)),
      .offsets = time.offsets,
      .lengths = time.lengths,
      .slots = states.slots(),
      .normalize = normalize ? 1 : 0,
      .has_scale = scale.given,
      .scale = scale.value});
  if (d.chance(0.85)) {
    const fastattn_dtype decay_type = d.or_float(dtype);
    args.log_decay =
        d.input("log_decay", decay_type, d.chance(0.5) ? per_head : per_channel, log_decay);
  }
  states.add("state", kFloat, {heads, values, keys}, normal(), rounded(dtype, 0), args.state,
             args.state_out);
  d.step(FASTATTN_STEP(recurrence_delta_rule_forward, args));
  return args;
}

void rule_forward(Draw& d) { draw_rule(d, false); }

void rule_backward(Draw& d) {
  const auto& first = draw_rule(d, true);
  const fastattn_tensor& v = first.v;
  const int64_t keys = shape_of(first.q).back(), values = shape_of(v).back();
  const Tolerance summed = rounded(v.dtype, values);
  auto& args = d.keep(fastattn_recurrence_delta_rule_backward_args{
      .forward = &first,
      .dy = d.input("dy", v.dtype, shape_of(v)),
      .dq = gradient(d, "dq", first.q, summed),
      .dk = gradient(d, "dk", first.k, summed),
      .dv = gradient(d, "dv", v, rounded(v.dtype, 0)),
      .dlog_decay = gradient(d, "dlog_decay", first.log_decay, rounded(v.dtype, 4 * values)),
      .dbeta = gradient(d, "dbeta", first.beta, summed)});
  draw_state_gradients(d, args, kFloat,
                       {count_sequences(v, 4, first.offsets), v.shape[v.rank - 2], values, keys},
                       rounded(v.dtype, 0));
  d.step(FASTATTN_STEP(recurrence_delta_rule_backward, args));
}

const fastattn_recurrence_short_conv_forward_args& draw_conv(Draw& d, bool for_backward) {
  const fastattn_dtype dtype = draw_plan(d);
  const int channels = d.chance(0.015) ? 0 : d.width(600), batch = d.count(3);
  const int taps = d.chance(0.5) ? 4 : d.between(1, 8);
  const bool ragged = d.chance(0.4);
  const Tokens time = d.tokens("table", ragged, d.chance(0.5), batch, d.pick({1, 70, 70}));
  const States states(d, batch, for_backward);
  Extents shape = time.rows(channels, 1);
  shape.pop_back();
  auto& args = d.keep(fastattn_recurrence_short_conv_forward_args{
      .x = d.input("x", dtype, shape),
      .weight = d.input("weight", d.or_float(dtype), {channels, taps}),
      .bias = d.chance(0.5) ? d.input("bias", d.or_float(dtype), {channels}) : kAbsent,
      .y = d.output("y", dtype, shape, product_of(taps)),
      .offsets = time.offsets,
      .lengths = time.lengths,
      .slots = states.slots(),
      .silu = d.between(0, 1)});
  states.add("state", dtype, {taps - 1, channels}, normal(), {0, 0}, args.state, args.state_out);
  d.step(FASTATTN_STEP(recurrence_short_conv_forward, args));
  return args;
}

void conv_forward(Draw& d) { draw_conv(d, false); }

void conv_backward(Draw& d) {
  const auto& first = draw_conv(d, true);
  const fastattn_tensor& x = first.x;
  const int64_t channels = first.weight.shape[0], taps = first.weight.shape[1];
  const Tolerance summed = product_of(count_elements(x) / std::max<int64_t>(channels, 1));
  auto& args = d.keep(fastattn_recurrence_short_conv_backward_args{
      .forward = &first,
      .dy = d.input("dy", x.dtype, shape_of(x)),
      .dx = gradient(d, "dx", x, product_of(taps)),
      .dweight = gradient(d, "dweight", first.weight, summed),
      .dbias = gradient(d, "dbias", first.bias, summed)});
  draw_state_gradients(d, args, x.dtype, {count_sequences(x, 3, first.offsets), taps - 1, channels},
                       product_of(taps));
  d.step(FASTATTN_STEP(recurrence_short_conv_backward, args));
}

}  // namespace

Entries delta_entries() {
  return {{"recurrence_delta_rule_forward", rule_forward},
          {"recurrence_delta_rule_backward", rule_backward},
          {"recurrence_short_conv_forward", conv_forward},
          {"recurrence_short_conv_backward", conv_backward}};
}

}  // namespace fastattn::test::calls

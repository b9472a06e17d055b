// Calls of RWKV: WKV-4, the products, and the blocks of versions 4 and 7.
#include "calls/states.h"

namespace fastattn::test::calls {
namespace {

// The gradient of pp jumps where pp + w ties with k. With k and pp on a grid and w just off it,
// such sums are exact and never tie, so every backend finds the same maximum.
double on_grid(Random& random) { return std::round(16 * random.normal()) / 16; }
double decay(Random& random) { return -random.between(0, 24) / 16.0 - 0x1p-14; }

template <class Args>
void draw_recurrence(Draw& d, const States& states, int channels, const Tolerance& tolerance,
                     Args& args) {
  args.w = d.input("w", kFloat, {channels}, decay);
  args.u = d.input("u", kFloat, {channels});
  states.add("aa", kFloat, {channels}, normal(), tolerance, args.aa, args.aa_out);
  states.add("bb", kFloat, {channels}, normal(0.2, 2), tolerance, args.bb, args.bb_out);
  states.add("pp", kFloat, {channels}, on_grid, tolerance, args.pp, args.pp_out);
}

const fastattn_rwkv_wkv4_forward_args& draw_wkv4(Draw& d, bool for_backward) {
  const fastattn_dtype dtype = draw_rwkv_plan(d);
  const int batch = d.count(3), channels = d.chance(0.015) ? 0 : d.width(136);
  const Tokens time = d.tokens("lengths", false, d.chance(0.5), batch, channels > 32 ? 140 : 700);
  const States states(d, batch, for_backward);
  const Extents shape{batch, time.extent, channels};
  auto& args = d.keep(fastattn_rwkv_wkv4_forward_args{.k = d.input("k", dtype, shape, on_grid),
                                                      .v = d.input("v", dtype, shape),
                                                      .y = d.output("y", dtype, shape, {2, 512}),
                                                      .lengths = time.lengths,
                                                      .slots = states.slots()});
  draw_recurrence(d, states, channels, {0, 512, 4}, args);
  d.step(FASTATTN_STEP(rwkv_wkv4_forward, args));
  return args;
}

void wkv4_forward(Draw& d) { draw_wkv4(d, false); }

void wkv4_backward(Draw& d) {
  const auto& first = draw_wkv4(d, true);
  const fastattn_dtype dtype = first.k.dtype;
  const Extents shape = shape_of(first.k), state{shape[0], shape[2]};
  const Tolerance each{3, 2048, 4};
  // With a decay near 1, the terms of dw grow with the length.
  const Tolerance summed{0, 2048, 4 + static_cast<double>(shape[1])};
  auto& args =
      d.keep(fastattn_rwkv_wkv4_backward_args{.forward = &first,
                                              .dy = d.input("dy", dtype, shape),
                                              .dw = d.output("dw", kFloat, {shape[2]}, summed),
                                              .du = d.output("du", kFloat, {shape[2]}, each),
                                              .dk = d.output("dk", dtype, shape, each),
                                              .dv = d.output("dv", dtype, shape, each)});
  const bool taken = d.chance(0.5), given = d.chance(0.6);
  const auto add = [&](const char* name, fastattn_tensor& of_output, fastattn_tensor& of_input) {
    if (taken) of_output = d.input(name, kFloat, state);
    if (!given) return;
    of_input =
        taken ? d.output_or_in_place(name, of_output, each) : d.output(name, kFloat, state, each);
  };
  add("daa", args.daa_out, args.daa);
  add("dbb", args.dbb_out, args.dbb);
  add("dpp", args.dpp_out, args.dpp);
  d.step(FASTATTN_STEP(rwkv_wkv4_backward, args));
}

// Draws a tensor whose last two axes lie in either order.
fastattn_tensor either_way(Draw& d, Extents shape,
                           const std::function<fastattn_tensor(const Extents&)>& draw) {
  if (shape.size() < 2 || d.chance(0.5)) return draw(shape);
  const size_t last = shape.size() - 1;
  std::swap(shape[last], shape[last - 1]);
  fastattn_tensor view = draw(shape);
  std::swap(view.shape[last], view.shape[last - 1]);
  std::swap(view.strides[last], view.strides[last - 1]);
  return view;
}

// Its weights are about 1 / sqrt(inputs), so that a product keeps its input's magnitude.
const fastattn_rwkv_matrix* draw_matrix(Draw& d, const char* name, fastattn_dtype plan_type,
                                        fastattn_dtype dtype, int inputs, int outputs) {
  const double size = 1 / std::sqrt(std::max(inputs, 1));
  auto& matrix = d.keep(fastattn_rwkv_matrix{});
  matrix.weight = either_way(d, {inputs, outputs}, [&](const Extents& shape) {
    return dtype == FASTATTN_DTYPE_UINT8 ? d.bits(name, dtype, shape)
                                         : d.input(name, dtype, shape, normal(size));
  });
  if (dtype != FASTATTN_DTYPE_UINT8) return &matrix;
  const fastattn_dtype scale_type = d.or_float(plan_type);
  const double step = std::sqrt(3 * size / 256);
  const Source least = normal(0.1 * size, -0.75 * size), range = normal(0.1 * step, step);
  matrix.mx = d.input("mx", scale_type, {outputs}, least);
  matrix.rx = d.input("rx", scale_type, {outputs}, range);
  matrix.my = d.input("my", scale_type, {inputs}, least);
  matrix.ry = d.input("ry", scale_type, {inputs}, range);
  return &matrix;
}

const fastattn_rwkv_matrix* draw_any_matrix(Draw& d, const char* name, fastattn_dtype plan_type,
                                            int inputs, int outputs) {
  const fastattn_dtype dtype =
      d.chance(0.15) ? d.type() : d.pick<fastattn_dtype>({plan_type, FASTATTN_DTYPE_UINT8});
  return draw_matrix(d, name, plan_type, dtype, inputs, outputs);
}

int draw_channels(Draw& d, int most) { return d.chance(0.015) ? 0 : d.width(most); }

// A few roundings to the plan's type, of terms that cancel where weights are UINT8.
Tolerance through_products(fastattn_dtype dtype) { return {4, 512, 3, dtype}; }

void quantize(Draw& d) {
  const fastattn_dtype scale_type = d.or_float(draw_rwkv_plan(d)), dtype = d.type();
  const Extents shape{d.width(300), d.width(300)};
  const auto& quantized = d.keep(fastattn_rwkv_matrix{
      0,
      either_way(d, shape,
                 [&](const Extents& own) { return d.output("bytes", FASTATTN_DTYPE_UINT8, own); }),
      d.output("mx", scale_type, {shape[1]}, {0, 0}),
      d.output("rx", scale_type, {shape[1]}, {0, 0}),
      d.output("my", scale_type, {shape[0]}, {0, 0}),
      d.output("ry", scale_type, {shape[0]}, {0, 0})});
  const auto& args = d.keep(fastattn_rwkv_quantize_args{
      0, either_way(d, shape, [&](const Extents& own) { return d.input("weight", dtype, own); }),
      &quantized});
  d.step(FASTATTN_STEP(rwkv_quantize, args));
}

const fastattn_rwkv_mm8_seq_args& draw_mm8(Draw& d, Extents leading) {
  const fastattn_dtype dtype = draw_rwkv_plan(d), result_type = d.or_float(dtype);
  const int inputs = draw_channels(d, 1100), outputs = draw_channels(d, 300);
  const bool accumulate = d.chance(0.3);
  leading.push_back(inputs);
  const fastattn_tensor x = d.input("x", dtype, leading);
  leading.back() = outputs;
  return d.keep(fastattn_rwkv_mm8_seq_args{
      0, x, draw_matrix(d, "matrix", dtype, FASTATTN_DTYPE_UINT8, inputs, outputs),
      accumulate ? d.updated("y", result_type, leading, through_products(dtype))
                 : d.output("y", result_type, leading, through_products(dtype)),
      accumulate});
}

void mm8_one(Draw& d) {
  const auto& args = draw_mm8(d, {});
  d.step(FASTATTN_STEP(rwkv_mm8_one, args));
}

void mm8_seq(Draw& d) {
  const auto& args = draw_mm8(d, {d.length(80)});
  d.step(FASTATTN_STEP(rwkv_mm8_seq, args));
}

void gemm(Draw& d) {
  const fastattn_dtype dtype = draw_rwkv_plan(d), result_type = d.or_float(dtype);
  const int rank = d.between(1, 3), depth = draw_channels(d, 200), columns = draw_channels(d, 140);
  Extents a{d.count(3), d.length(70), depth}, b{a[0], depth, columns}, c{a[0], a[1], columns};
  a.erase(a.begin(), a.end() - rank);
  c.erase(c.begin(), c.end() - rank);
  if (rank < 3 || d.chance(0.5)) b.erase(b.begin());
  const auto& args = d.keep(fastattn_rwkv_gemm_args{
      0, either_way(d, a, [&](const Extents& own) { return d.input("a", dtype, own); }),
      either_way(d, b, [&](const Extents& own) { return d.input("b", dtype, own); }),
      either_way(d, c, [&](const Extents& own) {
        return d.output("c", result_type, own, product_of(depth));
      })});
  d.step(FASTATTN_STEP(rwkv_gemm, args));
}

fastattn_tensor draw_vector(Draw& d, const char* name, const fastattn_tensor& x, double mean) {
  return d.input(name, d.or_float(x.dtype), {x.shape[x.rank - 1]}, normal(0.15, mean));
}

// Of one token for each sequence. It is usually absent.
fastattn_tensor draw_token_lengths(Draw& d, int batch) {
  if (!d.chance(0.2)) return kAbsent;
  Values lengths(batch);
  for (double& length : lengths) length = d.random().between(0, 1);
  return d.indices("lengths", {batch}, lengths, 2);
}

// What att and ffn share. Returns the rest of the state's plan.
template <class Args>
States draw_block(Draw& d, bool sequence, int channels, Args& args) {
  const fastattn_dtype dtype = draw_rwkv_plan(d);
  const int batch = sequence ? d.count(3) : d.length(20);
  Extents shape{batch, channels};
  if (sequence) {
    const Tokens time = d.tokens("lengths", false, d.chance(0.5), batch, 40);
    shape.insert(shape.begin() + 1, time.extent);
    args.lengths = time.lengths;
  } else {
    args.lengths = draw_token_lengths(d, batch);
  }
  const States states(d, batch, false);
  const Tolerance normalised{2, 512, 3};
  args.x = d.input("x", dtype, shape);
  args.out = d.output_or_in_place("out", args.x, through_products(dtype));
  if (d.chance(0.3)) args.z = d.output("z", dtype, shape, normalised);
  args.ln_weight = draw_vector(d, "ln_weight", args.x, 1);
  args.ln_bias = draw_vector(d, "ln_bias", args.x, 0);
  args.k_mix = draw_vector(d, "k_mix", args.x, 0.5);
  args.r_mix = draw_vector(d, "r_mix", args.x, 0.5);
  args.slots = states.slots();
  states.add("sx", dtype, {channels}, normal(), normalised, args.sx, args.sx_out);
  return states;
}

const fastattn_rwkv_att_seq_args& draw_att(Draw& d, bool sequence) {
  const int channels = draw_channels(d, 160), inner = d.chance(0.7) ? channels : d.width(160);
  auto& args = d.keep(fastattn_rwkv_att_seq_args{});
  const States states = draw_block(d, sequence, channels, args);
  const fastattn_dtype dtype = args.x.dtype;
  args.v_mix = draw_vector(d, "v_mix", args.x, 0.5);
  args.key = draw_any_matrix(d, "key", dtype, channels, inner);
  args.value = draw_any_matrix(d, "value", dtype, channels, inner);
  args.receptance = draw_any_matrix(d, "receptance", dtype, channels, inner);
  args.output = draw_any_matrix(d, "output", dtype, inner, channels);
  // An absolute error of k is a relative one of aa and bb.
  draw_recurrence(d, states, inner, {8, 1024, 4, dtype}, args);
  return args;
}

const fastattn_rwkv_ffn_seq_args& draw_ffn(Draw& d, bool sequence) {
  const int channels = draw_channels(d, 136), inner = draw_channels(d, 300);
  auto& args = d.keep(fastattn_rwkv_ffn_seq_args{});
  draw_block(d, sequence, channels, args);
  args.key = draw_any_matrix(d, "key", args.x.dtype, channels, inner);
  args.value = draw_any_matrix(d, "value", args.x.dtype, inner, channels);
  args.receptance = draw_any_matrix(d, "receptance", args.x.dtype, channels, channels);
  const Scale scale = d.scale(0.5);
  args.has_scale = scale.given;
  args.scale = scale.value;
  return args;
}

template <bool kSequence>
void att(Draw& d) {
  const auto& args = draw_att(d, kSequence);
  d.step(kSequence ? FASTATTN_STEP(rwkv_att_seq, args) : FASTATTN_STEP(rwkv_att_one, args));
}

template <bool kSequence>
void ffn(Draw& d) {
  const auto& args = draw_ffn(d, kSequence);
  d.step(kSequence ? FASTATTN_STEP(rwkv_ffn_seq, args) : FASTATTN_STEP(rwkv_ffn_one, args));
}

fastattn_tensor draw_floats(Draw& d, const char* name, int64_t count, double mean) {
  return d.input(name, kFloat, {count}, normal(0.15, mean));
}

// What att7 and ffn7 share. Returns the rest of the state's plan.
template <class Args>
States draw_block7(Draw& d, bool sequence, int channels, const Tolerance& tolerance, Args& args) {
  const fastattn_dtype dtype = draw_rwkv_plan(d);
  const int batch = sequence ? d.count(3) : (d.chance(0.3) ? 1 : d.length(40));
  Extents shape{batch, channels};
  if (sequence) {
    const Tokens time = d.tokens("table", d.chance(0.4), d.chance(0.5), batch, 40);
    shape = time.ragged ? Extents{time.extent, channels} : Extents{batch, time.extent, channels};
    args.offsets = time.offsets;
    args.lengths = time.lengths;
  } else {
    args.lengths = draw_token_lengths(d, batch);
  }
  const States states(d, batch, false);
  args.x = d.input("x", dtype, shape);
  args.out = d.output_or_in_place("out", args.x, tolerance);
  args.ln_weight = draw_floats(d, "ln_weight", channels, 1);
  args.ln_bias = draw_floats(d, "ln_bias", channels, 0);
  args.x_k = draw_floats(d, "x_k", channels, 0.5);
  args.slots = states.slots();
  states.add("sx", dtype, {channels}, normal(), {2, 512, 3}, args.sx, args.sx_out);
  return states;
}

template <bool kSequence>
void att7(Draw& d) {
  const int channels = draw_channels(d, 96), heads = d.count(2),
            size = draw_channels(d, d.chance(0.9) ? 64 : 128);
  const int width = heads * size;
  auto& args = d.keep(fastattn_rwkv_att7_seq_args{});
  const States states = draw_block7(d, kSequence, channels, {8, 1024, 4}, args);
  const fastattn_dtype dtype = args.x.dtype;
  for (fastattn_tensor* mix : {&args.x_r, &args.x_w, &args.x_v, &args.x_a, &args.x_g})
    *mix = draw_floats(d, "mix", channels, 0.5);
  args.receptance = draw_any_matrix(d, "receptance", dtype, channels, width);
  args.key = draw_any_matrix(d, "key", dtype, channels, width);
  args.value = draw_any_matrix(d, "value", dtype, channels, width);
  args.output = draw_any_matrix(d, "output", dtype, width, channels);
  const auto pair = [&](fastattn_tensor& down, fastattn_tensor& up) {
    const int rank = draw_channels(d, 24);
    const auto half = [&](const char* name, int inputs, int outputs) {
      return either_way(d, {inputs, outputs}, [&](const Extents& shape) {
        return d.input(name, dtype, shape, normal(1 / std::sqrt(std::max(inputs, 1))));
      });
    };
    down = half("down", channels, rank);
    up = half("up", rank, width);
  };
  pair(args.w1, args.w2), pair(args.a1, args.a2), pair(args.g1, args.g2);
  args.w0 = draw_floats(d, "w0", width, 0);
  args.a0 = draw_floats(d, "a0", width, 0);
  Extents inner = shape_of(args.x);
  inner.back() = width;
  if (d.chance(0.6)) {
    args.v_first = d.input("v_first", dtype, inner);
    args.v0 = draw_floats(d, "v0", width, 0);
    pair(args.v1, args.v2);
  } else if (d.chance(0.8)) {
    args.v_first_out = d.output("v_first_out", dtype, inner, through_products(dtype));
  }
  args.k_k = draw_floats(d, "k_k", width, 1);
  args.k_a = draw_floats(d, "k_a", width, 1);
  args.r_k = d.input("r_k", kFloat, {heads, size}, normal(0.1));
  // GroupNorm magnifies the errors of a head whose y is almost constant, by up to 40.
  args.ln_x_weight = d.input("ln_x_weight", kFloat, {width}, normal(0.02, 0.1));
  args.ln_x_bias = draw_floats(d, "ln_x_bias", width, 0);
  states.add("state", kFloat, {heads, size, size}, normal(), {12, 2048, 4, dtype}, args.state,
             args.state_out);
  d.step(kSequence ? FASTATTN_STEP(rwkv_att7_seq, args) : FASTATTN_STEP(rwkv_att7_one, args));
}

template <bool kSequence>
void ffn7(Draw& d) {
  const int channels = draw_channels(d, 136), inner = draw_channels(d, 300);
  auto& args = d.keep(fastattn_rwkv_ffn7_seq_args{});
  draw_block7(d, kSequence, channels, {4, 512, 3}, args);
  args.key = draw_any_matrix(d, "key", args.x.dtype, channels, inner);
  args.value = draw_any_matrix(d, "value", args.x.dtype, inner, channels);
  d.step(kSequence ? FASTATTN_STEP(rwkv_ffn7_seq, args) : FASTATTN_STEP(rwkv_ffn7_one, args));
}

void head(Draw& d) {
  const fastattn_dtype dtype = draw_rwkv_plan(d);
  const int batch = d.length(40), channels = draw_channels(d, 200), classes = d.length(300);
  const fastattn_tensor x = d.input("x", dtype, {batch, channels});
  const auto& args = d.keep(fastattn_rwkv_head_args{
      0, x, draw_vector(d, "ln_weight", x, 1), draw_vector(d, "ln_bias", x, 0),
      draw_any_matrix(d, "matrix", dtype, channels, classes),
      d.output("logits", d.or_float(dtype), {batch, classes}, through_products(dtype))});
  d.step(FASTATTN_STEP(rwkv_head, args));
}

}  // namespace

Entries rwkv_entries() {
  return {{"rwkv_wkv4_forward", wkv4_forward},
          {"rwkv_wkv4_backward", wkv4_backward},
          {"rwkv_quantize", quantize},
          {"rwkv_mm8_one", mm8_one},
          {"rwkv_mm8_seq", mm8_seq},
          {"rwkv_gemm", gemm},
          {"rwkv_att_one", att<false>},
          {"rwkv_att_seq", att<true>},
          {"rwkv_ffn_one", ffn<false>},
          {"rwkv_ffn_seq", ffn<true>},
          {"rwkv_att7_one", att7<false>},
          {"rwkv_att7_seq", att7<true>},
          {"rwkv_ffn7_one", ffn7<false>},
          {"rwkv_ffn7_seq", ffn7<true>},
          {"rwkv_head", head}};
}

}  // namespace fastattn::test::calls

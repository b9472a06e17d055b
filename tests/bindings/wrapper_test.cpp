// fastattn.hpp as C++17. A program of its own, so that nothing else is included before the header.
#include <fastattn/fastattn.hpp>
//
#include <cmath>
#include <cstdio>
#include <optional>
#include <utility>

namespace {

using fastattn::Buffer;
using fastattn::Context;
using fastattn::Plan;
using fastattn::Stream;
using fastattn::tensor;

#define REQUIRE(condition) \
  if (!(condition)) throw std::logic_error("line " + std::to_string(__LINE__) + ": " #condition)

template <class Body>
bool throws(fastattn_status status, const char* text, const Body& body) {
  try {
    body();
  } catch (const fastattn::Error& error) {
    return error.status() == status && std::string(error.what()).find(text) != std::string::npos;
  }
  return false;
}

void handles_last_until_their_last_copy() {
  std::optional<Context> first = Context::on({});
  fastattn_context raw = first->get();
  fastattn_stream raw_stream = nullptr;
  {
    const Context second = *first;
    first.reset();
    REQUIRE(second.device_name() == "CPU" && second.backend() == FASTATTN_BACKEND_CPU);
    const Stream wrapped(second, nullptr);
    wrapped.check();
    REQUIRE(wrapped.native() == nullptr);
    raw_stream = wrapped.get();
  }
  REQUIRE(fastattn_stream_check(raw_stream) == FASTATTN_ERROR_INVALID_HANDLE);
  REQUIRE(fastattn_context_destroy(raw) == FASTATTN_ERROR_INVALID_HANDLE);
}

void buffers_move_and_free() {
  const Context context = Context::on({});
  Buffer kept(context, FASTATTN_DTYPE_INT16, {3, 2});
  void* replaced = kept.data();
  Buffer other(Context::on({}), FASTATTN_DTYPE_FLOAT64, {5});
  void* data = other.data();
  kept = std::move(other);
  REQUIRE(kept.tensor().data == data && kept.bytes() == 40);
  REQUIRE(fastattn_free(context.get(), replaced) == FASTATTN_ERROR_INVALID_ARGUMENT);
  REQUIRE(Buffer(context, FASTATTN_DTYPE_UINT8, {0}).data() == nullptr);
  REQUIRE(throws(FASTATTN_ERROR_INVALID_ARGUMENT, "too large",
                 [&] { return Buffer(context, FASTATTN_DTYPE_UINT8, {1LL << 32, 1LL << 32}); }));
}

template <class T>
fastattn_dtype deduced() {
  const T value{};
  return tensor(&value, {}).dtype;
}

void types_are_deduced() {
  REQUIRE(deduced<bool>() == FASTATTN_DTYPE_BOOL && deduced<uint8_t>() == FASTATTN_DTYPE_UINT8);
  REQUIRE(deduced<int16_t>() == FASTATTN_DTYPE_INT16 && deduced<int>() == FASTATTN_DTYPE_INT32);
  REQUIRE(deduced<uint64_t>() == FASTATTN_DTYPE_UINT64);
  REQUIRE(deduced<double>() == FASTATTN_DTYPE_FLOAT64);
}

void plans_run_and_answer() {
  const Context context = Context::on({});
  const Stream stream(context);
  fastattn_attention_desc desc{};
  desc.dtype = FASTATTN_DTYPE_FLOAT32;
  REQUIRE(throws(FASTATTN_ERROR_INVALID_ARGUMENT, "head_dim",
                 [&] { return Plan(fastattn_attention_plan_create, context, desc); }));
  desc.head_dim = 1;
  const Plan plan(fastattn_attention_plan_create, context, desc);

  const auto tokens = [](const float* data) { return tensor(data, {1, 2, 1, 1}); };
  float zeros[] = {0, 0}, v[] = {3, 5}, out[2], lse[2], dq[2], dk[2], dv[2];
  auto forward = fastattn::sized<fastattn_attention_forward_args>();
  forward.q = forward.k = tokens(zeros);
  forward.v = tokens(v);
  forward.out = tokens(out);
  forward.lse = tensor(lse, {1, 1, 2});
  plan.run(fastattn_attention_forward, stream, forward);
  REQUIRE(out[0] == 4 && out[1] == 4);

  fastattn_attention_backward_args backward{};
  backward.forward = &forward;
  backward.dout = tokens(v);
  backward.dq = tokens(dq);
  backward.dk = tokens(dk);
  REQUIRE(throws(FASTATTN_ERROR_INVALID_ARGUMENT, "dv is required",
                 [&] { plan.run(fastattn_attention_backward, stream, backward); }));
  backward.dv = tokens(dv);
  plan.run(fastattn_attention_backward, stream, backward);
  REQUIRE(std::abs(dv[0] - 4) < 1e-6F && std::abs(dv[1] - 4) < 1e-6F);
  const std::string kernel = plan.query(fastattn_attention_backward_kernel_name, backward);
  REQUIRE(kernel.rfind("cpu", 0) == 0);

  const bool second_key[] = {false, true};
  forward.block_mask = tensor(second_key, {1, 1, 1, 2});
  forward.block_size_k = 1;
  plan.run(fastattn_attention_forward, stream, forward);
  REQUIRE(out[0] == 5 && out[1] == 5);
}

void a_latent_fp8_cache_serves_drafts() {
  const Context context = Context::on({});
  const Stream stream(context);
  fastattn_attention_desc desc{};
  desc.dtype = FASTATTN_DTYPE_FLOAT32;
  desc.head_dim = 2;
  desc.head_dim_v = 1;
  const Plan plan(fastattn_attention_plan_create, context, desc);

  // Two quarter turns make the keys (2, 0), (4, 0) and (8, 0), and the scale halves those.
  float k[] = {-2, 0, -4, 0, -8, 0}, out[3];
  const float zeros[6] = {}, one = 1, two = 2;
  const int32_t counting[] = {0, 1, 2, 3}, positions[3] = {};
  fastattn_attention_rotary_args rotary{};
  rotary.x = rotary.out = tensor(k, {3, 1, 2});
  rotary.cos = tensor(zeros, {1, 1});
  rotary.sin = tensor(&one, {1, 1});
  rotary.positions = tensor(positions, {3});
  plan.run(fastattn_attention_rotary, stream, rotary);
  REQUIRE(k[0] == 0 && k[1] == -2);

  const Buffer cache(context, FASTATTN_DTYPE_FLOAT8_E4M3, {1, 3, 1, 2});
  REQUIRE(cache.bytes() == 6);
  fastattn_attention_cache_append_args append{};
  append.k = rotary.out;
  append.k_cache = cache.tensor();
  append.slots = tensor(counting, {3});
  append.k_scale = tensor(&two, {1});
  append.cos = rotary.cos;
  append.sin = rotary.sin;
  append.positions = rotary.positions;
  plan.run(fastattn_attention_cache_append, stream, append);
  stream.copy(tensor(k, {1, 3, 1, 2}), cache.tensor());
  REQUIRE(k[0] == 1 && k[2] == 2 && k[4] == 4);

  const bool tree[] = {true, false, false, true, true, false, true, false, true};
  fastattn_attention_paged_args paged{};
  paged.q = tensor(zeros, {1, 3, 1, 2});
  paged.k_cache = paged.v_cache = cache.tensor();
  paged.v_cache.shape[3] = 1;
  paged.out = tensor(out, {1, 3, 1, 1});
  paged.page_table = tensor(counting, {1, 1});
  paged.lengths_k = tensor(&counting[3], {1});
  paged.k_scale = paged.v_scale = append.k_scale;
  paged.mask = tensor(tree, {1, 3, 3});
  paged.batch_invariant = 1;
  plan.run(fastattn_attention_paged, stream, paged);
  REQUIRE(out[0] == 2 && out[1] == 3 && out[2] == 5);
}

void a_convolution_feeds_the_delta_rule() {
  const Context context = Context::on({});
  const Stream stream(context);
  fastattn_recurrence_desc desc{};
  desc.dtype = FASTATTN_DTYPE_FLOAT32;
  const Plan plan(fastattn_recurrence_plan_create, context, desc);

  const float one = 1, half = 0.5F, weight[] = {1, 2, 3};
  float past[] = {10, 20}, v = 0, y = 0;
  fastattn_recurrence_short_conv_forward_args conv{};
  conv.x = tensor(&one, {1, 1, 1});
  conv.weight = tensor(weight, {1, 3});
  conv.y = tensor(&v, {1, 1, 1});
  conv.state = conv.state_out = tensor(past, {1, 2, 1});
  plan.run(fastattn_recurrence_short_conv_forward, stream, conv);
  REQUIRE(v == 53 && past[0] == 20 && past[1] == 1);

  fastattn_recurrence_delta_rule_forward_args rule{};
  rule.q = rule.k = tensor(&one, {1, 1, 1, 1});
  rule.v = tensor(&v, {1, 1, 1, 1});
  rule.beta = tensor(&half, {1, 1, 1});
  rule.y = tensor(&y, {1, 1, 1, 1});
  plan.run(fastattn_recurrence_delta_rule_forward, stream, rule);
  REQUIRE(y == 26.5F);
}

void an_rwkv7_layer_runs_in_place() {
  const Context context = Context::on({});
  const Stream stream(context);
  fastattn_rwkv_desc desc{};
  desc.dtype = FASTATTN_DTYPE_FLOAT32;
  const Plan plan(fastattn_rwkv_plan_create, context, desc);

  const float ones[] = {1, 1}, zeros[] = {0, 0}, diagonal[] = {1, 0, 0, 1};
  float x[] = {1, -1};
  fastattn_rwkv_matrix identity{};
  identity.struct_size = sizeof identity;
  identity.weight = tensor(diagonal, {2, 2});
  fastattn_rwkv_att7_one_args att{};
  fastattn_rwkv_ffn7_one_args ffn{};
  att.x = att.out = ffn.x = ffn.out = tensor(x, {1, 2});
  att.ln_weight = att.ln_x_weight = ffn.ln_weight = tensor(ones, {2});
  for (fastattn_tensor* vector :
       {&att.ln_bias, &att.x_r, &att.x_w, &att.x_k, &att.x_v, &att.x_a, &att.x_g, &att.w0, &att.a0,
        &att.k_k, &att.k_a, &att.ln_x_bias, &ffn.ln_bias, &ffn.x_k})
    *vector = tensor(zeros, {2});
  att.receptance = att.key = att.value = att.output = ffn.key = ffn.value = &identity;
  att.w1 = att.a1 = att.g1 = tensor(zeros, {2, 1});
  att.w2 = att.a2 = att.g2 = att.r_k = tensor(ones, {1, 2});
  plan.run(fastattn_rwkv_att7_one, stream, att);
  plan.run(fastattn_rwkv_ffn7_one, stream, ffn);
  // r = k = v = x. att7 adds (1 + a bonus of 2) * a gate of 1/2 of it, and ffn7 relu(x)^2.
  REQUIRE(std::abs(x[0] - 3.5F) < 1e-3F && std::abs(x[1] + 2.5F) < 1e-3F);
}

void graphs_repeat_their_calls() {
  const Context context;
  const Stream stream(context);
  float values[] = {1, 2};
  const Buffer from(context, stream, tensor(values, {2}), FASTATTN_DTYPE_FLOAT16);
  const Buffer to(context, stream, from.tensor());
  REQUIRE(to.bytes() == 4);
  REQUIRE(throws(FASTATTN_ERROR_UNSUPPORTED, "stream is capturing",
                 [&] { return fastattn::Graph(stream, [&] { stream.synchronize(); }); }));

  const fastattn::Graph graph(stream, [&] { stream.copy(to.tensor(), from.tensor()); });
  const float later[] = {3, 4};
  stream.copy(from.tensor(), tensor(later, {2}));
  graph.launch();
  stream.copy(tensor(values, {2}), to.tensor());
  stream.synchronize();
  REQUIRE(values[0] == 3 && values[1] == 4);
}

// Each step has probability 1/6. Two paths have two steps, and two have three.
void tdt_takes_its_durations() {
  const Context context = Context::on({});
  fastattn_transducer_desc desc{};
  desc.dtype = FASTATTN_DTYPE_FLOAT32;
  const Plan plan(fastattn_transducer_plan_create, context, desc);
  const float zeros[20] = {};
  const int32_t one = 1, two = 2;
  float cost = 0;
  fastattn_transducer_tdt_loss_forward_args args{};
  args.logits = tensor(zeros, {1, 2, 2, 5});
  args.labels = tensor(&one, {1, 1});
  args.frame_lengths = tensor(&two, {1});
  args.label_lengths = tensor(&one, {1});
  args.costs = tensor(&cost, {1});
  for (const int32_t frames : {0, 1, 2}) args.durations[args.durations_count++] = frames;
  plan.run(fastattn_transducer_tdt_loss_forward, Stream(context), args);
  REQUIRE(std::abs(cost + std::log(2.0 / 36 + 2.0 / 216)) < 1e-6);
  REQUIRE(plan.query(fastattn_transducer_tdt_loss_forward_saved_size, args) == uint64_t{4} * 28);
}

}  // namespace

int main() {
  try {
    handles_last_until_their_last_copy();
    buffers_move_and_free();
    types_are_deduced();
    plans_run_and_answer();
    tdt_takes_its_durations();
    a_latent_fp8_cache_serves_drafts();
    a_convolution_feeds_the_delta_rule();
    an_rwkv7_layer_runs_in_place();
    graphs_repeat_their_calls();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}

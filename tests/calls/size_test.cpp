// For each family, dense tensors of more than 2^31 elements.
//
// The batch is a small one over and over, so each repeat must give the small batch's results.
#include <fastattn/fastattn.h>

#include "calls/sweep.h"

namespace fastattn::test::calls {
namespace {

// No other extent has this value, so it marks the tensors of the batch. It is odd, so that an
// offset which wraps round lands on another sequence.
constexpr int64_t kBatch = 7;

class HugeTensors : public BackendTest {
 protected:
  Draw d{Choices(1), Size::kGiven};

  fastattn_tensor in(const char* name, const Extents& shape, const Source& source = normal()) {
    return d.input(name, kHalf, shape, source);
  }
  fastattn_tensor out(const char* name, const Extents& shape, const Tolerance& tolerance) {
    return d.output(name, kHalf, shape, tolerance);
  }
  fastattn_tensor lengths(const char* name, int most) {
    Values values(kBatch);
    for (double& value : values) value = d.between(most / 2, most);
    return d.indices(name, {kBatch}, values, most + 1);
  }
  void plan_blocks();
  // Repeats the batch until `measure` passes 2^31 elements; the CPU only checks the method.
  void check(const fastattn_tensor& measure);
};
FASTATTN_TEST_ON(HugeTensors, kEveryBackend);

// A contiguous tensor as one of `rows` rows, which lie apart or on each other.
fastattn_tensor as_rows(const fastattn_tensor& view, void* data, int64_t rows, bool apart) {
  const int64_t length = count_elements(view);
  return {data, view.dtype, view.device_kind, 0, 2, 0, {rows, length}, {apart ? length : 0, 1}};
}

void HugeTensors::check(const fastattn_tensor& measure) {
  const Call& call = d.call;
  const int64_t edge = (int64_t{1} << (device().is_gpu() ? 31 : 16)) / count_elements(measure);
  const int64_t repeats = edge + edge / 64 + 2;
  std::vector<std::shared_ptr<uint8_t>> memory(call.buffers.size());
  std::unique_ptr<Placed> placed;
  try {
    placed = std::make_unique<Placed>(call, device(), [&](int buffer, fastattn_tensor& view) {
      if (view.shape[0] != kBatch) return;
      if (!memory[buffer]) memory[buffer] = device().allocate_once(repeats * span_bytes(view));
      view.data = memory[buffer].get();
      view.shape[0] *= repeats;
    });
  } catch (const std::runtime_error& error) {
    if (!std::string_view(error.what()).starts_with("FASTATTN_ERROR_OUT_OF_MEMORY")) throw;
    GTEST_SKIP() << "This card is too small: " << error.what();
  }
  // Spreads each buffer over `count` repeats from `first`, or takes it back from one.
  const auto copy = [&](int64_t first, int64_t count, bool back) {
    for (int i = 0; i < std::ssize(memory); ++i) {
      if (!memory[i]) continue;
      const fastattn_tensor small = placed->view(i);
      const fastattn_tensor one = as_rows(small, small.data, count, false);
      const fastattn_tensor many =
          as_rows(small, memory[i].get() + first * span_bytes(small), count, true);
      require(fastattn_copy(stream(), back ? &one : &many, back ? &many : &one));
    }
    require(fastattn_stream_synchronize(stream()));
  };
  SCOPED_TRACE(text(placed->kernels(), " | ", repeats, " repeats of\n", call.describe()));
  copy(0, repeats, false);
  require(finished(stream(), placed->launch(stream())));
  const Outcome want = reference_outcome(call);
  for (const int64_t repeat : {int64_t{0}, edge / 2, edge / 2 + 1, edge, edge + 1, repeats - 1}) {
    copy(repeat, 1, true);
    EXPECT_EQ(compare(call, placed->read(), want).errors, "") << "in repeat " << repeat;
  }
}

TEST_P(HugeTensors, Attention) {
  d.plan<fastattn_attention_plan_create>(fastattn_attention_desc{0, kHalf, 128});
  const Extents queries{kBatch, 64, 2, 128}, keys{kBatch, 24, 1, 128};
  const auto& forward = d.keep(fastattn_attention_forward_args{
      .q = in("q", queries),
      .k = in("k", keys),
      .v = in("v", keys),
      .out = out("out", queries, kAttentionOut),
      .lse = d.output("lse", kFloat, {kBatch, 2, 64}, kAttentionLse),
      .lengths_k = lengths("lengths_k", 24)});
  const Tolerance gradient = attention_gradient(kHalf);
  const auto& backward = d.keep(fastattn_attention_backward_args{
      0, &forward, in("dout", queries), out("dq", queries, gradient), out("dk", keys, gradient),
      out("dv", keys, gradient)});
  d.step(FASTATTN_STEP(attention_forward, forward));
  d.step(FASTATTN_STEP(attention_backward, backward));
  check(forward.q);
}

TEST_P(HugeTensors, Rotary) {
  d.plan<fastattn_attention_plan_create>(fastattn_attention_desc{0, kHalf, 128});
  const Extents shape{kBatch, 24, 6, 128};
  const auto& args = d.keep(fastattn_attention_rotary_args{
      0, in("x", shape), out("out", shape, {0, 0}), in("cos", {24, 32}), in("sin", {24, 32})});
  d.step(FASTATTN_STEP(attention_rotary, args));
  check(args.x);
}

TEST_P(HugeTensors, Staged) {
  d.plan<fastattn_staged_plan_create>(fastattn_staged_desc{0, kHalf, 16});
  const Extents rows{kBatch, 96, 2, 16}, scores{kBatch, 2, 96, 96};
  const auto& first = d.keep(fastattn_staged_scores_forward_args{
      0, in("q", rows), in("k", rows), out("scores", scores, product_of(1))});
  const auto& second = d.keep(fastattn_staged_scores_backward_args{
      0, first.q, first.k, in("dscores", scores), out("dq", rows, product_of(1)),
      out("dk", rows, product_of(1))});
  d.step(FASTATTN_STEP(staged_scores_forward, first));
  d.step(FASTATTN_STEP(staged_scores_backward, second));
  check(first.scores);
}

TEST_P(HugeTensors, Softmax) {
  d.plan<fastattn_softmax_plan_create>(fastattn_softmax_desc{0, kHalf});
  const Extents shape{kBatch, 20, 200};
  const auto& forward = d.keep(fastattn_softmax_forward_args{
      .x = in("x", shape, normal(2)),
      .probabilities = out("probabilities", shape, kProbabilities),
      .mask = d.input("mask", FASTATTN_DTYPE_BOOL, {kBatch, 1, 200}, flags(0.8))});
  const auto& backward = d.keep(fastattn_softmax_backward_args{
      0, forward.probabilities, in("dout", shape), out("dx", shape, kSoftmaxGradient)});
  d.step(FASTATTN_STEP(softmax_forward, forward));
  d.step(FASTATTN_STEP(softmax_backward, backward));
  check(forward.x);
}

// Three of four blocks of 32.
void HugeTensors::plan_blocks() {
  int entry = 0;
  const fastattn_tensor layout = d.on_host(d.input("layout", FASTATTN_DTYPE_UINT8, {1, 2, 2},
                                                   [&](Random&) { return entry++ != 1 ? 1 : 0; }));
  d.plan<fastattn_blocksparse_plan_create>(fastattn_blocksparse_desc{0, layout, 32});
}

TEST_P(HugeTensors, BlocksparseProducts) {
  plan_blocks();
  const Extents rows{kBatch, 64, 2, 16}, blocks{kBatch, 2, 3, 32, 32};
  const Source small = normal(0.5);
  const auto& nt = d.keep(fastattn_blocksparse_nt_args{
      0, in("a", rows, small), in("b", rows, small), out("w", blocks, product_of(1))});
  // These take results that may differ in their last place.
  const auto& softmax =
      d.keep(fastattn_blocksparse_softmax_forward_args{0, nt.w, out("y", blocks, {8})});
  const auto& nn = d.keep(fastattn_blocksparse_nn_args{0, softmax.y, nt.b, out("c", rows, {8})});
  const auto& tn = d.keep(fastattn_blocksparse_tn_args{0, softmax.y, nt.a, out("d", rows, {8})});
  d.step(FASTATTN_STEP(blocksparse_nt, nt));
  d.step(FASTATTN_STEP(blocksparse_softmax_forward, softmax));
  d.step(FASTATTN_STEP(blocksparse_nn, nn));
  d.step(FASTATTN_STEP(blocksparse_tn, tn));
  check(nt.w);
}

TEST_P(HugeTensors, BlocksparseAttention) {
  plan_blocks();
  const Extents queries{kBatch, 64, 4, 64}, keys{kBatch, 64, 1, 64};
  const auto& forward = d.keep(fastattn_blocksparse_attention_forward_args{
      0, in("q", queries), in("k", keys), in("v", keys), out("out", queries, kAttentionOut),
      d.output("lse", kFloat, {kBatch, 4, 64}, kAttentionLse)});
  const Tolerance gradient = attention_gradient(kHalf);
  const auto& backward = d.keep(fastattn_blocksparse_attention_backward_args{
      0, &forward, in("dout", queries), out("dq", queries, gradient), out("dk", keys, gradient),
      out("dv", keys, gradient)});
  d.step(FASTATTN_STEP(blocksparse_attention_forward, forward));
  d.step(FASTATTN_STEP(blocksparse_attention_backward, backward));
  check(forward.q);
}

TEST_P(HugeTensors, Transducer) {
  constexpr int64_t kFrames = 20, kRows = 6, kWidth = 256;
  d.plan<fastattn_transducer_plan_create>(
      fastattn_transducer_desc{0, kHalf, FASTATTN_ACTIVATION_RELU});
  const Extents f{kBatch, kFrames, kWidth}, g{kBatch, kRows, kWidth};
  const Extents nodes{kBatch, kFrames, kRows, kWidth};
  const auto& joint = d.keep(fastattn_transducer_joint_forward_args{
      0, in("f", f), in("g", g), lengths("f_lengths", kFrames), lengths("g_lengths", kRows),
      out("h", nodes, {})});
  const auto& back = d.keep(fastattn_transducer_joint_backward_args{
      0, joint.f, joint.g, joint.f_lengths, joint.g_lengths, joint.out, kAbsent, out("df", f, {}),
      out("dg", g, {})});
  Values labels(kBatch * (kRows - 1));
  for (double& label : labels) label = d.between(1, kWidth - 1);
  const auto& loss = d.keep(fastattn_transducer_loss_forward_args{
      0, joint.out, d.indices("labels", {kBatch, kRows - 1}, labels, kWidth), joint.f_lengths,
      lengths("label_lengths", kRows - 1), d.output("costs", kFloat, {kBatch})});
  const auto& gradient =
      d.keep(fastattn_transducer_loss_backward_args{0, &loss, kAbsent, out("dlogits", nodes, {})});
  d.step(FASTATTN_STEP(transducer_joint_forward, joint));
  d.step(FASTATTN_STEP(transducer_joint_backward, back));
  d.step(FASTATTN_SAVING_STEP(transducer_loss_forward, loss));
  d.step(FASTATTN_STEP(transducer_loss_backward, gradient));
  check(joint.out);
}

TEST_P(HugeTensors, Wkv4) {
  d.plan<fastattn_rwkv_plan_create>(fastattn_rwkv_desc{0, kHalf});
  const Extents shape{kBatch, 48, 256};
  const auto& args =
      d.keep(fastattn_rwkv_wkv4_forward_args{.w = d.input("w", kFloat, {256}, normal(0.1, -0.5)),
                                             .u = d.input("u", kFloat, {256}),
                                             .k = in("k", shape),
                                             .v = in("v", shape),
                                             .y = out("y", shape, {}),
                                             .lengths = lengths("lengths", 48)});
  d.step(FASTATTN_STEP(rwkv_wkv4_forward, args));
  check(args.y);
}

TEST_P(HugeTensors, Wkv6And7) {
  d.plan<fastattn_rwkv_plan_create>(fastattn_rwkv_desc{0, kHalf});
  const Extents shape{kBatch, 40, 2, 64};
  // Streams serve twice, to save memory.
  const fastattn_tensor r = in("r", shape), small = in("small", shape, normal(0.04));
  const fastattn_tensor log_decay = in("log_decay", shape, normal(0.1, -0.5));
  const auto& six = d.keep(fastattn_rwkv_wkv6_forward_args{
      0, r, small, r, log_decay, in("u", {2, 64}), out("y6", shape, {5})});
  const auto& seven = d.keep(fastattn_rwkv_wkv7_forward_args{0, r, small, r, log_decay, small,
                                                             small, out("y7", shape, {5})});
  d.step(FASTATTN_STEP(rwkv_wkv6_forward, six));
  d.step(FASTATTN_STEP(rwkv_wkv7_forward, seven));
  check(r);
}

TEST_P(HugeTensors, DeltaRuleAndConvolution) {
  d.plan<fastattn_recurrence_plan_create>(fastattn_recurrence_desc{0, kHalf});
  const Extents shape{kBatch, 40, 2, 64}, gates{kBatch, 40, 2}, channels{kBatch, 40, 128};
  const fastattn_tensor q = in("q", shape);
  const auto& rule = d.keep(fastattn_recurrence_delta_rule_forward_args{
      .q = q,
      .k = q,
      .v = q,
      .log_decay = in("log_decay", gates, normal(0.1, -0.5)),
      .beta = in("beta", gates, normal(0.1, 0.5)),
      .y = out("y", shape, {5}),
      .normalize = 1});
  const auto& conv =
      d.keep(fastattn_recurrence_short_conv_forward_args{.x = in("x", channels),
                                                         .weight = in("weight", {128, 4}),
                                                         .y = out("z", channels, {}),
                                                         .silu = 1});
  d.step(FASTATTN_STEP(recurrence_delta_rule_forward, rule));
  d.step(FASTATTN_STEP(recurrence_short_conv_forward, conv));
  check(q);
}

}  // namespace
}  // namespace fastattn::test::calls

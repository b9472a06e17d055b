// The transducer's refusals, the messages of its faults, and the sizes of its buffers.
#include "softmax/call.h"
#include "support/arguments.h"
#include "support/cases.h"
#include "transducer/call.h"

namespace fastattn::test::transducer {
namespace {

using enum Operation;

using TransducerContract = BackendTest;
FASTATTN_TEST_ON(TransducerContract, kEachDevice);
using TransducerSizes = BackendTest;
FASTATTN_TEST_ON(TransducerSizes, kEveryBackend);

const Utterances kBatch = utterances({4, 3}, {1, 2});  // 17 nodes

TEST_P(TransducerContract, FaultsNameTheArgument) {
  for (const auto& [c, words] :
       {std::pair{Case{.batch = {{4, 5}, {1, 2}, 4, 3}}, "f_lengths[1] is 5, outside 0 to 4"},
        {{.batch = {{4, 3}, {3, 2}, 4, 3}}, "g_lengths[0] is 4"},
        {{.batch = kBatch, .packed = true, .slack = -1}, "out allows 16 nodes"},
        {{.operation = kLoss, .batch = {{-1, 3}, {1, 2}, 4, 3}}, "frame_lengths[0] is -1"},
        {{.operation = kLoss, .batch = kBatch, .packed = true, .slack = -2}, "logits allows 15"},
        {{.operation = kLoss, .batch = kBatch, .bad_label = 5},
         "labels[1, 1] is 5, outside 0 to 4"},
        {{.operation = kFused, .batch = kBatch, .spare_labels = -1}, "label_lengths[1] is 2"},
        {{.operation = kFused, .batch = kBatch, .bound = -1}, "max_nodes allows 16 nodes"}}) {
    const Call call(device(), c);
    call.load(c, make_reference(c));
    EXPECT_TRUE(fails(finished(stream(), call.run_forward()), FASTATTN_ERROR_BAD_DATA, words));
  }
}

TEST_P(TransducerContract, RefusesJointMistakes) {
  using Forward = JointForward;
  using Backward = JointBackward;
  const Call call(device(), {.batch = kBatch, .mask_out = true});
  expect_refusals(fastattn_transducer_joint_forward, call.plan, stream(), call.joint,
                  {
                      {"transducer_joint_forward: f is required", [](Forward& a) { a.f = {}; }},
                      {"f has rank 2", [](Forward& a) { a.f.rank = 2; }},
                      {"g has type", [](Forward& a) { a.g.dtype = kBfloat; }},
                      {"g has shape", [](Forward& a) { a.g.shape[2] = 7; }},
                      {"f_lengths has type", [](Forward& a) { a.f_lengths.dtype = kFloat; }},
                      {"g_lengths has shape", [](Forward& a) { a.g_lengths.shape[0] = 1; }},
                      {"out has rank 3", [](Forward& a) { a.out.rank = 3; }},
                      {"out has shape", [](Forward& a) { a.out.shape[2] = 2; }},
                      {"out has shape", [](Forward& a) { a.out.rank = 2; }},
                      {"mask has shape", [](Forward& a) { a.mask.shape[1] = 1; }},
                      {"mask has type", [](Forward& a) { a.mask.dtype = kHalf; }},
                      {"max_nodes is negative", [](Forward& a) { a.max_nodes = -1; }},
                      {"dropout_p is 1.5", [](Forward& a) { a.dropout_p = 1.5; }},
                      {"out overlaps f", [](Forward& a) { a.f.data = a.out.data; }},
                      {"overlaps itself", [](Forward& a) { a.out.strides[1] = 0; }},
                      {"B * T * G", [](Forward& a) { a.f.shape[1] = a.g.shape[1] = 1 << 15; },
                       FASTATTN_ERROR_UNSUPPORTED},
                  });
  expect_refusals(
      fastattn_transducer_joint_backward, call.plan, stream(), call.joint_backward,
      {
          {"transducer_joint_backward: f is required", [](Backward& a) { a.f = a.g = {}; }},
          {"dg is required", [](Backward& a) { a.dg = {}; }},
          {"g has shape", [](Backward& a) { a.g.shape[1] = 2; }},
          {"dout has shape", [](Backward& a) { a.dout.shape[3] = 4; }},
          {"df has type", [](Backward& a) { a.df.dtype = kBfloat; }},
          {"df overlaps f", [](Backward& a) { a.df = a.f; }},
      });
  const OwnedPlan other = softmax::create_plan(context(), kHalf);
  EXPECT_TRUE(bad_handle(fastattn_transducer_joint_forward(other.get(), stream(), &call.joint),
                         "transducer plan"));
  EXPECT_EQ(call.stray_writes(), "");
}

// What the two losses have in common.
template <class Forward, class Backward, class RunForward, class RunBackward>
void expect_loss_refusals(const Call& call, RunForward run_forward, const Forward& forward,
                          RunBackward run_backward, Backward backward) {
  fastattn_stream stream = call.device.stream();
  expect_refusals(run_forward, call.plan, stream, forward,
                  {
                      {"blank is -1", [](Forward& a) { a.blank = -1; }},
                      {"blank is 5", [](Forward& a) { a.blank = 5; }},
                      {"blank is 4294967296", [](Forward& a) { a.blank = int64_t{1} << 32; }},
                      {"labels is required", [](Forward& a) { a.labels = {}; }},
                      {"labels has type", [](Forward& a) { a.labels.dtype = kFloat; }},
                      {"labels has shape", [](Forward& a) { a.labels.shape[0] = 1; }},
                      {"frame_lengths has shape", [](Forward& a) { a.frame_lengths.shape[0] = 1; }},
                      {"label_lengths is required", [](Forward& a) { a.label_lengths = {}; }},
                      {"costs has type", [](Forward& a) { a.costs.dtype = kHalf; }},
                      {"costs has shape", [](Forward& a) { a.costs.shape[0] = 1; }},
                      {"max_nodes is negative", [](Forward& a) { a.max_nodes = -3; }},
                      {"saved", [](Forward& a) { a.saved_bytes -= 1; }},
                      {"saved", [](Forward& a) { a.saved = static_cast<char*>(a.saved) + 16; }},
                      {"overlaps", [](Forward& a) { a.costs.data = a.saved; }},
                  });
  expect_refusals(run_backward, call.plan, stream, backward,
                  {
                      {"forward", [](Backward& a) { a.forward = nullptr; }},
                      {"dcosts has type", [](Backward& a) { a.dcosts.dtype = kHalf; }},
                      {"dcosts has shape", [](Backward& a) { a.dcosts.shape[0] = 1; }},
                      {"fastemit is -0.5", [](Backward& a) { a.fastemit = -0.5; }},
                      {"fastemit", [](Backward& a) { a.fastemit = kNan; }},
                      {"clamp is -1", [](Backward& a) { a.clamp = -1; }},
                  });
  Forward changed = forward;
  backward.forward = &changed;
  changed.saved_bytes -= 1;
  EXPECT_TRUE(refused(run_backward(call.plan.get(), stream, &backward), "saved"));
  changed.saved = nullptr;
  changed.saved_bytes = 0;
  EXPECT_TRUE(refused(run_backward(call.plan.get(), stream, &backward), "saved is NULL"));
  EXPECT_EQ(call.stray_writes(), "");
}

TEST_P(TransducerContract, RefusesLossMistakes) {
  using Forward = LossForward;
  using Backward = LossBackward;
  const Call call(device(), {.operation = kLoss, .batch = kBatch});
  expect_refusals(
      fastattn_transducer_loss_forward, call.plan, stream(), call.loss,
      {
          {"transducer_loss_forward: logits is required", [](Forward& a) { a.logits = {}; }},
          {"logits has rank 3", [](Forward& a) { a.logits.rank = 3; }},
          {"logits has type", [](Forward& a) { a.logits.dtype = kBfloat; }},
          {"G is 0", [](Forward& a) { a.logits.shape[2] = 0; }},
          {"has 0 classes", [](Forward& a) { a.logits.shape[3] = 0; }},
      });
  expect_refusals(
      fastattn_transducer_loss_backward, call.plan, stream(), call.loss_backward,
      {
          {"transducer_loss_backward: dlogits is required", [](Backward& a) { a.dlogits = {}; }},
          {"dlogits has shape", [](Backward& a) { a.dlogits.shape[3] = 4; }},
          {"dlogits overlaps logits", [](Backward& a) { shift(a.dlogits = a.forward->logits, 2); }},
      });
  expect_loss_refusals(call, fastattn_transducer_loss_forward, call.loss,
                       fastattn_transducer_loss_backward, call.loss_backward);
}

TEST_P(TransducerContract, RefusesFusedMistakes) {
  using Forward = FusedForward;
  using Backward = FusedBackward;
  const Call call(device(), {.operation = kFused, .batch = kBatch});
  expect_refusals(
      fastattn_transducer_joint_loss_forward, call.plan, stream(), call.fused,
      {
          {"transducer_joint_loss_forward: weight is required", [](Forward& a) { a.weight = {}; }},
          {"weight has shape", [](Forward& a) { a.weight.shape[1] = 7; }},
          {"weight has type", [](Forward& a) { a.weight.dtype = kBfloat; }},
          {"bias has shape", [](Forward& a) { a.bias.shape[0] = 4; }},
          {"g has shape", [](Forward& a) { a.g.shape[0] = 1; }},
          {"dropout_p is -0.1", [](Forward& a) { a.dropout_p = -0.1; }},
      });
  expect_refusals(
      fastattn_transducer_joint_loss_backward, call.plan, stream(), call.fused_backward,
      {
          {"transducer_joint_loss_backward: df is required", [](Backward& a) { a.df = {}; }},
          {"dg has shape", [](Backward& a) { a.dg.shape[1] = 2; }},
          {"dweight has type", [](Backward& a) { a.dweight.dtype = kBfloat; }},
          {"dweight has shape", [](Backward& a) { a.dweight.shape[0] = 4; }},
          {"dbias has shape", [](Backward& a) { a.dbias.shape[0] = 4; }},
          {"deterministic is 2", [](Backward& a) { a.deterministic = 2; }},
          {"reserved", [](Backward& a) { a.reserved = 1; }},
          {"dweight overlaps weight", [](Backward& a) { a.dweight = a.forward->weight; }},
      });
  const OwnedPlan other = create_plan(context(), {.log_probabilities = true});
  EXPECT_TRUE(refused(fastattn_transducer_joint_loss_forward(other.get(), stream(), &call.fused),
                      "log_probabilities"));
  expect_loss_refusals(call, fastattn_transducer_joint_loss_forward, call.fused,
                       fastattn_transducer_joint_loss_backward, call.fused_backward);
}

// What TDT adds, to a call with 5 classes and durations 0, 1 and 2.
template <class Forward, class Run>
void expect_duration_refusals(const Call& call, Run run, const Forward& forward) {
  expect_refusals(
      run, call.plan, call.device.stream(), forward,
      {
          {"durations_count is 0, but must be from 1 to 16",
           [](Forward& a) { a.durations_count = 0; }},
          {"durations_count is 17", [](Forward& a) { a.durations_count = 17; }},
          {"durations_count is 4294967299",
           [](Forward& a) { a.durations_count += int64_t{1} << 32; }},
          {"durations[1] is -1, but must be from 0 to 16", [](Forward& a) { a.durations[1] = -1; }},
          {"durations[2] is 17", [](Forward& a) { a.durations[2] = 17; }},
          {"durations[2] is 0 again", [](Forward& a) { a.durations[2] = 0; }},
          {"durations has only 0", [](Forward& a) { a.durations_count = 1; }},
          {"has 5 classes before its 3 durations", [](Forward& a) { a.blank = 5; }},
          {"sigma", [](Forward& a) { a.sigma = kInfinity; }},
      });
}

TEST_P(TransducerContract, RefusesTdtMistakes) {
  const Call loss(device(), {.operation = kLoss, .batch = kBatch, .durations = {0, 1, 2}});
  expect_duration_refusals(loss, fastattn_transducer_tdt_loss_forward, loss.tdt_loss);
  expect_refusals(fastattn_transducer_tdt_loss_forward, loss.plan, stream(), loss.tdt_loss,
                  {{"logits has 0 classes", [](TdtLossForward& a) { a.logits.shape[3] = 2; }}});
  expect_loss_refusals(loss, fastattn_transducer_tdt_loss_forward, loss.tdt_loss,
                       fastattn_transducer_tdt_loss_backward, loss.tdt_loss_backward);

  const Call fused(device(), {.operation = kFused, .batch = kBatch, .durations = {0, 1, 2}});
  expect_duration_refusals(fused, fastattn_transducer_tdt_joint_loss_forward, fused.tdt_fused);
  expect_refusals(fastattn_transducer_tdt_joint_loss_backward, fused.plan, stream(),
                  fused.tdt_fused_backward,
                  {{"[V + D]", [](TdtFusedBackward& a) { a.dbias.shape[0] = 5; }}});
  expect_loss_refusals(fused, fastattn_transducer_tdt_joint_loss_forward, fused.tdt_fused,
                       fastattn_transducer_tdt_joint_loss_backward, fused.tdt_fused_backward);
}

TEST_P(TransducerContract, RefusesFloat64Losses) {
  const Call joint(device(), {.dtype = kDouble, .batch = kBatch});
  Call loss(device(), {.operation = kLoss, .batch = kBatch});
  loss.loss.logits = joint.out.view();
  EXPECT_TRUE(
      refused(fastattn_transducer_loss_forward(joint.plan.get(), stream(), &loss.loss), "float64"));
  Call fused(device(), {.operation = kFused, .batch = kBatch, .bias = false});
  const Tensor weight(device(), kDouble, fused.weight.shape());
  fused.fused.f = joint.f.view();
  fused.fused.g = joint.g.view();
  fused.fused.weight = weight.view();
  EXPECT_TRUE(refused(
      fastattn_transducer_joint_loss_forward(joint.plan.get(), stream(), &fused.fused), "float64"));
  EXPECT_EQ(loss.stray_writes() + fused.stray_writes(), "");
}

TEST_P(TransducerContract, RefusesBadPlans) {
  using Desc = fastattn_transducer_desc;
  for (const auto& [desc, words] : {std::pair{Desc{sizeof(Desc), FASTATTN_DTYPE_INT32}, "dtype"},
                                    {{sizeof(Desc), kHalf, 4}, "activation is 4"},
                                    {{sizeof(Desc), kHalf, kRelu, 2}, "log_probabilities is 2"},
                                    {{sizeof(Desc), kHalf, kRelu, 0, 1}, "reserved"}}) {
    fastattn_plan plan = nullptr;
    EXPECT_TRUE(refused(fastattn_transducer_plan_create(context(), &desc, &plan), words));
    EXPECT_EQ(plan, nullptr);
  }
}

// The fused saved size and workspaces come first. No tensor has data.
using Sizes = std::array<uint64_t, 9>;
using Extents = std::array<int64_t, 6>;  // B, T, G, H, V and max_nodes

Sizes sizes_of(Device& device, fastattn_dtype dtype, const Extents& extents) {
  const auto [size, frames, rows, features, classes, max_nodes] = extents;
  const auto view = [&](fastattn_dtype type, const Shape& shape) {
    fastattn_tensor tensor{
        .dtype = type, .device_kind = device.kind(), .rank = static_cast<int>(shape.size())};
    std::ranges::copy(shape, tensor.shape);
    return tensor;
  };
  const fastattn_tensor f = view(dtype, {size, frames, features}),
                        g = view(dtype, {size, rows, features});
  const fastattn_tensor h = view(dtype, {size, frames, rows, features});
  const fastattn_tensor z = view(dtype, {size, frames, rows, classes});
  const fastattn_tensor weight = view(dtype, {classes, features}), bias = view(dtype, {classes});
  const fastattn_tensor labels = view(FASTATTN_DTYPE_INT32, {size, rows - 1});
  const fastattn_tensor lengths = view(FASTATTN_DTYPE_INT32, {size}), costs = view(kFloat, {size});
  const JointForward joint{sizeof joint, f, g, lengths, lengths, h, {}, max_nodes};
  const JointBackward joint_backward{
      sizeof joint_backward, f, g, lengths, lengths, h, {}, f, g, max_nodes};
  const LossForward loss{sizeof loss, z, labels, lengths, lengths, costs, 0, max_nodes};
  const LossBackward loss_backward{sizeof loss_backward, &loss, costs, z};
  const FusedForward fused{sizeof fused, f,       g,     weight, bias,     labels,
                           lengths,      lengths, costs, 0,      max_nodes};
  const FusedBackward fused_backward{sizeof fused_backward, &fused, costs, f, g, weight, bias};
  FusedBackward deterministic = fused_backward;
  deterministic.deterministic = 1;
  const OwnedPlan plan = create_plan(device.context(), {.dtype = dtype});
  const auto ask = [&](auto query, const auto& args) {
    uint64_t bytes = 0;
    require(query(plan.get(), &args, &bytes));
    return bytes;
  };
  return {ask(fastattn_transducer_joint_loss_forward_saved_size, fused),
          ask(fastattn_transducer_joint_loss_forward_workspace_size, fused),
          ask(fastattn_transducer_joint_loss_backward_workspace_size, fused_backward),
          ask(fastattn_transducer_joint_loss_backward_workspace_size, deterministic),
          ask(fastattn_transducer_loss_forward_saved_size, loss),
          ask(fastattn_transducer_loss_forward_workspace_size, loss),
          ask(fastattn_transducer_loss_backward_workspace_size, loss_backward),
          ask(fastattn_transducer_joint_forward_workspace_size, joint),
          ask(fastattn_transducer_joint_backward_workspace_size, joint_backward)};
}

TEST_P(TransducerSizes, NeverShrinkAsExtentsGrow) {
  for (const fastattn_dtype dtype : {kBfloat, kFloat}) {
    for (const Extents& start : {Extents{2, 9, 4, 8, 5, 0}, {16, 400, 80, 512, 500, 0}}) {
      for (size_t axis = 0; axis < start.size(); ++axis) {
        Extents extents = start;
        Sizes before{};
        for (const int extent :
             {1, 7, 8, 9, 64, 65, 128, 129, 512, 640, 641, 648, 1024, 1025, 5000, 30000}) {
          extents.at(axis) = extent;
          const Sizes sizes = sizes_of(device(), dtype, extents);
          for (size_t i = 0; i < sizes.size(); ++i) {
            ASSERT_GE(sizes.at(i), before.at(i))
                << text("size ", i, " in ", type_name(dtype), " at ",
                        shape_text({extents.begin(), extents.end()}));
          }
          before = sizes;
        }
      }
    }
  }
}

// A node's h and logits would take 3,330 bytes.
TEST_P(TransducerSizes, FusedMemoryGrowsByAFewNumbersForEachNode) {
  constexpr int64_t kNodes = 1 << 20;
  const Sizes small = sizes_of(device(), kBfloat, {64, 1000, 200, 640, 1025, kNodes});
  const Sizes large = sizes_of(device(), kBfloat, {64, 1000, 200, 640, 1025, 10 * kNodes});
  EXPECT_LE(large[0], 10 * kNodes * 32);
  for (const int i : {1, 2, 3}) {
    EXPECT_LE(large.at(i) - small.at(i), 9 * kNodes * 64) << i;
    EXPECT_LE(small.at(i), 512U << 20) << i;
  }
}

}  // namespace
}  // namespace fastattn::test::transducer

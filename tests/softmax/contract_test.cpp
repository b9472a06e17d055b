// Softmax's known answers, the statistics of its dropout, and its refusals.
#include "attention/inputs.h"
#include "softmax/call.h"
#include "support/arguments.h"
#include "support/cases.h"
#include "support/statistics.h"

namespace fastattn::test::softmax {
namespace {

using SoftmaxContract = BackendTest;
FASTATTN_TEST_ON(SoftmaxContract, kEachDevice);
using SoftmaxLarge = BackendTest;
FASTATTN_TEST_ON(SoftmaxLarge, kOneGpuBackend);

using Forward = fastattn_softmax_forward_args;
using Backward = fastattn_softmax_backward_args;

TEST_P(SoftmaxContract, EqualScoresShareEqually) {
  for (const fastattn_dtype dtype : kComputeTypes) {
    for (const int length : {3, 24, 65, 214, 1088, 100003}) {
      const Call call(device(), {.dtype = dtype,
                                 .shape = {length < 2000 ? 3 : 1, length},
                                 .bias = length == 3 ? kFull : kAbsent,
                                 .outputs = kY});
      call.x.fill(0);
      if (call.bias) call.bias.fill(-10000);
      require(call.run_forward());
      const Values share(element_count(call.x.shape()), 1.0 / length);
      EXPECT_EQ(mismatch("Y", call.y, apply_rule(dtype, kResultFactor, share, share, share)), "")
          << type_name(dtype);
    }
  }
}

TEST_P(SoftmaxContract, EachSequenceHasItsOwnStoredMask) {
  const Case c{.batch = ragged({2, 2}), .heads = 1, .dropout_p = 0.5, .stored = true};
  const Call call(device(), c);
  call.load(c, make_reference(c));
  call.probabilities.fill(0.5);
  call.dout.write({1, 0, 1, 0, 1, 0, 1, 0});
  call.stored.write({1, 1, 1, 1, 0, 0, 0, 0});
  require(call.run_backward());
  EXPECT_EQ(call.dx.read(), (Values{0.5, -0.5, 0.5, -0.5, 0, 0, 0, 0}));
}

// In place on [129, 16, 1024, 1024]. Its last rows are those of a small case, and the rest differ.
TEST_P(SoftmaxLarge, MoreThan2To31Elements) {
  constexpr int64_t kLength = 1024, kRows = 129 * 16 * 1024, kLast = 8;
  const Case c{.shape = {kLast, kLength}, .outputs = kP, .pooled = true};
  const Reference reference = make_reference(c);
  const Call call(device(), c);
  call.load(c, reference);
  void* memory = nullptr;
  require(fastattn_allocate(context(), 2 * kRows * kLength, &memory));
  const auto view = [](void* data, const Shape& shape) {
    fastattn_tensor tensor{};
    require(fastattn_tensor_contiguous(data, kHalf, FASTATTN_DEVICE_CUDA, 0,
                                       static_cast<int>(shape.size()), shape.data(), &tensor));
    return tensor;
  };
  const auto copy = [](const fastattn_tensor& to, const fastattn_tensor& from) {
    require(fastattn_copy(stream(), &to, &from));
  };
  const fastattn_tensor groups = view(memory, {kRows / kLast, kLast, kLength});
  const fastattn_tensor last =
      view(static_cast<char*>(memory) + 2 * (kRows - kLast) * kLength, c.shape);
  fastattn_tensor repeated = view(call.probabilities.data(), {kRows / kLast, kLast, kLength});
  repeated.strides[0] = 0;
  copy(groups, repeated);

  copy(last, call.x.view());
  const fastattn_tensor x = view(memory, {129, 16, 1024, kLength});
  const Forward forward{sizeof forward, x, x};
  EXPECT_TRUE(succeeds(fastattn_softmax_forward(call.plan.get(), stream(), &forward)));
  copy(call.p.view(), last);

  copy(last, call.dout.view());
  const Backward backward{sizeof backward, repeated, groups, groups};
  EXPECT_TRUE(succeeds(fastattn_softmax_backward(call.plan.get(), stream(), &backward)));
  copy(call.dx.view(), last);
  EXPECT_EQ(call.errors(reference), "");
  require(fastattn_free(context(), memory));
}

// The CPU's mask stands for all, because every case with dropout is checked against it.
TEST(SoftmaxDropout, RateHasTheRightMeanAndVariance) {
  for (const double p : {0.001, 0.1, 0.5, 0.999}) {
    expect_binomial(dropout_mask(Device::cpu(), 1 << 20, p, {2024, 1}), 1024, p);
  }
  EXPECT_EQ(dropout_mask(Device::cpu(), 5000, 0, {}), Values(5000, 1));
  EXPECT_EQ(dropout_mask(Device::cpu(), 5000, 1, {}), Values(5000, 0));
}

TEST(SoftmaxDropout, MasksAreIndependent) {
  const Values mask = dropout_mask(Device::cpu(), 1 << 16, 0.3, {5, 9});
  for (const fastattn_rng rng : {fastattn_rng{5, 10}, {5, 9 + (1ULL << 32)}, {6, 9}, {9, 5}}) {
    const Values other = dropout_mask(Device::cpu(), 1 << 16, 0.3, rng);
    // An offset that merely advanced a counter would give a shifted copy.
    for (const int lag : {0, 1, 2, 4, 8, 16, 32, 128}) {
      EXPECT_LT(correlation(mask, other, lag, 0.3), kSigmas) << rng.offset << ", lag " << lag;
      EXPECT_LT(correlation(other, mask, lag, 0.3), kSigmas) << rng.offset << ", lag " << lag;
      EXPECT_LT(correlation(other, other, std::max(lag, 1), 0.3), kSigmas) << "lag " << lag;
    }
  }
}

TEST_P(SoftmaxContract, FaultsNameTheArgument) {
  for (const auto& [c, words] :
       {std::pair{Case{.batch = ragged({2, 3}), .slack = -1}, "x has 25 elements"},
        {{.batch = from_offsets(9, 9, {0, 5, 3}, {0, 5, 9})}, "offsets_q[2] is 3"},
        {{.batch = from_offsets(9, 9, {0, 9}, {0, 12}), .mask = kFull}, "offsets_k[1] is 12"}}) {
    const Call call(device(), c);
    call.load(c, make_reference(c));
    EXPECT_TRUE(fails(finished(stream(), call.run_forward()), FASTATTN_ERROR_BAD_DATA, words));
  }
}

TEST_P(SoftmaxContract, RefusesDenseMistakes) {
  const Call call(
      device(), {.shape = {2, 5, 8}, .causal = true, .mask = 0b010, .bias = kFull, .stored = true});
  expect_refusals(
      fastattn_softmax_forward, call.plan, stream(), call.forward,
      {
          {"softmax_forward: x is required", [](Forward& a) { a.x = {}; }},
          {"x has type", [](Forward& a) { a.x.dtype = kBfloat; }},
          {"x has rank 1", [](Forward& a) { a.x.rank = 1; }},
          {"no output", [](Forward& a) { a.probabilities = a.out = a.dropout_mask = {}; }},
          {"probabilities has shape", [](Forward& a) { a.probabilities.shape[2] = 7; }},
          {"out has type", [](Forward& a) { a.out.dtype = kBfloat; }},
          {"dropout_mask has shape", [](Forward& a) { a.dropout_mask.shape[0] = 1; }},
          {"dropout_mask has type", [](Forward& a) { a.dropout_mask.dtype = kHalf; }},
          {"mask has rank 2", [](Forward& a) { a.mask.rank = 2; }},
          {"mask has type", [](Forward& a) { a.mask.dtype = kHalf; }},
          {"does not broadcast", [](Forward& a) { a.bias.shape[1] = 4; }},
          {"bias has type", [](Forward& a) { a.bias.dtype = kBfloat; }},
          {"dropout_p is -0.1", [](Forward& a) { a.dropout_p = -0.1; }},
          {"dropout_p is 1.5", [](Forward& a) { a.dropout_p = 1.5; }},
          {"dropout_p is", [](Forward& a) { a.dropout_p = kNan; }},
          {"scale", [](Forward& a) { a.has_scale = 1, a.scale = kInfinity; }},
          {"heads is 2", [](Forward& a) { a.heads = 2; }},
          {"out overlaps x", [](Forward& a) { shift(a.out = a.x, 2); }},
          {"overlaps probabilities", [](Forward& a) { a.probabilities = a.out = a.x; }},
          {"out overlaps bias", [](Forward& a) { a.out = a.bias; }},
          {"overlaps itself", [](Forward& a) { a.out.strides[1] = 0; }},
      });
  expect_refusals(fastattn_softmax_backward, call.plan, stream(), call.backward,
                  {
                      {"softmax_backward: dx is required", [](Backward& a) { a.dx = {}; }},
                      {"dout has shape", [](Backward& a) { a.dout.shape[1] = 1; }},
                      {"dx has type", [](Backward& a) { a.dx.dtype = kBfloat; }},
                      {"dropout_mask has shape", [](Backward& a) { a.dropout_mask.shape[2] = 4; }},
                      {"dropout_p is 2", [](Backward& a) { a.dropout_p = 2; }},
                      {"dx overlaps dout", [](Backward& a) { shift(a.dx = a.dout, 16); }},
                      {"dx overlaps probabilities", [](Backward& a) { a.dx = a.probabilities; }},
                  });
  const OwnedPlan other = attention::create_plan(context(), {});
  EXPECT_TRUE(
      bad_handle(fastattn_softmax_forward(other.get(), stream(), &call.forward), "softmax plan"));
  EXPECT_TRUE(
      bad_handle(fastattn_softmax_backward(other.get(), stream(), &call.backward), "softmax plan"));
  EXPECT_EQ(call.stray_writes(), "");
}

TEST_P(SoftmaxContract, RefusesRaggedMistakes) {
  const Call call(device(), {.batch = ragged({2, 3}), .mask = kFull, .bias = kFull});
  expect_refusals(fastattn_softmax_forward, call.plan, stream(), call.forward,
                  {
                      {"heads is 0", [](Forward& a) { a.heads = 0; }},
                      {"offsets_q is required", [](Forward& a) { a.offsets_q = {}; }},
                      {"offsets_k is required", [](Forward& a) { a.offsets_k = {}; }},
                      {"offsets_k has shape", [](Forward& a) { a.offsets_k.shape[0] = 2; }},
                      {"offsets_q has type", [](Forward& a) { a.offsets_q.dtype = kFloat; }},
                      {"x has rank 0", [](Forward& a) { a.x.rank = 0; }},
                      {"bias has shape", [](Forward& a) { a.bias.shape[0] = 4; }},
                      {"out has shape", [](Forward& a) { a.out.shape[0] -= 1; }},
                  });
  EXPECT_EQ(call.stray_writes(), "");
}

TEST_P(SoftmaxContract, RefusesBadPlans) {
  fastattn_plan plan = nullptr;
  const fastattn_softmax_desc wide{sizeof wide, kDouble}, flag{sizeof flag, kHalf, 2};
  EXPECT_TRUE(refused(fastattn_softmax_plan_create(context(), &wide, &plan), "dtype"));
  EXPECT_TRUE(refused(fastattn_softmax_plan_create(context(), &flag, &plan), "causal is 2"));
  EXPECT_EQ(plan, nullptr);
}

}  // namespace
}  // namespace fastattn::test::softmax

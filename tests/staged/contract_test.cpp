// The stages chained together, and their refusals.
#include "attention/check.h"
#include "softmax/call.h"
#include "staged/call.h"
#include "support/arguments.h"

namespace fastattn::test::staged {
namespace {

using StagedChain = BackendTest;
FASTATTN_TEST_ON(StagedChain, kUpToSm80);
using StagedContract = BackendTest;
FASTATTN_TEST_ON(StagedContract, kEachDevice);

using ScoresForward = fastattn_staged_scores_forward_args;
using ScoresBackward = fastattn_staged_scores_backward_args;
using ValuesForward = fastattn_staged_values_forward_args;
using ValuesBackward = fastattn_staged_values_backward_args;

// Each way is within the rule of attention's oracle, and so within twice that of the other.
std::string run_chain(Device& device, const attention::Case& c, std::string& /*title*/) {
  const auto reference = attention::reference_for(c);
  const attention::Call fused(device, c, reference->inputs);
  require(fused.run_forward());
  require(fused.run_backward());

  Call call(device, {.dtype = c.dtype,
                     .head_dim = c.head_dim,
                     .heads = c.heads,
                     .batch = c.batch,
                     .storage = Storage::kPacked,
                     .pooled = true});
  const auto& inputs = reference->inputs;
  call.load({.batch = c.batch}, {inputs.q, inputs.k, call.weights.read()});
  call.v.write(inputs.v);
  call.dout.write(inputs.dout);
  // S becomes P, and dP becomes dS, in place.
  const fastattn_tensor &p = call.scores.view(), &ds = call.dweights.view();
  const fastattn_tensor &offsets_q = call.offsets_q.view(), &offsets_k = call.offsets_k.view();
  const fastattn_softmax_forward_args forward{sizeof forward, p,         p,      {}, {}, {}, {},
                                              offsets_q,      offsets_k, c.heads};
  const fastattn_softmax_backward_args backward{sizeof backward, p,         ds,     ds, {},
                                                offsets_q,       offsets_k, c.heads};
  call.values_forward.probabilities = call.values_backward.probabilities = p;
  call.scores_backward.dscores = ds;
  const OwnedPlan rows = softmax::create_plan(device.context(), c.dtype, c.causal);
  fastattn_stream stream = device.stream();
  require(fastattn_staged_scores_forward(call.plan.get(), stream, &call.scores_forward));
  require(fastattn_softmax_forward(rows.get(), stream, &forward));
  require(fastattn_staged_values_forward(call.plan.get(), stream, &call.values_forward));
  require(fastattn_staged_values_backward(call.plan.get(), stream, &call.values_backward));
  require(fastattn_softmax_backward(rows.get(), stream, &backward));
  require(fastattn_staged_scores_backward(call.plan.get(), stream, &call.scores_backward));
  require(fastattn_stream_synchronize(stream));

  const auto compare = [](const char* name, const Tensor& got, const Tensor& other,
                          const Expected& oracle) {
    Expected near{other.read(), oracle.allowed};
    for (double& allowed : near.allowed) allowed *= 2;
    return mismatch(name, got, oracle) + mismatch(text("against fused ", name).c_str(), got, near);
  };
  const auto& expected = reference->expected;
  return compare("out", call.out, fused.out, expected.out) +
         compare("dq", call.dq, fused.dq, expected.dq) +
         compare("dk", call.dk, fused.dk, expected.dk) +
         compare("dv", call.dv, fused.dv, expected.dv);
}

TEST_P(StagedChain, EqualsFusedAttention) {
  check_cases(device(),
              attention::in_every_type({
                  {.batch = ragged({37, 0, 1, 131, 8})},
                  {.head_dim = 40,
                   .heads = 3,
                   .batch = ragged({5, 9, 0, 67}, {71, 0, 3, 33}, 2),
                   .causal = true},
              }),
              run_chain);
}

TEST_P(StagedContract, FaultsNameTheArgument) {
  const Case c{.batch = ragged({2, 3}), .slack = -1};
  const Call call(device(), c);
  call.load(c, make_reference(c));
  for (const Call::Step& step : call.steps) {
    EXPECT_TRUE(fails(finished(stream(), step.run()), FASTATTN_ERROR_BAD_DATA,
                      "has 25 elements, too few for the scores of sequence 1"));
  }
}

TEST_P(StagedContract, RefusesPaddedMistakes) {
  const Call call(device(), {.head_dim = 16, .heads = 3, .batch = padded(2, 5, 7)});
  expect_refusals(fastattn_staged_scores_forward, call.plan, stream(), call.scores_forward,
                  {
                      {"staged_scores_forward: k is required", [](ScoresForward& a) { a.k = {}; }},
                      {"q has rank 2", [](ScoresForward& a) { a.q.rank = 2; }},
                      {"q has head size 8", [](ScoresForward& a) { a.q.shape[3] = 8; }},
                      {"k has shape", [](ScoresForward& a) { a.k.shape[2] = 1; }},
                      {"k has type", [](ScoresForward& a) { a.k.dtype = kBfloat; }},
                      {"scores has shape", [](ScoresForward& a) { a.scores.shape[3] = 6; }},
                      {"scores has rank 1", [](ScoresForward& a) { a.scores.rank = 1; }},
                      {"offsets_q is given", [](ScoresForward& a) { a.offsets_q = a.k; }},
                      {"scale", [](ScoresForward& a) { a.has_scale = 1, a.scale = kNan; }},
                      {"reserved is 1", [](ScoresForward& a) { a.reserved = 1; }},
                      {"scores overlaps q", [](ScoresForward& a) { a.scores.data = a.q.data; }},
                      {"overlaps itself", [](ScoresForward& a) { a.scores.strides[1] = 0; }},
                  });
  expect_refusals(fastattn_staged_scores_backward, call.plan, stream(), call.scores_backward,
                  {
                      {"no output", [](ScoresBackward& a) { a.dq = a.dk = {}; }},
                      {"k is required for dq", [](ScoresBackward& a) { a.k = {}; }},
                      {"q is required for dk", [](ScoresBackward& a) { a.q = {}; }},
                      {"dk has shape", [](ScoresBackward& a) { a.dk.shape[1] = 6; }},
                      {"dscores has type", [](ScoresBackward& a) { a.dscores.dtype = kBfloat; }},
                      {"dq overlaps q", [](ScoresBackward& a) { a.dq = a.q; }},
                  });
  expect_refusals(
      fastattn_staged_values_forward, call.plan, stream(), call.values_forward,
      {
          {"out is required", [](ValuesForward& a) { a.out = {}; }},
          {"probabilities has shape", [](ValuesForward& a) { a.v.shape[1] = 6; }},
          {"out overlaps v", [](ValuesForward& a) { a.out.data = a.v.data, shift(a.out, 32); }},
      });
  expect_refusals(
      fastattn_staged_values_backward, call.plan, stream(), call.values_backward,
      {
          {"no output", [](ValuesBackward& a) { a.dprobabilities = a.dv = {}; }},
          {"v is required for dprobabilities", [](ValuesBackward& a) { a.v = {}; }},
          {"probabilities is required for dv", [](ValuesBackward& a) { a.probabilities = {}; }},
          {"dv has shape", [](ValuesBackward& a) { a.dv.shape[0] = 1; }},
          {"overlaps probabilities", [](ValuesBackward& a) { a.dprobabilities = a.probabilities; }},
      });
  const OwnedPlan other = softmax::create_plan(context(), kHalf);
  EXPECT_TRUE(bad_handle(
      fastattn_staged_scores_forward(other.get(), stream(), &call.scores_forward), "staged plan"));
  EXPECT_EQ(call.stray_writes(), "");
}

TEST_P(StagedContract, RefusesRaggedMistakes) {
  const Call call(device(), {.head_dim = 16, .batch = ragged({2, 3})});
  expect_refusals(
      fastattn_staged_values_backward, call.plan, stream(), call.values_backward,
      {
          {"offsets_q is required", [](ValuesBackward& a) { a.offsets_q = {}; }},
          {"offsets_k is required", [](ValuesBackward& a) { a.offsets_k = {}; }},
          {"offsets_k has shape", [](ValuesBackward& a) { a.offsets_k.shape[0] = 2; }},
          {"offsets_q has type", [](ValuesBackward& a) { a.offsets_q.dtype = kFloat; }},
          {"dprobabilities has rank 0", [](ValuesBackward& a) { a.dprobabilities.rank = 0; }},
          {"probabilities has shape", [](ValuesBackward& a) { a.probabilities.shape[0] -= 1; }},
      });
  EXPECT_EQ(call.stray_writes(), "");
}

TEST_P(StagedContract, RefusesBadPlans) {
  for (const auto& [dtype, head_dim, words] : {std::tuple{kDouble, 64, "dtype"},
                                               {kHalf, 0, "head_dim is 0"},
                                               {kHalf, 65537, "head_dim is 65537"}}) {
    const fastattn_staged_desc desc{sizeof desc, dtype, head_dim};
    fastattn_plan plan = nullptr;
    EXPECT_TRUE(refused(fastattn_staged_plan_create(context(), &desc, &plan), words));
    EXPECT_EQ(plan, nullptr);
  }
}

}  // namespace
}  // namespace fastattn::test::staged

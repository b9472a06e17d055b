// What is known without the oracle: closed forms, dropout's statistics, and fused against apart.
#include "support/cases.h"
#include "support/statistics.h"
#include "transducer/call.h"

namespace fastattn::test::transducer {
namespace {

using enum Operation;

using TransducerKnown = BackendTest;
FASTATTN_TEST_ON(TransducerKnown, kEachDevice);
using TransducerApart = BackendTest;
FASTATTN_TEST_ON(TransducerApart, kEveryBackend);
using TransducerLarge = BackendTest;
FASTATTN_TEST_ON(TransducerLarge, kOneGpuBackend);
using TransducerWide = BackendTest;
FASTATTN_TEST_ON(TransducerWide, kTunedBackends);

// With constant logits all C(T + U - 1, U) alignments are equally likely.
double constant_cost(int frames, int labels, int classes) {
  double cost = (frames + labels) * std::log(classes);
  for (int i = 1; i <= labels; ++i) cost -= std::log((frames - 1.0 + i) / i);
  return cost;
}

std::string cost_errors(const Call& call, const Case& c, int classes, fastattn_dtype dtype) {
  Values want;
  for (int b = 0; b < c.batch.size(); ++b) {
    want.push_back(constant_cost(c.batch.frames[b], c.batch.labels[b], classes));
  }
  return mismatch("costs", call.costs, apply_rule(dtype, kResultFactor, want, want, want));
}

TEST(TransducerOracle, ClosedFormGivesTheKnownCosts) {
  EXPECT_NEAR(constant_cost(256, 63, 4096), 2497.9563, 1e-4);
  EXPECT_NEAR(constant_cost(10000, 1, 1024), 69312.44, 1e-2);
}

void expect_finite_differences(const std::vector<int>& durations) {
  const Case c{.operation = kFused,
               .dtype = kDouble,
               .batch = utterances({4, 2}, {2, 3}),
               .features = 3,
               .activation = kTanh,
               .dropout_p = 0.25,
               .blank = 1,
               .durations = durations,
               .sigma = durations.empty() ? 0 : 0.1};
  Inputs inputs = make_reference(c).inputs;
  const Results exact = evaluate(c, inputs, kDouble);
  const auto total = [&] {
    const Values costs = evaluate(c, inputs, kDouble).costs.value;
    return costs[0] * inputs.dcosts[0] + costs[1] * inputs.dcosts[1];
  };
  constexpr double kStep = 1e-5;
  for (const auto& [input, gradient] : {std::pair{&inputs.f, &exact.df},
                                        {&inputs.g, &exact.dg},
                                        {&inputs.weight, &exact.dweight},
                                        {&inputs.bias, &exact.dbias}}) {
    for (size_t i = 0; i < input->size(); ++i) {
      const double middle = (*input)[i];
      (*input)[i] = middle + kStep;
      const double above = total();
      (*input)[i] = middle - kStep;
      EXPECT_NEAR(gradient->value[i], (above - total()) / (2 * kStep), 1e-7);
      (*input)[i] = middle;
    }
  }
}

TEST(TransducerOracle, GradientsMatchFiniteDifferences) {
  expect_finite_differences({});
  expect_finite_differences({2, 0, 1});
}

// bfloat16 has the widest allowance.
TEST(TransducerOracle, RuleRejectsPlantedFaults) {
  const Case c{.operation = kFused,
               .dtype = kBfloat,
               .batch = utterances({19, 12}, {5, 9}),
               .features = 72,
               .classes = 130,
               .dropout_p = 0.1};
  const Reference reference = make_reference(c);
  for (int fault = 0; fault < 3; ++fault) {
    Call call(Device::cpu(), c);
    call.load(c, reference);
    if (fault == 0) call.frame_lengths.write({19, 11});
    require(call.run_forward());
    if (fault == 1) call.fused.rng.offset += 1;
    if (fault == 2) call.fused_backward.fastemit = 0.1;
    require(call.run_backward());
    const std::string errors = call.errors(reference);
    for (const char* name : {" df[", " dg[", " dweight["}) {
      EXPECT_NE(errors.find(name), std::string::npos) << "fault " << fault << " in" << name;
    }
  }
}

TEST_P(TransducerKnown, ConstantLogits) {
  for (const auto& [batch, classes] :
       {std::pair{utterances({256, 1, 9}, {63, 5, 0}), 4096}, {utterances({10000}, {1}), 1024}}) {
    const Case c{.operation = kLoss,
                 .batch = batch,
                 .classes = 1,
                 .packed = true,
                 .backward = false,
                 .pooled = true};
    Call call(device(), c);
    call.load_lengths(c);
    call.labels.fill(classes - 1);
    const Tensor row(device(), kHalf, c.node_shape(classes), {.broadcast = {0}});
    row.slice(0, 0, 1).fill(0.5);
    call.loss.logits = row.view();
    require(finished(stream(), call.run_forward()));
    EXPECT_EQ(cost_errors(call, c, classes, kFloat), "");
  }
}

// In place on [33, 256, 64, 4096]. The last node of each utterance must leave by the blank.
TEST_P(TransducerLarge, MoreThan2To31Logits) {
  constexpr int64_t kSize = 33, kClasses = 4096, kEach = kClasses * 256 * 64;
  const Case c{.operation = kLoss,
               .batch = utterances(Lengths(kSize, 256), Lengths(kSize, 63)),
               .classes = 1,
               .dcosts = false,
               .in_place = true,
               .pooled = true};
  Call call(device(), c);
  call.load_lengths(c);
  call.labels.fill(7);
  const Tensor row(device(), kHalf, c.node_shape(kClasses), {.broadcast = {0, 1, 2}});
  row.slice(0, 0, 1).slice(1, 0, 1).slice(2, 0, 1).fill(0.5);
  void* memory = nullptr;
  require(fastattn_allocate(context(), 2 * kSize * kEach, &memory));
  require(fastattn_tensor_contiguous(memory, kHalf, FASTATTN_DEVICE_CUDA, 0, 4, row.view().shape,
                                     &call.loss.logits));
  require(fastattn_copy(stream(), &call.loss.logits, &row.view()));
  call.loss_backward.dlogits = call.loss.logits;
  EXPECT_TRUE(succeeds(call.run_forward()));
  EXPECT_TRUE(succeeds(finished(stream(), call.run_backward())));
  EXPECT_EQ(cost_errors(call, c, kClasses, kFloat), "");

  const Tensor last(device(), kHalf, {kSize, kClasses});
  fastattn_tensor source = last.view();
  source.data = static_cast<char*>(memory) + 2 * (kEach - kClasses);
  source.strides[0] = kEach;
  require(fastattn_copy(stream(), &last.view(), &source));
  Values want(kSize * kClasses, 1.0 / kClasses), terms = want;
  for (int64_t i = 0; i < std::ssize(want); i += kClasses) {
    want[i] -= 1;
    terms[i] += 1;
  }
  EXPECT_EQ(mismatch("dlogits", last, apply_rule(kHalf, kGradientFactor, want, want, terms)), "");
  require(fastattn_free(context(), memory));
}

// Wide rows make chunks short. With weight 0 the logits are constant, and every alignment has T
// blanks and U labels; with h = 1 each column of dweight equals dbias.
TEST_P(TransducerWide, ConstantLogitsInManyChunks) {
  const Case c{.operation = kFused,
               .dtype = kBfloat,
               .batch = utterances({256, 131, 250, 77, 256}, {63, 40, 63, 9, 50}),
               .features = 16,
               .classes = 8200,
               .dcosts = false,
               .bias = false,
               .float_gradients = true,
               .pooled = true};
  const Call call(device(), c);
  call.load_lengths(c);
  call.labels.fill(c.classes - 1);
  call.f.fill(0.5);
  call.g.fill(0.5);
  call.weight.fill(0);
  require(call.run_forward());
  require(finished(stream(), call.run_backward()));
  EXPECT_EQ(cost_errors(call, c, c.classes, kFloat), "");

  double frames = 0, labels = 0;
  for (const int length : c.batch.frames) frames += length;
  for (const int length : c.batch.labels) labels += length;
  for (const auto& [gradient, width] : {std::pair{&call.dbias, 1}, {&call.dweight, c.features}}) {
    Values want(int64_t{c.classes} * width, (frames + labels) / c.classes), terms = want;
    for (int j = 0; j < width; ++j) {
      for (const auto& [i, count] : {std::pair{j, frames}, {(c.classes - 1) * width + j, labels}}) {
        want[i] -= count;
        terms[i] += count;
      }
    }
    EXPECT_EQ(mismatch("sum", *gradient, apply_rule(c.dtype, kGradientFactor, want, want, terms)),
              "");
  }
}

// The library's joint and loss, with the projection between them done here.
std::string apart_errors(Device& device, const Case& c, std::string& /*title*/) {
  Reference reference = make_reference(c);
  const Inputs& in = reference.inputs;
  Case part = c;
  part.packed = true;
  part.operation = kJoint;
  const Call joint(device, part);
  joint.load_lengths(part);
  joint.f.write(in.f);
  joint.g.write(in.g);
  require(joint.run_forward());
  const Values h = joint.out.read();

  part.operation = kLoss;
  const Call loss(device, part);
  reference.logits = project(c, h, in, c.batch.nodes());
  loss.load(part, reference);
  require(loss.run_forward());
  require(loss.run_backward());
  const Projected projected = project_backward(c, loss.dlogits.read(), h, in.weight);
  joint.dout.write(projected.dh);
  require(joint.run_backward());

  reference.costs.want = loss.costs.read();
  reference.df.want = joint.df.read();
  reference.dg.want = joint.dg.read();
  reference.dweight.want = projected.dweight;
  reference.dbias.want = projected.dbias;
  const Call fused(device, c);
  fused.load(c, reference);
  require(fused.run_forward());
  fused.saved.accept();
  require(finished(device.stream(), fused.run_backward()));
  return fused.errors(reference);
}

TEST_P(TransducerApart, FusedEqualsJointProjectionAndLoss) {
  Cases cases;
  for (const fastattn_activation activation : kActivations) {
    cases.push_back({.operation = kFused,
                     .batch = utterances({19, 1, 12, 7}, {5, 2, 0, 9}),
                     .features = 40,
                     .classes = 33,
                     .activation = activation,
                     .dropout_p = activation == kLinear ? 0 : 0.3,
                     .blank = 32,
                     .fastemit = 0.1 * activation});
  }
  check_cases(device(), in_every_type(cases), apart_errors);
}

// The CPU's mask stands for all, because every case with dropout is checked against it.
TEST(TransducerDropout, RateHasTheRightMeanAndVariance) {
  const Utterances batch = utterances({32, 32}, {15, 15});
  for (const double p : {0.001, 0.1, 0.5, 0.999}) {
    expect_binomial(dropout_mask(batch, 1024, p, {2024, 1}), 1024, p);
  }
}

TEST(TransducerDropout, MasksAreIndependent) {
  const Utterances batch = utterances({32, 32}, {15, 15});
  const Values mask = dropout_mask(batch, 64, 0.3, {5, 9});
  for (const fastattn_rng rng : {fastattn_rng{5, 10}, {5, 9 + (1ULL << 32)}, {6, 9}, {9, 5}}) {
    EXPECT_LT(correlation(mask, dropout_mask(batch, 64, 0.3, rng), 0, 0.3), kSigmas) << rng.offset;
  }
  // Neighbours along the features, predictor rows, frames and utterances.
  for (const int lag : {1, 4, 8, 16, 64, 1024, 2048, 32768}) {
    EXPECT_LT(correlation(mask, mask, lag, 0.3), kSigmas) << "lag " << lag;
  }
}

}  // namespace
}  // namespace fastattn::test::transducer

// NaN, extreme scores, and the cases that broke other libraries.
#include <algorithm>

#include "attention/check.h"

namespace fastattn::test::attention {
namespace {

using AttentionExtremes = BackendTest;
FASTATTN_TEST_ON(AttentionExtremes, kEveryBackend);

TEST_P(AttentionExtremes, NanInNeighbours) {
  Cases cases;
  for (const Batch& batch :
       {ragged({5, 9, 33, 1, 17, 64}), ragged({70, 9, 130, 200, 1}, {129, 70, 3, 5, 65}, 2),
        padded(70, 70, {70, 70, 5}, {33, 70, 70})}) {
    for (const int head_dim : {40, 128, 136}) {
      cases.push_back(
          {.head_dim = head_dim, .heads = 1, .batch = batch, .nans = Nans::kNeighbours});
      cases.push_back({.head_dim = head_dim,
                       .group = 2,
                       .batch = batch,
                       .causal = true,
                       .dropout_p = 0.1,
                       .bias = {BiasValues::kNormal},
                       .nans = Nans::kNeighbours});
    }
  }
  for (const int head_dim : {16, 72}) {
    cases.push_back({.head_dim = head_dim,
                     .heads = 1,
                     .batch = ragged({530, 700, 601}),
                     .window = Window{9, 9},
                     .nans = Nans::kNeighbours});
  }
  check(device(), in_alternate_types(cases));
}

// Without masks, the formula says exactly which results the NaN reaches.
TEST_P(AttentionExtremes, NanInsidePropagates) {
  Cases cases;
  for (const Nans nans : {Nans::kInQ, Nans::kInK, Nans::kInV, Nans::kInDout}) {
    cases.push_back({.head_dim = 32, .batch = ragged({70, 20}, {130, 9}), .nans = nans});
    cases.push_back({.head_dim = 32,
                     .batch = padded(9, 20, {5, 9}, {1, 20}),
                     .softcap = 9,
                     .bias = {BiasValues::kNormal},
                     .nans = nans});
  }
  check(device(), in_every_type(cases));
}

// Loss scaling relies on an overflow being seen.
TEST_P(AttentionExtremes, InfiniteScoresGiveNan) {
  for (const fastattn_dtype dtype : kComputeTypes) {
    for (const BiasValues bias : {BiasValues::kNone, BiasValues::kNormal}) {
      for (const bool in_q : {true, false}) {
        const Call call(device(), {.dtype = dtype, .batch = padded(1, 1, 70), .bias = {bias}});
        call.q.fill(1);
        call.k.fill(1);
        (in_q ? call.q : call.k).slice(1, 0, 1).slice(3, 5, 1).fill(kInfinity);
        require(call.run_forward());
        require(call.run_backward());
        for (const Tensor* result : {&call.out, &call.lse, &call.dq}) {
          EXPECT_TRUE(std::ranges::all_of(result->read(), [](double x) { return std::isnan(x); }))
              << type_name(dtype) << (in_q ? " in q" : " in k");
        }
      }
    }
  }
}

// The tuned kernels sum such rows in parts, between which the peak may rise. In fp16 they also hold
// P and dS too large, and must take that out again.
TEST_P(AttentionExtremes, SanitizeLongRows) {
  const Batch mixed = ragged({9, 5, 3}, {33000, 70, 300});
  check(device(), {{.head_dim = 8, .heads = 4, .group = 2, .batch = mixed, .dlse = true},
                   {.head_dim = 72, .heads = 1, .batch = mixed, .dropout_p = 0.5},
                   {.head_dim = 136, .heads = 1, .batch = padded(1, 3, 33000), .deviation = 3},
                   {.head_dim = 8, .heads = 1, .batch = padded(1, 3, 33000), .score_rise = 5e-4},
                   // Dropout keeps few queries from the split-K kernel.
                   {.head_dim = 136, .heads = 1, .batch = padded(1, 3, 33000), .dropout_p = 0.1},
                   {.head_dim = 8, .batch = mixed, .dropout_p = 0.1, .score_rise = 5e-4},
                   {.head_dim = 8, .batch = mixed, .tie = 0x1p14},
                   {.head_dim = 8,
                    .batch = padded(1, 5, 33000),
                    .bias = {BiasValues::kTiedRows},
                    .sinks = Sinks::kNormal,
                    .dbias = Dbias::kFloat32,
                    .dsinks = true,
                    .tie = -0x1p14}});
}

// A tail key that a kernel fills with zeros would outweigh all of these.
TEST_P(AttentionExtremes, ScoresFarBelowZero) {
  Cases cases;
  for (const double shift : {-30.0, -120.0, -9000.0}) {
    cases.push_back({.heads = 1, .batch = padded(1, 70, 131), .score_shift = shift});
    cases.push_back({.head_dim = 128,
                     .heads = 1,
                     .batch = ragged({5, 66}, {3, 70}),
                     .causal = true,
                     .score_shift = shift});
    cases.push_back({.heads = 1,
                     .batch = padded(1, 192, 192),
                     .key_mask = KeyMask::kHoles,
                     .score_shift = shift});
  }
  check(device(), in_every_type(cases));
}

// Every product that is added to the large one is rounded to its last place.
TEST_P(AttentionExtremes, OneLargeFeatureInAWideHead) {
  Cases cases;
  for (const int head_dim : {33, 136, 256}) {
    for (uint64_t seed = 1; seed <= 4; ++seed) {
      cases.push_back({.dtype = kFloat,
                       .head_dim = head_dim,
                       .batch = padded(2, 47, 9),
                       .score_shift = -100,
                       .seed = seed});
    }
  }
  check(device(), cases);
}

TEST_P(AttentionExtremes, LargeScores) {
  const Batch batch = ragged({70, 5}, {200, 33});
  check(device(), in_every_type({
                      {.batch = batch, .score_shift = 120},
                      {.batch = batch, .causal = true, .score_shift = 9000},
                      {.batch = batch, .deviation = 5},
                      {.head_dim = 128, .batch = batch, .dropout_p = 0.1, .deviation = 40},
                      {.batch = batch, .softcap = 50, .deviation = 100},
                  }));
}

// From one tile of keys to the next, the weights grow within the type's range, beyond it, and
// beyond float32's.
TEST_P(AttentionExtremes, RisingScores) {
  Cases cases;
  for (const double rise : {0.02, 0.06, 0.12, 2.0}) {
    cases.push_back({.heads = 1, .batch = padded(1, 70, 330), .score_rise = rise});
    cases.push_back({.heads = 1, .batch = padded(1, 20, 650), .score_rise = rise});
    cases.push_back({.batch = padded(1, 20, 330), .dropout_p = 0.1, .score_rise = rise});
    cases.push_back({.head_dim = 72, .heads = 1, .batch = padded(1, 20, 400), .score_rise = rise});
  }
  check(device(), in_every_type(cases));
}

// Beyond 1e4 the oracle asks only for finite results.
TEST_P(AttentionExtremes, HugeScoresStayFinite) {
  const Batch batch = ragged({70, 5}, {200, 33});
  Cases cases = in_every_type({
      {.batch = batch, .deviation = 300},
      {.head_dim = 128, .batch = batch, .causal = true, .deviation = 3000},
      {.batch = batch, .score_shift = -1e6},
      {.batch = batch, .key_mask = KeyMask::kHoles, .score_shift = 1e6},
  });
  cases.push_back({.dtype = kBfloat, .batch = batch, .deviation = 1e9});
  cases.push_back({.dtype = kFloat, .batch = batch, .deviation = 1e9});
  check(device(), cases);
}

TEST_P(AttentionExtremes, HugeNegativeBiasOnWholeRows) {
  const Batch batch = padded(1, 70, 131);
  Cases cases = in_every_type({
      {.batch = batch, .bias = {BiasValues::kBillionRows, true}},
      {.batch = batch, .bias = {BiasValues::kLowestRows, true}},
      {.batch = batch, .bias = {BiasValues::kLowestRows}},
  });
  cases.push_back({.dtype = kBfloat, .batch = batch, .bias = {BiasValues::kBillionRows}});
  check(device(), cases);
}

// The oracle's zeros and infinities for rows that see nothing must be met exactly.
TEST_P(AttentionExtremes, RowsAndKeysThatSeeNothing) {
  check(device(),
        in_every_type({
            {.batch = padded(1, 5, 2), .causal = true},
            {.batch = from_offsets(128, 200, {0, 0, 70, 128, 128}, {0, 40, 90, 130, 200})},
            {.batch = padded(1, 256, {}, {1, 3})},
        }));
}

TEST_P(AttentionExtremes, ZeroQueriesGiveTheLogOfTheLength) {
  for (const fastattn_dtype dtype : kComputeTypes) {
    const Call call(device(), {.dtype = dtype, .batch = padded(1, 3, 1024)});
    call.q.fill(0);
    require(call.run_forward());
    for (const double lse : call.lse.read()) EXPECT_NEAR(lse, 6.9314718, 1e-5) << type_name(dtype);
  }
}

TEST_P(AttentionExtremes, GroupedWindowWithPoisonedWorkspace) {
  check(device(), {{.head_dim = 32,
                    .heads = 8,
                    .group = 4,
                    .batch = padded(1, 300, 300),
                    .window = Window{128, 0}}});
}

}  // namespace
}  // namespace fastattn::test::attention

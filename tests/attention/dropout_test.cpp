// Dropout: results under the library's mask, and the statistics of that mask.
#include "attention/check.h"
#include "support/statistics.h"

namespace fastattn::test::attention {
namespace {

using AttentionDropout = BackendTest;
FASTATTN_TEST_ON(AttentionDropout, kEveryBackend);
// The CPU's mask stands for all: SameMaskAsTheCpu ties the others to it.
using AttentionDropoutStatistics = testing::Test;

TEST_P(AttentionDropout, MatchesTheOracle) {
  Cases cases;
  for (const double p : {0.001, 0.1, 0.5, 0.9, 1.0}) {
    cases.push_back(
        {.head_dim = 32, .heads = 4, .group = 2, .batch = padded(2, 67, 133), .dropout_p = p});
    cases.push_back({.head_dim = 72,
                     .batch = ragged({9, 0, 131}, {70, 3, 131}, 3),
                     .causal = true,
                     .dropout_p = p});
  }
  cases.push_back({.head_dim = 16, .batch = padded(1, 200, 200), .dropout_p = 0.999});
  cases.push_back({.batch = ragged({40, 70}),
                   .dropout_p = 0.3,
                   .seed = 0xFEDCBA9876543210,
                   .rng_offset = 1ULL << 63});
  cases.push_back({.batch = ragged({40, 70}),
                   .dropout_p = 0.3,
                   .seed = 1ULL << 40,
                   .rng_offset = 0,
                   .rng_pointers = true});
  check(device(), in_every_type(cases));
}

TEST_P(AttentionDropout, SanitizeSameMaskAsTheCpu) {
  const OwnedPlan plan = create_plan(context(), {});
  const Shape shape{2, 3, 37, 70};
  for (const double p : {0.0, 0.001, 0.3, 0.5, 0.999, 1.0}) {
    const Expected want = exactly(dropout_mask(Device::cpu(), shape, p, {11, 12}));
    for (const Layout& layout : {Layout{}, Layout{.order = {3, 1, 0, 2}, .step = 2, .gap = 1}}) {
      const Tensor mask(device(), layout.step == 1 ? FASTATTN_DTYPE_BOOL : FASTATTN_DTYPE_UINT8,
                        shape, layout);
      const fastattn_attention_dropout_mask_args args{sizeof args, mask.view(), p, {11, 12}};
      require(fastattn_attention_dropout_mask(plan.get(), stream(), &args));
      EXPECT_EQ(mismatch("mask", mask, want), "") << "p = " << p;
      EXPECT_TRUE(mask.intact());
    }
  }
  EXPECT_EQ(dropout_mask(device(), {1, 1, 9, 9}, 0, {}), Values(81, 1));
  EXPECT_EQ(dropout_mask(device(), {1, 1, 9, 9}, 1, {}), Values(81, 0));
  EXPECT_EQ(dropout_mask(device(), {2, 0, 9, 9}, 0.5, {}), Values());
}

TEST_P(AttentionDropout, MaskIgnoresTheExtents) {
  const Shape small{2, 2, 19, 35}, large{3, 5, 40, 77};
  const Values whole = dropout_mask(device(), large, 0.5, {1, 2});
  Values corner;
  for (int64_t i = 0; i < element_count(small); ++i) {
    corner.push_back(
        whole[score_index(large, i / (35 * 19 * 2), i / (35 * 19) % 2, i / 35 % 19, i % 35)]);
  }
  EXPECT_EQ(mismatch("mask", small, dropout_mask(device(), small, 0.5, {1, 2}), exactly(corner)),
            "");
}

TEST_P(AttentionDropout, PointersAddToSeedAndOffset) {
  const Tensor words(device(), FASTATTN_DTYPE_INT64, {2});
  words.write({0x1p40, -1});
  const auto* pointer = static_cast<const uint64_t*>(words.data());
  const auto mask = [&](const fastattn_rng& rng) {
    return dropout_mask(device(), {1, 1, 16, 16}, 0.5, rng);
  };
  EXPECT_EQ(mask({5, 9, pointer, nullptr}), mask({5 + (1ULL << 40), 9}));
  EXPECT_EQ(mask({5, 9, nullptr, pointer + 1}), mask({5, 8}));
  EXPECT_TRUE(words.intact());
}

TEST_F(AttentionDropoutStatistics, RateHasTheRightMeanAndVariance) {
  constexpr int kSide = 2048;
  for (const double p : {0.001, 0.1, 0.5, 0.999}) {
    expect_binomial(dropout_mask(Device::cpu(), {1, 1, kSide, kSide}, p, {2024, 1}), kSide, p);
  }
}

TEST_F(AttentionDropoutStatistics, MasksAreIndependent) {
  const Shape shape{4, 4, 128, 128};
  for (const double p : {0.1, 0.5}) {
    const Values mask = dropout_mask(Device::cpu(), shape, p, {5, 9});
    for (const int64_t stride : {1, 128}) {
      for (const int64_t distance : {1, 2, 3, 4, 7, 8, 9, 16, 32, 64}) {
        EXPECT_LT(correlation(mask, mask, distance * stride, p), kSigmas)
            << distance << " x " << stride;
      }
    }
    EXPECT_LT(correlation(mask, mask, 128 * 128, p), kSigmas) << "heads";
    EXPECT_LT(correlation(mask, mask, 4 * 128 * 128, p), kSigmas) << "sequences";

    for (const fastattn_rng rng : {fastattn_rng{5, 10},
                                   {5, 13},
                                   {5, 9 + (1ULL << 32)},
                                   {6, 9},
                                   {5 + (1ULL << 32), 9},
                                   {9, 5},
                                   {6, 8}}) {
      const Values other = dropout_mask(Device::cpu(), shape, p, rng);
      // An offset that merely advanced a counter would give a shifted copy.
      for (const int64_t lag : {0, 1, 2, 4, 8, 16, 128, 256, 128 * 128}) {
        EXPECT_LT(std::max(correlation(mask, other, lag, p), correlation(other, mask, lag, p)),
                  kSigmas)
            << "seed " << rng.seed << ", offset " << rng.offset << ", lag " << lag;
      }
    }
  }
}

}  // namespace
}  // namespace fastattn::test::attention

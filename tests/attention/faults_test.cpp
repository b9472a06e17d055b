// Bad offsets and lengths, which only a running kernel can see.
#include "attention/check.h"

namespace fastattn::test::attention {
namespace {

using AttentionFaults = BackendTest;
FASTATTN_TEST_ON(AttentionFaults, kEveryBackend);
using AttentionPendingFaults = BackendTest;
FASTATTN_TEST_ON(AttentionPendingFaults, kGpuBackends);

constexpr int kLowest = std::numeric_limits<int>::min(), kHighest = std::numeric_limits<int>::max();

const Case kDecreasing{.batch = from_offsets(40, 40, {0, 30, 20, 40}, {0, 10, 20, 40})};

TEST_P(AttentionFaults, SanitizeBadOffsets) {
  const Lengths good{0, 20, 90, 95, 140};
  Cases cases;
  for (const Lengths& bad : {Lengths{0, 70, 20, 95, 140},
                             {-1, 20, 90, 95, 140},
                             {0, 20, 90, 95, 141},
                             {3, 20, kHighest, 95, 140},
                             {0, 20, kLowest, 95, 130},
                             {140, 95, 90, 20, 0},
                             {150, 20, 90, 95, 140},
                             {kLowest, kHighest, kLowest, kHighest, kLowest},
                             {0, 20, 90, 130, 100}}) {
    cases.push_back({.head_dim = 16, .batch = from_offsets(140, 140, bad, good)});
    cases.push_back(
        {.head_dim = 72, .group = 2, .batch = from_offsets(140, 140, good, bad), .causal = true});
    cases.push_back({.head_dim = 136,
                     .heads = 1,
                     .batch = from_offsets(140, 140, bad, bad),
                     .dropout_p = 0.1,
                     .key_mask = KeyMask::kHoles});
  }
  // Nothing can be addressed, but the fault must still be seen.
  cases.push_back({.batch = from_offsets(0, 0, {0, 1}, {0, 0})});
  check(device(), in_alternate_types(cases));
}

TEST_P(AttentionFaults, SanitizeBadLengths) {
  Cases cases;
  for (const int bad : {-1, 71, kLowest, kHighest}) {
    cases.push_back({.head_dim = 16, .batch = padded(70, 70, {5, bad, 70}, {70, 9, 3})});
    cases.push_back({.head_dim = 72,
                     .batch = padded(70, 70, {}, {bad, 9, bad}),
                     .bias = {BiasValues::kNormal}});
    cases.push_back(
        {.head_dim = 16, .batch = padded(70, 70, {0, 66}, {bad, 9}), .backward = false});
  }
  check(device(), in_alternate_types(cases));
}

TEST_P(AttentionFaults, SanitizeSequencesAboveTheirBound) {
  Cases cases;
  for (const Batch& batch :
       {ragged({5, 200, 30}, {9, 140, 31}, 2), padded(200, 150, {5, 200, 30}, {9, 140, 31})}) {
    for (Axis Batch::* axis : {&Batch::queries, &Batch::keys}) {
      for (const int bound : {31, 139}) {
        cases.push_back({.head_dim = 16, .batch = batch});
        (cases.back().batch.*axis).max_seqlen = bound;
      }
    }
  }
  const Batch batch = ragged({5, 70, 30}, {9, 66, 31});
  cases.push_back({.batch = batch, .bias = {.values = BiasValues::kNormal, .queries = 69}});
  cases.push_back({.batch = batch, .bias = {.values = BiasValues::kNormal, .keys = 31}});
  cases.push_back({.batch = batch, .mask = {.values = MaskValues::kHoles, .queries = 69}});
  cases.push_back({.batch = batch, .mask = {.values = MaskValues::kHoles, .keys = 31}});
  check(device(), in_alternate_types(cases));
}

TEST_P(AttentionFaults, SanitizeFaultySequencesAddNothingToSharedGradients) {
  Cases cases;
  for (const Batch& batch : {from_offsets(140, 140, {0, 70, 20, 95, 140}, {0, 20, 90, 95, 141}),
                             padded(70, 70, {5, kHighest, 70}, {70, 9, 3})}) {
    for (const int summed_axes : {0b0000, 0b0101}) {
      cases.push_back({.head_dim = 16,
                       .batch = batch,
                       .bias = {BiasValues::kNormal, false, summed_axes},
                       .sinks = Sinks::kNormal,
                       .dlse = true,
                       .dbias = Dbias::kFloat32,
                       .dsinks = true,
                       .deterministic = true});
    }
  }
  check(device(), cases);
}

// The high offset spoils every later sequence that starts below it, across any block of a scan.
TEST_P(AttentionFaults, BadOffsetAmongThousands) {
  Cases cases;
  for (const auto& [index, value] : {std::pair{1000, 3 * 1100}, {30, 3 * 70}, {2050, 0}}) {
    cases.push_back({.head_dim = 8, .batch = ragged(Lengths(2100, 3)), .pooled = true});
    cases.back().batch.keys.table[index] = value;
  }
  check(device(), cases);
}

TEST_P(AttentionFaults, MessageNamesTheArgumentAndValue) {
  Batch too_long = ragged({3, 9});
  too_long.keys.max_seqlen = 8;
  const std::initializer_list<std::pair<Case, const char*>> cases{
      {{.batch = from_offsets(40, 40, {0, 30, 20}, {0, 10, 20})}, "offsets_q[2] is 20"},
      {{.batch = from_offsets(9, 9, {0, 9}, {0, 12})}, "offsets_k[1] is 12"},
      {{.batch = padded(9, 9, {3, -4}, {})}, "lengths_q[1] is -4"},
      {{.batch = too_long}, "max_seqlen_k is 8"},
      {{.batch = ragged({3, 9}), .bias = {.values = BiasValues::kNormal, .queries = 5}}, "bias"},
      {{.batch = ragged({3, 9}), .mask = {.values = MaskValues::kHoles, .keys = 5}},
       "the key extent of mask is 5"}};
  for (const auto& [c, words] : cases) {
    const Call call(device(), c);
    fastattn_status status = call.run_forward();
    if (device().is_gpu() && status == FASTATTN_SUCCESS)
      status = fastattn_stream_synchronize(stream());
    EXPECT_TRUE(fails(status, FASTATTN_ERROR_BAD_DATA, words));
  }
}

TEST_P(AttentionPendingFaults, CheckReportsOnce) {
  const Call call(device(), kDecreasing);
  const OwnedStream own = create_stream(context());
  require(call.run_forward(own.get()));
  wait_without_checking(context(), own.get());
  EXPECT_TRUE(succeeds(fastattn_stream_check(stream()))) << "another handle saw the fault";
  EXPECT_TRUE(
      fails(fastattn_stream_check(own.get()), FASTATTN_ERROR_BAD_DATA, "attention_forward"));
  EXPECT_TRUE(succeeds(fastattn_stream_check(own.get())));
  EXPECT_TRUE(succeeds(fastattn_stream_synchronize(own.get())));
}

TEST_P(AttentionPendingFaults, LaterOperationReportsOnceAndDoesNothing) {
  const Case good{.batch = ragged({5, 70})};
  const Call faulty(device(), kDecreasing), later(device(), good);
  require(faulty.run_forward());
  wait_without_checking(context(), stream());
  EXPECT_TRUE(fails(later.run_backward(), FASTATTN_ERROR_BAD_DATA, "attention_forward"));
  EXPECT_EQ(later.stray_writes(), "");
  EXPECT_TRUE(succeeds(fastattn_stream_synchronize(stream())));
  check(device(), {good});
}

TEST_P(AttentionPendingFaults, FaultDiesWithItsHandle) {
  const Call call(device(), kDecreasing);
  void* native = native_stream(stream());
  require(call.run_forward(wrap_stream(context(), native).get()));
  EXPECT_TRUE(succeeds(fastattn_stream_synchronize(wrap_stream(context(), native).get())));
}

}  // namespace
}  // namespace fastattn::test::attention

// Few queries against keys that are not paged, which the split-K kernel takes.
#include <cmath>

#include "attention/check.h"

namespace fastattn::test::attention {
namespace {

using AttentionFewQueries = BackendTest;
FASTATTN_TEST_ON(AttentionFewQueries, kTunedBackends);

constexpr const char* kKernel = "sm80_decode";
// Bias::broadcast and Mask::broadcast for one value to each key, and for heads that share them.
constexpr int kByKey = 0b0110, kSharedByHeads = 0b0010;

std::string run(Device& device, const Case& c, std::string& title) {
  const auto reference = reference_for(c);
  const Call call(device, c, reference->inputs);
  const std::string errors = run_passes(call, c, *reference, device.backend(), title);
  return call.forward_kernel() == kKernel ? errors : errors + "  forward is not split-K\n";
}

// The cases take turns with the two 16-bit types.
void check_split(Device& device, Cases cases) {
  for (size_t i = 0; i < cases.size(); ++i) cases[i].dtype = i % 3 == 1 ? kBfloat : kHalf;
  check_cases(device, cases, run);
}

// The case in a thin tile, a tall one that is partly empty, and several tall ones.
Cases in_every_tile(const Case& base, std::initializer_list<int> head_dims) {
  Cases cases;
  for (const int head_dim : head_dims) {
    for (const int group : {1, 5, 17}) {
      Case& c = cases.emplace_back(base);
      c.head_dim = head_dim;
      c.group = group;
      c.heads = group < 17 ? 2 * group : group;
    }
  }
  return cases;
}

TEST_P(AttentionFewQueries, SanitizeEveryInstance) {
  for (const fastattn_dtype dtype : kShortTypes) {
    for (const int keys : {70, 600}) {
      const Case base{.dtype = dtype, .batch = padded(1, 4, keys), .backward = false};
      check_cases(device(), in_every_tile(base, {24, 128, 136}), run);
    }
  }
}

TEST_P(AttentionFewQueries, EdgesOfTilesAndSplits) {
  Cases cases;
  for (const int keys : {1, 15, 16, 17, 32, 33, 64, 65, 129, 192, 193, 385, 448, 1025, 9000}) {
    for (const int head_dim : {8, 72, 256}) {
      if (keys > 2000 && head_dim > 8) continue;
      cases.push_back({.head_dim = head_dim, .heads = 4, .group = 4, .batch = padded(2, 1, keys)});
      cases.push_back({.head_dim = head_dim, .group = 2, .batch = padded(1, 9, keys)});
    }
  }
  for (const int group : {16, 17, 64, 65})
    cases.push_back({.heads = group, .group = group, .batch = padded(2, 1, 500)});
  check_split(device(), cases);
}

TEST_P(AttentionFewQueries, MoreQueriesThatLeaveTheCardEmpty) {
  check_split(device(),
              {{.head_dim = 128, .heads = 4, .group = 4, .batch = padded(1, 40, 1500)},
               {.head_dim = 8, .batch = padded(1, 256, 1500), .causal = true},
               {.head_dim = 8, .batch = padded(1, 70, 900), .mask = {MaskValues::kHoles}}});
}

TEST_P(AttentionFewQueries, SanitizeLengthsAndBands) {
  for (const Batch& batch : {bounded(ragged({1, 0, 4, 2, 3}, {700, 9, 0, 65, 2}, 2)),
                             padded(4, 640, {4, 1, 0, 3}, {640, 1, 70, 333})}) {
    Cases cases = in_every_tile({.batch = batch, .causal = true}, {40});
    for (const Window window : {Window{0, 0}, Window{64, 1}, Window{127, 0}, Window{500, -1}}) {
      for (const Case& c : in_every_tile({.batch = batch, .window = window}, {16}))
        cases.push_back(c);
    }
    cases.push_back({.batch = batch, .causal = true, .from_start = true});
    cases.push_back({.batch = batch, .sinks = Sinks::kExtreme, .nans = Nans::kNeighbours});
    check_split(device(), cases);
  }
}

TEST_P(AttentionFewQueries, SanitizeOptions) {
  const Cases options{
      {.key_mask = KeyMask::kHoles, .strided_tables = true},
      {.key_mask = KeyMask::kLeftPadding},
      {.key_mask = KeyMask::kEveryOther, .sinks = Sinks::kNormal},
      {.mask = {MaskValues::kSquares, kByKey}},
      {.key_mask = KeyMask::kShared, .mask = {MaskValues::kHoles, kSharedByHeads}},
      {.mask = {.values = MaskValues::kHoles, .transposed = true}},
      {.bias = {BiasValues::kHiding, false, kByKey}},
      {.bias = {BiasValues::kHiding, true}},
      {.softcap = 3, .bias = {BiasValues::kNormal}, .alibi = Alibi::kPerSequence},
      {.scale = -0.2, .storage = Storage::kMixed},
  };
  for (const Batch& batch : {padded(3, 1, 100), bounded(ragged({4, 1, 2}, {530, 70, 300}, 1))}) {
    Cases cases;
    for (Case base : options) {
      base.batch = batch;
      for (const Case& c : in_every_tile(base, {batch.ragged ? 16 : 136})) cases.push_back(c);
    }
    check_split(device(), cases);
  }
}

TEST_P(AttentionFewQueries, BadOffsets) {
  Cases cases;
  for (const Lengths& offsets : kBadOffsets)
    cases.push_back({.batch = from_offsets(8, 40, {0, 2, 3, 7, 8}, offsets)});
  cases.push_back({.batch = padded(2, 900, {2, 3, 1}, {900, 800, 901})});
  check_split(device(), cases);
}

TEST_P(AttentionFewQueries, LargeScores) {
  Cases tied, rounded;
  for (const Case& base : in_every_tile({.batch = padded(2, 4, 700)}, {16})) {
    for (const double sign : {-1, 1}) {
      tied.emplace_back(base).tie = sign * 0x1p22;
      rounded.emplace_back(base).score_shift = sign * 1e6;
      rounded.emplace_back(rounded.back()).key_mask = KeyMask::kHoles;
    }
  }
  check_split(device(), tied);
  check_cases<Case>(device(), rounded, [](Device& on, const Case& c, std::string& /*title*/) {
    const Inputs inputs = make_inputs(c);
    return weight_errors(Call(on, c, inputs), c, inputs);
  });
}

// So many key heads that none is split, and each block sums its keys in two spans. They are views
// of one, which keeps the inputs small.
TEST_P(AttentionFewQueries, LongRowsWithoutSplits) {
  constexpr int kHeads = 520;
  for (const KeyMask key_mask : {KeyMask::kNone, KeyMask::kHoles}) {
    const Case c{.head_dim = 8,
                 .heads = kHeads,
                 .group = kHeads,
                 .batch = padded(1, 1, 16600),
                 .key_mask = key_mask,
                 .score_rise = 5e-4,
                 .pooled = true,
                 .backward = false};
    const auto reference = reference_for(c);
    Call call(device(), c, reference->inputs);
    for (fastattn_tensor* view : {&call.forward.k, &call.forward.v}) {
      view->shape[2] = kHeads;
      view->strides[2] = 0;
    }
    std::string title = c.describe();
    EXPECT_EQ(run_passes(call, c, *reference, GetParam(), title), "") << title;
  }
}

TEST_P(AttentionFewQueries, SanitizeHiddenBlocksMayHoldNan) {
  constexpr int kBlock = 64, kBlocks = 12;
  const Values blocks{0, 1, 0, 0, 1, 1, 0, 0, 0, 1, 0, 1};
  const Case base{.batch = padded(1, 4, kBlocks * kBlock - 9), .backward = false};
  for (Case c : in_every_tile(base, {16, 136})) {
    Inputs inputs = make_inputs(c);
    Call call(device(), c, inputs);
    const Tensor block_mask(device(), FASTATTN_DTYPE_UINT8, {1, 1, 1, kBlocks});
    block_mask.write(blocks);
    call.forward.block_mask = block_mask.view();
    call.forward.block_size_k = kBlock;
    call.forward.workspace = nullptr;  // it was sized without the block mask
    call.forward.workspace_bytes = 0;

    // The oracle gets the same keys as a key mask.
    c.key_mask = KeyMask::kHoles;
    for (int key = 0; key < c.batch.keys.extent; ++key)
      inputs.key_mask.push_back(blocks[key / kBlock]);
    const Outputs<Expected> expected = expect(c, inputs);
    const size_t block_values = size_t{1} * kBlock * c.kv_heads() * c.head_dim;
    for (size_t i = 0; i < inputs.k.size(); ++i) {
      if (blocks[i / block_values] == 0) inputs.k[i] = inputs.v[i] = std::nan("");
    }
    call.k.write(inputs.k);
    call.v.write(inputs.v);
    EXPECT_EQ(call.forward_kernel(), kKernel);
    require(finished(device().stream(), call.run_forward()));
    EXPECT_EQ(call.forward_errors(expected), "") << c.describe();
  }
}

TEST_P(AttentionFewQueries, OtherCallsKeepTheForwardKernels) {
  for (const Case& c : Cases{{.batch = padded(1, 1, 900), .dropout_p = 0.1},
                             {.batch = padded(1, 257, 2000)},
                             {.batch = padded(3, 64, 64)},
                             {.heads = 16, .batch = ragged(Lengths(60, 20))}})
    EXPECT_NE(Call(device(), c).forward_kernel(), kKernel) << c.describe();
}

}  // namespace
}  // namespace fastattn::test::attention

// Float32 on the tensor cores. Blocks own 64 rows and stream 32, and features come in runs of 32.
#include "attention/check.h"
#include "attention/paged_call.h"

namespace fastattn::test::attention {
namespace {

using AttentionFloat32 = BackendTest;
FASTATTN_TEST_ON(AttentionFloat32, kTunedBackends);

// dq has one kernel in a deterministic call and another in any other.
Cases in_both_modes(const Cases& cases, std::initializer_list<int> head_dims) {
  Cases all;
  for (Case c : cases) {
    for (const int head_dim : head_dims) {
      for (const bool deterministic : {false, true}) {
        c.dtype = kFloat;
        c.head_dim = head_dim;
        c.deterministic = deterministic;
        all.push_back(c);
      }
    }
  }
  return all;
}

Case with_every_option(const Batch& batch) {
  return {.heads = 4,
          .group = 2,
          .batch = batch,
          .softcap = 8,
          .dropout_p = 0.25,
          .key_mask = KeyMask::kHoles,
          .bias = {BiasValues::kHiding, true, 0b0001},
          .mask = {MaskValues::kHoles},
          .alibi = Alibi::kPerHead,
          .sinks = Sinks::kNormal,
          .dlse = true,
          .dbias = Dbias::kFloat32,
          .dsinks = true,
          .storage = Storage::kMixed};
}

TEST_P(AttentionFloat32, KernelsFollowTheHeadSize) {
  for (const auto& [head_dim, name] : {std::pair{4, "sm80_fp32_d64"},
                                       {64, "sm80_fp32_d64"},
                                       {68, "sm80_fp32_d128"},
                                       {128, "sm80_fp32_d128"},
                                       {132, "sm80_fp32_d256"},
                                       {256, "sm80_fp32_d256"}}) {
    const Call call(device(), {.dtype = kFloat, .head_dim = head_dim, .batch = padded(1, 70, 70)});
    EXPECT_EQ(call.forward_kernel(), name);
    const bool roomy = head_dim > 128 && device().backend() == FASTATTN_BACKEND_SM90;
    EXPECT_EQ(call.backward_kernel(), roomy ? "sm90_fp32_d256" : name);
  }
}

TEST_P(AttentionFloat32, SanitizeEveryKernel) {
  const Batch batch = bounded(ragged({70, 0, 7, 33}, {97, 5, 0, 66}, 1));
  check(device(), in_both_modes({{.batch = batch, .causal = true},
                                 {.heads = 1, .batch = padded(1, 65, 35), .tie = 0x1p20},
                                 with_every_option(batch)},
                                {44, 100, 164}));
}

TEST_P(AttentionFloat32, HeadSizes) {
  check(device(),
        in_both_modes({{.heads = 1, .batch = padded(1, 67, 70)}},
                      {4, 8, 28, 32, 36, 64, 68, 96, 124, 128, 132, 160, 192, 196, 224, 252, 256}));
}

TEST_P(AttentionFloat32, TileEdges) {
  const Batch batch = ragged({1, 15, 16, 17, 31, 32, 33, 63, 64, 65, 129},
                             {65, 64, 63, 33, 32, 31, 17, 129, 1, 3, 128});
  check(device(), in_both_modes({{.heads = 1, .batch = batch},
                                 {.heads = 1, .batch = batch, .causal = true},
                                 {.heads = 1, .batch = batch, .window = Window{17, 2}}},
                                {32, 72, 136}));
}

TEST_P(AttentionFloat32, WhollyMaskedTiles) {
  const Batch batch = padded(2, 150, 200);
  check(device(), in_both_modes({{.heads = 1, .batch = batch, .key_mask = KeyMask::kLeftPadding},
                                 {.heads = 1, .batch = batch, .key_mask = KeyMask::kEveryOther},
                                 {.heads = 1, .batch = batch, .mask = {MaskValues::kSquares}}},
                                {16, 72, 136}));
}

// Few tiles of queries split their keys, and few tiles of keys split their queries and heads. A
// short sequence leaves some splits empty.
TEST_P(AttentionFloat32, SanitizeSplitTiles) {
  check(device(),
        in_both_modes({{.heads = 1, .batch = padded(1, 1, 4200)},
                       {.heads = 1, .batch = padded(1, 5, 700), .score_rise = 0.1},
                       {.batch = padded(1, 5, 700), .tie = 0x1p22},
                       {.heads = 7, .group = 7, .batch = padded(1, 70, 70), .causal = true},
                       with_every_option(ragged({3, 130, 9, 2}, {400, 20, 0, 1}))},
                      {16, 72, 256}));
}

TEST_P(AttentionFloat32, FullCardIsNotSplit) {
  check(device(), in_both_modes({{.heads = 600, .batch = padded(1, 3, 260)}}, {4}));
}

TEST_P(AttentionFloat32, SanitizePaged) {
  PagedCases cases;
  for (const int head_dim : {36, 128, 200}) {
    for (const Batch& batch : {ragged({1, 1}, {700, 45}), ragged({2, 70}, {300, 150})}) {
      cases.emplace_back(
          Case{.dtype = kFloat, .head_dim = head_dim, .group = 2, .batch = batch, .causal = true});
    }
  }
  check_paged(device(), cases);
}

}  // namespace
}  // namespace fastattn::test::attention

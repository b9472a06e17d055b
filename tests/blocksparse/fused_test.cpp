// Fused attention against attention's oracle. The tuned kernels gather tiles of 64 tokens or more,
// as the layout suggests, and pad the head size to 64, 128 or 256.
#include "blocksparse/fused.h"

namespace fastattn::test::blocksparse {
namespace {

using BlocksparseFused = BackendTest;
FASTATTN_TEST_ON(BlocksparseFused, kEveryBackend);
using BlocksparseTuned = BackendTest;
FASTATTN_TEST_ON(BlocksparseTuned, kTunedBackends);

using attention::Storage;

constexpr std::array kBits{Bits::kNone, Bits::kRandom, Bits::kMostlyOnes};

// Appends a case, whose place in the list selects its 16-bit type, mask and layout options.
FusedCase& add(FusedCases& cases, Pattern pattern, attention::Case dense) {
  const auto turn = static_cast<int>(cases.size());
  Random random(~uint64_t{0} - turn);
  pattern.bits = kBits.at(random.between(0, 2));
  dense.dtype = random.pick({kHalf, kBfloat});
  dense.seed = turn + 1;
  return cases.emplace_back(varied(pattern, turn), dense);
}

// Plain, dropout, a mask, and both, for each 16-bit type and head size.
FusedCases variants(const FusedCase& base, std::initializer_list<int> head_dims) {
  FusedCases cases;
  for (const fastattn_dtype dtype : kShortTypes) {
    for (const int head_dim : head_dims) {
      for (int options = 0; options < 4; ++options) {
        FusedCase& c = cases.emplace_back(base);
        c.dense.dtype = dtype;
        c.dense.head_dim = head_dim;
        if (options % 2 == 1) c.dense.dropout_p = 0.25;
        if (options >= 2) c.pattern.bits = dtype == kHalf ? Bits::kRandom : Bits::kMostlyOnes;
      }
    }
  }
  return cases;
}

// Tiles of 128 tokens would hold twice the scores of those of 64 in the first, and no more in the
// second.
const FusedCase kScattered{{.size = 16, .density = 0.2},
                           {.heads = 1, .batch = padded(1, 170, 184)}};
const FusedCase kFull{{.size = 32, .density = 1}, {.heads = 1, .batch = padded(1, 250, 121)}};

TEST_P(BlocksparseFused, SanitizeScatteredBlocks) {
  check_fused(device(), variants(kScattered, {40, 128, 256}));
}

TEST_P(BlocksparseFused, SanitizeFullTiles) { check_fused(device(), variants(kFull, {16})); }

TEST_P(BlocksparseFused, SanitizeLargeScores) {
  FusedCases cases = variants(kScattered, {40, 256});
  cases.push_back({{.size = 8}, {.dtype = kFloat, .batch = padded(1, 70, 90), .causal = true}});
  cases.push_back({{.size = 128}, {.head_dim = 128, .batch = padded(1, 300, 300), .causal = true}});
  cases.push_back(kFull);
  for (FusedCase& c : cases) c.dense.tie = c.dense.dtype == kHalf ? 0x1p22 : -0x1p30;
  check_fused(device(), cases);
}

TEST_P(BlocksparseFused, LongRows) {
  check_fused(device(),
              {{{.size = 64, .density = 0.9}, {.head_dim = 8, .batch = padded(1, 9, 16500)}}});
}

TEST_P(BlocksparseFused, DeterministicRepeatsBitForBit) {
  FusedCases cases;
  for (const int head_dim : {16, 72, 136}) {
    const attention::Case dense{.head_dim = head_dim, .batch = padded(1, 300, 900)};
    add(cases, {.size = 8, .density = 0.1}, dense);
    add(cases, {.size = 16, .density = 0.2}, dense).dense.group = 2;
    add(cases, {.size = 32, .density = 1}, dense).dense.dropout_p = 0.1;
    add(cases, {.size = 64}, dense).dense.causal = true;
    add(cases, {.size = 128}, dense).dense.group = 2;
  }
  // More tiles than the card runs at once.
  add(cases, {.size = 16, .density = 0.3},
      {.head_dim = 8, .heads = 20, .batch = padded(4, 50, 800)});
  for (FusedCase& c : cases) c.dense.deterministic = true;
  check_cases<FusedCase>(device(), cases, [](Device& on, const FusedCase& c, std::string& title) {
    const auto reference = reference_for(c);
    const FusedCall call(on, c, reference->blocks, reference->inputs);
    const std::string errors =
        run_passes(call, c.dense, *reference, on.backend(), title, attention::Kernels::kGathered);
    return errors.empty() ? repeat_errors(call, on.is_gpu() ? 10 : 1) : errors;
  });
}

TEST_P(BlocksparseFused, SanitizeGeneralLayouts) {
  FusedCases cases;
  for (const int head_dim : {5, 50, 100, 250}) {
    for (const fastattn_dtype dtype : kComputeTypes) {
      for (const double dropout_p : {0.0, 0.25}) {
        add(cases, {.size = 8},
            {.head_dim = head_dim, .batch = padded(1, 35, 43), .dropout_p = dropout_p})
            .dense.dtype = dtype;
      }
    }
  }
  check_fused(device(), cases);
}

TEST_P(BlocksparseFused, SanitizeNothingVisible) {
  check_fused(device(), {
                            {{.density = 0}, {.batch = padded(2, 70, 40)}},
                            {{.size = 64, .density = 0, .per_head = true, .bits = Bits::kRandom},
                             {.head_dim = 128, .batch = padded(1, 130, 70)}},
                            {{}, {.batch = padded(2, 0, 40)}},
                            {{}, {.batch = padded(2, 40, 0)}},
                            {{}, {.batch = padded(0, 40, 40)}},
                            {{}, {.batch = padded(1, 40, 40), .dropout_p = 1}},
                        });
}

// Without this, a new rule for the choice could leave one size of tile untested.
TEST_P(BlocksparseTuned, LayoutChoosesTheTile) {
  const auto names = [](const FusedCase& c) {
    const auto reference = reference_for(c);
    const FusedCall call(device(), c, reference->blocks, reference->inputs);
    return std::pair{call.forward_kernel(), call.backward_kernel()};
  };
  const auto scattered = names(kScattered), full = names(kFull);
  const bool chooses = GetParam() == FASTATTN_BACKEND_SM90;
  EXPECT_EQ(scattered.first != full.first, chooses) << full.first;
  EXPECT_EQ(scattered.second != full.second, chooses) << full.second;
}

// Lists of several steps, with a last block that is cut short.
FusedCases long_lists(int head_dim, int queries, int keys) {
  FusedCases cases;
  for (const int size : kBlockSizes) {
    for (const Pattern& pattern : {Pattern{size, Kind::kRandom, 0.1},
                                   {size, Kind::kRandom, 0.6},
                                   {size, Kind::kFixed},
                                   {size, Kind::kBigBird}}) {
      std::swap(queries, keys);
      add(cases, pattern,
          {.head_dim = head_dim,
           .group = cases.size() % 3 == 0 ? 2 : 1,
           .batch = padded(1, queries, keys),
           .causal = cases.size() % 5 == 2,
           .dropout_p = cases.size() % 7 == 3 ? 0.2 : 0});
    }
  }
  return cases;
}

TEST_P(BlocksparseFused, EveryBlockSizeAndKind) { check_fused(device(), long_lists(16, 270, 333)); }

TEST_P(BlocksparseTuned, LongLists64) { check_fused(device(), long_lists(64, 701, 530)); }
TEST_P(BlocksparseTuned, LongLists128) { check_fused(device(), long_lists(104, 270, 650)); }
TEST_P(BlocksparseTuned, LongLists256) { check_fused(device(), long_lists(200, 140, 333)); }

// One row or column with a list of thousands of tokens.
TEST_P(BlocksparseFused, VeryLongLists) {
  FusedCases cases;
  for (const int size : {8, 64}) {
    for (const Batch& batch : {padded(1, 20, 8300), padded(1, 8300, 20)}) {
      add(cases, {.size = size}, {.head_dim = 8, .heads = 1, .batch = batch});
    }
  }
  check_fused(device(), cases);
}

// Enough groups, with lists of different lengths, that a persistent kernel's blocks take several.
TEST_P(BlocksparseTuned, ManyItems) {
  FusedCases cases;
  add(cases, {.density = 0.04},
      {.head_dim = 8, .heads = 24, .group = 2, .batch = padded(4, 270, 300)});
  add(cases, {.density = 0.08}, {.head_dim = 72, .heads = 8, .batch = padded(11, 130, 140)});
  add(cases, {.size = 64, .density = 1}, {.head_dim = 8, .batch = padded(150, 120, 70)});
  check_fused(device(), cases);
}

TEST_P(BlocksparseFused, TokensAtBlockEdges) {
  FusedCases cases;
  for (const int size : kBlockSizes) {
    const int edge = std::max(size, 64);
    for (const auto& [queries, keys] : {std::pair{1, 1},
                                        {edge, edge},
                                        {edge + 1, size - 1},
                                        {size - 1, edge + 1},
                                        {1, 2 * edge + 9}}) {
      add(cases, {.size = size, .density = 0.8},
          {.head_dim = 8, .batch = padded(2, queries, keys)});
    }
  }
  check_fused(device(), cases);
}

TEST_P(BlocksparseFused, Causal) {
  FusedCases cases;
  for (const int size : kBlockSizes) {
    for (const Batch& batch : {padded(1, 150, 150), padded(1, 77, 203), padded(1, 203, 77)}) {
      for (const bool from_start : {false, true}) {
        add(cases, {.size = size, .density = 0.8},
            {.head_dim = cases.size() % 5 == 0 ? 72 : 16,
             .batch = batch,
             .causal = true,
             .from_start = from_start});
      }
    }
  }
  check_fused(device(), cases);
}

TEST_P(BlocksparseFused, GroupedHeads) {
  FusedCases cases;
  for (const int size : {8, 32, 64}) {
    for (const int group : {2, 6}) {
      for (const bool per_head : {false, true}) {
        add(cases, {.size = size, .density = 0.3},
            {.head_dim = size == 32 ? 72 : 8,
             .heads = 6,
             .group = group,
             .batch = padded(size == 8 ? 2 : 1, 100, 140)})
            .pattern.per_head = per_head;
      }
    }
  }
  check_fused(device(), cases);
}

TEST_P(BlocksparseFused, Dropout) {
  FusedCases cases;
  for (const int size : kBlockSizes) {
    for (const double dropout_p : {0.05, 0.6}) {
      add(cases, {.size = size, .density = 0.4},
          {.head_dim = 16,
           .batch = padded(2, 139, 150),
           .dropout_p = dropout_p,
           .rng_pointers = dropout_p > 0.5});
    }
  }
  check_fused(device(), cases);
}

// A hidden or padded key that scored 0 would swamp the shifted scores.
TEST_P(BlocksparseFused, ScalesAndExtremeScores) {
  FusedCases cases;
  for (const int head_dim : {16, 72}) {
    const attention::Case base{.head_dim = head_dim, .heads = 1, .batch = padded(1, 83, 107)};
    for (const int size : {8, 64}) {
      for (const double scale : {-0.3, 0.0, 0.7}) add(cases, {size}, base).dense.scale = scale;
      for (const double shift : {-120, 90}) add(cases, {size}, base).dense.score_shift = shift;
      add(cases, {size}, base).dense.deviation = 8;
    }
  }
  check_fused(device(), cases);
}

TEST_P(BlocksparseFused, EveryStorage) {
  FusedCases cases;
  for (int storage = 0; storage <= static_cast<int>(Storage::kStrided); ++storage) {
    add(cases, {.size = kBlockSizes.at(storage % 4)},
        {.head_dim = 24,
         .heads = 4,
         .group = 2,
         .batch = padded(2, 70, 45),
         .storage = static_cast<Storage>(storage),
         .pooled = storage % 2 == 1});
  }
  add(cases, {}, {.batch = padded(1, 70, 45), .backward = false});
  check_fused(device(), cases);
}

FusedCase draw_case(uint64_t seed) {
  Random random(seed);
  const Pattern pattern = draw_pattern(random);
  attention::Case c{.seed = seed};
  c.dtype = random.pick({kHalf, kBfloat, kHalf, kBfloat, kFloat});
  const int widest = random.pick({32, 64, 128, 256});
  c.head_dim = random.chance(0.9) ? 8 * random.between(1, widest / 8) : random.between(1, widest);
  c.group = random.pick({1, 1, 2, 3});
  c.heads = c.group * random.between(1, c.group < 3 ? 2 : 1);
  const int longest = random.pick({70, 70, 140, widest > 64 ? 140 : 300});
  c.batch = padded(longest > 70 ? 1 : random.between(1, 2), draw_length(random, longest),
                   draw_length(random, longest));
  c.causal = random.chance(0.35);
  c.from_start = random.chance(0.3);
  if (random.chance(0.2)) c.scale = random.pick({0.05, 0.3, -0.1});
  if (random.chance(0.25)) c.dropout_p = random.pick({0.05, 0.3, 0.75});
  c.deviation = random.pick({1.0, 1.0, 0.1, 2.5});
  if (!c.scale && random.chance(0.1)) c.score_shift = random.pick({-100, 60});
  if (random.chance(0.5)) {
    c.storage = static_cast<Storage>(random.between(0, static_cast<int>(Storage::kStrided)));
  }
  c.pooled = random.chance(0.3);
  return {pattern, c};
}

TEST_P(BlocksparseFused, PropertyRandomCases) {
  FusedCases cases = random_cases(draw_case);
  cases.resize((cases.size() + 1) / 2);  // the separate operations have the other half
  check_fused(device(), cases);
}

}  // namespace
}  // namespace fastattn::test::blocksparse

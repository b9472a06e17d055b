// Values with a head size of their own, and heads of more than 256 channels.
#include "attention/check.h"

namespace fastattn::test::attention {
namespace {

using AttentionWide = BackendTest;
FASTATTN_TEST_ON(AttentionWide, kEveryBackend);

using Sizes = std::vector<std::pair<int, int>>;  // of D and Dv

const Sizes kUnequal{{64, 32}, {24, 64}, {40, 128}, {128, 64}, {256, 128}, {8, 200}};
const Sizes kMiddle{{192, 128}, {160, 160}};
const Sizes kWide{{512, 512}, {576, 512}, {320, 264}, {264, 64}, {64, 512}};

Case sized(Case c, const Sizes& sizes, size_t turn) {
  std::tie(c.head_dim, c.value_dim) = sizes[turn % sizes.size()];
  return c;
}

// Each case at each size, in the 16-bit types by turns.
Cases at_every_size(const Cases& cases, const Sizes& sizes) {
  Cases result;
  for (size_t i = 0; i < cases.size(); ++i) {
    for (size_t turn = 0; turn < sizes.size(); ++turn)
      result.emplace_back(sized(cases[i], sizes, turn)).dtype = kShortTypes.at((i + turn) % 2);
  }
  return result;
}

// Each case in both 16-bit types, at the sizes by turns.
Cases at_two_sizes(const Cases& cases, const Sizes& sizes) {
  Cases result;
  for (const Case& c : cases) {
    for (const fastattn_dtype dtype : kShortTypes)
      result.emplace_back(sized(c, sizes, result.size())).dtype = dtype;
  }
  return result;
}

Cases in_float32(Cases cases) {
  for (Case& c : cases) c.dtype = kFloat;
  return cases;
}

Case with_everything(Case c) {
  c.causal = c.dlse = c.dsinks = true;
  c.softcap = 6;
  c.dropout_p = 0.2;
  c.key_mask = KeyMask::kHoles;
  c.bias = {BiasValues::kHiding, false, 0b0001};
  c.mask = {MaskValues::kHoles, 0b0010};
  c.block_mask = {BlockValues::kMany, 24, 40};
  c.alibi = Alibi::kPerSequence;
  c.sinks = Sinks::kNormal;
  c.dbias = Dbias::kFloat32;
  return c;
}

// One at a time, and all together. Padded and ragged batches take turns.
Cases every_option() {
  Cases cases{{},
              {.causal = true},
              {.causal = true, .from_start = true},
              {.window = Window{40, 9}},
              {.scale = -0.05},
              {.softcap = 3},
              {.dropout_p = 0.3},
              {.key_mask = KeyMask::kLeftPadding},
              {.bias = {BiasValues::kNormal}, .dbias = Dbias::kPlanType},
              {.bias = {BiasValues::kHiding, true, 0b0101}, .dbias = Dbias::kFloat32},
              {.bias = {BiasValues::kNormal, false, 0b0011}},
              {.mask = {MaskValues::kSquares, 0b0010}},
              {.block_mask = {BlockValues::kCrossed, 64, 64}, .nans = Nans::kHiddenBlocks},
              {.block_mask = {BlockValues::kCrossed, 48, 20}, .nans = Nans::kHiddenBlocks},
              {.causal = true, .alibi = Alibi::kPerHead},
              {.sinks = Sinks::kNormal, .dlse = true, .dsinks = true},
              {.sinks = Sinks::kExtreme, .backward = false},
              {.nans = Nans::kNeighbours},
              with_everything({})};
  for (size_t i = 0; i < cases.size(); ++i) {
    cases[i].group = i % 3 == 0 ? 1 : 2;
    cases[i].batch = i % 2 == 0 ? padded(70, 136, {70, 9}, {136, 30})
                                : ragged({70, 3, 0, 9}, {133, 20, 5, 0}, 3);
  }
  return cases;
}

// Lengths on both sides of the edges of tiles.
Cases tile_edges() {
  return {{.heads = 1, .batch = padded(1, 64, 64)},
          {.heads = 1, .batch = padded(1, 128, 256)},
          {.heads = 1, .batch = padded(1, 257, 257), .causal = true},
          {.heads = 1, .batch = ragged({63, 129, 1, 65}, {129, 63, 257, 127}, 1)},
          {.group = 2, .batch = bounded(ragged({127, 0, 65}, {130, 9, 20})), .causal = true},
          {.heads = 1, .batch = padded(255, 390, {255, 130}, {390, 1}), .window = Window{70, 3}}};
}

const Case kSmall{.group = 2, .batch = ragged({67, 0, 5}, {70, 5, 9}, 1)};

TEST_P(AttentionWide, Smoke) {
  const Cases cases{{.heads = 1, .batch = padded(1, 128, 128)}};
  check(device(), at_every_size(cases, {{64, 32}, {192, 128}, {512, 512}, {576, 512}}));
}

TEST_P(AttentionWide, SanitizeUnequalSizes) {
  check(device(), at_every_size({kSmall, with_everything(kSmall)}, kUnequal));
}

TEST_P(AttentionWide, UnequalSizesWithOptions) {
  check(device(), at_every_size(every_option(), kUnequal));
}

TEST_P(AttentionWide, UnequalSizesAtTileEdges) {
  check(device(), at_every_size(tile_edges(), kUnequal));
}

// The kernels for few queries, for many short sequences, and for long ones.
TEST_P(AttentionWide, UnequalSizesInEveryKernel) {
  const Cases cases{{.heads = 4, .group = 4, .batch = padded(2, 900, {2, 1}, {900, 70})},
                    {.heads = 4, .batch = bounded(ragged({33, 7, 50}, {20, 61, 17}))},
                    {.heads = 400, .batch = padded(1, 5, 130)},
                    {.heads = 8, .group = 8, .batch = padded(1, 130, 70)},
                    {.heads = 1, .batch = padded(1, 2100, 2100), .window = Window{9, 3}}};
  check(device(), at_every_size(cases, {{64, 16}, {16, 64}, {72, 16}, {16, 72}}));
}

TEST_P(AttentionWide, SanitizeOddSizes) {
  const Sizes odd{{37, 64}, {64, 5}, {1, 130}, {190, 126}, {257, 3}, {20, 511}, {575, 300}};
  check(device(), at_two_sizes({kSmall, kSmall, with_everything(kSmall), kSmall}, odd));
  check(device(), in_float32(at_every_size({kSmall}, odd)));
}

TEST_P(AttentionWide, Strides) {
  Cases cases;
  for (int storage = 1; storage <= static_cast<int>(Storage::kStrided); ++storage) {
    cases.push_back({.heads = 4,
                     .group = 2,
                     .batch = storage % 2 == 0 ? padded(2, 20, 70) : ragged({20, 9}, {70, 9}),
                     .storage = static_cast<Storage>(storage)});
  }
  check(device(), at_every_size(cases, {{64, 128}, {192, 128}, {320, 264}}));
}

TEST_P(AttentionWide, SanitizeMiddleSizes) {
  check(device(), at_every_size({kSmall, with_everything(kSmall)}, kMiddle));
}

TEST_P(AttentionWide, MiddleSizesWithOptions) {
  check(device(), at_every_size(every_option(), kMiddle));
}

TEST_P(AttentionWide, MiddleSizesAtTileEdges) {
  Cases cases = tile_edges();
  cases.push_back({.group = 2, .batch = padded(1, 520, 390), .causal = true});
  cases.push_back({.heads = 150, .group = 3, .batch = padded(1, 131, 131), .window = Window{5, 0}});
  cases.push_back({.heads = 1, .batch = padded(1, 260, 390), .mask = {MaskValues::kTiles}});
  check(device(), at_every_size(cases, {{192, 128}, {192, 192}, {136, 72}}));
}

TEST_P(AttentionWide, SanitizeWideHeads) {
  check(device(), at_every_size({kSmall, with_everything(kSmall)}, kWide));
}

TEST_P(AttentionWide, WideHeadsWithOptions) {
  check(device(), at_every_size(every_option(), kWide));
}

TEST_P(AttentionWide, WideHeadsAtTileEdges) { check(device(), at_every_size(tile_edges(), kWide)); }

// A tile's rows are pairs of a query and a head of its group.
TEST_P(AttentionWide, WideHeadsInGroups) {
  Cases cases;
  for (const int group : {1, 6, 16, 80, 128}) {
    const int heads = group < 80 ? 2 * group : group, queries = 2 + 64 / group;
    cases.push_back({.heads = heads, .group = group, .batch = padded(1, 65, {}, {65, 3})});
    cases.push_back({.heads = heads,
                     .group = group,
                     .batch = ragged({queries, 1}, {70, 9}),
                     .causal = true,
                     .dropout_p = 0.2,
                     .alibi = Alibi::kPerSequence,
                     .sinks = Sinks::kNormal,
                     .dsinks = true});
  }
  check(device(), at_two_sizes(cases, kWide));
}

// With few tiles the keys are split. With many, one block streams all of a long row.
TEST_P(AttentionWide, WideHeadsWithManyKeys) {
  Lengths keys(300, 2);
  keys[150] = 16500;
  const Cases split{
      {.heads = 4, .group = 4, .batch = padded(2, 2100, {2, 1}, {2100, 70}), .causal = true},
      {.batch = ragged({3, 0, 1}, {1300, 9, 0}), .dropout_p = 0.2, .sinks = Sinks::kNormal},
      {.heads = 1, .batch = padded(1, 3, 1500), .key_mask = KeyMask::kTileHoles},
      {.heads = 1, .batch = padded(1, 70, 1500), .window = Window{300, 0}, .score_shift = -120}};
  Cases cases = at_two_sizes(split, kWide);
  cases.push_back({.head_dim = 264, .value_dim = 8, .heads = 1, .batch = padded(1, 3, 16500)});
  cases.push_back({.head_dim = 8,
                   .value_dim = 264,
                   .group = 2,
                   .batch = ragged(Lengths(keys.size(), 1), keys),
                   .backward = false});
  check(device(), cases);
}

TEST_P(AttentionWide, SanitizeEmptyAndFaulty) {
  const Cases cases{{.batch = padded(0, 4, 4)},
                    {.batch = padded(2, 0, 9)},
                    {.batch = padded(2, 9, 0), .sinks = Sinks::kNormal},
                    {.batch = ragged({0, 5}, {9, 0}, 2)},
                    {.batch = padded(20, 30, {20, 21, 3}, {7, 30, -1})},
                    {.batch = from_offsets(40, 40, kBadOffsets[0], kGoodOffsets)},
                    {.batch = from_offsets(40, 40, kGoodOffsets, kBadOffsets[3])}};
  check(device(), at_every_size(cases, {{32, 64}, {192, 128}, {320, 264}}));
}

TEST_P(AttentionWide, Deterministic) {
  const Cases cases{
      {.group = 2, .batch = ragged({70, 9}, {390, 140}), .causal = true, .deterministic = true}};
  check_tuned(device(),
              at_every_size(cases, {{64, 32}, {64, 128}, {192, 128}, {160, 160}, {320, 264}}));
}

TEST_P(AttentionWide, TiedLargeScores) {
  Cases cases;
  for (const double tie : {-0x1p14, 0x1p22}) {
    cases.push_back({.batch = ragged({70, 5}, {140, 9}), .causal = tie < 0, .tie = tie});
  }
  cases.push_back({.heads = 1,
                   .batch = padded(1, 5, 700),
                   .bias = {BiasValues::kTiedRows, true},
                   .sinks = Sinks::kNormal,
                   .dbias = Dbias::kFloat32,
                   .dsinks = true,
                   .tie = -0x1p22});
  const Sizes sizes{{64, 128}, {192, 128}, {576, 512}, {64, 512}};
  check(device(), at_every_size(cases, sizes));
  check(device(), in_float32(at_two_sizes(cases, sizes)));
}

TEST_P(AttentionWide, LargeWeightsSumToOneInBothPasses) {
  const Batch batch = ragged({70, 5}, {200, 33});
  const Cases cases = at_every_size(
      {{.batch = batch, .deviation = 3000}, {.batch = batch, .causal = true, .score_shift = -1e6}},
      {{128, 64}, {192, 128}, {512, 512}, {576, 512}});
  check_cases<Case>(device(), cases, [](Device& on, const Case& c, std::string& /*title*/) {
    const Inputs inputs = make_inputs(c);
    return weight_errors(Call(on, c, inputs), c, inputs);
  });
}

TEST_P(AttentionWide, SanitizeFloat32) {
  Case ordered = with_everything(kSmall);
  ordered.deterministic = true;
  const Sizes sizes{{64, 4}, {20, 64}, {128, 36}, {12, 100}, {192, 128}, {256, 4}, {4, 256}};
  check(device(), in_float32(at_every_size({kSmall, ordered}, sizes)));
  check(device(), in_float32(at_every_size({kSmall, ordered}, kWide)));
}

// Few tiles, so that blocks split the keys of a tile of queries, and the queries of a tile of keys.
TEST_P(AttentionWide, Float32WithSplits) {
  const Cases cases{{.heads = 1, .batch = padded(1, 5, 700), .deterministic = true},
                    {.group = 2, .batch = padded(1, 400, 20)}};
  check(device(), in_float32(at_every_size(cases, {{64, 16}, {40, 128}, {192, 128}, {8, 200}})));
}

}  // namespace
}  // namespace fastattn::test::attention

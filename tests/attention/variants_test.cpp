// Every variant of the tuned kernels: type, padded head size, options and class of length.
#include "attention/check.h"

namespace fastattn::test::attention {
namespace {

using AttentionVariants = BackendTest;
FASTATTN_TEST_ON(AttentionVariants, kEveryBackend);
using AttentionTunedVariants = BackendTest;
FASTATTN_TEST_ON(AttentionTunedVariants, kTunedBackends);

// Plain, dropout, extras, and extras with dropout, for each type and head size.
Cases variants(const Case& base, std::initializer_list<int> head_dims) {
  Cases cases;
  for (const fastattn_dtype dtype : kShortTypes) {
    for (const int head_dim : head_dims) {
      for (int options = 0; options < 4; ++options) {
        Case c = base;
        c.dtype = dtype;
        c.head_dim = head_dim;
        if (options % 2 == 1) c.dropout_p = 0.25;
        if (options >= 2) {
          c.softcap = options == 2 ? 8 : 0;
          c.key_mask = KeyMask::kHoles;
          c.bias = {BiasValues::kNormal, dtype == kBfloat, 0b0011};
        }
        cases.push_back(c);
      }
    }
  }
  return cases;
}

TEST_P(AttentionVariants, SanitizeShort) {
  check(device(),
        variants({.group = 2, .batch = bounded(ragged({33, 0, 7, 50}, {20, 5, 61, 17}, 1))},
                 {40, 128, 200}));
}

TEST_P(AttentionVariants, SanitizeMedium) {
  check(device(), variants({.heads = 1, .batch = ragged({131, 70}, {67, 197}), .causal = true},
                           {64, 88, 256}));
}

// The window keeps the oracle and the sanitizers quick.
TEST_P(AttentionVariants, SanitizeLong) {
  check(device(), variants({.heads = 1, .batch = padded(1, 601, 643), .window = Window{20, 3}},
                           {24, 72, 136}));
}

TEST_P(AttentionVariants, SanitizeGeneralLayouts) {
  Cases cases;
  for (const int head_dim : {5, 50, 100, 250}) {
    cases.push_back({.head_dim = head_dim, .batch = padded(35, 35, {35, 3}, {9, 35})});
    cases.push_back({.head_dim = head_dim,
                     .group = 2,
                     .batch = ragged({35, 3}, {9, 35}),
                     .softcap = 8,
                     .dropout_p = 0.25,
                     .key_mask = KeyMask::kHoles,
                     .bias = {BiasValues::kNormal},
                     .storage = Storage::kStrided});
  }
  check(device(), in_every_type(cases));
}

// A bias of the plan's type in aligned rows, and nothing else.
TEST_P(AttentionTunedVariants, SanitizeBiasAlone) {
  const Bias hiding{BiasValues::kHiding, false, 0b0001};
  check(device(),
        in_alternate_types(Cases{{.heads = 1, .batch = padded(1, 401, 264), .bias = hiding},
                                 {.head_dim = 24,
                                  .group = 2,
                                  .batch = padded(264, 264, {264, 131}, {203, 264}),
                                  .causal = true,
                                  .scale = -0.3,
                                  .bias = {BiasValues::kNormal, false, 0b0100}}}));
}

// Short sequences have an instance for each way to read a lone bias.
TEST_P(AttentionTunedVariants, SanitizeBiasAloneOnShortSequences) {
  Cases cases;
  for (const Batch& batch : {padded(3, 49, 49), padded(64, 56, {64, 0, 23}, {56, 9, 1}),
                             padded(2, 144, 144), ragged({70, 9}, {33, 50})}) {
    for (const int broadcast : {0b0000, 0b0001}) {
      for (const bool float32 : {false, true}) {
        cases.push_back({.head_dim = 32,
                         .batch = batch,
                         .causal = cases.size() % 5 == 4,
                         .bias = {BiasValues::kHiding, float32, broadcast},
                         .dbias = static_cast<Dbias>(cases.size() % 3),
                         .deterministic = cases.size() % 7 == 6});
      }
    }
  }
  check(device(), in_alternate_types(cases));
}

// Hopper copies each of these biases into aligned rows.
TEST_P(AttentionTunedVariants, SanitizeBiasWithOddRows) {
  const Bias shared{BiasValues::kHiding, false, 0b0001};
  Bias transposed = shared, misaligned = shared, expanded = shared, roomy = shared;
  transposed.transposed = misaligned.misaligned = expanded.zero_strides = true;
  roomy.queries = 99, roomy.keys = 141;
  check(device(),
        in_alternate_types(Cases{
            {.batch = padded(2, 197, 197), .bias = shared, .dbias = Dbias::kPlanType},
            {.batch = padded(2, 70, 131), .bias = {BiasValues::kNormal}},
            {.head_dim = 128, .batch = padded(2, 70, 131), .bias = shared},
            {.head_dim = 256, .batch = padded(1, 65, 72), .causal = true, .bias = transposed},
            {.group = 2, .batch = padded(2, 66, 72), .dropout_p = 0.2, .bias = misaligned},
            {.batch = padded(2, 65, 67), .bias = expanded, .dbias = Dbias::kFloat32},
            {.batch = ragged({70, 9}, {33, 130}), .bias = roomy, .dbias = Dbias::kFloat32},
            {.batch = padded(1, 130, 131), .bias = shared, .block_mask = {BlockValues::kMany}}}));
}

// With three sequences and heads to each multiprocessor, backward gives a block a whole sequence,
// and forward's blocks go from one tile of queries into the next.
TEST_P(AttentionTunedVariants, WholeSequences) {
  Lengths queries, keys;
  Random random(3);
  for (int i = 0; i < 104; ++i) {
    const bool is_long = i % 8 == 0;
    queries.push_back(is_long ? random.between(129, 250) : random.pick({0, 1, 17, 65, 70}));
    keys.push_back(is_long ? random.pick({128, 129, 257, 400}) : random.pick({0, 3, 64, 130}));
  }
  const Batch batch = bounded(ragged(queries, keys));
  check(
      device(),
      in_alternate_types(Cases{
          {.head_dim = 8, .heads = 4, .batch = batch, .deterministic = true},
          {.head_dim = 8, .heads = 8, .group = 2, .batch = batch, .causal = true, .dropout_p = 0.2},
          {.head_dim = 72, .heads = 4, .batch = batch, .causal = true},
          {.head_dim = 72,
           .heads = 4,
           .batch = batch,
           .causal = true,
           .from_start = true,
           .key_mask = KeyMask::kHoles},
          {.head_dim = 8,
           .heads = 400,
           .batch = padded(1, 70, 136),
           .bias = {BiasValues::kNormal, false, 0b0011}}}));
}

// Where backward's block takes a whole sequence, it finds the statistics of each tile of queries
// once, and reads them back for the other tiles of keys.
TEST_P(AttentionTunedVariants, WholeSequencesOfSeveralTiles) {
  Lengths queries, keys;
  Random random(7);
  for (int i = 0; i < 100; ++i) {
    queries.push_back(i % 10 == 0 ? random.between(257, 512) : random.pick({0, 30, 128, 129}));
    keys.push_back(i % 5 == 0 ? random.between(257, 512) : random.pick({0, 20, 129}));
  }
  const Case base{.head_dim = 8, .heads = 4, .batch = bounded(ragged(queries, keys))};
  Cases cases(5, base);
  cases[1].causal = true;
  cases[2].causal = cases[2].from_start = true;
  cases[3].dlse = true;
  cases[4].deviation = 20;
  check(device(), in_alternate_types(cases));
}

// Each of forward's chains takes a dozen tiles, some with one step, half of their rows or no keys.
TEST_P(AttentionTunedVariants, ChainedTiles) {
  Cases cases;
  for (const int longest : {70, 200}) {
    Lengths queries, keys;
    Random random(longest);
    for (int i = 0; i < 500; ++i) {
      queries.push_back(random.pick({0, 1, 17, 65, longest, longest}));
      keys.push_back(random.pick({0, 1, 33, 64, 65, longest}));
    }
    const Batch batch = bounded(ragged(queries, keys));
    const int heads = longest < 128 ? 8 : 6;
    cases.push_back({.head_dim = 8, .heads = heads, .batch = batch, .causal = true});
    cases.push_back({.head_dim = 8, .heads = heads, .batch = batch, .window = Window{20, 70}});
    cases.push_back({.head_dim = 8, .heads = heads, .group = 2, .batch = batch, .dropout_p = 0.2});
  }
  check(device(), in_alternate_types(cases));
}

// With sinks, the same lengths take forward's other kernels for short sequences.
TEST_P(AttentionTunedVariants, UnchainedTiles) {
  Cases cases;
  for (const int length : {50, 200}) {
    for (const double dropout_p : {0.0, 0.2}) {
      cases.push_back({.head_dim = 8,
                       .heads = 150,
                       .batch = ragged({length, 20, length}, {length, length, 9}),
                       .dropout_p = dropout_p});
      cases.back().sinks = Sinks::kNormal;
    }
  }
  check(device(), in_alternate_types(cases));
}

TEST_P(AttentionTunedVariants, SanitizeChainedTiles) {
  check(device(),
        {{.head_dim = 8, .heads = 200, .batch = ragged({130, 3}, {70, 130}), .causal = true}});
}

// Under a causal mask, blocks take a costly tile and a cheap one in turn where that comes out even.
TEST_P(AttentionTunedVariants, PairedTiles) {
  check(device(), {{.head_dim = 72, .heads = 25, .batch = padded(5, 131, 131), .causal = true},
                   {.head_dim = 8, .heads = 127, .batch = padded(1, 390, 390), .causal = true}});
}

TEST_P(AttentionTunedVariants, SanitizeWholeSequences) {
  check(device(), {{.head_dim = 8, .heads = 400, .batch = padded(1, 66, 130)},
                   {.head_dim = 72, .heads = 400, .batch = padded(1, 20, 130), .causal = true}});
}

// Short ones need no pass before the backward kernel, unless a gradient of lse comes with them.
TEST_P(AttentionTunedVariants, SanitizeShortWholeSequences) {
  Lengths queries, keys;
  Random random(5);
  for (int i = 0; i < 100; ++i) {
    queries.push_back(i % 9 == 0 ? random.between(65, 120) : random.pick({0, 1, 17, 40}));
    keys.push_back(i % 6 == 0 ? random.pick({65, 128, 150}) : random.pick({0, 3, 33, 64}));
  }
  const Batch batch = bounded(ragged(queries, keys, 2));
  check(device(),
        in_alternate_types(Cases{
            {.head_dim = 8, .heads = 8, .batch = batch, .dropout_p = 0.2},
            {.head_dim = 8, .heads = 16, .group = 2, .batch = batch, .causal = true},
            {.head_dim = 8, .heads = 8, .batch = batch, .softcap = 5, .storage = Storage::kMixed},
            {.head_dim = 8, .heads = 8, .batch = batch, .dlse = true},
            {.batch = padded(50, 60, {50, 7, 0, 9}, {0, 60, 5, 3}), .sinks = Sinks::kNormal}}));
}

// A mean length that is short, with one sequence of several tiles.
TEST_P(AttentionTunedVariants, ShortWithOutlier) {
  check(device(), variants({.heads = 1,
                            .batch = ragged({3, 200, 9, 1, 0, 30, 64}, {9, 193, 1, 20, 4, 0, 64})},
                           {64, 128, 256}));
}

TEST_P(AttentionTunedVariants, Medium) {
  check(device(),
        variants({.group = 2, .batch = padded(260, 300, {260, 129}, {300, 192})}, {64, 128, 256}));
}

TEST_P(AttentionTunedVariants, Long) {
  check(device(), variants({.heads = 1, .batch = padded(1, 530, 650)}, {64, 128, 256}));
}

TEST_P(AttentionTunedVariants, LongCausal) {
  check(device(),
        variants({.group = 2, .batch = ragged({577, 520}, {641, 450}), .causal = true}, {32, 80}));
}

// Enough long items that each block of a persistent kernel takes several.
TEST_P(AttentionTunedVariants, ManyLongItems) {
  const Batch batch = ragged({700, 0, 1100, 40, 900, 1300}, {900, 600, 1100, 0, 300, 1300});
  check(device(),
        {
            {.head_dim = 8,
             .heads = 24,
             .group = 3,
             .batch = batch,
             .window = Window{6, 2},
             .pooled = true},
            {.dtype = kBfloat,
             .head_dim = 72,
             .heads = 8,
             .batch = batch,
             .window = Window{5, 0},
             .key_mask = KeyMask::kEveryOther,
             .pooled = true},
            {.head_dim = 16, .heads = 1, .batch = padded(1, 1500, 1500), .deviation = 1.5},
        });
}

}  // namespace
}  // namespace fastattn::test::attention

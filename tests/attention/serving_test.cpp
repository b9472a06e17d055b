// Paged attention as servers use it: latent and FP8 caches, drafts, and keys chosen per query.
#include "attention/paged_call.h"
#include "support/arguments.h"

namespace fastattn::test::attention {
namespace {

using AttentionServing = BackendTest;
FASTATTN_TEST_ON(AttentionServing, kEveryBackend);
using AttentionServingRefusals = BackendTest;
FASTATTN_TEST_ON(AttentionServingRefusals, kEachDevice);

using Args = fastattn_attention_paged_args;

constexpr std::array kPageSizes{1, 3, 16, 64};

const Batch kDecoding = uniform(1, {200, 0, 17, 64});
const Batch kMixed = ragged({1, 70, 3, 0, 17}, {150, 131, 2, 9, 65}, 1);
const Batch kPrefill = with_lengths({130, 20}, {130, 90});

PagedCase latent(int group, const Batch& batch, int page_size = 16) {
  return {.plain = {.head_dim = 576,
                    .value_dim = 512,
                    .heads = group,
                    .group = group,
                    .batch = batch,
                    .causal = true},
          .page_size = page_size,
          .latent = true};
}

// Each case with each batch, and the page sizes by turns.
PagedCases with_batches(const PagedCases& cases, const std::vector<Batch>& batches) {
  PagedCases result;
  for (size_t i = 0; i < cases.size(); ++i) {
    for (size_t turn = 0; turn < batches.size(); ++turn) {
      PagedCase& c = result.emplace_back(cases[i]);
      c.plain.batch = batches[turn];
      c.page_size = kPageSizes.at((i + turn) % kPageSizes.size());
    }
  }
  return result;
}

PagedCases with_options(const PagedCase& base) {
  PagedCases cases(6, base);
  cases[0].plain.window = Window{40, 0};
  cases[1].plain.softcap = 2;
  cases[2].plain.alibi = Alibi::kPerSequence;
  cases[3].plain.sinks = Sinks::kNormal;
  cases[4].plain.scale = -0.05;
  cases[4].plain.backward = false;
  cases[5].plain.from_start = true;
  return cases;
}

PagedCases with_strides(const PagedCase& base) {
  PagedCases cases;
  for (const Storage storage : {Storage::kPacked, Storage::kHeadMajor, Storage::kGaps,
                                Storage::kMixed, Storage::kMisaligned, Storage::kStrided}) {
    Case& c = cases.emplace_back(base).plain;
    c.storage = storage;
    c.strided_tables = true;
  }
  return cases;
}

PagedCases in_float32(PagedCases cases) {
  for (PagedCase& c : cases) c.plain.dtype = kFloat;
  return cases;
}

// One of each kind, without a batch.
PagedCases every_kind() {
  return {{{.head_dim = 128, .value_dim = 64, .group = 2, .causal = true}},
          latent(2, {}),
          {{.head_dim = 264, .value_dim = 320, .heads = 1}},
          {.plain = {.group = 2, .causal = true}, .float8 = Float8::kOneScale},
          {.plain = {.group = 2}, .drafts = Drafts::kTrees},
          {.plain = {.group = 2, .causal = true}, .batch_invariant = true}};
}

TEST_P(AttentionServing, SanitizeEveryKind) {
  PagedCases cases = in_short_types(with_batches(every_kind(), {kDecoding, kMixed}));
  for (size_t i = 0; i < cases.size(); ++i) cases[i].workspace = i % 4 == 1 || i % 4 == 2;
  check_paged(device(), cases);
}

TEST_P(AttentionServing, SanitizeEveryKindInFloat32) {
  check_paged(device(), in_float32(with_batches(every_kind(), {kDecoding, kMixed})));
}

TEST_P(AttentionServing, SanitizeBadPagesAndLengths) {
  const Lengths keys{150, 131, 70};
  PagedCases cases = with_batches(every_kind(), {uniform(1, keys), ragged({1, 70, 3}, keys)});
  for (PagedCase c : PagedCases(cases)) {
    c.damage = {{0, {}, -1}, {1, 70, INT32_MAX}};
    cases.push_back(c);
  }
  for (PagedCase& c : cases) {
    if (c.damage.empty()) c.damage = {{1, 130, -1}, {2, 0, INT32_MAX}};
  }
  cases.push_back({.plain = {.batch = uniform(1, keys)},
                   .page_size = 1,
                   .damage = {{1, 64, -1}},
                   .chosen_from = 200});
  check_paged(device(), in_short_types(cases));
}

TEST_P(AttentionServing, PageSizes) {
  PagedCases cases;
  for (const int page_size : kPageSizes) {
    for (const Batch& batch : {kDecoding, kMixed, kPrefill}) {
      for (const auto& [head_dim, value_dim] :
           {std::pair{64, 64}, {128, 128}, {192, 128}, {256, 256}, {40, 128}}) {
        cases.push_back({{.head_dim = head_dim,
                          .value_dim = value_dim,
                          .group = 2,
                          .batch = batch,
                          .causal = page_size != 3},
                         page_size});
      }
      cases.push_back(latent(1, batch, page_size));
    }
  }
  check_paged(device(), in_short_types(cases));
}

TEST_P(AttentionServing, LatentDecoding) {
  PagedCases cases;
  for (const fastattn_dtype dtype : kComputeTypes)
    cases.emplace_back(latent(128, uniform(1, {1, 63, 64, 65, 0}), 64)).plain.dtype = dtype;
  check_paged(device(), cases);
}

// So many sequences that no keys are split, and one block goes round its ring of tiles. Their pages
// make one copy of a tile, or two, eight or 64.
TEST_P(AttentionServing, SanitizeLatentRingOfTiles) {
  Lengths keys{128, 129, 192, 193, 257, 450};
  keys.resize(132);
  PagedCases cases;
  for (const int page_size : {128, 32, 24, 5}) {
    cases.push_back(latent(2, ragged(Lengths(keys.size(), 1), keys), page_size));
    cases.push_back(latent(3, uniform(23, {400, 35}), page_size));
    cases.back().plain.window = Window{201, 0};
  }
  cases[0].plain.head_dim = 504, cases[0].plain.value_dim = 504;
  check_paged(device(), in_short_types(cases));
}

// With few blocks no kernel looks at the lengths first.
TEST_P(AttentionServing, FirstBadLengthIsReported) {
  const Lengths keys{40, 256, 9, 70};
  for (PagedCase c : {latent(2, uniform(1, keys), 256),
                      PagedCase{{.heads = 8, .group = 8, .batch = uniform(3, keys)}, 256}}) {
    c.plain.dtype = kHalf;
    c.damage = {{1, {}, 257}, {2, {}, -1}, {3, 0, -1}};
    const PagedCall call(device(), c);
    EXPECT_TRUE(fails(finished(stream(), call.run()), FASTATTN_ERROR_BAD_DATA,
                      "lengths_k[1] is 257, outside 0 to 256"))
        << c.describe();
    EXPECT_EQ(call.errors(c), "") << c.describe();
  }
}

// A tile's rows are pairs of a query and a head of its group.
TEST_P(AttentionServing, WideHeadsInGroups) {
  PagedCases cases;
  for (const int group : {1, 6, 16, 80, 128}) {
    for (const Batch& batch : {uniform(1, {130, 3}), ragged({2 + 64 / group, 1}, {70, 9})}) {
      PagedCase& c = cases.emplace_back(latent(group, batch, kPageSizes.at(cases.size() % 4)));
      if (group < 80) c.plain.heads *= 2;
      if (batch.ragged) c.plain.sinks = Sinks::kNormal, c.plain.alibi = Alibi::kPerHead;
    }
  }
  check_paged(device(), in_short_types(cases));
}

TEST_P(AttentionServing, HeadSizesWithAndWithoutALatentCache) {
  PagedCases cases;
  for (const auto& [head_dim, value_dim] :
       {std::pair{512, 512}, {576, 512}, {320, 264}, {264, 64}, {64, 512}, {192, 128}, {64, 32}}) {
    const Case plain{.head_dim = head_dim, .value_dim = value_dim, .group = 2, .causal = true};
    cases.push_back({plain});
    if (value_dim <= head_dim) cases.push_back({.plain = plain, .latent = true});
  }
  cases.push_back({.plain = {.head_dim = 301, .value_dim = 259, .group = 2}, .latent = true});
  check_paged(device(), in_short_types(with_batches(cases, {kDecoding, kMixed})));
}

TEST_P(AttentionServing, LatentOptionsAndStrides) {
  PagedCase base = latent(2, {});
  const std::vector<Batch> batches{uniform(2, {210, 0, 1}), ragged({1, 40}, {130, 70})};
  check_paged(device(), in_short_types(with_batches(with_options(base), batches)));
  base.plain.heads = 4;
  check_paged(device(), in_short_types(with_batches(with_strides(base), {batches[1]})));
}

// With few tiles the keys are split. With many, one block streams all of a long row.
TEST_P(AttentionServing, WideHeadsWithManyKeys) {
  Lengths keys(300, 2);
  keys[150] = 16500;
  PagedCases cases{
      latent(16, uniform(1, {4100, 70}), 64),
      latent(4, bounded(ragged({2, 0, 1}, {1500, 9, 700})), 1),
      {{.head_dim = 512, .heads = 1, .batch = uniform(1, {2000}), .score_shift = -120}},
      latent(2, ragged(Lengths(keys.size(), 1), keys), 3)};
  cases[0].workspace = true;
  cases[1].plain.sinks = Sinks::kExtreme;
  cases[3].plain.head_dim = 264;
  cases[3].plain.value_dim = 8;
  check_paged(device(), in_short_types(cases));
}

TEST_P(AttentionServing, KeysChosenPerQuery) {
  const auto chosen = [](PagedCase c, int queries, int most) {
    Random random(queries);
    Lengths keys;
    for (int i = 0; i < queries; ++i) keys.push_back(i % 3 == 0 ? most : draw_length(random, most));
    c.plain.batch = uniform(1, keys);
    c.page_size = 1;
    c.chosen_from = 500;
    return c;
  };
  PagedCases cases{chosen({{.head_dim = 32, .heads = 4, .group = 4}}, 2100, 20),
                   chosen({{.head_dim = 128, .heads = 16, .group = 8}}, 40, 200),
                   chosen(latent(16, {}), 140, 20), chosen(latent(64, {}), 5, 200),
                   chosen(latent(16, {}), 9, 130)};
  cases.back().float8 = Float8::kOneScale;
  check_paged(device(), in_short_types(cases));
}

TEST_P(AttentionServing, Float8HeadSizes) {
  PagedCases cases;
  for (const auto& [head_dim, value_dim] : {std::pair{16, 16},
                                            {64, 64},
                                            {80, 80},
                                            {128, 128},
                                            {192, 128},
                                            {256, 256},
                                            {48, 128},
                                            {72, 72},
                                            {37, 40}}) {
    cases.push_back({.plain = {.head_dim = head_dim,
                               .value_dim = value_dim,
                               .heads = 4,
                               .group = head_dim == 128 ? 2 : 1,
                               .causal = true},
                     .float8 = static_cast<Float8>(3 - cases.size() % 3)});
  }
  cases.emplace_back(latent(2, {})).float8 = Float8::kScalePerHead;
  cases.back().plain.heads = 4;
  cases.emplace_back(latent(2, {})).float8 = Float8::kUnscaled;
  cases.push_back({.plain = {.head_dim = 272, .value_dim = 512}, .float8 = Float8::kScalePerHead});
  check_paged(device(), in_short_types(with_batches(cases, {kDecoding, kMixed})));
}

TEST_P(AttentionServing, Float8OptionsAndStrides) {
  const PagedCase base{.plain = {.heads = 8, .group = 2, .causal = true},
                       .float8 = Float8::kScalePerHead};
  const std::vector<Batch> batches{uniform(2, {210, 0, 1}), ragged({1, 40}, {130, 70})};
  check_paged(device(), in_short_types(with_batches(with_options(base), batches)));
  check_paged(device(), in_short_types(with_batches(with_strides(base), batches)));
  check_paged(device(), in_float32(with_batches(with_options(base), {batches[1]})));
}

TEST_P(AttentionServing, Float8GroupsAndManyKeys) {
  PagedCases cases;
  for (const int group : {1, 4, 8, 32}) {
    for (const Batch& batch : {uniform(1, {3001, 70}), uniform(std::min(64 / group, 16), {300})}) {
      cases.push_back(
          {.plain = {.head_dim = 128, .heads = 2 * group, .group = group, .batch = batch},
           .float8 = Float8::kScalePerHead});
    }
  }
  check_paged(device(), in_short_types(cases));
}

// Without masks, the formula says exactly which results the NaN reaches.
TEST_P(AttentionServing, Float8NanThatIsSeenPropagates) {
  PagedCases cases;
  for (const fastattn_dtype dtype : kComputeTypes) {
    for (const Nans nans : {Nans::kInK, Nans::kInV})
      cases.push_back({.plain = {.dtype = dtype, .nans = nans}, .float8 = Float8::kScalePerHead});
    PagedCase& wide = cases.emplace_back(latent(2, {}));
    wide.plain.dtype = dtype;
    wide.plain.causal = false;
    wide.plain.nans = Nans::kInK;
    wide.float8 = Float8::kOneScale;
  }
  check_paged(device(), with_batches(cases, {kDecoding, ragged({20, 1}, {130, 9})}));
}

// Such queries are far outside the range of fp16, which holds the keys exactly.
TEST_P(AttentionServing, Float8WithQueriesOfAnyMagnitude) {
  PagedCases cases;
  for (const int exponent : {-60, 1, 60}) {
    for (PagedCase c : {PagedCase{{.head_dim = 128, .heads = 8, .group = 4}}, latent(4, {})}) {
      c.plain.dtype = kBfloat;
      c.float8 = Float8::kScalePerHead;
      c.query_exponent = exponent;
      cases.push_back(c);
    }
  }
  check_paged(device(), with_batches(cases, {kDecoding, ragged({20, 3}, {130, 9})}));
}

TEST_P(AttentionServing, Drafts) {
  PagedCases cases;
  for (const int group : {1, 4, 8}) {
    for (const Batch& batch :
         {uniform(1, {70, 1}), uniform(7, {7, 130, 67}), uniform(16, {200, 16, 70}),
          uniform(40, {150, 40}), ragged({1, 40, 17, 0, 16, 9, 8}, {9, 140, 70, 5, 65, 3, 260}),
          with_lengths({2, 12, 5}, {1, 300, 64})}) {
      for (const bool causal : {false, true}) {
        cases.push_back({.plain = {.head_dim = group == 4 ? 128 : 64,
                                   .heads = group == 8 ? 8 : 2 * group,
                                   .group = group,
                                   .batch = batch,
                                   .causal = causal},
                         .page_size = kPageSizes.at(cases.size() / 3 % 4),
                         .drafts = static_cast<Drafts>(1 + cases.size() % 3)});
      }
    }
  }
  check_paged(device(), in_short_types(cases));
}

TEST_P(AttentionServing, DraftsWithOtherOptions) {
  PagedCases cases = with_options({.plain = {.group = 2}, .drafts = Drafts::kScattered});
  cases.push_back({.plain = {.head_dim = 256, .strided_tables = true},
                   .drafts = Drafts::kTrees,
                   .draft_extent = 50});
  cases.push_back({.float8 = Float8::kScalePerHead, .drafts = Drafts::kScattered});
  cases.push_back({.drafts = Drafts::kTrees, .batch_invariant = true});
  cases.emplace_back(latent(6, {})).drafts = Drafts::kTrees;
  cases = with_batches(cases, {uniform(5, {130, 66}), ragged({1, 40, 9}, {30, 150, 9})});
  cases.push_back(
      {.plain = {.heads = 4, .group = 4, .batch = uniform(16, {3001})}, .drafts = Drafts::kTrees});
  cases.push_back(
      {.plain = {.heads = 1, .batch = uniform(200, {300})}, .drafts = Drafts::kScattered});
  check_paged(device(), in_short_types(cases));
}

TEST_P(AttentionServing, SanitizeMoreQueriesThanTheMaskCovers) {
  const Lengths keys{70, 130, 33};
  PagedCases cases;
  for (const int most : {4, 20}) {
    const Lengths queries{most, most + 1, 1};
    for (const Batch& batch : {ragged(queries, keys), with_lengths(queries, keys)})
      cases.push_back({.plain = {.batch = batch}, .drafts = Drafts::kTrees, .draft_extent = most});
  }
  check_paged(device(), in_short_types(cases));
  const PagedCall call(device(), cases[0]);
  EXPECT_TRUE(fails(finished(stream(), call.run()), FASTATTN_ERROR_BAD_DATA,
                    "the queries that mask covers"));
}

TEST_P(AttentionServingRefusals, BadArguments) {
  const PagedCall call(
      device(),
      {.plain = {.head_dim = 32, .value_dim = 16, .heads = 3, .batch = uniform(4, {40, 9})},
       .float8 = Float8::kScalePerHead,
       .drafts = Drafts::kTrees});
  expect_refusals(
      fastattn_attention_paged, call.plan, stream(), call.args,
      {
          {"v_cache has head size 32, but the plan's head_dim_v is 16",
           [](Args& a) { a.v_cache = a.k_cache; }},
          {"v_cache has extent 8 on axis 1", [](Args& a) { a.v_cache.shape[1] = 8; }},
          {"out has head size 8", [](Args& a) { a.out.shape[3] = 8; }},
          {"q has type float8_e4m3", [](Args& a) { a.q.dtype = kFloat8; }},
          {"v_cache has type float16", [](Args& a) { a.v_cache.dtype = kHalf; }},
          {"v_cache has type float8_e4m3", [](Args& a) { a.k_cache.dtype = kHalf; }},
          {"k_cache has type uint8", [](Args& a) { a.k_cache.dtype = FASTATTN_DTYPE_UINT8; }},
          {"k_scale is given, but its cache is not float8_e4m3",
           [](Args& a) { a.k_cache.dtype = a.v_cache.dtype = kHalf; }},
          {"k_scale has type float16", [](Args& a) { a.k_scale.dtype = kHalf; }},
          {"v_scale has shape [2]", [](Args& a) { a.v_scale.shape[0] = 2; }},
          {"mask has type int32", [](Args& a) { a.mask.dtype = FASTATTN_DTYPE_INT32; }},
          {"mask has rank 2", [](Args& a) { a.mask.rank = 2; }},
          {"mask has shape [2, 4, 3]", [](Args& a) { a.mask.shape[2] = 3; }},
          {"mask covers 3 queries, but q has 4",
           [](Args& a) { a.mask.shape[1] = a.mask.shape[2] = 3; }},
          {"batch_invariant is 2", [](Args& a) { a.batch_invariant = 2; }},
          {"reserved is 1", [](Args& a) { a.reserved = 1; }},
      });
  EXPECT_EQ(call.stray_writes(), "");
}

}  // namespace
}  // namespace fastattn::test::attention

// Attention over a paged cache: results, faults and refusals.
#include "attention/paged_call.h"
#include "support/arguments.h"

namespace fastattn::test::attention {
namespace {

using AttentionPaged = BackendTest;
FASTATTN_TEST_ON(AttentionPaged, kEveryBackend);
using AttentionPagedRefusals = BackendTest;
FASTATTN_TEST_ON(AttentionPagedRefusals, kEachDevice);

using Args = fastattn_attention_paged_args;

const Lengths kEdges{0, 1, 15, 16, 17, 63, 64, 65, 127, 128, 129};

// Three sequences, in each form that leads to other launches on a GPU.
std::vector<Batch> every_form(const Lengths& keys) {
  return {uniform(1, keys),
          bounded(ragged({2, 1, 4}, keys, 1)),
          with_lengths({3, 1, 2}, keys),
          uniform(18, keys),
          ragged({1, 70, 2}, keys),
          with_lengths({20, 2, 17}, keys)};
}

TEST_P(AttentionPaged, PageSizes) {
  const Lengths few{1, 2, 1, 16, 0, 1, 3, 1, 16, 2, 1},
      mixed{2, 0, 17, 1, 17, 16, 64, 1, 30, 1, 40};
  PagedCases cases;
  for (const int page_size : {1, 3, 8, 16, 48, 256}) {
    for (const Batch& batch :
         {uniform(1, kEdges), with_lengths(few, kEdges), ragged(mixed, kEdges)}) {
      cases.push_back({{.group = 2, .batch = batch, .causal = page_size % 3 == 0}, page_size});
    }
  }
  check_paged(device(), in_short_types(cases));
}

TEST_P(AttentionPaged, SanitizeHeadSizes) {
  PagedCases cases;
  for (const int head_dim : {40, 64, 128, 256}) {
    for (const fastattn_dtype dtype : kShortTypes) {
      // The cap selects the chunks' full variant.
      cases.push_back({{.dtype = dtype,
                        .head_dim = head_dim,
                        .group = 2,
                        .batch = ragged({1, 20, 3}, {150, 131, 2}),
                        .causal = true,
                        .softcap = dtype == kHalf ? 0.0 : 20.0},
                       dtype == kHalf ? 16 : 24});
    }
    cases.push_back({{.head_dim = head_dim, .batch = uniform(1, {200, 0, 17})}, 3});
  }
  cases.back().workspace = cases.front().workspace = true;
  cases.push_back({{.head_dim = 37, .batch = ragged({1, 20, 3}, {70, 65, 2})}, 3});
  cases.push_back({{.dtype = kFloat, .batch = with_lengths({1, 20}, {70, 65}), .causal = true}});
  check_paged(device(), cases);
}

// The decoding kernel takes up to 64 / group queries, and the chunks' kernel begins one above.
TEST_P(AttentionPaged, Groups) {
  PagedCases cases;
  for (const int group : {1, 3, 4, 8, 32, 80}) {
    const int most = std::clamp(64 / group, 1, 16), heads = group * (group < 80 ? 2 : 1);
    const Lengths keys{130, 40, 17};
    for (const Batch& batch : {uniform(1, keys), uniform(most, keys), uniform(most + 1, {70}),
                               ragged({most, most + 1, 1}, keys)}) {
      cases.push_back({{.head_dim = group == 4 ? 128 : 32,
                        .heads = heads,
                        .group = group,
                        .batch = batch,
                        .causal = true,
                        .alibi = batch.ragged ? Alibi::kPerSequence : Alibi::kNone,
                        .sinks = batch.ragged ? Sinks::kNormal : Sinks::kNone}});
    }
  }
  check_paged(device(), in_short_types(cases));
}

TEST_P(AttentionPaged, ChunksAmongSingleTokens) {
  const Lengths queries{1, 300, 0, 2, 17, 16, 200, 1}, keys{260, 300, 40, 1, 129, 200, 450, 0};
  PagedCases cases{
      {{.head_dim = 128, .group = 2, .batch = ragged(queries, keys, 3), .causal = true}},
      {{.batch = bounded(ragged(queries, keys)), .causal = true}, 48},
      {{.group = 2, .batch = with_lengths(queries, keys), .window = Window{100, 0}}, 8},
      {{.heads = 1, .batch = ragged(queries, keys), .backward = false}, 256},
      {{.head_dim = 256, .heads = 1, .batch = ragged({1, 200}, {300, 260}), .causal = true}},
      {{.heads = 1, .batch = uniform(200, {200, 333, 70}), .causal = true}, 3}};
  cases[0].workspace = cases[2].workspace = true;
  check_paged(device(), in_short_types(cases));
}

// A long sequence is split over many warps, and short ones lie several to a warp.
TEST_P(AttentionPaged, LongSequences) {
  PagedCases cases{
      {{.head_dim = 128, .heads = 4, .group = 4, .batch = uniform(1, {5003})}},
      {{.heads = 6,
        .group = 3,
        .batch = bounded(ragged({1, 7, 0, 2}, {3, 4999, 50, 700})),
        .causal = true,
        .sinks = Sinks::kNormal},
       48},
      {{.head_dim = 256, .group = 2, .batch = uniform(2, {1100}), .backward = false}, 1},
      {{.heads = 1, .batch = ragged({20, 1}, {5000, 3000}), .window = Window{2500, 0}}, 256},
      {{.heads = 8, .group = 8, .batch = uniform(1, {2000}), .sinks = Sinks::kExtreme}},
      {{.heads = 1, .batch = uniform(1, {2000}), .score_shift = -120}}};
  cases[0].workspace = cases[1].workspace = true;
  check_paged(device(), in_short_types(cases));
}

// A long run ends in steps without keys, and at some of these lengths a warp has only those.
TEST_P(AttentionPaged, SanitizePartsWithoutKeys) {
  PagedCases cases;
  for (const int keys : {128, 256, 384, 400, 416, 432})
    cases.push_back({{.head_dim = 16, .batch = uniform(1, {keys, 3, keys})}});
  check_paged(device(), in_short_types(cases));
}

TEST_P(AttentionPaged, ManySequences) {
  PagedCases cases;
  for (const int size : {70, 300}) {
    Random random(size);
    Lengths few, mixed, keys;
    for (int b = 0; b < size; ++b) {
      few.push_back(random.between(0, 2));
      mixed.push_back(b % 23 == 22 ? 17 : few.back());
      keys.push_back(draw_length(random, size < 100 ? 140 : 40));
    }
    for (const Batch& batch : {uniform(1, keys), bounded(ragged(few, keys)), ragged(mixed, keys)}) {
      cases.push_back({{.head_dim = 16, .heads = 4, .group = 2, .batch = batch, .causal = true}});
    }
  }
  // So many key heads that few warps are left for each.
  cases.push_back({{.head_dim = 8, .heads = 300, .batch = uniform(1, {100, 3, 0, 70, 20, 90})}});
  check_paged(device(), in_short_types(cases));
}

TEST_P(AttentionPaged, Options) {
  const Cases options{{.causal = true},
                      {.causal = true, .from_start = true},
                      {.window = Window{40, 0}},
                      {.window = Window{0, 0}},
                      {.from_start = true, .window = Window{5, 20}},
                      {.scale = -0.1, .backward = false},
                      {.softcap = 2},
                      {.causal = true, .alibi = Alibi::kPerSequence},
                      {.from_start = true, .alibi = Alibi::kPerHead},
                      {.causal = true, .sinks = Sinks::kNormal},
                      {.heads = 4, .sinks = Sinks::kExtreme, .backward = false}};
  PagedCases cases;
  for (Case c : options) {
    for (const Batch& batch :
         {uniform(2, {210, 0, 1, 70}), ragged({1, 40, 17, 5}, {210, 200, 9, 0})}) {
      c.batch = batch;
      c.group = 2;
      cases.push_back({c, cases.size() % 3 == 0 ? 8 : 16});
    }
  }
  check_paged(device(), in_short_types(cases));
}

// As a server with a sliding window frees them.
TEST_P(AttentionPaged, SanitizePagesBeforeTheWindowAreNotRead) {
  PagedCases cases;
  for (const int page_size : {1, 8, 48}) {
    for (const Batch& batch : {uniform(1, {300, 77, 20}), ragged({1, 70, 20}, {300, 331, 150})}) {
      cases.push_back({{.heads = 1, .batch = batch, .window = Window{29, 0}}, page_size});
    }
  }
  check_paged(device(), in_short_types(cases));
}

TEST_P(AttentionPaged, SharedPages) {
  PagedCases cases;
  for (const Batch& batch : every_form({100, 140, 40})) {
    cases.push_back(
        {.plain = {.batch = batch, .causal = true}, .shared_pages = 4, .max_pages = 12});
  }
  check_paged(device(), in_short_types(cases));
}

TEST_P(AttentionPaged, Strides) {
  PagedCases cases;
  for (const Storage storage :
       {Storage::kPacked, Storage::kHeadMajor, Storage::kSequenceMajor, Storage::kGaps,
        Storage::kMixed, Storage::kMisaligned, Storage::kStrided}) {
    for (const Batch& batch : {uniform(2, {70, 33}), ragged({1, 20}, {70, 33})}) {
      cases.push_back({{.heads = 4,
                        .group = 2,
                        .batch = batch,
                        .alibi = Alibi::kPerSequence,
                        .sinks = Sinks::kNormal,
                        .storage = storage,
                        .strided_tables = true}});
    }
  }
  check_paged(device(), in_short_types(cases));
}

TEST_P(AttentionPaged, SanitizeEmpty) {
  check_paged(device(), {{{.batch = padded(0, 1, 0)}},
                         {{.batch = ragged({}, {})}},
                         {{.batch = ragged({}, {}, 2)}},
                         {{.batch = uniform(0, {5, 9})}},
                         {{.batch = ragged({0, 0}, {5, 9}, 2)}},
                         {{.batch = uniform(1, {0, 0}), .sinks = Sinks::kNormal}},
                         {.plain = {.batch = uniform(1, {0, 0})}, .max_pages = 2},
                         {.plain = {.batch = ragged({30, 1}, {0, 0})}, .max_pages = 2},
                         {{.batch = uniform(1, {1, 3})}}});
}

TEST_P(AttentionPaged, CacheWithoutPages) {
  const PagedCase empty{.plain = {.batch = uniform(1, {0, 0})}, .max_pages = 2};
  const PagedCase bad{
      .plain = {.batch = uniform(1, {0, 5})}, .max_pages = 2, .pages = 2, .damage = {{1, 0, 0}}};
  for (const PagedCase& c : {empty, bad}) {
    PagedCall call(device(), c);
    call.args.k_cache.shape[0] = call.args.v_cache.shape[0] = 0;
    EXPECT_EQ(status_errors(device(), "attention_paged", call.run(), !c.damage.empty()), "");
    EXPECT_EQ(call.errors(c), "") << c.describe();
  }
}

TEST_P(AttentionPaged, SanitizeBadPages) {
  PagedCases cases;
  for (const Batch& batch : every_form({150, 200, 33})) {
    const Case plain{.head_dim = 16, .batch = batch, .causal = true};
    cases.push_back({.plain = plain, .pages = 40, .damage = {{1, 199, 40}}});
    cases.push_back({.plain = plain, .page_size = 3, .damage = {{0, 0, -1}, {2, 20, INT32_MAX}}});
  }
  cases.push_back({.plain = {.batch = ragged({1, 20}, {90, 90}),
                             .window = Window{9, 0},
                             .sinks = Sinks::kNormal,
                             .backward = false},
                   .damage = {{0, 80, INT32_MIN}, {1, 61, INT32_MIN}}});
  check_paged(device(), in_short_types(cases));
}

TEST_P(AttentionPaged, SanitizeBadLengths) {
  PagedCases cases;
  for (const Batch& batch : every_form({256, 200, 33})) {
    const Case plain{.head_dim = 16, .batch = batch};
    cases.push_back({.plain = plain, .page_size = 256, .damage = {{0, {}, 257}}});
    cases.push_back({.plain = plain, .damage = {{1, {}, -1}, {2, {}, INT32_MAX}}});
    cases.push_back({plain});
    cases.back().plain.batch.keys.max_seqlen = 200;
  }
  for (const int bad : {-1, 21}) {
    cases.push_back({{.head_dim = 16, .batch = padded(2, 70, {1, bad, 2}, {70, 9, 33})}});
    cases.push_back({{.head_dim = 16, .batch = padded(20, 70, {1, bad, 20}, {70, 9, 33})}});
  }
  check_paged(device(), in_short_types(cases));
}

TEST_P(AttentionPaged, SanitizeBadOffsets) {
  PagedCases cases;
  for (const Lengths& offsets : kBadOffsets) {
    // With the bound, only the decoding kernel runs, and a longer sequence is a fault too.
    for (const int bound : {0, 15}) {
      cases.push_back(
          {{.head_dim = 16, .batch = from_offsets(40, 200, offsets, {0, 90, 110, 130, 200})}});
      cases.back().plain.batch.queries.max_seqlen = bound;
    }
  }
  check_paged(device(), in_short_types(cases));
}

TEST_P(AttentionPaged, MessageNamesTheArgumentAndValue) {
  for (const Batch& batch : {uniform(1, {40, 256}), ragged({1, 20}, {40, 256})}) {
    const std::initializer_list<std::pair<PagedCase, const char*>> cases{
        {{.plain = {.batch = batch}, .pages = 30, .damage = {{1, 35, 30}}},
         "page_table[1, 2] is 30, outside 0 to 29"},
        {{.plain = {.batch = batch}, .page_size = 256, .damage = {{1, {}, 257}}},
         "lengths_k[1] is 257, outside 0 to 256"}};
    for (const auto& [c, words] : cases) {
      const PagedCall call(device(), c);
      EXPECT_TRUE(fails(finished(stream(), call.run()), FASTATTN_ERROR_BAD_DATA, words))
          << c.describe();
    }
  }
}

// B * max_pages * page_size * Hkv is far above the limit on a batch that is not paged.
TEST_P(AttentionPaged, TableWithFarMoreRoomThanIsUsed) {
  for (const Batch& batch : {uniform(1, {16, 3, 9}), ragged({1, 20, 2}, {16, 9, 3})}) {
    const PagedCase c{{.batch = batch}};
    PagedCall call(device(), c);
    call.args.page_table.shape[1] = int64_t{1} << 26;
    call.args.page_table.strides[1] = 0;
    EXPECT_TRUE(succeeds(finished(stream(), call.run())));
    EXPECT_EQ(call.errors(c), "") << c.describe() << " | " << call.kernel();
  }
}

void draw_serving_options(Random& random, PagedCase& paged) {
  Case& c = paged.plain;
  if (random.chance(0.4)) {
    paged.float8 = static_cast<Float8>(random.between(1, 3));
    if (random.chance(0.8)) c.head_dim = (c.head_dim + 15) / 16 * 16;
  }
  if (random.chance(0.4)) c.value_dim = random.pick({16, 32, 64, 128, 8 * random.between(1, 32)});
  if (random.chance(0.2)) {
    c.head_dim = random.pick({64, 272, 512, 576});
    c.value_dim = random.pick({64, 272, 512, 512});
  }
  paged.latent = c.v_dim() <= c.head_dim && random.chance(0.4);
  if (random.chance(0.3)) paged.drafts = static_cast<Drafts>(random.between(1, 3));
  // A mask that covers no queries would make the batch an empty one.
  if (longest(c.batch, c.batch.queries) == 0) paged.drafts = Drafts::kNone;
  paged.batch_invariant = random.chance(0.3);
}

PagedCase draw_case(uint64_t seed) {
  Random random(seed);
  Case c{.seed = seed};
  c.dtype = random.chance(0.1) ? kFloat : random.pick({kHalf, kBfloat});
  const int widest = random.pick({64, 64, 128, 256});
  c.head_dim = random.chance(0.95) ? 8 * random.between(1, widest / 8) : random.between(1, widest);
  c.group = random.pick({1, 1, 2, 3, 5});
  c.heads = c.group * random.between(1, 2);

  const int size = random.between(1, 4), most = random.pick({1, 4, 18, 70});
  const int longest = random.pick({20, 70, 140, most < 10 ? 400 : 140});
  Lengths queries, keys;
  for (int b = 0; b < size; ++b) {
    queries.push_back(random.chance(0.3) ? 1 : draw_length(random, most));
    keys.push_back(draw_length(random, longest));
  }
  c.batch = random.pick({ragged(queries, keys, random.pick({0, 0, 3})), with_lengths(queries, keys),
                         uniform(queries[0], keys)});
  if (random.chance(0.5)) c.batch = bounded(c.batch);

  c.causal = random.chance(0.5);
  c.from_start = random.chance(0.15);
  const auto side = [&] { return random.pick({-1, 0, random.between(1, 100)}); };
  if (random.chance(0.3)) c.window = Window{side(), side()};
  if (random.chance(0.15)) c.scale = random.pick({0.05, 0.3, 0.0, -0.1});
  if (random.chance(0.15)) c.softcap = random.pick({0.5, 5.0, 50.0});
  if (random.chance(0.15)) c.alibi = static_cast<Alibi>(random.between(1, 3));
  if (random.chance(0.25)) c.sinks = random.pick({Sinks::kNormal, Sinks::kExtreme});
  c.deviation = random.pick({1.0, 1.0, 0.1, 2.5});
  if (random.chance(0.4))
    c.storage = static_cast<Storage>(random.between(1, static_cast<int>(Storage::kMixed)));
  c.strided_tables = random.chance(0.2);
  c.backward = random.chance(0.8);
  PagedCase paged{.plain = c,
                  .page_size = random.pick(
                      {1, 8, 16, 16, 64, 8 * random.between(1, 20), random.between(1, 50)}),
                  .shared_pages = random.pick({0, 0, 1, 5}),
                  .workspace = random.chance(0.02)};
  if (random.chance(0.5)) draw_serving_options(random, paged);
  return paged;
}

TEST_P(AttentionPaged, RandomCases) { check_paged(device(), random_cases(draw_case)); }

TEST_P(AttentionPagedRefusals, BadArguments) {
  const PagedCall call(device(), {.plain = {.head_dim = 16,
                                            .heads = 6,
                                            .group = 2,
                                            .batch = with_lengths({1, 2}, {40, 3}),
                                            .sinks = Sinks::kNormal}});
  expect_refusals(
      fastattn_attention_paged, call.plan, stream(), call.args,
      {
          {"attention_paged: k_cache is required", [](Args& a) { a.k_cache = {}; }},
          {"page_table is required", [](Args& a) { a.page_table = {}; }},
          {"lengths_k is required", [](Args& a) { a.lengths_k = {}; }},
          {"q has rank 2", [](Args& a) { a.q.rank = 2; }},
          {"k_cache has rank 3", [](Args& a) { a.k_cache.rank = 3; }},
          {"k_cache has page size 0", [](Args& a) { a.k_cache.shape[1] = 0; }},
          {"k_cache has head size 8", [](Args& a) { a.k_cache.shape[3] = 8; }},
          {"k_cache has type bfloat16", [](Args& a) { a.k_cache.dtype = kBfloat; }},
          {"v_cache has shape", [](Args& a) { a.v_cache.shape[0] = 1; }},
          {"k_cache has 3 heads, which does not divide q's 4", [](Args& a) { a.q.shape[2] = 4; }},
          {"page_table has type float32", [](Args& a) { a.page_table.dtype = kFloat; }},
          {"page_table has rank 1", [](Args& a) { a.page_table.rank = 1; }},
          {"page_table has shape [1, 3]", [](Args& a) { a.page_table.shape[0] = 1; }},
          {"lengths_k has type float32", [](Args& a) { a.lengths_k.dtype = kFloat; }},
          {"lengths_k has shape [1]", [](Args& a) { a.lengths_k.shape[0] = 1; }},
          {"offsets_q is given", [](Args& a) { a.offsets_q = a.lengths_q; }},
          {"max_seqlen_k is negative", [](Args& a) { a.max_seqlen_k = -1; }},
          {"out has shape", [](Args& a) { a.out.shape[1] = 1; }},
          {"lse has shape", [](Args& a) { a.lse.shape[1] = 1; }},
          {"sinks has shape", [](Args& a) { a.sinks.shape[0] = 3; }},
          {"window_left is 5, but has_window is 0", [](Args& a) { a.window_left = 5; }},
          {"softcap is -1", [](Args& a) { a.softcap = -1; }},
          {"out overlaps v_cache", [](Args& a) { a.out.data = a.v_cache.data; }},
          {"k_cache has 2147483648 pages", [](Args& a) { a.k_cache.shape[0] = int64_t{1} << 31; },
           FASTATTN_ERROR_UNSUPPORTED},
      });
  EXPECT_EQ(call.stray_writes(), "");
}

}  // namespace
}  // namespace fastattn::test::attention

// Writing tokens into a paged cache.
#include <algorithm>
#include <numeric>
#include <optional>

#include "attention/rotation.h"
#include "support/accuracy.h"
#include "support/arguments.h"
#include "support/cases.h"

namespace fastattn::test::attention {
namespace {

using AttentionPagedAppend = BackendTest;
FASTATTN_TEST_ON(AttentionPagedAppend, kEachDevice);

using Args = fastattn_attention_cache_append_args;

struct AppendCase {
  fastattn_dtype dtype = kHalf;
  int heads = 3, head_dim = 64, pages = 5, page_size = 3;
  int value_dim = 0;    // 0: head_dim
  bool latent = false;  // v and v_cache are absent
  Values slots{7, -1, 0, 14, INT32_MIN, 8};
  bool wide = false;  // slots are int64, and strided
  bool float8 = false;
  Values k_scale, v_scale;  // empty: absent
  std::optional<Rotation> rotation;
  const char* layout_name = "contiguous";
  std::array<Layout, 4> layouts;  // of k, v, k_cache and v_cache

  [[nodiscard]] std::string describe() const {
    return text(type_name(dtype), " D=", head_dim, " Dv=", value_dim, latent ? " latent" : "",
                " H=", heads, " cache=", pages, 'x', page_size, float8 ? " fp8" : "",
                " slots=", shape_text({slots.begin(), slots.end()}), wide ? " int64 " : " ",
                layout_name, rotation ? rotation->describe() : "");
  }
  [[nodiscard]] bool is_faulty() const {
    for (size_t t = 0; t < slots.size(); ++t) {
      if (slots[t] >= pages * page_size) return true;
      const bool given = slots[t] >= 0 && rotation && t < rotation->positions.size();
      if (given && !rotation->allows(rotation->positions[t])) return true;
    }
    return false;
  }
};

// Either k or v.
struct Side {
  Side() = default;
  Side(Device& device, const AppendCase& c, int index, int width, const Values& scales)
      : tokens(device, c.dtype, {std::ssize(c.slots), c.heads, width}, c.layouts.at(index)),
        cache(device, c.float8 ? kFloat8 : c.dtype, {c.pages, c.page_size, c.heads, width},
              c.layouts.at(index + 2)) {
    Random random(1 + index);
    for (const Tensor* tensor : {&tokens, &cache}) {
      tensor->write(random.normals(element_count(tensor->shape()), c.dtype));
    }
    if (scales.empty()) return;
    scale = {device, kFloat, {std::ssize(scales)}, {.step = 1 + index}};
    scale.write(scales);
  }

  Tensor tokens, cache, scale;
};

struct AppendCall {
  AppendCall(Device& device, const AppendCase& c)
      : plan(plan_for_heads(device, c.dtype, c.head_dim, c.value_dim)),
        k(device, c, 0, c.head_dim, c.k_scale),
        slots(device, c.wide ? FASTATTN_DTYPE_INT64 : FASTATTN_DTYPE_INT32, {std::ssize(c.slots)},
              {.step = c.wide ? 2 : 1}) {
    if (!c.latent) v = {device, c, 1, c.value_dim != 0 ? c.value_dim : c.head_dim, c.v_scale};
    if (c.rotation) tables = {device, *c.rotation, c.dtype, slots.shape()};
    slots.write(c.slots);
    args = {.struct_size = sizeof args,
            .k = k.tokens.view(),
            .v = v.tokens.view(),
            .k_cache = k.cache.view(),
            .v_cache = v.cache.view(),
            .slots = slots.view(),
            .k_scale = k.scale.view(),
            .v_scale = v.scale.view(),
            .cos = tables.cos.view(),
            .sin = tables.sin.view(),
            .positions = tables.positions.view(),
            .interleaved = c.rotation && c.rotation->interleaved ? 1 : 0};
  }

  [[nodiscard]] fastattn_status run(fastattn_stream stream) const {
    return fastattn_attention_cache_append(plan.get(), stream, &args);
  }
  [[nodiscard]] std::string stray_writes() const {
    return tables.stray_writes() + test::stray_writes({{"k", &k.tokens},
                                                       {"v", &v.tokens},
                                                       {"k_cache", &k.cache},
                                                       {"v_cache", &v.cache},
                                                       {"k_scale", &k.scale},
                                                       {"v_scale", &v.scale},
                                                       {"slots", &slots}});
  }

  OwnedPlan plan;
  Side k, v;
  Tensor slots;
  RotationTensors tables;
  Args args{};
};

// What fastattn_attention_rotary makes of k. Its own tests judge that.
Values rotated_keys(Device& device, const AppendCall& call) {
  const Args& a = call.args;
  const Tensor out(device, a.k.dtype, call.k.tokens.shape());
  const fastattn_attention_rotary_args args{sizeof args, a.k,         out.view(),   a.cos,
                                            a.sin,       a.positions, a.interleaved};
  const fastattn_status status =
      finished(device.stream(), fastattn_attention_rotary(call.plan.get(), device.stream(), &args));
  if (status != FASTATTN_ERROR_BAD_DATA) require(status);
  return out.read();
}

Expected appended(const AppendCase& c, const Side& side, Values tokens) {
  const int64_t head_dim = side.tokens.shape().back(), width = c.heads * head_dim;
  if (c.float8) {
    const Values scales = side.scale ? side.scale.read() : Values{1};
    for (int64_t i = 0; i < std::ssize(tokens); ++i) {
      const double scale = scales[i / head_dim % std::ssize(scales)];
      tokens[i] = static_cast<float>(tokens[i]) / static_cast<float>(scale);
    }
    round_all(kFloat8, tokens);
  }
  Values cache = side.cache.read();
  for (int64_t t = 0; t < std::ssize(c.slots); ++t) {
    if (c.slots[t] < 0 || c.slots[t] >= c.pages * c.page_size) continue;
    std::copy_n(tokens.begin() + t * width, width,
                cache.begin() + static_cast<int64_t>(c.slots[t]) * width);
  }
  return exactly(std::move(cache));
}

std::string errors_of(Device& device, const AppendCase& c, const AppendCall& call) {
  const Expected k =
      appended(c, call.k, c.rotation ? rotated_keys(device, call) : call.k.tokens.read());
  const Expected v = c.latent ? Expected{} : appended(c, call.v, call.v.tokens.read());
  std::string errors =
      status_errors(device, "attention_cache_append", call.run(device.stream()), c.is_faulty());
  errors += mismatch("k_cache", call.k.cache, k);
  if (!c.latent) errors += mismatch("v_cache", call.v.cache, v);
  return errors + call.stray_writes();
}

std::string run(Device& device, const AppendCase& c, std::string& /*title*/) {
  return errors_of(device, c, {device, c});
}

// Each case as it is, into an FP8 cache, with a rotation, and with both.
std::vector<AppendCase> in_every_form(const std::vector<AppendCase>& cases) {
  std::vector<AppendCase> result;
  for (const AppendCase& given : cases) {
    for (const int form : {0, 1, 2, 3}) {
      AppendCase& c = result.emplace_back(given);
      if (form >= 2) c.rotation = Rotation{.pairs = c.head_dim / 2, .interleaved = form == 3};
      if (form % 2 == 0) continue;
      c.float8 = true;
      for (int head = 0; head < c.heads; ++head) c.k_scale.push_back(0.005 * (head + 1));
      if (!c.latent) c.v_scale = {0.3};
    }
  }
  return result;
}

TEST_P(AttentionPagedAppend, SanitizeShapesAndStrides) {
  Values many(200);
  for (size_t t = 0; t < many.size(); ++t) many[t] = static_cast<double>(t * 37 % 256);
  const Layout gaps{.gap = 8, .offset = 8};
  check_cases(
      device(),
      test::in_every_type(in_every_form(
          {{},
           {.head_dim = 1, .wide = true},
           {.head_dim = 12},
           {.heads = 9, .head_dim = 256, .pages = 15, .page_size = 1},
           {.heads = 1, .head_dim = 8, .pages = 16, .page_size = 16, .slots = many, .wide = true},
           {.head_dim = 192, .value_dim = 128},
           {.head_dim = 16, .value_dim = 40},
           {.value_dim = 5},
           {.heads = 1, .head_dim = 576, .latent = true},
           {.head_dim = 7, .latent = true},
           {.slots = {}},
           {.heads = 0},
           {.pages = 0, .slots = {-1}},
           {.layout_name = "gaps", .layouts = {gaps, {}, {}, gaps}},
           {.layout_name = "head-major",
            .layouts = {{{}, {.order = {1, 0, 2}}, {.order = {0, 2, 1, 3}}}}},
           {.layout_name = "features-outside", .layouts = {{{}, {}, {}, {.order = {0, 2, 3, 1}}}}},
           {.layout_name = "misaligned", .layouts = {{{}, {.offset = 1}}}},
           {.layout_name = "odd-gaps", .layouts = {{{}, {}, {.gap = 3}}}},
           {.layout_name = "strided", .layouts = {{{.step = 2}}}}})),
      run);
}

// Among few tokens and among many, which a GPU compares in different ways.
TEST_P(AttentionPagedAppend, SanitizeLastOfEqualSlotsWins) {
  std::vector<AppendCase> cases{{.slots = {7, 7, -1, 3, -1, 7, 3}}};
  for (const auto& [tokens, pages] : {std::pair{300, 1}, {2048, 500}, {2049, 5}, {5000, 3000}}) {
    Random random(tokens);
    Values slots(tokens);
    for (double& slot : slots) slot = random.between(-1, 3 * pages - 1);
    slots.front() = slots.back() = 2;
    cases.push_back({.heads = 1, .head_dim = 8, .pages = pages, .slots = slots});
    cases.push_back({.head_dim = 50, .pages = pages, .slots = slots, .wide = true});
  }
  check_cases(device(), cases, run);
  std::erase_if(cases, [](const AppendCase& c) { return c.head_dim == 50 && c.pages > 5; });
  for (AppendCase& c : cases) c.head_dim = std::max(c.head_dim, 16);
  cases = in_every_form(cases);
  std::erase_if(cases, [](const AppendCase& c) { return !c.float8 && !c.rotation; });
  check_cases(device(), cases, run);
}

TEST_P(AttentionPagedAppend, SanitizeRotationEqualsRotary) {
  std::vector<AppendCase> cases;
  for (const bool float8 : {false, true}) {
    for (const bool interleaved : {false, true}) {
      for (Rotation rotation : {Rotation{.pairs = 16, .float_tables = true, .wide = true},
                                {.pairs = 32},
                                {.pairs = 5},
                                {.pairs = 0},
                                {.layout = {.order = {1, 0}}}}) {
        rotation.interleaved = interleaved;
        cases.push_back({.head_dim = 72, .value_dim = 24, .float8 = float8, .rotation = rotation});
      }
    }
  }
  check_cases(device(), test::in_every_type(cases), run);
}

TEST_P(AttentionPagedAppend, Float8WorkedExample) {
  for (const fastattn_dtype dtype : kComputeTypes) {
    const AppendCall call(device(), {.dtype = dtype,
                                     .heads = 1,
                                     .head_dim = 4,
                                     .pages = 1,
                                     .page_size = 1,
                                     .slots = {0},
                                     .float8 = true});
    call.k.tokens.write({500, -1000, 0.3, 17});
    call.v.tokens.write({kNan, kInfinity, -0x1p-9, 19});
    require(finished(stream(), call.run(stream())));
    EXPECT_EQ(call.k.cache.read(), (Values{448, -448, 0.3125, 16}));
    EXPECT_EQ(mismatch("v_cache", call.v.cache, exactly({kNan, 448, -0x1p-9, 20})), "");
  }
}

// The scales of 3 and 7 give ties that a product with the reciprocal would miss.
TEST_P(AttentionPagedAppend, Float8RoundsEveryShortNumber) {
  std::vector<uint16_t> patterns(1 << 16);
  std::iota(patterns.begin(), patterns.end(), 0);
  Values slots(256), values(patterns.size());
  std::iota(slots.begin(), slots.end(), 0);
  for (const fastattn_dtype dtype : kShortTypes) {
    decode(dtype, patterns.data(), std::ssize(patterns), 1, values.data());
    for (const auto& [k_scale, v_scale] : {std::pair{1.0, 3.0}, {7.0, 0.013}, {0x1p-130, -41.0}}) {
      const AppendCase c{.dtype = dtype,
                         .heads = 1,
                         .head_dim = 256,
                         .pages = 16,
                         .page_size = 16,
                         .slots = slots,
                         .float8 = true,
                         .k_scale = {k_scale},
                         .v_scale = {v_scale}};
      const AppendCall call(device(), c);
      call.k.tokens.write(values);
      call.v.tokens.write(values);
      EXPECT_EQ(errors_of(device(), c, call), "") << type_name(dtype) << ' ' << k_scale;
    }
  }
}

TEST_P(AttentionPagedAppend, SanitizeBadPositionGivesNanUnlessSkipped) {
  check_cases<AppendCase>(
      device(),
      {{.rotation = Rotation{.positions = {0, 50, 1, 2, -1}}},
       {.rotation = Rotation{.pairs = 16, .positions = {50}}},
       {.float8 = true,
        .rotation = Rotation{.pairs = 3, .positions = {0, 0, -0x1p40}, .wide = true}},
       {.slots = {4, 4}, .rotation = Rotation{.positions = {-1, 0}}},
       {.heads = 0, .rotation = Rotation{.pairs = 0, .positions = {50}}}},
      run);
  const AppendCall call(device(), {.rotation = Rotation{.positions = {0, 70, 60}}});
  EXPECT_TRUE(fails(finished(stream(), call.run(stream())), FASTATTN_ERROR_BAD_DATA,
                    "positions[2] is 60, outside 0 to 49"));
}

TEST_P(AttentionPagedAppend, SanitizeSlotPastTheCacheIsSkipped) {
  check_cases<AppendCase>(device(),
                          {{.slots = {3, 15, 14}},
                           {.slots = {INT32_MAX, 2}},
                           {.slots = {1, 0x1p32, -0x1p32 + 2}, .wide = true},
                           {.heads = 0, .slots = {15}},
                           {.pages = 0, .slots = {0}}},
                          run);
  const AppendCall call(device(), {.slots = {3, 15}});
  EXPECT_TRUE(fails(finished(stream(), call.run(stream())), FASTATTN_ERROR_BAD_DATA,
                    "slots[1] is 15, outside 0 to 14"));
}

TEST_P(AttentionPagedAppend, Queries) {
  AppendCall call(device(), {});
  EXPECT_EQ(kernel_name(fastattn_attention_cache_append_kernel_name, call.plan, call.args),
            backend_name(GetParam()));
  EXPECT_FALSE(give_workspace(device(), fastattn_attention_cache_append_workspace_size, call.plan,
                              call.args));
}

TEST_P(AttentionPagedAppend, Refusals) {
  const AppendCall call(device(), {});
  expect_refusals(
      fastattn_attention_cache_append, call.plan, stream(), call.args,
      {
          {"attention_cache_append: slots is required", [](Args& a) { a.slots = {}; }},
          {"k has rank 2", [](Args& a) { a.k.rank = 2; }},
          {"k has head size 8", [](Args& a) { a.k.shape[2] = 8; }},
          {"v has type bfloat16", [](Args& a) { a.v.dtype = kBfloat; }},
          {"k_cache has rank 3", [](Args& a) { a.k_cache.rank = 3; }},
          {"k_cache has type bfloat16", [](Args& a) { a.k_cache.dtype = kBfloat; }},
          {"k_cache has page size 0", [](Args& a) { a.k_cache.shape[1] = 0; }},
          {"k_cache has 2 heads, but k has 3", [](Args& a) { a.k_cache.shape[2] = 2; }},
          {"v_cache has shape", [](Args& a) { a.v_cache.shape[0] = 4; }},
          {"v is required, since v_cache is given", [](Args& a) { a.v = {}; }},
          {"v_cache is required, since v is given", [](Args& a) { a.v_cache = {}; }},
          {"v_cache has type float8_e4m3", [](Args& a) { a.v_cache.dtype = kFloat8; }},
          {"k_scale is given, but its cache is not", [](Args& a) { a.k_scale = a.slots; }},
          {"positions is given, but cos is absent", [](Args& a) { a.positions = a.slots; }},
          {"reserved is 1", [](Args& a) { a.reserved = 1; }},
          {"slots has type float32", [](Args& a) { a.slots.dtype = kFloat; }},
          {"slots has shape [5]", [](Args& a) { a.slots.shape[0] = 5; }},
          {"v_cache overlaps k_cache", [](Args& a) { a.v_cache = a.k_cache; }},
          {"k_cache overlaps k", [](Args& a) { a.k.data = a.k_cache.data; }},
          {"k_cache is an output, but overlaps itself", [](Args& a) { a.k_cache.strides[0] = 0; }},
      });
  EXPECT_EQ(call.stray_writes(), "");
}

TEST_P(AttentionPagedAppend, RefusalsOfScalesAndRotation) {
  const AppendCall call(device(), {.value_dim = 32,
                                   .float8 = true,
                                   .k_scale = {1, 2, 3},
                                   .v_scale = {1},
                                   .rotation = Rotation{}});
  expect_refusals(
      fastattn_attention_cache_append, call.plan, stream(), call.args,
      {
          {"k has type float8_e4m3", [](Args& a) { a.k.dtype = kFloat8; }},
          {"v has head size 16, but the plan's head_dim_v is 32",
           [](Args& a) { a.v.shape[2] = 16; }},
          {"v_cache has type float16", [](Args& a) { a.v_cache.dtype = kHalf; }},
          {"v_cache has head size 16", [](Args& a) { a.v_cache.shape[3] = 16; }},
          {"k_scale has shape [2]", [](Args& a) { a.k_scale.shape[0] = 2; }},
          {"v_scale has type float16", [](Args& a) { a.v_scale.dtype = kHalf; }},
          {"v_scale is given, but v_cache is absent", [](Args& a) { a.v = a.v_cache = {}; }},
          {"sin is required, since cos is given", [](Args& a) { a.sin = {}; }},
          {"positions is required, since cos is given", [](Args& a) { a.positions = {}; }},
          {"positions has shape [5]", [](Args& a) { a.positions.shape[0] = 5; }},
          {"cos has 33 columns", [](Args& a) { a.cos.shape[1] = 33; }},
          {"interleaved is 2", [](Args& a) { a.interleaved = 2; }},
      });
  EXPECT_EQ(call.stray_writes(), "");
}

TEST(AttentionPlan, Float8IsOnlyForCaches) {
  const fastattn_attention_desc desc{sizeof desc, kFloat8, 64};
  fastattn_plan plan = nullptr;
  EXPECT_TRUE(refused(fastattn_attention_plan_create(Device::cpu().context(), &desc, &plan),
                      "dtype is float8_e4m3"));
}

}  // namespace
}  // namespace fastattn::test::attention

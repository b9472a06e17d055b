// Writing tokens into a paged cache.
#include <algorithm>

#include "attention/inputs.h"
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
  Values slots{7, -1, 0, 14, INT32_MIN, 8};
  bool wide = false;  // slots are int64, and strided
  const char* layout_name = "contiguous";
  std::array<Layout, 4> layouts;  // of k, v, k_cache and v_cache

  [[nodiscard]] std::string describe() const {
    return text(type_name(dtype), " D=", head_dim, " H=", heads, " cache=", pages, 'x', page_size,
                " slots=", shape_text({slots.begin(), slots.end()}), wide ? " int64 " : " ",
                layout_name);
  }
};

struct AppendCall {
  AppendCall(Device& device, const AppendCase& c)
      : plan(create_plan(device.context(), {.dtype = c.dtype, .head_dim = c.head_dim})),
        k(device, c.dtype, {std::ssize(c.slots), c.heads, c.head_dim}, c.layouts[0]),
        v(device, c.dtype, k.shape(), c.layouts[1]),
        k_cache(device, c.dtype, {c.pages, c.page_size, c.heads, c.head_dim}, c.layouts[2]),
        v_cache(device, c.dtype, k_cache.shape(), c.layouts[3]),
        slots(device, c.wide ? FASTATTN_DTYPE_INT64 : FASTATTN_DTYPE_INT32, {std::ssize(c.slots)},
              {.step = c.wide ? 2 : 1}),
        args{sizeof args, k.view(), v.view(), k_cache.view(), v_cache.view(), slots.view()} {
    Random random(1);
    for (const Tensor* tensor : {&k, &v, &k_cache, &v_cache}) {
      tensor->write(random.normals(element_count(tensor->shape()), c.dtype));
    }
    slots.write(c.slots);
  }

  [[nodiscard]] std::string stray_writes() const {
    return test::stray_writes(
        {{"k", &k}, {"v", &v}, {"k_cache", &k_cache}, {"v_cache", &v_cache}, {"slots", &slots}});
  }

  OwnedPlan plan;
  Tensor k, v, k_cache, v_cache, slots;
  Args args;
};

Expected appended(const AppendCase& c, const Values& tokens, Values cache) {
  const int64_t width = int64_t{c.heads} * c.head_dim;
  for (int64_t t = 0; t < std::ssize(c.slots); ++t) {
    if (c.slots[t] < 0 || c.slots[t] >= c.pages * c.page_size) continue;
    std::copy_n(tokens.begin() + t * width, width,
                cache.begin() + static_cast<int64_t>(c.slots[t]) * width);
  }
  return exactly(std::move(cache));
}

std::string run(Device& device, const AppendCase& c, std::string& /*title*/) {
  const AppendCall call(device, c);
  const Expected k = appended(c, call.k.read(), call.k_cache.read());
  const Expected v = appended(c, call.v.read(), call.v_cache.read());
  const bool faulty =
      std::ranges::any_of(c.slots, [&](double slot) { return slot >= c.pages * c.page_size; });
  std::string errors = status_errors(
      device, "attention_cache_append",
      fastattn_attention_cache_append(call.plan.get(), device.stream(), &call.args), faulty);
  errors += mismatch("k_cache", call.k_cache, k);
  errors += mismatch("v_cache", call.v_cache, v);
  return errors + call.stray_writes();
}

TEST_P(AttentionPagedAppend, SanitizeShapesAndStrides) {
  Values many(200);
  for (size_t t = 0; t < many.size(); ++t) many[t] = static_cast<double>(t * 37 % 256);
  const Layout gaps{.gap = 8, .offset = 8};
  check_cases(
      device(),
      test::in_every_type<AppendCase>(
          {{},
           {.head_dim = 1, .wide = true},
           {.head_dim = 12},
           {.heads = 9, .head_dim = 256, .pages = 15, .page_size = 1},
           {.heads = 1, .head_dim = 8, .pages = 16, .page_size = 16, .slots = many, .wide = true},
           {.slots = {}},
           {.heads = 0},
           {.pages = 0, .slots = {-1}},
           {.layout_name = "gaps", .layouts = {gaps, {}, {}, gaps}},
           {.layout_name = "head-major",
            .layouts = {{{}, {.order = {1, 0, 2}}, {.order = {0, 2, 1, 3}}}}},
           {.layout_name = "features-outside", .layouts = {{{}, {}, {}, {.order = {0, 2, 3, 1}}}}},
           {.layout_name = "misaligned", .layouts = {{{}, {.offset = 1}}}},
           {.layout_name = "odd-gaps", .layouts = {{{}, {}, {.gap = 3}}}},
           {.layout_name = "strided", .layouts = {{{.step = 2}}}}}),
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
  const fastattn_status status =
      fastattn_attention_cache_append(call.plan.get(), stream(), &call.args);
  EXPECT_TRUE(fails(finished(stream(), status), FASTATTN_ERROR_BAD_DATA,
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
          {"slots has type float32", [](Args& a) { a.slots.dtype = kFloat; }},
          {"slots has shape [5]", [](Args& a) { a.slots.shape[0] = 5; }},
          {"v_cache overlaps k_cache", [](Args& a) { a.v_cache = a.k_cache; }},
          {"k_cache overlaps k", [](Args& a) { a.k.data = a.k_cache.data; }},
          {"k_cache is an output, but overlaps itself", [](Args& a) { a.k_cache.strides[0] = 0; }},
      });
  EXPECT_EQ(call.stray_writes(), "");
}

}  // namespace
}  // namespace fastattn::test::attention

// Rotary position embeddings.
#include <algorithm>

#include "attention/rotation.h"
#include "support/accuracy.h"
#include "support/arguments.h"
#include "support/cases.h"

namespace fastattn::test::attention {
namespace {

using AttentionRotary = BackendTest;
FASTATTN_TEST_ON(AttentionRotary, kEachDevice);

using Args = fastattn_attention_rotary_args;

struct RotaryCase {
  fastattn_dtype dtype = kHalf;
  Shape shape{2, 5, 3, 64};
  Rotation rotation;
  Shape positions{2, 5};  // empty: absent
  bool inverse = false, in_place = false;
  const char* layout_name = "contiguous";
  Layout x_layout, out_layout;

  [[nodiscard]] std::string describe() const {
    return text(type_name(dtype), " x=", shape_text(shape), rotation.describe(), " of shape ",
                shape_text(positions), inverse ? " inverse " : " ", in_place ? "in place " : "",
                layout_name);
  }
};

struct RotaryCall {
  RotaryCall(Device& device, const RotaryCase& c)
      : plan(plan_for_heads(device, c.dtype, static_cast<int>(c.shape.back()))),
        x(device, c.dtype, c.shape, c.x_layout),
        out(c.in_place ? x : Tensor(device, c.dtype, c.shape, c.out_layout)),
        tables(device, c.rotation, c.dtype, c.positions),
        args{sizeof args,
             x.view(),
             out.view(),
             tables.cos.view(),
             tables.sin.view(),
             tables.positions.view(),
             c.rotation.interleaved ? 1 : 0,
             c.inverse ? 1 : 0} {
    out.fill(kStale);
    x.write(Random(1).normals(element_count(c.shape), c.dtype));
  }

  [[nodiscard]] fastattn_status run(fastattn_stream stream) const {
    return fastattn_attention_rotary(plan.get(), stream, &args);
  }
  [[nodiscard]] std::string stray_writes() const {
    return test::stray_writes({{"x", &x}, {"out", &out}}) + tables.stray_writes();
  }

  OwnedPlan plan;
  Tensor x, out;
  RotationTensors tables;
  Args args;
};

// Each result is within an ulp of its two terms, and the other channels are exact.
Expected rotated(const RotaryCase& c, const RotaryCall& call) {
  const Values x = call.x.read(), cos = call.tables.cos.read(), sin = call.tables.sin.read();
  const Values positions = c.positions.empty() ? Values{} : call.tables.positions.read();
  const auto extent = [&](int from_end) { return c.shape[c.shape.size() - from_end]; };
  const int64_t head_dim = extent(1), heads = extent(2), tokens = extent(3);
  const int64_t pairs = c.rotation.pairs;
  Values y = x, terms(x.size());
  for (int64_t row = 0; row < std::ssize(x) / head_dim; ++row) {
    const int64_t token = row / heads;
    const auto position =
        static_cast<int64_t>(positions.empty() ? static_cast<double>(token % tokens)
                                               : positions[token % positions.size()]);
    const bool valid = c.rotation.allows(static_cast<double>(position));
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const int64_t i = row * head_dim + (c.rotation.interleaved ? 2 * pair : pair);
      const int64_t j = i + (c.rotation.interleaved ? 1 : pairs);
      const double cosine = valid ? cos[position * pairs + pair] : kNan;
      const double sine = valid ? (c.inverse ? -1 : 1) * sin[position * pairs + pair] : kNan;
      y[i] = x[i] * cosine - x[j] * sine;
      y[j] = x[i] * sine + x[j] * cosine;
      terms[i] = std::abs(x[i] * cosine) + std::abs(x[j] * sine);
      terms[j] = std::abs(x[i] * sine) + std::abs(x[j] * cosine);
    }
  }
  return apply_rule(c.dtype, kResultFactor, y, y, terms);
}

std::string run(Device& device, const RotaryCase& c, std::string& /*title*/) {
  const RotaryCall call(device, c);
  const Expected want = rotated(c, call);
  const bool faulty = !std::ranges::all_of(
      c.rotation.positions, [&](double position) { return c.rotation.allows(position); });
  std::string errors = status_errors(device, "attention_rotary", call.run(device.stream()), faulty);
  errors += mismatch("out", call.out, want);
  return errors + call.stray_writes();
}

// Each case with both kinds of pairs, and each of those in place too.
std::vector<RotaryCase> in_every_form(const std::vector<RotaryCase>& cases) {
  std::vector<RotaryCase> result;
  for (RotaryCase c : test::in_every_type(cases)) {
    for (const int form : {0, 1, 2, 3}) {
      c.rotation.interleaved = form % 2 == 1;
      c.in_place = form >= 2;
      result.push_back(c);
    }
  }
  return result;
}

TEST_P(AttentionRotary, WorkedExample) {
  for (const fastattn_dtype dtype : kComputeTypes) {
    RotaryCall call(device(), {.dtype = dtype,
                               .shape = {1, 1, 1, 4},
                               .rotation = {.pairs = 2, .rows = 1},
                               .positions = {}});
    call.x.write({1, 0, 0, 2});
    call.tables.cos.fill(0);
    call.tables.sin.fill(1);
    require(finished(stream(), call.run(stream())));
    EXPECT_EQ(call.out.read(), (Values{0, -2, 1, 0}));
    call.args.interleaved = 1;
    require(finished(stream(), call.run(stream())));
    EXPECT_EQ(call.out.read(), (Values{0, 1, -2, 0}));
    std::swap(call.args.x, call.args.out);
    call.args.inverse = 1;
    call.x.fill(kStale);
    require(finished(stream(), call.run(stream())));
    EXPECT_EQ(call.x.read(), (Values{1, 0, 0, 2}));
  }
}

TEST_P(AttentionRotary, SanitizeShapes) {
  check_cases(
      device(),
      in_every_form({
          {},
          {.rotation = {.float_tables = true, .wide = true}, .inverse = true},
          {.positions = {1, 5}},
          {.rotation = {.rows = 5}, .positions = {}},
          {.shape = {37, 9, 128}, .rotation = {.pairs = 64}, .positions = {37}},
          // Partial rotations, which leave an even and an odd count of runs of 8.
          {.shape = {3, 4, 576}, .positions = {3}},
          {.shape = {3, 5, 72}, .rotation = {.pairs = 16}, .positions = {3}},
          {.shape = {3, 1, 24}, .rotation = {.pairs = 8}, .positions = {3}},
          {.shape = {3, 6, 96}, .rotation = {.pairs = 12}, .positions = {3}, .inverse = true},
          {.shape = {2, 5, 2, 7}, .rotation = {.pairs = 3, .float_tables = true}},
          {.shape = {2, 5, 1, 2}, .rotation = {.pairs = 1}},
          {.shape = {2, 5, 3, 1}, .rotation = {.pairs = 0}},
          {.rotation = {.pairs = 0}},
          {.shape = {2, 5, 0, 64}},
          {.shape = {0, 5, 3, 64}, .positions = {1, 5}},
          {.shape = {2, 0, 3, 64}, .rotation = {.rows = 0}, .positions = {}},
      }),
      run);
}

TEST_P(AttentionRotary, SanitizeStrides) {
  const Layout gaps{.gap = 8, .offset = 8};
  check_cases(device(),
              in_every_form({
                  {.rotation = {.layout = gaps}, .layout_name = "gaps", .x_layout = gaps},
                  {.layout_name = "head-major", .x_layout = {.order = {0, 2, 1, 3}}},
                  {.layout_name = "features-outside", .out_layout = {.order = {3, 0, 1, 2}}},
                  {.layout_name = "misaligned", .x_layout = {.offset = 1}},
                  {.rotation = {.pairs = 8}, .layout_name = "strided", .x_layout = {.step = 2}},
                  {.layout_name = "odd-gaps", .out_layout = {.gap = 3}},
                  {.rotation = {.layout = {.order = {1, 0}}}, .layout_name = "transposed-tables"},
                  {.rotation = {.layout = {.gap = 1}}, .layout_name = "misaligned-tables"},
              }),
              run);
}

TEST_P(AttentionRotary, SanitizeBadPositionGivesNan) {
  check_cases(
      device(),
      in_every_form({
          {.rotation = {.pairs = 16, .positions = {0, 49, 50, 3}}},
          {.rotation = {.pairs = 5, .positions = {-1, INT32_MAX}}, .positions = {1, 5}},
          {.rotation = {.positions = {0x1p32, 1, -0x1p63}, .wide = true}},
          {.shape = {1, 2, 64}, .rotation = {.rows = 0, .positions = {0}}, .positions = {1}},
          {.shape = {2, 5, 0, 64}, .rotation = {.positions = {0, 0, 0, 0, 0, 0, 50}}},
          {.rotation = {.pairs = 0, .positions = {50}}},
      }),
      run);
  const auto reports = [](const RotaryCase& c, const char* words) {
    const RotaryCall call(device(), c);
    return fails(finished(stream(), call.run(stream())), FASTATTN_ERROR_BAD_DATA, words);
  };
  EXPECT_TRUE(reports({.rotation = {.positions = {0, 0, 0, 0, 0, 0, 0, 50}}},
                      "positions[1, 2] is 50, outside 0 to 49"));
  EXPECT_TRUE(
      reports({.rotation = {.positions = {0, -3}}, .positions = {1, 5}}, "positions[0, 1] is -3"));
  EXPECT_TRUE(reports({.shape = {4, 2, 64}, .rotation = {.positions = {0, 70}}, .positions = {4}},
                      "positions[1] is 70"));
}

TEST_P(AttentionRotary, Queries) {
  RotaryCall call(device(), {});
  EXPECT_EQ(kernel_name(fastattn_attention_rotary_kernel_name, call.plan, call.args),
            backend_name(GetParam()));
  EXPECT_FALSE(
      give_workspace(device(), fastattn_attention_rotary_workspace_size, call.plan, call.args));
}

TEST_P(AttentionRotary, Refusals) {
  const RotaryCall call(device(), {.rotation = {.rows = 4}});
  expect_refusals(fastattn_attention_rotary, call.plan, stream(), call.args,
                  {
                      {"attention_rotary: cos is required", [](Args& a) { a.cos = {}; }},
                      {"x has rank 2", [](Args& a) { a.x.rank = 2; }},
                      {"x has type bfloat16", [](Args& a) { a.x.dtype = kBfloat; }},
                      {"x has head size 32", [](Args& a) { a.x.shape[3] = 32; }},
                      {"out has type bfloat16", [](Args& a) { a.out.dtype = kBfloat; }},
                      {"out has shape [2, 4, 3, 64]", [](Args& a) { a.out.shape[1] = 4; }},
                      {"cos has type bfloat16", [](Args& a) { a.cos.dtype = kBfloat; }},
                      {"cos has rank 1", [](Args& a) { a.cos.rank = 1; }},
                      {"cos has 33 columns", [](Args& a) { a.cos.shape[1] = 33; }},
                      {"sin has type float32", [](Args& a) { a.sin.dtype = kFloat; }},
                      {"sin has shape [3, 32]", [](Args& a) { a.sin.shape[0] = 3; }},
                      {"cos has 4 rows, but without positions", [](Args& a) { a.positions = {}; }},
                      {"positions has type float32", [](Args& a) { a.positions.dtype = kFloat; }},
                      {"positions has rank 1", [](Args& a) { a.positions.rank = 1; }},
                      {"positions has shape [2, 1]", [](Args& a) { a.positions.shape[1] = 1; }},
                      {"interleaved is 2", [](Args& a) { a.interleaved = 2; }},
                      {"inverse is -1", [](Args& a) { a.inverse = -1; }},
                      {"only as the very same view",
                       [](Args& a) {
                         a.out = a.x;
                         shift(a.out, 2);
                       }},
                  });
  const RotaryCall ragged(device(), {.shape = {5, 3, 64}, .positions = {5}});
  expect_refusals(fastattn_attention_rotary, ragged.plan, stream(), ragged.args,
                  {{"positions is required, since x is ragged", [](Args& a) { a.positions = {}; }},
                   {"positions has shape [4]", [](Args& a) { a.positions.shape[0] = 4; }}});
  EXPECT_EQ(call.stray_writes() + ragged.stray_writes(), "");
}

}  // namespace
}  // namespace fastattn::test::attention

// Merging partial results, and its gradients.
#include "attention/check.h"
#include "support/arguments.h"

namespace fastattn::test::attention {
namespace {

using AttentionMerge = BackendTest;
FASTATTN_TEST_ON(AttentionMerge, kEachDevice);
using AttentionSplit = BackendTest;
FASTATTN_TEST_ON(AttentionSplit, kEveryBackend);

using Forward = fastattn_attention_merge_args;
using Backward = fastattn_attention_merge_backward_args;

struct MergeCase {
  Shape shape;  // of each out
  fastattn_dtype a = kHalf, b = kHalf, out = kHalf, dout = kHalf;
  Layout layout;  // of out_b and its gradient; with gaps, the lse tensors are transposed too
  bool in_place = false;
  bool has_lse = true;  // and dlse

  [[nodiscard]] int64_t extent(int from_end) const { return shape.rbegin()[from_end]; }
  [[nodiscard]] Shape lse_shape() const {
    if (shape.size() == 3) return {extent(1), extent(2)};
    return {shape[0], extent(1), extent(2)};
  }
  // Of out's row number `row`.
  [[nodiscard]] int64_t lse_index(int64_t row) const {
    const int64_t heads = extent(1), tokens = extent(2);
    return (row / heads / tokens * heads + row % heads) * tokens + row / heads % tokens;
  }
  [[nodiscard]] std::string describe() const {
    return text("merge ", shape_text(shape), " a=", type_name(a), " b=", type_name(b),
                " out=", type_name(out), " dout=", type_name(dout), " step=", layout.step,
                " gap=", layout.gap, " offset=", layout.offset, in_place ? " in-place" : "",
                has_lse ? "" : " no-lse");
  }
};

// An out and its lse, or their gradients.
template <class T>
struct Pair {
  T out, lse;
};

struct MergeInputs {
  Pair<Values> a, b, gradient;
};

// Parts that are ignored hold NaN, and so do the gradients of a row that ignores both.
MergeInputs make_inputs(const MergeCase& c) {
  Random random(1);
  const int64_t count = element_count(c.shape), dim = c.extent(0), rows = count / dim;
  const auto draw = [&](fastattn_dtype dtype) {
    return Pair<Values>{random.normals(count, dtype), random.normals(rows, kFloat, 2)};
  };
  MergeInputs in{draw(c.a), draw(c.b), draw(c.dout)};
  if (!c.has_lse) in.gradient.lse.assign(rows, 0);
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t at = c.lse_index(row);
    const double shift = random.pick({0.0, 0.0, -200.0, 9000.0, -1e30});
    in.a.lse[at] = Format::of(kFloat).round(in.a.lse[at] + shift);
    in.b.lse[at] = Format::of(kFloat).round(in.b.lse[at] + shift + random.pick({0, 0, 150, -150}));
    const auto blank = [&](Pair<Values>& pair, double lse) {
      std::fill_n(pair.out.begin() + row * dim, dim, kNan);
      pair.lse[at] = lse;
    };
    if (row % 7 == 1 || row % 7 == 3) blank(in.a, -kInfinity);
    if (row % 7 == 2 || row % 7 == 3) blank(in.b, -kInfinity);
    if (row % 7 == 3) blank(in.gradient, kNan);
  }
  return in;
}

// A float64 result with the magnitudes of its terms, judged as if rounded once.
struct Sums {
  explicit Sums(size_t count) : values(count), terms(count) {}

  void add(int64_t index, double term, double size) {
    values[index] += term;
    terms[index] += std::abs(size);
  }
  [[nodiscard]] std::string errors(const char* name, const Tensor& got, double factor) const {
    Values rounded = values;
    round_all(got.view().dtype, rounded);
    return mismatch(name, got, apply_rule(got.view().dtype, factor, values, rounded, terms));
  }

  Values values, terms;
};

struct MergeOracle {
  MergeOracle(const MergeCase& c, const MergeInputs& in)
      : merged{Sums(in.a.out.size()), Sums(in.a.lse.size())}, da(merged), db(merged) {
    const int64_t dim = c.extent(0);
    for (int64_t row = 0; row < std::ssize(in.a.lse); ++row) {
      const int64_t at = c.lse_index(row), first = row * dim;
      const double top = merged.lse.values[at] = std::max(in.a.lse[at], in.b.lse[at]);
      if (top == -kInfinity) continue;
      const double sum = std::exp(in.a.lse[at] - top) + std::exp(in.b.lse[at] - top);
      merged.lse.add(at, std::log(sum), 1 + std::abs(top));
      const auto for_each_part = [&](const auto& visit) {
        for (const auto& [part, gradient] : {std::pair{&in.a, &da}, {&in.b, &db}}) {
          if (part->lse[at] != -kInfinity)
            visit(*part, std::exp(part->lse[at] - top) / sum, *gradient);
        }
      };
      for_each_part([&](const Pair<Values>& part, double weight, Pair<Sums>& gradient) {
        for (int64_t i = first; i < first + dim; ++i) {
          merged.out.add(i, weight * part.out[i], weight * part.out[i]);
          gradient.out.add(i, weight * in.gradient.out[i], weight * in.gradient.out[i]);
        }
      });
      for_each_part([&](const Pair<Values>& part, double weight, Pair<Sums>& gradient) {
        gradient.lse.add(at, weight * in.gradient.lse[at], weight * in.gradient.lse[at]);
        for (int64_t i = first; i < first + dim; ++i) {
          const double factor = weight * in.gradient.out[i];
          gradient.lse.add(at, factor * (part.out[i] - merged.out.values[i]),
                           factor * (std::abs(part.out[i]) + merged.out.terms[i]));
        }
      });
    }
  }

  Pair<Sums> merged, da, db;
};

struct MergeCall {
  MergeCall(Device& device, const MergeCase& c, const MergeInputs& in)
      : plan(create_plan(device.context(), {.head_dim = static_cast<int>(c.extent(0))})) {
    const auto make = [&](fastattn_dtype dtype, const Layout& layout = {}, bool has_lse = true) {
      Layout lse_layout{.gap = layout.gap};
      if (layout.gap > 0) lse_layout.order = c.shape.size() == 3 ? Lengths{1, 0} : Lengths{2, 0, 1};
      return Pair<Tensor>{Tensor(device, dtype, c.shape, layout),
                          has_lse ? Tensor(device, kFloat, c.lse_shape(), lse_layout) : Tensor()};
    };
    a = make(c.a), da = make(c.a), b = make(c.b, c.layout), db = make(c.b, c.layout);
    merged = c.in_place ? a : make(c.out, {}, c.has_lse);
    gradient = make(c.dout, {}, c.has_lse);
    for (const auto& [pair, values] :
         {std::pair{&a, &in.a}, {&b, &in.b}, {&gradient, &in.gradient}}) {
      pair->out.write(values->out);
      if (pair->lse) pair->lse.write(values->lse);
    }
    forward = {sizeof forward, a.out.view(),      a.lse.view(),     b.out.view(),
               b.lse.view(),   merged.out.view(), merged.lse.view()};
    backward = {sizeof backward, &forward,      gradient.out.view(), gradient.lse.view(),
                da.out.view(),   da.lse.view(), db.out.view(),       db.lse.view()};
  }

  [[nodiscard]] std::string stray_writes() const {
    std::string lines;
    for (const auto& [name, pair] : {std::pair{"a", &a},
                                     {"b", &b},
                                     {"merged", &merged},
                                     {"gradient", &gradient},
                                     {"da", &da},
                                     {"db", &db}}) {
      lines += test::stray_writes({{name, &pair->out}, {name, &pair->lse}});
    }
    return lines;
  }

  OwnedPlan plan;
  Pair<Tensor> a, b, merged, gradient, da, db;
  Forward forward{};
  Backward backward{};
};

std::string run(Device& device, const MergeCase& c, std::string& title) {
  const MergeInputs inputs = make_inputs(c);
  const MergeOracle oracle(c, inputs);
  const MergeCall call(device, c, inputs);
  title += " | " + kernel_name(fastattn_attention_merge_kernel_name, call.plan, call.forward);
  require(fastattn_attention_merge(call.plan.get(), device.stream(), &call.forward));
  std::string errors = oracle.merged.out.errors("out", call.merged.out, kResultFactor);
  if (call.merged.lse) errors += oracle.merged.lse.errors("lse", call.merged.lse, kResultFactor);
  if (c.in_place) return errors + call.stray_writes();

  title +=
      " | " + kernel_name(fastattn_attention_merge_backward_kernel_name, call.plan, call.backward);
  require(fastattn_attention_merge_backward(call.plan.get(), device.stream(), &call.backward));
  errors += oracle.da.out.errors("dout_a", call.da.out, kGradientFactor);
  errors += oracle.da.lse.errors("dlse_a", call.da.lse, kGradientFactor);
  errors += oracle.db.out.errors("dout_b", call.db.out, kGradientFactor);
  errors += oracle.db.lse.errors("dlse_b", call.db.lse, kGradientFactor);
  return errors + call.stray_writes();
}

TEST_P(AttentionMerge, SanitizeShapesAndTypes) {
  std::vector<MergeCase> cases;
  Random random(2);
  const auto type = [&] { return random.pick({kHalf, kBfloat, kFloat}); };
  for (const int dim : {1, 8, 9, 24, 37, 64, 72, 128, 255, 256, 257, 264, 511, 512}) {
    cases.push_back({{2, 67, 3, dim}, type(), type(), type(), type()});
    cases.push_back({{35, 2, dim}, type(), type(), type(), type(), {.gap = 8, .offset = 8}});
    cases.push_back({.shape = {2, 9, 3, dim}, .a = type(), .b = type(), .in_place = true});
  }
  for (const Layout& layout : {Layout{.offset = 1}, Layout{.gap = 3}, Layout{.step = 2}}) {
    cases.push_back({{2, 9, 3, 64}, type(), type(), type(), type(), layout});
  }
  cases.push_back({.shape = {21, 2, 64}, .has_lse = false});
  for (const Shape& empty : {Shape{0, 4, 2, 8}, {2, 0, 2, 8}, {4, 0, 8}}) cases.push_back({empty});
  check_cases(device(), cases, run);
}

TEST_P(AttentionMerge, Refusals) {
  const MergeCase c{.shape = {2, 5, 3, 16}};
  MergeCall call(device(), c, make_inputs(c));
  expect_refusals(
      fastattn_attention_merge, call.plan, stream(), call.forward,
      {
          {"out_a is required", [](Forward& a) { a.out_a = {}; }},
          {"lse_b is required", [](Forward& a) { a.lse_b = {}; }},
          {"out is required", [](Forward& a) { a.out = {}; }},
          {"out_a has rank 2", [](Forward& a) { a.out_a.rank = 2; }},
          {"out_a has head size 8", [](Forward& a) { a.out_a.shape[3] = 8; }},
          {"out_b has type int32", [](Forward& a) { a.out_b.dtype = FASTATTN_DTYPE_INT32; }},
          {"out_b has shape", [](Forward& a) { a.out_b.shape[1] = 4; }},
          {"out has shape", [](Forward& a) { a.out.shape[0] = 1; }},
          {"lse_a has type float16", [](Forward& a) { a.lse_a.dtype = kHalf; }},
          {"lse_b has shape", [](Forward& a) { a.lse_b.shape[2] = 4; }},
          {"lse has rank 2", [](Forward& a) { a.lse.rank = 2; }},
          {"out overlaps out_b", [](Forward& a) { a.out = a.out_b; }},
          {"lse overlaps lse_b", [](Forward& a) { a.lse = a.lse_b; }},
          {"only as the very same view",
           [](Forward& a) {
             a.out = a.out_a;
             a.out.dtype = kBfloat;
           }},
          {"2^30", [](Forward& a) { a.out_a.shape[1] = 1 << 28; }, FASTATTN_ERROR_UNSUPPORTED},
      });
  expect_refusals(fastattn_attention_merge_backward, call.plan, stream(), call.backward,
                  {
                      {"forward is NULL", [](Backward& a) { a.forward = nullptr; }},
                      {"dout is required", [](Backward& a) { a.dout = {}; }},
                      {"dlse_b is required", [](Backward& a) { a.dlse_b = {}; }},
                      {"dout has shape", [](Backward& a) { a.dout.shape[1] = 4; }},
                      {"dlse has shape", [](Backward& a) { a.dlse.shape[1] = 2; }},
                      {"dout_a has type bfloat16", [](Backward& a) { a.dout_a.dtype = kBfloat; }},
                      {"dout_b has type bfloat16", [](Backward& a) { a.dout_b.dtype = kBfloat; }},
                      {"dout_a overlaps dout", [](Backward& a) { a.dout_a = a.dout; }},
                      {"dlse_b overlaps dlse_a", [](Backward& a) { a.dlse_b = a.dlse_a; }},
                  });
  EXPECT_EQ(call.stray_writes(), "");
}

// One of two calls that share the keys of `whole` in alternate runs. The first has the sinks.
Call make_part(Device& device, Case whole, Inputs inputs, int part) {
  whole.key_mask = KeyMask::kHoles;
  inputs.key_mask.resize(element_count(whole.key_mask_shape()));
  for (int j = 0; j < std::ssize(inputs.key_mask); ++j) inputs.key_mask[j] = (j / 37 + part) % 2;
  if (part == 1) whole.sinks = Sinks::kNone, whole.dsinks = false;
  return {device, whole, inputs};
}

std::string run_split(Device& device, const Case& c, std::string& title) {
  const auto reference = reference_for(c);
  const Outputs<Expected>& expected = reference->expected;
  const Call whole(device, c, reference->inputs);  // only its tensors are used
  const Call a = make_part(device, c, reference->inputs, 0);
  const Call b = make_part(device, c, reference->inputs, 1);
  title += text(" | ", a.forward_kernel(), " | ", a.backward_kernel(), " | merge");
  const Forward forward{sizeof forward, a.out.view(),     a.lse.view(),    b.out.view(),
                        b.lse.view(),   whole.out.view(), whole.lse.view()};
  const Backward backward{sizeof backward, &forward,      whole.dout.view(), whole.dlse.view(),
                          a.dout.view(),   a.dlse.view(), b.dout.view(),     b.dlse.view()};
  require(a.run_forward());
  require(b.run_forward());
  require(fastattn_attention_merge(whole.plan.get(), device.stream(), &forward));
  require(fastattn_attention_merge_backward(whole.plan.get(), device.stream(), &backward));
  require(a.run_backward());
  require(b.run_backward());

  const auto sum_errors = [&](const char* name, Tensor Call::* gradient, const Expected& want) {
    Values sum = (a.*gradient).read();
    std::ranges::transform(sum, (b.*gradient).read(), sum.begin(), std::plus());
    return mismatch(name, (a.*gradient).shape(), sum, want);
  };
  return whole.forward_errors(expected) + sum_errors("dq", &Call::dq, expected.dq) +
         sum_errors("dk", &Call::dk, expected.dk) + sum_errors("dv", &Call::dv, expected.dv) +
         (c.dsinks ? mismatch("dsinks", a.dsinks, expected.dsinks) : "");
}

TEST_P(AttentionSplit, MergedPartsEqualTheWhole) {
  check_cases(
      device(),
      in_every_type({
          {.group = 2, .batch = ragged({140, 9, 4}, {100, 70, 0}, 1), .causal = true, .dlse = true},
          {.head_dim = 128,
           .batch = padded(70, 150, {70, 5}, {150, 20}),
           .dropout_p = 0.1,
           .sinks = Sinks::kNormal,
           .dlse = true,
           .dsinks = true},
      }),
      run_split);
}

}  // namespace
}  // namespace fastattn::test::attention

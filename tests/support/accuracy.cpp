#include "support/accuracy.h"

#include <atomic>
#include <stdexcept>

#include "support/parallel.h"

namespace fastattn::test {
namespace {

Shape position_of(int64_t index, Shape shape) {
  for (auto axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    const int64_t extent = shape[axis];
    shape[axis] = index % extent;
    index /= extent;
  }
  return shape;
}

}  // namespace

double relative_allowance(fastattn_dtype dtype) {
  return (dtype == kFloat || dtype == kDouble ? 16 : 1) * Format::of(dtype).epsilon();
}

double smallest_term(fastattn_dtype dtype) {
  const Format format = Format::of(dtype);
  return std::ldexp(1.0, format.min_exponent + (dtype == kHalf ? 0 : format.fraction_bits));
}

Expected apply_rule(fastattn_dtype dtype, double factor, Values exact, const Values& plain,
                    Values terms) {
  double worst = 0;
  for (size_t i = 0; i < exact.size(); ++i) {
    // Where the plain formula overflows or nothing is promised, it earns the rest no allowance.
    const double error = std::abs(plain[i] - exact[i]);
    if (std::isfinite(error) && terms[i] < kOnlyFinite) worst = std::max(worst, error);
  }
  const double unit = relative_allowance(dtype), smallest = smallest_term(dtype);
  for (double& term : terms) {
    if (term != 0) term = factor * worst + unit * std::max(term, smallest);
  }
  return {std::move(exact), std::move(terms)};
}

Expected exactly(Values want) {
  Values allowed(want.size(), 0);
  return {std::move(want), std::move(allowed)};
}

std::string mismatch(const char* name, const Shape& shape, const Values& got,
                     const Expected& expected) {
  const auto& [want, allowed] = expected;
  if (got.size() != want.size()) throw std::logic_error(text(name, " has the wrong size"));
  std::atomic<bool> plainly_right = true;
  parallel_ranges(std::ssize(got), 1, [&](int64_t begin, int64_t end) {
    const double *a = got.data(), *b = expected.want.data(), *limit = expected.allowed.data();
    while (begin < end && (std::abs(a[begin] - b[begin]) <= limit[begin] || a[begin] == b[begin]))
      ++begin;
    if (begin < end) plainly_right = false;
  });
  if (plainly_right) return {};

  int64_t bad = 0, nans = 0, first = 0, last = 0, worst = 0;
  double worst_ratio = 0;
  for (int64_t i = 0; i < std::ssize(got); ++i) {
    const double error = std::abs(got[i] - want[i]);
    if (error <= allowed[i] || got[i] == want[i]) continue;
    if (std::isnan(want[i]) && std::isnan(got[i])) continue;
    if (allowed[i] == kInfinity) continue;
    const double ratio = std::isnan(error) || allowed[i] == 0 ? kInfinity : error / allowed[i];
    if (bad++ == 0) first = worst = i;
    last = i;
    nans += std::isnan(got[i]) ? 1 : 0;
    if (ratio > worst_ratio) {
      worst_ratio = ratio;
      worst = i;
    }
  }
  if (bad == 0) return {};
  const auto at = [&](int64_t index) { return shape_text(position_of(index, shape)); };
  return text("  ", name, at(worst), ": got ", got[worst], ", want ", want[worst], ", allowed ",
              allowed[worst], "; ", bad, " of ", shape_text(shape), " bad (", nans, " NaN), from ",
              at(first), " to ", at(last), '\n');
}

}  // namespace fastattn::test

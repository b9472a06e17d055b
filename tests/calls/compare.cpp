#include "calls/compare.h"

#include <algorithm>
#include <cstring>

namespace fastattn::test::calls {
namespace {

bool is_floating(fastattn_dtype dtype) {
  return dtype >= FASTATTN_DTYPE_FLOAT16 && dtype <= FASTATTN_DTYPE_FLOAT64;
}

std::string position(const fastattn_tensor& view, int64_t index) {
  std::string result;
  for (int axis = view.rank - 1; axis >= 0; --axis) {
    result = text(axis > 0 ? "," : "", index % view.shape[axis], result);
    index /= view.shape[axis];
  }
  return text('[', result, ']');
}

bool has_intact_gaps(const Buffer& buffer, Bytes bytes) {
  const int64_t size = fastattn_dtype_size(buffer.view.dtype);
  for_each_run(buffer.view, [&](int64_t offset, int64_t count, int64_t stride) {
    const int64_t together = stride == 1 ? count : 1;
    for (int64_t i = 0; i < count; i += together) {
      const int64_t at = buffer.lead() + (offset + i * stride) * size;
      std::memcpy(&bytes[at], &buffer.image[at], together * size);
    }
  });
  return bytes == buffer.image;
}

// The error allowed for each unit of magnitude.
double relative_allowance(const Buffer& buffer) {
  const Tolerance& tolerance = buffer.tolerance;
  const auto allowance = [&](fastattn_dtype dtype) {
    if (!is_floating(dtype)) return 0.0;
    return (fastattn_dtype_size(dtype) == 2 ? tolerance.short_ulps : tolerance.long_ulps) *
           Format::of(dtype).epsilon();
  };
  return std::max(allowance(buffer.view.dtype), allowance(tolerance.through));
}

void compare_elements(const Buffer& buffer, const Values& got, const Values& want,
                      Verdict& verdict) {
  // WKV-4's fresh pp is -1e30, which says nothing about the other elements.
  constexpr double kSentinel = 1e29;
  double largest = buffer.tolerance.least;
  for (const double value : want) {
    if (std::abs(value) < kSentinel) largest = std::max(largest, std::abs(value));
  }
  const double allowance = relative_allowance(buffer);
  double worst_share = 0;
  int64_t wrong = 0, worst = 0, first = 0, last = 0;
  for (int64_t i = 0; i < std::ssize(want); ++i) {
    if (got[i] == want[i] || (std::isnan(got[i]) && std::isnan(want[i]))) continue;
    double share = std::abs(got[i] - want[i]) / (allowance * std::max(largest, std::abs(want[i])));
    if (std::isnan(share)) share = kInfinity;
    if (share > worst_share) std::tie(worst_share, worst) = std::pair(share, i);
    if (share <= 1) continue;
    if (wrong++ == 0) first = i;
    last = i;
  }
  verdict.share = std::max(verdict.share, worst_share);
  if (wrong == 0) return;
  verdict.errors +=
      text("  ", buffer.name, position(buffer.view, worst), ": got ", got[worst], ", want ",
           want[worst], ", allowed ", allowance * largest, "; ", wrong, " of ", want.size(),
           " bad, from ", position(buffer.view, first), " to ", position(buffer.view, last), '\n');
}

void compare_buffer(const Buffer& buffer, const Bytes& got, const Bytes& want, Verdict& verdict) {
  if (!buffer.is_written()) {
    if (got != buffer.image) verdict.errors += text("  the input ", buffer.name, " changed\n");
    return;
  }
  if (!has_intact_gaps(buffer, got)) {
    verdict.errors += text("  a stray write between the elements of ", buffer.name, '\n');
  }
  const Values wanted = buffer.read(want);
  if (is_floating(buffer.view.dtype) && buffer.role == Role::kOutput && !wanted.empty()) {
    double unwritten = 0;
    decode(buffer.view.dtype, &buffer.image[buffer.lead()], 1, 1, &unwritten);
    if (const auto at = std::ranges::find(wanted, unwritten); at != wanted.end()) {
      verdict.errors += text("  the reference did not write ", buffer.name,
                             position(buffer.view, at - wanted.begin()), '\n');
    }
  }
  if (got == want) return;
  compare_elements(buffer, buffer.read(got), wanted, verdict);
  // A double hides the low bits of a 64-bit integer.
  if (!is_floating(buffer.view.dtype)) verdict.errors += text("  ", buffer.name, " differs\n");
}

}  // namespace

Verdict compare(const Call& call, const Outcome& got, const Outcome& want) {
  Verdict verdict{got.errors};
  if (!want.errors.empty()) verdict.errors += "  in the reference:\n" + want.errors;
  for (size_t i = 0; i < call.steps.size(); ++i) {
    if (got.statuses[i] == want.statuses[i]) continue;
    verdict.errors +=
        text("  ", call.steps[i].name, " gave ", fastattn_status_name(got.statuses[i]), ", want ",
             fastattn_status_name(want.statuses[i]), '\n');
  }
  for (size_t i = 0; i < call.buffers.size(); ++i) {
    compare_buffer(call.buffers[i], got.images[i], want.images[i], verdict);
  }
  return verdict;
}

}  // namespace fastattn::test::calls

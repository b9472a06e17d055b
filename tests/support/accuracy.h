// The accuracy rule. No element's error against float64 may exceed
//
//   factor * (the plain formula's worst error) + (one ulp of the terms summed for that element)
//
// where the plain formula rounds its intermediates to the tensor's type, the factor is 2 for
// results and 3 for gradients, and float32 and float64 get 16 ulps.
#pragma once

#include <string>

#include "support/numbers.h"
#include "support/tensor.h"

namespace fastattn::test {

inline constexpr double kResultFactor = 2, kGradientFactor = 3;

// Terms of at least this size mark an element that only has to be finite, and infinite terms one
// that may hold anything. Terms of 0 mean that nothing was summed, so the element must be exact.
inline constexpr double kOnlyFinite = 1e60;

// The allowance for a sum, relative to the sum of its terms' magnitudes.
double relative_allowance(fastattn_dtype dtype);
// The magnitude below which an ulp stops shrinking. float16 has denormals; those of the other
// types may be flushed to zero.
double smallest_term(fastattn_dtype dtype);

// What a tensor should hold.
struct Expected {
  Values want;  // a NaN or an infinity must be met exactly
  Values allowed;
};

Expected apply_rule(fastattn_dtype dtype, double factor, Values exact, const Values& plain,
                    Values terms);
Expected exactly(Values want);

// Empty if the values pass, or else one line about the worst of them.
std::string mismatch(const char* name, const Shape& shape, const Values& got,
                     const Expected& expected);

inline std::string mismatch(const char* name, const Tensor& tensor, const Expected& expected) {
  return mismatch(name, tensor.shape(), tensor.read(), expected);
}

}  // namespace fastattn::test

// What a dropout mask of rate p must look like.
#pragma once

#include "support/numbers.h"

namespace fastattn::test {

inline constexpr double kSigmas = 5;

// The drops in each row and column of a [side, side] mask have the binomial mean and variance.
void expect_binomial(const Values& mask, int side, double p);

// In standard deviations: the correlation of a[i] and b[i + lag].
double correlation(const Values& a, const Values& b, int64_t lag, double p);

}  // namespace fastattn::test

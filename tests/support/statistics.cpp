#include "support/statistics.h"

#include <gtest/gtest.h>

#include <numeric>

namespace fastattn::test {

void expect_binomial(const Values& mask, int side, double p) {
  Values rows(side), columns(side);
  for (int i = 0; i < side; ++i) {
    const double* row = &mask[int64_t{i} * side];
    rows[i] = side - std::reduce(row, row + side);
    for (int j = 0; j < side; ++j) columns[j] += 1 - row[j];
  }
  // Each row's count of drops is binomial.
  const double mean = side * p, variance = mean * (1 - p);
  EXPECT_NEAR(std::reduce(rows.begin(), rows.end()) / side, mean,
              kSigmas * std::sqrt(variance / side))
      << "p = " << p;
  for (const Values& counts : {rows, columns}) {
    double squares = 0;
    for (const double count : counts) squares += (count - mean) * (count - mean);
    EXPECT_NEAR(squares / side / variance, 1, kSigmas * std::sqrt((2 + 1 / variance) / side))
        << "p = " << p;
  }
}

double correlation(const Values& a, const Values& b, int64_t lag, double p) {
  const int64_t count = std::ssize(a) - lag;
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += (a[i] - (1 - p)) * (b[i + lag] - (1 - p));
  return std::abs(sum) / (p * (1 - p) * std::sqrt(count));
}

}  // namespace fastattn::test

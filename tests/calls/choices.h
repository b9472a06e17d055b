// A source of choices: a fuzzer's bytes for as long as they last, and then a seed.
#pragma once

#include <span>

#include "support/numbers.h"

namespace fastattn::test::calls {

class Choices {
 public:
  explicit Choices(uint64_t seed, std::span<const uint8_t> bytes = {})
      : random_(seed), bytes_(bytes) {}

  // Both ends are included.
  int between(int low, int high) {
    if (bytes_.empty() || high - low > 255) return random_.between(low, high);
    const int byte = bytes_.front();
    bytes_ = bytes_.subspan(1);
    return low + byte % (high - low + 1);
  }
  bool chance(double p) { return between(0, 255) >= 256 * (1 - p); }
  size_t index(size_t count) { return between(0, static_cast<int>(count) - 1); }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[index(choices.size())];
  }
  // For bulk data, which would use the bytes up.
  Random& random() { return random_; }

 private:
  Random random_;
  std::span<const uint8_t> bytes_;
};

}  // namespace fastattn::test::calls

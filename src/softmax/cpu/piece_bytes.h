#pragma once

#include <array>

#include "softmax/cpu/rows.h"

namespace fastattn::softmax {

// The mask or the dropout mask of one piece of a row, as adjacent bytes. Each result is valid until
// the next call.
class PieceBytes {
 public:
  explicit PieceBytes(const Dropout& dropout)
      : dropout_(dropout), key_(dropout.enabled ? dropout.key() : PhiloxKey{}) {}

  const uint8_t* load(const cpu::Matrix& source, int count);
  // 1 for kept and 0 for dropped, from the flat index `first` on.
  const uint8_t* draw(int64_t first, int count);

  static void store(const cpu::Matrix& destination, const uint8_t* bytes, int count);

 private:
  static constexpr int kDraw = 16;  // the elements that one Philox call decides

  const Dropout& dropout_;
  PhiloxKey key_;
  std::array<uint8_t, kPieceLength + kDraw> bytes_{};  // a piece may start within a draw
};

}  // namespace fastattn::softmax

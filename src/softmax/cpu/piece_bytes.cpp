#include "softmax/cpu/piece_bytes.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace fastattn::softmax {

const uint8_t* PieceBytes::load(const cpu::Matrix& source, int count) {
  const uint8_t* first = static_cast<const uint8_t*>(source.data) + source.offset;
  if (source.column_stride == 1) return first;
  for (int i = 0; i < count; ++i) bytes_[i] = first[i * source.column_stride];
  return bytes_.data();
}

const uint8_t* PieceBytes::draw(int64_t first, int count) {
  static_assert(std::endian::native == std::endian::little, "a word's low byte must come first");
  if (!dropout_.enabled) {
    std::fill_n(bytes_.begin(), count, 1);
    return bytes_.data();
  }
  const auto skipped = static_cast<int>(first % kDraw);
  for (int at = 0; at < skipped + count; at += kDraw) {
    PhiloxBlock bits = dropout_.decide(key_, flat_counter((first + at) / kDraw));
    for (uint32_t& word : bits.word) word = word >> 7 & 0x01010101;
    std::memcpy(&bytes_[at], bits.word, kDraw);
  }
  return &bytes_[skipped];
}

void PieceBytes::store(const cpu::Matrix& destination, const uint8_t* bytes, int count) {
  uint8_t* first = static_cast<uint8_t*>(destination.data) + destination.offset;
  const int64_t stride = destination.column_stride;
  if (stride == 1) {
    std::copy_n(bytes, count, first);
  } else {
    for (int i = 0; i < count; ++i) first[i * stride] = bytes[i];
  }
}

}  // namespace fastattn::softmax

// A block layout as bitmaps of granules: squares of gathered_run(s) tokens. Host code only.
#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "shared/block_layout.h"
#include "shared/gather.h"

namespace fastattn::blocksparse {

// Calls visit(first + i) for each set bit i, rising.
template <class Visit>
void for_each_bit(uint64_t bits, int first, const Visit& visit) {
  for (; bits != 0; bits &= bits - 1) visit(first + std::countr_zero(bits));
}

// Calls visit(row, column) for a head's blocks, in the order of their numbers.
template <class Visit>
void for_each_block(const BlockLayout& layout, int head, const Visit& visit) {
  for (int row = 0; row < layout.rows; ++row) {
    const LayoutWord* words = layout.row_start(head, row);
    for (int word = 0; word < layout.row_words; ++word) {
      for_each_bit(words[word].present, 32 * word, [&](int column) { visit(row, column); });
    }
  }
}

class Bitmap {
 public:
  Bitmap() = default;
  Bitmap(int rows, int columns)
      : rows_(rows), columns_(columns), words_(ceil_div(columns, 64)), bits_(rows * words_) {}

  [[nodiscard]] int rows() const { return rows_; }
  [[nodiscard]] int words() const { return static_cast<int>(words_); }
  [[nodiscard]] std::span<const uint64_t> operator[](int row) const {
    return std::span(bits_).subspan(row * words_, words_);
  }
  void set(int row, int column) { bits_[row * words_ + column / 64] |= uint64_t{1} << column % 64; }

  [[nodiscard]] Bitmap transposed() const {
    Bitmap result(columns_, rows_);
    // By bands, so that the 64 rows being written stay in the cache.
    for (int word = 0; word < words_; ++word) {
      for (int row = 0; row < rows_; ++row) {
        for_each_bit((*this)[row][word], 64 * word, [&](int column) { result.set(column, row); });
      }
    }
    return result;
  }

 private:
  int rows_ = 0, columns_ = 0;
  int64_t words_ = 0;  // in a row
  std::vector<uint64_t> bits_;
};

// A row is a granule of the owned axis. It has one part of whole words for each of several heads.
struct Granules {
  int tokens;  // in a granule
  int parts;
  Bitmap present;
  Bitmap partial;   // present, but with a block absent; it has no rows unless s is 8
  Bitmap crossing;  // `present` transposed

  [[nodiscard]] int part_words() const { return present.words() / parts; }
};

// The queries' rows, of `heads` heads one after the other. Several each start at a multiple of 64.
inline Granules query_granules(const BlockLayout& layout, int first_head, int heads) {
  const int size = layout.size(), tokens = gathered_run(size);
  const int rows = ceil_div(layout.rows * size, tokens);
  const int columns = ceil_div(layout.columns * size, tokens);
  const int pitch = heads > 1 ? round_up(rows, 64) : rows;
  const int side = ceil_div(size, tokens), shift = std::countr_zero(static_cast<unsigned>(tokens));
  Bitmap present(heads * pitch, columns), partial;
  if (size < tokens) partial = present;
  for (int part = 0; part < heads; ++part) {
    const int head = first_head + part;
    for_each_block(layout, head, [&](int r, int c) {
      const int row = part * pitch + (r * size >> shift), column = c * size >> shift;
      for (int i = 0; i < side; ++i) {
        for (int j = 0; j < side; ++j) present.set(row + i, column + j);
      }
      // If some of four blocks are absent, one of them is beside a present one.
      if (size < tokens && (layout.find(head, r ^ 1, c) < 0 || layout.find(head, r, c ^ 1) < 0)) {
        partial.set(row, column);
      }
    });
  }
  Bitmap crossing = present.transposed();
  return {tokens, 1, std::move(present), std::move(partial), std::move(crossing)};
}

// The keys' rows, with a part for each of the `heads` heads that `queries` holds.
inline Granules key_granules(Granules queries, int heads) {
  return {queries.tokens, heads, std::move(queries.crossing), queries.partial.transposed(),
          std::move(queries.present)};
}

}  // namespace fastattn::blocksparse

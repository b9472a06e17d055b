// Which blocks of scores are computed: those within the band that is_hidden() does not rule out
// and, of a sparse layout, only the squares that meet a present block.
#pragma once

#include <algorithm>
#include <array>
#include <bit>

#include "attention/cpu/block.h"

namespace fastattn::attention {

// Calls visit(keys) for each block in which `queries` see any of the keys `among`, in rising
// order. `among` is made of whole blocks.
template <class Visit>
void for_each_key_block(const Band& band, const Sequence& sequence, Range queries, Range among,
                        const Visit& visit) {
  const Range seen = band.keys(sequence, queries.begin, queries.end - 1);
  if (seen.begin >= seen.end) return;
  const int end = std::min(seen.end, among.end);
  int first = std::max(seen.begin / kDropoutSquare * kDropoutSquare, among.begin);
  while (first < end) {
    const Range keys = piece(first, kBlockSize - first % kBlockSize, end);
    visit(keys);
    first = keys.end;
  }
}

// Whether the block mask, or the key mask, hides all of a block.
inline bool is_hidden(const ForwardProblem& problem, const Sequence& sequence, const Block& block) {
  const BlockMask& blocks = problem.block_mask;
  if (blocks.exists() && !blocks.meets(block.batch, block.head, block.queries, block.keys))
    return true;
  if (problem.key_mask.data == nullptr) return false;
  for (int key = block.keys.begin; key < block.keys.end; ++key) {
    if (*problem.key_mask.row<uint8_t>(block.batch, sequence.k_start + key, 0) != 0) return false;
  }
  return true;
}

// The squares of up to kBlockSize queries with the keys of one word of a layout's rows.
class SquareMap {
 public:
  SquareMap(const BlockLayout& layout, int head, Range queries, int word) : shift_(layout.shift) {
    for (int query = queries.begin; query < queries.end; query += 8) {
      columns_[(query - queries.begin) / kDropoutSquare] |=
          layout.row_start(head, query >> shift_)[word].present;
    }
  }

  [[nodiscard]] bool empty() const { return columns_ == decltype(columns_){}; }

  // Calls visit(part) for rectangles that cover exactly the present squares of `block`.
  // Neighbouring squares of keys share a rectangle if the same queries meet them.
  template <class Visit>
  void for_each_part(const Block& block, const Visit& visit) const {
    for (int key = block.keys.begin; key < block.keys.end;) {
      const int first_key = key;
      uint32_t squares = meeting(key);
      while (key < block.keys.end && meeting(key) == squares) key += kDropoutSquare;
      while (squares != 0) {
        const int first = std::countr_zero(squares), count = std::countr_one(squares >> first);
        visit(Block{block.batch,
                    block.head,
                    piece(block.queries.begin + first * kDropoutSquare, count * kDropoutSquare,
                          block.queries.end),
                    {first_key, std::min(key, block.keys.end)}});
        squares &= ~0U << (first + count);
      }
    }
  }

 private:
  static constexpr int kSquares = kBlockSize / kDropoutSquare;

  // Bit i says whether the i-th square of queries meets the square of keys from `key`.
  [[nodiscard]] uint32_t meeting(int key) const {
    const auto bit = [&](int position) { return 1U << (position >> shift_) % 32; };
    const uint32_t wanted = bit(key) | bit(key + kDropoutSquare - 1);
    uint32_t squares = 0;
    for (int i = 0; i < kSquares; ++i) squares |= (columns_[i] & wanted) != 0 ? 1U << i : 0;
    return squares;
  }

  int shift_;
  std::array<uint32_t, kSquares> columns_{};  // those present, for each square of queries
};

// Calls visit(block) for the blocks of `strip` that are needed, by rising keys. The strip has up to
// kBlockSize queries, and its keys are whole blocks. Only a sparse call visits some of the queries.
template <class Visit>
void for_each_block(const ForwardProblem& problem, const Sequence& sequence, const Block& strip,
                    const Visit& visit) {
  const auto with_keys = [&](Range keys) {
    return Block{strip.batch, strip.head, strip.queries, keys};
  };
  const BlockLayout& layout = problem.sparsity.layout;
  if (layout.words == nullptr) {
    for_each_key_block(problem.band, sequence, strip.queries, strip.keys, [&](Range keys) {
      if (!is_hidden(problem, sequence, with_keys(keys))) visit(with_keys(keys));
    });
    return;
  }
  const int word_keys = 32 * layout.size();
  for (int first = strip.keys.begin; first < strip.keys.end;) {
    const Range among = piece(first, word_keys - first % word_keys, strip.keys.end);
    const SquareMap map(layout, strip.head, strip.queries, first / word_keys);
    first = among.end;
    if (map.empty()) continue;
    for_each_key_block(problem.band, sequence, strip.queries, among,
                       [&](Range keys) { map.for_each_part(with_keys(keys), visit); });
  }
}

}  // namespace fastattn::attention

// Which Philox call, word and byte decide a score's dropout.
//
// A call covers 4 queries by 4 keys of a 16 x 16 block: positions {2t, 2t + 1, 2t + 8, 2t + 9} on
// both axes. Those are the columns that one thread holds in a tensor-core fragment, so two threads
// use up a call whether queries are the fragment's rows (forward) or its columns (backward).
#pragma once

#include <cstdint>

#include "shared/dropout.h"

namespace fastattn::attention {

// The group of four that a position belongs to.
FASTATTN_PORTABLE uint32_t dropout_group(uint32_t position) {
  return position / 16 * 4 + position % 8 / 2;
}

FASTATTN_PORTABLE PhiloxBlock dropout_counter(int batch, int head, uint32_t query_group,
                                              uint32_t key_group) {
  return {{key_group, query_group, static_cast<uint32_t>(head), static_cast<uint32_t>(batch)}};
}

FASTATTN_PORTABLE constexpr int dropout_word(int query, int key) {
  return query / 8 % 2 * 2 + key / 8 % 2;
}

FASTATTN_PORTABLE constexpr int dropout_byte(int query, int key) { return query % 2 * 2 + key % 2; }

// One element's decision, at the price of a whole call.
FASTATTN_PORTABLE bool is_kept(const Dropout& dropout, PhiloxKey stream, int batch, int head,
                               int query, int key) {
  const PhiloxBlock bits = dropout.decide(
      stream, dropout_counter(batch, head, dropout_group(query), dropout_group(key)));
  return (bits.word[dropout_word(query, key)] >> (8 * dropout_byte(query, key) + 7) & 1) != 0;
}

}  // namespace fastattn::attention

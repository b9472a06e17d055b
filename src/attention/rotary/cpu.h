// Rotating and copying heads on the CPU, for rotary and cache_append.
#pragma once

#include <cstdint>

#include "attention/rotary/rotary.h"
#include "cpu/tile.h"

namespace fastattn::attention {

// A token's [head, channel].
inline cpu::Matrix heads_of(const Rows& rows, fastattn_dtype dtype, int batch, int token) {
  return {rows.data, dtype, rows.offset(batch, token, 0), rows.head_stride, rows.feature_stride};
}

// Between matrices of one type, bit for bit.
void copy_heads(const cpu::Matrix& to, const cpu::Matrix& from, int heads, int channels);

// One thread's memory for rotations.
class Rotator {
 public:
  Rotator(const Rotation& rotation, int head_dim);

  // Reads a row of the tables, or NaN if there is none.
  void move_to(int64_t position);
  // Between matrices of one type, which may be the same.
  void rotate(const cpu::Matrix& to, const cpu::Matrix& from, int heads) const;

 private:
  const Rotation& rotation_;
  int head_dim_;
  cpu::Scratch cos_, sin_, head_;
};

}  // namespace fastattn::attention

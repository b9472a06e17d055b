// Masks with the structure that lets a kernel skip tiles, or run them without the mask.
#pragma once

#include "attention/case.h"

namespace fastattn::test::attention {

// A mask of `shape` [B, H, Sq, Sk].
struct Pattern {
  static constexpr int kTile = 128;

  MaskValues values;
  Shape shape;
  uint64_t seed;

  [[nodiscard]] bool shows(int b, int h, int i, int j) const;

 private:
  [[nodiscard]] Random random_at(int b, int h, int i, int j) const;
  [[nodiscard]] bool tile_shows(int b, int h, int i, int j) const;
};

}  // namespace fastattn::test::attention

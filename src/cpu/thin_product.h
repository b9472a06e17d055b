// Products whose left factor may have so few rows that reading the right one is all of the work.
#pragma once

#include "cpu/tile.h"

namespace fastattn::cpu {

// Up to this many rows each convert b in registers. More share tiles that are converted once.
inline constexpr int kThinRows = 8;

// c = a b, where b is [a.columns, c.columns] with any strides, and any type that load() takes.
// The result does not depend on the threads.
void compute_thin_product(const Tile& c, const Tile& a, const Matrix& b, int threads);

}  // namespace fastattn::cpu

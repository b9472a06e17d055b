// Finding the present blocks, and moving them between a sparse tensor and fp32 tiles.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "blocksparse/problem.h"
#include "cpu/tile.h"

namespace fastattn::blocksparse {

struct ListedBlock {
  int32_t z;
  int32_t start;  // its first token on the axis along which the list runs
};

// The present blocks of each row of a layout, or of each column, in rising order.
class BlockLists {
 public:
  BlockLists(const Extents& extents, bool by_column);

  [[nodiscard]] int lines() const { return lines_; }
  [[nodiscard]] std::span<const ListedBlock> of(int head, int line) const {
    const int64_t index = (by_head_ ? int64_t{head} * lines_ : 0) + line;
    return {blocks_.data() + starts_[index], blocks_.data() + starts_[index + 1]};
  }

 private:
  bool by_head_;
  int lines_;
  std::vector<int64_t> starts_;  // [1 or H][lines], and the end
  std::vector<ListedBlock> blocks_;
};

// One row or column of blocks.
struct Line {
  int batch, head, index;
};

// Numbers the lines in the order [batch][head][line], so that neighbours share their operands.
inline Line line_at(int64_t number, const Extents& extents, int lines) {
  return {static_cast<int>(number / lines / extents.heads),
          static_cast<int>(number / lines % extents.heads), static_cast<int>(number % lines)};
}

// Block z of a line's head, from `row` on.
inline cpu::Matrix matrix_of(const Blocks& blocks, const Line& line, int z, int row = 0) {
  return {blocks.data, blocks.dtype, blocks.offset(line.batch, line.head, z, row),
          blocks.row_stride, blocks.column_stride};
}

// Part of a tile, for moving data only: it has no padding of its own.
inline cpu::Tile columns_of(const cpu::Tile& tile, int first, int count) {
  return {tile.data + first, tile.rows, count, tile.stride};
}

// cpu::load and cpu::store for whole rows of a block. Those of a small block are too short to
// convert a vector at a time, so where they are adjacent they convert as one.
class BlockMover {
 public:
  void load(const cpu::Tile& destination, const cpu::Matrix& source);
  void store(const cpu::Matrix& destination, const cpu::Tile& source);

 private:
  static constexpr int kSmall = 32;

  static bool is_one_run(const cpu::Matrix& matrix, const cpu::Tile& tile) {
    return tile.columns <= kSmall && matrix.column_stride == 1 && matrix.row_stride == tile.columns;
  }

  std::array<float, size_t{kSmall} * kSmall> run_{};
};

void zero_unused_blocks(const Extents& extents, const Blocks& output, int threads);

}  // namespace fastattn::blocksparse

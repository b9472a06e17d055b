#include "blocksparse/cpu/blocks.h"

#include <bit>
#include <cstring>
#include <numeric>

#include "cpu/parallel.h"

namespace fastattn::blocksparse {
namespace {

// Calls visit(z, row, column) for each of a head's blocks, in order.
template <class Visit>
void for_each_block(const BlockLayout& layout, int head, const Visit& visit) {
  int z = 0;
  for (int row = 0; row < layout.rows; ++row) {
    const LayoutWord* words = layout.row_start(head, row);
    for (int word = 0; word < layout.row_words; ++word) {
      for (uint32_t bits = words[word].present; bits != 0; bits &= bits - 1) {
        visit(z++, row, 32 * word + std::countr_zero(bits));
      }
    }
  }
}

// A block's width is a multiple of 8, and a copy of a fixed size needs no call.
void copy_rows(const cpu::Tile& destination, const cpu::Tile& source) {
  for (int j = 0; j < source.columns; j += 8) {
    for (int i = 0; i < source.rows; ++i) {
      std::memcpy(cpu::row_of(destination, i) + j, cpu::row_of(source, i) + j, 8 * sizeof(float));
    }
  }
}

}  // namespace

BlockLists::BlockLists(const Extents& extents, bool by_column)
    : by_head_(extents.layout.head_stride != 0),
      lines_(by_column ? extents.layout.columns : extents.layout.rows) {
  const int heads = by_head_ ? extents.heads : 1;
  const auto for_each_entry = [&](const auto& visit) {
    for (int head = 0; head < heads; ++head) {
      for_each_block(extents.layout, head, [&](int z, int row, int column) {
        visit(int64_t{head} * lines_ + (by_column ? column : row),
              ListedBlock{z, (by_column ? row : column) << extents.layout.shift});
      });
    }
  };
  starts_.resize(int64_t{heads} * lines_ + 1);
  for_each_entry([&](int64_t list, ListedBlock) { ++starts_[list + 1]; });
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  blocks_.resize(starts_.back());
  std::vector<int64_t> ends = starts_;
  for_each_entry([&](int64_t list, ListedBlock block) { blocks_[ends[list]++] = block; });
}

void BlockMover::load(const cpu::Tile& destination, const cpu::Matrix& source) {
  if (!is_one_run(source, destination)) return cpu::load(destination, source);
  cpu::load({run_.data(), 1, destination.rows * destination.columns, 0}, source);
  copy_rows(destination, {run_.data(), destination.rows, destination.columns, destination.columns});
}

void BlockMover::store(const cpu::Matrix& destination, const cpu::Tile& source) {
  if (!is_one_run(destination, source)) return cpu::store(destination, source);
  copy_rows({run_.data(), source.rows, source.columns, source.columns}, source);
  cpu::store(destination, {run_.data(), 1, source.rows * source.columns, 0});
}

void zero_unused_blocks(const Extents& extents, const Blocks& output, int threads) {
  if (extents.fewest_blocks == extents.blocks) return;
  const BlockLayout& layout = extents.layout;
  cpu::parallel_for(threads, int64_t{extents.batch} * extents.heads, [&](int64_t number) {
    const Line line = line_at(number, extents, 1);
    for (int z = layout.first_block(line.head, layout.rows); z < extents.blocks; ++z) {
      cpu::fill(matrix_of(output, line, z), layout.size(), layout.size(), 0);
    }
  });
}

}  // namespace fastattn::blocksparse

#include "attention/cpu/kernels.h"
#include "attention/cpu/scores.h"
#include "attention/dropout_map.h"
#include "cpu/parallel.h"

namespace fastattn::attention {
namespace {

// A group of four is these positions, counted from an even one in the first half of a square.
constexpr int kGroup[] = {0, 1, 8, 9};

int next_group(int first) { return first % 8 == 6 ? first + 10 : first + 2; }

}  // namespace

// Groups that straddle the block's edge are written whole: the buffer is made of whole squares.
cpu::Tile DropoutTile::draw(const Block& block) {
  const cpu::Tile tile = buffer_.tile(size(block.keys), size(block.queries));
  const float values[] = {0, kept_};
  for (int key = 0; key < tile.rows; key = next_group(key)) {
    for (int query = 0; query < tile.columns; query = next_group(query)) {
      const PhiloxBlock bits = dropout_.decide(
          key_, dropout_counter(block.batch, block.head, dropout_group(block.queries.begin + query),
                                dropout_group(block.keys.begin + key)));
      for (const int j : kGroup) {
        for (const int i : kGroup) {
          const uint32_t word = bits.word[dropout_word(i, j)];
          cpu::row_of(tile, key + j)[query + i] = values[word >> (8 * dropout_byte(i, j) + 7) & 1];
        }
      }
    }
  }
  return tile;
}

void dropout_mask_cpu(const DropoutMaskProblem& problem, const Launch& launch) {
  if (problem.queries == 0 || problem.keys == 0) return;
  const ScoreTensor& mask = problem.mask;
  const auto queries = static_cast<int>(problem.queries), keys = static_cast<int>(problem.keys);
  const int bands = ceil_div(queries, kBlockSize);
  const auto write_band = [&](DropoutTile& dropout, int64_t index) {
    Block block{.batch = static_cast<int>(index / bands / problem.heads),
                .head = static_cast<int>(index / bands % problem.heads),
                .queries = piece(static_cast<int>(index % bands) * kBlockSize, kBlockSize, queries),
                .keys = {}};
    for (int first = 0; first < keys; first += kBlockSize) {
      block.keys = piece(first, kBlockSize, keys);
      const cpu::Tile tile = dropout.draw(block);
      for (int i = 0; i < tile.columns; ++i) {
        uint8_t* row = static_cast<uint8_t*>(mask.data) +
                       mask.offset(block.batch, block.head, block.queries.begin + i, first);
        for (int j = 0; j < tile.rows; ++j) {
          row[j * mask.key_stride] = static_cast<uint8_t>(cpu::row_of(tile, j)[i]);
        }
      }
    }
  };
  cpu::parallel_for(
      launch.parallelism, problem.batch * problem.heads * bands,
      [&] { return DropoutTile(problem.dropout, 1); }, write_band);
}

}  // namespace fastattn::attention

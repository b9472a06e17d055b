#include "attention/cpu/scores.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "cpu/half.h"

namespace fastattn::attention {
namespace {

// Calls visit(part) for the parts into which the multiples of `step` cut `range`.
template <class Visit>
void for_each_part(Range range, int step, const Visit& visit) {
  for (int first = range.begin; first < range.end;) {
    const Range part{first, first + std::min(step - first % step, range.end - first)};
    visit(part);
    first = part.end;
  }
}

}  // namespace

void clear_hidden_keys(const cpu::Tile& rows, const BlockMask& mask, const Block& block) {
  if (!mask.exists()) return;
  for_each_part(block.keys, mask.keys, [&](Range keys) {
    if (!mask.meets(block.batch, block.head, block.queries, keys))
      cpu::fill(cpu::rows_of(rows, keys.begin - block.keys.begin, size(keys)), 0);
  });
}

// Whatever is added to a large term is rounded to its last place, and the exponential makes that a
// relative error. Only fp32 would show it, so there the features are summed in short runs.
void ScoreTile::multiply(const cpu::Tile& scores, const cpu::Tile& k,
                         const cpu::Tile& q_transposed) const {
  const int features = q_transposed.rows;
  const int run = problem_.dtype == FASTATTN_DTYPE_FLOAT32 ? 32 : features;
  for (int first = 0; first < features; first += run) {
    const auto product = first == 0 ? kernels_.product : kernels_.add_product;
    product(scores, {k.data + first, k.stride, 1},
            cpu::rows_of(q_transposed, first, std::min(run, features - first)));
  }
}

cpu::Tile ScoreTile::compute(const Sequence& sequence, const Block& block, const cpu::Tile& k,
                             const cpu::Tile& q_transposed, float* slopes) {
  const cpu::Tile scores = scores_.tile(k.rows, q_transposed.columns);
  multiply(scores, k, q_transposed);
  kernels_.scale(scores, problem_.scale);
  if (problem_.softcap > 0) kernels_.soft_cap(scores, problem_.softcap, slopes);
  if (problem_.alibi.data != nullptr) add_alibi(sequence, block, scores);
  if (problem_.bias.data != nullptr) add_bias(block, scores);
  if (problem_.mask.data != nullptr) hide_masked(block, scores);
  if (problem_.block_mask.exists()) hide_blocks(block, scores);
  if (problem_.band.bounded() || problem_.key_mask.data != nullptr) hide(sequence, block, scores);
  if (problem_.has(kDrafts)) hide_drafts(sequence, block, scores);
  if (problem_.sparsity.layout.words != nullptr) hide_sparse(block, scores);
  return scores;
}

// The block's part of the bias or the mask, as [key][query].
cpu::Tile ScoreTile::load(const ScoreTensor& source, fastattn_dtype dtype, const Block& block) {
  const cpu::Tile by_query = by_query_.tile(size(block.queries), size(block.keys));
  const cpu::Tile by_key = by_key_.tile(by_query.columns, by_query.rows);
  cpu::load(by_query,
            {source.data, dtype,
             source.offset(block.batch, block.head, block.queries.begin, block.keys.begin),
             source.query_stride, source.key_stride});
  cpu::transpose(by_key, by_query);
  return by_key;
}

void ScoreTile::add_alibi(const Sequence& sequence, const Block& block,
                          const cpu::Tile& scores) const {
  const float slope = *problem_.alibi.row<float>(block.batch, 0, block.head);
  const int corner = block.queries.begin + problem_.band.shift(sequence) - block.keys.begin;
  for (int j = 0; j < scores.rows; ++j) {
    float* score = cpu::row_of(scores, j);
    for (int i = 0; i < scores.columns; ++i) {
      score[i] -= slope * static_cast<float>(std::abs(corner + i - j));
    }
  }
}

void ScoreTile::add_bias(const Block& block, const cpu::Tile& scores) {
  const cpu::Tile bias = load(problem_.bias, problem_.bias.dtype, block);
  for (int j = 0; j < scores.rows; ++j) {
    float* score = cpu::row_of(scores, j);
    const float* addend = cpu::row_of(bias, j);
    for (int i = 0; i < scores.columns; ++i) score[i] += addend[i];
    for (int i = 0; i < scores.columns; ++i) {
      score[i] = addend[i] <= kHiddenBias ? kMinusInfinity : score[i];
    }
  }
}

void ScoreTile::hide_masked(const Block& block, const cpu::Tile& scores) {
  const cpu::Tile mask = load(problem_.mask, FASTATTN_DTYPE_UINT8, block);
  const float hidden = cpu::from_uint8(0);
  for (int j = 0; j < scores.rows; ++j) {
    float* score = cpu::row_of(scores, j);
    const float* byte = cpu::row_of(mask, j);
    for (int i = 0; i < scores.columns; ++i)
      score[i] = byte[i] == hidden ? kMinusInfinity : score[i];
  }
}

void ScoreTile::hide(const Sequence& sequence, const Block& block, const cpu::Tile& scores) const {
  const Rows& mask = problem_.key_mask;
  for (int j = 0; j < scores.rows; ++j) {
    const int key = block.keys.begin + j;
    const bool masked =
        mask.data != nullptr && *mask.row<uint8_t>(block.batch, sequence.k_start + key, 0) == 0;
    const Range seen_by = masked ? Range{0, 0} : problem_.band.queries(sequence, key, key);
    const auto column = [&](int query) {
      return std::clamp(query, block.queries.begin, block.queries.end) - block.queries.begin;
    };
    float* row = cpu::row_of(scores, j);
    std::fill(row, row + column(seen_by.begin), kMinusInfinity);
    std::fill(row + column(seen_by.end), row + scores.columns, kMinusInfinity);
  }
}

void ScoreTile::hide_drafts(const Sequence& sequence, const Block& block,
                            const cpu::Tile& scores) const {
  const int first = std::max(block.keys.begin, sequence.k_length - sequence.q_length);
  for (int key = first; key < block.keys.end; ++key) {
    float* row = cpu::row_of(scores, key - block.keys.begin);
    for (int i = 0; i < scores.columns; ++i) {
      if (!problem_.draft_shows(sequence, block.queries.begin + i, key)) row[i] = kMinusInfinity;
    }
  }
}

void ScoreTile::hide_blocks(const Block& block, const cpu::Tile& scores) const {
  const BlockMask& mask = problem_.block_mask;
  for_each_part(block.keys, mask.keys, [&](Range keys) {
    for_each_part(block.queries, mask.queries, [&](Range queries) {
      if (mask.shows(block.batch, block.head, queries.begin, keys.begin)) return;
      for (int key = keys.begin; key < keys.end; ++key) {
        float* row = cpu::row_of(scores, key - block.keys.begin);
        std::fill_n(row + (queries.begin - block.queries.begin), size(queries), kMinusInfinity);
      }
    });
  });
}

// Scores past the block's edge may be written too: the buffer is made of whole squares.
void ScoreTile::hide_sparse(const Block& block, const cpu::Tile& scores) const {
  const auto& [layout, mask] = problem_.sparsity;
  // Each of the block's squares meets a present block, and so lies within one that is as large.
  if (mask.data == nullptr && layout.size() >= kDropoutSquare) return;
  const int within = layout.size() - 1;
  for (int j = 0; j < scores.rows; j += 8) {
    for (int i = 0; i < scores.columns; i += 8) {
      const int query = block.queries.begin + i, key = block.keys.begin + j;
      const int z = layout.find(block.head, query >> layout.shift, key >> layout.shift);
      if (z < 0) {
        for (int n = 0; n < 8; ++n) std::fill_n(cpu::row_of(scores, j + n) + i, 8, kMinusInfinity);
      } else if (mask.data != nullptr) {
        for (int n = 0; n < 8; ++n) {
          const uint32_t visible =
              mask.byte(layout.shift, block.head, z, (query & within) + n, (key & within) / 8);
          for (uint32_t hidden = visible ^ 0xFFU; hidden != 0; hidden &= hidden - 1) {
            cpu::row_of(scores, j + std::countr_zero(hidden))[i + n] = kMinusInfinity;
          }
        }
      }
    }
  }
}

}  // namespace fastattn::attention

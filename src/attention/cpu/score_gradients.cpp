#include "attention/cpu/score_gradients.h"

#include <algorithm>

#include "cpu/batch.h"

namespace fastattn::attention {

void ScoreGradients::load_queries(const Sequence& sequence, int head, Range queries) {
  const BackwardProblem& p = problem_;
  const int batch = sequence.batch, token = sequence.q_start + queries.begin, rows = size(queries);
  const cpu::Tile q = q_.tile(rows, p.head_dim), dout = dout_.tile(rows, p.value_dim);
  const cpu::Tile out = v_.tile(rows, p.value_dim);
  const cpu::Tile dout_t = dout_transposed_.tile(p.value_dim, rows);
  cpu::load(q, cpu::matrix_of(p.q, p.dtype, batch, token, head));
  cpu::load(dout, cpu::matrix_of(p.dout, p.dtype, batch, token, head));
  cpu::load(out, cpu::matrix_of(p.out, p.dtype, batch, token, head));
  cpu::transpose(q_transposed_.tile(p.head_dim, rows), q);
  cpu::transpose(dout_t, dout);
  const RowNorm* norms = norms_.of(sequence, head) + queries.begin;
  for (int i = 0; i < rows; ++i) peaks_[i] = norms[i].peak, rests_[i] = norms[i].rest;

  // delta = dot(out, dout), taken from the diagonal of the product that later gives
  // dot(v, dout). They round alike, so they cancel exactly when one key has all the weight.
  for (int first = 0; first < rows; first += cpu::kLanes) {
    const int count = std::min(cpu::kLanes, rows - first);
    const cpu::Tile square = gradients_.tile(count, count);
    kernels_.product(square, cpu::as_is(cpu::rows_of(out, first, count)),
                     {dout_t.data + first, dout_t.rows, count, dout_t.stride});
    for (int i = 0; i < count; ++i) delta_[first + i] = cpu::row_of(square, i)[i];
  }
  if (p.dlse.data == nullptr) return;
  // A score's weight is lse's derivative too. Autograd may give NaN for an lse of -inf.
  for (int i = 0; i < rows; ++i) {
    if (peaks_[i] != kMinusInfinity) delta_[i] -= *p.dlse.row<float>(batch, token + i, head);
  }
}

BlockGradients ScoreGradients::compute(const Sequence& sequence, const Block& block) {
  const BackwardProblem& p = problem_;
  const int token = sequence.k_start + block.keys.begin, kv_head = block.head / p.group;
  const int keys = size(block.keys), queries = size(block.queries), column = column_of(block);
  // The block's part of what load_queries() prepared.
  const auto by_token = [&](const cpu::TileBuffer& buffer, int features) {
    return cpu::rows_of(buffer.tile(kBlockSize, features), column, queries);
  };
  const auto by_feature = [&](const cpu::TileBuffer& buffer, int features) {
    return columns_for(block, buffer.tile(features, kBlockSize));
  };
  const cpu::Tile k = k_.tile(keys, p.head_dim), v = v_.tile(keys, p.value_dim);
  cpu::load(k, cpu::matrix_of(p.k, p.dtype, block.batch, token, kv_head));
  cpu::load(v, cpu::matrix_of(p.v, p.dtype, block.batch, token, kv_head));
  clear_hidden_keys(k, p.block_mask, block);
  clear_hidden_keys(v, p.block_mask, block);

  const cpu::Tile slopes = slopes_.tile(keys, queries);
  const cpu::Tile weights =
      scores_.compute(sequence, block, k, by_feature(q_transposed_, p.head_dim), slopes.data);
  kernels_.exponentiate(weights, &peaks_[column], &rests_[column]);

  // The gradient of the dropped weights, then of the weights, then of the scores.
  const cpu::Tile gradients = gradients_.tile(keys, queries);
  kernels_.product(gradients, cpu::as_is(v), by_feature(dout_transposed_, p.value_dim));
  const cpu::Tile kept = p.dropout.enabled ? dropout_.draw(block) : cpu::Tile{};
  if (p.dropout.enabled) cpu::multiply(gradients, kept);
  kernels_.softmax_gradient(gradients, weights, &delta_[column]);
  return {
      by_token(q_, p.head_dim), by_token(dout_, p.value_dim), k, weights, gradients, kept, slopes};
}

}  // namespace fastattn::attention

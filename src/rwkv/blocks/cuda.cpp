// The operations that chain several kernels.
#include "rwkv/blocks/cuda.h"

#include <algorithm>

#include "rwkv/gemv/linear.h"
#include "rwkv/gemv/one_token.h"
#include "shared/matmul.h"

namespace fastattn::rwkv {

Batch with_shared_slots(Run& run, Batch batch) {
  bool* const shared = run.cutter.take<bool>(batch.count);
  if (batch.slots.data != nullptr && batch.count > 1) batch.shared_slots = shared;
  return batch;
}

std::array<StridedMatrix, kMostMixes> run_shift(Run& run, const Shift& shift,
                                                const RaggedRows& ragged, bool records_fault) {
  const int32_t rows = ragged.rows >= 0 ? ragged.rows : shift.batch.rows();
  std::array<StridedMatrix, kMostMixes> mixed{};
  for (int i = 0; i < std::max(shift.mix_count, 1); ++i)
    mixed.at(i) = take_rows(run, shift.x.dtype, rows, shift.channels);
  if (run.launch != nullptr) launch_shift(shift, mixed, ragged, records_fault, *run.launch);
  return mixed;
}

void run_gpu(const AttProblem& p, Run& run) {
  Shift shift = p.shift;
  const Batch& batch = shift.batch = with_shared_slots(run, p.shift.batch);
  const int32_t width = p.recurrence.channels;
  const StridedMatrix gated = take_rows(run, p.out.dtype, batch.rows(), width);
  const auto recur = [&](const Sums& k, const Sums& v, const Sums& r) {
    launch_wkv({batch, p.recurrence, k, v, r, as_tokens(gated, batch.tokens), nullptr, false},
               *run.launch);
  };
  OneToken token(run, shift);
  const auto product = [&](int mix, const Weight& weight) {
    return TokenProduct{shift.mixes[mix], weight, token.take_row(FASTATTN_DTYPE_FLOAT32, width)};
  };
  const std::array products{product(0, p.key), product(1, p.value), product(2, p.receptance)};
  if (token.takes({p.key, p.value, p.receptance, p.output})) {
    token.begin(products);
    recur({as_tokens(products[0].y, 1)}, {as_tokens(products[1].y, 1)},
          {as_tokens(products[2].y, 1)});
    return token.finish(gated, p.output, p.out);
  }
  const auto mixed = run_shift(run, shift);
  const auto sums = multiply(
      run, batch,
      std::array<Linear, 3>{{{mixed[0], p.key}, {mixed[1], p.value}, {mixed[2], p.receptance}}});
  if (run.launch != nullptr) recur(sums[0], sums[1], sums[2]);
  multiply_and_finish(run, {gated, p.output}, {batch, shift.channels, p.out, {}, shift.x});
}

void run_gpu(const FfnProblem& p, Run& run) {
  Shift shift = p.shift;
  const Batch& batch = shift.batch = with_shared_slots(run, p.shift.batch);
  const StridedMatrix hidden = take_rows(run, p.out.dtype, batch.rows(), p.key.outputs);
  OneToken token(run, shift);
  const StridedMatrix gate = token.take_row(FASTATTN_DTYPE_FLOAT32, shift.channels);
  if (token.takes({p.key, p.receptance, p.value})) {
    token.begin(std::array<TokenProduct, 2>{{{shift.mixes[0], p.key, hidden, Activation::kSquare},
                                             {shift.mixes[1], p.receptance, gate}}});
    return token.finish(hidden, p.value, p.out, gate, p.scale);
  }
  const auto mixed = run_shift(run, shift);
  const std::array<Linear, 2> inner{
      {{mixed[0], p.key, hidden, Activation::kSquare}, {mixed[1], p.receptance}}};
  feed_forward(run, inner, p.value, {batch, shift.channels, p.out, {}, shift.x, {}, p.scale});
}

void run_gpu(const HeadProblem& p, Run& run) {
  const OneToken token(run, p.shift);
  const TokenProduct product{{}, p.weight, p.logits};
  if (token.takes({p.weight})) return token.begin({&product, 1});
  multiply_into(run, p.shift.batch.count, {run_shift(run, p.shift)[0], p.weight}, p.logits, false,
                false);
}

void run_gpu(const Mm8Problem& p, Run& run) {
  multiply_into(run, p.rows, {p.x, p.weight}, p.y, p.accumulate, true);
}

void run_gpu(const GemmProblem& p, Run& run) {
  if (run.launch == nullptr) return;
  const auto batched = [](const StridedMatrix& matrix, int64_t stride) {
    return cuda::BlasMatrix{matrix.data, matrix.dtype, matrix.row_stride, matrix.column_stride,
                            stride};
  };
  matmul({batched(p.c, p.c_stride), batched(p.a, p.a_stride), batched(p.b, p.b_stride), p.rows,
          p.columns, p.depth, p.batch},
         run.tuned(), run.launch->stream);
}

}  // namespace fastattn::rwkv

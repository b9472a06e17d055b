// The operations that chain several kernels.
#include <algorithm>

#include "rwkv/gemv/linear.h"
#include "shared/matmul.h"

namespace fastattn::rwkv {
namespace {

// The batch, with room for what the first kernel finds out about its slots.
Batch with_shared_slots(Run& run, Batch batch) {
  bool* const shared = run.cutter.take<bool>(batch.count);
  if (batch.slots.data != nullptr && batch.count > 1) batch.shared_slots = shared;
  return batch;
}

// The products' inputs.
std::array<StridedMatrix, 3> shift(Run& run, Shift stage, const Batch& batch) {
  stage.batch = batch;
  std::array<StridedMatrix, 3> mixed{};
  for (int i = 0; i < std::max(stage.mix_count, 1); ++i)
    mixed[i] = take_rows(run, stage.x.dtype, stage.batch.rows(), stage.channels);
  if (run.launch != nullptr) launch_shift(stage, mixed, *run.launch);
  return mixed;
}

}  // namespace

void run_gpu(const AttProblem& p, Run& run) {
  const Batch batch = with_shared_slots(run, p.shift.batch);
  const auto mixed = shift(run, p.shift, batch);
  const auto [k, v, r] =
      multiply(run, batch, {{mixed[0], p.key}, {mixed[1], p.value}, {mixed[2], p.receptance}});
  const StridedMatrix gated = take_rows(run, p.out.dtype, batch.rows(), p.recurrence.channels);
  if (run.launch != nullptr)
    launch_wkv({batch, p.recurrence, k, v, r, as_tokens(gated, batch.tokens), nullptr, false},
               *run.launch);
  multiply_and_finish(run, {gated, p.output}, {batch, p.shift.channels, p.out, {}, p.shift.x});
}

void run_gpu(const FfnProblem& p, Run& run) {
  const Batch batch = with_shared_slots(run, p.shift.batch);
  const auto mixed = shift(run, p.shift, batch);
  const auto inner = multiply(run, batch, {{mixed[0], p.key}, {mixed[1], p.receptance}});
  const StridedMatrix hidden = take_rows(run, p.out.dtype, batch.rows(), p.key.outputs);
  if (run.launch != nullptr) {
    launch_pointwise({.batch = batch,
                      .channels = p.key.outputs,
                      .out = as_tokens(hidden, batch.tokens),
                      .value = inner[0],
                      .squares = true},
                     *run.launch);
  }
  multiply_and_finish(run, {hidden, p.value},
                      {batch, p.shift.channels, p.out, {}, p.shift.x, inner[1], p.scale});
}

void run_gpu(const HeadProblem& p, Run& run) {
  multiply_into(run, p.shift.batch.count, {shift(run, p.shift, p.shift.batch)[0], p.weight},
                p.logits, false, false);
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

// What one block of a Division does.
#pragma once

#include "cuda/ptx/numeric.cuh"
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/launch.cuh"
#include "recurrence/cuda/division.h"

namespace fastattn::recurrence {

__device__ __forceinline__ int thread_index() { return static_cast<int>(threadIdx.x); }

__device__ __forceinline__ Member member_of(const Division& division, int sequence) {
  const Batch& batch = division.batch;
  const Flaws flaws{
      batch.slots.data != nullptr && division.shared_slots[sequence],
      division.growing_heads != nullptr && division.growing_heads[sequence] != kNoHead};
  return batch.member(sequence, batch.axis.ragged ? division.highest[sequence] : 0, flaws);
}

// A sequence's first row, counted through the whole batch.
__device__ __forceinline__ int position_of(const Division& division, int sequence) {
  const SequenceAxis& axis = division.batch.axis;
  return axis.ragged ? min(division.highest[sequence], axis.extent) : sequence * axis.extent;
}

struct Work {
  bool active;
  int sequence, head;
  int start, length;  // rows of the token axis
  int state_row;
  int place;          // of a segment, else -1
  int before, after;  // the sequence's other segments
  int position;       // as position_of(), but of this work

  // The index of the state before one of its tokens, among checkpoint_count().
  [[nodiscard]] __device__ __forceinline__ int64_t checkpoint(int token, int interval,
                                                              int heads) const {
    return int64_t{position / interval + sequence + token / interval} * heads + head;
  }
  [[nodiscard]] __device__ __forceinline__ int64_t offset(const Rows& rows, int token) const {
    return rows.offset(sequence, start + token, head);
  }
};

// One head of a sequence, whether that is split or not.
__device__ __forceinline__ Work whole_work(const Division& division, int sequence, int head) {
  const Member member = member_of(division, sequence);
  return {true,
          sequence,
          head,
          member.start,
          member.length,
          member.state_row,
          -1,
          0,
          0,
          position_of(division, sequence)};
}

__device__ __forceinline__ Work find_work(const Division& division, int block) {
  const int unit = block / division.heads, head = block % division.heads;
  const bool whole = unit >= division.places;
  int sequence = whole ? unit - division.places : 0;
  if (sequence >= division.batch.count) return {};
  if (!whole) {
    for (int end = division.batch.count; end - sequence > 1;) {
      const int middle = (sequence + end) / 2;
      (division.first_place(position_of(division, middle)) <= unit ? sequence : end) = middle;
    }
  }
  Work work = whole_work(division, sequence, head);
  const int segments = division.segments(work.length);
  work.active = segments == 0;
  if (whole) return work;
  const int before = unit - division.first_place(work.position),
            skipped = before * division.segment;
  return {before >= 0 && before < segments,
          sequence,
          head,
          work.start + skipped,
          min(work.length - skipped, division.segment),
          work.state_row,
          unit,
          before,
          segments - before - 1,
          work.position + skipped};
}

// Calls fill(sequence, token, head, channel, value) for the block's share of the rows that no
// kernel computes, and gives what a sum over the batch takes from them: NaN after a fault, else 0.
template <class Fill>
__device__ __forceinline__ float fill_blanks(const Division& division, int block, int size,
                                             const Fill& fill) {
  const Batch& batch = division.batch;
  const int sequence = block / division.heads - division.places, head = block % division.heads;
  if (sequence < 0 || (batch.count == 0 && !batch.axis.ragged)) return 0;
  const Member member = batch.count > 0 ? member_of(division, sequence) : Member{};
  const float blank = member.faulty() ? nanf("") : 0.0F;
  // A ragged batch's first and last sequences also see to the rows outside them.
  const int end = member.start + member.rows;
  const int last = sequence + 1 >= batch.count ? batch.axis.extent : end;
  const int warps = static_cast<int>(blockDim.x) / 32;
#pragma unroll 1
  for (const Range rows :
       {Range{0, sequence == 0 ? member.start : 0}, Range{member.start + member.length, last}}) {
    for (int token = rows.begin + thread_index() / 32; token < rows.end; token += warps) {
      for (int channel = cuda::lane_index(); channel < size; channel += 32)
        fill(sequence, token, head, channel, token >= member.start && token < end ? blank : 0.0F);
    }
  }
  return blank;
}

__device__ __forceinline__ void store_element(const Rows& rows, fastattn_dtype dtype, int sequence,
                                              int token, int head, int channel, float value) {
  if (rows.data == nullptr) return;
  cuda::store_float(rows.data, dtype,
                    rows.offset(sequence, token, head) + channel * rows.feature_stride, value);
}

static __device__ __noinline__ void fill_outputs(const Problem& problem, const Division& division,
                                                 int block) {
  fill_blanks(division, block, problem.size,
              [&](auto... where) { store_element(problem.y, problem.dtype, where...); });
}

// Also starts the block's batch sums, if `parts` is given.
static __device__ __noinline__ void fill_gradients(const BackwardProblem& problem,
                                                   const Division& division, int block,
                                                   float* parts) {
  const float blank = fill_blanks(division, block, problem.size, [&](auto... where) {
    for (const Rows* rows : {&problem.dr, &problem.dk, &problem.dv, &problem.da, &problem.db})
      store_element(*rows, problem.dtype, where...);
    store_element(problem.dlog_decay, problem.decay_dtype, where...);
  });
  if (parts == nullptr) return;
  const int count = kBatchSums * problem.size;
  for (int i = thread_index(); i < count; i += static_cast<int>(blockDim.x))
    parts[int64_t{block} * count + i] = blank;
}

// The matrix of a state, or an absent one.
__device__ __forceinline__ StridedMatrix state_of(const States& states, const Work& work) {
  return work.state_row < 0 ? StridedMatrix{} : states.of(work.state_row, work.head);
}

// One of an array of contiguous square matrices.
__device__ __forceinline__ StridedMatrix square_at(float* array, int64_t index, int size) {
  return {array, FASTATTN_DTYPE_FLOAT32, index * size * size, size, 1};
}

__device__ __forceinline__ float& entry(const StridedMatrix& matrix, int row, int column) {
  return static_cast<float*>(matrix.data)[matrix.from(row, column).offset];
}

// WKV-6's u, and zero past the head's size.
__device__ __forceinline__ float bonus_of(const Problem& problem, int head, int channel) {
  const StridedMatrix& u = problem.u;
  return channel < problem.size ? cuda::load_float(u.data, u.dtype, u.from(head, channel).offset)
                                : 0.0F;
}

// Calls body(version) with the version as a constant.
template <class Body>
void with_version(const Problem& problem, const Body& body) {
  if (problem.version == 6) {
    body(std::integral_constant<int, 6>{});
  } else {
    body(std::integral_constant<int, 7>{});
  }
}

}  // namespace fastattn::recurrence

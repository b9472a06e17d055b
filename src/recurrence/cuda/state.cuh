// A warp's 16 rows of a state, or of its gradient, and their products with a chunk.
#pragma once

#include "recurrence/cuda/chunk.cuh"

namespace fastattn::recurrence {

template <int kWidth>
using StateRows = cuda::Fragment<kWidth>;  // [value, key]

template <int kWidth>
__device__ __forceinline__ int row_of(int i) {
  return own_channels<kWidth>() + cuda::lane_row() + 8 * cuda::half_of(i);
}
__device__ __forceinline__ int column_of(int i) { return cuda::lane_column() + cuda::column_of(i); }

// Calls body(i, element) for the thread's elements that a matrix has.
template <int kWidth, class Body>
__device__ __forceinline__ void for_each_entry(const StridedMatrix& matrix, int size,
                                               const Body& body) {
  if (matrix.data == nullptr) return;
#pragma unroll
  for (int i = 0; i < StateRows<kWidth>::kSize; ++i) {
    if (row_of<kWidth>(i) < size && cuda::column_of(i) / 8 * 8 < size)
      body(i, entry(matrix, row_of<kWidth>(i), column_of(i)));
  }
}

template <int kWidth>
__device__ __forceinline__ void store_state(const StateRows<kWidth>& rows,
                                            const StridedMatrix& matrix, int size) {
  for_each_entry<kWidth>(matrix, size, [&](int i, float& to) { to = rows.x[i]; });
}

template <int kWidth>
__device__ __forceinline__ StridedMatrix summary_of(float* array, const Work& work, int heads) {
  return square_at(array, int64_t{work.place} * heads + work.head, kWidth);
}

// What a block starts from: its segment's entry of `linked`, else its sequence's of `given`.
template <int kWidth>
__device__ __forceinline__ StateRows<kWidth> load_state(const Problem& problem, const Work& work,
                                                        const States& given, float* linked) {
  StateRows<kWidth> rows{};
  for_each_entry<kWidth>(
      work.place < 0 ? state_of(given, work) : summary_of<kWidth>(linked, work, problem.heads),
      problem.size, [&](int i, float from) { rows.x[i] = from; });
  return rows;
}

template <class T, int kWidth>
__device__ __forceinline__ void store_rounded(RoundedState<kWidth>& state,
                                              const StateRows<kWidth>& rows) {
#pragma unroll
  for (int i = 0; i < kWidth / 16; ++i)
    store_block(state.blocks[thread_index() / 32][i], rounded<T>(square_of(rows, i)));
}

// rows . tile', as [value, token].
template <class T, int kWidth, class Operand>
__device__ __forceinline__ Square read(const StateRows<kWidth>& rows, const Operand& tile) {
  Square result{};
#pragma unroll
  for (int key = 0; key < kWidth; key += 16)
    add_over_channels<T>(result.x, square_of(rows, key / 16), tile, key);
  return result;
}

// rows += values . tile
template <class T, int kWidth, class Values, class Operand>
__device__ __forceinline__ void write(StateRows<kWidth>& rows, const Values& values,
                                      const Operand& tile) {
#pragma unroll
  for (int key = 0; key < kWidth; key += 16)
    add_over_tokens<T>(&rows.x[key / 2], values, tile, key);
}

template <int kWidth>
__device__ __forceinline__ void decay(StateRows<kWidth>& rows, const float (&total)[kWidth]) {
#pragma unroll
  for (int i = 0; i < StateRows<kWidth>::kSize; i += 2) {
    const float2 factor = *reinterpret_cast<const float2*>(&total[column_of(i)]);
    rows.x[i] *= factor.x, rows.x[i + 1] *= factor.y;
  }
}

// Both are [value, token].
template <bool kFine>
struct Outputs {
  Square y;
  std::conditional_t<kFine, FineBlock, Block> u;  // WKV-7 only
};

// Takes the rows through a chunk, and with kReads computes y. Null values are zeros. kFine: the
// chunk has low pieces.
template <bool kReads, bool kFine, int kWidth, class Chunk>
__device__ __forceinline__ Outputs<kFine> advance(StateRows<kWidth>& rows, const Chunk& chunk,
                                                  const Block* values) {
  using T = typename Chunk::T;
  const auto& m = chunk.template m<kFine>();
  Outputs<kFine> outputs{kReads ? read<T>(rows, chunk.r()) : Square{}, {}};
  Square u{};
  if constexpr (Chunk::kErases) u = read<T>(rows, chunk.a());
  decay(rows, chunk.total);
  if (values != nullptr) {
    if (kReads) add_over_channels<T>(outputs.y.x, *values, m, kRk);
    write<T>(rows, *values, chunk.template k<kFine>());
  }
  if constexpr (Chunk::kErases) {
    add_over_tokens<T>(u.x, Square{u}, m, kInverse);
    if (values != nullptr) add_over_tokens<T>(u.x, *values, m, kSolved);
    outputs.u = rounded_to<T, kFine>(u);
    if (kReads) add_over_channels<T>(outputs.y.x, outputs.u, m, kRb);
    write<T>(rows, outputs.u, chunk.template b<kFine>());
  }
  return outputs;
}

// What a thread sees on its way, that leaves its head to redo_heads().
template <class T>
struct Watch {
  float highest = 0;  // of the log_decay
  bool overflows = false;

  template <int kColumns>
  __device__ __forceinline__ void see(const cuda::Fragment<kColumns>& result) {
    overflows |= overflowed<T>(result);
  }

  // The block calls it, as a barrier. After an overflow it must not store its state, which may
  // be in place of the one that the head starts from again.
  [[nodiscard]] __device__ __forceinline__ bool report(const Findings& findings, const Work& work,
                                                       int heads) const {
    if (highest > 0) atomicMin(&findings.growing_heads[work.sequence], work.head);
    if (__syncthreads_or(overflows ? 1 : 0) == 0) return true;
    if (thread_index() == 0) findings.overflows[work.sequence * heads + work.head] = true;
    return false;
  }
};

// Calls body(T{}, version).
template <class Body>
void with_chunk_types(const Problem& problem, const Body& body) {
  cuda::with_16_bit_type(problem.dtype, [&](auto type) {
    with_version(problem, [&](auto version) { body(type, version); });
  });
}

}  // namespace fastattn::recurrence

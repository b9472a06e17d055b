// A warp's 16 rows of a state, or of its gradient, and their products with a chunk.
#pragma once

#include "rwkv/multihead/cuda/chunk.cuh"

namespace fastattn::rwkv::multihead {

using StateRows = cuda::Fragment<kWidth>;  // [value, key]
using RoundedRows = cuda::PackedFragment<kWidth>;

__device__ __forceinline__ int row_of(int i) {
  return own_channels() + cuda::lane_row() + 8 * cuda::half_of(i);
}
__device__ __forceinline__ int column_of(int i) { return cuda::lane_column() + cuda::column_of(i); }

// Calls body(i, element) for the thread's elements that a matrix has.
template <class Body>
__device__ __forceinline__ void for_each_entry(const StridedMatrix& matrix, int size,
                                               const Body& body) {
  if (matrix.data == nullptr) return;
#pragma unroll
  for (int i = 0; i < StateRows::kSize; ++i) {
    if (row_of(i) < size && cuda::column_of(i) / 8 * 8 < size)
      body(i, entry(matrix, row_of(i), column_of(i)));
  }
}

__device__ __forceinline__ void store_state(const StateRows& rows, const StridedMatrix& matrix,
                                            int size) {
  for_each_entry(matrix, size, [&](int i, float& to) { to = rows.x[i]; });
}

__device__ __forceinline__ StridedMatrix summary_of(float* array, const Work& work, int heads) {
  return square_at(array, int64_t{work.place} * heads + work.head, kWidth);
}

// What a block starts from: its segment's entry of `linked`, else its sequence's of `given`.
__device__ __forceinline__ StateRows load_state(const Problem& problem, const Work& work,
                                                const States& given, float* linked) {
  StateRows rows{};
  for_each_entry(work.place < 0 ? state_of(given, work) : summary_of(linked, work, problem.heads),
                 problem.size, [&](int i, float from) { rows.x[i] = from; });
  return rows;
}

__device__ __forceinline__ void store_rounded(RoundedState& state, const RoundedRows& rows) {
#pragma unroll
  for (int i = 0; i < kWidth / 4; ++i)
    state.words[thread_index() / 32][i / 4][i % 4][cuda::lane_index()] = rows.block[i / 4].x[i % 4];
}

// From shared memory, as [value, key] or transposed.
template <bool kTranspose>
__device__ __forceinline__ Block load_rounded(const RoundedState& state, int values, int keys) {
  const int lane = cuda::lane_index(),
            matrix = kTranspose ? lane / 8 % 2 * 2 + lane / 16 : lane / 8;
  return cuda::load_matrices<kTranspose>(
      cuda::shared_address(&state.words[values][keys][matrix][lane % 8 * 4]));
}

// rows . tile', as [value, token].
template <class T>
__device__ __forceinline__ Square read(const RoundedRows& rows, const Tile& tile) {
  Square result{};
#pragma unroll
  for (int key = 0; key < kWidth; key += 16)
    add_over_channels<T>(result.x, rows.block[key / 16], tile, key);
  return result;
}

// rows += values . tile
template <class T>
__device__ __forceinline__ void write(StateRows& rows, const Block& values, const Tile& tile) {
#pragma unroll
  for (int key = 0; key < kWidth; key += 16)
    add_over_tokens<T>(&rows.x[key / 2], values, tile, key);
}

__device__ __forceinline__ void decay(StateRows& rows, const float (&total)[kWidth]) {
#pragma unroll
  for (int i = 0; i < StateRows::kSize; i += 2) {
    const float2 factor = *reinterpret_cast<const float2*>(&total[column_of(i)]);
    rows.x[i] *= factor.x, rows.x[i + 1] *= factor.y;
  }
}

// WKV-7's U, as [value, token]. Null values are zeros.
template <class T>
__device__ __forceinline__ Block recall(const Chunk<T, 7>& chunk, const RoundedRows& rows,
                                        const Block* values) {
  Square u = read<T>(rows, chunk.readers[1]);
  add_over_channels<T>(u.x, rounded<T>(u), chunk.matrices, kInverse);
  if (values != nullptr) add_over_channels<T>(u.x, *values, chunk.matrices, kSolved);
  return rounded<T>(u);
}

// Takes the rows through a chunk. With kReads it gives Y, as [value, token].
template <bool kReads, class T, int kVersion>
__device__ __forceinline__ Square advance(StateRows& rows, const Chunk<T, kVersion>& chunk,
                                          const Block* values) {
  const RoundedRows before = cuda::pack<T>(rows);
  Square y = kReads ? read<T>(before, chunk.readers[0]) : Square{};
  decay(rows, chunk.total);
  if (values != nullptr) {
    if (kReads) add_over_channels<T>(y.x, *values, chunk.matrices, kRk);
    write<T>(rows, *values, chunk.writers[0]);
  }
  if constexpr (kVersion == 7) {
    const Block u = recall(chunk, before, values);
    if (kReads) add_over_channels<T>(y.x, u, chunk.matrices, kRb);
    write<T>(rows, u, chunk.writers[1]);
  }
  return y;
}

// Calls body(T{}, version).
template <class Body>
void with_chunk_types(const Problem& problem, const Body& body) {
  cuda::with_16_bit_type(problem.dtype, [&](auto type) {
    with_version(problem, [&](auto version) { body(type, version); });
  });
}

}  // namespace fastattn::rwkv::multihead

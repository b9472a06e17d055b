// What the token-by-token kernels share. The rows of a state do not depend on each other, so a
// block keeps a band of them in registers: a thread has 4 rows of kSide keys, and usually 16
// neighbouring lanes share their rows.
#pragma once

#include "cuda/ptx/chunk.cuh"
#include "recurrence/cuda/work.cuh"
#include "recurrence/delta/problem.h"

namespace fastattn::recurrence::serial {

inline constexpr int kRows = 4, kKeyLanes = 16;
inline constexpr int kSteps = 8;  // tokens in shared memory at a time

constexpr int threads_for(int band) { return band / kRows * kKeyLanes; }

// A thread's rows and keys, where kLaneCount lanes that are kApart apart share a row.
template <int kLaneCount, int kApart = 1>
struct Places {
  static constexpr int kLanes = kLaneCount;

  // Within the band.
  static __device__ __forceinline__ int row(int i) {
    const unsigned group = threadIdx.x / (kLanes * kApart) * kApart + threadIdx.x % kApart;
    return static_cast<int>(group) * kRows + i;
  }
  static __device__ __forceinline__ int rank() {
    return static_cast<int>(threadIdx.x / kApart % kLanes);
  }
  static constexpr int key_step(int j) { return j / 4 * 4 * kLanes + j % 4; }
  static __device__ __forceinline__ int key(int j) { return rank() * 4 + key_step(j); }

  // Over the lanes of a row. Of kRows values, each lane gets the sum for own_row().
  template <int kCount>
  static __device__ __forceinline__ float sum(float (&values)[kCount]) {
    cuda::deal_sums<kCount, kApart, kApart * kLanes / 2>(values);
    return values[0];
  }
  static __device__ __forceinline__ int own_row() { return row(rank() / (kLanes / kRows)); }
  // Whether this is the first of the lanes with that row.
  static __device__ __forceinline__ bool stores() { return rank() % (kLanes / kRows) == 0; }
};

using Usual = Places<kKeyLanes>;

// A thread's entries of a vector over the keys.
template <int kSide>
struct Keys {
  float x[kSide];
};

template <int kCount>
__device__ __forceinline__ Keys<kCount / kKeyLanes> own_keys(const float (&all)[kCount]) {
  Keys<kCount / kKeyLanes> own;
#pragma unroll
  for (int j = 0; j < kCount / kKeyLanes; ++j) own.x[j] = all[Usual::key(j)];
  return own;
}

// Past the head's sizes d is 1, and all else is 0.
template <int kSide, int kBand>
struct alignas(16) Token {
  float q[kKeyLanes * kSide], k[kKeyLanes * kSide], d[kKeyLanes * kSide];
  float v[kBand], dy[kBand];  // dy includes the scale
  float beta;
};

// How a thread reaches a state: four keys at a time, four rows, or single elements.
enum class Reach : uint8_t { kKeys, kValues, kElements };

template <int kSide, class Own = Usual>
struct Band {
  float x[kRows][kSide];

  // Calls body(i, j, address) for the first element of each access. The matrix starts at the band's
  // first row, and may go on below its last.
  template <Reach kReach, class Body>
  static __device__ __forceinline__ void visit(const StridedMatrix& matrix, int height, int width,
                                               const Body& body) {
    if (matrix.data == nullptr) return;
    const int64_t across = kReach == Reach::kKeys ? 1 : matrix.column_stride;
    const int rows_left = height - Own::row(0), keys_left = width - Own::key(0);
    float* own = &entry(matrix, Own::row(0), Own::key(0));
#pragma unroll
    for (int i = 0; i < (kReach == Reach::kValues ? 1 : kRows); ++i, own += matrix.row_stride) {
#pragma unroll
      for (int j = 0; j < kSide; j += kReach == Reach::kKeys ? 4 : 1) {
        if (i < rows_left && Own::key_step(j) < keys_left)
          body(i, j, own + Own::key_step(j) * across);
      }
    }
  }

  // An absent matrix is zero.
  template <Reach kReach>
  static __device__ __forceinline__ Band load(const StridedMatrix& matrix, int height, int width) {
    Band band{};
    auto& x = band.x;
    visit<kReach>(matrix, height, width, [&](int i, int j, const float* from) {
      if constexpr (kReach == Reach::kKeys) {
        band.set(i, j, *reinterpret_cast<const float4*>(from));
      } else if constexpr (kReach == Reach::kValues) {
        const float4 four = *reinterpret_cast<const float4*>(from);
        x[0][j] = four.x, x[1][j] = four.y, x[2][j] = four.z, x[3][j] = four.w;
      } else {
        x[i][j] = *from;
      }
    });
    return band;
  }

  template <Reach kReach>
  __device__ __forceinline__ void store(const StridedMatrix& matrix, int height, int width) const {
    visit<kReach>(matrix, height, width, [&](int i, int j, float* to) {
      if constexpr (kReach == Reach::kElements) {
        *to = x[i][j];
      } else {
        const float4 four =
            kReach == Reach::kKeys ? get(i, j) : float4{x[0][j], x[1][j], x[2][j], x[3][j]};
        cuda::store_global(reinterpret_cast<uint4*>(to), __builtin_bit_cast(uint4, four));
      }
    });
  }

  // The same for any matrix.
  static __device__ __forceinline__ Band load(const StridedMatrix& matrix, int height, int width) {
    return has_key_vectors(matrix, width) ? load<Reach::kKeys>(matrix, height, width)
                                          : load<Reach::kElements>(matrix, height, width);
  }
  __device__ __forceinline__ void store(const StridedMatrix& matrix, int height, int width) const {
    if (has_key_vectors(matrix, width)) return store<Reach::kKeys>(matrix, height, width);
    store<Reach::kElements>(matrix, height, width);
  }
  static __device__ __forceinline__ bool has_key_vectors(const StridedMatrix& matrix, int width) {
    return matrix.column_stride == 1 && (width | matrix.offset | matrix.row_stride) % 4 == 0 &&
           reinterpret_cast<uintptr_t>(matrix.data) % 16 == 0;
  }

  [[nodiscard]] __device__ __forceinline__ float4 get(int i, int j) const {
    return {x[i][j], x[i][j + 1], x[i][j + 2], x[i][j + 3]};
  }
  __device__ __forceinline__ void set(int i, int j, float4 four) {
    x[i][j] = four.x, x[i][j + 1] = four.y, x[i][j + 2] = four.z, x[i][j + 3] = four.w;
  }

  // This thread's share of entry i of S . vector.
  [[nodiscard]] __device__ __forceinline__ float share(int i, const Keys<kSide>& vector) const {
    float sum = 0;
#pragma unroll
    for (int j = 0; j < kSide; ++j) sum = fmaf(x[i][j], vector.x[j], sum);
    return sum;
  }
  [[nodiscard]] __device__ __forceinline__ float times(int i, const Keys<kSide>& vector) const {
    float own[] = {share(i, vector)};
    return Own::sum(own);
  }
  // Gives each thread entry own_row() of S . vector.
  [[nodiscard]] __device__ __forceinline__ float read(const Keys<kSide>& vector) const {
    float sums[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) sums[i] = share(i, vector);
    return Own::sum(sums);
  }

  __device__ __forceinline__ void add(int i, float factor, const Keys<kSide>& vector) {
#pragma unroll
    for (int j = 0; j < kSide; ++j) x[i][j] = fmaf(factor, vector.x[j], x[i][j]);
  }

  __device__ __forceinline__ void decay(const Keys<kSide>& d) {
#pragma unroll
    for (auto& row : x) {
#pragma unroll
      for (int j = 0; j < kSide; ++j) row[j] *= d.x[j];
    }
  }

  // A token's write into a state that has decayed already. `v` is that of the thread's rows.
  __device__ __forceinline__ void write(const Keys<kSide>& k, const float* v, float beta) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) add(i, beta * (v[i] - times(i, k)), k);
  }
  template <int kBand>
  __device__ __forceinline__ void write(const Token<kSide, kBand>& token) {
    write(own_keys(token.k), token.v + Own::row(0), token.beta);
  }
};

// A warp reads kCount channels a lane, from `first` on. Those from `size` on are zero.
template <int kCount>
struct Channels {
  cuda::AnyElement elements[kCount];

  __device__ __forceinline__ Channels(const Rows& rows, fastattn_dtype dtype, int64_t offset,
                                      int first, int size) {
    uint32_t lane = cuda::lane_index();
    cuda::pin(lane);  // or warps without a token would prepare these addresses too
    const int channel = first + static_cast<int>(lane),
              bytes = dtype == FASTATTN_DTYPE_FLOAT32 ? 4 : 2;
    const int64_t step = rows.feature_stride * bytes;
    const char* from = static_cast<char*>(rows.data) + offset * bytes + channel * step;
#pragma unroll
    for (int i = 0; i < kCount; ++i, from += 32 * step)
      elements[i] = {from, dtype, 0, channel + 32 * i < size};
  }

  // What normalises them.
  [[nodiscard]] __device__ __forceinline__ float inverse_norm(fastattn_dtype dtype) const {
    float squares = 0;
#pragma unroll
    for (const cuda::AnyElement& element : elements) {
      const float value = element.get(dtype);
      squares = fmaf(value, value, squares);
    }
    return rsqrtf(cuda::lanes_sum(squares) + kNormEpsilon);
  }

  __device__ __forceinline__ void store(float* to, fastattn_dtype dtype, float factor) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      to[cuda::lane_index() + 32 * i] = factor * elements[i].get(dtype);
  }
};

// Brings up to kSteps tokens to shared memory, a warp for each, and gives their count.
template <int kSide, int kBand>
__device__ __forceinline__ int stage(Token<kSide, kBand> (&tokens)[kSteps], const DeltaProblem& p,
                                     const Rows* dy, const Work& work, int first_row, int first) {
  using Wide = Channels<kSide / 2>;
  using Narrow = Channels<kBand / 32>;
  const int count = min(work.length - first, kSteps);
  __syncthreads();
#pragma unroll 1
  for (int t = thread_index() / 32; t < count; t += threads_for(kBand) / 32) {
    const int token = first + t, row = work.start + token, key_head = work.head / p.group();
    const Wide q(p.q, p.dtype, p.q.offset(work.sequence, row, key_head), 0, p.key_size);
    const Wide k(p.k, p.dtype, p.k.offset(work.sequence, row, key_head), 0, p.key_size);
    const Wide log_decay(p.log_decay, p.decay_dtype, work.offset(p.log_decay, token), 0,
                         p.decay == Decay::kNone ? 0 : p.key_size);
    const Narrow v(p.v, p.dtype, work.offset(p.v, token), first_row, p.value_size);
    const cuda::AnyElement beta(p.beta.data, p.beta_dtype, work.offset(p.beta, token), true);
    Token<kSide, kBand>& staged = tokens[t];
    if (dy != nullptr) {
      Narrow(*dy, p.dtype, work.offset(*dy, token), first_row, p.value_size)
          .store(staged.dy, p.dtype, p.scale);
    }
    q.store(staged.q, p.dtype, p.normalize ? q.inverse_norm(p.dtype) : 1);
    k.store(staged.k, p.dtype, p.normalize ? k.inverse_norm(p.dtype) : 1);
    v.store(staged.v, p.dtype, 1);
#pragma unroll
    for (int i = 0; i < kSide / 2; ++i)
      staged.d[cuda::lane_index() + 32 * i] = expf(log_decay.elements[i].get(p.decay_dtype));
    if (cuda::lane_index() == 0) staged.beta = beta.get(p.beta_dtype);
  }
  __syncthreads();
  return count;
}

// Calls body(side) with the keys of a thread as a constant.
template <class Body>
void with_side(const DeltaProblem& problem, const Body& body) {
  if (problem.key_size <= 4 * kKeyLanes) {
    body(std::integral_constant<int, 4>{});
  } else if (problem.key_size <= 8 * kKeyLanes) {
    body(std::integral_constant<int, 8>{});
  } else {
    body(std::integral_constant<int, 16>{});
  }
}

// The batch with nothing split, and with room for survey_batch()'s findings.
inline Division divide_whole(const DeltaProblem& problem, WorkspaceCutter& cutter,
                             Findings& findings) {
  Division division = divide(problem.decays(), cutter);
  findings.growing_heads = cutter.take<int32_t>(problem.batch.count);
  if (problem.decay != Decay::kNone) division.growing_heads = findings.growing_heads;
  return division;
}

}  // namespace fastattn::recurrence::serial

// What a warp does for 16 queries before and after a tuned backward kernel. Eight lanes share a
// row, 8 features each at a time. A thread has four rows, and loads kDepth of them at once.
#pragma once

#include "attention/cuda/common/gradient_buffers.h"
#include "cuda/ptx/chunk.cuh"
#include "cuda/ptx/streaming.cuh"
#include "cuda/ptx/warp.cuh"

namespace fastattn::attention {

template <class T, int kDepth>
class QueryPasses {
 public:
  static constexpr int kRows = 16;

  __device__ __forceinline__ QueryPasses(const BackwardProblem& p, const GradientBuffers& buffers,
                                         const Sequence& sequence, int head, int query)
      : p_(p), buffers_(buffers), sequence_(sequence), head_(head), query_(query) {}

  __device__ __forceinline__ void find_statistics() const {
    // Lane r of a row's eight reports the thread's row r.
    const int own = query_ + group() + 4 * piece();
    const bool reports = piece() < 4 && own < sequence_.q_length;
    const auto load_lse = [&] { return reports ? *row<float>(p_.lse, own) : 0; };
    float lse = kDepth > 1 ? load_lse() : 0, delta = 0;

    const T* out = row<T>(p_.out, query_ + group()) + 8 * piece();
    const T* dout = row<T>(p_.dout, query_ + group()) + 8 * piece();
#pragma unroll 1
    for (int first = 0; first < 4; first += kDepth) {
      float sums[kDepth] = {};
#pragma unroll 1
      for (int feature = 0; feature + 8 * piece() < p_.value_dim; feature += 64) {
        uint4 left[kDepth] = {}, right[kDepth] = {};
#pragma unroll
        for (int r = 0; r < kDepth; ++r) {
          if (!exists(first + r)) continue;
          left[r] = cuda::load_once(out + 4 * r * p_.out.token_stride + feature);
          right[r] = *reinterpret_cast<const uint4*>(dout + 4 * r * p_.dout.token_stride + feature);
        }
#pragma unroll
        for (int r = 0; r < kDepth; ++r) sums[r] = cuda::add_dot<T>(sums[r], left[r], right[r]);
      }
#pragma unroll
      for (int r = 0; r < kDepth; ++r) {
        const float sum = cuda::lanes_sum<8>(sums[r]);
        if (first + r == piece()) delta = sum;
      }
      out += 4 * kDepth * p_.out.token_stride;
      dout += 4 * kDepth * p_.dout.token_stride;
    }
    if (!reports) return;
    if (kDepth == 1) lse = load_lse();
    if (p_.dlse.data != nullptr && lse != -cuda::kInfinity) delta -= *row<float>(p_.dlse, own);
    const int64_t index = buffers_.index(sequence_, head_, own);
    buffers_.lse[index] = base_2_lse(lse, p_.dtype, buffers_.gain(p_, sequence_, head_));
    buffers_.delta[index] = delta;
  }

  __device__ __forceinline__ void clear_sums() const {
    auto* sums = reinterpret_cast<float4*>(buffers_.dq_row(sequence_, head_, 0, query_)) +
                 cuda::lane_index();
#pragma unroll 1
    for (int feature = 0; feature < p_.head_dim; feature += kSlab) {
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        if (exists(r)) sums[32 * r] = {};
      }
      sums += buffers_.rows * (kSlab / 4);
    }
  }

  __device__ __forceinline__ void clear_dq() const {
    for (int r = 0; r < 4 && exists(r); ++r) {
      for (int feature = 8 * piece(); feature < p_.head_dim; feature += 64)
        *reinterpret_cast<uint4*>(row<T>(p_.dq, query_ + group() + 4 * r) + feature) = {};
    }
  }

  __device__ __forceinline__ void round_sums() const {
    const float scale = p_.scale * buffers_.without_gain(p_, sequence_, head_);
    const auto pair = [scale](float low, float high) {
      return cuda::pack_pair<T>(low * scale, high * scale);
    };
    const int own = query_ + group();
#pragma unroll 1
    for (int feature = 8 * piece(); feature < p_.head_dim; feature += 64) {
      const auto* from =
          reinterpret_cast<const float4*>(buffers_.dq_row(sequence_, head_, feature / kSlab, own) +
                                          GradientBuffers::position(own, feature));
      T* to = row<T>(p_.dq, own) + feature;
#pragma unroll 1
      for (int first = 0; first < 4; first += kDepth) {
        float4 sums[kDepth][2];
#pragma unroll
        for (int r = 0; r < kDepth; ++r) {
          if (!exists(first + r)) continue;
          sums[r][0] = __ldcs(from + kSlab * r);
          sums[r][1] = __ldcs(from + kSlab * r + 1);
        }
#pragma unroll
        for (int r = 0; r < kDepth; ++r, from += kSlab, to += 4 * p_.dq.token_stride) {
          if (!exists(first + r)) continue;
          const auto& [a, b] = sums[r];
          *reinterpret_cast<uint4*>(to) = {pair(a.x, a.y), pair(a.z, a.w), pair(b.x, b.y),
                                           pair(b.z, b.w)};
        }
      }
    }
  }

  // These bring to L2 what find_statistics() and round_sums() read.
  __device__ __forceinline__ void prefetch_outputs() const {
    const int own = query_ + cuda::lane_index() % kRows;
    if (own >= sequence_.q_length) return;
    const T* from = cuda::lane_index() < kRows ? row<T>(p_.out, own) : row<T>(p_.dout, own);
#pragma unroll 1
    for (int feature = 0; feature < p_.value_dim; feature += 64)
      cuda::prefetch_to_l2(from + feature);
    if (cuda::lane_index() < kRows) cuda::prefetch_to_l2(row<float>(p_.lse, own));
  }
  __device__ __forceinline__ void prefetch_sums() const {
    const int own = query_ + cuda::lane_index() % kRows;
    if (own >= sequence_.q_length) return;
#pragma unroll 1
    for (int slab = cuda::lane_index() / kRows; slab * kSlab < p_.head_dim; slab += 2)
      cuda::prefetch_to_l2(buffers_.dq_row(sequence_, head_, slab, own));
  }

 private:
  static constexpr int kSlab = GradientBuffers::kSlab;

  static __device__ __forceinline__ int group() { return cuda::lane_index() / 8; }
  static __device__ __forceinline__ int piece() { return cuda::lane_index() % 8; }

  // The thread's row r.
  [[nodiscard]] __device__ __forceinline__ bool exists(int r) const {
    return query_ + group() + 4 * r < sequence_.q_length;
  }
  template <class Element>
  [[nodiscard]] __device__ __forceinline__ Element* row(const Rows& rows, int query) const {
    return rows.row<Element>(sequence_.batch, sequence_.q_start + query, head_);
  }

  const BackwardProblem& p_;
  const GradientBuffers& buffers_;
  const Sequence& sequence_;
  int head_, query_;
};

}  // namespace fastattn::attention

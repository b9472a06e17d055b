// What a warp does for kRows queries before and after a tuned backward kernel. Eight lanes share a
// row, 8 features each at a time. A thread has every fourth row, and loads kDepth of them at once.
#pragma once

#include "attention/cuda/common/gradient_buffers.h"
#include "cuda/ptx/chunk.cuh"
#include "cuda/ptx/streaming.cuh"
#include "cuda/ptx/warp.cuh"

namespace fastattn::attention {

template <class T, int kRows, int kDepth>
class QueryPasses {
 public:
  __device__ __forceinline__ QueryPasses(const BackwardProblem& p, const GradientBuffers& buffers,
                                         const Sequence& sequence, int head, int query)
      : p_(p), buffers_(buffers), sequence_(sequence), head_(head), query_(query) {}

  __device__ __forceinline__ void find_statistics() const {
    // Lane r of a row's eight reports the thread's row r.
    static_assert(kOwnRows <= 8);
    const int own = query_ + group() + 4 * piece(), rows = own_rows();
    const bool reports = piece() < rows;
    const auto load_lse = [&] { return reports ? *row<float>(p_.lse, own) : 0; };
    float lse = kDepth > 1 ? load_lse() : 0, delta = 0;

    const T* out = row<T>(p_.out, query_ + group()) + 8 * piece();
    const T* dout = row<T>(p_.dout, query_ + group()) + 8 * piece();
#pragma unroll 1
    for (int first = 0; first < kOwnRows; first += kDepth) {
      float sums[kDepth] = {};
#pragma unroll 1
      for (int feature = 0; feature + 8 * piece() < p_.value_dim; feature += 64) {
        uint4 left[kDepth] = {}, right[kDepth] = {};
#pragma unroll
        for (int r = 0; r < kDepth; ++r) {
          if (first + r >= rows) continue;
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
    const int rows = own_rows();
    auto* sums = reinterpret_cast<float4*>(buffers_.dq_row(sequence_, head_, 0, query_)) +
                 cuda::lane_index();
#pragma unroll 1
    for (int feature = 0; feature < p_.head_dim; feature += kSlab) {
#pragma unroll
      for (int r = 0; r < kOwnRows; ++r) {
        if (r < rows) sums[32 * r] = {};
      }
      sums += buffers_.rows * (kSlab / 4);
    }
  }

  __device__ __forceinline__ void clear_dq() const {
    for (int r = 0; r < own_rows(); ++r) {
      for (int feature = 8 * piece(); feature < p_.head_dim; feature += 64)
        *reinterpret_cast<uint4*>(row<T>(p_.dq, query_ + group() + 4 * r) + feature) = {};
    }
  }

  __device__ __forceinline__ void round_sums() const {
    const float scale = p_.scale * buffers_.without_gain(p_, sequence_, head_);
    const auto pair = [scale](float low, float high) {
      return cuda::pack_pair<T>(low * scale, high * scale);
    };
#pragma unroll 1
    for (int feature = 8 * piece(); feature < p_.head_dim; feature += 64) {
      const int own = query_ + group();
      const auto* from =
          reinterpret_cast<const float4*>(buffers_.dq_row(sequence_, head_, feature / kSlab, own) +
                                          GradientBuffers::position(own, feature));
      T* to = row<T>(p_.dq, own) + feature;
#pragma unroll 1
      for (int left = own_rows(); left > 0; left -= kDepth) {
        float4 sums[kDepth][2];
#pragma unroll
        for (int r = 0; r < kDepth; ++r) {
          if (r >= left) continue;
          sums[r][0] = __ldcs(from + kSlab * r);
          sums[r][1] = __ldcs(from + kSlab * r + 1);
        }
#pragma unroll
        for (int r = 0; r < kDepth; ++r, from += kSlab, to += 4 * p_.dq.token_stride) {
          if (r >= left) continue;
          const auto& [a, b] = sums[r];
          const uint4 chunk{pair(a.x, a.y), pair(a.z, a.w), pair(b.x, b.y), pair(b.z, b.w)};
          cuda::store_once(to, chunk);
        }
      }
    }
  }

  // Once all lanes have rounded them.
  __device__ __forceinline__ void discard_sums() const {
    for_lines_of_sums([](float* line) { cuda::discard_line(line); });
  }

  // These bring to L2 what round_sums() and find_statistics() read.
  __device__ __forceinline__ void prefetch_sums() const {
    for_lines_of_sums([](float* line) { cuda::prefetch_to_l2(line); });
  }
  __device__ __forceinline__ void prefetch_outputs() const {
    for_each_row([&](int query) {
      const T *out = row<T>(p_.out, query), *dout = row<T>(p_.dout, query);
#pragma unroll 1
      for (int feature = 0; feature < p_.value_dim; feature += 64) {
        cuda::prefetch_to_l2(out + feature);
        cuda::prefetch_to_l2(dout + feature);
      }
      cuda::prefetch_to_l2(row<float>(p_.lse, query));
    });
  }

 private:
  static constexpr int kSlab = GradientBuffers::kSlab, kOwnRows = kRows / 4;

  static __device__ __forceinline__ int group() { return cuda::lane_index() / 8; }
  static __device__ __forceinline__ int piece() { return cuda::lane_index() % 8; }

  // How many of the thread's rows exist; not positive if none does.
  [[nodiscard]] __device__ __forceinline__ int own_rows() const {
    return min((sequence_.q_length - query_ - group() + 3) >> 2, kOwnRows);
  }
  template <class Element>
  [[nodiscard]] __device__ __forceinline__ Element* row(const Rows& rows, int query) const {
    return rows.row<Element>(sequence_.batch, sequence_.q_start + query, head_);
  }

  // With a lane for each.
  template <class Act>
  __device__ __forceinline__ void for_each_row(const Act& act) const {
#pragma unroll 1
    for (int own = cuda::lane_index(); own < min(sequence_.q_length - query_, kRows); own += 32)
      act(query_ + own);
  }
  template <class Act>
  __device__ __forceinline__ void for_lines_of_sums(const Act& act) const {
    static_assert(kSlab * sizeof(float) == 128 && FASTATTN_WORKSPACE_ALIGNMENT % 128 == 0);
    for_each_row([&](int query) {
      float* line = buffers_.dq_row(sequence_, head_, 0, query);
#pragma unroll 1
      for (int feature = 0; feature < p_.head_dim; feature += kSlab, line += buffers_.rows * kSlab)
        act(line);
    });
  }

  const BackwardProblem& p_;
  const GradientBuffers& buffers_;
  const Sequence& sequence_;
  int head_, query_;
};

}  // namespace fastattn::attention

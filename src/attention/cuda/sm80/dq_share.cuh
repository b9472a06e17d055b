// A warp's share of what one step of the mma.sync backward kernel adds to dq.
#pragma once

#include "attention/cuda/common/gradient_buffers.h"
#include "attention/cuda/common/walks.cuh"
#include "cuda/ptx/grid.cuh"
#include "cuda/ptx/mma.cuh"

namespace fastattn::attention {

// One of kWarps parts of Kt.dS. In this transposed form, eight lanes add to neighbouring features.
template <class T, class Shape, int kWarps>
class DqShare {
 public:
  // With a negative head there is nothing to add.
  template <class Place, class Keys, class Gradients>
  __device__ __forceinline__ DqShare(const ForwardProblem& p, const GradientBuffers& buffers,
                                     const Place& site, int warp, const Keys& k,
                                     const Gradients& ds) {
    const int first_slab = (warp >> (kAcross - 1)) * kSlabs,
              first_column = (warp & (kAcross - 1)) * kColumns;
    const auto keys = [&](int f, int at) {
      return cuda::load_left<cuda::Sum::kDownRows>(k, first_slab * kSlab + 16 * f, at);
    };
    cuda::multiply_add<cuda::Sum::kDownRows>(values_, keys, ds, first_column);

    const bool adds = site.head >= 0 && first_slab * kSlab < p.head_dim;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const int query = site.column_at(first_column + kSlot * slot);
      rows_[slot] = adds ? site.sequence.q_length - query : 0;
#pragma unroll
      for (int f = 0; f < 2 * kSlabs; ++f) {
        if (Shape::kGathers || slot == 0) {
          sums_[slot][f] = buffers.dq_row(site.sequence, site.head, first_slab + f / 2, query) +
                           place(lane_column(), 16 * f + lane_row());
          cuda::pin_address(sums_[slot][f]);
        } else {
          sums_[slot][f] = sums_[0][f] + slot * kSlot * kSlab;
        }
      }
    }
  }

  __device__ __forceinline__ void add() const {
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) add(piece);
  }

  // Does that a piece at a time during sums[f] += left[f] . right, because a burst of additions
  // holds up every warp's loads from shared memory. The pieces' branches keep them apart. The
  // compiler moves no load across those, so the loop itself loads ahead.
  template <int kCount, int kDim, int kDepth>
  __device__ __forceinline__ void add_during_product(
      Fragment<kDim> (&sums)[kCount], const cuda::PackedFragment<T, kDepth> (&left)[kCount],
      const cuda::Tile<T, kDepth, kDim>& right) const {
    constexpr int kAhead = 3, kInRow = kDim / 16, kBlocks = kDepth / 16 * kInRow;
    static_assert(kBlocks == 2 * kPieces);
    cuda::Block blocks[kBlocks];
#pragma unroll
    for (int next = 0; next < kBlocks + kAhead; ++next) {
      if (next < kBlocks) {
        blocks[next] =
            cuda::load_right<cuda::Sum::kDownRows>(right, next % kInRow * 16, next / kInRow * 16);
      }
      const int n = next - kAhead;
      if (n < 0) continue;
#pragma unroll
      for (int f = 0; f < kCount; ++f)
        cuda::mma_block<T, T>(&sums[f].x[n % kInRow * 8], left[f].block[n / kInRow], blocks[n]);
      if (n % 2 == 0) add(n / 2);
    }
  }

 private:
  static constexpr int kSlab = GradientBuffers::kSlab;
  static constexpr int kColumns = std::min(Shape::kQueries, 32), kSlots = kColumns / kSlot;
  static constexpr int kAcross = Shape::kQueries / kColumns;  // warps with the same features
  static constexpr int kSlabs = Shape::kDim / kSlab * kAcross / kWarps;
  static constexpr int kPieces = kColumns / 4 * kSlabs;
  static_assert(kAcross <= 2 && kSlab == 32);

  // A lane's own query and feature share no bit with an element's, so their places add up.
  static __device__ __forceinline__ uint32_t place(int query, int feature) {
    return query * kSlab + GradientBuffers::position(query, feature);
  }

  // A piece is a thread's four values of one query and one slab.
  __device__ __forceinline__ void add(int piece) const {
    const int own = piece / kSlabs, slot = own / 4, first = own / 2 % 2 * 4 + own % 2;
    if (lane_column() + column_of(first) >= rows_[slot]) return;
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      const int f = piece % kSlabs * 2 + n / 2, i = first + n % 2 * 2;
      cuda::add_to(sums_[slot][f] + place(column_of(i), 8 * half_of(i)),
                   values_[f].x[8 * slot + i]);
    }
  }

  Fragment<kColumns> values_[2 * kSlabs] = {};
  float* sums_[kSlots][2 * kSlabs];
  int rows_[kSlots];  // that exist, from each slot's first
};

}  // namespace fastattn::attention

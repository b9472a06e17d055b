// A block's steps, and a warp's arithmetic on one step's scores.
#pragma once

#include "attention/cuda/common/keep_bits.cuh"
#include "attention/cuda/fp32/tiles.cuh"
#include "attention/row_norm.h"

namespace fastattn::attention::fp32 {

// One split of the tiles that an owned tile meets, less those that a block mask or layout hides. A
// tile of keys meets the queries of each head of its group in turn.
template <bool kOwnsKeys>
class Steps {
 public:
  __device__ __forceinline__ Steps(const ForwardProblem& p, const Work& work, int split = 0,
                                   int splits = 1)
      : head_(kOwnsKeys ? work.head * p.group : work.head),
        tiles_(kOwnsKeys ? query_tiles<kStreamed, kOwned>(p.band, work)
                         : key_tiles<kOwned, kStreamed>(p.band, work)),
        tile_(tiles_.begin),
        left_((tiles_.end - tiles_.begin) * (kOwnsKeys ? p.group : 1)) {
    if (splits > 1 && left_ > 0) {
      const int each = ceil_div(left_, splits), skipped = split * each;
      left_ = min(each, left_ - skipped);
      head_ += kOwnsKeys ? skipped / (tiles_.end - tiles_.begin) : 0;
      tile_ += kOwnsKeys ? skipped % (tiles_.end - tiles_.begin) : skipped;
    }
    skip_hidden(p, work);
  }

  [[nodiscard]] __device__ __forceinline__ bool any() const { return left_ > 0; }
  // Of the present step: the queries' head, and the first streamed token.
  [[nodiscard]] __device__ __forceinline__ int head() const { return head_; }
  [[nodiscard]] __device__ __forceinline__ int column() const { return tile_ * kStreamed; }

  __device__ __forceinline__ void advance(const ForwardProblem& p, const Work& work) {
    move();
    skip_hidden(p, work);
  }

 private:
  __device__ __forceinline__ void move() {
    --left_;
    ++tile_;
    if (kOwnsKeys && tile_ == tiles_.end) tile_ = tiles_.begin, ++head_;
  }

  __device__ __forceinline__ void skip_hidden(const ForwardProblem& p, const Work& work) {
    if (!p.block_mask.exists() && p.sparsity.layout.words == nullptr) return;
    const Sequence& sequence = work.sequence;
#pragma unroll 1
    for (; any(); move()) {
      const int query = kOwnsKeys ? column() : work.tile * kOwned;
      const int key = kOwnsKeys ? work.tile * kOwned : column();
      const Range queries{query, min(query + (kOwnsKeys ? kStreamed : kOwned), sequence.q_length)};
      const Range keys{key, min(key + (kOwnsKeys ? kOwned : kStreamed), sequence.k_length)};
      if (p.block_mask.exists() ? p.block_mask.meets(sequence.batch, head_, queries, keys)
                                : p.sparsity.layout.meets(head_, queries, keys))
        return;
    }
  }

  int head_;
  Range tiles_;
  int tile_, left_;
};

// The warp's first row in the owned tile. A short sequence keeps one warp busy, so the blocks on a
// multiprocessor start from different warps, and so use different tensor cores.
__device__ __forceinline__ int first_warp_row(const ForwardProblem& p) {
  return cuda::uniform(
      static_cast<int>((threadIdx.x / 32 + blockIdx.x / p.multiprocessors) % kWarps * 16));
}

// Where a warp's sums go: to `result` itself, or to a split's part of the workspace.
__device__ __forceinline__ GlobalRows destination(const Division& division, int slot, int index,
                                                  int first_row, const GlobalRows& result) {
  if (division.splits == 1) return result;
  return {division.sums_of(slot, index, first_row), division.pitch, result.rows, result.columns};
}

// Whether the lengths and the band leave the warp any score.
template <bool kOwnsKeys>
__device__ __forceinline__ bool meets_band(const Band& band, const Site& site) {
  const Sequence& sequence = site.sequence;
  const Range seen = kOwnsKeys ? band.queries(sequence, site.row, site.row + 15)
                               : band.keys(sequence, site.row, site.row + 15);
  return site.row < (kOwnsKeys ? sequence.k_length : sequence.q_length) && site.column < seen.end &&
         site.column + kStreamed > seen.begin;
}

// mask_scores() with every option. Gives whether any of the warp's scores is visible.
template <bool kOwnsKeys, Features kFeatures = kAllFeatures, class OnSlope>
__device__ __forceinline__ bool finish_scores(const ForwardProblem& p, const Site& site,
                                              Scores& scores, const OnSlope& on_slope) {
  const Range clear = kOwnsKeys ? clear_queries(p.band, site.sequence, site.row)
                                : clear_keys(p.band, site.sequence, site.row);
  mask_scores<float, kFeatures, kOwnsKeys>(p, site, clear, scores, on_slope, NoStagedBias{});
  hide_absent<kOwnsKeys>(p.sparsity, site, scores);
  bool visible = false;
#pragma unroll
  for (const float score : scores.x) visible |= score != kMinusInfinity;
  return __any_sync(cuda::kAllLanes, visible);
}

// The subtraction before it is exact where it matters, so this needs no case for large scores.
__device__ __forceinline__ float exponential(float difference) {
  return cuda::fast_exp2(difference * cuda::kLog2E);
}

// The softmax of a warp's 16 queries over the steps so far.
class RunningSoftmax {
 public:
  // Replaces the scores by their weights, and gives the factors of earlier ones.
  __device__ __forceinline__ void add(Scores& scores, float (&factors)[2]) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto own = [&](int j) -> float& { return scores.x[j / 2 * 4 + 2 * half + j % 2]; };
      float top = peak_[half], sum = 0;
#pragma unroll
      for (int j = 0; j < kStreamed / 4; ++j) top = fmaxf(top, own(j));
      top = cuda::lanes_max<4>(top);
      const float shift = top == kMinusInfinity ? 0 : top;
#pragma unroll
      for (int j = 0; j < kStreamed / 4; ++j) {
        own(j) = exponential(__fsub_rn(own(j), shift));
        sum = j == 0 ? own(j) : sum + own(j);
      }
      factors[half] = exponential(peak_[half] - shift);
      total_[half] = fmaf(total_[half], factors[half], sum);
      peak_[half] = top;
    }
  }

  // By the whole warp.
  [[nodiscard]] __device__ __forceinline__ RowWeight row(int half) const {
    return {peak_[half], cuda::lanes_sum<4>(total_[half])};
  }

 private:
  float peak_[2] = {kMinusInfinity, kMinusInfinity};
  float total_[2] = {};  // this thread's share
};

__device__ __forceinline__ float sink_of(const ForwardProblem& p, int head) {
  return p.sinks.data != nullptr ? p.sinks[head] : kMinusInfinity;
}

}  // namespace fastattn::attention::fp32

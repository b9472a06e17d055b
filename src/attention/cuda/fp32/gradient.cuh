// What the kernels of float32 backward share.
#pragma once

#include "attention/cuda/common/gradient_buffers.h"
#include "attention/cuda/fp32/steps.cuh"

namespace fastattn::attention::fp32 {

struct BackwardParams {
  BackwardProblem problem;
  Division division;
  GradientBuffers buffers;
};

// The pass before backward. It leaves every query's RowNorm and delta in the buffers, and unless
// the call is deterministic, zeroes dq.
void find_statistics(const BackwardProblem& problem, const Schedule& queries,
                     const GradientBuffers& buffers, void* stream);

// For a deterministic call, with a division of the queries for kDqResident blocks.
template <int kDim>
void find_ordered_dq(const BackwardParams& params, void* stream);

template <int kDim>
inline constexpr int kDqResident = kDim == 64 ? 3 : 2;

// Computes the scores again. It does nothing unless dbias is wanted.
void bias_gradient(const BackwardProblem& problem, const GradientBuffers& buffers, void* stream);

struct Statistics {
  float peak, rest, delta;
};

// Those of a thread's two rows, for a warp that owns queries.
class RowStatistics {
 public:
  RowStatistics() = default;
  __device__ __forceinline__ RowStatistics(const GradientBuffers& buffers, const Site& site) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int query = site.row + lane_row() + 8 * half;
      if (query >= site.sequence.q_length) continue;
      const int64_t index = buffers.index(site.sequence, site.head, query);
      rows_[half] = {buffers.norms[index].peak, buffers.norms[index].rest, buffers.delta[index]};
    }
  }

  [[nodiscard]] __device__ __forceinline__ Statistics at(int i) const { return rows_[half_of(i)]; }

 private:
  Statistics rows_[2] = {};
};

// Those of a tile of streamed queries, which lie in its rows' spare chunks.
template <int kDim>
struct ColumnStatistics {
  StreamedTile<kDim>& tile;

  // The block starts to copy them, with zeros past the length.
  __device__ __forceinline__ void load_async(const GradientBuffers& buffers,
                                             const Site& site) const {
    const auto row = static_cast<int>(threadIdx.x);
    if (row >= kStreamed) return;
    const int64_t index = buffers.index(site.sequence, site.head, site.column + row);
    const bool exists = site.column + row < site.sequence.q_length;
    const uint32_t to = cuda::shared_address(&tile.rows[row].spare);
    cuda::copy_async<4>(to, &buffers.norms[index].peak, exists);
    cuda::copy_async<4>(to + 4, &buffers.norms[index].rest, exists);
    cuda::copy_async<4>(to + 8, &buffers.delta[index], exists);
  }

  [[nodiscard]] __device__ __forceinline__ Statistics at(int i) const {
    const float4& spare = tile.rows[lane_column() + column_of(i)].spare;
    return {spare.x, spare.y, spare.z};
  }
};

// Turns Q.Kt into the weights that dropout keeps, and dO.Vt into the gradient of the scores: before
// the cap if kThroughCap. Gives whether any score is visible; if not, the results mean nothing.
template <bool kOwnsKeys, bool kThroughCap, class QueryStatistics>
__device__ __forceinline__ bool differentiate(const ForwardProblem& p, const Site& site,
                                              PhiloxKey key, const QueryStatistics& statistics,
                                              Scores& scores, Scores& gradient) {
  const KeepBits<kAllFeatures, kOwnsKeys, kStreamed> keep(p.dropout, key, site);
  if (p.dropout.enabled) keep.drop(gradient);
#pragma unroll
  for (int i = 0; i < Scores::kSize; ++i)
    gradient.x[i] = fmaf(gradient.x[i], p.dropout.keep_scale, -statistics.at(i).delta);
  const auto on_slope = [&](int i, float slope) { gradient.x[i] *= kThroughCap ? slope : 1.0F; };
  if (!finish_scores<kOwnsKeys>(p, site, scores, on_slope)) return false;
#pragma unroll
  for (int i = 0; i < Scores::kSize; ++i) {
    const Statistics row = statistics.at(i);
    const bool hidden = scores.x[i] == kMinusInfinity;
    const float weight = exponential(__fsub_rn(scores.x[i], row.peak) - row.rest);
    scores.x[i] = hidden ? 0 : weight;
    gradient.x[i] = hidden ? 0 : weight * gradient.x[i];
  }
  if (p.dropout.enabled) keep.drop(scores);
  return true;
}

}  // namespace fastattn::attention::fp32

// The running softmax of a warp's 16 queries, over one tile of keys after another.
#pragma once

#include "cuda/fragment.cuh"
#include "kernels/attention/scores.cuh"
#include "kernels/attention/sinks.cuh"

namespace fastattn::attention {

struct RowTotal {
  float lse, factor;  // the second normalises the row
};

class OnlineSoftmax {
 public:
  // Replaces each score by 2^(score * scale - offset).
  template <Variant kVariant, int kColumns>
  __device__ __forceinline__ void exponentiate(const ForwardProblem& p,
                                               Fragment<kColumns>& scores) {
    const float scale = exponent_scale<kVariant>(p);
    // Two chains a row, for the maximum and for the sum, hide the arithmetic's latency.
    float peak[4] = {scores.x[0], scores.x[1], scores.x[2], scores.x[3]};
#pragma unroll
    for (int i = 4; i < kColumns / 2; ++i) peak[i % 4] = fmaxf(peak[i % 4], scores.x[i]);

    float shift[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float largest = cuda::lanes_max<4>(fmaxf(peak[2 * half], peak[2 * half + 1]));
      // Rounded up, so that no exponent overflows however large the scores are.
      const float top = __fmul_ru(largest, scale);
      // A key that its bias hides weighs nothing beside any offset that this lets through.
      const bool moves =
          top > offset_[half] + kSlack && (!may_add_bias(kVariant) || largest > kHiddenBias);
      factor_[half] = moves ? cuda::fast_exp2(offset_[half] - top) : 1.0F;
      if (moves) offset_[half] = top;
      shift[half] = offset_[half] == -cuda::kInfinity ? 0.0F : offset_[half];
    }

    settled_ = __all_sync(cuda::kAllLanes, fminf(offset_[0], offset_[1]) != -cuda::kInfinity);

    float sum[4] = {sum_[0] * factor_[0], 0, sum_[1] * factor_[1], 0};
#pragma unroll
    for (int i = 0; i < kColumns / 2; ++i) {
      scores.x[i] = cuda::fast_exp2(fmaf(scores.x[i], scale, -shift[half_of(i)]));
      sum[i % 4] = i == 1 || i == 3 ? scores.x[i] : sum[i % 4] + scores.x[i];
    }
    sum_[0] = sum[0] + sum[1];
    sum_[1] = sum[2] + sum[3];
  }

  // As exponentiate() and rescale(), and gives the weights rounded. Few tiles have a score far
  // above all earlier ones, so this first tries the present offsets, which needs no maxima.
  template <class T, Variant kVariant, int kColumns, int kDim>
  __device__ __forceinline__ cuda::PackedFragment<kColumns> weigh(const ForwardProblem& p,
                                                                  Fragment<kColumns>& scores,
                                                                  Fragment<kDim>& out) {
    // The first block is rounded last, when it can take the scores' registers.
    cuda::PackedFragment<kColumns> weights;
    Fragment<16> first;
    const auto keep = [&](const Fragment<kColumns>& powers) {
      weights = cuda::pack<T>(powers);
      first = powers.template columns<16>(0);
    };
    float sum[2];
    bool fits = false;
    if (settled_) {
      const float scale = exponent_scale<kVariant>(p);
      Fragment<kColumns> powers;
#pragma unroll
      for (int i = 0; i < kColumns / 2; ++i) {
        powers.x[i] = cuda::fast_exp2(fmaf(scores.x[i], scale, -offset_[half_of(i)]));
        sum[half_of(i)] = i == 0 || i == 2 ? powers.x[i] : sum[half_of(i)] + powers.x[i];
      }
      keep(powers);
      fits = __all_sync(cuda::kAllLanes, sum[0] + sum[1] <= kMostWeight);
      if (fits) sum_[0] += sum[0], sum_[1] += sum[1];
    }
    if (!fits) {
      exponentiate<kVariant>(p, scores);
      rescale(out);
      keep(scores);
    }
    weights.block[0] = cuda::pack<T>(first).block[0];
    return weights;
  }

  // Brings what earlier tiles summed to the latest offset.
  template <int kColumns>
  __device__ __forceinline__ void rescale(Fragment<kColumns>& out) const {
    if (__any_sync(cuda::kAllLanes, factor_[0] != 1 || factor_[1] != 1)) out.scale_rows(factor_);
  }

  // Of one of this thread's two rows. The whole warp calls it.
  [[nodiscard]] __device__ __forceinline__ RowTotal total(int half, float sink) const {
    const float sum = cuda::lanes_sum<4>(sum_[half]);
    // Nothing was visible, or the scores were so huge that rounding the offset lost them all.
    const bool empty = sum < 0x1p-60F;
    const WithSink row =
        with_sink(sink, (offset_[half] + (empty ? 0.0F : __log2f(sum))) * cuda::kLn2, 0);
    return {row.lse, empty ? 0.0F : row.share * cuda::fast_reciprocal(sum)};
  }

  // Normalises `out`, and writes the lse of the 16 queries from site.row.
  template <class Place, int kColumns>
  __device__ __forceinline__ void finish(const ForwardProblem& p, const Place& site,
                                         Fragment<kColumns>& out) const {
    const float sink = p.sinks.data != nullptr ? p.sinks[site.head] : -cuda::kInfinity;
    float inverse[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto [lse, factor] = total(half, sink);
      inverse[half] = factor * p.dropout.keep_scale;
      const Sequence& sequence = site.sequence;
      const int row = site.row + lane_row() + 8 * half;
      if (p.lse.data != nullptr && lane_column() == 0 && row < sequence.q_length)
        *p.lse.row<float>(sequence.batch, sequence.q_start + row, site.head) = lse;
    }
    out.scale_rows(inverse);
  }

 private:
  // The offset follows the maximum only when that outgrows it by this much, so rescaling is rare.
  // The weights stay far below fp16's largest value.
  static constexpr float kSlack = 6;
  static constexpr float kMostWeight = 0x1p14F;  // from weigh(), which fp16 still holds

  float offset_[2] = {-cuda::kInfinity, -cuda::kInfinity};
  float sum_[2] = {0, 0};  // this thread's share of each row
  float factor_[2] = {1, 1};
  bool settled_ = false;  // each of the warp's rows has an offset
};

}  // namespace fastattn::attention

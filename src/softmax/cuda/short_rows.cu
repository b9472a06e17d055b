// The softmax of dense rows of at most 128 elements, and its gradient.
#include <bit>

#include "softmax/cuda/short_share.cuh"

namespace fastattn::softmax {
namespace {

using cuda::kInfinity;

template <class Problem>
struct ShortParams {
  Problem problem;
  int lanes_log2;
};

// Replaces the scores by their probabilities. Hidden ones become 0, even in a row of NaN.
template <int kRows, bool kPacked>
__device__ __forceinline__ void normalise(const ShortShare<kRows, kPacked>& share,
                                          float (&scores)[kRows][kHeld]) {
  float peaks[kRows], totals[kRows], weights[kRows][kHeld];
#pragma unroll
  for (int r = 0; r < kRows; ++r)
    peaks[r] = fmaxf(fmaxf(scores[r][0], scores[r][1]), fmaxf(scores[r][2], scores[r][3]));
  share.reduce(peaks, [](float a, float b) { return fmaxf(a, b); });
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) weights[r][i] = softmax_weight(scores[r][i], peaks[r]);
    totals[r] = (weights[r][0] + weights[r][1]) + (weights[r][2] + weights[r][3]);
  }
  share.reduce(totals, [](float a, float b) { return a + b; });
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    const float inverse = cuda::fast_reciprocal(totals[r]);
#pragma unroll
    for (int i = 0; i < kHeld; ++i)
      scores[r][i] = scores[r][i] == -kInfinity ? 0.0F : weights[r][i] * inverse;
  }
}

// Replaces the gradients of the probabilities by those of x. Where a probability is 0, they are 0.
template <int kRows, bool kPacked>
__device__ __forceinline__ void differentiate(const ShortShare<kRows, kPacked>& share, float scale,
                                              const float (&weights)[kRows][kHeld],
                                              float (&u)[kRows][kHeld]) {
  float means[kRows] = {};
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (weights[r][i] != 0) means[r] = fmaf(weights[r][i], u[r][i], means[r]);
    }
  }
  share.reduce(means, [](float a, float b) { return a + b; });
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i)
      u[r][i] = weights[r][i] == 0 ? 0.0F : scale * weights[r][i] * (u[r][i] - means[r]);
  }
}

// The flat passes have no options, and rows that lie end to end.
template <class T, bool kPacked>
struct FlatForward {
  static constexpr int kRows = 4, kResident = 4;
  using Problem = ForwardProblem;

  static __device__ __forceinline__ void run(const Problem& p,
                                             const ShortShare<kRows, kPacked>& share) {
    Held<T> x[kRows];
    share.load_flat(p.x, x);
    float s[kRows][kHeld];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
#pragma unroll
      for (int i = 0; i < kHeld; ++i)
        s[r][i] = share.exists(i) ? __fmul_rn(cuda::widen(x[r].x[i]), p.scale) : -kInfinity;
    }
    normalise(share, s);
    share.template store_flat<T>(p.out, s);
  }
};

template <class T, bool kPacked>
struct FlatBackward {
  static constexpr int kRows = 4, kResident = 4;
  using Problem = BackwardProblem;

  static __device__ __forceinline__ void run(const Problem& p,
                                             const ShortShare<kRows, kPacked>& share) {
    Held<T> probabilities[kRows], dout[kRows];
    share.load_flat(p.probabilities, probabilities);
    share.load_flat(p.dout, dout);
    float weights[kRows][kHeld], u[kRows][kHeld];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
#pragma unroll
      for (int i = 0; i < kHeld; ++i) {
        weights[r][i] = share.exists(i) ? cuda::widen(probabilities[r].x[i]) : 0.0F;
        u[r][i] = cuda::widen(dout[r].x[i]);
      }
    }
    differentiate(share, p.scale, weights, u);
    share.template store_flat<T>(p.dx, u);
  }
};

template <class T, bool kPacked>
struct FullForward {
  static constexpr int kRows = 2, kResident = 3;
  using Problem = ForwardProblem;

  static __device__ __forceinline__ void run(const Problem& p,
                                             const ShortShare<kRows, kPacked>& share) {
    const DenseRow places[kRows] = {{p.space, share.row(0)}, {p.space, share.row(1)}};
    const bool wide = sizeof(T) == 2 && p.bias_dtype != p.dtype;
    int visible[kRows];
    Held<T> x[kRows], bias[kRows] = {};
    Held<float> wide_bias[kRows] = {};
    Held<uint8_t> mask[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const DenseRow& place = places[r];
      const int64_t hidden = p.causal ? place.queries - 1 - place.query : 0;
      visible[r] = place.exists ? static_cast<int>(max(place.length - hidden, int64_t{0})) : 0;
      x[r] = share.load(place.view<const T>(p.x), visible[r]);
      mask[r] = share.load(place.view<const uint8_t>(p.mask), visible[r]);
      if (wide) {
        wide_bias[r] = share.load(place.view<const float>(p.bias), visible[r]);
      } else {
        bias[r] = share.load(place.view<const T>(p.bias), visible[r]);
      }
    }
    const uint32_t kept = share.draw(p.dropout);
    float s[kRows][kHeld];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
#pragma unroll
      for (int i = 0; i < kHeld; ++i) {
        const float added = wide ? wide_bias[r].x[i] : cuda::widen(bias[r].x[i]);
        const bool shown =
            share.position(i) < visible[r] && (p.mask.data == nullptr || mask[r].x[i] != 0);
        s[r][i] = shown ? fmaf(cuda::widen(x[r].x[i]), p.scale, added) : -kInfinity;
      }
    }
    normalise(share, s);
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const DenseRow& place = places[r];
      const int end = place.exists ? place.length : 0;
      const auto is_kept = [&](int i) { return (kept >> (r * kHeld + i) & 1) != 0; };
      share.store(place.view<T>(p.probabilities), end, [&](int i) { return s[r][i]; });
      share.store(place.view<uint8_t>(p.kept), end, is_kept);
      share.store(place.view<T>(p.out), end,
                  [&](int i) { return (is_kept(i) ? s[r][i] : 0.0F) * p.dropout.keep_scale; });
    }
  }
};

template <class T, bool kPacked>
struct FullBackward {
  static constexpr int kRows = 2, kResident = 3;
  using Problem = BackwardProblem;

  static __device__ __forceinline__ void run(const Problem& p,
                                             const ShortShare<kRows, kPacked>& share) {
    const bool is_stored = p.kept.data != nullptr;
    int end[kRows];
    Held<T> probabilities[kRows], dout[kRows];
    Held<uint8_t> stored[kRows] = {};
    RowView<T> dx[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const DenseRow place(p.space, share.row(r));
      end[r] = place.exists ? place.length : 0;
      probabilities[r] = share.load(place.view<const T>(p.probabilities), end[r]);
      dout[r] = share.load(place.view<const T>(p.dout), end[r]);
      if (is_stored) stored[r] = share.load(place.view<const uint8_t>(p.kept), end[r]);
      dx[r] = place.view<T>(p.dx);
    }
    const uint32_t drawn = is_stored ? 0 : share.draw(p.dropout);
    float weights[kRows][kHeld], u[kRows][kHeld];
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
#pragma unroll
      for (int i = 0; i < kHeld; ++i) {
        const bool kept = stored[r].x[i] != 0 || (drawn >> (r * kHeld + i) & 1) != 0;
        weights[r][i] = cuda::widen(probabilities[r].x[i]);
        u[r][i] = kept ? cuda::widen(dout[r].x[i]) : 0.0F;
      }
    }
    differentiate(share, p.scale * p.dropout.keep_scale, weights, u);
#pragma unroll
    for (int r = 0; r < kRows; ++r) share.store(dx[r], end[r], [&](int i) { return u[r][i]; });
  }
};

// A Pass has a Problem, kRows for each thread, and kResident blocks for each multiprocessor.
template <class Pass>
__global__ void __launch_bounds__(kThreads, Pass::kResident)
    short_kernel(const __grid_constant__ ShortParams<typename Pass::Problem> params) {
  Pass::run(params.problem, {params.problem.space, params.lanes_log2});
}

// Whether every row of the tensor is a whole number of aligned Held.
bool is_packed(const RowSpace& space, const RowTensor& tensor, size_t element_bytes) {
  if (tensor.data == nullptr) return true;
  return space.length % kHeld == 0 && tensor.step == 1 &&
         reinterpret_cast<uintptr_t>(tensor.data) % (kHeld * element_bytes) == 0 &&
         std::all_of(tensor.strides, tensor.strides + space.axes,
                     [](int64_t stride) { return stride % kHeld == 0; });
}

bool is_flat(const RowSpace& space, const RowTensor& tensor) {
  return space.axes == 1 && tensor.strides[0] == space.length &&
         (tensor.step == 1 || space.length == 1);
}

template <template <class, bool> class Pass, class T, class Problem>
void launch_short(const Problem& problem, bool packed, const Launch& launch) {
  const auto lanes = std::bit_ceil(static_cast<uint32_t>(ceil_div(problem.space.length, kHeld)));
  const int64_t block_rows = int64_t{kThreads / lanes} * Pass<T, true>::kRows;
  const cuda::Grid grid{ceil_div(problem.space.rows, block_rows), kThreads};
  const ShortParams<Problem> params{problem, std::countr_zero(lanes)};
  if (packed) {
    cuda::launch_kernel<short_kernel<Pass<T, true>>>(grid, launch.stream, params);
  } else {
    cuda::launch_kernel<short_kernel<Pass<T, false>>>(grid, launch.stream, params);
  }
}

}  // namespace

void forward_short_rows(const ForwardProblem& p, bool is_plain, const Launch& launch) {
  cuda::with_float_type(p.dtype, [&]<class T>(T) {
    const RowSpace& space = p.space;
    const bool packed = is_packed(space, p.x, sizeof(T)) && is_packed(space, p.out, sizeof(T)) &&
                        is_packed(space, p.probabilities, sizeof(T)) &&
                        is_packed(space, p.bias, p.bias_dtype == p.dtype ? sizeof(T) : 4) &&
                        is_packed(space, p.mask, 1) && is_packed(space, p.kept, 1);
    if (is_plain && !p.causal && is_flat(space, p.x) && is_flat(space, p.out)) {
      launch_short<FlatForward, T>(p, packed, launch);
    } else {
      launch_short<FullForward, T>(p, packed, launch);
    }
  });
}

void backward_short_rows(const BackwardProblem& p, const Launch& launch) {
  cuda::with_float_type(p.dtype, [&]<class T>(T) {
    const RowSpace& space = p.space;
    const bool packed = is_packed(space, p.probabilities, sizeof(T)) &&
                        is_packed(space, p.dout, sizeof(T)) && is_packed(space, p.dx, sizeof(T)) &&
                        is_packed(space, p.kept, 1);
    if (!p.dropout.enabled && p.kept.data == nullptr && is_flat(space, p.probabilities) &&
        is_flat(space, p.dout) && is_flat(space, p.dx)) {
      launch_short<FlatBackward, T>(p, packed, launch);
    } else {
      launch_short<FullBackward, T>(p, packed, launch);
    }
  });
}

}  // namespace fastattn::softmax

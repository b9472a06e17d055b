// LayerNorm and the token shift. A block takes one token, and normalises the one before it again.
// The first token's block alone reads and writes the state, which may therefore be in place.
#include <algorithm>

#include "kernels/general_product.cuh"
#include "kernels/row_access.cuh"
#include "rwkv/cuda/members.cuh"

namespace fastattn::rwkv {
namespace {

using fastattn::element;
using fastattn::set_element;

struct Params {
  Shift shift;
  StridedMatrix mixed[3];
  FaultSink faults;
};

template <class T>
class NormalToken {
 public:
  NormalToken() = default;
  // The whole block constructs it.
  __device__ __forceinline__ NormalToken(const Shift& p, const Team& team, int b, int t)
      : x_{static_cast<const T*>(p.x.data) + p.x.offset(b, t, 0), p.x.channel_stride} {
    const auto average = [&](const auto& term) {
      float sum = 0;
#pragma unroll 4
      for (int c = team.rank(); c < p.channels; c += team.size())
        sum += term(static_cast<float>(x_[c]));
      return team.sum(sum) / static_cast<float>(p.channels);
    };
    mean_ = average([](float x) { return x; });
    inverse_deviation_ =
        rsqrtf(average([&](float x) { return (x - mean_) * (x - mean_); }) + kLayerNormEpsilon);
  }

  [[nodiscard]] __device__ __forceinline__ float z(int c, float weight, float bias) const {
    return static_cast<T>(
        fmaf((static_cast<float>(x_[c]) - mean_) * inverse_deviation_, weight, bias));
  }

 private:
  Strided<const T> x_ = {};
  float mean_ = 0, inverse_deviation_ = 0;
};

// A prefetch changes no value, so it may come before the wait.
__device__ void prefetch_vectors(const Shift& p) {
  const auto prefetch = [&](const StridedMatrix& vector) {
    const int64_t size = vector.dtype == FASTATTN_DTYPE_FLOAT32 ? 4 : 2;
    const auto c = static_cast<int>(threadIdx.x * 16);
    if (vector.data != nullptr && c < p.channels)
      cuda::prefetch_to_l2(static_cast<const char*>(vector.data) + c * vector.row_stride * size);
  };
  prefetch(p.ln_weight);
  prefetch(p.ln_bias);
#pragma unroll
  for (const StridedMatrix& mix : p.mixes) prefetch(mix);
  prefetch(p.state_in.transposed());
}

template <class T>
__global__ void __launch_bounds__(1024) shift_kernel(const __grid_constant__ Params params) {
  const Shift& p = params.shift;
  if (blockIdx.x == 0) prefetch_vectors(p);
  join_stream(true);
  record_first_fault(p.batch, params.faults);
  const uint32_t tokens = max(p.batch.tokens, 1);
  const auto b = static_cast<int>(blockIdx.x / tokens), t = static_cast<int>(blockIdx.x % tokens),
             row = static_cast<int>(blockIdx.x);
  const Member member = p.batch.member(b);
  const Team team(static_cast<int>(blockDim.x));
  const bool owns_state = t == 0 && member.state_row >= 0,
             saves = owns_state && p.state_out.data != nullptr;
  const auto old_state = [&](int c) {
    return owns_state && p.state_in.data != nullptr ? element(p.state_in, member.state_row, c)
                                                    : 0.0F;
  };
  const auto mixed = [&](int i, int c) -> T& {
    return static_cast<T*>(params.mixed[i].data)[row * params.mixed[i].row_stride + c];
  };

  if (t >= member.length) {
    for (int c = team.rank(); c < p.channels; c += team.size()) {
      if (saves) set_element(p.state_out, member.state_row, c, old_state(c));
      if (p.batch.tokens == 0) continue;
      if (p.z.data != nullptr) set_element(p.z, b, t, c, blank_value(member));
      for (int i = 0; i < p.mix_count; ++i) mixed(i, c) = 0.0F;
    }
    return;
  }

  const NormalToken<T> own(p, team, b, t);
  // The token before this one, or for the first token's block the last.
  const int other_index = t > 0 ? t - 1 : (saves ? member.length - 1 : 0);
  const NormalToken<T> other = other_index == t ? own : NormalToken<T>(p, team, b, other_index);
  constexpr int kBatch = 2;  // channels whose loads are all issued before any store
  for (int first = team.rank(); first < p.channels; first += kBatch * team.size()) {
    float z[kBatch], other_z[kBatch], before[kBatch], shares[kBatch][3] = {};
#pragma unroll
    for (int k = 0; k < kBatch; ++k) {
      const int c = min(first + k * team.size(), p.channels - 1);
      const float weight = element(p.ln_weight, c, 0), bias = element(p.ln_bias, c, 0);
      z[k] = own.z(c, weight, bias);
      other_z[k] = other.z(c, weight, bias);
      before[k] = t > 0 ? other_z[k] : old_state(c);
#pragma unroll
      for (int i = 0; i < 3; ++i) shares[k][i] = i < p.mix_count ? element(p.mixes[i], c, 0) : 1.0F;
    }
#pragma unroll
    for (int k = 0; k < kBatch; ++k) {
      const int c = first + k * team.size();
      if (c >= p.channels) break;
#pragma unroll
      for (int i = 0; i < 3; ++i) {
        if (i < max(p.mix_count, 1))
          mixed(i, c) = z[k] * shares[k][i] + before[k] * (1 - shares[k][i]);
      }
      if (p.z.data != nullptr) set_element(p.z, b, t, c, z[k]);
      if (saves) set_element(p.state_out, member.state_row, c, other_z[k]);
    }
  }
}

}  // namespace

void launch_shift(const Shift& shift, std::span<const StridedMatrix> mixed, const Launch& launch) {
  Params params{shift, {}, launch.faults};
  std::ranges::copy(mixed, params.mixed);
  const int64_t blocks = int64_t{shift.batch.count} * std::max(shift.batch.tokens, 1);
  const int threads = blocks < launch.parallelism && shift.channels > 512 ? 1024 : 256;
  cuda::with_float_type(shift.x.dtype, [&]<class T>(T) {
    cuda::launch_kernel<shift_kernel<T>>({blocks, threads, 0, launch.overlaps}, launch.stream,
                                         params);
  });
}

}  // namespace fastattn::rwkv

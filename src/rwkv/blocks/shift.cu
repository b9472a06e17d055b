// LayerNorm and the token shift. A block takes one token, and normalises the one before it again.
// The first token's block alone reads and writes the state, which may therefore be in place.
#include <algorithm>

#include "cuda/ptx/chunk.cuh"
#include "rwkv/members.cuh"
#include "shared/general_product.cuh"

namespace fastattn::rwkv {
namespace {

using cuda::Packet;
using fastattn::element;

constexpr int kThreads = 256;
constexpr int kMixesAtOnce = 3;  // whose vectors a thread holds

struct Params {
  Shift shift;
  StridedMatrix mixed[kMostMixes];
  RaggedRows ragged;
  FaultSink faults;
};

// A row of channels, kWidth at a time.
template <class T, int kWidth>
struct Line {
  T* data = nullptr;
  int64_t step = 0;

  Line() = default;
  __device__ Line(const Tokens& tokens, int b, int t)
      : data(static_cast<T*>(tokens.data) + tokens.offset(b, t, 0)), step(tokens.channel_stride) {}
  __device__ Line(const StridedMatrix& rows, int row)
      : data(static_cast<T*>(rows.data) + rows.from(row, 0).offset), step(rows.column_stride) {}

  [[nodiscard]] __device__ __forceinline__ Packet<T, kWidth> load(int c) const {
    Packet<T, kWidth> packet;
    packet.load(data + c * (kWidth == 8 ? 1 : step));
    return packet;
  }
  template <class Value>
  __device__ __forceinline__ void store(int c, const Value& value) const {
    Packet<T, kWidth>::of(value).store(data + c * (kWidth == 8 ? 1 : step));
  }
};

// Chunks of a vector have the type V. Single elements have any.
template <class V, int kWidth>
__device__ __forceinline__ Packet<V, kWidth> load_vector(const StridedMatrix& vector, int c) {
  if constexpr (kWidth == 8) {
    return Line<V, 8>(vector, 0).load(c);
  } else {
    return {element(vector, c, 0)};
  }
}

struct Moments {
  float mean, inverse_deviation;
};

// Of two rows. The whole block calls it, once. Each warp takes its own squares about its own mean,
// so that one barrier is enough.
template <class T, int kWidth>
__device__ __forceinline__ void find_moments(const Line<T, kWidth> (&rows)[2], int channels,
                                             Moments (&moments)[2]) {
  constexpr int kWarps = kThreads / 32;
  __shared__ float counts[kWarps], totals[2][kWarps], squares[2][kWarps];
  const auto warp_sums = [&](float (&sums)[2], const auto& term) {
    int count = 0;
#pragma unroll 1
    for (int c = static_cast<int>(threadIdx.x) * kWidth; c < channels;
         c += kThreads * kWidth, count += kWidth) {
      const Packet<T, kWidth> values[2] = {rows[0].load(c), rows[1].load(c)};
#pragma unroll
      for (int i = 0; i < 2 * kWidth; ++i) sums[i % 2] += term(i % 2, values[i % 2].get(i / 2));
    }
    for (float& sum : sums) sum = cuda::lanes_sum<32>(sum);
    return static_cast<float>(__reduce_add_sync(cuda::kAllLanes, count));
  };
  const auto mean_of = [](float total, float count) {
    return total * cuda::fast_reciprocal(fmaxf(count, 1));
  };
  float total[2]{}, square[2]{};
  const float count = warp_sums(total, [](int, float value) { return value; });
  warp_sums(square, [&](int row, float value) {
    const float apart = value - mean_of(total[row], count);
    return apart * apart;
  });
  if (const uint32_t warp = threadIdx.x / 32; cuda::lane_index() == 0) {
    counts[warp] = count;
    for (int row = 0; row < 2; ++row)
      totals[row][warp] = total[row], squares[row][warp] = square[row];
  }
  __syncthreads();
  // Half of the lanes take each row.
  const int warp = cuda::lane_index() % kWarps, row = cuda::lane_index() / 16;
  const float mean = cuda::lanes_sum<kWarps>(totals[row][warp]) / static_cast<float>(channels);
  const float apart = mean_of(totals[row][warp], counts[warp]) - mean;
  const float variance =
      mean_of(cuda::lanes_sum<kWarps>(squares[row][warp] + counts[warp] * apart * apart),
              static_cast<float>(channels));
  const float inverse = rsqrtf(variance + kLayerNormEpsilon);
#pragma unroll
  for (int i = 0; i < 2; ++i)
    moments[i] = {__shfl_sync(cuda::kAllLanes, mean, 16 * i),
                  __shfl_sync(cuda::kAllLanes, inverse, 16 * i)};
}

// A prefetch changes no value, so it may come before the wait.
__device__ void prefetch_vectors(const Shift& p) {
  const auto prefetch = [&](const StridedMatrix& vector) {
    const int64_t size = vector.dtype == FASTATTN_DTYPE_FLOAT32 ? 4 : 2;
    const auto c = static_cast<int>(threadIdx.x * 16);
    if (vector.data == nullptr || c >= p.channels) return;
    cuda::prefetch_to_l2(static_cast<const char*>(vector.data) + c * vector.row_stride * size);
  };
  prefetch(p.ln_weight);
  prefetch(p.ln_bias);
#pragma unroll
  for (const StridedMatrix& mix : p.mixes) prefetch(mix);
  prefetch(p.state_in.transposed());
}

// The block's token. It is `token` of sequence b in the call's tensors.
struct Place {
  int b, token, t;
  bool exists;  // else the block only carries a state
  Member member;
};

__device__ __forceinline__ Place find_place(const Params& params, int row) {
  const Batch& batch = params.shift.batch;
  if (params.ragged.rows >= 0) {
    const ShiftSite site = params.ragged.sites[row];
    return {0, row, site.t, row < params.ragged.rows, {site.length, site.state_row, {}}};
  }
  const uint32_t tokens = max(batch.tokens, 1);
  const auto b = static_cast<int>(row / tokens), t = static_cast<int>(row % tokens);
  return {b, t, t, batch.tokens > 0, admit(batch, b, t == 0, params.faults)};
}

template <class T, class V, int kWidth>
__global__ void __launch_bounds__(kThreads, sizeof(T) == 2 ? 4 : 2)
    shift_kernel(const __grid_constant__ Params params) {
  using Row = Line<T, kWidth>;
  const Shift& p = params.shift;
  if (blockIdx.x == 0) prefetch_vectors(p);
  join_stream(true);
  const auto row = static_cast<int>(blockIdx.x), first = static_cast<int>(threadIdx.x) * kWidth;
  const Place place = find_place(params, row);
  const int b = place.b, token = place.token, t = place.t;
  const Member& member = place.member;
  const bool owns_state = t == 0 && member.state_row >= 0,
             saves = owns_state && p.state_out.data != nullptr;
  const auto old_state = [&](int c) {
    return owns_state && p.state_in.data != nullptr ? Row(p.state_in, member.state_row).load(c)
                                                    : Packet<T, kWidth>{};
  };

  if (t >= member.length) {
    for (int c = first; c < p.channels; c += kThreads * kWidth) {
      const auto state = old_state(c);
      if (saves) Row(p.state_out, member.state_row).store(c, [&](int i) { return state.get(i); });
      if (!place.exists) continue;
      if (p.z.data != nullptr)
        Row(p.z, b, token).store(c, [&](int) { return blank_value(member); });
      for (int m = 0; m < p.mix_count; ++m)
        Row(params.mixed[m], row).store(c, [](int) { return 0.0F; });
    }
    return;
  }

  // The other token is the one before this, or for the first token's block the last.
  const int other_index = t > 0 ? t - 1 : (saves ? member.length - 1 : 0);
  const Row own(p.x, b, token), other(p.x, b, token - t + other_index);
  Moments moments[2];
  find_moments({own, other}, p.channels, moments);
#pragma unroll 1
  for (int c = first; c < p.channels; c += kThreads * kWidth) {
    const auto weight = load_vector<V, kWidth>(p.ln_weight, c),
               bias = load_vector<V, kWidth>(p.ln_bias, c);
    const auto own_x = own.load(c), other_x = other.load(c), state = old_state(c);
    Packet<V, kWidth> shares[kMixesAtOnce] = {};
    const auto load_shares = [&](int from) {
#pragma unroll
      for (int m = 0; m < kMixesAtOnce; ++m) {
        if (from + m < p.mix_count) shares[m] = load_vector<V, kWidth>(p.mixes[from + m], c);
      }
    };
    load_shares(0);
    const auto normalize = [&](const Packet<T, kWidth>& x, Moments row_moments) {
      return Packet<T, kWidth>::of([&](int i) {
        return fmaf((x.get(i) - row_moments.mean) * row_moments.inverse_deviation, weight.get(i),
                    bias.get(i));
      });
    };
    const auto z = normalize(own_x, moments[0]), other_z = normalize(other_x, moments[1]);
    const auto before = t > 0 ? other_z : state;
    const auto z_at = [&](int i) { return z.get(i); };
    if (p.mix_count == 0) Row(params.mixed[0], row).store(c, z_at);
    if (p.z.data != nullptr) Row(p.z, b, token).store(c, z_at);
    if (saves) Row(p.state_out, member.state_row).store(c, [&](int i) { return other_z.get(i); });
#pragma unroll 1
    for (int from = 0; from < p.mix_count; load_shares(from += kMixesAtOnce)) {
#pragma unroll
      for (int m = 0; m < kMixesAtOnce; ++m) {
        if (from + m >= p.mix_count) break;
        Row(params.mixed[from + m], row).store(c, [&](int i) {
          return mixture(p, z.get(i), before.get(i), shares[m].get(i));
        });
      }
    }
  }
}

// Whether every tensor has aligned chunks, and the vectors have one type.
bool is_chunked(const Shift& p) {
  const auto state = [](const StridedMatrix& rows) { return has_chunks(as_tokens(rows, 1)); };
  const auto vector = [&](const StridedMatrix& x) {
    return state(x.transposed()) && (x.data == nullptr || x.dtype == p.ln_weight.dtype);
  };
  return p.channels % 8 == 0 && has_chunks(p.x) && has_chunks(p.z) && state(p.state_in) &&
         state(p.state_out) && vector(p.ln_weight) && vector(p.ln_bias) &&
         std::ranges::all_of(p.mixes, vector);
}

}  // namespace

void launch_shift(const Shift& shift, std::span<const StridedMatrix> mixed,
                  const RaggedRows& ragged, bool records_fault, const Launch& launch) {
  Params params{shift, {}, ragged, records_fault ? launch.faults : FaultSink{}};
  std::ranges::copy(mixed, params.mixed);
  const int64_t count = shift.batch.count;
  const cuda::Grid grid{
      ragged.rows >= 0 ? count + ragged.rows : count * std::max(shift.batch.tokens, 1), kThreads, 0,
      launch.overlaps};
  cuda::with_float_type(shift.x.dtype, [&]<class T>(T) {
    if (!is_chunked(shift)) {
      cuda::launch_kernel<shift_kernel<T, float, 1>>(grid, launch.stream, params);
    } else if (shift.ln_weight.dtype == FASTATTN_DTYPE_FLOAT32) {
      cuda::launch_kernel<shift_kernel<T, float, 8>>(grid, launch.stream, params);
    } else {
      cuda::launch_kernel<shift_kernel<T, T, 8>>(grid, launch.stream, params);
    }
  });
}

}  // namespace fastattn::rwkv

// att7 between its products, for one token of each sequence. A block takes one head, whose state
// passes through its registers.
#include <algorithm>

#include "rwkv/blocks7/channel.cuh"

namespace fastattn::rwkv {
namespace {

struct Params {
  TimeMixing stage;
  ProductSums sums;
  int32_t most_parts;
  recurrence::States in, out;
  bool quads;  // both states can be accessed four keys at a time
};

__device__ __forceinline__ Constants load_constants(const TimeMixing& p, int head, int j) {
  const int c = head * p.size + j;
  return {p.biases[kDecayPair][c],
          p.biases[kRatePair][c],
          p.v_first.data != nullptr ? p.biases[kValuePair][c] : 0.0F,
          p.k_k[c],
          p.k_a[c],
          *bonus_share(p, head, j)};
}

// One channel of every product, with its parts added up in order.
__device__ __forceinline__ void add_parts(const Params& params, int row, int c,
                                          float (&sums)[kMostProducts]) {
  const int64_t pitch = params.stage.pitch, part_stride = params.stage.batch.count * pitch;
  int64_t offset = row * pitch + c;
#pragma unroll 1
  for (int part = 0; part < params.most_parts; part += 2, offset += 2 * part_stride) {
    float values[2][kMostProducts];
#pragma unroll
    for (int i = 0; i < 2 * kMostProducts; ++i) {
      const bool exists = part + i % 2 < params.sums.parts[i / 2];
      values[i % 2][i / 2] = exists ? params.sums.data[i / 2][offset + i % 2 * part_stride] : 0.0F;
    }
#pragma unroll
    for (int i = 0; i < kMostProducts; ++i) sums[i] += values[0][i] + values[1][i];
  }
}

__device__ __forceinline__ float first_value(const TimeMixing& p, int b, int t, int c) {
  return p.v_first.data != nullptr ? element(p.v_first, b, t, c) : 0.0F;
}

__device__ __forceinline__ void save_first_value(const TimeMixing& p, int b, int t, int c,
                                                 float v) {
  if (p.v_first_out.data != nullptr) set_element(p.v_first_out, b, t, c, v);
}

// A thread's part of a state of up to kSize by kSize: four keys of kValues values.
template <int kSize>
struct StateTile {
  static constexpr int kValues = 8, kLanes = kSize / 4, kThreads = kLanes * kSize / kValues;
  float x[kValues][4];

  static __device__ __forceinline__ int first_key() {
    return static_cast<int>(threadIdx.x % kLanes * 4);
  }
  static __device__ __forceinline__ int value_at(int i) {
    return static_cast<int>(threadIdx.x / kLanes) + i * (kSize / kValues);
  }

  // Copies from the state, or with kStores to it. An absent one is skipped.
  template <bool kStores>
  __device__ __forceinline__ void copy(const Params& p, const recurrence::States& states, int row,
                                       int head) {
    const int size = p.stage.size;
    if (states.data == nullptr || row < 0 || first_key() >= size) return;
    float* first = states.data + states.of(row, head).from(value_at(0), first_key()).offset;
    const int64_t pitch = kSize / kValues * states.value_stride;
    if (p.quads) {
#pragma unroll
      for (int i = 0; i < kValues; ++i) {
        if (value_at(i) >= size) continue;
        auto* quad = reinterpret_cast<float4*>(first + i * pitch);
        if constexpr (kStores) {
          *quad = {x[i][0], x[i][1], x[i][2], x[i][3]};
        } else {
          const float4 loaded = __ldcs(quad);
          x[i][0] = loaded.x, x[i][1] = loaded.y, x[i][2] = loaded.z, x[i][3] = loaded.w;
        }
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < 4 * kValues; ++i) {
      if (value_at(i / 4) >= size || first_key() + i % 4 >= size) continue;
      float& entry = first[i / 4 * pitch + i % 4 * states.key_stride];
      (kStores ? entry : x[i / 4][i % 4]) = kStores ? x[i / 4][i % 4] : entry;
    }
  }
};

// Zeros past the head's size.
template <int kSize>
struct alignas(16) Head {
  float r[kSize], k[kSize], v[kSize], decay[kSize], key[kSize], rate[kSize], bonus[kSize], y[kSize];
};

template <int kSize>
__device__ __forceinline__ void update(StateTile<kSize>& state, Head<kSize>& head) {
  using Tile = StateTile<kSize>;
  float r[4], k[4], decay[4], kappa[4], rate[4], squares = 0;
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    const int key = Tile::first_key() + j;
    r[j] = head.r[key], k[j] = head.k[key], decay[j] = head.decay[key];
    kappa[j] = head.key[key], rate[j] = head.rate[key];
    squares += kappa[j] * kappa[j];
  }
  const float inverse = inverse_key_norm(cuda::lanes_sum<Tile::kLanes>(squares));
#pragma unroll
  for (int j = 0; j < 4; ++j) kappa[j] *= inverse, rate[j] *= kappa[j];
#pragma unroll
  for (int i = 0; i < Tile::kValues; ++i) {
    float (&row)[4] = state.x[i];
    float recalled = 0, y = 0;
#pragma unroll
    for (int j = 0; j < 4; ++j) recalled += row[j] * kappa[j];
    recalled = cuda::lanes_sum<Tile::kLanes>(recalled);
    const float v = head.v[Tile::value_at(i)];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      row[j] = fmaf(row[j], decay[j], fmaf(v, k[j], -recalled * rate[j]));
      y += row[j] * r[j];
    }
    y = cuda::lanes_sum<Tile::kLanes>(y);
    if (Tile::first_key() == 0) head.y[Tile::value_at(i)] = y;
  }
}

template <int kSize>
__global__ void __launch_bounds__(StateTile<kSize>::kThreads, kSize == 64 ? 5 : 1)
    step_kernel(const __grid_constant__ Params params) {
  __shared__ Head<kSize> shared;
  const TimeMixing& p = params.stage;
  const auto b = static_cast<int>(blockIdx.x / p.heads),
             head = static_cast<int>(blockIdx.x % p.heads);
  const auto j = static_cast<int>(threadIdx.x);
  const int c = head * p.size + j;
  const bool has_channel = j < p.size;

  // Only shared slots are the finding of an earlier kernel, so the state may load before they end.
  cuda::release_next_kernel();
  if (p.batch.shared_slots != nullptr) cuda::wait_for_previous_kernel();
  const Member member = p.batch.member(b);
  StateTile<kSize> state{};
  state.template copy<false>(params, params.in, member.state_row, head);
  const Constants constants = has_channel ? load_constants(p, head, j) : Constants{};
  const float weight = has_channel ? p.ln_x_weight[c] : 0, bias = has_channel ? p.ln_x_bias[c] : 0;
  cuda::wait_for_previous_kernel();
  const auto store_gated = [&](float value) {
    cuda::store_float(p.gated.data, p.gated.dtype, b * p.pitch + c, value);
  };
  if (member.length == 0) {
    if (has_channel) store_gated(0), save_first_value(p, b, 0, c, blank_value(member));
    return state.template copy<true>(params, params.out, member.state_row, head);
  }

  float sums[kMostProducts] = {};
  Channel own{};
  if (has_channel) {
    const float first = first_value(p, b, 0, c);
    add_parts(params, b, c, sums);
    own = Channel::of(p, constants, sums, first);
    save_first_value(p, b, 0, c, own.v);
  }
  if (j < kSize) {
    shared.r[j] = own.r, shared.k[j] = own.k, shared.v[j] = own.v,
    shared.decay[j] = expf(own.log_decay);
    shared.key[j] = own.key, shared.rate[j] = own.rate, shared.bonus[j] = own.bonus;
  }
  __syncthreads();
  update(state, shared);
  state.template copy<true>(params, params.out, member.state_row, head);
  __syncthreads();
  if (j >= kSize) return;
  const auto for_each_of = [&](const float (&values)[kSize], const auto& add) {
#pragma unroll
    for (int first = 0; first < kSize; first += 32) {
      if (first + cuda::lane_index() < p.size) add(values[first + cuda::lane_index()]);
    }
  };
  float bonus = 0;
  for_each_of(shared.bonus, [&](float term) { bonus += term; });
  bonus = cuda::lanes_sum(bonus);
  const auto moments =
      HeadMoments::of<32>(p.size, [&](const auto& add) { for_each_of(shared.y, add); });
  const float normal = moments.normalize(shared.y[j], weight, bias);
  if (has_channel) store_gated(fmaf(bonus, own.v, normal) * sums[kGate]);
}

bool has_quads(const recurrence::States& states) {
  return states.data == nullptr ||
         (states.key_stride == 1 && reinterpret_cast<uintptr_t>(states.data) % 16 == 0 &&
          (states.row_stride | states.head_stride | states.value_stride) % 4 == 0);
}

}  // namespace

void launch_step(const TimeMixing& stage, const ProductSums& sums, const recurrence::States& in,
                 const recurrence::States& out, const Launch& launch) {
  const Params params{stage, sums, std::ranges::max(sums.parts),
                      in,    out,  stage.size % 4 == 0 && has_quads(in) && has_quads(out)};
  const auto grid = [&](int threads) {
    return cuda::Grid{int64_t{stage.batch.count} * stage.heads, threads, 0, launch.overlaps};
  };
  if (stage.size <= 64)
    return cuda::launch_kernel<step_kernel<64>>(grid(StateTile<64>::kThreads), launch.stream,
                                                params);
  cuda::launch_kernel<step_kernel<128>>(grid(StateTile<128>::kThreads), launch.stream, params);
}

}  // namespace fastattn::rwkv

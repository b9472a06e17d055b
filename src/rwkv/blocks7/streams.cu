// att7's pointwise kernels before and after WKV-7.
#include <algorithm>

#include "rwkv/blocks7/channel.cuh"

namespace fastattn::rwkv {
namespace {

using cuda::Packet;

constexpr int kThreads = 256;

struct Params {
  TimeMixing stage;
  Streams streams;
};

// kLanes lanes take one head of one row, each kCount packets of kWidth channels.
template <class T, int kWidth, int kLanes>
struct Site {
  static constexpr int kCount = kWidth == 8 ? 1 : recurrence::kMaxHeadSize / kLanes;
  const TimeMixing& p;
  uint32_t index;  // in [rows][H]
  int row, head, b, t;

  __device__ __forceinline__ explicit Site(const TimeMixing& stage)
      : p(stage),
        index(blockIdx.x * (kThreads / kLanes) + threadIdx.x / kLanes),
        row(static_cast<int>(index / p.heads)),
        head(static_cast<int>(index % p.heads)),
        b(row / p.batch.tokens),
        t(row % p.batch.tokens) {}

  // Lanes past the last row have no packets, but take part in the warp's sums.
  [[nodiscard]] __device__ __forceinline__ Member member() const {
    return row < p.batch.rows() ? p.batch.member(b) : Member{};
  }
  // Calls visit(i, j, c) for the lane's i-th packet, which starts at j of the head and c of the
  // row.
  template <class Visit>
  __device__ __forceinline__ void for_each_packet(bool wanted, const Visit& visit) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int j = (static_cast<int>(threadIdx.x % kLanes) + kLanes * i) * kWidth;
      if (wanted && row < p.batch.rows() && j < p.size) visit(i, j, head * p.size + j);
    }
  }

  template <class U>
  static __device__ __forceinline__ Packet<U, kWidth> load(const U* source) {
    Packet<U, kWidth> packet;
    packet.load(source);
    return packet;
  }
  [[nodiscard]] __device__ __forceinline__ T* in(void* stream, int c) const {
    return static_cast<T*>(stream) + row * p.pitch + c;
  }
  [[nodiscard]] __device__ __forceinline__ T* in(const Tokens& tokens, int c) const {
    return static_cast<T*>(tokens.data) + tokens.offset(b, t, c);
  }
  template <class Stream, class Value>
  __device__ __forceinline__ void store(const Stream& stream, int c, const Value& value) const {
    Packet<T, kWidth>::of(value).store(in(stream, c));
  }
};

template <class T, int kWidth, int kLanes>
__global__ void __launch_bounds__(kThreads, 2)
    before_wkv_kernel(const __grid_constant__ Params params) {
  using At = Site<T, kWidth, kLanes>;
  const TimeMixing& p = params.stage;
  const Streams& streams = params.streams;
  const At at(p);
  join_stream(false);
  const Member member = at.member();
  const bool live = at.t < member.length, mixes = p.v_first.data != nullptr;
  at.for_each_packet(!live && p.v_first_out.data != nullptr, [&](int, int, int c) {
    at.store(p.v_first_out, c, [&](int) { return blank_value(member); });
  });

  float keys[At::kCount][kWidth] = {}, rates[At::kCount][kWidth] = {}, squares = 0, bonus = 0;
  at.for_each_packet(live, [&](int i, int j, int c) {
    Packet<T, kWidth> products[kMostProducts] = {}, first{};
#pragma unroll
    for (int k = 0; k < kMostProducts; ++k) {
      if (k != kGate && (k != kFirstPair + kValuePair || mixes))
        products[k].load(at.in(streams.products[k], c));
    }
    Packet<float, kWidth> v0{};
    if (mixes) first.load(at.in(p.v_first, c)), v0.load(&p.biases[kValuePair][c]);
    const auto w0 = At::load(&p.biases[kDecayPair][c]), a0 = At::load(&p.biases[kRatePair][c]),
               k_k = At::load(&p.k_k[c]), k_a = At::load(&p.k_a[c]),
               r_k = At::load(bonus_share(p, at.head, j));
    Channel own[kWidth];
#pragma unroll
    for (int e = 0; e < kWidth; ++e) {
      float sums[kMostProducts];
#pragma unroll
      for (int k = 0; k < kMostProducts; ++k) sums[k] = products[k].get(e);
      own[e] = Channel::of(p, {w0.get(e), a0.get(e), v0.get(e), k_k.get(e), k_a.get(e), r_k.get(e)},
                           sums, first.get(e));
      keys[i][e] = own[e].key, rates[i][e] = own[e].rate;
      squares += own[e].key * own[e].key, bonus += own[e].bonus;
    }
    const auto value = [&](int e) { return own[e].v; };
    at.store(streams.k(), c, [&](int e) { return own[e].k; });
    at.store(streams.log_decay(), c, [&](int e) { return own[e].log_decay; });
    if (mixes) at.store(streams.v(), c, value);
    if (p.v_first_out.data != nullptr) at.store(p.v_first_out, c, value);
  });
  const float inverse = inverse_key_norm(cuda::lanes_sum<kLanes>(squares));
  bonus = cuda::lanes_sum<kLanes>(bonus);
  if (live && threadIdx.x % kLanes == 0) streams.bonus[at.index] = bonus;
  at.for_each_packet(live, [&](int i, int, int c) {
    at.store(streams.a, c, [&](int e) { return -keys[i][e] * inverse; });
    at.store(streams.b(), c, [&](int e) { return keys[i][e] * inverse * rates[i][e]; });
  });
}

template <class T, int kWidth, int kLanes>
__global__ void __launch_bounds__(kThreads)
    after_wkv_kernel(const __grid_constant__ Params params) {
  using At = Site<T, kWidth, kLanes>;
  const TimeMixing& p = params.stage;
  const Streams& streams = params.streams;
  const At at(p);
  cuda::release_next_kernel();
  const bool live = at.t < at.member().length;
  Packet<T, kWidth> y[At::kCount] = {}, v[At::kCount] = {}, gate[At::kCount] = {};
  const float bonus = live ? streams.bonus[at.index] : 0;
  at.for_each_packet(live, [&](int i, int, int c) {
    y[i].load(at.in(streams.y, c));
    v[i].load(at.in(streams.v(), c));
    gate[i].load(at.in(streams.products[kGate], c));
  });
  const auto moments = HeadMoments::of<kLanes>(p.size, [&](const auto& add) {
    at.for_each_packet(live, [&](int i, int, int) {
#pragma unroll
      for (int e = 0; e < kWidth; ++e) add(y[i].get(e));
    });
  });
  at.for_each_packet(true, [&](int i, int, int c) {
    const auto weight = At::load(&p.ln_x_weight[c]), bias = At::load(&p.ln_x_bias[c]);
    at.store(p.gated.data, c, [&](int e) {
      const float normal = moments.normalize(y[i].get(e), weight.get(e), bias.get(e));
      return fmaf(bonus, v[i].get(e), normal) * gate[i].get(e);
    });
  });
}

// Whether a lane can take eight channels.
bool is_chunked(const TimeMixing& p) {
  const auto vector = [](Strided<const float> x) {
    return x.data == nullptr || (x.stride == 1 && reinterpret_cast<uintptr_t>(x.data) % 16 == 0);
  };
  return is_16_bit_float(p.gated.dtype) && p.size % 8 == 0 && has_chunks(p.v_first) &&
         has_chunks(p.v_first_out) && has_chunks(p.r_k, p.heads) &&
         std::ranges::all_of(p.biases, vector) &&
         std::ranges::all_of(std::array{p.k_k, p.k_a, p.ln_x_weight, p.ln_x_bias}, vector);
}

template <bool kBefore, class T, int kWidth, int kLanes>
void launch_instance(const Params& params, const Launch& launch) {
  const int64_t heads = int64_t{params.stage.batch.rows()} * params.stage.heads;
  const cuda::Grid grid{ceil_div<int64_t>(heads, kThreads / kLanes), kThreads, 0,
                        kBefore && launch.overlaps};
  constexpr auto kKernel =
      kBefore ? before_wkv_kernel<T, kWidth, kLanes> : after_wkv_kernel<T, kWidth, kLanes>;
  cuda::launch_kernel<kKernel>(grid, launch.stream, params);
}

template <bool kBefore>
void launch_stage(const Params& params, const Launch& launch) {
  const TimeMixing& stage = params.stage;
  if (!is_chunked(stage)) {
    return cuda::with_float_type(
        stage.gated.dtype, [&]<class T>(T) { launch_instance<kBefore, T, 1, 32>(params, launch); });
  }
  cuda::with_16_bit_type(stage.gated.dtype, [&]<class T>(T) {
    if (stage.size <= 64) return launch_instance<kBefore, T, 8, 8>(params, launch);
    launch_instance<kBefore, T, 8, 16>(params, launch);
  });
}

}  // namespace

void launch_before_wkv(const TimeMixing& stage, const Streams& streams, const Launch& launch) {
  launch_stage<true>({stage, streams}, launch);
}

void launch_after_wkv(const TimeMixing& stage, const Streams& streams, const Launch& launch) {
  launch_stage<false>({stage, streams}, launch);
}

}  // namespace fastattn::rwkv

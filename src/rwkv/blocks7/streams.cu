// att7's pointwise kernels: between the halves of its pairs, and before and after WKV-7.
#include <algorithm>

#include "rwkv/blocks7/channel.cuh"

namespace fastattn::rwkv {
namespace {

using cuda::lane_index;

constexpr int kThreads = 256, kWarps = kThreads / 32;

// A thread takes one element. A row's threads run through the pairs, one after another.
__global__ void __launch_bounds__(kThreads) hidden_kernel(const __grid_constant__ HiddenStage p) {
  join_stream(false);
  uint32_t width = 0;
  for (const int32_t rank : p.ranks) width += rank;
  const uint32_t across = ceil_div<uint32_t>(width, kThreads);
  const auto row = static_cast<int>(blockIdx.x / across);
  uint32_t place = blockIdx.x % across * kThreads + threadIdx.x;
  if (place >= width) return;
  int pair = 0;
  for (; place >= static_cast<uint32_t>(p.ranks[pair]); ++pair) place -= p.ranks[pair];
  const StridedMatrix& hidden = p.hidden[pair];
  const float sum = total(p.sums[pair], row, 0, static_cast<int>(place));
  cuda::store_float(hidden.data, hidden.dtype, hidden.from(row, place).offset,
                    activate(activation_of_pair(pair), sum));
}

struct Params {
  TimeMixing stage;
  Streams streams;
};

// A warp takes one head of one row, and a lane every 32nd of its channels.
struct Site {
  uint32_t index;  // in [rows][H]
  int row, head, b, t;

  __device__ __forceinline__ explicit Site(const TimeMixing& p)
      : index(blockIdx.x * kWarps + threadIdx.x / 32),
        row(static_cast<int>(index / p.heads)),
        head(static_cast<int>(index % p.heads)),
        b(row / p.batch.tokens),
        t(row % p.batch.tokens) {}
};

// Calls visit(i, j, c) for the lane's i-th channel, which is j of the head and c of the row.
template <int kCount, class Visit>
__device__ __forceinline__ void for_each_channel(const TimeMixing& p, int head,
                                                 const Visit& visit) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const int j = lane_index() + 32 * i;
    if (j < p.size) visit(i, j, head * p.size + j);
  }
}

template <class T, int kCount>
__global__ void __launch_bounds__(kThreads)
    before_wkv_kernel(const __grid_constant__ Params params) {
  const TimeMixing& p = params.stage;
  const Streams& streams = params.streams;
  const Site at(p);
  join_stream(false);
  if (at.row >= p.batch.rows()) return;
  if (const Member member = p.batch.member(at.b); at.t >= member.length) {
    return for_each_channel<kCount>(p, at.head, [&](int, int, int c) {
      save_first_value(p, at.b, at.t, c, blank_value(member));
    });
  }
  Channel channels[kCount] = {};
  float squares = 0, bonus = 0;
  for_each_channel<kCount>(p, at.head, [&](int i, int j, int c) {
    const Constants constants = Constants::load(p, at.head, j);
    const float first = first_value(p, at.b, at.t, c);
    float sums[kMostProducts];
    add_parts<0, kMostProducts, kGate>(p, at.row, c, sums);
    channels[i] = Channel::of(p, constants, sums, first);
    squares += channels[i].key * channels[i].key;
    bonus += channels[i].bonus;
  });
  const float inverse = inverse_key_norm(cuda::lanes_sum(squares));
  bonus = cuda::lanes_sum(bonus);
  if (lane_index() == 0) streams.bonus[at.index] = bonus;
  for_each_channel<kCount>(p, at.head, [&](int i, int, int c) {
    const Channel& own = channels[i];
    const int64_t offset = at.row * p.pitch + c;
    const auto put = [&](void* stream, float value) { static_cast<T*>(stream)[offset] = value; };
    put(streams.r, own.r), put(streams.k, own.k), put(streams.v, own.v);
    put(streams.a, -own.key * inverse), put(streams.b, own.key * inverse * own.rate);
    streams.log_decay[offset] = own.log_decay;
    save_first_value(p, at.b, at.t, c, own.v);
  });
}

template <class T, int kCount>
__global__ void __launch_bounds__(kThreads)
    after_wkv_kernel(const __grid_constant__ Params params) {
  const TimeMixing& p = params.stage;
  const Streams& streams = params.streams;
  const Site at(p);
  cuda::release_next_kernel();
  if (at.row >= p.batch.rows()) return;
  const int64_t first = at.row * p.pitch;
  T* gated = static_cast<T*>(p.gated.data) + first;
  if (at.t >= p.batch.member(at.b).length)
    return for_each_channel<kCount>(p, at.head, [&](int, int, int c) { gated[c] = 0.0F; });
  const float bonus = streams.bonus[at.index];
  float y[kCount] = {}, v[kCount] = {}, weight[kCount] = {}, bias[kCount] = {}, gate[kCount] = {};
  for_each_channel<kCount>(p, at.head, [&](int i, int, int c) {
    y[i] = static_cast<const T*>(streams.y)[first + c];
    v[i] = static_cast<const T*>(streams.v)[first + c];
    weight[i] = p.ln_x_weight[c], bias[i] = p.ln_x_bias[c];
    float sums[kMostProducts];
    add_parts<kGate, kGate + 1>(p, at.row, c, sums);
    gate[i] = sums[kGate];
  });
  const auto moments = HeadMoments::of(y, p.size);
  for_each_channel<kCount>(p, at.head, [&](int i, int, int c) {
    gated[c] = fmaf(bonus, v[i], moments.normalize(y[i], weight[i], bias[i])) * gate[i];
  });
}

cuda::Grid grid_of(const TimeMixing& stage, bool overlaps) {
  return {ceil_div<int64_t>(int64_t{stage.batch.rows()} * stage.heads, kWarps), kThreads, 0,
          overlaps};
}

// Calls body(T{}, the channels of a lane).
template <class Body>
void with_shape(const TimeMixing& stage, const Body& body) {
  cuda::with_float_type(stage.gated.dtype, [&](auto type) {
    if (stage.size <= 64) return body(type, std::integral_constant<int, 2>{});
    body(type, std::integral_constant<int, recurrence::kMaxHeadSize / 32>{});
  });
}

}  // namespace

void launch_hidden(const HiddenStage& stage, const Launch& launch) {
  int64_t width = 0;
  for (const int32_t rank : stage.ranks) width += rank;
  cuda::launch_kernel<hidden_kernel>(
      {stage.rows * ceil_div<int64_t>(width, kThreads), kThreads, 0, launch.overlaps},
      launch.stream, stage);
}

void launch_before_wkv(const TimeMixing& stage, const Streams& streams, const Launch& launch) {
  with_shape(stage, [&]<class T, class Count>(T, Count) {
    cuda::launch_kernel<before_wkv_kernel<T, Count::value>>(grid_of(stage, launch.overlaps),
                                                            launch.stream, Params{stage, streams});
  });
}

void launch_after_wkv(const TimeMixing& stage, const Streams& streams, const Launch& launch) {
  with_shape(stage, [&]<class T, class Count>(T, Count) {
    cuda::launch_kernel<after_wkv_kernel<T, Count::value>>(grid_of(stage, false), launch.stream,
                                                           Params{stage, streams});
  });
}

}  // namespace fastattn::rwkv

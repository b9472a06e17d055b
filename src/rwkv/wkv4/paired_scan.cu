// The scan of scan.cuh with two channels for each thread, in a block whose shape suits the call:
// wide for a large batch, and long for a few sequences.
#include <cfloat>

#include "cuda/ptx/read_ahead.cuh"
#include "rwkv/wkv4/forward.cuh"

namespace fastattn::rwkv {
namespace {

constexpr int kMostThreads = 512;           // which fill a multiprocessor's registers
constexpr int kTokens = kCheckpointTokens;  // of a segment
constexpr int kMostSegments = 64, kFewestPairs = 8, kMostPairs = 32;

struct Params : ForwardParams {
  int32_t pairs, segments;  // of a block: powers of two, whose product is its threads
};

template <class T>
__device__ __forceinline__ T* address_of(const Tokens& tokens, int b, int t, int c) {
  return static_cast<T*>(tokens.data) + tokens.offset(b, t, c);
}

// A thread's tokens as they were loaded. Those past `count` have a key of -inf, and so no weight.
template <class T>
struct Segment {
  uint32_t k[kTokens], v[kTokens];

  __device__ __forceinline__ void load(const Params& p, const T* keys, const T* values, int count) {
    const auto read = [](const T* pair) {
      return cuda::load_with_line(reinterpret_cast<const uint32_t*>(pair));
    };
    constexpr uint32_t kNoKeys = std::is_same_v<T, cuda::Half> ? 0xFC00FC00 : 0xFF80FF80;
#pragma unroll
    for (int i = 0; i < kTokens; ++i) {
      k[i] = kNoKeys, v[i] = 0;
      if (i < count) k[i] = read(keys), v[i] = read(values);
      keys += p.k.tokens.token_stride, values += p.v.tokens.token_stride;
    }
  }

  static __device__ __forceinline__ float get(uint32_t pair, int side) {
    const float2 both = cuda::unpack_pair<T>(pair);
    return side == 0 ? both.x : both.y;
  }

  // With the exponent found first, no token waits for the one before it.
  [[nodiscard]] __device__ __forceinline__ float4 summary(int side, float w, int count) const {
    const auto length = static_cast<float>(count);
    float exponents[kTokens], top = -FLT_MAX, a = 0, b = 0;
#pragma unroll
    for (int i = 0; i < kTokens; ++i) {
      exponents[i] = fmaf(length - static_cast<float>(i + 1), w, get(k[i], side));
      top = fmaxf(top, exponents[i]);
    }
#pragma unroll
    for (int i = 0; i < kTokens; ++i) {
      const float weight = cuda::fast_exp2((exponents[i] - top) * cuda::kLog2E);
      a = fmaf(weight, get(v[i], side), a);
      b += weight;
    }
    return {a, b, top, w * length};
  }
};

// Each group of `lanes` lanes has one channel, and each lane two neighbouring summaries. These
// become the states before them, and `carried` the state after all.
__device__ __forceinline__ void scan_summaries(float4& even, float4& odd, float4& carried,
                                               int lanes) {
  const int place = cuda::lane_index() & (lanes - 1);
  const auto from = [&](const float4& x, int other) {
    const auto one = [&](float y) { return __shfl_sync(cuda::kAllLanes, y, other, lanes); };
    return float4{one(x.x), one(x.y), one(x.z), one(x.w)};
  };
  const float4 first = even;
  float4 value = join_summaries(first, odd);
#pragma unroll 1
  for (int step = 1; step < lanes; step *= 2) {
    const float4 joined = join_summaries(from(value, place - step), value);
    if (place >= step) value = joined;
  }
  value = join_summaries(carried, value);
  const float4 previous = from(value, place - 1), before = place > 0 ? previous : carried;
  carried = from(value, lanes - 1);
  even = before;
  odd = join_summaries(before, first);
}

//   load(n + 1)   summaries(n)   barrier   scan(n)   barrier   y(n)
template <class T>
__global__ void __launch_bounds__(kMostThreads, 1)
    paired_scan_kernel(const __grid_constant__ Params p) {
  __shared__ float4 table[2 * kMostThreads + kMostSegments];  // [segments][width + 1]
  const Recurrence& recurrence = p.recurrence;
  const int channels = recurrence.channels, width = 2 * p.pairs, lanes = p.segments / 2;
  const uint32_t across = ceil_div(channels, width);
  const auto b = static_cast<int>(blockIdx.x / across),
             first_channel = static_cast<int>(blockIdx.x % across * width),
             thread = static_cast<int>(threadIdx.x);
  const int segment = thread / p.pairs, column = thread % p.pairs * 2;
  const int scan_column = thread / lanes, place = thread % lanes;
  float4 *const own = &table[segment * (width + 1) + column],
                *const scanned = &table[2 * place * (width + 1) + scan_column];
  const bool exists = first_channel + column < channels;
  const int c = min(first_channel + column, channels - 2), round_tokens = p.segments * kTokens;
  const int scan_channel = min(first_channel + scan_column, channels - 1);

  const Member member = begin(p, b, width);
  const int length = exists ? member.length : 0;
  Segment<T> next;
  const T *keys = address_of<T>(p.k.tokens, b, segment * kTokens, c),
          *values = address_of<T>(p.v.tokens, b, segment * kTokens, c);
  next.load(p, keys, values, length - segment * kTokens);
  const float w[] = {decay_of(recurrence, c), decay_of(recurrence, c + 1)},
              u[] = {recurrence.u[c], recurrence.u[c + 1]};
  const State initial = load_state(recurrence.in, member.state_row, scan_channel);
  float4 carried{initial.a, initial.b, initial.p, 0};

#pragma unroll 1
  for (int round = 0; round < member.length; round += round_tokens) {
    const int first = round + segment * kTokens, count = min(max(length - first, 0), kTokens);
    Segment<T> tokens = next;
    keys += round_tokens * p.k.tokens.token_stride,
        values += round_tokens * p.v.tokens.token_stride;
    cuda::pin_address(keys), cuda::pin_address(values);
    next.load(p, keys, values, length - first - round_tokens);
#pragma unroll
    for (int side = 0; side < 2; ++side) own[side] = tokens.summary(side, w[side], count);
    __syncthreads();
    scan_summaries(scanned[0], scanned[width + 1], carried, lanes);
    __syncthreads();
    if (count == 0) continue;

    State states[] = {{own[0].x, own[0].y, own[0].z}, {own[1].x, own[1].y, own[1].z}};
    if (p.checkpoints != nullptr) {
      const WkvState rows = checkpoint(p.checkpoints, p.batch, channels, b);
      store_state(rows, first / kTokens, c, states[0]);
      store_state(rows, first / kTokens, c + 1, states[1]);
    }
    if (p.y.data == nullptr) continue;
    T* y = address_of<T>(p.y, b, first, c);
#pragma unroll
    for (int i = 0; i < kTokens; ++i, y += p.y.token_stride) {
      float outputs[2];
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        const float k = tokens.get(tokens.k[i], side), v = tokens.get(tokens.v[i], side);
        outputs[side] = states[side].output(u[side], k, v);
        states[side] = states[side].step(w[side], k, v);
      }
      const uint32_t pair = cuda::pack_pair<T>(outputs[0], outputs[1]);
      if (i < count) *reinterpret_cast<uint32_t*>(y) = pair;
    }
  }

  __syncwarp();  // every lane has read the state that this may replace
  if (first_channel + scan_column < channels && place == 0)
    store_state(recurrence.out, member.state_row, scan_channel, {carried.x, carried.y, carried.z});
  if (!exists || p.y.data == nullptr) return;
  const uint32_t blank = cuda::pack_pair<T>(blank_value(member), blank_value(member));
#pragma unroll 1
  for (int t = member.length + segment; t < p.batch.tokens; t += p.segments)
    *reinterpret_cast<uint32_t*>(address_of<T>(p.y, b, t, c)) = blank;
}

}  // namespace

bool has_pairs(const WkvStage& stage) {
  const auto paired = [](const Tokens& x) {
    return x.data == nullptr ||
           (reinterpret_cast<uintptr_t>(x.data) % 4 == 0 && x.channel_stride == 1 &&
            (x.batch_stride | x.token_stride) % 2 == 0);
  };
  const int32_t channels = stage.recurrence.channels;
  return is_16_bit_float(stage.k.tokens.dtype) && channels > 0 && channels % 2 == 0 &&
         paired(stage.k.tokens) && paired(stage.v.tokens) && paired(stage.y);
}

void launch_paired_scan(const ForwardParams& params, const Launch& launch) {
  const int64_t count = params.batch.count, all_pairs = params.recurrence.channels / 2;
  const auto blocks = [&](int64_t pairs) { return count * ceil_div(all_pairs, pairs); };
  // As many segments as the card has room for at once, and rows as wide as leave it full.
  const int64_t room = int64_t{kMostThreads} * launch.parallelism;
  int segments = 2, pairs = kMostPairs;
  while (segments < kMostSegments && segments * kTokens < params.batch.tokens &&
         count * all_pairs * segments * 2 <= room)
    segments *= 2;
  while (pairs > kFewestPairs && pairs * segments > 32 &&
         (pairs * segments > kMostThreads || blocks(pairs) < launch.parallelism))
    pairs /= 2;
  const cuda::Grid grid{blocks(pairs), pairs * segments, 0, launch.overlaps};
  const Params all{params, pairs, segments};
  cuda::with_16_bit_type(params.k.tokens.dtype, [&]<class T>(T) {
    cuda::launch_kernel<paired_scan_kernel<T>>(grid, launch.stream, all);
  });
}

}  // namespace fastattn::rwkv

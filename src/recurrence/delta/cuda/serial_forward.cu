// The delta rule token by token. A block takes some rows of one head, in either of two kernels.
#include <array>

#include "recurrence/cuda/first_fault.cuh"
#include "recurrence/delta/cuda/band.cuh"
#include "recurrence/delta/cuda/rest.h"
#include "recurrence/delta/kernels.h"

namespace fastattn::recurrence {
namespace serial {
namespace {

constexpr int kBand = 32, kThreads = threads_for(kBand);

struct ForwardParams {
  DeltaProblem problem;
  Problem decays;
  Division division;
  FaultSink faults;
  int32_t parts;  // blocks for each head
  Rest rest = {};
  int32_t ahead = 0;  // a decoding block prefetches for the one this far after it
};

__device__ __noinline__ void fill_y(const ForwardParams& params, int block) {
  const DeltaProblem& p = params.problem;
  fill_blanks(params.division, block, p.value_size,
              [&](auto... where) { store_element(p.y, p.dtype, where...); });
}

struct Block {
  const ForwardParams& params;
  int rows;
  int number = static_cast<int>(blockIdx.x);
  const DeltaProblem& p = params.problem;
  int index = number / params.parts;  // in the division
  int sequence = index / p.heads, head = index % p.heads;
  int first_row = number % params.parts * rows;
  int height = p.value_size - first_row;

  // An empty batch has blocks too, for the rows outside every sequence.
  [[nodiscard]] __device__ __forceinline__ Work find_work() const {
    cuda::wait_for_previous_kernel();
    if (sequence < p.batch.count) return whole_work(params.division, sequence, head);
    return {.state_row = -1};
  }

  // `band` is the first row of the sum's band, within the block's.
  template <class Own>
  __device__ __forceinline__ void store_y(const Work& work, int token, int band, float sum) const {
    const int row = first_row + band + Own::own_row();
    if (Own::stores() && row < p.value_size)
      store_element(p.y, p.dtype, sequence, work.start + token, head, row, p.scale * sum);
  }

  __device__ __forceinline__ void finish(const Work& work) const {
    if (first_row == 0 && work.length < p.batch.axis.extent) fill_y(params, index);
    if (blockIdx.x == 0) record_first_fault(params.decays, params.division, params.faults);
  }
};

// For any call: the tokens pass through shared memory.
template <int kSide>
__global__ void __launch_bounds__(kThreads, kSide == 16 ? 2 : 4)
    delta_serial_forward_kernel(const __grid_constant__ ForwardParams params) {
  __shared__ Token<kSide, kBand> tokens[kSteps];
  const DeltaProblem& p = params.problem;
  const Block block{params, kBand};
  Work work = block.find_work();
  if (work.state_row >= 0 && !params.rest.has(block.index, 1)) work = {.state_row = -1};
  const bool kept = params.rest.kept.data != nullptr && work.state_row >= 0;
  const StridedMatrix start =
      kept ? params.rest.kept.of(work.sequence, work.head) : state_of(p.in, work);
  auto state = Band<kSide>::load(start.from(block.first_row, 0), block.height, p.key_size);
  for (int first = 0; first < work.length; first += kSteps) {
    const int count = stage(tokens, p, nullptr, work, block.first_row, first);
#pragma unroll 1
    for (int t = 0; t < count; ++t) {
      state.decay(own_keys(tokens[t].d));
      state.write(tokens[t]);
      block.store_y<Usual>(work, first + t, 0, state.read(own_keys(tokens[t].q)));
    }
  }
  state.store(state_of(p.out, work).from(block.first_row, 0), block.height, p.key_size);
  block.finish(work);
}

// A thread's runs of four adjacent channels, kApart apart, as they were loaded.
template <int kCount, int kApart>
struct Quads {
  uint32_t words[kCount]{};

  // From `offset` on, `left` channels exist.
  __device__ __forceinline__ Quads(const void* data, fastattn_dtype dtype, int64_t offset,
                                   int left) {
    const bool wide = dtype == FASTATTN_DTYPE_FLOAT32;
    const uint2* from = static_cast<const uint2*>(data) + (offset >> (wide ? 1 : 2));
#pragma unroll
    for (int j = 0; j < kCount; j += 4, from += wide ? kApart / 2 : kApart / 4) {
      const uint2 low = j / 4 * kApart < left ? from[0] : uint2{};
      const uint2 high = j / 4 * kApart < left && wide ? from[1] : uint2{};
      words[j] = low.x, words[j + 1] = low.y, words[j + 2] = high.x, words[j + 3] = high.y;
    }
  }

  [[nodiscard]] __device__ __forceinline__ Keys<kCount> get(fastattn_dtype dtype) const {
    Keys<kCount> result;
#pragma unroll
    for (int j = 0; j < kCount; ++j) {
      const uint32_t pair = words[j / 4 * 4 + j % 4 / 2];
      const float2 half = cuda::unpack_pair<cuda::Half>(pair);
      const float2 bfloat = cuda::unpack_pair<cuda::Bfloat>(pair);
      result.x[j] = __uint_as_float(words[j]);
      if (dtype == FASTATTN_DTYPE_FLOAT16) result.x[j] = j % 2 == 0 ? half.x : half.y;
      if (dtype == FASTATTN_DTYPE_BFLOAT16) result.x[j] = j % 2 == 0 ? bfloat.x : bfloat.y;
    }
    return result;
  }
};

template <class Own, int kSide>
__device__ __forceinline__ Keys<kSide> normalized(Keys<kSide> vector, bool wanted) {
  float squares[1]{};
#pragma unroll
  for (const float x : vector.x) squares[0] = fmaf(x, x, squares[0]);
  const float total = Own::sum(squares), factor = wanted ? rsqrtf(total + kNormEpsilon) : 1;
#pragma unroll
  for (float& x : vector.x) x *= factor;
  return vector;
}

// The state that a sequence starts from, unless the survey finds that it has none.
__device__ __forceinline__ StridedMatrix likely_state(const Block& block) {
  const Batch& batch = block.p.batch;
  if (block.sequence >= batch.count) return {};
  const bool pooled = batch.slots.data != nullptr;
  const int row = pooled ? batch.slots[block.sequence] : block.sequence;
  if (pooled && (row < 0 || row >= batch.pool_rows)) return {};
  return block.p.in.of(row, block.head).from(block.first_row, 0);
}

// Starts to fetch the block's inputs, a warp for each, supposing that every sequence has one token.
__device__ __forceinline__ void prefetch_token(const Block& block) {
  const DeltaProblem& p = block.p;
  if (block.sequence >= p.batch.count) return;
  const int warp = thread_index() / 32, row = p.batch.axis.ragged ? block.sequence : 0;
  const auto prefetch = [&](const Rows& rows, fastattn_dtype dtype, int head, int size) {
    const int64_t offset = rows.offset(block.sequence, row, head) + cuda::lane_index() * 8;
    if (cuda::lane_index() * 8 < size)
      cuda::prefetch_to_l2(static_cast<char*>(rows.data) +
                           offset * (is_16_bit_float(dtype) ? 2 : 4));
  };
  if (warp < 2) prefetch(warp == 0 ? p.q : p.k, p.dtype, block.head / p.group(), p.key_size);
  if (warp == 2) prefetch(p.v, p.dtype, block.head, p.value_size);
  if (warp < 3) return;
  prefetch(p.log_decay, p.decay_dtype, block.head, p.decay_size());
  prefetch(p.beta, p.beta_dtype, block.head, 1);
}

// That fit a multiprocessor's registers.
constexpr int blocks_for(int side, int bands) {
  return side * bands <= 8 ? 4 : side * bands <= 16 ? 3 : 2;
}

// For a token or two, the work is to stream the state through registers. Each thread reads its own
// channels of the token while its part of the state is under way, and there is no barrier.
// A block has kBands bands, over which it spreads the cost of finding and preparing the token.
// It also brings a later block's data to L2, which keeps the memory busy while both compute.
template <int kSide, Reach kReach, class Own, int kBands>
__global__ void __launch_bounds__(kThreads, blocks_for(kSide, kBands))
    delta_one_token_kernel(const __grid_constant__ ForwardParams params) {
  constexpr int kHeight = kThreads / Own::kLanes * kRows;  // of a band
  const DeltaProblem& p = params.problem;
  const Block block{params, kBands * kHeight};
  // The survey writes no state, and starts only after all earlier work has ended.
  const StridedMatrix before = likely_state(block);
  Band<kSide, Own> bands[kBands];
#pragma unroll
  for (int n = 0; n < kBands; ++n) {
    bands[n] = Band<kSide, Own>::template load<kReach>(before.from(n * kHeight, 0),
                                                       block.height - n * kHeight, p.key_size);
  }
  if (params.ahead > 0 && blockIdx.x + params.ahead < gridDim.x) {
    const Block later{params, kBands * kHeight, block.number + params.ahead};
    prefetch_token(later);
    const StridedMatrix state = likely_state(later);
#pragma unroll
    for (int n = 0; n < kBands; ++n) {
      Band<kSide, Own>::template visit<kReach>(
          state.from(n * kHeight, 0), later.height - n * kHeight, p.key_size,
          [](int, int, const float* at) { cuda::prefetch_to_l2(at); });
    }
  }
  const Work work = block.find_work();
  const int key_head = block.head / p.group(), keys_left = p.key_size - Own::key(0);
#pragma unroll 1
  for (int token = 0; token < work.length; ++token) {
    const auto keys = [&](const Rows& rows, fastattn_dtype dtype, int head, int left) {
      return Quads<kSide, 4 * Own::kLanes>(
          rows.data, dtype, rows.offset(work.sequence, work.start + token, head) + Own::key(0),
          left);
    };
    const auto q = keys(p.q, p.dtype, key_head, keys_left);
    const auto k = keys(p.k, p.dtype, key_head, keys_left);
    const bool per_channel = p.decay == Decay::kPerChannel;
    const auto decays = keys(p.log_decay, p.decay_dtype, block.head, per_channel ? keys_left : 0);
    const Quads<kRows * kBands, kHeight> v(p.v.data, p.dtype,
                                           work.offset(p.v, token) + block.first_row + Own::row(0),
                                           block.height - Own::row(0));
    const cuda::AnyElement decay(p.log_decay.data, p.decay_dtype, work.offset(p.log_decay, token),
                                 p.decay == Decay::kPerHead);
    const cuda::AnyElement beta(p.beta.data, p.beta_dtype, work.offset(p.beta, token), true);

    Keys<kSide> d;
    if (per_channel) {
      d = decays.get(p.decay_dtype);
#pragma unroll
      for (float& x : d.x) x = cuda::fast_exp2(cuda::kLog2E * x);
    } else {
      const float all = cuda::fast_exp2(cuda::kLog2E * decay.get(p.decay_dtype));
#pragma unroll
      for (float& x : d.x) x = all;
    }
    const Keys<kSide> key = normalized<Own>(k.get(p.dtype), p.normalize);
    const auto values = v.get(p.dtype);
#pragma unroll
    for (int n = 0; n < kBands; ++n) {
      bands[n].decay(d);
      bands[n].write(key, values.x + n * kRows, beta.get(p.beta_dtype));
    }
    const Keys<kSide> query = normalized<Own>(q.get(p.dtype), p.normalize);
    float sums[kBands];
#pragma unroll
    for (int n = 0; n < kBands; ++n) sums[n] = bands[n].read(query);
#pragma unroll
    for (int n = 0; n < kBands; ++n) block.store_y<Own>(work, token, n * kHeight, sums[n]);
  }
  const StridedMatrix after = state_of(p.out, work).from(block.first_row, 0);
#pragma unroll
  for (int n = 0; n < kBands; ++n)
    bands[n].template store<kReach>(after.from(n * kHeight, 0), block.height - n * kHeight,
                                    p.key_size);
  block.finish(work);
}

bool has_quads(const Rows& rows, fastattn_dtype dtype) {
  return rows.feature_stride == 1 &&
         (rows.batch_stride | rows.token_stride | rows.head_stride) % 4 == 0 &&
         reinterpret_cast<uintptr_t>(rows.data) % (is_16_bit_float(dtype) ? 8 : 16) == 0;
}

bool states_allow(const DeltaProblem& problem, Reach reach) {
  return std::ranges::all_of(std::array{problem.in, problem.out}, [&](const States& states) {
    const bool keys = reach == Reach::kKeys;
    const Rows lines{states.data, states.row_stride, states.head_stride,
                     keys ? states.value_stride : states.key_stride,
                     keys ? states.key_stride : states.value_stride};
    return states.data == nullptr || has_quads(lines, FASTATTN_DTYPE_FLOAT32);
  });
}

template <auto kKernel>
void launch_rows(const DeltaProblem& problem, int rows, int ahead, const Launch& launch) {
  WorkspaceCutter cutter(launch.workspace);
  Findings findings{};
  const ForwardParams params{problem,
                             problem.decays(),
                             divide_whole(problem, cutter, findings),
                             launch.faults,
                             ceil_div(problem.value_size, rows),
                             {},
                             ahead};
  survey_batch(params.decays, params.division, findings, launch);
  cuda::launch_kernel<kKernel>(
      {params.division.blocks() * params.parts, kThreads, 0, launch.overlaps}, launch.stream,
      params);
}

template <int kSide, Reach kReach, class Own, int kBands>
void launch_decoding(const DeltaProblem& problem, const Launch& launch) {
  // Only Hopper's L2 is known to hold that many states until they are used.
  const int ahead = launch.overlaps ? launch.parallelism * 5 / 4 : 0;
  launch_rows<delta_one_token_kernel<kSide, kReach, Own, kBands>>(
      problem, kBands * kThreads / Own::kLanes * kRows, ahead, launch);
}

}  // namespace
}  // namespace serial

uint64_t serial_delta_workspace(const DeltaProblem& problem) {
  WorkspaceCutter cutter(nullptr);
  Findings findings{};
  serial::divide_whole(problem, cutter, findings);
  return cutter.bytes();
}

void launch_serial_delta(const DeltaProblem& problem, const Launch& launch) {
  using namespace serial;
  with_side(problem, [&](auto side) {
    launch_rows<delta_serial_forward_kernel<decltype(side)::value>>(problem, kBand, 0, launch);
  });
}

void finish_serially(const DeltaProblem& problem, const Division& division, const Rest& rest,
                     WorkspaceCutter& /*scratch*/, const Launch* launch) {
  using namespace serial;
  if (launch == nullptr) return;
  const int parts = rest.overflows != nullptr ? ceil_div(problem.value_size, kBand) : 1;
  const ForwardParams params{problem, problem.decays(), division, launch->faults, parts, rest};
  with_side(problem, [&](auto side) {
    cuda::launch_kernel<delta_serial_forward_kernel<decltype(side)::value>>(
        {division.blocks() * parts, kThreads}, launch->stream, params);
  });
}

const char* decline_one_token(const DeltaProblem& p) {
  using namespace serial;
  if (p.batch.total_rows() > int64_t{2} * p.batch.count)
    return "the sequences have more than two tokens on average";
  if ((p.key_size | p.value_size) % 4 != 0) return "K or V is not a multiple of 4";
  if (!has_quads(p.q, p.dtype) || !has_quads(p.k, p.dtype) || !has_quads(p.v, p.dtype) ||
      (p.decay == Decay::kPerChannel && !has_quads(p.log_decay, p.decay_dtype)))
    return "an input's rows are not contiguous and aligned to 4 elements";
  if (!states_allow(p, Reach::kKeys) && !states_allow(p, Reach::kValues))
    return "the states have no contiguous axis in common that is aligned to 16 bytes";
  return nullptr;
}

void launch_one_token(const DeltaProblem& problem, const Launch& launch) {
  using namespace serial;
  with_side(problem, [&](auto side) {
    constexpr int kSide = decltype(side)::value;
    if (states_allow(problem, Reach::kKeys)) {
      launch_decoding<kSide, Reach::kKeys, Usual, kSide == 16 ? 1 : 2>(problem, launch);
    } else if constexpr (kSide == 16) {
      launch_decoding<kSide, Reach::kValues, Places<16, 2>, 1>(problem, launch);
    } else {
      // Four neighbouring lanes then reach 64 adjacent bytes of the state.
      launch_decoding<2 * kSide, Reach::kValues, Places<8, 4>, 1>(problem, launch);
    }
  });
}

}  // namespace fastattn::recurrence

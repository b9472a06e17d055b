// The delta rule's gradients token by token. A block takes the bands of one value head in turn, and
// adds up in float32 what they give each token. A second kernel sums that over a group's heads and
// takes it back through the normalisation.
#include "recurrence/cuda/first_fault.cuh"
#include "recurrence/delta/cuda/band.cuh"
#include "recurrence/delta/cuda/rest.h"
#include "recurrence/delta/kernels.h"

namespace fastattn::recurrence {
namespace serial {
namespace {

constexpr int kBand = 64, kThreads = threads_for(kBand), kWarps = kThreads / 32;
constexpr int kInterval = 32;  // tokens between checkpoints
constexpr int kResidentBlocks = 256;

struct BackwardParams {
  DeltaBackwardProblem problem;
  Problem decays;
  Division division;
  FaultSink faults;
  Rest rest;
  float* checkpoints;  // [rows / kInterval, Hv] bands
  float4* recent;      // for each block, the decayed states of one interval
  int64_t recent_stride;
  float* sums;     // [rows, Hv]: dq, dk, dlog_decay and dbeta
  int32_t slices;  // of a sequence's tokens, in the second kernel

  [[nodiscard]] FASTATTN_PORTABLE int32_t sums_width() const {
    return 2 * problem.key_size + problem.decay_size() + 1;
  }
  [[nodiscard]] FASTATTN_PORTABLE int32_t band_area() const {
    return std::min(problem.value_size, int{kBand}) * problem.key_size;
  }
  [[nodiscard]] __device__ __forceinline__ float* sums_of(const Work& work, int token) const {
    return sums + (int64_t{work.position + token} * problem.heads + work.head) * sums_width();
  }
};

// Over the rows of one warp.
template <int kSide>
struct WarpSums {
  float keys[3][kKeyLanes * kSide];  // dq, dk and dlog_decay
  float dlog_decay, dbeta;           // of the whole head
};

template <int kSide>
struct BackwardShared {
  Token<kSide, kBand> tokens[kSteps];
  WarpSums<kSide> sums[2][kWarps];  // for even and odd tokens, which saves a barrier
};

// Takes the state's gradient back over one token, and gives dv of own_row().
template <int kSide>
__device__ __forceinline__ float step_back(Band<kSide>& gradient, const Band<kSide>& decayed,
                                           const Token<kSide, kBand>& token,
                                           WarpSums<kSide>& sums) {
  const auto both_halves = [](float x) { return x + __shfl_xor_sync(cuda::kAllLanes, x, 16); };
  const Keys<kSide> q = own_keys(token.q), keys = own_keys(token.k);
  float dy[kRows], update[kRows], dv[kRows], own_dv = 0, dbeta = 0, dlog_decay = 0;
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    dy[i] = token.dy[Usual::row(i)];
    gradient.add(i, dy[i], q);
    const float error = token.v[Usual::row(i)] - decayed.times(i, keys);
    const float dupdate = gradient.times(i, keys);
    dbeta = fmaf(dupdate, error, dbeta);
    update[i] = token.beta * error;
    dv[i] = token.beta * dupdate;
    if (Usual::row(i) == Usual::own_row()) own_dv = dv[i];
  }
#pragma unroll
  for (int j = 0; j < kSide; ++j) {
    const float k = keys.x[j], d = token.d[Usual::key(j)];
    float key_sums[3]{};
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const float state = decayed.x[i][j], dstate = fmaf(-dv[i], k, gradient.x[i][j]);
      key_sums[0] = fmaf(dy[i], fmaf(update[i], k, state), key_sums[0]);
      key_sums[1] = fmaf(gradient.x[i][j], update[i], fmaf(-dv[i], state, key_sums[1]));
      key_sums[2] = fmaf(dstate, state, key_sums[2]);
      gradient.x[i][j] = dstate * d;
    }
    dlog_decay += key_sums[2];
#pragma unroll
    for (int part = 0; part < 3; ++part) {
      const float sum = both_halves(key_sums[part]);
      if (cuda::lane_index() < kKeyLanes) sums.keys[part][Usual::key(j)] = sum;
    }
  }
  dlog_decay = cuda::lanes_sum(dlog_decay);
  dbeta = both_halves(dbeta);
  if (cuda::lane_index() == 0) sums.dlog_decay = dlog_decay, sums.dbeta = dbeta;
  return own_dv;
}

// Each of the token's sums belongs to one thread in every band, so their order is fixed.
template <int kSide>
__device__ __forceinline__ void add_sums(const WarpSums<kSide> (&warps)[kWarps],
                                         const DeltaProblem& p, float* sums, bool first_band) {
  const auto add = [&](int index, const auto& part) {
    float sum = 0;
#pragma unroll
    for (const WarpSums<kSide>& warp : warps) sum += part(warp);
    if (first_band) {
      sums[index] = sum;
    } else {
      cuda::add_to(sums + index, sum);
    }
  };
  const int key = thread_index();
  for (int part = 0; key < p.key_size && part < (p.decay == Decay::kPerChannel ? 3 : 2); ++part)
    add(part * p.key_size + key, [&](const auto& warp) { return warp.keys[part][key]; });
  if (key != kThreads - 1) return;
  if (p.decay == Decay::kPerHead)
    add(2 * p.key_size, [](const auto& warp) { return warp.dlog_decay; });
  add(2 * p.key_size + p.decay_size(), [](const auto& warp) { return warp.dbeta; });
}

// The state cannot be run backward, since a decay may be 0. So each interval's states are computed
// again from its checkpoint. A thread reads only the states that it stored itself.
template <int kSide>
__device__ __forceinline__ void run_band(const BackwardParams& params, const Work& work,
                                         int first_row) {
  auto& shared = cuda::dynamic_shared<BackwardShared<kSide>>();
  const DeltaBackwardProblem& p = params.problem;
  const int height = p.value_size - first_row, width = p.key_size;
  const auto checkpoint = [&](int token) {
    if (token == 0) return state_of(p.in, work).from(first_row, 0);
    const int64_t index = int64_t{(work.position + token) / kInterval} * p.heads + work.head;
    return StridedMatrix{params.checkpoints, FASTATTN_DTYPE_FLOAT32, index * params.band_area(),
                         width, 1};
  };
  // Calls visit(i, j, address) for the thread's pieces of a token's decayed state.
  const auto recent = [&](int token, const auto& visit) {
    float4* const own = params.recent + blockIdx.x * params.recent_stride +
                        token % kInterval * kSide * kThreads + thread_index();
#pragma unroll
    for (int n = 0; n < kSide; ++n) visit(n % kRows, n / kRows * 4, own + n * kThreads);
  };
  // Runs the interval from `begin`, and either keeps every state or makes the next checkpoint.
  const auto replay = [&](int begin, bool keeps_all) {
    auto state = Band<kSide>::load(checkpoint(begin), height, width);
    for (int first = begin; first < min(begin + kInterval, work.length); first += kSteps) {
      const int count = stage(shared.tokens, p, nullptr, work, first_row, first);
#pragma unroll 1
      for (int t = 0; t < count; ++t) {
        state.decay(own_keys(shared.tokens[t].d));
        if (keeps_all) recent(first + t, [&](int i, int j, float4* to) { *to = state.get(i, j); });
        state.write(shared.tokens[t]);
      }
    }
    if (!keeps_all) state.store(checkpoint(begin + kInterval), height, width);
  };

  for (int begin = 0; begin + kInterval < work.length; begin += kInterval) replay(begin, false);
  auto gradient = Band<kSide>::load(state_of(p.dout, work).from(first_row, 0), height, width);
  const bool writes = Usual::stores() && Usual::own_row() < height;
  for (int end = work.length; end > 0;) {
    const int begin = (end - 1) / kInterval * kInterval;
    replay(begin, true);
    for (int first = (end - 1) / kSteps * kSteps; first >= begin; first -= kSteps) {
#pragma unroll 1
      for (int t = stage(shared.tokens, p, &p.dy, work, first_row, first); t-- > 0;) {
        const int token = first + t;
        Band<kSide> decayed;
        recent(token, [&](int i, int j, const float4* from) { decayed.set(i, j, *from); });
        if (token > begin) recent(token - 1, [](int, int, float4* at) { cuda::prefetch_line(at); });
        auto& sums = shared.sums[t % 2];
        const float dv = step_back(gradient, decayed, shared.tokens[t], sums[thread_index() / 32]);
        if (writes)
          store_element(p.dv, p.dtype, work.sequence, work.start + token, work.head,
                        first_row + Usual::own_row(), dv);
        __syncthreads();
        add_sums(sums, p, params.sums_of(work, token), first_row == 0);
      }
    }
    end = begin;
  }
  gradient.store(state_of(p.din, work).from(first_row, 0), height, width);
}

__device__ __noinline__ void fill_gradients(const BackwardParams& params, int block) {
  const DeltaBackwardProblem& p = params.problem;
  fill_blanks(params.division, block, max(p.key_size, p.value_size),
              [&](int sequence, int token, int head, int channel, float blank) {
                const auto fill = [&](const Rows& rows, fastattn_dtype dtype, int own, int size) {
                  if (channel < size)
                    store_element(rows, dtype, sequence, token, own, channel, blank);
                };
                fill(p.dv, p.dtype, head, p.value_size);
                fill(p.dlog_decay, p.decay_dtype, head, p.decay_size());
                fill(p.dbeta, p.beta_dtype, head, 1);
                if (head >= p.key_heads) return;
                fill(p.dq, p.dtype, head, p.key_size);
                fill(p.dk, p.dtype, head, p.key_size);
              });
}

template <int kSide>
__global__ void __launch_bounds__(kThreads, 1)
    delta_serial_backward_kernel(const __grid_constant__ BackwardParams params) {
  const DeltaBackwardProblem& p = params.problem;
  for (int block = static_cast<int>(blockIdx.x); block < params.division.blocks();
       block += static_cast<int>(gridDim.x)) {
    fill_gradients(params, block);
    if (p.batch.count == 0 || !params.rest.has(block - block % p.group(), p.group())) continue;
    const Work work = whole_work(params.division, block / p.heads, block % p.heads);
#pragma unroll 1
    for (int first_row = 0; first_row < p.value_size; first_row += kBand)
      run_band<kSide>(params, work, first_row);
  }
  if (blockIdx.x == 0) record_first_fault(params.decays, params.division, params.faults);
}

// A warp writes dq or dk of one token. `sums` are those of the group's first head.
__device__ __forceinline__ void finish_keys(const BackwardParams& params, const Rows& input,
                                            const Rows& output, const float* sums, int sequence,
                                            int row, int key_head) {
  constexpr int kCount = kMaxDeltaSize / 32;
  const DeltaProblem& p = params.problem;
  const Channels<kCount> given(input, p.dtype, input.offset(sequence, row, key_head), 0,
                               p.normalize ? p.key_size : 0);
  const float factor = p.normalize ? given.inverse_norm(p.dtype) : 1;
  float gradient[kCount]{}, unit[kCount], along = 0;
  for (int member = 0; member < p.group(); ++member, sums += params.sums_width()) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (cuda::lane_index() + 32 * i < p.key_size)
        gradient[i] += sums[cuda::lane_index() + 32 * i];
    }
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    unit[i] = factor * given.elements[i].get(p.dtype);
    along = fmaf(gradient[i], unit[i], along);
  }
  along = p.normalize ? cuda::lanes_sum(along) : 0;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const int key = cuda::lane_index() + 32 * i;
    if (key >= p.key_size) break;
    store_element(output, p.dtype, sequence, row, key_head, key,
                  factor * fmaf(-along, unit[i], gradient[i]));
  }
}

// A block takes one slice of the tokens of a sequence's key head.
__global__ void __launch_bounds__(kThreads)
    delta_serial_finish_kernel(const __grid_constant__ BackwardParams params) {
  const DeltaBackwardProblem& p = params.problem;
  const auto block = static_cast<int>(blockIdx.x);
  const int key_head = block % p.key_heads, slice = block / p.key_heads % params.slices;
  const Work work =
      whole_work(params.division, block / p.key_heads / params.slices, key_head * p.group());
  if (!params.rest.has(work.sequence * p.heads + work.head, p.group())) return;
  for (int token = slice * kWarps + thread_index() / 32; token < work.length;
       token += params.slices * kWarps) {
    const int row = work.start + token;
    const float* sums = params.sums_of(work, token);
    finish_keys(params, p.q, p.dq, sums, work.sequence, row, key_head);
    finish_keys(params, p.k, p.dk, sums + p.key_size, work.sequence, row, key_head);
    sums += 2 * p.key_size;
    for (int head = work.head; head < work.head + p.group(); ++head, sums += params.sums_width()) {
      for (int i = cuda::lane_index(); i < p.decay_size(); i += 32)
        store_element(p.dlog_decay, p.decay_dtype, work.sequence, row, head, i, sums[i]);
      if (cuda::lane_index() == 0)
        store_element(p.dbeta, p.beta_dtype, work.sequence, row, head, 0, sums[p.decay_size()]);
    }
  }
}

int64_t resident_blocks(const Division& division) {
  return std::min<int64_t>(division.blocks(), kResidentBlocks);
}

BackwardParams lay_out(const DeltaBackwardProblem& problem, const Division& division,
                       const Rest& rest, WorkspaceCutter& cutter) {
  constexpr int64_t kSliceTokens = 64;  // on average
  BackwardParams params{};
  params.problem = problem;
  params.decays = problem.decays();
  params.division = division;
  params.rest = rest;
  if (rest.kept.data != nullptr) params.problem.dout = rest.kept;
  if (rest.only && problem.dtype != FASTATTN_DTYPE_FLOAT16) return params;  // it only fills
  const int64_t rows = problem.batch.total_rows();
  params.checkpoints =
      cutter.take<float>(ceil_div<int64_t>(rows, kInterval) * problem.heads * params.band_area());
  with_side(problem, [&](auto side) {
    params.recent_stride = std::min(problem.batch.axis.extent, kInterval) * side * kThreads;
  });
  params.recent = cutter.take<float4>(resident_blocks(params.division) * params.recent_stride);
  params.sums = cutter.take<float>(rows * problem.heads * params.sums_width());
  params.slices =
      static_cast<int32_t>(ceil_div(rows, kSliceTokens * std::max(problem.batch.count, 1)));
  return params;
}

void run(BackwardParams params, const Launch& launch) {
  const DeltaProblem& problem = params.problem;
  params.faults = launch.faults;
  with_side(problem, [&](auto side) {
    constexpr int kSide = decltype(side)::value;
    cuda::launch_kernel<delta_serial_backward_kernel<kSide>>(
        {resident_blocks(params.division), kThreads, sizeof(BackwardShared<kSide>)}, launch.stream,
        params);
  });
  cuda::launch_kernel<delta_serial_finish_kernel>(
      {int64_t{problem.batch.count} * params.slices * problem.key_heads, kThreads}, launch.stream,
      params);
}

}  // namespace
}  // namespace serial

uint64_t serial_delta_workspace(const DeltaBackwardProblem& problem) {
  WorkspaceCutter cutter(nullptr);
  Findings findings{};
  serial::lay_out(problem, serial::divide_whole(problem, cutter, findings), {}, cutter);
  return cutter.bytes();
}

void launch_serial_delta(const DeltaBackwardProblem& problem, const Launch& launch) {
  using namespace serial;
  WorkspaceCutter cutter(launch.workspace);
  Findings findings{};
  const BackwardParams params =
      lay_out(problem, divide_whole(problem, cutter, findings), {}, cutter);
  survey_batch(params.decays, params.division, findings, launch);
  run(params, launch);
}

void finish_serially(const DeltaBackwardProblem& problem, const Division& division,
                     const Rest& rest, WorkspaceCutter& scratch, const Launch* launch) {
  const serial::BackwardParams params = serial::lay_out(problem, division, rest, scratch);
  if (launch != nullptr) serial::run(params, *launch);
}

}  // namespace fastattn::recurrence

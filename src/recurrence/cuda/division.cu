// The small kernels before and after the blocks of a Division.
#include "cuda/ptx/chunk.cuh"
#include "recurrence/cuda/slots.cuh"
#include "recurrence/cuda/work.cuh"

namespace fastattn::recurrence {
namespace {

constexpr int kThreads = 256;

constexpr int kRowLanes = 8;  // they share one head of one token
constexpr int kRowsAtOnce = kThreads / kRowLanes;
constexpr int kRowsInFlight = 4;  // for each thread
constexpr int kSurveyedRows =
    2 * kRowsInFlight * kRowsAtOnce;  // at most, by a sequence's own block

struct SurveyParams {
  Division division;
  Findings findings;
  Rows log_decay;
  fastattn_dtype dtype;
  int32_t size;
  bool reads_own;  // each sequence's block reads its decays

  // Whether the thread's channels of the row at `offset` have a positive one. kChunks: the row is
  // made of aligned chunks.
  template <bool kChunks>
  [[nodiscard]] __device__ __forceinline__ bool grows(int64_t offset, int first,
                                                      bool exists) const {
    const int channel = first + thread_index() % kRowLanes * 8;
    bool found = false;
    if constexpr (kChunks) {
      const cuda::AnyChunk values(log_decay.data, dtype, offset + channel,
                                  exists && channel < size);
#pragma unroll
      for (int i = 0; i < 8; ++i) found |= values[i] > 0;
    } else {
      for (int i = channel; exists && i < min(channel + 8, size); ++i)
        found |= cuda::load_float(log_decay.data, dtype, offset + i * log_decay.feature_stride) > 0;
    }
    return found;
  }
};

// A token of the batch. A ragged batch has them all in sequence 0.
struct Position {
  int sequence, token;
  bool exists;
};

// The block reads kRowsInFlight * kRowsAtOnce rows from `first`, where row i is head i % H of
// position(i / H), and calls found(position, head) for those with a positive value.
template <bool kChunks, class Locate, class Found>
__device__ __forceinline__ void search_rows(const SurveyParams& params, uint32_t first,
                                            const Locate& position, const Found& found) {
  const uint32_t heads = params.division.heads;
  const auto row = [&](int i) { return first + i * kRowsAtOnce + threadIdx.x / kRowLanes; };
  uint32_t growing = 0;
  for (int channel = 0; channel < params.size; channel += 8 * kRowLanes) {
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) {
      const auto [sequence, token, exists] = position(row(i) / heads);
      const int64_t offset = params.log_decay.offset(sequence, token, row(i) % heads);
      growing |= params.grows<kChunks>(offset, channel, exists) ? 1 << i : 0;
    }
  }
  for (int i = 0; growing >> i != 0; ++i) {
    if ((growing >> i & 1) != 0) found(position(row(i) / heads), static_cast<int>(row(i) % heads));
  }
}

// One block does it.
__device__ void find_highest_offsets(const Division& division) {
  __shared__ int warp_highest[kThreads / 32];
  const int warp = thread_index() / 32;
  int highest = 0;
  for (int first = 0; first < division.batch.count; first += kThreads) {
    const int index = first + thread_index();
    const bool exists = index < division.batch.count;
    int own = cuda::lanes_running_max(exists ? division.batch.axis.entry(index) : 0);
    if (cuda::lane_index() == 31) warp_highest[warp] = own;
    __syncthreads();
    for (int other = 0; other < kThreads / 32; ++other) {
      if (other == warp) own = max(own, highest);
      highest = max(highest, warp_highest[other]);
    }
    if (exists) division.highest[index] = own;
    __syncthreads();
  }
}

// A block for each sequence.
template <bool kChunks>
__global__ void __launch_bounds__(kThreads)
    survey_kernel(const __grid_constant__ SurveyParams params) {
  cuda::release_next_kernel();
  const Division& division = params.division;
  const Batch& batch = division.batch;
  const auto [growing_heads, overflows] = params.findings;
  const auto b = static_cast<int>(blockIdx.x);
  if (batch.axis.ragged && b == 0) find_highest_offsets(division);
  const bool shares = shares_slot(batch.slots, batch.count, b);
  if (thread_index() == 0) division.shared_slots[b] = shares, growing_heads[b] = kNoHead;
  for (int head = thread_index(); overflows != nullptr && head < division.heads; head += kThreads)
    overflows[b * division.heads + head] = false;
  if (!params.reads_own) return;

  // A ragged batch comes here only if all of its tokens have the same decays.
  int length = batch.axis.ragged ? batch.axis.extent : batch.member(b, 0, {}).length;
  if (params.log_decay.token_stride == 0) length = min(length, 1);
  __syncthreads();
  for (int first = 0; first < length * division.heads; first += kRowsInFlight * kRowsAtOnce) {
    search_rows<kChunks>(
        params, first, [&](int token) { return Position{b, token, token < length}; },
        [&](Position, int head) { atomicMin(&params.findings.growing_heads[b], head); });
  }
}

// For long sequences and ragged batches, the blocks share out the decays evenly.
template <bool kChunks>
__global__ void __launch_bounds__(kThreads)
    decays_kernel(const __grid_constant__ SurveyParams params) {
  cuda::release_next_kernel();
  cuda::wait_for_previous_kernel();
  const Division& division = params.division;
  const Batch& batch = division.batch;
  const SequenceAxis& axis = batch.axis;
  const auto position = [&](int index) {
    if (axis.ragged) return Position{0, index, index < axis.extent};
    const int b = index / axis.extent, token = index % axis.extent;
    return Position{b, token, b < batch.count && (axis.table == nullptr || token < axis.entry(b))};
  };
  const auto found = [&](Position at, int head) {
    int b = at.sequence;
    for (int end = axis.ragged ? batch.count : 0; end - b > 1;) {
      const int middle = (b + end) / 2;
      (position_of(division, middle) <= at.token ? b : end) = middle;
    }
    const Member member = batch.member(b, axis.ragged ? division.highest[b] : 0, {});
    if (at.token >= member.start && at.token < member.start + member.length)
      atomicMin(&params.findings.growing_heads[b], head);
  };
  search_rows<kChunks>(params, blockIdx.x * kRowsInFlight * kRowsAtOnce, position, found);
}

struct SumParams {
  const float* parts;  // [units, H, kBatchSums, N]
  int32_t units, heads, size;
  StridedMatrix sums[kBatchSums];
};

// A warp for each sum, which it takes in a fixed order.
__global__ void __launch_bounds__(kThreads) sum_kernel(const __grid_constant__ SumParams params) {
  const int64_t count = int64_t{params.heads} * kBatchSums * params.size;
  for (int64_t i = cuda::grid_thread() / 32; i < count; i += cuda::grid_threads() / 32) {
    const StridedMatrix& sums = params.sums[i / params.size % kBatchSums];
    if (sums.data == nullptr) continue;
    float sum = 0;
    for (int unit = cuda::lane_index(); unit < params.units; unit += 32)
      sum += params.parts[unit * count + i];
    sum = cuda::lanes_sum(sum);
    const int64_t offset = sums.from(i / params.size / kBatchSums, i % params.size).offset;
    if (cuda::lane_index() == 0) cuda::store_float(sums.data, sums.dtype, offset, sum);
  }
}

}  // namespace

void survey_batch(const Problem& problem, const Division& division, const Findings& findings,
                  const Launch& launch) {
  const Batch& batch = division.batch;
  const int64_t rows = batch.total_rows() * problem.heads;
  const bool reads = division.growing_heads != nullptr && batch.count > 0 && rows > 0;
  const bool few = problem.log_decay.token_stride == 0 ||
                   (!batch.axis.ragged && rows <= int64_t{kSurveyedRows} * batch.count);
  const SurveyParams params{division,     findings,    problem.log_decay, problem.decay_dtype,
                            problem.size, reads && few};
  const auto run = [&]<bool kChunks>(std::bool_constant<kChunks>) {
    cuda::launch_kernel<survey_kernel<kChunks>>({batch.count, kThreads}, launch.stream, params);
    if (!reads || few) return;
    cuda::launch_kernel<decays_kernel<kChunks>>(
        {ceil_div<int64_t>(rows, kRowsInFlight * kRowsAtOnce), kThreads, 0, launch.overlaps},
        launch.stream, params);
  };
  if (problem.size % 8 == 0 && has_aligned_rows(problem.log_decay)) {
    run(std::true_type{});
  } else {
    run(std::false_type{});
  }
}

void add_batch_sums(const BackwardProblem& problem, const Division& division, const float* parts,
                    const Launch& launch) {
  if (problem.version != 6) return;
  const SumParams params{
      parts, division.units(), problem.heads, problem.size, {problem.du, problem.dshared_decay}};
  const int64_t sums = int64_t{problem.heads} * kBatchSums * problem.size;
  cuda::launch_kernel<sum_kernel>(cuda::strided_grid(sums * 32, kThreads), launch.stream, params);
}

}  // namespace fastattn::recurrence

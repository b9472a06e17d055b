// The small kernels before and after the blocks of a Division.
#include "rwkv/multihead/cuda/work.cuh"

namespace fastattn::rwkv::multihead {
namespace {

constexpr int kThreads = 256;

struct PlaceParams {
  Division division;
  FaultSink faults;
};

__global__ void __launch_bounds__(kThreads)
    place_kernel(const __grid_constant__ PlaceParams params) {
  __shared__ int warp_highest[kThreads / 32];
  const Division& division = params.division;
  const int warp = thread_index() / 32;
  if (!division.batch.axis.ragged) {
    if (warp == 0) record_first_fault(division, params.faults);
    return;
  }
  int highest = 0;
  bool faulty = false;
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
    if (exists) {
      division.highest[index] = own;
      faulty = faulty || division.batch.member(index, own).faulty();
    }
    __syncthreads();
  }
  if (__syncthreads_or(faulty ? 1 : 0) != 0 && warp == 0)
    record_first_fault(division, params.faults);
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

void place_sequences(const Division& division, const Launch& launch) {
  // A padded batch's first block records its fault, but without heads there is no block.
  if (!division.batch.axis.ragged && division.heads > 0) return;
  cuda::launch_kernel<place_kernel>({1, kThreads}, launch.stream,
                                    PlaceParams{division, launch.faults});
}

void add_batch_sums(const BackwardProblem& problem, const Division& division, const float* parts,
                    const Launch& launch) {
  if (problem.version != 6) return;
  const SumParams params{
      parts, division.units(), problem.heads, problem.size, {problem.du, problem.dshared_decay}};
  const int64_t sums = int64_t{problem.heads} * kBatchSums * problem.size;
  cuda::launch_kernel<sum_kernel>(cuda::strided_grid(sums * 32, kThreads), launch.stream, params);
}

}  // namespace fastattn::rwkv::multihead

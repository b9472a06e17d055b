// Where the rows of a ragged batch belong. A block takes a sequence, and one more the rows that are
// outside them all.
#include "rwkv/blocks7/cuda.h"
#include "rwkv/members.cuh"

namespace fastattn::rwkv {
namespace {

constexpr int kThreads = 256;
constexpr ShiftSite kIdle{1, 0, -1};

struct Params : Placing {
  FaultSink faults;
};

// The largest of 0 and offsets[0..index]. The whole block calls it, once.
__device__ int highest_offset(const SequenceAxis& axis, int index) {
  __shared__ int highest[kThreads / 32];
  int own = 0;
  for (auto i = static_cast<int>(threadIdx.x); i <= index; i += kThreads)
    own = max(own, axis.entry(i));
  own = __reduce_max_sync(cuda::kAllLanes, own);
  if (cuda::lane_index() == 0) highest[threadIdx.x / 32] = own;
  __syncthreads();
  return __reduce_max_sync(cuda::kAllLanes, highest[threadIdx.x % (kThreads / 32)]);
}

// The whole block calls these.
__device__ recurrence::Member member_of(const recurrence::Batch& batch, int b, int highest) {
  return batch.member(b, highest, {recurrence::shares_slot(batch.slots, batch.count, b), false});
}

__device__ bool has_fault_before(const recurrence::Batch& batch, int b) {
  for (int other = 0, highest = 0; other < b; ++other) {
    highest = max(highest, batch.axis.entry(other));
    if (member_of(batch, other, highest).faulty()) return true;
  }
  return false;
}

__global__ void __launch_bounds__(kThreads) placing_kernel(const __grid_constant__ Params p) {
  const SequenceAxis& axis = p.batch.axis;
  const auto b = static_cast<int>(blockIdx.x), own = static_cast<int>(threadIdx.x);
  const auto leave_out = [&](int begin, int end, int32_t length) {
    for (int row = begin + own; row < end; row += kThreads)
      p.sites[row] = kIdle, p.row_lengths[row] = length;
  };
  const int highest = highest_offset(axis, b);
  if (b == p.batch.count) {
    leave_out(0, min(axis.entry(0), axis.extent), 0);
    return leave_out(min(highest, axis.extent), axis.extent, 0);
  }

  const recurrence::Member member = member_of(p.batch, b, highest);
  for (int t = own; t < member.length; t += kThreads) {
    p.sites[member.start + t] = {t, member.length, member.state_row};
    p.row_lengths[member.start + t] = 1;
  }
  leave_out(member.start + member.length, member.start + member.rows, member.faulty() ? -1 : 0);
  if (own == 0)
    p.sites[axis.extent + b] = member.length == 0 ? ShiftSite{0, 0, member.state_row} : kIdle;
  if (p.records_fault && member.faulty() && !has_fault_before(p.batch, b) && own == 0)
    cuda::record_fault(p.faults, member.fault);
}

}  // namespace

void launch_placing(const Placing& stage, const Launch& launch) {
  cuda::launch_kernel<placing_kernel>({int64_t{stage.batch.count} + 1, kThreads}, launch.stream,
                                      Params{stage, launch.faults});
}

}  // namespace fastattn::rwkv

// Brings a bit mask into a GatherTable's flags, so that the kernels read the mask only for squares
// that are partly visible.
#include "attention/cuda/common/prepare.h"
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/launch.cuh"

namespace fastattn::attention {
namespace {

// A block takes one group of one head, and half a warp one listed slot.
constexpr int kThreads = 512;
static_assert(kMostMembers <= 16 && kListMultiple % 2 == 0);

struct Params {
  Sparsity sparsity;
  GatherTable table;
  ListedSlot* masked;
  bool owns_keys;
};

__global__ void __launch_bounds__(kThreads) mask_kernel(const __grid_constant__ Params params) {
  const GatherTable& table = params.table;
  const auto head = static_cast<int>(blockIdx.x / table.count), member = cuda::lane_index() % 16;
  const SlotGroup& group = table.group(head, static_cast<int>(blockIdx.x % table.count));
  const int end = group.first + round_up(group.count, kListMultiple);
  for (int index = group.first + static_cast<int>(threadIdx.x / 16); index < end;
       index += kThreads / 16) {
    const ListedSlot slot = table.list(head)[index];
    uint32_t any = 0, all = 0xFF;
    if ((slot.present >> member & 1) != 0) {
      const int own = group.members[member];
      const int query = params.owns_keys ? slot.start : own,
                key = params.owns_keys ? own : slot.start;
#pragma unroll 8
      for (int i = 0; i < 2 * kSlot; ++i) {
        const uint32_t keys = params.sparsity.visible_keys(head, query + i / 2, key + i % 2 * 8);
        any |= keys;
        all &= keys;
      }
    }
    const auto members = [](bool flag) {
      return static_cast<uint16_t>(__ballot_sync(cuda::kAllLanes, flag) >>
                                   (cuda::lane_index() & 16));
    };
    const ListedSlot masked{slot.start, members(any != 0), members(any != 0 && all != 0xFF)};
    if (member == 0) params.masked[int64_t{head} * table.length + index] = masked;
  }
}

}  // namespace

GatherTable masked_table(const ForwardProblem& problem, const OwnedTiles& owned,
                         const Launch& launch) {
  GatherTable table = owned.table;
  if (problem.sparsity.mask.data == nullptr) return table;
  const Params params{problem.sparsity, table, owned.masked,
                      owned.tiles.tiling.axis == Axis::kKeys};
  table.slots = owned.masked;
  table.slots_by_head |= problem.sparsity.mask.head_stride != 0;
  cuda::launch_kernel<mask_kernel>(
      {int64_t{table.count} * (table.slots_by_head ? problem.heads : 1), kThreads}, launch.stream,
      params);
  return table;
}

}  // namespace fastattn::attention

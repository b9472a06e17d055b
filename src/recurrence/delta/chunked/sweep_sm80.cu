// The sweeps by mma.sync.
#include "recurrence/delta/chunked/sweep.cuh"

namespace fastattn::recurrence::delta {
namespace {

struct Sm80 {
  static constexpr int kStages = 1, kSharedBytes = kPortableSharedBytes;
  static constexpr int kWarps = 1;  // that make a product together

  template <Sum kSum, bool kTriangle, bool kAdds, class Result, class Left, class Shared>
  static __device__ __forceinline__ void start(Result& sum, const Left& left, const Shared& tile) {
    if (!kAdds) sum = {};
    add_blocks<kSum, kTriangle>(sum, left, [&](int row, int column) {
      constexpr bool kAlong = kSum == Sum::kAlongRows;
      return cuda::load_block<kAlong, !kAlong>(tile, 16 * row, 16 * column);
    });
  }
  template <int kPending, class... Results>
  static __device__ __forceinline__ void finish(Results&... /*sums*/) {}
  static __device__ __forceinline__ void publish() {}
};

}  // namespace

void sweep_sm80(const Params& params, Pass pass, bool summarises, const Launch& launch) {
  sweep<Sm80>(params, pass, summarises, launch);
}

}  // namespace fastattn::recurrence::delta

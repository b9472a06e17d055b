// The fused kernels, in order of preference: attention's, with gathered tiles.
#include "blocksparse/table.h"

#include "cpu/attention/kernels.h"
#include "kernels/attention/launch/tuned.h"

namespace fastattn::blocksparse {
namespace {

using namespace attention;

// Large tiles are faster, unless so many more of their scores are absent. Backward gains more from
// them, since each tile of keys adds to dq.
template <bool kOwnsKeys, int kTile>
const char* wastes_large_tiles(const ForwardProblem& problem) {
  const auto scores = [&](int tile) {
    return double{1} * tile * problem.gather->find(kOwnsKeys, tile).length;
  };
  return scores(kTile) > (kOwnsKeys ? 1.8 : 1.3) * scores(64)
             ? "the rows of the layout are too unlike"
             : nullptr;
}

}  // namespace

KernelTable<ForwardProblem> forward_kernels() {
  static constexpr Kernel<ForwardProblem> kTable[] = {
#if FASTATTN_HAS_CUDA
      Sm90Forwards::kernel<Gathered<ForwardSm90Twin64>, wastes_large_tiles<false, 128>>("sm90_d64"),
      Sm90Forwards::kernel<Gathered<ForwardSm90Short64>>("sm90_d64_small"),
      Sm90Forwards::kernel<Gathered<ForwardSm90Long128>>("sm90_d128"),
      Sm80Forwards::kernel<Gathered<ForwardSm80Dim64>>("sm80_d64"),
      Sm80Forwards::kernel<Gathered<ForwardSm80Dim128>>("sm80_d128"),
      Sm80Forwards::kernel<Gathered<ForwardSm80Dim256>>("sm80_d256"),
      {"general", FASTATTN_BACKEND_GENERAL, nullptr, forward_general_workspace, forward_general},
#endif
      {"cpu", FASTATTN_BACKEND_CPU, nullptr, nullptr, forward_cpu},
  };
  return kTable;
}

KernelTable<BackwardProblem> backward_kernels() {
  static constexpr Kernel<BackwardProblem> kTable[] = {
#if FASTATTN_HAS_CUDA
      Sm90Backwards::kernel<Gathered<BackwardSm90Long64>, wastes_large_tiles<true, 128>>(
          "sm90_d64"),
      Sm90Backwards::kernel<Gathered<BackwardSm90Short64>>("sm90_d64_small"),
      Sm90Backwards::kernel<Gathered<BackwardSm90Long128>>("sm90_d128"),
      Sm80Backwards::kernel<Gathered<BackwardSm80Dim64>>("sm80_d64"),
      Sm80Backwards::kernel<Gathered<BackwardSm80Dim128>>("sm80_d128"),
      Sm80Backwards::kernel<Gathered<BackwardSm80Dim256>>("sm80_d256"),
      {"general", FASTATTN_BACKEND_GENERAL, nullptr, backward_general_workspace, backward_general},
#endif
      {"cpu", FASTATTN_BACKEND_CPU, nullptr, nullptr, backward_cpu},
  };
  return kTable;
}

}  // namespace fastattn::blocksparse

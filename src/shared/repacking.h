// Table entries for calls that the tuned kernels decline only for their head size, strides or
// alignment. They copy the tensors that offend, and run a tuned entry of the same table on those.
//
// Where the head size needs padding, the extents show it, and the copies are part of the workspace.
// Its size may not depend on strides or pointers, and aligned calls must not pay for copies that
// they never make. So where only those are odd, all the memory comes from the context's pool.
#pragma once

#include <string_view>

#include "core/kernel_table.h"
#include "cuda/runtime/pool.h"
#include "cuda/runtime/repack.h"

namespace fastattn {

template <class Problem>
bool is_repacking(const Kernel<Problem>& kernel) {
  return std::string_view(kernel.name).ends_with("_repacked");
}

// A Problem has `dtype` and `head_dim`, and may have `value_dim`.
template <class Problem>
bool needs_padding(const Problem& problem) {
  int32_t widths = problem.head_dim;
  if constexpr (requires { problem.value_dim; }) widths |= problem.value_dim;
  return cuda::padded_features(widths, problem.dtype) != widths;
}

// kPack(problem, copies) hands its tensors to `copies`, and
// returns the problem that results. The entry uses the tuned kernels whose needs kNeeds covers.
template <class Problem, KernelTable<Problem> (&kTable)(), Problem (&kPack)(Problem, cuda::Copies&),
          Capabilities kNeeds>
class Repacking {
 public:
  static constexpr Kernel<Problem> kernel() {
    return {kNeeds == kSm90Needs ? "sm90_repacked" : "sm80_repacked", kNeeds, decline,
            workspace_size, launch};
  }

 private:
  static bool is_tuned(const Kernel<Problem>& kernel) {
    return kernel.needs.has(kMmaSync) && kNeeds.covers(kernel.needs) && !is_repacking(kernel);
  }

  static const Kernel<Problem>* find_tuned(const Problem& packed) {
    for (const Kernel<Problem>& kernel : kTable()) {
      if (is_tuned(kernel) && (kernel.decline == nullptr || kernel.decline(packed) == nullptr))
        return &kernel;
    }
    return nullptr;
  }

  static const char* decline(const Problem& problem) {
    cuda::Copies copies(nullptr);
    const Problem packed = kPack(problem, copies);
    if (copies.bytes() == 0) return "no tensor would gain from a copy";
    return find_tuned(packed) == nullptr ? "no tuned kernel takes the copies" : nullptr;
  }

  static uint64_t workspace_size(const Problem& problem) {
    if (!needs_padding(problem)) return 0;
    cuda::Copies copies(nullptr);
    const Problem packed = kPack(problem, copies);
    if (copies.bytes() == 0) return 0;
    uint64_t bytes = 0;
    for (const Kernel<Problem>& kernel : kTable()) {
      if (is_tuned(kernel)) bytes = std::max(bytes, kernel.workspace_for(packed));
    }
    return copies.bytes() + bytes;
  }

  // The tuned kernel may still throw Declined, since only the copies have been written by then.
  static void launch(const Problem& problem, const Launch& given) {
    cuda::Copies measured(nullptr);
    const Problem described = kPack(problem, measured);
    const Kernel<Problem>& tuned = *find_tuned(described);
    const bool borrows = !needs_padding(problem);
    const cuda::TemporaryMemory borrowed =
        cuda::borrow(given, borrows ? measured.bytes() + tuned.workspace_for(described) : 0);
    void* const memory = borrows ? borrowed.data() : given.workspace;

    cuda::Copies copies(memory);
    const Problem packed = kPack(problem, copies);
    Launch rest = given;
    rest.workspace = static_cast<char*>(memory) + copies.bytes();
    copies.pack(given.stream);
    tuned.launch(packed, rest);
    copies.unpack(given.stream);
  }
};

}  // namespace fastattn

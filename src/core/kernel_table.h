// Choosing a kernel: an ordered list of candidates, fastest first, in which each device's last
// entry accepts everything.
#pragma once

#include <fastattn/core.h>

#include <algorithm>
#include <cstdint>
#include <span>

#include "core/context.h"

namespace fastattn {

template <class Problem>
struct Kernel {
  const char* name;
  Capabilities needs;
  // Why the kernel cannot take the problem, or null if it can. Omitted: it takes everything.
  const char* (*decline)(const Problem&);
  // From types and extents alone, and never less for larger extents. Omitted: none.
  uint64_t (*workspace_size)(const Problem&);
  void (*launch)(const Problem&, const Launch&);

  [[nodiscard]] bool runs_on(const Device& device) const {
    return device.capabilities.covers(needs);
  }
  [[nodiscard]] uint64_t workspace_for(const Problem& problem) const {
    return workspace_size != nullptr ? workspace_size(problem) : 0;
  }
};

template <class Problem>
using KernelTable = std::span<const Kernel<Problem>>;

// The table of an operation whose one GPU entry takes everything, as suits memory-bound work.
// A macro, because a build without CUDA must not even name the GPU's functions.
#if FASTATTN_HAS_CUDA
#define FASTATTN_SINGLE_TIER(Problem, cpu, workspace_size, gpu) \
  fastattn::single_tier<Problem, cpu, workspace_size, gpu>
#else
#define FASTATTN_SINGLE_TIER(Problem, cpu, workspace_size, gpu) \
  fastattn::single_tier<Problem, cpu, nullptr, nullptr>
#endif

template <class Problem, auto kCpu, auto kWorkspaceSize, auto kGpu>
KernelTable<Problem> single_tier() {
  static constexpr Kernel<Problem> kTable[] = {
      {"general", kGeneralNeeds, nullptr, kWorkspaceSize, kGpu},
      {"cpu", kCpuNeeds, nullptr, nullptr, kCpu}};
  return kTable;
}

template <class Problem>
const Kernel<Problem>& choose_kernel(KernelTable<Problem> table, const Device& device,
                                     const Problem& problem) {
  const char* reason = "none runs on this device";
  for (const Kernel<Problem>& kernel : table) {
    if (!kernel.runs_on(device)) continue;
    reason = kernel.decline != nullptr ? kernel.decline(problem) : nullptr;
    if (reason == nullptr) return kernel;
  }
  fail(FASTATTN_ERROR_INTERNAL, "no kernel takes the call: ", reason);
}

// Enough for whichever kernel the pointers and strides turn out to select.
template <class Problem>
uint64_t largest_workspace(KernelTable<Problem> table, const Device& device,
                           const Problem& problem) {
  uint64_t bytes = 0;
  for (const Kernel<Problem>& kernel : table) {
    if (kernel.runs_on(device)) bytes = std::max(bytes, kernel.workspace_for(problem));
  }
  return bytes;
}

}  // namespace fastattn

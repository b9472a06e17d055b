// What a kernel's launcher is given besides its problem.
#pragma once

#include "core/fault.h"

namespace fastattn {

// For choices that are made without asking the device, such as the size of a workspace.
inline constexpr int kH100Multiprocessors = 132;

struct Launch {
  int parallelism;  // the CPU's threads, or the GPU's multiprocessors
  void* stream;     // cudaStream_t
  void* workspace;  // at least what the kernel asked for
  bool overlaps =
      false;  // GPU only: a kernel may start before the previous one ends; see cuda::Grid
  FaultSink faults = {};  // GPU only: a CPU kernel finishes its work, then throws its first fault
};

}  // namespace fastattn

// What a kernel's launcher is given besides its problem.
#pragma once

#include "core/fault.h"

namespace fastattn {

struct Launch {
  int parallelism;  // the CPU's threads, or the GPU's multiprocessors
  void* stream;     // cudaStream_t
  void* workspace;  // at least what the kernel asked for
  // GPU only: a kernel may start before the previous one ends; see cuda::Grid.
  bool overlaps = false;
  // The whole card's, of which a green context has only some. The order of a sum depends on these.
  int multiprocessors = 0;
  FaultSink faults = {};  // GPU only: a CPU kernel finishes its work, then throws its first fault
  void* pool = nullptr;   // GPU only: the context's cuda::Pool
};

}  // namespace fastattn

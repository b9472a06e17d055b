// The host's side of faults that kernels record.
#pragma once

#include <deque>
#include <mutex>
#include <vector>

#include "core/fault.h"

namespace fastattn::cuda {

// A context's records. They are allocated in batches, since mapping host memory is slow.
class FaultRecords {
 public:
  // Both need the device to be current.
  FaultSink acquire();
  void free_all() noexcept;

  void release(const FaultSink& sink);

 private:
  std::mutex mutex_;
  std::vector<void*> batches_;
  std::deque<FaultRecord*> unused_;  // oldest first, so that late writes have long ended
  uint32_t owners_ = 0;
};

// Empties the sink's record, and throws the fault in it if that is the sink's own.
void throw_recorded_fault(const FaultSink& sink);

}  // namespace fastattn::cuda

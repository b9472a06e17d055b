// The device's side of faults.
#pragma once

#include "core/fault.h"

namespace fastattn::cuda {

// Does nothing if an earlier fault is still unread.
__device__ inline void record_fault(const FaultSink& sink, const Fault& fault) {
  FaultRecord& record = *sink.record;
  if (atomicCAS(&record.state, FaultRecord::kEmpty, FaultRecord::kClaimed) != FaultRecord::kEmpty) {
    return;
  }
  record.owner = sink.owner;
  record.operation = sink.operation;
  record.fault = fault;
  __threadfence_system();
  *static_cast<volatile uint32_t*>(&record.state) = FaultRecord::kReady;
}

}  // namespace fastattn::cuda

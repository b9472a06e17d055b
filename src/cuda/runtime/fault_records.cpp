#include "cuda/runtime/fault_records.h"

#include <atomic>

#include "core/error.h"
#include "cuda/runtime/runtime.h"

namespace fastattn::cuda {

FaultSink FaultRecords::acquire() {
  constexpr size_t kBatch = 1024;
  const std::scoped_lock lock(mutex_);
  if (unused_.empty()) {
    const RelaxedCapture relaxed;
    void*& batch = batches_.emplace_back();
    // With unified addressing the host's pointer is the device's too.
    check(cudaHostAlloc(&batch, kBatch * sizeof(FaultRecord),
                        cudaHostAllocMapped | cudaHostAllocPortable),
          "map host memory");
    for (size_t index = 0; index < kBatch; ++index) {
      unused_.push_back(new (static_cast<FaultRecord*>(batch) + index) FaultRecord{});
    }
  }
  FaultRecord* record = unused_.front();
  unused_.pop_front();
  std::atomic_ref(record->state).store(FaultRecord::kEmpty);
  return {record, ++owners_, nullptr};
}

void FaultRecords::release(const FaultSink& sink) {
  const std::scoped_lock lock(mutex_);
  unused_.push_back(sink.record);
}

void FaultRecords::free_all() noexcept {
  for (void* batch : batches_) cudaFreeHost(batch);
  batches_.clear();
}

void throw_recorded_fault(const FaultSink& sink) {
  const std::atomic_ref state(sink.record->state);
  uint32_t expected = FaultRecord::kReady;
  if (state.load(std::memory_order_relaxed) != expected) return;
  // Of several threads, the one that claims the record reports it.
  if (!state.compare_exchange_strong(expected, FaultRecord::kClaimed)) return;
  const uint32_t owner = sink.record->owner;
  const char* operation = sink.record->operation;
  const Fault fault = sink.record->fault;
  state.store(FaultRecord::kEmpty);
  if (owner == sink.owner) {
    fail(FASTATTN_ERROR_BAD_DATA, "an earlier ", operation, " found bad data: ", describe(fault));
  }
}

}  // namespace fastattn::cuda

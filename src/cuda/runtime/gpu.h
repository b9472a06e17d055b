// The context and stream objects of a GPU.
#pragma once

#include <memory>

#include "core/context.h"
#include "cuda/runtime/fault_records.h"
#include "cuda/runtime/pool.h"

namespace fastattn::cuda {

class GpuContext final : public Context {
 public:
  explicit GpuContext(Device device);
  ~GpuContext() override;

  std::shared_ptr<Stream> create_stream() override;
  std::shared_ptr<Stream> wrap_stream(void* native) override;

  // Makes the device's primary context current, and refuses a forked child.
  [[nodiscard]] DeviceScope enter() const;
  [[nodiscard]] CUcontext native() const { return native_; }
  Pool& pool() { return pool_; }
  FaultRecords& fault_records() { return fault_records_; }

 protected:
  std::shared_ptr<void> allocate_block(uint64_t bytes) override;

 private:
  CUcontext native_;
  Pool pool_;
  FaultRecords fault_records_;
};

class GpuStream final : public Stream {
 public:
  // Wraps `stream`. The context's device must be current.
  GpuStream(const std::shared_ptr<GpuContext>& context, cudaStream_t stream);
  ~GpuStream() override;

  // Replaces the wrapped stream with a new one that this object owns.
  void create_own();

  [[nodiscard]] void* native() const override { return queue_.stream; }
  void wait() override;
  void check() override;
  void copy(const fastattn_tensor& destination, const fastattn_tensor& source) override;
  void run(const char* operation, Workspace workspace,
           const std::function<void(const Launch&)>& launch) override;

  // The driver's context that the stream belongs to, which may be a green one with only some of the
  // multiprocessors. It refuses a forked child.
  [[nodiscard]] CUcontext own_context() const;

 protected:
  void start_graph() override;
  std::shared_ptr<Graph> finish_graph(std::vector<CapturedCall> calls) override;

 private:
  // Leaves the CUDA stream usable when its handle is destroyed in the middle of a capture.
  void abandon_graph() const noexcept;

  GpuContext& gpu_;
  Queue queue_;
  bool owned_ = false;
  FaultSink faults_;
};

}  // namespace fastattn::cuda

#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "core/devices.h"
#include "cpu/copy.h"

namespace fastattn::cpu {
namespace {

int available_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

std::shared_ptr<void> allocate_host(uint64_t bytes) {
  constexpr uint64_t kAlignment = FASTATTN_WORKSPACE_ALIGNMENT;
  void* data = std::aligned_alloc(kAlignment, round_up(bytes, kAlignment));
  if (data == nullptr) fail(FASTATTN_ERROR_OUT_OF_MEMORY, "cannot allocate ", bytes, " bytes");
  return {data, [](void* block) { std::free(block); }};
}

class CpuGraph final : public Graph {
 public:
  using Graph::Graph;

  // As on a GPU, the calls after a fault still run, and the first fault is the one reported.
  void launch() override {
    std::string fault;
    for (const CapturedCall& call : calls()) {
      try {
        call.run(stream());
      } catch (const Error& error) {
        if (error.status() != FASTATTN_ERROR_BAD_DATA) throw;
        if (fault.empty()) fault = concat(call.operation, " found bad data: ", error.what());
      }
    }
    if (!fault.empty()) fail(FASTATTN_ERROR_BAD_DATA, fault);
  }
};

// Work is finished when its call returns, so there is nothing to order or to wait for.
class CpuStream final : public Stream {
 public:
  using Stream::Stream;

  [[nodiscard]] void* native() const override { return nullptr; }
  void wait() override {}
  void check() override {}
  void copy(const fastattn_tensor& destination, const fastattn_tensor& source) override {
    cpu::copy(destination, source);
  }
  void run(const char* /*operation*/, Workspace workspace,
           const std::function<void(const Launch&)>& launch) override {
    std::shared_ptr<void> own;
    if (workspace.data == nullptr && workspace.bytes > 0) own = allocate_host(workspace.bytes);
    launch({device().parallelism, nullptr, own ? own.get() : workspace.data, {}});
  }

 protected:
  void start_graph() override {}
  std::shared_ptr<Graph> finish_graph(std::vector<CapturedCall> calls) override {
    return std::make_shared<CpuGraph>(std::static_pointer_cast<Stream>(shared_from_this()),
                                      std::move(calls));
  }
};

class CpuContext final : public Context {
 public:
  explicit CpuContext(int threads) : Context({FASTATTN_DEVICE_CPU, 0, kCpuNeeds, threads, "CPU"}) {}

  std::shared_ptr<Stream> create_stream() override {
    return std::make_shared<CpuStream>(shared<Context>());
  }
  std::shared_ptr<Stream> wrap_stream(void* native) override {
    if (native != nullptr) refuse("native is ", native, ", but must be NULL for a CPU context");
    return create_stream();
  }

 protected:
  std::shared_ptr<void> allocate_block(uint64_t bytes) override { return allocate_host(bytes); }
};

}  // namespace

std::shared_ptr<Context> create_context(int threads) {
  return std::make_shared<CpuContext>(threads > 0 ? threads : available_cores());
}

}  // namespace fastattn::cpu

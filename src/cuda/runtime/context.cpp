#include <string>

#include "core/devices.h"
#include "cuda/runtime/fork.h"
#include "cuda/runtime/gpu.h"

namespace fastattn::cuda {
namespace {

constexpr int kOldest = FASTATTN_OLDEST_ARCHITECTURE;  // 10 * major + minor

Device describe_device(int ordinal, fastattn_backend max_backend) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, ordinal), "describe the device");
  const int architecture = 10 * properties.major + properties.minor;
  if (architecture < kOldest) {
    fail(FASTATTN_ERROR_NO_DEVICE, properties.name, " has compute capability ", properties.major,
         '.', properties.minor, ", but ", kOldest / 10, '.', kOldest % 10, " or later is needed",
         architecture >= 80 ? ": add it to FASTATTN_CUDA_ARCHITECTURES, and build again" : "");
  }
  Capabilities capabilities{kSm80Needs.bits,
                            static_cast<int32_t>(properties.sharedMemPerBlockOptin)};
  // Only code for sm_90a has these, and no later card runs that.
  const bool hopper = FASTATTN_HAS_SM90 && architecture == 90;
  if (hopper) capabilities.bits |= kWgmma | kTma | kClusters;
  return {FASTATTN_DEVICE_CUDA,           ordinal,         capped(capabilities, max_backend),
          properties.multiProcessorCount, properties.name, hopper};
}

// The runtime has one error for a driver that is too old and for none at all.
std::string explain(cudaError_t status) {
  if (status != cudaErrorInsufficientDriver) return cudaGetErrorString(status);
  int supported = 0;
  cudaDriverGetVersion(&supported);
  if (supported == 0) return "no NVIDIA driver was found";
  const auto text = [](int version) { return concat(version / 1000, '.', version % 1000 / 10); };
  constexpr int kMajor = CUDART_VERSION / 1000;
  return concat("the NVIDIA driver supports CUDA ", text(supported),
                ", but this library was built with CUDA ", text(CUDART_VERSION),
                ": install a driver for CUDA ", kMajor, kMajor == 13 ? " (580 or later)" : "",
                ", or build the library with an older CUDA Toolkit");
}

// cudaDeviceSynchronize would end every capture in the process with an error. Freeing memory waits
// just the same, and leaves those alone.
void wait_for_device() {
  void* byte = nullptr;
  cudaMalloc(&byte, 1) == cudaSuccess ? cudaFree(byte) : cudaDeviceSynchronize();
}

}  // namespace

int device_count() {
  int count = 0;
  return start_and_count_devices(count) == cudaSuccess ? count : 0;
}

bool is_usable(int ordinal) {
  const auto attribute = [&](cudaDeviceAttr name) {
    int value = 0;
    return cudaDeviceGetAttribute(&value, name, ordinal) == cudaSuccess ? value : 0;
  };
  return ordinal < device_count() && 10 * attribute(cudaDevAttrComputeCapabilityMajor) +
                                             attribute(cudaDevAttrComputeCapabilityMinor) >=
                                         kOldest;
}

std::shared_ptr<Context> create_context(int ordinal, fastattn_backend max_backend) {
  refuse_after_fork();
  int count = 0;
  const cudaError_t status = start_and_count_devices(count);
  if (status != cudaSuccess) {
    fail(FASTATTN_ERROR_NO_DEVICE, "no CUDA device is usable: ", explain(status));
  }
  if (ordinal >= count) {
    fail(FASTATTN_ERROR_NO_DEVICE, "device_ordinal is ", ordinal, ", but the device count is ",
         count);
  }
  const RelaxedCapture relaxed;
  return std::make_shared<GpuContext>(describe_device(ordinal, max_backend));
}

GpuContext::GpuContext(Device device)
    : Context(std::move(device)),
      native_(primary_context(this->device().ordinal)),
      pool_(this->device().ordinal) {}

GpuContext::~GpuContext() {
  if (lost_to_fork()) return;
  const DeviceScope scope(native_);
  const RelaxedCapture relaxed;
  wait_for_device();  // a kernel in flight may yet record a fault
  fault_records_.free_all();
  pool_.destroy();
}

DeviceScope GpuContext::enter() const {
  refuse_after_fork();
  return DeviceScope(native_);
}

std::shared_ptr<Stream> GpuContext::create_stream() {
  const DeviceScope scope = enter();
  auto stream = std::make_shared<GpuStream>(shared<GpuContext>(), nullptr);
  stream->create_own();
  return stream;
}

std::shared_ptr<Stream> GpuContext::wrap_stream(void* native) {
  const DeviceScope scope = enter();
  return std::make_shared<GpuStream>(shared<GpuContext>(), static_cast<cudaStream_t>(native));
}

std::shared_ptr<void> GpuContext::allocate_block(uint64_t bytes) {
  const DeviceScope scope = enter();
  const RelaxedCapture relaxed;
  void* data = nullptr;
  cudaError_t status = cudaMalloc(&data, bytes);
  if (status == cudaErrorMemoryAllocation) {
    pool_.trim();
    status = cudaMalloc(&data, bytes);
  }
  check(status, concat("allocate ", bytes, " bytes").c_str());
  return {data, [native = native_](void* block) {
            if (lost_to_fork()) return;
            const DeviceScope freeing(native);
            const RelaxedCapture allowed;
            cudaFree(block);
          }};
}

}  // namespace fastattn::cuda

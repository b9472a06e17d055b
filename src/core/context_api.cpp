// The C functions on contexts and plans.
#include "core/arguments.h"
#include "core/context.h"
#include "core/devices.h"

namespace fastattn {
namespace {

constexpr int32_t kMaxCpuThreads = 1024;

void check(const fastattn_context_desc& desc) {
  if (desc.device_kind < FASTATTN_DEVICE_DEFAULT || desc.device_kind > FASTATTN_DEVICE_CUDA) {
    refuse("device_kind is ", desc.device_kind, ", which is not a kind of device");
  }
  if (desc.max_backend < FASTATTN_BACKEND_DEFAULT || desc.max_backend > FASTATTN_BACKEND_SM90) {
    refuse("max_backend is ", desc.max_backend, ", which is not a backend");
  }
  if (desc.device_ordinal < 0) refuse("device_ordinal is negative: ", desc.device_ordinal);
  if (desc.cpu_threads < 0 || desc.cpu_threads > kMaxCpuThreads) {
    refuse("cpu_threads is ", desc.cpu_threads, ", outside 0 to ", kMaxCpuThreads);
  }
  if (desc.device_kind == FASTATTN_DEVICE_CUDA && desc.max_backend == FASTATTN_BACKEND_CPU) {
    refuse("device_kind is CUDA, but max_backend is CPU");
  }
}

bool wants_gpu(const fastattn_context_desc& desc) {
  if (desc.device_kind != FASTATTN_DEVICE_DEFAULT) return desc.device_kind == FASTATTN_DEVICE_CUDA;
  if (desc.max_backend == FASTATTN_BACKEND_CPU) return false;
  // Naming a device other than the first is asking for that GPU.
  return desc.device_ordinal != 0 || cuda::is_usable(0);
}

std::shared_ptr<Context> create_context(const fastattn_context_desc& desc) {
  check(desc);
  if (wants_gpu(desc)) return cuda::create_context(desc.device_ordinal, desc.max_backend);
  if (desc.device_ordinal != 0) {
    refuse("device_ordinal is ", desc.device_ordinal, ", but must be 0 for the CPU");
  }
  return cpu::create_context(desc.cpu_threads);
}

}  // namespace
}  // namespace fastattn

using namespace fastattn;

int32_t fastattn_version(void) {
  return FASTATTN_VERSION_MAJOR * 10000 + FASTATTN_VERSION_MINOR * 100 + FASTATTN_VERSION_PATCH;
}

fastattn_status fastattn_cuda_device_count(int32_t* count) {
  return guarded("cuda_device_count", [&] { required(count, "count") = cuda::device_count(); });
}

fastattn_status fastattn_context_create(const fastattn_context_desc* desc,
                                        fastattn_context* context) {
  return guarded("context_create", [&] {
    fastattn_context& handle = required(context, "context");
    publish(create_context(desc != nullptr ? load(desc, "desc") : fastattn_context_desc{}), handle);
  });
}

fastattn_status fastattn_context_destroy(fastattn_context context) {
  return guarded("context_destroy", [&] { destroy<Context>(context, "context"); });
}

fastattn_status fastattn_context_device(fastattn_context context, fastattn_device_kind* device_kind,
                                        int32_t* device_ordinal) {
  return guarded("context_device", [&] {
    const auto object = resolve<Context>(context, "context");
    int32_t& ordinal = required(device_ordinal, "device_ordinal");
    required(device_kind, "device_kind") = object->device().kind;
    ordinal = object->device().ordinal;
  });
}

fastattn_status fastattn_context_device_name(fastattn_context context, const char** name) {
  return guarded("context_device_name", [&] {
    required(name, "name") = resolve<Context>(context, "context")->device().name.c_str();
  });
}

fastattn_status fastattn_context_backend(fastattn_context context, fastattn_backend* backend) {
  return guarded("context_backend", [&] {
    required(backend, "backend") =
        backend_of(resolve<Context>(context, "context")->device().capabilities);
  });
}

fastattn_status fastattn_plan_destroy(fastattn_plan plan) {
  return guarded("plan_destroy", [&] { destroy<Plan>(plan, "plan"); });
}

#include "cpu/vector.h"

#include <atomic>
#include <cstdlib>
#include <string_view>

#include "core/error.h"

namespace fastattn::cpu {
namespace {

const VectorKernels& choose_kernels() {
  const char* variable = std::getenv("FASTATTN_CPU_ISA");
  const std::string_view cap = variable != nullptr && *variable != '\0' ? variable : "avx512";
  if (cap != "avx512" && cap != "avx2" && cap != "baseline") {
    refuse("FASTATTN_CPU_ISA is \"", cap, "\", but must be avx512, avx2 or baseline");
  }
#ifdef __x86_64__
  // Every processor with AVX2 and FMA also has F16C, for which not every compiler has a test.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  if (avx2 && avx512 && cap == "avx512") return kAvx512Kernels;
  if (avx2 && cap != "baseline") return kAvx2Kernels;
#endif
  return kBaselineKernels;
}

}  // namespace

const VectorKernels& vector_kernels() {
  // Racing threads choose alike. A guarded static could be inherited locked by a forked child.
  static constinit std::atomic<const VectorKernels*> chosen = nullptr;
  if (chosen == nullptr) chosen = &choose_kernels();
  return *chosen;
}

}  // namespace fastattn::cpu

// What a device can do, and what a kernel needs of it.
#pragma once

#include <fastattn/core.h>

#include <cstdint>

namespace fastattn {

enum Capability : uint16_t {
  kHostThreads = 1 << 0,
  kCudaCores = 1 << 1,
  kMmaSync = 1 << 2,  // the tensor cores, through mma.sync or cuBLAS
  kWgmma = 1 << 3,
  kTma = 1 << 4,
  kClusters = 1 << 5,
};

struct Capabilities {
  uint32_t bits;
  int32_t shared_bytes;  // for a block

  [[nodiscard]] constexpr bool has(Capability capability) const { return (bits & capability) != 0; }
  [[nodiscard]] constexpr bool covers(Capabilities needs) const {
    return (needs.bits & ~bits) == 0 && needs.shared_bytes <= shared_bytes;
  }
  constexpr bool operator==(const Capabilities&) const = default;
};

// What every supported card gives a block, and what Hopper does.
inline constexpr int32_t kPortableSharedBytes = 99 * 1024, kHopperSharedBytes = 227 * 1024;

// The needs of the kernels of each public backend.
inline constexpr Capabilities kCpuNeeds{kHostThreads, 0};
inline constexpr Capabilities kGeneralNeeds{kCudaCores, kPortableSharedBytes};
inline constexpr Capabilities kSm80Needs{kCudaCores | kMmaSync, kPortableSharedBytes};
inline constexpr Capabilities kSm90Needs{kCudaCores | kMmaSync | kWgmma | kTma | kClusters,
                                         kHopperSharedBytes};

// What is left of a GPU's capabilities under a context's `max_backend`.
constexpr Capabilities capped(Capabilities all, fastattn_backend max_backend) {
  if (max_backend == FASTATTN_BACKEND_GENERAL) all.bits &= kGeneralNeeds.bits;
  if (max_backend == FASTATTN_BACKEND_SM80) all.bits &= kSm80Needs.bits;
  return all;
}

// The fastest backend whose needs are met.
constexpr fastattn_backend backend_of(Capabilities capabilities) {
  if (capabilities.covers(kSm90Needs)) return FASTATTN_BACKEND_SM90;
  if (capabilities.covers(kSm80Needs)) return FASTATTN_BACKEND_SM80;
  return capabilities.has(kCudaCores) ? FASTATTN_BACKEND_GENERAL : FASTATTN_BACKEND_CPU;
}

}  // namespace fastattn

// A counter in global memory, by which blocks take turns to add to the same sums. It starts at 0.
//
// The end of one turn is a release and the start of the next an acquire, so their additions are
// ordered. A block's turn must not depend on a block that starts after it.
#pragma once

#include <cstdint>

namespace fastattn::cuda {

__device__ __forceinline__ void await_turn(const int32_t* counter, int32_t turn) {
  asm volatile(
      "{ .reg .pred other; .reg .b32 seen;\n"
      "again: ld.acquire.gpu.global.b32 seen, [%0];\n"
      "setp.ne.s32 other, seen, %1;\n"
      "@other bra again; }" ::"l"(counter),
      "r"(turn)
      : "memory");
}

// atomicAdd() would wait for its result in a kernel that has a fence.
__device__ __forceinline__ void add_to(float* sum, float value) {
  asm volatile("red.global.add.f32 [%0], %1;" ::"l"(sum), "f"(value) : "memory");
}

// By one thread, after its own additions and a barrier with any others that made some.
__device__ __forceinline__ void end_turn(int32_t* counter) {
  asm volatile("red.release.gpu.global.add.s32 [%0], 1;" ::"l"(counter) : "memory");
}

}  // namespace fastattn::cuda

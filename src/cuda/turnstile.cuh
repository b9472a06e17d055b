// A counter in global memory, by which blocks take turns to add to the same sums. It starts at 0.
//
// Nothing reads the sums meanwhile, so only the order in which additions reach L2 matters. A
// block's turn must not depend on a block that starts after it.
#pragma once

#include <cstdint>

namespace fastattn::cuda {

__device__ __forceinline__ void await_turn(const int32_t* counter, int32_t turn) {
  asm volatile(
      "{ .reg .pred other; .reg .b32 seen;\n"
      "again: ld.relaxed.gpu.global.b32 seen, [%0];\n"
      "setp.ne.s32 other, seen, %1;\n"
      "@other bra again; }" ::"l"(counter),
      "r"(turn)
      : "memory");
}

// atomicAdd() would wait for its result in a kernel that has a fence.
__device__ __forceinline__ void add_to(float* sum, float value) {
  asm volatile("red.global.add.f32 [%0], %1;" ::"l"(sum), "f"(value) : "memory");
}

// By one thread, once the turn's additions are complete.
__device__ __forceinline__ void end_turn(int32_t* counter) {
  asm volatile("red.relaxed.gpu.global.add.s32 [%0], 1;" ::"l"(counter) : "memory");
}

}  // namespace fastattn::cuda

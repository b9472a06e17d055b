// Hopper's asynchronous matrix products. A warpgroup of four warps computes 64 rows, and each warp
// holds 16 of them as a Fragment.
#pragma once

#include <cstdint>
#include <type_traits>

#include "cuda/ptx/fragment.cuh"
#include "cuda/ptx/tile.cuh"

namespace fastattn::cuda {

inline constexpr int kWarpgroupThreads = 128;

// A tile as an operand, from position `outer` of the axis that is not summed over.
template <Sum kSumAxis, class Shared>
class SharedOperand {
 public:
  using Element = Shared::Element;
  static_assert(Shared::kRowBytes == 128, "descriptors assume the 128-byte swizzle");
  static constexpr bool kTransposed = kSumAxis == Sum::kDownRows;
  static constexpr int kDepth = kTransposed ? Shared::kRows : Shared::kColumns;

  __device__ __forceinline__ SharedOperand(const Shared& tile, int outer)
      : start_((kTransposed ? tile.address(0, outer) : tile.address(outer, 0)) >> 4) {}

  // The same operand. It keeps ptxas from holding each descriptor of a loop in a register of its
  // own, which is a little faster only while there are registers to spare.
  [[nodiscard]] __device__ __forceinline__ SharedOperand lean() const {
    SharedOperand same = *this;
    same.start_ = uniform(static_cast<int>(start_));
    return same;
  }

  // For the 16 terms of the sum from `step` on.
  [[nodiscard]] __device__ __forceinline__ uint64_t descriptor(int step) const {
    constexpr uint32_t kSlabStride = Shared::kSlabBytes >> 4 << 16;
    constexpr uint64_t kEightRows = uint64_t{1024 >> 4} << 32, kSwizzle = uint64_t{1} << 62;
    const uint32_t bytes =
        kTransposed ? step * 128 : step / 64 * Shared::kSlabBytes + step % 64 * 2;
    return kSwizzle | kEightRows | (start_ + (kSlabStride + (bytes >> 4)));
  }

 private:
  uint32_t start_;
};

template <class Shared>
__device__ __forceinline__ auto along_rows(const Shared& tile, int first_row = 0) {
  return SharedOperand<Sum::kAlongRows, Shared>(tile, first_row);
}

template <class Shared>
__device__ __forceinline__ auto down_rows(const Shared& tile, int first_column = 0) {
  return SharedOperand<Sum::kDownRows, Shared>(tile, first_column);
}

// The instruction names every accumulator, so each width needs its own text.
// clang-format off
#define FASTATTN_NAMES_32 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define FASTATTN_NAMES_64 FASTATTN_NAMES_32 \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define FASTATTN_NAMES_128 FASTATTN_NAMES_64 \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define FASTATTN_NAMES_192 FASTATTN_NAMES_128 \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define FASTATTN_NAMES_256 FASTATTN_NAMES_192 \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define FASTATTN_SUMS_8(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3])
#define FASTATTN_SUMS_32(i) FASTATTN_SUMS_8(i), FASTATTN_SUMS_8((i) + 4), \
  FASTATTN_SUMS_8((i) + 8), FASTATTN_SUMS_8((i) + 12)
#define FASTATTN_SUMS_64(i) FASTATTN_SUMS_32(i), FASTATTN_SUMS_32((i) + 16)
#define FASTATTN_SUMS_128(i) FASTATTN_SUMS_64(i), FASTATTN_SUMS_64((i) + 32)
#define FASTATTN_SUMS_192(i) FASTATTN_SUMS_128(i), FASTATTN_SUMS_64((i) + 64)
#define FASTATTN_SUMS_256(i) FASTATTN_SUMS_128(i), FASTATTN_SUMS_128((i) + 64)
#define FASTATTN_WGMMA_TYPED(width, type, operands, ...) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." type "." type \
               " {" FASTATTN_NAMES_##width "}, " operands ";" \
               : FASTATTN_SUMS_##width(0) : __VA_ARGS__)
#define FASTATTN_WGMMA(width, operands, ...) \
  if constexpr (kColumns == (width) && std::is_same_v<T, Half>) { \
    FASTATTN_WGMMA_TYPED(width, "f16", operands, __VA_ARGS__); \
  } else if constexpr (kColumns == (width)) { \
    FASTATTN_WGMMA_TYPED(width, "bf16", operands, __VA_ARGS__); \
  }

template <Float16Bit T, int kAdd, int kTransposeA, int kTransposeB, int kColumns>
__device__ __forceinline__ void wgmma(Fragment<kColumns>& sum, uint64_t a, uint64_t b) {
  static_assert(kColumns == 32 || kColumns == 64 || kColumns == 128);
  auto& d = sum.x;
#define FASTATTN_INPUTS "l"(a), "l"(b), "n"(kAdd), "n"(kTransposeA), "n"(kTransposeB)
  FASTATTN_WGMMA(32, "%16, %17, %18, 1, 1, %19, %20", FASTATTN_INPUTS)
  FASTATTN_WGMMA(64, "%32, %33, %34, 1, 1, %35, %36", FASTATTN_INPUTS)
  FASTATTN_WGMMA(128, "%64, %65, %66, 1, 1, %67, %68", FASTATTN_INPUTS)
#undef FASTATTN_INPUTS
}

template <Float16Bit T, int kTransposeB, int kColumns>
__device__ __forceinline__ void wgmma(Fragment<kColumns>& sum, const Block& a, uint64_t b) {
  static_assert(kColumns == 64 || kColumns == 128 || kColumns == 192 || kColumns == 256);
  auto& d = sum.x;
#define FASTATTN_INPUTS "r"(a.x[0]), "r"(a.x[1]), "r"(a.x[2]), "r"(a.x[3]), "l"(b), "n"(kTransposeB)
  FASTATTN_WGMMA(64, "{%32, %33, %34, %35}, %36, 1, 1, 1, %37", FASTATTN_INPUTS)
  FASTATTN_WGMMA(128, "{%64, %65, %66, %67}, %68, 1, 1, 1, %69", FASTATTN_INPUTS)
  FASTATTN_WGMMA(192, "{%96, %97, %98, %99}, %100, 1, 1, 1, %101", FASTATTN_INPUTS)
  FASTATTN_WGMMA(256, "{%128, %129, %130, %131}, %132, 1, 1, 1, %133", FASTATTN_INPUTS)
#undef FASTATTN_INPUTS
}
// clang-format on

__device__ __forceinline__ void begin_products() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Starts result = A . B, or with kAdd result += A . B.
template <bool kAdd = false, int kColumns, class A, class B>
__device__ __forceinline__ void start_product(Fragment<kColumns>& result, const A& a, const B& b) {
  using T = B::Element;
  static_assert(TileOf<A, T> && A::kDepth == B::kDepth);
  begin_products();
  wgmma<T, kAdd ? 1 : 0, A::kTransposed, B::kTransposed>(result, a.descriptor(0), b.descriptor(0));
#pragma unroll
  for (int step = 16; step < A::kDepth; step += 16) {
    wgmma<T, 1, A::kTransposed, B::kTransposed>(result, a.descriptor(step), b.descriptor(step));
  }
  commit_products();
}

// Starts sum += A . B, over the first kDepth terms of B. A must stay as it is until the product is
// finished.
template <class T, int kColumns, int kDepth, TileOf<T> B>
__device__ __forceinline__ void start_accumulate(Fragment<kColumns>& sum,
                                                 PackedFragment<T, kDepth>& a, const B& b) {
  static_assert(kDepth <= B::kDepth);
  pin(sum.x);
#pragma unroll
  for (Block& block : a.block) pin(block.x);
  begin_products();
#pragma unroll
  for (int step = 0; step < kDepth; step += 16) {
    wgmma<T, B::kTransposed>(sum, a.block[step / 16], b.descriptor(step));
  }
  commit_products();
}

// Waits for all but the latest kPending products, which makes `results` readable.
template <int kPending, class... Fragments>
__device__ __forceinline__ void finish_products(Fragments&... results) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
  (pin(results.x), ...);
}

}  // namespace fastattn::cuda

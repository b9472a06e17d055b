// Warp-level matrix products (mma.sync) on tiles and fragments.
#pragma once

#include <type_traits>

#include "cuda/ptx/fragment.cuh"
#include "cuda/ptx/tile.cuh"

namespace fastattn::cuda {

// Four 8 x 8 matrices, whose rows are at the lanes' addresses.
template <bool kTranspose>
__device__ __forceinline__ Block load_matrices(uint32_t address) {
  Block block;
  auto& x = block.x;
  if constexpr (kTranspose) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x[0]), "=r"(x[1]), "=r"(x[2]), "=r"(x[3])
                 : "r"(address)
                 : "memory");
  }
  return block;
}

// Loads the 16 x 16 block at (row, column) as four 8 x 8 matrices, taken down first or across
// first, and each transposed or not.
template <bool kAcrossFirst, bool kTranspose, class Shared>
__device__ __forceinline__ Block load_block(const Shared& tile, int row, int column) {
  const int first = lane_index() & 8, second = lane_index() / 16 * 8;
  const uint32_t inner = kAcrossFirst ? Shared::offset(lane_index() % 8 + second, first)
                                      : Shared::offset(lane_index() % 8 + first, second);
  return load_matrices<kTranspose>(tile.address(row, column, inner));
}

// A product's left operand: 16 rows from `outer`, at position `step` of the sum.
template <Sum kSum, class Shared>
__device__ __forceinline__ Block load_left(const Shared& tile, int outer, int step) {
  return kSum == Sum::kAlongRows ? load_block<false, false>(tile, outer, step)
                                 : load_block<true, true>(tile, step, outer);
}

template <Sum kSum, class Shared>
__device__ __forceinline__ Block load_right(const Shared& tile, int outer, int step) {
  return kSum == Sum::kAlongRows ? load_block<true, false>(tile, outer, step)
                                 : load_block<false, true>(tile, step, outer);
}

#define FASTATTN_MMA(type)                                                   \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])               \
      : "r"(a.x[0]), "r"(a.x[1]), "r"(a.x[2]), "r"(a.x[3]), "r"(b[0]), "r"(b[1]))

// Adds a 16 x 16 by 16 x 8 product to four accumulators.
template <Float16Bit T>
__device__ __forceinline__ void mma(float* sum, const Block& a, const uint32_t* b) {
  if constexpr (std::is_same_v<T, Half>) {
    FASTATTN_MMA("f16");
  } else {
    FASTATTN_MMA("bf16");
  }
}

#undef FASTATTN_MMA

// Float16 values as exact sums of two bfloat16 values.
__device__ __forceinline__ void split_halves(const Block& halves, Block (&parts)[2]) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float2 value = unpack_pair<Half>(halves.x[i]);
    parts[0].x[i] = pack_pair<Bfloat>(value.x, value.y);
    const float2 high = unpack_pair<Bfloat>(parts[0].x[i]);
    parts[1].x[i] = pack_pair<Bfloat>(value.x - high.x, value.y - high.y);
  }
}

// Adds a 16 x 16 by 16 x 16 product to eight accumulators. Two different types meet in bfloat16,
// and lose nothing.
template <Float16Bit A, Float16Bit B>
__device__ __forceinline__ void mma_block(float* sum, const Block& a, const Block& b) {
  if constexpr (std::is_same_v<A, B>) {
    mma<A>(sum, a, &b.x[0]);
    mma<A>(sum + 4, a, &b.x[2]);
  } else {
    constexpr bool kSplitsLeft = std::is_same_v<A, Half>;
    Block parts[2];
    split_halves(kSplitsLeft ? a : b, parts);
#pragma unroll
    for (const Block& part : parts)
      mma_block<Bfloat, Bfloat>(sum, kSplitsLeft ? part : a, kSplitsLeft ? b : part);
  }
}

// sums[f] += A[f] . B, where left(f, step) gives the block of A[f] at that position of the sum,
// and the result's columns start at `outer` of the tile B. A has B's type unless LeftType is given.
template <Sum kSum, class LeftType = void, int kColumns, int kCount, class Left, class Shared>
__device__ __forceinline__ void multiply_add(Fragment<kColumns> (&sums)[kCount], const Left& left,
                                             const Shared& right, int outer = 0) {
  using T = Shared::Element;
  using A = std::conditional_t<std::is_void_v<LeftType>, T, LeftType>;
  constexpr int kDepth = kSum == Sum::kAlongRows ? Shared::kColumns : Shared::kRows;
#pragma unroll
  for (int step = 0; step < kDepth; step += 16) {
    Block a[kCount];
#pragma unroll
    for (int f = 0; f < kCount; ++f) a[f] = left(f, step);
#pragma unroll
    for (int column = 0; column < kColumns; column += 16) {
      const Block b = load_right<kSum>(right, outer + column, step);
#pragma unroll
      for (int f = 0; f < kCount; ++f) {
        mma_block<A, T>(&sums[f].x[column / 2], a[f], b);
      }
    }
  }
}

// The warp-level product of 16-bit values with half of the usual depth.

#define FASTATTN_MMA_K8(type)                                    \
  asm("mma.sync.aligned.m16n8k8.row.col.f32." type "." type      \
      ".f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};" \
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])   \
      : "r"(a[0]), "r"(a[1]), "r"(b))

// Adds a 16 x 8 by 8 x 8 product to four accumulators. `a` is half of a Block.
template <Float16Bit T>
__device__ __forceinline__ void mma_k8(float* sum, const uint32_t* a, uint32_t b) {
  if constexpr (std::is_same_v<T, Half>) {
    FASTATTN_MMA_K8("f16");
  } else {
    FASTATTN_MMA_K8("bf16");
  }
}

#undef FASTATTN_MMA_K8

// Warp-level products in TensorFloat-32, which has float32's range and float16's precision.

__device__ __forceinline__ uint32_t round_to_tf32(float value) {
  uint32_t rounded = 0;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(value));
  return rounded;
}

// Adds a 16 x 8 by 8 x 8 product. A thread has the same two terms of the sum on both sides: `a` has
// the first for its two rows and then the second, and its column of B is lane_row().
__device__ __forceinline__ void mma_tf32(float* sum, const Block& a, float first, float second) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a.x[0]), "r"(a.x[1]), "r"(a.x[2]), "r"(a.x[3]), "r"(__float_as_uint(first)),
        "r"(__float_as_uint(second)));
}

// Transposing blocks of 16-bit values that a warp holds in registers.

// One 8 x 8 matrix.
__device__ __forceinline__ uint32_t transposed(uint32_t matrix) {
  uint32_t result = 0;
  asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(result) : "r"(matrix));
  return result;
}

// Turns a product's left operand into a right one with the same rows, and back.
__device__ __forceinline__ Block across_first(const Block& block) {
  return {{block.x[0], block.x[2], block.x[1], block.x[3]}};
}

// Writes column c of a block to row row_of(c) of a tile, from `column` on.
template <class Shared, class RowOf>
__device__ __forceinline__ void store_transposed(Shared& tile, int column, const Block& block,
                                                 const RowOf& row_of) {
#if __CUDA_ARCH__ >= 900
  const int row = row_of(lane_index() % 8 + lane_index() / 16 * 8);
  const uint32_t address = tile.address(0, column, Shared::offset(row, lane_index() & 8));
  const auto& x = block.x;
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address),
      "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3])
      : "memory");
#else
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const uint32_t inner =
        Shared::offset(row_of(lane_row() + i / 2 * 8), lane_column() + i % 2 * 8);
    store_shared(tile.address(0, column, inner), transposed(block.x[i]));
  }
#endif
}

}  // namespace fastattn::cuda

// The fused loss's products on row-major buffers: float32 on the tensor cores with split operands,
// or any type without them. A block takes one tile, and ends at once if that is past the nodes.
#include "cuda/ptx/split_tf32.cuh"
#include "cuda/runtime/launch.cuh"
#include "shared/general_product.cuh"
#include "transducer/cuda/chunk.h"

namespace fastattn::transducer {
namespace {

using cuda::Sum;

constexpr int kThreads = 256, kSide = 128, kStep = 16, kStages = 3;

// This block's part of the product. It is empty if any extent is not positive.
template <int kTile>
__device__ __forceinline__ RowProduct own_part(const RowProduct& whole) {
  const uint32_t across = ceil_div(whole.columns, kTile), down = ceil_div(whole.rows, kTile);
  const auto column = static_cast<int>(blockIdx.x % across) * kTile,
             row = static_cast<int>(blockIdx.x / across % down) * kTile,
             slice = static_cast<int>(blockIdx.x / across / down);
  const int nodes = whole.nodes.covered();
  int rows = nodes, first = 0, depth = whole.depth;
  if (whole.slices > 0) {
    const auto start = [&](int index) { return nodes / kStep * index / whole.slices * kStep; };
    first = start(slice), depth = start(slice + 1) - first;
    rows = depth > 0 ? whole.rows : 0;
  }
  StridedMatrix result = whole.result.from(row, column);
  result.offset += slice * whole.slice_stride;
  return {result,     whole.left.from(row, first), whole.right.from(column, first),
          rows - row, whole.columns - column,      depth};
}

__global__ void __launch_bounds__(kGeneralProductThreads)
    general_product_kernel(const __grid_constant__ RowProduct whole) {
  const RowProduct p = own_part<kGeneralProductTile>(whole);
  if (p.rows <= 0) return;
  general_product_tile(p.left, p.right, p.rows, p.columns, p.depth, [&](int i, int j, float sum) {
    set_element(p.result, i, j, sum + (whole.slices > 0 ? element(p.result, i, j) : 0.0F));
  });
}

// One step of an operand in shared memory: 16 terms of the sum for 128 rows or columns of the
// result. A thread reads the terms from 4 * (lane % 4) on, without bank conflicts in either layout.
template <Sum kSum>
struct alignas(16) Terms {
  static constexpr bool kAlong = kSum == Sum::kAlongRows;
  static constexpr int kPitch = kAlong ? kStep : kSide + 8;
  float values[(kAlong ? kSide : kStep) * kPitch];

  static __device__ __forceinline__ int place(int outer, int term) {
    return kAlong ? outer * kPitch + term : (term % 4 * 4 + term / 4) * kPitch + outer;
  }

  // The block starts to copy from term `first` on, with zeros past the extents.
  __device__ __forceinline__ void load(const StridedMatrix& source, int extent, int depth,
                                       int first) {
    constexpr int kRuns = (kAlong ? kStep : kSide) / 4;
#pragma unroll
    for (int pass = 0; pass < kSide * kStep / 4; pass += kThreads) {
      const int i = pass + static_cast<int>(threadIdx.x), line = i / kRuns, within = i % kRuns * 4;
      const int outer = kAlong ? line : within, term = kAlong ? within : line;
      cuda::copy_async<16>(
          cuda::shared_address(&values[place(outer, term)]),
          static_cast<const float*>(source.data) + source.from(outer, first + term).offset,
          outer < extent && first + term < depth);
    }
  }

  [[nodiscard]] __device__ __forceinline__ float own(int outer, int term) const {
    return values[place(outer + cuda::lane_row(), cuda::lane_index() % 4 * 4 + term)];
  }
};

template <Sum kLeft, Sum kRight>
struct Step {
  Terms<kLeft> left;
  Terms<kRight> right;
};

// Each warp has 32 rows by 64 columns.
//
//   wait: step n has landed, and all are done with step n - 1   load step n + 2   multiply step n
template <Sum kLeft, Sum kRight>
__global__ void __launch_bounds__(kThreads, 1)
    split_product_kernel(const __grid_constant__ RowProduct whole) {
  auto& steps = cuda::dynamic_shared<Step<kLeft, kRight>[kStages]>();
  const RowProduct p = own_part<kSide>(whole);
  if (p.rows <= 0) return;
  const auto load = [&](int step) {
    steps[step % kStages].left.load(p.left, p.rows, p.depth, step * kStep);
    steps[step % kStages].right.load(p.right, p.columns, p.depth, step * kStep);
    cuda::commit_copies();
  };
  const int row = cuda::warp_index() % 4 * 32, column = cuda::warp_index() / 4 * 64;
  cuda::Fragment<32> sums[2][2] = {};
  for (int step = 0; step < kStages - 1; ++step) load(step);
#pragma unroll 1
  for (int step = 0; step * kStep < p.depth; ++step) {
    cuda::finish_copy_groups<kStages - 2>();
    load(step + kStages - 1);
    if (column >= p.columns) continue;
    const auto& terms = steps[step % kStages];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const auto block = cuda::SplitBlock::of(
          [&](int half, int term) { return terms.left.own(row + 16 * i + 8 * half, term); });
#pragma unroll
      for (int j = 0; j < 2; ++j) {
        const cuda::Fragment<32> part = cuda::multiply_split(
            block, [&](int n, int term) { return terms.right.own(column + 32 * j + 8 * n, term); });
#pragma unroll
        for (int k = 0; k < cuda::Fragment<32>::kSize; ++k) sums[i][j].x[k] += part.x[k];
      }
    }
  }
  cuda::wait_for_own_copies();

#pragma unroll
  for (int k = 0; k < 64; k += 2) {
    const int i = k / 32, j = k / 16 % 2, e = k % 16;
    const int own_row = row + 16 * i + 8 * cuda::half_of(e) + cuda::lane_row(),
              own_column = column + 32 * j + cuda::column_of(e) + cuda::lane_column();
    if (own_row >= p.rows || own_column >= p.columns) continue;
    float* result = static_cast<float*>(p.result.data) + p.result.from(own_row, own_column).offset;
    const float2 pair{sums[i][j].x[e], sums[i][j].x[e + 1]};
    if (whole.slices > 0) {
      cuda::add_to(result, pair);
    } else {
      *reinterpret_cast<float2*>(result) = pair;
    }
  }
}

int64_t count_blocks(const RowProduct& product, int tile) {
  return int64_t{std::max(product.slices, 1)} * ceil_div(product.rows, tile) *
         ceil_div(product.columns, tile);
}

template <Sum kLeft, Sum kRight>
void launch_split(const RowProduct& product, void* stream) {
  cuda::launch_kernel<split_product_kernel<kLeft, kRight>>(
      {count_blocks(product, kSide), kThreads, kStages * sizeof(Step<kLeft, kRight>)}, stream,
      product);
}

}  // namespace

void multiply_general(const RowProduct& product, void* stream) {
  cuda::launch_kernel<general_product_kernel>(
      {count_blocks(product, kGeneralProductTile), kGeneralProductThreads}, stream, product);
}

void multiply_split(const RowProduct& product, void* stream) {
  using enum Sum;
  if (product.slices > 0) return launch_split<kDownRows, kDownRows>(product, stream);
  if (product.right.column_stride != 1) return launch_split<kAlongRows, kDownRows>(product, stream);
  launch_split<kAlongRows, kAlongRows>(product, stream);
}

}  // namespace fastattn::transducer

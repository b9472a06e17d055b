#include <algorithm>

#include "rwkv/gemv/row_stage.h"
#include "rwkv/gemv/row_sums.cuh"
#include "rwkv/members.cuh"

namespace fastattn::rwkv {
namespace {

static_assert(kTermsInputs == kRowRound);

struct Params {
  uint32_t blocks[kMostProducts];
  int32_t rows, block_rows;
  bool first;
  RowStage stages[kMostProducts];
};

// A block takes a segment of some rows of one stage, and a thread kWidth columns of it.
template <int kWidth>
struct Task {
  const RowStage& stage;
  int first_row, segment, column;

  static __device__ __forceinline__ Task find(const Params& params) {
    int index = 0;
    uint32_t block = blockIdx.x;
    for (; block >= params.blocks[index]; ++index) block -= params.blocks[index];
    const uint32_t across = ceil_div(params.stages[index].columns, kWidth * kRowThreads);
    const uint32_t segment = block % across;
    return {params.stages[index], static_cast<int>(block / across) * params.block_rows,
            static_cast<int>(segment),
            static_cast<int>((segment * kRowThreads + threadIdx.x) * kWidth)};
  }
};

__global__ void __launch_bounds__(kRowThreads)
    element_kernel(const __grid_constant__ Params params) {
  const auto [stage, row, segment, column] = Task<1>::find(params);
  join_stream(false);
  if (column >= stage.columns) return;
  cuda::store_float(stage.y.data, stage.y.dtype, stage.y.from(row, column).offset,
                    activate(stage.activation, total(stage.source, row, 0, column)));
}

// Gives the chunk, and writes it to y.
template <class T>
__device__ __forceinline__ cuda::Chunk<T> activate_chunk(const RowStage& stage, int row,
                                                         int column) {
  const Sums& source = stage.source;
  const float* part =
      static_cast<const float*>(source.tokens.data) + source.tokens.offset(row, 0, column);
  cuda::Chunk<float> chunks[1];
  cuda::Chunk<float>& sums = chunks[0];
  sums.load(part);
#pragma unroll 2
  for (int i = 1; i < source.parts; ++i) {
    cuda::Chunk<float> more;
    more.load(part + i * source.part_stride);
    sums = cuda::Chunk<float>::of([&](int j) { return sums.get(j) + more.get(j); });
  }
  activate(stage.activation, chunks);
  const auto chunk = cuda::Chunk<T>::of([&](int j) { return sums.get(j); });
  chunk.store(static_cast<T*>(stage.y.data) + stage.y.from(row, column).offset);
  return chunk;
}

template <class T>
__global__ void __launch_bounds__(kRowThreads) chunk_kernel(const __grid_constant__ Params params) {
  const auto [stage, row, segment, column] = Task<8>::find(params);
  join_stream(false);
  if (column < stage.columns) activate_chunk<T>(stage, row, column);
}

// Eight of a vector of type T or float32.
template <class T>
__device__ __forceinline__ cuda::Chunk<float> load_scales(const StridedMatrix& scales, int first) {
  cuda::Chunk<float> wide;
  if (scales.dtype == FASTATTN_DTYPE_FLOAT32) {
    wide.load(static_cast<const float*>(scales.data) + first);
    return wide;
  }
  cuda::Chunk<T> narrow;
  narrow.load(static_cast<const T*>(scales.data) + first);
  return cuda::Chunk<float>::of([&](int i) { return narrow.get(i); });
}

// The whole block calls it, once.
template <class T>
__device__ __forceinline__ float find_unit(const RowStage& stage) {
  __shared__ uint32_t peaks[kRowWarps];
  float peak = 1e-30F;
#pragma unroll 2
  for (int first = first_own_input(); first < stage.columns; first += kRowRound) {
    const cuda::Chunk<float> ry = load_scales<T>(stage.scaling.ry, first);
#pragma unroll
    for (int i = 0; i < 8; ++i) peak = fmaxf(peak, fabsf(ry.get(i)));
  }
  // Positive floats are in the order of their bits.
  const uint32_t warp_peak = __reduce_max_sync(cuda::kAllLanes, __float_as_uint(peak));
  if (cuda::lane_index() == 0) peaks[threadIdx.x / 32] = warp_peak;
  __syncthreads();
  return __uint_as_float(__reduce_max_sync(cuda::kAllLanes, peaks[threadIdx.x % kRowWarps]));
}

// With contiguous inputs, each 16 of them get the order in which a thread holds the weights' bytes:
// see load_weights().
template <class T>
__device__ __forceinline__ void store_scaled(const Scaling& scaling, int row, int input,
                                             const cuda::Chunk<T>& chunk) {
  T* line = static_cast<T*>(scaling.scaled.data) + row * scaling.scaled.row_stride;
  if (!scaling.input_major) return chunk.store(line + input);
  auto* quads = reinterpret_cast<uint2*>(line + input / 16 * 16) + input / 8 % 2;
  quads[0] = {chunk.word[0], chunk.word[2]};
  quads[2] = {chunk.word[1], chunk.word[3]};
}

// For few rows, the bounds leave room for the product, which loads its first weights meanwhile.
template <class T, int kRows>
__global__ void __launch_bounds__(kRowThreads, kRows == 1 ? 5 : 4)
    scaling_kernel(const __grid_constant__ Params params) {
  __shared__ float warp_sums[kRowWarps][4 * kRows];
  const Task<8> task = Task<8>::find(params);
  const RowStage& stage = task.stage;
  const Scaling& scaling = stage.scaling;
  const Tokens& source = stage.source.tokens;
  const bool exists = task.column < stage.columns;
  if (params.first) cuda::wait_for_previous_kernel();
  cuda::release_next_kernel();

// A first kernel's x is ready, and need not wait for the unit.
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    if (params.first && exists && task.first_row + i < params.rows)
      cuda::prefetch_to_l2(static_cast<const T*>(source.data) +
                           source.offset(task.first_row + i, 0, task.column));
  }
  cuda::Chunk<float> ry{}, my{};
  if (exists)
    ry = load_scales<T>(scaling.ry, task.column), my = load_scales<T>(scaling.my, task.column);
  const float unit = find_unit<T>(stage), inverse = 1 / unit;
  cuda::wait_for_previous_kernel();
  cuda::Chunk<T> x[kRows] = {};
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const int row = task.first_row + i;
    if (!exists || row >= params.rows) continue;
    if (source.dtype == FASTATTN_DTYPE_FLOAT32) {
      x[i] = activate_chunk<T>(stage, row, task.column);
    } else {
      x[i].load(static_cast<const T*>(source.data) + source.offset(row, 0, task.column));
    }
  }

  float sums[4 * kRows] = {};  // as in Terms
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    float own[3] = {}, scaled[8];
#pragma unroll
    for (int j = 0; j < 8; ++j)
      scaled[j] = scale_input(x[i].get(j), ry.get(j), my.get(j), own) * inverse;
    sums[4 * i + 1] = own[0], sums[4 * i + 2] = own[1], sums[4 * i + 3] = own[2];
    if (task.column < round_up(stage.columns, kScaledAlignment) && task.first_row + i < params.rows)
      store_scaled(scaling, task.first_row + i, task.column,
                   cuda::Chunk<T>::of([&](int j) { return scaled[j]; }));
  }
  constexpr int kLanes = 32 / (4 * kRows);  // that get each sum
  cuda::deal_sums<4 * kRows, 1>(sums);
  if (cuda::lane_index() % kLanes == 0)
    warp_sums[threadIdx.x / 32][cuda::lane_index() / kLanes] = sums[0];
  __syncthreads();
  const auto own = static_cast<int>(threadIdx.x);
  if (own >= 4 * min(kRows, params.rows - task.first_row)) return;
  float sum = 0;
#pragma unroll
  for (const auto& of_warp : warp_sums) sum += of_warp[own];
  Terms* terms = scaling.terms + int64_t{task.segment} * params.rows + task.first_row;
  reinterpret_cast<float*>(terms)[own] = own % 4 == 0 ? unit : sum;
}

}  // namespace

void launch_row_stages(std::span<const RowStage> stages, int32_t rows, fastattn_dtype dtype,
                       bool first, const Launch& launch) {
  constexpr int kManyRows = 256, kSharingRows = 4;  // so many share their loads of the scales
  if (stages.empty()) return;
  const bool scales = stages[0].scaling.terms != nullptr;
  Params params{{}, rows, scales && rows > kManyRows ? kSharingRows : 1, first, {}};
  std::ranges::copy(stages, params.stages);
  // Few elements are added up sooner by a thread each.
  const auto has_chunks = [&](const RowStage& stage) {
    return stage.columns % 8 == 0 &&
           (stage.source.parts == 1 || int64_t{rows} * stage.columns >= 1 << 16);
  };
  const bool chunked =
      scales || (is_16_bit_float(dtype) && std::ranges::all_of(stages, has_chunks));
  cuda::Grid grid{0, kRowThreads, 0, launch.overlaps};
  for (size_t i = 0; i < stages.size(); ++i) {
    const int64_t blocks = int64_t{ceil_div(rows, params.block_rows)} *
                           ceil_div(stages[i].columns, chunked ? kRowRound : kRowThreads);
    params.blocks[i] = static_cast<uint32_t>(blocks);
    grid.blocks += blocks;
  }
  if (!chunked) return cuda::launch_kernel<element_kernel>(grid, launch.stream, params);
  cuda::with_16_bit_type(dtype, [&]<class T>(T) {
    if (!scales) return cuda::launch_kernel<chunk_kernel<T>>(grid, launch.stream, params);
    if (params.block_rows == 1)
      return cuda::launch_kernel<scaling_kernel<T, 1>>(grid, launch.stream, params);
    cuda::launch_kernel<scaling_kernel<T, kSharingRows>>(grid, launch.stream, params);
  });
}

}  // namespace fastattn::rwkv

// The inputs of a tiled product with uint8 weights. A block takes one row of one product.
#include "rwkv/gemv/row_sums.cuh"
#include "rwkv/gemv/tiled.h"
#include "rwkv/members.cuh"

namespace fastattn::rwkv {
namespace {

constexpr int kMostQuantized = 3;

struct Item {
  StridedMatrix x, ry, my, scaled;
  Terms* terms;
  int32_t inputs;
  bool input_major;
};

struct Params {
  Item items[kMostQuantized];
  uint32_t rows;
  bool first;
};

// Eight inputs and their scales, or zeros past the last.
struct Inputs {
  cuda::AnyChunk x, ry, my;

  static __device__ __forceinline__ Inputs load(const Item& item, int row, int first) {
    const auto chunk = [&](const StridedMatrix& vector) {
      return cuda::AnyChunk(vector.data, vector.dtype, vector.offset + first, first < item.inputs);
    };
    return {chunk(item.x.from(row, 0)), chunk(item.ry), chunk(item.my)};
  }
};

// Starts to bring the thread's later rounds into L1, so that the first does not hold them up.
__device__ __forceinline__ void prefetch_rounds(const Item& item, int row) {
#pragma unroll 1
  for (int first = first_own_input() + kRowRound; first < item.inputs; first += kRowRound) {
    const auto prefetch = [&](const StridedMatrix& vector) {
      const int size = vector.dtype == FASTATTN_DTYPE_FLOAT32 ? 4 : 2;
      cuda::prefetch_line(static_cast<const char*>(vector.data) + (vector.offset + first) * size);
    };
    prefetch(item.x.from(row, 0)), prefetch(item.ry), prefetch(item.my);
  }
}

// With contiguous inputs, each 16 of them get the order in which a thread holds the weights' bytes:
// see load_weights().
__device__ __forceinline__ void store_scaled(const Item& item, int row, int input,
                                             const cuda::Chunk<cuda::Half>& chunk) {
  auto* line = static_cast<cuda::Half*>(item.scaled.data) + row * item.scaled.row_stride;
  if (!item.input_major) return chunk.store(line + input);
  auto* quads = reinterpret_cast<uint2*>(line + input / 16 * 16) + input / 8 % 2;
  quads[0] = {chunk.word[0], chunk.word[2]};
  quads[2] = {chunk.word[1], chunk.word[3]};
}

// The bounds leave room for the product, which loads its first weights meanwhile.
__global__ void __launch_bounds__(kRowThreads, 5)
    scale_inputs_kernel(const __grid_constant__ Params params) {
  __shared__ RowSums<3> row_sums;
  __shared__ uint32_t peaks[kRowWarps];
  const Item& item = params.items[blockIdx.x / params.rows];
  const auto row = static_cast<int>(blockIdx.x % params.rows);
  if (row == 0) prefetch_vector(item.ry, item.inputs), prefetch_vector(item.my, item.inputs);
  join_stream(params.first);

  float peak = 1e-30F, sums[3] = {};
  prefetch_rounds(item, row);
#pragma unroll 1
  for (int first = first_own_input(); first < item.inputs; first += kRowRound) {
    const Inputs inputs = Inputs::load(item, row, first);
#pragma unroll
    for (int i = 0; i < 8; ++i)
      peak = fmaxf(peak, fabsf(scale_input(inputs.x[i], inputs.ry[i], inputs.my[i], sums)));
  }
  // Positive floats are in the order of their bits.
  const uint32_t warp_peak = __reduce_max_sync(cuda::kAllLanes, __float_as_uint(peak));
  if (cuda::lane_index() == 0) peaks[threadIdx.x / 32] = warp_peak;
  row_sums.add_up(sums);
  const float unit =
      __uint_as_float(__reduce_max_sync(cuda::kAllLanes, peaks[threadIdx.x % kRowWarps])) / 1024;
  if (threadIdx.x == 0) item.terms[row] = {unit, sums[0], sums[1], sums[2]};

  const float inverse = cuda::fast_reciprocal(unit);
#pragma unroll 1
  for (int first = first_own_input(); first < round_up(item.inputs, kScaledAlignment);
       first += kRowRound) {
    const Inputs inputs = Inputs::load(item, row, first);
    store_scaled(item, row, first, cuda::Chunk<cuda::Half>::of([&](int i) {
                   return inputs.x[i] * inputs.ry[i] * inverse;
                 }));
  }
}

}  // namespace

void launch_scale_inputs(std::span<const TiledProduct> products, int32_t rows, bool first,
                         const Launch& launch) {
  Params params{{}, static_cast<uint32_t>(rows), first};
  int64_t count = 0;
  for (const TiledProduct& p : products) {
    if (!p.weight.quantized()) continue;
    if (count == kMostQuantized) fail(FASTATTN_ERROR_INTERNAL, "too many uint8 products at once");
    params.items[count++] = {p.x,
                             p.weight.ry,
                             p.weight.my,
                             p.scaled,
                             p.terms,
                             p.weight.inputs,
                             is_input_major(p.weight)};
  }
  cuda::launch_kernel<scale_inputs_kernel>({count * rows, kRowThreads, 0, launch.overlaps},
                                           launch.stream, params);
}

}  // namespace fastattn::rwkv

// The tiled product. It computes the transpose, so that weights are wgmma's left operand, which may
// come from registers: that is where bytes become x's type. A tile is 128 outputs, 64 for each of
// two warpgroups, by 64, 128 or 256 rows, over one slice of the inputs. Blocks are persistent.
//
// All but the thinnest tiles are limited by the traffic of x from L2. So kBlocks = 2 make a
// cluster, whose blocks take neighbouring strips and each load half of x for both. Tiles are then
// counted in pairs.
#include <algorithm>
#include <array>

#include "cuda/ptx/multicast.cuh"
#include "cuda/ptx/tma_matrix.cuh"
#include "cuda/ptx/wgmma.cuh"
#include "rwkv/gemv/tiled.h"
#include "rwkv/gemv/tiled_epilogue.cuh"
#include "rwkv/gemv/weight_tile.cuh"
#include "rwkv/members.cuh"

namespace fastattn::rwkv {
namespace {

using cuda::lane_index;
using namespace tiles;

constexpr int kStep = 128, kHalfStep = kStep / 2;  // inputs
constexpr int kBand = 8;                           // tiles of rows, whose x stays in L2
constexpr int kConsumerWarps = 8;
// With few rows, so many tiles of weights keep memory busy, and more only delay other loads.
constexpr int kWeightsInFlight = 3;

// The inputs in a buffer of x.
template <int kRows>
constexpr int kSpan = kRows == 256 ? kHalfStep : kStep;

// The larger tiles need the producers' registers, and so their whole warpgroup.
template <int kRows>
constexpr bool kShiftsRegisters = kRows > 64;

template <int kRows, int kBlocks>
struct Shared {
  // Few rows are bound by the weights, which also load while earlier kernels run.
  static constexpr int kWeightStages = kRows == 64 ? 8 : 4, kInputStages = 4;

  WeightTile<true, true> weights[kWeightStages];  // a step of bytes, or half of one
  cuda::Tile<uint16_t, kRows, kHalfStep> x[kInputStages][kSpan<kRows> / kHalfStep];
  Staging<kRows> staging[2];
  cuda::Ring<kWeightStages> weight_ring;
  std::conditional_t<kBlocks == 2, cuda::PairedRing<kInputStages>, cuda::Ring<kInputStages>>
      input_ring;
};

// Calls visit(task) for each of the block's tiles. Those of a strip are neighbours, so that its
// weights come from memory once for each band.
template <int kRows, int kBlocks, class Visit>
__device__ __forceinline__ void for_each_task(const Params& params, const Visit& visit) {
#pragma unroll 1
  for (uint32_t ticket = blockIdx.x / kBlocks; ticket < params.tiles;
       ticket += gridDim.x / kBlocks) {
    int index = 0;
    uint32_t tile = ticket;
    for (; tile >= params.items[index].tiles; ++index) tile -= params.items[index].tiles;
    const Item& item = params.items[index];
    const uint32_t in_band = item.tiles / params.row_tiles * kBand, top = tile / in_band * kBand;
    const uint32_t height = min(params.row_tiles - top, uint32_t{kBand});
    const uint32_t column = tile % in_band / height, row = top + tile % in_band % height;
    const auto slice = static_cast<int>(column % item.slices),
               own_row = static_cast<int>(row * kRows);
    const int first_row = min(own_row, max(params.rows - kRows, 0)), input = slice * params.slice;
    visit(Task{
        item, static_cast<int>((column / item.slices * kBlocks + blockIdx.x % kBlocks) * kStrip),
        first_row, own_row - first_row, slice, input, min(input + params.slice, item.inputs)});
  }
}

// The two producers are one thread each. This one does not wait for earlier kernels.
template <int kRows, int kBlocks>
__device__ __forceinline__ void produce_weights(const Params& params,
                                                Shared<kRows, kBlocks>& shared) {
  const cuda::Use use = params.row_tiles == 1 ? cuda::Use::kLast : cuda::Use::kAny;
  uint32_t count = 0;
  for_each_task<kRows, kBlocks>(params, [&](const Task& task) {
    const Item& item = task.item;
    const int shift = item.terms != nullptr ? 1 : 0;  // maps count in 16 bits

#pragma unroll 1
    for (int input = task.first_input; input < task.end_input;
         input += kHalfStep << shift, ++count) {
      auto& tile = shared.weights[shared.weight_ring.stage(count)];
      cuda::Barrier& full = shared.weight_ring.acquire(count);
      if (kRows == 64 && count >= kWeightsInFlight)
        shared.weight_ring.wait(count - kWeightsInFlight);
      full.arrive_expecting(sizeof tile);
      const int line = item.input_major ? task.first_output : input,
                place = (item.input_major ? input : task.first_output) >> shift;
      if (item.input_major || shift == 1) {
        cuda::load_tile_at(tile, item.weights, line, place, full, use);
      } else {
        cuda::load_tile_at(reinterpret_cast<WeightTile<false, false>&>(tile), item.weights, line,
                           place, full, use);
      }
    }
  });
}

template <int kRows, int kBlocks>
__device__ __forceinline__ void produce_inputs(const Params& params,
                                               Shared<kRows, kBlocks>& shared) {
  // Of an odd count of rows, both blocks load the middle one.
  const int rows = min(params.rows, kRows), box_rows = ceil_div(rows, kBlocks);
  uint32_t count = 0;
  for_each_task<kRows, kBlocks>(params, [&](const Task& task) {
    if (count == 0) cuda::prefetch(task.item.x), cuda::wait_for_previous_kernel();

#pragma unroll 1
    for (int input = task.first_input; input < task.end_input; input += kSpan<kRows>, ++count) {
      auto& tiles = shared.x[shared.input_ring.stage(count)];
      const int halves = ceil_div(min(task.end_input - input, kSpan<kRows>), kHalfStep);
      cuda::Barrier& full = shared.input_ring.acquire(count);
      full.arrive_expecting(halves * kBlocks * box_rows * tiles[0].kRowBytes);
      for (int half = 0; half < halves; ++half) {
        const int column = input + half * kHalfStep;
        if constexpr (kBlocks == 2) {
          cuda::load_for_both(tiles[half], task.item.x, task.first_row, column,
                              blockIdx.x % 2 * (rows - box_rows), full);
        } else {
          cuda::load_tile_at(tiles[half], task.item.x, task.first_row, column, full);
        }
      }
    }
  });
  if constexpr (kBlocks == 2) shared.input_ring.drain(count);
}

template <class T, int kRows, int kBlocks>
class Consumer {
 public:
  __device__ __forceinline__ Consumer(Shared<kRows, kBlocks>& shared, int warp)
      : shared_(shared), warp_(warp) {}

  __device__ __forceinline__ void multiply(const Task& task, cuda::Fragment<kRows>& sums) {
    if constexpr (kSpan<kRows> == kStep) {
      add_steps(task, sums);
    } else {
      add_halves(task, sums);
    }
    cuda::finish_products<0>(sums);
    shared_.input_ring.release(inputs_ - 1);
  }

 private:
  using Weights = cuda::PackedFragment<T, kHalfStep>;

  // A short product is over before the next weights are ready, so the warpgroups take turns, and
  // whole steps halve their waits:
  //
  //   warpgroup 0   | wait, convert | product       | wait, convert | product       | ...
  //   warpgroup 1                   | wait, convert | product       | wait, convert | ...
  __device__ __forceinline__ void add_steps(const Task& task, cuda::Fragment<kRows>& sums) {
    auto& weight_ring = shared_.weight_ring;
    const bool bytes = task.item.terms != nullptr, input_major = task.item.input_major;
    int input = task.first_input;
#pragma unroll 1
    do {
      const bool whole = input + kHalfStep < task.end_input, two_buffers = whole && !bytes;
      weight_ring.wait(weights_);
      if (two_buffers) weight_ring.wait(weights_ + 1);
      shared_.input_ring.wait(inputs_);
      cuda::finish_products<0>();
      if (input > task.first_input) shared_.input_ring.release(inputs_ - 1);
      Weights halves[2];
      with_layout(bytes, input_major, [&](auto is_bytes, auto is_input_major) {
        convert(is_bytes, is_input_major, weights_, 0, halves[0]);
        convert(is_bytes, is_input_major, weights_ + (is_bytes ? 0 : 1), 1, halves[1]);
      });
      start_half(sums, halves[0], 0);
      if (whole) start_half(sums, halves[1], 1);
      weight_ring.release(weights_++);
      if (two_buffers) weight_ring.release(weights_++);
      ++inputs_;
    } while ((input += kStep) < task.end_input);
  }

  // For a long product, each half of a step is converted while the half before it runs:
  //
  //   registers      | convert 0 | convert 1 | wait for 0 | convert 2 | wait for 1 | ...
  //   tensor cores               | half 0                 | half 1                 | ...
  __device__ __forceinline__ void add_halves(const Task& task, cuda::Fragment<kRows>& sums) {
    const bool bytes = task.item.terms != nullptr, input_major = task.item.input_major;
    Weights halves[2];
    int input = task.first_input;
    // Tells whether another follows.
    const auto add_half = [&](int half) {
      if (!bytes || half == 0) shared_.weight_ring.wait(weights_);
      with_layout(bytes, input_major, [&](auto is_bytes, auto is_input_major) {
        convert(is_bytes, is_input_major, weights_, half, halves[half]);
      });
      shared_.input_ring.wait(inputs_);
      start_half(sums, halves[half], 0);
      const bool follows = input + kHalfStep < task.end_input;
      if (!bytes || half == 1 || !follows) shared_.weight_ring.release(weights_++);
      cuda::finish_products<1>();
      if (input > task.first_input) shared_.input_ring.release(inputs_ - 1);
      ++inputs_, input += kHalfStep;
      return follows;
    };
#pragma unroll 1
    while (add_half(0) && add_half(1)) {
    }
  }

  // Only the conversion depends on the layout. Given a loop for each, ptxas runs out of registers.
  template <class Body>
  static __device__ __forceinline__ void with_layout(bool bytes, bool input_major,
                                                     const Body& body) {
    const auto with_order = [&](auto is_bytes) {
      input_major ? body(is_bytes, std::true_type{}) : body(is_bytes, std::false_type{});
    };
    bytes ? with_order(std::true_type{}) : with_order(std::false_type{});
  }

  template <bool kBytes, bool kInputMajor>
  __device__ __forceinline__ void convert(std::bool_constant<kBytes> /*is_bytes*/,
                                          std::bool_constant<kInputMajor> /*is_input_major*/,
                                          uint32_t buffer, int half, Weights& weights) const {
    const auto& tile = reinterpret_cast<const WeightTile<kBytes, kInputMajor>&>(
        shared_.weights[shared_.weight_ring.stage(buffer)]);
#pragma unroll
    for (int k = 0; k < kHalfStep; k += 32)
      load_weights<T, kBytes, kInputMajor>(tile, warp_, (kBytes ? half * kHalfStep : 0) + k,
                                           &weights.block[k / 16]);
  }

  __device__ __forceinline__ void start_half(cuda::Fragment<kRows>& sums, Weights& weights,
                                             int index) {
    const auto& x = shared_.x[shared_.input_ring.stage(inputs_)][index];
    cuda::start_accumulate(
        sums, weights,
        cuda::along_rows(reinterpret_cast<const cuda::Tile<T, kRows, kHalfStep>&>(x)));
  }

  Shared<kRows, kBlocks>& shared_;
  int warp_;
  uint32_t weights_ = 0, inputs_ = 0;  // the buffers taken from each ring
};

template <class T, int kRows, int kBlocks>
__device__ __forceinline__ void run_block(const Params& params) {
  static_assert(sizeof(Shared<kRows, kBlocks>) <= kHopperSharedBytes);
  auto& shared = cuda::dynamic_shared<Shared<kRows, kBlocks>>();
  cuda::release_next_kernel();
  if (threadIdx.x == 0) {
    shared.weight_ring.initialize(1, kConsumerWarps);
    shared.input_ring.initialize(1, kConsumerWarps);
    cuda::fence_async_proxy();
  }
  if constexpr (kBlocks == 2) {
    cuda::cluster_arrive();
    cuda::cluster_wait();
  } else {
    __syncthreads();
  }
  const int warp = cuda::warp_index();
  if (warp >= kConsumerWarps) {
    if constexpr (kShiftsRegisters<kRows>) cuda::give_up_registers<40>();
    if (warp == kConsumerWarps && lane_index() == 0) produce_weights(params, shared);
    if (warp == kConsumerWarps + 1 && lane_index() == 0) produce_inputs(params, shared);
  } else {
    if constexpr (kShiftsRegisters<kRows>) cuda::take_registers<232>();
    Consumer<T, kRows, kBlocks> consumer(shared, warp);
    for_each_task<kRows, kBlocks>(params, [&](const Task& task) {
      cuda::wait_for_previous_kernel();
      Epilogue<T, kRows> epilogue(params, task, shared.staging[warp / 4], warp);
      cuda::Fragment<kRows> sums{};
      consumer.multiply(task, sums);
      epilogue.store(sums);
    });
  }
}

// For few rows, the limit leaves registers to the small kernels that this one overlaps.
template <int kRows>
constexpr int kRegisters = kRows == 64 ? 104 : 168;

template <class T, int kRows>
__global__ void __maxnreg__(kRegisters<kRows>) tiled_kernel(const __grid_constant__ Params params) {
  run_block<T, kRows, 1>(params);
}

template <class T, int kRows>
__global__ void __cluster_dims__(2) __maxnreg__(kRegisters<kRows>)
    paired_kernel(const __grid_constant__ Params params) {
  run_block<T, kRows, 2>(params);
}

struct Shape {
  int32_t tile_rows, slice_steps;
  int32_t blocks = 1;  // in a cluster
};

int32_t count_steps(const Weight& weight) { return ceil_div(weight.inputs, kStep); }

// In cycles of a multiprocessor, or INT64_MAX if the parts do not fit.
int64_t estimate(std::span<const TiledProduct> products, int32_t rows, Shape shape,
                 int multiprocessors) {
  constexpr int64_t kFeed = 40, kCardFeed = 2500;  // bytes a cycle, from L2
  constexpr int64_t kTileStart = 500, kKernelStart = 2000;
  int64_t tiles = 0, longest = 0, sums = 0;
  bool adds_kernel = false;
  for (const TiledProduct& product : products) {
    const Weight& weight = product.weight;
    const int32_t steps = count_steps(weight), slices = ceil_div(steps, shape.slice_steps);
    if (slices > product.most_slices) return INT64_MAX;
    tiles += int64_t{ceil_div(weight.outputs, kStrip)} * ceil_div(rows, shape.tile_rows) * slices;
    const int64_t product_cycles = int64_t{8} * shape.tile_rows,
                  bytes = int64_t{kStep} *
                          (kStrip * (weight.quantized() ? 1 : 2) + 2 * shape.tile_rows);
    longest = std::max(
        longest, std::min(steps, shape.slice_steps) * std::max(product_cycles, bytes / kFeed) +
                     product_cycles);
    if (slices == 1) continue;
    sums += int64_t{rows} * weight.outputs * (product.y.data != nullptr ? slices : slices - 1);
    adds_kernel = adds_kernel || product.y.data != nullptr;
  }
  return ceil_div<int64_t>(tiles, multiprocessors) * (longest + kTileStart) +
         2 * int64_t{sizeof(float)} * sums / kCardFeed + (adds_kernel ? kKernelStart : 0);
}

Shape choose_shape(std::span<const TiledProduct> products, int32_t rows, int multiprocessors) {
  int32_t steps = 0;
  for (const TiledProduct& product : products) steps = std::max(steps, count_steps(product.weight));
  Shape best{};
  int64_t least = INT64_MAX;
  for (const int32_t tile_rows : {64, 128, 256}) {
    for (int slices = 1; slices <= kMostTiledSlices; ++slices) {
      const Shape shape{tile_rows, ceil_div(steps, slices)};
      const int64_t cycles = estimate(products, rows, shape, multiprocessors);
      if (cycles < least) best = shape, least = cycles;
    }
  }
  const auto has_even_strips = [](const TiledProduct& p) {
    return ceil_div(p.weight.outputs, kStrip) % 2 == 0;
  };
  // A cluster starts later, and so needs enough of x to share.
  constexpr int kFewRows = 16, kLongSteps = 16;
  const bool is_large = best.tile_rows > 64 && rows >= best.tile_rows,
             is_long = rows > kFewRows && best.slice_steps >= kLongSteps;
  if ((is_large || is_long) && std::ranges::all_of(products, has_even_strips)) best.blocks = 2;
  return best;
}

// A matrix whose second axis is contiguous, in units of 16 bits.
cuda::SequenceMap make_map(const StridedMatrix& matrix, int64_t lines, int64_t length,
                           int box_lines) {
  const auto size = static_cast<int64_t>(fastattn_dtype_size(matrix.dtype));
  return cuda::make_sequence_map({static_cast<const char*>(matrix.data) + matrix.offset * size,
                                  lines, length * size / 2, 0, matrix.row_stride * size / 2, 0},
                                 box_lines);
}

Item make_item(const TiledProduct& product, int32_t rows, Shape shape) {
  const Weight& weight = product.weight;
  const bool bytes = weight.quantized(), input_major = is_input_major(weight);
  const int32_t slices = ceil_div(count_steps(weight), shape.slice_steps);
  const int64_t tiles = int64_t{ceil_div(weight.outputs, kStrip * shape.blocks)} *
                        ceil_div(rows, shape.tile_rows) * slices;
  const bool rounds = product.y.data != nullptr && slices == 1;
  return {make_map(bytes ? product.scaling.scaled : product.x, rows,
                   bytes ? round_up(weight.inputs, kScaledAlignment) : weight.inputs,
                   ceil_div(std::min(rows, shape.tile_rows), shape.blocks)),
          input_major
              ? make_map(weight.matrix.transposed(), weight.outputs, weight.inputs, kStrip)
              : make_map(weight.matrix, weight.inputs, weight.outputs, bytes ? kStep : kHalfStep),
          weight.rx,
          weight.mx,
          bytes ? product.scaling.terms : nullptr,
          static_cast<char*>(rounds ? product.y.data : product.parts),
          rounds ? 2 * product.y.row_stride : 4 * product.pitch,
          weight.inputs,
          weight.outputs,
          slices,
          static_cast<uint32_t>(tiles),
          input_major,
          rounds,
          product.activation};
}

void scale_inputs(std::span<const TiledProduct> products, int32_t rows, bool first,
                  const Launch& launch) {
  std::array<RowStage, kMostProducts> stages{};
  size_t count = 0;
  for (const TiledProduct& p : products) {
    if (p.weight.quantized() && !p.scaled)
      stages.at(count++) = {{as_tokens(p.x, 1)}, p.weight.inputs, Activation::kNone, {}, p.scaling};
  }
  launch_row_stages(std::span(stages).first(count), rows, products[0].x.dtype, first, launch);
}

template <class T, int kRows>
void launch_instance(const Params& params, int32_t blocks, const Launch& launch) {
  static_assert(sizeof(Shared<kRows, 1>) == sizeof(Shared<kRows, 2>));
  const int64_t clusters =
      std::min<int64_t>(params.tiles, std::max(launch.parallelism / blocks, 1));
  const cuda::Grid grid{clusters * blocks,
                        32 * (kConsumerWarps + (kShiftsRegisters<kRows> ? 4 : 2)),
                        sizeof(Shared<kRows, 1>), launch.overlaps};
  if (blocks == 2) return cuda::launch_kernel<paired_kernel<T, kRows>>(grid, launch.stream, params);
  cuda::launch_kernel<tiled_kernel<T, kRows>>(grid, launch.stream, params);
}

}  // namespace

bool suits_tiles(const StridedMatrix& x, const Weight& weight, int32_t rows) {
  // A launch counts its tiles in 32 bits.
  constexpr int64_t kMostResults = int64_t{1} << 36;
  const StridedMatrix& matrix = weight.matrix;
  if (!is_16_bit_float(x.dtype) || !has_chunks(x, rows) ||
      int64_t{rows} * weight.outputs > kMostResults)
    return false;
  const bool input_major = is_input_major(weight);
  const StridedMatrix lines = input_major ? matrix.transposed() : matrix;
  const int64_t length = input_major ? weight.inputs : weight.outputs;
  const auto pitch = static_cast<uintptr_t>(lines.row_stride * fastattn_dtype_size(matrix.dtype));
  if (lines.column_stride != 1 || (reinterpret_cast<uintptr_t>(matrix.data) | pitch) % 16 != 0 ||
      !cuda::is_tma_stride(lines.row_stride, input_major ? weight.outputs : weight.inputs))
    return false;
  if (!weight.quantized()) return matrix.dtype == x.dtype;
  return length % 2 == 0 && weight.inputs % 8 == 0 && has_chunks(weight.ry.transposed(), 1) &&
         has_chunks(weight.my.transposed(), 1);
}

int32_t launch_tiles(std::span<const TiledProduct> products, int32_t rows,
                     const TiledFinish* finish, bool first, const Launch& launch) {
  const Shape shape = choose_shape(products, rows, launch.multiprocessors);
  Params params{rows, ceil_div(rows, shape.tile_rows), shape.slice_steps * kStep, 0, {}, {}};
  try {
    for (size_t i = 0; i < products.size(); ++i) {
      params.items[i] = make_item(products[i], rows, shape);
      params.tiles += params.items[i].tiles;
    }
  } catch (const Declined&) {
    // The operation has begun, so its table cannot start it again on another kernel.
    return 0;
  }
  if (finish != nullptr && params.items[0].rounds) params.finish = *finish;
  scale_inputs(products, rows, first, launch);
  cuda::with_16_bit_type(products[0].x.dtype, [&]<class T>(T) {
    if (shape.tile_rows == 64) return launch_instance<T, 64>(params, shape.blocks, launch);
    if (shape.tile_rows == 128) return launch_instance<T, 128>(params, shape.blocks, launch);
    launch_instance<T, 256>(params, shape.blocks, launch);
  });
  return params.slice;
}

}  // namespace fastattn::rwkv

// The tiled product. It computes the transpose, so that weights are wgmma's left operand, which may
// come from registers: that is where bytes become float16. A tile is 128 outputs, 64 for each of
// two warpgroups, by 64, 128 or 256 rows, over one slice of the inputs. Blocks are persistent.
#include <algorithm>

#include "cuda/ptx/tma_matrix.cuh"
#include "cuda/ptx/wgmma.cuh"
#include "rwkv/finish.cuh"
#include "rwkv/gemv/tiled.h"
#include "rwkv/gemv/tune.h"
#include "rwkv/gemv/weight_tile.cuh"

namespace fastattn::rwkv {
namespace {

using cuda::lane_index;

constexpr int kStrip = 128;                        // outputs
constexpr int kStep = 128, kHalfStep = kStep / 2;  // inputs
constexpr int kBand = 8;                           // tiles of rows, whose x stays in L2
constexpr int kConsumerWarps = 8, kStagedRows = 32;
constexpr int kOwnOutputs = kStrip / 2;

struct Item {
  cuda::SequenceMap x, weights;
  StridedMatrix rx, mx;
  const Terms* terms;  // null unless the weights are bytes
  float* parts;
  int64_t pitch;
  int32_t outputs, steps, slices;
  uint32_t tiles;
  bool input_major;
};

struct Params {
  int32_t rows, row_tiles, slice_steps;
  uint32_t tiles;
  bool finishes;
  Pointwise finish;
  Item items[kMostProducts];
};

// What a warpgroup's sums pass through, to become rows of the result.
template <int kRows>
struct Staging {
  alignas(16) float sums[kStagedRows][kOwnOutputs + 4];
  Terms terms[kRows];
  alignas(16) float rx[kOwnOutputs], mx[kOwnOutputs];
};

template <int kRows>
struct Shared {
  // Few rows are bound by the weights, which also load while earlier kernels run.
  static constexpr int kWeightStages = kRows == 64 ? 8 : 4, kInputStages = kRows == 256 ? 4 : 8;
  // Only the largest tile needs the producers' registers, and so their whole warpgroup.
  static constexpr bool kShiftsRegisters = kRows == 256;
  static constexpr int kThreads = 32 * (kConsumerWarps + (kShiftsRegisters ? 4 : 2));

  WeightTile<true, true> weights[kWeightStages];  // a step of bytes, or half of one
  cuda::Tile<uint16_t, kRows, kHalfStep> x[kInputStages];
  Staging<kRows> staging[2];
  cuda::Ring<kWeightStages> weight_ring;
  cuda::Ring<kInputStages> input_ring;
};

struct Task {
  const Item& item;
  int first_output, first_row, slice, first_step, steps;
};

// Calls visit(task) for each of the block's tiles. Those of a strip are neighbours, so that its
// weights come from memory once for each band.
template <int kRows, class Visit>
__device__ __forceinline__ void for_each_task(const Params& params, const Visit& visit) {
#pragma unroll 1
  for (uint32_t ticket = blockIdx.x; ticket < params.tiles; ticket += gridDim.x) {
    int index = 0;
    uint32_t tile = ticket;
    for (; tile >= params.items[index].tiles; ++index) tile -= params.items[index].tiles;
    const Item& item = params.items[index];
    const uint32_t in_band = item.tiles / params.row_tiles * kBand, top = tile / in_band * kBand;
    const uint32_t height = min(params.row_tiles - top, uint32_t{kBand});
    const uint32_t column = tile % in_band / height, row = top + tile % in_band % height;
    const auto slice = static_cast<int>(column % item.slices), first = slice * params.slice_steps;
    visit(Task{item, static_cast<int>(column / item.slices * kStrip), static_cast<int>(row * kRows),
               slice, first, min(params.slice_steps, item.steps - first)});
  }
}

// The two producers are one thread each. This one does not wait for earlier kernels.
template <int kRows>
__device__ __forceinline__ void produce_weights(const Params& params, Shared<kRows>& shared) {
  const cuda::Use use = params.row_tiles == 1 ? cuda::Use::kLast : cuda::Use::kAny;
  uint32_t count = 0;
  for_each_task<kRows>(params, [&](const Task& task) {
    const Item& item = task.item;
    const int shift = item.terms != nullptr ? 1 : 0;  // maps count in 16 bits
    const int end = (task.first_step + task.steps) * kStep;
#pragma unroll 1
    for (int input = task.first_step * kStep; input < end; input += kHalfStep << shift, ++count) {
      auto& tile = shared.weights[shared.weight_ring.stage(count)];
      cuda::Barrier& full = shared.weight_ring.acquire(count);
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

template <int kRows>
__device__ __forceinline__ void produce_inputs(const Params& params, Shared<kRows>& shared) {
  uint32_t count = 0;
  for_each_task<kRows>(params, [&](const Task& task) {
    if (count == 0) cuda::prefetch(task.item.x), cuda::wait_for_previous_kernel();
    const int end = (task.first_step + task.steps) * kStep;
#pragma unroll 1
    for (int input = task.first_step * kStep; input < end; input += kHalfStep, ++count) {
      auto& tile = shared.x[shared.input_ring.stage(count)];
      cuda::Barrier& full = shared.input_ring.acquire(count);
      full.arrive_expecting(sizeof tile);
      cuda::load_tile_at(tile, task.item.x, task.first_row, input, full);
    }
  });
}

template <class T, int kRows>
class Consumer {
 public:
  __device__ __forceinline__ Consumer(const Params& params, Shared<kRows>& shared, int warp)
      : params_(params), shared_(shared), staging_(shared.staging[warp / 4]), warp_(warp) {}

  __device__ __forceinline__ void run(const Task& task) {
    const Item& item = task.item;
    const Scales scales = load_scales(task);
    cuda::Fragment<kRows> sums;
    item.terms != nullptr ? multiply<true>(task, sums) : multiply<false>(task, sums);
    share_scales(task, scales);
    const int end = min(params_.rows - task.first_row, kRows);
#pragma unroll 1
    for (int row = 0; row < end; row += kStagedRows) store_rows(task, row, sums);
  }

 private:
  // Products that run while weights are converted. Few rows leave that to the other warpgroup.
  static constexpr int kPending = kRows == 64 ? 0 : 1;
  static constexpr int kOwnTerms = ceil_div(kRows, cuda::kWarpgroupThreads);

  // The thread's share of a Staging's. They load while the product runs.
  struct Scales {
    Terms terms[kOwnTerms];
    cuda::AnyElement scale;  // of rx in a warpgroup's first half, and mx in its second
  };

  static __device__ __forceinline__ int own() {
    return static_cast<int>(threadIdx.x % cuda::kWarpgroupThreads);
  }
  [[nodiscard]] __device__ __forceinline__ int first_output(const Task& task) const {
    return task.first_output + warp_ / 4 * kOwnOutputs;
  }
  __device__ __forceinline__ void sync_warpgroup() const {
    cuda::NamedBarrier{1 + warp_ / 4, cuda::kWarpgroupThreads}.sync();
  }

  [[nodiscard]] __device__ __forceinline__ Scales load_scales(const Task& task) const {
    const Item& item = task.item;
    const bool bytes = item.terms != nullptr;
    const int m = first_output(task) + own() % kOwnOutputs;
    Scales scales{
        {}, load_scale(own() < kOwnOutputs ? item.rx : item.mx, m, bytes && m < item.outputs)};
#pragma unroll
    for (int i = 0; i < kOwnTerms; ++i) {
      const int row = task.first_row + own() + i * cuda::kWarpgroupThreads;
      if (bytes && row < params_.rows) scales.terms[i] = item.terms[row];
    }
    return scales;
  }

  __device__ __forceinline__ void share_scales(const Task& task, const Scales& scales) {
    if (task.item.terms == nullptr) return;
    (own() < kOwnOutputs ? staging_.rx : staging_.mx)[own() % kOwnOutputs] =
        scales.scale.get(task.item.rx.dtype);
#pragma unroll
    for (int i = 0; i < kOwnTerms; ++i) {
      // The first slice has the terms of the whole sum.
      const int row = own() + i * cuda::kWarpgroupThreads;
      if (row < kRows)
        staging_.terms[row] =
            task.slice == 0 ? scales.terms[i] : Terms{scales.terms[i].unit, 0, 0, 0};
    }
  }

  template <bool kBytes, bool kInputMajor>
  __device__ __forceinline__ void convert(int half, cuda::Block (&blocks)[kHalfStep / 16]) const {
    const auto& tile = reinterpret_cast<const WeightTile<kBytes, kInputMajor>&>(
        shared_.weights[shared_.weight_ring.stage(weights_)]);
#pragma unroll
    for (int k = 0; k < kHalfStep; k += 32)
      load_weights<kBytes, kInputMajor>(tile, warp_, (kBytes ? half * kHalfStep : 0) + k,
                                        &blocks[k / 16]);
  }

  // Each half of a step is converted while the tensor cores run the half before it:
  //
  //   registers      | convert 0 | convert 1 | wait for 0 | convert 2 | wait for 1 | ...
  //   tensor cores               | half 0                 | half 1                 | ...
  template <bool kBytes>
  __device__ __forceinline__ void multiply(const Task& task, cuda::Fragment<kRows>& sums) {
    using Operand = std::conditional_t<kBytes, cuda::Half, T>;
    using Inputs = cuda::Tile<Operand, kRows, kHalfStep>;
    auto& weight_ring = shared_.weight_ring;
    auto& input_ring = shared_.input_ring;
    cuda::PackedFragment<Operand, kHalfStep> halves[kPending + 1];
    const bool input_major = task.item.input_major;
    sums = {};
#pragma unroll 1
    for (int step = 0; step < task.steps; ++step) {
#pragma unroll
      for (int half = 0; half < 2; ++half, ++inputs_) {
        if (!kBytes || half == 0) weight_ring.wait(weights_);
        if (input_major) {
          convert<kBytes, true>(half, halves[half * kPending].block);
        } else {
          convert<kBytes, false>(half, halves[half * kPending].block);
        }
        input_ring.wait(inputs_);
        const auto& x = reinterpret_cast<const Inputs&>(shared_.x[input_ring.stage(inputs_)]);
        cuda::start_accumulate(sums, halves[half * kPending], cuda::along_rows(x));
        if (!kBytes || half == 1) weight_ring.release(weights_++);
        cuda::finish_products<kPending>();
        if (step > 0 || half >= kPending) input_ring.release(inputs_ - kPending);
      }
    }
    cuda::finish_products<0>(sums);
    if constexpr (kPending > 0) input_ring.release(inputs_ - 1);
  }

  // Hands on kStagedRows of the tile, from `first`. A thread takes eight outputs of two of them.
  __device__ __forceinline__ void store_rows(const Task& task, int first,
                                             const cuda::Fragment<kRows>& sums) {
    constexpr int kApart = kStagedRows / 2;
    const Item& item = task.item;
    const int column = own() % 8 * 8, m = first_output(task) + column;
    const auto row_of = [&](int i) { return task.first_row + first + own() / 8 + i * kApart; };
    const auto exists = [&](int i) { return row_of(i) < params_.rows && m < item.outputs; };
    FinishedChunk<T> chunks[2]{};
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (params_.finishes && exists(i)) chunks[i].load(params_.finish, row_of(i), m);
    }
    stage(item, first, sums);
    sync_warpgroup();
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (!exists(i)) continue;
      const int staged = own() / 8 + i * kApart;
      cuda::Chunk<float> value;
      value.load(&staging_.sums[staged][column]);
      if (item.terms != nullptr) {
        const Terms terms = staging_.terms[first + staged];
        cuda::Chunk<float> rx, mx;
        rx.load(&staging_.rx[column]);
        mx.load(&staging_.mx[column]);
        value = cuda::Chunk<float>::of(
            [&](int j) { return apply_terms(terms, value.get(j), rx.get(j), mx.get(j)); });
      }
      if (params_.finishes) {
        chunks[i].store(params_.finish, value);
      } else {
        value.store(item.parts + (int64_t{task.slice} * params_.rows + row_of(i)) * item.pitch + m);
      }
    }
    sync_warpgroup();
  }

  __device__ __forceinline__ void stage(const Item& item, int first,
                                        const cuda::Fragment<kRows>& sums) {
    const bool paired = item.terms != nullptr && !item.input_major;
    float* places[2];
#pragma unroll
    for (int half = 0; half < 2; ++half)
      places[half] = &staging_.sums[cuda::lane_column()][output_of(paired, warp_ % 4, half)];
#pragma unroll
    for (int row = 0; row < kRows; row += kStagedRows) {
      if (row != first) continue;
#pragma unroll
      for (int i = 0; i < kStagedRows / 2; ++i)
        places[cuda::half_of(i)][cuda::column_of(i) * (kOwnOutputs + 4)] = sums.x[row / 2 + i];
    }
  }

  const Params& params_;
  Shared<kRows>& shared_;
  Staging<kRows>& staging_;
  int warp_;
  uint32_t weights_ = 0, inputs_ = 0;  // the buffers taken from each ring
};

// For few rows, the bounds leave registers to the small kernels that this one overlaps.
template <class T, int kRows>
__global__ void __launch_bounds__(Shared<kRows>::kThreads, kRows == 64 ? 2 : 1)
    tiled_kernel(const __grid_constant__ Params params) {
  static_assert(sizeof(Shared<kRows>) <= kHopperSharedBytes);
  auto& shared = cuda::dynamic_shared<Shared<kRows>>();
  cuda::release_next_kernel();
  if (threadIdx.x == 0) {
    shared.weight_ring.initialize(1, kConsumerWarps);
    shared.input_ring.initialize(1, kConsumerWarps);
    cuda::fence_async_proxy();
  }
  __syncthreads();
  const int warp = cuda::warp_index();
  if (warp >= kConsumerWarps) {
    if constexpr (Shared<kRows>::kShiftsRegisters) cuda::give_up_registers<40>();
    if (warp == kConsumerWarps && lane_index() == 0) produce_weights(params, shared);
    if (warp == kConsumerWarps + 1 && lane_index() == 0) produce_inputs(params, shared);
  } else {
    if constexpr (Shared<kRows>::kShiftsRegisters) cuda::take_registers<232>();
    Consumer<T, kRows> consumer(params, shared, warp);
    cuda::wait_for_previous_kernel();
    for_each_task<kRows>(params, [&](const Task& task) { consumer.run(task); });
  }
}

struct Shape {
  int32_t tile_rows, slice_steps;
};

int32_t count_steps(const Weight& weight) { return ceil_div(weight.inputs, kStep); }

// In cycles of a multiprocessor, or INT64_MAX if the parts do not fit. `finishes`: without slices,
// the kernel would.
int64_t estimate(std::span<const TiledProduct> products, int32_t rows, Shape shape, bool finishes,
                 int multiprocessors) {
  constexpr int64_t kFeed = 48, kCardFeed = 2500;  // bytes a cycle, from L2
  constexpr int64_t kTileStart = 500, kKernelStart = 3000;
  int64_t tiles = 0, longest = 0, sums = 0;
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
    if (slices > 1) sums += int64_t{rows} * weight.outputs * (finishes ? slices : slices - 1);
  }
  return ceil_div<int64_t>(tiles, multiprocessors) * (longest + kTileStart) +
         2 * int64_t{sizeof(float)} * sums / kCardFeed + (finishes && sums > 0 ? kKernelStart : 0);
}

Shape choose_shape(std::span<const TiledProduct> products, int32_t rows, bool finishes,
                   int multiprocessors) {
  int32_t steps = 0;
  for (const TiledProduct& product : products) steps = std::max(steps, count_steps(product.weight));
  Shape best{};
  int64_t least = INT64_MAX;
  for (const int32_t tile_rows : {64, 128, 256}) {
    if (tune("TUNE_ROWS", tile_rows) != tile_rows) continue;
    for (int slices = 1; slices <= kMostTiledSlices; ++slices) {
      const Shape shape{tile_rows, ceil_div(steps, slices)};
      const int64_t cycles = estimate(products, rows, shape, finishes, multiprocessors);
      if (cycles < least) best = shape, least = cycles;
    }
  }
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
  const int32_t steps = count_steps(weight), slices = ceil_div(steps, shape.slice_steps);
  const int64_t tiles =
      int64_t{ceil_div(weight.outputs, kStrip)} * ceil_div(rows, shape.tile_rows) * slices;
  return {bytes ? make_map(product.scaled, rows, round_up(weight.inputs, kScaledAlignment),
                           shape.tile_rows)
                : make_map(product.x, rows, weight.inputs, shape.tile_rows),
          input_major
              ? make_map(weight.matrix.transposed(), weight.outputs, weight.inputs, kStrip)
              : make_map(weight.matrix, weight.inputs, weight.outputs, bytes ? kStep : kHalfStep),
          weight.rx,
          weight.mx,
          bytes ? product.terms : nullptr,
          product.parts,
          product.pitch,
          weight.outputs,
          steps,
          slices,
          static_cast<uint32_t>(tiles),
          input_major};
}

template <class T, int kRows>
void launch_instance(const Params& params, const Launch& launch) {
  const cuda::Grid grid{std::min<int64_t>(params.tiles, launch.parallelism),
                        Shared<kRows>::kThreads, sizeof(Shared<kRows>), launch.overlaps};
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

std::optional<TiledResult> launch_tiles(std::span<const TiledProduct> products, int32_t rows,
                                        const Pointwise* finish, bool first, const Launch& launch) {
  const bool may_finish = finish != nullptr && has_chunks(*finish);
  const Shape shape = choose_shape(products, rows, may_finish, launch.multiprocessors);
  Params params{rows, ceil_div(rows, shape.tile_rows), shape.slice_steps, 0, false, {}, {}};
  try {
    for (size_t i = 0; i < products.size(); ++i) {
      params.items[i] = make_item(products[i], rows, shape);
      params.tiles += params.items[i].tiles;
    }
  } catch (const Declined&) {
    // The operation has begun, so its table cannot start it again on another kernel.
    return {};
  }
  params.finishes = may_finish && params.items[0].slices == 1;
  if (params.finishes) params.finish = *finish;
  launch_scale_inputs(products, rows, first, launch);
  cuda::with_16_bit_type(products[0].x.dtype, [&]<class T>(T) {
    if (shape.tile_rows == 64) return launch_instance<T, 64>(params, launch);
    if (shape.tile_rows == 128) return launch_instance<T, 128>(params, launch);
    launch_instance<T, 256>(params, launch);
  });
  return TiledResult{shape.slice_steps * kStep, params.finishes};
}

}  // namespace fastattn::rwkv

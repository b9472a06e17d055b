// The tiled product. It computes the transpose, so that weights are wgmma's left operand, which may
// come from registers: that is where bytes become x's type. A tile is 128 outputs, 64 for each of
// two warpgroups, by 64, 128 or 256 rows, over one slice of the inputs. Blocks are persistent.
#include <algorithm>
#include <array>

#include "cuda/ptx/tma_matrix.cuh"
#include "cuda/ptx/wgmma.cuh"
#include "rwkv/gemv/tiled.h"
#include "rwkv/gemv/tune.h"
#include "rwkv/gemv/weight_tile.cuh"
#include "rwkv/members.cuh"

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
  char* result;        // y if it `rounds`, or else the parts
  int64_t pitch;       // in bytes
  int32_t inputs, outputs, slices;
  uint32_t tiles;
  bool input_major, rounds;
  Activation activation;
};

struct Params {
  int32_t rows, row_tiles, slice, depth;
  uint32_t tiles;
  TiledFinish finish;
  Item items[kMostProducts];
};

// What a warpgroup's sums pass through, to become rows of the result.
template <int kRows>
struct Staging {
  alignas(16) float sums[kStagedRows][kOwnOutputs + 4];
  Terms terms[kRows];
  alignas(16) float rx[kOwnOutputs], mx[kOwnOutputs];
  float blanks[kRows];  // what a row past a length gets, or kLive
};
constexpr float kLive = 1;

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

// TMA is slow to fill rows that do not exist, so the last tile ends with the last row, and does not
// store those of its rows that are `skipped`.
struct Task {
  const Item& item;
  int first_output, first_row, skipped, slice, first_input, end_input;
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
    const auto slice = static_cast<int>(column % item.slices),
               own_row = static_cast<int>(row * kRows);
    const int first_row = min(own_row, max(params.rows - kRows, 0)), input = slice * params.slice;
    visit(Task{item, static_cast<int>(column / item.slices * kStrip), first_row,
               own_row - first_row, slice, input, min(input + params.slice, item.inputs)});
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

#pragma unroll 1
    for (int input = task.first_input; input < task.end_input;
         input += kHalfStep << shift, ++count) {
      auto& tile = shared.weights[shared.weight_ring.stage(count)];
      cuda::Barrier& full = shared.weight_ring.acquire(count);
      if (params.depth < Shared<kRows>::kWeightStages && count >= params.depth)
        shared.weight_ring.wait(count - params.depth);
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

#pragma unroll 1
    for (int input = task.first_input; input < task.end_input; input += kHalfStep, ++count) {
      auto& tile = shared.x[shared.input_ring.stage(count)];
      cuda::Barrier& full = shared.input_ring.acquire(count);
      full.arrive_expecting(min(params.rows, kRows) * tile.kRowBytes);
      cuda::load_tile_at(tile, task.item.x, task.first_row, input, full);
    }
  });
}

// From a warpgroup's sums to the result. It leaves the tensor cores idle, so what is the same for
// the whole tile is read once, and early.
template <class T, int kRows>
class Epilogue {
 public:
  // Starts the loads of the thread's share of the scales and terms.
  __device__ __forceinline__ Epilogue(const Params& params, const Task& task,
                                      Staging<kRows>& staging, int warp)
      : params_(params), task_(task), staging_(staging), warp_(warp) {
    const Item& item = task.item;
    if (item.terms == nullptr) return;
    const int m = first_output() + own() % kOwnOutputs;
    scale_ = load_scale(own() < kOwnOutputs ? item.rx : item.mx, m, m < item.outputs);
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      const int row = task.first_row + own() + i * cuda::kWarpgroupThreads;
      if (row >= params.rows) continue;
      const Terms* segment = item.terms + row;
      terms_[i] = *segment;
#pragma unroll 3
      for (int input = kTermsInputs; input < item.inputs && task.slice == 0;
           input += kTermsInputs) {
        const Terms more = *(segment += params.rows);
        terms_[i].scaled_sum += more.scaled_sum, terms_[i].sum += more.sum,
            terms_[i].offset += more.offset;
      }
    }
  }

  __device__ __forceinline__ void store(const cuda::Fragment<kRows>& sums) {
    const TiledFinish& finish = params_.finish;
    const bool has_blanks =
        finish.batch.lengths.data != nullptr || finish.batch.slots.data != nullptr;
    share(has_blanks);
    if (has_blanks || finish.base.data != nullptr) return store_rows<true>(sums, has_blanks);
    store_rows<false>(sums, false);
  }

 private:
  static constexpr int kOwnRows = ceil_div(kRows, cuda::kWarpgroupThreads);

  static __device__ __forceinline__ int own() {
    return static_cast<int>(threadIdx.x % cuda::kWarpgroupThreads);
  }
  [[nodiscard]] __device__ __forceinline__ int first_output() const {
    return task_.first_output + warp_ / 4 * kOwnOutputs;
  }
  __device__ __forceinline__ void sync_warpgroup() const {
    cuda::NamedBarrier{1 + warp_ / 4, cuda::kWarpgroupThreads}.sync();
  }
  template <class U>
  __device__ __forceinline__ void load(cuda::Chunk<U>& chunk, const StridedMatrix& rows, int row,
                                       int m) const {
    chunk.load(static_cast<const U*>(rows.data) + (task_.first_row + row) * rows.row_stride + m);
  }

  // A thread takes eight outputs of two rows from each kStagedRows.
  template <bool kFinishes>
  __device__ __forceinline__ void store_rows(const cuda::Fragment<kRows>& sums, bool has_blanks) {
    const Item& item = task_.item;
    const TiledFinish& finish = params_.finish;
    const bool bytes = item.terms != nullptr, rounds = kFinishes || item.rounds;
    const Activation activation = item.activation;
    const int column = own() % 8 * 8, m = first_output() + column;
    const int begin = task_.skipped, end = min(params_.rows, kRows),
              own_end = m < item.outputs ? end : 0;
    const int64_t pitch = item.pitch;
    char* const result = item.result +
                         (int64_t{task_.slice} * params_.rows + task_.first_row) * pitch +
                         m * (rounds ? sizeof(T) : sizeof(float));
    float* places[2];
#pragma unroll
    for (int half = 0; half < 2; ++half)
      places[half] =
          &staging_
               .sums[cuda::lane_column()][output_of(bytes && !item.input_major, warp_ % 4, half)];
#pragma unroll 1
    for (int first = begin / kStagedRows * kStagedRows; first < end; first += kStagedRows) {
      const int rows[2] = {first + own() / 8, first + own() / 8 + kStagedRows / 2};
      const auto exists = [&](int i) { return rows[i] >= begin && rows[i] < own_end; };
      cuda::Chunk<T> bases[2] = {};
      cuda::Chunk<float> gates[2] = {}, values[2];
      float blanks[2] = {kLive, kLive};
#pragma unroll
      for (int i = 0; kFinishes && i < 2; ++i) {
        if (finish.base.data != nullptr && exists(i)) load(bases[i], finish.base, rows[i], m);
        if (finish.gate.data != nullptr && exists(i)) load(gates[i], finish.gate, rows[i], m);
      }
      stage<0, kRows>(first, places, sums);
      sync_warpgroup();
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        values[i].load(&staging_.sums[rows[i] - first][column]);
        if (has_blanks) blanks[i] = staging_.blanks[rows[i]];
      }
      if (bytes) apply_scales(values, rows, column);
      sync_warpgroup();
      if (rounds) {
        if constexpr (!kFinishes) activate(activation, values);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const auto chunk = kFinishes
                                 ? finished(values[i], bases[i], gates[i], blanks[i])
                                 : cuda::Chunk<T>::of([&](int j) { return values[i].get(j); });
          if (exists(i)) chunk.store(reinterpret_cast<T*>(result + rows[i] * pitch));
        }
      } else {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          if (exists(i)) values[i].store(reinterpret_cast<float*>(result + rows[i] * pitch));
        }
      }
    }
  }

  __device__ __forceinline__ void share(bool has_blanks) {
    const bool bytes = task_.item.terms != nullptr;
    if (bytes)
      (own() < kOwnOutputs ? staging_.rx : staging_.mx)[own() % kOwnOutputs] =
          scale_.get(task_.item.rx.dtype);
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      const int own_row = own() + i * cuda::kWarpgroupThreads, row = task_.first_row + own_row;
      if (own_row >= min(params_.rows, kRows)) continue;
      // The first slice has the terms of the whole sum.
      if (bytes)
        staging_.terms[own_row] = task_.slice == 0 ? terms_[i] : Terms{terms_[i].unit, 0, 0, 0};
      if (!has_blanks) continue;
      const Batch& batch = params_.finish.batch;
      const Member member = batch.member(row / batch.tokens);
      staging_.blanks[own_row] = row % batch.tokens < member.length ? kLive : blank_value(member);
    }
  }

  // Registers have no addresses, so this searches the tile's rows for those from `first`.
  template <int kBegin, int kEnd>
  static __device__ __forceinline__ void stage(int first, float* const (&places)[2],
                                               const cuda::Fragment<kRows>& sums) {
    if constexpr (kEnd - kBegin > kStagedRows) {
      constexpr int kMiddle = (kBegin + kEnd) / 2;
      first < kMiddle ? stage<kBegin, kMiddle>(first, places, sums)
                      : stage<kMiddle, kEnd>(first, places, sums);
    } else {
#pragma unroll
      for (int i = 0; i < kStagedRows / 2; ++i) {
        const float* place = places[cuda::half_of(i)] + cuda::column_of(i) * (kOwnOutputs + 4);
        cuda::store_shared(cuda::shared_address(place), __float_as_uint(sums.x[kBegin / 2 + i]));
      }
    }
  }

  __device__ __forceinline__ void apply_scales(cuda::Chunk<float> (&values)[2],
                                               const int (&rows)[2], int column) const {
    cuda::Chunk<float> rx, mx;
    rx.load(&staging_.rx[column]);
    mx.load(&staging_.mx[column]);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const Terms terms = staging_.terms[rows[i]];
      values[i] = cuda::Chunk<float>::of(
          [&](int j) { return apply_terms(terms, values[i].get(j), rx.get(j), mx.get(j)); });
    }
  }

  // As result(), but with one branch for all eight.
  [[nodiscard]] __device__ __forceinline__ cuda::Chunk<T> finished(cuda::Chunk<float> value,
                                                                   const cuda::Chunk<T>& base,
                                                                   const cuda::Chunk<float>& gate,
                                                                   float blank) const {
    const TiledFinish& finish = params_.finish;
    const auto change = [&](const auto& to) { value = cuda::Chunk<float>::of(to); };
    if (finish.gate.data != nullptr)
      change([&](int i) { return value.get(i) * sigmoid(gate.get(i)); });
    change([&](int i) { return finish.scale * (base.get(i) + value.get(i)); });
    return blank == kLive ? cuda::Chunk<T>::of([&](int i) { return value.get(i); })
                          : cuda::Chunk<T>::of([&](int) { return blank; });
  }

  const Params& params_;
  const Task& task_;
  Staging<kRows>& staging_;
  int warp_;
  Terms terms_[kOwnRows] = {};
  cuda::AnyElement scale_;  // of rx in a warpgroup's first half, and mx in its second
};

template <class T, int kRows>
class Consumer {
 public:
  __device__ __forceinline__ Consumer(Shared<kRows>& shared, int warp)
      : shared_(shared), warp_(warp) {}

  // Each half of a step is converted while the tensor cores run the half before it:
  //
  //   registers      | convert 0 | convert 1 | wait for 0 | convert 2 | wait for 1 | ...
  //   tensor cores               | half 0                 | half 1                 | ...
  __device__ __forceinline__ void multiply(const Task& task, cuda::Fragment<kRows>& sums) {
    auto& weight_ring = shared_.weight_ring;
    auto& input_ring = shared_.input_ring;
    const bool bytes = task.item.terms != nullptr, input_major = task.item.input_major;
    cuda::PackedFragment<T, kHalfStep> halves[2];
    int input = task.first_input;
    // Tells whether another follows.
    const auto add_half = [&](int half) {
      if (!bytes || half == 0) weight_ring.wait(weights_);
      if (bytes) {
        input_major ? convert<true, true>(half, halves[half])
                    : convert<true, false>(half, halves[half]);
      } else {
        input_major ? convert<false, true>(0, halves[half])
                    : convert<false, false>(0, halves[half]);
      }
      input_ring.wait(inputs_);
      const auto& x = reinterpret_cast<const cuda::Tile<T, kRows, kHalfStep>&>(
          shared_.x[input_ring.stage(inputs_)]);
      cuda::start_accumulate(sums, halves[half], cuda::along_rows(x));
      const bool follows = input + kHalfStep < task.end_input;
      if (!bytes || half == 1 || !follows) weight_ring.release(weights_++);
      cuda::finish_products<1>();
      if (input > task.first_input) input_ring.release(inputs_ - 1);
      ++inputs_, input += kHalfStep;
      return follows;
    };
#pragma unroll 1
    while (add_half(0) && add_half(1)) {
    }
    cuda::finish_products<0>(sums);
    input_ring.release(inputs_ - 1);
  }

 private:
  template <bool kBytes, bool kInputMajor>
  __device__ __forceinline__ void convert(int half,
                                          cuda::PackedFragment<T, kHalfStep>& weights) const {
    const auto& tile = reinterpret_cast<const WeightTile<kBytes, kInputMajor>&>(
        shared_.weights[shared_.weight_ring.stage(weights_)]);
#pragma unroll
    for (int k = 0; k < kHalfStep; k += 32)
      load_weights<T, kBytes, kInputMajor>(tile, warp_, half * kHalfStep + k,
                                           &weights.block[k / 16]);
  }

  Shared<kRows>& shared_;
  int warp_;
  uint32_t weights_ = 0, inputs_ = 0;  // the buffers taken from each ring
};

// For few rows, the limit leaves registers to the small kernels that this one overlaps.
template <class T, int kRows>
__global__ void __maxnreg__(kRows == 64 ? 104 : 168)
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
    Consumer<T, kRows> consumer(shared, warp);
    for_each_task<kRows>(params, [&](const Task& task) {
      cuda::wait_for_previous_kernel();
      Epilogue<T, kRows> epilogue(params, task, shared.staging[warp / 4], warp);
      cuda::Fragment<kRows> sums{};
      consumer.multiply(task, sums);
      epilogue.store(sums);
    });
  }
}

struct Shape {
  int32_t tile_rows, slice_steps;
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
    if (tune("TUNE_ROWS", tile_rows) != tile_rows) continue;
    for (int slices = 1; slices <= kMostTiledSlices; ++slices) {
      const Shape shape{tile_rows, ceil_div(steps, slices)};
      const int64_t cycles = estimate(products, rows, shape, multiprocessors);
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
  const int32_t slices = ceil_div(count_steps(weight), shape.slice_steps);
  const int64_t tiles =
      int64_t{ceil_div(weight.outputs, kStrip)} * ceil_div(rows, shape.tile_rows) * slices;
  const bool rounds = product.y.data != nullptr && slices == 1;
  return {make_map(bytes ? product.scaling.scaled : product.x, rows,
                   bytes ? round_up(weight.inputs, kScaledAlignment) : weight.inputs,
                   std::min(rows, shape.tile_rows)),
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

int32_t launch_tiles(std::span<const TiledProduct> products, int32_t rows,
                     const TiledFinish* finish, bool first, const Launch& launch) {
  const Shape shape = choose_shape(products, rows, launch.multiprocessors);
  Params params{rows,
                ceil_div(rows, shape.tile_rows),
                shape.slice_steps * kStep,
                tune("TUNE_DEPTH", 8),
                0,
                {},
                {}};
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
    if (shape.tile_rows == 64) return launch_instance<T, 64>(params, launch);
    if (shape.tile_rows == 128) return launch_instance<T, 128>(params, launch);
    launch_instance<T, 256>(params, launch);
  });
  return params.slice;
}

}  // namespace fastattn::rwkv

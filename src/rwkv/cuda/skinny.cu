// x . W for a few rows of x, which is as fast as the weights can be read.
//
// A block takes a strip of 128 outputs and a slice of the inputs, and writes that slice's part of
// the result. Weights are the tensor cores' left operand, 16 outputs to a warp, and x is the right.
// Bytes stay as they are until they are in registers: the scales apply to x and to the sums.
#include <algorithm>

#include "cuda/mma.cuh"
#include "kernels/general_product.cuh"
#include "kernels/row_access.cuh"
#include "rwkv/cuda/members.cuh"

namespace fastattn::rwkv {
namespace {

using cuda::Block;
using cuda::lane_index;
using cuda::lane_row;
using fastattn::element;

constexpr int kThreads = 256, kStrip = 128, kStages = 4;
constexpr int kRowBlocks = kMostSkinnyRows / 8;
constexpr int kTargetBlocks = 2 * 132;  // fixed, so that the sums' order is the same on every card
constexpr int kInputBytes = 32 * 1024;  // of shared memory, for x and the inputs' scales

struct Params {
  SkinnyProduct products[3];
  int32_t rows, slice;
};

// What a row of x adds to every output of a uint8 product, and the scale of its stored form.
struct RowTerms {
  float unit, scaled_sum, sum, offset;
};

struct Shared {
  cuda::Tile<128, 64> stages[kStages];  // 16-bit weights with contiguous outputs are 64 x 128
  RowTerms terms[kMostSkinnyRows];
};

// After Shared: x [rows][pitch], then for uint8 weights the slice's (ry, my).
__host__ __device__ int pitch_of(int slice) { return slice + 16; }

struct Task {
  const SkinnyProduct& product;
  int first_output, part, first_input, inputs;
};

__host__ __device__ int count_blocks(const Weight& weight, int slice) {
  return ceil_div(weight.outputs, kStrip) * ceil_div(weight.inputs, slice);
}

// Neighbouring blocks read neighbouring memory.
__device__ Task find_task(const Params& params) {
  int index = 0;
  auto block = static_cast<int>(blockIdx.x);
  while (block >= count_blocks(params.products[index].weight, params.slice))
    block -= count_blocks(params.products[index++].weight, params.slice);
  const Weight& weight = params.products[index].weight;
  const int strips = ceil_div(weight.outputs, kStrip),
            parts = ceil_div(weight.inputs, params.slice);
  const int strip = is_input_major(weight) ? block / parts : block % strips,
            part = is_input_major(weight) ? block % parts : block / strips;
  return {params.products[index], strip * kStrip, part, part * params.slice,
          min(weight.inputs - part * params.slice, params.slice)};
}

// Calls store(i, load(i)) for i below `count`, with a thread's loads in flight together.
template <int kBatch, class Load, class Store>
__device__ __forceinline__ void move_batched(int count, const Load& load, const Store& store) {
#pragma unroll 1
  for (auto first = static_cast<int>(threadIdx.x); first < count; first += kBatch * kThreads) {
    decltype(load(0)) values[kBatch];
#pragma unroll
    for (int k = 0; k < kBatch; ++k) values[k] = load(min(first + k * kThreads, count - 1));
#pragma unroll
    for (int k = 0; k < kBatch; ++k) {
      if (first + k * kThreads < count) store(first + k * kThreads, values[k]);
    }
  }
}

__device__ __forceinline__ void load_scales(const Task& task, float2* scales) {
  const Weight& weight = task.product.weight;
  const auto load = [&](int i) {
    return float2{element(weight.ry, task.first_input + i, 0),
                  element(weight.my, task.first_input + i, 0)};
  };
  move_batched<8>(task.inputs, load, [&](int i, float2 value) { scales[i] = value; });
  if (threadIdx.x == 0 && task.inputs % 2 != 0) scales[task.inputs] = {};
}

// The slice of x, with zeros after it.
__device__ __forceinline__ void load_inputs(const Params& params, const Task& task, uint16_t* x) {
  const StridedMatrix source = task.product.x.from(0, task.first_input);
  const auto* first = static_cast<const uint16_t*>(source.data) + source.offset;
  const int padded = round_up(task.inputs, kSmallestSlice), pitch = pitch_of(params.slice);
  const bool chunked = source.column_stride == 1 &&
                       (reinterpret_cast<uintptr_t>(first) % 16 | source.row_stride % 8) == 0;
  const int chunks = chunked ? task.inputs / 8 : 0, rest = padded - 8 * chunks;
  move_batched<6>(
      params.rows * chunks,
      [&](int i) {
        return reinterpret_cast<const uint4*>(first + i / chunks * source.row_stride)[i % chunks];
      },
      [&](int i, uint4 chunk) {
        reinterpret_cast<uint4*>(x + i / chunks * pitch)[i % chunks] = chunk;
      });
  for (auto i = static_cast<int>(threadIdx.x); i < params.rows * rest; i += kThreads) {
    const int row = i / rest, column = 8 * chunks + i % rest;
    x[row * pitch + column] =
        column < task.inputs ? first[row * source.row_stride + column * source.column_stride] : 0;
  }
}

// Replaces x by x * ry in fp16, scaled so that it neither underflows nor overflows.
template <class T>
__device__ __forceinline__ void scale_inputs(const Params& params, const Task& task, uint16_t* x,
                                             const float2* scales, RowTerms* terms) {
  const Team team(kThreads >> (32 - __clz(params.rows - 1)));
  const int pairs = team.index() < params.rows ? ceil_div(task.inputs, 2) : 0;
  auto* row = reinterpret_cast<uint32_t*>(x + team.index() * pitch_of(params.slice));
  float peak = 1e-30F;
  RowTerms own{};
  const auto* scale_pairs = reinterpret_cast<const float4*>(scales);
#pragma unroll 4
  for (int i = team.rank(); i < pairs; i += team.size()) {
    const float4 both = scale_pairs[i];
    const float2 value = cuda::unpack_pair<T>(row[i]), first{both.x, both.y},
                 second{both.z, both.w};
    peak = fmaxf(peak, fmaxf(fabsf(value.x * first.x), fabsf(value.y * second.x)));
    own.scaled_sum += value.x * first.x + value.y * second.x;
    own.sum += value.x + value.y;
    own.offset += value.x * first.y + value.y * second.y;
  }
  own = {team.max(peak) / 1024, team.sum(own.scaled_sum), team.sum(own.sum), team.sum(own.offset)};
  const float inverse = 1 / own.unit;
#pragma unroll 4
  for (int i = team.rank(); i < pairs; i += team.size()) {
    const float4 both = scale_pairs[i];
    const float2 value = cuda::unpack_pair<T>(row[i]);
    row[i] = cuda::pack_pair<cuda::Half>(value.x * both.x * inverse, value.y * both.z * inverse);
  }
  if (team.rank() == 0 && pairs > 0) terms[team.index()] = own;
}

// Q - 128 for two of a word's bytes. The fp16 pattern 0x6400 | Q is 1024 + Q.
__device__ __forceinline__ uint32_t centred_pair(uint32_t word, int first, int second) {
  constexpr uint32_t kMinus1152 = 0xE480E480;
  return cuda::pair_sum<cuda::Half>(__byte_perm(word, 0x64646464, 0x4040 | second << 8 | first),
                                    kMinus1152);
}

template <class T, bool kBytes, bool kInputMajor>
struct Strip {
  using Operand = std::conditional_t<kBytes, cuda::Half, T>;
  using Tile = std::conditional_t<kBytes || kInputMajor, cuda::Tile<128, 64>, cuda::Tile<64, 128>>;
  static constexpr int kStepInputs = kBytes ? 128 : 64, kPerElement = kBytes ? 2 : 1;

  static __device__ __forceinline__ void load(Tile& tile, const Task& task, int step) {
    const StridedMatrix& matrix = task.product.weight.matrix;
    const int inputs = task.inputs - step * kStepInputs,
              outputs = task.product.weight.outputs - task.first_output;
    const int64_t first =
        matrix.from(task.first_input + step * kStepInputs, task.first_output).offset;
    if (inputs > 0) {
      cuda::load_tile_async<kThreads>(
          tile,
          cuda::GlobalTile<const uint16_t>{
              static_cast<const uint16_t*>(matrix.data) + first / kPerElement,
              (kInputMajor ? matrix.column_stride : matrix.row_stride) / kPerElement,
              kInputMajor ? outputs : inputs, (kInputMajor ? inputs : outputs) / kPerElement});
    }
    cuda::commit_copies();
  }

  // The weights of 32 inputs from `at`, as two operands.
  static __device__ __forceinline__ void weights(const Tile& tile, int warp, int at,
                                                 Block (&a)[2]) {
    if constexpr (!kBytes) {
      constexpr cuda::Sum kSum = kInputMajor ? cuda::Sum::kAlongRows : cuda::Sum::kDownRows;
      a[0] = cuda::load_left<kSum>(tile, 16 * warp, at);
      a[1] = cuda::load_left<kSum>(tile, 16 * warp, at + 16);
    } else {
      // A word holds four inputs of one output, or two inputs of two.
      const Block raw = kInputMajor
                            ? cuda::load_left<cuda::Sum::kAlongRows>(tile, 16 * warp, at / 2)
                            : cuda::load_matrices<true>(
                                  tile.address(at, 0, Tile::offset(lane_index(), 8 * warp)));
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        const uint32_t low = raw.x[2 * k], high = raw.x[2 * k + 1];
        a[k] = kInputMajor ? Block{{centred_pair(low, 0, 1), centred_pair(high, 0, 1),
                                    centred_pair(low, 2, 3), centred_pair(high, 2, 3)}}
                           : Block{{centred_pair(low, 0, 2), centred_pair(low, 1, 3),
                                    centred_pair(high, 0, 2), centred_pair(high, 1, 3)}};
      }
    }
  }

  // The 16 inputs from `x` in the order that weights() has them.
  static __device__ __forceinline__ uint2 inputs(const uint16_t* x) {
    if constexpr (kBytes && kInputMajor) return reinterpret_cast<const uint2*>(x)[lane_index() % 4];
    const auto* pairs = reinterpret_cast<const uint32_t*>(x) + lane_index() % 4;
    return {pairs[0], pairs[4]};
  }

  static __device__ __forceinline__ void run(const Params& params, const Task& task) {
    Shared& shared = cuda::dynamic_shared<Shared>();
    auto* tiles = reinterpret_cast<Tile*>(shared.stages);
    auto* x = reinterpret_cast<uint16_t*>(&shared + 1);
    const Weight& weight = task.product.weight;
    const int warp = cuda::warp_index(), pitch = pitch_of(params.slice);
    auto* scales = reinterpret_cast<float2*>(x + params.rows * pitch);

#pragma unroll
    for (int step = 0; step < kStages; ++step) load(tiles[step], task, step);
    int outputs[2];
    float2 output_scales[2] = {};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      outputs[half] = task.first_output + 16 * warp +
                      (kBytes && !kInputMajor ? 2 * lane_row() + half : lane_row() + 8 * half);
      const int m = min(outputs[half], weight.outputs - 1);
      if (kBytes) output_scales[half] = {element(weight.rx, m, 0), element(weight.mx, m, 0)};
    }
    if constexpr (kBytes) {
      load_scales(task, scales);
    }
    cuda::wait_for_previous_kernel();
    load_inputs(params, task, x);
    if constexpr (kBytes) {
      __syncthreads();
      scale_inputs<T>(params, task, x, scales, shared.terms);
    }

    float sums[kRowBlocks][4] = {};
#pragma unroll 1
    for (int step = 0; step * kStepInputs < task.inputs; ++step) {
      cuda::finish_copy_groups<kStages - 1>();
#pragma unroll
      for (int at = 0; at < kStepInputs; at += 32) {
        Block a[2];
        weights(tiles[step % kStages], warp, at, a);
#pragma unroll
        for (int block = 0; block < kRowBlocks; ++block) {
          if (8 * block >= params.rows) break;
          // Rows past the last repeat it, and are not stored.
          const uint16_t* row =
              x + min(8 * block + lane_row(), params.rows - 1) * pitch + step * kStepInputs + at;
#pragma unroll
          for (int k = 0; k < 2; ++k) {
            const uint2 b = inputs(row + 16 * k);
            cuda::mma<Operand>(sums[block], a[k], &b.x);
          }
        }
      }
      __syncthreads();
      load(tiles[step % kStages], task, step + kStages);
    }

#pragma unroll
    for (int i = 0; i < 4 * kRowBlocks; ++i) {
      const int row = i / 4 * 8 + cuda::lane_column() + i % 2, half = cuda::half_of(i);
      if (row >= params.rows || outputs[half] >= weight.outputs) continue;
      float sum = sums[i / 4][i % 4];
      if constexpr (kBytes) {
        const RowTerms terms = shared.terms[row];
        sum = output_scales[half].x * fmaf(sum, terms.unit, 128.5F * terms.scaled_sum) +
              fmaf(output_scales[half].y, terms.sum, terms.offset);
      }
      task.product
          .parts[(int64_t{task.part} * params.rows + row) * task.product.pitch + outputs[half]] =
          sum;
    }
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads, 3)
    skinny_kernel(const __grid_constant__ Params params) {
  cuda::release_next_kernel();
  const Task task = find_task(params);
  const Weight& weight = task.product.weight;
  if (weight.quantized()) {
    return is_input_major(weight) ? Strip<T, true, true>::run(params, task)
                                  : Strip<T, true, false>::run(params, task);
  }
  return is_input_major(weight) ? Strip<T, false, true>::run(params, task)
                                : Strip<T, false, false>::run(params, task);
}

}  // namespace

bool suits_skinny(const StridedMatrix& x, const Weight& weight, int32_t rows) {
  const StridedMatrix& matrix = weight.matrix;
  if (rows > kMostSkinnyRows || x.dtype == FASTATTN_DTYPE_FLOAT32 ||
      (!weight.quantized() && matrix.dtype != x.dtype))
    return false;
  const StridedMatrix lines = is_input_major(weight) ? matrix.transposed() : matrix;
  const int64_t length = is_input_major(weight) ? weight.inputs : weight.outputs;
  const auto bytes =
      static_cast<uintptr_t>((length | lines.row_stride) * fastattn_dtype_size(matrix.dtype));
  return lines.column_stride == 1 && (reinterpret_cast<uintptr_t>(matrix.data) | bytes) % 16 == 0;
}

int32_t launch_skinny(std::span<const SkinnyProduct> products, int32_t rows, bool first,
                      const Launch& launch) {
  Params params{{}, rows, kSmallestSlice};
  std::ranges::copy(products, params.products);
  const auto blocks = [&] {
    int64_t count = 0;
    for (const SkinnyProduct& product : products)
      count += count_blocks(product.weight, params.slice);
    return count;
  };
  const bool bytes =
      std::ranges::any_of(products, [](auto& product) { return product.weight.quantized(); });
  const auto input_bytes = [&](int slice) {
    return rows * pitch_of(slice) * 2 + (bytes ? slice * 8 : 0);
  };
  const int32_t longest = std::ranges::max(products, {}, [](auto& product) {
                            return product.weight.inputs;
                          }).weight.inputs;
  while (blocks() > kTargetBlocks && params.slice < longest &&
         input_bytes(params.slice + kSmallestSlice) <= kInputBytes)
    params.slice += kSmallestSlice;
  // Slices of even length.
  params.slice = round_up(ceil_div(longest, ceil_div(longest, params.slice)), kSmallestSlice);

  static_assert(sizeof(Shared) + kInputBytes + 1024 <= cuda::kPortableSharedBytes);
  const cuda::Grid grid{blocks(), kThreads,
                        static_cast<int>(sizeof(Shared)) + input_bytes(params.slice),
                        launch.overlaps && !first};
  cuda::with_16_bit_type(products[0].x.dtype, [&]<class T>(T) {
    cuda::launch_kernel<skinny_kernel<T>>(grid, launch.stream, params);
  });
  return params.slice;
}

}  // namespace fastattn::rwkv

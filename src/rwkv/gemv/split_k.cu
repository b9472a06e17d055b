// Split-K x . W for up to 32 rows of x, which is as fast as the weights can be read.
//
// A block takes a slice of the inputs and one or more strips of 128 outputs, and writes that
// slice's part of the result. Weights are the tensor cores' left operand, 16 outputs to a warp.
// Bytes stay as they are until they are in registers: the scales apply to x and to the sums.
#include <algorithm>
#include <bit>
#include <utility>

#include "cuda/ptx/mma.cuh"
#include "cuda/ptx/shared_memory.cuh"
#include "cuda/ptx/streaming.cuh"
#include "rwkv/gemv/weight_tile.cuh"
#include "rwkv/members.cuh"

namespace fastattn::rwkv {
namespace {

using cuda::Block;
using cuda::lane_index;

constexpr int kThreads = 256, kWarps = kThreads / 32, kStrip = 128, kStages = 4;
constexpr int kMostStrips = 4, kLongestSlice = 2048;
constexpr int kRowBlocks = kMostSplitKRows / 8;

using Stage = cuda::Tile<uint16_t, 128, 64>;  // 16-bit weights with contiguous outputs are 64 x 128

// Byte offsets in shared memory, which starts with the stages.
struct Layout {
  static constexpr int kX = kStages * sizeof(Stage);  // [rows][x_pitch]
  int32_t x_pitch;
  int32_t ry, my, rx, mx;  // the block's parts of them, in their own types
  int32_t terms;           // [slice / kSmallestSlice][rows]
  int32_t end;
};

struct Params {
  int32_t rows, slice, strips;  // the last two for each block
  uint32_t blocks[kMostProducts], parts[kMostProducts];
  bool first;  // nothing before this kernel is still running
  Layout layout;
  SplitKProduct products[kMostProducts];
};

template <class T>
__device__ __forceinline__ T* shared_at(int offset) {
  return reinterpret_cast<T*>(&cuda::dynamic_shared<char>() + offset);
}

struct Task {
  const SplitKProduct& product;
  int first_output, part, first_input, inputs;
};

int count_blocks(const Weight& weight, const Params& params) {
  return ceil_div(weight.outputs, kStrip * params.strips) * ceil_div(weight.inputs, params.slice);
}

__device__ Task find_task(const Params& params) {
  int index = 0;
  uint32_t block = blockIdx.x;
  for (; block >= params.blocks[index]; ++index) block -= params.blocks[index];
  const auto part = static_cast<int>(block % params.parts[index]),
             group = static_cast<int>(block / params.parts[index]);
  return {params.products[index], group * params.strips * kStrip, part, part * params.slice,
          min(params.products[index].weight.inputs - part * params.slice, params.slice)};
}

// A warp starts to copy `count` elements of a vector to shared memory, and zeros up to a multiple
// of kSmallestSlice.
__device__ __forceinline__ void load_line(int offset, const StridedMatrix& vector, int count) {
  const int wide = vector.dtype == FASTATTN_DTYPE_FLOAT32 ? 1 : 0;
  const int halves = count << wide, padded = round_up(count, kSmallestSlice) << wide;
  const uint16_t* from = static_cast<const uint16_t*>(vector.data) + (vector.offset << wide);
  auto* to = shared_at<uint16_t>(offset);
  if (vector.row_stride == 1 && reinterpret_cast<uintptr_t>(from) % 16 == 0) {
#pragma unroll 1
    for (int i = 8 * lane_index(); i < padded; i += 8 * 32)
      cuda::copy_elements_async(cuda::shared_address(to + i), from + i, min(max(halves - i, 0), 8),
                                [] { return true; });
    return;
  }
#pragma unroll 1
  for (int i = lane_index(); i < padded; i += 32)
    to[i] = i < halves ? from[((i >> wide) * vector.row_stride << wide) + (i & wide)] : 0;
}

// By the last four warps.
__device__ __forceinline__ void load_scales(const Params& params, const Task& task, int end) {
  const Weight& weight = task.product.weight;
  const int which = kWarps - 1 - cuda::warp_index();
  if (which >= 4) return;
  const StridedMatrix& scales =
      which < 2 ? (which == 0 ? weight.ry : weight.my) : (which == 2 ? weight.rx : weight.mx);
  const Layout& layout = params.layout;
  load_line(which < 2 ? (which == 0 ? layout.ry : layout.my) : (which == 2 ? layout.rx : layout.mx),
            scales.from(which < 2 ? task.first_input : task.first_output, 0),
            which < 2 ? task.inputs : end - task.first_output);
}

// The scales at 2 * index and after it.
template <class T>
__device__ __forceinline__ float2 scale_pair(int offset, const StridedMatrix& scales, int index) {
  return scales.dtype == FASTATTN_DTYPE_FLOAT32
             ? shared_at<float2>(offset)[index]
             : cuda::unpack_pair<T>(shared_at<uint32_t>(offset)[index]);
}

__device__ __forceinline__ void load_inputs(const Params& params, const Task& task) {
#pragma unroll 1
  for (int row = cuda::warp_index(); row < params.rows; row += kWarps) {
    load_line(Layout::kX + row * params.layout.x_pitch,
              task.product.x.from(row, task.first_input).transposed(), task.inputs);
  }
  cuda::commit_copies();
}

// Replaces x by x * ry in fp16, scaled so that it neither underflows nor overflows. With
// kInputMajor each 16 inputs get the order in which a thread holds the weights' bytes.
template <class T, bool kInputMajor>
__device__ __forceinline__ void scale_inputs(const Params& params, const Task& task) {
  static_assert(kSmallestSlice == 32 * 4);
  const Weight& weight = task.product.weight;
  const Layout& layout = params.layout;
  const int items = params.rows * ceil_div(task.inputs, kSmallestSlice);
#pragma unroll 1
  for (int item = cuda::warp_index(), row = item, pair = 2 * lane_index(); item < items;
       item += kWarps, row += kWarps) {
#pragma unroll 1
    for (; row >= params.rows; row -= params.rows) pair += kSmallestSlice / 2;
    uint32_t* x = shared_at<uint32_t>(Layout::kX + row * layout.x_pitch) + pair;
    float2 scaled[2];
    float peak = 1e-30F, sums[4] = {};  // as in Terms
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float2 value = cuda::unpack_pair<T>(x[i]),
                   ry = scale_pair<T>(layout.ry, weight.ry, pair + i),
                   my = scale_pair<T>(layout.my, weight.my, pair + i);
      scaled[i] = {value.x * ry.x, value.y * ry.y};
      peak = fmaxf(peak, fmaxf(fabsf(scaled[i].x), fabsf(scaled[i].y)));
      sums[1] += scaled[i].x + scaled[i].y;
      sums[2] += value.x + value.y;
      sums[3] += value.x * my.x + value.y * my.y;
    }
    const float unit =
        __uint_as_float(__reduce_max_sync(cuda::kAllLanes, __float_as_uint(peak))) / 1024;
    const float inverse = cuda::fast_reciprocal(unit);
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 2; ++i)
      x[kInputMajor ? 4 * i - lane_index() % 4 : i] =
          cuda::pack_pair<cuda::Half>(scaled[i].x * inverse, scaled[i].y * inverse);
    cuda::deal_sums<4, 1>(sums);
    if (lane_index() % 8 == 0)
      shared_at<float>(layout.terms)[4 * item + lane_index() / 8] =
          lane_index() == 0 ? unit : sums[0];
  }
}

// Hands on a thread's sums for two outputs of the strip from `first`, and clears them.
__device__ __forceinline__ void store_sums(const Params& params, const Task& task, int first,
                                           const int (&outputs)[2], int end,
                                           float (&sums)[kRowBlocks][4]) {
#pragma unroll 1
  for (int item = 0; item / 2 * 8 < params.rows; ++item) {
    const int row = item / 2 * 8 + cuda::lane_column() + item % 2,
              line = task.part * params.rows + row;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int m = outputs[half];
      const float sum = sums[0][2 * half];
      if (row < params.rows && first + m < end)
        task.product.parts[int64_t{line} * task.product.pitch + first + m] = sum;
// The next item's sum moves to the front.
#pragma unroll
      for (int i = 0; i < 2 * kRowBlocks; ++i)
        sums[i / 2][2 * half + i % 2] =
            i + 1 < 2 * kRowBlocks ? sums[(i + 1) / 2][2 * half + (i + 1) % 2] : 0;
    }
  }
}

template <class T, bool kBytes, bool kInputMajor>
struct Strip {
  using Operand = std::conditional_t<kBytes, cuda::Half, T>;
  using Tile = WeightTile<kBytes, kInputMajor>;
  static constexpr int kStepInputs = kBytes ? 128 : 64, kShift = kBytes ? 1 : 0;  // to 16-bit units

  // The block's steps: through the slice, for one strip after another.
  struct Cursor {
    int output, input;  // the second counts from the slice's start

    __device__ __forceinline__ bool advance(const Task& task) {
      input += kStepInputs;
      if (input < task.inputs) return false;
      *this = {output + kStrip, 0};
      return true;
    }
  };

  // Starts a group of copies, which is empty past the block's last output.
  static __device__ __forceinline__ void load(Tile& tile, const Task& task, Cursor at, int end) {
    const StridedMatrix& matrix = task.product.weight.matrix;
    const int inputs = task.inputs - at.input, outputs = end - at.output;
    const int64_t stride = (kInputMajor ? matrix.column_stride : matrix.row_stride) >> kShift;
    const int line = kInputMajor ? at.output : task.first_input + at.input,
              place = kInputMajor ? task.first_input + at.input : at.output;
    if (outputs > 0) {
      cuda::load_tile_once_async<kThreads>(
          tile,
          cuda::GlobalTile<const uint16_t>{
              static_cast<const uint16_t*>(matrix.data) + line * stride + (place >> kShift), stride,
              kInputMajor ? outputs : inputs, (kInputMajor ? inputs : outputs) >> kShift});
    }
    cuda::commit_copies();
  }

  static __device__ __forceinline__ int output_of(int warp, int half) {
    return rwkv::output_of(kBytes && !kInputMajor, warp, half);
  }

  // Small loads go before the weights where they can, or they would queue behind them.
  static __device__ __forceinline__ Cursor begin(const Params& params, const Task& task, int end) {
    if constexpr (kBytes) load_scales(params, task, end);
    if (params.first) load_inputs(params, task);
    Cursor next{task.first_output, 0};
#pragma unroll 1
    for (int stage = 0; stage < kStages; ++stage, next.advance(task))
      load(shared_at<Tile>(0)[stage], task, next, end);
    if (params.first) {
      cuda::finish_copy_groups<kStages>();
    } else {
      cuda::wait_for_previous_kernel();
      load_inputs(params, task);
      cuda::finish_copies();
    }
    if constexpr (kBytes) scale_inputs<T, kInputMajor>(params, task);
    return next;
  }

  using Weights = Block[kStepInputs / 32][2];

  // Adds one step's products for the 8 rows from `first`. Rows past the last repeat it.
  static __device__ __forceinline__ void add_step(const Params& params, const Weights& a, int first,
                                                  int input, const float (&rx)[2],
                                                  const float (&mx)[2], float (&sums)[4]) {
    const int last = params.rows - 1;
    const uint32_t x =
        cuda::shared_address(shared_at<uint16_t>(Layout::kX + min(first + lane_index() % 8, last) *
                                                                  params.layout.x_pitch) +
                             input + lane_index() / 8 * 8);
    float raw[2][4] = {};  // two chains, for their latency
#pragma unroll
    for (int k = 0; k < kStepInputs / 32; ++k) {
      const Block b = cuda::load_matrices<false>(x + 64 * k);
      cuda::mma<Operand>(kBytes ? raw[0] : sums, a[k][0], &b.x[0]);
      cuda::mma<Operand>(kBytes ? raw[1] : sums, a[k][1], &b.x[2]);
    }
    if constexpr (kBytes) {
      const Terms* step =
          shared_at<Terms>(params.layout.terms) + input / kSmallestSlice * params.rows;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Terms terms = step[min(first + cuda::lane_column() + i % 2, last)];
        sums[i] += apply_terms(terms, raw[0][i] + raw[1][i], rx[i / 2], mx[i / 2]);
      }
    }
  }

  static __device__ __forceinline__ void run(const Params& params, const Task& task) {
    const Weight& weight = task.product.weight;
    const int warp = cuda::warp_index(),
              end = min(task.first_output + params.strips * kStrip, weight.outputs);
    Cursor next = begin(params, task, end), at{task.first_output, 0};

    float sums[kRowBlocks][4] = {}, rx[2] = {}, mx[2] = {};
#pragma unroll 1
    for (uint32_t step = 0; at.output < end; ++step) {
      Tile& tile = shared_at<Tile>(0)[step % kStages];
      cuda::finish_copy_groups<kStages - 1>();
      Weights a;
#pragma unroll
      for (int k = 0; k < kStepInputs; k += 32)
        load_weights<Operand, kBytes, kInputMajor>(tile, warp, k, a[k / 32]);
      __syncthreads();
      load(tile, task, next, end);
      next.advance(task);
      if (kBytes && at.input == 0) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const int m = at.output - task.first_output + output_of(warp, half);
          const float2 r = scale_pair<T>(params.layout.rx, weight.rx, m / 2),
                       s = scale_pair<T>(params.layout.mx, weight.mx, m / 2);
          rx[half] = m % 2 == 0 ? r.x : r.y;
          mx[half] = m % 2 == 0 ? s.x : s.y;
        }
      }
#pragma unroll
      for (int block = 0; block < kRowBlocks; ++block) {
        if (8 * block < params.rows) add_step(params, a, 8 * block, at.input, rx, mx, sums[block]);
      }
      const int first = at.output;
      if (at.advance(task))
        store_sums(params, task, first, {output_of(warp, 0), output_of(warp, 1)}, end, sums);
    }
  }
};

template <class T>
__global__ void __launch_bounds__(kThreads, 3)
    split_k_kernel(const __grid_constant__ Params params) {
  cuda::release_next_kernel();

  const Task task = find_task(params);
  const Weight& weight = task.product.weight;
  if (weight.quantized()) {
    is_input_major(weight) ? Strip<T, true, true>::run(params, task)
                           : Strip<T, true, false>::run(params, task);
  } else {
    is_input_major(weight) ? Strip<T, false, true>::run(params, task)
                           : Strip<T, false, false>::run(params, task);
  }
}

// `scale_bytes` is the size of the widest scale, or 0 without uint8 weights.
Layout make_layout(int32_t rows, int32_t slice, int32_t strips, int32_t scale_bytes) {
  const int32_t pitch = 2 * (slice + 8);
  int32_t used = Layout::kX + rows * pitch;
  const auto take = [&](int32_t bytes) { return std::exchange(used, used + bytes); };
  return {pitch,
          take(slice * scale_bytes),
          take(slice * scale_bytes),
          take(strips * kStrip * scale_bytes),
          take(strips * kStrip * scale_bytes),
          take(scale_bytes > 0 ? rows * slice / kSmallestSlice * int32_t{sizeof(Terms)} : 0),
          used};
}

}  // namespace

bool suits_split_k(const StridedMatrix& x, const Weight& weight, int32_t rows) {
  const StridedMatrix& matrix = weight.matrix;
  if (rows > kMostSplitKRows || x.dtype == FASTATTN_DTYPE_FLOAT32 ||
      (!weight.quantized() && matrix.dtype != x.dtype))
    return false;
  const StridedMatrix lines = is_input_major(weight) ? matrix.transposed() : matrix;
  const int64_t length = is_input_major(weight) ? weight.inputs : weight.outputs;
  const auto bytes =
      static_cast<uintptr_t>((length | lines.row_stride) * fastattn_dtype_size(matrix.dtype));
  return lines.column_stride == 1 && (reinterpret_cast<uintptr_t>(matrix.data) | bytes) % 16 == 0;
}

int32_t launch_split_k(std::span<const SplitKProduct> products, int32_t rows, bool first,
                       const Launch& launch) {
  Params params{rows, kSmallestSlice, 1, {}, {}, first, {}, {}};
  std::ranges::copy(products, params.products);
  int32_t longest = 0, scale_bytes = 0;
  for (const SplitKProduct& product : products) {
    const Weight& weight = product.weight;
    longest = std::max(longest, weight.inputs);
    if (!weight.quantized()) continue;
    for (const StridedMatrix& scales : {weight.ry, weight.my, weight.rx, weight.mx})
      scale_bytes = std::max(scale_bytes, static_cast<int32_t>(fastattn_dtype_size(scales.dtype)));
  }
  const auto blocks = [&] {
    int64_t count = 0;
    for (const SplitKProduct& product : products) count += count_blocks(product.weight, params);
    return count;
  };
  // With no earlier kernel to hide it, the scaling of x delays the start. Then it pays to have
  // fewer blocks, short slices, and a power of two of those, which divides the usual sizes.
  const int target_blocks = 2 * launch.multiprocessors;
  const bool exposed = scale_bytes > 0 && first;
  while (blocks() > (exposed ? target_blocks / 2 : target_blocks) &&
         params.slice < std::min(longest, exposed ? kLongestSlice / 2 : kLongestSlice) &&
         make_layout(rows, params.slice + kSmallestSlice, kMostStrips, scale_bytes).end <=
             kPortableSharedBytes)
    params.slice += kSmallestSlice;
  // Slices of even length.
  const auto parts = static_cast<uint32_t>(ceil_div(longest, params.slice));
  params.slice =
      round_up(ceil_div<int32_t>(longest, exposed ? std::bit_ceil(parts) : parts), kSmallestSlice);
  // Scaling x is worth sharing between strips.
  if (scale_bytes > 0)
    params.strips = static_cast<int32_t>(
        std::min<int64_t>(ceil_div<int64_t>(blocks(), target_blocks), kMostStrips));
  params.layout = make_layout(rows, params.slice, params.strips, scale_bytes);
  for (size_t i = 0; i < products.size(); ++i) {
    params.blocks[i] = count_blocks(products[i].weight, params);
    params.parts[i] = ceil_div(products[i].weight.inputs, params.slice);
  }

  const cuda::Grid grid{blocks(), kThreads, params.layout.end, launch.overlaps && !first};
  cuda::with_16_bit_type(products[0].x.dtype, [&]<class T>(T) {
    cuda::launch_kernel<split_k_kernel<T>>(grid, launch.stream, params);
  });
  return params.slice;
}

}  // namespace fastattn::rwkv

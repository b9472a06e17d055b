// x . W for up to 16 rows of x and uint8 weights, in a single kernel: a block sums all the inputs
// for a strip of outputs, and its warps interleave along them. Weights go from global memory to the
// tensor cores through registers alone. In TensorFloat-32, x * ry needs no scaling to stay in
// range.
#include <array>

#include "cuda/ptx/chunk.cuh"
#include "cuda/ptx/mma.cuh"
#include "cuda/ptx/streaming.cuh"
#include "rwkv/members.cuh"

namespace fastattn::rwkv {
namespace {

using cuda::lane_column;
using cuda::lane_index;
using cuda::lane_row;

constexpr int kThreads = 256, kWarps = kThreads / 32;
constexpr int kRows = 16, kStrip = 128, kTiles = kStrip / 8;
constexpr int kStep = 256;  // inputs

struct Terms {
  float scaled, plain, shifted;  // the sums of x * ry, of x and of x * my
};

struct Shared {
  float4 sums[kWarps][kTiles][32];
  Terms terms[kWarps][kRows];
  float rx[kStrip], mx[kStrip];
};

// A thread's part of a step: its inputs, for one output from each of its warp's tiles of eight.
// Every load is of 16 weights, which gives the two layouts parts of different shapes.
template <bool kInputMajor>
struct Weights {
  static constexpr int kInputs = kInputMajor ? 16 : 8, kOwnTiles = 128 / kInputs;
  static constexpr int kParts = kStep / (4 * kInputs);  // warps that share a tile
  static_assert(kParts * kTiles == kWarps * kOwnTiles);
  uint4 pieces[8];

  // Within the strip.
  static __device__ __forceinline__ int output_of(int tile, int column) {
    return kInputMajor ? 8 * tile + column : kTiles * column + tile;
  }

  __device__ __forceinline__ void load(const Weight& weight, int output, int input) {
    const StridedMatrix& matrix = weight.matrix;
    const int outputs = input < weight.inputs ? weight.outputs - output : 0;
    const int64_t pitch = kInputMajor ? 8 * matrix.column_stride : matrix.row_stride;
    const uint8_t* from =
        static_cast<const uint8_t*>(matrix.data) +
        (kInputMajor ? output * matrix.column_stride + input : input * pitch + output);
#pragma unroll
    for (int i = 0; i < 8; ++i, from += pitch)
      pieces[i] = (kInputMajor ? 8 * i : 0) < outputs ? cuda::load_once(from) : uint4{};
  }

  [[nodiscard]] __device__ __forceinline__ float centred(int tile, int i) const {
    return centred_weight(pieces[kInputMajor ? tile : i], kInputMajor ? i : tile);
  }
};

// Eight of those inputs for the thread's two rows, and the scales of the one at lane_row().
template <class T>
struct Inputs {
  cuda::Chunk<T> x[2];
  cuda::AnyElement ry, my;

  __device__ __forceinline__ void load(const FinishedProduct& p, int input) {
    const bool exists = input < p.weight.inputs;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = lane_row() + 8 * half;
      x[half] = {};
      if (exists && row < p.finish.batch.rows())
        x[half].load(static_cast<const T*>(p.x.data) + row * p.x.row_stride + input);
    }
    ry = load_scale(p.weight.ry, input + lane_row(), exists);
    my = load_scale(p.weight.my, input + lane_row(), exists);
  }
};

// `from` is the chunk's first input among the thread's.
template <class T, class Own>
__device__ __forceinline__ void add_chunk(const Weight& weight, const Inputs<T>& inputs,
                                          const Own& weights, int from,
                                          float (&sums)[Own::kOwnTiles][4], Terms (&terms)[2]) {
  const float own_ry = inputs.ry.get(weight.ry.dtype), own_my = inputs.my.get(weight.my.dtype);
#pragma unroll
  for (int first = 0; first < 8; first += 2) {
    cuda::Block scaled;
#pragma unroll
    for (int i = first; i < first + 2; ++i) {
      const float ry = __shfl_sync(cuda::kAllLanes, own_ry, 4 * i + lane_index() % 4),
                  my = __shfl_sync(cuda::kAllLanes, own_my, 4 * i + lane_index() % 4);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float x = inputs.x[half].get(i), product = x * ry;
        Terms& own = terms[half];
        own.scaled += product, own.plain += x, own.shifted += x * my;
        scaled.x[2 * (i - first) + half] = cuda::round_to_tf32(product);
      }
    }
#pragma unroll
    for (int tile = 0; tile < Own::kOwnTiles; ++tile) {
      cuda::mma_tf32(sums[tile], scaled, weights.centred(tile, from + first),
                     weights.centred(tile, from + first + 1));
    }
  }
}

// Each warp adds up some of the tiles.
template <bool kInputMajor>
__device__ __forceinline__ void finish_strip(const FinishedProduct& p, const Shared& shared,
                                             int warp, int first_output) {
  constexpr int kOwnTiles = kTiles / kWarps;
  const Pointwise& finish = p.finish;
  float sums[2][2 * kOwnTiles] = {};
#pragma unroll
  for (int part = 0; part < Weights<kInputMajor>::kParts; ++part) {
#pragma unroll
    for (int own = 0; own < kOwnTiles; ++own) {
      const float4 more = shared.sums[part][warp * kOwnTiles + own][lane_index()];
      sums[0][2 * own] += more.x, sums[0][2 * own + 1] += more.y;
      sums[1][2 * own] += more.z, sums[1][2 * own + 1] += more.w;
    }
  }
#pragma unroll 1
  for (int row = lane_row(); row < finish.batch.rows(); row += 8) {
    Terms terms{};
#pragma unroll
    for (int part = 0; part < Weights<kInputMajor>::kParts; ++part) {
      const auto [scaled, plain, shifted] = shared.terms[part][row];
      terms.scaled += scaled, terms.plain += plain, terms.shifted += shifted;
    }
    const int b = row / finish.batch.tokens, t = row % finish.batch.tokens;
    const Member member = finish.batch.member(b);
#pragma unroll
    for (int i = 0; i < 2 * kOwnTiles; ++i) {
      const int own =
          Weights<kInputMajor>::output_of(warp * kOwnTiles + i / 2, lane_column() + i % 2);
      const int m = first_output + own;
      if (m >= p.weight.outputs) continue;
      const float sum = fmaf(128.5F, terms.scaled, row < 8 ? sums[0][i] : sums[1][i]);
      const float value =
          fmaf(shared.rx[own], sum, fmaf(shared.mx[own], terms.plain, terms.shifted));
      finish_element(finish, member, b, t, m, [&] { return value; });
    }
  }
}

template <class T, bool kInputMajor>
__global__ void __launch_bounds__(kThreads, 1)
    batched_gemv_kernel(const __grid_constant__ FinishedProduct p) {
  using Own = Weights<kInputMajor>;
  constexpr int kChunks = Own::kInputs / 8;
  auto& shared = cuda::dynamic_shared<Shared>();
  const Weight& weight = p.weight;
  const auto first = static_cast<int>(blockIdx.x * kStrip), own = static_cast<int>(threadIdx.x);
  const int warp = cuda::warp_index(), part = warp % Own::kParts,
            first_tile = warp / Own::kParts * Own::kOwnTiles;
  const int own_input = (4 * part + lane_index() % 4) * Own::kInputs,
            own_output = first + Own::output_of(first_tile, lane_row());

  Own next_weights;
  std::array<Inputs<T>, kChunks> next_inputs;
  const auto load_inputs = [&](int input) {
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk)
      next_inputs[chunk].load(p, input + own_input + 8 * chunk);
  };
  next_weights.load(weight, own_output, own_input);
  const bool holds_scales = own < kStrip && first + own < weight.outputs;
  const cuda::AnyElement rx = load_scale(weight.rx, first + own, holds_scales),
                         mx = load_scale(weight.mx, first + own, holds_scales);
  join_stream(false);
  load_inputs(0);
  if (holds_scales)
    shared.rx[own] = rx.get(weight.rx.dtype), shared.mx[own] = mx.get(weight.mx.dtype);

  float sums[Own::kOwnTiles][4] = {};
  Terms terms[2] = {};
  // More steps in flight would not help: a warp that waits for one of these loads waits for all.
#pragma unroll 1
  for (int input = 0; input < weight.inputs; input += kStep) {
    const Own weights = next_weights;
    const auto inputs = next_inputs;
    next_weights.load(weight, own_output, input + kStep + own_input);
    load_inputs(input + kStep);
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk)
      add_chunk(weight, inputs[chunk], weights, 8 * chunk, sums, terms);
  }

#pragma unroll
  for (int tile = 0; tile < Own::kOwnTiles; ++tile) {
    const auto& [a, b, c, d] = sums[tile];
    shared.sums[part][first_tile + tile][lane_index()] = {a, b, c, d};
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const auto [scaled, plain, shifted] = terms[half];
    const Terms total{cuda::lanes_sum<4>(scaled), cuda::lanes_sum<4>(plain),
                      cuda::lanes_sum<4>(shifted)};
    if (lane_column() == 0) shared.terms[warp][lane_row() + 8 * half] = total;
  }
  __syncthreads();
  finish_strip<kInputMajor>(p, shared, warp, first);
}

}  // namespace

bool suits_batched_gemv(const StridedMatrix& x, const Weight& weight, int32_t rows,
                        int multiprocessors) {
  // The strips must fill most of the card, once. Sliced sums have a cost of their own, but stream
  // many inputs faster for up to eight rows.
  const int strips = ceil_div(weight.outputs, kStrip);
  const bool pays = 2 * strips > multiprocessors && strips <= multiprocessors &&
                    (rows > 8 || weight.inputs < 4096);
  return pays && weight.quantized() && rows <= kRows && weight.inputs % 8 == 0 &&
         suits_split_k(x, weight, rows) && has_chunks(x, rows);
}

void launch_batched_gemv(const FinishedProduct& product, const Launch& launch) {
  const cuda::Grid grid{ceil_div(product.weight.outputs, kStrip), kThreads, sizeof(Shared),
                        launch.overlaps && !product.first};
  cuda::with_16_bit_type(product.x.dtype, [&]<class T>(T) {
    if (is_input_major(product.weight))
      return cuda::launch_kernel<batched_gemv_kernel<T, true>>(grid, launch.stream, product);
    cuda::launch_kernel<batched_gemv_kernel<T, false>>(grid, launch.stream, product);
  });
}

}  // namespace fastattn::rwkv

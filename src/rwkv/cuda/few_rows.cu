// x . W for up to 16 rows of x and uint8 weights, in a single kernel: a block sums all the inputs
// for a strip of outputs, and its warps take turns along them. Weights go from global memory to the
// tensor cores through registers alone. In TensorFloat-32, x * ry needs no scaling to stay in
// range.
#include "cuda/chunk.cuh"
#include "cuda/streaming.cuh"
#include "cuda/tf32.cuh"
#include "kernels/general_product.cuh"
#include "rwkv/cuda/members.cuh"

namespace fastattn::rwkv {
namespace {

using cuda::lane_column;
using cuda::lane_index;
using cuda::lane_row;

constexpr int kThreads = 256, kWarps = kThreads / 32;
constexpr int kRows = 16, kStrip = 128, kTiles = kStrip / 8;
constexpr int kStep = 8 * 4 * kWarps;  // inputs: eight to a thread, which four lanes do not share
constexpr int kStages = 3;

struct Terms {
  float scaled, plain, shifted;  // the sums of x * ry, of x and of x * my
};

struct Shared {
  float4 sums[kWarps][kTiles][32];
  Terms terms[kWarps][kRows];
  float rx[kStrip], mx[kStrip];
};

// A thread's eight inputs, for one output from each tile of eight.
template <bool kInputMajor>
struct Weights {
  uint32_t words[2 * kTiles];

  // Within the strip.
  static __device__ __forceinline__ int output_of(int tile, int column) {
    return kInputMajor ? 8 * tile + column : kTiles * column + tile;
  }

  __device__ __forceinline__ void load(const Weight& weight, int first_output, int input) {
    const StridedMatrix& matrix = weight.matrix;
    const int output = first_output + output_of(0, lane_row());
    const int outputs = input < weight.inputs ? weight.outputs - output : 0;
    const uint8_t* from = static_cast<const uint8_t*>(matrix.data) + input * matrix.row_stride +
                          output * matrix.column_stride;
    if constexpr (kInputMajor) {
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile, from += 8 * matrix.column_stride) {
        uint2 piece{};
        if (8 * tile < outputs) piece = __ldcs(reinterpret_cast<const uint2*>(from));
        words[2 * tile] = piece.x, words[2 * tile + 1] = piece.y;
      }
    } else {
#pragma unroll
      for (int i = 0; i < 8; ++i, from += matrix.row_stride) {
        const uint4 piece = outputs > 0 ? cuda::load_once(from) : uint4{};
        words[4 * i] = piece.x, words[4 * i + 1] = piece.y;
        words[4 * i + 2] = piece.z, words[4 * i + 3] = piece.w;
      }
    }
  }

  [[nodiscard]] __device__ __forceinline__ float centred(int tile, int i) const {
    const int byte = kInputMajor ? 8 * tile + i : kTiles * i + tile;
    return centred_weight(words[byte / 4], byte % 4);
  }
};

// A scale of T or float32. It stays as loaded until it is used, so that nothing waits for it.
template <class T>
struct LoadedScale {
  uint32_t bits;

  __device__ __forceinline__ void load(const StridedMatrix& scales, int input) {
    const int64_t at = scales.offset + input * scales.row_stride;
    bits = scales.dtype == FASTATTN_DTYPE_FLOAT32 ? static_cast<const uint32_t*>(scales.data)[at]
                                                  : static_cast<const uint16_t*>(scales.data)[at];
  }
  [[nodiscard]] __device__ __forceinline__ float get(const StridedMatrix& scales) const {
    return scales.dtype == FASTATTN_DTYPE_FLOAT32 ? __uint_as_float(bits)
                                                  : cuda::unpack_pair<T>(bits).x;
  }
};

// The same inputs of the thread's two rows, and the scales of the one at lane_row().
template <class T>
struct Inputs {
  cuda::Chunk<T> x[2];
  LoadedScale<T> ry, my;

  __device__ __forceinline__ void load(const FinishedProduct& p, int input) {
    *this = {};
    if (input >= p.weight.inputs) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = lane_row() + 8 * half;
      if (row < p.finish.batch.rows())
        x[half].load(static_cast<const T*>(p.x.data) + row * p.x.row_stride + input);
    }
    ry.load(p.weight.ry, input + lane_row());
    my.load(p.weight.my, input + lane_row());
  }
};

template <class T, bool kInputMajor>
__device__ __forceinline__ void add_step(const Weight& weight, const Inputs<T>& inputs,
                                         const Weights<kInputMajor>& weights,
                                         float (&sums)[kTiles][4], Terms (&terms)[2]) {
  const float own_ry = inputs.ry.get(weight.ry), own_my = inputs.my.get(weight.my);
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
    for (int tile = 0; tile < kTiles; ++tile) {
      cuda::mma_tf32(sums[tile], scaled, weights.centred(tile, first),
                     weights.centred(tile, first + 1));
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
  for (int part = 0; part < kWarps; ++part) {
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
    for (const auto& part : shared.terms) {
      terms.scaled += part[row].scaled, terms.plain += part[row].plain;
      terms.shifted += part[row].shifted;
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
    few_rows_kernel(const __grid_constant__ FinishedProduct p) {
  auto& shared = cuda::dynamic_shared<Shared>();
  const Weight& weight = p.weight;
  const int warp = cuda::warp_index(), own_input = 32 * warp + 4 * lane_column();
  const auto first = static_cast<int>(blockIdx.x * kStrip), own = static_cast<int>(threadIdx.x);

  Weights<kInputMajor> weights[kStages];
  Inputs<T> inputs[kStages];
  weights[0].load(weight, first, own_input);
  const bool holds_scales = own < kStrip && first + own < weight.outputs;
  const float rx = holds_scales ? fastattn::element(weight.rx, first + own, 0) : 0,
              mx = holds_scales ? fastattn::element(weight.mx, first + own, 0) : 0;
  join_stream(false);
#pragma unroll
  for (int stage = 0; stage < kStages; ++stage) {
    inputs[stage].load(p, stage * kStep + own_input);
    if (stage > 0) weights[stage].load(weight, first, stage * kStep + own_input);
  }
  if (holds_scales) shared.rx[own] = rx, shared.mx[own] = mx;

  float sums[kTiles][4] = {};
  Terms terms[2] = {};
#pragma unroll 1
  for (int input = 0; input < weight.inputs;) {
#pragma unroll
    for (int stage = 0; stage < kStages; ++stage, input += kStep) {
      if (input >= weight.inputs) break;
      add_step(weight, inputs[stage], weights[stage], sums, terms);
      inputs[stage].load(p, input + kStages * kStep + own_input);
      weights[stage].load(weight, first, input + kStages * kStep + own_input);
    }
  }

#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile) {
    const auto& [a, b, c, d] = sums[tile];
    shared.sums[warp][tile][lane_index()] = {a, b, c, d};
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

bool suits_few_rows(const StridedMatrix& x, const Weight& weight, int32_t rows) {
  // The strips must keep most of the card busy, and for longer than it takes to finish one.
  const int strips = ceil_div(weight.outputs, kStrip);
  const bool pays = 3 * strips >= 2 * round_up(strips, kWave) && weight.inputs >= 4 * kStep;
  const auto suits = [&](const StridedMatrix& scales) {
    return scales.dtype == x.dtype || scales.dtype == FASTATTN_DTYPE_FLOAT32;
  };
  return pays && weight.quantized() && rows <= kRows && weight.inputs % 8 == 0 &&
         suits_skinny(x, weight, rows) && has_chunks(x, rows) && suits(weight.ry) &&
         suits(weight.my);
}

void launch_few_rows(const FinishedProduct& product, const Launch& launch) {
  const cuda::Grid grid{ceil_div(product.weight.outputs, kStrip), kThreads, sizeof(Shared),
                        launch.overlaps && !product.first};
  cuda::with_16_bit_type(product.x.dtype, [&]<class T>(T) {
    if (is_input_major(product.weight))
      return cuda::launch_kernel<few_rows_kernel<T, true>>(grid, launch.stream, product);
    cuda::launch_kernel<few_rows_kernel<T, false>>(grid, launch.stream, product);
  });
}

}  // namespace fastattn::rwkv

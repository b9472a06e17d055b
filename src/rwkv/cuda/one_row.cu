// x . W for one row of x and uint8 weights, in a single kernel: a block sums all the inputs for a
// strip of outputs. With so little to multiply, float32 arithmetic keeps up with memory.
#include <algorithm>

#include "cuda/any_chunk.cuh"
#include "cuda/streaming.cuh"
#include "rwkv/cuda/members.cuh"

namespace fastattn::rwkv {
namespace {

using cuda::lane_index;

constexpr int kThreads = 512, kWarps = kThreads / 32;
constexpr int kPieces = 8;  // of 16 weights, that a thread loads at a time
constexpr int kWidest = 128, kFewestOutputs = 2048, kMostInputs = 16384;
constexpr int kRound = 8 * kThreads;  // inputs that the block scales at a time

// Not cuda::warp_index(), which every lane must call.
__device__ __forceinline__ int own_warp() { return static_cast<int>(threadIdx.x / 32); }

struct Shared {
  float terms[kWarps][4];  // the sums of x * ry, of x and of x * my
  float sums[kWarps][kWidest];
  alignas(16) float scaled[kMostInputs / 32][32 + 4];  // x * ry; the pitch spreads wide reads

  __device__ __forceinline__ float* at(uint32_t input) { return &scaled[input / 32][input % 32]; }
};

struct Pieces {
  uint4 piece[kPieces];

  // Piece i starts i * step bytes after `offset`.
  template <class Exists>
  static __device__ __forceinline__ Pieces load(const StridedMatrix& matrix, int64_t offset,
                                                int64_t step, const Exists& exists) {
    Pieces pieces{};
    const uint8_t* from = static_cast<const uint8_t*>(matrix.data) + offset;
#pragma unroll
    for (int i = 0; i < kPieces; ++i, from += step) {
      if (exists(i)) pieces.piece[i] = cuda::load_once(from);
    }
    return pieces;
  }

  [[nodiscard]] __device__ __forceinline__ float centred(int i, int byte) const {
    return centred_weight(piece[i], byte);
  }
};

// Contiguous outputs: a thread's pieces are the same 16 outputs of different inputs.
template <int kOutputs>
struct AcrossOutputs {
  static constexpr int kWidth = kOutputs, kAcross = kWidth / 16, kDown = kThreads / kAcross;
  static constexpr int kStep = kDown * kPieces, kParts = kWarps;
  float sums[16]{};

  static __device__ __forceinline__ int own_input() {
    return static_cast<int>(threadIdx.x / kAcross);
  }
  static __device__ __forceinline__ Pieces load(const Weight& weight, int first, int input) {
    const int j = input + own_input(), m = first + lane_index() % kAcross * 16;
    const int left = m < weight.outputs ? weight.inputs - j : 0;
    return Pieces::load(weight.matrix, j * weight.matrix.row_stride + m,
                        kDown * weight.matrix.row_stride, [&](int i) { return i * kDown < left; });
  }
  __device__ __forceinline__ void add(const Pieces& pieces, Shared& shared, int input) {
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      const float x = *shared.at(input + own_input() + i * kDown);
#pragma unroll
      for (int m = 0; m < 16; ++m) sums[m] = fmaf(x, pieces.centred(i, m), sums[m]);
    }
  }
  __device__ __forceinline__ void share(Shared& shared) {
    constexpr int kOwn = kAcross / 2;
    cuda::deal_sums<16, kAcross>(sums);
#pragma unroll
    for (int i = 0; i < kOwn; ++i)
      shared.sums[own_warp()][lane_index() % kAcross * 16 + lane_index() / kAcross * kOwn + i] =
          sums[i];
  }
};

// Contiguous inputs: a thread's pieces are the same 16 inputs of different outputs.
template <int kOutputs>
struct AcrossInputs {
  static constexpr int kWidth = kOutputs, kParts = kWarps * kPieces / kWidth,
                       kStep = kParts * 32 * 16;
  float sums[kPieces]{};

  static __device__ __forceinline__ int own_input() {
    return static_cast<int>(threadIdx.x % (kParts * 32) * 16);
  }
  static __device__ __forceinline__ int own_output() { return own_warp() / kParts * kPieces; }
  static __device__ __forceinline__ Pieces load(const Weight& weight, int first, int input) {
    const int j = input + own_input(), m = first + own_output();
    const int left = j < weight.inputs ? weight.outputs - m : 0;
    return Pieces::load(weight.matrix, m * weight.matrix.column_stride + j,
                        weight.matrix.column_stride, [&](int i) { return i < left; });
  }
  __device__ __forceinline__ void add(const Pieces& pieces, Shared& shared, int input) {
    const auto* quads = reinterpret_cast<const float4*>(shared.at(input + own_input()));
#pragma unroll
    for (int j = 0; j < 16; j += 4) {
      const float4 quad = quads[j / 4];
      const float x[4] = {quad.x, quad.y, quad.z, quad.w};
#pragma unroll
      for (int i = 0; i < 4 * kPieces; ++i)
        sums[i % kPieces] =
            fmaf(x[i / kPieces], pieces.centred(i % kPieces, j + i / kPieces), sums[i % kPieces]);
    }
  }
  __device__ __forceinline__ void share(Shared& shared) {
    cuda::deal_sums<kPieces, 1>(sums);
    if (lane_index() % 4 == 0)
      shared.sums[own_warp() % kParts][own_output() + lane_index() / 4] = sums[0];
  }
};

// The thread's eight inputs of a round.
struct Inputs {
  cuda::AnyChunk x, ry, my;

  static __device__ __forceinline__ int first(int round) {
    return round + 8 * static_cast<int>(threadIdx.x);
  }
  static __device__ __forceinline__ Inputs load(const FinishedProduct& p, int round) {
    const auto chunk = [&](const StridedMatrix& vector) {
      return cuda::AnyChunk(vector.data, vector.dtype, first(round),
                            first(round) < p.weight.inputs);
    };
    return {chunk(p.x), chunk(p.weight.ry), chunk(p.weight.my)};
  }
  __device__ __forceinline__ void scale(int round, Shared& shared, float (&terms)[4]) const {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      terms[0] += shared.at(first(round))[i] = x[i] * ry[i];
      terms[1] += x[i], terms[2] += x[i] * my[i];
    }
  }
};

template <class Strip>
__global__ void __launch_bounds__(kThreads)
    one_row_kernel(const __grid_constant__ FinishedProduct p) {
  static_assert(kRound % Strip::kStep == 0, "the last round pads the last step with zeros");
  auto& shared = cuda::dynamic_shared<Shared>();
  const Weight& weight = p.weight;
  const Pointwise& finish = p.finish;
  const auto first = static_cast<int>(blockIdx.x * Strip::kWidth),
             own = static_cast<int>(threadIdx.x), m = first + own;
  const bool stores = own < Strip::kWidth && m < weight.outputs;

  // Memory takes as long to answer once as to send a step, so these are all asked for together.
  Pieces next = Strip::load(weight, first, 0);
  const cuda::AnyElement own_rx = load_scale(weight.rx, m, stores),
                         own_mx = load_scale(weight.mx, m, stores);
  join_stream(false);
  Inputs inputs = Inputs::load(p, 0);

  // With all its loads in this loop, ptxas makes each of x, ry and my wait for the one before.
  float terms[4]{};
#pragma unroll 1
  for (int round = 0;; inputs = Inputs::load(p, round)) {
    inputs.scale(round, shared, terms);
    if (round += kRound; round >= weight.inputs) break;
  }
  cuda::deal_sums<4, 1>(terms);
  if (lane_index() % 8 == 0) shared.terms[own_warp()][lane_index() / 8] = terms[0];
  __syncthreads();

  // All of the result but the sum over the weights is ready before they are.
  float rx = 0, offset = 0, base = 0, gate = 0;
  const Member member = finish.batch.member(0);
  if (stores) {
    const float mx = own_mx.get(weight.mx.dtype);
    rx = own_rx.get(weight.rx.dtype);
    if (finish.base.data != nullptr && member.length > 0) base = element(finish.base, 0, 0, m);
    if (finish.gate.tokens.data != nullptr) gate = total(finish.gate, 0, 0, m);
#pragma unroll 4
    for (const auto& [scaled, plain, shifted, unused] : shared.terms)
      offset += fmaf(128.5F * rx, scaled, fmaf(mx, plain, shifted));
  }

  Strip strip;
#pragma unroll 1
  for (int input = 0; input < weight.inputs; input += Strip::kStep) {
    const Pieces pieces = next;
    next = Strip::load(weight, first, input + Strip::kStep);
    strip.add(pieces, shared, input);
  }
  strip.share(shared);
  __syncthreads();
  if (!stores) return;
  float sum = 0;
#pragma unroll
  for (int part = 0; part < Strip::kParts; ++part) sum += shared.sums[part][own];
  set_element(
      finish.out, 0, 0, m,
      member.length > 0 ? result(finish, base, gate, fmaf(rx, sum, offset)) : blank_value(member));
}

template <class Strip>
void launch_strips(const FinishedProduct& product, const Launch& launch) {
  static_assert(sizeof(Shared) <= cuda::kPortableSharedBytes);
  const auto bytes =
      static_cast<int>(offsetof(Shared, scaled) +
                       sizeof(Shared::scaled[0]) * round_up(product.weight.inputs, kRound) / 32);
  cuda::launch_kernel<one_row_kernel<Strip>>({ceil_div(product.weight.outputs, Strip::kWidth),
                                              kThreads, bytes, launch.overlaps && !product.first},
                                             launch.stream, product);
}

// Takes the width that leaves a multiprocessor the least to do, and of equals the first.
template <template <int> class Strip, int... kWidths>
void launch_best(const FinishedProduct& product, const Launch& launch) {
  const int best = std::ranges::min({kWidths...}, {}, [&](int width) {
    return ceil_div(ceil_div(product.weight.outputs, width), kWave) * width;
  });
  ((best == kWidths ? launch_strips<Strip<kWidths>>(product, launch) : void()), ...);
}

}  // namespace

bool suits_one_row(const StridedMatrix& x, const Weight& weight) {
  return weight.quantized() && weight.outputs >= kFewestOutputs && weight.inputs <= kMostInputs &&
         weight.inputs % 8 == 0 && suits_skinny(x, weight, 1) && has_chunks(x, 1) &&
         has_chunks(weight.ry.transposed(), 1) && has_chunks(weight.my.transposed(), 1);
}

void launch_one_row(const FinishedProduct& product, const Launch& launch) {
  if (is_input_major(product.weight))
    return launch_best<AcrossInputs, 128, 64, 32, 16>(product, launch);
  launch_best<AcrossOutputs, 128, 64, 32>(product, launch);
}

}  // namespace fastattn::rwkv

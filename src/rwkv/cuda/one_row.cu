// x . W for one row of x and uint8 weights, in a single kernel: a block sums all the inputs for a
// strip of outputs. With so little to multiply, float32 arithmetic keeps up with memory.
#include <algorithm>

#include "cuda/any_chunk.cuh"
#include "cuda/streaming.cuh"
#include "kernels/general_product.cuh"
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
    const uint32_t words[4] = {piece[i].x, piece[i].y, piece[i].z, piece[i].w};
    return centred_weight(words[byte / 4], byte % 4);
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
__device__ __forceinline__ void scale_inputs(const FinishedProduct& p, int round, Shared& shared,
                                             float (&terms)[4]) {
  const int first = round + 8 * static_cast<int>(threadIdx.x);
  const auto load = [&](const StridedMatrix& vector) {
    return cuda::AnyChunk(vector.data, vector.dtype, first, first < p.weight.inputs);
  };
  const cuda::AnyChunk x = load(p.x), ry = load(p.weight.ry), my = load(p.weight.my);
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    terms[0] += shared.at(first)[i] = x[i] * ry[i];
    terms[1] += x[i], terms[2] += x[i] * my[i];
  }
}

template <class Strip>
__global__ void __launch_bounds__(kThreads)
    one_row_kernel(const __grid_constant__ FinishedProduct p) {
  static_assert(kRound % Strip::kStep == 0, "the last round pads the last step with zeros");
  auto& shared = cuda::dynamic_shared<Shared>();
  const Weight& weight = p.weight;
  const Pointwise& finish = p.finish;
  const auto first = static_cast<int>(blockIdx.x * Strip::kWidth),
             own = static_cast<int>(threadIdx.x), m = first + own;
  Pieces next = Strip::load(weight, first, 0);
  join_stream(false);

  float terms[4]{};
#pragma unroll 1
  for (int round = 0; round < weight.inputs; round += kRound) scale_inputs(p, round, shared, terms);
  cuda::deal_sums<4, 1>(terms);
  if (lane_index() % 8 == 0) shared.terms[own_warp()][lane_index() / 8] = terms[0];
  __syncthreads();

  // All of the result but the sum over the weights is ready before they are.
  float rx = 0, offset = 0, base = 0, gate = 0;
  const Member member = finish.batch.member(0);
  const bool stores = own < Strip::kWidth && m < weight.outputs;
  if (stores) {
    const float mx = fastattn::element(weight.mx, m, 0);
    rx = fastattn::element(weight.rx, m, 0);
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

// x . W for one row of x and uint8 weights, in a single kernel for Hopper: one block or a pair sums
// all the inputs for a strip of outputs. With so little to multiply, float32 arithmetic keeps up
// with memory.
#include "cuda/ptx/barrier.cuh"
#include "cuda/ptx/chunk.cuh"
#include "cuda/ptx/streaming.cuh"
#include "rwkv/members.cuh"

namespace fastattn::rwkv {
namespace {

using cuda::lane_index;

constexpr int kThreads = 512, kWarps = kThreads / 32;
constexpr int kPieces = 8;  // of 16 weights, that a thread has in flight
constexpr int kGroup = 2;   // pieces that it awaits at a time
constexpr int kWidest = 128, kFewestOutputs = 2048, kMostInputs = 16384;
constexpr int kRound = 8 * kThreads;  // inputs that the block scales at a time

// Not cuda::warp_index(), which every lane must call.
__device__ __forceinline__ int own_warp() { return static_cast<int>(threadIdx.x / 32); }

struct Shared {
  uint4 pieces[kPieces][kThreads];
  float terms[kWarps][4];  // the sums of x * ry, of x and of x * my
  float sums[kWarps][kWidest];
  float of_second_block[kWidest];
  alignas(16) float scaled[kMostInputs / 32][32 + 4];  // x * ry; the pitch spreads wide reads

  __device__ __forceinline__ float* at(uint32_t input) { return &scaled[input / 32][input % 32]; }
};

// Blocks that start early would otherwise crowd onto the multiprocessors that come free first.
static_assert(2 * sizeof(Shared) > kHopperSharedBytes && sizeof(Shared) <= kHopperSharedBytes);

// What one block sums.
struct Part {
  const uint8_t* weights;  // of its first input, and output 0
  int first_input, inputs, first_output;
};

// A thread's pieces of one step. They pass through shared memory, where each can be replaced as
// soon as it is used; loads to registers would be awaited all together. One that does not exist
// leaves stale bytes, which meet an x of zero or go to no output.
struct Pieces {
  const uint8_t* first;
  int64_t stride;
  int count;

  __device__ __forceinline__ void start(Shared& shared) const {
#pragma unroll
    for (int i = 0; i < kPieces; ++i) start(shared, i);
  }
  // Gives piece i of the step before, and starts this step's in its place.
  __device__ __forceinline__ uint4 exchange(Shared& shared, int i) const {
    if (i % kGroup == 0) cuda::wait_for_own_copy_groups<kPieces / kGroup - 1>();
    const uint4 piece = cuda::load_shared_16(place(shared, i));
    start(shared, i);
    return piece;
  }

 private:
  static __device__ __forceinline__ uint32_t place(Shared& shared, int i) {
    return cuda::shared_address(&shared.pieces[i][threadIdx.x]);
  }
  __device__ __forceinline__ void start(Shared& shared, int i) const {
    if (i < count) cuda::copy_once_async(place(shared, i), first + i * stride, true);
    if (i % kGroup == kGroup - 1) cuda::commit_copies();
  }
};

// Contiguous outputs: a thread's pieces are the same 16 outputs of different inputs. Memory is slow
// to give narrow strips, so a pair of blocks may share the inputs of one twice as wide.
template <int kOutputs, int kSharers>
struct AcrossOutputs {
  static constexpr int kWidth = kOutputs, kBlocks = kSharers;
  static constexpr int kAcross = kWidth / 16, kDown = kThreads / kAcross;
  static constexpr int kStep = kDown * kPieces, kParts = kWarps;
  float sums[16]{};

  static __device__ __forceinline__ int own_input() {
    return static_cast<int>(threadIdx.x / kAcross);
  }
  static __device__ __forceinline__ Pieces find(const Weight& weight, const Part& part, int input) {
    const int j = input + own_input(), m = part.first_output + lane_index() % kAcross * 16;
    const int left = m < weight.outputs ? part.inputs - j : 0;
    const int64_t stride = weight.matrix.row_stride;
    return {part.weights + j * stride + m, kDown * stride, (left + kDown - 1) / kDown};
  }
  __device__ __forceinline__ void add(const Pieces& next, Shared& shared, int input) {
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      const float x = *shared.at(input + own_input() + i * kDown);
      const uint4 piece = next.exchange(shared, i);
#pragma unroll
      for (int m = 0; m < 16; ++m) sums[m] = fmaf(x, centred_weight(piece, m), sums[m]);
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
  static constexpr int kWidth = kOutputs, kBlocks = 1;
  static constexpr int kParts = kWarps * kPieces / kWidth, kStep = kParts * 32 * 16;
  float sums[kPieces]{};

  static __device__ __forceinline__ int own_input() {
    return static_cast<int>(threadIdx.x % (kParts * 32) * 16);
  }
  static __device__ __forceinline__ int own_output() { return own_warp() / kParts * kPieces; }
  static __device__ __forceinline__ Pieces find(const Weight& weight, const Part& part, int input) {
    const int j = input + own_input(), m = part.first_output + own_output();
    const int64_t stride = weight.matrix.column_stride;
    return {part.weights + m * stride + j, stride, j < part.inputs ? weight.outputs - m : 0};
  }
  __device__ __forceinline__ void add(const Pieces& next, Shared& shared, int input) {
    const auto* quads = reinterpret_cast<const float4*>(shared.at(input + own_input()));
    const float4 x[4] = {quads[0], quads[1], quads[2], quads[3]};
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      const uint4 piece = next.exchange(shared, i);
#pragma unroll
      for (int j = 0; j < 16; ++j) {
        const float quad[4] = {x[j / 4].x, x[j / 4].y, x[j / 4].z, x[j / 4].w};
        sums[i] = fmaf(quad[j % 4], centred_weight(piece, j), sums[i]);
      }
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
  static __device__ __forceinline__ Inputs load(const FinishedProduct& p, const Part& part,
                                                int round) {
    const auto chunk = [&](const StridedMatrix& vector) {
      return cuda::AnyChunk(vector.data, vector.dtype, part.first_input + first(round),
                            first(round) < part.inputs);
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
__device__ __forceinline__ Part own_part(const Weight& weight) {
  const int each = round_up(ceil_div(weight.inputs, Strip::kBlocks), 8),
            first = static_cast<int>(blockIdx.x % Strip::kBlocks) * each;
  return {static_cast<const uint8_t*>(weight.matrix.data) + first * weight.matrix.row_stride, first,
          min(each, weight.inputs - first),
          static_cast<int>(blockIdx.x / Strip::kBlocks * Strip::kWidth)};
}

// Adds the second block's values to the first's, and tells whether this is the first.
__device__ __forceinline__ bool join_pair(Shared& shared, bool has_value, float& value) {
  const bool is_first = blockIdx.x % 2 == 0;
  cuda::cluster_wait();  // for the other's start
  if (has_value && !is_first)
    cuda::store_in_first_block(shared.of_second_block[threadIdx.x], value);
  cuda::cluster_arrive();
  if (!is_first) return false;
  cuda::cluster_wait();
  if (has_value) value += shared.of_second_block[threadIdx.x];
  return true;
}

// The bounds leave half of the registers to the kernels that this one overlaps.
template <class Strip>
__global__ void __cluster_dims__(Strip::kBlocks) __launch_bounds__(kThreads, 2)
    gemv_kernel(const __grid_constant__ FinishedProduct p) {
  static_assert(kRound % Strip::kStep == 0, "the last round pads the last step with zeros");
  auto& shared = cuda::dynamic_shared<Shared>();
  const Weight& weight = p.weight;
  const Pointwise& finish = p.finish;
  const Part part = own_part<Strip>(weight);
  const int own = static_cast<int>(threadIdx.x), m = part.first_output + own;
  const bool stores = own < Strip::kWidth && m < weight.outputs;
  if constexpr (Strip::kBlocks == 2) cuda::cluster_arrive_relaxed();

  // The weights go first only while earlier kernels still run, because x queues behind them.
  const Pieces earliest = Strip::find(weight, part, 0);
  if (!p.first) earliest.start(shared);
  const cuda::AnyElement own_rx = load_scale(weight.rx, m, stores),
                         own_mx = load_scale(weight.mx, m, stores);
  join_stream(false);
  Inputs inputs = Inputs::load(p, part, 0);
  if (p.first) earliest.start(shared);

  // With all its loads in this loop, ptxas makes each of x, ry and my wait for the one before.
  float terms[4]{};
#pragma unroll 1
  for (int round = 0;; inputs = Inputs::load(p, part, round)) {
    inputs.scale(round, shared, terms);
    if (round += kRound; round >= part.inputs) break;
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
  for (int input = 0; input < part.inputs; input += Strip::kStep)
    strip.add(Strip::find(weight, part, input + Strip::kStep), shared, input);
  strip.share(shared);
  __syncthreads();
  float value = 0;
  if (stores) {
#pragma unroll
    for (int i = 0; i < Strip::kParts; ++i) value += shared.sums[i][own];
    value = fmaf(rx, value, offset);
  }
  if constexpr (Strip::kBlocks == 2) {
    if (!join_pair(shared, stores, value)) return;
  }
  if (!stores) return;
  set_element(finish.out, 0, 0, m,
              member.length > 0 ? result(finish, base, gate, value) : blank_value(member));
}

// Takes the first strip whose blocks all run at once, or else the last. A second wave costs more
// than idle multiprocessors do.
template <class Strip, class... Wider>
void launch_narrowest(const FinishedProduct& product, const Launch& launch) {
  const int64_t blocks = ceil_div<int64_t>(product.weight.outputs, Strip::kWidth) * Strip::kBlocks;
  if constexpr (sizeof...(Wider) > 0) {
    if (blocks > launch.multiprocessors) return launch_narrowest<Wider...>(product, launch);
  }
  cuda::launch_kernel<gemv_kernel<Strip>>({blocks, kThreads, sizeof(Shared), !product.first},
                                          launch.stream, product);
}

}  // namespace

bool suits_gemv(const StridedMatrix& x, const Weight& weight) {
  return weight.quantized() && weight.outputs >= kFewestOutputs && weight.inputs <= kMostInputs &&
         weight.inputs % 8 == 0 && suits_split_k(x, weight, 1) && has_chunks(x, 1) &&
         has_chunks(weight.ry.transposed(), 1) && has_chunks(weight.my.transposed(), 1);
}

void launch_gemv(const FinishedProduct& product, const Launch& launch) {
  if (is_input_major(product.weight)) {
    launch_narrowest<AcrossInputs<16>, AcrossInputs<32>, AcrossInputs<64>, AcrossInputs<128>>(
        product, launch);
  } else {
    launch_narrowest<AcrossOutputs<32, 2>, AcrossOutputs<64, 2>, AcrossOutputs<128, 2>,
                     AcrossOutputs<128, 1>>(product, launch);
  }
}

}  // namespace fastattn::rwkv

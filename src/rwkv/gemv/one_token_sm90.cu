// Products for one token. A block takes up to 128 outputs of one product, and makes that product's
// inputs for itself. With so little to multiply, float32 arithmetic keeps up with memory.
//
// Two launches share each multiprocessor, so that memory is busy while a launch waits or sums:
//
//   launch n       ... wait | inputs | sums          |
//   launch n + 1   | first weights, then the wait    | inputs | sums          |
//   launch n + 2                                     | first weights, wait    | inputs | ...
#include <algorithm>

#include "cuda/ptx/streaming.cuh"
#include "rwkv/gemv/one_token.h"
#include "rwkv/gemv/row_sums.cuh"
#include "rwkv/members.cuh"

namespace fastattn::rwkv {
namespace {

using cuda::lane_index;
using Role = TokenStage::Role;

constexpr int kThreads = kRowThreads, kWarps = kRowWarps;
constexpr int kPieces = 8, kStages = 2;  // a thread has so many pieces of 16 bytes in flight
constexpr int kMostOutputs = 128;
constexpr int kLongestSegment = 512;  // inputs
constexpr int kUsualInputs = 8192;  // with room for these, exactly two blocks fit a multiprocessor

// A byte Q in bits 16 to 23 of a float32 is Q * 2^-133, with no arithmetic to convert it. The
// inputs take some of that factor back, and the sums the rest.
constexpr float kInputGain = 0x1p64F, kSumGain = 0x1p69F;

struct Params {
  TokenStage stage;
  FaultSink faults;
  int32_t count;
  int32_t blocks[kMostProducts], block_outputs[kMostProducts];
  TokenProduct products[kMostProducts];
};

struct Shared {
  uint4 pieces[kStages][kPieces][kThreads];
  float sums[kWarps][kMostOutputs];
  RowSums<1> mean, variance;
  RowSums<3> terms;
  // The launch allocates only as much of this as it needs. See quad_at().
  alignas(16) float4 x[TokenStage::kMostInputs / 4];
};

// The place in Shared::x of four inputs. Each lane has 1 << `bits` of them in a row, and
// neighbouring lanes read neighbouring places.
__device__ __forceinline__ int quad_at(int input, int bits) {
  const int piece = input >> bits, quad = (input & ((1 << bits) - 1)) / 4;
  return ((piece / 32 << (bits - 2)) + quad) * 32 + piece % 32;
}

__device__ __forceinline__ int own_warp() { return static_cast<int>(threadIdx.x / 32); }

struct Task {
  const TokenProduct& product;
  int first_output, outputs;
};

// How a warp's pieces of one step lie: it takes a group of outputs and a segment of the inputs.
// With contiguous inputs a piece is some inputs of one output, and otherwise eight outputs of one
// input. Either way a thread has kInputs inputs of eight outputs.
template <class W, bool kInputMajor>
struct Step {
  static constexpr bool kBytes = sizeof(W) == 1;
  static constexpr int kBits = kBytes ? 4 : 3, kInputs = 1 << kBits;
  static constexpr int kApart = kInputMajor ? 1 : 4;  // the lanes that share outputs
  static constexpr int kGroup = 8 * kApart, kSegment = 32 / kApart * kInputs;
  int output, input;  // the thread's first; the output counts from the task's

  __device__ __forceinline__ explicit Step(const Task& task)
      : output(lane_index() % kApart * 8), input(lane_index() / kApart * kInputs) {
    advance(task, own_warp());
  }
  __device__ __forceinline__ void advance(const Task& task, int count = kWarps) {
    const int padded = round_up(task.product.weight.inputs, kSegment);
#pragma unroll 1
    for (input += count * kSegment; input >= padded; input -= padded) output += kGroup;
  }
  // The same for every lane.
  [[nodiscard]] __device__ __forceinline__ bool exists(const Task& task) const {
    return output / kGroup * kGroup < task.outputs;
  }

  // Starts a group of copies. A piece that does not exist is zeros.
  __device__ __forceinline__ void load(const Task& task, uint4 (&pieces)[kPieces][kThreads]) const {
    const Weight& weight = task.product.weight;
    if (exists(task)) {
      const int64_t pitch = kInputMajor ? weight.matrix.column_stride : weight.matrix.row_stride;
      const int m = task.first_output + output;
      const W* from = static_cast<const W*>(weight.matrix.data) +
                      (kInputMajor ? m * pitch + input : input * pitch + m);
      const int outputs = input < weight.inputs ? task.outputs - output : 0;
#pragma unroll
      for (int i = 0; i < kPieces; ++i, from += pitch) {
        cuda::copy_once_async(cuda::shared_address(&pieces[i][threadIdx.x]), from,
                              (kInputMajor ? i : 0) < outputs);
      }
    }
    cuda::commit_copies();
  }

  static __device__ __forceinline__ float weight_of(uint4 piece, int index) {
    if constexpr (kBytes) {
      const uint32_t words[4] = {piece.x, piece.y, piece.z, piece.w};
      return __uint_as_float(__byte_perm(words[index / 4], 0, 0x4044 | index % 4 << 8));
    } else {
      return cuda::Chunk<W>{{piece.x, piece.y, piece.z, piece.w}}.get(index);
    }
  }

  __device__ __forceinline__ void add(const uint4 (&pieces)[kPieces], Shared& shared) const {
    float sums[8] = {};
#pragma unroll
    for (int first = 0; first < kInputs; first += 4) {
      const float4 quad = shared.x[quad_at(input, kBits) + first / 4 * 32];
      const float x[4] = {quad.x, quad.y, quad.z, quad.w};
#pragma unroll
      for (int j = first; j < first + 4; ++j) {
#pragma unroll
        for (int m = 0; m < 8; ++m) {
          sums[m] =
              fmaf(x[j % 4], weight_of(pieces[kInputMajor ? m : j], kInputMajor ? j : m), sums[m]);
        }
      }
    }
    cuda::deal_sums<8, kApart>(sums);
    if (!kInputMajor || lane_index() % 4 == 0)
      shared.sums[own_warp()][output + lane_index() / 4] += sums[0];
  }
};

// Makes Shared::x, and the thread's share of the terms of uint8 weights.
template <class T>
class Inputs {
 public:
  __device__ __forceinline__ Inputs(const TokenStage& stage, const Task& task, Shared& shared)
      : stage_(stage),
        product_(task.product),
        shared_(shared),
        count_(task.product.weight.inputs),
        padded_(round_up(count_, kLongestSegment)),
        bytes_(task.product.weight.quantized()) {}

  __device__ __forceinline__ void prefetch() const {
    const Shift& shift = stage_.shift;
    prefetch_vector(product_.weight.ry, count_);
    prefetch_vector(product_.weight.my, count_);
    if (stage_.role != Role::kFirst) return;
    prefetch_vector(product_.x, count_);
    prefetch_vector(shift.ln_weight, count_);
    prefetch_vector(shift.ln_bias, count_);
    if (shift.batch.slots.data == nullptr) prefetch_vector(shift.state_in, count_);
  }

  __device__ __forceinline__ void read() {
#pragma unroll 1
    for (int c = first_own_input(); c < padded_; c += 2 * kRowRound) {
      const cuda::Chunk<T> x[2] = {load<T>(product_.x.data, c),
                                   load<T>(product_.x.data, c + kRowRound)};
      const Scales scales[2] = {load_scales(c), load_scales(c + kRowRound)};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int own = c + half * kRowRound;
        if (own < padded_) store(own, scales[half], [&](int i) { return x[half].get(i); });
      }
    }
  }

  // LayerNorm and the shift. start_weights() is called once the first loads are on their way.
  template <class Start>
  __device__ __forceinline__ void normalize(const Member& member, const Start& start_weights) {
    const Shift& shift = stage_.shift;
    int c = first_own_input();
    Round round = load_round(member, c);
    start_weights();
    const float share = cuda::fast_reciprocal(static_cast<float>(count_));
    const float mean = share * add_up(shared_.mean, round.x, [](float x) { return x; });
    const float variance =
        share * add_up(shared_.variance, round.x, [&](float x) { return (x - mean) * (x - mean); });
    const float inverse = rsqrtf(variance + kLayerNormEpsilon);
    // The share of the token before is least + slope * the vector's entry.
    const bool weighs_own = !shift.weighs_past && product_.x.data != nullptr;
    const float least = weighs_own ? 1 : 0, slope = weighs_own ? -1 : 1;
#pragma unroll 1
    while (c < padded_) {
      const auto z = cuda::Chunk<T>::of([&](int i) {
        return fmaf((round.x.get(i) - mean) * inverse, round.weight.get(i), round.bias.get(i));
      });
      if (blockIdx.x == 0 && c < count_ && shift.state_out.data != nullptr) {
        cuda::Chunk<T> last = round.before;
        if (member.length > 0) last = z;
        last.store(static_cast<T*>(stage_.last_z) + c);
      }
      store(c, round.scales, [&](int i) {
        return fmaf(round.before.get(i) - z.get(i), fmaf(slope, round.mix.get(i), least), z.get(i));
      });
      c += kRowRound;
      if (c < padded_) round = load_round(member, c);
    }
  }

  float terms[3] = {};

 private:
  struct Scales {
    cuda::Chunk<float> ry, my;
  };
  struct Round {
    cuda::Chunk<T> x, before;
    cuda::Chunk<float> weight, bias, mix;
    Scales scales;
  };

  // Eight entries, or zeros past the last or of an absent vector.
  template <class U>
  [[nodiscard]] __device__ __forceinline__ cuda::Chunk<U> load(const void* vector, int c) const {
    cuda::Chunk<U> chunk{};
    if (vector != nullptr && c < count_) chunk.load(static_cast<const U*>(vector) + c);
    return chunk;
  }

  [[nodiscard]] __device__ __forceinline__ Scales load_scales(int c) const {
    return {load<float>(product_.weight.ry.data, c), load<float>(product_.weight.my.data, c)};
  }

  [[nodiscard]] __device__ __forceinline__ Round load_round(const Member& member, int c) const {
    const Shift& shift = stage_.shift;
    const T* state = static_cast<const T*>(shift.state_in.data);
    state = state != nullptr && member.state_row >= 0
                ? state + member.state_row * shift.state_in.row_stride
                : nullptr;
    return {load<T>(shift.x.data, c),
            load<T>(state, c),
            load<float>(shift.ln_weight.data, c),
            load<float>(shift.ln_bias.data, c),
            load<float>(product_.x.data, c),
            load_scales(c)};
  }

  // The sum of term(x) over the row, of which `x` is the thread's first chunk.
  template <class Term>
  __device__ __forceinline__ float add_up(RowSums<1>& row_sums, cuda::Chunk<T> x,
                                          const Term& term) const {
    float sum[1] = {};
#pragma unroll 1
    for (int c = first_own_input(); c < count_; x = load<T>(stage_.shift.x.data, c += kRowRound)) {
#pragma unroll
      for (int i = 0; i < 8; ++i) sum[0] += term(x.get(i));
    }
    row_sums.add_up(sum);
    return sum[0];
  }

  template <class Value>
  __device__ __forceinline__ void store(int input, const Scales& scales, const Value& value) {
    float x[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) x[i] = value(i);
    if (bytes_) {
#pragma unroll
      for (int i = 0; i < 8; ++i)
        x[i] = scale_input(x[i], scales.ry.get(i), scales.my.get(i), terms) * kInputGain;
    }
    const int place = bytes_ ? quad_at(input, 4) : quad_at(input, 3);
    shared_.x[place] = {x[0], x[1], x[2], x[3]};
    shared_.x[place + 32] = {x[4], x[5], x[6], x[7]};
  }

  const TokenStage& stage_;
  const TokenProduct& product_;
  Shared& shared_;
  int count_, padded_;
  bool bytes_;
};

// One output. All that it needs but the sum is on its way before the sum is begun.
template <class T>
class Output {
 public:
  __device__ __forceinline__ Output(const TokenStage& stage, const Task& task, const Member& member)
      : stage_(stage),
        product_(task.product),
        m_(task.first_output + static_cast<int>(threadIdx.x)),
        exists_(static_cast<int>(threadIdx.x) < task.outputs),
        rx_(load_scale(product_.weight.rx, m_, exists_ && product_.weight.quantized())),
        mx_(load_scale(product_.weight.mx, m_, exists_ && product_.weight.quantized())) {
    if (!exists_ || stage.role != Role::kLast) return;
    const Shift& shift = stage.shift;
    base_ = static_cast<const T*>(shift.x.data)[m_];
    if (stage.gate != nullptr) gate_ = stage.gate[m_];
    if (member.state_row >= 0 && shift.state_out.data != nullptr) {
      z_ = static_cast<const T*>(stage.last_z)[m_];
      state_ =
          static_cast<T*>(shift.state_out.data) + shift.state_out.from(member.state_row, m_).offset;
    }
    live_ = member.length > 0;
    blank_ = blank_value(member);
  }

  __device__ __forceinline__ void store(const Shared& shared, const float (&terms)[3]) const {
    if (!exists_) return;
    const Weight& weight = product_.weight;
    float value = 0;
#pragma unroll
    for (const auto& sums : shared.sums) value += sums[threadIdx.x];
    if (weight.quantized()) {
      value = fmaf(value, kSumGain, -128 * terms[0]);
      value = apply_terms({1, terms[0], terms[1], terms[2]}, value, rx_.get(weight.rx.dtype),
                          mx_.get(weight.mx.dtype));
    }
    value = activate(product_.activation, value);
    if (stage_.role == Role::kLast) {
      if (stage_.gate != nullptr) value *= sigmoid(gate_);
      value = live_ ? stage_.scale * (static_cast<float>(base_) + value) : blank_;
      if (state_ != nullptr) *state_ = z_;
    }
    const StridedMatrix& y = product_.y;
    cuda::store_float(y.data, y.dtype, y.from(0, m_).offset, value);
  }

 private:
  const TokenStage& stage_;
  const TokenProduct& product_;
  int m_;
  bool exists_, live_ = false;
  cuda::AnyElement rx_, mx_;
  T base_{}, z_{};
  T* state_ = nullptr;
  float gate_ = 0, blank_ = 0;
};

// Calls body(step) with the warp's first step, in the layout of the task's weights.
template <class T, class Body>
__device__ __forceinline__ void with_step(const Task& task, const Body& body) {
  const Weight& weight = task.product.weight;
  if (weight.quantized()) return body(Step<uint8_t, true>(task));
  if (is_input_major(weight)) return body(Step<T, true>(task));
  body(Step<T, false>(task));
}

template <class Cursor>
__device__ __forceinline__ void add_steps(const Task& task, Cursor step, Shared& shared) {
  Cursor next = step;
  next.advance(task, kStages * kWarps);
#pragma unroll 1
  for (int stage = 0; step.exists(task); stage = (stage + 1) % kStages) {
    cuda::wait_for_own_copy_groups<kStages - 1>();
    uint4 pieces[kPieces];
#pragma unroll
    for (int i = 0; i < kPieces; ++i)
      pieces[i] = cuda::load_shared_16(cuda::shared_address(&shared.pieces[stage][i][threadIdx.x]));
    next.load(task, shared.pieces[stage]);
    step.add(pieces, shared);
    next.advance(task);
    step.advance(task);
  }
}

// The registers leave room for the small kernel that runs between two of these.
template <class T>
__global__ void __maxnreg__(104) token_kernel(const __grid_constant__ Params params) {
  auto& shared = cuda::dynamic_shared<Shared>();
  const TokenStage& stage = params.stage;
  const bool first = stage.role == Role::kFirst;
  int index = 0, block = static_cast<int>(blockIdx.x);
  for (; index < params.count - 1 && block >= params.blocks[index]; ++index)
    block -= params.blocks[index];
  if (!first) cuda::release_next_kernel();

  const TokenProduct& product = params.products[index];
  const int each = params.block_outputs[index];
  // A spare block has no outputs, but makes the inputs too. That holds its place while the next
  // launch starts, two of whose blocks would otherwise share the multiprocessor.
  const int first_output = min(block * each, product.weight.outputs);
  const Task task{product, first_output, min(each, product.weight.outputs - first_output)};
  const auto start_weights = [&] {
    with_step<T>(task, [&](auto step) {
#pragma unroll 1
      for (auto& pieces : shared.pieces) step.load(task, pieces), step.advance(task);
    });
  };
  Inputs<T> inputs(stage, task, shared);
  if (block == 0) inputs.prefetch();
  if (!first) start_weights();
  reinterpret_cast<float4*>(shared.sums[own_warp()])[lane_index()] = {};
  cuda::wait_for_previous_kernel();
  if (first) cuda::release_next_kernel();

  const Member member = stage.shift.batch.member(0);
  if (first && blockIdx.x == 0 && threadIdx.x == 0 && member.faulty())
    cuda::record_fault(params.faults, member.fault);
  if (first) inputs.normalize(member, start_weights);
  const Output<T> output(stage, task, member);
  if (!first) inputs.read();
  if (product.weight.quantized()) {
    shared.terms.add_up(inputs.terms);
  } else {
    __syncthreads();
  }
  with_step<T>(task, [&](auto step) { add_steps(task, step, shared); });
  __syncthreads();
  output.store(shared, inputs.terms);
}

// Gives each block about the same bytes, and as few as lets them all run at once.
int64_t divide_outputs(Params& params, int multiprocessors) {
  const std::span products(params.products, params.count);
  const auto line_bytes = [](const Weight& weight) {
    return int64_t{weight.inputs} * (weight.quantized() ? 1 : 2);
  };
  int64_t bytes = 0;
  for (const TokenProduct& product : products)
    bytes += line_bytes(product.weight) * product.weight.outputs;
  for (bytes /= multiprocessors;; bytes += bytes / 32 + 1) {
    int64_t blocks = 0;
    bool largest = true;
    for (int i = 0; i < params.count; ++i) {
      const Weight& weight = products[i].weight;
      const int64_t group = is_input_major(weight) ? 8 : 32;
      const auto each = static_cast<int32_t>(
          std::clamp<int64_t>(bytes / line_bytes(weight) / group * group, group, kMostOutputs));
      params.block_outputs[i] = each;
      blocks += params.blocks[i] = ceil_div(weight.outputs, each);
      largest = largest && each == kMostOutputs;
    }
    if (blocks <= multiprocessors || largest) return blocks;
  }
}

}  // namespace

void launch_token(const TokenStage& stage, std::span<const TokenProduct> products,
                  const Launch& launch) {
  Params params{stage, launch.faults, static_cast<int32_t>(products.size()), {}, {}, {}};
  std::ranges::copy(products, params.products);
  int32_t inputs = kUsualInputs;
  for (const TokenProduct& product : products) inputs = std::max(inputs, product.weight.inputs);
  const int64_t blocks = divide_outputs(params, launch.multiprocessors);
  const auto bytes =
      static_cast<int>(offsetof(Shared, x) + sizeof(float) * round_up(inputs, kLongestSegment));
  cuda::with_16_bit_type(stage.shift.x.dtype, [&]<class T>(T) {
    cuda::allow_shared_memory<token_kernel<T>>(sizeof(Shared));
    cuda::launch_kernel<token_kernel<T>>(
        {std::max<int64_t>(blocks, launch.parallelism), kThreads, bytes, launch.overlaps},
        launch.stream, params);
  });
}

}  // namespace fastattn::rwkv

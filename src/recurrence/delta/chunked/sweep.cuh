// The serial part: a block takes a slice of a state, or of its gradient, through the chunks of a
// sequence or segment. Besides the products of step.cuh, a Machine has:
//
//   kThreads, Shared<Stage>   a block's threads and its shared memory
//   kRowsAtOnce               the rows of the state in one product
//   run(shared, sweep)        the pipeline, made of the sweep's mover() and compute()
#pragma once

#include "recurrence/delta/chunked/mover.cuh"

namespace fastattn::recurrence::delta {

inline constexpr int kComputingThreads = 2 * kSlice;

// What a block produces: y and the last state; S and X; or G, dU, dv and the first state's
// gradient.
enum class Pass : uint8_t { kOutputs, kStates, kGradients };

struct SweepParams : Params {
  bool summarises;
  int32_t slice;            // the rows of a block: kSlice or half of it
  int64_t gradient_blocks;  // they come first, as they take longest

  [[nodiscard]] FASTATTN_PORTABLE int32_t slices() const {
    return ceil_div(problem.value_size, slice);
  }
  // The blocks of a head. A summary of states has more, for the transition.
  [[nodiscard]] FASTATTN_PORTABLE int32_t parts(bool back) const {
    return slices() + (summarises && !back ? ceil_div(width, slice) : 0);
  }
};

// A block's slice of a state in global memory, which may be absent.
struct Slice {
  StridedMatrix matrix;
  int rows, keys;

  // Calls body(i, element) for the thread's elements.
  template <int kWidth, class Body>
  __device__ __forceinline__ void for_each(const Body& body) const {
    if (matrix.data == nullptr) return;
    const int row = own_channels<kSlice>() + cuda::lane_row();
    float* own = &entry(matrix, row, cuda::lane_column());
    const int64_t down = 8 * matrix.row_stride, across = matrix.column_stride;
#pragma unroll
    for (int i = 0; i < kWidth / 2; i += 4, own += 8 * across) {
      if (cuda::column_of(i) >= keys) break;
      if (row < rows) body(i, own[0]), body(i + 1, own[across]);
      if (row + 8 < rows) body(i + 2, own[down]), body(i + 3, own[down + across]);
    }
  }
};

// One block's work. With kOutputs that is Pass::kOutputs, and else either of the others.
template <class Machine, class T, int kWidth, bool kOutputs>
class Sweep {
 public:
  using OwnStage = Stage<T, kWidth>;

  __device__ __forceinline__ explicit Sweep(const SweepParams& params)
      : params_(params), back_(!kOutputs && blockIdx.x < params.gradient_blocks) {
    const int block = static_cast<int>(blockIdx.x - (back_ ? 0 : params.gradient_blocks));
    const int part = block % params.parts(back_);
    work_ = find_work(params.division, block / params.parts(back_));
    is_transition_ = !kOutputs && part >= params.slices();
    first_row_ = (is_transition_ ? part - params.slices() : part) * params.slice;
    rows_ = min((is_transition_ ? kWidth : params.problem.value_size) - first_row_, params.slice);
    const int lead = min(params.lead * kTokens, work_.length);
    if (is_stretch(Stretch::kLead)) work_.length = lead;
    // A sequence with a fault has no lead any more, and keeps its state.
    if (is_stretch(Stretch::kRest) && lead > 0)
      work_.start += lead, work_.position += lead, work_.length -= lead, work_.before = 1;
    // The loops then keep their counters and addresses in uniform registers.
    work_.length = cuda::uniform(work_.length);
  }

  // Nothing follows from the summary of the segment that comes last.
  [[nodiscard]] __device__ __forceinline__ bool is_needed() const {
    if (kOutputs || !work_.active || !params_.summarises) return work_.active;
    return !is_last() || (is_transition_ && params_.gradient_blocks > 0);
  }
  [[nodiscard]] __device__ __forceinline__ int steps() const {
    return ceil_div(work_.length, kTokens);
  }
  [[nodiscard]] __device__ __forceinline__ int rows() const { return rows_; }
  [[nodiscard]] __device__ __forceinline__ bool per_channel() const {
    return params_.decayed != nullptr;
  }

  // For the block's first kThreads.
  template <int kThreads>
  [[nodiscard]] __device__ __forceinline__ Mover<T, kWidth, kThreads> mover() const {
    const bool stores = kOutputs || (back_ && !params_.summarises);
    return {params_,
            work_,
            {back_, kOutputs || back_, stores, first_row_, is_transition_ ? 0 : rows_, rows_}};
  }

  // The computing warps take their rows through all steps. acquire(n) gives step n's stage, and
  // release(n) follows when the warp is done with it.
  template <class Acquire, class Release>
  __device__ __forceinline__ void compute(const Acquire& acquire, const Release& release) const {
    if constexpr (kOutputs) {
      compute<Pass::kOutputs>(acquire, release);
    } else if (back_) {
      compute<Pass::kGradients>(acquire, release);
    } else {
      compute<Pass::kStates>(acquire, release);
    }
  }

 private:
  [[nodiscard]] __device__ __forceinline__ bool is_stretch(Stretch stretch) const {
    return kOutputs && params_.stretch == stretch;
  }
  [[nodiscard]] __device__ __forceinline__ bool is_first() const {
    return (back_ ? work_.after : work_.before) == 0;
  }
  [[nodiscard]] __device__ __forceinline__ bool is_last() const {
    return (back_ ? work_.before : work_.after) == 0;
  }

  // The block's rows of a summary, and of a state.
  [[nodiscard]] __device__ __forceinline__ Slice summary() const {
    const auto& [transitions, states, gradients] = params_.summaries;
    const int place = work_.place >= 0 ? work_.place : work_.sequence;
    const int64_t index = int64_t{place} * params_.problem.heads + work_.head;
    const int height = is_transition_ ? kWidth : 16 * params_.value_blocks();
    return {{is_transition_ ? transitions
             : back_        ? gradients
                            : states,
             FASTATTN_DTYPE_FLOAT32, (index * height + first_row_) * kWidth, kWidth, 1},
            round_up(rows_, 16),
            kWidth};
  }
  [[nodiscard]] __device__ __forceinline__ Slice given(const StridedMatrix& state) const {
    return {state.from(first_row_, 0), rows_, params_.problem.key_size};
  }

  template <Pass kPass, class Acquire, class Release>
  __device__ __forceinline__ void compute(const Acquire& acquire, const Release& release) const {
    const DeltaBackwardProblem& p = params_.problem;
    const bool summarises = !kOutputs && params_.summarises;
    const int own_rows = cuda::uniform(own_channels<kSlice>());
    cuda::Fragment<kWidth> state{};
    if (!summarises) {
      const Slice from = work_.place >= 0 || !is_first()
                             ? summary()
                             : given(state_of(back_ ? p.dout : p.in, work_));
      from.for_each<kWidth>([&](int i, float element) { state.x[i] = element; });
      if (std::is_same_v<T, cuda::Half> && kPass != Pass::kStates && is_first()) {
        given(params_.kept.of(work_.sequence, work_.head))
            .template for_each<kWidth>([&](int i, float& element) { element = state.x[i]; });
      }
    } else if (kPass == Pass::kStates &&
               is_transition_) {  // what an identity becomes without values
      const int diagonal = first_row_ + own_rows + cuda::lane_row() - cuda::lane_column();
#pragma unroll
      for (int i = 0; i < kWidth / 2; ++i)
        state.x[i] = cuda::column_of(i) - 8 * cuda::half_of(i) == diagonal ? 1 : 0;
    }

    const int saved = summarises || own_rows >= rows_ ? -1 : (first_row_ + own_rows) / 16;
    const Chunks chunks(work_, p.heads, kPass == Pass::kGradients);
    bool overflows = false;
#pragma unroll 1
    for (int n = 0; n < steps(); ++n) {
      OwnStage& stage = acquire(n);
      if (own_rows >= round_up(rows_, Machine::kRowsAtOnce)) continue;
      const auto take = [&]<bool kFine>(std::bool_constant<kFine>) {
        const Step<Machine, T, kWidth, kFine> step{params_, stage, chunks.at(n), saved};
        if constexpr (kPass == Pass::kGradients) {
          step.retreat(state);
        } else {
          overflows |= step.template advance<kOutputs>(state);
        }
      };
      if (cuda::uniform(static_cast<int>(stage.factors.fine)) != 0) {
        take(std::true_type{});
      } else {
        take(std::false_type{});
      }
      release(n);
    }

    if (overflows || overflowed<T>(state))
      params_.overflows[work_.sequence * p.heads + work_.head] = true;
    if (!summarises && (kPass == Pass::kStates || !is_last())) return;
    const Slice to = summarises || is_stretch(Stretch::kLead)
                         ? summary()
                         : given(state_of(back_ ? p.din : p.out, work_));
    to.for_each<kWidth>([&](int i, float& element) { element = state.x[i]; });
  }

  const SweepParams& params_;
  bool back_, is_transition_;
  int first_row_, rows_;
  Work work_;
};

template <class Machine, class T, int kWidth, bool kOutputs>
__global__ void __launch_bounds__(Machine::kThreads, 1)
    delta_sweep_kernel(const __grid_constant__ SweepParams params) {
  auto& shared = cuda::dynamic_shared<typename Machine::template Shared<Stage<T, kWidth>>>();
  if (kOutputs && params.stretch == Stretch::kLead) cuda::release_next_kernel();
  const Sweep<Machine, T, kWidth, kOutputs> sweep(params);
  if (cuda::uniform(sweep.is_needed() ? 1 : 0) != 0) Machine::run(shared, sweep);
}

template <class Machine>
void sweep(const Params& params, bool summarises, const Launch& launch) {
  const bool backward = params.saved != nullptr;
  const Division& division = params.division;
  const int64_t heads = summarises ? int64_t{division.places} * division.heads : division.blocks();
  SweepParams own{params, summarises, kSlice / 2, 0};
  const auto gradient_blocks = [&] { return backward ? heads * own.parts(true) : 0; };
  const auto blocks = [&] { return gradient_blocks() + heads * own.parts(false); };
  // Half slices take less time for each step, but load the keys twice.
  if (blocks() > launch.parallelism) own.slice = kSlice;
  own.gradient_blocks = gradient_blocks();
  cuda::with_16_bit_type(params.problem.dtype, [&](auto type) {
    with_width(params.width, [&](auto width) {
      using T = decltype(type);
      constexpr int kWidth = decltype(width)::value;
      const cuda::Grid grid{blocks(), Machine::kThreads,
                            sizeof(typename Machine::template Shared<Stage<T, kWidth>>)};
      if (backward || summarises) {
        cuda::launch_kernel<delta_sweep_kernel<Machine, T, kWidth, false>>(grid, launch.stream,
                                                                           own);
      } else {
        cuda::launch_kernel<delta_sweep_kernel<Machine, T, kWidth, true>>(grid, launch.stream, own);
      }
    });
  });
}

}  // namespace fastattn::recurrence::delta

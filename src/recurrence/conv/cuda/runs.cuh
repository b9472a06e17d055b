// How the convolution's blocks divide a batch. A block takes a run of one sequence's tokens in a
// band of channels, and each of its threads walks down the run with a window of inputs.
#pragma once

#include <bit>

#include "recurrence/conv/cuda/access.cuh"
#include "recurrence/cuda/first_fault.cuh"

namespace fastattn::recurrence::conv {

inline constexpr int kShortestRun = 16;  // beyond the taps, so only a first run meets the state
inline constexpr int64_t kWantedColumns = 1 << 20;  // runs times channels: a few waves of blocks

struct Runs {
  Division division;
  FaultSink faults;
  int32_t length;        // tokens
  int32_t per_sequence;  // if padded
  int32_t count;         // some of a ragged batch's stay empty
  int32_t bands;
  bool whole_states;  // a thread reaches its channels of a state in one access
};

// Whether every sequence is full and has its own state.
FASTATTN_PORTABLE bool is_plain(const Batch& batch) {
  return batch.axis.table == nullptr && batch.slots.data == nullptr;
}

// Only offsets and slots need the survey.
inline bool needs_survey(const Batch& batch) {
  return batch.axis.ragged || batch.slots.data != nullptr;
}

inline int run_length(const ConvProblem& p, int longest) {
  const int64_t wanted = p.batch.total_rows() * p.channels / kWantedColumns;
  return static_cast<int>(
      std::bit_floor<uint64_t>(std::clamp<int64_t>(wanted, kShortestRun, longest)));
}

// All but the bands.
inline Runs divide_runs(const ConvProblem& p, int length, WorkspaceCutter& cutter,
                        Findings& findings) {
  const Batch& batch = p.batch;
  Runs runs{};
  runs.division = {batch, 1, nullptr, nullptr, nullptr};
  if (needs_survey(batch)) {
    runs.division = divide(p.sequences(), cutter);
    findings.growing_heads = cutter.take<int32_t>(batch.count);
  }
  runs.length = length;
  runs.per_sequence = std::max(ceil_div(batch.axis.extent, runs.length), 1);
  runs.count = batch.axis.ragged ? batch.axis.extent / runs.length + std::max(batch.count, 1)
                                 : batch.count * runs.per_sequence;
  return runs;
}

// Launches the kernel, whose bands have `width` channels, after the survey if there is one.
template <auto kKernel, class A, class Params>
void launch_runs(Params& params, int width, const Findings& findings, const Launch& launch) {
  const ConvProblem& p = params.problem;
  Runs& runs = params.runs;
  runs.faults = launch.faults;
  // Without channels, one band is left to record the fault.
  runs.bands = std::max(ceil_div(p.channels, width), 1);
  runs.whole_states = A::takes(p.in) && A::takes(p.out);
  const bool surveys = needs_survey(p.batch);
  if (surveys) survey_batch(p.sequences(), runs.division, findings, launch);
  cuda::launch_kernel<kKernel>(
      {int64_t{runs.count} * runs.bands, kThreads, 0, surveys && launch.overlaps}, launch.stream,
      params);
}

struct Run {
  int index;  // in the batch
  int sequence, channel;
  Member member;
  int begin;  // within the sequence; negative if this is no run

  // Rows of the token axis.
  [[nodiscard]] __device__ __forceinline__ Range rows(int from, int to) const {
    return {member.start + from, member.start + to};
  }
};

// Block 0 also records the batch's first fault, so all of a block's threads call this.
// The thread's first channel is `own` within a band of `width`.
__device__ __forceinline__ Run find_run(const Runs& runs, int width, int own) {
  const Division& division = runs.division;
  const Batch& batch = division.batch;
  cuda::wait_for_previous_kernel();
  if (blockIdx.x == 0 && !is_plain(batch)) {
    const int b = first_where(batch.count, [&](int i) { return member_of(division, i).faulty(); });
    if (b != INT_MAX && thread_index() == 0)
      cuda::record_fault(runs.faults, member_of(division, b).fault);
  }
  const auto block = static_cast<int>(blockIdx.x);
  Run run{block / runs.bands, 0, block % runs.bands * width + own, {}, -1};
  if (batch.count == 0) return run;
  const auto first_run = [&](int b) {
    return batch.axis.ragged ? position_of(division, b) / runs.length + b : b * runs.per_sequence;
  };
  if (!batch.axis.ragged) run.sequence = run.index / runs.per_sequence;
  for (int end = batch.axis.ragged ? batch.count : 0; end - run.sequence > 1;) {
    const int middle = (run.sequence + end) / 2;
    (first_run(middle) <= run.index ? run.sequence : end) = middle;
  }
  run.member = member_of(division, run.sequence);
  run.begin = (run.index - first_run(run.sequence)) * runs.length;
  return run;
}

// Calls fill(rows, value) for the block's share of the rows that hold no token: the run's padding,
// and of a ragged batch's rows before and after its sequences, those that the run's index names.
template <class Fill>
__device__ __forceinline__ void for_blank_rows(const Runs& runs, const Run& run, const Fill& fill) {
  const Division& division = runs.division;
  const Batch& batch = division.batch;
  const Member& member = run.member;
  if (is_plain(batch)) return;
#pragma unroll 1
  for (int part = 0; part < (batch.axis.ragged ? 3 : 1); ++part) {
    Range rows{};
    if (part > 0 && run.index <= batch.axis.extent / runs.length) {
      const int extent = batch.axis.extent, first = run.index * runs.length;
      rows = {first, min(first + runs.length, extent)};
      if (batch.count > 0 && part == 1) rows.end = min(rows.end, position_of(division, 0));
      if (batch.count > 0 && part == 2) {
        const int last = max(division.highest[batch.count - 1], batch.axis.entry(batch.count));
        rows.begin = max(first, min(last, extent));
      }
    } else if (part == 0 && run.begin >= 0 && run.begin < member.rows) {
      rows = run.rows(max(run.begin, member.length), min(run.begin + runs.length, member.rows));
    }
    fill(rows, part == 0 && member.faulty() ? nanf("") : 0.0F);
  }
}

template <class A>
__device__ __forceinline__ void fill_blank_rows(const Runs& runs, const Run& run,
                                                const Rows& stream, const Place& place,
                                                typename A::Shared& shared) {
  for_blank_rows(runs, run, [&](Range rows, float value) {
    Values<A::kWidth> blank;
#pragma unroll
    for (float& x : blank.x) x = value;
    typename A::Writer output(stream, place, shared, rows.begin, rows);
#pragma unroll 1
    for (int first = rows.begin; first < rows.end; first += A::kGroup) {
#pragma unroll 1
      for (int i = 0; i < A::kGroup; ++i) output.put(i, blank);
      output.end_group();
    }
  });
}

// The weights, and the latest kTaps inputs. A filter of fewer taps uses the last entries, and skips
// the others, whose zeros would turn an infinite input into NaN.
template <class A>
struct Window {
  static constexpr int kTaps = A::kTaps, kWidth = A::kWidth, kPast = kTaps - 1;

  int skipped;
  Values<kWidth> weights[kTaps], bias, x[kTaps];

  __device__ __forceinline__ Window(const ConvProblem& p, int channel) : skipped(kTaps - p.taps) {
    const StridedMatrix& w = p.weight;
    cuda::AnyElement biases[kWidth];
#pragma unroll
    for (int c = 0; c < kWidth; ++c) {
      biases[c] = {p.bias.data, p.bias.dtype, (channel + c) * p.bias.row_stride,
                   p.bias.data != nullptr && channel < p.channels};
    }
    if (kWidth * kTaps == 16 && skipped == 0 && w.column_stride == 1 && w.row_stride == kTaps &&
        reinterpret_cast<uintptr_t>(w.data) % 16 == 0) {
      const int64_t offset = int64_t{channel} * kTaps;
      const cuda::AnyChunk halves[2] = {{w.data, w.dtype, offset, channel < p.channels},
                                        {w.data, w.dtype, offset + 8, channel < p.channels}};
#pragma unroll
      for (int n = 0; n < kWidth * kTaps; ++n)
        weights[n % kTaps].x[n / kTaps] = halves[n / 8][n % 8];
    } else {
      cuda::AnyElement each[kWidth * kTaps];
#pragma unroll
      for (int n = 0; n < kWidth * kTaps; ++n) {
        each[n] = {w.data, w.dtype, w.from(channel + n / kTaps, n % kTaps - skipped).offset,
                   n % kTaps >= skipped && channel < p.channels};
      }
#pragma unroll
      for (int n = 0; n < kWidth * kTaps; ++n)
        weights[n % kTaps].x[n / kTaps] = each[n].get(w.dtype);
    }
#pragma unroll
    for (int c = 0; c < kWidth; ++c) bias.x[c] = biases[c].get(p.bias.dtype);
  }

  // Takes the next input, and gives the sums that it ends.
  __device__ __forceinline__ Values<kWidth> push(const Values<kWidth>& input) {
    Values<kWidth> sums = bias;
#pragma unroll
    for (int i = 0; i < kTaps; ++i) {
      x[i] = i < kPast ? x[(i + 1) % kTaps] : input;
      if (i >= skipped) sums.add(weights[i], x[i]);
    }
    return sums;
  }
};

// The inputs before one of a sequence's tokens, as they were loaded.
template <class A>
struct Past {
  static constexpr int kCount = A::kTaps - 1;
  typename A::Packet packets[kCount]{};

  __device__ __forceinline__ Past(const ConvProblem& p, const Runs& runs, const Run& run,
                                  int token) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int t = token - kCount + i;
      if (i < A::kTaps - p.taps || run.channel >= p.channels) continue;
      if (t >= 0) {
        packets[i].load(p.x, p.dtype, run.sequence, run.member.start + t, run.channel, true);
      } else if (p.in.data != nullptr) {
        packets[i].load(p.in, p.dtype, run.member.state_row, p.taps - 1 + t, run.channel,
                        runs.whole_states);
      }
    }
  }

  __device__ __forceinline__ void fill(Window<A>& window, fastattn_dtype dtype) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) window.x[i + 1] = packets[i].values(dtype);
  }
};

__device__ __forceinline__ float sigmoid(float x) {
  return cuda::fast_reciprocal(1 + cuda::fast_exp2(-cuda::kLog2E * x));
}

__device__ __forceinline__ float silu_slope(float x) {
  const float gate = sigmoid(x);
  return gate * fmaf(x, 1 - gate, 1);
}

}  // namespace fastattn::recurrence::conv

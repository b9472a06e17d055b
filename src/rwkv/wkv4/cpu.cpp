// WKV-4. A task takes one sequence's strip of channels through time, a chunk of tokens at a time.
#include "rwkv/cpu.h"

namespace fastattn::rwkv {
namespace {

constexpr int kStrip = 64, kChunk = 32;

struct StripState {
  float aa[kStrip], bb[kStrip], pp[kStrip];

  cpu::WkvRows rows() { return {aa, bb, pp}; }
};

// One thread's tiles, and the strip that it is at.
class Strip {
 public:
  explicit Strip(const Recurrence& recurrence) : recurrence_(recurrence) {}

  void move_to(int first_channel) {
    first = first_channel;
    width = std::min(kStrip, recurrence_.channels - first);
    for (int j = 0; j < width; ++j) {
      w_[j] = std::max(recurrence_.w[first + j], kFreshExponent);
      u_[j] = recurrence_.u[first + j];
    }
  }

  // An absent state is (0, 0, absent_pp).
  [[nodiscard]] StripState read(const WkvState& source, int row, float absent_pp) const {
    StripState state{};
    std::ranges::fill(state.pp, absent_pp);
    if (source.aa.data == nullptr) return state;
    cpu::load(tile(state.aa, 1), source.aa.from(row, first));
    cpu::load(tile(state.bb, 1), source.bb.from(row, first));
    cpu::load(tile(state.pp, 1), source.pp.from(row, first));
    return state;
  }

  void write(const WkvState& destination, int row, StripState state) const {
    if (destination.aa.data == nullptr) return;
    cpu::store(destination.aa.from(row, first), tile(state.aa, 1));
    cpu::store(destination.bb.from(row, first), tile(state.bb, 1));
    cpu::store(destination.pp.from(row, first), tile(state.pp, 1));
  }

  // Takes the state over the chunk that starts at `token`. The result has the chunk's history
  // if `record`, and otherwise y in place of v.
  cpu::WkvSteps advance(const WkvStreams& streams, int token, int length, StripState& state,
                        bool record) {
    const int count = std::min(kChunk, length - token);
    const cpu::WkvSteps steps{tile(k_, count), tile(v_, count), w_, u_,
                              record ? cpu::WkvRows{aa_, bb_, pp_} : cpu::WkvRows{}};
    cpu::load(steps.k, streams.k.from(token, first));
    cpu::load(steps.v, streams.v.from(token, first));
    cpu::vector_kernels().wkv_forward(steps, state.rows());
    return steps;
  }

  [[nodiscard]] cpu::Tile tile(float* data, int rows) const { return {data, rows, width, kStrip}; }

  int first = 0, width = 0;

 private:
  const Recurrence& recurrence_;
  alignas(64) float w_[kStrip]{}, u_[kStrip]{};
  using Chunk = float[kChunk * kStrip];
  Chunk k_{}, v_{}, aa_{}, bb_{}, pp_{};
};

// Calls visit(strip, b) for each strip of each sequence.
template <class Visit>
void for_each_strip(const Recurrence& recurrence, int sequences, int threads, const Visit& visit) {
  const int64_t strips = ceil_div(recurrence.channels, kStrip);
  cpu::parallel_for(
      threads, sequences * strips, [&] { return Strip(recurrence); },
      [&](Strip& strip, int64_t task) {
        strip.move_to(static_cast<int>(task % strips * kStrip));
        visit(strip, static_cast<int>(task / strips));
      });
}

// Turns dpp into the part that the kernel carries (sign -1), or back (sign 1).
void shift_exponent_gradient(StripState& gradient, const StripState& state, double sign) {
  for (int j = 0; j < kStrip; ++j) {
    const double through_sums =
        double{gradient.aa[j]} * state.aa[j] + double{gradient.bb[j]} * state.bb[j];
    gradient.pp[j] = static_cast<float>(gradient.pp[j] + sign * through_sums);
  }
}

struct ParameterGradient {
  double dw = 0, du = 0;
};

// Keeps the state at the start of each chunk, and recomputes the rest on the way back.
void backward_strip(const WkvBackwardProblem& p, Strip& strip, int b, int length,
                    ParameterGradient* sums) {
  StripState gradient = strip.read(p.dout, b, 0);
  if (length == 0) return strip.write(p.din, b, gradient);

  const WkvStreams streams{sequence_of(p.k, b), sequence_of(p.v, b), {}};
  StripState state = strip.read(p.recurrence.in, b, kFreshExponent);
  std::vector<StripState> starts;
  for (int token = 0; token < length; token += kChunk) {
    starts.push_back(state);
    strip.advance(streams, token, length, state, true);
  }
  if (p.dout.aa.data != nullptr) shift_exponent_gradient(gradient, state, -1);

  float dy[kChunk * kStrip]{}, dw[kStrip], du[kStrip];
  for (int chunk = static_cast<int>(starts.size()) - 1; chunk >= 0; --chunk) {
    const int token = chunk * kChunk;
    state = starts[chunk];
    const cpu::WkvSteps steps = strip.advance(streams, token, length, state, true);
    cpu::load(strip.tile(dy, steps.k.rows), sequence_of(p.dy, b).from(token, strip.first));
    cpu::vector_kernels().wkv_backward(steps, dy, gradient.rows(), dw, du);
    cpu::store(sequence_of(p.dk, b).from(token, strip.first), steps.k);
    cpu::store(sequence_of(p.dv, b).from(token, strip.first), steps.v);
    for (int j = 0; j < strip.width; ++j) {
      sums[j].dw += dw[j];
      sums[j].du += du[j];
    }
  }
  shift_exponent_gradient(gradient, starts.front(), 1);
  strip.write(p.din, b, gradient);
}

}  // namespace

void run_recurrence(const Recurrence& recurrence, const Members& members,
                    const std::function<WkvStreams(int)>& streams_of, int threads) {
  for_each_strip(recurrence, members.count(), threads, [&](Strip& strip, int b) {
    const Member& member = members[b];
    if (member.state_row < 0) return;
    const WkvStreams streams = streams_of(b);
    StripState state = strip.read(recurrence.in, member.state_row, kFreshExponent);
    for (int token = 0; token < member.length; token += kChunk) {
      cpu::store(streams.y.from(token, strip.first),
                 strip.advance(streams, token, member.length, state, false).v);
    }
    strip.write(recurrence.out, member.state_row, state);
  });
}

void run_cpu(const WkvProblem& problem, const Launch& launch) {
  const Members members(problem.batch);
  const auto streams_of = [&](int b) {
    return WkvStreams{sequence_of(problem.k, b), sequence_of(problem.v, b),
                      sequence_of(problem.y, b)};
  };
  run_recurrence(problem.recurrence, members, streams_of, launch.parallelism);
  members.fill_gaps(problem.y, problem.recurrence.channels, launch.parallelism);
  members.report_fault();
}

void run_cpu(const WkvBackwardProblem& problem, const Launch& launch) {
  const Members members(problem.batch);
  const int channels = problem.recurrence.channels;
  std::vector<ParameterGradient> sums(static_cast<size_t>(members.count()) * channels);
  const auto sums_of = [&](int64_t b, int channel) { return &sums[b * channels + channel]; };
  for_each_strip(problem.recurrence, members.count(), launch.parallelism, [&](Strip& strip, int b) {
    ParameterGradient* own = sums_of(b, strip.first);
    backward_strip(problem, strip, b, members[b].length, own);
    if (members[b].faulty()) std::fill_n(own, strip.width, ParameterGradient{kNan, kNan});
  });
  for (int channel = 0; channel < channels; ++channel) {
    ParameterGradient total;
    for (int b = 0; b < members.count(); ++b) {
      total.dw += sums_of(b, channel)->dw;
      total.du += sums_of(b, channel)->du;
    }
    problem.dw[channel] = static_cast<float>(total.dw);
    problem.du[channel] = static_cast<float>(total.du);
  }
  members.fill_gaps(problem.dk, channels, launch.parallelism);
  members.fill_gaps(problem.dv, channels, launch.parallelism);
  members.report_fault();
}

}  // namespace fastattn::rwkv

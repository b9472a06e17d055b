// The short convolution on the CPU. A task is a band of channels: of one sequence in forward, and
// of all in backward, whose sums then have one order.
#include <algorithm>
#include <vector>

#include "recurrence/conv/kernels.h"
#include "recurrence/cpu/schedule.h"

namespace fastattn::recurrence {
namespace {

using cpu::Scratch;
using cpu::Tile;

constexpr int kBand = 128;  // channels
constexpr int kChunk = 32;  // tokens that are converted at a time

int band_count(const ConvProblem& problem) { return ceil_div(problem.channels, kBand); }

// A window that moves along a sequence: the W - 1 rows of the past, then a chunk.
class Band {
 public:
  explicit Band(const ConvProblem& problem) : problem_(problem) {}

  void forward(const HeadTask& task) {
    move_to(task.head);
    read_state(x_, problem_.in, task);
    for (int token = 0; token < task.member.length; token += kChunk) {
      const int count = convolve(task, token);
      if (problem_.silu) cpu::multiply(rows(sums_, 0, count), rows(sigmoids_, 0, count));
      cpu::store(stream_of(problem_.y, task, token), rows(sums_, 0, count));
      slide(x_, count);
    }
    if (problem_.out.data != nullptr) cpu::store(state_of(problem_.out, task), rows(x_, 0, past_));
  }

 protected:
  void move_to(int band) {
    first_ = band * kBand;
    width_ = std::min(kBand, problem_.channels - first_);
    cpu::load(rows(weights_, 0, problem_.taps), problem_.weight.from(first_, 0).transposed());
    if (problem_.bias.data != nullptr)
      cpu::load(rows(bias_, 0, 1), problem_.bias.from(first_, 0).transposed());
  }

  [[nodiscard]] Tile rows(const Scratch& buffer, int first, int count) const {
    return {buffer[first], count, width_, buffer.tile.stride};
  }
  [[nodiscard]] cpu::Matrix stream_of(const Rows& stream, const HeadTask& task, int token) const {
    return cpu::matrix_of(stream, problem_.dtype, task.sequence, task.member.start + token, 0)
        .from(0, first_);
  }
  [[nodiscard]] cpu::Matrix state_of(const Rows& states, const HeadTask& task) const {
    return cpu::matrix_of(states, problem_.dtype, task.member.state_row, 0, 0).from(0, first_);
  }

  void read_state(const Scratch& window, const Rows& states, const HeadTask& task) const {
    if (states.data == nullptr) return cpu::fill(rows(window, 0, past_), 0);
    cpu::load(rows(window, 0, past_), state_of(states, task));
  }

  // Loads the chunk from `token` on, fills sums_ and sigmoids_, and gives its count of tokens.
  [[nodiscard]] int convolve(const HeadTask& task, int token) const {
    const int count = std::min(kChunk, task.member.length - token);
    cpu::load(rows(x_, past_, count), stream_of(problem_.x, task, token));
    for (int t = 0; t < count; ++t) {
      std::copy_n(bias_[0], width_, sums_[t]);
      for (int i = 0; i <= past_; ++i) add_products(sums_[t], weights_[i], x_[t + i]);
      if (!problem_.silu) continue;
      std::copy_n(sums_[t], width_, sigmoids_[t]);
      cpu::vector_kernels().sigmoid_row(sigmoids_[t], width_);
    }
    return count;
  }

  void add_products(float* sums, const float* a, const float* b) const {
    for (int j = 0; j < width_; ++j) sums[j] += a[j] * b[j];
  }

  void slide(const Scratch& window, int count) const {
    for (int i = 0; i < past_; ++i) std::copy_n(window[count + i], width_, window[i]);
  }

  const ConvProblem& problem_;
  const int past_ = problem_.taps - 1;
  int first_ = 0, width_ = 0;  // the channels
  Scratch x_{past_ + kChunk, kBand}, sums_{kChunk, kBand}, sigmoids_{kChunk, kBand};
  Scratch weights_{kMaxTaps, kBand}, bias_{1, kBand};
};

// dx_ is a window like x_. Token t completes its row t, which belongs to the input W - 1 earlier.
class BandGradient : Band {
 public:
  explicit BandGradient(const ConvBackwardProblem& problem) : Band(problem), gradients_(problem) {}

  void backward(int band, const Schedule& schedule) {
    move_to(band);
    std::ranges::fill(totals_, schedule.faulty() ? cpu::kNan : 0);
    for (const HeadTask& task : schedule.sequences()) backward_sequence(task);
    for (int i = 0; i <= problem_.taps; ++i) {
      for (int j = 0; j < width_; ++j) parts_[i][j] = static_cast<float>(totals_[i * kBand + j]);
    }
    cpu::store(gradients_.dweight.from(first_, 0).transposed(), rows(parts_, 0, problem_.taps));
    if (gradients_.dbias.data != nullptr)
      cpu::store(gradients_.dbias.from(first_, 0).transposed(), rows(parts_, problem_.taps, 1));
  }

 private:
  void backward_sequence(const HeadTask& task) {
    read_state(x_, problem_.in, task);
    read_state(dout_, gradients_.dout, task);
    cpu::fill(rows(dx_, 0, past_), 0);
    for (int token = 0; token < task.member.length; token += kChunk) {
      const int count = convolve(task, token);
      cpu::load(rows(dy_, 0, count), stream_of(gradients_.dy, task, token));
      backward_chunk(count);
      store_rows(task, token, count);
      slide(x_, count);
      slide(dx_, count);
    }
    for (int i = 0; i < past_; ++i) {
      for (int j = 0; j < width_; ++j) dx_[i][j] += dout_[i][j];
    }
    store_rows(task, task.member.length, past_);
  }

  void backward_chunk(int count) {
    cpu::fill(rows(dx_, past_, count), 0);
    cpu::fill(parts_.tile, 0);
    for (int t = 0; t < count; ++t) {
      float *dsum = dy_[t], *dbias = parts_[problem_.taps];
      const float *sum = sums_[t], *sigmoid = sigmoids_[t];
      if (problem_.silu) {
        for (int j = 0; j < width_; ++j) dsum[j] *= sigmoid[j] * (1 + sum[j] * (1 - sigmoid[j]));
      }
      for (int j = 0; j < width_; ++j) dbias[j] += dsum[j];
      for (int i = 0; i <= past_; ++i) {
        add_products(dx_[t + i], weights_[i], dsum);
        add_products(parts_[i], x_[t + i], dsum);
      }
    }
    for (int i = 0; i <= problem_.taps; ++i) {
      for (int j = 0; j < width_; ++j) totals_[i * kBand + j] += parts_[i][j];
    }
  }

  // The first rows of the window at `token`: those of the state, then those of x.
  void store_rows(const HeadTask& task, int token, int count) const {
    const int in_state = std::clamp(past_ - token, 0, count);
    if (in_state > 0 && gradients_.din.data != nullptr)
      cpu::store(state_of(gradients_.din, task).from(token, 0), rows(dx_, 0, in_state));
    if (in_state < count) {
      cpu::store(stream_of(gradients_.dx, task, token + in_state - past_),
                 rows(dx_, in_state, count - in_state));
    }
  }

  const ConvBackwardProblem& gradients_;
  Scratch dy_{kChunk, kBand}, dx_{past_ + kChunk, kBand}, dout_{past_, kBand};
  // The gradients of the taps, then that of the bias: over a chunk, and over the batch.
  Scratch parts_{problem_.taps + 1, kBand};
  std::vector<double> totals_ = std::vector<double>(size_t{kMaxTaps + 1} * kBand);
};

}  // namespace

void run_cpu(const ConvProblem& p, const Launch& launch) {
  const Schedule schedule(p.sequences(), launch);
  const int bands = band_count(p);
  cpu::parallel_for(
      launch.parallelism, std::ssize(schedule.sequences()) * bands, [&] { return Band(p); },
      [&](Band& band, int64_t index) {
        HeadTask task = schedule.sequences()[index / bands];
        task.head = static_cast<int32_t>(index % bands);
        band.forward(task);
      });
  schedule.fill_gaps(p.y, p.dtype, 1, p.channels);
  schedule.report_fault();
}

void run_cpu(const ConvBackwardProblem& p, const Launch& launch) {
  const Schedule schedule(p.sequences(), launch);
  cpu::parallel_for(
      launch.parallelism, band_count(p), [&] { return BandGradient(p); },
      [&](BandGradient& band, int64_t index) { band.backward(static_cast<int>(index), schedule); });
  schedule.fill_gaps(p.dx, p.dtype, 1, p.channels);
  schedule.report_fault();
}

}  // namespace fastattn::recurrence

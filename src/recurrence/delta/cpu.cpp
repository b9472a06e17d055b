// The delta rule on the CPU, token by token. Forward's task is one value head of a sequence, and
// backward's is a key head with all of its value heads.
#include <algorithm>
#include <cmath>
#include <functional>
#include <vector>

#include "recurrence/cpu/schedule.h"
#include "recurrence/delta/kernels.h"

namespace fastattn::recurrence {
namespace {

using cpu::Scratch;
using cpu::Tile;

constexpr int kChunk = 16;  // tokens that are converted at a time

// A thread's buffers. States are held as [key][value], so that S . k needs no sum across lanes.
class DeltaHead {
 public:
  explicit DeltaHead(const DeltaProblem& problem) : problem_(problem) {}

  void forward(const HeadTask& task) {
    task_ = task;
    const Tile& state = state_.tile;
    read_state(state, problem_.in);
    for (int token = 0; token < task.member.length; token += kChunk) {
      load_chunk(token);
      for (int t = 0; t < count_; ++t) {
        step(t, state, state);
        weigh_keys(state, q_[t], y_[t]);
      }
      kernels_.scale(used(y_), problem_.scale);
      cpu::store(chunk_of(problem_.y, problem_.dtype, task.head), used(y_));
    }
    write_state(problem_.out, state);
  }

 protected:
  [[nodiscard]] Scratch chunk(int columns) const {
    return {std::min(kChunk, problem_.batch.axis.extent), columns};
  }
  [[nodiscard]] Tile used(const Scratch& buffer) const {
    return cpu::rows_of(buffer.tile, 0, count_);
  }
  [[nodiscard]] cpu::Matrix chunk_of(const Rows& stream, fastattn_dtype dtype, int head) const {
    return cpu::matrix_of(stream, dtype, task_.sequence, task_.member.start + token_, head);
  }
  [[nodiscard]] int key_head() const { return task_.head / problem_.group(); }

  void read_state(const Tile& state, const States& source) const {
    if (source.data == nullptr) return cpu::fill(state, 0);
    cpu::load(untransposed_.tile, source.of(task_.member.state_row, task_.head));
    cpu::transpose(state, untransposed_.tile);
  }

  void write_state(const States& destination, const Tile& state) const {
    if (destination.data == nullptr) return;
    cpu::transpose(untransposed_.tile, state);
    cpu::store(destination.of(task_.member.state_row, task_.head), untransposed_.tile);
  }

  void load_chunk(int token) {
    const DeltaProblem& p = problem_;
    token_ = token;
    count_ = std::min(kChunk, task_.member.length - token);
    load_keys(q_, p.q, q_factors_);
    load_keys(k_, p.k, k_factors_);
    cpu::load(used(v_), chunk_of(p.v, p.dtype, task_.head));
    cpu::load(used(beta_), chunk_of(p.beta, p.beta_dtype, task_.head));
    if (p.decay == Decay::kNone) return cpu::fill(used(d_), 1);
    const Tile decays{d_[0], count_, p.decay_size(), d_.tile.stride};
    cpu::load(decays, chunk_of(p.log_decay, p.decay_dtype, task_.head));
    for (int t = 0; t < count_; ++t) {
      kernels_.exp_row(d_[t], decays.columns);
      std::fill(d_[t] + decays.columns, d_[t] + keys_, d_[t][0]);
    }
  }

  // Takes the state over the chunk's token t. The two may be the same tile.
  void step(int t, const Tile& before, const Tile& after) const {
    std::transform(k_[t], k_[t] + keys_, d_[t], decayed_k_[t], std::multiplies{});
    weigh_keys(before, decayed_k_[t], error_[t]);
    std::transform(v_[t], v_[t] + values_, error_[t], error_[t], std::minus{});
    std::transform(error_[t], error_[t] + values_, update_[t],
                   [beta = beta_[t][0]](float error) { return beta * error; });
    kernels_.scale_rows_and_add(after, before, d_[t], {k_[t], update_[t]}, {});
  }

  // sums[value] = the sum over the keys of state[key][value] weights[key].
  void weigh_keys(const Tile& state, const float* weights, float* sums) const {
    std::fill_n(sums, values_, 0.0F);
    kernels_.add_lines({state.data, FASTATTN_DTYPE_FLOAT32, 0, state.stride, keys_, values_},
                       weights, sums);
  }

  const DeltaProblem& problem_;
  const cpu::VectorKernels& kernels_ = cpu::vector_kernels();
  const int keys_ = problem_.key_size, values_ = problem_.value_size;
  HeadTask task_{};
  int token_ = 0, count_ = 0;  // the chunk
  Scratch q_ = chunk(keys_), k_ = chunk(keys_), v_ = chunk(values_), d_ = chunk(keys_);
  Scratch beta_ = chunk(1);
  Scratch q_factors_{1, kChunk}, k_factors_{1, kChunk};  // that normalised each token
  // What step() leaves for backward: d * k, v - S . (d * k), and beta times that.
  Scratch decayed_k_ = chunk(keys_), error_ = chunk(values_), update_ = chunk(values_);
  Scratch state_{keys_, values_};

 private:
  void load_keys(const Scratch& buffer, const Rows& stream, const Scratch& factors) const {
    cpu::load(used(buffer), chunk_of(stream, problem_.dtype, key_head()));
    if (!problem_.normalize) return;
    kernels_.dot_rows(used(buffer), used(buffer), factors[0]);
    for (int t = 0; t < count_; ++t) {
      factors[0][t] = 1 / std::sqrt(factors[0][t] + kNormEpsilon);
      kernels_.scale(buffer.row(t), factors[0][t]);
    }
  }

  Scratch y_ = chunk(values_), untransposed_{values_, keys_};
};

// Keeps the state before each chunk and recomputes the rest on the way back, since d may be 0.
class DeltaGradient : DeltaHead {
 public:
  explicit DeltaGradient(const DeltaBackwardProblem& problem)
      : DeltaHead(problem), gradients_(problem) {
    for (int t = 0; t < dy_.tile.rows; ++t) history_.emplace_back(keys_, values_);
  }

  // The task's head is a key head.
  void backward(const HeadTask& task) {
    task_ = task;
    const int chunks = ceil_div(task.member.length, kChunk);
    while (std::ssize(kept_) < chunks)
      kept_.push_back({{keys_, values_}, chunk(keys_), chunk(keys_)});
    for (int member = 0; member < problem_.group(); ++member) {
      task_.head = task.head * problem_.group() + member;
      if (chunks > 0) save_checkpoints(chunks);
      read_state(state_.tile, gradients_.dout);
      for (int index = chunks - 1; index >= 0; --index) backward_chunk(index, member);
      write_state(gradients_.din, state_.tile);
    }
  }

 private:
  // For each chunk: the state before it, and the sums over the group's heads so far.
  struct Kept {
    Scratch checkpoint, dq, dk;
  };

  void save_checkpoints(int chunks) {
    read_state(kept_[0].checkpoint.tile, problem_.in);
    for (int index = 0; index + 1 < chunks; ++index) {
      load_chunk(index * kChunk);
      const Tile& next = kept_[index + 1].checkpoint.tile;
      for (int t = 0; t < kChunk; ++t) step(t, t == 0 ? kept_[index].checkpoint.tile : next, next);
    }
  }

  void backward_chunk(int index, int member) {
    const DeltaBackwardProblem& p = gradients_;
    const Kept& kept = kept_[index];
    const auto before = [&](int t) { return t == 0 ? kept.checkpoint.tile : history_[t - 1].tile; };
    load_chunk(index * kChunk);
    for (int t = 0; t < count_; ++t) step(t, before(t), history_[t].tile);

    cpu::load(used(dy_), chunk_of(p.dy, p.dtype, task_.head));
    kernels_.scale(used(dy_), p.scale);
    if (member == 0) cpu::fill(kept.dq.tile, 0), cpu::fill(kept.dk.tile, 0);
    for (int t = count_ - 1; t >= 0; --t) step_back(t, before(t), history_[t].tile, kept);

    cpu::store(chunk_of(p.dv, p.dtype, task_.head), used(dv_));
    cpu::store(chunk_of(p.dbeta, p.beta_dtype, task_.head), used(dbeta_));
    if (p.decay != Decay::kNone) {
      cpu::store(chunk_of(p.dlog_decay, p.decay_dtype, task_.head),
                 {dlog_decay_[0], count_, p.decay_size(), dlog_decay_.tile.stride});
    }
    if (member + 1 < p.group()) return;
    store_key_gradient(p.dq, kept.dq, q_, q_factors_);
    store_key_gradient(p.dk, kept.dk, k_, k_factors_);
  }

  // Takes state_, which holds the state's gradient, back over the chunk's token t.
  void step_back(int t, const Tile& before, const Tile& after, const Kept& kept) const {
    const Tile& gradient = state_.tile;
    kernels_.add_product(gradient, cpu::transposed(q_.row(t)), dy_.row(t));
    weigh_keys(gradient, k_[t], dv_[t]);
    kernels_.dot_rows(dv_.row(t), error_.row(t), dbeta_[t]);
    kernels_.scale(dv_.row(t), beta_[t][0]);

    float *read = sums_[0], *written = sums_[1], *recalled = sums_[2], *dlog_decay = dlog_decay_[t];
    weigh_values(after, dy_[t], read);
    weigh_values(gradient, update_[t], written);
    weigh_values(before, dv_[t], recalled);
    kernels_.dot_rows(gradient, before, dlog_decay);
    double total = 0;
    for (int j = 0; j < keys_; ++j) {
      kept.dq[t][j] += read[j];
      kept.dk[t][j] += written[j] - d_[t][j] * recalled[j];
      dlog_decay[j] = d_[t][j] * (dlog_decay[j] - k_[t][j] * recalled[j]);
      total += dlog_decay[j];
    }
    if (problem_.decay == Decay::kPerHead) dlog_decay[0] = static_cast<float>(total);
    kernels_.scale(decayed_k_.row(t), -1);
    kernels_.scale_rows_and_add(gradient, gradient, d_[t], {decayed_k_[t], dv_[t]}, {});
  }

  // sums[key] = the sum over the values of state[key][value] weights[value].
  void weigh_values(const Tile& state, float* weights, float* sums) const {
    kernels_.dot_rows(state, {weights, keys_, values_, 0}, sums);
  }

  // Takes `gradient` back through the normalisation, which gave `unit` by these factors.
  void store_key_gradient(const Rows& output, const Scratch& gradient, const Scratch& unit,
                          const Scratch& factors) const {
    for (int t = 0; problem_.normalize && t < count_; ++t) {
      float along = 0;
      kernels_.dot_rows(gradient.row(t), unit.row(t), &along);
      for (int j = 0; j < keys_; ++j)
        gradient[t][j] = factors[0][t] * (gradient[t][j] - along * unit[t][j]);
    }
    cpu::store(chunk_of(output, problem_.dtype, key_head()), used(gradient));
  }

  const DeltaBackwardProblem& gradients_;
  Scratch dy_ = chunk(values_), dv_ = chunk(values_), dlog_decay_ = chunk(keys_);
  Scratch dbeta_ = chunk(1), sums_{3, keys_};
  std::vector<Kept> kept_;
  std::vector<Scratch> history_;  // the state after each token of the chunk
};

}  // namespace

void run_cpu(const DeltaProblem& p, const Launch& launch) {
  const Schedule schedule(p.decays(), launch);
  schedule.for_each_head<DeltaHead>(
      p, p.heads, [](DeltaHead& head, const HeadTask& task) { head.forward(task); });
  schedule.fill_gaps(p.y, p.dtype, p.heads, p.value_size);
  schedule.report_fault();
}

void run_cpu(const DeltaBackwardProblem& p, const Launch& launch) {
  const Schedule schedule(p.decays(), launch);
  schedule.for_each_head<DeltaGradient>(
      p, p.key_heads, [](DeltaGradient& head, const HeadTask& task) { head.backward(task); });
  schedule.fill_gaps(p.dq, p.dtype, p.key_heads, p.key_size);
  schedule.fill_gaps(p.dk, p.dtype, p.key_heads, p.key_size);
  schedule.fill_gaps(p.dv, p.dtype, p.heads, p.value_size);
  schedule.fill_gaps(p.dlog_decay, p.decay_dtype, p.heads, p.decay_size());
  schedule.fill_gaps(p.dbeta, p.beta_dtype, p.heads, 1);
  schedule.report_fault();
}

}  // namespace fastattn::recurrence

#include "recurrence/cpu/head.h"

#include <algorithm>

#include "cpu/batch.h"

namespace fastattn::recurrence {

Head::Head(const Problem& problem)
    : problem_(problem),
      kernels_(cpu::vector_kernels()),
      size_(problem.size),
      wkv7_(problem.version == 7) {}

void Head::forward(const HeadTask& task) {
  move_to(task);
  const cpu::Tile& state = state_.tile;
  read_state(state, problem_.in);
  for (int token = 0; token < task.member.length; token += kChunk) {
    const int count = load_chunk(token);
    for (int t = 0; t < count; ++t) {
      if (wkv7_) {
        step(t, state, state);
        std::fill_n(y_[t], size_, 0.0F);
        add_keys(state, r_[t], y_[t]);
      } else {
        std::ranges::transform(v_[t], v_[t] + size_, y_[t],
                               [weight = bonus(t)](float v) { return weight * v; });
        add_keys(state, r_[t], y_[t]);
        step(t, state, state);
      }
    }
    cpu::store(chunk_of(problem_.y, problem_.dtype), used(y_));
  }
  write_state(problem_.out, state);
}

void Head::move_to(const HeadTask& task) {
  task_ = task;
  if (!wkv7_) cpu::load(u_.tile, problem_.u.from(task.head, 0));
}

void Head::read_state(const cpu::Tile& state, const States& source) const {
  if (source.data == nullptr) return cpu::fill(state, 0);
  cpu::load(untransposed_.tile, source.of(task_.member.state_row, task_.head));
  cpu::transpose(state, untransposed_.tile);
}

void Head::write_state(const States& destination, const cpu::Tile& state) const {
  if (destination.data == nullptr) return;
  cpu::transpose(untransposed_.tile, state);
  cpu::store(destination.of(task_.member.state_row, task_.head), untransposed_.tile);
}

int Head::load_chunk(int token) {
  token_ = token;
  count_ = std::min(kChunk, task_.member.length - token);
  cpu::load(used(r_), chunk_of(problem_.r, problem_.dtype));
  cpu::load(used(k_), chunk_of(problem_.k, problem_.dtype));
  cpu::load(used(v_), chunk_of(problem_.v, problem_.dtype));
  if (wkv7_) {
    cpu::load(used(a_), chunk_of(problem_.a, problem_.dtype));
    cpu::load(used(b_), chunk_of(problem_.b, problem_.dtype));
  }
  cpu::load(used(d_), chunk_of(problem_.log_decay, problem_.decay_dtype));
  for (int t = 0; t < count_; ++t) kernels_.exp_row(d_[t], size_);
  return count_;
}

Scratch Head::chunk() const { return {std::min(kChunk, problem_.batch.axis.extent), size_}; }

cpu::Tile Head::used(const Scratch& buffer) const { return cpu::rows_of(buffer.tile, 0, count_); }

cpu::Matrix Head::chunk_of(const Rows& stream, fastattn_dtype dtype) const {
  return cpu::matrix_of(stream, dtype, task_.sequence, task_.member.start + token_, task_.head);
}

void Head::step(int t, const cpu::Tile& before, const cpu::Tile& after) const {
  cpu::Outer correction{};
  if (wkv7_) {
    std::fill_n(sa_[t], size_, 0.0F);
    add_keys(before, a_[t], sa_[t]);
    correction = {b_[t], sa_[t]};
  }
  kernels_.scale_rows_and_add(after, before, d_[t], {k_[t], v_[t]}, correction);
}

void Head::add_keys(const cpu::Tile& state, const float* weights, float* sums) const {
  kernels_.add_lines({state.data, FASTATTN_DTYPE_FLOAT32, 0, state.stride, size_, size_}, weights,
                     sums);
}

float Head::bonus(int t) const {
  std::transform(r_[t], r_[t] + size_, u_[0], ru_[0], std::multiplies{});
  float sum = 0;
  kernels_.dot_rows(ru_.tile, k_.row(t), &sum);
  return sum;
}

// ---- Backward ----

HeadGradient::HeadGradient(const BackwardProblem& problem) : Head(problem), gradients_(problem) {
  for (int t = 0; t < dy_.tile.rows; ++t) history_.emplace_back(size_, size_);
}

void HeadGradient::backward(const HeadTask& task, BatchSums* sums) {
  move_to(task);
  const int chunks = ceil_div(task.member.length, kChunk);
  if (chunks > 0) save_checkpoints(chunks);
  read_state(state_.tile, gradients_.dout);
  for (int index = chunks - 1; index >= 0; --index) backward_chunk(index, sums);
  write_state(gradients_.din, state_.tile);
}

void HeadGradient::save_checkpoints(int chunks) {
  while (std::ssize(checkpoints_) < chunks) checkpoints_.emplace_back(size_, size_);
  read_state(checkpoints_[0].tile, problem_.in);
  for (int index = 0; index + 1 < chunks; ++index) {
    load_chunk(index * kChunk);
    const cpu::Tile& next = checkpoints_[index + 1].tile;
    for (int t = 0; t < kChunk; ++t) step(t, t == 0 ? checkpoints_[index].tile : next, next);
  }
}

void HeadGradient::backward_chunk(int index, BatchSums* sums) {
  const BackwardProblem& p = gradients_;
  const auto before = [&](int t) {
    return t == 0 ? checkpoints_[index].tile : history_[t - 1].tile;
  };
  const int count = load_chunk(index * kChunk);
  for (int t = 0; t < count; ++t) step(t, before(t), history_[t].tile);

  cpu::load(used(dy_), chunk_of(p.dy, p.dtype));
  cpu::fill(used(dv_), 0);
  for (int t = count - 1; t >= 0; --t) {
    if (wkv7_) {
      step_back_wkv7(t, before(t), history_[t].tile);
    } else {
      step_back_wkv6(t, before(t), sums);
    }
  }

  const auto store = [&](const Rows& stream, fastattn_dtype dtype, const Scratch& values) {
    if (stream.data != nullptr) cpu::store(chunk_of(stream, dtype), used(values));
  };
  store(p.dr, p.dtype, dr_);
  store(p.dk, p.dtype, dk_);
  store(p.dv, p.dtype, dv_);
  store(p.da, p.dtype, da_);
  store(p.db, p.dtype, db_);
  store(p.dlog_decay, p.decay_dtype, dlog_decay_);
}

void HeadGradient::step_back_wkv6(int t, const cpu::Tile& before, BatchSums* sums) const {
  const cpu::Tile& gradient = state_.tile;
  dot_values(before, dy_[t], dr_[t]);
  dot_values(gradient, v_[t], dk_[t]);
  add_keys(gradient, k_[t], dv_[t]);
  find_decay_gradient(t, before);
  kernels_.scale_rows_and_add(gradient, gradient, d_[t], {r_[t], dy_[t]}, {});

  const float weight = bonus(t);
  float dweight = 0;
  dot_values(v_.row(t), dy_[t], &dweight);
  for (int j = 0; j < size_; ++j) {
    dr_[t][j] += dweight * u_[0][j] * k_[t][j];
    dk_[t][j] += dweight * u_[0][j] * r_[t][j];
    dv_[t][j] += weight * dy_[t][j];
    sums[j].du += dweight * r_[t][j] * k_[t][j];
    sums[j].dlog_decay += dlog_decay_[t][j];
  }
}

void HeadGradient::step_back_wkv7(int t, const cpu::Tile& before, const cpu::Tile& after) const {
  const cpu::Tile& gradient = state_.tile;
  dot_values(after, dy_[t], dr_[t]);
  kernels_.add_product(gradient, cpu::transposed(r_.row(t)), dy_.row(t));

  dot_values(gradient, v_[t], dk_[t]);
  add_keys(gradient, k_[t], dv_[t]);
  dot_values(gradient, sa_[t], db_[t]);
  cpu::fill(dsa_.tile, 0);
  add_keys(gradient, b_[t], dsa_[0]);
  dot_values(before, dsa_[0], da_[t]);
  find_decay_gradient(t, before);
  kernels_.scale_rows_and_add(gradient, gradient, d_[t], {a_[t], dsa_[0]}, {});
}

void HeadGradient::find_decay_gradient(int t, const cpu::Tile& before) const {
  kernels_.dot_rows(state_.tile, before, dlog_decay_[t]);
  kernels_.scale_columns(dlog_decay_.row(t), d_[t]);
}

void HeadGradient::dot_values(const cpu::Tile& state, float* weights, float* sums) const {
  kernels_.dot_rows(state, {weights, state.rows, size_, 0}, sums);
}

}  // namespace fastattn::recurrence

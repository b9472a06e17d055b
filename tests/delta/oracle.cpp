// The delta rule and its gradients in float64, and the rule that results are judged by.
#include "wkv/oracle.h"

#include <numeric>

#include "delta/rule.h"

namespace fastattn::test::delta {
namespace {

// The most that the root mean square of a tensor's errors may be, relative to that of its values.
double tolerance(const Rule& c) {
  double limit = 5e-3;
  if (c.repeats != Repeats::kNothing) limit = c.beta.value_or(c.most_beta) > 1 ? 2e-2 : 1e-2;
  if (c.dtype == kFloat) return limit / 500;
  return c.dtype == kHalf ? limit / 8 : limit;  // float16 has three more bits
}

// As in WKV, an element may be some tolerances of the tensor's root mean square away, or of half
// the largest magnitude in its row. On entry `allowed` is 1 for each sum, and 0 for what must be
// exact.
void allow(Expected& output, int64_t row_size, const Reference& reference) {
  auto& [want, allowed] = output;
  double count = 0, squares = 0;
  for (size_t i = 0; i < want.size(); ++i) {
    if (allowed[i] != 0) count += 1, squares += want[i] * want[i];
  }
  const double scale = std::max(std::sqrt(squares / std::max(count, 1.0)), reference.least_scale);
  for (int64_t row = 0; row < std::ssize(want); row += row_size) {
    double own = scale;
    for (int64_t i = row; i < row + row_size; ++i) own = std::max(own, std::abs(want[i]) / 2);
    for (int64_t i = row; i < row + row_size; ++i)
      allowed[i] *= wkv::kWorstFactor * reference.most_error * own;
  }
}

double dot(const double* a, const double* b, int count) {
  return std::transform_reduce(a, a + count, b, 0.0);
}

class Oracle {
 public:
  Oracle(const Rule& c, Reference& reference)
      : c_(c), in_(reference.inputs), out_(reference.outputs) {
    for (Values* vectors : {&q_, &k_}) {
      for (auto row = vectors->begin(); row != vectors->end(); row += n_) {
        const double factor = inverse_norm(&*row);
        std::for_each(row, row + n_, [&](double& x) { x *= factor; });
      }
    }
    for (double& d : d_) d = std::exp(d);
  }

  // A state's rows do not depend on each other.
  void run_row(const Sequence& sequence, int head, int row) {
    const int length = sequence.span.length;
    const int64_t at = ((int64_t{sequence.state_row} * c_.heads() + head) * c_.values + row) * n_;
    const auto unit = [&](int t) { return (sequence.span.first + t) * c_.heads() + head; };
    const auto key = [&](int t) { return unit(t) / c_.group * n_; };
    const auto decay = [&](double* x, int t) {
      const double* d = &d_[unit(t) * c_.decays()];
      for (int j = 0, step = c_.decays() > 1 ? 1 : 0; j < n_; ++j) x[j] *= d[j * step];
    };
    Values state(&state_[at], &state_[at] + n_);
    decayed_.resize(int64_t{length} * n_);
    for (int t = 0; t < length; ++t) {
      const double *q = &q_[key(t)], *k = &k_[key(t)];
      const int64_t value = unit(t) * c_.values + row;
      decay(state.data(), t);
      std::ranges::copy(state, &decayed_[int64_t{t} * n_]);
      const double update = beta_[unit(t)] * (v_[value] - dot(state.data(), k, n_));
      for (int j = 0; j < n_; ++j) state[j] += update * k[j];
      *sum(y_, value, 1) = scale_ * dot(state.data(), q, n_);
    }
    std::ranges::copy(state, sum(out_["state_out"], at, n_));
    if (!c_.slots.empty()) return;

    Values gradient(&dstate_out_[at], &dstate_out_[at] + n_);
    for (int t = length - 1; t >= 0; --t) {
      const double *q = &q_[key(t)], *k = &k_[key(t)], *before = &decayed_[int64_t{t} * n_];
      const int64_t value = unit(t) * c_.values + row;
      const double dy = scale_ * dy_[value], beta = beta_[unit(t)];
      const double error = v_[value] - dot(before, k, n_);
      for (int j = 0; j < n_; ++j) gradient[j] += dy * q[j];
      const double dupdate = dot(gradient.data(), k, n_);
      *sum(dv_, value, 1) = beta * dupdate;
      *sum(dbeta_, unit(t), 1) += dupdate * error;
      double *dq = sum(dq_, key(t), n_), *dk = sum(dk_, key(t), n_);
      for (int j = 0; j < n_; ++j) {
        dq[j] += dy * (before[j] + beta * error * k[j]);
        dk[j] += beta * (error * gradient[j] - dupdate * before[j]);
        gradient[j] -= beta * dupdate * k[j];
      }
      double* ddecay = sum(ddecay_, unit(t) * c_.decays(), c_.decays());
      if (c_.decays() == 1) *ddecay += dot(gradient.data(), before, n_);
      for (int j = 0; j < n_ && c_.decays() > 1; ++j) ddecay[j] += gradient[j] * before[j];
      decay(gradient.data(), t);
    }
    std::ranges::copy(gradient, sum(out_["dstate"], at, n_));
  }

  void undo_normalization() {
    if (!c_.normalize) return;
    for (const auto& [name, units, output] : {std::tuple{"q", &q_, &dq_}, {"k", &k_, &dk_}}) {
      for (size_t at = 0; at < units->size(); at += n_) {
        if (output->allowed[at] == 0) continue;
        double *gradient = &output->want[at], *unit = &(*units)[at];
        const double along = dot(gradient, unit, n_), factor = inverse_norm(&in_.at(name)[at]);
        for (int j = 0; j < n_; ++j) gradient[j] = factor * (gradient[j] - along * unit[j]);
      }
    }
  }

 private:
  [[nodiscard]] double inverse_norm(const double* x) const {
    return c_.normalize ? 1 / std::sqrt(dot(x, x, n_) + 1e-6) : 1;
  }
  // Marks elements as sums, and gives their values.
  static double* sum(Expected& output, int64_t at, int count) {
    if (output.allowed[at] == 0) std::fill_n(&output.allowed[at], count, 1);
    return &output.want[at];
  }

  const Rule& c_;
  const Named<Values>& in_;
  Named<Expected>& out_;
  int n_ = c_.keys;
  double scale_ = c_.scale.value_or(1 / std::sqrt(n_));
  Values q_ = in_.at("q"), k_ = in_.at("k"), d_ = in_.at("log_decay"), decayed_;
  const Values &v_ = in_.at("v"), &beta_ = in_.at("beta"), &dy_ = in_.at("dy");
  const Values &state_ = in_.at("state"), &dstate_out_ = in_.at("dstate_out");
  Expected &y_ = out_["y"], &dq_ = out_["dq"], &dk_ = out_["dk"], &dv_ = out_["dv"];
  Expected &dbeta_ = out_["dbeta"], &ddecay_ = out_["dlog_decay"];
};

}  // namespace

Reference Rule::solve(Named<Values> inputs) const {
  const Setup s = setup();
  const std::vector<Sequence> sequences = s.sequences(growths);
  Reference reference{.inputs = std::move(inputs),
                      .most_error = tolerance(*this),
                      .least_scale = smallest_term(dtype)};
  const std::tuple<const char*, int, int> streams[] = {
      {"y", heads(), values},  {"dv", heads(), values}, {"dq", key_heads, keys},
      {"dk", key_heads, keys}, {"dbeta", heads(), 1},   {"dlog_decay", heads(), decays()}};
  for (const auto& [name, count, size] : streams)
    reference.add_stream(name, s, sequences, count * size);
  reference.outputs["state_out"] = exactly(reference.inputs["state"]);
  reference.outputs["dstate"] = exactly(reference.inputs["dstate_out"]);

  Oracle oracle(*this, reference);
  for (const Sequence& sequence : sequences) {
    for (int row = 0; row < heads() * values && sequence.span.length > 0; ++row)
      oracle.run_row(sequence, row / values, row % values);
  }
  oracle.undo_normalization();
  for (const auto& [name, count, size] : streams) allow(reference.outputs[name], size, reference);
  for (const char* name : {"state_out", "dstate"}) allow(reference.outputs[name], keys, reference);
  return reference;
}

}  // namespace fastattn::test::delta

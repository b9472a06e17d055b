#include "wkv/oracle.h"

#include <numeric>

#include "support/accuracy.h"
#include "support/parallel.h"

namespace fastattn::test::wkv {
namespace {

double dot(const double* x, const double* y, int64_t count) {
  return std::transform_reduce(x, x + count, y, 0.0);
}

// One head of one sequence. WKV-6 is WKV-7 with a = b = 0 that reads the state before the update,
// and adds u's term. Outputs are added to, which also sums those of shape [H, N].
class Head {
 public:
  Head(const Case& c, const Sequence& sequence, int64_t head, Reference& reference)
      : case_(c),
        sequence_(sequence),
        head_(head),
        n_(c.size),
        reference_(reference),
        states_((sequence.span.length + 1) * n_ * n_),
        zeros_(n_) {}

  FASTATTN_TEST_VECTORISED void forward() {
    std::copy_n(in(kState), n_ * n_, state(0));
    for (int t = 0; t < sequence_.span.length; ++t) {
      const double *r = in(kR, t), *k = in(kK, t), *v = in(kV, t), *a = in(kA, t), *b = in(kB, t);
      const Values d = decay(t);
      const double bonus = bonus_of(t);
      double* y = out(kY, t);
      for (int64_t i = 0; i < n_; ++i) {
        const double* before = state(t) + i * n_;
        double* after = state(t + 1) + i * n_;
        const double sa = dot(before, a, n_);
        for (int64_t j = 0; j < n_; ++j) after[j] = before[j] * d[j] + sa * b[j] + v[i] * k[j];
        y[i] = dot(case_.version == 7 ? after : before, r, n_) + v[i] * bonus;
      }
    }
    std::copy_n(state(sequence_.span.length), n_ * n_, out(kStateOut));
  }

  FASTATTN_TEST_VECTORISED void backward() {
    double* dstate = out(kDstate);  // starts as dstate_out
    for (int t = sequence_.span.length - 1; t >= 0; --t) {
      const double *r = in(kR, t), *k = in(kK, t), *v = in(kV, t), *a = in(kA, t), *b = in(kB, t);
      const double *dy = in(kDy, t), *u = in(kU);
      double *dr = out(kDr, t), *dk = out(kDk, t), *dv = out(kDv, t), *da = out(kDa, t);
      double *db = out(kDb, t), *ddecay = out(kDdecay, t), *du = out(kDu);
      const Values d = decay(t);
      const double bonus = bonus_of(t), dbonus = dot(v, dy, n_);
      for (int64_t i = 0; i < n_; ++i) {
        const double* before = state(t) + i * n_;
        double* g = dstate + i * n_;
        const auto add = [&](double* sum, double weight, const double* row) {
          for (int64_t j = 0; j < n_; ++j) sum[j] += weight * row[j];
        };
        add(dr, dy[i], case_.version == 7 ? state(t + 1) + i * n_ : before);
        if (case_.version == 7) add(g, dy[i], r);
        dv[i] = dot(g, k, n_) + dy[i] * bonus;
        add(dk, v[i], g);
        const double dsa = dot(g, b, n_);
        if (case_.version == 7) {
          add(db, dot(before, a, n_), g);
          add(da, dsa, before);
        }
        for (int64_t j = 0; j < n_; ++j) {
          ddecay[j] += g[j] * d[j] * before[j];
          g[j] = g[j] * d[j] + dsa * a[j];
        }
        if (case_.version != 7) add(g, dy[i], r);
      }
      for (int64_t j = 0; j < n_; ++j) {
        dr[j] += dbonus * u[j] * k[j];
        dk[j] += dbonus * u[j] * r[j];
        du[j] += dbonus * r[j] * k[j];
      }
    }
  }

 private:
  [[nodiscard]] int64_t first(Name name, int t) const {
    const int64_t heads = case_.head_count();
    if (is_state(name)) return (sequence_.state_row * heads + head_) * n_ * n_;
    return ((case_.is_stream(name) ? sequence_.span.first + t : 0) * heads + head_) * n_;
  }

  [[nodiscard]] const double* in(Name name, int t = 0) const {
    if ((name == kA || name == kB) && case_.version != 7) return zeros_.data();
    return &reference_.values[name][first(name, t)];
  }

  double* out(Name name, int t = 0) {
    std::fill_n(reference_.summed[name].begin() + first(name, t), is_state(name) ? n_ * n_ : n_,
                true);
    return &reference_.values[name][first(name, t)];
  }

  double* state(int tokens) { return &states_[tokens * n_ * n_]; }

  [[nodiscard]] Values decay(int t) const {
    Values d(in(kDecay, t), in(kDecay, t) + n_);
    for (double& element : d) element = std::exp(element);
    return d;
  }

  [[nodiscard]] double bonus_of(int t) const {
    const double *r = in(kR, t), *u = in(kU), *k = in(kK, t);
    double sum = 0;
    for (int64_t j = 0; j < n_; ++j) sum += r[j] * u[j] * k[j];
    return sum;
  }

  const Case& case_;
  Sequence sequence_;
  int64_t head_, n_;
  Reference& reference_;
  Values states_;  // [length + 1, value, key]
  Values zeros_;
};

void spoil(const Case& c, const Span& span, Reference& reference) {
  const int64_t width = int64_t{c.head_count()} * c.size;
  for (const Name name : kOutputs) {
    if (is_state(name)) continue;
    const int64_t first = c.is_stream(name) ? span.first * width : 0;
    const int64_t count = c.is_stream(name) ? span.rows * width : width;
    std::fill_n(reference.values[name].begin() + first, count, kNan);
  }
}

std::string position(const Case& c, Name name, int64_t index) {
  const int64_t n = c.size, heads = c.head_count(), row = index / n / heads;
  if (is_state(name)) {
    return text("batch ", row / n, " head ", index / n / n % heads, " value ", index / n % n,
                " key ", index % n);
  }
  std::string within = text("head ", index / n % heads, " channel ", index % n);
  if (!c.is_stream(name)) return within;
  int batch = 0;
  for (const auto& [span, state_row, faulty] : sequences(c)) {
    if (row >= span.first && row < span.first + span.rows) {
      return text("batch ", batch, " token ", row - span.first, '/', span.length, ' ', within);
    }
    ++batch;
  }
  return text("unowned row ", row, ' ', within);
}

}  // namespace

Reference solve(const Case& c, ByName<Values> inputs) {
  Reference reference{std::move(inputs)};
  for (const Name name : kOutputs) {
    reference.values[name].assign(element_count(c.shape(name)), 0);
    reference.summed[name].resize(reference.values[name].size());
  }
  reference.values[kStateOut] = reference.values[kState];
  reference.values[kDstate] = reference.values[kDstateOut];
  for (const Sequence& sequence : sequences(c)) {
    reference.faulty = reference.faulty || sequence.faulty;
    if (sequence.faulty) spoil(c, sequence.span, reference);
    for (int index = 0; index < c.head_count() && sequence.span.length > 0 && c.size > 0; ++index) {
      Head head(c, sequence, index, reference);
      head.forward();
      if (c.has(kDy)) head.backward();
    }
  }
  return reference;
}

double tolerance(const Case& c) {
  if (c.dtype == kFloat) return 1e-5;
  double limit = 5e-3;
  if (c.run) limit = c.run->erase > 1 ? 2e-2 : 1e-2;
  return c.dtype == kHalf ? limit / 8 : limit;  // float16 has three more bits
}

Verdict judge(const Case& c, const Reference& reference, Name name, const Values& got) {
  const Values& want = reference.values[name];
  const auto is_sum = [&](int64_t i) { return reference.summed[name][i] && !std::isnan(want[i]); };
  double count = 0, squares = 0, error_squares = 0;
  for (int64_t i = 0; i < std::ssize(want); ++i) {
    if (!is_sum(i)) continue;
    count += 1;
    squares += want[i] * want[i];
    error_squares += (got[i] - want[i]) * (got[i] - want[i]);
  }
  count = std::max(count, 1.0);
  const double scale = std::max(std::sqrt(squares / count), smallest_term(c.dtype));
  const double limit = tolerance(c);
  Verdict verdict{std::sqrt(error_squares / count) / scale, 0};

  int64_t worst = 0, bad = 0, nans = 0, first = 0, last = 0;
  for (int64_t row = 0; row < std::ssize(want); row += c.size) {
    double row_scale = scale;
    for (int64_t i = row; i < row + c.size; ++i) {
      row_scale = std::max(row_scale, std::abs(want[i]) / 2);
    }
    for (int64_t i = row; i < row + c.size; ++i) {
      if (got[i] == want[i] || (std::isnan(got[i]) && std::isnan(want[i]))) continue;
      const double share = is_sum(i) && !std::isnan(got[i])
                               ? std::abs(got[i] - want[i]) / (kWorstFactor * limit * row_scale)
                               : kInfinity;
      if (share > verdict.worst) {
        verdict.worst = share;
        worst = i;
      }
      if (share <= 1) continue;
      if (bad++ == 0) first = i;
      last = i;
      nans += std::isnan(got[i]) ? 1 : 0;
    }
  }
  if (verdict.error <= limit && bad == 0) return verdict;
  verdict.failure =
      text("  ", label(name), ": relative RMS error ", verdict.error, " (limit ", limit, ", RMS ",
           scale, "); worst at ", position(c, name, worst), ": got ", got[worst], ", want ",
           want[worst], ", ", verdict.worst, " of its allowance",
           bad == 0 ? ""
                    : text("; ", bad, " of ", want.size(), " bad (", nans, " NaN), from ",
                           position(c, name, first), " to ", position(c, name, last)),
           '\n');
  return verdict;
}

}  // namespace fastattn::test::wkv

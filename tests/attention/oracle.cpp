#include "attention/oracle.h"

#include <algorithm>

#include "support/parallel.h"

namespace fastattn::test::attention {
namespace {

constexpr double kHidden = -1e30;
constexpr double kLargestAccurateScore = 1e4;

struct Magnitude {
  double operator()(double x) const { return std::abs(x); }
};

// Eight partial sums let the compiler use vectors.
template <class Map = std::identity>
double dot(const double* a, const double* b, int count, Map map = {}) {
  std::array<double, 8> sums{};
  int d = 0;
  for (; d + 8 <= count; d += 8) {
    for (int lane = 0; lane < 8; ++lane) sums[lane] += map(a[d + lane] * b[d + lane]);
  }
  double total = 0;
  for (; d < count; ++d) total += map(a[d] * b[d]);
  for (const double sum : sums) total += sum;
  return total;
}

template <class Map = std::identity>
void accumulate(double* sum, double weight, const double* x, int count, Map map = {}) {
  for (int d = 0; d < count; ++d) sum[d] += weight * map(x[d]);
}

// A key that the current query sees.
struct Key {
  int64_t at, value_at;  // of its row in k, and in v
  double dot;            // with the query
  int position;          // within the sequence
  double bias, alibi;
  double keep;  // M / (1 - p)
  double score, tanh, p, dp;
  double p_term;  // p as a term of a sum
};

// Threads share no sequence's head, so dbias and dsinks keep those two axes until the end.
Shape unsummed_bias_shape(const Case& c) {
  const Shape shape = c.bias_shape();
  return {c.batch.size, c.heads, shape[2], shape[3]};
}

Shape unsummed_sinks_shape(const Case& c) { return {c.batch.size, c.heads, 1, 1}; }

class Evaluator {
 public:
  Evaluator(const Case& c, const Inputs& inputs, fastattn_dtype dtype, Outputs<Values>& results,
            Outputs<Values>* terms)
      : c_(c), in_(inputs), format_(Format::of(dtype)), results_(results), terms_(terms) {}

  FASTATTN_TEST_VECTORISED void run(const Sequence& sequence, int head, int i) {
    const int64_t row = (sequence.queries.first + i) * c_.heads + head;
    at_ = row * dim_;
    out_at_ = row * value_dim_;
    find_keys(sequence, head, i);
    const int64_t lse_at = lse_index(c_, sequence, head, i);
    sink_ = in_.sinks.empty() ? -kInfinity : in_.sinks[head];
    if (keys_.empty() && sink_ == -kInfinity) return;
    dlse_ = in_.dlse.empty() ? 0 : in_.dlse[lse_at];
    dbias_at_ = score_index(dbias_shape_, sequence.index, head, i, 0);
    dsinks_at_ = int64_t{sequence.index} * c_.heads + head;
    const bool coarse = format_.fraction_bits < float_.fraction_bits;
    const double lse = results_.lse[lse_at] = softmax(coarse ? float_ : format_);
    if (coarse) softmax(format_);
    forward();
    if (c_.backward) backward();
    if (terms_ == nullptr) return;
    const double lse_terms = forward_terms(lse);
    if (!keys_.empty()) terms_->lse[lse_at] = lse_terms;
    if (c_.backward) backward_terms();
  }

 private:
  [[nodiscard]] bool is_in_visible_block(int b, int head, int i, int j) const {
    const int row = i / c_.block_mask.queries_per_block(),
              column = j / c_.block_mask.keys_per_block();
    return in_.block_mask[score_index(block_mask_shape_, b, head, row, column)] != 0;
  }

  void find_keys(const Sequence& sequence, int head, int i) {
    const int64_t length = sequence.keys.length;
    const int64_t diagonal = i + (c_.from_start ? 0 : length - sequence.queries.length);
    int64_t first = 0, last = c_.causal ? std::min(diagonal, length - 1) : length - 1;
    if (c_.window) {
      const auto [left, right] = *c_.window;
      constexpr int64_t kFar = int64_t{1} << 40;
      if (left >= 0) first = std::max(first, diagonal - std::min(left, kFar));
      if (right >= 0) last = std::min(last, diagonal + std::min(right, kFar));
    }
    const bool shared_mask = c_.key_mask == KeyMask::kShared && !c_.batch.ragged;
    const int64_t slopes = c_.alibi == Alibi::kPerSequence ? sequence.index * c_.heads : 0;
    const double slope = in_.alibi.empty() ? 0 : in_.alibi[slopes + head];
    keys_.clear();
    for (auto j = static_cast<int>(first); j <= last; ++j) {
      const int64_t row = sequence.keys.first + j;
      if (!in_.key_mask.empty() && in_.key_mask[shared_mask ? j : row] == 0) continue;
      if (!in_.mask.empty() && in_.mask[score_index(mask_shape_, sequence.index, head, i, j)] == 0)
        continue;
      if (!in_.block_mask.empty() && !is_in_visible_block(sequence.index, head, i, j)) continue;
      const int64_t head_row = row * c_.kv_heads() + head / c_.group;
      Key key{.at = head_row * dim_,
              .value_at = head_row * value_dim_,
              .position = j,
              .alibi = slope * static_cast<double>(std::abs(diagonal - j)),
              .keep = 1};
      if (!in_.bias.empty())
        key.bias = in_.bias[score_index(bias_shape_, sequence.index, head, i, j)];
      if (key.bias <= kHidden) continue;
      if (!in_.kept.empty()) {
        const bool kept = in_.kept[score_index(score_shape_, sequence.index, head, i, j)] != 0;
        key.keep = kept ? 1 / (1 - c_.dropout_p) : 0;
      }
      key.dot = dot(&in_.q[at_], &in_.k[key.at], dim_);
      keys_.push_back(key);
    }
  }

  // Sets each key's p and the sink's, and returns lse.
  double softmax(const Format& format) {
    double highest = sink_;
    for (Key& key : keys_) {
      key.score = format.round(scale_ * key.dot);
      if (c_.softcap > 0) {
        key.tanh = format.round(std::tanh(format.round(key.score / c_.softcap)));
        key.score = format.round(c_.softcap * key.tanh);
      }
      key.score = format.round(key.score + key.bias - key.alibi);
      highest = std::max(highest, key.score);
    }
    double sum = std::exp(sink_ - highest);
    for (Key& key : keys_) sum += key.p = std::exp(key.score - highest);
    for (Key& key : keys_) key.p = format.round(key.p / sum);
    sink_p_ = format.round(std::exp(sink_ - highest) / sum);
    return format.round(highest + format.round(std::log(sum)));
  }

  void forward() {
    for (const Key& key : keys_) {
      accumulate(&results_.out[out_at_], format_.round(key.p * key.keep), &in_.v[key.value_at],
                 value_dim_);
    }
  }

  void backward() {
    const double* dout = &in_.dout[out_at_];
    double delta = -dlse_;
    for (Key& key : keys_) {
      key.dp = format_.round(format_.round(dot(dout, &in_.v[key.value_at], value_dim_)) * key.keep);
      delta += key.p * key.dp;
    }
    if (c_.dsinks) results_.dsinks[dsinks_at_] -= format_.round(sink_p_ * delta);
    for (const Key& key : keys_) {
      double ds = format_.round(key.p * (key.dp - delta));
      if (c_.dbias != Dbias::kNone) dbias_of(results_, key) += ds;
      ds = format_.round(scale_ * format_.round(ds * (1 - key.tanh * key.tanh)));
      accumulate(&results_.dq[at_], ds, &in_.k[key.at], dim_);
      accumulate(&results_.dk[key.at], ds, &in_.q[at_], dim_);
      accumulate(&results_.dv[key.value_at], format_.round(key.p * key.keep), dout, value_dim_);
    }
  }

  // The exponent of p = exp(score - lse) is itself a float32 sum, of the products q[d] k[d], the
  // bias, ALiBi and lse. Its absolute error is p's relative error, so two float32 ulps of those
  // terms count towards p's. That only matters for large scores. Returns the terms of lse.
  double forward_terms(double lse) {
    const bool tied = c_.tie != 0 && std::abs(lse) > std::abs(c_.tie) / 2;
    const bool accurate = tied || !(std::abs(lse) > kLargestAccurateScore);
    const double growth = tied ? 0 : 2 * float_.epsilon() / relative_allowance(c_.dtype);
    double lse_terms = 1 + std::abs(lse);
    for (Key& key : keys_) {
      const double products =
          std::abs(scale_) * dot(&in_.q[at_], &in_.k[key.at], dim_, Magnitude());
      const double score_terms = products * (1 - key.tanh * key.tanh) +
                                 c_.softcap * std::abs(key.tanh) + std::abs(key.bias) +
                                 std::abs(key.alibi);
      lse_terms += key.p * score_terms;
      key.p_term = std::max(key.p * (1 + growth * (score_terms + std::abs(lse))), smallest_);
      if (!accurate) key.p_term = kOnlyFinite * kOnlyFinite;
      accumulate(&terms_->out[out_at_], key.p_term * key.keep, &in_.v[key.value_at], value_dim_,
                 Magnitude());
    }
    sink_term_ = 0;
    if (sink_ != -kInfinity) {
      sink_term_ = std::max(sink_p_ * (1 + growth * (std::abs(sink_) + lse_terms)), smallest_);
      lse_terms += sink_p_ * std::abs(sink_);
    }
    return accurate ? lse_terms : kOnlyFinite;
  }

  // dS = P (dP - delta) cancels, so its terms are those of dP and of delta. The latter is the sum
  // of P dP over keys, which fused kernels take as the sum of dout times the rounded out.
  void backward_terms() {
    const double* dout = &in_.dout[out_at_];
    double delta_terms = std::abs(dlse_);
    for (const Key& key : keys_) delta_terms += key.p * std::abs(key.dp);
    for (int d = 0; d < value_dim_; ++d) {
      delta_terms += std::abs(dout[d]) * std::max(std::abs(results_.out[out_at_ + d]), smallest_);
    }
    if (c_.dsinks) terms_->dsinks[dsinks_at_] += sink_term_ * delta_terms;
    for (const Key& key : keys_) {
      // A kernel may round dS before it applies the scale, or after.
      const double unscaled = std::max(key.p_term * (std::abs(key.dp) + delta_terms), smallest_);
      if (c_.dbias != Dbias::kNone) dbias_of(*terms_, key) += unscaled;
      const double ds = std::max(std::abs(scale_) * unscaled, smallest_);
      accumulate(&terms_->dq[at_], ds, &in_.k[key.at], dim_, Magnitude());
      accumulate(&terms_->dk[key.at], ds, &in_.q[at_], dim_, Magnitude());
      accumulate(&terms_->dv[key.value_at], key.p_term * key.keep, dout, value_dim_, Magnitude());
    }
  }

  double& dbias_of(Outputs<Values>& outputs, const Key& key) const {
    return outputs.dbias[dbias_at_ + (dbias_shape_[3] == 1 ? 0 : key.position)];
  }

  const Case& c_;
  const Inputs& in_;
  Format format_, float_ = Format::of(kFloat);
  Outputs<Values>& results_;
  Outputs<Values>* terms_;
  int dim_ = c_.head_dim, value_dim_ = c_.v_dim();
  double scale_ = c_.score_scale(), smallest_ = smallest_term(c_.dtype);
  Shape score_shape_ = c_.score_shape(), bias_shape_ = c_.bias_shape();
  Shape mask_shape_ = c_.mask_shape(), dbias_shape_ = unsummed_bias_shape(c_);
  Shape block_mask_shape_ = c_.block_mask_shape();
  int64_t at_ = 0, out_at_ = 0;  // of the current query's row in q and dq, and in out and dout
  int64_t dbias_at_ = 0, dsinks_at_ = 0;
  double dlse_ = 0, sink_ = 0, sink_p_ = 0, sink_term_ = 0;
  std::vector<Key> keys_;
};

Outputs<Values> blank_outputs(const Case& c, double lse) {
  return {Values(element_count(c.out_shape())),
          Values(element_count(c.lse_shape()), lse),
          Values(element_count(c.q_shape())),
          Values(element_count(c.k_shape())),
          Values(element_count(c.v_shape())),
          Values(c.dbias != Dbias::kNone ? element_count(unsummed_bias_shape(c)) : 0),
          Values(c.dsinks ? element_count(unsummed_sinks_shape(c)) : 0)};
}

Values sum_to(const Shape& shape, const Values& values, const Shape& unsummed) {
  Values sums(element_count(shape));
  auto value = values.begin();
  for_each_position(unsummed, [&](int b, int h, int i, int j) {
    sums[score_index(shape, b, h, i, j)] += *value++;
  });
  return sums;
}

void sum_shared_gradients(const Case& c, Outputs<Values>& outputs) {
  if (c.dbias != Dbias::kNone)
    outputs.dbias = sum_to(c.bias_shape(), outputs.dbias, unsummed_bias_shape(c));
  if (c.dsinks)
    outputs.dsinks = sum_to({1, c.heads, 1, 1}, outputs.dsinks, unsummed_sinks_shape(c));
}

// Sets all that a sequence owns of out, lse, dq, dk and dv: its tokens, or all its rows.
void fill(const Case& c, const Sequence& sequence, int Span::* count, double value,
          Outputs<Values>& outputs) {
  const auto fill_rows = [&](Values& values, const Span& span, int heads, int features) {
    const int64_t width = int64_t{heads} * features;
    std::fill_n(values.begin() + span.first * width, span.*count * width, value);
  };
  fill_rows(outputs.out, sequence.queries, c.heads, c.v_dim());
  fill_rows(outputs.dq, sequence.queries, c.heads, c.head_dim);
  fill_rows(outputs.dk, sequence.keys, c.kv_heads(), c.head_dim);
  fill_rows(outputs.dv, sequence.keys, c.kv_heads(), c.v_dim());
  for (int head = 0; head < c.heads; ++head) {
    std::fill_n(outputs.lse.begin() + lse_index(c, sequence, head, 0), sequence.queries.*count,
                value);
  }
}

}  // namespace

Outputs<Values> evaluate(const Case& c, const Inputs& inputs, fastattn_dtype dtype,
                         Outputs<Values>* terms) {
  Outputs<Values> results = blank_outputs(c, -kInfinity);
  for (int64_t i = 0; !inputs.sinks.empty() && i < std::ssize(results.lse); ++i) {
    results.lse[i] = inputs.sinks[i / c.batch.queries.extent % c.heads];
  }
  if (terms != nullptr) *terms = blank_outputs(c, 0);
  std::vector<Sequence> sound;
  for (const Sequence& sequence : sequences_of(c)) {
    if (sequence.faulty) {
      fill(c, sequence, &Span::rows, kNan, results);
    } else if (c.nans == Nans::kNeighbours && sequence.index % 2 == 1) {
      if (terms == nullptr) continue;
      fill(c, sequence, &Span::length, kInfinity, *terms);
      for (Values* shared : {&terms->dbias, &terms->dsinks}) {
        const int64_t count = std::ssize(*shared) / c.batch.size;
        std::fill_n(shared->begin() + sequence.index * count, count, kInfinity);
      }
    } else {
      sound.push_back(sequence);
    }
  }
  // Only the query heads of one key head add to the same gradients.
  const int64_t groups = std::ssize(sound) * c.kv_heads();
  const Shape scores = c.score_shape();
  parallel_ranges(groups, scores[2] * scores[3] * c.widest_dim(), [&](int64_t begin, int64_t end) {
    Evaluator evaluator(c, inputs, dtype, results, terms);
    for (int64_t item = begin * c.group; item < end * c.group; ++item) {
      const Sequence& sequence = sound[item / c.heads];
      for (int i = 0; i < sequence.queries.length; ++i) evaluator.run(sequence, item % c.heads, i);
    }
  });
  sum_shared_gradients(c, results);
  if (terms != nullptr) sum_shared_gradients(c, *terms);
  for (Values* values :
       {&results.out, &results.dq, &results.dk, &results.dv, &results.dbias, &results.dsinks}) {
    round_all(dtype, *values);
  }
  return results;
}

Outputs<Expected> expect(const Case& c, const Inputs& inputs) {
  Outputs<Values> exact, plain, terms;
  parallel_for(2, [&](size_t pass) {
    if (pass == 0) exact = evaluate(c, inputs, kDouble, &terms);
    if (pass == 1) plain = evaluate(c, inputs, c.dtype);
  });
  using Member = Values Outputs<Values>::*;
  const auto rule = [&](Member member, fastattn_dtype dtype, double factor) {
    return apply_rule(dtype, factor, std::move(exact.*member), plain.*member,
                      std::move(terms.*member));
  };
  return {rule(&Outputs<Values>::out, c.dtype, kResultFactor),
          rule(&Outputs<Values>::lse, kFloat, kResultFactor),
          rule(&Outputs<Values>::dq, c.dtype, kGradientFactor),
          rule(&Outputs<Values>::dk, c.dtype, kGradientFactor),
          rule(&Outputs<Values>::dv, c.dtype, kGradientFactor),
          // Even as float32 these come from the rounded out, so they have the plan's precision.
          rule(&Outputs<Values>::dbias, c.dtype, kGradientFactor),
          rule(&Outputs<Values>::dsinks, c.dtype, kGradientFactor)};
}

}  // namespace fastattn::test::attention

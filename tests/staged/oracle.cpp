#include "staged/oracle.h"

namespace fastattn::test::staged {
namespace {

// A product before its scale, and the sum of its terms' magnitudes.
struct Sums {
  explicit Sums(size_t count) : exact(count), terms(count) {}

  void add(int64_t at, double weight, const double* row, int count) {
    for (int d = 0; d < count; ++d) {
      exact[at + d] += weight * row[d];
      terms[at + d] += std::abs(weight * row[d]);
    }
  }

  [[nodiscard]] Expected judged(fastattn_dtype dtype, double scale, double factor) const {
    const Format format = Format::of(dtype);
    Sums scaled = *this;
    Values plain(exact.size());
    for (size_t i = 0; i < exact.size(); ++i) {
      plain[i] = format.round(scale * format.round(exact[i]));
      scaled.exact[i] *= scale;
      scaled.terms[i] *= std::abs(scale);
    }
    return apply_rule(dtype, factor, std::move(scaled.exact), plain, std::move(scaled.terms));
  }

  Values exact, terms;
};

}  // namespace

Shape Case::token_shape(const Axis& axis) const {
  if (batch.ragged) return {axis.extent, heads, head_dim};
  return {batch.size, axis.extent, heads, head_dim};
}

Shape Case::score_shape() const {
  if (batch.ragged) return {score_count(batch, heads) + slack};
  return {batch.size, heads, batch.queries.extent, batch.keys.extent};
}

std::string Case::describe() const {
  constexpr std::array kStorages{
      "contiguous", "packed",    "head-major", "sequence-major", "packed-sequence-major",
      "gaps",       "broadcast", "misaligned", "strided"};
  constexpr std::array kScores{"", ":misaligned", ":strided"};
  return text(type_name(dtype), " D=", head_dim, " H=", heads, ' ', batch.describe(), ' ',
              kStorages.at(static_cast<int>(storage)), " scores=", shape_text(score_shape()),
              kScores.at(static_cast<int>(scores)), scale ? text(" scale=", *scale) : "",
              nan_neighbours ? " nan-neighbours" : "", separately ? " separately" : "",
              pooled ? " pooled" : "", " seed=", seed);
}

Reference make_reference(const Case& c) {
  const int dim = c.head_dim;
  const int64_t width = int64_t{c.heads} * dim;
  Reference r{Values(c.batch.rows(c.batch.queries) * width, kNan),
              Values(c.batch.rows(c.batch.keys) * width, kNan),
              Values(element_count(c.score_shape()), kNan)};
  Sums of_queries(r.queries.size()), of_keys(r.keys.size()), of_scores(r.weights.size());
  Random random(c.seed);
  const Format format = Format::of(c.dtype);
  bool odd = true;
  for (const ScoredSequence& s : place_scores(c.batch, c.heads, std::ssize(r.weights))) {
    odd = !odd;
    const auto prepare = [&](Values& input, Sums& sums, int64_t first, int64_t count) {
      for (int64_t i = first; i < first + count; ++i) {
        input[i] = odd && c.nan_neighbours ? kNan : format.round(random.normal());
        if (s.faulty) sums.exact[i] = kNan;
      }
    };
    prepare(r.queries, of_queries, s.queries.first * width, s.queries.rows * width);
    prepare(r.keys, of_keys, s.keys.first * width, s.keys.rows * width);
    prepare(r.weights, of_scores, s.first, s.count);
    r.faulty = r.faulty || s.faulty;
    Values transposed(int64_t{dim} * s.keys.rows);  // one head's keys, [D, Lk]
    for (int64_t head = 0; head < c.heads; ++head) {
      const auto at = [&](const Span& span, int i) {
        return (span.first + i) * width + head * dim;
      };
      for (int j = 0; j < s.keys.rows; ++j) {
        for (int64_t d = 0; d < dim; ++d) {
          double& key = r.keys[at(s.keys, j) + d];
          if (c.storage == Storage::kBroadcast) key = *(&key - head * dim);
          transposed[d * s.keys.rows + j] = key;
        }
      }
      for (int i = 0; i < s.queries.rows && s.keys.rows > 0 && !s.faulty; ++i) {
        const int64_t row = s.first + (head * s.queries.rows + i) * s.keys.rows;
        const double* query = &r.queries[at(s.queries, i)];
        for (int64_t d = 0; d < dim; ++d) {
          of_scores.add(row, query[d], &transposed[d * s.keys.rows], s.keys.rows);
        }
        for (int j = 0; j < s.keys.rows; ++j) {
          of_queries.add(at(s.queries, i), r.weights[row + j], &r.keys[at(s.keys, j)], dim);
          of_keys.add(at(s.keys, j), r.weights[row + j], query, dim);
        }
      }
    }
  }
  const double scale = c.scale.value_or(1 / std::sqrt(dim));
  r.scores = of_scores.judged(c.dtype, scale, kResultFactor);
  r.dq = of_queries.judged(c.dtype, scale, kGradientFactor);
  r.dk = of_keys.judged(c.dtype, scale, kGradientFactor);
  r.out = of_queries.judged(c.dtype, 1, kResultFactor);
  r.dweights = of_scores.judged(c.dtype, 1, kGradientFactor);
  r.dv = of_keys.judged(c.dtype, 1, kGradientFactor);
  return r;
}

}  // namespace fastattn::test::staged

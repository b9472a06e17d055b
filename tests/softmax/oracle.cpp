#include "softmax/oracle.h"

#include "softmax/call.h"

namespace fastattn::test::softmax {
namespace {

struct Row {
  int64_t first, length;
  int64_t unmasked;   // the keys that a causal mask leaves
  int64_t first_key;  // in a ragged mask or bias
};

struct Rows {
  std::vector<Row> rows;
  std::vector<ScoredSequence> faulty;
};

// Only a mask or bias bounds the offsets, and backward has neither.
Rows rows_of(const Case& c, bool forward) {
  Rows result;
  const auto add = [&](int64_t first, int64_t count, int64_t queries, int64_t keys, int64_t key) {
    for (int64_t row = 0; row * keys < count; ++row) {
      const int64_t unmasked = c.causal ? row % queries + 1 + keys - queries : keys;
      result.rows.push_back({first + row * keys, keys, unmasked, key});
    }
  };
  const int64_t count = element_count(c.x_shape());
  if (!c.batch.ragged) {
    add(0, count, c.causal ? c.shape.end()[-2] : 1, c.shape.back(), 0);
    return result;
  }
  Batch batch = c.batch;
  batch.queries.extent = 1 << 29;
  if (!forward || (c.mask == kAbsent && c.bias == kAbsent)) batch.keys.extent = 1 << 29;
  for (const ScoredSequence& s : place_scores(batch, c.heads, count)) {
    if (s.faulty) result.faulty.push_back(s);
    if (!s.faulty) add(s.first, s.count, s.queries.rows, s.keys.rows, s.keys.first);
  }
  return result;
}

// One value of a mask or bias for each element of x.
Values spread(const Case& c, const Rows& rows, int broadcast, const Values& compact) {
  const Shape shape = c.operand_shape(broadcast);
  Values values(element_count(c.x_shape()));
  for (const Row& row : rows.rows) {
    int64_t at = row.first_key, rest = row.first / row.length, stride = shape.back();
    for (auto axis = std::ssize(shape) - 2; axis >= 0; --axis) {
      if (shape[axis] > 1) at += rest % shape[axis] * stride;
      rest /= c.shape[axis];
      stride *= shape[axis];
    }
    const int step = shape.back() > 1 ? 1 : 0;
    for (int64_t j = 0; j < row.length; ++j) values[row.first + j] = compact[at + j * step];
  }
  return values;
}

double garbage(Random& random) { return random.pick({kNan, kInfinity, -kInfinity, 0x1p15}); }

// Sets every fifth row and some other entries of a tensor of this shape.
void scatter(Values& values, const Shape& shape, double value, Random& random) {
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (random.chance(0.25) || i / shape.back() % 5 == 3) values[i] = value;
  }
}

// A result in float64, by the plain formula, and the terms summed for it.
struct Result {
  explicit Result(size_t count) : exact(count), plain(count), terms(count) {}

  Expected judged(const Case& c, double factor, const Rows& rows) && {
    for (const auto& s : rows.faulty) std::fill_n(exact.begin() + s.first, s.count, kNan);
    return apply_rule(c.dtype, factor, std::move(exact), plain, std::move(terms));
  }

  Values exact, plain, terms;
};

// Replaces scores by their softmax, and returns the highest.
double normalise(double* scores, int64_t length) {
  const double highest = *std::max_element(scores, scores + length);
  double sum = 0;
  for (int64_t j = 0; j < length; ++j) {
    sum += scores[j] = scores[j] == -kInfinity ? 0 : std::exp(scores[j] - highest);
  }
  for (int64_t j = 0; j < length && sum > 0; ++j) scores[j] /= sum;
  return highest;
}

// `keep` is M / (1 - p).
void add_forward(const Case& c, const Values& keep, Random& random, Reference& r) {
  const Rows rows = rows_of(c, true);
  const Format format = Format::of(c.dtype), single = Format::of(kFloat);
  const double scale = c.scale.value_or(1);
  const size_t count = keep.size();
  Values mask, bias;
  if (c.mask != kAbsent) {
    r.mask.resize(element_count(c.operand_shape(c.mask)));
    // Any byte but 0 means visible, though a BOOL mask holds only 0 and 1.
    for (double& byte : r.mask) byte = c.zero_strides ? 1 : random.pick({1, 2, 128, 255});
    scatter(r.mask, c.operand_shape(c.mask), 0, random);
    mask = spread(c, rows, c.mask, r.mask);
  }
  if (c.bias != kAbsent) {
    r.bias =
        random.normals(element_count(c.operand_shape(c.bias)), c.float_bias ? kFloat : c.dtype);
    if (c.infinities) scatter(r.bias, c.operand_shape(c.bias), -kInfinity, random);
    bias = spread(c, rows, c.bias, r.bias);
  }

  r.x.assign(count, kNan);
  r.m = exactly(Values(count));
  Result p(count), y(count);
  // The error of the float32 exponent is p's relative error.
  const double growth = 2 * single.epsilon() / relative_allowance(c.dtype);
  const double smallest = smallest_term(c.dtype);
  for (const Row& row : rows.rows) {
    const int64_t end = row.first + row.length;
    const double infinite = !c.infinities || scale <= 0 ? 0 : random.pick({0.0, 0.3, 0.99, 1.0});
    for (int64_t i = row.first; i < end; ++i) {
      p.exact[i] = p.plain[i] = -kInfinity;
      if (i - row.first >= row.unmasked || (!mask.empty() && mask[i] == 0)) {
        r.x[i] = garbage(random);
        continue;
      }
      r.x[i] = format.round(c.shift + c.deviation * random.normal());
      if (infinite > 0 && random.chance(infinite)) r.x[i] = -kInfinity;
      const double added = bias.empty() ? 0 : bias[i];
      p.exact[i] = scale * r.x[i] + added;
      p.plain[i] = single.round(single.round(scale * r.x[i]) + added);
      p.terms[i] = std::abs(scale * r.x[i]) + std::abs(added);
    }
    const double highest = normalise(&p.exact[row.first], row.length);
    normalise(&p.plain[row.first], row.length);
    for (int64_t i = row.first; i < end; ++i) {
      const double term = p.exact[i] * (1 + growth * (p.terms[i] + std::abs(highest)));
      p.terms[i] = p.exact[i] == 0 ? 0 : std::max(term, smallest);
      p.plain[i] = format.round(p.plain[i]);
      y.exact[i] = p.exact[i] * keep[i];
      y.plain[i] = format.round(p.plain[i] * keep[i]);
      y.terms[i] = p.terms[i] * keep[i];
      r.m.want[i] = keep[i] != 0 ? 1 : 0;
    }
  }
  for (const auto& s : rows.faulty) std::fill_n(r.x.begin() + s.first, s.count, 1);
  r.probabilities = p.plain;
  r.p = std::move(p).judged(c, kResultFactor, rows);
  r.y = std::move(y).judged(c, kResultFactor, rows);
  r.forward_fault = !rows.faulty.empty();
  if (c.zero_strides && !c.batch.ragged) {
    r.mask = std::move(mask);
    r.bias = std::move(bias);
  }
}

void add_backward(const Case& c, const Values& keep, Random& random, Reference& r) {
  const Rows rows = rows_of(c, false);
  const Format format = Format::of(c.dtype);
  const double scale = c.scale.value_or(1);
  const Values& p = r.probabilities;
  r.dout.assign(p.size(), kNan);
  Result dx(p.size());
  for (const Row& row : rows.rows) {
    double sum = 0, plain_sum = 0, terms = 0;
    for (int64_t i = row.first; i < row.first + row.length; ++i) {
      r.dout[i] = p[i] == 0 ? garbage(random) : format.round(random.normal());
      if (p[i] == 0) continue;
      const double u = r.dout[i] * keep[i];
      sum += u * p[i];
      plain_sum += format.round(u) * p[i];
      terms += std::abs(u) * p[i];
    }
    for (int64_t i = row.first; i < row.first + row.length; ++i) {
      if (p[i] == 0) continue;
      const double u = r.dout[i] * keep[i];
      dx.exact[i] = scale * p[i] * (u - sum);
      dx.plain[i] = format.round(scale * p[i] * format.round(format.round(u) - plain_sum));
      dx.terms[i] = std::abs(scale) * p[i] * (std::abs(u) + terms);
    }
  }
  for (const auto& s : rows.faulty) std::fill_n(r.dout.begin() + s.first, s.count, 1);
  r.dx = std::move(dx).judged(c, kGradientFactor, rows);
  r.backward_fault = !rows.faulty.empty();
  if (!c.stored) return;
  r.stored = keep;
  for (double& byte : r.stored) byte = byte == 0 ? 0 : random.pick({1, 2, 128, 255});
}

}  // namespace

Shape Case::x_shape() const {
  return batch.ragged ? Shape{score_count(batch, heads) + slack} : shape;
}

Shape Case::operand_shape(int broadcast) const {
  if (batch.ragged) return {batch.keys.extent};
  Shape extents = shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if ((broadcast >> axis & 1) != 0) extents[axis] = 1;
  }
  return extents;
}

std::string Case::describe() const {
  constexpr std::array kStorages{"contiguous", "shifted", "misaligned", "gaps",
                                 "mixed",      "strided", "reversed"};
  std::string line = text(type_name(dtype), ' ', shape_text(x_shape()), ' ',
                          kStorages.at(static_cast<int>(storage)));
  const auto add = [&](bool present, const auto&... parts) {
    if (present) line += text(' ', parts...);
  };
  add(batch.ragged, "H=", heads, ' ', batch.describe());
  add(causal, "causal");
  add(scale.has_value(), "scale=", scale.value_or(1));
  add(dropout_p != 0, "p=", dropout_p);
  add(mask != kAbsent, "mask=", shape_text(operand_shape(mask)));
  add(bias != kAbsent, "bias=", float_bias ? "fp32" : "", shape_text(operand_shape(bias)));
  add(zero_strides, "zero-strides");
  add(deviation != Case{}.deviation, "deviation=", deviation);
  add(shift != 0, "shift=", shift);
  add(infinities, "infinities");
  add(seed != Case{}.seed, "seed=", seed);
  add(true, "outputs=", outputs & kP ? "P" : "", outputs & kY ? "Y" : "", outputs & kM ? "M" : "");
  add(in_place != 0, "in-place=", in_place == kP ? 'P' : 'Y');
  add(stored, "stored");
  add(rng_pointers, "rng-pointers");
  add(pooled, "pooled");
  return line;
}

Reference make_reference(const Case& c) {
  // M depends on the row-major index alone, so one long row on the CPU gives it for every case.
  const int64_t count = element_count(c.x_shape());
  Values keep(count, 1);
  if (c.dropout_p > 0) keep = dropout_mask(Device::cpu(), count, c.dropout_p, {c.seed, kRngOffset});
  for (double& kept : keep) kept = kept == 0 ? 0 : 1 / (1 - c.dropout_p);
  Random random(c.seed);
  Reference reference;
  add_forward(c, keep, random, reference);
  add_backward(c, keep, random, reference);
  return reference;
}

}  // namespace fastattn::test::softmax

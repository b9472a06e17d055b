#include "transducer/reference.h"

#include "support/parallel.h"
#include "transducer/call.h"

namespace fastattn::test::transducer {
namespace {

// Of a tensor whose first axis is the batch: sets utterance b's elements from `first` on.
void fill_from(Values& values, const Case& c, int64_t b, int64_t first, double value) {
  const int64_t each = std::ssize(values) / c.batch.size();
  std::fill(values.begin() + b * each + first, values.begin() + (b + 1) * each, value);
}

Values draw_logits(const Case& c, const std::vector<Place>& places, int64_t nodes, Random& random) {
  Values z = random.normals(nodes * c.width(), kDouble, c.deviation);
  for (double& value : z) value = c.shift + (c.log_probabilities ? -std::abs(value) : value);
  round_all(c.dtype, z);
  for (int64_t n = 0; c.infinities && n < nodes; ++n) {
    const bool dead = random.chance(0.04);
    for (int v = 0; v < c.width(); ++v) {
      if (dead || random.chance(0.06)) z[n * c.width() + v] = -kInfinity;
    }
  }
  if (c.blocked >= 0) {
    const Place& at = places[c.blocked];
    for (int64_t n = at.owned - 1; n >= 0; n -= c.is_tdt() ? at.rows : at.owned)
      z[(at.start + n) * c.width() + c.blank] = -kInfinity;
  }
  return z;
}

// Label u is due at frame (u + 1/2) T_b / (U_b + 1). Two features tell the blank whether it is
// early or late, and one for each class tells which label is next.
void sharpen(const Case& c, const std::vector<Place>& places, Inputs& in) {
  const int64_t width = c.features;
  const auto add_time = [&](double* features, double time) {
    features[0] += c.sharpness * time;
    features[1] -= c.sharpness * time;
  };
  for (int64_t b = 0; const Place& at : places) {
    for (int t = 0; t < at.frames; ++t)
      add_time(&in.f[(b * c.batch.frame_extent + t) * width], 1.0 * t * at.rows / at.frames);
    for (int u = 0; u < at.rows; ++u) {
      double* g = &in.g[(b * c.batch.row_extent + u) * width];
      add_time(g, u + 1 < at.rows ? -0.5 - u : -1.0 - u);
      if (u + 1 < at.rows)
        g[2 + static_cast<int>(in.labels[b * c.label_columns() + u])] += c.sharpness;
    }
    ++b;
  }
  for (int v = 0; v < c.width(); ++v) {
    double* weight = &in.weight[v * width];
    weight[0] = v == c.blank ? -2 : 0;
    weight[1] = -weight[0];
    if (v < c.classes && v != c.blank) weight[2 + v] += 1;
  }
  in.bias[c.blank] += c.sharpness;
  for (Values* values : {&in.f, &in.g, &in.weight}) round_all(c.dtype, *values);
}

Inputs draw_inputs(const Case& c, const std::vector<Place>& places) {
  Random random(c.seed);
  const int64_t size = c.batch.size(), width = c.features;
  Case sound = c;
  int64_t nodes = 0;
  Inputs in;
  if (c.has_joint()) {
    in.f = random.normals(size * c.batch.frame_extent * width, c.dtype, 0.7);
    in.g = random.normals(size * c.batch.row_extent * width, c.dtype, 0.7);
  }
  if (c.has_loss()) in.labels.resize(size * c.label_columns());
  for (double& label : in.labels) label = random.between(0, c.classes - 1);
  if (c.bad_label) in.labels[c.label_columns() + c.batch.labels[1] - 1] = *c.bad_label;
  for (int b = 0; b < size; ++b) {
    const Place& at = places[b];
    nodes += int64_t{at.frames} * at.rows;
    sound.batch.frames[b] = at.frames;
    sound.batch.labels[b] = at.rows - 1;
    in.dcosts.push_back(random.pick({1.0, 0.5, 1.75, -0.375}));
    // A faulty utterance's inputs stay finite, so that its NaNs can only come from the verdict.
    if (at.faulty) continue;
    if (c.has_joint()) {
      fill_from(in.f, c, b, at.frames * width, kNan);
      fill_from(in.g, c, b, at.rows * width, kNan);
    }
    if (c.has_loss()) fill_from(in.labels, c, b, at.rows - 1, b % 2 == 0 ? -1 : INT32_MAX);
  }
  if (c.dropout_p > 0)
    in.kept = dropout_mask(sound.batch, width, c.dropout_p, {c.seed, kRngOffset});
  if (c.is_fused()) {
    in.weight = random.normals(c.width() * width, c.dtype, c.deviation / std::sqrt(width + 1));
    in.bias = random.normals(c.width(), kDouble, 0.5);
    for (int v = 0; v < c.width(); ++v) {
      in.bias[v] += c.infinities && v != c.blank && random.chance(0.1) ? -kInfinity : c.shift;
    }
    if (c.sharpness > 0) sharpen(c, places, in);
    round_all(c.dtype, in.bias);
  } else if (c.has_loss()) {
    in.logits = draw_logits(c, places, nodes, random);
  } else {
    in.dh = random.normals(nodes * width, c.dtype);
  }
  return in;
}

// Utterance b's gradients, and those that all share, become NaN or may hold anything.
void spoil(const Case& c, int b, double allowed, Reference& reference) {
  for (Expected* own : {&reference.df, &reference.dg}) {
    fill_from(own->want, c, b, 0, kNan);
    fill_from(own->allowed, c, b, 0, allowed);
  }
  for (Expected* shared : {&reference.dweight, &reference.dbias}) {
    std::ranges::fill(shared->want, kNan);
    std::ranges::fill(shared->allowed, allowed);
  }
  if (c.has_loss()) reference.costs.want[b] = kNan;
}

}  // namespace

Reference make_reference(const Case& c) {
  const std::vector<Place> places = place(c);
  Reference reference{draw_inputs(c, places)};
  Inputs& in = reference.inputs;
  // The oracle gets what rounding leaves of the scores beside the offset, and so allows no more
  // error than for small ones.
  Values& scores = c.is_fused() ? in.bias : in.logits;
  const Format format = Format::of(c.dtype);
  const double offset = format.round(c.offset);
  for (double& score : scores) score = format.round(score + offset) - offset;
  std::array<Results, 2> passes;
  parallel_for(2, [&](size_t i) { passes.at(i) = evaluate(c, in, i == 0 ? kDouble : c.dtype); });
  for (double& score : scores) score += offset;
  const auto rule = [&](Sums Results::* member, double factor, fastattn_dtype dtype) {
    Sums& exact = passes[0].*member;
    return apply_rule(dtype, factor, std::move(exact.value), (passes[1].*member).value,
                      std::move(exact.terms));
  };
  const auto on_nodes = [&](const Expected& rows, int64_t width, double outside) {
    return Expected{spread(c, rows.want, width, outside, kNan),
                    spread(c, rows.allowed, width, 0, 0)};
  };
  reference.costs = rule(&Results::costs, kResultFactor, c.is_fused() ? c.dtype : kFloat);
  reference.df = rule(&Results::df, kGradientFactor, c.dtype);
  reference.dg = rule(&Results::dg, kGradientFactor, c.dtype);
  reference.dweight = rule(&Results::dweight, kGradientFactor, c.dtype);
  reference.dbias = rule(&Results::dbias, kGradientFactor, c.dtype);

  if (c.operation == Operation::kJoint) {
    reference.out = on_nodes(rule(&Results::h, kResultFactor, c.dtype), c.features,
                             c.packed ? 0 : Format::of(c.dtype).round(c.fill));
    reference.mask = exactly(spread(c, passes[0].mask, c.features, 0, 0));
    reference.dout = spread(c, in.dh, c.features, kNan, 1);
    reference.stored = spread(c, passes[0].mask, c.features, 1, 1);
    // Any byte but 0 means "kept".
    for (size_t i = 0; i < reference.stored.size(); ++i) reference.stored[i] *= 1 + i % 255;
  } else if (c.operation == Operation::kLoss) {
    Expected dz = rule(&Results::dz, kGradientFactor, c.dtype);
    for (double& allowed : dz.allowed) allowed = std::min(allowed, c.most_error);
    if (c.poisoned >= 0) {
      const Place& at = places[c.poisoned];
      in.logits[at.start * c.width() + c.blank] = kNan;
      std::fill_n(&dz.allowed[at.start * c.width()], at.owned * c.width(), kInfinity);
    }
    reference.dlogits = on_nodes(dz, c.width(), 0);
    reference.logits = spread(c, in.logits, c.width(), kNan, -1);
  } else if (c.poisoned >= 0) {
    in.f[c.poisoned * c.batch.frame_extent * c.features] = kNan;
  }
  if (c.poisoned >= 0) spoil(c, c.poisoned, kInfinity, reference);
  for (int b = 0; b < c.batch.size(); ++b) {
    if (places[b].faulty) spoil(c, b, 0, reference);
    reference.faulty |= places[b].faulty;
  }
  return reference;
}

}  // namespace fastattn::test::transducer

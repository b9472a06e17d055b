#include "transducer/oracle.h"

#include <tuple>

#include "support/parallel.h"

namespace fastattn::test::transducer {
namespace {

FASTATTN_TEST_VECTORISED
void add_rows(double* sum, const double* factors, int64_t stride, const double* rows, int64_t count,
              int64_t width) {
  for (int64_t k = 0; k < count; ++k) {
    const double factor = factors[k * stride];
    for (int64_t j = 0; j < width; ++j) sum[j] += factor * rows[k * width + j];
  }
}

// a . b, where a is [m, k], or [k, m] if transposed, and b is [k, n].
Values product(const Values& a, bool transposed, const Values& b, int64_t m, int64_t k, int64_t n) {
  Values result(m * n);
  if (k == 0) return result;
  parallel_ranges(m, k * n / 4, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      add_rows(result.data() + i * n, &a[transposed ? i : i * k], transposed ? m : 1, b.data(), k,
               n);
    }
  });
  return result;
}

Values magnitudes(Values values) {
  for (double& value : values) value = std::abs(value);
  return values;
}

double log_add(double a, double b) {
  if (a < b) std::swap(a, b);
  return b == -kInfinity ? a : a + std::log1p(std::exp(b - a));
}

struct Activated {
  double value, slope, slope_terms;
};

Activated activate(fastattn_activation activation, double x) {
  if (activation == kLinear || (activation == kRelu && x > 0)) return {x, 1, 1};
  if (activation == kRelu) return {};
  if (activation == kTanh) {
    const double y = std::tanh(x);
    return {y, 1 - y * y, 1 + y * y};
  }
  const double y = 1 / (1 + std::exp(-x));
  return {y, y - y * y, y + y * y};
}

// Calls visit(index in h, in f, in g, M / (1 - p)) for each feature of each node.
template <class Visit>
void for_each_feature(const Case& c, const Inputs& in, const Visit& visit) {
  const std::vector<Place> places = place(c);
  const double scale = c.dropout_p < 1 ? 1 / (1 - c.dropout_p) : 0;
  parallel_for(places.size(), [&](int64_t b) {
    int64_t i = places[b].start * c.features;
    for (int t = 0; t < places[b].frames; ++t) {
      for (int u = 0; u < places[b].rows; ++u) {
        for (int j = 0; j < c.features; ++j, ++i) {
          visit(i, (b * c.batch.frame_extent + t) * c.features + j,
                (b * c.batch.row_extent + u) * c.features + j,
                in.kept.empty() ? 1 : in.kept[i] * scale);
        }
      }
    }
  });
}

void joint(const Case& c, const Inputs& in, int64_t nodes, Results& out) {
  out.h = Sums(nodes * c.features);
  out.mask.resize(nodes * c.features);
  for_each_feature(c, in, [&](int64_t i, int64_t in_f, int64_t in_g, double keep) {
    const double f = in.f[in_f], g = in.g[in_g];
    const Activated y = activate(c.activation, f + g);
    out.h.value[i] = keep * y.value;
    out.h.terms[i] = keep * std::max(std::abs(y.value), y.slope * (std::abs(f) + std::abs(g)));
    out.mask[i] = keep != 0 && y.slope_terms != 0 ? 1 : 0;
  });
}

void joint_backward(const Case& c, const Inputs& in, const Values& dh, const Values& dh_terms,
                    Results& out) {
  out.df = Sums(std::ssize(in.f));
  out.dg = Sums(std::ssize(in.g));
  for_each_feature(c, in, [&](int64_t i, int64_t in_f, int64_t in_g, double keep) {
    const Activated y = activate(c.activation, in.f[in_f] + in.g[in_g]);
    const double ds = dh[i] * keep * y.slope, terms = dh_terms[i] * keep * y.slope_terms;
    out.df.value[in_f] += ds;
    out.dg.value[in_g] += ds;
    out.df.terms[in_f] += terms;
    out.dg.terms[in_g] += terms;
  });
}

double log_sum(const double* z, int count) {
  const double top = *std::max_element(z, z + count);
  if (top == -kInfinity) return kInfinity;  // a dead end: every probability is 0
  double sum = 0;
  for (int v = 0; v < count; ++v) sum += std::exp(z[v] - top);
  return top + std::log(sum);
}

// A way out of a node: by the blank or the label, over some frames, with the duration in `column`.
struct Step {
  int emits, frames, column;
};

std::vector<Step> steps_of(const Case& c) {
  if (!c.is_tdt()) return {{0, 1, -1}, {1, 0, -1}};
  std::vector<Step> steps;
  for (int column = c.classes; const int frames : c.durations) {
    if (frames > 0) steps.push_back({0, frames, column});
    steps.push_back({1, frames, column++});
  }
  return steps;
}

// Writes utterance b's cost and its rows of dz.
void loss(const Case& c, const Inputs& in, const Values& logits, const Place& at, int64_t b,
          const Format& format, Results& out) {
  const int rows = at.rows, nodes = at.frames * rows, width = c.width();
  out.costs.value[b] = kInfinity;
  if (nodes == 0) return;
  const auto z = [&](int n) { return &logits[(at.start + n) * width]; };
  const auto token = [&](int n, const Step& step) {
    return step.emits != 0 ? static_cast<int>(in.labels[b * c.label_columns() + n % rows])
                           : c.blank;
  };
  // Of the tokens and of the durations.
  std::vector<std::array<double, 2>> normalizers(nodes);
  for (int n = 0; n < nodes && !c.log_probabilities; ++n) {
    normalizers[n][0] = format.round(log_sum(z(n), c.classes));
    if (c.is_tdt()) normalizers[n][1] = format.round(log_sum(z(n) + c.classes, width - c.classes));
  }
  const auto normalizer = [&](int n, int v) { return normalizers[n][v < c.classes ? 0 : 1]; };

  // Calls visit(step, the node that it leads to, its weight). The end is one past the last node.
  const std::vector<Step> steps = steps_of(c);
  const auto for_each_arc = [&](int n, const auto& visit) {
    const auto score = [&](int v) { return v < 0 ? 0 : format.round(z(n)[v] - normalizer(n, v)); };
    for (const Step& step : steps) {
      const int t = n / rows + step.frames, u = n % rows + step.emits;
      const bool ends = t == at.frames && u == rows - 1 && step.emits == 0;
      if (!ends && (t >= at.frames || u >= rows)) continue;
      visit(step, ends ? nodes : t * rows + u,
            score(token(n, step)) - c.sigma + score(step.column));
    }
  };
  Values alpha(nodes + 1, -kInfinity), beta(nodes + 1, -kInfinity);
  alpha.front() = beta.back() = 0;
  for (int n = 0; n < nodes; ++n) {
    alpha[n] = format.round(alpha[n]);
    for_each_arc(n, [&](const Step&, int next, double weight) {
      alpha[next] = log_add(alpha[next], alpha[n] + weight);
    });
  }
  for (int n = nodes - 1; n >= 0; --n) {
    for_each_arc(n, [&](const Step&, int next, double weight) {
      beta[n] = log_add(beta[n], weight + beta[next]);
    });
    beta[n] = format.round(beta[n]);
  }
  const double cost = out.costs.value[b] = -beta[0];
  if (cost == kInfinity) return;

  const double limit = c.clamp > 0 ? c.clamp : kInfinity, scale = c.dcosts ? in.dcosts[b] : 1;
  Values hard(width);
  for (int n = 0; n < nodes; ++n) {
    std::ranges::fill(hard, 0);
    std::array<double, 2> leaving{};
    for_each_arc(n, [&](const Step& step, int next, double weight) {
      const double share = std::exp(alpha[n] + weight + beta[next] + cost);
      if (share == 0) return;
      const auto use = [&](int v, double amount) {
        out.costs.terms[b] += share * (1 + std::abs(z(n)[v]) + std::abs(normalizer(n, v)));
        hard[v] += amount;
        leaving.at(v < c.classes ? 0 : 1) += amount;
      };
      use(token(n, step), share * (1 + step.emits * c.fastemit));
      if (step.column >= 0) use(step.column, share);
    });
    for (int v = 0; v < width; ++v) {
      const double soft = c.log_probabilities ? 0
                                              : std::exp(z(n)[v] - normalizer(n, v)) *
                                                    leaving.at(v < c.classes ? 0 : 1);
      const int64_t i = (at.start + n) * width + v;
      out.dz.value[i] = scale * std::clamp(soft - hard[v], -limit, limit);
      out.dz.terms[i] = std::abs(scale) * (soft + hard[v]);
    }
  }
}

}  // namespace

Values project(const Case& c, const Values& h, const Inputs& inputs, int64_t nodes) {
  Values columns(inputs.weight.size());
  for (int64_t i = 0; i < std::ssize(columns); ++i) {
    columns[i] = inputs.weight[i % c.width() * c.features + i / c.width()];
  }
  Values z = product(h, false, columns, nodes, c.features, c.width());
  for (size_t i = 0; c.bias && i < z.size(); ++i) z[i] += inputs.bias[i % c.width()];
  return z;
}

Projected project_backward(const Case& c, const Values& dz, const Values& h, const Values& weight) {
  const int64_t nodes = std::ssize(dz) / c.width();
  return {product(dz, false, weight, nodes, c.width(), c.features),
          product(dz, true, h, c.width(), nodes, c.features),
          product(Values(nodes, 1), false, dz, 1, nodes, c.width())};
}

Results evaluate(const Case& c, const Inputs& inputs, fastattn_dtype dtype) {
  const std::vector<Place> places = place(c);
  int64_t nodes = 0;
  for (const Place& at : places) nodes += int64_t{at.frames} * at.rows;
  Results out;
  if (c.has_joint()) joint(c, inputs, nodes, out);
  round_all(dtype, out.h.value);
  if (c.has_loss()) {
    Values z = c.is_fused() ? project(c, out.h.value, inputs, nodes) : inputs.logits;
    round_all(dtype, z);
    out.costs = Sums(c.batch.size());
    out.dz = Sums(std::ssize(z));
    const Format format = Format::of(dtype == kDouble ? kDouble : kFloat);
    parallel_for(places.size(), [&](int64_t b) { loss(c, inputs, z, places[b], b, format, out); });
    round_all(dtype, out.dz.value);
  }
  if (c.is_fused()) {
    Projected sums = project_backward(c, out.dz.value, out.h.value, inputs.weight);
    // Only the exact results' terms are used.
    const Projected terms = dtype != kDouble ? sums
                                             : project_backward(c, out.dz.terms, out.h.terms,
                                                                magnitudes(inputs.weight));
    round_all(dtype, sums.dh);
    joint_backward(c, inputs, sums.dh, terms.dh, out);
    std::tie(out.dweight.value, out.dweight.terms) = std::tie(sums.dweight, terms.dweight);
    std::tie(out.dbias.value, out.dbias.terms) = std::tie(sums.dbias, terms.dbias);
    for (Sums* sum : {&out.dweight, &out.dbias}) {
      round_all(c.float_gradients ? kDouble : dtype, sum->value);
    }
  } else if (c.has_joint()) {
    joint_backward(c, inputs, inputs.dh, magnitudes(inputs.dh), out);
  }
  round_all(dtype, out.df.value);
  round_all(dtype, out.dg.value);
  return out;
}

}  // namespace fastattn::test::transducer

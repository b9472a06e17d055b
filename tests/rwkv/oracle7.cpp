#include "rwkv/oracle7.h"

namespace fastattn::test::rwkv {
namespace {

class Formulas {
 public:
  Formulas(fastattn_dtype dtype, bool plain, const Sequences& batch, const Block7& block,
           const Values& x, Sums& sx)
      : dtype_(dtype),
        plain_(plain),
        batch_(batch),
        block_(block),
        z_(layer_norm(block.ln_weight, block.ln_bias, x)) {
    z_.values = rounded(z_.values);
    before_ = shift_tokens(batch, z_, block.shape.channels, sx);
  }

  [[nodiscard]] double rounded(double value) const {
    return plain_ ? Format::of(dtype_).round(value) : value;
  }
  [[nodiscard]] Values rounded(Values values) const {
    if (plain_) round_all(dtype_, values);
    return values;
  }

  [[nodiscard]] Sums times(const Values& x, const Weights& weights) const {
    if (weights.inputs == 0)
      return Sums(Values(int64_t{batch_.count} * batch_.tokens * weights.outputs));
    Sums y = product(dtype_, plain_, rounded(x), weights);
    y.values = rounded(y.values);
    return y;
  }

  [[nodiscard]] Sums project(const Values& shares, const Weights& weights) const {
    Values mixed = z_.values;
    for (size_t i = 0; i < mixed.size(); ++i)
      mixed[i] += (before_[i] - mixed[i]) * shares[i % shares.size()];
    return times(mixed, weights);
  }

  // With a bias, the pair ends in a sigmoid.
  [[nodiscard]] Values low_rank(const Values& shares, const Pair& pair,
                                double (*activation)(double)) const {
    Values hidden = project(shares, pair.down).values;
    for (double& value : hidden) value = activation(value);
    Values result = times(hidden, pair.up).values;
    for (size_t i = 0; !pair.bias.empty() && i < result.size(); ++i)
      result[i] = rounded(sigmoid(pair.bias[i % pair.bias.size()] + result[i]));
    return result;
  }

  // The input of att7's last product. Its terms are those of y, as GroupNorm magnifies them.
  Sums mix_time(const Values& v_first, Sums& v, Sums& state) const {
    const auto same = [](double value) { return value; };
    Streams s{project(block_.x_r, block_.receptance).values,
              project(block_.x_k, block_.key),
              v,
              low_rank(block_.x_w, block_.w, [](double value) { return std::tanh(value); }),
              low_rank(block_.x_a, block_.a, same),
              low_rank(block_.x_g, block_.g, sigmoid)};
    v = project(block_.x_v, block_.value);
    if (!v_first.empty()) {
      const Values shares = low_rank(block_.x_v, block_.v, same);
      for (size_t i = 0; i < shares.size(); ++i)
        v.values[i] = rounded(v.values[i] + (v_first[i] - v.values[i]) * shares[i]);
    }
    Sums gated{Values(s.r.size())};
    const Shape7& shape = block_.shape;
    for (int b = 0; b < batch_.count; ++b) {
      for (int64_t i = 0; i < int64_t{batch_.length(b)} * shape.heads; ++i) {
        const int64_t head = i % shape.heads, cells = int64_t{shape.size} * shape.size;
        step(s, (int64_t{b} * batch_.tokens * shape.heads + i) * shape.size, head * shape.size,
             (batch_.row(b) * shape.heads + head) * cells, state, gated);
      }
    }
    return gated;
  }

 private:
  struct Streams {
    Values r;
    Sums k;
    const Sums& v;
    Values w, alpha, gate;
  };

  // One head of one token. It starts at `at` in the streams, `c` in the vectors and `cell` in the
  // state.
  void step(const Streams& s, int64_t at, int64_t c, int64_t cell, Sums& state, Sums& gated) const {
    const int size = block_.shape.size;
    Values kappa(size), k(size);
    double squares = 0, bonus = 0;
    for (int j = 0; j < size; ++j) {
      kappa[j] = s.k.values[at + j] * block_.k_k[c + j];
      squares += kappa[j] * kappa[j];
      k[j] = rounded(s.k.values[at + j] * (1 + (s.alpha[at + j] - 1) * block_.k_a[c + j]));
      bonus += s.r[at + j] * k[j] * block_.r_k[c + j];
    }
    for (double& value : kappa) value = rounded(value / std::max(std::sqrt(squares), 1e-12));
    Sums y{Values(size)};
    double mean = 0, variance = 0;
    for (int i = 0; i < size; ++i, cell += size) {
      double recalled = 0, recalled_terms = 0;
      for (int j = 0; j < size; ++j) {
        recalled += rounded(state.values[cell + j]) * kappa[j];
        recalled_terms += std::abs(state.values[cell + j] * kappa[j]);
      }
      const double v = s.v.values[at + i];
      for (int j = 0; j < size; ++j) {
        const double decay = std::exp(-std::exp(-0.5) * s.w[at + j]),
                     b = rounded(kappa[j] * s.alpha[at + j]);
        double &entry = state.values[cell + j], &terms = state.terms[cell + j];
        terms = decay * std::max(terms, std::abs(entry)) + recalled_terms * std::abs(b) +
                std::abs(v) * s.k.terms[at + j] + s.v.terms[at + i] * std::abs(k[j]);
        entry = entry * decay - recalled * b + v * k[j];
        y.values[i] += rounded(entry) * s.r[at + j];
        y.terms[i] += std::abs(entry * s.r[at + j]);
      }
      y.values[i] = rounded(y.values[i]);
      mean += y.values[i] / size;
    }
    for (const double value : y.values) variance += std::pow(value - mean, 2) / size;
    for (int i = 0; i < size; ++i) {
      const double gain = block_.ln_x_weight[c + i] / std::sqrt(variance + 64e-5);
      const double normal = (y.values[i] - mean) * gain + block_.ln_x_bias[c + i];
      gated.values[at + i] = (normal + bonus * s.v.values[at + i]) * s.gate[at + i];
      gated.terms[at + i] = y.terms[i] * std::abs(gain * s.gate[at + i]);
    }
  }

  fastattn_dtype dtype_;
  bool plain_;
  const Sequences& batch_;
  const Block7& block_;
  Sums z_;
  Values before_;
};

}  // namespace

Block7 draw_block7(Random& random, bool att, const Shape7& shape, fastattn_dtype dtype,
                   const std::array<fastattn_dtype, 4>& types, fastattn_dtype scale_type) {
  const int channels = shape.channels, width = shape.width();
  const auto vector = [&](int count, double mean, double spread = 0.2) {
    Values values = random.normals(count, kFloat, spread);
    for (double& value : values) value += mean;
    round_all(kFloat, values);
    return values;
  };
  const auto matrix = [&](int index, int inputs, int outputs) {
    return draw_weights(random, inputs, outputs, resolve(types.at(index), dtype), scale_type);
  };
  Block7 block{att, shape, vector(channels, 1), vector(channels, 0)};
  for (Values* shares : {&block.x_r, &block.x_w, &block.x_k, &block.x_v, &block.x_a, &block.x_g})
    *shares = vector(channels, 0.3);
  block.key = matrix(0, channels, width);
  block.value = att ? matrix(1, channels, width) : matrix(1, width, channels);
  if (!att) return block;
  block.receptance = matrix(2, channels, width);
  block.output = matrix(3, width, channels);
  const auto pair = [&](int index, const Values& bias) {
    const int rank = shape.ranks.at(index);
    return Pair{bias, draw_weights(random, channels, rank, dtype, kFloat),
                draw_weights(random, rank, width, dtype, kFloat)};
  };
  block.w = pair(0, vector(width, -1, 2));
  block.a = pair(1, vector(width, 0, 1));
  block.g = pair(2, {});
  block.v = pair(3, vector(width, 0.5, 1));
  block.k_k = vector(width, 0.8);
  block.k_a = vector(width, 1);
  block.r_k = vector(width, 0);
  block.ln_x_weight = vector(width, 1);
  block.ln_x_bias = vector(width, 0);
  return block;
}

State7 draw_state(Random& random, const Sequences& batch, const Block7& block,
                  fastattn_dtype dtype) {
  const auto draw = [&](int64_t each, fastattn_dtype type) {
    const int64_t count = batch.state_rows() * each;
    return Sums(batch.fresh() ? Values(count) : random.normals(count, type));
  };
  const Shape7& shape = block.shape;
  return {draw(shape.channels, dtype), draw(block.att ? shape.width() * shape.size : 0, kFloat)};
}

Results7 apply(fastattn_dtype dtype, bool plain, const Sequences& batch, const Block7& block,
               const Values& x, const Values& v_first, const State7& state) {
  Results7 result{.state = state};
  auto& [out, v, after] = result;
  const Formulas formulas(dtype, plain, batch, block, x, after.sx);
  Sums inner =
      block.att ? formulas.mix_time(v_first, v, after.wkv) : formulas.project(block.x_k, block.key);
  if (!block.att) {
    for (double& value : inner.values) value = value > 0 ? value * value : 0;
  }
  out = formulas.times(inner.values, block.att ? block.output : block.value);
  const size_t channels = block.shape.channels, width = block.shape.width();
  for (size_t row = 0; row < x.size() / channels; ++row) {
    // The errors of y are independent, and the weights of an output have a norm of about 1.
    double squares = 0;
    for (size_t j = 0; block.att && j < width; ++j)
      squares += std::pow(inner.terms[row * width + j], 2);
    for (size_t i = row * channels; i < (row + 1) * channels; ++i) {
      out.values[i] = formulas.rounded(x[i] + out.values[i]);
      out.terms[i] += std::abs(x[i]) + std::sqrt(squares / static_cast<double>(width));
    }
  }
  for (Sums* sums : {&out, &v}) {
    batch.pad(sums->values, 0, kNan);
    batch.pad(sums->terms, 0, 0);
  }
  return result;
}

}  // namespace fastattn::test::rwkv

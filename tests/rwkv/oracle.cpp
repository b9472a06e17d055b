// The oracle's products and blocks.
#include "rwkv/oracle.h"

namespace fastattn::test::rwkv {

Sums layer_norm(const Values& weight, const Values& bias, const Values& x) {
  const size_t channels = weight.size();
  const double share = 1 / static_cast<double>(channels);
  Sums z{Values(x.size())};
  for (size_t first = 0; first < x.size(); first += channels) {
    double mean = 0, size = 0, variance = 0;
    for (size_t c = 0; c < channels; ++c) {
      mean += x[first + c] * share;
      size += std::abs(x[first + c]) * share;
    }
    for (size_t c = 0; c < channels; ++c) variance += std::pow(x[first + c] - mean, 2) * share;
    for (size_t c = 0; c < channels; ++c) {
      const double gain = weight[c] / std::sqrt(variance + 1e-5);
      z.values[first + c] = (x[first + c] - mean) * gain + bias[c];
      z.terms[first + c] = (std::abs(x[first + c]) + size) * std::abs(gain) + std::abs(bias[c]);
    }
  }
  return z;
}

Values shift_tokens(const Sequences& batch, const Sums& z, int64_t channels, Sums& sx) {
  Values before(z.values.size());
  for (int b = 0; b < batch.count; ++b) {
    for (int64_t i = 0; i < batch.length(b) * channels; ++i) {
      const int64_t at = b * channels * batch.tokens + i,
                    row = batch.row(b) * channels + i % channels;
      before[at] = sx.values[row];
      sx.values[row] = z.values[at];
      sx.terms[row] = z.terms[at];
    }
  }
  return before;
}

double sigmoid(double value) { return 1 / (1 + std::exp(-value)); }

Weights quantize(const Values& source, int inputs, int outputs, fastattn_dtype scale_type) {
  Weights result{inputs, outputs, kByte, scale_type, source};
  std::vector<float> cells(source.begin(), source.end());
  // Subtracts the minimum of each row or column, or divides by its maximum.
  const auto sweep = [&](bool rows, bool divide) {
    Values found(rows ? inputs : outputs, divide ? 0 : kInfinity);
    const auto line = [&](size_t i) -> double& { return found[rows ? i / outputs : i % outputs]; };
    for (size_t i = 0; i < cells.size(); ++i) {
      line(i) = divide ? std::max<double>(line(i), cells[i]) : std::min<double>(line(i), cells[i]);
    }
    for (size_t i = 0; i < cells.size(); ++i) {
      const auto by = static_cast<float>(line(i));
      if (!divide) cells[i] -= by;
      if (divide && by != 0) cells[i] /= by;
    }
    for (double& value : found) value /= divide ? 16 : 1;
    round_all(scale_type, found);
    return found;
  };
  if (inputs > outputs) result.my = sweep(true, false);
  result.mx = sweep(false, false);
  if (inputs <= outputs) result.my = sweep(true, false);
  result.rx = sweep(false, true);
  result.ry = sweep(true, true);
  for (const float cell : cells) result.stored.push_back(std::min(std::floor(256 * cell), 255.0F));
  return result;
}

Weights draw_weights(Random& random, int inputs, int outputs, fastattn_dtype dtype,
                     fastattn_dtype scale_type, double gain) {
  const Values values = random.normals(int64_t{inputs} * outputs, dtype == kByte ? kFloat : dtype,
                                       gain / std::sqrt(std::max(inputs, 1)));
  if (dtype == kByte) return quantize(values, inputs, outputs, scale_type);
  return {.inputs = inputs, .outputs = outputs, .dtype = dtype, .stored = values};
}

Sums product(fastattn_dtype dtype, bool plain, const Values& x, const Weights& weights) {
  const int64_t inputs = weights.inputs, outputs = weights.outputs, rows = std::ssize(x) / inputs;
  // The parts of a uint8 weight cancel, but in float32.
  const double part_share = relative_allowance(kFloat) / relative_allowance(dtype);
  Sums y{Values(rows * outputs)}, line{Values(outputs)};
  for (int64_t j = 0; j < inputs; ++j) {
    for (int64_t m = 0; m < outputs; ++m) {
      double weight = weights.stored[j * outputs + m], parts = 0;
      if (weights.dtype == kByte) {
        weight = (weight + 0.5) * weights.rx[m] * weights.ry[j];
        parts = std::abs(weight) + std::abs(weights.mx[m]) + std::abs(weights.my[j]);
        weight += weights.mx[m] + weights.my[j];
      }
      line.values[m] = weight;
      line.terms[m] = std::max(std::abs(weight), parts * part_share);
    }
    if (plain) round_all(dtype, line.values);
    for (int64_t row = 0; row < rows; ++row) {
      const double factor = x[row * inputs + j];
      for (int64_t m = 0; m < outputs; ++m) {
        y.values[row * outputs + m] += factor * line.values[m];
        y.terms[row * outputs + m] += std::abs(factor) * line.terms[m];
      }
    }
  }
  return y;
}

Block draw_block(Random& random, Kind kind, int channels, int width,
                 const std::array<fastattn_dtype, 4>& types, fastattn_dtype vector_type,
                 double gain) {
  const auto vector = [&](double mean) {
    Values values = random.normals(channels, kFloat, 0.2);
    for (double& value : values) value += mean;
    round_all(vector_type, values);
    return values;
  };
  Block block{kind,
              vector_type,
              vector(1),
              vector(0),
              draw_decays(random, width),
              random.normals(width, kFloat),
              {vector(0.3), vector(0.5), vector(0.7)}};
  const auto add = [&](int inputs, int outputs, double size) {
    block.matrices.push_back(
        draw_weights(random, inputs, outputs, types.at(block.matrices.size()), vector_type, size));
  };
  add(channels, width, 1);
  if (kind == Kind::kAtt) {
    add(channels, width, 1);
    add(channels, width, 1);
    add(width, channels, gain);
  } else if (kind == Kind::kFfn) {
    add(width, channels, gain);
    add(channels, channels, 1);
  }
  return block;
}

BlockState draw_state(Random& random, const Sequences& batch, const Block& block,
                      fastattn_dtype dtype) {
  const int64_t count = batch.state_rows() * block.matrices[0].inputs;
  return {Sums(batch.fresh() ? Values(count) : random.normals(count, dtype)),
          draw_state(random, batch, block.matrices[0].outputs)};
}

BlockResults apply(fastattn_dtype dtype, bool plain, const Sequences& batch, const Block& block,
                   const Values& x, const BlockState& state) {
  const auto rounded = [&](Values values) {
    if (plain) round_all(dtype, values);
    return values;
  };
  const auto times = [&](const Values& values, int matrix) {
    return product(dtype, plain, rounded(values), block.matrices[matrix]);
  };
  BlockResults result{.z = layer_norm(block.ln_weight, block.ln_bias, x), .state = state};
  auto& [out, z, after] = result;
  z.values = rounded(z.values);
  if (block.kind == Kind::kHead) return {.out = times(z.values, 0)};

  const size_t channels = block.ln_weight.size();
  const Values before = shift_tokens(batch, z, std::ssize(block.ln_weight), after.sx);
  const auto project = [&](int which) {
    Values mixed(x.size());
    for (size_t i = 0; i < x.size(); ++i) {
      const double share = block.mixes.at(which)[i % channels];
      mixed[i] = z.values[i] * share + before[i] * (1 - share);
    }
    return times(mixed, which);
  };
  Sums k = project(0);
  const Values r = project(2).values;
  if (block.kind == Kind::kAtt) {
    const Sums v = project(1);
    const WkvResults scanned =
        wkv(dtype, plain, batch, {block.w, block.u, k.values, v.values, {}, state.wkv});
    after.wkv = scanned.state;
    // The state inherits the terms of the products that made k and v.
    const int64_t width = std::ssize(block.w);
    for (int b = 0; b < batch.count; ++b) {
      for (int64_t c = 0; c < width && batch.length(b) > 0; ++c) {
        double k_size = 0, v_size = 0;
        for (int64_t t = 0; t < batch.length(b); ++t) {
          const int64_t at = (int64_t{b} * batch.tokens + t) * width + c;
          k_size = std::max(k_size, k.terms[at]);
          v_size = std::max(v_size, v.terms[at]);
        }
        const int64_t row = batch.row(b) * width + c;
        const double bb = after.wkv[1].values[row];
        after.wkv[0].terms[row] += bb * v_size + std::abs(after.wkv[0].values[row]) * k_size;
        after.wkv[1].terms[row] += bb * k_size;
        after.wkv[2].terms[row] += k_size;
      }
    }
    Values gated = scanned.y.values;
    for (size_t i = 0; i < gated.size(); ++i) gated[i] *= sigmoid(r[i]);
    out = times(gated, 3);
  } else {
    for (double& value : k.values) value = value > 0 ? value * value : 0;
    out = times(k.values, 1);
  }
  for (size_t i = 0; i < x.size(); ++i) {
    const double gate = block.kind == Kind::kFfn ? sigmoid(r[i]) : 1;
    out.values[i] = block.scale * (x[i] + gate * out.values[i]);
    out.terms[i] = std::abs(block.scale) * (std::abs(x[i]) + gate * out.terms[i]);
  }
  out.values = rounded(out.values);
  for (Sums* sums : {&out, &z}) {
    batch.pad(sums->values, 0, kNan);
    batch.pad(sums->terms, 0, 0);
  }
  return result;
}

}  // namespace fastattn::test::rwkv

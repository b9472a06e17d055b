// The blocks of a model. Their intermediates are fp32, with a row for each token within a length.
#include "rwkv/cpu.h"

#include <cmath>

namespace fastattn::rwkv {
namespace {

void normalize(float* x, int count, const float* weight, const float* bias) {
  double mean = 0, variance = 0;
  for (int j = 0; j < count; ++j) mean += x[j];
  mean /= count;
  for (int j = 0; j < count; ++j) variance += (x[j] - mean) * (x[j] - mean);
  const double factor = 1 / std::sqrt(variance / count + kLayerNormEpsilon);
  for (int j = 0; j < count; ++j) {
    x[j] = static_cast<float>((x[j] - mean) * factor * weight[j] + bias[j]);
  }
}

void round_to(fastattn_dtype dtype, float* x, int count) {
  if (dtype == FASTATTN_DTYPE_FLOAT32) return;
  constexpr int kRun = 256;
  uint16_t narrow[kRun];
  const cpu::Matrix rounded{narrow, dtype, 0, 0, 1};
  for (int first = 0; first < count; first += kRun) {
    const cpu::Tile run{x + first, 1, std::min(kRun, count - first), 0};
    cpu::store(rounded, run);
    cpu::load(run, rounded);
  }
}

// The start and the end of a block. Construction computes z and reads the shift state.
class Block {
 public:
  Block(const Shift& shift, int threads)
      : members(shift.batch),
        z(members.rows(), shift.channels),
        shift_(shift),
        threads_(threads),
        before_(members.count(), shift.channels) {
    const Scratch weight(shift.ln_weight, shift.channels), bias(shift.ln_bias, shift.channels);
    for_each_row(z.tile, threads, [&](int row) {
      cpu::load(z.row(row), token_of(shift.x, row));
      normalize(z[row], shift.channels, weight[0], bias[0]);
      round_to(shift.x.dtype, z[row], shift.channels);
    });
    if (shift.state_in.data == nullptr) return;
    for (int b = 0; b < members.count(); ++b) {
      const int row = members[b].state_row;
      if (row >= 0) cpu::load(before_.row(b), shift.state_in.from(row, 0));
    }
  }

  // mix(mixes[index]) . weight
  [[nodiscard]] Scratch project_mix(int index, const Weight& weight) const {
    const Scratch mix(shift_.mixes[index], shift_.channels), mixed(z.tile.rows, shift_.channels);
    for_each_row(z.tile, threads_, [&](int row) {
      const int b = members.owner(row);
      const float *now = z[row], *past = row == members.start(b) ? before_[b] : z[row - 1];
      const float* share = mix[0];
      float* result = mixed[row];
      for (int j = 0; j < shift_.channels; ++j) {
        result[j] = now[j] * share[j] + past[j] * (1 - share[j]);
      }
    });
    return project(mixed, weight, threads_);
  }

  // values *= sigmoid(mix(r_mix) . receptance)
  void gate(const Scratch& values, const Weight& receptance) const {
    const Scratch r = project_mix(shift_.mix_count - 1, receptance);
    for_each_row(r.tile, threads_, [&](int row) {
      cpu::vector_kernels().sigmoid_row(r[row], r.tile.columns);
      cpu::multiply(values.row(row), r.row(row));
    });
  }

  // Writes out = scale (x + change), z and the shift state, then throws the first fault.
  void finish(const Tokens& out, const Scratch& change, float scale) const {
    for (int b = 0; shift_.state_out.data != nullptr && b < members.count(); ++b) {
      const Member& member = members[b];
      if (member.state_row < 0) continue;
      cpu::store(shift_.state_out.from(member.state_row, 0),
                 member.length > 0 ? z.row(members.start(b + 1) - 1) : before_.row(b));
    }
    for_each_row(z.tile, threads_, [&](int row) {
      const cpu::Tile values = z.row(row);
      if (shift_.z.data != nullptr) cpu::store(token_of(shift_.z, row), values);
      cpu::load(values, token_of(shift_.x, row));
      cpu::vector_kernels().scale_and_add(values.data, values.columns, 1, change[row]);
      if (scale != 1) cpu::multiply(values, scale);
      cpu::store(token_of(out, row), values);
    });
    members.fill_gaps(out, shift_.channels, threads_);
    members.fill_gaps(shift_.z, shift_.channels, threads_);
    members.report_fault();
  }

  const Members members;
  const Scratch z;

 private:
  [[nodiscard]] cpu::Matrix token_of(const Tokens& tokens, int row) const {
    const int b = members.owner(row);
    return sequence_of(tokens, b).from(row - members.start(b), 0);
  }

  const Shift& shift_;
  int threads_;
  Scratch before_;  // each sequence's z[-1]
};

}  // namespace

void run_cpu(const AttProblem& problem, const Launch& launch) {
  const Block block(problem.shift, launch.parallelism);
  const Scratch k = block.project_mix(0, problem.key), v = block.project_mix(1, problem.value);
  const auto streams_of = [&](int b) {
    const int start = block.members.start(b);
    const cpu::Matrix values = cpu::as_matrix(v.tile).from(start, 0);
    return WkvStreams{cpu::as_matrix(k.tile).from(start, 0), values, values};
  };
  run_recurrence(problem.recurrence, block.members, streams_of, launch.parallelism);
  block.gate(v, problem.receptance);
  block.finish(problem.out, project(v, problem.output, launch.parallelism), 1);
}

void run_cpu(const FfnProblem& problem, const Launch& launch) {
  const Block block(problem.shift, launch.parallelism);
  const Scratch k = block.project_mix(0, problem.key);
  for_each_row(k.tile, launch.parallelism, [&](int row) {
    float* values = k[row];
    // Two loops, since a conditional product would not vectorise. NaN passes.
    for (int j = 0; j < k.tile.columns; ++j) values[j] = values[j] < 0 ? 0 : values[j];
    cpu::multiply(k.row(row), k.row(row));
  });
  const Scratch v = project(k, problem.value, launch.parallelism);
  block.gate(v, problem.receptance);
  block.finish(problem.out, v, problem.scale);
}

void run_cpu(const HeadProblem& problem, const Launch& launch) {
  const Block block(problem.shift, launch.parallelism);
  const Scratch logits = project(block.z, problem.weight, launch.parallelism);
  for_each_row(logits.tile, launch.parallelism,
               [&](int row) { cpu::store(problem.logits.from(row, 0), logits.row(row)); });
}

}  // namespace fastattn::rwkv

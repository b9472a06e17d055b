// RWKV-4's blocks, and the head.
#include "rwkv/blocks/cpu.h"

#include <cmath>

namespace fastattn::rwkv {
namespace {

// values *= sigmoid(r)
void gate(const Scratch& values, const Scratch& r, int threads) {
  for_each_row(r.tile, threads, [&](int row) {
    cpu::vector_kernels().sigmoid_row(r[row], r.tile.columns);
    cpu::multiply(values.row(row), r.row(row));
  });
}

}  // namespace

void normalize(float* x, int count, const float* weight, const float* bias, float epsilon) {
  double mean = 0, variance = 0;
  for (int j = 0; j < count; ++j) mean += x[j];
  mean /= count;
  for (int j = 0; j < count; ++j) variance += (x[j] - mean) * (x[j] - mean);
  const double factor = 1 / std::sqrt(variance / count + epsilon);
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

void square_positive(const Scratch& x, int threads) {
  for_each_row(x.tile, threads, [&](int row) {
    float* values = x[row];
    // Two loops, since a conditional product would not vectorise. NaN passes.
    for (int j = 0; j < x.tile.columns; ++j) values[j] = values[j] < 0 ? 0 : values[j];
    cpu::multiply(x.row(row), x.row(row));
  });
}

void run_cpu(const AttProblem& problem, const Launch& launch) {
  const Block block(problem.shift, launch.parallelism);
  const Scratch k = block.project_mix(0, problem.key), v = block.project_mix(1, problem.value);
  const auto streams_of = [&](int b) {
    const int start = block.members.start(b);
    const cpu::Matrix values = cpu::as_matrix(v.tile).from(start, 0);
    return WkvStreams{cpu::as_matrix(k.tile).from(start, 0), values, values};
  };
  run_recurrence(problem.recurrence, block.members, streams_of, launch.parallelism);
  gate(v, block.project_mix(2, problem.receptance), launch.parallelism);
  block.finish(problem.out, project(v, problem.output, launch.parallelism), 1);
}

void run_cpu(const FfnProblem& problem, const Launch& launch) {
  const Block block(problem.shift, launch.parallelism);
  const Scratch k = block.project_mix(0, problem.key);
  square_positive(k, launch.parallelism);
  const Scratch v = project(k, problem.value, launch.parallelism);
  gate(v, block.project_mix(1, problem.receptance), launch.parallelism);
  block.finish(problem.out, v, problem.scale);
}

void run_cpu(const HeadProblem& problem, const Launch& launch) {
  const Block block(problem.shift, launch.parallelism);
  const Scratch logits = project(block.z, problem.weight, launch.parallelism);
  for_each_row(logits.tile, launch.parallelism,
               [&](int row) { cpu::store(problem.logits.from(row, 0), logits.row(row)); });
}

}  // namespace fastattn::rwkv

// RWKV-7's blocks on the CPU.
#include "rwkv/blocks/cpu.h"

#include <cmath>

#include "recurrence/kernels.h"

namespace fastattn::rwkv {
namespace {

// A pair's result. All but the gate's end in a sigmoid.
Scratch project_pair(const Block& block, const Att7Problem& problem, int index, int threads) {
  const LowRank& pair = problem.pairs[index];
  const cpu::VectorKernels& kernels = cpu::vector_kernels();
  const Scratch hidden = block.project_mix(mix_of_pair(index), pair.down);
  for_each_row(hidden.tile, threads, [&](int row) {
    if (index == kDecayPair) kernels.tanh_row(hidden[row], hidden.tile.columns);
    if (index == kGatePair) kernels.sigmoid_row(hidden[row], hidden.tile.columns);
  });
  Scratch result = project(hidden, pair.up, threads);
  if (index == kGatePair) return result;
  for_each_row(result.tile, threads, [&](int row) {
    for (int j = 0; j < result.tile.columns; ++j) result[row][j] += pair.bias[j];
    kernels.sigmoid_row(result[row], result.tile.columns);
  });
  return result;
}

// The recurrence's inputs, and what follows it.
class Mixing {
 public:
  Mixing(const Block& block, const Att7Problem& problem, int threads)
      : problem_(problem),
        members_(block.members),
        r_(block.project_mix(kMixR, problem.receptance)),
        k_(block.project_mix(kMixK, problem.key)),
        v_(block.project_mix(kMixV, problem.value)),
        log_decay_(project_pair(block, problem, kDecayPair, threads)),
        a_(members_.rows(), problem.width()),
        b_(project_pair(block, problem, kRatePair, threads)) {
    for_each_row(k_.tile, threads, [&](int row) {
      cpu::multiply(log_decay_.row(row), kLowestLogDecay);
      for (int first = 0; first < problem.width(); first += problem.size) prepare_keys(row, first);
      if (problem.v_first_out.data != nullptr)
        cpu::store(members_.token_of(problem.v_first_out, row), v_.row(row));
    });
    members_.fill_gaps(problem.v_first_out, problem.width(), threads);
    if (problem.v_first.data != nullptr)
      add_first_values(project_pair(block, problem, kValuePair, threads), threads);
  }

  // WKV-7 on the rows, as a ragged batch without faults. It updates the state.
  [[nodiscard]] Scratch recur(const Launch& launch) const {
    const int count = members_.count();
    std::vector<int32_t> offsets(count + 1), state_rows(count);
    for (int b = 0; b < count; ++b) {
      offsets[b + 1] = members_.start(b + 1);
      state_rows[b] = members_[b].state_row;
    }
    Scratch y(members_.rows(), problem_.width());
    const auto rows = [&](const Scratch& x) {
      return Rows{x[0], 0, x.tile.stride, problem_.size, 1};
    };
    recurrence::Problem wkv{};
    wkv.version = 7;
    wkv.dtype = wkv.decay_dtype = FASTATTN_DTYPE_FLOAT32;
    wkv.batch = problem_.shift.batch;
    wkv.batch.axis = {offsets.data(),  1,         true,   members_.rows(),
                      members_.rows(), "offsets", nullptr};
    if (wkv.batch.slots.data != nullptr) wkv.batch.slots = {state_rows.data(), 1};
    wkv.heads = problem_.heads;
    wkv.size = problem_.size;
    wkv.r = rows(r_);
    wkv.k = rows(k_);
    wkv.v = rows(v_);
    wkv.log_decay = rows(log_decay_);
    wkv.a = rows(a_);
    wkv.b = rows(b_);
    wkv.y = rows(y);
    wkv.in = problem_.state_in;
    wkv.out = problem_.state_out;
    recurrence::run_cpu(wkv, launch);
    return y;
  }

  // y = (GroupNorm(y) + the bonus) * gate
  void finish(const Scratch& y, const Scratch& gate, int threads) const {
    const int size = problem_.size, width = problem_.width();
    const Scratch weight(1, width), bias(1, width), r_k(problem_.heads, size);
    for (int j = 0; j < width; ++j) {
      weight[0][j] = problem_.ln_x_weight[j];
      bias[0][j] = problem_.ln_x_bias[j];
    }
    cpu::load(r_k.tile, problem_.r_k);
    for_each_row(y.tile, threads, [&](int row) {
      for (int first = 0; first < width; first += size) {
        normalize(y[row] + first, size, weight[0] + first, bias[0] + first, kGroupNormEpsilon);
        const float* shares = r_k[first / size];
        float bonus = 0;
        for (int j = 0; j < size; ++j) bonus += r_[row][first + j] * k_[row][first + j] * shares[j];
        for (int j = first; j < first + size; ++j) y[row][j] += bonus * v_[row][j];
      }
      cpu::multiply(y.row(row), gate.row(row));
    });
  }

 private:
  // From k0 in k and alpha in b, to k, a and b, for the head whose channels start at `first`.
  void prepare_keys(int row, int first) const {
    float *k = k_[row], *a = a_[row], *b = b_[row];
    float squares = 0;
    for (int j = first; j < first + problem_.size; ++j) {
      a[j] = k[j] * problem_.k_k[j];
      squares += a[j] * a[j];
    }
    const float factor = 1 / std::max(std::sqrt(squares), kSmallestKeyNorm);
    for (int j = first; j < first + problem_.size; ++j) {
      k[j] *= 1 + (b[j] - 1) * problem_.k_a[j];
      b[j] *= a[j] * factor;
      a[j] *= -factor;
    }
  }

  void add_first_values(const Scratch& shares, int threads) const {
    const Scratch first(members_.rows(), problem_.width());
    for_each_row(v_.tile, threads, [&](int row) {
      cpu::load(first.row(row), members_.token_of(problem_.v_first, row));
      for (int j = 0; j < problem_.width(); ++j)
        v_[row][j] += (first[row][j] - v_[row][j]) * shares[row][j];
    });
  }

  const Att7Problem& problem_;
  const Members& members_;
  Scratch r_, k_, v_, log_decay_, a_, b_;
};

}  // namespace

void run_cpu(const Att7Problem& problem, const Launch& launch) {
  const int threads = launch.parallelism;
  const Block block(problem.shift, threads);
  const Mixing mixing(block, problem, threads);
  const Scratch y = mixing.recur(launch);
  mixing.finish(y, project_pair(block, problem, kGatePair, threads), threads);
  block.finish(problem.out, project(y, problem.output, threads), 1);
}

void run_cpu(const Ffn7Problem& problem, const Launch& launch) {
  const Block block(problem.shift, launch.parallelism);
  const Scratch k = block.project_mix(0, problem.key);
  square_positive(k, launch.parallelism);
  block.finish(problem.out, project(k, problem.value, launch.parallelism), 1);
}

}  // namespace fastattn::rwkv

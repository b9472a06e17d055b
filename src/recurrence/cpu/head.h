// One head of one sequence on its way through time, a chunk of tokens at a time. A thread reuses
// these buffers for all of its heads.
#pragma once

#include <vector>

#include "cpu/tile.h"
#include "recurrence/cpu/schedule.h"

namespace fastattn::recurrence {

using cpu::Scratch;

// States are held as [key][value], so that S . r and S . a need no sum across a vector's lanes.
class Head {
 public:
  explicit Head(const Problem& problem);

  // Writes y within the length, and the state.
  void forward(const HeadTask& task);

 protected:
  static constexpr int kChunk = 16;

  void move_to(const HeadTask& task);
  // An absent state is zero.
  void read_state(const cpu::Tile& state, const States& source) const;
  void write_state(const States& destination, const cpu::Tile& state) const;

  // Loads the inputs of the chunk that starts at `token`, and returns its count of tokens.
  int load_chunk(int token);
  // A buffer for one stream of a chunk.
  [[nodiscard]] Scratch chunk() const;
  [[nodiscard]] cpu::Tile used(const Scratch& buffer) const;
  [[nodiscard]] cpu::Matrix chunk_of(const Rows& stream, fastattn_dtype dtype) const;

  // Takes the state over the chunk's token t. The two may be the same tile.
  void step(int t, const cpu::Tile& before, const cpu::Tile& after) const;
  // sums[value] += the sum over the keys of state[key][value] weights[key].
  void add_keys(const cpu::Tile& state, const float* weights, float* sums) const;
  // WKV-6: sum(r * u * k), with which token t's own v enters y.
  [[nodiscard]] float bonus(int t) const;

  const Problem& problem_;
  const cpu::VectorKernels& kernels_;
  const int size_;
  const bool wkv7_;
  Scratch r_ = chunk(), k_ = chunk(), v_ = chunk(), d_ = chunk(), a_ = chunk(), b_ = chunk();
  Scratch sa_ = chunk();  // S . a, which step() leaves for backward
  Scratch u_{1, size_}, state_{size_, size_};

 private:
  Scratch y_ = chunk(), ru_{1, size_}, untransposed_{size_, size_};
  HeadTask task_{};
  int token_ = 0, count_ = 0;  // the chunk
};

// One channel's share of WKV-6's sums over the batch.
struct BatchSums {
  double du = 0, dlog_decay = 0;
};

// Keeps the state before each chunk and recomputes the rest on the way back, so that it never has
// to undo a step by dividing by d.
class HeadGradient : Head {
 public:
  explicit HeadGradient(const BackwardProblem& problem);

  // Writes the streams' gradients within the length, and the state's. WKV-6 adds to N `sums`.
  void backward(const HeadTask& task, BatchSums* sums);

 private:
  void save_checkpoints(int chunks);
  void backward_chunk(int index, BatchSums* sums);
  // These take state_, which holds the state's gradient, back over the chunk's token t.
  void step_back_wkv6(int t, const cpu::Tile& before, BatchSums* sums) const;
  void step_back_wkv7(int t, const cpu::Tile& before, const cpu::Tile& after) const;
  void find_decay_gradient(int t, const cpu::Tile& before) const;
  // sums[key] = the sum over the values of state[key][value] weights[value].
  void dot_values(const cpu::Tile& state, float* weights, float* sums) const;

  const BackwardProblem& gradients_;
  Scratch dy_ = chunk(), dr_ = chunk(), dk_ = chunk(), dv_ = chunk(), dlog_decay_ = chunk();
  Scratch da_ = chunk(), db_ = chunk(), dsa_{1, size_};
  std::vector<Scratch> checkpoints_;
  std::vector<Scratch> history_;  // the state after each token of the chunk
};

}  // namespace fastattn::recurrence

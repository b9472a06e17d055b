// The CPU's RWKV operations, and what they share.
#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "core/error.h"
#include "core/launch.h"
#include "cpu/parallel.h"
#include "cpu/tile.h"
#include "recurrence/cpu/slots.h"
#include "rwkv/problem.h"

namespace fastattn::rwkv {

using cpu::kNan;
using cpu::Scratch;

// One sequence's [T, C].
inline cpu::Matrix sequence_of(const Tokens& tokens, int b) {
  return {tokens.data, tokens.dtype, tokens.offset(b, 0, 0), tokens.token_stride,
          tokens.channel_stride};
}

// The verdicts on a batch, read once. The tokens within the lengths are numbered as rows.
class Members {
 public:
  explicit Members(const Batch& batch) : tokens_(batch.tokens) {
    const std::vector<bool> shared = recurrence::find_shared_slots(batch.slots, batch.count);
    for (int b = 0; b < batch.count; ++b) {
      members_.push_back(batch.member(b, shared[b]));
      starts_.push_back(rows() + members_.back().length);
    }
  }

  [[nodiscard]] int count() const { return static_cast<int>(members_.size()); }
  [[nodiscard]] int rows() const { return starts_.back(); }
  [[nodiscard]] int start(int b) const { return starts_[b]; }
  [[nodiscard]] int owner(int row) const {
    return static_cast<int>(std::ranges::upper_bound(starts_, row) - starts_.begin() - 1);
  }
  const Member& operator[](int b) const { return members_[b]; }

  // Zeros past each length, or NaN in a faulty sequence. An absent output is skipped.
  void fill_gaps(const Tokens& output, int channels, int threads) const {
    if (output.data == nullptr || rows() == count() * tokens_) return;
    cpu::parallel_for(threads, count(), [&](int64_t b) {
      const Member& member = members_[b];
      cpu::fill(sequence_of(output, static_cast<int>(b)).from(member.length, 0),
                tokens_ - member.length, channels, member.faulty() ? kNan : 0);
    });
  }

  void report_fault() const {
    for (const Member& member : members_) {
      if (member.faulty()) fail(FASTATTN_ERROR_BAD_DATA, describe(member.fault));
    }
  }

 private:
  int tokens_;
  std::vector<Member> members_;
  std::vector<int> starts_{0};
};

// Calls visit(row) for each row of a tile, in tasks that are worth waking a thread for.
template <class Visit>
void for_each_row(const cpu::Tile& tile, int threads, const Visit& visit) {
  const int64_t group = std::max(1, (1 << 14) / std::max(1, tile.columns));
  cpu::parallel_for(threads, ceil_div<int64_t>(tile.rows, group), [&](int64_t task) {
    const int64_t end = std::min<int64_t>(tile.rows, (task + 1) * group);
    for (auto row = static_cast<int>(task * group); row < end; ++row) visit(row);
  });
}

// x . weight. The values of x are lost.
Scratch project(const Scratch& x, const Weight& weight, int threads);

// One sequence's [T, C] each. y may be the same view as v.
struct WkvStreams {
  cpu::Matrix k, v, y;
};

// Writes y within the lengths, and the state.
void run_recurrence(const Recurrence& recurrence, const Members& members,
                    const std::function<WkvStreams(int)>& streams_of, int threads);

// The CPU backend's RWKV. It accepts every valid call and needs no workspace.

void run_cpu(const WkvProblem& problem, const Launch& launch);
void run_cpu(const WkvBackwardProblem& problem, const Launch& launch);
void run_cpu(const QuantizeProblem& problem, const Launch& launch);
void run_cpu(const Mm8Problem& problem, const Launch& launch);
void run_cpu(const GemmProblem& problem, const Launch& launch);
void run_cpu(const AttProblem& problem, const Launch& launch);
void run_cpu(const FfnProblem& problem, const Launch& launch);
void run_cpu(const HeadProblem& problem, const Launch& launch);

}  // namespace fastattn::rwkv

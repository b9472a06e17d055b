// The CPU's RWKV operations, and what they share.
#pragma once

#include <algorithm>
#include <functional>
#include <vector>

#include "core/error.h"
#include "core/launch.h"
#include "cpu/batch.h"
#include "cpu/parallel.h"
#include "cpu/tile.h"
#include "recurrence/cpu/slots.h"
#include "rwkv/blocks7/problem.h"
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
  explicit Members(const Batch& batch) {
    const std::vector<bool> shared = recurrence::find_shared_slots(batch.slots, batch.count);
    for (int b = 0; b < batch.count; ++b) add(batch.member(b, shared[b]), 0, batch.tokens);
  }

  explicit Members(const recurrence::Batch& batch) {
    const std::vector<bool> shared = recurrence::find_shared_slots(batch.slots, batch.count);
    const SequenceAxis& axis = batch.axis;
    int32_t highest = 0, covered = 0;
    for (int b = 0; b < batch.count; ++b) {
      if (axis.ragged) highest = std::max(highest, axis.entry(b));
      const recurrence::Member member = batch.member(b, highest, {.shares_slot = shared[b]});
      if (axis.ragged) add_gap({0, covered, member.start - covered, false});
      add({member.length, member.state_row, member.fault}, member.start, member.rows);
      covered = member.start + member.rows;
    }
    if (axis.ragged) add_gap({0, covered, axis.extent - covered, false});
  }

  [[nodiscard]] int count() const { return static_cast<int>(members_.size()); }
  [[nodiscard]] int rows() const { return starts_.back(); }
  [[nodiscard]] int start(int b) const { return starts_[b]; }
  [[nodiscard]] int owner(int row) const {
    return static_cast<int>(std::ranges::upper_bound(starts_, row) - starts_.begin() - 1);
  }
  const Member& operator[](int b) const { return members_[b]; }

  // Where a row is in one of the call's tensors.
  [[nodiscard]] cpu::Matrix token_of(const Tokens& tokens, int row) const {
    const int b = owner(row);
    return sequence_of(tokens, b).from(first_tokens_[b] + row - start(b), 0);
  }

  // Zeros outside the lengths, or NaN in a faulty sequence. An absent output is skipped.
  void fill_gaps(const Tokens& output, int channels, int threads) const {
    if (output.data == nullptr) return;
    cpu::parallel_for(threads, std::ssize(gaps_), [&](int64_t index) {
      const cpu::Gap& gap = gaps_[index];
      cpu::fill(sequence_of(output, gap.batch).from(gap.start, 0), gap.rows, channels,
                gap.faulty ? kNan : 0);
    });
  }

  void report_fault() const {
    for (const Member& member : members_) {
      if (member.faulty()) fail(FASTATTN_ERROR_BAD_DATA, describe(member.fault));
    }
  }

 private:
  // The sequence owns `room` tokens of its tensors' axis, from `first_token` on.
  void add(const Member& member, int first_token, int room) {
    add_gap({count(), first_token + member.length, room - member.length, member.faulty()});
    members_.push_back(member);
    starts_.push_back(rows() + member.length);
    first_tokens_.push_back(first_token);
  }
  void add_gap(const cpu::Gap& gap) {
    if (gap.rows > 0) gaps_.push_back(gap);
  }

  std::vector<Member> members_;
  std::vector<int> starts_{0}, first_tokens_;
  std::vector<cpu::Gap> gaps_;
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
void run_cpu(const Att7Problem& problem, const Launch& launch);
void run_cpu(const Ffn7Problem& problem, const Launch& launch);
void run_cpu(const HeadProblem& problem, const Launch& launch);

}  // namespace fastattn::rwkv

#include "recurrence/cpu/members.h"

#include <algorithm>
#include <optional>

#include "core/error.h"
#include "cpu/batch.h"
#include "cpu/parallel.h"
#include "cpu/tile.h"
#include "recurrence/cpu/slots.h"

namespace fastattn::recurrence {
namespace {

constexpr int kTokens = 16;                    // converted at a time
constexpr int64_t kDecaysPerThread = 1 << 16;  // fewer are not worth waking one

struct Positive {
  int32_t token;
  float value;
};

std::optional<Positive> first_positive(const Problem& problem, int32_t sequence,
                                       const Member& member, int32_t head,
                                       const cpu::Scratch& buffer) {
  const Rows& decay = problem.log_decay;
  const int32_t length = decay.token_stride == 0 ? std::min(member.length, 1) : member.length;
  for (int32_t first = 0; first < length; first += kTokens) {
    const int count = std::min(kTokens, length - first);
    cpu::load(cpu::rows_of(buffer.tile, 0, count),
              cpu::matrix_of(decay, problem.decay_dtype, sequence, member.start + first, head));
    for (int t = 0; t < count; ++t) {
      const float *row = buffer[t], *end = row + problem.size;
      const float* found = std::find_if(row, end, [](float x) { return x > 0; });
      if (found != end) return Positive{first + t, *found};
    }
  }
  return {};
}

}  // namespace

std::vector<Member> find_members(const Problem& problem, int threads) {
  const Batch& batch = problem.batch;
  const std::vector<bool> shared = find_shared_slots(batch.slots, batch.count);
  std::vector<int32_t> highest(batch.count);
  std::vector<Member> members;
  for (int32_t b = 0; b < batch.count; ++b) {
    if (batch.axis.ragged) highest[b] = std::max(b > 0 ? highest[b - 1] : 0, batch.axis.entry(b));
    members.push_back(batch.member(b, highest[b], {.shares_slot = shared[b]}));
  }
  const int64_t decays = batch.total_rows() * problem.heads * problem.size;
  if (decays == 0) return members;

  std::vector<std::optional<Positive>> found(int64_t{batch.count} * problem.heads);
  cpu::parallel_for(
      static_cast<int>(std::min<int64_t>(threads, ceil_div(decays, kDecaysPerThread))),
      std::ssize(found), [&] { return cpu::Scratch(kTokens, problem.size); },
      [&](const cpu::Scratch& buffer, int64_t index) {
        const auto b = static_cast<int32_t>(index / problem.heads);
        found[index] = first_positive(problem, b, members[b],
                                      static_cast<int32_t>(index % problem.heads), buffer);
      });
  for (int32_t b = 0; b < batch.count; ++b) {
    for (int32_t head = 0; head < problem.heads && !members[b].faulty(); ++head) {
      const std::optional<Positive>& positive = found[int64_t{b} * problem.heads + head];
      if (!positive) continue;
      members[b] = batch.member(b, highest[b], {.grows = true});
      locate_decay(members[b].fault, head, positive->token, positive->value);
    }
  }
  return members;
}

}  // namespace fastattn::recurrence

// cache_append on the CPU: a task is a run of tokens.
#include "attention/rotary/cpu.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <utility>
#include <vector>

#include "attention/cache/append.h"
#include "core/error.h"
#include "core/float8.h"
#include "cpu/parallel.h"

namespace fastattn::attention {
namespace {

constexpr int64_t kTaskTokens = 64;

// One thread's memory for writing tokens.
class Writer {
 public:
  explicit Writer(const CacheAppendProblem& problem)
      : p_(problem),
        rotator_(p_.rotation, p_.k.head_dim),
        rotated_(p_.k.head_dim * sizeof(float)),
        values_(1, std::max(p_.k.head_dim, p_.v.head_dim)) {}

  void write(int token, int64_t slot) {
    const auto page = static_cast<int>(slot / p_.page_size),
               row = static_cast<int>(slot % p_.page_size);
    rotator_.move_to(p_.rotation.position(0, token));
    for (const CacheCopy* copy : {&p_.k, &p_.v}) {
      if (copy->head_dim == 0) continue;
      const bool rotates = copy == &p_.k && p_.rotation.pairs > 0;
      const cpu::Matrix from = heads_of(copy->tokens, p_.dtype, 0, token);
      if (p_.float8_cache) {
        for (int head = 0; head < p_.kv_heads; ++head) {
          quantize(*copy, copy->cache.row<uint8_t>(page, row, head),
                   rotates ? rotated(from.from(head, 0)) : from.from(head, 0),
                   copy->scale_of(head));
        }
      } else if (const cpu::Matrix to = heads_of(copy->cache, p_.dtype, page, row); rotates) {
        rotator_.rotate(to, from, p_.kv_heads);
      } else {
        copy_heads(to, from, p_.kv_heads, copy->head_dim);
      }
    }
  }

 private:
  // In the plan's type, as rotary itself would give it.
  cpu::Matrix rotated(const cpu::Matrix& head) {
    const cpu::Matrix result{rotated_.data(), p_.dtype, 0, 0, 1};
    rotator_.rotate(result, head, 1);
    return result;
  }

  void quantize(const CacheCopy& copy, uint8_t* to, const cpu::Matrix& head, float scale) const {
    const int channels = copy.head_dim;
    const int64_t stride = copy.cache.feature_stride;
    const cpu::Tile tile = values_.buffer.tile(1, channels);
    cpu::load(tile, head);
    const float* values = tile.data;
    for (int d = 0; d < channels; ++d) to[d * stride] = to_e4m3(values[d] / scale);
  }

  const CacheAppendProblem& p_;
  Rotator rotator_;
  std::vector<std::byte> rotated_;
  cpu::Scratch values_;
};

// Each slot that the call writes, with the last of the tokens that name it.
std::vector<std::pair<int64_t, int>> last_tokens(const CacheAppendProblem& p) {
  std::vector<std::pair<int64_t, int>> writes;
  for (int token = 0; token < p.tokens; ++token) {
    const int64_t slot = p.slots[token];
    if (p.slots.allows(slot)) writes.emplace_back(slot, token);
  }
  std::ranges::sort(writes, std::greater());
  const auto earlier = std::ranges::unique(writes, {}, &std::pair<int64_t, int>::first);
  writes.erase(earlier.begin(), earlier.end());
  return writes;
}

}  // namespace

void cache_append_cpu(const CacheAppendProblem& p, const Launch& launch) {
  const auto writes = last_tokens(p);
  const int64_t count = std::ssize(writes);
  cpu::parallel_for(
      launch.parallelism, ceil_div(count, kTaskTokens), [&] { return Writer(p); },
      [&](Writer& writer, int64_t task) {
        for (int64_t i = task * kTaskTokens; i < std::min((task + 1) * kTaskTokens, count); ++i) {
          writer.write(writes[i].second, writes[i].first);
        }
      });
  for (int token = 0; token < p.tokens; ++token) {
    const Fault fault = p.fault(token);
    if (fault.rule != Rule::kNone) fail(FASTATTN_ERROR_BAD_DATA, describe(fault));
  }
}

}  // namespace fastattn::attention

// cache_append on the CPU: a task is a run of tokens.
#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "attention/cache/append.h"
#include "core/error.h"
#include "cpu/parallel.h"

namespace fastattn::attention {
namespace {

constexpr int64_t kTaskTokens = 64;

template <class Element>
void copy_token(const CacheAppendProblem& p, const CacheCopy& copy, int token, int64_t slot) {
  const auto page = static_cast<int>(slot / p.page_size),
             row = static_cast<int>(slot % p.page_size);
  const int64_t from_stride = copy.tokens.feature_stride, to_stride = copy.cache.feature_stride;
  for (int head = 0; head < p.kv_heads; ++head) {
    const auto* from = copy.tokens.row<Element>(0, token, head);
    auto* to = copy.cache.row<Element>(page, row, head);
    if (from_stride == 1 && to_stride == 1) {
      std::copy_n(from, p.head_dim, to);
    } else {
      for (int d = 0; d < p.head_dim; ++d) to[d * to_stride] = from[d * from_stride];
    }
  }
}

// Each slot that the call writes, with the last of the tokens that name it.
std::vector<std::pair<int64_t, int>> last_tokens(const CacheAppendProblem& p) {
  std::vector<std::pair<int64_t, int>> writes;
  for (int token = 0; token < p.tokens; ++token) {
    const int64_t slot = p.slots[token];
    if (slot >= 0 && slot < p.slots.count) writes.emplace_back(slot, token);
  }
  std::ranges::sort(writes, std::greater());
  const auto earlier = std::ranges::unique(writes, {}, &std::pair<int64_t, int>::first);
  writes.erase(earlier.begin(), earlier.end());
  return writes;
}

}  // namespace

void cache_append_cpu(const CacheAppendProblem& p, const Launch& launch) {
  const auto copy = p.element_bytes == 4 ? copy_token<uint32_t> : copy_token<uint16_t>;
  const auto writes = last_tokens(p);
  const int64_t count = std::ssize(writes);
  cpu::parallel_for(launch.parallelism, ceil_div(count, kTaskTokens), [&](int64_t task) {
    for (int64_t i = task * kTaskTokens; i < std::min((task + 1) * kTaskTokens, count); ++i) {
      const auto [slot, token] = writes[i];
      copy(p, p.k, token, slot);
      copy(p, p.v, token, slot);
    }
  });
  for (int token = 0; token < p.tokens; ++token) {
    if (p.slots[token] >= p.slots.count)
      fail(FASTATTN_ERROR_BAD_DATA, describe(p.slots.fault(token)));
  }
}

}  // namespace fastattn::attention

// cache_append on the CPU: a task is a run of tokens.
#include <algorithm>

#include "attention/cache_append.h"
#include "core/error.h"
#include "cpu/parallel.h"

namespace fastattn::attention {
namespace {

constexpr int kTaskTokens = 64;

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

}  // namespace

void cache_append_cpu(const CacheAppendProblem& p, const Launch& launch) {
  const auto copy = p.element_bytes == 4 ? copy_token<uint32_t> : copy_token<uint16_t>;
  cpu::parallel_for(launch.parallelism, ceil_div(p.tokens, kTaskTokens), [&](int64_t task) {
    const int first = static_cast<int>(task) * kTaskTokens;
    for (int token = first; token < std::min(first + kTaskTokens, p.tokens); ++token) {
      const int64_t slot = p.slots[token];
      if (slot < 0 || slot >= p.slots.count) continue;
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

// Writing tokens into a paged cache: the checked call, and the kernels.
#pragma once

#include <fastattn/attention.h>

#include <cstdint>

#include "attention/indices.h"
#include "attention/rotary/rotary.h"
#include "core/fault.h"
#include "core/launch.h"
#include "core/operands.h"
#include "core/portable.h"
#include "core/views.h"

namespace fastattn::attention {

// Either k or v. The cache has a page in place of a sequence, and a row of it for a token.
struct CacheCopy {
  Rows tokens, cache;
  int32_t head_dim;            // 0 if absent
  Strided<const float> scale;  // of each head

  [[nodiscard]] FASTATTN_PORTABLE float scale_of(int head) const {
    return scale.data != nullptr ? scale[head] : 1;
  }
};

struct CacheAppendProblem {
  fastattn_dtype dtype;  // of k and v
  bool float8_cache;
  int32_t tokens, kv_heads, page_size;
  CacheCopy k, v;
  Indices slots;
  Rotation rotation;  // of k

  // Its rule is kNone if the token has none.
  [[nodiscard]] FASTATTN_PORTABLE Fault fault(int token) const {
    const int64_t slot = slots[token];
    if (slot >= slots.count) return slots.fault(0, token);
    const Indices& positions = rotation.positions;
    if (slot < 0 || positions.data == nullptr || positions.allows(positions[token])) return {};
    return positions.fault(0, token);
  }
};

void cache_append_cpu(const CacheAppendProblem& problem, const Launch& launch);
uint64_t cache_append_workspace(const CacheAppendProblem& problem);
void cache_append_gpu(const CacheAppendProblem& problem, const Launch& launch);

CacheAppendProblem check_cache_append(const fastattn_attention_desc& desc,
                                      const fastattn_attention_cache_append_args& args,
                                      Operands& operands);

}  // namespace fastattn::attention

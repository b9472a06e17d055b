// Writing tokens into a paged cache: the checked call, and the kernels.
#pragma once

#include <fastattn/attention.h>

#include <cstdint>

#include "core/fault.h"
#include "core/launch.h"
#include "core/operands.h"
#include "core/portable.h"
#include "core/views.h"

namespace fastattn::attention {

// Either k or v. The cache has a page in place of a sequence, and a row of it for a token.
struct CacheCopy {
  Rows tokens, cache;
};

struct Slots {
  const void* data;
  int64_t stride;
  bool wide;      // int64, else int32
  int64_t count;  // that the cache has
  const char* name;

  FASTATTN_PORTABLE int64_t operator[](int token) const {
    return wide ? static_cast<const int64_t*>(data)[token * stride]
                : static_cast<const int32_t*>(data)[token * stride];
  }
  [[nodiscard]] FASTATTN_PORTABLE Fault fault(int token) const {
    return {Rule::kOutOfRange, name, token, (*this)[token], count - 1};
  }
};

struct CacheAppendProblem {
  int32_t tokens, kv_heads, head_dim, page_size;
  int32_t element_bytes;
  CacheCopy k, v;
  Slots slots;
};

void cache_append_cpu(const CacheAppendProblem& problem, const Launch& launch);
uint64_t cache_append_workspace(const CacheAppendProblem& problem);
void cache_append_gpu(const CacheAppendProblem& problem, const Launch& launch);

CacheAppendProblem check_cache_append(const fastattn_attention_desc& desc,
                                      const fastattn_attention_cache_append_args& args,
                                      Operands& operands);

}  // namespace fastattn::attention

// From cache_append's C arguments to a typed problem, refusing whatever breaks a rule of
// attention.h.
#pragma once

#include <fastattn/attention.h>

#include "attention/cache_append.h"
#include "core/operands.h"

namespace fastattn::attention {

CacheAppendProblem check_cache_append(const fastattn_attention_desc& desc,
                                      const fastattn_attention_cache_append_args& args,
                                      Operands& operands);

}  // namespace fastattn::attention

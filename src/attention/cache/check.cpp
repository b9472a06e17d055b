#include "attention/check.h"

#include "attention/cache/append.h"
#include "core/batch_check.h"

namespace fastattn::attention {

CacheAppendProblem check_cache_append(const fastattn_attention_desc& desc,
                                      const fastattn_attention_cache_append_args& args,
                                      Operands& operands) {
  const Operand k = operands.add("k", args.k, Access::kRead);
  const Operand v = operands.add("v", args.v, Access::kRead);
  const Operand k_cache = operands.add("k_cache", args.k_cache, Access::kWrite);
  const Operand v_cache = operands.add("v_cache", args.v_cache, Access::kWrite);
  const Operand slots = operands.add("slots", args.slots, Access::kRead);
  k.require_rank(3, "[T, Hkv, D]");
  check_features(desc, k);
  v.require_like(k);
  const auto [page_count, page_size] = check_cache(k_cache);
  check_features(desc, k_cache);
  if (k_cache.extent(2) != k.extent(1)) {
    refuse("k_cache has ", k_cache.extent(2), " heads, but k has ", k.extent(1));
  }
  v_cache.require_like(k_cache);
  slots.require_dtype({FASTATTN_DTYPE_INT32, FASTATTN_DTYPE_INT64});
  slots.require_shape({k.extent(0)}, "[T]");
  return {.tokens = limited(k.extent(0), kMaxTokens, "k", "tokens"),
          .kv_heads = limited(k.extent(1), kMaxHeadRows, "k", "heads"),
          .head_dim = desc.head_dim,
          .page_size = page_size,
          .element_bytes = desc.dtype == FASTATTN_DTYPE_FLOAT32 ? 4 : 2,
          .k = {rows_of(k), rows_of(k_cache)},
          .v = {rows_of(v), rows_of(v_cache)},
          .slots = {.data = slots.data(),
                    .stride = slots.stride(0),
                    .wide = args.slots.dtype == FASTATTN_DTYPE_INT64,
                    .count = int64_t{page_count} * page_size,
                    .name = slots.name()}};
}

}  // namespace fastattn::attention

#include "attention/check.h"

#include "attention/cache/append.h"
#include "core/arguments.h"
#include "core/batch_check.h"

namespace fastattn::attention {
namespace {

using Args = fastattn_attention_cache_append_args;

Rotation check_fused_rotation(const fastattn_attention_desc& desc, const Args& args,
                              Operands& operands) {
  const Operand cos = operands.add_optional("cos", args.cos, Access::kRead);
  const Operand sin = operands.add_optional("sin", args.sin, Access::kRead);
  const Operand positions = operands.add_optional("positions", args.positions, Access::kRead);
  const bool interleaved = load_flag(args.interleaved, "interleaved");
  for (const Operand& other : {sin, positions}) {
    if (!cos) other.require_absent("cos is absent");
    if (cos && !other) refuse(other.name(), " is required, since cos is given");
  }
  if (!cos) return {};
  positions.require_shape({args.k.shape[0]}, "[T]");
  Rotation rotation = check_rotation(desc, cos, sin, positions);
  rotation.interleaved = interleaved;
  return rotation;
}

}  // namespace

CacheAppendProblem check_cache_append(const fastattn_attention_desc& desc, const Args& args,
                                      Operands& operands) {
  const Operand k = operands.add("k", args.k, Access::kRead);
  const Operand v = operands.add_optional("v", args.v, Access::kRead);
  const Operand k_cache = operands.add("k_cache", args.k_cache, Access::kWrite);
  const Operand v_cache = operands.add_optional("v_cache", args.v_cache, Access::kWrite);
  const Operand slots = operands.add("slots", args.slots, Access::kRead);
  const Operand k_scale = operands.add_optional("k_scale", args.k_scale, Access::kRead);
  const Operand v_scale = operands.add_optional("v_scale", args.v_scale, Access::kRead);
  if (v && !v_cache) refuse("v_cache is required, since v is given");
  if (v_cache && !v) refuse("v is required, since v_cache is given");
  if (!v_cache) v_scale.require_absent("v_cache is absent");
  k.require_rank(3, "[T, Hkv, D]");
  check_keys_and_values(desc, k, v, false);
  const auto [page_count, page_size] = check_cache(k_cache);
  k_cache.require_dtype({desc.dtype, FASTATTN_DTYPE_FLOAT8_E4M3});
  const bool float8 = args.k_cache.dtype == FASTATTN_DTYPE_FLOAT8_E4M3;
  if (k_cache.extent(2) != k.extent(1)) {
    refuse("k_cache has ", k_cache.extent(2), " heads, but k has ", k.extent(1));
  }
  check_keys_and_values(desc, k_cache, v_cache, float8);
  slots.require_shape({k.extent(0)}, "[T]");
  check_reserved(args.reserved);
  return {.dtype = desc.dtype,
          .float8_cache = float8,
          .tokens = limited(k.extent(0), kMaxTokens, "k", "tokens"),
          .kv_heads = limited(k.extent(1), kMaxHeadRows, "k", "heads"),
          .page_size = page_size,
          .k = {rows_of(k), rows_of(k_cache), desc.head_dim, check_cache_scale(k_scale, k_cache)},
          .v = {rows_of(v), rows_of(v_cache), v ? value_dim_of(desc) : 0,
                check_cache_scale(v_scale, v_cache)},
          .slots = check_indices(slots, int64_t{page_count} * page_size),
          .rotation = check_fused_rotation(desc, args, operands)};
}

}  // namespace fastattn::attention

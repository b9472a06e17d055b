#include "attention/check.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "attention/problem.h"
#include "core/arguments.h"
#include "core/batch_check.h"

namespace fastattn::attention {
namespace {

using Args = fastattn_attention_forward_args;

void check_head_size(const Operand& tensor, const char* name, int32_t size) {
  const int64_t given = tensor.extent(tensor.rank() - 1);
  if (given != size) {
    refuse(tensor.name(), " has head size ", given, ", but the plan's ", name, " is ", size);
  }
}

// Fills in q, k, v, the queries' axis and all the sizes.
void check_inputs(const fastattn_attention_desc& desc, const Args& args, const Operand& q,
                  const Operand& k, const Operand& v, Operands& operands, ForwardProblem& problem) {
  check_features(desc, q);
  check_keys_and_values(desc, k, v, problem.float8_cache);
  const int64_t heads = q.extent(q.rank() - 2), kv_heads = k.extent(k.rank() - 2);
  if (kv_heads > 0 ? heads % kv_heads != 0 : heads != 0) {
    refuse(k.name(), " has ", kv_heads, " heads, which does not divide q's ", heads);
  }

  const AxisArguments queries{operands.add_optional("offsets_q", args.offsets_q, Access::kRead),
                              operands.add_optional("lengths_q", args.lengths_q, Access::kRead),
                              "max_seqlen_q", args.max_seqlen_q};
  problem.batch = check_batch(q, queries.offsets);
  problem.queries = check_axis(q, queries, problem.batch);
  problem.dtype = desc.dtype;
  problem.multiprocessors = operands.device().parallelism;
  problem.heads = static_cast<int32_t>(heads);
  problem.kv_heads = limited(kv_heads, kMaxHeadRows, k.name(), "heads");
  problem.group = kv_heads > 0 ? problem.heads / problem.kv_heads : 0;
  problem.head_dim = desc.head_dim;
  problem.value_dim = value_dim_of(desc);
  problem.q = rows_of(q);
  problem.k = rows_of(k);
  problem.v = rows_of(v);
}

Operand add_queries(const Args& args, Operands& operands) {
  const Operand q = operands.add("q", args.q, Access::kRead);
  if (q.rank() != 3 && q.rank() != 4) {
    refuse("q has rank ", q.rank(), ", but must be [B, Sq, H, D] or ragged [Tq, H, D]");
  }
  return q;
}

// The inputs of a call whose keys are not paged.
ForwardProblem check_unpaged(const fastattn_attention_desc& desc, const Args& args,
                             Operands& operands) {
  const Operand q = add_queries(args, operands);
  const Operand k = operands.add("k", args.k, Access::kRead);
  const Operand v = operands.add("v", args.v, Access::kRead);
  const int rank = q.rank();
  k.require_rank(rank, rank == 3 ? "[Tk, Hkv, D], since q is ragged" : "[B, Sk, Hkv, D]");
  if (rank == 4 && k.extent(0) != q.extent(0)) {
    refuse("k has ", k.extent(0), " sequences, but q has ", q.extent(0));
  }
  ForwardProblem problem{};
  check_inputs(desc, args, q, k, v, operands, problem);
  const AxisArguments keys{operands.add_optional("offsets_k", args.offsets_k, Access::kRead),
                           operands.add_optional("lengths_k", args.lengths_k, Access::kRead),
                           "max_seqlen_k", args.max_seqlen_k};
  problem.keys = check_axis(k, keys, problem.batch);
  return problem;
}

QueryExtents extents_of(const ForwardProblem& problem) {
  return {problem.queries.ragged, problem.batch, problem.queries.extent, problem.heads};
}

Rows check_key_mask(const Operand& mask, const ForwardProblem& problem) {
  mask.require_dtype({FASTATTN_DTYPE_BOOL, FASTATTN_DTYPE_UINT8});
  if (problem.keys.ragged) {
    mask.require_shape({problem.keys.extent}, "[Tk]");
    return {mask.data(), 0, mask.stride(0), 0, 0};
  }
  const bool shared = mask.rank() == 2 && mask.extent(0) == 1;
  mask.require_shape({shared ? 1 : problem.batch, problem.keys.extent}, "[B, Sk]");
  return {mask.data(), mask.stride(0), mask.stride(1), 0, 0};
}

// In a ragged batch the extents of bias and mask bound the lengths, as max_seqlen does.
void bound_length(SequenceAxis& axis, int64_t extent, const char* name) {
  if (extent == 1 || extent >= axis.max_length) return;
  axis.max_length = static_cast<int32_t>(extent);
  axis.max_length_name = name;
}

// The bias or the mask. The names are those of its last two extents, for a fault's message.
ScoreTensor check_scores(const Operand& tensor, const char* query_name, const char* key_name,
                         ForwardProblem& problem) {
  if (!tensor) return {};
  tensor.require_rank(4, "[B, H, Sq, Sk]");
  const bool ragged = problem.queries.ragged;
  const int64_t shape[] = {problem.batch, problem.heads,
                           ragged ? tensor.extent(2) : problem.queries.extent,
                           ragged ? tensor.extent(3) : problem.keys.extent};
  tensor.require_broadcast(shape, "[B, H, Sq, Sk]");
  bound_length(problem.queries, tensor.extent(2), query_name);
  bound_length(problem.keys, tensor.extent(3), key_name);
  return scores_of(tensor);
}

int32_t check_block_size(int64_t size, const char* name) {
  if (size < 0) refuse(name, " is ", size, ", but must be positive, or 0 for 128");
  return size == 0 ? 128 : static_cast<int32_t>(std::min(size, kMaxTokens));
}

BlockMask check_block_mask(const Operand& mask, const Args& args, ForwardProblem& problem) {
  const int32_t queries = check_block_size(args.block_size_q, "block_size_q");
  const int32_t keys = check_block_size(args.block_size_k, "block_size_k");
  if (!mask) return {};
  constexpr const char* kAxes = "[B, H, ceil(Sq / block_size_q), ceil(Sk / block_size_k)]";
  mask.require_dtype({FASTATTN_DTYPE_BOOL, FASTATTN_DTYPE_UINT8});
  mask.require_rank(4, kAxes);
  const auto blocks = [&](SequenceAxis& axis, int index, int32_t size, const char* name) {
    if (!axis.ragged) return int64_t{ceil_div(axis.extent, size)};
    if (mask.extent(index) < ceil_div(axis.max_length, size)) {
      axis.max_length = static_cast<int32_t>(mask.extent(index)) * size;
      axis.max_length_name = name;
    }
    return mask.extent(index);
  };
  mask.require_shape(
      {mask.extent(0) == 1 ? 1 : problem.batch, mask.extent(1) == 1 ? 1 : problem.heads,
       blocks(problem.queries, 2, queries, "the queries that block_mask covers"),
       blocks(problem.keys, 3, keys, "the keys that block_mask covers")},
      kAxes);
  return {scores_of(mask), queries, keys};
}

Rows check_alibi(const Operand& alibi, const ForwardProblem& problem) {
  if (!alibi) return {};
  alibi.require_dtype({FASTATTN_DTYPE_FLOAT32});
  if (alibi.rank() == 1) {
    alibi.require_shape({problem.heads}, "[H]");
    return {alibi.data(), 0, 0, alibi.stride(0), 0};
  }
  if (alibi.rank() != 2) refuse("alibi has rank ", alibi.rank(), ", but must be [H] or [B, H]");
  alibi.require_shape({alibi.extent(0) == 1 ? 1 : problem.batch, problem.heads}, "[B, H]");
  return {alibi.data(), alibi.stride(0), 0, alibi.stride(1), 0};
}

// The optional tensors that change or hide scores.
void check_options(const Args& args, Operands& operands, ForwardProblem& problem) {
  const auto optional = [&](const char* name, const fastattn_tensor& tensor) {
    return operands.add_optional(name, tensor, Access::kRead);
  };
  const Operand key_mask = optional("key_mask", args.key_mask);
  problem.key_mask = check_key_mask(key_mask, problem);
  const Operand bias = optional("bias", args.bias), mask = optional("mask", args.mask);
  bias.require_dtype({problem.dtype, FASTATTN_DTYPE_FLOAT32});
  problem.bias = check_scores(bias, "the query extent of bias", "the key extent of bias", problem);
  mask.require_dtype({FASTATTN_DTYPE_BOOL, FASTATTN_DTYPE_UINT8});
  problem.mask = check_scores(mask, "the query extent of mask", "the key extent of mask", problem);
  const Operand block_mask = optional("block_mask", args.block_mask);
  problem.block_mask = check_block_mask(block_mask, args, problem);
  const auto varies = [](const Operand& tensor, int axis) {
    return tensor && tensor.extent(axis) > 1;
  };
  problem.mask_axes = {varies(key_mask, 0) || varies(mask, 0) || varies(bias, 0), varies(mask, 1),
                       varies(mask, 2) || varies(bias, 2)};
  problem.block_axes = {varies(block_mask, 0), varies(block_mask, 1), varies(block_mask, 2)};
  problem.bias_axes = {varies(bias, 0), varies(bias, 1), varies(bias, 2)};
  problem.alibi = check_alibi(optional("alibi", args.alibi), problem);
  const Operand sinks = optional("sinks", args.sinks);
  sinks.require_dtype({FASTATTN_DTYPE_FLOAT32});
  sinks.require_shape({problem.heads}, "[H]");
  problem.sinks = strided_of<const float>(sinks);
}

Band check_band(const fastattn_attention_desc& desc, const Args& args) {
  const bool has_window = load_flag(args.has_window, "has_window");
  const auto side = [&](int64_t value, const char* name) {
    if (!has_window && value != 0 && value != -1) {
      refuse(name, " is ", value, ", but has_window is 0");
    }
    if (value < -1) refuse(name, " is ", value, ", but must be at least 0, or -1 for unbounded");
    const bool unbounded = !has_window || value == -1 || value >= Band::kUnbounded;
    return unbounded ? Band::kUnbounded : static_cast<int32_t>(value);
  };
  const int32_t left = side(args.window_left, "window_left");
  const int32_t right = side(args.window_right, "window_right");
  return {left, desc.causal != 0 ? 0 : right, desc.diagonal == FASTATTN_DIAGONAL_START};
}

void check_numbers(const Args& args, ForwardProblem& problem) {
  problem.scale = load_scale(args.has_scale, args.scale, 1 / std::sqrt(problem.head_dim));
  problem.softcap = load_finite(args.softcap, "softcap");
  if (args.softcap < 0) refuse("softcap is ", args.softcap, ", but must not be negative");
  // The kernels divide by it, and flush denormals to zero.
  if (args.softcap > 0) {
    problem.softcap = std::max(problem.softcap, std::numeric_limits<float>::min());
  }
  problem.dropout = make_dropout(args.dropout_p, args.rng);
  problem.scale_waits = is_16_bit_float(problem.dtype) && problem.pages.page_size == 0 &&
                        !scales_early(problem.features() & ~kMasks);
}

// Completes a problem that has its inputs. `results` is how the call uses out and lse.
ForwardProblem check_rest(const fastattn_attention_desc& desc, const Args& args, Operands& operands,
                          Access results, ForwardProblem problem) {
  const Operand out = operands.add("out", args.out, results);
  check_values(desc, out, {"q", args.q});
  problem.out = rows_of(out);
  problem.lse =
      check_lse(results == Access::kRead ? operands.add("lse", args.lse, results)
                                         : operands.add_optional("lse", args.lse, results),
                extents_of(problem));
  check_options(args, operands, problem);
  problem.band = check_band(desc, args);
  check_numbers(args, problem);
  return problem;
}

ForwardProblem check_common(const fastattn_attention_desc& desc, const Args& args,
                            Operands& operands, Access results) {
  return check_rest(desc, args, operands, results, check_unpaged(desc, args, operands));
}

// The arguments that a paged call shares with forward.
Args as_forward(const fastattn_attention_paged_args& paged) {
  Args args{};
  args.q = paged.q;
  args.out = paged.out;
  args.lse = paged.lse;
  args.offsets_q = paged.offsets_q;
  args.lengths_q = paged.lengths_q;
  args.max_seqlen_q = paged.max_seqlen_q;
  args.alibi = paged.alibi;
  args.sinks = paged.sinks;
  args.has_scale = paged.has_scale;
  args.has_window = paged.has_window;
  args.scale = paged.scale;
  args.window_left = paged.window_left;
  args.window_right = paged.window_right;
  args.softcap = paged.softcap;
  return args;
}

ScoreTensor check_drafts(const Operand& mask, ForwardProblem& problem) {
  if (!mask) return {};
  mask.require_dtype({FASTATTN_DTYPE_BOOL, FASTATTN_DTYPE_UINT8});
  mask.require_rank(3, "[B, Q, Q]");
  const int64_t most = mask.extent(1);
  mask.require_shape({mask.extent(0) == 1 ? 1 : problem.batch, most, most}, "[B, Q, Q]");
  SequenceAxis& queries = problem.queries;
  if (most < queries.max_length) {
    if (queries.table == nullptr) {
      refuse("mask covers ", most, " queries, but q has ", queries.extent);
    }
    queries.max_length = static_cast<int32_t>(most);
    queries.max_length_name = "the queries that mask covers";
  }
  return {mask.data(), mask.tensor().dtype, mask.stride(0), 0, mask.stride(1), mask.stride(2)};
}

void check_dbias(const Operand& dbias, const Operand& bias, BackwardProblem& problem) {
  if (!dbias) return;
  if (!bias) dbias.require_absent("forward has no bias");
  dbias.require_dtype({problem.dtype, FASTATTN_DTYPE_FLOAT32});
  dbias.require_shape_of(bias);
  problem.dbias = scores_of(dbias);
  problem.dbias_shape[0] = static_cast<int32_t>(dbias.extent(0));
  problem.dbias_sequences = dbias.extent(0) == 1 ? problem.batch : 1;
  problem.dbias_shape[1] = static_cast<int32_t>(dbias.extent(1));
  problem.dbias_shape[2] = limited(dbias.extent(2), kMaxTokens, "dbias", "queries");
  problem.dbias_shape[3] = limited(dbias.extent(3), kMaxTokens, "dbias", "keys");
}

Strided<float> check_dsinks(const Operand& dsinks, const Operand& sinks) {
  if (!sinks) dsinks.require_absent("forward has no sinks");
  dsinks.require_dtype({FASTATTN_DTYPE_FLOAT32});
  dsinks.require_shape({sinks.extent(0)}, "[H]");
  return strided_of<float>(dsinks);
}

}  // namespace

void check_features(const fastattn_attention_desc& desc, const Operand& tensor) {
  tensor.require_dtype({desc.dtype});
  check_head_size(tensor, "head_dim", desc.head_dim);
}

void check_value_dim(const fastattn_attention_desc& desc, const Operand& tensor) {
  check_head_size(tensor, desc.head_dim_v == 0 ? "head_dim" : "head_dim_v", value_dim_of(desc));
}

void check_values(const fastattn_attention_desc& desc, const Operand& values, const Operand& like) {
  if (!values) return;
  if (value_dim_of(desc) == desc.head_dim) return values.require_like(like);
  values.require_dtype({like.tensor().dtype});
  if (values.rank() != like.rank()) values.require_shape_of(like);
  check_value_dim(desc, values);
  for (int axis = 0; axis < like.rank() - 1; ++axis) {
    if (values.extent(axis) != like.extent(axis)) {
      refuse(values.name(), " has extent ", values.extent(axis), " on axis ", axis, ", but ",
             like.name(), " has ", like.extent(axis));
    }
  }
}

void check_keys_and_values(const fastattn_attention_desc& desc, const Operand& k, const Operand& v,
                           bool float8) {
  if (!float8) k.require_dtype({desc.dtype});
  check_head_size(k, "head_dim", desc.head_dim);
  check_values(desc, v, k);
}

Strided<const float> check_cache_scale(const Operand& scale, const Operand& cache) {
  if (!scale) return {};
  if (cache.tensor().dtype != FASTATTN_DTYPE_FLOAT8_E4M3)
    scale.require_absent("its cache is not float8_e4m3");
  scale.require_dtype({FASTATTN_DTYPE_FLOAT32});
  scale.require_shape({scale.rank() == 1 && scale.extent(0) == 1 ? 1 : cache.extent(2)}, "[Hkv]");
  return strided_of<const float>(scale);
}

CacheExtents check_cache(const Operand& cache) {
  cache.require_rank(4, "[pages, page_size, Hkv, D]");
  if (cache.extent(1) == 0) refuse(cache.name(), " has page size 0, but it must be at least 1");
  return {limited(cache.extent(0), INT32_MAX, cache.name(), "pages"),
          limited(cache.extent(1), kMaxTokens, cache.name(), "tokens in a page")};
}

Rows check_lse(const Operand& lse, const QueryExtents& extents) {
  lse.require_dtype({FASTATTN_DTYPE_FLOAT32});
  if (extents.ragged) {
    lse.require_shape({extents.heads, extents.tokens}, "[H, Tq]");
    return {lse.data(), 0, lse.stride(1), lse.stride(0), 0};
  }
  lse.require_shape({extents.batch, extents.heads, extents.tokens}, "[B, H, Sq]");
  return {lse.data(), lse.stride(0), lse.stride(2), lse.stride(1), 0};
}

ForwardProblem check_forward(const fastattn_attention_desc& desc, const Args& args,
                             Operands& operands) {
  return check_common(desc, args, operands, Access::kWrite);
}

ForwardProblem check_paged(const fastattn_attention_desc& desc,
                           const fastattn_attention_paged_args& paged, Operands& operands) {
  const Args& args = operands.keep(as_forward(paged));
  const Operand q = add_queries(args, operands);
  const Operand k = operands.add("k_cache", paged.k_cache, Access::kRead);
  const Operand v = operands.add("v_cache", paged.v_cache, Access::kRead);
  const auto [page_count, page_size] = check_cache(k);
  ForwardProblem problem{};
  problem.float8_cache = paged.k_cache.dtype == FASTATTN_DTYPE_FLOAT8_E4M3;
  check_inputs(desc, args, q, k, v, operands, problem);
  problem.k_scale =
      check_cache_scale(operands.add_optional("k_scale", paged.k_scale, Access::kRead), k);
  problem.v_scale =
      check_cache_scale(operands.add_optional("v_scale", paged.v_scale, Access::kRead), v);
  problem.drafts = check_drafts(operands.add_optional("mask", paged.mask, Access::kRead), problem);
  problem.batch_invariant = load_flag(paged.batch_invariant, "batch_invariant");
  check_reserved(paged.reserved);

  const Operand table = operands.add("page_table", paged.page_table, Access::kRead);
  table.require_dtype({FASTATTN_DTYPE_INT32});
  table.require_rank(2, "[B, max_pages]");
  table.require_shape({problem.batch, table.extent(1)}, "[B, max_pages]");
  problem.pages = {.entries = static_cast<const int32_t*>(table.data()),
                   .batch_stride = table.stride(0),
                   .entry_stride = table.stride(1),
                   .page_size = page_size,
                   .page_count = page_count,
                   .name = table.name()};
  // A table may have far more room than is used, so only a length above the limit is an error.
  const int64_t room = std::min(std::min(table.extent(1), kMaxTokens) * page_size, kMaxTokens);
  const AxisArguments keys{{},
                           operands.add("lengths_k", paged.lengths_k, Access::kRead),
                           "max_seqlen_k",
                           paged.max_seqlen_k};
  problem.keys = check_lengths(keys, problem.batch, static_cast<int32_t>(room), k.name());
  return check_rest(desc, args, operands, Access::kWrite, problem);
}

BackwardProblem check_backward(const fastattn_attention_desc& desc, const Args& forward,
                               const fastattn_attention_backward_args& args, Operands& operands) {
  const auto gradient = [&](const char* name, const fastattn_tensor& tensor, Access access,
                            const Operand& primal) {
    const Operand operand = operands.add(name, tensor, access);
    operand.require_like(primal);
    return rows_of(operand);
  };
  BackwardProblem problem{check_common(desc, forward, operands, Access::kRead),
                          gradient("dout", args.dout, Access::kRead, {"out", forward.out}),
                          gradient("dq", args.dq, Access::kWrite, {"q", forward.q}),
                          gradient("dk", args.dk, Access::kWrite, {"k", forward.k}),
                          gradient("dv", args.dv, Access::kWrite, {"v", forward.v})};
  problem.dlse =
      check_lse(operands.add_optional("dlse", args.dlse, Access::kRead), extents_of(problem));
  check_dbias(operands.add_optional("dbias", args.dbias, Access::kWrite), {"bias", forward.bias},
              problem);
  problem.dsinks = check_dsinks(operands.add_optional("dsinks", args.dsinks, Access::kWrite),
                                {"sinks", forward.sinks});
  problem.deterministic = load_flag(args.deterministic, "deterministic");
  check_reserved(args.reserved);
  return problem;
}

DropoutMaskProblem check_dropout_mask(const fastattn_attention_dropout_mask_args& args,
                                      Operands& operands) {
  const Operand mask = operands.add("mask", args.mask, Access::kWrite);
  mask.require_dtype({FASTATTN_DTYPE_BOOL, FASTATTN_DTYPE_UINT8});
  mask.require_rank(4, "[B, H, Sq, Sk]");
  return {limited(mask.extent(0), kMaxHeadRows, "mask", "sequences"),
          limited(mask.extent(1), kMaxHeadRows, "mask", "heads"),
          limited(mask.extent(2), kMaxTokens, "mask", "queries"),
          limited(mask.extent(3), kMaxTokens, "mask", "keys"),
          scores_of(mask),
          make_dropout(args.dropout_p, args.rng)};
}

AttentionPlan::AttentionPlan(std::shared_ptr<Context> context, const fastattn_attention_desc& desc)
    : PlanOf(std::move(context), desc) {
  check_plan_dtype(desc.dtype);
  if (desc.head_dim < 1 || desc.head_dim > kMaxHeadDim) {
    refuse("head_dim is ", desc.head_dim, ", outside 1 to ", kMaxHeadDim);
  }
  if (value_dim_of(desc) < 1 || value_dim_of(desc) > kMaxValueDim) {
    if (desc.head_dim_v != 0)
      refuse("head_dim_v is ", desc.head_dim_v, ", outside 0 to ", kMaxValueDim);
    refuse("head_dim_v is 0, which means head_dim's ", desc.head_dim, ", but values have at most ",
           kMaxValueDim, " channels");
  }
  check_reserved(desc.reserved);
  load_flag(desc.causal, "causal");
  if (desc.diagonal != FASTATTN_DIAGONAL_END && desc.diagonal != FASTATTN_DIAGONAL_START) {
    refuse("diagonal is ", desc.diagonal, ", but must be FASTATTN_DIAGONAL_END or _START");
  }
}

}  // namespace fastattn::attention

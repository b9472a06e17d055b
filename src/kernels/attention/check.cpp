#include "kernels/attention/check.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/arguments.h"
#include "core/batch_check.h"

namespace fastattn::attention {
namespace {

using Args = fastattn_attention_forward_args;

// Fills in q, k, v and all the sizes.
void check_inputs(const fastattn_attention_desc& desc, const Args& args, Operands& operands,
                  ForwardProblem& problem) {
  const auto optional = [&](const char* name, const fastattn_tensor& tensor) {
    return operands.add_optional(name, tensor, Access::kRead);
  };
  const Operand q = operands.add("q", args.q, Access::kRead);
  const Operand k = operands.add("k", args.k, Access::kRead);
  const Operand v = operands.add("v", args.v, Access::kRead);
  const int rank = q.rank();
  if (rank != 3 && rank != 4) {
    refuse("q has rank ", rank, ", but must be [B, Sq, H, D] or ragged [Tq, H, D]");
  }
  k.require_rank(rank, rank == 3 ? "[Tk, Hkv, D], since q is ragged" : "[B, Sk, Hkv, D]");
  for (const Operand& tensor : {q, k}) {
    tensor.require_dtype({desc.dtype});
    if (tensor.extent(rank - 1) != desc.head_dim) {
      refuse(tensor.name(), " has head size ", tensor.extent(rank - 1),
             ", but the plan's head_dim is ", desc.head_dim);
    }
  }
  if (rank == 4 && k.extent(0) != q.extent(0)) {
    refuse("k has ", k.extent(0), " sequences, but q has ", q.extent(0));
  }
  v.require_like(k);
  const int64_t heads = q.extent(rank - 2), kv_heads = k.extent(rank - 2);
  if (kv_heads > 0 ? heads % kv_heads != 0 : heads != 0) {
    refuse("k has ", kv_heads, " heads, which does not divide q's ", heads);
  }

  const AxisArguments queries{optional("offsets_q", args.offsets_q),
                              optional("lengths_q", args.lengths_q), "max_seqlen_q",
                              args.max_seqlen_q};
  const AxisArguments keys{optional("offsets_k", args.offsets_k),
                           optional("lengths_k", args.lengths_k), "max_seqlen_k",
                           args.max_seqlen_k};
  problem.batch = check_batch(q, queries.offsets);
  problem.queries = check_axis(q, queries, problem.batch);
  problem.keys = check_axis(k, keys, problem.batch);
  problem.dtype = desc.dtype;
  problem.heads = static_cast<int32_t>(heads);
  problem.kv_heads = static_cast<int32_t>(kv_heads);
  problem.group = kv_heads > 0 ? problem.heads / problem.kv_heads : 0;
  problem.head_dim = desc.head_dim;
  problem.q = rows_of(q);
  problem.k = rows_of(k);
  problem.v = rows_of(v);
}

Rows check_lse(const Operand& lse, const ForwardProblem& problem) {
  lse.require_dtype({FASTATTN_DTYPE_FLOAT32});
  if (problem.queries.ragged) {
    lse.require_shape({problem.heads, problem.queries.extent}, "[H, Tq]");
    return {lse.data(), 0, lse.stride(1), lse.stride(0), 0};
  }
  lse.require_shape({problem.batch, problem.heads, problem.queries.extent}, "[B, H, Sq]");
  return {lse.data(), lse.stride(0), lse.stride(2), lse.stride(1), 0};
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

// In a ragged batch the bias's extents bound the lengths, as max_seqlen does.
void bound_length(SequenceAxis& axis, int64_t extent, const char* name) {
  if (extent == 1 || extent >= axis.max_length) return;
  axis.max_length = static_cast<int32_t>(extent);
  axis.max_length_name = name;
}

void check_bias(const Operand& bias, ForwardProblem& problem) {
  if (!bias) return;
  bias.require_dtype({problem.dtype, FASTATTN_DTYPE_FLOAT32});
  bias.require_rank(4, "[B, H, Sq, Sk]");
  const bool ragged = problem.queries.ragged;
  const int64_t shape[] = {problem.batch, problem.heads,
                           ragged ? bias.extent(2) : problem.queries.extent,
                           ragged ? bias.extent(3) : problem.keys.extent};
  bias.require_broadcast(shape, "[B, H, Sq, Sk]");
  bound_length(problem.queries, bias.extent(2), "the query extent of bias");
  bound_length(problem.keys, bias.extent(3), "the key extent of bias");
  problem.bias = scores_of(bias);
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
}

// `results` is how the call uses out and lse.
ForwardProblem check_common(const fastattn_attention_desc& desc, const Args& args,
                            Operands& operands, Access results) {
  ForwardProblem problem{};
  check_inputs(desc, args, operands, problem);
  const Operand out = operands.add("out", args.out, results);
  out.require_like({"q", args.q});
  problem.out = rows_of(out);
  problem.lse =
      check_lse(results == Access::kRead ? operands.add("lse", args.lse, results)
                                         : operands.add_optional("lse", args.lse, results),
                problem);
  problem.key_mask =
      check_key_mask(operands.add_optional("key_mask", args.key_mask, Access::kRead), problem);
  check_bias(operands.add_optional("bias", args.bias, Access::kRead), problem);
  problem.band = check_band(desc, args);
  check_numbers(args, problem);
  return problem;
}

}  // namespace

ForwardProblem check_forward(const fastattn_attention_desc& desc, const Args& args,
                             Operands& operands) {
  return check_common(desc, args, operands, Access::kWrite);
}

BackwardProblem check_backward(const fastattn_attention_desc& desc, const Args& forward,
                               const fastattn_attention_backward_args& args, Operands& operands) {
  const auto gradient = [&](const char* name, const fastattn_tensor& tensor, Access access,
                            const Operand& primal) {
    const Operand operand = operands.add(name, tensor, access);
    operand.require_like(primal);
    return rows_of(operand);
  };
  return {check_common(desc, forward, operands, Access::kRead),
          gradient("dout", args.dout, Access::kRead, {"out", forward.out}),
          gradient("dq", args.dq, Access::kWrite, {"q", forward.q}),
          gradient("dk", args.dk, Access::kWrite, {"k", forward.k}),
          gradient("dv", args.dv, Access::kWrite, {"v", forward.v})};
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

}  // namespace fastattn::attention

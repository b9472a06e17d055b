#include "attention/check.h"

#include <algorithm>

#include "attention/merge/merge.h"
#include "core/batch_check.h"

namespace fastattn::attention {
namespace {

QueryExtents check_extents(const fastattn_attention_desc& desc, const Operand& out) {
  const int rank = out.rank();
  if (rank != 3 && rank != 4) {
    refuse(out.name(), " has rank ", rank, ", but must be [B, Sq, H, Dv] or ragged [Tq, H, Dv]");
  }
  check_value_dim(desc, out);
  const QueryExtents extents{
      rank == 3, rank == 3 ? 1 : limited(out.extent(0), kMaxHeadRows, out.name(), "sequences"),
      limited(out.extent(rank - 3), kMaxTokens, out.name(), "tokens"),
      limited(out.extent(rank - 2), kMaxHeadRows, out.name(), "heads")};
  const int64_t tokens = int64_t{extents.batch} * extents.tokens;
  if (tokens > kMaxHeadRows / std::max(extents.heads, 1)) {
    fail(FASTATTN_ERROR_UNSUPPORTED, out.name(), " has ", tokens, " tokens and ", extents.heads,
         " heads, but tokens * H is limited to 2^30");
  }
  return extents;
}

// Checks a call's tensors against out_a, which sets the shapes.
class MergeChecker {
 public:
  MergeChecker(const fastattn_attention_desc& desc, const fastattn_attention_merge_args& args,
               Operands& operands)
      : out_a_(operands.add("out_a", args.out_a, Access::kRead)),
        extents_(check_extents(desc, out_a_)),
        inputs_{extents_.batch,
                extents_.tokens,
                extents_.heads,
                value_dim_of(desc),
                partial(out_a_, operands.add("lse_a", args.lse_a, Access::kRead)),
                {}} {
    const Operand out_b = operands.add("out_b", args.out_b, Access::kRead);
    inputs_.b = partial(out_b, operands.add("lse_b", args.lse_b, Access::kRead));
  }

  [[nodiscard]] const MergeInputs& inputs() const { return inputs_; }

  [[nodiscard]] Partial partial(const Operand& out, const Operand& lse) const {
    out.require_dtype({FASTATTN_DTYPE_FLOAT16, FASTATTN_DTYPE_BFLOAT16, FASTATTN_DTYPE_FLOAT32});
    out.require_shape_of(out_a_);
    return {rows_of(out), out.tensor().dtype, check_lse(lse, extents_)};
  }

 private:
  Operand out_a_;
  QueryExtents extents_;
  MergeInputs inputs_;
};

}  // namespace

MergeProblem check_merge(const fastattn_attention_desc& desc,
                         const fastattn_attention_merge_args& args, Operands& operands) {
  const MergeChecker checker(desc, args, operands);
  const Operand out = operands.add("out", args.out, Access::kWrite, &args.out_a);
  const Operand lse = operands.add_optional("lse", args.lse, Access::kWrite, &args.lse_a);
  return {checker.inputs(), checker.partial(out, lse)};
}

MergeBackwardProblem check_merge_backward(const fastattn_attention_desc& desc,
                                          const fastattn_attention_merge_args& forward,
                                          const fastattn_attention_merge_backward_args& args,
                                          Operands& operands) {
  const MergeChecker checker(desc, forward, operands);
  const Operand dout = operands.add("dout", args.dout, Access::kRead);
  const Operand dlse = operands.add_optional("dlse", args.dlse, Access::kRead);
  const Operand dout_a = operands.add("dout_a", args.dout_a, Access::kWrite);
  const Operand dlse_a = operands.add("dlse_a", args.dlse_a, Access::kWrite);
  const Operand dout_b = operands.add("dout_b", args.dout_b, Access::kWrite);
  const Operand dlse_b = operands.add("dlse_b", args.dlse_b, Access::kWrite);
  dout_a.require_dtype({forward.out_a.dtype});
  dout_b.require_dtype({forward.out_b.dtype});
  return {checker.inputs(), checker.partial(dout, dlse), checker.partial(dout_a, dlse_a),
          checker.partial(dout_b, dlse_b)};
}

}  // namespace fastattn::attention

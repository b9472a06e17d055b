// Fused block-sparse attention: attention's checks and kernels, with tiles gathered from a layout.
#include <fastattn/blocksparse.h>

#include "attention/check.h"
#include "attention/cpu/kernels.h"
#include "attention/cuda/fp32/kernels.h"
#include "attention/cuda/kernels.h"
#include "blocksparse/plan.h"
#include "core/operation.h"
#include "core/tensor.h"

#if FASTATTN_HAS_CUDA
#include "attention/cuda/repacked.h"
#endif

namespace fastattn::blocksparse {
namespace {

using namespace attention;
using FusedArgs = fastattn_blocksparse_attention_forward_args;

// What an attention plan would hold. Whatever attention's checks would blame on their plan, or on a
// ragged batch, is refused here first.
fastattn_attention_desc describe_fused(const FusedArgs& args) {
  check_layout(args.q, "q");
  check_layout(args.k, "k");
  const Operand q("q", args.q), k("k", args.k);
  require_floating(q);
  q.require_rank(4, "[B, Sq, H, D]");
  k.require_rank(4, "[B, Sk, Hkv, D]");
  fastattn_attention_desc desc{};
  desc.dtype = args.q.dtype;
  desc.head_dim = check_head_dim(q, kNarrowDim);
  if (k.extent(3) != desc.head_dim) {
    refuse("k has head size ", k.extent(3), ", but q has ", desc.head_dim);
  }
  desc.causal = load_flag(args.causal, "causal") ? 1 : 0;
  desc.diagonal = args.diagonal;
  if (args.diagonal != FASTATTN_DIAGONAL_END && args.diagonal != FASTATTN_DIAGONAL_START) {
    refuse("diagonal is ", args.diagonal, ", but must be FASTATTN_DIAGONAL_END or _START");
  }
  check_reserved(args.reserved);
  return desc;
}

fastattn_attention_forward_args as_dense(const FusedArgs& args) {
  fastattn_attention_forward_args dense{};
  dense.q = args.q;
  dense.k = args.k;
  dense.v = args.v;
  dense.out = args.out;
  dense.lse = args.lse;
  dense.has_scale = args.has_scale;
  dense.scale = args.scale;
  dense.dropout_p = args.dropout_p;
  dense.rng = args.rng;
  return dense;
}

void add_sparsity(const Config& config, const FusedArgs& args, Operands& operands,
                  ForwardProblem& problem) {
  const BlockLayout& layout = config.layout;
  require_heads(config, "q", problem.heads);
  if (config.heads != 1 && problem.kv_heads != config.kv_heads) {
    refuse("k has ", problem.kv_heads, " heads, but the plan's kv_heads is ", config.kv_heads);
  }
  const auto require_blocks = [&](const char* name, int32_t tokens, const char* axis,
                                  int32_t blocks) {
    const int32_t filled = ceil_div(tokens, layout.size());
    if (filled == blocks) return;
    refuse(name, " has ", tokens, " tokens, which make ", filled, " blocks of ", layout.size(),
           ", but the plan's layout has ", axis, " = ", blocks);
  };
  require_blocks("q", problem.queries.extent, "nq", layout.rows);
  require_blocks("k", problem.keys.extent, "nk", layout.columns);
  const Operand mask = operands.add_optional("mask", args.mask, Access::kRead);
  problem.sparsity = {layout, check_mask(config, mask, problem.heads)};
  problem.gather = config.gather;
}

ForwardProblem check_attention_forward(const Config& config, const FusedArgs& args,
                                       Operands& operands) {
  ForwardProblem problem =
      attention::check_forward(describe_fused(args), operands.keep(as_dense(args)), operands);
  add_sparsity(config, args, operands, problem);
  return problem;
}

BackwardProblem check_attention_backward(const Config& config, const FusedArgs& forward,
                                         const fastattn_blocksparse_attention_backward_args& args,
                                         Operands& operands) {
  fastattn_attention_backward_args dense{};
  dense.dout = args.dout;
  dense.dq = args.dq;
  dense.dk = args.dk;
  dense.dv = args.dv;
  dense.deterministic = args.deterministic;
  dense.reserved = args.reserved;
  BackwardProblem problem = attention::check_backward(
      describe_fused(forward), operands.keep(as_dense(forward)), operands.keep(dense), operands);
  add_sparsity(config, forward, operands, problem);
  return problem;
}

// Large tiles are faster, unless so many more of their scores are absent. Backward gains more from
// them, since each tile of keys adds to dq.
template <bool kOwnsKeys, int kTile>
const char* wastes_large_tiles(const ForwardProblem& problem) {
  const auto scores = [&](int tile) {
    return double{1} * tile * problem.gather->find(kOwnsKeys, tile).length;
  };
  return scores(kTile) > (kOwnsKeys ? 1.8 : 1.3) * scores(64)
             ? "the rows of the layout are too unlike"
             : nullptr;
}

KernelTable<ForwardProblem> forward_kernels() {
  static constexpr Kernel<ForwardProblem> kTable[] = {
#if FASTATTN_HAS_SM90
      Sm90Forwards::kernel<Gathered<ForwardSm90Medium64>, wastes_large_tiles<false, 128>>(
          "sm90_d64"),
      Sm90Forwards::kernel<Gathered<ForwardSm90Short64>>("sm90_d64_small"),
      Sm90Forwards::kernel<Gathered<ForwardSm90Long128>>("sm90_d128"),
#endif
#if FASTATTN_HAS_CUDA
      Sm80Forwards::kernel<Gathered<ForwardSm80Dim64>>("sm80_d64"),
      Sm80Forwards::kernel<Gathered<ForwardSm80Dim128>>("sm80_d128"),
      Sm80Forwards::kernel<Gathered<ForwardSm80Dim256>>("sm80_d256"),
      fp32::kernel<fp32::Forward<64>>("sm80_fp32_d64"),
      fp32::kernel<fp32::Forward<128>>("sm80_fp32_d128"),
      fp32::kernel<fp32::Forward<256>>("sm80_fp32_d256"),
#if FASTATTN_HAS_SM90
      repacked<ForwardProblem, forward_kernels, kSm90Needs>(),
#endif
      repacked<ForwardProblem, forward_kernels, kSm80Needs>(),
      {"general", kGeneralNeeds, nullptr, forward_general_workspace, forward_general},
#endif
      {"cpu", kCpuNeeds, nullptr, nullptr, forward_cpu},
  };
  return kTable;
}

KernelTable<BackwardProblem> backward_kernels() {
  static constexpr Kernel<BackwardProblem> kTable[] = {
#if FASTATTN_HAS_SM90
      Sm90Backwards::kernel<Gathered<BackwardSm90Long64>, wastes_large_tiles<true, 128>>(
          "sm90_d64"),
      Sm90Backwards::kernel<Gathered<BackwardSm90Short64>>("sm90_d64_small"),
      Sm90Backwards::kernel<Gathered<BackwardSm90Long128>>("sm90_d128"),
#endif
#if FASTATTN_HAS_CUDA
      Sm80Backwards::kernel<Gathered<BackwardSm80Dim64>>("sm80_d64"),
      Sm80Backwards::kernel<Gathered<BackwardSm80Dim128>>("sm80_d128"),
      Sm80Backwards::kernel<Gathered<BackwardSm80Dim256>>("sm80_d256"),
      fp32::kernel<fp32::Backward<64>>("sm80_fp32_d64"),
      fp32::kernel<fp32::Backward<128>>("sm80_fp32_d128"),
      fp32::kernel<fp32::Backward<256>>("sm80_fp32_d256"),
#if FASTATTN_HAS_SM90
      repacked<BackwardProblem, backward_kernels, kSm90Needs>(),
#endif
      repacked<BackwardProblem, backward_kernels, kSm80Needs>(),
      {"general", kGeneralNeeds, nullptr, backward_general_workspace, backward_general},
#endif
      {"cpu", kCpuNeeds, nullptr, nullptr, backward_cpu},
  };
  return kTable;
}

using AttentionForward = Operation<SparsePlan, fastattn_blocksparse_attention_forward_args,
                                   check_attention_forward, forward_kernels>;
using AttentionBackward =
    BackwardOperation<SparsePlan, fastattn_blocksparse_attention_backward_args,
                      check_attention_backward, backward_kernels>;

}  // namespace
}  // namespace fastattn::blocksparse

using namespace fastattn::blocksparse;

FASTATTN_DEFINE_OPERATION(blocksparse_attention_forward, AttentionForward)
FASTATTN_DEFINE_OPERATION(blocksparse_attention_backward, AttentionBackward)

// The C functions of rwkv.h, but for WKV-6 and WKV-7.
#include <fastattn/rwkv.h>

#include "core/operation.h"
#include "recurrence/plan.h"
#include "rwkv/check.h"
#include "rwkv/cpu.h"
#include "rwkv/cuda.h"

namespace fastattn::rwkv {

using recurrence::RwkvPlan;

namespace {

template <class Problem, Capabilities kNeeds>
struct Gpu {
  // Only products have a tuned form.
  static const char* decline(const Problem& /*problem*/) {
    constexpr bool kMultiplies =
        !std::is_base_of_v<WkvProblem, Problem> && !std::is_same_v<Problem, QuantizeProblem>;
    return kNeeds.has(kMmaSync) && !kMultiplies ? "the general kernel is as fast" : nullptr;
  }
  static uint64_t workspace_size(const Problem& problem) {
    Run run{nullptr, kNeeds};
    run_gpu(problem, run);
    return run.cutter.bytes();
  }
  static void launch(const Problem& problem, const Launch& launch) {
    Run run{&launch, kNeeds};
    run_gpu(problem, run);
  }
  static constexpr Kernel<Problem> entry(const char* name) {
    return {name, kNeeds, decline, workspace_size, launch};
  }
};

template <class Problem>
KernelTable<Problem> kernels() {
  static constexpr Kernel<Problem> kTable[] = {
#if FASTATTN_HAS_CUDA
      Gpu<Problem, kSm90Needs>::entry("sm90"),
      Gpu<Problem, kSm80Needs>::entry("sm80"),
      Gpu<Problem, kGeneralNeeds>::entry("general"),
#endif
      {"cpu", kCpuNeeds, nullptr, nullptr, run_cpu},
  };
  return kTable;
}

template <class Args, auto kCheck>
using Op =
    Operation<RwkvPlan, Args, kCheck,
              kernels<std::invoke_result_t<decltype(kCheck), const Desc&, const Args&, Operands&>>>;

template <class Args, auto kCheck, int kRank>
auto check_with_rank(const Desc& desc, const Args& args, Operands& operands) {
  return kCheck(kRank, desc, args, operands);
}

template <class Args, auto kCheck, int kRank>
using RankedOp = Op<Args, check_with_rank<Args, kCheck, kRank>>;

using WkvForward = Op<fastattn_rwkv_wkv4_forward_args, check_wkv4_forward>;
using WkvBackward = BackwardOperation<RwkvPlan, fastattn_rwkv_wkv4_backward_args,
                                      check_wkv4_backward, kernels<WkvBackwardProblem>>;
using Quantize = Op<fastattn_rwkv_quantize_args, check_quantize>;
using Mm8One = RankedOp<fastattn_rwkv_mm8_one_args, check_mm8, 1>;
using Mm8Seq = RankedOp<fastattn_rwkv_mm8_seq_args, check_mm8, 2>;
using Gemm = Op<fastattn_rwkv_gemm_args, check_gemm>;
using AttOne = RankedOp<fastattn_rwkv_att_one_args, check_att, 2>;
using AttSeq = RankedOp<fastattn_rwkv_att_seq_args, check_att, 3>;
using FfnOne = RankedOp<fastattn_rwkv_ffn_one_args, check_ffn, 2>;
using FfnSeq = RankedOp<fastattn_rwkv_ffn_seq_args, check_ffn, 3>;
using Att7One = RankedOp<fastattn_rwkv_att7_one_args, check_att7, 2>;
using Att7Seq = RankedOp<fastattn_rwkv_att7_seq_args, check_att7, 3>;
using Ffn7One = RankedOp<fastattn_rwkv_ffn7_one_args, check_ffn7, 2>;
using Ffn7Seq = RankedOp<fastattn_rwkv_ffn7_seq_args, check_ffn7, 3>;
using Head = Op<fastattn_rwkv_head_args, check_head>;

}  // namespace
}  // namespace fastattn::rwkv

using namespace fastattn;
using namespace fastattn::rwkv;

fastattn_status fastattn_rwkv_plan_create(fastattn_context context, const fastattn_rwkv_desc* desc,
                                          fastattn_plan* plan) {
  return create_plan<RwkvPlan>("rwkv_plan_create", context, desc, plan);
}

FASTATTN_DEFINE_OPERATION(rwkv_wkv4_forward, WkvForward)
FASTATTN_DEFINE_OPERATION(rwkv_wkv4_backward, WkvBackward)
FASTATTN_DEFINE_OPERATION(rwkv_quantize, Quantize)
FASTATTN_DEFINE_OPERATION(rwkv_mm8_one, Mm8One)
FASTATTN_DEFINE_OPERATION(rwkv_mm8_seq, Mm8Seq)
FASTATTN_DEFINE_OPERATION(rwkv_gemm, Gemm)
FASTATTN_DEFINE_OPERATION(rwkv_att_one, AttOne)
FASTATTN_DEFINE_OPERATION(rwkv_att_seq, AttSeq)
FASTATTN_DEFINE_OPERATION(rwkv_ffn_one, FfnOne)
FASTATTN_DEFINE_OPERATION(rwkv_ffn_seq, FfnSeq)
FASTATTN_DEFINE_OPERATION(rwkv_att7_one, Att7One)
FASTATTN_DEFINE_OPERATION(rwkv_att7_seq, Att7Seq)
FASTATTN_DEFINE_OPERATION(rwkv_ffn7_one, Ffn7One)
FASTATTN_DEFINE_OPERATION(rwkv_ffn7_seq, Ffn7Seq)
FASTATTN_DEFINE_OPERATION(rwkv_head, Head)

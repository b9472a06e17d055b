// The C functions of staged.h.
#include <fastattn/staged.h>

#include "core/operation.h"
#include "staged/check.h"
#include "staged/kernels.h"

#if FASTATTN_HAS_CUDA
#include "shared/repacking.h"
#endif

namespace fastattn::staged {
namespace {

class StagedPlan final : public PlanOf<fastattn_staged_desc> {
 public:
  static constexpr const char* kDescription = "a staged plan";
  [[nodiscard]] const char* description() const override { return kDescription; }

  StagedPlan(std::shared_ptr<Context> context, const fastattn_staged_desc& desc)
      : PlanOf(std::move(context), desc) {
    constexpr int32_t kMaxHeadDim = 65536;
    check_plan_dtype(desc.dtype);
    if (desc.head_dim < 1 || desc.head_dim > kMaxHeadDim) {
      refuse("head_dim is ", desc.head_dim, ", outside 1 to ", kMaxHeadDim);
    }
  }
};

#if FASTATTN_HAS_CUDA
// The scores stay where they are.
Problem with_copies(Problem p, cuda::Copies& copies) {
  if (!is_16_bit_float(p.dtype)) return p;
  const auto shape = [&](const SequenceAxis& axis) {
    return cuda::RowsShape{p.dtype, axis.ragged ? 1 : p.batch.count, axis.extent, p.heads,
                           p.head_dim};
  };
  for (Product& product : std::span(p.product_array, p.product_count)) {
    copies.replace(product.queries, shape(p.batch.queries), product.output == Axis::kQueries);
    copies.replace(product.keys, shape(p.batch.keys), product.output == Axis::kKeys);
  }
  p.head_dim = cuda::padded_features(p.head_dim, p.dtype);
  return p;
}
#endif

KernelTable<Problem> kernels() {
  static constexpr Kernel<Problem> kTable[] = {
#if FASTATTN_HAS_CUDA
      {"sm80_cublas", kSm80Needs, decline_cublas, nullptr, products_cublas},
      {"sm80", kSm80Needs, decline_mma, mma_workspace, products_mma},
      Repacking<Problem, kernels, with_copies, kSm80Needs>::kernel(),
      {"general", kGeneralNeeds, nullptr, general_workspace, products_general},
#endif
      {"cpu", kCpuNeeds, nullptr, nullptr, products_cpu},
  };
  return kTable;
}

template <class Args, auto kCheck>
using Stage = Operation<StagedPlan, Args, kCheck, kernels>;

using ScoresForward = Stage<fastattn_staged_scores_forward_args, check_scores_forward>;
using ScoresBackward = Stage<fastattn_staged_scores_backward_args, check_scores_backward>;
using ValuesForward = Stage<fastattn_staged_values_forward_args, check_values_forward>;
using ValuesBackward = Stage<fastattn_staged_values_backward_args, check_values_backward>;

}  // namespace
}  // namespace fastattn::staged

using namespace fastattn;
using namespace fastattn::staged;

fastattn_status fastattn_staged_plan_create(fastattn_context context,
                                            const fastattn_staged_desc* desc, fastattn_plan* plan) {
  return create_plan<StagedPlan>("staged_plan_create", context, desc, plan);
}

FASTATTN_DEFINE_OPERATION(staged_scores_forward, ScoresForward)
FASTATTN_DEFINE_OPERATION(staged_scores_backward, ScoresBackward)
FASTATTN_DEFINE_OPERATION(staged_values_forward, ValuesForward)
FASTATTN_DEFINE_OPERATION(staged_values_backward, ValuesBackward)

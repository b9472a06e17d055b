// The C functions of blocksparse.h, but for the patterns and fused attention.
#include <fastattn/blocksparse.h>

#include "blocksparse/check.h"
#include "blocksparse/kernels.h"
#include "blocksparse/plan.h"
#include "core/operation.h"

#if FASTATTN_HAS_CUDA
#include "shared/repacking.h"
#endif

namespace fastattn::blocksparse {
namespace {

#if FASTATTN_HAS_CUDA
// The sparse tensor stays where it is.
ProductProblem with_copies(ProductProblem p, cuda::Copies& copies) {
  if (!is_16_bit_float(p.dtype)) return p;
  const auto shape = [&](int32_t blocks) {
    return cuda::RowsShape{p.dtype, p.batch, blocks * p.layout.size(), p.heads, p.head_dim};
  };
  copies.replace(p.queries, shape(p.layout.rows), p.output == Axis::kQueries);
  copies.replace(p.keys, shape(p.layout.columns), p.output == Axis::kKeys);
  p.head_dim = cuda::padded_features(p.head_dim, p.dtype);
  return p;
}
#endif

KernelTable<ProductProblem> product_kernels() {
  static constexpr Kernel<ProductProblem> kTable[] = {
#if FASTATTN_HAS_CUDA
      {"sm80", kSm80Needs, decline_mma, nullptr, product_mma},
      Repacking<ProductProblem, product_kernels, with_copies, kSm80Needs>::kernel(),
      {"general", kGeneralNeeds, nullptr, nullptr, product_general},
#endif
      {"cpu", kCpuNeeds, nullptr, nullptr, product_cpu},
  };
  return kTable;
}

using Nt = Operation<SparsePlan, fastattn_blocksparse_nt_args, check_nt, product_kernels>;
using Nn = Operation<SparsePlan, fastattn_blocksparse_nn_args, check_nn, product_kernels>;
using Tn = Operation<SparsePlan, fastattn_blocksparse_tn_args, check_tn, product_kernels>;

using SoftmaxForward =
    Operation<SparsePlan, fastattn_blocksparse_softmax_forward_args, check_softmax_forward,
              FASTATTN_SINGLE_TIER(SoftmaxProblem, softmax_cpu, nullptr, softmax_gpu)>;
using SoftmaxBackward =
    Operation<SparsePlan, fastattn_blocksparse_softmax_backward_args, check_softmax_backward,
              FASTATTN_SINGLE_TIER(SoftmaxBackwardProblem, softmax_backward_cpu, nullptr,
                                   softmax_backward_gpu)>;
using PrefixMask =
    Operation<SparsePlan, fastattn_blocksparse_prefix_mask_args, check_prefix_mask,
              FASTATTN_SINGLE_TIER(PrefixProblem, prefix_mask_cpu, nullptr, prefix_mask_gpu)>;

}  // namespace
}  // namespace fastattn::blocksparse

using namespace fastattn;
using namespace fastattn::blocksparse;

fastattn_status fastattn_blocksparse_plan_create(fastattn_context context,
                                                 const fastattn_blocksparse_desc* desc,
                                                 fastattn_plan* plan) {
  return create_plan<SparsePlan>("blocksparse_plan_create", context, desc, plan);
}

fastattn_status fastattn_blocksparse_plan_blocks(fastattn_plan plan, int64_t* blocks) {
  return guarded("blocksparse_plan_blocks", [&] {
    const auto object = resolve<SparsePlan>(plan, "plan");
    required(blocks, "blocks") = object->desc().blocks;
  });
}

fastattn_status fastattn_blocksparse_plan_coordinates(fastattn_plan plan,
                                                      const fastattn_tensor* coordinates) {
  return guarded("blocksparse_plan_coordinates", [&] {
    const auto object = resolve<SparsePlan>(plan, "plan");
    object->write_coordinates(required(coordinates, "coordinates"));
  });
}

FASTATTN_DEFINE_OPERATION(blocksparse_nt, Nt)
FASTATTN_DEFINE_OPERATION(blocksparse_nn, Nn)
FASTATTN_DEFINE_OPERATION(blocksparse_tn, Tn)
FASTATTN_DEFINE_OPERATION(blocksparse_softmax_forward, SoftmaxForward)
FASTATTN_DEFINE_OPERATION(blocksparse_softmax_backward, SoftmaxBackward)
FASTATTN_DEFINE_OPERATION(blocksparse_prefix_mask, PrefixMask)

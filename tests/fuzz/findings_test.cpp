// Sizes that fuzzing has shown to be troublesome.
#include <fastattn/fastattn.h>

#include <chrono>

#include "support/cases.h"
#include "support/plan.h"
#include "support/tensor.h"

namespace fastattn::test::fuzz {
namespace {

class HugeExtents : public BackendTest {
 protected:
  // A description with no memory.
  static fastattn_tensor described(const Shape& shape, fastattn_dtype dtype = kFloat) {
    fastattn_tensor tensor{};
    require(fastattn_tensor_contiguous(nullptr, dtype, device().kind(), 0,
                                       static_cast<int32_t>(shape.size()), shape.data(), &tensor));
    return tensor;
  }

  static OwnedPlan rwkv_plan() {
    const fastattn_rwkv_desc desc{sizeof desc, kFloat};
    return owned_plan(fastattn_rwkv_plan_create, context(), desc);
  }

  template <class Args>
  static fastattn_status run(fastattn_status (*operation)(fastattn_plan, fastattn_stream,
                                                          const Args*),
                             const OwnedPlan& owner, Args args) {
    args.struct_size = sizeof args;
    return finished(stream(), operation(owner.get(), stream(), &args));
  }
};
FASTATTN_TEST_ON(HugeExtents, kEachDevice);

constexpr int64_t kHuge = int64_t{1} << 28;

// Visiting each of these empty sequences would take seconds, and gigabytes to list them.
TEST_P(HugeExtents, EmptyCallsReturnAtOnce) {
  const fastattn_staged_desc desc{sizeof desc, kFloat, 1};
  const OwnedPlan staged = owned_plan(fastattn_staged_plan_create, context(), desc);
  const OwnedPlan rwkv = rwkv_plan();
  const auto start = std::chrono::steady_clock::now();

  const fastattn_tensor rows = described({kHuge, 0, 0, 1});
  EXPECT_TRUE(succeeds(
      run(fastattn_staged_values_forward, staged, {0, described({kHuge, 0, 0, 0}), rows, rows})));
  const fastattn_tensor none = described({0}), tokens = described({kHuge, 3, 0});
  EXPECT_TRUE(
      succeeds(run(fastattn_rwkv_wkv4_forward, rwkv, {0, none, none, tokens, tokens, tokens})));
  const fastattn_tensor heads = described({kHuge, 2, 0, 2});
  EXPECT_TRUE(succeeds(run(fastattn_rwkv_wkv6_forward, rwkv,
                           {0, heads, heads, heads, heads, described({0, 2}), heads})));
  const fastattn_tensor matrices = described({kHuge, 16, 0});
  EXPECT_TRUE(succeeds(run(fastattn_rwkv_gemm, rwkv, {0, matrices, described({0, 0}), matrices})));

  EXPECT_LT(std::chrono::steady_clock::now() - start, std::chrono::seconds(2));
}

TEST_P(HugeExtents, EmptyCallsStillCheckTheirIndices) {
  const Tensor lengths(device(), FASTATTN_DTYPE_INT32, {2});
  lengths.write({3, 4});
  const fastattn_tensor none = described({0}), tokens = described({2, 3, 0});
  EXPECT_TRUE(fails(
      run(fastattn_rwkv_wkv4_forward, rwkv_plan(),
          {.w = none, .u = none, .k = tokens, .v = tokens, .y = tokens, .lengths = lengths.view()}),
      FASTATTN_ERROR_BAD_DATA, "lengths[1] is 4"));
}

// No argument has the shape [B, T, F], so only the workspace would show how large it is.
TEST_P(HugeExtents, InnerActivationsMustBeAddressable) {
  const OwnedPlan rwkv = rwkv_plan();
  const auto query = [&](int64_t inner) {
    const fastattn_tensor x = described({kHuge, 4, 1}), vector = described({1});
    const fastattn_rwkv_matrix key{sizeof key, described({1, inner})},
        value{sizeof value, described({inner, 1})}, receptance{sizeof value, described({1, 1})};
    const fastattn_rwkv_ffn_seq_args args{sizeof args, x,      x,    {},     vector,     vector,
                                          vector,      vector, &key, &value, &receptance};
    uint64_t bytes = 0;
    return fastattn_rwkv_ffn_seq_workspace_size(rwkv.get(), &args, &bytes);
  };
  EXPECT_TRUE(succeeds(query(int64_t{1} << 26)));
  EXPECT_TRUE(fails(query((int64_t{1} << 26) + 1), FASTATTN_ERROR_UNSUPPORTED,
                    "key has 67108865 outputs for each of 1073741824 tokens"));
}

}  // namespace
}  // namespace fastattn::test::fuzz

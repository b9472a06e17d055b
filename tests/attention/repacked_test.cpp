// Calls whose tensors are copied for the tuned kernels.
#include "attention/paged_call.h"

namespace fastattn::test::attention {
namespace {

using AttentionRepacked = BackendTest;
FASTATTN_TEST_ON(AttentionRepacked, kTunedBackends);

std::string repacked_name(fastattn_backend backend) {
  return text(backend_name(backend), "_repacked");
}

void check_repacked(Device& device, Cases cases) {
  for (size_t i = 0; i < cases.size(); ++i) cases[i].dtype = i % 3 == 1 ? kBfloat : kHalf;
  check_cases<Case>(device, cases, [](Device& on, const Case& c, std::string& title) {
    const auto reference = reference_for(c);
    const Call call(on, c, reference->inputs);
    const std::string errors = run_passes(call, c, *reference, on.backend(), title);
    const std::string name = repacked_name(on.backend());
    const bool repacked = call.forward_kernel() == name && call.backward_kernel() == name;
    return repacked ? errors : errors + "  a pass is not repacked\n";
  });
}

// Their rows are read 2, 4 and 8 bytes at a time.
TEST_P(AttentionRepacked, SanitizeHeadSizes) {
  Cases cases;
  for (const int head_dim : {1, 7, 10, 36, 63, 100, 129, 252}) {
    cases.push_back({.head_dim = head_dim, .batch = padded(2, 37, 70), .causal = true});
    cases.push_back({.head_dim = head_dim,
                     .heads = 4,
                     .group = 2,
                     .batch = ragged({35, 0, 3}, {9, 4, 66}, 2),
                     .storage = Storage::kHeadMajor,
                     .pooled = true});
  }
  check_repacked(device(), cases);
}

TEST_P(AttentionRepacked, SanitizeLayouts) {
  Cases cases;
  for (const Storage storage : {Storage::kMisaligned, Storage::kOddGaps, Storage::kStrided}) {
    for (const int head_dim : {44, 64}) {
      for (const Batch& batch :
           {padded(41, 50, {41, 3}, {9, 50}), ragged({19, 5}, {2, 67}), padded(2, 1, 600)})
        cases.push_back({.head_dim = head_dim, .batch = batch, .storage = storage});
    }
  }
  check_repacked(device(), cases);
}

TEST_P(AttentionRepacked, OptionsAndFaults) {
  check_repacked(device(), {{.head_dim = 20,
                             .batch = padded(2, 70, 131),
                             .softcap = 4,
                             .dropout_p = 0.2,
                             .key_mask = KeyMask::kHoles,
                             .bias = {BiasValues::kNormal},
                             .sinks = Sinks::kNormal,
                             .dlse = true,
                             .dbias = Dbias::kFloat32,
                             .dsinks = true,
                             .deterministic = true},
                            {.head_dim = 12, .batch = padded(2, 40, 50), .tie = 0x1p22},
                            {.head_dim = 12, .batch = padded(40, 50, {40, 41}, {7, 50})},
                            {.batch = from_offsets(40, 40, kBadOffsets[0], kGoodOffsets),
                             .storage = Storage::kMisaligned}});
}

TEST_P(AttentionRepacked, OneOffendingTensor) {
  const Case c{.batch = padded(2, 40, 50)};
  const auto reference = reference_for(c);
  Call call(device(), c, reference->inputs);
  call.v = Tensor(device(), c.dtype, c.k_shape(), {.offset = 4});
  call.v.write(reference->inputs.v);
  call.forward.v = call.v.view();
  EXPECT_EQ(call.forward_kernel(), repacked_name(GetParam()));
  std::string title;
  EXPECT_EQ(run_passes(call, c, *reference, GetParam(), title), "") << title;
}

TEST_P(AttentionRepacked, SanitizePagedQueries) {
  for (const Batch& batch : {padded(1, 70, {}, {70, 33}), ragged({1, 20}, {70, 33})}) {
    const PagedCase c{{.heads = 4, .group = 2, .batch = batch}};
    PagedCall call(device(), c);
    call.q = Tensor(device(), kHalf, c.plain.q_shape(), {.step = 2});
    call.out = Tensor(device(), kHalf, c.plain.q_shape(), {.offset = 1});
    call.args.q = call.q.view();
    call.args.out = call.out.view();
    call.load(c);
    EXPECT_EQ(call.kernel(), repacked_name(GetParam()));
    require(finished(device().stream(), call.run()));
    EXPECT_EQ(call.errors(c), "") << c.describe();
  }
}

TEST_P(AttentionRepacked, OnlyPaddedHeadsAskForRoomForCopies) {
  for (const int head_dim : {124, 128}) {
    const int64_t shape[] = {8, 8192, 16, head_dim};
    fastattn_tensor q{};
    require(fastattn_tensor_contiguous(nullptr, kHalf, device().kind(), 0, 4, shape, &q));
    const fastattn_attention_forward_args args{sizeof args, q, q, q, q};
    uint64_t bytes = 0;
    require(fastattn_attention_forward_workspace_size(
        create_plan(context(), {.head_dim = head_dim}).get(), &args, &bytes));
    constexpr uint64_t kOneCopy = uint64_t{8} * 8192 * 16 * 128 * 2;
    EXPECT_EQ(bytes / kOneCopy, head_dim == 128 ? 0U : 4U) << bytes;
  }
}

}  // namespace
}  // namespace fastattn::test::attention

// Scratch memory. Elsewhere every case that is not `pooled` runs in a poisoned, guarded workspace.
#include "attention/check.h"
#include "attention/paged_case.h"

namespace fastattn::test::attention {
namespace {

using AttentionWorkspace = BackendTest;
FASTATTN_TEST_ON(AttentionWorkspace, kEveryBackend);

using Sizes = std::array<uint64_t, 2>;  // forward and backward

Sizes sizes_of(fastattn_plan plan, const fastattn_attention_backward_args& args) {
  Sizes sizes{};
  require(fastattn_attention_forward_workspace_size(plan, args.forward, &sizes[0]));
  require(fastattn_attention_backward_workspace_size(plan, &args, &sizes[1]));
  return sizes;
}

fastattn_tensor described(const Device& device, fastattn_dtype dtype, const Shape& shape) {
  fastattn_tensor tensor{};
  require(fastattn_tensor_contiguous(nullptr, dtype, device.kind(), 0,
                                     static_cast<int>(shape.size()), shape.data(), &tensor));
  return tensor;
}

// For a call that is only described, with null data. A ragged batch's tokens are its total.
Sizes sizes_of(Device& device, const Case& c) {
  const fastattn_tensor q = described(device, c.dtype, c.q_shape()),
                        k = described(device, c.dtype, c.k_shape());
  const fastattn_tensor v = described(device, c.dtype, c.v_shape()),
                        out = described(device, c.dtype, c.out_shape());
  fastattn_attention_forward_args forward{
      sizeof forward, q, k, v, out, described(device, kFloat, c.lse_shape())};
  if (c.batch.ragged)
    forward.offsets_q = forward.offsets_k =
        described(device, FASTATTN_DTYPE_INT32, {c.batch.size + 1});
  fastattn_attention_backward_args backward{sizeof backward, &forward, out, q, k, v};
  if (c.bias.values != BiasValues::kNone)
    forward.bias = described(device, c.bias_dtype(), c.bias_shape());
  if (c.dbias != Dbias::kNone) backward.dbias = forward.bias;
  return sizes_of(create_plan(device.context(), c).get(), backward);
}

TEST_P(AttentionWorkspace, SizeNeverShrinksAsAnExtentGrows) {
  const std::initializer_list<void (*)(Case&, int)> growths{
      [](Case& c, int n) { c.batch.size = n; }, [](Case& c, int n) { c.batch.queries.extent = n; },
      [](Case& c, int n) { c.batch.keys.extent = n; }, [](Case& c, int n) { c.heads = n; },
      [](Case& c, int n) { c.heads = c.group = std::max(n, 1); }};
  for (const Case& base :
       in_every_type({{.batch = {false, 3, {100}, {100}}},
                      {.batch = {false, 3, {100}, {100}},
                       .bias = {BiasValues::kNormal},
                       .dbias = Dbias::kPlanType},
                      {.head_dim = 128, .batch = {true, 3, {600}, {600}}},
                      {.head_dim = 200, .batch = {true, 40, {90}, {2000}}},
                      {.head_dim = 192, .value_dim = 128, .batch = {false, 2, {300}, {300}}},
                      {.head_dim = 512, .batch = {false, 2, {700}, {3000}}},
                      {.head_dim = 576, .value_dim = 512, .batch = {true, 5, {9}, {4000}}}})) {
    for (const auto grow : growths) {
      Sizes previous{};
      for (int extent = 0; extent < 20000; extent += 1 + extent / 8) {
        Case c = base;
        grow(c, extent);
        const Sizes sizes = sizes_of(device(), c);
        ASSERT_TRUE(sizes[0] >= previous[0] && sizes[1] >= previous[1])
            << shape_text(c.q_shape()) << shape_text(c.k_shape()) << " B=" << c.batch.size << ": "
            << sizes[0] << " and " << sizes[1] << " bytes after " << previous[0] << " and "
            << previous[1];
        previous = sizes;
      }
    }
  }
}

// For a ragged call that is only described. Each sequence has room for the extent of its keys.
uint64_t paged_size_of(Device& device, const PagedCase& paged) {
  const Case& c = paged.plain;
  const fastattn_dtype stored = paged.float8 != Float8::kNone ? kFloat8 : c.dtype;
  const fastattn_attention_paged_args args{
      .struct_size = sizeof args,
      .q = described(device, c.dtype, c.q_shape()),
      .k_cache = described(device, stored, {100, paged.page_size, c.kv_heads(), c.head_dim}),
      .v_cache = described(device, stored, {100, paged.page_size, c.kv_heads(), c.v_dim()}),
      .out = described(device, c.dtype, c.out_shape()),
      .page_table = described(device, FASTATTN_DTYPE_INT32,
                              {c.batch.size, c.batch.keys.extent / paged.page_size}),
      .lengths_k = described(device, FASTATTN_DTYPE_INT32, {c.batch.size}),
      .offsets_q = described(device, FASTATTN_DTYPE_INT32, {c.batch.size + 1}),
      .batch_invariant = paged.batch_invariant ? 1 : 0};
  uint64_t bytes = 0;
  require(fastattn_attention_paged_workspace_size(create_plan(device.context(), c).get(), &args,
                                                  &bytes));
  return bytes;
}

TEST_P(AttentionWorkspace, PagedSizeNeverShrinksAsAnExtentGrows) {
  const std::initializer_list<int& (*)(Batch&)> extents{
      [](Batch& b) -> int& { return b.size; }, [](Batch& b) -> int& { return b.queries.extent; },
      [](Batch& b) -> int& { return b.keys.extent; }};
  const Case narrow{.head_dim = 128, .heads = 8, .group = 4, .batch = {true, 3, {5}, {2000}}};
  const Case wide{
      .head_dim = 576, .value_dim = 512, .heads = 16, .group = 16, .batch = narrow.batch};
  for (const PagedCase& base : PagedCases{{narrow},
                                          {.plain = narrow, .float8 = Float8::kUnscaled},
                                          {.plain = narrow, .batch_invariant = true},
                                          {wide},
                                          {.plain = wide, .batch_invariant = true}}) {
    for (const auto extent_of : extents) {
      uint64_t previous = 0;
      for (int extent = 0; extent < 20000; extent += 1 + extent / 8) {
        PagedCase c = base;
        extent_of(c.plain.batch) = extent;
        const uint64_t size = paged_size_of(device(), c);
        ASSERT_GE(size, previous) << c.describe();
        previous = size;
      }
    }
  }
}

TEST_P(AttentionWorkspace, SizeIsLinearInTheLength) {
  for (const bool is_ragged : {false, true}) {
    for (const int head_dim : {64, 512}) {
      const auto at = [&](int tokens) {
        return sizes_of(device(),
                        {.head_dim = head_dim, .batch = {is_ragged, 1, {tokens}, {tokens}}});
      };
      const Sizes small = at(16384), large = at(8 * 16384);
      for (const int pass : {0, 1}) EXPECT_LE(large[pass], 8 * small[pass] + 65536) << head_dim;
    }
  }
}

TEST_P(AttentionWorkspace, SizeIgnoresPointersAndStrides) {
  Case c{.batch = ragged({70, 9})};
  const Sizes queried = sizes_of(device(), c);
  for (const Storage storage : {Storage::kContiguous, Storage::kMisaligned, Storage::kStrided}) {
    c.storage = storage;
    const Call call(device(), c);
    EXPECT_EQ(sizes_of(call.plan.get(), call.backward), queried) << c.describe();
  }
}

// One dirty buffer serves both passes, and twice.
TEST_P(AttentionWorkspace, ContentsAreArbitrary) {
  const Case c{.group = 2, .batch = ragged({130, 0, 9}, {70, 5, 200}), .pooled = true};
  Call call(device(), c);
  const uint64_t bytes = std::ranges::max(sizes_of(call.plan.get(), call.backward)) + 1000;
  call.backward_workspace = make_workspace(device(), bytes);
  call.forward.workspace = call.backward.workspace = call.backward_workspace.data();
  call.forward.workspace_bytes = call.backward.workspace_bytes = bytes;
  for (const int byte : {0x00, 0x01, 0x7F}) {
    call.backward_workspace.fill(byte);
    for (int repeat = 0; repeat < 2; ++repeat) {
      require(call.run_forward());
      require(call.run_backward());
    }
    call.backward_workspace.accept();
    EXPECT_EQ(call.errors(reference_for(c)->expected), "") << "filled with " << byte;
  }
}

TEST_P(AttentionWorkspace, BadOnesAreRefused) {
  Call call(device(), {.batch = ragged({70, 9}), .pooled = true});
  const Sizes sizes = sizes_of(call.plan.get(), call.backward);
  const uint64_t ample = std::ranges::max(sizes) + 256;
  const Tensor memory = make_workspace(device(), ample + 256);
  const auto run = [&](int pass, void* data, uint64_t bytes) {
    call.forward.workspace = call.backward.workspace = data;
    call.forward.workspace_bytes = call.backward.workspace_bytes = bytes;
    return pass == 0 ? call.run_forward() : call.run_backward();
  };
  for (const int pass : {0, 1}) {
    EXPECT_TRUE(refused(run(pass, nullptr, ample), "workspace is NULL"));
    EXPECT_TRUE(refused(run(pass, static_cast<char*>(memory.data()) + 128, ample), "not aligned"));
    EXPECT_TRUE(refused(run(pass, call.q.data(), ample), "workspace overlaps"));
    if (sizes[pass] == 0) continue;
    EXPECT_TRUE(refused(run(pass, memory.data(), sizes[pass] - 1), text("needs ", sizes[pass])));
  }
  EXPECT_EQ(call.stray_writes(), "");
  EXPECT_TRUE(memory.intact());
}

}  // namespace
}  // namespace fastattn::test::attention

// The operations chained together, plans that go away under running work, and refusals.
#include "blocksparse/call.h"
#include "blocksparse/fused.h"
#include "support/arguments.h"

namespace fastattn::test::blocksparse {
namespace {

using BlocksparseChain = BackendTest;
FASTATTN_TEST_ON(BlocksparseChain, kEveryBackend);
using BlocksparseContract = BackendTest;
FASTATTN_TEST_ON(BlocksparseContract, kEachDevice);

using Nt = fastattn_blocksparse_nt_args;
using Nn = fastattn_blocksparse_nn_args;
using Tn = fastattn_blocksparse_tn_args;
using Softmax = fastattn_blocksparse_softmax_forward_args;
using Gradient = fastattn_blocksparse_softmax_backward_args;
using Prefix = fastattn_blocksparse_prefix_mask_args;
using Forward = fastattn_blocksparse_attention_forward_args;
using Backward = fastattn_blocksparse_attention_backward_args;

// Attention and its gradients from the separate operations, as the header lists them.
std::string staged_errors(Device& device, const FusedCase& c, const FusedReference& reference) {
  const Blocks& blocks = reference.blocks;
  const FusedCall call(device, c, blocks, reference.inputs);
  const Shape shape{c.dense.batch.size, c.dense.heads, blocks.count, blocks.size, blocks.size};
  // S becomes P, and dP becomes dS, in place.
  const Tensor scores(device, c.dense.dtype, shape), dscores(device, c.dense.dtype, shape);
  const fastattn_tensor &p = scores.view(), &ds = dscores.view();
  const auto run = [&](auto operation, auto args) {
    args.struct_size = sizeof args;
    require(operation(call.sparse_plan.get(), device.stream(), &args));
  };
  const fastattn_tensor& mask = call.sparse_forward.mask;
  const double scale = c.dense.score_scale();
  if (c.dense.causal) run(fastattn_blocksparse_prefix_mask, Prefix{.mask = mask, .out = mask});
  run(fastattn_blocksparse_nt, Nt{0, call.q.view(), call.k.view(), p});
  run(fastattn_blocksparse_softmax_forward, Softmax{0, p, p, mask, 1, 0, scale});
  run(fastattn_blocksparse_nn, Nn{0, p, call.v.view(), call.out.view()});
  run(fastattn_blocksparse_nt, Nt{0, call.dout.view(), call.v.view(), ds});
  run(fastattn_blocksparse_tn, Tn{0, p, call.dout.view(), call.dv.view()});
  run(fastattn_blocksparse_softmax_backward, Gradient{0, p, ds, ds, 1, 0, scale});
  run(fastattn_blocksparse_nn, Nn{0, ds, call.k.view(), call.dq.view()});
  run(fastattn_blocksparse_tn, Tn{0, ds, call.q.view(), call.dk.view()});
  require(fastattn_stream_synchronize(device.stream()));
  return mismatch("out", call.out, reference.expected.out) +
         call.backward_errors(reference.expected);
}

// All three ways are held to one oracle, and so to each other.
std::string run_three_ways(Device& device, const FusedCase& c, std::string& title) {
  const auto reference = reference_for(c);
  const auto labelled = [](const char* way, const std::string& errors) {
    return errors.empty() ? errors : text(' ', way, ":\n", errors);
  };
  std::string errors = labelled("fused", run_fused(device, c, title));
  errors += labelled("staged", staged_errors(device, c, *reference));
  attention::Case dense = c.dense;
  attention::Inputs inputs = reference->inputs;
  add_bias(reference->blocks, dense, inputs);
  const attention::Call call(device, dense, inputs);
  return errors + labelled("dense", run_passes(call, dense, *reference, device.backend(), title));
}

TEST_P(BlocksparseChain, FusedEqualsStagedEqualsDense) {
  FusedCases cases;
  for (const int size : kBlockSizes) {
    const auto turn = static_cast<int>(cases.size());
    cases.push_back({{.size = size,
                      .per_head = turn % 2 == 0,
                      .holes = turn < 3,
                      .bits = turn == 1 ? Bits::kRandom : Bits::kMostlyOnes,
                      .bits_per_head = true},
                     {.dtype = kComputeTypes.at(turn % 3),
                      .head_dim = 24,
                      .batch = padded(1, 128, size < 64 ? 160 : 256),
                      .causal = size == 8 || size == 64,
                      .from_start = true}});
  }
  check_cases(device(), cases, run_three_ways);
}

TEST_P(BlocksparseChain, PlansAreDestroyedWithWorkInFlight) {
  const Pattern pattern{.per_head = true, .bits = Bits::kMostlyOnes};
  const FusedCase fused_case{pattern, {.head_dim = 16, .batch = padded(1, 200, 300)}};
  const Case c{.pattern = pattern, .rows = 9, .columns = 11, .head_dim = 16};
  const auto fused_reference = reference_for(fused_case);
  const auto reference = cached<Reference>(c.describe(), [&] { return make_reference(c); });
  FusedCall fused(device(), fused_case, fused_reference->blocks, fused_reference->inputs);
  Call call(device(), c, *reference);
  const Blocks other = make_blocks({.seed = 2}, 1, 19, 23, 0);
  const int repeats = device().is_gpu() ? 40 : 1;
  // Each new plan is likely to be given the memory of the tables that have just gone.
  for (int repeat = 0; repeat < repeats; ++repeat) require(fused.run());
  fused.sparse_plan.reset();
  const OwnedPlan second = create_plan(context(), other);
  for (int repeat = 0; repeat < repeats; ++repeat) require(call.run());
  call.plan.reset();
  const OwnedPlan third = create_plan(context(), other);
  require(fastattn_stream_synchronize(stream()));
  EXPECT_EQ(fused.errors(fused_reference->expected), "") << fused_case.describe();
  EXPECT_EQ(call.errors(*reference), "") << c.describe() << call.kernels();
}

constexpr Pattern kMasked{.per_head = true, .bits = Bits::kRandom, .bits_per_head = true};

TEST_P(BlocksparseContract, RefusesMistakesInProducts) {
  const Case c{.pattern = kMasked, .heads = 4};
  const Call call(device(), c, make_reference(c));
  expect_refusals(fastattn_blocksparse_nt, call.plan, stream(), call.nt,
                  {
                      {"blocksparse_nt: b is required", [](Nt& a) { a.b = {}; }},
                      {"a has rank 3", [](Nt& a) { a.a.rank = 3; }},
                      {"a has shape", [](Nt& a) { a.a.shape[1] -= 1; }},
                      {"b has shape", [](Nt& a) { a.b.shape[1] -= 16; }},
                      {"b has type", [](Nt& a) { a.b.dtype = kBfloat; }},
                      {"w has type", [](Nt& a) { a.w.dtype = FASTATTN_DTYPE_INT16; }},
                      {"w has shape", [](Nt& a) { a.w.shape[2] -= 1; }},
                      {"w has shape", [](Nt& a) { a.w.shape[3] = a.w.shape[4] = 8; }},
                      {"2 heads, but the plan's layout has 4",
                       [](Nt& a) { a.a.shape[2] = a.b.shape[2] = a.w.shape[1] = 2; }},
                      {"w overlaps a", [](Nt& a) { a.w.data = a.a.data; }},
                      {"overlaps itself", [](Nt& a) { a.w.strides[2] = 0; }},
                  });
  expect_refusals(fastattn_blocksparse_nn, call.plan, stream(), call.nn,
                  {
                      {"c has shape", [](Nn& a) { a.c.shape[3] = 8; }},
                      {"c has type", [](Nn& a) { a.c.dtype = kBfloat; }},
                      {"c overlaps w", [](Nn& a) { a.c.data = a.w.data; }},
                  });
  expect_refusals(fastattn_blocksparse_tn, call.plan, stream(), call.tn,
                  {
                      {"c has shape", [](Tn& a) { a.c.shape[1] = a.b.shape[1]; }},
                      {"c overlaps b", [](Tn& a) { a.c.data = a.b.data; }},
                  });
  EXPECT_EQ(call.stray_writes(), "");
}

TEST_P(BlocksparseContract, RefusesMistakesInSoftmaxAndMasks) {
  const Case c{.pattern = kMasked, .heads = 4};
  const Call call(device(), c, make_reference(c));
  expect_refusals(fastattn_blocksparse_softmax_forward, call.plan, stream(), call.softmax_forward,
                  {
                      {"y has shape", [](Softmax& a) { a.y.shape[2] -= 1; }},
                      {"mask has type", [](Softmax& a) { a.mask.dtype = FASTATTN_DTYPE_UINT8; }},
                      {"mask has type", [](Softmax& a) { a.mask.dtype = kHalf; }},
                      {"mask has rank 2", [](Softmax& a) { a.mask.rank = 2; }},
                      {"mask has shape", [](Softmax& a) { a.mask.shape[0] = 2; }},
                      {"mask has shape", [](Softmax& a) { a.mask.shape[1] = 8; }},
                      {"mask has shape", [](Softmax& a) { a.mask.shape[2] -= 1; }},
                      {"scale", [](Softmax& a) { a.has_scale = 1, a.scale = kInfinity; }},
                      {"reserved is 1", [](Softmax& a) { a.reserved = 1; }},
                      {"y overlaps x", [](Softmax& a) { a.y = a.x, shift(a.y, 32); }},
                      {"y overlaps mask", [](Softmax& a) { a.mask.data = a.y.data; }},
                  });
  expect_refusals(fastattn_blocksparse_softmax_backward, call.plan, stream(), call.softmax_backward,
                  {
                      {"dy has type", [](Gradient& a) { a.dy.dtype = kBfloat; }},
                      {"dx has shape", [](Gradient& a) { a.dx.shape[4] = 8; }},
                      {"dx overlaps y", [](Gradient& a) { a.dx = a.y; }},
                  });
  expect_refusals(fastattn_blocksparse_prefix_mask, call.plan, stream(), call.prefix_mask,
                  {
                      {"prefix is -1", [](Prefix& a) { a.prefix = -1; }},
                      {"prefix is 65", [](Prefix& a) { a.prefix = 65; }},
                      {"prefix is 4294967296", [](Prefix& a) { a.prefix = int64_t{1} << 32; }},
                      {"out has 1 heads", [](Prefix& a) { a.out.shape[0] = a.mask.shape[0] = 1; }},
                      {"out has shape", [](Prefix& a) { a.out.shape[2] -= 1; }},
                      {"out has type", [](Prefix& a) { a.out.dtype = FASTATTN_DTYPE_UINT8; }},
                      {"out overlaps mask", [](Prefix& a) { a.out = a.mask, shift(a.out, 2); }},
                  });
  EXPECT_EQ(call.stray_writes(), "");
}

TEST_P(BlocksparseContract, RefusesMistakesInFusedAttention) {
  const FusedCase c{kMasked, {.head_dim = 8, .heads = 4, .group = 2, .batch = padded(1, 33, 64)}};
  const auto reference = reference_for(c);
  FusedCall call(device(), c, reference->blocks, reference->inputs);
  const std::initializer_list<Mistake<Forward>> mistakes{
      {"q has 32 tokens", [](Forward& a) { a.q.shape[1] = a.out.shape[1] = a.lse.shape[2] = 32; }},
      {"k has 48 tokens", [](Forward& a) { a.k.shape[1] = a.v.shape[1] = 48; }},
      {"the plan's kv_heads is 2", [](Forward& a) { a.k.shape[2] = a.v.shape[2] = 1; }},
      {"q has 2 heads", [](Forward& a) { a.q.shape[2] = a.out.shape[2] = a.lse.shape[1] = 2; }},
      {"q has rank 3", [](Forward& a) { a.q.rank = 3; }},
      {"k has head size 4", [](Forward& a) { a.k.shape[3] = 4; }},
      {"v has type", [](Forward& a) { a.v.dtype = kBfloat; }},
      {"mask has type", [](Forward& a) { a.mask.dtype = FASTATTN_DTYPE_UINT8; }},
      {"mask has shape", [](Forward& a) { a.mask.shape[0] = 2; }},
      {"mask has shape", [](Forward& a) { a.mask.shape[2] -= 1; }},
      {"causal is 2", [](Forward& a) { a.causal = 2; }},
      {"diagonal is 2", [](Forward& a) { a.diagonal = 2; }},
      {"dropout_p", [](Forward& a) { a.dropout_p = 1.5; }},
      {"out overlaps q", [](Forward& a) { a.out = a.q; }},
      {"out overlaps mask", [](Forward& a) { a.mask.data = a.out.data; }},
  };
  expect_refusals(fastattn_blocksparse_attention_forward, call.sparse_plan, stream(),
                  call.sparse_forward, mistakes);
  expect_refusals(fastattn_blocksparse_attention_backward, call.sparse_plan, stream(),
                  call.sparse_backward,
                  {
                      {"forward", [](Backward& a) { a.forward = nullptr; }},
                      {"dk has shape", [](Backward& a) { a.dk.shape[1] = 63; }},
                      {"dq overlaps dout", [](Backward& a) { a.dq = a.dout; }},
                      {"overlaps", [](Backward& a) { a.dv.data = a.forward->mask.data; }},
                  });
  call.sparse_forward.mask.shape[2] -= 1;
  EXPECT_TRUE(refused(call.run_backward(), "mask has shape"));
  EXPECT_EQ(call.stray_writes(), "");
}

TEST_P(BlocksparseContract, RefusesAMaskForTheLargestBlocks) {
  const Tensor mask(device(), FASTATTN_DTYPE_INT64, {1, 128, 1});
  const Case c{.pattern = {.size = 128}, .rows = 1, .columns = 1, .head_dim = 8, .heads = 1};
  Call call(device(), c, make_reference(c));
  call.softmax_forward.mask = call.prefix_mask.out = mask.view();
  const Forward fused{.struct_size = sizeof fused,
                      .q = call.nt.a,
                      .k = call.nt.b,
                      .v = call.nt.b,
                      .out = call.nn.c,
                      .mask = mask.view()};
  fastattn_plan plan = call.plan.get();
  const char* words = "block_size of at most 64";
  EXPECT_TRUE(
      refused(fastattn_blocksparse_softmax_forward(plan, stream(), &call.softmax_forward), words));
  EXPECT_TRUE(refused(fastattn_blocksparse_prefix_mask(plan, stream(), &call.prefix_mask), words));
  EXPECT_TRUE(refused(fastattn_blocksparse_attention_forward(plan, stream(), &fused), words));
  EXPECT_EQ(call.stray_writes() + stray_writes({{"mask", &mask}}), "");
}

TEST_P(BlocksparseContract, RefusesAnotherFamilysPlan) {
  const FusedCase c{{}, {.head_dim = 8, .batch = padded(1, 16, 16)}};
  const auto reference = reference_for(c);
  const FusedCall call(device(), c, reference->blocks, reference->inputs);
  fastattn_plan dense = call.plan.get();
  int64_t count = -1;
  EXPECT_TRUE(bad_handle(fastattn_blocksparse_plan_blocks(dense, &count), "sparse plan"));
  EXPECT_EQ(count, -1);
  EXPECT_TRUE(
      bad_handle(fastattn_blocksparse_attention_forward(dense, stream(), &call.sparse_forward),
                 "sparse plan"));
  EXPECT_TRUE(
      bad_handle(fastattn_attention_forward(call.sparse_plan.get(), stream(), &call.forward),
                 "attention plan"));
  EXPECT_EQ(call.stray_writes(), "");
}

TEST_P(BlocksparseContract, RefusesBadPlansAndQueries) {
  using Desc = fastattn_blocksparse_desc;
  const Blocks blocks = make_blocks({.per_head = true}, 4, 3, 5, 0);
  const Tensor layout = make_layout(blocks);
  const std::initializer_list<Mistake<Desc>> mistakes{
      {"block_size is 0", [](Desc& d) { d.block_size = 0; }},
      {"block_size is 4", [](Desc& d) { d.block_size = 4; }},
      {"block_size is 24", [](Desc& d) { d.block_size = 24; }},
      {"block_size is 256", [](Desc& d) { d.block_size = 256; }},
      {"kv_heads is 3", [](Desc& d) { d.kv_heads = 3; }},
      {"kv_heads is -2", [](Desc& d) { d.kv_heads = -2; }},
      {"layout", [](Desc& d) { d.layout = {}; }},
      {"layout has rank 2", [](Desc& d) { d.layout.rank = 2; }},
      {"layout has type", [](Desc& d) { d.layout.dtype = FASTATTN_DTYPE_INT8; }},
      {"layout has 0 heads", [](Desc& d) { d.layout.shape[0] = 0; }},
      {"host memory", [](Desc& d) { d.layout.device_kind = FASTATTN_DEVICE_CUDA; }},
  };
  for (const auto& [words, make, status] : mistakes) {
    Desc desc{sizeof desc, layout.view(), blocks.size};
    make(desc);
    fastattn_plan plan = nullptr;
    EXPECT_TRUE(fails(fastattn_blocksparse_plan_create(context(), &desc, &plan), status, words));
    EXPECT_EQ(plan, nullptr);
  }

  const OwnedPlan plan = create_plan(context(), blocks);
  const Tensor few(Device::cpu(), FASTATTN_DTYPE_INT32, {4, blocks.count - 1, 2});
  EXPECT_TRUE(refused(fastattn_blocksparse_plan_coordinates(plan.get(), &few.view()), "has shape"));
  EXPECT_TRUE(few.intact());
  EXPECT_TRUE(refused(fastattn_blocksparse_plan_coordinates(plan.get(), nullptr), "coordinates"));
  EXPECT_TRUE(refused(fastattn_blocksparse_plan_blocks(plan.get(), nullptr), "blocks"));
}

}  // namespace
}  // namespace fastattn::test::blocksparse

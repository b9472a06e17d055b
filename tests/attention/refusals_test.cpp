// Calls that break a rule of the header get the right status and message, and write nothing.
#include "attention/check.h"
#include "support/arguments.h"

namespace fastattn::test::attention {
namespace {

using AttentionRefusals = BackendTest;
FASTATTN_TEST_ON(AttentionRefusals, kEachDevice);

using Forward = fastattn_attention_forward_args;
using Backward = fastattn_attention_backward_args;

const Case kPadded{.head_dim = 16,
                   .heads = 6,
                   .group = 2,
                   .batch = padded(5, 7, {5, 2}, {7, 3}),
                   .key_mask = KeyMask::kHoles,
                   .bias = {BiasValues::kNormal},
                   .mask = {MaskValues::kHoles},
                   .alibi = Alibi::kPerSequence,
                   .sinks = Sinks::kNormal,
                   .dlse = true,
                   .dbias = Dbias::kPlanType,
                   .dsinks = true};
const Case kRagged{.head_dim = 16, .batch = ragged({5, 2}, {7, 3}), .key_mask = KeyMask::kHoles};

// Backward checks the forward arguments too.
void expect_refused(Device& device, const Case& c,
                    std::initializer_list<Mistake<Forward>> mistakes) {
  Call call(device, c);
  const Forward valid = call.forward;
  for (const auto& [words, make, status] : mistakes) {
    call.forward = valid;
    make(call.forward);
    EXPECT_TRUE(fails(call.run_forward(), status, words));
    EXPECT_TRUE(std::string_view(fastattn_last_error()).starts_with("attention_forward: "));
    EXPECT_TRUE(fails(call.run_backward(), status, words));
  }
  EXPECT_EQ(call.stray_writes(), "");
}

TEST_P(AttentionRefusals, Tensors) {
  expect_refused(device(), kPadded,
                 {
                     {"q is required", [](Forward& a) { a.q = {}; }},
                     {"v is required", [](Forward& a) { a.v = {}; }},
                     {"out is required", [](Forward& a) { a.out = {}; }},
                     {"k.data is NULL", [](Forward& a) { a.k.data = nullptr; }},
                     {"v.data", [](Forward& a) { shift(a.v, 1); }},
                     {"q.reserved is 1", [](Forward& a) { a.q.reserved = 1; }},
                     {"bias has data", [](Forward& a) { a.bias.dtype = FASTATTN_DTYPE_ABSENT; }},
                     {"k has the negative stride -16", [](Forward& a) { a.k.strides[2] = -16; }},
                     {"q has a negative extent", [](Forward& a) { a.q.shape[1] = -5; }},
                     {"v is too large", [](Forward& a) { a.v.strides[1] = int64_t{1} << 62; }},
                     {"k is on ",
                      [](Forward& a) {
                        a.k.device_kind =
                            FASTATTN_DEVICE_CPU + FASTATTN_DEVICE_CUDA - a.k.device_kind;
                      }},
                     {"out is on ", [](Forward& a) { a.out.device_ordinal = 1; }},
                     {"lengths_q is on ",
                      [](Forward& a) { a.lengths_q.device_kind = FASTATTN_DEVICE_DEFAULT; }},
                 });
}

TEST_P(AttentionRefusals, Types) {
  expect_refused(
      device(), kPadded,
      {
          {"q has type bfloat16", [](Forward& a) { a.q.dtype = kBfloat; }},
          {"k has type float32", [](Forward& a) { a.k.dtype = kFloat; }},
          {"v has type bfloat16", [](Forward& a) { a.v.dtype = kBfloat; }},
          {"out has type bfloat16", [](Forward& a) { a.out.dtype = kBfloat; }},
          {"lse has type float16", [](Forward& a) { a.lse.dtype = kHalf; }},
          {"lengths_k has type int64",
           [](Forward& a) { a.lengths_k.dtype = FASTATTN_DTYPE_INT64; }},
          {"key_mask has type int32", [](Forward& a) { a.key_mask.dtype = FASTATTN_DTYPE_INT32; }},
          {"bias has type bfloat16", [](Forward& a) { a.bias.dtype = kBfloat; }},
          {"q has the unknown dtype 99", [](Forward& a) { a.q.dtype = 99; }},
      });
}

TEST_P(AttentionRefusals, PaddedShapes) {
  expect_refused(
      device(), kPadded,
      {
          {"q has rank 2", [](Forward& a) { a.q.rank = 2; }},
          {"q has rank 7", [](Forward& a) { a.q.rank = 7; }},
          {"k has rank -1", [](Forward& a) { a.k.rank = -1; }},
          {"k has rank 3", [](Forward& a) { a.k.rank = 3; }},
          {"q has head size 8", [](Forward& a) { a.q.shape[3] = 8; }},
          {"k has 1 sequences", [](Forward& a) { a.k.shape[0] = a.v.shape[0] = 1; }},
          {"k has 4 heads, which does not divide q's 6",
           [](Forward& a) { a.k.shape[2] = a.v.shape[2] = 4; }},
          {"k has 0 heads", [](Forward& a) { a.k.shape[2] = a.v.shape[2] = 0; }},
          {"v has shape", [](Forward& a) { a.v.shape[1] = 6; }},
          {"out has shape", [](Forward& a) { a.out.shape[1] = 4; }},
          {"lse has shape", [](Forward& a) { a.lse.shape[2] = 4; }},
          {"lse has rank 2", [](Forward& a) { a.lse.rank = 2; }},
          {"lengths_q has shape [1]", [](Forward& a) { a.lengths_q.shape[0] = 1; }},
          {"offsets_k is given", [](Forward& a) { a.offsets_k = a.lengths_k; }},
          {"key_mask has shape", [](Forward& a) { a.key_mask.shape[1] = 6; }},
          {"bias has rank 3", [](Forward& a) { a.bias.rank = 3; }},
          {"bias has shape", [](Forward& a) { a.bias.shape[1] = 3; }},
          {"bias has shape", [](Forward& a) { a.bias.shape[3] = 6; }},
          {"max_seqlen_q is 4",
           [](Forward& a) {
             a.lengths_q = {};
             a.max_seqlen_q = 4;
           }},
          {"k has 536870913 tokens",
           [](Forward& a) { a.k.shape[1] = a.v.shape[1] = (1 << 29) + 1; },
           FASTATTN_ERROR_UNSUPPORTED},
          {"2^30", [](Forward& a) { a.q.shape[1] = 1 << 28; }, FASTATTN_ERROR_UNSUPPORTED},
      });
}

TEST_P(AttentionRefusals, MaskAlibiAndSinks) {
  expect_refused(
      device(), kPadded,
      {
          {"mask has type float16", [](Forward& a) { a.mask.dtype = kHalf; }},
          {"mask has rank 2", [](Forward& a) { a.mask.rank = 2; }},
          {"mask has shape [2, 3, 5, 7]", [](Forward& a) { a.mask.shape[1] = 3; }},
          {"mask has shape [2, 6, 4, 7]", [](Forward& a) { a.mask.shape[2] = 4; }},
          {"alibi has type float16", [](Forward& a) { a.alibi.dtype = kHalf; }},
          {"alibi has rank 0, but must be [H] or [B, H]", [](Forward& a) { a.alibi.rank = 0; }},
          {"alibi has shape [2]", [](Forward& a) { a.alibi.rank = 1; }},
          {"alibi has shape [3, 6]", [](Forward& a) { a.alibi.shape[0] = 3; }},
          {"alibi has shape [2, 1]", [](Forward& a) { a.alibi.shape[1] = 1; }},
          {"sinks has type bfloat16", [](Forward& a) { a.sinks.dtype = kBfloat; }},
          {"sinks has rank 2", [](Forward& a) { a.sinks = a.alibi; }},
          {"sinks has shape [3]", [](Forward& a) { a.sinks.shape[0] = 3; }},
      });
}

TEST_P(AttentionRefusals, RaggedShapes) {
  expect_refused(device(), kRagged,
                 {
                     {"offsets_q is required", [](Forward& a) { a.offsets_q = {}; }},
                     {"offsets_k is required", [](Forward& a) { a.offsets_k = {}; }},
                     {"offsets_q is empty", [](Forward& a) { a.offsets_q.shape[0] = 0; }},
                     {"offsets_q has rank 0", [](Forward& a) { a.offsets_q.rank = 0; }},
                     {"offsets_k has shape [2]", [](Forward& a) { a.offsets_k.shape[0] = 2; }},
                     {"offsets_q has type float32", [](Forward& a) { a.offsets_q.dtype = kFloat; }},
                     {"lengths_k is given", [](Forward& a) { a.lengths_k = a.offsets_k; }},
                     {"lse has shape", [](Forward& a) { a.lse.shape[0] = 1; }},
                     {"key_mask has shape [7]", [](Forward& a) { a.key_mask.shape[0] = 7; }},
                 });
}

TEST_P(AttentionRefusals, Numbers) {
  expect_refused(device(), kRagged,
                 {
                     {"max_seqlen_k is negative", [](Forward& a) { a.max_seqlen_k = -1; }},
                     {"has_scale is 2", [](Forward& a) { a.has_scale = 2; }},
                     {"scale is 0.5", [](Forward& a) { a.scale = 0.5; }},
                     {"scale is inf",
                      [](Forward& a) {
                        a.has_scale = 1;
                        a.scale = kInfinity;
                      }},
                     {"scale is nan",
                      [](Forward& a) {
                        a.has_scale = 1;
                        a.scale = kNan;
                      }},
                     {"has_window is -1", [](Forward& a) { a.has_window = -1; }},
                     {"window_left is 3", [](Forward& a) { a.window_left = 3; }},
                     {"window_right is -2",
                      [](Forward& a) {
                        a.has_window = 1;
                        a.window_right = -2;
                      }},
                     {"softcap is -1", [](Forward& a) { a.softcap = -1; }},
                     {"softcap is nan", [](Forward& a) { a.softcap = kNan; }},
                     {"dropout_p is -0.1", [](Forward& a) { a.dropout_p = -0.1; }},
                     {"dropout_p is 1.5", [](Forward& a) { a.dropout_p = 1.5; }},
                     {"dropout_p is nan", [](Forward& a) { a.dropout_p = kNan; }},
                     {"rng",
                      [](Forward& a) {
                        a.rng.seed_pointer =
                            reinterpret_cast<const uint64_t*>(static_cast<char*>(a.q.data) + 4);
                      }},
                 });
}

TEST_P(AttentionRefusals, ForwardOverlap) {
  Call call(device(), kPadded);
  const Forward valid = call.forward;
  const std::initializer_list<Mistake<Forward>> mistakes{
      {"out overlaps q", [](Forward& a) { a.out = a.q; }},
      {"out overlaps v",
       [](Forward& a) {
         a.v.data = a.out.data;
         shift(a.v, 32);
       }},
      {"lse overlaps out", [](Forward& a) { a.lse.data = a.out.data; }},
      {"lse overlaps lengths_k", [](Forward& a) { a.lengths_k.data = a.lse.data; }},
      {"out is an output, but overlaps itself", [](Forward& a) { a.out.strides[0] = 0; }},
      {"out is an output, but overlaps itself", [](Forward& a) { a.out.strides[2] = 15; }},
      {"lse is an output, but overlaps itself", [](Forward& a) { a.lse.strides[1] = 1; }}};
  for (const auto& [words, make, status] : mistakes) {
    call.forward = valid;
    make(call.forward);
    EXPECT_TRUE(fails(call.run_forward(), status, words));
  }
  EXPECT_EQ(call.stray_writes(), "");
}

TEST_P(AttentionRefusals, BackwardArguments) {
  Call call(device(), kPadded);
  const Backward valid = call.backward;
  const std::initializer_list<Mistake<Backward>> mistakes{
      {"forward is NULL", [](Backward& a) { a.forward = nullptr; }},
      {"dout is required", [](Backward& a) { a.dout = {}; }},
      {"dk is required", [](Backward& a) { a.dk = {}; }},
      {"dout has shape", [](Backward& a) { a.dout.shape[1] = 4; }},
      {"dq has type bfloat16", [](Backward& a) { a.dq.dtype = kBfloat; }},
      {"dk has shape", [](Backward& a) { a.dk = a.dq; }},
      {"dv has shape", [](Backward& a) { a.dv.rank = 3; }},
      {"dv is on ", [](Backward& a) { a.dv.device_ordinal = 3; }},
      {"dlse has type float16", [](Backward& a) { a.dlse.dtype = kHalf; }},
      {"dlse has shape", [](Backward& a) { a.dlse.shape[2] = 4; }},
      {"dbias has type bfloat16", [](Backward& a) { a.dbias.dtype = kBfloat; }},
      {"must have bias's shape", [](Backward& a) { a.dbias.shape[0] = 1; }},
      {"dsinks has type float16", [](Backward& a) { a.dsinks.dtype = kHalf; }},
      {"dsinks has shape [3]", [](Backward& a) { a.dsinks.shape[0] = 3; }},
      {"deterministic is 2", [](Backward& a) { a.deterministic = 2; }},
      {"reserved is 1", [](Backward& a) { a.reserved = 1; }},
      {"dbias overlaps bias", [](Backward& a) { a.dbias = a.forward->bias; }},
      {"dsinks overlaps sinks", [](Backward& a) { a.dsinks = a.forward->sinks; }},
      {"dbias is an output, but overlaps itself", [](Backward& a) { a.dbias.strides[0] = 0; }},
      {"dq overlaps dout", [](Backward& a) { a.dq = a.dout; }},
      {"dq overlaps out", [](Backward& a) { a.dq = a.forward->out; }},
      {"dk overlaps k", [](Backward& a) { a.dk = a.forward->k; }},
      {"dv overlaps dk", [](Backward& a) { a.dv = a.dk; }},
      {"dk is an output, but overlaps itself", [](Backward& a) { a.dk.strides[1] = 0; }}};
  for (const auto& [words, make, status] : mistakes) {
    call.backward = valid;
    make(call.backward);
    EXPECT_TRUE(fails(call.run_backward(), status, words));
  }
  call.backward = valid;
  call.forward.sinks = {};
  EXPECT_TRUE(refused(call.run_backward(), "dsinks is given, but forward has no sinks"));
  call.forward.bias = {};
  EXPECT_TRUE(refused(call.run_backward(), "dbias is given, but forward has no bias"));
  call.forward.lse = {};
  EXPECT_TRUE(refused(call.run_backward(), "lse is required"));
  EXPECT_EQ(call.stray_writes(), "");
}

TEST_P(AttentionRefusals, DropoutMaskArguments) {
  using Args = fastattn_attention_dropout_mask_args;
  const OwnedPlan plan = create_plan(context(), {});
  const Tensor mask(device(), FASTATTN_DTYPE_BOOL, {2, 2, 3, 3});
  const std::initializer_list<Mistake<Args>> mistakes{
      {"mask is required", [](Args& a) { a.mask = {}; }},
      {"mask has rank 3", [](Args& a) { a.mask.rank = 3; }},
      {"mask has type float16", [](Args& a) { a.mask.dtype = kHalf; }},
      {"mask is an output, but overlaps itself", [](Args& a) { a.mask.strides[1] = 0; }},
      {"dropout_p is 2", [](Args& a) { a.dropout_p = 2; }}};
  for (const auto& [words, make, status] : mistakes) {
    Args args{sizeof args, mask.view(), 0.5};
    make(args);
    EXPECT_TRUE(fails(fastattn_attention_dropout_mask(plan.get(), stream(), &args), status, words));
  }
  EXPECT_TRUE(mask.intact());
}

TEST_P(AttentionRefusals, ValueHeadSize) {
  const Case c{.head_dim = 16, .value_dim = 24, .batch = padded(2, 5, 7)};
  expect_refused(
      device(), c,
      {
          {"v has head size 16, but the plan's head_dim_v is 24", [](Forward& a) { a.v = a.k; }},
          {"k has head size 24, but the plan's head_dim is 16", [](Forward& a) { a.k = a.v; }},
          {"out has head size 16", [](Forward& a) { a.out.shape[3] = 16; }},
          {"v has extent 6 on axis 1, but k has 7", [](Forward& a) { a.v.shape[1] = 6; }},
          {"out has extent 1 on axis 2, but q has 2", [](Forward& a) { a.out.shape[2] = 1; }},
          {"v has type bfloat16", [](Forward& a) { a.v.dtype = kBfloat; }},
          {"k has type float8_e4m3", [](Forward& a) { a.k.dtype = a.v.dtype = kFloat8; }},
      });
  const Call call(device(), c);
  expect_refusals(fastattn_attention_backward, call.plan, stream(), call.backward,
                  {{"dout has shape", [](Backward& a) { a.dout.shape[3] = 16; }},
                   {"dv has shape", [](Backward& a) { a.dv.shape[3] = 16; }}});
}

TEST_P(AttentionRefusals, PlanDescriptors) {
  using Desc = fastattn_attention_desc;
  const std::initializer_list<Mistake<Desc>> mistakes{
      {"dtype is absent", [](Desc& d) { d.dtype = FASTATTN_DTYPE_ABSENT; }},
      {"dtype is float64", [](Desc& d) { d.dtype = kDouble; }},
      {"head_dim is 0", [](Desc& d) { d.head_dim = 0; }},
      {"head_dim is 577, outside 1 to 576", [](Desc& d) { d.head_dim = 577; }},
      {"head_dim_v is 513, outside 0 to 512", [](Desc& d) { d.head_dim_v = 513; }},
      {"head_dim_v is -1", [](Desc& d) { d.head_dim_v = -1; }},
      {"head_dim_v is 0, which means head_dim's 513", [](Desc& d) { d.head_dim = 513; }},
      {"reserved is 1", [](Desc& d) { d.reserved = 1; }},
      {"causal is 2", [](Desc& d) { d.causal = 2; }},
      {"diagonal is 2", [](Desc& d) { d.diagonal = 2; }}};
  const Desc valid{sizeof valid, kHalf, 64};
  fastattn_plan plan = nullptr;
  for (const auto& [words, make, status] : mistakes) {
    Desc desc = valid;
    make(desc);
    EXPECT_TRUE(fails(fastattn_attention_plan_create(context(), &desc, &plan), status, words));
  }
  EXPECT_TRUE(refused(fastattn_attention_plan_create(context(), nullptr, &plan), "desc is NULL"));
  EXPECT_TRUE(refused(fastattn_attention_plan_create(context(), &valid, nullptr), "plan is NULL"));
  EXPECT_TRUE(bad_handle(fastattn_attention_plan_create(nullptr, &valid, &plan), "context"));
  EXPECT_EQ(plan, nullptr);
}

TEST_P(AttentionRefusals, Handles) {
  const Call call(device(), kRagged);
  const Tensor mask(device(), FASTATTN_DTYPE_BOOL, {1, 1, 3, 3});
  const fastattn_attention_dropout_mask_args mask_args{sizeof mask_args, mask.view(), 0.5};
  const auto expect_bad = [&](fastattn_plan plan, fastattn_stream queue, const char* words) {
    EXPECT_TRUE(bad_handle(fastattn_attention_forward(plan, queue, &call.forward), words));
    EXPECT_TRUE(bad_handle(fastattn_attention_backward(plan, queue, &call.backward), words));
    EXPECT_TRUE(bad_handle(fastattn_attention_dropout_mask(plan, queue, &mask_args), words));
  };
  fastattn_plan plan = call.plan.get();
  fastattn_plan destroyed_plan = stale(create_plan(context(), kRagged));
  fastattn_stream destroyed_stream = stale(create_stream(context()));
  const OwnedContext other = create_context(FASTATTN_BACKEND_CPU);

  expect_bad(nullptr, stream(), "plan is NULL");
  expect_bad(plan, nullptr, "stream is NULL");
  expect_bad(destroyed_plan, stream(), "plan");
  expect_bad(plan, destroyed_stream, "stream");
  expect_bad(reinterpret_cast<fastattn_plan>(stream()), stream(), "plan is the handle of a stream");
  expect_bad(plan, reinterpret_cast<fastattn_stream>(context()),
             "stream is the handle of a context");
  expect_bad(plan, create_stream(other.get()).get(), "different contexts");
  expect_bad(create_plan(other.get(), kRagged).get(), stream(), "different contexts");
  EXPECT_TRUE(bad_handle(fastattn_plan_destroy(destroyed_plan), "plan"));
  EXPECT_EQ(call.stray_writes(), "");
  EXPECT_TRUE(mask.intact());
}

TEST_P(AttentionRefusals, NullPointersAndQueries) {
  Call call(device(), kRagged);
  fastattn_plan plan = call.plan.get();
  uint64_t bytes = 77;
  const char* name = nullptr;
  EXPECT_TRUE(refused(fastattn_attention_forward(plan, stream(), nullptr), "args is NULL"));
  EXPECT_TRUE(refused(fastattn_attention_backward(plan, stream(), nullptr), "args is NULL"));
  EXPECT_TRUE(refused(fastattn_attention_dropout_mask(plan, stream(), nullptr), "args is NULL"));
  EXPECT_TRUE(refused(fastattn_attention_forward_workspace_size(plan, &call.forward, nullptr),
                      "bytes is NULL"));
  EXPECT_TRUE(refused(fastattn_attention_backward_kernel_name(plan, &call.backward, nullptr),
                      "name is NULL"));
  EXPECT_TRUE(
      bad_handle(fastattn_attention_forward_kernel_name(nullptr, &call.forward, &name), "plan"));
  call.forward.q.rank = 2;
  EXPECT_TRUE(refused(fastattn_attention_backward_workspace_size(plan, &call.backward, &bytes),
                      "q has rank 2"));
  EXPECT_TRUE(
      refused(fastattn_attention_forward_kernel_name(plan, &call.forward, &name), "q has rank 2"));
  EXPECT_EQ(bytes, 77U);
  EXPECT_EQ(name, nullptr);
}

}  // namespace
}  // namespace fastattn::test::attention

// Mismatched arguments earn a clear error, and leave every tensor as it was.
#include "rwkv/call.h"

namespace fastattn::test::rwkv {
namespace {

using RwkvRefusals = BackendTest;
FASTATTN_TEST_ON(RwkvRefusals, kEachDevice);

TEST_P(RwkvRefusals, Wkv) {
  Call call(device(), kHalf);
  Random random(1);
  const fastattn_tensor w = call.output(kFloat, {8}).view(),
                        k = call.output(kHalf, {2, 3, 8}).view();
  fastattn_rwkv_wkv4_forward_args args{sizeof args, w, w,
                                       k,           k, call.output(kHalf, {2, 3, 8}).view()};
  const Sequences batch{2, 3, {}, {}, Carry::kInPlace};
  set_state(args, call.state(batch, 8, draw_state(random, batch, 8)));
  args.lengths = call.table({1, 2}).view();
  expect_refusals(kWkvForward.run, call.plan, stream(), args,
                  {{"w has shape", [](auto& a) { a.w.shape[0] = 7; }},
                   {"u has type", [](auto& a) { a.u.dtype = kHalf; }},
                   {"k has type", [](auto& a) { a.k.dtype = kBfloat; }},
                   {"v has shape", [](auto& a) { a.v.shape[1] = 2; }},
                   {"y overlaps", [](auto& a) { a.y = a.k; }},
                   {"given together", [](auto& a) { a.pp = {}; }},
                   {"bb_out has shape", [](auto& a) { a.bb_out.shape[0] = 1; }},
                   {"lengths has shape", [](auto& a) { a.lengths.shape[0] = 1; }},
                   {"with slots", [](auto& a) { a.slots = a.lengths; }}});
  fastattn_rwkv_wkv4_forward_args forward{sizeof forward, w, w, k, k};
  const fastattn_rwkv_wkv4_backward_args backward{.struct_size = sizeof backward,
                                                  .forward = &forward,
                                                  .dy = k,
                                                  .dw = call.output(kFloat, {8}).view(),
                                                  .du = call.output(kFloat, {8}).view(),
                                                  .dk = args.y,
                                                  .dv = call.output(kHalf, {2, 3, 8}).view()};
  expect_refusals(kWkvBackward.run, call.plan, stream(), backward,
                  {{"dy has shape", [](auto& a) { a.dy.shape[2] = 4; }},
                   {"dw has type", [](auto& a) { a.dw.dtype = kHalf; }},
                   {"overlaps", [](auto& a) { a.dv = a.dk; }},
                   {"forward is NULL", [](auto& a) { a.forward = nullptr; }}});
  forward = args;
  EXPECT_TRUE(refused(kWkvBackward.run(call.plan.get(), stream(), &backward),
                      "aa_out is the same memory as aa"));
  forward.slots = args.lengths;
  EXPECT_TRUE(refused(kWkvBackward.run(call.plan.get(), stream(), &backward), "slots"));
  EXPECT_EQ(call.errors(), "");
}

TEST_P(RwkvRefusals, Products) {
  Call call(device(), kHalf);
  Random random(1);
  fastattn_rwkv_matrix matrix = call.matrix(draw_weights(random, 8, 4, kByte, kFloat), false).view;
  const fastattn_tensor x = call.output(kHalf, {2, 8}).view(),
                        y = call.output(kHalf, {2, 4}).view();
  const fastattn_tensor dense = call.output(kHalf, {8, 4}).view();
  const fastattn_rwkv_mm8_seq_args mm8{sizeof mm8, x, &matrix, y};
  expect_refusals(kMm8Seq.run, call.plan, stream(), mm8,
                  {{"matrix->weight has shape", [](auto& a) { a.x.shape[1] = 7; }},
                   {"y has type", [](auto& a) { a.y.dtype = kBfloat; }},
                   {"accumulate", [](auto& a) { a.accumulate = 2; }},
                   {"matrix", [](auto& a) { a.matrix = nullptr; }}});
  EXPECT_TRUE(refused(kMm8One.run(call.plan.get(), stream(), &mm8), "x has rank"));
  expect_refusals(kQuantize.run, call.plan, stream(),
                  fastattn_rwkv_quantize_args{sizeof(fastattn_rwkv_quantize_args), dense, &matrix},
                  {{"weight is empty", [](auto& a) { a.weight.shape[0] = 0; }},
                   {"quantized->weight has shape", [](auto& a) { a.weight.shape[1] = 3; }}});
  expect_refusals(kGemm.run, call.plan, stream(),
                  fastattn_rwkv_gemm_args{sizeof(fastattn_rwkv_gemm_args), x, dense, y},
                  {{"b has shape", [](auto& a) { a.b.shape[0] = 7; }},
                   {"c has shape", [](auto& a) { a.c.shape[1] = 3; }}});
  matrix.ry.dtype = kHalf;
  EXPECT_TRUE(refused(kMm8Seq.run(call.plan.get(), stream(), &mm8), "matrix->ry has type"));
  EXPECT_EQ(call.errors(), "");
}

TEST_P(RwkvRefusals, Blocks) {
  Call call(device(), kHalf);
  Random random(1);
  const Sequences batch{2, 1, {}, {}, Carry::kInPlace};
  const auto draw = [&](Kind kind) {
    return draw_block(random, kind, 8, 16, {kHalf, kHalf, kHalf, kHalf}, kHalf);
  };
  const Block drawn = draw(Kind::kAtt);
  const DeviceBlock att(call, drawn, 0), ffn(call, draw(Kind::kFfn), 0),
      head(call, draw(Kind::kHead), 0);
  Streams streams{call.output(kHalf, {2, 1, 8}), call.output(kHalf, {2, 1, 8})};
  att.add_state(streams, batch, draw_state(random, batch, drawn, kHalf));
  for (const bool one : {false, true}) {
    expect_refusals((one ? kAttOne : kAttSeq).run, call.plan, stream(), att.att(streams, one),
                    {{"x has type", [](auto& a) { a.x.dtype = kBfloat; }},
                     {"v_mix has shape", [](auto& a) { a.v_mix.shape[0] = 7; }},
                     {"output->weight has shape", [](auto& a) { a.output = a.key; }},
                     {"sx has type", [](auto& a) { a.sx.dtype = kBfloat; }},
                     {"pp_out has shape", [](auto& a) { a.pp_out.shape[1] = 8; }},
                     {"overlaps", [](auto& a) { a.z = a.out; }}});
    expect_refusals((one ? kFfnOne : kFfnSeq).run, call.plan, stream(), ffn.ffn(streams, one),
                    {{"value->weight has shape", [](auto& a) { a.value = a.key; }},
                     {"out has shape", [](auto& a) { a.out.shape[0] = 1; }},
                     {"has_scale", [](auto& a) { a.has_scale = 2; }}});
  }
  const fastattn_rwkv_head_args narrow = head.head(streams);
  EXPECT_TRUE(refused(kHead.run(call.plan.get(), stream(), &narrow), "logits has shape"));
  EXPECT_EQ(call.errors(), "");
}

}  // namespace
}  // namespace fastattn::test::rwkv

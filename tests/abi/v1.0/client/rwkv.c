/* The recurrences, products and blocks, on at most three tokens of at most two channels. */
#include "client.h"

#define HEAD SHAPE(1, 1, 1, 2)
#define STATE SHAPE(1, 1, 2, 2)
#define ROW SHAPE(1, 2)
#define TWO_TOKENS SHAPE(1, 2, 2)
#define MATRIX SHAPE(2, 2)
#define PAIR SHAPE(2)

static void use_wkv4(fastattn_plan plan) {
  const shape tokens = SHAPE(1, 3, 1), state = SHAPE(1, 1);
  fastattn_rwkv_wkv4_forward_args forward = {.w = input(F32, SHAPE(1), VALUES(-LN2)),
                                             .u = input(F32, SHAPE(1), VALUES(0)),
                                             .k = input(F32, tokens, VALUES(0)),
                                             .v = input(F32, tokens, VALUES(1, 2, 3)),
                                             .y = output(F32, tokens),
                                             .aa_out = output(F32, state),
                                             .bb_out = output(F32, state),
                                             .pp_out = output(F32, state)};
  RUN(rwkv_wkv4_forward, plan, forward);
  EXPECT(forward.y, VALUES(1, 1.5, 2.2));
  EXPECT(forward.aa_out, VALUES(4.25));
  EXPECT(forward.bb_out, VALUES(1.75));
  EXPECT(forward.pp_out, VALUES(0));

  fastattn_rwkv_wkv4_backward_args backward = {.forward = RESIZED(forward),
                                               .dy = input(F32, tokens, VALUES(0, 0, 1)),
                                               .dw = output(F32, SHAPE(1)),
                                               .du = output(F32, SHAPE(1)),
                                               .dk = output(F32, tokens),
                                               .dv = output(F32, tokens)};
  RUN(rwkv_wkv4_backward, plan, backward);
  EXPECT(backward.dw, VALUES(-0.24));
  EXPECT(backward.du, VALUES(0.32));
  EXPECT(backward.dk, VALUES(-0.24, -0.08, 0.32));
  EXPECT(backward.dv, VALUES(0.2, 0.4, 0.4));
}

/* What WKV-6 and WKV-7 share. The decays are 3/4 and 1/2. */
#define FORWARD_FIELDS                                                                             \
  .r = input(F32, HEAD, VALUES(1, 1)), .k = input(F32, HEAD, VALUES(0, 1)),                        \
  .v = input(F32, HEAD, VALUES(1, 2)), .log_decay = input(F32, HEAD, VALUES(LN3 - 2 * LN2, -LN2)), \
  .y = output(F32, HEAD), .state = input(F32, STATE, VALUES(1, 2, 3, 4)),                          \
  .state_out = output(F32, STATE)
#define BACKWARD_FIELDS                                                                   \
  .dy = input(F32, HEAD, VALUES(1, 0)), .dr = output(F32, HEAD), .dk = output(F32, HEAD), \
  .dv = output(F32, HEAD), .dlog_decay = output(F32, HEAD), .dstate = output(F32, STATE)

static void use_wkv6(fastattn_plan plan) {
  fastattn_rwkv_wkv6_forward_args forward = {FORWARD_FIELDS, .u = input(F32, ROW, VALUES(0.5, 2))};
  RUN(rwkv_wkv6_forward, plan, forward);
  EXPECT(forward.y, VALUES(5, 11));
  EXPECT(forward.state_out, VALUES(0.75, 2, 2.25, 4));

  fastattn_rwkv_wkv6_backward_args backward = {BACKWARD_FIELDS, .forward = RESIZED(forward),
                                               .dstate_out = input(F32, STATE, VALUES(1, 0, 0, 1)),
                                               .du = output(F32, ROW)};
  RUN(rwkv_wkv6_backward, plan, backward);
  EXPECT(backward.dr, VALUES(1, 4));
  EXPECT(backward.dk, VALUES(1.5, 4));
  EXPECT(backward.dv, VALUES(2, 1));
  EXPECT(backward.dlog_decay, VALUES(0.75, 2));
  EXPECT(backward.du, VALUES(0, 1));
  EXPECT(backward.dstate, VALUES(1.75, 1, 0, 0.5));
}

static void use_wkv7(fastattn_plan plan) {
  fastattn_rwkv_wkv7_forward_args forward = {FORWARD_FIELDS, .a = input(F32, HEAD, VALUES(-1, 0)),
                                             .b = input(F32, HEAD, VALUES(0.5, 0))};
  RUN(rwkv_wkv7_forward, plan, forward);
  EXPECT(forward.y, VALUES(2.25, 4.75));
  EXPECT(forward.state_out, VALUES(0.25, 2, 0.75, 4));

  fastattn_rwkv_wkv7_backward_args backward = {BACKWARD_FIELDS, .forward = RESIZED(forward),
                                               .da = output(F32, HEAD), .db = output(F32, HEAD)};
  RUN(rwkv_wkv7_backward, plan, backward);
  EXPECT(backward.dr, VALUES(0.25, 2));
  EXPECT(backward.dk, VALUES(1, 1));
  EXPECT(backward.dv, VALUES(1, 0));
  EXPECT(backward.dlog_decay, VALUES(0.75, 1));
  EXPECT(backward.da, VALUES(0.5, 1));
  EXPECT(backward.db, VALUES(-1, -1));
  EXPECT(backward.dstate, VALUES(0.25, 0.5, 0, 0));
}

/* Quantising keeps three weights as they are, and takes 1/128 from the 9. */
static void use_products(fastattn_plan plan) {
  const fastattn_rwkv_matrix packed = {.weight = output(U8, MATRIX),
                                       .mx = output(F32, PAIR),
                                       .rx = output(F32, PAIR),
                                       .my = output(F32, PAIR),
                                       .ry = output(F32, PAIR)};
  fastattn_rwkv_quantize_args quantize = {.weight = input(F32, MATRIX, VALUES(1, 2, 4, 9)),
                                          .quantized = RESIZED(packed)};
  RUN(rwkv_quantize, plan, quantize);
  EXPECT(packed.weight, VALUES(0, 0, 0, 255));
  EXPECT(packed.mx, VALUES(1, 2));
  EXPECT(packed.rx, VALUES(0, 0.25));
  EXPECT(packed.my, VALUES(0, 3));
  EXPECT(packed.ry, VALUES(0, 0.0625));

  fastattn_rwkv_mm8_one_args one = {
      .x = input(F32, PAIR, VALUES(1, 2)), .matrix = RESIZED(packed), .y = output(F32, PAIR)};
  RUN(rwkv_mm8_one, plan, one);
  EXPECT(one.y, VALUES(9, 20 - 1.0 / 64));

  fastattn_rwkv_mm8_seq_args several = {.x = input(F32, MATRIX, VALUES(1, 2, 1, 0)),
                                        .matrix = RESIZED(packed),
                                        .y = input(F32, MATRIX, VALUES(1)),
                                        .accumulate = 1};
  RUN(rwkv_mm8_seq, plan, several);
  EXPECT(several.y, VALUES(10, 21 - 1.0 / 64, 2, 3));

  fastattn_rwkv_gemm_args gemm = {.a = several.x, .b = quantize.weight, .c = output(F32, MATRIX)};
  RUN(rwkv_gemm, plan, gemm);
  EXPECT(gemm.c, VALUES(9, 20, 1, 2));
}

static const fastattn_rwkv_matrix* matrix(values weights) {
  const fastattn_rwkv_matrix plain = {.weight = input(F32, MATRIX, weights)};
  return RESIZED(plain);
}

/* The tokens (1, 3) and (3, 1) have z = (1, 3) and (5, -1). Their gates see the z before them, and
 * are (3/4, 1/2) and (27/28, 1/2). */
#define NORM_FIELDS(tokens)                                                              \
  .x = input(F32, tokens, VALUES(1, 3, 3, 1)), .ln_weight = input(F32, PAIR, VALUES(2)), \
  .ln_bias = input(F32, PAIR, VALUES(3, 1))
#define BLOCK_FIELDS(tokens)                                                           \
  NORM_FIELDS(tokens), .out = output(F32, tokens), .z = output(F32, tokens),           \
      .k_mix = input(F32, PAIR, VALUES(1)), .r_mix = input(F32, PAIR, VALUES(0)),      \
      .receptance = matrix(VALUES(0, 0, LN3, 0)), .sx = input(F32, ROW, VALUES(3, 1)), \
      .sx_out = output(F32, ROW)

static fastattn_rwkv_att_seq_args att_args(shape tokens) {
  return (fastattn_rwkv_att_seq_args){BLOCK_FIELDS(tokens),
                                      .v_mix = input(F32, PAIR, VALUES(0.5)),
                                      .key = matrix(VALUES(0)),
                                      .value = matrix(VALUES(1, 0, 0, 1)),
                                      .output = matrix(VALUES(2, 0, 0, 2)),
                                      .w = input(F32, PAIR, VALUES(-LN2)),
                                      .u = input(F32, PAIR, VALUES(0)),
                                      .aa_out = output(F32, ROW),
                                      .bb_out = output(F32, ROW),
                                      .pp_out = output(F32, ROW)};
}

static fastattn_rwkv_ffn_seq_args ffn_args(shape tokens) {
  return (fastattn_rwkv_ffn_seq_args){BLOCK_FIELDS(tokens), .key = matrix(VALUES(1, 0, 0, 1)),
                                      .value = matrix(VALUES(2, 0, 0, 2)), .has_scale = 1,
                                      .scale = 0.5};
}

static void use_att(fastattn_plan plan) {
  fastattn_rwkv_att_one_args one = att_args(ROW);
  RUN(rwkv_att_one, plan, one);
  EXPECT(one.out, VALUES(4, 5));
  EXPECT(one.sx_out, VALUES(1, 3));
  EXPECT(one.aa_out, VALUES(2, 2));

  fastattn_rwkv_att_seq_args two = att_args(TWO_TOKENS);
  RUN(rwkv_att_seq, plan, two);
  EXPECT(two.out, VALUES(4, 5, 3 + 5.0 * 27 / 28, 2.5));
  EXPECT(two.z, VALUES(1, 3, 5, -1));
  EXPECT(two.aa_out, VALUES(4, 2));
  EXPECT(two.bb_out, VALUES(1.5));
  EXPECT(two.pp_out, VALUES(0));
}

static void use_ffn_and_head(fastattn_plan plan) {
  fastattn_rwkv_ffn_one_args one = ffn_args(ROW);
  RUN(rwkv_ffn_one, plan, one);
  EXPECT(one.out, VALUES(1.25, 6));

  fastattn_rwkv_ffn_seq_args two = ffn_args(TWO_TOKENS);
  RUN(rwkv_ffn_seq, plan, two);
  EXPECT(two.out, VALUES(1.25, 6, 1.5 + 25.0 * 27 / 28, 0.5));
  EXPECT(two.sx_out, VALUES(5, -1));

  fastattn_rwkv_head_args head = {NORM_FIELDS(ROW), .matrix = matrix(VALUES(1, 2, 4, 9)),
                                  .logits = output(F32, ROW)};
  RUN(rwkv_head, plan, head);
  EXPECT(head.logits, VALUES(13, 29));
}

void use_rwkv(void) {
  const fastattn_rwkv_desc desc = {.dtype = F32};
  fastattn_plan plan = NULL;
  CREATE_PLAN(rwkv, desc, plan);
  use_wkv4(plan);
  use_wkv6(plan);
  use_wkv7(plan);
  use_products(plan);
  use_att(plan);
  use_ffn_and_head(plan);
  OK(fastattn_plan_destroy(plan));
}

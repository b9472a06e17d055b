/* RWKV-7's blocks on one token of three channels: alone, before padding, and ragged with a slot.
 * No two parameters are alike. The known values are the header's formulas in float64. */
#include <math.h>

#include "additions.h"

#define VECTOR SHAPE(3)
#define ROW SHAPE(1, 3)
#define PADDED SHAPE(1, 2, 3)
#define SQUARE SHAPE(3, 3)
#define DOWN SHAPE(3, 2)
#define UP SHAPE(2, 3)
#define STATE SHAPE(1, 1, 3, 3)

#define Z VALUES(0.748113, -0.651536, 1.051935)
#define LATER_OUT 0.845197, 0.531790, -1.146307
#define LATER_STATE                                                                          \
  VALUES(2.776879, 1.036975, -0.845542, 2.036658, 1.573680, -0.819507, -2.959224, -1.529600, \
         0.870945)
#define FFN_OUT 0.984682, 2.018415, 5.820948

/* Element i is sin(phase + i * i). */
static fastattn_tensor wave(int phase, shape extents) {
  enum { MOST = 12 };
  double numbers[MOST];
  for (int i = 0; i < MOST; ++i) numbers[i] = sin(phase + i * i);
  return input(F32, extents, (values){1, MOST, numbers});
}

static const fastattn_rwkv_matrix* matrix(int phase, shape extents) {
  const fastattn_rwkv_matrix plain = {.weight = wave(phase, extents)};
  return RESIZED(plain);
}

#define NORM_FIELDS(tokens)                                                       \
  .x = wave(1, tokens), .out = output(F32, tokens), .ln_weight = wave(2, VECTOR), \
  .ln_bias = wave(3, VECTOR)

static fastattn_rwkv_att7_seq_args first_layer(shape tokens) {
  return (fastattn_rwkv_att7_seq_args){NORM_FIELDS(tokens),
                                       .x_r = wave(5, VECTOR),
                                       .x_w = wave(6, VECTOR),
                                       .x_k = wave(7, VECTOR),
                                       .x_v = wave(8, VECTOR),
                                       .x_a = wave(9, VECTOR),
                                       .x_g = wave(10, VECTOR),
                                       .receptance = matrix(11, SQUARE),
                                       .key = matrix(12, SQUARE),
                                       .value = matrix(13, SQUARE),
                                       .output = matrix(14, SQUARE),
                                       .w0 = wave(15, VECTOR),
                                       .w1 = wave(16, DOWN),
                                       .w2 = wave(17, UP),
                                       .a0 = wave(18, VECTOR),
                                       .a1 = wave(19, DOWN),
                                       .a2 = wave(20, UP),
                                       .g1 = wave(21, DOWN),
                                       .g2 = wave(22, UP),
                                       .k_k = wave(23, VECTOR),
                                       .k_a = wave(24, VECTOR),
                                       .r_k = wave(25, ROW),
                                       .ln_x_weight = wave(26, VECTOR),
                                       .ln_x_bias = wave(27, VECTOR),
                                       .sx = wave(4, ROW),
                                       .state = wave(28, STATE),
                                       .sx_out = output(F32, ROW),
                                       .state_out = output(F32, STATE)};
}

static fastattn_rwkv_att7_seq_args later_layer(shape tokens) {
  fastattn_rwkv_att7_seq_args args = first_layer(tokens);
  args.v_first = wave(29, tokens);
  args.v0 = wave(30, VECTOR);
  args.v1 = wave(31, DOWN);
  args.v2 = wave(32, UP);
  return args;
}

static void move_to_pool(fastattn_tensor* state, fastattn_tensor* state_out) {
  *state_out = *state;
  *state = (fastattn_tensor){0};
}

static void use_att7(fastattn_plan plan) {
  fastattn_rwkv_att7_one_args one = first_layer(ROW);
  one.v_first_out = output(F32, ROW);
  RUN(rwkv_att7_one, plan, one);
  EXPECT(one.out, VALUES(0.919581, 0.608762, -1.202234));
  EXPECT(one.v_first_out, VALUES(-1.339676, -1.019768, 1.566543));
  EXPECT(one.sx_out, Z);

  fastattn_rwkv_att7_seq_args padded = later_layer(PADDED);
  padded.lengths = INTEGERS(1);
  RUN(rwkv_att7_seq, plan, padded);
  EXPECT(padded.out, VALUES(LATER_OUT, 0, 0, 0));
  EXPECT(padded.state_out, LATER_STATE);

  fastattn_rwkv_att7_seq_args ragged = later_layer(ROW);
  move_to_pool(&ragged.sx, &ragged.sx_out);
  move_to_pool(&ragged.state, &ragged.state_out);
  ragged.offsets = INTEGERS(0, 1);
  ragged.slots = INTEGERS(0);
  RUN(rwkv_att7_seq, plan, ragged);
  EXPECT(ragged.out, VALUES(LATER_OUT));
  EXPECT(ragged.state_out, LATER_STATE);
}

static fastattn_rwkv_ffn7_seq_args ffn_args(shape tokens) {
  return (fastattn_rwkv_ffn7_seq_args){NORM_FIELDS(tokens),
                                       .x_k = wave(5, VECTOR),
                                       .key = matrix(6, SHAPE(3, 4)),
                                       .value = matrix(7, SHAPE(4, 3)),
                                       .sx = wave(4, ROW),
                                       .sx_out = output(F32, ROW)};
}

static void use_ffn7(fastattn_plan plan) {
  fastattn_rwkv_ffn7_one_args one = ffn_args(ROW);
  RUN(rwkv_ffn7_one, plan, one);
  EXPECT(one.out, VALUES(FFN_OUT));

  fastattn_rwkv_ffn7_seq_args padded = ffn_args(PADDED);
  padded.lengths = INTEGERS(1);
  RUN(rwkv_ffn7_seq, plan, padded);
  EXPECT(padded.out, VALUES(FFN_OUT, 0, 0, 0));
  EXPECT(padded.sx_out, Z);

  fastattn_rwkv_ffn7_seq_args ragged = ffn_args(ROW);
  move_to_pool(&ragged.sx, &ragged.sx_out);
  ragged.offsets = INTEGERS(0, 1);
  ragged.slots = INTEGERS(0);
  RUN(rwkv_ffn7_seq, plan, ragged);
  EXPECT(ragged.out, VALUES(FFN_OUT));
  EXPECT(ragged.sx_out, Z);
}

void use_rwkv7(void) {
  const fastattn_rwkv_desc desc = {.dtype = F32};
  fastattn_plan plan = NULL;
  CREATE_PLAN(rwkv, desc, plan);
  use_att7(plan);
  use_ffn7(plan);
  OK(fastattn_plan_destroy(plan));
}

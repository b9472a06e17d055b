/* Values have one channel. With a scale of ln 3, two keys whose products with a query differ by 1
 * have the probabilities (1/4, 3/4). */
#include "additions.h"

static fastattn_plan attention_plan(int head_dim) {
  const fastattn_attention_desc desc = {.dtype = F32, .head_dim = head_dim, .head_dim_v = 1};
  fastattn_plan plan = NULL;
  CREATE_PLAN(attention, desc, plan);
  return plan;
}

/* Each query sees its own block of two keys. */
void use_masked_blocks(void) {
  fastattn_plan plan = attention_plan(2);
  const shape q = SHAPE(1, 2, 1, 2), k = SHAPE(1, 4, 1, 2);
  const shape v = SHAPE(1, 4, 1, 1), out = SHAPE(1, 2, 1, 1);
  fastattn_attention_forward_args forward = {
      .q = input(F32, q, VALUES(1, 0, 0, 1)),
      .k = input(F32, k, VALUES(0, 0, 1, 0, 1, 1, 1, 1)),
      .v = input(F32, v, VALUES(4, 8, 1, 3)),
      .out = output(F32, out),
      .lse = output(F32, SHAPE(1, 1, 2)),
      .has_scale = 1,
      .scale = LN3,
      .block_mask = input(U8, SHAPE(1, 1, 2, 2), VALUES(1, 0, 0, 1)),
      .block_size_q = 1,
      .block_size_k = 2};
  RUN(attention_forward, plan, forward);
  EXPECT(forward.out, VALUES(7, 2));
  EXPECT(forward.lse, VALUES(2 * LN2, LN3 + LN2));

  fastattn_attention_backward_args backward = {.forward = RESIZED(forward),
                                               .dout = input(F32, out, VALUES(1)),
                                               .dq = output(F32, q),
                                               .dk = output(F32, k),
                                               .dv = output(F32, v)};
  RUN(attention_backward, plan, backward);
  EXPECT(backward.dq, VALUES(0.75 * LN3, 0, 0, 0));
  EXPECT(backward.dk, VALUES(-0.75 * LN3, 0, 0.75 * LN3, 0, 0, -0.5 * LN3, 0, 0.5 * LN3));
  EXPECT(backward.dv, VALUES(0.25, 0.75, 0.5, 0.5));
  OK(fastattn_plan_destroy(plan));
}

/* Position 1 turns the first pair by a quarter, and the second by a half. */
#define TABLES                                         \
  .cos = input(F32, SHAPE(2, 2), VALUES(1, 1, 0, -1)), \
  .sin = input(F32, SHAPE(2, 2), VALUES(0, 0, 1, 0))

static void use_rotary(fastattn_plan plan) {
  fastattn_attention_rotary_args args = {
      TABLES, .x = input(F32, SHAPE(1, 1, 4), VALUES(1, 2, 3, 4)),
      .out = output(F32, SHAPE(1, 1, 4)), .positions = INTEGERS(1)};
  RUN(attention_rotary, plan, args);
  EXPECT(args.out, VALUES(-3, -2, 1, -4));

  args.interleaved = args.inverse = 1;
  RUN(attention_rotary, plan, args);
  EXPECT(args.out, VALUES(2, -1, -3, -4));
}

static fastattn_tensor fp8_page(int channels) {
  return converted(output(F32, SHAPE(1, 2, 1, channels)), FASTATTN_DTYPE_FLOAT8_E4M3);
}

/* Two drafted tokens, of which the first does not see the second. */
static void use_fp8_cache(fastattn_plan plan) {
  fastattn_attention_cache_append_args append = {
      TABLES,
      .k = input(F32, SHAPE(2, 1, 4), VALUES(0, -1, 0, 0)),
      .v = input(F32, SHAPE(2, 1, 1), VALUES(4, 8)),
      .k_cache = fp8_page(4),
      .v_cache = fp8_page(1),
      .slots = INTEGERS(0, 1),
      .k_scale = input(F32, SHAPE(1), VALUES(0.5)),
      .v_scale = input(F32, SHAPE(1), VALUES(4)),
      .positions = INTEGERS(0, 1),
      .interleaved = 1};
  RUN(attention_cache_append, plan, append);
  EXPECT(converted(append.k_cache, F32), VALUES(0, -2, 0, 0, 2, 0, 0, 0));
  EXPECT(converted(append.v_cache, F32), VALUES(1, 2));

  fastattn_attention_paged_args paged = {.q = input(F32, SHAPE(1, 2, 1, 4), VALUES(1, 0, 0, 0)),
                                         .k_cache = append.k_cache,
                                         .v_cache = append.v_cache,
                                         .out = output(F32, SHAPE(1, 2, 1, 1)),
                                         .page_table = input(I32, SHAPE(1, 1), VALUES(0)),
                                         .lengths_k = INTEGERS(2),
                                         .has_scale = 1,
                                         .scale = LN3,
                                         .k_scale = append.k_scale,
                                         .v_scale = append.v_scale,
                                         .mask = input(U8, SHAPE(1, 2, 2), VALUES(1, 0, 1, 1)),
                                         .batch_invariant = 1};
  RUN(attention_paged, plan, paged);
  EXPECT(paged.out, VALUES(4, 7));
}

void use_serving(void) {
  fastattn_plan plan = attention_plan(4);
  use_rotary(plan);
  use_fp8_cache(plan);
  OK(fastattn_plan_destroy(plan));
}

/* One block, with four of each of the two keys. */
void use_deterministic_blocksparse(void) {
  uint8_t layout = 1;
  const fastattn_blocksparse_desc desc = {.layout = in_host_memory(&layout, U8, SHAPE(1, 1, 1)),
                                          .block_size = 8};
  fastattn_plan plan = NULL;
  CREATE_PLAN(blocksparse, desc, plan);
  const shape tokens = SHAPE(1, 8, 1, 1);
  fastattn_blocksparse_attention_forward_args forward = {.q = input(F32, tokens, VALUES(1)),
                                                         .k = input(F32, tokens, RUNS(4, 0, 1)),
                                                         .v = input(F32, tokens, RUNS(4, 4, 8)),
                                                         .out = output(F32, tokens),
                                                         .lse = output(F32, SHAPE(1, 1, 8)),
                                                         .has_scale = 1,
                                                         .scale = LN3};
  RUN(blocksparse_attention_forward, plan, forward);

  fastattn_blocksparse_attention_backward_args backward = {.forward = RESIZED(forward),
                                                           .dout = input(F32, tokens, VALUES(1)),
                                                           .dq = output(F32, tokens),
                                                           .dk = output(F32, tokens),
                                                           .dv = output(F32, tokens),
                                                           .deterministic = 1};
  RUN(blocksparse_attention_backward, plan, backward);
  EXPECT(backward.dq, VALUES(0.75 * LN3));
  EXPECT(backward.dk, RUNS(4, -1.5 * LN3, 1.5 * LN3));
  EXPECT(backward.dv, RUNS(4, 0.5, 1.5));
  OK(fastattn_plan_destroy(plan));
}

/* Fused attention, and the same problem in stages. With a scale of ln 3 the two queries have the
 * probabilities (1/4, 3/4) and (1/2, 1/2). */
#include <math.h>

#include "client.h"

#define TOKENS SHAPE(1, 2, 1, 2)
#define SCORES SHAPE(1, 1, 2, 2)

#define Q VALUES(1, 0, 0, 1)
#define K VALUES(0, 0, 1, 0)
#define V VALUES(4, 8, 8, 0)
#define P VALUES(0.25, 0.75, 0.5, 0.5)
#define OUT VALUES(7, 2, 6, 4)
#define LSE VALUES(2 * LN2, LN2)
#define DOUT VALUES(1, 0, 0, 1)
#define DP VALUES(4, 8, 8, 0)
#define DS VALUES(-0.75, 0.75, 2, -2)
#define DQ VALUES(0.75 * LN3, 0, -2 * LN3, 0)
#define DK VALUES(-0.75 * LN3, 2 * LN3, 0.75 * LN3, -2 * LN3)
#define DV VALUES(0.25, 0.5, 0.75, 0.5)

/* A GPU reports a fault later than a CPU does, and either reports it once. */
static void use_bad_length(fastattn_plan plan, fastattn_attention_forward_args args) {
  args.lengths_k = input(I32, SHAPE(1), VALUES(3));
  args.workspace = NULL;
  args.workspace_bytes = 0;
  fastattn_status status = fastattn_attention_forward(plan, session.stream, &args);
  if (session.device_kind != FASTATTN_DEVICE_CPU) {
    OK(status);
    status = fastattn_stream_synchronize(session.stream);
  }
  GIVES(FASTATTN_ERROR_BAD_DATA, status);
  EXPECT(args.out, VALUES(NAN));
}

static void use_fused(fastattn_plan plan) {
  fastattn_attention_forward_args forward = {.q = input(F32, TOKENS, Q),
                                             .k = input(F32, TOKENS, K),
                                             .v = input(F32, TOKENS, V),
                                             .out = output(F32, TOKENS),
                                             .lse = output(F32, SHAPE(1, 1, 2)),
                                             .has_scale = 1,
                                             .scale = LN3};
  RUN(attention_forward, plan, forward);
  EXPECT(forward.out, OUT);
  EXPECT(forward.lse, LSE);

  fastattn_attention_backward_args backward = {.forward = RESIZED(forward),
                                               .dout = input(F32, TOKENS, DOUT),
                                               .dq = output(F32, TOKENS),
                                               .dk = output(F32, TOKENS),
                                               .dv = output(F32, TOKENS)};
  RUN(attention_backward, plan, backward);
  EXPECT(backward.dq, DQ);
  EXPECT(backward.dk, DK);
  EXPECT(backward.dv, DV);
  use_bad_length(plan, forward);
}

/* The first query, with one key in each part. */
static void use_merge(fastattn_plan plan) {
  const shape row = SHAPE(1, 1, 2), number = SHAPE(1, 1);
  fastattn_attention_merge_args forward = {.out_a = input(F32, row, VALUES(4, 8)),
                                           .lse_a = input(F32, number, VALUES(0)),
                                           .out_b = input(F32, row, VALUES(8, 0)),
                                           .lse_b = input(F32, number, VALUES(LN3)),
                                           .out = output(F32, row),
                                           .lse = output(F32, number)};
  RUN(attention_merge, plan, forward);
  EXPECT(forward.out, VALUES(7, 2));
  EXPECT(forward.lse, VALUES(2 * LN2));

  fastattn_attention_merge_backward_args backward = {.forward = RESIZED(forward),
                                                     .dout = input(F32, row, VALUES(1, 0)),
                                                     .dout_a = output(F32, row),
                                                     .dlse_a = output(F32, number),
                                                     .dout_b = output(F32, row),
                                                     .dlse_b = output(F32, number)};
  RUN(attention_merge_backward, plan, backward);
  EXPECT(backward.dout_a, VALUES(0.25, 0));
  EXPECT(backward.dlse_a, VALUES(-0.75));
  EXPECT(backward.dout_b, VALUES(0.75, 0));
  EXPECT(backward.dlse_b, VALUES(0.75));
}

/* Two pages of one key, in reverse order. */
static void use_cache(fastattn_plan plan) {
  fastattn_attention_cache_append_args append = {.k = input(F32, SHAPE(2, 1, 2), K),
                                                 .v = input(F32, SHAPE(2, 1, 2), V),
                                                 .k_cache = output(F32, SHAPE(2, 1, 1, 2)),
                                                 .v_cache = output(F32, SHAPE(2, 1, 1, 2)),
                                                 .slots = input(I32, SHAPE(2), VALUES(1, 0))};
  RUN(attention_cache_append, plan, append);
  EXPECT(append.k_cache, VALUES(1, 0, 0, 0));
  EXPECT(append.v_cache, VALUES(8, 0, 4, 8));

  fastattn_attention_paged_args paged = {.q = input(F32, TOKENS, Q),
                                         .k_cache = append.k_cache,
                                         .v_cache = append.v_cache,
                                         .out = output(F32, TOKENS),
                                         .lse = output(F32, SHAPE(1, 1, 2)),
                                         .page_table = input(I32, SHAPE(1, 2), VALUES(1, 0)),
                                         .lengths_k = input(I32, SHAPE(1), VALUES(2)),
                                         .has_scale = 1,
                                         .scale = LN3};
  RUN(attention_paged, plan, paged);
  EXPECT(paged.out, OUT);
  EXPECT(paged.lse, LSE);
}

/* The bits of other rates may change between releases. */
static void use_dropout_mask(fastattn_plan plan) {
  for (int rate = 0; rate <= 1; ++rate) {
    const fastattn_attention_dropout_mask_args args = {.mask = output(U8, SCORES),
                                                       .dropout_p = rate};
    const fastattn_attention_dropout_mask_args* given = RESIZED(args);
    CALL(fastattn_attention_dropout_mask(plan, session.stream, given));
    EXPECT(args.mask, VALUES(1 - rate));
  }
}

void use_attention(void) {
  const fastattn_attention_desc desc = {.dtype = F32, .head_dim = 2};
  fastattn_plan plan = NULL;
  CREATE_PLAN(attention, desc, plan);
  use_fused(plan);
  use_merge(plan);
  use_cache(plan);
  use_dropout_mask(plan);
  OK(fastattn_plan_destroy(plan));
}

void use_softmax(void) {
  const fastattn_softmax_desc desc = {.dtype = F32};
  fastattn_plan plan = NULL;
  CREATE_PLAN(softmax, desc, plan);

  fastattn_softmax_forward_args forward = {.x = input(F32, SCORES, VALUES(0, 1, 0, 0)),
                                           .probabilities = output(F32, SCORES),
                                           .out = output(F32, SCORES),
                                           .dropout_mask = output(U8, SCORES),
                                           .has_scale = 1,
                                           .scale = LN3};
  RUN(softmax_forward, plan, forward);
  EXPECT(forward.probabilities, P);
  EXPECT(forward.out, P);
  EXPECT(forward.dropout_mask, VALUES(1));

  fastattn_softmax_backward_args backward = {.probabilities = forward.probabilities,
                                             .dout = input(F32, SCORES, DP),
                                             .dx = output(F32, SCORES)};
  RUN(softmax_backward, plan, backward);
  EXPECT(backward.dx, DS);
  OK(fastattn_plan_destroy(plan));
}

static void use_scores(fastattn_plan plan) {
  fastattn_staged_scores_forward_args forward = {.q = input(F32, TOKENS, Q),
                                                 .k = input(F32, TOKENS, K),
                                                 .scores = output(F32, SCORES),
                                                 .has_scale = 1,
                                                 .scale = LN3};
  RUN(staged_scores_forward, plan, forward);
  EXPECT(forward.scores, VALUES(0, LN3, 0, 0));

  fastattn_staged_scores_backward_args backward = {.q = forward.q,
                                                   .k = forward.k,
                                                   .dscores = input(F32, SCORES, DS),
                                                   .dq = output(F32, TOKENS),
                                                   .dk = output(F32, TOKENS),
                                                   .has_scale = 1,
                                                   .scale = LN3};
  RUN(staged_scores_backward, plan, backward);
  EXPECT(backward.dq, DQ);
  EXPECT(backward.dk, DK);
}

static void use_values(fastattn_plan plan) {
  fastattn_staged_values_forward_args forward = {.probabilities = input(F32, SCORES, P),
                                                 .v = input(F32, TOKENS, V),
                                                 .out = output(F32, TOKENS)};
  RUN(staged_values_forward, plan, forward);
  EXPECT(forward.out, OUT);

  fastattn_staged_values_backward_args backward = {.probabilities = forward.probabilities,
                                                   .v = forward.v,
                                                   .dout = input(F32, TOKENS, DOUT),
                                                   .dprobabilities = output(F32, SCORES),
                                                   .dv = output(F32, TOKENS)};
  RUN(staged_values_backward, plan, backward);
  EXPECT(backward.dprobabilities, DP);
  EXPECT(backward.dv, DV);
}

void use_staged(void) {
  const fastattn_staged_desc desc = {.dtype = F32, .head_dim = 2};
  fastattn_plan plan = NULL;
  CREATE_PLAN(staged, desc, plan);
  use_scores(plan);
  use_values(plan);
  OK(fastattn_plan_destroy(plan));
}

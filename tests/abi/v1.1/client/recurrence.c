/* Each operation runs on a padded sequence whose last token is past its length, and then on a
 * ragged one whose state is the second row of a pool. */
#include "additions.h"

#define STATE SHAPE(1, 1, 2, 2)

/* Normalised, q is (0.6, 0.8) and k is (1, 0). The state is halved, and then gains (1, 2) in its
 * first column. */
#define RULE_FIELDS(heads, gates)                                                                  \
  .q = input(F32, heads, VALUES(3, 4)), .k = input(F32, heads, VALUES(2, 0)),                      \
  .v = input(F32, heads, VALUES(2.5, 5.5)), .log_decay = input(F32, gates, VALUES(-LN2)),          \
  .beta = input(F32, gates, VALUES(0.5)), .y = output(F32, heads), .normalize = 1, .has_scale = 1, \
  .scale = 5

static void use_delta_rule(fastattn_plan plan) {
  const shape heads = SHAPE(1, 2, 1, 2), gates = SHAPE(1, 2, 1);
  fastattn_recurrence_delta_rule_forward_args forward = {
      RULE_FIELDS(heads, gates), .state = input(F32, STATE, VALUES(1, 2, 3, 4)),
      .state_out = output(F32, STATE), .lengths = INTEGERS(1)};
  RUN(recurrence_delta_rule_forward, plan, forward);
  EXPECT(forward.y, VALUES(8.5, 18.5, 0, 0));
  EXPECT(forward.state_out, VALUES(1.5, 1, 3.5, 2));

  fastattn_recurrence_delta_rule_backward_args backward = {
      .forward = RESIZED(forward),
      .dy = input(F32, heads, VALUES(1, 0)),
      .dstate_out = input(F32, STATE, VALUES(0, 0, 0, 1)),
      .dq = output(F32, heads),
      .dk = output(F32, heads),
      .dv = output(F32, heads),
      .dlog_decay = output(F32, gates),
      .dbeta = output(F32, gates),
      .dstate = output(F32, STATE)};
  RUN(recurrence_delta_rule_backward, plan, backward);
  EXPECT(backward.dq, VALUES(0.48, -0.36, 0, 0));
  EXPECT(backward.dk, VALUES(0, 2.25, 0, 0));
  EXPECT(backward.dv, VALUES(1.5, 0, 0, 0));
  EXPECT(backward.dlog_decay, VALUES(6.75, 0));
  EXPECT(backward.dbeta, VALUES(6, 0));
  EXPECT(backward.dstate, VALUES(0.75, 2, 0, 0.5));

  fastattn_recurrence_delta_rule_forward_args pooled = {
      RULE_FIELDS(SHAPE(1, 1, 2), SHAPE(1, 1)),
      .state_out = input(F32, SHAPE(2, 1, 2, 2), VALUES(1, 2, 3, 4)), .offsets = INTEGERS(0, 1),
      .slots = INTEGERS(1)};
  RUN(recurrence_delta_rule_forward, plan, pooled);
  EXPECT(pooled.y, VALUES(8.5, 18.5));
  EXPECT(pooled.state_out, VALUES(1, 2, 3, 4, 1.5, 1, 3.5, 2));
}

static void use_short_conv(fastattn_plan plan) {
  const shape tokens = SHAPE(1, 3, 1), window = SHAPE(1, 1, 1);
  fastattn_recurrence_short_conv_forward_args forward = {
      .x = input(F32, tokens, VALUES(2, 3, 9)),
      .weight = input(F32, SHAPE(1, 2), VALUES(1, 2)),
      .bias = input(F32, SHAPE(1), VALUES(1)),
      .y = output(F32, tokens),
      .state = input(F32, window, VALUES(1)),
      .state_out = output(F32, window),
      .lengths = INTEGERS(2)};
  RUN(recurrence_short_conv_forward, plan, forward);
  EXPECT(forward.y, VALUES(6, 9, 0));
  EXPECT(forward.state_out, VALUES(3));

  fastattn_recurrence_short_conv_backward_args backward = {
      .forward = RESIZED(forward),
      .dy = input(F32, tokens, VALUES(1, 2, 5)),
      .dstate_out = input(F32, window, VALUES(4)),
      .dx = output(F32, tokens),
      .dweight = output(F32, SHAPE(1, 2)),
      .dbias = output(F32, SHAPE(1)),
      .dstate = output(F32, window)};
  RUN(recurrence_short_conv_backward, plan, backward);
  EXPECT(backward.dx, VALUES(4, 8, 0));
  EXPECT(backward.dweight, VALUES(5, 8));
  EXPECT(backward.dbias, VALUES(3));
  EXPECT(backward.dstate, VALUES(1));

  fastattn_recurrence_short_conv_forward_args pooled = {
      .x = input(F32, SHAPE(1, 1), VALUES(LN3)),
      .weight = forward.weight,
      .y = output(F32, SHAPE(1, 1)),
      .state_out = input(F32, SHAPE(2, 1, 1), VALUES(5, -LN3)),
      .offsets = INTEGERS(0, 1),
      .slots = INTEGERS(1),
      .silu = 1};
  RUN(recurrence_short_conv_forward, plan, pooled);
  EXPECT(pooled.y, VALUES(0.75 * LN3));
  EXPECT(pooled.state_out, VALUES(5, LN3));
}

void use_recurrence(void) {
  const fastattn_recurrence_desc desc = {.dtype = F32};
  fastattn_plan plan = NULL;
  CREATE_PLAN(recurrence, desc, plan);
  use_delta_rule(plan);
  use_short_conv(plan);
  OK(fastattn_plan_destroy(plan));
}

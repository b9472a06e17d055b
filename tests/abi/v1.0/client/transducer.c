/* One utterance of two frames and one label, with two classes that are equally likely. It has two
 * alignments of three steps each, so its cost is ln 4. */
#include "client.h"

static fastattn_tensor length(int count) { return input(I32, SHAPE(1), VALUES(count)); }

#define GIVE_SAVED(op, plan, args)                                      \
  do {                                                                  \
    const fastattn_##op##_args* given = RESIZED(args);                  \
    CALL(fastattn_##op##_saved_size(plan, given, &(args).saved_bytes)); \
    (args).saved = device_bytes((args).saved_bytes);                    \
  } while (0)

static void use_joint(fastattn_plan plan) {
  const shape rows = SHAPE(1, 2, 1), nodes = SHAPE(1, 2, 2, 1);
  fastattn_transducer_joint_forward_args forward = {.f = input(F32, rows, VALUES(1, -3)),
                                                    .g = input(F32, rows, VALUES(1, 4)),
                                                    .f_lengths = length(2),
                                                    .g_lengths = length(2),
                                                    .out = output(F32, nodes),
                                                    .mask = output(U8, nodes)};
  RUN(transducer_joint_forward, plan, forward);
  EXPECT(forward.out, VALUES(2, 5, 0, 1));
  EXPECT(forward.mask, VALUES(1, 1, 0, 1));

  fastattn_transducer_joint_backward_args backward = {.f = forward.f,
                                                      .g = forward.g,
                                                      .f_lengths = forward.f_lengths,
                                                      .g_lengths = forward.g_lengths,
                                                      .dout = input(F32, nodes, VALUES(1, 2, 4, 8)),
                                                      .df = output(F32, rows),
                                                      .dg = output(F32, rows)};
  RUN(transducer_joint_backward, plan, backward);
  EXPECT(backward.df, VALUES(3, 8));
  EXPECT(backward.dg, VALUES(1, 10));
}

static void use_loss(fastattn_plan plan) {
  const shape nodes = SHAPE(1, 2, 2, 2);
  fastattn_transducer_loss_forward_args forward = {.logits = input(F32, nodes, VALUES(0)),
                                                   .labels = input(I32, SHAPE(1, 1), VALUES(0)),
                                                   .frame_lengths = length(2),
                                                   .label_lengths = length(1),
                                                   .costs = output(F32, SHAPE(1)),
                                                   .blank = 1};
  GIVE_SAVED(transducer_loss_forward, plan, forward);
  RUN(transducer_loss_forward, plan, forward);
  EXPECT(forward.costs, VALUES(2 * LN2));

  fastattn_transducer_loss_backward_args backward = {.forward = RESIZED(forward),
                                                     .dcosts = input(F32, SHAPE(1), VALUES(2)),
                                                     .dlogits = output(F32, nodes)};
  RUN(transducer_loss_backward, plan, backward);
  EXPECT(backward.dlogits, VALUES(0, 0, 0.5, -0.5, -0.5, 0.5, 1, -1));
}

/* The second feature of h is 1, so both logits of a node are its first feature plus 2. */
static void use_joint_loss(fastattn_plan plan) {
  const shape rows = SHAPE(1, 2, 2);
  fastattn_transducer_joint_loss_forward_args forward = {
      .f = input(F32, rows, VALUES(1, 0.5, -3, 0.5)),
      .g = input(F32, rows, VALUES(1, 0.5, 4, 0.5)),
      .weight = input(F32, SHAPE(2, 2), VALUES(1, 0, 1, 2)),
      .bias = input(F32, SHAPE(2), VALUES(2, 0)),
      .labels = input(I32, SHAPE(1, 1), VALUES(1)),
      .frame_lengths = length(2),
      .label_lengths = length(1),
      .costs = output(F32, SHAPE(1))};
  GIVE_SAVED(transducer_joint_loss_forward, plan, forward);
  RUN(transducer_joint_loss_forward, plan, forward);
  EXPECT(forward.costs, VALUES(2 * LN2));

  fastattn_transducer_joint_loss_backward_args backward = {.forward = RESIZED(forward),
                                                           .df = output(F32, rows),
                                                           .dg = output(F32, rows),
                                                           .dweight = output(F32, SHAPE(2, 2)),
                                                           .dbias = output(F32, SHAPE(2))};
  RUN(transducer_joint_loss_backward, plan, backward);
  EXPECT(backward.df, VALUES(0, 0.5, 0, 0.5));
  EXPECT(backward.dg, VALUES(0, -0.5, 0, 1.5));
  EXPECT(backward.dweight, VALUES(-1.75, -0.5, 1.75, 0.5));
  EXPECT(backward.dbias, VALUES(-0.5, 0.5));
}

void use_transducer(void) {
  const fastattn_transducer_desc desc = {.dtype = F32, .activation = FASTATTN_ACTIVATION_RELU};
  fastattn_plan plan = NULL;
  CREATE_PLAN(transducer, desc, plan);
  use_joint(plan);
  use_loss(plan);
  use_joint_loss(plan);
  OK(fastattn_plan_destroy(plan));
}

/* One utterance of one frame and one label, in which two classes and two durations are equally
 * likely. Its only path is the label, which stays, and then the blank, which moves on. */
#include "additions.h"

#define SIGMA 0.25

#define UTTERANCE                                                             \
  .labels = input(I32, SHAPE(1, 1), VALUES(0)), .frame_lengths = INTEGERS(1), \
  .label_lengths = INTEGERS(1), .costs = output(F32, SHAPE(1)), .blank = 1, .max_nodes = 2
#define DURATIONS .durations = {0, 1}, .durations_count = 2, .sigma = SIGMA
/* These make the first node's token gradients (-1.5, 1.5), and double the others. */
#define GRADIENT_OPTIONS .dcosts = input(F32, SHAPE(1), VALUES(2)), .fastemit = 1, .clamp = 0.75

#define RUN_SAVING(op, plan, args)                                      \
  do {                                                                  \
    const fastattn_##op##_args* asked = RESIZED(args);                  \
    CALL(fastattn_##op##_saved_size(plan, asked, &(args).saved_bytes)); \
    (args).saved = device_bytes((args).saved_bytes);                    \
    RUN(op, plan, args);                                                \
  } while (0)

static fastattn_plan transducer_plan(void) {
  const fastattn_transducer_desc desc = {.dtype = F32};
  fastattn_plan plan = NULL;
  CREATE_PLAN(transducer, desc, plan);
  return plan;
}

void use_tdt(void) {
  CHECK(FASTATTN_MAX_DURATIONS == 16);
  fastattn_plan plan = transducer_plan();
  const shape nodes = SHAPE(1, 1, 2, 4);
  fastattn_transducer_tdt_loss_forward_args forward = {UTTERANCE, DURATIONS,
                                                       .logits = input(F32, nodes, VALUES(0))};
  RUN_SAVING(transducer_tdt_loss_forward, plan, forward);
  EXPECT(forward.costs, VALUES(4 * LN2 + 2 * SIGMA));

  fastattn_transducer_tdt_loss_backward_args backward = {
      GRADIENT_OPTIONS, .forward = RESIZED(forward), .dlogits = output(F32, nodes)};
  RUN(transducer_tdt_loss_backward, plan, backward);
  EXPECT(backward.dlogits, VALUES(-1.5, 1.5, -1, 1, 1, -1, 1, -1));
  OK(fastattn_plan_destroy(plan));
}

/* The nodes have h = (1, 0) and (0, 1), and all their logits are ln 3. */
#define JOINT(classes)                                             \
  .f = input(F32, SHAPE(1, 1, 2), VALUES(1, 0)),                   \
  .g = input(F32, SHAPE(1, 2, 2), VALUES(0, 0, -1, 1)),            \
  .weight = input(F32, SHAPE(classes, 2), VALUES(LN3, LN3, 0, 0)), \
  .bias = input(F32, SHAPE(classes), VALUES(0, LN3))
#define JOINT_GRADIENTS(classes)                                        \
  .df = output(F32, SHAPE(1, 1, 2)), .dg = output(F32, SHAPE(1, 2, 2)), \
  .dweight = output(F32, SHAPE(classes, 2)), .dbias = output(F32, SHAPE(classes))

static void use_deterministic_joint_loss(fastattn_plan plan) {
  fastattn_transducer_joint_loss_forward_args forward = {UTTERANCE, JOINT(2)};
  RUN_SAVING(transducer_joint_loss_forward, plan, forward);

  fastattn_transducer_joint_loss_backward_args backward = {
      JOINT_GRADIENTS(2), .forward = RESIZED(forward), .deterministic = 1};
  RUN(transducer_joint_loss_backward, plan, backward);
  EXPECT(backward.dg, RUNS(2, -0.5 * LN3, 0.5 * LN3));
  EXPECT(backward.dweight, VALUES(-0.5, 0.5, 0.5, -0.5));
}

static void use_tdt_joint_loss(fastattn_plan plan) {
  fastattn_transducer_tdt_joint_loss_forward_args forward = {UTTERANCE, DURATIONS, JOINT(4)};
  RUN_SAVING(transducer_tdt_joint_loss_forward, plan, forward);
  EXPECT(forward.costs, VALUES(4 * LN2 + 2 * SIGMA));

  fastattn_transducer_tdt_joint_loss_backward_args backward = {GRADIENT_OPTIONS, JOINT_GRADIENTS(4),
                                                               .forward = RESIZED(forward)};
  RUN(transducer_tdt_joint_loss_backward, plan, backward);
  EXPECT(backward.df, VALUES(-0.5 * LN3));
  EXPECT(backward.dg, RUNS(2, -2.5 * LN3, 2 * LN3));
  EXPECT(backward.dweight, VALUES(-1.5, 1, 1.5, -1, -1, 1, 1, -1));
  EXPECT(backward.dbias, VALUES(-0.5, 0.5, 0, 0));

  /* With all of h dropped, the bias gives each pair the probabilities (1/4, 3/4). */
  fastattn_transducer_tdt_joint_loss_forward_args dropped = {UTTERANCE, DURATIONS, JOINT(4),
                                                             .dropout_p = 1, .rng = {.seed = 7}};
  RUN(transducer_tdt_joint_loss_forward, plan, dropped);
  EXPECT(dropped.costs, VALUES(8 * LN2 - 2 * LN3 + 2 * SIGMA));
}

void use_fused_transducers(void) {
  fastattn_plan plan = transducer_plan();
  use_deterministic_joint_loss(plan);
  use_tdt_joint_loss(plan);
  OK(fastattn_plan_destroy(plan));
}

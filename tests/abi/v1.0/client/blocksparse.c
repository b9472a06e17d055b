/* The patterns, and a lower triangle of three blocks of 8. Every block holds one number. */
#include <string.h>

#include "client.h"

#define DENSE SHAPE(1, 16, 1, 1)
#define SPARSE SHAPE(1, 1, 3, 8, 8)
#define SCALE (LN3 / 4)

enum { SIDE = 5 };

/* `want` has a word for each row. */
static void check_layout(place at, const uint8_t* layout, const char* want) {
  char got[SIDE * (SIDE + 1)];
  memset(got, ' ', sizeof got);
  for (int i = 0; i < SIDE * SIDE; ++i) got[i + i / SIDE] = (char)('0' + layout[i]);
  got[sizeof got - 1] = '\0';
  if (strcmp(got, want) != 0) fail(at, "gave %s, not %s", got, want);
}

#define PATTERN(name, want, ...)                                                 \
  do {                                                                           \
    uint8_t bytes[SIDE * SIDE];                                                  \
    memset(bytes, 7, sizeof bytes);                                              \
    const fastattn_blocksparse_pattern_##name##_args args = {                    \
        .layout = in_host_memory(bytes, U8, SHAPE(1, SIDE, SIDE)), __VA_ARGS__}; \
    const fastattn_blocksparse_pattern_##name##_args* given = RESIZED(args);     \
    CALL(fastattn_blocksparse_pattern_##name(given));                            \
    check_layout(HERE(#name), bytes, want);                                      \
  } while (0)

static void use_patterns(void) {
  int32_t block = 1;
  const fastattn_tensor global = in_host_memory(&block, I32, SHAPE(1));
  PATTERN(local, "10000 01000 00100 00010 00001", .window = 0);
  PATTERN(local, "10000 11000 01100 00110 00011", .causal = 1, .window = 1);
  PATTERN(strided, "11010 11101 01110 10111 01011", .window = 1, .stride = 3);
  PATTERN(fixed, "11010 11010 01110 01110 01011", .window = 2, .globals = 1);
  PATTERN(longformer, "11000 11111 01100 01010 01001", .global_blocks = global);
  PATTERN(bigbird, "11000 11111 01100 01010 01001", .global_blocks = global);
  /* Release 1.0 drew these blocks, and promises the same from every release. */
  PATTERN(bigbird, "11010 11111 11100 01110 01011", .global_blocks = global, .random_blocks = 1,
          .seed = 7);
}

static void use_plan_queries(fastattn_plan plan) {
  int64_t blocks = 0;
  OK(fastattn_blocksparse_plan_blocks(plan, &blocks));
  CHECK(blocks == 3);
  int32_t pairs[6] = {0};
  const fastattn_tensor coordinates = in_host_memory(pairs, I32, SHAPE(1, 3, 2));
  OK(fastattn_blocksparse_plan_coordinates(plan, &coordinates));
  EXPECT(coordinates, VALUES(0, 0, 1, 0, 1, 1));
}

static void use_products(fastattn_plan plan) {
  fastattn_blocksparse_nt_args nt = {.a = input(F32, DENSE, RUNS(8, 1, 2)),
                                     .b = input(F32, DENSE, RUNS(8, 3, 5)),
                                     .w = output(F32, SPARSE)};
  RUN(blocksparse_nt, plan, nt);
  EXPECT(nt.w, RUNS(64, 3, 6, 10));

  fastattn_blocksparse_nn_args nn = {.w = nt.w, .b = nt.b, .c = output(F32, DENSE)};
  RUN(blocksparse_nn, plan, nn);
  EXPECT(nn.c, RUNS(8, 72, 544));

  fastattn_blocksparse_tn_args tn = {.w = nt.w, .b = nt.a, .c = output(F32, DENSE)};
  RUN(blocksparse_tn, plan, tn);
  EXPECT(tn.c, RUNS(8, 120, 160));
}

static void use_sparse_softmax(fastattn_plan plan) {
  fastattn_blocksparse_softmax_forward_args forward = {.x = input(F32, SPARSE, RUNS(64, 3, 6, 10)),
                                                       .y = output(F32, SPARSE),
                                                       .has_scale = 1,
                                                       .scale = SCALE};
  RUN(blocksparse_softmax_forward, plan, forward);
  EXPECT(forward.y, RUNS(64, 1.0 / 8, 1.0 / 32, 3.0 / 32));

  fastattn_blocksparse_softmax_backward_args backward = {
      .y = forward.y,
      .dy = input(F32, SPARSE, RUNS(64, 1, 4, 8)),
      .dx = output(F32, SPARSE),
      .has_scale = 1,
      .scale = 32};
  RUN(blocksparse_softmax_backward, plan, backward);
  EXPECT(backward.dx, RUNS(64, 0, -3, 3));

  fastattn_blocksparse_prefix_mask_args prefix = {.out = output(U8, SHAPE(1, 8, 3)), .prefix = 2};
  RUN(blocksparse_prefix_mask, plan, prefix);
  EXPECT(prefix.out, VALUES(3, 255, 1, 3, 255, 3, 7, 255, 7, 15, 255, 15, 31, 255, 31, 63, 255, 63,
                            127, 255, 127, 255, 255, 255));
}

static void use_sparse_attention(fastattn_plan plan) {
  fastattn_blocksparse_attention_forward_args forward = {.q = input(F32, DENSE, RUNS(8, 1, 2)),
                                                         .k = input(F32, DENSE, RUNS(8, 3, 5)),
                                                         .v = input(F32, DENSE, RUNS(8, 4, 8)),
                                                         .out = output(F32, DENSE),
                                                         .lse = output(F32, SHAPE(1, 1, 16)),
                                                         .has_scale = 1,
                                                         .scale = SCALE};
  RUN(blocksparse_attention_forward, plan, forward);
  EXPECT(forward.out, RUNS(8, 4, 7));
  EXPECT(forward.lse, RUNS(8, 3 * LN2 + 3 * SCALE, 5 * LN2 + 6 * SCALE));

  fastattn_blocksparse_attention_backward_args backward = {.forward = RESIZED(forward),
                                                           .dout = input(F32, DENSE, VALUES(1)),
                                                           .dq = output(F32, DENSE),
                                                           .dk = output(F32, DENSE),
                                                           .dv = output(F32, DENSE)};
  RUN(blocksparse_attention_backward, plan, backward);
  EXPECT(backward.dq, RUNS(8, 0, 1.5 * SCALE));
  EXPECT(backward.dk, RUNS(8, -1.5 * SCALE, 1.5 * SCALE));
  EXPECT(backward.dv, RUNS(8, 1.25, 0.75));
}

void use_blocksparse(void) {
  use_patterns();
  uint8_t layout[] = {1, 0, 1, 1};
  const fastattn_blocksparse_desc desc = {.layout = in_host_memory(layout, U8, SHAPE(1, 2, 2)),
                                          .block_size = 8};
  fastattn_plan plan = NULL;
  CREATE_PLAN(blocksparse, desc, plan);
  use_plan_queries(plan);
  use_products(plan);
  use_sparse_softmax(plan);
  use_sparse_attention(plan);
  OK(fastattn_plan_destroy(plan));
}

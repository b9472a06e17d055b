/* Attention over a ragged batch in fp16, forward and backward, checked against a plain loop.
 * It runs on the GPU if there is one, and otherwise on the CPU, with the same code. */
#define _POSIX_C_SOURCE 199309L /* NOLINT(bugprone-reserved-identifier): for clock_gettime */

#include <fastattn/fastattn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "helpers.h"

enum { BATCH = 6, TOKENS = 877, HEADS = 4, HEAD_DIM = 64, REPEATS = 10 };
static int32_t offsets[BATCH + 1] = {0, 384, 535, 572, 573, 797, TOKENS};

/* As a fraction of a tensor's largest value. Rounding to fp16 alone costs up to 0.0005. */
static const double TOLERANCE = 0.005;

/* The inputs, then the results. Each has the shape [TOKENS, HEADS, HEAD_DIM]. */
enum { Q, K, V, DOUT, OUT, DQ, DK, DV, TENSORS };
static const char* const NAMES[TENSORS] = {"q", "k", "v", "dout", "out", "dq", "dk", "dv"};
static const int64_t SHAPE[] = {TOKENS, HEADS, HEAD_DIM};
static double expected[TENSORS][TOKENS][HEADS][HEAD_DIM];
static double actual[TOKENS][HEADS][HEAD_DIM];

/* Multiples of 1/256 from -2 to 2, which fp16 holds exactly. */
static void draw_inputs(void) {
  uint32_t state = 1;
  for (int tensor = Q; tensor <= DOUT; ++tensor) {
    for (int row = 0; row < TOKENS * HEADS; ++row) {
      for (int d = 0; d < HEAD_DIM; ++d) {
        state = state * 1664525 + 1013904223;
        expected[tensor][row / HEADS][row % HEADS][d] = (double)(state >> 22) / 256 - 2;
      }
    }
  }
}

static double dot(const double* a, const double* b) {
  double sum = 0;
  for (int d = 0; d < HEAD_DIM; ++d) sum += a[d] * b[d];
  return sum;
}

static void add_scaled(double* sum, double factor, const double* row) {
  for (int d = 0; d < HEAD_DIM; ++d) sum[d] += factor * row[d];
}

/* Adds the part of query i and head h, which sees the keys from begin to end, to the results. */
static void plain_attention(int i, int h, int begin, int end) {
  const double scale = 1 / sqrt(HEAD_DIM);
  const double* dout = expected[DOUT][i][h];
  double p[TOKENS], total = 0;
  for (int j = begin; j < end; ++j) {
    p[j] = exp(scale * dot(expected[Q][i][h], expected[K][j][h]));
    total += p[j];
  }
  for (int j = begin; j < end; ++j) {
    p[j] /= total;
    add_scaled(expected[OUT][i][h], p[j], expected[V][j][h]);
  }
  const double mean = dot(dout, expected[OUT][i][h]);
  for (int j = begin; j < end; ++j) {
    const double ds = scale * p[j] * (dot(dout, expected[V][j][h]) - mean);
    add_scaled(expected[DQ][i][h], ds, expected[K][j][h]);
    add_scaled(expected[DK][j][h], ds, expected[Q][i][h]);
    add_scaled(expected[DV][j][h], p[j], dout);
  }
}

/* The largest error in a result, as a fraction of its largest value. */
static double largest_error(fastattn_stream stream, const fastattn_tensor* tensors, int result) {
  const fastattn_tensor host = on_host(actual, FASTATTN_DTYPE_FLOAT64, 3, SHAPE);
  check(fastattn_copy(stream, &host, &tensors[result]));
  check(fastattn_stream_synchronize(stream));
  double error = 0, largest = 0;
  for (int row = 0; row < TOKENS * HEADS; ++row) {
    for (int d = 0; d < HEAD_DIM; ++d) {
      const double wanted = expected[result][row / HEADS][row % HEADS][d];
      const double difference = fabs(actual[row / HEADS][row % HEADS][d] - wanted);
      error = isnan(difference) ? INFINITY : fmax(error, difference);
      largest = fmax(largest, fabs(wanted));
    }
  }
  return error / largest;
}

/* The time in milliseconds, once the stream's work is done. */
static double finish(fastattn_stream stream) {
  struct timespec now;
  check(fastattn_stream_synchronize(stream));
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static void run_attention(fastattn_context context, fastattn_stream stream,
                          const fastattn_tensor* tensors) {
  const fastattn_attention_desc desc = {
      .struct_size = sizeof desc, .dtype = FASTATTN_DTYPE_FLOAT16, .head_dim = HEAD_DIM};
  fastattn_plan plan;
  check(fastattn_attention_plan_create(context, &desc, &plan));

  const int64_t offsets_shape[] = {BATCH + 1}, lse_shape[] = {HEADS, TOKENS};
  const fastattn_tensor host_offsets = on_host(offsets, FASTATTN_DTYPE_INT32, 1, offsets_shape);
  const fastattn_tensor device_offsets = on_device(context, FASTATTN_DTYPE_INT32, 1, offsets_shape);
  check(fastattn_copy(stream, &device_offsets, &host_offsets));

  const fastattn_attention_forward_args forward = {
      .struct_size = sizeof forward,
      .q = tensors[Q],
      .k = tensors[K],
      .v = tensors[V],
      .out = tensors[OUT],
      .lse = on_device(context, FASTATTN_DTYPE_FLOAT32, 2, lse_shape),
      .offsets_q = device_offsets,
      .offsets_k = device_offsets};
  const fastattn_attention_backward_args backward = {.struct_size = sizeof backward,
                                                     .forward = &forward,
                                                     .dout = tensors[DOUT],
                                                     .dq = tensors[DQ],
                                                     .dk = tensors[DK],
                                                     .dv = tensors[DV]};

  /* The first calls load the kernels, so they are not timed. */
  check(fastattn_attention_forward(plan, stream, &forward));
  check(fastattn_attention_backward(plan, stream, &backward));
  const double start = finish(stream);
  for (int i = 0; i < REPEATS; ++i) check(fastattn_attention_forward(plan, stream, &forward));
  const double middle = finish(stream);
  for (int i = 0; i < REPEATS; ++i) check(fastattn_attention_backward(plan, stream, &backward));
  const double end = finish(stream);

  const char* kernel;
  check(fastattn_attention_forward_kernel_name(plan, &forward, &kernel));
  printf("forward   %.3f ms, kernel %s\n", (middle - start) / REPEATS, kernel);
  check(fastattn_attention_backward_kernel_name(plan, &backward, &kernel));
  printf("backward  %.3f ms, kernel %s\n", (end - middle) / REPEATS, kernel);
  check(fastattn_plan_destroy(plan));
}

int main(void) {
  draw_inputs();
  for (int b = 0; b < BATCH; ++b) {
    for (int h = 0; h < HEADS; ++h) {
      for (int i = offsets[b]; i < offsets[b + 1]; ++i) {
        plain_attention(i, h, offsets[b], offsets[b + 1]);
      }
    }
  }

  fastattn_context context;
  fastattn_stream stream;
  const char* device;
  check(fastattn_context_create(NULL, &context));
  check(fastattn_stream_create(context, &stream));
  check(fastattn_context_device_name(context, &device));
  printf("device    %s\n", device);
  printf("batch     %d tokens in %d sequences, %d heads of %d, fp16\n", TOKENS, BATCH, HEADS,
         HEAD_DIM);

  fastattn_tensor tensors[TENSORS];
  for (int i = 0; i < TENSORS; ++i) {
    tensors[i] = on_device(context, FASTATTN_DTYPE_FLOAT16, 3, SHAPE);
  }
  for (int input = Q; input <= DOUT; ++input) {
    const fastattn_tensor host = on_host(expected[input], FASTATTN_DTYPE_FLOAT64, 3, SHAPE);
    check(fastattn_copy(stream, &tensors[input], &host));
  }
  run_attention(context, stream, tensors);

  double worst = 0;
  printf("largest error against a plain loop, relative to the largest value:\n");
  for (int result = OUT; result <= DV; ++result) {
    const double error = largest_error(stream, tensors, result);
    printf("  %-7s %.1e\n", NAMES[result], error);
    worst = fmax(worst, error);
  }
  check(fastattn_stream_destroy(stream));
  check(fastattn_context_destroy(context));

  printf("%s: the limit is %.1e\n", worst <= TOLERANCE ? "passed" : "FAILED", TOLERANCE);
  return worst <= TOLERANCE ? EXIT_SUCCESS : EXIT_FAILURE;
}

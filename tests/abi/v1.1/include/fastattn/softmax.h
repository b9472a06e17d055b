/* Softmax with mask and dropout, over the last axis, in one pass and with float32 arithmetic:
 *
 *   s = scale * x + bias
 *   P = softmax of s over the visible keys     mask != 0;  causal: j <= i + Lk - Lq
 *   Y = P * M / (1 - dropout_p)                M is the dropout mask
 *   u = dY * M / (1 - dropout_p);   dx = scale * P * (u - sum(u * P))
 *
 * Hidden entries are exactly 0, whatever x holds there. Where P is 0 so is dx, whatever dY holds.
 * A row with no visible key, or only -inf, gives zeros. M depends on an element's row-major index
 * in x, and is not the mask of fused attention.
 *
 * Dense x has any rank from 1, with the queries i on the axis before the last. Ragged x is the flat
 * buffer of staged.h: sequence b is [heads, Lq, Lk], straight after sequence b - 1. Outputs are 0
 * past the last sequence, and a buffer too small for the offsets is a fault.
 *
 * Limits: a row has at most 2^29 entries, and an offset is at most 2^29. */
#ifndef FASTATTN_SOFTMAX_H
#define FASTATTN_SOFTMAX_H

#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fastattn_softmax_desc {
  uint64_t struct_size;
  fastattn_dtype dtype; /* FLOAT16, BFLOAT16 or FLOAT32: x, P, Y and their gradients */
  int32_t causal;       /* 0 or 1; dense x then needs rank 2 or more */
} fastattn_softmax_desc;

FASTATTN_API fastattn_status fastattn_softmax_plan_create(fastattn_context context,
                                                          const fastattn_softmax_desc* desc,
                                                          fastattn_plan* plan);

typedef struct fastattn_softmax_forward_args {
  uint64_t struct_size;

  fastattn_tensor x; /* [..., Lq, Lk], or ragged [N] */
  /* Outputs of x's shape, of which at least one is given. P or Y may be the same view as x. */
  FASTATTN_OUT fastattn_tensor probabilities; /* P, which backward needs */
  FASTATTN_OUT fastattn_tensor out;           /* Y */
  FASTATTN_OUT fastattn_tensor dropout_mask;  /* M: BOOL or UINT8, 1 for kept, even where hidden */

  /* Optional, with x's rank, where any extent may be 1: a key-padding mask is [B, 1, 1, Lk]. For
   * ragged x each is [Tk], one entry per key, and offsets_k must lie within it. */
  fastattn_tensor mask; /* BOOL or UINT8, non-zero for visible */
  fastattn_tensor bias; /* x's type or FLOAT32 */

  /* Giving these three makes x ragged. */
  fastattn_tensor offsets_q; /* INT32 [B + 1] */
  fastattn_tensor offsets_k; /* INT32 [B + 1] */
  int32_t heads;             /* at least 1 */

  int32_t has_scale; /* 0: the scale is 1 */
  double scale;      /* any finite value */
  double dropout_p;  /* from 0 to 1 */
  fastattn_rng rng;

  void* workspace; /* optional: see core.h */
  uint64_t workspace_bytes;
} fastattn_softmax_forward_args;

FASTATTN_API fastattn_status fastattn_softmax_forward(fastattn_plan plan, fastattn_stream stream,
                                                      const fastattn_softmax_forward_args* args);
FASTATTN_API fastattn_status fastattn_softmax_forward_workspace_size(
    fastattn_plan plan, const fastattn_softmax_forward_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_softmax_forward_kernel_name(
    fastattn_plan plan, const fastattn_softmax_forward_args* args, const char** name);

/* Fields that forward also has must have forward's values. */
typedef struct fastattn_softmax_backward_args {
  uint64_t struct_size;

  fastattn_tensor probabilities;   /* P: [..., Lq, Lk], or ragged [N] */
  fastattn_tensor dout;            /* dY, as P */
  FASTATTN_OUT fastattn_tensor dx; /* as P; may be the same view as dout */
  fastattn_tensor dropout_mask;    /* optional M, non-zero for kept; else it is drawn from rng */

  fastattn_tensor offsets_q;
  fastattn_tensor offsets_k;
  int32_t heads;

  int32_t has_scale;
  double scale;
  double dropout_p;
  fastattn_rng rng;

  void* workspace;
  uint64_t workspace_bytes;
} fastattn_softmax_backward_args;

FASTATTN_API fastattn_status fastattn_softmax_backward(fastattn_plan plan, fastattn_stream stream,
                                                       const fastattn_softmax_backward_args* args);
FASTATTN_API fastattn_status fastattn_softmax_backward_workspace_size(
    fastattn_plan plan, const fastattn_softmax_backward_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_softmax_backward_kernel_name(
    fastattn_plan plan, const fastattn_softmax_backward_args* args, const char** name);

#ifdef __cplusplus
}
#endif

#endif

/* The delta rules, and the short causal convolution that comes before them in a layer.
 *
 * The streams have the plan's type. They are a padded batch [B, T, ...] with optional `lengths`, or
 * a ragged one [T, ...] with `offsets`. Rows past a length, or outside every sequence, are not read
 * and give zeros. Sums are float32, and every result repeats bit for bit.
 *
 * A sequence's state comes in through `state` and goes out through `state_out`, which may be the
 * same view. An absent input is zero, and an absent output is not written. With `slots`, state_out
 * is a pool of S rows, read and updated in place at row slots[b], and state is absent. A negative
 * slot touches nothing and gives zeros.
 *
 * These are faults: a length outside 0 to T, offsets that decrease or lie outside 0 to T, a slot of
 * S or more, and one that another sequence has too. That sequence's rows are NaN, and its state and
 * the state's gradient pass through unchanged.
 *
 * A backward call points to its forward call's arguments. It needs the input state as it was, and
 * refuses slots and a state that was updated in place. It does not use forward's outputs or
 * workspace.
 *
 * Limits: T, S and C are at most 2^29. Counting the tokens of the whole batch, (tokens + B) * Hv is
 * at most 2^30. In the convolution Hv is 1, and (tokens + B) * C is at most 2^56. */
#ifndef FASTATTN_RECURRENCE_H
#define FASTATTN_RECURRENCE_H

#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fastattn_recurrence_desc {
  uint64_t struct_size;
  fastattn_dtype dtype; /* FLOAT16, BFLOAT16 or FLOAT32 */
  int32_t reserved;     /* zero */
} fastattn_recurrence_desc;

FASTATTN_API fastattn_status fastattn_recurrence_plan_create(fastattn_context context,
                                                             const fastattn_recurrence_desc* desc,
                                                             fastattn_plan* plan);

/* ---- The delta rule ----
 *
 * Each value head has a state S[value, key]. For each token, with d = exp(log_decay):
 *
 *   S = S . diag(d);   S = S + beta * outer(v - S . k, k);   y = scale * S . q
 *
 * A decay per head is Gated DeltaNet, one per channel is KDA, and none is DeltaNet. Hv is a
 * positive multiple of H, and value head h uses q and k of head h / (Hv / H). K and V are 1 to 256.
 *
 * Any d from 0 to 1 is right, so log_decay may be -inf, and so is any beta from 0 to 2. A positive
 * log_decay within a length is a fault. The other inputs must be finite within a length. */

typedef struct fastattn_recurrence_delta_rule_forward_args {
  uint64_t struct_size;
  fastattn_tensor q;              /* [B, T, H, K] or [T, H, K] */
  fastattn_tensor k;              /* as q */
  fastattn_tensor v;              /* [B, T, Hv, V] */
  fastattn_tensor log_decay;      /* optional: [B, T, Hv] or [B, T, Hv, K], plan's or FLOAT32 */
  fastattn_tensor beta;           /* [B, T, Hv]: the plan's type or FLOAT32 */
  FASTATTN_OUT fastattn_tensor y; /* as v */
  fastattn_tensor state;          /* optional: FLOAT32 [B, Hv, V, K] */
  FASTATTN_OUT fastattn_tensor state_out; /* optional, as state; with slots, [S, Hv, V, K] */
  fastattn_tensor offsets;                /* ragged only, and required: INT32 [B + 1] */
  fastattn_tensor lengths;                /* optional, padded only: INT32 [B] */
  fastattn_tensor slots;                  /* optional: INT32 [B] */
  int32_t normalize; /* 1: first divide q by sqrt(sum(q * q) + 1e-6), and k likewise */
  int32_t has_scale; /* 0: the scale is 1 / sqrt(K) */
  double scale;
  void* workspace; /* optional: see core.h */
  uint64_t workspace_bytes;
} fastattn_recurrence_delta_rule_forward_args;

FASTATTN_API fastattn_status
fastattn_recurrence_delta_rule_forward(fastattn_plan plan, fastattn_stream stream,
                                       const fastattn_recurrence_delta_rule_forward_args* args);
FASTATTN_API fastattn_status fastattn_recurrence_delta_rule_forward_workspace_size(
    fastattn_plan plan, const fastattn_recurrence_delta_rule_forward_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_recurrence_delta_rule_forward_kernel_name(
    fastattn_plan plan, const fastattn_recurrence_delta_rule_forward_args* args, const char** name);

typedef struct fastattn_recurrence_delta_rule_backward_args {
  uint64_t struct_size;
  const fastattn_recurrence_delta_rule_forward_args* forward;
  fastattn_tensor dy;              /* as v */
  fastattn_tensor dstate_out;      /* optional: the gradient of the state that forward gave */
  FASTATTN_OUT fastattn_tensor dq; /* as q */
  FASTATTN_OUT fastattn_tensor dk; /* as q */
  FASTATTN_OUT fastattn_tensor dv; /* as v */
  FASTATTN_OUT fastattn_tensor dlog_decay; /* as log_decay, and absent if that is */
  FASTATTN_OUT fastattn_tensor dbeta;      /* as beta */
  FASTATTN_OUT fastattn_tensor dstate;     /* optional, as state; may be dstate_out's view */
  void* workspace;                         /* optional: see core.h */
  uint64_t workspace_bytes;
} fastattn_recurrence_delta_rule_backward_args;

FASTATTN_API fastattn_status
fastattn_recurrence_delta_rule_backward(fastattn_plan plan, fastattn_stream stream,
                                        const fastattn_recurrence_delta_rule_backward_args* args);
FASTATTN_API fastattn_status fastattn_recurrence_delta_rule_backward_workspace_size(
    fastattn_plan plan, const fastattn_recurrence_delta_rule_backward_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_recurrence_delta_rule_backward_kernel_name(
    fastattn_plan plan, const fastattn_recurrence_delta_rule_backward_args* args,
    const char** name);

/* ---- The short convolution ----
 *
 *   y[t] = bias + the sum over i of weight[:, i] * x[t - (W - 1) + i],   then optionally SiLU
 *
 * The state holds the W - 1 inputs before the first token, oldest first. A sequence with fewer
 * tokens keeps the newest rows of the old state. Either of x's last two axes may be contiguous. */

typedef struct fastattn_recurrence_short_conv_forward_args {
  uint64_t struct_size;
  fastattn_tensor x;              /* [B, T, C] or [T, C] */
  fastattn_tensor weight;         /* [C, W], with W from 1 to 8: the plan's type or FLOAT32 */
  fastattn_tensor bias;           /* optional: [C], the plan's type or FLOAT32 */
  FASTATTN_OUT fastattn_tensor y; /* as x */
  fastattn_tensor state;          /* optional: [B, W - 1, C] of the plan's type */
  FASTATTN_OUT fastattn_tensor state_out; /* optional, as state; with slots, [S, W - 1, C] */
  fastattn_tensor offsets;                /* ragged only, and required: INT32 [B + 1] */
  fastattn_tensor lengths;                /* optional, padded only: INT32 [B] */
  fastattn_tensor slots;                  /* optional: INT32 [B] */
  int32_t silu;                           /* 1: y = y * sigmoid(y) */
  int32_t reserved;                       /* zero */
  void* workspace;                        /* optional: see core.h */
  uint64_t workspace_bytes;
} fastattn_recurrence_short_conv_forward_args;

FASTATTN_API fastattn_status
fastattn_recurrence_short_conv_forward(fastattn_plan plan, fastattn_stream stream,
                                       const fastattn_recurrence_short_conv_forward_args* args);
FASTATTN_API fastattn_status fastattn_recurrence_short_conv_forward_workspace_size(
    fastattn_plan plan, const fastattn_recurrence_short_conv_forward_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_recurrence_short_conv_forward_kernel_name(
    fastattn_plan plan, const fastattn_recurrence_short_conv_forward_args* args, const char** name);

typedef struct fastattn_recurrence_short_conv_backward_args {
  uint64_t struct_size;
  const fastattn_recurrence_short_conv_forward_args* forward;
  fastattn_tensor dy;                   /* as x */
  fastattn_tensor dstate_out;           /* optional: the gradient of the state that forward gave */
  FASTATTN_OUT fastattn_tensor dx;      /* as x */
  FASTATTN_OUT fastattn_tensor dweight; /* as weight: summed over the batch; NaN after any fault */
  FASTATTN_OUT fastattn_tensor dbias;   /* as bias, and absent if that is; summed as dweight is */
  FASTATTN_OUT fastattn_tensor dstate;  /* optional, as state; may be dstate_out's view */
  void* workspace;                      /* optional: see core.h */
  uint64_t workspace_bytes;
} fastattn_recurrence_short_conv_backward_args;

FASTATTN_API fastattn_status
fastattn_recurrence_short_conv_backward(fastattn_plan plan, fastattn_stream stream,
                                        const fastattn_recurrence_short_conv_backward_args* args);
FASTATTN_API fastattn_status fastattn_recurrence_short_conv_backward_workspace_size(
    fastattn_plan plan, const fastattn_recurrence_short_conv_backward_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_recurrence_short_conv_backward_kernel_name(
    fastattn_plan plan, const fastattn_recurrence_short_conv_backward_args* args,
    const char** name);

#ifdef __cplusplus
}
#endif

#endif

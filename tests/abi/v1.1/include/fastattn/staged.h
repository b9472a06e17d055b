/* Attention's matrix products on their own, for callers who need the scores. softmax.h has the
 * stage between them.
 *
 *   scores_forward    S = scale * Q . Kt
 *   scores_backward   dQ = scale * dS . K;   dK = scale * dSt . Q
 *   values_forward    O = P . V
 *   values_backward   dP = dO . Vt;          dV = Pt . dO
 *
 * All tensors have the plan's type and any strides; sums are float32, and outputs are overwritten.
 *
 *            tensors of queries    tensors of keys    tensors of scores
 *   padded   [B, Sq, H, D]         [B, Sk, H, D]      [B, H, Sq, Sk]
 *   ragged   [Tq, H, D]            [Tk, H, D]         [N]
 *
 * A ragged batch needs offsets_q and offsets_k, INT32 [B + 1]: sequence b is rows offsets[b] to
 * offsets[b + 1]. Its scores are [H, Lq, Lk], unpadded, straight after those of sequence b - 1.
 * Outputs are 0 outside every sequence. Offsets that decrease or leave their tensor are a fault,
 * and so are scores that do not fit in N. The limits are those of attention.h, but for D. */
#ifndef FASTATTN_STAGED_H
#define FASTATTN_STAGED_H

#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fastattn_staged_desc {
  uint64_t struct_size;
  fastattn_dtype dtype; /* FLOAT16, BFLOAT16 or FLOAT32 */
  int32_t head_dim;     /* D, from 1 to 65536 */
} fastattn_staged_desc;

FASTATTN_API fastattn_status fastattn_staged_plan_create(fastattn_context context,
                                                         const fastattn_staged_desc* desc,
                                                         fastattn_plan* plan);

typedef struct fastattn_staged_scores_forward_args {
  uint64_t struct_size;
  fastattn_tensor q;
  fastattn_tensor k;
  FASTATTN_OUT fastattn_tensor scores;
  fastattn_tensor offsets_q;
  fastattn_tensor offsets_k;
  int32_t has_scale; /* 0: the scale is 1 / sqrt(D) */
  int32_t reserved;  /* zero */
  double scale;      /* any finite value */
  void* workspace;   /* optional: see core.h */
  uint64_t workspace_bytes;
} fastattn_staged_scores_forward_args;

FASTATTN_API fastattn_status fastattn_staged_scores_forward(
    fastattn_plan plan, fastattn_stream stream, const fastattn_staged_scores_forward_args* args);
FASTATTN_API fastattn_status fastattn_staged_scores_forward_workspace_size(
    fastattn_plan plan, const fastattn_staged_scores_forward_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_staged_scores_forward_kernel_name(
    fastattn_plan plan, const fastattn_staged_scores_forward_args* args, const char** name);

/* At least one output is given. An input that only the other needs may be absent. */
typedef struct fastattn_staged_scores_backward_args {
  uint64_t struct_size;
  fastattn_tensor q; /* for dk */
  fastattn_tensor k; /* for dq */
  fastattn_tensor dscores;
  FASTATTN_OUT fastattn_tensor dq;
  FASTATTN_OUT fastattn_tensor dk;
  fastattn_tensor offsets_q;
  fastattn_tensor offsets_k;
  int32_t has_scale; /* as in forward */
  int32_t reserved;
  double scale;
  void* workspace;
  uint64_t workspace_bytes;
} fastattn_staged_scores_backward_args;

FASTATTN_API fastattn_status fastattn_staged_scores_backward(
    fastattn_plan plan, fastattn_stream stream, const fastattn_staged_scores_backward_args* args);
FASTATTN_API fastattn_status fastattn_staged_scores_backward_workspace_size(
    fastattn_plan plan, const fastattn_staged_scores_backward_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_staged_scores_backward_kernel_name(
    fastattn_plan plan, const fastattn_staged_scores_backward_args* args, const char** name);

typedef struct fastattn_staged_values_forward_args {
  uint64_t struct_size;
  fastattn_tensor probabilities;    /* of scores */
  fastattn_tensor v;                /* of keys */
  FASTATTN_OUT fastattn_tensor out; /* of queries */
  fastattn_tensor offsets_q;
  fastattn_tensor offsets_k;
  void* workspace;
  uint64_t workspace_bytes;
} fastattn_staged_values_forward_args;

FASTATTN_API fastattn_status fastattn_staged_values_forward(
    fastattn_plan plan, fastattn_stream stream, const fastattn_staged_values_forward_args* args);
FASTATTN_API fastattn_status fastattn_staged_values_forward_workspace_size(
    fastattn_plan plan, const fastattn_staged_values_forward_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_staged_values_forward_kernel_name(
    fastattn_plan plan, const fastattn_staged_values_forward_args* args, const char** name);

/* At least one output is given. An input that only the other needs may be absent. */
typedef struct fastattn_staged_values_backward_args {
  uint64_t struct_size;
  fastattn_tensor probabilities; /* for dv */
  fastattn_tensor v;             /* for dprobabilities */
  fastattn_tensor dout;
  FASTATTN_OUT fastattn_tensor dprobabilities; /* if both are given, of probabilities' shape */
  FASTATTN_OUT fastattn_tensor dv;
  fastattn_tensor offsets_q;
  fastattn_tensor offsets_k;
  void* workspace;
  uint64_t workspace_bytes;
} fastattn_staged_values_backward_args;

FASTATTN_API fastattn_status fastattn_staged_values_backward(
    fastattn_plan plan, fastattn_stream stream, const fastattn_staged_values_backward_args* args);
FASTATTN_API fastattn_status fastattn_staged_values_backward_workspace_size(
    fastattn_plan plan, const fastattn_staged_values_backward_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_staged_values_backward_kernel_name(
    fastattn_plan plan, const fastattn_staged_values_backward_args* args, const char** name);

#ifdef __cplusplus
}
#endif

#endif

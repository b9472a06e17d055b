/* RWKV: the recurrences of versions 4 to 7, products with uint8 weights, and the blocks of
 * versions 4 and 7.
 *
 * Activations have the plan's type. Sums and the recurrent state are float32.
 *
 * State comes in and goes out through separate tensors, and each output may be the same view as
 * its input. An absent input is a fresh state, and an absent output is not written. A sequence cut
 * into several calls gives the same result up to rounding, gradients included.
 *
 * `lengths` is optional INT32 [B]: tokens past a length are not read, leave the state alone and
 * give zeros. With the optional INT32 `slots` [B], the output states are pools of S rows, read
 * and updated in place at row slots[b], and the input states are absent. A negative slot touches
 * nothing and gives zeros. A length outside 0 to T, a slot of S or more, or one that another
 * sequence has too, is a fault: that sequence's activations are NaN, and its state stays as it was.
 *
 * A backward call points to its forward call's arguments. It computes the states again, so it needs
 * the input state as it was, and refuses slots and a state that was updated in place. It does not
 * use forward's outputs or workspace. A faulty sequence's state passes its gradient through.
 *
 * Limits: B * T is at most 2^30, and any other extent at most 2^29. In WKV-6, WKV-7 and att7, N is
 * at most 128, and (tokens + B) * H at most 2^30, counting the tokens of the whole batch. In a
 * block, B * T times an inner width or a rank is at most 2^56 for RWKV-4, and 2^48 for RWKV-7. */
#ifndef FASTATTN_RWKV_H
#define FASTATTN_RWKV_H

#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fastattn_rwkv_desc {
  uint64_t struct_size;
  fastattn_dtype dtype; /* FLOAT16, BFLOAT16 or FLOAT32 */
  int32_t reserved;     /* zero */
} fastattn_rwkv_desc;

FASTATTN_API fastattn_status fastattn_rwkv_plan_create(fastattn_context context,
                                                       const fastattn_rwkv_desc* desc,
                                                       fastattn_plan* plan);

/* ---- WKV-4 ----
 *
 * For each token, from a fresh state (aa, bb, pp) of (0, 0, -1e30):
 *
 *   p = max(pp, u + k);   y = (e^(pp-p) aa + e^(u+k-p) v) / (e^(pp-p) bb + e^(u+k-p))
 *   q = max(pp + w, k);   aa = e^(pp+w-q) aa + e^(k-q) v;   bb = e^(pp+w-q) bb + e^(k-q);   pp = q
 *
 * The three tensors of a state are FLOAT32 [B, C], and are given or absent together. */

typedef struct fastattn_rwkv_wkv4_forward_args {
  uint64_t struct_size;
  fastattn_tensor w;              /* FLOAT32 [C]: -exp(time_decay) */
  fastattn_tensor u;              /* FLOAT32 [C]: time_first */
  fastattn_tensor k;              /* [B, T, C] */
  fastattn_tensor v;              /* as k */
  FASTATTN_OUT fastattn_tensor y; /* as k */
  fastattn_tensor aa;             /* optional, with bb and pp: the state before */
  fastattn_tensor bb;
  fastattn_tensor pp;
  FASTATTN_OUT fastattn_tensor aa_out; /* optional: the state after; with slots, pools [S, C] */
  FASTATTN_OUT fastattn_tensor bb_out;
  FASTATTN_OUT fastattn_tensor pp_out;
  fastattn_tensor lengths; /* optional: INT32 [B] */
  fastattn_tensor slots;   /* optional: INT32 [B] */
  void* workspace;         /* optional: see core.h */
  uint64_t workspace_bytes;
} fastattn_rwkv_wkv4_forward_args;

FASTATTN_API fastattn_status fastattn_rwkv_wkv4_forward(
    fastattn_plan plan, fastattn_stream stream, const fastattn_rwkv_wkv4_forward_args* args);
FASTATTN_API fastattn_status fastattn_rwkv_wkv4_forward_workspace_size(
    fastattn_plan plan, const fastattn_rwkv_wkv4_forward_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_rwkv_wkv4_forward_kernel_name(
    fastattn_plan plan, const fastattn_rwkv_wkv4_forward_args* args, const char** name);

typedef struct fastattn_rwkv_wkv4_backward_args {
  uint64_t struct_size;
  const fastattn_rwkv_wkv4_forward_args* forward;
  fastattn_tensor dy;      /* as k */
  fastattn_tensor daa_out; /* optional: the gradient of the state that forward gave */
  fastattn_tensor dbb_out;
  fastattn_tensor dpp_out;
  FASTATTN_OUT fastattn_tensor dw;  /* FLOAT32 [C], summed over the batch; NaN after any fault */
  FASTATTN_OUT fastattn_tensor du;  /* as dw */
  FASTATTN_OUT fastattn_tensor dk;  /* as k */
  FASTATTN_OUT fastattn_tensor dv;  /* as k */
  FASTATTN_OUT fastattn_tensor daa; /* optional, as aa; each may be the same view as its _out */
  FASTATTN_OUT fastattn_tensor dbb;
  FASTATTN_OUT fastattn_tensor dpp;
  void* workspace; /* optional: see core.h */
  uint64_t workspace_bytes;
} fastattn_rwkv_wkv4_backward_args;

FASTATTN_API fastattn_status fastattn_rwkv_wkv4_backward(
    fastattn_plan plan, fastattn_stream stream, const fastattn_rwkv_wkv4_backward_args* args);
FASTATTN_API fastattn_status fastattn_rwkv_wkv4_backward_workspace_size(
    fastattn_plan plan, const fastattn_rwkv_wkv4_backward_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_rwkv_wkv4_backward_kernel_name(
    fastattn_plan plan, const fastattn_rwkv_wkv4_backward_args* args, const char** name);

/* ---- WKV-5, WKV-6 and WKV-7 ----
 *
 * Each head has a state S[value, key] of N by N, fresh at zero. For each token, with the vectors of
 * one head and d = exp(log_decay):
 *
 *   WKV-6:  y = S . r + v * sum(r * u * k);   then S = S . diag(d) + outer(v, k)
 *   WKV-7:  S = S . diag(d) + outer(S . a, b) + outer(v, k);   then y = S . r
 *
 * WKV-5 is WKV-6 with one decay for all tokens. There is no factor of 1 / sqrt(N). Any d from 0 to
 * 1 is right, so log_decay may be -inf. A positive one within a length is a fault of its sequence,
 * and in WKV-5 of every sequence with a token. The other inputs must be finite within a length.
 *
 * The streams are a padded batch [B, T, H, N], or a ragged one [T, H, N] with offsets. Rows outside
 * every sequence give zeros. Offsets that decrease or lie outside 0 to T are a fault. */

typedef struct fastattn_rwkv_wkv6_forward_args {
  uint64_t struct_size;
  fastattn_tensor r;              /* [B, T, H, N] or [T, H, N] */
  fastattn_tensor k;              /* as r */
  fastattn_tensor v;              /* as r */
  fastattn_tensor log_decay;      /* r's shape, or [H, N] for WKV-5: the plan's type or FLOAT32 */
  fastattn_tensor u;              /* [H, N]: the plan's type or FLOAT32 */
  FASTATTN_OUT fastattn_tensor y; /* as r */
  fastattn_tensor state;          /* optional: FLOAT32 [B, H, N, N] */
  FASTATTN_OUT fastattn_tensor state_out; /* optional, as state; with slots, a pool [S, H, N, N] */
  fastattn_tensor offsets;                /* ragged only, and required: INT32 [B + 1] */
  fastattn_tensor lengths;                /* optional, padded only: INT32 [B] */
  fastattn_tensor slots;                  /* optional: INT32 [B] */
  void* workspace;                        /* optional: see core.h */
  uint64_t workspace_bytes;
} fastattn_rwkv_wkv6_forward_args;

FASTATTN_API fastattn_status fastattn_rwkv_wkv6_forward(
    fastattn_plan plan, fastattn_stream stream, const fastattn_rwkv_wkv6_forward_args* args);
FASTATTN_API fastattn_status fastattn_rwkv_wkv6_forward_workspace_size(
    fastattn_plan plan, const fastattn_rwkv_wkv6_forward_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_rwkv_wkv6_forward_kernel_name(
    fastattn_plan plan, const fastattn_rwkv_wkv6_forward_args* args, const char** name);

typedef struct fastattn_rwkv_wkv6_backward_args {
  uint64_t struct_size;
  const fastattn_rwkv_wkv6_forward_args* forward;
  fastattn_tensor dy;              /* as r */
  fastattn_tensor dstate_out;      /* optional: the gradient of the state that forward gave */
  FASTATTN_OUT fastattn_tensor dr; /* as r */
  FASTATTN_OUT fastattn_tensor dk; /* as r */
  FASTATTN_OUT fastattn_tensor dv; /* as r */
  FASTATTN_OUT fastattn_tensor dlog_decay; /* as log_decay; [H, N] is summed as du is */
  FASTATTN_OUT fastattn_tensor du;     /* as u: summed over the batch, and NaN after any fault */
  FASTATTN_OUT fastattn_tensor dstate; /* optional, as state; may be the same view as dstate_out */
  void* workspace;                     /* optional: see core.h */
  uint64_t workspace_bytes;
} fastattn_rwkv_wkv6_backward_args;

FASTATTN_API fastattn_status fastattn_rwkv_wkv6_backward(
    fastattn_plan plan, fastattn_stream stream, const fastattn_rwkv_wkv6_backward_args* args);
FASTATTN_API fastattn_status fastattn_rwkv_wkv6_backward_workspace_size(
    fastattn_plan plan, const fastattn_rwkv_wkv6_backward_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_rwkv_wkv6_backward_kernel_name(
    fastattn_plan plan, const fastattn_rwkv_wkv6_backward_args* args, const char** name);

typedef struct fastattn_rwkv_wkv7_forward_args {
  uint64_t struct_size;
  fastattn_tensor r;                      /* [B, T, H, N] or [T, H, N] */
  fastattn_tensor k;                      /* as r */
  fastattn_tensor v;                      /* as r */
  fastattn_tensor log_decay;              /* r's shape: the plan's type or FLOAT32 */
  fastattn_tensor a;                      /* as r */
  fastattn_tensor b;                      /* as r */
  FASTATTN_OUT fastattn_tensor y;         /* as r */
  fastattn_tensor state;                  /* optional: FLOAT32 [B, H, N, N] */
  FASTATTN_OUT fastattn_tensor state_out; /* optional, as state; with slots, a pool [S, H, N, N] */
  fastattn_tensor offsets;                /* ragged only, and required: INT32 [B + 1] */
  fastattn_tensor lengths;                /* optional, padded only: INT32 [B] */
  fastattn_tensor slots;                  /* optional: INT32 [B] */
  void* workspace;                        /* optional: see core.h */
  uint64_t workspace_bytes;
} fastattn_rwkv_wkv7_forward_args;

FASTATTN_API fastattn_status fastattn_rwkv_wkv7_forward(
    fastattn_plan plan, fastattn_stream stream, const fastattn_rwkv_wkv7_forward_args* args);
FASTATTN_API fastattn_status fastattn_rwkv_wkv7_forward_workspace_size(
    fastattn_plan plan, const fastattn_rwkv_wkv7_forward_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_rwkv_wkv7_forward_kernel_name(
    fastattn_plan plan, const fastattn_rwkv_wkv7_forward_args* args, const char** name);

typedef struct fastattn_rwkv_wkv7_backward_args {
  uint64_t struct_size;
  const fastattn_rwkv_wkv7_forward_args* forward;
  fastattn_tensor dy;              /* as r */
  fastattn_tensor dstate_out;      /* optional: the gradient of the state that forward gave */
  FASTATTN_OUT fastattn_tensor dr; /* as r */
  FASTATTN_OUT fastattn_tensor dk; /* as r */
  FASTATTN_OUT fastattn_tensor dv; /* as r */
  FASTATTN_OUT fastattn_tensor dlog_decay; /* as log_decay */
  FASTATTN_OUT fastattn_tensor da;         /* as r */
  FASTATTN_OUT fastattn_tensor db;         /* as r */
  FASTATTN_OUT fastattn_tensor dstate; /* optional, as state; may be the same view as dstate_out */
  void* workspace;                     /* optional: see core.h */
  uint64_t workspace_bytes;
} fastattn_rwkv_wkv7_backward_args;

FASTATTN_API fastattn_status fastattn_rwkv_wkv7_backward(
    fastattn_plan plan, fastattn_stream stream, const fastattn_rwkv_wkv7_backward_args* args);
FASTATTN_API fastattn_status fastattn_rwkv_wkv7_backward_workspace_size(
    fastattn_plan plan, const fastattn_rwkv_wkv7_backward_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_rwkv_wkv7_backward_kernel_name(
    fastattn_plan plan, const fastattn_rwkv_wkv7_backward_args* args, const char** name);

/* ---- Products ---- */

/* Weights W[in, out]. They are fast with either axis contiguous and the other aligned to 16 bytes,
 * so a checkpoint's [out, in] matrix is a view. UINT8 weights Q stand for
 *
 *   W[j, m] = (Q[j, m] + 0.5) * rx[m] * ry[j] + mx[m] + my[j] */
typedef struct fastattn_rwkv_matrix {
  uint64_t struct_size;
  fastattn_tensor weight; /* [N, M]: FLOAT16, BFLOAT16, FLOAT32 or UINT8 */
  /* For UINT8 only, all of one type: FLOAT32 or the plan's. */
  fastattn_tensor mx; /* [M] */
  fastattn_tensor rx; /* [M] */
  fastattn_tensor my; /* [N] */
  fastattn_tensor ry; /* [N] */
} fastattn_rwkv_matrix;

/* In float32, each step on the result of the last:
 *
 *   1. If N > M, subtract the row minima (my), then the column minima (mx). Otherwise mx first.
 *   2. Divide by the column maxima cx, then by the row maxima cy. A maximum of 0 gives 0.
 *   3. Q = clamp(floor(256 * value), 0, 255);   rx = cx / 16;   ry = cy / 16.
 *
 * A weight that is not finite makes scales NaN or infinite. */
typedef struct fastattn_rwkv_quantize_args {
  uint64_t struct_size;
  fastattn_tensor weight; /* [N, M], not empty: FLOAT16, BFLOAT16 or FLOAT32 */
  FASTATTN_OUT const fastattn_rwkv_matrix* quantized; /* with UINT8 weights */
  void* workspace;                                    /* optional: see core.h */
  uint64_t workspace_bytes;
} fastattn_rwkv_quantize_args;

FASTATTN_API fastattn_status fastattn_rwkv_quantize(fastattn_plan plan, fastattn_stream stream,
                                                    const fastattn_rwkv_quantize_args* args);
FASTATTN_API fastattn_status fastattn_rwkv_quantize_workspace_size(
    fastattn_plan plan, const fastattn_rwkv_quantize_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_rwkv_quantize_kernel_name(
    fastattn_plan plan, const fastattn_rwkv_quantize_args* args, const char** name);

/* y = x . W for UINT8 weights, the same bit for bit on every run. */
typedef struct fastattn_rwkv_mm8_seq_args {
  uint64_t struct_size;
  fastattn_tensor x; /* [B, N]; for mm8_one, [N] */
  const fastattn_rwkv_matrix* matrix;
  FASTATTN_OUT fastattn_tensor y; /* [B, M], or [M]: the plan's type or FLOAT32 */
  int32_t accumulate;             /* 1: add to y */
  int32_t reserved;               /* zero */
  void* workspace;                /* optional: see core.h */
  uint64_t workspace_bytes;
} fastattn_rwkv_mm8_seq_args;
typedef fastattn_rwkv_mm8_seq_args fastattn_rwkv_mm8_one_args;

FASTATTN_API fastattn_status fastattn_rwkv_mm8_seq(fastattn_plan plan, fastattn_stream stream,
                                                   const fastattn_rwkv_mm8_seq_args* args);
FASTATTN_API fastattn_status fastattn_rwkv_mm8_seq_workspace_size(
    fastattn_plan plan, const fastattn_rwkv_mm8_seq_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_rwkv_mm8_seq_kernel_name(
    fastattn_plan plan, const fastattn_rwkv_mm8_seq_args* args, const char** name);
FASTATTN_API fastattn_status fastattn_rwkv_mm8_one(fastattn_plan plan, fastattn_stream stream,
                                                   const fastattn_rwkv_mm8_one_args* args);
FASTATTN_API fastattn_status fastattn_rwkv_mm8_one_workspace_size(
    fastattn_plan plan, const fastattn_rwkv_mm8_one_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_rwkv_mm8_one_kernel_name(
    fastattn_plan plan, const fastattn_rwkv_mm8_one_args* args, const char** name);

/* c = a . b, through cuBLAS on a GPU. */
typedef struct fastattn_rwkv_gemm_args {
  uint64_t struct_size;
  fastattn_tensor a;              /* [K], [M, K] or [batch, M, K] */
  fastattn_tensor b;              /* [K, N], or with a batch also [batch, K, N] */
  FASTATTN_OUT fastattn_tensor c; /* with a's shape but N for K: the plan's type or FLOAT32 */
  void* workspace;                /* optional: see core.h */
  uint64_t workspace_bytes;
} fastattn_rwkv_gemm_args;

FASTATTN_API fastattn_status fastattn_rwkv_gemm(fastattn_plan plan, fastattn_stream stream,
                                                const fastattn_rwkv_gemm_args* args);
FASTATTN_API fastattn_status fastattn_rwkv_gemm_workspace_size(fastattn_plan plan,
                                                               const fastattn_rwkv_gemm_args* args,
                                                               uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_rwkv_gemm_kernel_name(fastattn_plan plan,
                                                            const fastattn_rwkv_gemm_args* args,
                                                            const char** name);

/* ---- RWKV-4's blocks, and the head ----
 *
 * x is [B, T, C] for the _seq operations, and [B, C] for _one and head. Vectors are [C], of the
 * plan's type or FLOAT32. The shift state sx is [B, C] of the plan's type, and fresh at zero.
 *
 *   z[t] = LayerNorm(x[t]), with eps 1e-5 and rounded to the plan's type;   z[-1] = sx
 *   mix(m) = z[t] * m + z[t - 1] * (1 - m);   sx_out = the last z */

/* out = x + (sigmoid(mix(r_mix) . receptance) * WKV(mix(k_mix) . key, mix(v_mix) . value)) . output
 *
 * The WKV's k and v stay float32. With A the matrices' inner width, usually C, its tensors are [A]
 * and [B, A]. */
typedef struct fastattn_rwkv_att_seq_args {
  uint64_t struct_size;
  fastattn_tensor x;
  FASTATTN_OUT fastattn_tensor out; /* as x; may be the same view */
  FASTATTN_OUT fastattn_tensor z;   /* optional, as x */
  fastattn_tensor ln_weight;
  fastattn_tensor ln_bias;
  fastattn_tensor k_mix;
  fastattn_tensor v_mix;
  fastattn_tensor r_mix;
  const fastattn_rwkv_matrix* key;        /* [C, A] */
  const fastattn_rwkv_matrix* value;      /* [C, A] */
  const fastattn_rwkv_matrix* receptance; /* [C, A] */
  const fastattn_rwkv_matrix* output;     /* [A, C] */
  fastattn_tensor w;                      /* FLOAT32 [A], as in WKV-4 */
  fastattn_tensor u;                      /* as w */
  fastattn_tensor sx;                     /* optional, as are the other states */
  fastattn_tensor aa;
  fastattn_tensor bb;
  fastattn_tensor pp;
  FASTATTN_OUT fastattn_tensor sx_out;
  FASTATTN_OUT fastattn_tensor aa_out;
  FASTATTN_OUT fastattn_tensor bb_out;
  FASTATTN_OUT fastattn_tensor pp_out;
  fastattn_tensor lengths; /* optional: INT32 [B] */
  fastattn_tensor slots;   /* optional: INT32 [B] */
  void* workspace;         /* optional: see core.h */
  uint64_t workspace_bytes;
} fastattn_rwkv_att_seq_args;
typedef fastattn_rwkv_att_seq_args fastattn_rwkv_att_one_args;

FASTATTN_API fastattn_status fastattn_rwkv_att_seq(fastattn_plan plan, fastattn_stream stream,
                                                   const fastattn_rwkv_att_seq_args* args);
FASTATTN_API fastattn_status fastattn_rwkv_att_seq_workspace_size(
    fastattn_plan plan, const fastattn_rwkv_att_seq_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_rwkv_att_seq_kernel_name(
    fastattn_plan plan, const fastattn_rwkv_att_seq_args* args, const char** name);
FASTATTN_API fastattn_status fastattn_rwkv_att_one(fastattn_plan plan, fastattn_stream stream,
                                                   const fastattn_rwkv_att_one_args* args);
FASTATTN_API fastattn_status fastattn_rwkv_att_one_workspace_size(
    fastattn_plan plan, const fastattn_rwkv_att_one_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_rwkv_att_one_kernel_name(
    fastattn_plan plan, const fastattn_rwkv_att_one_args* args, const char** name);

/* out = scale * (x + sigmoid(mix(r_mix) . receptance) * (relu(mix(k_mix) . key)^2 . value)) */
typedef struct fastattn_rwkv_ffn_seq_args {
  uint64_t struct_size;
  fastattn_tensor x;
  FASTATTN_OUT fastattn_tensor out; /* as x; may be the same view */
  FASTATTN_OUT fastattn_tensor z;   /* optional, as x */
  fastattn_tensor ln_weight;
  fastattn_tensor ln_bias;
  fastattn_tensor k_mix;
  fastattn_tensor r_mix;
  const fastattn_rwkv_matrix* key;        /* [C, F] */
  const fastattn_rwkv_matrix* value;      /* [F, C] */
  const fastattn_rwkv_matrix* receptance; /* [C, C] */
  fastattn_tensor sx;
  FASTATTN_OUT fastattn_tensor sx_out;
  fastattn_tensor lengths; /* optional: INT32 [B] */
  fastattn_tensor slots;   /* optional: INT32 [B] */
  int32_t has_scale;       /* 0: the scale is 1 */
  int32_t reserved;        /* zero */
  double scale;            /* a model in float16 halves x after every sixth layer */
  void* workspace;         /* optional: see core.h */
  uint64_t workspace_bytes;
} fastattn_rwkv_ffn_seq_args;
typedef fastattn_rwkv_ffn_seq_args fastattn_rwkv_ffn_one_args;

FASTATTN_API fastattn_status fastattn_rwkv_ffn_seq(fastattn_plan plan, fastattn_stream stream,
                                                   const fastattn_rwkv_ffn_seq_args* args);
FASTATTN_API fastattn_status fastattn_rwkv_ffn_seq_workspace_size(
    fastattn_plan plan, const fastattn_rwkv_ffn_seq_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_rwkv_ffn_seq_kernel_name(
    fastattn_plan plan, const fastattn_rwkv_ffn_seq_args* args, const char** name);
FASTATTN_API fastattn_status fastattn_rwkv_ffn_one(fastattn_plan plan, fastattn_stream stream,
                                                   const fastattn_rwkv_ffn_one_args* args);
FASTATTN_API fastattn_status fastattn_rwkv_ffn_one_workspace_size(
    fastattn_plan plan, const fastattn_rwkv_ffn_one_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_rwkv_ffn_one_kernel_name(
    fastattn_plan plan, const fastattn_rwkv_ffn_one_args* args, const char** name);

/* logits = LayerNorm(x) . matrix */
typedef struct fastattn_rwkv_head_args {
  uint64_t struct_size;
  fastattn_tensor x;
  fastattn_tensor ln_weight;
  fastattn_tensor ln_bias;
  const fastattn_rwkv_matrix* matrix;  /* [C, V] */
  FASTATTN_OUT fastattn_tensor logits; /* [B, V]: the plan's type or FLOAT32 */
  void* workspace;                     /* optional: see core.h */
  uint64_t workspace_bytes;
} fastattn_rwkv_head_args;

FASTATTN_API fastattn_status fastattn_rwkv_head(fastattn_plan plan, fastattn_stream stream,
                                                const fastattn_rwkv_head_args* args);
FASTATTN_API fastattn_status fastattn_rwkv_head_workspace_size(fastattn_plan plan,
                                                               const fastattn_rwkv_head_args* args,
                                                               uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_rwkv_head_kernel_name(fastattn_plan plan,
                                                            const fastattn_rwkv_head_args* args,
                                                            const char** name);

/* ---- RWKV-7's blocks ----
 *
 * x is [B, C] for the _one operations. For _seq it is a padded batch [B, T, C], or a ragged one
 * [T, C] with offsets, as in WKV-7. Every vector is FLOAT32. z and the shift state sx are as in
 * RWKV-4's blocks, but a mixture's vector weighs the token before:
 *
 *   mix(m) = z[t] + (z[t - 1] - z[t]) * m */

/* With H heads of N channels, and an inner width A = H * N that is usually C:
 *
 *   r = mix(x_r) . receptance;   k0 = mix(x_k) . key;   v = mix(x_v) . value
 *   log_decay = -exp(-0.5) * sigmoid(w0 + tanh(mix(x_w) . w1) . w2)
 *   alpha = sigmoid(a0 + mix(x_a) . a1 . a2);   g = sigmoid(mix(x_g) . g1) . g2
 *   kappa = k0 * k_k, divided by the larger of its head's L2 norm and 1e-12
 *   k = k0 * (1 + (alpha - 1) * k_a)
 *   with v_first:  v += (v_first - v) * sigmoid(v0 + mix(x_v) . v1 . v2)
 *   y = WKV-7(r, k, v, log_decay, a = -kappa, b = kappa * alpha)
 *   out = x + ((GroupNorm(y) + v * the head's sum(r * k * r_k)) * g) . output
 *
 * GroupNorm is over each head, with eps 64e-5. A model's first layer is given v_first_out, and each
 * later one v_first, v0, v1 and v2. The low-rank pairs have the plan's type, and each has a rank R
 * of its own. They are fast with either axis contiguous and the other aligned to 16 bytes. */
typedef struct fastattn_rwkv_att7_seq_args {
  uint64_t struct_size;
  fastattn_tensor x;
  FASTATTN_OUT fastattn_tensor out;         /* as x; may be the same view */
  fastattn_tensor v_first;                  /* optional, with v0, v1 and v2: as x, but A for C */
  FASTATTN_OUT fastattn_tensor v_first_out; /* optional, only without v_first: receives v */
  fastattn_tensor ln_weight;                /* [C], as are ln_bias and the six mixtures' vectors */
  fastattn_tensor ln_bias;
  fastattn_tensor x_r;
  fastattn_tensor x_w;
  fastattn_tensor x_k;
  fastattn_tensor x_v;
  fastattn_tensor x_a;
  fastattn_tensor x_g;
  const fastattn_rwkv_matrix* receptance; /* [C, A] */
  const fastattn_rwkv_matrix* key;        /* [C, A] */
  const fastattn_rwkv_matrix* value;      /* [C, A] */
  const fastattn_rwkv_matrix* output;     /* [A, C] */
  fastattn_tensor w0;                     /* [A], as are a0 and v0 */
  fastattn_tensor w1;                     /* [C, R], as are a1, v1 and g1 */
  fastattn_tensor w2;                     /* [R, A], as are a2, v2 and g2 */
  fastattn_tensor a0;
  fastattn_tensor a1;
  fastattn_tensor a2;
  fastattn_tensor v0;
  fastattn_tensor v1;
  fastattn_tensor v2;
  fastattn_tensor g1;
  fastattn_tensor g2;
  fastattn_tensor k_k;         /* [A] */
  fastattn_tensor k_a;         /* [A] */
  fastattn_tensor r_k;         /* [H, N], which gives the heads */
  fastattn_tensor ln_x_weight; /* [A]: GroupNorm's */
  fastattn_tensor ln_x_bias;   /* [A] */
  fastattn_tensor sx;          /* optional, as are the other states */
  fastattn_tensor state;       /* FLOAT32 [B, H, N, N], as in WKV-7 */
  FASTATTN_OUT fastattn_tensor sx_out;
  FASTATTN_OUT fastattn_tensor state_out;
  fastattn_tensor offsets; /* ragged only, and required: INT32 [B + 1] */
  fastattn_tensor lengths; /* optional, but not with offsets: INT32 [B] */
  fastattn_tensor slots;   /* optional: INT32 [B] */
  void* workspace;         /* optional: see core.h */
  uint64_t workspace_bytes;
} fastattn_rwkv_att7_seq_args;
typedef fastattn_rwkv_att7_seq_args fastattn_rwkv_att7_one_args;

FASTATTN_API fastattn_status fastattn_rwkv_att7_seq(fastattn_plan plan, fastattn_stream stream,
                                                    const fastattn_rwkv_att7_seq_args* args);
FASTATTN_API fastattn_status fastattn_rwkv_att7_seq_workspace_size(
    fastattn_plan plan, const fastattn_rwkv_att7_seq_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_rwkv_att7_seq_kernel_name(
    fastattn_plan plan, const fastattn_rwkv_att7_seq_args* args, const char** name);
FASTATTN_API fastattn_status fastattn_rwkv_att7_one(fastattn_plan plan, fastattn_stream stream,
                                                    const fastattn_rwkv_att7_one_args* args);
FASTATTN_API fastattn_status fastattn_rwkv_att7_one_workspace_size(
    fastattn_plan plan, const fastattn_rwkv_att7_one_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_rwkv_att7_one_kernel_name(
    fastattn_plan plan, const fastattn_rwkv_att7_one_args* args, const char** name);

/* out = x + relu(mix(x_k) . key)^2 . value */
typedef struct fastattn_rwkv_ffn7_seq_args {
  uint64_t struct_size;
  fastattn_tensor x;
  FASTATTN_OUT fastattn_tensor out; /* as x; may be the same view */
  fastattn_tensor ln_weight;        /* [C], as are ln_bias and x_k */
  fastattn_tensor ln_bias;
  fastattn_tensor x_k;
  const fastattn_rwkv_matrix* key;     /* [C, F] */
  const fastattn_rwkv_matrix* value;   /* [F, C] */
  fastattn_tensor sx;                  /* optional */
  FASTATTN_OUT fastattn_tensor sx_out; /* optional */
  fastattn_tensor offsets;             /* ragged only, and required: INT32 [B + 1] */
  fastattn_tensor lengths;             /* optional, but not with offsets: INT32 [B] */
  fastattn_tensor slots;               /* optional: INT32 [B] */
  void* workspace;                     /* optional: see core.h */
  uint64_t workspace_bytes;
} fastattn_rwkv_ffn7_seq_args;
typedef fastattn_rwkv_ffn7_seq_args fastattn_rwkv_ffn7_one_args;

FASTATTN_API fastattn_status fastattn_rwkv_ffn7_seq(fastattn_plan plan, fastattn_stream stream,
                                                    const fastattn_rwkv_ffn7_seq_args* args);
FASTATTN_API fastattn_status fastattn_rwkv_ffn7_seq_workspace_size(
    fastattn_plan plan, const fastattn_rwkv_ffn7_seq_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_rwkv_ffn7_seq_kernel_name(
    fastattn_plan plan, const fastattn_rwkv_ffn7_seq_args* args, const char** name);
FASTATTN_API fastattn_status fastattn_rwkv_ffn7_one(fastattn_plan plan, fastattn_stream stream,
                                                    const fastattn_rwkv_ffn7_one_args* args);
FASTATTN_API fastattn_status fastattn_rwkv_ffn7_one_workspace_size(
    fastattn_plan plan, const fastattn_rwkv_ffn7_one_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_rwkv_ffn7_one_kernel_name(
    fastattn_plan plan, const fastattn_rwkv_ffn7_one_args* args, const char** name);

#ifdef __cplusplus
}
#endif

#endif

/* The transducer: its joint, the RNN-T and TDT losses, and each loss fused with the joint and the
 * projection between them.
 *
 * Utterance b has T_b frames and U_b labels, hence G_b = U_b + 1 predictor rows, and a node for
 * each t < T_b and u < G_b. A tensor of nodes is padded, [B, T, G, .], or packed, [N, .], where
 * node (b, t, u) is row t * G_b + u after the rows of the earlier utterances. Padding is never
 * read, and rows of a packed output past the last node are 0.
 *
 * The host knows only B * T * G, often twice the count of nodes. The optional max_nodes (0: none)
 * is a closer bound, which sizes a call's memory.
 *
 * These are faults: a length below 0 or past its extent, a label outside 0 to V - 1, and nodes
 * that do not fit in a packed tensor or in max_nodes. The faulty utterance's outputs are NaN, and
 * so are dweight and dbias.
 *
 * Limits: B * T * G and N are at most 2^30, and T, G, H and V at most 2^29. */
#ifndef FASTATTN_TRANSDUCER_H
#define FASTATTN_TRANSDUCER_H

#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef int32_t fastattn_activation;
enum {
  FASTATTN_ACTIVATION_NONE = 0,
  FASTATTN_ACTIVATION_RELU = 1,
  FASTATTN_ACTIVATION_TANH = 2,
  FASTATTN_ACTIVATION_SIGMOID = 3
};

typedef struct fastattn_transducer_desc {
  uint64_t struct_size;
  fastattn_dtype dtype;           /* FLOAT16, BFLOAT16 or FLOAT32; for the joint, FLOAT64 too */
  fastattn_activation activation; /* of the joint, fused or not */
  int32_t log_probabilities;      /* 1: the unfused loss takes these in place of logits */
  int32_t reserved;               /* zero */
} fastattn_transducer_desc;

FASTATTN_API fastattn_status fastattn_transducer_plan_create(fastattn_context context,
                                                             const fastattn_transducer_desc* desc,
                                                             fastattn_plan* plan);

/* ---- The joint ----
 *
 *   h = activation(f[b, t] + g[b, u]) * M / (1 - dropout_p)
 *
 * M depends on (b, t, u) and the feature, so it is the same padded, packed and fused. */

typedef struct fastattn_transducer_joint_forward_args {
  uint64_t struct_size;
  fastattn_tensor f;                /* [B, T, H] */
  fastattn_tensor g;                /* [B, G, H] */
  fastattn_tensor f_lengths;        /* INT32 [B]: T_b */
  fastattn_tensor g_lengths;        /* INT32 [B]: G_b */
  FASTATTN_OUT fastattn_tensor out; /* h: [B, T, G, H], or packed [N, H] */
  /* Optional output: BOOL or UINT8 of out's shape, 1 where dropout keeps and a ReLU passes. It is
   * 0 outside the nodes. */
  FASTATTN_OUT fastattn_tensor mask;
  int64_t max_nodes;
  double fill;      /* what a padded out holds outside the nodes */
  double dropout_p; /* from 0 to 1 */
  fastattn_rng rng;
  void* workspace; /* optional: see core.h */
  uint64_t workspace_bytes;
} fastattn_transducer_joint_forward_args;

FASTATTN_API fastattn_status fastattn_transducer_joint_forward(
    fastattn_plan plan, fastattn_stream stream, const fastattn_transducer_joint_forward_args* args);
FASTATTN_API fastattn_status fastattn_transducer_joint_forward_workspace_size(
    fastattn_plan plan, const fastattn_transducer_joint_forward_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_transducer_joint_forward_kernel_name(
    fastattn_plan plan, const fastattn_transducer_joint_forward_args* args, const char** name);

/* Fields that forward also has must have forward's values. Gradients are 0 past the lengths,
 * summed in at least float32, and the same bit for bit on every run. */
typedef struct fastattn_transducer_joint_backward_args {
  uint64_t struct_size;
  fastattn_tensor f; /* f and g may be absent with no activation, or with a ReLU and a mask */
  fastattn_tensor g;
  fastattn_tensor f_lengths;
  fastattn_tensor g_lengths;
  fastattn_tensor dout;            /* as out */
  fastattn_tensor mask;            /* optional: forward's, in place of recomputing it */
  FASTATTN_OUT fastattn_tensor df; /* [B, T, H] */
  FASTATTN_OUT fastattn_tensor dg; /* [B, G, H] */
  int64_t max_nodes;
  double dropout_p;
  fastattn_rng rng;
  void* workspace;
  uint64_t workspace_bytes;
} fastattn_transducer_joint_backward_args;

FASTATTN_API fastattn_status
fastattn_transducer_joint_backward(fastattn_plan plan, fastattn_stream stream,
                                   const fastattn_transducer_joint_backward_args* args);
FASTATTN_API fastattn_status fastattn_transducer_joint_backward_workspace_size(
    fastattn_plan plan, const fastattn_transducer_joint_backward_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_transducer_joint_backward_kernel_name(
    fastattn_plan plan, const fastattn_transducer_joint_backward_args* args, const char** name);

/* ---- The loss ----
 *
 * The cost is -log of the summed probability of all alignments. An utterance with none, or with no
 * frames, has cost +inf and a zero gradient. Logits may be -inf, and a NaN or +inf makes the
 * utterance's results NaN. With K and E a node's posteriors of leaving by the blank and by its
 * label y, and E multiplied by 1 + fastemit:
 *
 *   dz[v] = dcosts[b] * clip(softmax(z)[v] * (K + E) - [v = blank] * K - [v = y] * E, clamp)
 *
 * For log-probabilities the softmax term is absent. */

typedef struct fastattn_transducer_loss_forward_args {
  uint64_t struct_size;
  fastattn_tensor logits;             /* [B, T, G, V], or packed [N, V] */
  fastattn_tensor labels;             /* INT32 [B, U] */
  fastattn_tensor frame_lengths;      /* INT32 [B]: T_b */
  fastattn_tensor label_lengths;      /* INT32 [B]: U_b, at most U and G - 1 */
  FASTATTN_OUT fastattn_tensor costs; /* FLOAT32 [B] */
  int64_t blank;                      /* from 0 to V - 1 */
  int64_t max_nodes;
  /* What backward needs, written by forward: at least <op>_saved_size bytes on the device, aligned
   * as a workspace. NULL if there will be no backward. */
  void* saved;
  uint64_t saved_bytes;
  void* workspace; /* optional: see core.h */
  uint64_t workspace_bytes;
} fastattn_transducer_loss_forward_args;

FASTATTN_API fastattn_status fastattn_transducer_loss_forward(
    fastattn_plan plan, fastattn_stream stream, const fastattn_transducer_loss_forward_args* args);
FASTATTN_API fastattn_status fastattn_transducer_loss_forward_workspace_size(
    fastattn_plan plan, const fastattn_transducer_loss_forward_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_transducer_loss_forward_kernel_name(
    fastattn_plan plan, const fastattn_transducer_loss_forward_args* args, const char** name);
FASTATTN_API fastattn_status fastattn_transducer_loss_forward_saved_size(
    fastattn_plan plan, const fastattn_transducer_loss_forward_args* args, uint64_t* bytes);

typedef struct fastattn_transducer_loss_backward_args {
  uint64_t struct_size;
  /* The forward call. Its `saved` is read and left intact; its costs and workspace are ignored. */
  const fastattn_transducer_loss_forward_args* forward;
  fastattn_tensor dcosts;               /* optional: FLOAT32 [B]; absent means 1 */
  FASTATTN_OUT fastattn_tensor dlogits; /* as logits, and may be its view; 0 in padding */
  double fastemit;                      /* at least 0; it changes the gradient but not the cost */
  double clamp;                         /* 0: none */
  void* workspace;
  uint64_t workspace_bytes;
} fastattn_transducer_loss_backward_args;

FASTATTN_API fastattn_status fastattn_transducer_loss_backward(
    fastattn_plan plan, fastattn_stream stream, const fastattn_transducer_loss_backward_args* args);
FASTATTN_API fastattn_status fastattn_transducer_loss_backward_workspace_size(
    fastattn_plan plan, const fastattn_transducer_loss_backward_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_transducer_loss_backward_kernel_name(
    fastattn_plan plan, const fastattn_transducer_loss_backward_args* args, const char** name);

/* ---- Joint, projection and loss, fused ----
 *
 * The logits are z = weight . h + bias. They are never stored for the whole batch: memory is a
 * bounded workspace and a few numbers for each node. With 16-bit tensors, backward leaves out the
 * nodes whose K + E is at most 2^-26, times `clamp` if that is below 1. Other fields are as
 * above. */

typedef struct fastattn_transducer_joint_loss_forward_args {
  uint64_t struct_size;
  fastattn_tensor f;                  /* [B, T, H] */
  fastattn_tensor g;                  /* [B, G, H] */
  fastattn_tensor weight;             /* [V, H] */
  fastattn_tensor bias;               /* optional: [V] */
  fastattn_tensor labels;             /* INT32 [B, U] */
  fastattn_tensor frame_lengths;      /* INT32 [B] */
  fastattn_tensor label_lengths;      /* INT32 [B] */
  FASTATTN_OUT fastattn_tensor costs; /* FLOAT32 [B] */
  int64_t blank;
  int64_t max_nodes;
  double dropout_p;
  fastattn_rng rng;
  void* saved;
  uint64_t saved_bytes;
  void* workspace;
  uint64_t workspace_bytes;
} fastattn_transducer_joint_loss_forward_args;

FASTATTN_API fastattn_status
fastattn_transducer_joint_loss_forward(fastattn_plan plan, fastattn_stream stream,
                                       const fastattn_transducer_joint_loss_forward_args* args);
FASTATTN_API fastattn_status fastattn_transducer_joint_loss_forward_workspace_size(
    fastattn_plan plan, const fastattn_transducer_joint_loss_forward_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_transducer_joint_loss_forward_kernel_name(
    fastattn_plan plan, const fastattn_transducer_joint_loss_forward_args* args, const char** name);
FASTATTN_API fastattn_status fastattn_transducer_joint_loss_forward_saved_size(
    fastattn_plan plan, const fastattn_transducer_joint_loss_forward_args* args, uint64_t* bytes);

typedef struct fastattn_transducer_joint_loss_backward_args {
  uint64_t struct_size;
  const fastattn_transducer_joint_loss_forward_args* forward;
  fastattn_tensor dcosts;
  FASTATTN_OUT fastattn_tensor df;      /* as f */
  FASTATTN_OUT fastattn_tensor dg;      /* as g */
  FASTATTN_OUT fastattn_tensor dweight; /* optional: [V, H], of the plan's type or FLOAT32 */
  FASTATTN_OUT fastattn_tensor dbias;   /* optional: [V], likewise */
  double fastemit;
  double clamp;
  void* workspace;
  uint64_t workspace_bytes;
  /* 1: the same call on the same kind of device gives the same bits. Every kernel does so with 0
   * too. */
  int32_t deterministic;
  int32_t reserved; /* zero */
} fastattn_transducer_joint_loss_backward_args;

FASTATTN_API fastattn_status
fastattn_transducer_joint_loss_backward(fastattn_plan plan, fastattn_stream stream,
                                        const fastattn_transducer_joint_loss_backward_args* args);
FASTATTN_API fastattn_status fastattn_transducer_joint_loss_backward_workspace_size(
    fastattn_plan plan, const fastattn_transducer_joint_loss_backward_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_transducer_joint_loss_backward_kernel_name(
    fastattn_plan plan, const fastattn_transducer_joint_loss_backward_args* args,
    const char** name);

/* ---- The token-and-duration transducer (TDT) ----
 *
 * A node's logits are V token classes, the blank among them, and then one for each of D durations:
 *
 *   p[v] = log_softmax(token logits)[v] - sigma      q[d] = log_softmax(duration logits)[d]
 *   blank: (t, u) -> (t + d, u) for d > 0, with weight p[blank] + q[d]
 *   label: (t, u) -> (t + d, u + 1), with weight p[y] + q[d]
 *
 * A path starts at (0, 0), and stays before frame T_b until a last blank lands on (T_b, U_b). The
 * token classes have the gradient above. With P[d] the posterior of leaving by duration d, and no
 * FastEmit, a duration's is
 *
 *   dcosts[b] * clip(exp(q[d]) * (K + E) - P[d], clamp)
 *
 * Log-probabilities take the place of both log_softmax. Other fields are as above. */

#define FASTATTN_MAX_DURATIONS 16

typedef struct fastattn_transducer_tdt_loss_forward_args {
  uint64_t struct_size;
  fastattn_tensor logits;             /* [B, T, G, V + D], or packed [N, V + D] */
  fastattn_tensor labels;             /* INT32 [B, U] */
  fastattn_tensor frame_lengths;      /* INT32 [B] */
  fastattn_tensor label_lengths;      /* INT32 [B] */
  FASTATTN_OUT fastattn_tensor costs; /* FLOAT32 [B] */
  int64_t blank;                      /* from 0 to V - 1 */
  int64_t max_nodes;
  /* In the order of their logits: distinct, from 0 to 16, and at least one of them positive. */
  int32_t durations[FASTATTN_MAX_DURATIONS];
  int64_t durations_count; /* D */
  double sigma;
  void* saved;
  uint64_t saved_bytes;
  void* workspace;
  uint64_t workspace_bytes;
} fastattn_transducer_tdt_loss_forward_args;

FASTATTN_API fastattn_status
fastattn_transducer_tdt_loss_forward(fastattn_plan plan, fastattn_stream stream,
                                     const fastattn_transducer_tdt_loss_forward_args* args);
FASTATTN_API fastattn_status fastattn_transducer_tdt_loss_forward_workspace_size(
    fastattn_plan plan, const fastattn_transducer_tdt_loss_forward_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_transducer_tdt_loss_forward_kernel_name(
    fastattn_plan plan, const fastattn_transducer_tdt_loss_forward_args* args, const char** name);
FASTATTN_API fastattn_status fastattn_transducer_tdt_loss_forward_saved_size(
    fastattn_plan plan, const fastattn_transducer_tdt_loss_forward_args* args, uint64_t* bytes);

typedef struct fastattn_transducer_tdt_loss_backward_args {
  uint64_t struct_size;
  const fastattn_transducer_tdt_loss_forward_args* forward;
  fastattn_tensor dcosts;               /* optional: FLOAT32 [B]; absent means 1 */
  FASTATTN_OUT fastattn_tensor dlogits; /* as logits, and may be its view; 0 in padding */
  double fastemit;
  double clamp;
  void* workspace;
  uint64_t workspace_bytes;
} fastattn_transducer_tdt_loss_backward_args;

FASTATTN_API fastattn_status
fastattn_transducer_tdt_loss_backward(fastattn_plan plan, fastattn_stream stream,
                                      const fastattn_transducer_tdt_loss_backward_args* args);
FASTATTN_API fastattn_status fastattn_transducer_tdt_loss_backward_workspace_size(
    fastattn_plan plan, const fastattn_transducer_tdt_loss_backward_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_transducer_tdt_loss_backward_kernel_name(
    fastattn_plan plan, const fastattn_transducer_tdt_loss_backward_args* args, const char** name);

typedef struct fastattn_transducer_tdt_joint_loss_forward_args {
  uint64_t struct_size;
  fastattn_tensor f;                  /* [B, T, H] */
  fastattn_tensor g;                  /* [B, G, H] */
  fastattn_tensor weight;             /* [V + D, H] */
  fastattn_tensor bias;               /* optional: [V + D] */
  fastattn_tensor labels;             /* INT32 [B, U] */
  fastattn_tensor frame_lengths;      /* INT32 [B] */
  fastattn_tensor label_lengths;      /* INT32 [B] */
  FASTATTN_OUT fastattn_tensor costs; /* FLOAT32 [B] */
  int64_t blank;
  int64_t max_nodes;
  double dropout_p;
  fastattn_rng rng;
  int32_t durations[FASTATTN_MAX_DURATIONS]; /* as in the unfused loss */
  int64_t durations_count;
  double sigma;
  void* saved;
  uint64_t saved_bytes;
  void* workspace;
  uint64_t workspace_bytes;
} fastattn_transducer_tdt_joint_loss_forward_args;

FASTATTN_API fastattn_status fastattn_transducer_tdt_joint_loss_forward(
    fastattn_plan plan, fastattn_stream stream,
    const fastattn_transducer_tdt_joint_loss_forward_args* args);
FASTATTN_API fastattn_status fastattn_transducer_tdt_joint_loss_forward_workspace_size(
    fastattn_plan plan, const fastattn_transducer_tdt_joint_loss_forward_args* args,
    uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_transducer_tdt_joint_loss_forward_kernel_name(
    fastattn_plan plan, const fastattn_transducer_tdt_joint_loss_forward_args* args,
    const char** name);
FASTATTN_API fastattn_status fastattn_transducer_tdt_joint_loss_forward_saved_size(
    fastattn_plan plan, const fastattn_transducer_tdt_joint_loss_forward_args* args,
    uint64_t* bytes);

/* The same call on the same kind of device gives the same bits. */
typedef struct fastattn_transducer_tdt_joint_loss_backward_args {
  uint64_t struct_size;
  const fastattn_transducer_tdt_joint_loss_forward_args* forward;
  fastattn_tensor dcosts;
  FASTATTN_OUT fastattn_tensor df;      /* as f */
  FASTATTN_OUT fastattn_tensor dg;      /* as g */
  FASTATTN_OUT fastattn_tensor dweight; /* optional: [V + D, H], of the plan's type or FLOAT32 */
  FASTATTN_OUT fastattn_tensor dbias;   /* optional: [V + D], likewise */
  double fastemit;
  double clamp;
  void* workspace;
  uint64_t workspace_bytes;
} fastattn_transducer_tdt_joint_loss_backward_args;

FASTATTN_API fastattn_status fastattn_transducer_tdt_joint_loss_backward(
    fastattn_plan plan, fastattn_stream stream,
    const fastattn_transducer_tdt_joint_loss_backward_args* args);
FASTATTN_API fastattn_status fastattn_transducer_tdt_joint_loss_backward_workspace_size(
    fastattn_plan plan, const fastattn_transducer_tdt_joint_loss_backward_args* args,
    uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_transducer_tdt_joint_loss_backward_kernel_name(
    fastattn_plan plan, const fastattn_transducer_tdt_joint_loss_backward_args* args,
    const char** name);

#ifdef __cplusplus
}
#endif

#endif

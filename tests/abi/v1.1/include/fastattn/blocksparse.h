/* Block-sparse attention, as separate products and a softmax, or fused.
 *
 * A layout is bytes [1 or H, nq, nk], non-zero where a block of s x s scores is present. Rows and
 * columns of blocks may be empty. A head's present blocks are numbered z = 0, 1, ... in row-major
 * order, and Z is the largest count of any head.
 *
 *   sparse tensor   [B, H, Z, s, s]      element (z, i, j) of block (r, c) belongs to query
 *                                        r * s + i and key c * s + j. A head's unused blocks are
 *                                        never read, and are written as zeros.
 *   dense tensor    [B, tokens, H, D]    with nq * s queries or nk * s keys
 *   bit mask        [1 or H, s, Z]       for s <= 64: words of s bits, so UINT8, UINT16, UINT32 or
 *                                        UINT64, or the signed type of that size. Bit j of word
 *                                        [h, i, z], from the least significant, is 1 if element
 *                                        (z, i, j) is visible.
 *
 * Sparse and dense tensors are FLOAT16, BFLOAT16 or FLOAT32, with any strides. Sums are float32,
 * and outputs are overwritten. Dense inputs must be finite, even where no block uses them.
 *
 * Limits: a layout has at most 65536 heads and 2^32 entries, and Z is at most 2^30. nq * s and
 * nk * s are at most 2^29. (tokens + B) * H is at most 2^30, counting the tokens of the whole
 * batch, for queries and for keys. On a GPU, a head's tables have fewer than 2^31 entries. */
#ifndef FASTATTN_BLOCKSPARSE_H
#define FASTATTN_BLOCKSPARSE_H

#include "attention.h"
#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Patterns ----
 *
 * Each overwrites `layout`, BOOL or UINT8 [heads, nq, nk] in host memory, with 1 where block (r, c)
 * is present and 0 elsewhere. With `causal` set to 1, only blocks with c <= r are. */

typedef struct fastattn_blocksparse_pattern_local_args {
  uint64_t struct_size;
  FASTATTN_OUT fastattn_tensor layout;
  int32_t causal;
  int32_t window; /* at least 0 */
} fastattn_blocksparse_pattern_local_args;

/* |r - c| <= window */
FASTATTN_API fastattn_status
fastattn_blocksparse_pattern_local(const fastattn_blocksparse_pattern_local_args* args);

typedef struct fastattn_blocksparse_pattern_strided_args {
  uint64_t struct_size;
  FASTATTN_OUT fastattn_tensor layout;
  int32_t causal;
  int32_t window;   /* at least 0 */
  int32_t stride;   /* at least 1 */
  int32_t reserved; /* zero */
} fastattn_blocksparse_pattern_strided_args;

/* Local, or r - c is a multiple of stride. */
FASTATTN_API fastattn_status
fastattn_blocksparse_pattern_strided(const fastattn_blocksparse_pattern_strided_args* args);

typedef struct fastattn_blocksparse_pattern_fixed_args {
  uint64_t struct_size;
  FASTATTN_OUT fastattn_tensor layout;
  int32_t causal;
  int32_t window;  /* W, at least 1 */
  int32_t globals; /* G, from 0 to W */
  int32_t rotate;  /* 1: head h's global blocks lie h * G earlier in their window, wrapping round */
} fastattn_blocksparse_pattern_fixed_args;

/* r / W = c / W, or c is one of the last G blocks of its window of W. */
FASTATTN_API fastattn_status
fastattn_blocksparse_pattern_fixed(const fastattn_blocksparse_pattern_fixed_args* args);

typedef struct fastattn_blocksparse_pattern_longformer_args {
  uint64_t struct_size;
  FASTATTN_OUT fastattn_tensor layout;
  fastattn_tensor global_blocks; /* optional: INT32 [n] in host memory, each below max(nq, nk) */
  int32_t causal;
  int32_t window; /* at least 0 */
} fastattn_blocksparse_pattern_longformer_args;

/* Local, or r or c is one of the global blocks. */
FASTATTN_API fastattn_status
fastattn_blocksparse_pattern_longformer(const fastattn_blocksparse_pattern_longformer_args* args);

typedef struct fastattn_blocksparse_pattern_bigbird_args {
  uint64_t struct_size;
  FASTATTN_OUT fastattn_tensor layout;
  fastattn_tensor global_blocks; /* as for Longformer */
  int32_t causal;
  int32_t window;        /* at least 0 */
  int32_t random_blocks; /* R, at least 0 */
  int32_t reserved;      /* zero */
  uint64_t seed;
} fastattn_blocksparse_pattern_bigbird_args;

/* Longformer, and R more blocks in each row, or as many as it has room for. They are drawn from the
 * seed, the head and the row, and are the same in every release. */
FASTATTN_API fastattn_status
fastattn_blocksparse_pattern_bigbird(const fastattn_blocksparse_pattern_bigbird_args* args);

/* ---- The plan ---- */

typedef struct fastattn_blocksparse_desc {
  uint64_t struct_size;
  fastattn_tensor layout; /* BOOL or UINT8 [1 or H, nq, nk] in host memory; the plan keeps a copy */
  int32_t block_size;     /* s: 8, 16, 32, 64 or 128 */
  /* For a layout of several heads: the Hkv of the fused calls (0: H). Otherwise it is ignored. */
  int32_t kv_heads;
} fastattn_blocksparse_desc;

/* Takes time linear in the layout's size, and waits until its tables are on the device. */
FASTATTN_API fastattn_status fastattn_blocksparse_plan_create(fastattn_context context,
                                                              const fastattn_blocksparse_desc* desc,
                                                              fastattn_plan* plan);

/* Z. */
FASTATTN_API fastattn_status fastattn_blocksparse_plan_blocks(fastattn_plan plan, int64_t* blocks);

/* Writes each block's (r, c), or (-1, -1) for an unused one, to INT32 [the layout's heads, Z, 2] in
 * host memory. */
FASTATTN_API fastattn_status
fastattn_blocksparse_plan_coordinates(fastattn_plan plan, const fastattn_tensor* coordinates);

/* ---- Products ----
 *
 * They ignore the bit mask. The two dense tensors of a call have one type, and the sparse tensor
 * any. D is from 1 to 65536. Tensor cores take 16-bit inputs, if the sparse tensor has a last
 * stride of 1 and rows aligned to 16 bytes. A dense tensor is copied unless it has those too, and D
 * is a multiple of 8. Gradients are products too:
 *
 *   W = nt(A, B)    dA = nn(dW, B)    dB = tn(dW, A)
 *   C = nn(W, B)    dW = nt(dC, B)    dB = tn(W, dC)
 *   C = tn(W, B)    dW = nt(B, dC)    dB = nn(W, dC) */

/* w = a . b^T on the present blocks. */
typedef struct fastattn_blocksparse_nt_args {
  uint64_t struct_size;
  fastattn_tensor a;              /* dense, of queries */
  fastattn_tensor b;              /* dense, of keys */
  FASTATTN_OUT fastattn_tensor w; /* sparse */
  void* workspace;                /* optional: see core.h */
  uint64_t workspace_bytes;
} fastattn_blocksparse_nt_args;

FASTATTN_API fastattn_status fastattn_blocksparse_nt(fastattn_plan plan, fastattn_stream stream,
                                                     const fastattn_blocksparse_nt_args* args);
FASTATTN_API fastattn_status fastattn_blocksparse_nt_workspace_size(
    fastattn_plan plan, const fastattn_blocksparse_nt_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_blocksparse_nt_kernel_name(
    fastattn_plan plan, const fastattn_blocksparse_nt_args* args, const char** name);

/* c = w . b, with zeros for an empty row of blocks. */
typedef struct fastattn_blocksparse_nn_args {
  uint64_t struct_size;
  fastattn_tensor w;              /* sparse */
  fastattn_tensor b;              /* dense, of keys */
  FASTATTN_OUT fastattn_tensor c; /* dense, of queries */
  void* workspace;                /* optional: see core.h */
  uint64_t workspace_bytes;
} fastattn_blocksparse_nn_args;

FASTATTN_API fastattn_status fastattn_blocksparse_nn(fastattn_plan plan, fastattn_stream stream,
                                                     const fastattn_blocksparse_nn_args* args);
FASTATTN_API fastattn_status fastattn_blocksparse_nn_workspace_size(
    fastattn_plan plan, const fastattn_blocksparse_nn_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_blocksparse_nn_kernel_name(
    fastattn_plan plan, const fastattn_blocksparse_nn_args* args, const char** name);

/* c = w^T . b, with zeros for an empty column of blocks. */
typedef struct fastattn_blocksparse_tn_args {
  uint64_t struct_size;
  fastattn_tensor w;              /* sparse */
  fastattn_tensor b;              /* dense, of queries */
  FASTATTN_OUT fastattn_tensor c; /* dense, of keys */
  void* workspace;                /* optional: see core.h */
  uint64_t workspace_bytes;
} fastattn_blocksparse_tn_args;

FASTATTN_API fastattn_status fastattn_blocksparse_tn(fastattn_plan plan, fastattn_stream stream,
                                                     const fastattn_blocksparse_tn_args* args);
FASTATTN_API fastattn_status fastattn_blocksparse_tn_workspace_size(
    fastattn_plan plan, const fastattn_blocksparse_tn_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_blocksparse_tn_kernel_name(
    fastattn_plan plan, const fastattn_blocksparse_tn_args* args, const char** name);

/* ---- Softmax ---- */

/* y = softmax(scale * x) over each query's present, visible keys. It is 0 elsewhere, and in a row
 * with none. Rows have any length. */
typedef struct fastattn_blocksparse_softmax_forward_args {
  uint64_t struct_size;
  fastattn_tensor x;              /* sparse */
  FASTATTN_OUT fastattn_tensor y; /* sparse, of any of the types; may be the same view as x */
  fastattn_tensor mask;           /* optional bit mask */
  int32_t has_scale;              /* 0: the scale is 1 */
  int32_t reserved;               /* zero */
  double scale;                   /* any finite value */
  void* workspace;                /* optional: see core.h */
  uint64_t workspace_bytes;
} fastattn_blocksparse_softmax_forward_args;

FASTATTN_API fastattn_status
fastattn_blocksparse_softmax_forward(fastattn_plan plan, fastattn_stream stream,
                                     const fastattn_blocksparse_softmax_forward_args* args);
FASTATTN_API fastattn_status fastattn_blocksparse_softmax_forward_workspace_size(
    fastattn_plan plan, const fastattn_blocksparse_softmax_forward_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_blocksparse_softmax_forward_kernel_name(
    fastattn_plan plan, const fastattn_blocksparse_softmax_forward_args* args, const char** name);

/* dx = scale * y * (dy - sum(dy * y)). Where y is 0, dy is ignored and dx is 0. */
typedef struct fastattn_blocksparse_softmax_backward_args {
  uint64_t struct_size;
  fastattn_tensor y;               /* sparse */
  fastattn_tensor dy;              /* as y */
  FASTATTN_OUT fastattn_tensor dx; /* sparse, of any of the types; may be the same view as dy */
  int32_t has_scale;               /* as in forward */
  int32_t reserved;                /* zero */
  double scale;
  void* workspace; /* optional: see core.h */
  uint64_t workspace_bytes;
} fastattn_blocksparse_softmax_backward_args;

FASTATTN_API fastattn_status
fastattn_blocksparse_softmax_backward(fastattn_plan plan, fastattn_stream stream,
                                      const fastattn_blocksparse_softmax_backward_args* args);
FASTATTN_API fastattn_status fastattn_blocksparse_softmax_backward_workspace_size(
    fastattn_plan plan, const fastattn_blocksparse_softmax_backward_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_blocksparse_softmax_backward_kernel_name(
    fastattn_plan plan, const fastattn_blocksparse_softmax_backward_args* args, const char** name);

/* out = mask AND (key < prefix OR key <= query). */
typedef struct fastattn_blocksparse_prefix_mask_args {
  uint64_t struct_size;
  fastattn_tensor mask; /* optional bit mask; absent, everything is visible */
  /* Output: a bit mask, with H heads if `mask` or the layout has; may be the same view as `mask` */
  FASTATTN_OUT fastattn_tensor out;
  int64_t prefix;  /* from 0 to nk * s */
  void* workspace; /* optional: see core.h */
  uint64_t workspace_bytes;
} fastattn_blocksparse_prefix_mask_args;

FASTATTN_API fastattn_status fastattn_blocksparse_prefix_mask(
    fastattn_plan plan, fastattn_stream stream, const fastattn_blocksparse_prefix_mask_args* args);
FASTATTN_API fastattn_status fastattn_blocksparse_prefix_mask_workspace_size(
    fastattn_plan plan, const fastattn_blocksparse_prefix_mask_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_blocksparse_prefix_mask_kernel_name(
    fastattn_plan plan, const fastattn_blocksparse_prefix_mask_args* args, const char** name);

/* ---- Fused attention ----
 *
 * nn(softmax(nt(q, k)), v) without a stored score: attention.h's padded call, in which only the
 * present blocks' visible keys take part. Its rules hold here, and its dropout mask is the same.
 * The last block of each axis may be cut short: nq = ceil(Sq / s) and nk = ceil(Sk / s). The tuned
 * kernels also need a positive scale. */

typedef struct fastattn_blocksparse_attention_forward_args {
  uint64_t struct_size;
  fastattn_tensor q;                /* [B, Sq, H, D], with D from 1 to 256 */
  fastattn_tensor k;                /* [B, Sk, Hkv, D], of q's type */
  fastattn_tensor v;                /* as k */
  FASTATTN_OUT fastattn_tensor out; /* as q */
  FASTATTN_OUT fastattn_tensor lse; /* FLOAT32 [B, H, Sq]; only backward needs it */
  fastattn_tensor mask;             /* optional bit mask */
  int32_t causal;                   /* 0 or 1 */
  fastattn_diagonal diagonal;
  int32_t has_scale; /* 0: the scale is 1 / sqrt(D) */
  int32_t reserved;  /* zero */
  double scale;      /* any finite value */
  double dropout_p;  /* from 0 to 1 */
  fastattn_rng rng;
  void* workspace; /* optional: see core.h */
  uint64_t workspace_bytes;
} fastattn_blocksparse_attention_forward_args;

FASTATTN_API fastattn_status
fastattn_blocksparse_attention_forward(fastattn_plan plan, fastattn_stream stream,
                                       const fastattn_blocksparse_attention_forward_args* args);
FASTATTN_API fastattn_status fastattn_blocksparse_attention_forward_workspace_size(
    fastattn_plan plan, const fastattn_blocksparse_attention_forward_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_blocksparse_attention_forward_kernel_name(
    fastattn_plan plan, const fastattn_blocksparse_attention_forward_args* args, const char** name);

/* On a GPU the order of dq's sums, and so its last bit, may vary. */
typedef struct fastattn_blocksparse_attention_backward_args {
  uint64_t struct_size;
  /* The forward call, with the same random numbers. Here its out and lse are inputs, and its
   * workspace is ignored. */
  const fastattn_blocksparse_attention_forward_args* forward;
  fastattn_tensor dout;            /* as out */
  FASTATTN_OUT fastattn_tensor dq; /* as q */
  FASTATTN_OUT fastattn_tensor dk; /* as k */
  FASTATTN_OUT fastattn_tensor dv; /* as v */
  void* workspace;                 /* optional: see core.h */
  uint64_t workspace_bytes;
  int32_t deterministic; /* as in attention.h */
  int32_t reserved;      /* zero */
} fastattn_blocksparse_attention_backward_args;

FASTATTN_API fastattn_status
fastattn_blocksparse_attention_backward(fastattn_plan plan, fastattn_stream stream,
                                        const fastattn_blocksparse_attention_backward_args* args);
FASTATTN_API fastattn_status fastattn_blocksparse_attention_backward_workspace_size(
    fastattn_plan plan, const fastattn_blocksparse_attention_backward_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_blocksparse_attention_backward_kernel_name(
    fastattn_plan plan, const fastattn_blocksparse_attention_backward_args* args,
    const char** name);

#ifdef __cplusplus
}
#endif

#endif

/* Fused attention: no score matrix is stored, so memory is linear in the length.
 *
 * With i a query and j a key of one sequence, and d = Lk - Lq the difference of its lengths:
 *
 *   s = scale * dot(q[i], k[j])
 *   s = softcap * tanh(s / softcap)                      if softcap > 0
 *   s += bias[b, h, i, j] - alibi[h] * |i + d - j|
 *   visible: key_mask[b, j] != 0,  mask[b, h, i, j] != 0,  bias > -1e30,  causal: j <= i + d,
 *            window: i + d - window_left <= j <= i + d + window_right,
 *            block_mask[b, h, i / block_size_q, j / block_size_k] != 0
 *   lse = log(exp(sinks[h]) + sum of exp(s) over the visible j);   P = exp(s - lse)
 *   out = (P * M / (1 - dropout_p)) . V                  M is the dropout mask
 *
 * A batch is padded (q has rank 4) or ragged (rank 3: the sequences lie end to end). Hkv divides
 * H, and query head h uses key head h / (H / Hkv).
 *
 * A row with no visible key, or outside every sequence, gives out = 0, lse = -inf (or its sink) and
 * zero gradients of q, k, v and bias. What lies past a length or in another sequence never changes
 * a result, even if it is NaN; keys that are only masked must be finite. A row's weights sum to 1
 * for any s that float32 holds, and backward uses the same weights. An s of +inf gives NaN.
 *
 * Limits: a token axis has at most 2^29 entries, and (tokens + B) * H is at most 2^30, counting
 * the tokens of the whole batch, for queries and for keys. */
#ifndef FASTATTN_ATTENTION_H
#define FASTATTN_ATTENTION_H

#include "core.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Where the diagonal of the causal mask, the window and ALiBi lies when Lq and Lk differ. */
typedef int32_t fastattn_diagonal;
enum {
  FASTATTN_DIAGONAL_END = 0,  /* d = Lk - Lq: the last query meets the last key */
  FASTATTN_DIAGONAL_START = 1 /* d = 0: PyTorch's convention */
};

typedef struct fastattn_attention_desc {
  uint64_t struct_size;
  fastattn_dtype dtype; /* FLOAT16, BFLOAT16 or FLOAT32: q, k, v, out and their gradients */
  int32_t head_dim;     /* D, from 1 to 576 */
  int32_t causal;       /* 0 or 1 */
  fastattn_diagonal diagonal;
  int32_t head_dim_v; /* Dv, of v and out: from 1 to 512, or 0 for D */
  int32_t reserved;   /* zero */
} fastattn_attention_desc;

FASTATTN_API fastattn_status fastattn_attention_plan_create(fastattn_context context,
                                                            const fastattn_attention_desc* desc,
                                                            fastattn_plan* plan);

/* Any strides work. The tuned GPU kernels work on copies unless the last stride is 1, and rows
 * begin and end at multiples of 16 bytes. */
typedef struct fastattn_attention_forward_args {
  uint64_t struct_size;

  fastattn_tensor q;                /* [B, Sq, H, D], or ragged [Tq, H, D] */
  fastattn_tensor k;                /* [B, Sk, Hkv, D], or ragged [Tk, Hkv, D] */
  fastattn_tensor v;                /* as k, with Dv for D */
  FASTATTN_OUT fastattn_tensor out; /* as q, with Dv for D */
  FASTATTN_OUT fastattn_tensor lse; /* FLOAT32 [B, H, Sq] or ragged [H, Tq], for backward */

  /* Ragged only, and required: INT32 [B + 1]. Sequence b is rows offsets[b] to offsets[b + 1].
   * Offsets that decrease or leave the tensor are a fault. */
  fastattn_tensor offsets_q;
  fastattn_tensor offsets_k;
  /* Padded only, each optional: INT32 [B]. A length below 0 or past the extent is a fault. */
  fastattn_tensor lengths_q;
  fastattn_tensor lengths_k;
  /* Optional bounds on the lengths (0: none), which help to choose a kernel. A longer sequence is
   * a fault. */
  int64_t max_seqlen_q;
  int64_t max_seqlen_k;

  /* Optional: BOOL or UINT8 [B, Sk] or ragged [Tk], non-zero for a visible key. B may be 1. */
  fastattn_tensor key_mask;
  /* Optional: q's type or FLOAT32, [B, H, Sq, Sk], where any extent may be 1. For a ragged batch
   * the last two axes are positions within a sequence, and a sequence longer than an extent other
   * than 1 is a fault. */
  fastattn_tensor bias;
  fastattn_tensor mask;  /* optional: BOOL or UINT8, shaped as bias may be; non-zero is visible */
  fastattn_tensor alibi; /* optional: FLOAT32 [H] or [B, H], finite slopes; B may be 1 */
  fastattn_tensor sinks; /* optional: FLOAT32 [H], neither scaled nor capped; -inf is no sink */

  int32_t has_scale;    /* 0: the scale is 1 / sqrt(D) */
  int32_t has_window;   /* 0: no window */
  double scale;         /* any finite value */
  int64_t window_left;  /* -1: unbounded */
  int64_t window_right; /* -1: unbounded */
  double softcap;       /* 0: none */
  double dropout_p;     /* from 0 to 1 */
  fastattn_rng rng;

  void* workspace; /* optional: see core.h */
  uint64_t workspace_bytes;

  /* Optional: BOOL or UINT8 [B, H, ceil(Sq / block_size_q), ceil(Sk / block_size_k)], non-zero for
   * a visible block; B and H may be 1. For a ragged batch the blocks count within a sequence, and
   * one that is longer than they cover is a fault. A block of keys that it hides from all the
   * queries of its key head may hold anything, even NaN. */
  fastattn_tensor block_mask;
  int64_t block_size_q; /* 0: 128. Any positive size works, and multiples of 64 are fast. */
  int64_t block_size_k; /* likewise */
} fastattn_attention_forward_args;

FASTATTN_API fastattn_status fastattn_attention_forward(
    fastattn_plan plan, fastattn_stream stream, const fastattn_attention_forward_args* args);
FASTATTN_API fastattn_status fastattn_attention_forward_workspace_size(
    fastattn_plan plan, const fastattn_attention_forward_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_attention_forward_kernel_name(
    fastattn_plan plan, const fastattn_attention_forward_args* args, const char** name);

typedef struct fastattn_attention_backward_args {
  uint64_t struct_size;

  /* The forward call, with the same random numbers. Here its out and lse are inputs, and its
   * workspace is ignored. */
  const fastattn_attention_forward_args* forward;

  fastattn_tensor dout;            /* as out */
  FASTATTN_OUT fastattn_tensor dq; /* as q; overwritten, as are dk and dv */
  FASTATTN_OUT fastattn_tensor dk; /* as k */
  FASTATTN_OUT fastattn_tensor dv; /* as v */

  fastattn_tensor dlse; /* optional: the gradient of lse, as lse */
  /* Optional output: bias's shape, and q's type or FLOAT32. It is summed over axes of extent 1. */
  FASTATTN_OUT fastattn_tensor dbias;
  /* Optional output, as sinks. Rows outside every sequence add nothing to it. */
  FASTATTN_OUT fastattn_tensor dsinks;

  /* 1: the same call on the same kind of device gives the same bits. With 0, on the sm80 and sm90
   * backends, the last bits of dq and of a summed dbias may vary. */
  int32_t deterministic;
  int32_t reserved; /* zero */

  void* workspace; /* as in forward */
  uint64_t workspace_bytes;
} fastattn_attention_backward_args;

FASTATTN_API fastattn_status fastattn_attention_backward(
    fastattn_plan plan, fastattn_stream stream, const fastattn_attention_backward_args* args);
FASTATTN_API fastattn_status fastattn_attention_backward_workspace_size(
    fastattn_plan plan, const fastattn_attention_backward_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_attention_backward_kernel_name(
    fastattn_plan plan, const fastattn_attention_backward_args* args, const char** name);

/* Combines the results of two calls with the same queries and disjoint keys into the result for all
 * those keys. Give sinks to one of the calls only.
 *
 *   lse = log(exp(lse_a) + exp(lse_b));   out = exp(lse_a - lse) * out_a + exp(lse_b - lse) * out_b
 *
 * A part whose lse is -inf is ignored, whatever its out holds. Only the plan's Dv matters:
 * each out has any of the three types, so that a running result can stay in FLOAT32. */
typedef struct fastattn_attention_merge_args {
  uint64_t struct_size;
  fastattn_tensor out_a;            /* [B, Sq, H, Dv], or ragged [Tq, H, Dv] */
  fastattn_tensor lse_a;            /* FLOAT32 [B, H, Sq], or ragged [H, Tq] */
  fastattn_tensor out_b;            /* shaped as out_a */
  fastattn_tensor lse_b;            /* as lse_a */
  FASTATTN_OUT fastattn_tensor out; /* shaped as out_a; may be the same view as out_a */
  FASTATTN_OUT fastattn_tensor lse; /* optional, as lse_a; may be the same view as lse_a */
  void* workspace;                  /* optional: see core.h */
  uint64_t workspace_bytes;
} fastattn_attention_merge_args;

FASTATTN_API fastattn_status fastattn_attention_merge(fastattn_plan plan, fastattn_stream stream,
                                                      const fastattn_attention_merge_args* args);
FASTATTN_API fastattn_status fastattn_attention_merge_workspace_size(
    fastattn_plan plan, const fastattn_attention_merge_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_attention_merge_kernel_name(
    fastattn_plan plan, const fastattn_attention_merge_args* args, const char** name);

typedef struct fastattn_attention_merge_backward_args {
  uint64_t struct_size;
  /* The forward call, which was not in place. Its out, lse and workspace are ignored. */
  const fastattn_attention_merge_args* forward;
  fastattn_tensor dout;                /* shaped as out_a, of any of the three types */
  fastattn_tensor dlse;                /* optional, as lse_a */
  FASTATTN_OUT fastattn_tensor dout_a; /* as out_a; the next three likewise */
  FASTATTN_OUT fastattn_tensor dlse_a;
  FASTATTN_OUT fastattn_tensor dout_b;
  FASTATTN_OUT fastattn_tensor dlse_b;
  void* workspace; /* optional: see core.h */
  uint64_t workspace_bytes;
} fastattn_attention_merge_backward_args;

FASTATTN_API fastattn_status fastattn_attention_merge_backward(
    fastattn_plan plan, fastattn_stream stream, const fastattn_attention_merge_backward_args* args);
FASTATTN_API fastattn_status fastattn_attention_merge_backward_workspace_size(
    fastattn_plan plan, const fastattn_attention_merge_backward_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_attention_merge_backward_kernel_name(
    fastattn_plan plan, const fastattn_attention_merge_backward_args* args, const char** name);

/* Forward over a paged cache, for serving. Key j of sequence b is row j % page_size of page
 * page_table[b, j / page_size]. Sequences may share pages, and have any number of queries, so one
 * call serves single tokens and chunks of prompts together.
 *
 * An entry of the table is read only if some query of its sequence sees one of its keys; if it is
 * then no page, that is a fault. What lies past a length in a page never changes a result.
 *
 * The caches both have the plan's type, or both FLOAT8_E4M3. For latent attention, make v_cache a
 * view of the first Dv channels of k_cache. To choose keys for each query, make each query a
 * sequence over pages of 1. */
typedef struct fastattn_attention_paged_args {
  uint64_t struct_size;

  fastattn_tensor q;                /* [B, Sq, H, D], or ragged [Tq, H, D] */
  fastattn_tensor k_cache;          /* [pages, page_size, Hkv, D], with page_size from 1 up */
  fastattn_tensor v_cache;          /* as k_cache, with Dv for D */
  FASTATTN_OUT fastattn_tensor out; /* as q, with Dv for D */
  FASTATTN_OUT fastattn_tensor lse; /* optional, FLOAT32 [B, H, Sq] or ragged [H, Tq] */

  fastattn_tensor page_table; /* INT32 [B, max_pages] */
  /* INT32 [B], counting this call's tokens. One below 0 or above max_pages * page_size is a
   * fault. */
  fastattn_tensor lengths_k;

  /* The rest are as in fastattn_attention_forward_args. */
  fastattn_tensor offsets_q;
  fastattn_tensor lengths_q;
  int64_t max_seqlen_q;
  int64_t max_seqlen_k;
  fastattn_tensor alibi;
  fastattn_tensor sinks;
  int32_t has_scale;
  int32_t has_window;
  double scale;
  int64_t window_left;
  int64_t window_right;
  double softcap;

  void* workspace; /* optional: see core.h */
  uint64_t workspace_bytes;

  /* Optional, for FLOAT8_E4M3 caches: FLOAT32 [1] or [Hkv]. A key is its stored value times
   * k_scale, and a value times v_scale. */
  fastattn_tensor k_scale;
  fastattn_tensor v_scale;
  /* Optional, for drafts: BOOL or UINT8 [B, Q, Q]; B may be 1. Where mask[b, i, j] is 0, query i
   * does not see key Lk - Lq + j. A sequence with more than Q queries is a fault. */
  fastattn_tensor mask;
  /* 1: a token's results have the same bits whatever else the batch holds, whatever the extents,
   * and whether its prompt came whole or in chunks of more than 16 tokens. */
  int32_t batch_invariant;
  int32_t reserved; /* zero */
} fastattn_attention_paged_args;

FASTATTN_API fastattn_status fastattn_attention_paged(fastattn_plan plan, fastattn_stream stream,
                                                      const fastattn_attention_paged_args* args);
FASTATTN_API fastattn_status fastattn_attention_paged_workspace_size(
    fastattn_plan plan, const fastattn_attention_paged_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_attention_paged_kernel_name(
    fastattn_plan plan, const fastattn_attention_paged_args* args, const char** name);

/* Writes token t of k and v to row slots[t] % page_size of page slots[t] / page_size. A negative
 * slot is skipped. One past the cache is a fault, and is skipped too. Of tokens with one slot, the
 * last is written, whole. For a latent cache, v and v_cache are both absent.
 *
 * The caches both have the plan's type, or both FLOAT8_E4M3. Those get k / k_scale and v / v_scale,
 * saturated at 448 and rounded to nearest even. NaN stays NaN. */
typedef struct fastattn_attention_cache_append_args {
  uint64_t struct_size;
  fastattn_tensor k;                    /* [T, Hkv, D] */
  fastattn_tensor v;                    /* [T, Hkv, Dv] */
  FASTATTN_OUT fastattn_tensor k_cache; /* input and output: [pages, page_size, Hkv, D] */
  FASTATTN_OUT fastattn_tensor v_cache; /* input and output: as k_cache, with Dv for D */
  fastattn_tensor slots;                /* INT32 or INT64 [T] */
  void* workspace;                      /* optional: see core.h */
  uint64_t workspace_bytes;

  fastattn_tensor k_scale; /* optional, as in fastattn_attention_paged_args */
  fastattn_tensor v_scale;
  /* Optional, all three or none: k is first rotated, to the bits that fastattn_attention_rotary
   * gives, for FLOAT8_E4M3 caches too. The position of a skipped token is ignored. */
  fastattn_tensor cos;
  fastattn_tensor sin;
  fastattn_tensor positions;
  int32_t interleaved;
  int32_t reserved; /* zero */
} fastattn_attention_cache_append_args;

FASTATTN_API fastattn_status fastattn_attention_cache_append(
    fastattn_plan plan, fastattn_stream stream, const fastattn_attention_cache_append_args* args);
FASTATTN_API fastattn_status fastattn_attention_cache_append_workspace_size(
    fastattn_plan plan, const fastattn_attention_cache_append_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_attention_cache_append_kernel_name(
    fastattn_plan plan, const fastattn_attention_cache_append_args* args, const char** name);

/* Rotates the first R channels of each head, and copies the others. For c below R / 2, with
 * (x1, x2) = (x[c], x[c + R / 2]), or (x[2c], x[2c + 1]) if interleaved, and p the position:
 *
 *   y1 = x1 * cos[p, c] - x2 * sin[p, c];   y2 = x1 * sin[p, c] + x2 * cos[p, c]
 *
 * The gradient of x is the same call on the gradient of out, with inverse = 1. Only the plan's type
 * and D matter, though a plan with D above 512 must have a head_dim_v. */
typedef struct fastattn_attention_rotary_args {
  uint64_t struct_size;
  fastattn_tensor x;                /* [B, S, H, D], or ragged [T, H, D] */
  FASTATTN_OUT fastattn_tensor out; /* as x; may be the same view */
  fastattn_tensor cos;              /* x's type or FLOAT32: [P, R / 2], with R at most D */
  fastattn_tensor sin;              /* as cos */
  /* INT32 or INT64, [B, S] or ragged [T]; B may be 1. In a padded batch it is optional, and a
   * token's position is then its index. One outside 0 to P - 1 is a fault, and the token's
   * rotated channels become NaN. */
  fastattn_tensor positions;
  int32_t interleaved; /* 0 or 1 */
  int32_t inverse;     /* 1: sin is negated */
  void* workspace;     /* optional: see core.h */
  uint64_t workspace_bytes;
} fastattn_attention_rotary_args;

FASTATTN_API fastattn_status fastattn_attention_rotary(fastattn_plan plan, fastattn_stream stream,
                                                       const fastattn_attention_rotary_args* args);
FASTATTN_API fastattn_status fastattn_attention_rotary_workspace_size(
    fastattn_plan plan, const fastattn_attention_rotary_args* args, uint64_t* bytes);
FASTATTN_API fastattn_status fastattn_attention_rotary_kernel_name(
    fastattn_plan plan, const fastattn_attention_rotary_args* args, const char** name);

typedef struct fastattn_attention_dropout_mask_args {
  uint64_t struct_size;

  /* Output: BOOL or UINT8 [B, H, Sq, Sk], 1 for kept and 0 for dropped. For a ragged batch the
   * last two axes are positions within a sequence. No element depends on the extents. */
  FASTATTN_OUT fastattn_tensor mask;
  double dropout_p;
  fastattn_rng rng;
} fastattn_attention_dropout_mask_args;

/* Writes out the mask M that forward and backward use, for tests and debugging. It needs no
 * workspace, and is the one operation without the two queries. */
FASTATTN_API fastattn_status fastattn_attention_dropout_mask(
    fastattn_plan plan, fastattn_stream stream, const fastattn_attention_dropout_mask_args* args);

#ifdef __cplusplus
}
#endif

#endif

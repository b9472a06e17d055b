/* Continuous batching over the attention layer of a small random model, checked against a plain
 * loop. Requests come and go, and each step mixes chunks of prompts with single tokens: it rotates
 * the queries, appends the rotated keys and the values to a paged cache, and attends over that.
 *
 * Only the tensors' contents change between steps, so every step launches one captured graph, on a
 * GPU if there is one and otherwise on the CPU. */
#include <fastattn/fastattn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "helpers.h"

/* ---- The model ---- */

enum { VOCABULARY = 50, HEADS = 8, KV_HEADS = 2, HEAD_DIM = 64, PAIRS = HEAD_DIM / 2 };
enum { MAX_LENGTH = 160 };
/* Where each part starts among the heads of a token's projection. */
enum { Q = 0, K = HEADS, V = K + KV_HEADS, QKV_HEADS = V + KV_HEADS };

/* In a first layer q, k and v depend on the token alone, so a table stands for their products. */
typedef struct Projection {
  float heads[QKV_HEADS][HEAD_DIM];
} Projection;
static Projection projections[VOCABULARY];
static float unembedding[VOCABULARY][HEADS][HEAD_DIM];
static float cosines[MAX_LENGTH][PAIRS], sines[MAX_LENGTH][PAIRS];

static int draw(int count) {
  static uint32_t state = 1;
  state = state * 1664525 + 1013904223;
  return (int)(state >> 16) % count;
}

/* A multiple of 1/256 from -2 to 2, which fp16 holds exactly. */
static float draw_weight(void) { return (float)draw(1024) / 256 - 2; }

static void draw_model(void) {
  for (int token = 0; token < VOCABULARY; ++token) {
    for (int d = 0; d < HEAD_DIM; ++d) {
      for (int h = 0; h < QKV_HEADS; ++h) projections[token].heads[h][d] = draw_weight();
      for (int h = 0; h < HEADS; ++h) unembedding[token][h][d] = draw_weight();
    }
  }
  for (int position = 0; position < MAX_LENGTH; ++position) {
    for (int c = 0; c < PAIRS; ++c) {
      const double angle = position * pow(10000, -(double)c / PAIRS);
      cosines[position][c] = (float)cos(angle);
      sines[position][c] = (float)sin(angle);
    }
  }
}

static int likeliest_token(float out[HEADS][HEAD_DIM]) {
  int best = 0;
  double best_logit = -INFINITY;
  for (int token = 0; token < VOCABULARY; ++token) {
    double logit = 0;
    for (int h = 0; h < HEADS; ++h) {
      for (int d = 0; d < HEAD_DIM; ++d) logit += out[h][d] * unembedding[token][h][d];
    }
    if (logit <= best_logit) continue;
    best = token;
    best_logit = logit;
  }
  return best;
}

/* ---- The plain loop ---- */

/* Outputs reach 2, and most of their error comes from rounding the rotated q and k to fp16. */
static const double TOLERANCE = 0.005;

static void rotate(const int* tokens, int position, int head, double result[HEAD_DIM]) {
  const float* x = projections[tokens[position]].heads[head];
  for (int c = 0; c < PAIRS; ++c) {
    const double cosine = cosines[position][c], sine = sines[position][c];
    result[c] = x[c] * cosine - x[c + PAIRS] * sine;
    result[c + PAIRS] = x[c] * sine + x[c + PAIRS] * cosine;
  }
}

/* The largest error in one head of the output for tokens[position]. */
static double head_error(const int* tokens, int position, int head, const float out[HEAD_DIM]) {
  const int kv_head = head / (HEADS / KV_HEADS);
  double q[HEAD_DIM], k[HEAD_DIM], sum[HEAD_DIM] = {0}, total = 0, error = 0;
  rotate(tokens, position, Q + head, q);
  for (int j = 0; j <= position; ++j) {
    rotate(tokens, j, K + kv_head, k);
    double score = 0;
    for (int d = 0; d < HEAD_DIM; ++d) score += q[d] * k[d];
    const double weight = exp(score / sqrt(HEAD_DIM));
    const float* v = projections[tokens[j]].heads[V + kv_head];
    for (int d = 0; d < HEAD_DIM; ++d) sum[d] += weight * v[d];
    total += weight;
  }
  for (int d = 0; d < HEAD_DIM; ++d) {
    const double difference = fabs(out[d] - sum[d] / total);
    error = isnan(difference) ? INFINITY : fmax(error, difference);
  }
  return error;
}

/* ---- The scheduler ---- */

/* A step has up to BUDGET tokens, from up to LANES requests. */
enum { REQUESTS = 12, LANES = 4, BUDGET = 48 };
enum { PAGE_SIZE = 16, LANE_PAGES = MAX_LENGTH / PAGE_SIZE, PAGES = LANES * LANE_PAGES };

typedef struct Request {
  int tokens[MAX_LENGTH];
  int known;  /* tokens of the prompt, and generated ones */
  int cached; /* of those */
  int wanted; /* 0 in an idle lane */
} Request;

/* What a step reads. Unused rows have the slot -1, and lie past the last offset. */
static Projection qkv[BUDGET];
static int32_t slots[BUDGET], positions[BUDGET];
static int32_t offsets[LANES + 1], lengths[LANES], page_table[LANES][LANE_PAGES];

static Request lanes[LANES];
static int32_t free_pages[PAGES];
static int free_count, admitted, finished;

static void admit(Request* request) {
  request->cached = 0;
  request->known = 1 + draw(120);
  request->wanted = request->known + 1 + draw(MAX_LENGTH - 120);
  for (int i = 0; i < request->known; ++i) request->tokens[i] = draw(VOCABULARY);
  ++admitted;
}

/* Each request gets one token, and prompts share the rest. Returns whether the step is mixed. */
static int schedule(void) {
  int spare = BUDGET - LANES, row = 0, chunks = 0, singles = 0;
  for (int b = 0; b < LANES; ++b) {
    Request* request = &lanes[b];
    if (request->wanted == 0 && admitted < REQUESTS) admit(request);
    int count = request->wanted == 0 ? 0 : request->known - request->cached;
    if (count > 1 + spare) count = 1 + spare;
    if (count > 1) spare -= count - 1;
    chunks += count > 1;
    singles += count == 1;
    lengths[b] = count > 0 ? request->cached + count : 0;
    for (int i = request->cached; i < lengths[b]; ++i, ++row) {
      if (i % PAGE_SIZE == 0) page_table[b][i / PAGE_SIZE] = free_pages[--free_count];
      qkv[row] = projections[request->tokens[i]];
      positions[row] = i;
      slots[row] = page_table[b][i / PAGE_SIZE] * PAGE_SIZE + i % PAGE_SIZE;
    }
    offsets[b + 1] = row;
  }
  for (; row < BUDGET; ++row) {
    positions[row] = 0;
    slots[row] = -1;
  }
  return chunks > 0 && singles > 0;
}

/* Generates a token for each request that has none left to read, and retires finished ones. */
static void advance(float out[BUDGET][HEADS][HEAD_DIM]) {
  for (int b = 0; b < LANES; ++b) {
    Request* request = &lanes[b];
    if (request->wanted == 0) continue;
    request->cached = lengths[b];
    if (request->cached < request->known) continue;
    request->tokens[request->known++] = likeliest_token(out[offsets[b + 1] - 1]);
    if (request->known < request->wanted) continue;
    for (int i = 0; i < request->cached; i += PAGE_SIZE) {
      free_pages[free_count++] = page_table[b][i / PAGE_SIZE];
    }
    request->wanted = 0;
    ++finished;
  }
}

/* ---- The layer ---- */

enum { QKV, SLOTS, POSITIONS, OFFSETS, LENGTHS, PAGE_TABLE, INPUTS };

typedef struct Layer {
  fastattn_context context;
  fastattn_stream stream;
  fastattn_plan plan;
  fastattn_tensor host[INPUTS], device[INPUTS];
  fastattn_attention_rotary_args rotary;
  fastattn_attention_cache_append_args append;
  fastattn_attention_paged_args paged;
  fastattn_graph graph;
} Layer;

static fastattn_tensor heads_of(fastattn_tensor all, int64_t first, int64_t count) {
  all.data = (char*)all.data + first * all.strides[1] * fastattn_dtype_size(all.dtype);
  all.shape[1] = count;
  return all;
}

static fastattn_tensor upload_table(const Layer* layer, float table[MAX_LENGTH][PAIRS]) {
  const int64_t shape[] = {MAX_LENGTH, PAIRS};
  const fastattn_tensor host = on_host(table, FASTATTN_DTYPE_FLOAT32, 2, shape);
  fastattn_tensor device;
  check(fastattn_upload(layer->stream, &host, host.dtype, &device));
  return device;
}

static void allocate_inputs(Layer* layer) {
  const fastattn_dtype index = FASTATTN_DTYPE_INT32;
  fastattn_tensor* host = layer->host;
  host[QKV] = on_host(qkv, FASTATTN_DTYPE_FLOAT32, 3, (int64_t[]){BUDGET, QKV_HEADS, HEAD_DIM});
  host[SLOTS] = on_host(slots, index, 1, (int64_t[]){BUDGET});
  host[POSITIONS] = on_host(positions, index, 1, (int64_t[]){BUDGET});
  host[OFFSETS] = on_host(offsets, index, 1, (int64_t[]){LANES + 1});
  host[LENGTHS] = on_host(lengths, index, 1, (int64_t[]){LANES});
  host[PAGE_TABLE] = on_host(page_table, index, 2, (int64_t[]){LANES, LANE_PAGES});
  for (int i = 0; i < INPUTS; ++i) {
    const fastattn_dtype dtype = i == QKV ? FASTATTN_DTYPE_FLOAT16 : index;
    check(fastattn_upload(layer->stream, &host[i], dtype, &layer->device[i]));
  }
}

static void describe_calls(Layer* layer) {
  const fastattn_tensor* in = layer->device;
  const fastattn_tensor q = heads_of(in[QKV], Q, HEADS);
  const int64_t cache_shape[] = {PAGES, PAGE_SIZE, KV_HEADS, HEAD_DIM};
  layer->rotary = (fastattn_attention_rotary_args){.struct_size = sizeof layer->rotary,
                                                   .x = q,
                                                   .out = q,
                                                   .cos = upload_table(layer, cosines),
                                                   .sin = upload_table(layer, sines),
                                                   .positions = in[POSITIONS]};
  layer->append = (fastattn_attention_cache_append_args){
      .struct_size = sizeof layer->append,
      .k = heads_of(in[QKV], K, KV_HEADS),
      .v = heads_of(in[QKV], V, KV_HEADS),
      .k_cache = on_device(layer->context, q.dtype, 4, cache_shape),
      .v_cache = on_device(layer->context, q.dtype, 4, cache_shape),
      .slots = in[SLOTS],
      .cos = layer->rotary.cos,
      .sin = layer->rotary.sin,
      .positions = in[POSITIONS]};
  layer->paged =
      (fastattn_attention_paged_args){.struct_size = sizeof layer->paged,
                                      .q = q,
                                      .k_cache = layer->append.k_cache,
                                      .v_cache = layer->append.v_cache,
                                      .out = on_device(layer->context, q.dtype, 3, q.shape),
                                      .page_table = in[PAGE_TABLE],
                                      .lengths_k = in[LENGTHS],
                                      .offsets_q = in[OFFSETS]};
}

/* The calls run one after another, and so can share it. With it, a graph allocates nothing. */
static void allocate_workspace(Layer* layer) {
  uint64_t sizes[3], bytes = 0;
  check(fastattn_attention_rotary_workspace_size(layer->plan, &layer->rotary, &sizes[0]));
  check(fastattn_attention_cache_append_workspace_size(layer->plan, &layer->append, &sizes[1]));
  check(fastattn_attention_paged_workspace_size(layer->plan, &layer->paged, &sizes[2]));
  for (int i = 0; i < 3; ++i) bytes = sizes[i] > bytes ? sizes[i] : bytes;
  void* workspace;
  check(fastattn_allocate(layer->context, bytes, &workspace));
  layer->rotary.workspace = layer->append.workspace = layer->paged.workspace = workspace;
  layer->rotary.workspace_bytes = layer->append.workspace_bytes = bytes;
  layer->paged.workspace_bytes = bytes;
}

static void capture_calls(Layer* layer) {
  check(fastattn_stream_begin_capture(layer->stream));
  check(fastattn_attention_rotary(layer->plan, layer->stream, &layer->rotary));
  check(fastattn_attention_cache_append(layer->plan, layer->stream, &layer->append));
  check(fastattn_attention_paged(layer->plan, layer->stream, &layer->paged));
  check(fastattn_stream_end_capture(layer->stream, &layer->graph));
}

static void create_layer(Layer* layer) {
  const fastattn_attention_desc desc = {.struct_size = sizeof desc,
                                        .dtype = FASTATTN_DTYPE_FLOAT16,
                                        .head_dim = HEAD_DIM,
                                        .causal = 1};
  check(fastattn_context_create(NULL, &layer->context));
  check(fastattn_stream_create(layer->context, &layer->stream));
  check(fastattn_attention_plan_create(layer->context, &desc, &layer->plan));
  allocate_inputs(layer);
  describe_calls(layer);
  allocate_workspace(layer);
  capture_calls(layer);
}

static void run_step(const Layer* layer, float out[BUDGET][HEADS][HEAD_DIM]) {
  for (int i = 0; i < INPUTS; ++i) {
    check(fastattn_copy(layer->stream, &layer->device[i], &layer->host[i]));
  }
  check(fastattn_graph_launch(layer->graph));
  const fastattn_tensor host = on_host(out, FASTATTN_DTYPE_FLOAT32, 3, layer->paged.out.shape);
  check(fastattn_copy(layer->stream, &host, &layer->paged.out));
  /* This also reports a bad position, slot, page or length. */
  check(fastattn_stream_synchronize(layer->stream));
}

static void destroy_layer(const Layer* layer) {
  check(fastattn_graph_destroy(layer->graph));
  check(fastattn_plan_destroy(layer->plan));
  check(fastattn_stream_destroy(layer->stream));
  check(fastattn_context_destroy(layer->context));
}

int main(void) {
  static Layer layer;
  static float out[BUDGET][HEADS][HEAD_DIM];
  draw_model();
  create_layer(&layer);
  for (; free_count < PAGES; ++free_count) free_pages[free_count] = free_count;

  int steps = 0, mixed = 0, tokens = 0;
  double worst = 0;
  for (; finished < REQUESTS; ++steps) {
    mixed += schedule();
    run_step(&layer, out);
    for (int b = 0; b < LANES; ++b) {
      for (int row = offsets[b]; row < offsets[b + 1]; ++row, ++tokens) {
        for (int h = 0; h < HEADS; ++h) {
          worst = fmax(worst, head_error(lanes[b].tokens, positions[row], h, out[row][h]));
        }
      }
    }
    advance(out);
  }

  const char *device, *kernel;
  check(fastattn_context_device_name(layer.context, &device));
  check(fastattn_attention_paged_kernel_name(layer.plan, &layer.paged, &kernel));
  printf("device    %s, kernel %s\n", device, kernel);
  printf("served    %d requests, %d tokens, in %d steps, %d of them mixed\n", REQUESTS, tokens,
         steps, mixed);
  printf("error     %.1e at most, against a plain loop\n", worst);
  destroy_layer(&layer);

  printf("%s: the limit is %.1e\n", worst <= TOLERANCE ? "passed" : "FAILED", TOLERANCE);
  return worst <= TOLERANCE ? EXIT_SUCCESS : EXIT_FAILURE;
}

#include "model.h"

#include <inttypes.h>
#include <math.h>

#include "../helpers.h"
#include "common.h"
#include "safetensors.h"

static const fastattn_dtype FLOAT32 = FASTATTN_DTYPE_FLOAT32;

/* In a wanted shape, any extent up to the limit will do. */
enum { ANY = -1, LARGEST_EXTENT = 1 << 24 };

/* ---- Tensors ---- */

typedef struct Loader {
  Model* model;
  Checkpoint checkpoint;
  char prefix[32]; /* of the names asked for, such as "blocks.3." */
} Loader;

static Entry* find(const Loader* loader, const char* name) {
  char whole[128];
  snprintf(whole, sizeof whole, "%s%s", loader->prefix, name);
  return find_entry(&loader->checkpoint, whole);
}

static void enter_block(Loader* loader, int index) {
  snprintf(loader->prefix, sizeof loader->prefix, "blocks.%d.", index);
}

static const char* shape_text(char text[160], int32_t rank, const int64_t* shape) {
  char* at = text;
  *at = '\0';
  for (int axis = 0; axis < rank; ++axis) {
    const char* comma = axis > 0 ? ", " : "";
    at += shape[axis] == ANY ? snprintf(at, 24, "%sany", comma)
                             : snprintf(at, 24, "%s%" PRId64, comma, shape[axis]);
  }
  return text;
}

/* On the host, without leading axes of 1: checkpoints have vectors as [1, 1, C]. */
static fastattn_tensor read_tensor(const Loader* loader, const char* name, int32_t rank,
                                   const int64_t* wanted) {
  Entry* entry = find(loader, name);
  if (entry == NULL) {
    die("%s has no %s%s, which RWKV-7 needs", loader->checkpoint.path, loader->prefix, name);
  }
  entry->used = 1;
  const int32_t extra = entry->rank - rank;
  int fits = extra >= 0;
  for (int axis = 0; fits && axis < entry->rank; ++axis) {
    const int64_t extent = entry->shape[axis], want = axis < extra ? 1 : wanted[axis - extra];
    fits = want == ANY ? extent > 0 && extent <= LARGEST_EXTENT : extent == want;
  }
  if (!fits) {
    char texts[2][160];
    die("%s has shape [%s], but must have [%s]", entry->name,
        shape_text(texts[0], entry->rank, entry->shape), shape_text(texts[1], rank, wanted));
  }
  const fastattn_tensor stored = read_entry(&loader->checkpoint, entry);
  return on_host(stored.data, stored.dtype, rank, entry->shape + extra);
}

static fastattn_tensor read_matrix(const Loader* loader, const char* name, int64_t rows,
                                   int64_t columns) {
  return read_tensor(loader, name, 2, (int64_t[]){rows, columns});
}

/* Frees the host's copy. */
static fastattn_tensor upload(const Loader* loader, fastattn_tensor host, fastattn_dtype dtype) {
  fastattn_tensor tensor;
  check(fastattn_upload(loader->model->stream, &host, dtype, &tensor));
  free(host.data);
  return tensor;
}

static fastattn_tensor transposed(fastattn_tensor matrix) {
  fastattn_tensor result = matrix;
  for (int axis = 0; axis < 2; ++axis) {
    result.shape[axis] = matrix.shape[1 - axis];
    result.strides[axis] = matrix.strides[1 - axis];
  }
  return result;
}

static fastattn_tensor vector(const Loader* loader, const char* name, int64_t size) {
  return upload(loader, read_tensor(loader, name, 1, &size), FLOAT32);
}

static fastattn_tensor zeros(const Loader* loader, fastattn_dtype dtype, int32_t rank,
                             const int64_t* shape) {
  fastattn_tensor zero = on_host(allocate(1, sizeof(float)), FLOAT32, rank, shape);
  memset(zero.strides, 0, sizeof zero.strides);
  return upload(loader, zero, dtype);
}

static fastattn_rwkv_matrix quantized(const Model* model, fastattn_tensor weight) {
  fastattn_context context = model->context;
  const int64_t inputs = weight.shape[0], outputs = weight.shape[1];
  /* The tuned kernels need rows that start at multiples of 16 bytes. */
  const int64_t padded[] = {outputs, (inputs + 15) / 16 * 16};
  fastattn_rwkv_matrix matrix = {
      .struct_size = sizeof matrix,
      .weight = transposed(on_device(context, FASTATTN_DTYPE_UINT8, 2, padded)),
      .mx = on_device(context, FLOAT32, 1, &outputs),
      .rx = on_device(context, FLOAT32, 1, &outputs),
      .my = on_device(context, FLOAT32, 1, &inputs),
      .ry = on_device(context, FLOAT32, 1, &inputs)};
  matrix.weight.shape[0] = inputs;
  const fastattn_rwkv_quantize_args args = {
      .struct_size = sizeof args, .weight = weight, .quantized = &matrix};
  check(fastattn_rwkv_quantize(model->plan, model->stream, &args));
  check(fastattn_free(context, weight.data));
  return matrix;
}

/* [in, out], as a view of the file's [out, in]. */
static fastattn_rwkv_matrix matrix(const Loader* loader, const char* name, int64_t inputs,
                                   int64_t outputs) {
  const Model* model = loader->model;
  const fastattn_tensor weight = transposed(upload(
      loader, read_matrix(loader, name, outputs, inputs), model->uint8 ? FLOAT32 : model->dtype));
  if (model->uint8) return quantized(model, weight);
  return (fastattn_rwkv_matrix){.struct_size = sizeof(fastattn_rwkv_matrix), .weight = weight};
}

/* With the long axis contiguous, the rows of both are aligned whatever the rank. */
static void load_low_rank(const Loader* loader, const char* down_name, const char* up_name,
                          fastattn_tensor* down, fastattn_tensor* up) {
  const Model* model = loader->model;
  const fastattn_tensor stored = read_matrix(loader, down_name, model->channels, ANY);
  *down = transposed(upload(loader, transposed(stored), model->dtype));
  *up = upload(loader, read_matrix(loader, up_name, down->shape[1], model->width), model->dtype);
}

/* ---- Blocks ---- */

static void load_att(const Loader* loader, Layer* layer, int is_first) {
  const Model* model = loader->model;
  const int64_t channels = model->channels, width = model->width;
  const int64_t* heads = model->layers[0].att.r_k.shape;
  fastattn_rwkv_att7_seq_args* att = &layer->att;
  att->struct_size = sizeof *att;
  att->ln_weight = vector(loader, "ln1.weight", channels);
  att->ln_bias = vector(loader, "ln1.bias", channels);
  att->x_r = vector(loader, "att.x_r", channels);
  att->x_w = vector(loader, "att.x_w", channels);
  att->x_k = vector(loader, "att.x_k", channels);
  att->x_v = vector(loader, "att.x_v", channels);
  att->x_a = vector(loader, "att.x_a", channels);
  att->x_g = vector(loader, "att.x_g", channels);

  layer->receptance = matrix(loader, "att.receptance.weight", channels, width);
  layer->key = matrix(loader, "att.key.weight", channels, width);
  layer->value = matrix(loader, "att.value.weight", channels, width);
  layer->output = matrix(loader, "att.output.weight", width, channels);
  att->receptance = &layer->receptance;
  att->key = &layer->key;
  att->value = &layer->value;
  att->output = &layer->output;

  att->w0 = vector(loader, "att.w0", width);
  att->a0 = vector(loader, "att.a0", width);
  load_low_rank(loader, "att.w1", "att.w2", &att->w1, &att->w2);
  load_low_rank(loader, "att.a1", "att.a2", &att->a1, &att->a2);
  load_low_rank(loader, "att.g1", "att.g2", &att->g1, &att->g2);
  if (!is_first) {
    att->r_k = upload(loader, read_tensor(loader, "att.r_k", 2, heads), FLOAT32);
    att->v0 = vector(loader, "att.v0", width);
    load_low_rank(loader, "att.v1", "att.v2", &att->v1, &att->v2);
  }
  att->k_k = vector(loader, "att.k_k", width);
  att->k_a = vector(loader, "att.k_a", width);
  att->ln_x_weight = vector(loader, "att.ln_x.weight", width);
  att->ln_x_bias = vector(loader, "att.ln_x.bias", width);

  att->sx = att->sx_out = zeros(loader, model->dtype, 2, (int64_t[]){1, channels});
  att->state = att->state_out =
      zeros(loader, FLOAT32, 4, (int64_t[]){1, heads[0], heads[1], heads[1]});
}

static void load_ffn(const Loader* loader, Layer* layer) {
  const int64_t channels = loader->model->channels;
  fastattn_rwkv_ffn7_seq_args* ffn = &layer->ffn;
  ffn->struct_size = sizeof *ffn;
  ffn->ln_weight = vector(loader, "ln2.weight", channels);
  ffn->ln_bias = vector(loader, "ln2.bias", channels);
  ffn->x_k = vector(loader, "ffn.x_k", channels);
  layer->ffn_key = matrix(loader, "ffn.key.weight", channels, ANY);
  layer->ffn_value = matrix(loader, "ffn.value.weight", layer->ffn_key.weight.shape[1], channels);
  ffn->key = &layer->ffn_key;
  ffn->value = &layer->ffn_value;
  ffn->sx = ffn->sx_out = zeros(loader, loader->model->dtype, 2, (int64_t[]){1, channels});
}

/* ---- The whole ---- */

static void require_version_7(const Loader* loader) {
  const Checkpoint* checkpoint = &loader->checkpoint;
  if (find(loader, "blocks.0.att.r_k")) return;
  const char* kind = NULL;
  if (find(loader, "blocks.0.att.time_first")) kind = "RWKV-4";
  if (find(loader, "blocks.0.att.time_faaaa")) kind = "RWKV-5";
  if (find(loader, "blocks.0.att.time_maa_x")) kind = "RWKV-6";
  if (find(loader, "layers.0.attn.r_k")) kind = "flash-linear-attention's conversion of RWKV-7";
  if (kind) die("%s holds %s, but must hold RWKV-7 under its own names", checkpoint->path, kind);
  die("%s is not RWKV-7: it has no blocks.0.att.r_k, and its first tensor is %s", checkpoint->path,
      checkpoint->count > 0 ? checkpoint->entries[0].name : "missing");
}

static void copy_to_floats(const Model* model, fastattn_tensor stored, float* values) {
  const fastattn_tensor floats = on_host(values, FLOAT32, 1, stored.shape);
  check(fastattn_copy(model->stream, &floats, &stored));
  check(fastattn_stream_synchronize(model->stream));
}

static void load_ends(const Loader* loader) {
  Model* model = loader->model;
  model->embedding = read_matrix(loader, "emb.weight", ANY, ANY);
  const int64_t vocabulary = model->embedding.shape[0], channels = model->embedding.shape[1];
  model->vocabulary = (int)vocabulary;
  model->channels = (int)channels;
  const char* const ln0[] = {"blocks.0.ln0.weight", "blocks.0.ln0.bias"};
  if (find(loader, ln0[0]) || find(loader, ln0[1])) {
    model->ln0 = allocate(2 * channels, sizeof(float));
    for (int part = 0; part < 2; ++part) {
      const fastattn_tensor stored = read_tensor(loader, ln0[part], 1, &channels);
      copy_to_floats(model, stored, model->ln0 + part * channels);
      free(stored.data);
    }
  }
  model->head_matrix = matrix(loader, "head.weight", channels, vocabulary);
  model->head = (fastattn_rwkv_head_args){.struct_size = sizeof model->head,
                                          .ln_weight = vector(loader, "ln_out.weight", channels),
                                          .ln_bias = vector(loader, "ln_out.bias", channels),
                                          .matrix = &model->head_matrix};
}

/* Checkpoints often hold these, although RWKV-7 never reads them. */
static void pass_over_spares(const Loader* loader) {
  const char* const names[] = {"ln0.weight", "ln0.bias", "att.v0", "att.v1", "att.v2"};
  for (size_t i = 0; i < sizeof names / sizeof *names; ++i) {
    Entry* entry = find(loader, names[i]);
    if (entry != NULL) entry->used = 1;
  }
}

/* Variants such as DeepEmbed add tensors that change the result. A trainer's counters do not. */
static void refuse_unused(const Checkpoint* checkpoint) {
  for (size_t i = 0; i < checkpoint->count; ++i) {
    const Entry* entry = &checkpoint->entries[i];
    if (!entry->used && (strchr(entry->name, '.') || (is_floating(entry) && entry->rank > 0))) {
      die("%s has %s, which RWKV-7 does not use: it is of another architecture", checkpoint->path,
          entry->name);
    }
  }
}

void load_model(Model* model, const char* path) {
  Loader loader = {model, open_checkpoint(path), ""};
  require_version_7(&loader);
  load_ends(&loader);
  do {
    enter_block(&loader, ++model->depth);
  } while (find(&loader, "ln1.weight"));
  model->layers = allocate(model->depth, sizeof(Layer));

  enter_block(&loader, 0);
  const fastattn_tensor r_k = upload(&loader, read_matrix(&loader, "att.r_k", ANY, ANY), FLOAT32);
  model->layers[0].att.r_k = r_k;
  model->width = (int)(r_k.shape[0] * r_k.shape[1]);
  for (int index = 0; index < model->depth; ++index) {
    enter_block(&loader, index);
    load_att(&loader, &model->layers[index], index == 0);
    load_ffn(&loader, &model->layers[index]);
    pass_over_spares(&loader);
  }
  refuse_unused(&loader.checkpoint);
  close_checkpoint(&loader.checkpoint);
}

void free_model(const Model* model) {
  free(model->layers);
  free(model->embedding.data);
  free(model->ln0);
}

void embed(const Model* model, int token, float* x) {
  const fastattn_tensor* table = &model->embedding;
  const int count = model->channels;
  char* row = (char*)table->data + token * table->strides[0] * fastattn_dtype_size(table->dtype);
  copy_to_floats(model, on_host(row, table->dtype, 1, &table->shape[1]), x);
  if (model->ln0 == NULL) return;
  double sum = 0, squares = 0;
  for (int c = 0; c < count; ++c) {
    sum += x[c];
    squares += (double)x[c] * x[c];
  }
  const double mean = sum / count, scale = 1 / sqrt(squares / count - mean * mean + 1e-5);
  for (int c = 0; c < count; ++c) {
    x[c] = (float)((x[c] - mean) * scale) * model->ln0[c] + model->ln0[count + c];
  }
}

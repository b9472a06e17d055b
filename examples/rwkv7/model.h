/* An RWKV-7 model as the arguments of the library's calls, and loading it from a checkpoint. */
#ifndef FASTATTN_EXAMPLE_RWKV7_MODEL_H
#define FASTATTN_EXAMPLE_RWKV7_MODEL_H

#include <fastattn/fastattn.h>

/* The arguments point to the matrices beside them, and update their states in place. */
typedef struct Layer {
  fastattn_rwkv_att7_seq_args att;
  fastattn_rwkv_ffn7_seq_args ffn;
  fastattn_rwkv_matrix receptance, key, value, output, ffn_key, ffn_value;
} Layer;

typedef struct Model {
  /* The caller sets these. Device memory lasts as long as the context. */
  fastattn_context context;
  fastattn_stream stream;
  fastattn_plan plan;
  fastattn_dtype dtype; /* the plan's */
  int uint8;

  int vocabulary, channels, depth;
  int width; /* of all heads */
  Layer* layers;
  fastattn_rwkv_head_args head;
  fastattn_rwkv_matrix head_matrix;
  fastattn_tensor embedding; /* on the host, as the file has it */
  float* ln0;                /* its weight and then its bias, or NULL */
} Model;

/* Sets every argument but the activations and the workspace. Stops the program if the file is not
 * exactly an RWKV-7 model. */
void load_model(Model* model, const char* path);
void free_model(const Model* model);

/* A token's input to the first layer: `channels` numbers on the host. */
void embed(const Model* model, int token, float* x);

#endif

/* Generates text with an RWKV-7 model, on a GPU if there is one and otherwise on the CPU. It needs
 * only libfastattn, and the files in rwkv7/:
 *
 *   cc -O2 generate.c rwkv7/[a-z]*.c -lfastattn -lm -o generate
 *   ./generate model.safetensors --tokenizer rwkv_vocab_v20230424.txt --prompt "The sea"
 *
 * The prompt goes through the blocks for sequences. Each later token replays captured calls. */
#define _POSIX_C_SOURCE 200809L /* NOLINT(bugprone-reserved-identifier): for clock_gettime */

#include <fastattn/fastattn.h>
#include <limits.h>
#include <math.h>
#include <time.h>

#include "helpers.h"
#include "rwkv7/common.h"
#include "rwkv7/model.h"
#include "rwkv7/sampler.h"
#include "rwkv7/vocabulary.h"

/* ---- The command line ---- */

static const char USAGE[] =
    "usage: generate MODEL.safetensors --tokenizer VOCABULARY.txt [OPTION ...]\n"
    "  --prompt TEXT      default: The\n"
    "  --tokens COUNT     how many to generate; default: 100\n"
    "  --temperature T    0 takes the most likely token; default: 1\n"
    "  --top-p P          draw from the likeliest tokens, whose probabilities reach P; default: 1\n"
    "  --seed NUMBER      default: 0\n"
    "  --device DEVICE    cuda or cpu; default: a GPU if there is one\n"
    "  --dtype TYPE       float16, bfloat16 or float32; default: float16, but float32 on the CPU\n"
    "  --uint8            quantise the matrices\n";

typedef struct Options {
  const char *checkpoint, *tokenizer, *prompt;
  int tokens, uint8;
  double temperature, top_p;
  uint64_t seed;
  fastattn_device_kind device;
  fastattn_dtype dtype;
} Options;

static double number(const char* name, const char* text, double most) {
  char* end = NULL;
  const double value = strtod(text, &end);
  if (end == text || *end != '\0' || !(value >= 0 && value <= most)) {
    die("%s is '%s', but must be a number from 0 to %.10g", name, text, most);
  }
  return value;
}

static uint64_t whole_number(const char* name, const char* text, double most) {
  const double value = number(name, text, most);
  if (value != floor(value)) die("%s is '%s', but must be a whole number", name, text);
  return (uint64_t)value;
}

static fastattn_device_kind device_named(const char* name) {
  if (strcmp(name, "cuda") == 0) return FASTATTN_DEVICE_CUDA;
  if (strcmp(name, "cpu") == 0) return FASTATTN_DEVICE_CPU;
  die("--device is '%s', but must be cuda or cpu", name);
}

static fastattn_dtype dtype_named(const char* name) {
  if (strcmp(name, "float16") == 0) return FASTATTN_DTYPE_FLOAT16;
  if (strcmp(name, "bfloat16") == 0) return FASTATTN_DTYPE_BFLOAT16;
  if (strcmp(name, "float32") == 0) return FASTATTN_DTYPE_FLOAT32;
  die("--dtype is '%s', but must be float16, bfloat16 or float32", name);
}

static void set_option(Options* options, const char* name, const char* value) {
  if (strcmp(name, "--tokenizer") == 0) {
    options->tokenizer = value;
  } else if (strcmp(name, "--prompt") == 0) {
    options->prompt = value;
  } else if (strcmp(name, "--tokens") == 0) {
    options->tokens = (int)whole_number(name, value, INT_MAX);
  } else if (strcmp(name, "--temperature") == 0) {
    options->temperature = number(name, value, 1e6);
  } else if (strcmp(name, "--top-p") == 0) {
    options->top_p = number(name, value, 1);
  } else if (strcmp(name, "--seed") == 0) {
    options->seed = whole_number(name, value, UINT32_MAX);
  } else if (strcmp(name, "--device") == 0) {
    options->device = device_named(value);
  } else if (strcmp(name, "--dtype") == 0) {
    options->dtype = dtype_named(value);
  } else {
    die("%s is no option that takes a value\n%s", name, USAGE);
  }
}

static Options parse_options(char** words) {
  Options options = {.prompt = "The", .tokens = 100, .temperature = 1, .top_p = 1};
  for (; *words != NULL; ++words) {
    char *word = *words, *equals = strchr(word, '=');
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0) {
      fputs(USAGE, stdout);
      exit(EXIT_SUCCESS);
    } else if (strcmp(word, "--uint8") == 0) {
      options.uint8 = 1;
    } else if (!starts_with(word, "--")) {
      if (options.checkpoint != NULL) die("'%s' belongs to no option\n%s", word, USAGE);
      options.checkpoint = word;
    } else if (equals != NULL) {
      *equals = '\0';
      set_option(&options, word, equals + 1);
    } else {
      if (words[1] == NULL) die("%s has no value\n%s", word, USAGE);
      set_option(&options, word, *++words);
    }
  }
  if (!options.checkpoint || !options.tokenizer) die("give a model and a vocabulary\n%s", USAGE);
  if (options.prompt[0] == '\0') die("--prompt is empty, but must have one or more tokens");
  /* Any less would give the likeliest token all the same, and could overflow the scaled logits. */
  if (options.temperature < 1e-6) options.temperature = 0;
  return options;
}

/* ---- Running the model ---- */

/* Tokens read at once, which bounds the memory. */
enum { PIECE = 1024 };

typedef struct Runner {
  Model model;
  fastattn_tensor x, v_first; /* [PIECE, C] and [PIECE, A], on the device */
  fastattn_tensor input;      /* FLOAT32 [1, C] there: the graph's token, embedded */
  fastattn_tensor scores;     /* FLOAT32 [1, V] there: logits, or probabilities if sampling */
  fastattn_plan softmax_plan; /* NULL unless sampling */
  fastattn_softmax_forward_args softmax;
  fastattn_graph opening, rest; /* of one token's step */
  float *host_x, *host_scores;
} Runner;

static fastattn_tensor rows(fastattn_tensor all, int64_t first, int64_t count) {
  all.data = (char*)all.data + first * all.strides[0] * fastattn_dtype_size(all.dtype);
  all.shape[0] = count;
  return all;
}

/* [T, C] as a batch of one. */
static fastattn_tensor as_sequence(fastattn_tensor x) {
  memmove(&x.shape[1], &x.shape[0], 2 * sizeof *x.shape);
  memmove(&x.strides[1], &x.strides[0], 2 * sizeof *x.strides);
  x.shape[0] = 1;
  x.rank = 3;
  return x;
}

/* Points the calls at the first `count` rows of x: one token, or else a sequence. */
static void describe_tokens(Runner* runner, int64_t count) {
  Model* model = &runner->model;
  fastattn_tensor x = rows(runner->x, 0, count), v_first = rows(runner->v_first, 0, count);
  if (count > 1) {
    x = as_sequence(x);
    v_first = as_sequence(v_first);
  }
  for (int index = 0; index < model->depth; ++index) {
    Layer* layer = &model->layers[index];
    layer->att.x = layer->att.out = layer->ffn.x = layer->ffn.out = x;
    *(index == 0 ? &layer->att.v_first_out : &layer->att.v_first) = v_first;
  }
  model->head.x = rows(runner->x, count - 1, 1);
}

/* For the `count` tokens last described. */
static void run_layers(const Model* model, int first, int end, int64_t count) {
  for (const Layer* layer = model->layers + first; layer < model->layers + end; ++layer) {
    if (count == 1) {
      check(fastattn_rwkv_att7_one(model->plan, model->stream, &layer->att));
      check(fastattn_rwkv_ffn7_one(model->plan, model->stream, &layer->ffn));
    } else {
      check(fastattn_rwkv_att7_seq(model->plan, model->stream, &layer->att));
      check(fastattn_rwkv_ffn7_seq(model->plan, model->stream, &layer->ffn));
    }
  }
}

static void score_next_token(const Runner* runner) {
  const Model* model = &runner->model;
  check(fastattn_rwkv_head(model->plan, model->stream, &model->head));
  if (runner->softmax_plan == NULL) return;
  check(fastattn_softmax_forward(runner->softmax_plan, model->stream, &runner->softmax));
}

/* The calls run one after another, and so share it. With it, a graph allocates nothing. */
static void give_step_workspace(Runner* runner) {
  Model* model = &runner->model;
  Layer* const end = model->layers + model->depth;
  uint64_t sizes[4] = {0}, bytes = 0;
  check(fastattn_rwkv_head_workspace_size(model->plan, &model->head, &sizes[0]));
  if (runner->softmax_plan != NULL) {
    check(
        fastattn_softmax_forward_workspace_size(runner->softmax_plan, &runner->softmax, &sizes[1]));
  }
  for (const Layer* layer = model->layers; layer < end; ++layer) {
    check(fastattn_rwkv_att7_one_workspace_size(model->plan, &layer->att, &sizes[2]));
    check(fastattn_rwkv_ffn7_one_workspace_size(model->plan, &layer->ffn, &sizes[3]));
    for (int i = 0; i < 4; ++i) bytes = sizes[i] > bytes ? sizes[i] : bytes;
  }
  void* workspace = NULL;
  check(fastattn_allocate(model->context, bytes, &workspace));
  model->head.workspace = runner->softmax.workspace = workspace;
  model->head.workspace_bytes = runner->softmax.workspace_bytes = bytes;
  for (Layer* layer = model->layers; layer < end; ++layer) {
    layer->att.workspace = layer->ffn.workspace = workspace;
    layer->att.workspace_bytes = layer->ffn.workspace_bytes = bytes;
  }
}

static void open_device(Model* model, const Options* options) {
  const fastattn_context_desc wanted = {.struct_size = sizeof wanted,
                                        .device_kind = options->device};
  fastattn_device_kind kind = 0;
  int32_t ordinal = 0;
  check(fastattn_context_create(&wanted, &model->context));
  check(fastattn_context_device(model->context, &kind, &ordinal));
  check(fastattn_stream_create(model->context, &model->stream));
  model->uint8 = options->uint8;
  model->dtype = kind == FASTATTN_DEVICE_CUDA ? FASTATTN_DTYPE_FLOAT16 : FASTATTN_DTYPE_FLOAT32;
  if (options->dtype != FASTATTN_DTYPE_ABSENT) model->dtype = options->dtype;
  const fastattn_rwkv_desc desc = {.struct_size = sizeof desc, .dtype = model->dtype};
  check(fastattn_rwkv_plan_create(model->context, &desc, &model->plan));
}

static void create_runner(Runner* runner, const Options* options) {
  Model* model = &runner->model;
  open_device(model, options);
  load_model(model, options->checkpoint);
  fastattn_context context = model->context;
  const fastattn_dtype wide = FASTATTN_DTYPE_FLOAT32;
  runner->x = on_device(context, model->dtype, 2, (int64_t[]){PIECE, model->channels});
  runner->v_first = on_device(context, model->dtype, 2, (int64_t[]){PIECE, model->width});
  runner->input = on_device(context, wide, 2, (int64_t[]){1, model->channels});
  runner->scores = on_device(context, wide, 2, (int64_t[]){1, model->vocabulary});
  runner->host_x = allocate((size_t)PIECE * model->channels, sizeof(float));
  runner->host_scores = allocate(model->vocabulary, sizeof(float));
  model->head.logits = runner->scores;
  if (options->temperature == 0) return;

  const fastattn_softmax_desc desc = {.struct_size = sizeof desc, .dtype = wide};
  check(fastattn_softmax_plan_create(context, &desc, &runner->softmax_plan));
  runner->softmax = (fastattn_softmax_forward_args){.struct_size = sizeof runner->softmax,
                                                    .x = runner->scores,
                                                    .out = runner->scores,
                                                    .has_scale = 1,
                                                    .scale = 1 / options->temperature};
}

static void destroy_runner(const Runner* runner) {
  const Model* model = &runner->model;
  check(fastattn_graph_destroy(runner->opening));
  check(fastattn_graph_destroy(runner->rest));
  check(fastattn_plan_destroy(runner->softmax_plan));
  check(fastattn_plan_destroy(model->plan));
  check(fastattn_stream_destroy(model->stream));
  check(fastattn_context_destroy(model->context));
  free_model(model);
  free(runner->host_x);
  free(runner->host_scores);
}

static void upload_tokens(const Runner* runner, const int* tokens, fastattn_tensor x) {
  const Model* model = &runner->model;
  for (int64_t t = 0; t < x.shape[0]; ++t) {
    embed(model, tokens[t], runner->host_x + t * model->channels);
  }
  const fastattn_tensor host = on_host(runner->host_x, FASTATTN_DTYPE_FLOAT32, 2, x.shape);
  check(fastattn_copy(model->stream, &x, &host));
}

/* These calls take their workspace from the context's pool. */
static void read_prompt(Runner* runner, const Vocabulary* vocabulary, const char* prompt) {
  int* tokens = allocate(strlen(prompt), sizeof *tokens);
  const int64_t total = (int64_t)encode(vocabulary, prompt, tokens);
  for (int64_t first = 0; first < total; first += PIECE) {
    const int64_t count = total - first < PIECE ? total - first : PIECE;
    upload_tokens(runner, tokens + first, rows(runner->x, 0, count));
    describe_tokens(runner, count);
    run_layers(&runner->model, 0, runner->model.depth, count);
  }
  score_next_token(runner);
  check(fastattn_stream_synchronize(runner->model.stream));
  free(tokens);
}

/* A GPU starts a graph only once the host has launched all of it. So a short graph goes first, and
 * runs while the long one is launched. */
static void capture_step(Runner* runner) {
  const Model* model = &runner->model;
  const fastattn_tensor x = rows(runner->x, 0, 1);
  const int split = (model->depth + 7) / 8;
  describe_tokens(runner, 1);
  give_step_workspace(runner);

  check(fastattn_stream_begin_capture(model->stream));
  check(fastattn_copy(model->stream, &x, &runner->input));
  run_layers(model, 0, split, 1);
  check(fastattn_stream_end_capture(model->stream, &runner->opening));

  check(fastattn_stream_begin_capture(model->stream));
  run_layers(model, split, model->depth, 1);
  score_next_token(runner);
  check(fastattn_stream_end_capture(model->stream, &runner->rest));
}

static const char NOT_FINITE[] =
    "the logits are not finite: the weights are damaged, or overflow their type";

static int choose_token(const Runner* runner, Options* options) {
  const Model* model = &runner->model;
  float* scores = runner->host_scores;
  const fastattn_tensor host = on_host(scores, FASTATTN_DTYPE_FLOAT32, 2, runner->scores.shape);
  check(fastattn_copy(model->stream, &host, &runner->scores));
  check(fastattn_stream_synchronize(model->stream));
  const int token = options->temperature == 0
                        ? likeliest(scores, model->vocabulary)
                        : draw_top_p(scores, model->vocabulary, options->top_p, &options->seed);
  if (token < 0) die("%s", NOT_FINITE);
  return token;
}

static void refuse_nan(const float* scores, int count) {
  int found = 0;
  for (int i = 0; i < count; ++i) found |= isnan(scores[i]) != 0;
  if (found) die("%s", NOT_FINITE);
}

static void print(const char* bytes, size_t length) {
  if (length > 0 && (fwrite(bytes, 1, length, stdout) < length || fflush(stdout) != 0)) {
    die("cannot write the text: %s", strerror(errno));
  }
}

static double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

int main(int count, char** words) {
  static Runner runner;
  Options options = parse_options(words + (count > 0));
  create_runner(&runner, &options);
  const Vocabulary vocabulary = read_vocabulary(options.tokenizer, runner.model.vocabulary);
  read_prompt(&runner, &vocabulary, options.prompt);
  capture_step(&runner);

  print(options.prompt, strlen(options.prompt));
  const double start = seconds_now();
  for (int i = 0; i < options.tokens; ++i) {
    const int token = choose_token(&runner, &options);
    upload_tokens(&runner, &token, runner.input);
    check(fastattn_graph_launch(runner.opening));
    check(fastattn_graph_launch(runner.rest));
    /* A GPU works on meanwhile. */
    refuse_nan(runner.host_scores, runner.model.vocabulary);
    const Piece piece = vocabulary.by_token[token];
    print(piece.bytes, piece.length);
  }
  check(fastattn_stream_synchronize(runner.model.stream));
  const double seconds = seconds_now() - start;
  print("\n", 1);

  const char* device = NULL;
  check(fastattn_context_device_name(runner.model.context, &device));
  fprintf(stderr, "%d tokens in %.2f s on %s: %.1f tokens a second\n", options.tokens, seconds,
          device, options.tokens > 0 ? options.tokens / seconds : 0);
  free_vocabulary(&vocabulary);
  destroy_runner(&runner);
  return EXIT_SUCCESS;
}

/* A program written against release 1.0. It sees only that release's headers, and like them it
 * never changes: every later library must pass it as it is. */
#ifndef CLIENT_H
#define CLIENT_H

#include "../include/fastattn/fastattn.h"

#define F32 FASTATTN_DTYPE_FLOAT32
#define I32 FASTATTN_DTYPE_INT32
#define U8 FASTATTN_DTYPE_UINT8

#define LN2 0.6931471805599453
#define LN3 1.0986122886681098

/* How the structs of a pass over all families reach the library. */
typedef enum {
  FORM_EXACT,    /* at their own size, with the workspace that the library asks for */
  FORM_SHORTEST, /* without their trailing zeros, as from an older header */
  FORM_LONGER,   /* with a tail of zeros, as from a newer one */
  FORM_COUNT
} struct_form;

extern struct session {
  fastattn_context context;
  fastattn_stream stream;
  fastattn_device_kind device_kind;
  struct_form form;
  int failures;
} session;

void use_core(void);
void use_attention(void);
void use_softmax(void);
void use_staged(void);
void use_blocksparse(void);
void use_transducer(void);
void use_rwkv(void);

/* ---- Checks: each failure is printed and counted ---- */

typedef struct {
  const char* file;
  int line;
  const char* what;
} place;
#define HERE(what) ((place){__FILE__, __LINE__, what})

void fail(place at, const char* format, ...);
void check_status(place at, fastattn_status got, fastattn_status want);
void check_kernel(place at, const char* name);

#define CHECK(condition) ((condition) ? (void)0 : fail(HERE(#condition), "is false"))
#define GIVES(want, call) check_status(HERE(#call), call, want)
#define OK(call) GIVES(FASTATTN_SUCCESS, call)

/* ---- Tensors: they last as long as the context ---- */

typedef struct {
  int32_t rank;
  int64_t extents[FASTATTN_MAX_RANK];
} shape;

/* Each number stands for `run` elements, and the list repeats until the tensor is full. */
typedef struct {
  int run, count;
  const double* numbers;
} values;

#define COUNT(...) ((int)(sizeof((double[]){__VA_ARGS__}) / sizeof(double)))
#define SHAPE(...) ((shape){COUNT(__VA_ARGS__), {__VA_ARGS__}})
#define RUNS(run, ...) ((values){run, COUNT(__VA_ARGS__), (const double[]){__VA_ARGS__}})
#define VALUES(...) RUNS(1, __VA_ARGS__)

fastattn_tensor input(fastattn_dtype dtype, shape extents, values contents);
/* Holds a number that no result has. */
fastattn_tensor output(fastattn_dtype dtype, shape extents);
fastattn_tensor in_host_memory(void* data, fastattn_dtype dtype, shape extents);
void* device_bytes(uint64_t bytes);

void check_values(place at, fastattn_tensor tensor, values want);
#define EXPECT(tensor, want) check_values(HERE(#tensor), tensor, want)

/* ---- Structs that grow ---- */

/* A copy in the session's form, which lasts until forget_structs. It sets struct_size. */
const void* resized(const void* value, size_t size);
#define RESIZED(value) resized(&(value), sizeof(value))
void forget_structs(void);

/* Mends the copy that it last spoiled, and spoils the next of those made since the last
 * finish_call. Returns the refusal that this earns, or success when none is left. */
fastattn_status spoil_next(void);
void finish_call(void);

/* The call must refuse a wrong size, or an unknown field, in each of its structs. Then it runs. */
#define TRY_SIZES(call)    \
  do {                     \
    fastattn_status want;  \
    do {                   \
      want = spoil_next(); \
      GIVES(want, call);   \
    } while (want);        \
  } while (0)

#define CALL(call)   \
  do {               \
    TRY_SIZES(call); \
    finish_call();   \
  } while (0)

/* Both queries and the operation. Structs that `args` points to come fresh from RESIZED. */
#define RUN(op, plan, args)                                         \
  do {                                                              \
    uint64_t bytes = 0;                                             \
    const char* kernel = "";                                        \
    (args).struct_size = sizeof(args);                              \
    if (session.form == FORM_EXACT) {                               \
      OK(fastattn_##op##_workspace_size(plan, &(args), &bytes));    \
      (args).workspace = device_bytes(bytes);                       \
      (args).workspace_bytes = bytes;                               \
    }                                                               \
    const fastattn_##op##_args* given = RESIZED(args);              \
    TRY_SIZES(fastattn_##op##_workspace_size(plan, given, &bytes)); \
    TRY_SIZES(fastattn_##op##_kernel_name(plan, given, &kernel));   \
    check_kernel(HERE(#op), kernel);                                \
    CALL(fastattn_##op(plan, session.stream, given));               \
  } while (0)

#define CREATE_PLAN(family, desc, plan)                                     \
  do {                                                                      \
    const fastattn_##family##_desc* given = RESIZED(desc);                  \
    CALL(fastattn_##family##_plan_create(session.context, given, &(plan))); \
  } while (0)

#endif

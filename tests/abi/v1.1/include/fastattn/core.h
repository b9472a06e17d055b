/* Handles, tensors, errors and memory: what every family of operations shares.
 *
 * Every descriptor and argument struct starts with struct_size. Zero the struct, set struct_size
 * to its sizeof, then set the fields that you need: zero is always the default. A shorter struct
 * is zero-extended, and a longer one is accepted if the part that this library does not know is
 * zero.
 *
 * An operation is fastattn_<family>_<op>(plan, stream, args). Its `workspace` is optional scratch
 * memory on the device, aligned to FASTATTN_WORKSPACE_ALIGNMENT, with any contents; if it is NULL,
 * the context's stream-ordered pool provides it. Two queries take the same arguments:
 *
 *   <op>_workspace_size   The bytes that the call needs. It ignores data pointers and strides, and
 *                         never shrinks as extents grow.
 *   <op>_kernel_name      The kernel that the call would use: a static string that starts with
 *                         "cpu", "general", "sm80" or "sm90". Pointers count only by alignment.
 *
 * All functions are thread-safe. None throws, aborts or prints. A call that is refused for its
 * arguments writes nothing. */
#ifndef FASTATTN_CORE_H
#define FASTATTN_CORE_H

#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__)
#define FASTATTN_API __attribute__((visibility("default")))
#else
#define FASTATTN_API
#endif

/* Marks a tensor that its call writes, or a pointer to a struct of those. */
#define FASTATTN_OUT

#define FASTATTN_VERSION_MAJOR 1
#define FASTATTN_VERSION_MINOR 1
#define FASTATTN_VERSION_PATCH 0

#define FASTATTN_MAX_RANK 6
#define FASTATTN_WORKSPACE_ALIGNMENT 256

#ifdef __cplusplus
extern "C" {
#endif

/* The loaded library's version, as major * 10000 + minor * 100 + patch. */
FASTATTN_API int32_t fastattn_version(void);

/* ---- Errors ---- */

typedef int32_t fastattn_status;
enum {
  FASTATTN_SUCCESS = 0,
  /* A handle is NULL, destroyed, of another kind or family, or from another context. */
  FASTATTN_ERROR_INVALID_HANDLE = 1,
  /* An argument breaks a rule of its header. */
  FASTATTN_ERROR_INVALID_ARGUMENT = 2,
  /* The call is beyond a documented limit, or uses a field that this release does not know. */
  FASTATTN_ERROR_UNSUPPORTED = 3,
  /* A tensor's contents are invalid, such as offsets that decrease: see fastattn_stream_check. */
  FASTATTN_ERROR_BAD_DATA = 4,
  FASTATTN_ERROR_OUT_OF_MEMORY = 5,
  /* The GPU asked for is absent or too old, or the library was built without CUDA. */
  FASTATTN_ERROR_NO_DEVICE = 6,
  /* The CUDA runtime reported an error. */
  FASTATTN_ERROR_CUDA = 7,
  /* A defect in the library. */
  FASTATTN_ERROR_INTERNAL = 8
};

/* A static string such as "FASTATTN_ERROR_BAD_DATA". */
FASTATTN_API const char* fastattn_status_name(fastattn_status status);

/* The message of this thread's latest failed call, valid until its next one; "" before any. */
FASTATTN_API const char* fastattn_last_error(void);

/* ---- Tensors ---- */

/* Later releases add types. */
typedef int32_t fastattn_dtype;
enum {
  FASTATTN_DTYPE_ABSENT = 0, /* marks an optional tensor that is not given */
  FASTATTN_DTYPE_FLOAT16 = 1,
  FASTATTN_DTYPE_BFLOAT16 = 2,
  FASTATTN_DTYPE_FLOAT32 = 3,
  FASTATTN_DTYPE_FLOAT64 = 4,
  FASTATTN_DTYPE_INT32 = 5,
  FASTATTN_DTYPE_INT64 = 6,
  FASTATTN_DTYPE_UINT8 = 7,
  FASTATTN_DTYPE_BOOL = 8, /* one byte; a mask may be this or UINT8 */
  FASTATTN_DTYPE_INT8 = 9,
  FASTATTN_DTYPE_INT16 = 10,
  FASTATTN_DTYPE_UINT16 = 11,
  FASTATTN_DTYPE_UINT32 = 12,
  FASTATTN_DTYPE_UINT64 = 13,
  /* For paged caches: PyTorch's float8_e4m3fn, which reaches 448 and has NaN but no infinity. */
  FASTATTN_DTYPE_FLOAT8_E4M3 = 14
};

typedef int32_t fastattn_device_kind;
enum {
  FASTATTN_DEVICE_DEFAULT = 0, /* for contexts only: a GPU if one is usable, else the CPU */
  FASTATTN_DEVICE_CPU = 1,
  FASTATTN_DEVICE_CUDA = 2
};

/* A view of memory that the caller owns. This struct never changes.
 *
 * Strides are never negative. An output does not overlap itself (taken in order of stride, each
 * axis steps over all the earlier ones) and shares no element with another tensor of the call,
 * unless the operation says so; interleaved views of one buffer are fine. */
typedef struct fastattn_tensor {
  void* data; /* aligned to the element's size; may be NULL if the tensor is empty */
  fastattn_dtype dtype;
  fastattn_device_kind device_kind;   /* CPU or CUDA */
  int32_t device_ordinal;             /* 0 on the CPU */
  int32_t rank;                       /* 0 to FASTATTN_MAX_RANK */
  int64_t reserved;                   /* zero */
  int64_t shape[FASTATTN_MAX_RANK];   /* entries past rank are ignored */
  int64_t strides[FASTATTN_MAX_RANK]; /* in elements */
} fastattn_tensor;

/* Selects a random stream (Philox4x32-10). This struct never changes.
 *
 * A mask depends only on the seed, the offset and logical coordinates, so it is the same on every
 * backend; its bits may change between releases. Different offsets give independent masks. The
 * library never advances either number. The pointers address the context's device and are read
 * when the work runs, so that a replayed CUDA graph can draw anew. */
typedef struct fastattn_rng {
  uint64_t seed;
  uint64_t offset;
  const uint64_t* seed_pointer;   /* optional: its target is added to seed */
  const uint64_t* offset_pointer; /* optional: its target is added to offset */
} fastattn_rng;

/* The size of one element in bytes, or 0 for an absent or unknown type. */
FASTATTN_API int32_t fastattn_dtype_size(fastattn_dtype dtype);

/* Describes a contiguous row-major tensor; shape has rank entries. */
FASTATTN_API fastattn_status fastattn_tensor_contiguous(void* data, fastattn_dtype dtype,
                                                        fastattn_device_kind device_kind,
                                                        int32_t device_ordinal, int32_t rank,
                                                        const int64_t* shape,
                                                        fastattn_tensor* tensor);

/* Describes the memory of a DLPack DLTensor (not of the DLManagedTensor around it). */
FASTATTN_API fastattn_status fastattn_tensor_from_dlpack(const void* dl_tensor,
                                                         fastattn_tensor* tensor);

/* ---- Handles ----
 *
 * Streams and plans keep their context alive, so handles may be destroyed in any order, even with
 * work in flight. Destroying NULL does nothing. Releasing the last handle of a GPU context waits
 * for the device. The plan, stream and workspace must outlive a graph that you capture with CUDA's
 * own functions. */

/* One device. */
typedef struct fastattn_context_opaque* fastattn_context;
/* An order of work on a context. */
typedef struct fastattn_stream_opaque* fastattn_stream;
/* One family's validated, immutable configuration. */
typedef struct fastattn_plan_opaque* fastattn_plan;
/* Captured calls of one stream. It keeps that stream and the calls' plans alive. */
typedef struct fastattn_graph_opaque* fastattn_graph;

/* Sets of kernels. A GPU call takes the highest one that suits its arguments. */
typedef int32_t fastattn_backend;
enum {
  FASTATTN_BACKEND_DEFAULT = 0, /* the best that the device runs */
  FASTATTN_BACKEND_CPU = 1,
  FASTATTN_BACKEND_GENERAL = 2, /* CUDA: any type, stride and alignment; not tuned */
  FASTATTN_BACKEND_SM80 = 3,    /* CUDA: Ampere and later */
  FASTATTN_BACKEND_SM90 = 4     /* CUDA: Hopper */
};

typedef struct fastattn_context_desc {
  uint64_t struct_size;
  fastattn_device_kind device_kind;
  int32_t device_ordinal;
  fastattn_backend max_backend; /* no higher backend is used; CPU rules out the GPU */
  int32_t cpu_threads;          /* up to 1024; 0: one for each core that the process may use */
} fastattn_context_desc;

/* Gives 0, and succeeds, without a driver or in a build without CUDA. */
FASTATTN_API fastattn_status fastattn_cuda_device_count(int32_t* count);

/* desc may be NULL, for the defaults. */
FASTATTN_API fastattn_status fastattn_context_create(const fastattn_context_desc* desc,
                                                     fastattn_context* context);
FASTATTN_API fastattn_status fastattn_context_destroy(fastattn_context context);

/* The device that the context's tensors must be on. */
FASTATTN_API fastattn_status fastattn_context_device(fastattn_context context,
                                                     fastattn_device_kind* device_kind,
                                                     int32_t* device_ordinal);
/* A name such as "NVIDIA H100 80GB HBM3" or "CPU", valid as long as the context. */
FASTATTN_API fastattn_status fastattn_context_device_name(fastattn_context context,
                                                          const char** name);
/* The highest backend that the context uses. */
FASTATTN_API fastattn_status fastattn_context_backend(fastattn_context context,
                                                      fastattn_backend* backend);

/* A stream that the handle owns. On a GPU it does not synchronise with the default stream. */
FASTATTN_API fastattn_status fastattn_stream_create(fastattn_context context,
                                                    fastattn_stream* stream);
/* Wraps the caller's cudaStream_t, without waiting for it. NULL is the legacy default stream, and
 * cudaStreamPerThread works. A CPU context takes only NULL. */
FASTATTN_API fastattn_status fastattn_stream_wrap(fastattn_context context, void* native,
                                                  fastattn_stream* stream);
FASTATTN_API fastattn_status fastattn_stream_destroy(fastattn_stream stream);
/* The cudaStream_t behind the handle; NULL on the CPU. */
FASTATTN_API fastattn_status fastattn_stream_native(fastattn_stream stream, void** native);

/* Waits for the stream's work, then does what fastattn_stream_check does. */
FASTATTN_API fastattn_status fastattn_stream_synchronize(fastattn_stream stream);

/* Returns FASTATTN_ERROR_BAD_DATA if a kernel has recorded a fault, without waiting.
 *
 * A GPU operation returns before it runs and never reads device data on the host, so it is the
 * kernel that finds a bad offset or length. It makes no stray access, writes NaN to the faulty
 * sequence's outputs and records the fault. The first to see the record, of this function,
 * fastattn_stream_synchronize and a later operation on this handle (which then does nothing
 * else), returns it once, with a message that names the earlier operation. A CPU operation writes
 * the same outputs and returns the fault itself. */
FASTATTN_API fastattn_status fastattn_stream_check(fastattn_stream stream);

/* Destroys a plan of any family. */
FASTATTN_API fastattn_status fastattn_plan_destroy(fastattn_plan plan);

/* ---- Graphs ----
 *
 * A graph repeats calls with their arguments as they were: only the contents of memory may change
 * between launches, and the tensors and workspaces must outlive it. On a GPU it is a CUDA graph,
 * which costs one launch. The CPU makes the calls again, so a program needs no second path. */

/* From now on the stream's operations and copies are checked and captured, but do not run. A call
 * that is refused for its arguments is left out. Until the capture ends, synchronising, uploading
 * and launching a graph on the stream are refused. The legacy default stream cannot capture. */
FASTATTN_API fastattn_status fastattn_stream_begin_capture(fastattn_stream stream);
/* Ends the capture, even if making the graph fails. */
FASTATTN_API fastattn_status fastattn_stream_end_capture(fastattn_stream stream,
                                                         fastattn_graph* graph);

/* Runs the calls on the stream that captured them, as one operation: a fault stops none of them,
 * and is reported as fastattn_stream_check describes. */
FASTATTN_API fastattn_status fastattn_graph_launch(fastattn_graph graph);
FASTATTN_API fastattn_status fastattn_graph_destroy(fastattn_graph graph);

/* ---- Memory ---- */

/* Memory on the context's device, aligned to FASTATTN_WORKSPACE_ALIGNMENT; NULL for 0 bytes. It
 * lasts until fastattn_free, or until the context's last handle is destroyed. */
FASTATTN_API fastattn_status fastattn_allocate(fastattn_context context, uint64_t bytes,
                                               void** data);
/* Takes what fastattn_allocate gave on this context, or NULL. Waits for work on the device. */
FASTATTN_API fastattn_status fastattn_free(fastattn_context context, void* data);

/* Copies between tensors of one shape and any strides, in stream order. Each is on the CPU or on
 * the stream's device. Floating types convert to each other, rounding to nearest, and so do the
 * integer types and BOOL, saturating. FLOAT8_E4M3 is floating, and saturates too. A host source is
 * reusable on return; a host destination is valid after synchronising. On a GPU, a copy with a host
 * side may wait for the stream, and cannot be captured in a graph. */
FASTATTN_API fastattn_status fastattn_copy(fastattn_stream stream,
                                           const fastattn_tensor* destination,
                                           const fastattn_tensor* source);

/* Allocates a contiguous tensor of source's shape on the stream's device, and copies source into it
 * as fastattn_copy does. Its type is dtype, or source's if that is 0. Its data is as from
 * fastattn_allocate on the stream's context. tensor may be source itself. */
FASTATTN_API fastattn_status fastattn_upload(fastattn_stream stream, const fastattn_tensor* source,
                                             fastattn_dtype dtype, fastattn_tensor* tensor);

#ifdef __cplusplus
}
#endif

#endif

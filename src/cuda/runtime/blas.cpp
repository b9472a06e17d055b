#include "cuda/runtime/blas.h"

#include <cublasLt.h>
#include <dlfcn.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>

#include "core/error.h"
#include "cuda/runtime/runtime.h"

namespace fastattn::cuda {
namespace {

struct Library {
  decltype(&cublasLtCreate) create;
  decltype(&cublasLtGetStatusString) status_string;
  decltype(&cublasLtMatmulDescInit_internal) init_product;
  decltype(&cublasLtMatmulDescSetAttribute) set_product;
  decltype(&cublasLtMatrixLayoutInit_internal) init_layout;
  decltype(&cublasLtMatrixLayoutSetAttribute) set_layout;
  decltype(&cublasLtMatmulPreferenceInit_internal) init_preference;
  decltype(&cublasLtMatmulPreferenceSetAttribute) set_preference;
  decltype(&cublasLtMatmulAlgoGetHeuristic) choose;
  decltype(&cublasLtMatmul) multiply;
};

std::optional<Library> load_library() {
  void* handle = dlopen(concat("libcublasLt.so.", CUBLAS_VER_MAJOR).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) return std::nullopt;
  bool complete = true;
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(handle, name));
    complete = complete && function != nullptr;
  };
  Library library{};
  find(library.create, "cublasLtCreate");
  find(library.status_string, "cublasLtGetStatusString");
  find(library.init_product, "cublasLtMatmulDescInit_internal");
  find(library.set_product, "cublasLtMatmulDescSetAttribute");
  find(library.init_layout, "cublasLtMatrixLayoutInit_internal");
  find(library.set_layout, "cublasLtMatrixLayoutSetAttribute");
  find(library.init_preference, "cublasLtMatmulPreferenceInit_internal");
  find(library.set_preference, "cublasLtMatmulPreferenceSetAttribute");
  find(library.choose, "cublasLtMatmulAlgoGetHeuristic");
  find(library.multiply, "cublasLtMatmul");
  return complete ? std::optional(library) : std::nullopt;
}

// Null if cuBLASLt is not installed.
const Library* library() {
  static const std::optional<Library> loaded = load_library();
  return loaded ? &*loaded : nullptr;
}

void check_blas(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail(status == CUBLAS_STATUS_ALLOC_FAILED ? FASTATTN_ERROR_OUT_OF_MEMORY : FASTATTN_ERROR_CUDA,
       "cuBLAS failed: ", library()->status_string(status));
}

// One for each of the driver's contexts, and never destroyed, which would wait for the device.
cublasLtHandle_t current_handle() {
  static std::mutex mutex;
  static auto* const handles = new std::map<uint64_t, cublasLtHandle_t>;
  const uint64_t context = current_context_id();
  const std::scoped_lock lock(mutex);
  cublasLtHandle_t& handle = (*handles)[context];
  if (handle == nullptr) check_blas(library()->create(&handle));
  return handle;
}

// A matrix as cuBLAS stores it: column-major, perhaps as its transpose.
struct Stored {
  bool transposed;
  int64_t rows, columns, leading;
};

std::optional<Stored> stored_form(const BlasMatrix& matrix, int64_t rows, int64_t columns) {
  const auto form = [](bool transposed, int64_t inner, int64_t inner_stride, int64_t outer,
                       int64_t outer_stride) -> std::optional<Stored> {
    const int64_t leading = outer > 1 ? outer_stride : round_up<int64_t>(inner, 8);
    if ((inner > 1 && inner_stride != 1) || leading < inner || leading > INT32_MAX) return {};
    return Stored{transposed, inner, outer, leading};
  };
  const auto plain = form(false, rows, matrix.row_stride, columns, matrix.column_stride);
  const auto transposed = form(true, columns, matrix.column_stride, rows, matrix.row_stride);
  // Both forms suit a vector, and the one along it is aligned.
  return plain && (rows > 1 || !transposed) ? plain : transposed;
}

// The same product with a column-major result, if it has either order.
BlasProduct column_major(BlasProduct p) {
  const auto c = stored_form(p.c, p.rows, p.columns);
  if (!c || !c->transposed) return p;
  return {p.c.transposed(), p.b.transposed(), p.a.transposed(), p.columns, p.rows,
          p.depth,          p.batch,          p.alpha,          p.beta};
}

// In bytes, up to 256, of every matrix of the batch and each of its columns.
uint32_t alignment(const BlasMatrix& matrix, const Stored& form, int64_t batch) {
  const uint64_t strides = form.leading | (batch > 1 ? matrix.batch_stride : 0);
  const uint64_t bits =
      reinterpret_cast<uintptr_t>(matrix.data) | strides * fastattn_dtype_size(matrix.dtype) | 256;
  return static_cast<uint32_t>(bits & (0 - bits));
}

cudaDataType data_type(fastattn_dtype dtype) {
  if (dtype == FASTATTN_DTYPE_FLOAT32) return CUDA_R_32F;
  if (dtype == FASTATTN_DTYPE_FLOAT16) return CUDA_R_16F;
  if (dtype == FASTATTN_DTYPE_BFLOAT16) return CUDA_R_16BF;
  fail(FASTATTN_ERROR_INTERNAL, "no product through cuBLAS takes type ", dtype);
}

template <class Setter, class Target, class Name, class Value>
void set(Setter setter, Target& target, Name name, Value value) {
  check_blas(setter(&target, name, &value, sizeof value));
}

}  // namespace

const char* missing_blas() {
  return library() == nullptr ? "libcublasLt could not be loaded" : nullptr;
}

const char* decline_blas(const BlasProduct& product, bool any_alignment) {
  const BlasProduct p = column_major(product);
  const auto [least, most] = std::minmax({p.rows, p.columns, p.depth, p.batch});
  if (least == 0 || most > INT32_MAX || p.batch > 65535)
    return "a size is 0 or too large for cuBLAS";
  const auto decline = [&](const BlasMatrix& matrix, int64_t rows, int64_t columns) -> const char* {
    const auto form = stored_form(matrix, rows, columns);
    if (!form) return "neither axis of a matrix is contiguous";
    // Some of cuBLAS's kernels step along a vector in 32 bits.
    if (form->columns * form->leading > INT32_MAX &&
        (form->rows == 1 || form->leading > 2 * form->rows))
      return "a matrix's lines are too far apart for cuBLAS";
    const bool slow =
        matrix.dtype != FASTATTN_DTYPE_FLOAT32 && alignment(matrix, *form, p.batch) < 16;
    return slow && !any_alignment ? "a row is not aligned to 16 bytes" : nullptr;
  };
  for (const char* reason : {decline(p.c, p.rows, p.columns), decline(p.a, p.rows, p.depth),
                             decline(p.b, p.depth, p.columns)}) {
    if (reason != nullptr) return reason;
  }
  return missing_blas();
}

void run_blas(const BlasProduct& product, void* stream, Workspace workspace) {
  if (const char* reason = decline_blas(product, true)) fail(FASTATTN_ERROR_INTERNAL, reason);
  const BlasProduct p = column_major(product);
  const Library& blas = *library();
  const RelaxedCapture relaxed;  // cuBLAS allocates when it starts

  cublasLtMatmulDescOpaque_t operation{};
  const bool wide = p.a.dtype == FASTATTN_DTYPE_FLOAT32;
  check_blas(blas.init_product(&operation, sizeof operation,
                               wide ? CUBLAS_COMPUTE_32F_PEDANTIC : CUBLAS_COMPUTE_32F,
                               CUDA_R_32F));
  cublasLtMatmulPreferenceOpaque_t preference{};
  check_blas(blas.init_preference(&preference, sizeof preference));
  set(blas.set_preference, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace.bytes);
  set(blas.set_preference, preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
      uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});

  const auto describe = [&](const BlasMatrix& matrix, const Stored& form,
                            cublasLtMatmulPreferenceAttributes_t aligned) {
    cublasLtMatrixLayoutOpaque_t layout{};
    check_blas(blas.init_layout(&layout, sizeof layout, data_type(matrix.dtype), form.rows,
                                form.columns, form.leading));
    if (p.batch > 1) {
      set(blas.set_layout, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
          static_cast<int32_t>(p.batch));
      set(blas.set_layout, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
          matrix.batch_stride);
    }
    set(blas.set_preference, preference, aligned, alignment(matrix, form, p.batch));
    return layout;
  };
  const Stored a = stored_form(p.a, p.rows, p.depth).value();
  const Stored b = stored_form(p.b, p.depth, p.columns).value();
  const Stored c = stored_form(p.c, p.rows, p.columns).value();
  set(blas.set_product, operation, CUBLASLT_MATMUL_DESC_TRANSA,
      a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(blas.set_product, operation, CUBLASLT_MATMUL_DESC_TRANSB,
      b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  auto layout_a = describe(p.a, a, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES);
  auto layout_b = describe(p.b, b, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES);
  auto layout_c = describe(p.c, c, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES);
  auto layout_d = describe(p.c, c, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES);

  cublasLtHandle_t handle = current_handle();
  cublasLtMatmulHeuristicResult_t choice{};
  int found = 0;
  check_blas(blas.choose(handle, &operation, &layout_a, &layout_b, &layout_c, &layout_d,
                         &preference, 1, &choice, &found));
  if (found == 0) fail(FASTATTN_ERROR_UNSUPPORTED, "cuBLAS has no kernel for this product");
  check_blas(blas.multiply(handle, &operation, &p.alpha, p.a.data, &layout_a, p.b.data, &layout_b,
                           &p.beta, p.c.data, &layout_c, p.c.data, &layout_d, &choice.algo,
                           workspace.data, workspace.bytes, static_cast<cudaStream_t>(stream)));
}

}  // namespace fastattn::cuda

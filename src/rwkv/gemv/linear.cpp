#include "rwkv/gemv/linear.h"

#include <algorithm>

#include "cuda/runtime/transfer.h"
#include "shared/matmul.h"

namespace fastattn::rwkv {
namespace {

constexpr int64_t kPieceBytes = int64_t{256} << 20;

cuda::BlasMatrix blas_matrix(const StridedMatrix& matrix) {
  return {static_cast<char*>(matrix.data) + matrix.offset * fastattn_dtype_size(matrix.dtype),
          matrix.dtype, matrix.row_stride, matrix.column_stride};
}

// One product, with the workspace that any of its ways may need.
class Product {
 public:
  Product() = default;
  Product(Run& run, int32_t rows, const Linear& linear)
      : x_(linear.x), weight_(linear.weight), rows_(rows), pitch_(round_up(weight_.outputs, 8)) {
    const int64_t slices = std::max(ceil_div(weight_.inputs, kSmallestSlice), 1);
    parts_ = run.cutter.take<float>(
        std::max<int64_t>(rows, std::min(rows, kMostSplitKRows) * slices) * pitch_);
    // Two different floating types meet in float32.
    const bool alike = weight_.quantized() || weight_.matrix.dtype == x_.dtype;
    dtype_ = alike ? x_.dtype : FASTATTN_DTYPE_FLOAT32;
    if (x_.dtype != dtype_) wide_x_ = take_rows(run, dtype_, rows, weight_.inputs);
    if (weight_.matrix.dtype == dtype_) return;
    const int64_t column_bytes =
        std::max<int64_t>(round_up(weight_.inputs, 8), 8) * fastattn_dtype_size(dtype_);
    const int64_t bytes = std::max(std::min(pitch_ * column_bytes, kPieceBytes), 8 * column_bytes);
    piece_ = run.cutter.take<char>(bytes);
    piece_outputs_ = static_cast<int32_t>(bytes / column_bytes / 8 * 8);
  }

  [[nodiscard]] bool takes_split_k(const Run& run) const {
    return run.tuned() && rows_ > 0 && weight_.inputs > 0 && weight_.outputs > 0 &&
           suits_split_k(x_, weight_, rows_);
  }
  [[nodiscard]] SplitKProduct split_k() const { return {x_, weight_, parts_, pitch_}; }
  [[nodiscard]] bool can_write(const StridedMatrix& y) const {
    return y.dtype == dtype_ || y.dtype == FASTATTN_DTYPE_FLOAT32;
  }
  [[nodiscard]] StridedMatrix result() const {
    return {parts_, FASTATTN_DTYPE_FLOAT32, 0, pitch_, 1};
  }
  // `slice` is 0 unless the split-K kernel ran.
  [[nodiscard]] Sums sums(int32_t tokens, int32_t slice) const {
    return {as_tokens(result(), tokens), slice > 0 ? ceil_div(weight_.inputs, slice) : 1,
            int64_t{rows_} * pitch_};
  }

  void run_plain(const Run& run, const StridedMatrix& y, bool accumulate) const {
    void* const stream = run.launch->stream;
    if (rows_ == 0) return;
    if (x_.dtype != dtype_)
      cuda::convert(as_tensor(wide_x_), as_tensor(x_), static_cast<cudaStream_t>(stream));
    const auto product = [&](const StridedMatrix& weights, int32_t first, int32_t count) {
      matmul({blas_matrix(y.from(0, first)), blas_matrix(x_.dtype != dtype_ ? wide_x_ : x_),
              blas_matrix(weights), rows_, count, weight_.inputs, 1, 1, accumulate ? 1.0F : 0.0F},
             run.tuned(), stream);
    };
    if (weight_.matrix.dtype == dtype_) return product(weight_.matrix, 0, weight_.outputs);
    for (int32_t first = 0; first < weight_.outputs; first += piece_outputs_) {
      Weight piece = weight_;
      piece.outputs = std::min(piece_outputs_, weight_.outputs - first);
      piece.matrix = piece.matrix.from(0, first);
      piece.mx = piece.mx.from(first, 0);
      piece.rx = piece.rx.from(first, 0);
      const StridedMatrix expanded =
          is_input_major(piece) ? StridedMatrix{piece_, dtype_, 0, 1, round_up(piece.inputs, 8)}
                                : StridedMatrix{piece_, dtype_, 0, round_up(piece.outputs, 8), 1};
      launch_expand(piece, expanded, stream);
      product(expanded, first, piece.outputs);
    }
  }

  void run_and_finish(const Run& run, Pointwise finish, bool first) const {
    int32_t slice = 0;
    if (!takes_split_k(run)) {
      run_plain(run, result(), false);
#if FASTATTN_HAS_SM90
    } else if (run.allowed.has(kClusters) && rows_ == 1 && suits_gemv(x_, weight_)) {
      return launch_gemv({x_, weight_, finish, first}, *run.launch);
#endif
    } else if (suits_batched_gemv(x_, weight_, rows_, run.launch->multiprocessors)) {
      return launch_batched_gemv({x_, weight_, finish, first}, *run.launch);
    } else {
      const SplitKProduct product = split_k();
      slice = launch_split_k({&product, 1}, rows_, first, *run.launch);
    }
    finish.value = sums(finish.batch.tokens, slice);
    launch_pointwise(finish, *run.launch);
  }

 private:
  [[nodiscard]] fastattn_tensor as_tensor(const StridedMatrix& x) const {
    return {x.data, x.dtype, FASTATTN_DEVICE_CUDA,    0,
            2,      0,       {rows_, weight_.inputs}, {x.row_stride, x.column_stride}};
  }

  StridedMatrix x_{}, wide_x_{};
  Weight weight_{};
  int32_t rows_ = 0, pitch_ = 0, piece_outputs_ = 0;
  fastattn_dtype dtype_ = FASTATTN_DTYPE_ABSENT;  // of the plain product's operands
  float* parts_ = nullptr;
  void* piece_ = nullptr;
};

}  // namespace

StridedMatrix take_rows(Run& run, fastattn_dtype dtype, int64_t rows, int32_t columns) {
  const int64_t pitch = round_up(columns, 8);
  return {run.cutter.take<char>(rows * pitch * fastattn_dtype_size(dtype)), dtype, 0, pitch, 1};
}

std::array<Sums, 3> multiply(Run& run, const Batch& batch, std::initializer_list<Linear> linears) {
  std::array<Product, 3> products;
  size_t count = 0;
  for (const Linear& linear : linears) products.at(count++) = Product(run, batch.rows(), linear);
  std::array<Sums, 3> sums{};
  if (run.launch == nullptr) return sums;

  std::array<SplitKProduct, 3> split_k{};
  size_t split_k_count = 0;
  for (const Product& product : std::span(products.data(), count)) {
    if (product.takes_split_k(run)) {
      split_k.at(split_k_count++) = product.split_k();
    } else {
      product.run_plain(run, product.result(), false);
    }
  }
  const int32_t slice = split_k_count > 0 ? launch_split_k({split_k.data(), split_k_count},
                                                           batch.rows(), false, *run.launch)
                                          : 0;
  for (size_t i = 0; i < count; ++i)
    sums[i] = products[i].sums(batch.tokens, products[i].takes_split_k(run) ? slice : 0);
  return sums;
}

void multiply_into(Run& run, int32_t rows, const Linear& linear, const StridedMatrix& y,
                   bool accumulate, bool first) {
  const Product product(run, rows, linear);
  if (run.launch == nullptr) return;
  if (!product.takes_split_k(run) && product.can_write(y))
    return product.run_plain(run, y, accumulate);
  const Tokens out = as_tokens(y, 1);
  product.run_and_finish(
      run, {{rows, 1}, linear.weight.outputs, out, {}, accumulate ? out : Tokens{}}, first);
}

void multiply_and_finish(Run& run, const Linear& linear, const Pointwise& finish) {
  const Product product(run, finish.batch.rows(), linear);
  if (run.launch != nullptr) product.run_and_finish(run, finish, false);
}

}  // namespace fastattn::rwkv

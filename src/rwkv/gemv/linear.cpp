#include "rwkv/gemv/linear.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>

#include "cuda/runtime/transfer.h"
#include "rwkv/gemv/tiled.h"
#include "shared/matmul.h"

namespace fastattn::rwkv {
namespace {

constexpr int64_t kPieceBytes = int64_t{256} << 20;
// Tiles are sliced only while they do not fill the card, which bounds their parts.
constexpr int64_t kMostSlicedSums = int64_t{1} << 23;

#if FASTATTN_HAS_SM90
constexpr bool kHasTiles = true;
#else
constexpr bool kHasTiles = false;
#endif

// The tiled product, in a build that has it.
template <class... Arguments>
int32_t try_tiles([[maybe_unused]] const Arguments&... arguments) {
  if constexpr (kHasTiles) {
    return launch_tiles(arguments...);
  } else {
    return 0;
  }
}

cuda::BlasMatrix blas_matrix(const StridedMatrix& matrix) {
  return {static_cast<char*>(matrix.data) + matrix.offset * fastattn_dtype_size(matrix.dtype),
          matrix.dtype, matrix.row_stride, matrix.column_stride};
}

// A batch's tokens as the rows of one matrix, if they are evenly spaced.
std::optional<StridedMatrix> as_rows(const Tokens& tokens, const Batch& batch) {
  const int64_t pitch = batch.tokens == 1 ? tokens.batch_stride : tokens.token_stride;
  if (batch.count > 1 && tokens.batch_stride != batch.tokens * pitch) return {};
  return StridedMatrix{tokens.data, tokens.dtype, 0, pitch, tokens.channel_stride};
}

// Whether the stage is out += value, for every row. An output that starts at its base is that view.
bool only_accumulates(const Pointwise& p) {
  return p.out.data == p.base.data && p.gate.tokens.data == nullptr && p.scale == 1 &&
         p.batch.lengths.data == nullptr && p.batch.slots.data == nullptr;
}

// One product, with the workspace that any of its ways may need.
class Product {
 public:
  Product() = default;
  Product(Run& run, int32_t rows, const Linear& linear)
      : x_(linear.x),
        y_(linear.y),
        activation_(linear.activation),
        weight_(linear.weight),
        rows_(rows),
        pitch_(round_up(weight_.outputs, 8)) {
    const int64_t slices = std::max(ceil_div(weight_.inputs, kSmallestSlice), 1);
    sum_count_ = std::max<int64_t>(rows, std::min(rows, kMostSplitKRows) * slices) * pitch_;
    if (run.allowed.has(kWgmma)) {
      const int64_t sliced = std::min<int64_t>(slices, kMostTiledSlices) *
                             std::min(int64_t{rows} * pitch_, kMostSlicedSums);
      sum_count_ = std::max(sum_count_, std::min(sliced, kMostSlicedSums));
    }
    parts_ = run.cutter.take<float>(sum_count_);
    if (run.allowed.has(kWgmma) && weight_.quantized() && is_16_bit_float(x_.dtype)) {
      const int64_t segments = ceil_div(weight_.inputs, kTermsInputs);
      scaling_ = {weight_.ry, weight_.my,
                  take_rows(run, x_.dtype, rows, round_up(weight_.inputs, kScaledAlignment)),
                  run.cutter.take<Terms>(segments * rows), is_input_major(weight_)};
    }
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
    return run.tuned() && !empty() && suits_split_k(x_, weight_, rows_);
  }
  [[nodiscard]] bool takes_tiles(const Run& run) const {
    if constexpr (kHasTiles) {
      return run.allowed.has(kWgmma) && !empty() && suits_tiles(x_, weight_, rows_);
    } else {
      return false;
    }
  }
  // Whether they are the fastest way. For many rows of 16-bit weights that is cuBLAS, but for a
  // product with an activation, and the halves of a low-rank pair, which gain from sharing a
  // launch.
  [[nodiscard]] bool prefers_tiles(const Run& run) const {
    constexpr int32_t kFewRows = 8, kManyRows = 128, kLowRank = 512;
    if (!takes_tiles(run)) return false;
    if (weight_.quantized()) return rows_ > 1;
    return rows_ > kFewRows && (rows_ <= kManyRows || activation_ != Activation::kNone ||
                                std::min(weight_.inputs, weight_.outputs) <= kLowRank);
  }
  [[nodiscard]] TiledProduct tiled() const {
    const int64_t fitting = std::min<int64_t>(sum_count_ / rows_ / pitch_, kMostTiledSlices);
    return {x_, weight_,     parts_,   pitch_, static_cast<int32_t>(fitting),
            y_, activation_, scaling_, scaled_};
  }
  [[nodiscard]] SplitKProduct split_k() const { return {x_, weight_, parts_, pitch_}; }
  [[nodiscard]] bool can_write(const StridedMatrix& y) const {
    return y.dtype == dtype_ || y.dtype == FASTATTN_DTYPE_FLOAT32;
  }
  [[nodiscard]] StridedMatrix result() const {
    return {parts_, FASTATTN_DTYPE_FLOAT32, 0, pitch_, 1};
  }
  // `slice` is 0 if the inputs were not sliced.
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

  // Writes a large float32 result as if it were the only part, and tells whether it could.
  [[nodiscard]] bool run_tiles_into(const Run& run, const StridedMatrix& y, bool first) const {
    constexpr int64_t kUnsliced = 1 << 20;  // so many results fill the card
    if (y.dtype != FASTATTN_DTYPE_FLOAT32 || !has_chunks(y, rows_) || weight_.outputs % 8 != 0 ||
        int64_t{rows_} * weight_.outputs < kUnsliced)
      return false;
    TiledProduct product = tiled();
    product.parts = static_cast<float*>(y.data), product.pitch = y.row_stride,
    product.most_slices = 1;
    return try_tiles(std::span(&std::as_const(product), 1), rows_, nullptr, first, *run.launch) > 0;
  }

  // Runs the product alone, and tells whether that wrote y.
  [[nodiscard]] bool run_plain(const Run& run) const {
    const bool writes = y_.data != nullptr && activation_ == Activation::kNone && can_write(y_);
    run_plain(run, writes ? y_ : result(), false);
    return writes;
  }

  // What makes y from the parts. It has no columns if there is no y.
  [[nodiscard]] RowStage row_stage(int32_t slice) const {
    return {sums(1, slice), y_.data != nullptr ? weight_.outputs : 0, activation_, y_, {}};
  }

  // Lets the stage that writes x scale it too.
  void share_scaling(const Run& run, RowStage& stage) {
    scaled_ = weight_.quantized() && prefers_tiles(run);
    if (scaled_) stage.scaling = scaling_;
  }

  void run_and_finish(const Run& run, Pointwise finish, bool first) const {
    const auto out = as_rows(finish.out, finish.batch), base = as_rows(finish.base, finish.batch);
    const bool even = out && base && has_chunks(finish);
    int32_t slice = 0;
    if (prefers_tiles(run)) {
      TiledProduct product = tiled();
      const TiledFinish last{finish.batch, base.value_or(StridedMatrix{}),
                             as_rows(finish.gate.tokens, finish.batch).value_or(StridedMatrix{}),
                             finish.scale};
      if (even) product.y = *out;
      slice = try_tiles(std::span(&std::as_const(product), 1), rows_, &last, first, *run.launch);
      if (even && slice >= weight_.inputs) return;
    }
    if (slice == 0 && !takes_split_k(run)) {
      if (even && only_accumulates(finish) && can_write(*out)) return run_plain(run, *out, true);
      run_plain(run, result(), false);
    } else if (slice == 0) {
#if FASTATTN_HAS_SM90
      if (run.allowed.has(kClusters) && rows_ == 1 && suits_gemv(x_, weight_))
        return launch_gemv({x_, weight_, finish, first}, *run.launch);
#endif
      if (suits_batched_gemv(x_, weight_, rows_, run.launch->multiprocessors))
        return launch_batched_gemv({x_, weight_, finish, first}, *run.launch);
      const SplitKProduct product = split_k();
      slice = launch_split_k({&product, 1}, rows_, first, *run.launch);
    }
    finish.value = sums(finish.batch.tokens, slice);
    launch_pointwise(finish, *run.launch);
  }

 private:
  [[nodiscard]] bool empty() const {
    return rows_ == 0 || weight_.inputs == 0 || weight_.outputs == 0;
  }
  [[nodiscard]] fastattn_tensor as_tensor(const StridedMatrix& x) const {
    return {x.data, x.dtype, FASTATTN_DEVICE_CUDA,    0,
            2,      0,       {rows_, weight_.inputs}, {x.row_stride, x.column_stride}};
  }

  StridedMatrix x_{}, y_{}, wide_x_{};
  Activation activation_ = Activation::kNone;
  Weight weight_{};
  int32_t rows_ = 0, pitch_ = 0, piece_outputs_ = 0;
  fastattn_dtype dtype_ = FASTATTN_DTYPE_ABSENT;  // of the plain product's operands
  int64_t sum_count_ = 0;
  float* parts_ = nullptr;
  Scaling scaling_{};
  bool scaled_ = false;  // an earlier kernel has run the scaling
  void* piece_ = nullptr;
};

// Products that do not depend on each other, in as few launches as suit them.
class Group {
 public:
  Group(Run& run, int32_t rows, std::span<const Linear> linears)
      : run_(run), rows_(rows), count_(linears.size()), dtype_(linears[0].x.dtype) {
    for (size_t i = 0; i < count_; ++i) products_.at(i) = Product(run, rows, linears[i]);
  }

  // `next` is null, or the product whose x is the only y.
  void launch(Product* next) {
    // A launch of tiles also takes what would otherwise need one of split-K.
    const bool tiles = std::any_of(products_.begin(), products_.begin() + count_,
                                   [&](const Product& p) { return p.prefers_tiles(run_); });
    launch_together(
        &Product::tiled,
        [&](const Product& p) {
          return tiles && (p.prefers_tiles(run_) || (p.takes_split_k(run_) && p.takes_tiles(run_)));
        },
        [&](std::span<const TiledProduct> group) {
          return try_tiles(group, rows_, nullptr, false, *run_.launch);
        });
    const auto tiled = slices_;
    launch_together(
        &Product::split_k, [&](const Product& p) { return p.takes_split_k(run_); },
        [&](std::span<const SplitKProduct> group) {
          return launch_split_k(group, rows_, false, *run_.launch);
        });

    std::array<RowStage, kMostProducts> stages{};
    size_t pending = 0;
    for (size_t i = 0; i < count_; ++i) {
      const RowStage stage = products_.at(i).row_stage(slices_.at(i));
      const bool has_y = slices_.at(i) == 0 ? products_.at(i).run_plain(run_)
                                            : tiled.at(i) > 0 && stage.source.parts == 1;
      if (!has_y && stage.columns > 0) stages.at(pending++) = stage;
    }
    if (next != nullptr && pending == 1) next->share_scaling(run_, stages[0]);
    launch_row_stages(std::span(stages).first(pending), rows_, dtype_, false, *run_.launch);
  }

  [[nodiscard]] Sums sums(size_t index, int32_t tokens) const {
    return products_.at(index).sums(tokens, slices_.at(index));
  }

 private:
  // Gives launch() those of the remaining products that are `chosen`. It returns their slice, or 0.
  template <class Described, class Chosen, class Launcher>
  void launch_together(Described (Product::*describe)() const, const Chosen& chosen,
                       const Launcher& launch) {
    std::array<Described, kMostProducts> group{};
    std::array<size_t, kMostProducts> indices{};
    size_t count = 0;
    for (size_t i = 0; i < count_; ++i) {
      if (slices_.at(i) > 0 || !chosen(products_.at(i))) continue;
      group.at(count) = std::invoke(describe, products_.at(i));
      indices.at(count++) = i;
    }
    const int32_t slice = count > 0 ? launch(std::span(std::as_const(group)).first(count)) : 0;
    for (size_t i = 0; i < count; ++i) slices_.at(indices.at(i)) = slice;
  }

  const Run& run_;
  int32_t rows_;
  size_t count_;
  fastattn_dtype dtype_;
  std::array<Product, kMostProducts> products_;
  std::array<int32_t, kMostProducts> slices_{};
};

}  // namespace

StridedMatrix take_rows(Run& run, fastattn_dtype dtype, int64_t rows, int32_t columns) {
  const int64_t pitch = round_up(columns, 8);
  return {run.cutter.take<char>(rows * pitch * fastattn_dtype_size(dtype)), dtype, 0, pitch, 1};
}

std::array<Sums, kMostProducts> multiply(Run& run, const Batch& batch,
                                         std::span<const Linear> linears) {
  Group group(run, batch.rows(), linears);
  if (run.launch != nullptr) group.launch(nullptr);
  std::array<Sums, kMostProducts> sums{};
  for (size_t i = 0; i < linears.size(); ++i) sums.at(i) = group.sums(i, batch.tokens);
  return sums;
}

void multiply_into(Run& run, int32_t rows, const Linear& linear, const StridedMatrix& y,
                   bool accumulate, bool first) {
  const Product product(run, rows, linear);
  if (run.launch == nullptr) return;
  const bool tiles = linear.weight.quantized() && product.prefers_tiles(run);
  if (!tiles && !product.takes_split_k(run) && product.can_write(y))
    return product.run_plain(run, y, accumulate);
  if (tiles && !accumulate && product.run_tiles_into(run, y, first)) return;
  const Tokens out = as_tokens(y, 1);
  product.run_and_finish(
      run, {{rows, 1}, linear.weight.outputs, out, {}, accumulate ? out : Tokens{}}, first);
}

void multiply_and_finish(Run& run, const Linear& linear, const Pointwise& finish) {
  const Product product(run, finish.batch.rows(), linear);
  if (run.launch != nullptr) product.run_and_finish(run, finish, false);
}

void feed_forward(Run& run, std::span<const Linear> inner, const Weight& weight, Pointwise finish) {
  Group group(run, finish.batch.rows(), inner);
  Product last(run, finish.batch.rows(), {inner[0].y, weight});
  if (run.launch == nullptr) return;
  group.launch(&last);
  if (inner.size() > 1) finish.gate = group.sums(1, finish.batch.tokens);
  last.run_and_finish(run, finish, false);
}

}  // namespace fastattn::rwkv

// RWKV-7's blocks as chains of kernels.
#include "rwkv/blocks7/cuda.h"

#include <algorithm>

#include "core/kernel_table.h"
#include "recurrence/kernels.h"
#include "rwkv/blocks/cuda.h"
#include "rwkv/gemv/linear.h"
#include "rwkv/gemv/one_token.h"

namespace fastattn::rwkv {
namespace {

// A padded or ragged batch, as the rows that the kernels after the shift see.
class TokenRows {
 public:
  TokenRows(Run& run, const Shift7& given) : given_(given.batch) {
    const SequenceAxis& axis = given_.axis;
    if (axis.ragged) {
      sites_ = run.cutter.take<ShiftSite>(int64_t{axis.extent} + given_.count);
      row_lengths_ = run.cutter.take<int32_t>(axis.extent);
      batch = {axis.extent, 1, {row_lengths_, 1}};
    } else {
      batch = with_shared_slots(run, {given_.count,
                                      axis.extent,
                                      {axis.table, axis.table_stride},
                                      given_.slots,
                                      given_.pool_rows,
                                      axis.table_name,
                                      given_.slots_name});
    }
    shift = {static_cast<const Norm&>(given), axis.ragged ? Batch{given_.count, 0} : batch};
  }

  [[nodiscard]] bool ragged() const { return given_.axis.ragged; }

  // One of the call's tensors, indexed as `batch` is.
  [[nodiscard]] Tokens of(Tokens tokens) const {
    if (ragged()) std::swap(tokens.batch_stride, tokens.token_stride);
    return tokens;
  }

  // Gives the products' inputs.
  std::array<StridedMatrix, kMostMixes> mix(Run& run, bool records_fault) const {
    if (ragged() && run.launch != nullptr)
      launch_placing({given_, sites_, row_lengths_, records_fault}, *run.launch);
    return run_shift(run, shift, {sites_, ragged() ? given_.axis.extent : -1}, records_fault);
  }

  // out = x + the value
  [[nodiscard]] Pointwise residual(const Tokens& out) const {
    return {batch, shift.channels, of(out), {}, of(shift.x)};
  }

  Batch batch{};
  Shift shift{};

 private:
  const recurrence::Batch& given_;
  ShiftSite* sites_ = nullptr;
  int32_t* row_lengths_ = nullptr;
};

int count_pairs(const Att7Problem& p) { return p.v_first.data != nullptr ? kPairs : kPairs - 1; }

// The weights of the products that read a mixture, and the mixture's index.
const Weight& first_weight(const Att7Problem& p, int product) {
  if (product >= kFirstPair) return p.pairs[product - kFirstPair].down;
  return product == kMixR ? p.receptance : (product == kMixK ? p.key : p.value);
}
int mix_of(int product) {
  return product < kFirstPair ? product : mix_of_pair(product - kFirstPair);
}

TimeMixing time_mixing(const Att7Problem& p, const TokenRows& rows, const StridedMatrix& gated) {
  TimeMixing stage{rows.batch,
                   p.heads,
                   p.size,
                   gated.row_stride,
                   {},
                   p.k_k,
                   p.k_a,
                   p.ln_x_weight,
                   p.ln_x_bias,
                   p.r_k,
                   rows.of(p.v_first),
                   rows.of(p.v_first_out),
                   gated};
  for (int pair = 0; pair < kPairs; ++pair) stage.biases[pair] = p.pairs[pair].bias;
  return stage;
}

// Four kernels, if the call suits them.
bool run_one_token(const Att7Problem& p, const TokenRows& rows, Run& run) {
  OneToken token(run, rows.shift);
  const fastattn_dtype dtype = p.out.dtype;
  const StridedMatrix gated = token.take_row(dtype, p.width());
  ProductSums products{};
  const int pairs = count_pairs(p);
  std::array<TokenProduct, kMostProducts> firsts{};
  std::array<TokenProduct, kPairs> seconds{};
  bool suits = !rows.ragged() && token.takes({p.output});
  for (int i = 0; i < kFirstPair + pairs; ++i) {
    const StridedMatrix sums = token.take_row(FASTATTN_DTYPE_FLOAT32, p.width());
    products.data[i] = static_cast<const float*>(sums.data), products.parts[i] = 1;
    TokenProduct& first = firsts.at(i) = {p.shift.mixes[mix_of(i)], first_weight(p, i), sums};
    suits = suits && token.takes({first.weight});
    if (const int pair = i - kFirstPair; pair >= 0) {
      first.y = token.take_row(dtype, first.weight.outputs);
      first.activation = activation_of_pair(pair);
      seconds.at(pair) = {first.y, p.pairs[pair].up, sums};
      suits = suits && token.takes({p.pairs[pair].up});
    }
  }
  if (!suits) return false;
  token.begin(std::span(firsts).first(kFirstPair + pairs));
  token.multiply(std::span(seconds).first(pairs));
  launch_step(time_mixing(p, rows, gated), products, p.state_in, p.state_out, *run.launch);
  token.finish(gated, p.output, p.out);
  return true;
}

// Runs every product before the recurrence. Each goes to its place in `rounded`, if that has data,
// and otherwise stays in float32.
ProductSums project(const Att7Problem& p, const std::array<StridedMatrix, kMostMixes>& mixed,
                    const std::array<StridedMatrix, kMostProducts>& rounded, int32_t rows,
                    Run& run) {
  const int pairs = count_pairs(p);
  std::array<Linear, kMostProducts> firsts{};
  std::array<Linear, kPairs> seconds{};
  for (int i = 0; i < kFirstPair + pairs; ++i) {
    Linear& first = firsts.at(i) = {mixed.at(mix_of(i)), first_weight(p, i), rounded.at(i)};
    if (const int pair = i - kFirstPair; pair >= 0) {
      first.y = take_rows(run, p.out.dtype, rows, first.weight.outputs);
      first.activation = activation_of_pair(pair);
      seconds.at(pair) = {first.y, p.pairs[pair].up, rounded.at(i)};
    }
  }
  const auto first_sums = multiply(run, {rows, 1}, std::span(firsts).first(kFirstPair + pairs));
  const auto second_sums = multiply(run, {rows, 1}, std::span(seconds).first(pairs));
  ProductSums products{};
  for (int i = 0; i < kFirstPair + pairs; ++i) {
    const Sums& sums = i < kFirstPair ? first_sums.at(i) : second_sums.at(i - kFirstPair);
    products.data[i] = static_cast<const float*>(sums.tokens.data), products.parts[i] = sums.parts;
  }
  return products;
}

template <int kWidth>
constexpr Kernel<recurrence::Problem> chunked_kernel() {
  using Chunked = recurrence::Chunked<recurrence::Problem, kWidth>;
  return {"", kSm80Needs, Chunked::decline, Chunked::workspace_size, Chunked::launch};
}

// WKV-7's kernels, fastest first.
using Serial = recurrence::Serial<recurrence::Problem>;
constexpr Kernel<recurrence::Problem> kWkvKernels[] = {
    chunked_kernel<64>(),
    chunked_kernel<128>(),
    {"", kGeneralNeeds, nullptr, Serial::workspace_size, Serial::launch}};

// WKV-7 over whole sequences, with the kernels around it. It records the batch's first fault.
class SequenceMixing {
 public:
  SequenceMixing(const Att7Problem& p, Run& run) {
    const recurrence::Batch& batch = p.shift.batch;
    const auto take = [&] { return take_rows(run, p.out.dtype, batch.total_rows(), p.width()); };
    for (int i = 0; i < kFirstPair + count_pairs(p); ++i)
      streams_.products[i] = (products.at(i) = take()).data;
    streams_.a = take().data;
    streams_.y = take().data;
    streams_.bonus = run.cutter.take<float>(batch.total_rows() * p.heads);
    const auto rows = [&, pitch = products[0].row_stride](void* data) {
      return Rows{data, batch.axis.ragged ? 0 : batch.axis.extent * pitch, pitch, p.size, 1};
    };
    wkv_.version = 7;
    wkv_.dtype = wkv_.decay_dtype = p.out.dtype;
    wkv_.batch = batch;
    wkv_.batch.decay_name = "log_decay";
    wkv_.heads = p.heads;
    wkv_.size = p.size;
    wkv_.r = rows(streams_.r()), wkv_.k = rows(streams_.k()), wkv_.v = rows(streams_.v());
    wkv_.log_decay = rows(streams_.log_decay());
    wkv_.a = rows(streams_.a), wkv_.b = rows(streams_.b()), wkv_.y = rows(streams_.y);
    wkv_.in = p.state_in;
    wkv_.out = p.state_out;

    uint64_t bytes = 0;
    for (const auto& kernel : kWkvKernels) {
      if (!run.allowed.covers(kernel.needs)) continue;
      bytes = std::max(bytes, kernel.workspace_for(wkv_));
      if (kernel_ == nullptr && (kernel.decline == nullptr || kernel.decline(wkv_) == nullptr))
        kernel_ = &kernel;
    }
    workspace_ = run.cutter.take<char>(static_cast<int64_t>(bytes));
  }

  void launch(const TimeMixing& stage, const Run& run) const {
    launch_before_wkv(stage, streams_, *run.launch);
    Launch inner = *run.launch;
    inner.workspace = workspace_;
    kernel_->launch(wkv_, inner);
    launch_after_wkv(stage, streams_, *run.launch);
  }

  std::array<StridedMatrix, kMostProducts> products{};  // where they must go

 private:
  const Kernel<recurrence::Problem>* kernel_ = nullptr;
  recurrence::Problem wkv_{};
  Streams streams_{};
  void* workspace_ = nullptr;
};

}  // namespace

void run_gpu(const Att7Problem& p, Run& run) {
  const TokenRows rows(run, p.shift);
  if (run_one_token(p, rows, run)) return;
  const bool steps = !rows.ragged() && rows.batch.tokens == 1;
  const auto mixed = rows.mix(run, steps || p.width() == 0);
  const StridedMatrix gated = take_rows(run, p.out.dtype, rows.batch.rows(), p.width());
  const TimeMixing stage = time_mixing(p, rows, gated);
  const SequenceMixing sequences(p, run);
  const ProductSums sums =
      project(p, mixed, steps ? decltype(sequences.products){} : sequences.products,
              rows.batch.rows(), run);
  if (run.launch != nullptr && p.width() > 0) {
    if (steps) {
      launch_step(stage, sums, p.state_in, p.state_out, *run.launch);
    } else {
      sequences.launch(stage, run);
    }
  }
  multiply_and_finish(run, {gated, p.output}, rows.residual(p.out));
}

void run_gpu(const Ffn7Problem& p, Run& run) {
  const TokenRows rows(run, p.shift);
  OneToken token(run, rows.shift);
  const StridedMatrix hidden = take_rows(run, p.out.dtype, rows.batch.rows(), p.key.outputs);
  if (!rows.ragged() && token.takes({p.key, p.value})) {
    const TokenProduct key{p.shift.mixes[0], p.key, hidden, Activation::kSquare};
    token.begin({&key, 1});
    return token.finish(hidden, p.value, p.out);
  }
  const Linear key{rows.mix(run, true)[0], p.key, hidden, Activation::kSquare};
  feed_forward(run, {&key, 1}, p.value, rows.residual(p.out));
}

}  // namespace fastattn::rwkv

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

  // out = x + inputs . weight
  void finish(Run& run, const Linear& linear, const Tokens& out) const {
    multiply_and_finish(run, linear, {batch, shift.channels, of(out), {}, of(shift.x)});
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

// All but the sums.
TimeMixing time_mixing(const Att7Problem& p, const TokenRows& rows, const StridedMatrix& gated) {
  TimeMixing stage{rows.batch,
                   p.heads,
                   p.size,
                   {},
                   {},
                   1,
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

void set_sums(TimeMixing& stage, int product, const void* data, int32_t parts) {
  stage.sums[product] = static_cast<const float*>(data);
  stage.parts[product] = parts;
  stage.most_parts = std::max(stage.most_parts, parts);
}

// Four kernels, if the call suits them.
bool run_one_token(const Att7Problem& p, const TokenRows& rows, Run& run) {
  OneToken token(run, rows.shift);
  const fastattn_dtype dtype = p.out.dtype;
  const StridedMatrix gated = token.take_row(dtype, p.width());
  TimeMixing stage = time_mixing(p, rows, gated);
  const int pairs = count_pairs(p);
  std::array<TokenProduct, kMostProducts> firsts{};
  std::array<TokenProduct, kPairs> seconds{};
  bool suits = !rows.ragged() && token.takes({p.output});
  for (int i = 0; i < kFirstPair + pairs; ++i) {
    const StridedMatrix sums = token.take_row(FASTATTN_DTYPE_FLOAT32, p.width());
    set_sums(stage, i, sums.data, 1);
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
  launch_step(stage, p.state_in, p.state_out, *run.launch);
  token.finish(gated, p.output, p.out);
  return true;
}

// Runs every product before the recurrence, and enters its sums in the stage.
void project(const Att7Problem& p, const std::array<StridedMatrix, kMostMixes>& mixed,
             TimeMixing& stage, Run& run) {
  const int pairs = count_pairs(p);
  const Batch rows{stage.batch.rows(), 1};
  std::array<Linear, kMostProducts> linears{};
  for (int i = 0; i < kFirstPair + pairs; ++i)
    linears.at(i) = {mixed.at(mix_of(i)), first_weight(p, i)};
  const auto firsts = multiply(run, rows, std::span(linears).first(kFirstPair + pairs));
  HiddenStage hidden{rows.count, {}, {}, {}};
  for (int pair = 0; pair < pairs; ++pair) {
    const Weight& up = p.pairs[pair].up;
    hidden.ranks[pair] = up.inputs;
    hidden.sums[pair] = firsts.at(kFirstPair + pair);
    hidden.hidden[pair] = take_rows(run, p.out.dtype, rows.count, up.inputs);
    linears.at(pair) = {hidden.hidden[pair], up};
  }
  if (run.launch != nullptr) launch_hidden(hidden, *run.launch);
  const auto seconds = multiply(run, rows, std::span(linears).first(pairs));
  for (int i = 0; i < kFirstPair + pairs; ++i) {
    const Sums& sums = i < kFirstPair ? firsts.at(i) : seconds.at(i - kFirstPair);
    set_sums(stage, i, sums.tokens.data, sums.parts);
  }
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
    const auto take = [&](fastattn_dtype dtype) {
      const StridedMatrix rows = take_rows(run, dtype, batch.total_rows(), p.width());
      return Rows{rows.data, batch.axis.ragged ? 0 : batch.axis.extent * rows.row_stride,
                  rows.row_stride, p.size, 1};
    };
    wkv_.version = 7;
    wkv_.dtype = p.out.dtype;
    wkv_.decay_dtype = FASTATTN_DTYPE_FLOAT32;
    wkv_.batch = batch;
    wkv_.batch.decay_name = "log_decay";
    wkv_.heads = p.heads;
    wkv_.size = p.size;
    for (Rows* stream : {&wkv_.r, &wkv_.k, &wkv_.v, &wkv_.a, &wkv_.b, &wkv_.y})
      *stream = take(wkv_.dtype);
    wkv_.log_decay = take(wkv_.decay_dtype);
    wkv_.in = p.state_in;
    wkv_.out = p.state_out;
    bonus_ = run.cutter.take<float>(batch.total_rows() * p.heads);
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
    const Streams streams{wkv_.r.data,
                          wkv_.k.data,
                          wkv_.v.data,
                          wkv_.a.data,
                          wkv_.b.data,
                          wkv_.y.data,
                          static_cast<float*>(wkv_.log_decay.data),
                          bonus_};
    launch_before_wkv(stage, streams, *run.launch);
    Launch inner = *run.launch;
    inner.workspace = workspace_;
    kernel_->launch(wkv_, inner);
    launch_after_wkv(stage, streams, *run.launch);
  }

 private:
  const Kernel<recurrence::Problem>* kernel_ = nullptr;
  recurrence::Problem wkv_{};
  float* bonus_ = nullptr;
  void* workspace_ = nullptr;
};

}  // namespace

void run_gpu(const Att7Problem& p, Run& run) {
  const TokenRows rows(run, p.shift);
  if (run_one_token(p, rows, run)) return;
  const bool steps = !rows.ragged() && rows.batch.tokens == 1;
  const auto mixed = rows.mix(run, steps || p.width() == 0);
  const StridedMatrix gated = take_rows(run, p.out.dtype, rows.batch.rows(), p.width());
  TimeMixing stage = time_mixing(p, rows, gated);
  project(p, mixed, stage, run);
  const SequenceMixing sequences(p, run);
  if (run.launch != nullptr && p.width() > 0) {
    if (steps) {
      launch_step(stage, p.state_in, p.state_out, *run.launch);
    } else {
      sequences.launch(stage, run);
    }
  }
  rows.finish(run, {gated, p.output}, p.out);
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
  const auto mixed = rows.mix(run, true);
  multiply_and_finish(run, {mixed[0], p.key}, square_into(rows.batch, hidden, p.key.outputs));
  rows.finish(run, {hidden, p.value}, p.out);
}

}  // namespace fastattn::rwkv

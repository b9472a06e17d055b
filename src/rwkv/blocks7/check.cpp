// The rules of RWKV-7's blocks.
#include "rwkv/checker.h"

namespace fastattn::rwkv {
namespace {

// Of an intermediate. A workspace holds a few dozen, and its size must not overflow.
constexpr int64_t kMostElements = int64_t{1} << 48;

// The checks of one call, starting with what both blocks have.
class BlockChecker {
 public:
  template <class Args>
  BlockChecker(int rank, const Desc& desc, const Args& args, std::initializer_list<Named> mixes,
               Operands& operands)
      : check(desc, operands), dtype_(desc.dtype), operands_(operands) {
    check_batch(rank, args);
    shift.channels = extent_of(x_, x_.rank() - 1);
    limit_width(shift.channels, "x");
    shift.x = tokens(x_);
    shift.weighs_past = true;
    out = activations({"out", args.out}, Access::kWrite, shift.channels, &args.x);
    shift.ln_weight = matrix_of(vector({"ln_weight", args.ln_weight}, shift.channels, "[C]"));
    shift.ln_bias = matrix_of(vector({"ln_bias", args.ln_bias}, shift.channels, "[C]"));
    for (const Named& mix : mixes)
      shift.mixes[shift.mix_count++] = matrix_of(vector(mix, shift.channels, "[C]"));
    const auto [before, after] =
        check.state({"sx", args.sx}, {"sx_out", args.sx_out}, dtype_, shift.channels);
    shift.state_in = before;
    shift.state_out = after;
  }

  // As x, but of any width.
  Tokens activations(Named given, Access access, int32_t width,
                     const fastattn_tensor* in_place_of = nullptr) {
    const Operand tensor = operands_.add(given.name, given.tensor, access, in_place_of);
    tensor.require_dtype({dtype_});
    if (x_.rank() == 3) {
      tensor.require_shape({x_.extent(0), x_.extent(1), width}, "[B, T, width]");
    } else {
      tensor.require_shape({x_.extent(0), width}, ragged() ? "[T, width]" : "[B, width]");
    }
    return tokens(tensor);
  }

  Tokens optional_activations(Named given, Access access, int32_t width) {
    if (given.tensor.dtype != FASTATTN_DTYPE_ABSENT) return activations(given, access, width);
    operands_.add_optional(given.name, given.tensor, access);
    return {};
  }

  Strided<const float> inner_vector(Named given, int32_t width) {
    return strided_of<const float>(vector(given, width, "[A]"));
  }

  LowRank low_rank(Named down, Named up, int32_t width) {
    const Operand first = operands_.add(down.name, down.tensor, Access::kRead);
    const Operand second = operands_.add(up.name, up.tensor, Access::kRead);
    first.require_dtype({dtype_});
    second.require_dtype({dtype_});
    first.require_rank(2, "[C, R]");
    const int32_t rank = extent_of(first, 1);
    first.require_shape({shift.channels, rank}, "[C, R]");
    second.require_shape({rank, width}, "[R, A]");
    limit_width(rank, down.name);
    return {{shift.channels, rank, matrix_of(first), {}, {}, {}, {}},
            {rank, width, matrix_of(second), {}, {}, {}, {}},
            {}};
  }

  LowRank low_rank(Named bias, Named down, Named up, int32_t width) {
    LowRank pair = low_rank(down, up, width);
    pair.bias = inner_vector(bias, width);
    return pair;
  }

  void check_heads(const fastattn_tensor& tensor, Att7Problem& problem) {
    const Operand r_k = operands_.add("r_k", tensor, Access::kRead);
    r_k.require_dtype({FASTATTN_DTYPE_FLOAT32});
    r_k.require_rank(2, "[H, N]");
    if (r_k.extent(1) > recurrence::kMaxHeadSize) {
      refuse("r_k has ", r_k.extent(1), " channels in a head, above the limit of ",
             recurrence::kMaxHeadSize);
    }
    problem.heads = extent_of(r_k, 0);
    problem.size = extent_of(r_k, 1);
    problem.r_k = matrix_of(r_k);
    limit_width(limited(int64_t{problem.heads} * problem.size, kMaxTokens, "r_k", "elements"),
                "r_k");
    const int64_t rows = shift.batch.total_rows(), count = shift.batch.count;
    if ((rows + count) * problem.heads > kMaxHeadRows) {
      fail(FASTATTN_ERROR_UNSUPPORTED, "x has ", rows, " tokens in ", count, " sequences and r_k ",
           problem.heads, " heads, but (tokens + B) * H is limited to 2^30");
    }
  }

  void check_states(const fastattn_rwkv_att7_seq_args& args, Att7Problem& problem) {
    const Operand before = operands_.add_optional("state", args.state, Access::kRead);
    const Operand after =
        operands_.add_optional("state_out", args.state_out, Access::kWrite, &args.state);
    const bool pooled = shift.batch.slots.data != nullptr;
    if (pooled) before.require_absent("with slots the output states are the pools");
    if (pooled && !after) refuse("state_out is required, as the pool that slots refers to");
    const auto states = [&](const Operand& tensor) -> recurrence::States {
      tensor.require_dtype({FASTATTN_DTYPE_FLOAT32});
      tensor.require_shape({pooled ? shift.batch.pool_rows : shift.batch.count, problem.heads,
                            problem.size, problem.size},
                           pooled ? "[S, H, N, N]" : "[B, H, N, N]");
      return {static_cast<float*>(tensor.data()), tensor.stride(0), tensor.stride(1),
              tensor.stride(2), tensor.stride(3)};
    };
    problem.state_out = states(after);
    problem.state_in = pooled ? problem.state_out : states(before);
  }

  void limit_width(int32_t width, const char* name) const {
    const int64_t rows = shift.batch.total_rows();
    if (rows * width <= kMostElements) return;
    fail(FASTATTN_ERROR_UNSUPPORTED, name, " has a width of ", width, " for each of ", rows,
         " tokens, but their product is limited to 2^48");
  }

  Checker check;
  Shift7 shift{};
  Tokens out{};

 private:
  template <class Args>
  void check_batch(int rank, const Args& args) {
    x_ = operands_.add("x", args.x, Access::kRead);
    x_.require_dtype({dtype_});
    const Operand offsets = operands_.add_optional("offsets", args.offsets, Access::kRead);
    if (rank == 2) {
      x_.require_rank(2, "[B, C]");
      offsets.require_absent("the _one operations take one token of each sequence");
    } else if (x_.rank() != 2) {
      x_.require_rank(3, "[B, T, C], or [T, C] with offsets");
      offsets.require_absent("x of rank 3 is a padded batch, which has no offsets");
    }
    recurrence::Batch& batch = shift.batch;
    const Operand lengths("lengths", args.lengths);
    const bool is_ragged = rank != x_.rank();
    batch.count = is_ragged ? count_sequences(offsets) : extent_of(x_, 0);
    if (is_ragged) lengths.require_absent("x of rank 2 is a ragged batch, which takes offsets");
    check.set_batch({batch.count, 0});
    check.members(args.lengths, args.slots, {"sx_out", args.sx_out});
    batch.axis = is_ragged ? check_offsets(offsets, batch.count, extent_of(x_, 0))
                           : check_lengths({offsets, lengths}, batch.count,
                                           rank == 3 ? extent_of(x_, 1) : 1, "x");
    limited(batch.total_rows(), kMaxHeadRows, "x", "tokens");
    batch.slots = check.batch().slots;
    batch.slots_name = check.batch().slots_name;
    batch.pool_rows = check.batch().pool_rows;
  }

  [[nodiscard]] bool ragged() const { return shift.batch.axis.ragged; }

  [[nodiscard]] Tokens tokens(const Operand& tensor) const {
    Tokens result = tokens_of(tensor);
    if (ragged()) std::swap(result.batch_stride, result.token_stride);
    return result;
  }

  Operand vector(Named given, int32_t count, const char* layout) {
    const Operand tensor = operands_.add(given.name, given.tensor, Access::kRead);
    tensor.require_dtype({FASTATTN_DTYPE_FLOAT32});
    tensor.require_shape({count}, layout);
    return tensor;
  }

  fastattn_dtype dtype_;
  Operands& operands_;
  Operand x_;
};

}  // namespace

Att7Problem check_att7(int rank, const Desc& desc, const fastattn_rwkv_att7_seq_args& args,
                       Operands& operands) {
  BlockChecker block(rank, desc, args,
                     {{"x_r", args.x_r},
                      {"x_k", args.x_k},
                      {"x_v", args.x_v},
                      {"x_w", args.x_w},
                      {"x_a", args.x_a},
                      {"x_g", args.x_g}},
                     operands);
  Att7Problem problem{};
  problem.shift = block.shift;
  problem.out = block.out;
  block.check_heads(args.r_k, problem);
  const int32_t channels = block.shift.channels, width = problem.width();
  problem.receptance = block.check.matrix(FASTATTN_MATRIX(args, receptance), channels, width);
  problem.key = block.check.matrix(FASTATTN_MATRIX(args, key), channels, width);
  problem.value = block.check.matrix(FASTATTN_MATRIX(args, value), channels, width);
  problem.output = block.check.matrix(FASTATTN_MATRIX(args, output), width, channels);
  problem.pairs[kDecayPair] =
      block.low_rank({"w0", args.w0}, {"w1", args.w1}, {"w2", args.w2}, width);
  problem.pairs[kRatePair] =
      block.low_rank({"a0", args.a0}, {"a1", args.a1}, {"a2", args.a2}, width);
  problem.pairs[kGatePair] = block.low_rank({"g1", args.g1}, {"g2", args.g2}, width);
  problem.v_first = block.optional_activations({"v_first", args.v_first}, Access::kRead, width);
  const Named v0{"v0", args.v0}, v1{"v1", args.v1}, v2{"v2", args.v2};
  if (problem.v_first.data != nullptr) {
    Operand("v_first_out", args.v_first_out)
        .require_absent("so is v_first: a layer either writes it or reads it");
    problem.pairs[kValuePair] = block.low_rank(v0, v1, v2, width);
  } else {
    for (const Named& unused : {v0, v1, v2}) {
      operands.add_optional(unused.name, unused.tensor, Access::kRead)
          .require_absent("v_first is not, and only a layer that reads v_first uses it");
    }
  }
  problem.v_first_out =
      block.optional_activations({"v_first_out", args.v_first_out}, Access::kWrite, width);
  problem.k_k = block.inner_vector({"k_k", args.k_k}, width);
  problem.k_a = block.inner_vector({"k_a", args.k_a}, width);
  problem.ln_x_weight = block.inner_vector({"ln_x_weight", args.ln_x_weight}, width);
  problem.ln_x_bias = block.inner_vector({"ln_x_bias", args.ln_x_bias}, width);
  block.check_states(args, problem);
  return problem;
}

Ffn7Problem check_ffn7(int rank, const Desc& desc, const fastattn_rwkv_ffn7_seq_args& args,
                       Operands& operands) {
  BlockChecker block(rank, desc, args, {{"x_k", args.x_k}}, operands);
  const int32_t channels = block.shift.channels;
  const Weight key = block.check.matrix(FASTATTN_MATRIX(args, key), channels, kAny);
  block.limit_width(key.outputs, "key");
  return {block.shift, key, block.check.matrix(FASTATTN_MATRIX(args, value), key.outputs, channels),
          block.out};
}

}  // namespace fastattn::rwkv

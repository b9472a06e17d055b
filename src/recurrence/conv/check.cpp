#include "recurrence/conv/check.h"

#include "core/tensor.h"
#include "recurrence/plan.h"
#include "recurrence/state_check.h"

namespace fastattn::recurrence {
namespace {

// [B, T, C] or [T, C].
Rows channels_of(const Operand& tensor) {
  if (!tensor) return {};
  const int token = tensor.rank() - 2;
  return {tensor.data(), token > 0 ? tensor.stride(0) : 0, tensor.stride(token), 0,
          tensor.stride(token + 1)};
}

// The checks of one call, starting with the inputs that forward and backward share.
class Checker {
 public:
  Checker(fastattn_dtype dtype, const ConvArgs& args, Operands& operands) : operands_(operands) {
    problem_.dtype = dtype;
    x_ = operands.add("x", args.x, Access::kRead);
    x_.require_dtype({dtype});
    if (x_.rank() != 2) x_.require_rank(3, "[B, T, C], or [T, C] with offsets");
    check_sequences(args);
    problem_.channels = limited(x_.extent(x_.rank() - 1), kMaxTokens, "x", "channels");
    const int64_t columns =
        (problem_.batch.total_rows() + problem_.batch.count) * problem_.channels;
    if (columns > kMaxBytes) {
      fail(FASTATTN_ERROR_UNSUPPORTED, "x has (tokens + B) * C = ", columns,
           ", above the limit of 2^56");
    }
    problem_.x = channels_of(x_);
    check_filter(args);
    problem_.silu = load_flag(args.silu, "silu");
    check_reserved(args.reserved);
  }

  ConvProblem forward(const ConvArgs& args) {
    problem_.y = stream("y", args.y, Access::kWrite);
    const auto [in, out] = check_states(args, operands_, problem_.batch, 3, "[S, W - 1, C]");
    problem_.out = states(out);
    problem_.in = states(in);
    return problem_;
  }

  ConvBackwardProblem backward(const ConvArgs& forward, const ConvBackwardArgs& args) {
    require_no_slots(forward.slots);
    // With one tap the state is empty, and forward has changed nothing.
    if (problem_.taps > 1)
      require_state_kept({"state", forward.state}, {"state_out", forward.state_out});
    problem_.in = states(operands_.add_optional("state", forward.state, Access::kRead));

    ConvBackwardProblem result{};
    static_cast<ConvProblem&>(result) = problem_;
    result.dy = stream("dy", args.dy, Access::kRead);
    result.dx = stream("dx", args.dx, Access::kWrite);
    result.dweight = matrix_of(check_gradient(operands_, "dweight", args.dweight, weight_));
    const Operand dbias = check_gradient(operands_, "dbias", args.dbias, bias_);
    if (dbias) result.dbias = matrix_of(dbias);
    result.dout = states(operands_.add_optional("dstate_out", args.dstate_out, Access::kRead));
    result.din =
        states(operands_.add_optional("dstate", args.dstate, Access::kWrite, &args.dstate_out));
    return result;
  }

 private:
  void check_sequences(const ConvArgs& args) {
    const AxisArguments given{operands_.add_optional("offsets", args.offsets, Access::kRead),
                              operands_.add_optional("lengths", args.lengths, Access::kRead)};
    const int32_t tokens = limited(x_.extent(x_.rank() - 2), kMaxTokens, "x", "tokens");
    Batch& batch = problem_.batch;
    if (x_.rank() == 2) {
      given.lengths.require_absent("x of rank 2 is a ragged batch, which takes offsets");
      batch.count = count_sequences(given.offsets);
      batch.axis = check_offsets(given.offsets, batch.count, tokens);
    } else {
      given.offsets.require_absent("x of rank 3 is a padded batch, which has no offsets");
      batch.count = limited(x_.extent(0), kMaxHeadRows, "x", "sequences");
      batch.axis = check_lengths(given, batch.count, tokens, "x");
    }
    limited(batch.total_rows() + batch.count, kMaxHeadRows, "x", "tokens and sequences together");
  }

  void check_filter(const ConvArgs& args) {
    weight_ = operands_.add("weight", args.weight, Access::kRead);
    weight_.require_dtype({problem_.dtype, FASTATTN_DTYPE_FLOAT32});
    weight_.require_rank(2, "[C, W]");
    const int64_t taps = weight_.extent(1);
    weight_.require_shape({problem_.channels, taps}, "[C, W]");
    if (taps < 1 || taps > kMaxTaps)
      refuse("weight has ", taps, " taps, but W must be 1 to ", kMaxTaps);
    problem_.taps = static_cast<int32_t>(taps);
    problem_.weight = matrix_of(weight_);

    bias_ = operands_.add_optional("bias", args.bias, Access::kRead);
    bias_.require_dtype({problem_.dtype, FASTATTN_DTYPE_FLOAT32});
    bias_.require_shape({problem_.channels}, "[C]");
    if (bias_) problem_.bias = matrix_of(bias_);
  }

  Rows stream(const char* name, const fastattn_tensor& tensor, Access access) {
    const Operand operand = operands_.add(name, tensor, access);
    operand.require_like(x_);
    return channels_of(operand);
  }

  [[nodiscard]] Rows states(const Operand& tensor) const {
    const Batch& batch = problem_.batch;
    const bool pooled = batch.slots.data != nullptr;
    tensor.require_dtype({problem_.dtype});
    tensor.require_shape(
        {pooled ? batch.pool_rows : batch.count, problem_.taps - 1, problem_.channels},
        pooled ? "[S, W - 1, C]" : "[B, W - 1, C]");
    return channels_of(tensor);
  }

  Operands& operands_;
  Operand x_, weight_, bias_;
  ConvProblem problem_{};
};

}  // namespace

ConvProblem check_conv_forward(const fastattn_recurrence_desc& desc, const ConvArgs& args,
                               Operands& operands) {
  return Checker(desc.dtype, args, operands).forward(args);
}

ConvBackwardProblem check_conv_backward(const fastattn_recurrence_desc& desc,
                                        const ConvArgs& forward, const ConvBackwardArgs& args,
                                        Operands& operands) {
  return Checker(desc.dtype, forward, operands).backward(forward, args);
}

}  // namespace fastattn::recurrence

#include "recurrence/check.h"

#include "core/batch_check.h"
#include "recurrence/plan.h"
#include "recurrence/state_check.h"

namespace fastattn::recurrence {
namespace {

template <class Args>
constexpr bool kIsWkv7 = std::is_same_v<Args, fastattn_rwkv_wkv7_forward_args>;

// The checks of one call, starting with the inputs that forward and backward share.
class Checker {
 public:
  template <class Args>
  Checker(const Desc& desc, const Args& args, Operands& operands) : operands_(operands) {
    problem_.version = kIsWkv7<Args> ? 7 : 6;
    problem_.dtype = desc.dtype;
    check_streams(args);
    problem_.k = stream("k", args.k, Access::kRead);
    problem_.v = stream("v", args.v, Access::kRead);
    check_decay(args.log_decay);
    if constexpr (kIsWkv7<Args>) {
      problem_.a = stream("a", args.a, Access::kRead);
      problem_.b = stream("b", args.b, Access::kRead);
    } else {
      u_ = operands.add("u", args.u, Access::kRead);
      u_.require_dtype({desc.dtype, FASTATTN_DTYPE_FLOAT32});
      u_.require_shape({problem_.heads, problem_.size}, "[H, N]");
      problem_.u = matrix_of(u_);
    }
  }

  template <class Args>
  Problem forward(const Args& args) {
    problem_.y = stream("y", args.y, Access::kWrite);
    const auto [in, out] = check_states(args, operands_, problem_.batch, 4, "[S, H, N, N]");
    problem_.out = states(out);
    problem_.in = states(in);
    return problem_;
  }

  template <class Forward, class Args>
  BackwardProblem backward(const Forward& forward, const Args& args) {
    require_no_slots(forward.slots);
    require_state_kept({"state", forward.state}, {"state_out", forward.state_out});
    problem_.in = states(operands_.add_optional("state", forward.state, Access::kRead));

    BackwardProblem result{};
    static_cast<Problem&>(result) = problem_;
    result.dy = stream("dy", args.dy, Access::kRead);
    result.dr = stream("dr", args.dr, Access::kWrite);
    result.dk = stream("dk", args.dk, Access::kWrite);
    result.dv = stream("dv", args.dv, Access::kWrite);
    const Operand ddecay = like("dlog_decay", args.dlog_decay, Access::kWrite, decay_);
    if (ddecay.rank() == 2) {
      result.dshared_decay = matrix_of(ddecay);
    } else {
      result.dlog_decay = rows_of(ddecay);
    }
    if constexpr (kIsWkv7<Forward>) {
      result.da = stream("da", args.da, Access::kWrite);
      result.db = stream("db", args.db, Access::kWrite);
    } else {
      result.du = matrix_of(like("du", args.du, Access::kWrite, u_));
    }
    result.dout = states(operands_.add_optional("dstate_out", args.dstate_out, Access::kRead));
    result.din =
        states(operands_.add_optional("dstate", args.dstate, Access::kWrite, &args.dstate_out));
    return result;
  }

 private:
  template <class Args>
  void check_streams(const Args& args) {
    r_ = operands_.add("r", args.r, Access::kRead);
    r_.require_dtype({problem_.dtype});
    if (r_.rank() != 3) r_.require_rank(4, "[B, T, H, N], or [T, H, N] with offsets");
    const AxisArguments given{operands_.add_optional("offsets", args.offsets, Access::kRead),
                              operands_.add_optional("lengths", args.lengths, Access::kRead)};
    const int32_t count = check_batch(r_, given.offsets);
    problem_.batch = {count, check_axis(r_, given, count)};
    problem_.heads = static_cast<int32_t>(r_.extent(r_.rank() - 2));
    const int64_t size = r_.extent(r_.rank() - 1);
    if (size > kMaxHeadSize)
      refuse("r has ", size, " channels in a head, above the limit of ", kMaxHeadSize);
    problem_.size = static_cast<int32_t>(size);
    problem_.r = rows_of(r_);
  }

  void check_decay(const fastattn_tensor& tensor) {
    decay_ = operands_.add("log_decay", tensor, Access::kRead);
    decay_.require_dtype({problem_.dtype, FASTATTN_DTYPE_FLOAT32});
    problem_.decay_dtype = tensor.dtype;
    problem_.batch.decay_name = "log_decay";
    if (problem_.version == 6 && decay_.rank() == 2) {
      decay_.require_shape({problem_.heads, problem_.size}, "[H, N]");
      problem_.log_decay = {decay_.data(), 0, 0, decay_.stride(0), decay_.stride(1)};
    } else {
      decay_.require_shape_of(r_);
      problem_.log_decay = rows_of(decay_);
    }
  }

  Operand like(const char* name, const fastattn_tensor& tensor, Access access,
               const Operand& model) {
    const Operand operand = operands_.add(name, tensor, access);
    operand.require_like(model);
    return operand;
  }

  Rows stream(const char* name, const fastattn_tensor& tensor, Access access) {
    return rows_of(like(name, tensor, access, r_));
  }

  [[nodiscard]] States states(const Operand& tensor) const {
    if (!tensor) return {};
    const bool pooled = problem_.batch.slots.data != nullptr;
    const int32_t rows = pooled ? problem_.batch.pool_rows : problem_.batch.count;
    tensor.require_dtype({FASTATTN_DTYPE_FLOAT32});
    tensor.require_shape({rows, problem_.heads, problem_.size, problem_.size},
                         pooled ? "[S, H, N, N]" : "[B, H, N, N]");
    return {static_cast<float*>(tensor.data()), tensor.stride(0), tensor.stride(1),
            tensor.stride(2), tensor.stride(3)};
  }

  Operands& operands_;
  Operand r_, decay_, u_;
  Problem problem_{};
};

}  // namespace

Problem check_wkv6_forward(const Desc& desc, const fastattn_rwkv_wkv6_forward_args& args,
                           Operands& operands) {
  return Checker(desc, args, operands).forward(args);
}

Problem check_wkv7_forward(const Desc& desc, const fastattn_rwkv_wkv7_forward_args& args,
                           Operands& operands) {
  return Checker(desc, args, operands).forward(args);
}

BackwardProblem check_wkv6_backward(const Desc& desc,
                                    const fastattn_rwkv_wkv6_forward_args& forward,
                                    const fastattn_rwkv_wkv6_backward_args& args,
                                    Operands& operands) {
  return Checker(desc, forward, operands).backward(forward, args);
}

BackwardProblem check_wkv7_backward(const Desc& desc,
                                    const fastattn_rwkv_wkv7_forward_args& forward,
                                    const fastattn_rwkv_wkv7_backward_args& args,
                                    Operands& operands) {
  return Checker(desc, forward, operands).backward(forward, args);
}

}  // namespace fastattn::recurrence

#include "recurrence/delta/check.h"

#include <cmath>

#include "recurrence/plan.h"
#include "recurrence/state_check.h"

namespace fastattn::recurrence {
namespace {

int32_t head_size(const Operand& tensor) {
  const int64_t size = tensor.extent(tensor.rank() - 1);
  if (size < 1 || size > kMaxDeltaSize)
    refuse(tensor.name(), " has ", size, " channels in a head, but must have 1 to ", kMaxDeltaSize);
  return static_cast<int32_t>(size);
}

// The checks of one call, starting with the inputs that forward and backward share.
class Checker {
 public:
  Checker(fastattn_dtype dtype, const DeltaArgs& args, Operands& operands) : operands_(operands) {
    problem_.dtype = dtype;
    check_streams(args);
    check_gates(args);
    problem_.normalize = load_flag(args.normalize, "normalize");
    problem_.scale = load_scale(args.has_scale, args.scale, 1 / std::sqrt(problem_.key_size));
  }

  DeltaProblem forward(const DeltaArgs& args) {
    problem_.y = like("y", args.y, Access::kWrite, v_);
    const auto [in, out] = check_states(args, operands_, problem_.batch, 4, "[S, Hv, V, K]");
    problem_.out = states(out);
    problem_.in = states(in);
    return problem_;
  }

  DeltaBackwardProblem backward(const DeltaArgs& forward, const DeltaBackwardArgs& args) {
    require_no_slots(forward.slots);
    require_state_kept({"state", forward.state}, {"state_out", forward.state_out});
    problem_.in = states(operands_.add_optional("state", forward.state, Access::kRead));

    DeltaBackwardProblem result{};
    static_cast<DeltaProblem&>(result) = problem_;
    result.dy = like("dy", args.dy, Access::kRead, v_);
    result.dq = like("dq", args.dq, Access::kWrite, q_);
    result.dk = like("dk", args.dk, Access::kWrite, q_);
    result.dv = like("dv", args.dv, Access::kWrite, v_);
    result.dlog_decay = gate_rows(check_gradient(operands_, "dlog_decay", args.dlog_decay, decay_));
    result.dbeta = gate_rows(check_gradient(operands_, "dbeta", args.dbeta, beta_));
    result.dout = states(operands_.add_optional("dstate_out", args.dstate_out, Access::kRead));
    result.din =
        states(operands_.add_optional("dstate", args.dstate, Access::kWrite, &args.dstate_out));
    return result;
  }

 private:
  [[nodiscard]] bool ragged() const { return q_.rank() == 3; }

  void check_streams(const DeltaArgs& args) {
    q_ = operands_.add("q", args.q, Access::kRead);
    q_.require_dtype({problem_.dtype});
    if (!ragged()) q_.require_rank(4, "[B, T, H, K], or [T, H, K] with offsets");
    problem_.q = rows_of(q_);
    problem_.k = like("k", args.k, Access::kRead, q_);

    v_ = operands_.add("v", args.v, Access::kRead);
    v_.require_dtype({problem_.dtype});
    const char* const layout = ragged() ? "[T, Hv, V]" : "[B, T, Hv, V]";
    v_.require_rank(q_.rank(), layout);
    const int head_axis = q_.rank() - 2;
    const int64_t key_heads = q_.extent(head_axis), heads = v_.extent(head_axis);
    require_tokens(v_, layout, heads, v_.extent(head_axis + 1));
    if (key_heads == 0 || heads == 0 || heads % key_heads != 0)
      refuse("v has ", heads, " heads, but must have a positive multiple of q's ", key_heads);
    problem_.v = rows_of(v_);
    problem_.key_size = head_size(q_);
    problem_.value_size = head_size(v_);

    const AxisArguments given{operands_.add_optional("offsets", args.offsets, Access::kRead),
                              operands_.add_optional("lengths", args.lengths, Access::kRead)};
    const int32_t count = check_batch(v_, given.offsets);
    problem_.batch = {count, check_axis(v_, given, count)};
    problem_.key_heads = static_cast<int32_t>(key_heads);
    problem_.heads = static_cast<int32_t>(heads);
  }

  void check_gates(const DeltaArgs& args) {
    decay_ = operands_.add_optional("log_decay", args.log_decay, Access::kRead);
    decay_.require_dtype({problem_.dtype, FASTATTN_DTYPE_FLOAT32});
    if (decay_ && decay_.rank() == q_.rank()) {
      problem_.decay = Decay::kPerChannel;
      require_tokens(decay_, ragged() ? "[T, Hv, K]" : "[B, T, Hv, K]", problem_.heads,
                     problem_.key_size);
    } else if (decay_) {
      problem_.decay = Decay::kPerHead;
      decay_.require_rank(q_.rank() - 1, ragged() ? "[T, Hv], or [T, Hv, K] per channel"
                                                  : "[B, T, Hv], or [B, T, Hv, K] per channel");
      require_tokens(decay_, ragged() ? "[T, Hv]" : "[B, T, Hv]", problem_.heads);
    }
    problem_.decay_dtype = decay_ ? args.log_decay.dtype : FASTATTN_DTYPE_FLOAT32;
    problem_.batch.decay_name = "log_decay";
    problem_.log_decay = gate_rows(decay_);

    beta_ = operands_.add("beta", args.beta, Access::kRead);
    beta_.require_dtype({problem_.dtype, FASTATTN_DTYPE_FLOAT32});
    require_tokens(beta_, ragged() ? "[T, Hv]" : "[B, T, Hv]", problem_.heads);
    problem_.beta_dtype = args.beta.dtype;
    problem_.beta = gate_rows(beta_);
  }

  // q's batch and token axes, then `inner`.
  template <class... Extents>
  void require_tokens(const Operand& tensor, const char* layout, Extents... inner) const {
    if (ragged()) {
      tensor.require_shape({q_.extent(0), inner...}, layout);
    } else {
      tensor.require_shape({q_.extent(0), q_.extent(1), inner...}, layout);
    }
  }

  // Of a tensor that may lack the last axis.
  [[nodiscard]] Rows gate_rows(const Operand& gate) const {
    if (!gate || gate.rank() == q_.rank()) return rows_of(gate);
    const int token = gate.rank() - 2;
    return {gate.data(), ragged() ? 0 : gate.stride(0), gate.stride(token), gate.stride(token + 1),
            0};
  }

  Rows like(const char* name, const fastattn_tensor& tensor, Access access, const Operand& model) {
    const Operand operand = operands_.add(name, tensor, access);
    operand.require_like(model);
    return rows_of(operand);
  }

  [[nodiscard]] States states(const Operand& tensor) const {
    if (!tensor) return {};
    const bool pooled = problem_.batch.slots.data != nullptr;
    tensor.require_dtype({FASTATTN_DTYPE_FLOAT32});
    tensor.require_shape({pooled ? problem_.batch.pool_rows : problem_.batch.count, problem_.heads,
                          problem_.value_size, problem_.key_size},
                         pooled ? "[S, Hv, V, K]" : "[B, Hv, V, K]");
    return {static_cast<float*>(tensor.data()), tensor.stride(0), tensor.stride(1),
            tensor.stride(2), tensor.stride(3)};
  }

  Operands& operands_;
  Operand q_, v_, decay_, beta_;
  DeltaProblem problem_{};
};

}  // namespace

DeltaProblem check_delta_forward(const fastattn_recurrence_desc& desc, const DeltaArgs& args,
                                 Operands& operands) {
  return Checker(desc.dtype, args, operands).forward(args);
}

DeltaBackwardProblem check_delta_backward(const fastattn_recurrence_desc& desc,
                                          const DeltaArgs& forward, const DeltaBackwardArgs& args,
                                          Operands& operands) {
  return Checker(desc.dtype, forward, operands).backward(forward, args);
}

}  // namespace fastattn::recurrence

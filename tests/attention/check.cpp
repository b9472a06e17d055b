#include "attention/check.h"

#include <algorithm>

namespace fastattn::test::attention {
namespace {

bool is_right_kernel(fastattn_backend backend, const Case& c, const std::string& kernel) {
  const auto is = [&](fastattn_backend other) { return kernel.starts_with(backend_name(other)); };
  if (backend <= FASTATTN_BACKEND_GENERAL) return is(backend);
  const bool general = is(FASTATTN_BACKEND_GENERAL), sm80 = is(FASTATTN_BACKEND_SM80);
  const bool empty = element_count(c.score_shape()) == 0 || sequences_of(c).empty();
  // Gaps leave a tensor of one row aligned.
  if (empty || c.storage == Storage::kBroadcast || c.storage == Storage::kOddGaps) {
    return general || sm80 || is(backend);
  }
  if (c.dtype == kFloat && c.is_wide()) return general;
  if (!c.has_dims_of(c.dtype == kFloat ? 4 : 8) || c.storage >= Storage::kMisaligned)
    return kernel == text(backend_name(backend), "_repacked");
  if (c.dtype == kFloat) return (sm80 || is(backend)) && kernel.substr(4).starts_with("_fp32");
  return is(backend) || kernel == "sm80_decode";
}

bool is_gathering_kernel(fastattn_backend backend, const Case& c, const std::string& kernel) {
  return is_right_kernel(backend, c, kernel) ||
         (backend == FASTATTN_BACKEND_SM90 && c.head_dim > 128 && kernel == "sm80_d256");
}

bool is_tuned_kernel(fastattn_backend backend, const Case& /*c*/, const std::string& kernel) {
  return backend <= FASTATTN_BACKEND_GENERAL ||
         !kernel.starts_with(backend_name(FASTATTN_BACKEND_GENERAL));
}

std::string run_tuned(Device& device, const Case& c, std::string& title) {
  const auto reference = reference_for(c);
  const Call call(device, c, reference->inputs);
  std::string errors = run_passes(call, c, *reference, device.backend(), title, Kernels::kAnyTuned);
  if (errors.empty() && c.deterministic) errors = repeat_errors(call, device.is_gpu() ? 4 : 1);
  return errors;
}

std::string run(Device& device, const Case& c, std::string& title) {
  const auto reference = reference_for(c);
  return run_passes(Call(device, c, reference->inputs), c, *reference, device.backend(), title);
}

}  // namespace

std::string run_passes(const Call& call, const Case& c, const Reference& reference,
                       fastattn_backend backend, std::string& title, Kernels kernels) {
  Device& device = call.device;
  std::string errors;
  const auto note_kernel = [&](const std::string& kernel) {
    title += " | " + kernel;
    const auto is_right = kernels == Kernels::kAnyTuned   ? is_tuned_kernel
                          : kernels == Kernels::kGathered ? is_gathering_kernel
                                                          : is_right_kernel;
    if (!is_right(backend, c, kernel)) errors += "  unexpected kernel " + kernel + '\n';
  };
  const bool faulty = std::ranges::any_of(sequences_of(c), &Sequence::faulty);
  for (const Tensor* output : {&call.out, &call.lse, &call.dq, &call.dk, &call.dv}) {
    // The usual poison would pass for the NaN that a fault must write.
    if (*output && (faulty || c.nans != Nans::kOutside)) output->fill(kStale);
  }

  note_kernel(call.forward_kernel());
  errors += status_errors(device, "attention_forward", call.run_forward(), faulty);
  const std::string forward_errors = call.forward_errors(reference.expected);
  errors += forward_errors;
  if (!c.backward) return errors + call.stray_writes();

  // Rewriting out and lse would hide a stray write near them.
  if (!call.out.intact() || !call.lse.intact()) errors += "  stray writes around out or lse\n";
  // After a wrong forward, backward gets the oracle's results, so that it is judged by itself.
  Values out = forward_errors.empty() ? call.out.read() : reference.expected.out.want;
  Values lse = forward_errors.empty() ? call.lse.read() : reference.expected.lse.want;
  poison_unused_queries(c, out);
  poison_unused_lse(c, lse);
  call.out.write(out);
  call.lse.write(lse);

  note_kernel(call.backward_kernel());
  errors += status_errors(device, "attention_backward", call.run_backward(), faulty);
  errors += call.backward_errors(reference.expected);
  return errors + call.stray_writes();
}

std::string repeat_errors(const Call& call, int repeats) {
  std::string errors;
  for (int repeat = 1; errors.empty() && repeat <= repeats; ++repeat) {
    require(call.run_backward());
    for (const auto& [name, gradient] : {std::pair{"dq", &call.dq},
                                         {"dk", &call.dk},
                                         {"dv", &call.dv},
                                         {"dbias", &call.dbias},
                                         {"dsinks", &call.dsinks}}) {
      if (!gradient->intact()) errors += text("  ", name, " differs in repeat ", repeat, '\n');
    }
  }
  return errors;
}

// With a first feature of 1 in v, that of out is the sum of a row's weights. Each feature of dv is
// the transposed weights times dout's, so dot(dv, v) = dot(dout, out).
std::string weight_errors(const Call& call, const Case& c, Inputs inputs) {
  const int dim = c.v_dim();
  for (Values* values : {&inputs.v, &inputs.dout}) {
    for (size_t i = 0; i < values->size(); i += dim) (*values)[i] = 1;
  }
  call.v.write(inputs.v);
  call.dout.write(inputs.dout);
  require(call.run_forward());
  require(call.run_backward());
  const Values out = call.out.read(), lse = call.lse.read(), dv = call.dv.read();
  const double unit = relative_allowance(c.dtype);
  Values difference(dim), squares(dim);
  const auto add = [&](int64_t row, const Values& left, const Values& right, double sign) {
    for (int d = 0; d < dim; ++d) {
      const double term = left[row * dim + d] * right[row * dim + d];
      difference[d] += sign * term;
      squares[d] += term * term;
    }
  };
  for (const Sequence& sequence : sequences_of(c)) {
    for (int i = 0; i < sequence.queries.length * c.heads; ++i) {
      const int64_t row = sequence.queries.first * c.heads + i;
      const bool empty = lse[lse_index(c, sequence, i % c.heads, i / c.heads)] == -kInfinity;
      if (const double sum = out[row * dim]; !(std::abs(sum - (empty ? 0 : 1)) <= unit))
        return text("  the weights of row ", row, " sum to ", sum, '\n');
      add(row, out, inputs.dout, 1);
    }
    for (int j = 0; j < sequence.keys.length * c.kv_heads(); ++j)
      add(sequence.keys.first * c.kv_heads() + j, dv, inputs.v, -1);
  }
  for (int d = 0; d < dim; ++d) {
    if (!(std::abs(difference[d]) <= 2 * unit * std::sqrt(squares[d])))
      return text("  backward has other weights: feature ", d, " is off by ", difference[d], '\n');
  }
  return {};
}

std::shared_ptr<const Reference> reference_for(const Case& c) {
  return cached<Reference>(c.describe(), [&] {
    Reference reference{make_inputs(c)};
    reference.expected = expect(c, reference.inputs);
    return reference;
  });
}

void check(Device& device, const Cases& cases) { check_cases(device, cases, run); }

void check_tuned(Device& device, const Cases& cases) { check_cases(device, cases, run_tuned); }

}  // namespace fastattn::test::attention

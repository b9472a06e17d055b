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
  if (c.dtype == kFloat || c.head_dim % 8 != 0 || c.storage >= Storage::kMisaligned) return general;
  return is(backend) || (sm80 && c.head_dim > 128);
}

std::string run(Device& device, const Case& c, std::string& title) {
  const auto reference = reference_for(c);
  return run_passes(Call(device, c, reference->inputs), c, *reference, device.backend(), title);
}

}  // namespace

std::string run_passes(const Call& call, const Case& c, const Reference& reference,
                       fastattn_backend backend, std::string& title) {
  Device& device = call.device;
  std::string errors;
  const auto note_kernel = [&](const std::string& kernel) {
    title += " | " + kernel;
    if (!is_right_kernel(backend, c, kernel)) errors += "  unexpected kernel " + kernel + '\n';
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

std::shared_ptr<const Reference> reference_for(const Case& c) {
  return cached<Reference>(c.describe(), [&] {
    Reference reference{make_inputs(c)};
    reference.expected = expect(c, reference.inputs);
    return reference;
  });
}

void check(Device& device, const Cases& cases) { check_cases(device, cases, run); }

}  // namespace fastattn::test::attention

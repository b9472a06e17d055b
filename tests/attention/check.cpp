#include "attention/check.h"

#include <algorithm>
#include <iostream>
#include <map>
#include <mutex>
#include <stdexcept>

#include "support/parallel.h"

namespace fastattn::test::attention {
namespace {

constexpr int kMostReports = 12;     // failing cases that one test prints
constexpr size_t kMostCached = 256;  // references; also how many are computed at a time

// GoogleTest runs a test's backends one after another, so only one test's references are kept.
class ReferenceCache {
 public:
  std::shared_ptr<const Reference> get(const Case& c) {
    const std::string key = c.describe();
    {
      const std::scoped_lock lock(mutex_);
      const std::string name = testing::UnitTest::GetInstance()->current_test_info()->name();
      const std::string test = name.substr(0, name.find('/'));
      if (test != test_) references_.clear();
      test_ = test;
      if (const auto found = references_.find(key); found != references_.end())
        return found->second;
    }
    auto reference = std::make_shared<Reference>(Reference{make_inputs(c)});
    reference->expected = expect(c, reference->inputs);
    const std::scoped_lock lock(mutex_);
    if (references_.size() < kMostCached) references_.emplace(key, reference);
    return reference;
  }

 private:
  std::mutex mutex_;
  std::string test_;
  std::map<std::string, std::shared_ptr<const Reference>> references_;
};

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

// Waits for an operation, which must report a fault exactly once if `faulty`, and else none.
std::string status_errors(Device& device, const char* operation, fastattn_status status,
                          bool faulty) {
  if (device.is_gpu()) {
    require(status);
    status = fastattn_stream_synchronize(device.stream());
  }
  if (status != FASTATTN_ERROR_BAD_DATA) require(status);
  const testing::AssertionResult result =
      faulty ? fails(status, FASTATTN_ERROR_BAD_DATA, operation) : succeeds(status);
  if (!result) return text("  ", operation, ": ", result.message(), '\n');
  if (succeeds(fastattn_stream_check(device.stream()))) return {};
  return text("  ", operation, " reported its fault twice\n");
}

// Appends the kernels' names to `title`, and returns what is wrong.
std::string run(Device& device, const Case& c, const Reference& reference, std::string& title) {
  const Call call(device, c, reference.inputs);
  std::string errors;
  const auto note_kernel = [&](const std::string& kernel) {
    title += " | " + kernel;
    if (!is_right_kernel(device.backend(), c, kernel))
      errors += "  unexpected kernel " + kernel + '\n';
  };
  const bool faulty = std::ranges::any_of(sequences_of(c), &Sequence::faulty);
  for (const Tensor* output : {&call.out, &call.lse, &call.dq, &call.dk, &call.dv}) {
    // The usual poison would pass for the NaN that a fault must write.
    if (*output && (faulty || c.nans != Nans::kOutside)) output->fill(12345);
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

}  // namespace

std::shared_ptr<const Reference> reference_for(const Case& c) {
  static ReferenceCache cache;
  return cache.get(c);
}

void check(Device& device, const Cases& cases) {
  static const bool verbose = setting("FASTATTN_TEST_VERBOSE") != 0;
  int failures = 0;
  for (size_t first = 0; first < cases.size(); first += kMostCached) {
    std::vector<std::shared_ptr<const Reference>> references(
        std::min(kMostCached, cases.size() - first));
    parallel_for(references.size(),
                 [&](size_t i) { references[i] = reference_for(cases[first + i]); });
    for (size_t i = 0; i < references.size(); ++i) {
      std::string title = cases[first + i].describe(), errors;
      if (verbose) std::cerr << title << '\n';
      try {
        errors = run(device, cases[first + i], *references[i], title);
      } catch (const std::runtime_error& error) {
        // After a CUDA error nothing else would work.
        FAIL() << title << "\n  " << error.what();
      }
      if (errors.empty() || ++failures > kMostReports) continue;
      errors.pop_back();
      ADD_FAILURE() << title << '\n' << errors;
    }
  }
  if (failures > kMostReports)
    ADD_FAILURE() << failures << " of " << cases.size() << " cases failed";
}

Cases in_every_type(const Cases& cases) {
  Cases result;
  for (Case c : cases) {
    for (const fastattn_dtype dtype : kComputeTypes) {
      c.dtype = dtype;
      result.push_back(c);
    }
  }
  return result;
}

Cases in_alternate_types(Cases cases) {
  // An odd period does not fall into step with the loops that make the cases.
  constexpr std::array kTurns{kHalf, kBfloat, kHalf, kBfloat, kFloat};
  for (size_t i = 0; i < cases.size(); ++i) cases[i].dtype = kTurns.at(i % kTurns.size());
  return cases;
}

}  // namespace fastattn::test::attention

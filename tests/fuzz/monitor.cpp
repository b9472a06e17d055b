#include "fuzz/monitor.h"

#include <stdexcept>

#include "support/numbers.h"

namespace fastattn::test::fuzz {
namespace {

std::string_view family_of(std::string_view stem) {
  for (const std::string_view family :
       {"attention", "blocksparse", "rwkv", "softmax", "staged", "transducer"}) {
    if (stem.starts_with(family)) return family;
  }
  return "core";
}

bool names_the_function(std::string_view message, const EntryPoint& function) {
  for (const std::string_view part : {function.stem, function.suffix, std::string_view(": ")}) {
    if (!message.starts_with(part)) return false;
    message.remove_prefix(part.size());
  }
  return !message.empty();
}

}  // namespace

void demand(bool holds, const EntryPoint& function, const char* rule) {
  if (holds) return;
  throw std::runtime_error(text(function.stem, function.suffix, ' ', rule,
                                ". The last message is: ", fastattn_last_error()));
}

bool Monitor::accepts(const EntryPoint& function, fastattn_status status) {
  const bool accepted = status == FASTATTN_SUCCESS || status == FASTATTN_ERROR_BAD_DATA;
  Count& count = counts_[function];
  ++count.calls;
  count.accepted += accepted ? 1 : 0;
  if (status == FASTATTN_SUCCESS) return true;
  demand(status <= FASTATTN_ERROR_BAD_DATA ||
             (status == FASTATTN_ERROR_OUT_OF_MEMORY && function.stem == "allocate") ||
             (status == FASTATTN_ERROR_NO_DEVICE && function.stem == "context_create"),
         function, "failed for a reason other than its arguments");
  demand(names_the_function(fastattn_last_error(), function), function, "left no message");
  return accepted;
}

bool Monitor::expect(bool valid, const EntryPoint& function, fastattn_status status) {
  demand(accepts(function, status) == valid, function,
         valid ? "refused valid arguments" : "accepted invalid arguments");
  return valid;
}

std::string Monitor::report() const {
  struct Sum {
    int functions = 0;
    Count all, runs;
  };
  std::map<std::string_view, Sum> sums;
  for (const auto& [function, count] : counts_) {
    const auto add_to = [own = count](Count& total) {
      total = {total.calls + own.calls, total.accepted + own.accepted};
    };
    for (Sum* sum : {&sums[family_of(function.stem)], &sums["whole library"]}) {
      ++sum->functions;
      add_to(sum->all);
      if (function.suffix.empty()) add_to(sum->runs);
    }
  }
  const auto describe = [](const Count& count) {
    return text(count.calls, " (", 100 * count.accepted / std::max<uint64_t>(count.calls, 1),
                "% accepted)");
  };
  std::string lines;
  for (const auto& [family, sum] : sums) {
    lines += text(family, ": ", sum.functions, " functions, calls ", describe(sum.all),
                  ", without queries and plans ", describe(sum.runs), '\n');
  }
  return lines;
}

}  // namespace fastattn::test::fuzz

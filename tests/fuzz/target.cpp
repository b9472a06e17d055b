#include "fuzz/target.h"

#include <fastattn/blocksparse.h>
#include <fastattn/softmax.h>

#include <iostream>
#include <optional>

#include "calls/catalogue.h"
#include "fuzz/embodied.h"
#include "support/device.h"

namespace fastattn::test::fuzz {
namespace {

using calls::Call;
using calls::Choices;
using calls::Step;

constexpr uint64_t kUntouched = 0x5A5A5A5A5A5A5A5A;

// What all inputs share. One thread keeps tiny calls quick.
struct Handles {
  OwnedContext context = create_context(FASTATTN_BACKEND_CPU, 1);
  OwnedContext other_context = create_context(FASTATTN_BACKEND_CPU, 1);
  OwnedStream stream = create_stream(context.get());
  OwnedStream other_stream = create_stream(other_context.get());
  fastattn_stream dead_stream = stale(create_stream(context.get()));

  // Something that is no plan, and no stream of the context.
  void* wrong(Choices& choices) const {
    return choices.pick<void*>(
        {nullptr, context.get(), other_stream.get(), dead_stream, const_cast<Handles*>(this)});
  }
};

const Handles& handles() {
  static const Handles& shared = *new Handles;
  return shared;
}

// One corruption of a call, from its plan to its last step.
class Trial {
 public:
  Trial(const Call& call, Mutant& mutant, bool intact, Choices& choices, Monitor& monitor)
      : call_(call),
        choices_(choices),
        monitor_(monitor),
        memory_(call, mutant, choices),
        intact_(intact),
        aliased_(mutant.aliased) {}

  void run() {
    if (call_.desc != nullptr && !create_plan()) return;
    for (const Step& step : call_.steps) run(step);
    if (plan_ != nullptr) monitor_.expect(true, {"plan_destroy"}, fastattn_plan_destroy(plan_));
  }

 private:
  // Whether to corrupt one more of the arguments that are not in a struct.
  bool slips(double p = 0.01) { return !intact_ && choices_.chance(p); }

  bool create_plan() {
    const std::string_view step = call_.steps.front().name;
    const EntryPoint function{step.substr(0, step.find('_')), "_plan_create"};
    if (memory_.scale(true) == Scale::kLarge) return false;
    const bool no_context = slips(), no_desc = slips(), no_result = slips();
    const bool accepted = monitor_.accepts(
        function, call_.create_plan(no_context ? nullptr : handles().context.get(),
                                    {no_desc ? nullptr : memory_.copy_of(call_.desc)},
                                    no_result ? nullptr : &plan_));
    demand(accepted == (plan_ != nullptr), function, "disagrees with its handle");
    demand(accepted || !intact_, function, "refused valid arguments");
    demand(!accepted ||
               !(no_context || no_desc || no_result || memory_.scale(true) == Scale::kImpossible),
           function, "accepted invalid arguments");
    if (accepted && (function.stem == "blocksparse" || slips())) {
      int64_t blocks = 0;
      monitor_.expect(function.stem == "blocksparse", {"blocksparse", "_plan_blocks"},
                      fastattn_blocksparse_plan_blocks(plan_, &blocks));
    }
    return accepted;
  }

  // Nothing if the query is refused.
  std::optional<uint64_t> ask(const EntryPoint& function, Step::SizeQuery query, const void* args) {
    if (slips()) monitor_.expect(false, function, query(plan_, {args}, nullptr));
    if (slips()) monitor_.expect(false, function, query(plan_, {nullptr}, nullptr));
    uint64_t bytes = kUntouched;
    const bool accepted = monitor_.accepts(function, query(plan_, {args}, &bytes));
    demand(accepted == (bytes != kUntouched), function, "disagrees with its result");
    demand(!accepted || bytes < uint64_t{1} << 62, function, "gave a size that has overflowed");
    return accepted ? std::optional(bytes) : std::nullopt;
  }

  // Asks the step's queries and gives it its scratch memory. Returns whether they accept it.
  bool prepare(const Step& step, const void* args) {
    const auto workspace = ask({step.name, "_workspace_size"}, step.workspace_size, args);
    const char* kernel = nullptr;
    monitor_.expect(workspace.has_value(), {step.name, "_kernel_name"},
                    step.kernel_name(plan_, {args}, &kernel));
    demand((kernel != nullptr) == workspace.has_value(), {step.name, "_kernel_name"},
           "disagrees with its result");
    const auto give = [&](size_t offset, std::optional<uint64_t> needed) {
      too_large_ |= needed > kMostBytes;
      memory_.give_scratch(step.args, offset, too_large_ ? 0 : needed.value_or(0), slips(0.1),
                           choices_);
    };
    if (step.saved_size != nullptr) {
      give(step.saved_offset, ask({step.name, "_saved_size"}, step.saved_size, args));
    }
    if (!call_.pooled) give(step.workspace_offset, workspace);
    return workspace.has_value();
  }

  void run(const Step& step) {
    const EntryPoint function{step.name};
    const void* args = memory_.copy_of(step.args);
    const bool may_accept = step.workspace_size == nullptr || prepare(step, args);
    // A description without its memory may only go to a call that is sure to be refused.
    if (may_accept && (too_large_ || memory_.scale(false) == Scale::kLarge)) return;

    const bool takes_stream =
        !std::string_view(step.name).starts_with("blocksparse_p") || step.workspace_size != nullptr;
    const bool no_plan = plan_ != nullptr && slips(), no_args = slips();
    const bool no_stream = plan_ != nullptr && takes_stream && slips();
    auto* plan = no_plan ? static_cast<fastattn_plan>(handles().wrong(choices_)) : plan_;
    auto* stream = no_stream ? static_cast<fastattn_stream>(handles().wrong(choices_))
                             : handles().stream.get();
    memory_.remember();
    const bool accepted =
        monitor_.accepts(function, step.run(plan, stream, {no_args ? nullptr : args}));
    demand(accepted || !intact_, function, "refused valid arguments");
    demand(!accepted || may_accept, function, "accepted what its queries refuse");
    demand(!accepted || !(no_plan || no_args || no_stream), function, "accepted a bad pointer");
    demand(accepted || memory_.is_unchanged(false), function, "was refused, but wrote something");
    demand(aliased_ || memory_.is_unchanged(true), function, "wrote to an input");
  }

  const Call& call_;
  Choices& choices_;
  Monitor& monitor_;
  Embodied memory_;
  bool intact_, aliased_, too_large_ = false;
  fastattn_plan plan_ = nullptr;
};

void call_operation(const calls::Entry& entry, const Choices& shapes, Choices& choices,
                    Monitor& monitor) {
  static const bool verbose = setting("FASTATTN_TEST_VERBOSE") != 0;
  constexpr int kTrials = 4;
  Call call = draw_call(entry, shapes, calls::Size::kTiny);
  const bool spoiled = choices.chance(0.15);
  if (spoiled) call.spoil_indices(choices.random());
  for (int trial = 0; trial < kTrials; ++trial) {
    Mutant mutant(call);
    const int faults = choices.pick({0, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4, 6});
    for (int fault = 0; fault < faults; ++fault) mutant.mutate(choices);
    if (verbose) std::cerr << entry.name << '\n' << mutant.describe();
    // Indices in host memory are arguments, and bad ones are refused.
    const bool intact = faults == 0 && !(spoiled && entry.on_host);
    try {
      Trial(call, mutant, intact, choices, monitor).run();
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(text(error.what(), '\n', mutant.describe()));
    }
  }
}

}  // namespace

// The input is the entry, a seed, the choices of the valid call, and those of its corruptions.
void run_input(std::span<const uint8_t> input, Monitor& monitor) {
  const auto take = [&](size_t count) {
    const std::span part = input.first(std::min(count, input.size()));
    input = input.subspan(part.size());
    return part;
  };
  const calls::Entries& entries = calls::catalogue();
  const size_t which = Choices(0, take(1)).index(entries.size() + 1);
  uint64_t seed = which;
  for (const uint8_t byte : take(4)) seed = seed << 8 | byte;
  if (which == entries.size()) {
    Choices choices(seed, input);
    return call_core(choices, monitor);
  }
  const Choices shapes(seed, take(48));
  Choices choices(~seed, input);
  call_operation(entries[which], shapes, choices, monitor);
}

}  // namespace fastattn::test::fuzz

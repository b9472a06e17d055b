// Puts a case of the delta rule or the short convolution on a device, runs forward and backward,
// and collects what went wrong. Tensors go by the names of their C fields.
#pragma once

#include <fastattn/recurrence.h>

#include <map>

#include "support/accuracy.h"
#include "support/arguments.h"
#include "support/cases.h"
#include "wkv/case.h"

namespace fastattn::test::delta {

using wkv::Carry;
using wkv::full;
using wkv::Sequence;
using wkv::with_lengths;
using wkv::with_margin;
using wkv::with_offsets;

template <class T>
using Named = std::map<std::string, T>;

// A floating-point tensor that a case has.
struct Port {
  const char* name;
  fastattn_dtype dtype;
  Shape shape;
  Layout layout;
};

// What the cases of both operations say about their sequences. With slots, only forward runs, on a
// pool of B + 2 rows.
struct Setup {
  fastattn_dtype dtype;
  Batch batch;  // only its queries count
  Lengths slots;
  Carry carry;
  bool pooled;  // no workspace is given

  [[nodiscard]] bool has_backward() const { return slots.empty(); }
  [[nodiscard]] int state_rows() const { return batch.size + (slots.empty() ? 0 : 2); }
  // The batch's axes, then `inner`.
  [[nodiscard]] Shape stream(const Shape& inner) const;
  // Those of state, state_out, dstate_out and dstate that the call has.
  [[nodiscard]] std::vector<const char*> states() const;
  [[nodiscard]] std::vector<Sequence> sequences(const std::vector<wkv::Growth>& growths = {}) const;
  [[nodiscard]] std::string describe() const;
};

struct Reference {
  Named<Values> inputs;
  Named<Expected> outputs;
  bool faulty = false;
  // If given, the most for the relative root mean square error of the elements that are not exact.
  double most_error = 0, least_scale = 0;

  // Starts an output as what no token writes: zeros, and NaN in the rows of faulty sequences.
  void add_stream(const char* name, const Setup& setup, const std::vector<Sequence>& sequences,
                  int64_t width);
};

// What does not depend on the operation.
class Memory {
 public:
  Memory(Device& on, Setup setup, const std::vector<Port>& ports);

  // Writes the inputs and tables of a case with the same shapes, and makes the outputs stale.
  void load(const Setup& setup, const Reference& reference) const;
  // A line for each wrong output, and for stray writes.
  [[nodiscard]] std::string errors(const Reference& reference) const;
  [[nodiscard]] std::string stray_writes() const;
  // Absent if the case lacks it.
  [[nodiscard]] fastattn_tensor view(const std::string& name) const;

  Device& device;
  OwnedPlan plan;
  Named<Tensor> tensors;

 protected:
  [[nodiscard]] bool in_place() const {
    return setup_.carry == Carry::kInPlace || !setup_.slots.empty();
  }

  Setup setup_;
  Tensor table_, slots_;
  std::array<Tensor, 2> workspaces_;
};

// The three C functions of a pass.
template <class Args>
struct Functions {
  const char* name;
  fastattn_status (*run)(fastattn_plan, fastattn_stream, const Args*);
  fastattn_status (*workspace_size)(fastattn_plan, const Args*, uint64_t*);
  fastattn_status (*kernel_name)(fastattn_plan, const Args*, const char**);
};

#define FASTATTN_FUNCTIONS(name) \
  {#name, fastattn_##name, fastattn_##name##_workspace_size, fastattn_##name##_kernel_name}

// A Case has kForward and kBackward, setup(), ports(), solve() and kernel_error(), and bind(),
// which fills in the arguments that are its operation's own.
template <class Case>
class Call : public Memory {
 public:
  Call(Device& on, const Case& c) : Memory(on, c.setup(), c.ports()) {
    c.bind(*this, forward, backward);
    forward.state = view("state");
    forward.state_out = view("state_out");
    (c.batch.ragged ? forward.offsets : forward.lengths) = table_.view();
    forward.slots = slots_.view();
    backward.dstate_out = view(in_place() ? "dstate" : "dstate_out");
    backward.dstate = view("dstate");
    // Backward keeps the state's own tensor, which a forward in place leaves as it was.
    saved = forward;
    if (in_place()) forward.state = slots_ ? fastattn_tensor{} : forward.state_out;
    if (c.pooled) return;
    workspaces_[0] = give_workspace(device, Case::kForward.workspace_size, plan, forward);
    if (!setup_.has_backward()) return;
    workspaces_[1] = give_workspace(device, Case::kBackward.workspace_size, plan, backward);
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  [[nodiscard]] fastattn_status launch_forward() const {
    return Case::kForward.run(plan.get(), device.stream(), &forward);
  }
  [[nodiscard]] fastattn_status launch_backward() const {
    return Case::kBackward.run(plan.get(), device.stream(), &backward);
  }

  // Runs forward, and backward if the case has one. Returns what is wrong with their statuses.
  [[nodiscard]] std::string run(bool faulty = false) const {
    std::string lines = status_errors(device, Case::kForward.name, launch_forward(), faulty);
    if (!setup_.has_backward()) return lines;
    return lines + status_errors(device, Case::kBackward.name, launch_backward(), faulty);
  }

  typename Case::Forward forward{sizeof forward}, saved{};
  typename Case::Backward backward{sizeof backward, &saved};
};

template <class Case>
std::string run_case(Device& device, const Case& c, std::string& title) {
  const auto reference = cached<Reference>(c.describe(), [&] { return c.solve(); });
  const Call<Case> call(device, c);
  call.load(c.setup(), *reference);
  std::string errors;
  const auto note = [&](const std::string& kernel, bool backward) {
    title += " | " + kernel;
    errors += c.kernel_error(device.backend(), backward, kernel);
  };
  note(kernel_name(Case::kForward.kernel_name, call.plan, call.forward), false);
  if (c.setup().has_backward())
    note(kernel_name(Case::kBackward.kernel_name, call.plan, call.backward), true);
  errors += call.run(reference->faulty);
  return errors + call.errors(*reference);
}

template <class Case>
void check(Device& device, const std::vector<Case>& cases) {
  check_cases(device, cases, run_case<Case>);
}

// The later runs also find the first one's leavings in their workspace.
template <class Case>
void expect_same_bits(Device& device, const Case& c) {
  const Reference inputs{c.draw()};
  const Call<Case> call(device, c);
  Named<Values> first;
  for (int repeat = 0; repeat < 3; ++repeat) {
    call.load(c.setup(), inputs);
    ASSERT_EQ(call.run(), "") << c.describe();
    for (const auto& [name, tensor] : call.tensors) {
      if (inputs.inputs.contains(name)) continue;
      const Values got = tensor.read();
      EXPECT_TRUE(got == first.emplace(name, got).first->second)
          << name << " differs in " << c.describe();
    }
  }
}

}  // namespace fastattn::test::delta

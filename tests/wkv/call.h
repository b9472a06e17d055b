// Puts a case on a device, runs forward and backward, and collects what went wrong.
#pragma once

#include "support/arguments.h"
#include "support/cases.h"
#include "wkv/oracle.h"

namespace fastattn::test::wkv {

// The arguments of any of the four operations. Backward's include forward's.
struct Arguments {
  int version;
  bool backward;
  ByName<fastattn_tensor> views;
  fastattn_tensor offsets, lengths, slots;
  void* workspace;
  uint64_t workspace_bytes;

  fastattn_tensor& operator[](Name name) { return views.at(name); }
  const fastattn_tensor& operator[](Name name) const { return views.at(name); }
};

fastattn_status launch(fastattn_plan plan, fastattn_stream stream, const Arguments* args);
fastattn_status query_workspace(fastattn_plan plan, const Arguments* args, uint64_t* bytes);
fastattn_status query_kernel(fastattn_plan plan, const Arguments* args, const char** name);

class Call {
 public:
  Call(Device& on, const Case& c);

  // Writes the inputs and tables of a case with the same shapes, and makes the outputs stale.
  void load(const Case& c, const Reference& reference);
  // Runs forward, and backward if the case has one. Returns what is wrong with their statuses.
  [[nodiscard]] std::string run(bool faulty = false) const;
  // A line for each wrong output, and for stray writes.
  [[nodiscard]] std::string errors(const Reference& reference) const;
  [[nodiscard]] std::string stray_writes() const;

  Device& device;
  OwnedPlan plan;
  ByName<Tensor> tensors;
  Arguments forward{}, backward{};

 private:
  Case case_;
  Tensor table_, slots_;
  std::array<Tensor, 2> workspaces_;
};

using Cases = std::vector<Case>;

// Each case in each of the versions.
Cases in_versions(const Cases& cases, std::initializer_list<int> versions = {6, 7});

void check(Device& device, const Cases& cases);

}  // namespace fastattn::test::wkv

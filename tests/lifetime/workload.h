// A training step of each family on random float16 inputs, to run with any plan and stream.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "support/tensor.h"

namespace fastattn::test::lifetime {

using Results = std::vector<Values>;

class Workload {
 public:
  using Call = std::function<fastattn_status(fastattn_plan, fastattn_stream)>;

  // One for each family. `tokens` is a multiple of 16. Plans do not depend on the seed.
  static std::vector<Workload> of_every_family(Device& device, int tokens, uint64_t seed = 1);

  [[nodiscard]] const char* name() const { return name_; }
  [[nodiscard]] OwnedPlan create_plan(fastattn_context context) const;
  // Workspace comes from the context's pool. It stops at the first call that fails.
  fastattn_status run(fastattn_plan plan, fastattn_stream stream) const;
  fastattn_status run_first_call(fastattn_plan plan, fastattn_stream stream) const {
    return calls_.front()(plan, stream);
  }

  // Reads the outputs, and leaves NaN in them.
  [[nodiscard]] Results take_results() const;
  // The results on the device's own context, which no other thread may be using.
  [[nodiscard]] Results run_alone() const;
  // A line for each output that differs.
  [[nodiscard]] std::string differences(const Results& got, const Results& want) const;

 private:
  class Builder;
  Workload(const char* name, Device& device) : name_(name), device_(&device) {}

  const char* name_;
  Device* device_;
  std::function<fastattn_status(fastattn_context, fastattn_plan*)> create_plan_;
  std::vector<Call> calls_;
  std::vector<Tensor> outputs_;
  std::vector<std::shared_ptr<const void>> kept_;  // what the calls' arguments point to
};

}  // namespace fastattn::test::lifetime

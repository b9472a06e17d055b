// A Call on one device: its plan, and its own copies of the structs and the memory.
#pragma once

#include <functional>

#include "calls/call.h"
#include "support/device.h"

namespace fastattn::test::calls {

// What a call left behind.
struct Outcome {
  std::vector<fastattn_status> statuses;  // of each step, once it had run
  std::vector<Bytes> images;              // of each buffer
  std::string errors;                     // a line for each breach of the rules of all calls
};

class Placed {
 public:
  // Changes a tensor of one of the structs, which views the buffer with that index.
  using Adjust = std::function<void(int buffer, fastattn_tensor&)>;

  // The plan belongs to `context`, which is the device's own unless it is given.
  Placed(const Call& call, Device& device, const Adjust& adjust = {},
         fastattn_context context = nullptr);

  // A buffer as it was placed, before any adjustment.
  [[nodiscard]] fastattn_tensor view(int buffer) const;
  // One name for each step, with " + " between them.
  [[nodiscard]] std::string kernels() const;

  // Gives every buffer its first contents again.
  void reset() const;
  // Starts one step, or all of them until one is refused.
  [[nodiscard]] fastattn_status launch(size_t step, fastattn_stream stream) const;
  [[nodiscard]] fastattn_status launch(fastattn_stream stream) const;
  // Runs each step and waits for it. Throws if the device is lost.
  [[nodiscard]] std::vector<fastattn_status> run(fastattn_stream stream, std::string& errors) const;
  // The memory as it is now, for steps that succeeded.
  [[nodiscard]] Outcome read() const;
  [[nodiscard]] Outcome run_and_read(fastattn_stream stream) const;

 private:
  void place_buffers();
  void place_structs(const Adjust& adjust);
  void give_scratch(Step::SizeQuery query, void* args, size_t offset);
  [[nodiscard]] void* copy_of(const void* object) const;

  const Call& call_;
  Device& device_;
  Bytes arena_;                   // every image, with guard bytes between them
  std::vector<size_t> starts_;    // of each buffer in the arena
  std::vector<uint8_t*> places_;  // of each buffer on the device
  std::vector<std::shared_ptr<uint8_t>> memory_;
  std::vector<std::unique_ptr<uint64_t[]>> structs_;
  OwnedPlan plan_{nullptr, fastattn_plan_destroy};
};

// The outcome on one thread of the CPU backend.
Outcome reference_outcome(const Call& call);

}  // namespace fastattn::test::calls

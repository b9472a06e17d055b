// A case's tensors and argument structs on one device.
#pragma once

#include <string>

#include "attention/oracle.h"

namespace fastattn::test::attention {

// The block-sparse family runs its own operations on the same tensors, through the virtual members.
struct Call {
  // `context` is for the plan, if it is not the device's own.
  Call(Device& on, const Case& c, fastattn_context context = nullptr);
  Call(Device& on, const Case& c, const Inputs& inputs, fastattn_context context = nullptr);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  virtual ~Call() = default;

  // Writes the inputs, offsets, lengths and rng words of a case with this call's shapes.
  void load(const Case& c, const Inputs& inputs) const;

  // A null stream is the device's own.
  virtual fastattn_status run_forward(fastattn_stream stream = nullptr) const;
  virtual fastattn_status run_backward(fastattn_stream stream = nullptr) const;
  [[nodiscard]] virtual std::string forward_kernel() const;
  [[nodiscard]] virtual std::string backward_kernel() const;

  // These give one line for each tensor that is wrong, and nothing if all are right.
  [[nodiscard]] std::string forward_errors(const Outputs<Expected>& expected) const;
  [[nodiscard]] std::string backward_errors(const Outputs<Expected>& expected) const;
  // Both of those, and stray writes.
  [[nodiscard]] std::string errors(const Outputs<Expected>& expected) const;
  // Names the buffers that changed other than in the outputs read so far.
  [[nodiscard]] virtual std::string stray_writes() const;

  Device& device;
  OwnedPlan plan;
  Tensor q, k, v, out, lse, dout, dq, dk, dv;
  Tensor table_q, table_k, key_mask, bias, rng_words;
  Tensor score_mask, block_mask, alibi, sinks, dlse, dbias, dsinks;
  Tensor forward_workspace, backward_workspace;
  fastattn_attention_forward_args forward{};
  fastattn_attention_backward_args backward{};

 private:
  void allocate(const Case& c);
  void describe(const Case& c);
};

}  // namespace fastattn::test::attention

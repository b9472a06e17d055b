// A case's tensors and argument structs on one device, and their check against the oracle.
#pragma once

#include "transducer/reference.h"

namespace fastattn::test::transducer {

using Cases = std::vector<Case>;

using JointForward = fastattn_transducer_joint_forward_args;
using JointBackward = fastattn_transducer_joint_backward_args;
using LossForward = fastattn_transducer_loss_forward_args;
using LossBackward = fastattn_transducer_loss_backward_args;
using FusedForward = fastattn_transducer_joint_loss_forward_args;
using FusedBackward = fastattn_transducer_joint_loss_backward_args;
using TdtLossForward = fastattn_transducer_tdt_loss_forward_args;
using TdtLossBackward = fastattn_transducer_tdt_loss_backward_args;
using TdtFusedForward = fastattn_transducer_tdt_joint_loss_forward_args;
using TdtFusedBackward = fastattn_transducer_tdt_joint_loss_backward_args;

// Only the structs of the case's operation are filled in.
struct Call {
  Call(Device& on, const Case& c);
  Call(const Call&) = delete;  // backward's arguments point at forward's
  Call& operator=(const Call&) = delete;

  // Writes the lengths and rng words, or all the inputs, of a case with this call's shapes.
  void load_lengths(const Case& c) const;
  void load(const Case& c, const Reference& reference) const;
  [[nodiscard]] fastattn_status run_forward() const;
  [[nodiscard]] fastattn_status run_backward() const;
  // A line for each output that is wrong, and one for stray writes.
  [[nodiscard]] std::string errors(const Reference& reference) const;
  [[nodiscard]] std::string stray_writes() const;

  Device& device;
  Operation operation;
  bool tdt;
  OwnedPlan plan;
  Tensor f, g, weight, bias, logits, labels, frame_lengths, row_lengths, rng_words;
  Tensor out, mask, costs, saved, forward_workspace;
  Tensor dout, stored, dcosts, dlogits, df, dg, dweight, dbias, backward_workspace;
  JointForward joint{};
  JointBackward joint_backward{};
  LossForward loss{};
  LossBackward loss_backward{};
  FusedForward fused{};
  FusedBackward fused_backward{};
  TdtLossForward tdt_loss{};
  TdtLossBackward tdt_loss_backward{};
  TdtFusedForward tdt_fused{};
  TdtFusedBackward tdt_fused_backward{};
  std::string forward_kernel, backward_kernel;

 private:
  void make_tensors(const Case& c);
};

OwnedPlan create_plan(fastattn_context context, const Case& c);

// M as the CPU's packed joint gives it, which every other dropout mask must equal.
Values dropout_mask(const Utterances& batch, int features, double p, const fastattn_rng& rng);

// Checks forward and backward: results, kernels, status, and that nothing else was written.
void check(Device& device, Operation operation, Cases cases);

}  // namespace fastattn::test::transducer

// Puts the oracle's inputs on a device, runs operations, and collects what went wrong.
#pragma once

#include <fastattn/rwkv.h>

#include <deque>

#include "rwkv/oracle.h"
#include "support/arguments.h"
#include "support/cases.h"

namespace fastattn::test::rwkv {

template <class Args>
struct Operation {
  const char* name;
  fastattn_status (*run)(fastattn_plan, fastattn_stream, const Args*);
  fastattn_status (*workspace_size)(fastattn_plan, const Args*, uint64_t*);
  fastattn_status (*kernel_name)(fastattn_plan, const Args*, const char**);
  bool tuned;  // whether it has sm80 and sm90 kernels
};

#define FASTATTN_RWKV_OPERATION(constant, op, tuned)                      \
  inline constexpr Operation<fastattn_rwkv_##op##_args> constant {        \
    "rwkv_" #op, fastattn_rwkv_##op, fastattn_rwkv_##op##_workspace_size, \
        fastattn_rwkv_##op##_kernel_name, tuned                           \
  }
FASTATTN_RWKV_OPERATION(kWkvForward, wkv4_forward, false);
FASTATTN_RWKV_OPERATION(kWkvBackward, wkv4_backward, false);
FASTATTN_RWKV_OPERATION(kQuantize, quantize, false);
FASTATTN_RWKV_OPERATION(kMm8One, mm8_one, true);
FASTATTN_RWKV_OPERATION(kMm8Seq, mm8_seq, true);
FASTATTN_RWKV_OPERATION(kGemm, gemm, true);
FASTATTN_RWKV_OPERATION(kAttOne, att_one, true);
FASTATTN_RWKV_OPERATION(kAttSeq, att_seq, true);
FASTATTN_RWKV_OPERATION(kFfnOne, ffn_one, true);
FASTATTN_RWKV_OPERATION(kFfnSeq, ffn_seq, true);
FASTATTN_RWKV_OPERATION(kHead, head, true);

struct StatePair {
  Tensor in, out;  // either may be absent
};
using WkvPairs = std::array<StatePair, 3>;

struct DeviceMatrix {
  Tensor weight, mx, rx, my, ry;
  fastattn_rwkv_matrix view;
};

// [B, 1, C] as [B, C].
fastattn_tensor without_time(fastattn_tensor tensor);

class Call {
 public:
  // `odd` tensors are misaligned and have gaps; `pooled` operations get no workspace.
  Call(Device& on, fastattn_dtype type, bool odd = false, bool pooled = false);

  // Outputs hold kStale, because NaN is sometimes their right value.
  Tensor output(fastattn_dtype type, const Shape& shape, bool transposed = false);
  Tensor input(fastattn_dtype type, const Shape& shape, const Values& values,
               bool transposed = false);
  Tensor vector(fastattn_dtype type, const Values& values);
  Tensor table(const Lengths& values);  // absent if there are none
  // `shape` is that of one sequence's.
  StatePair state(fastattn_dtype type, const Sequences& batch, Shape shape, const Sums& before);
  WkvPairs state(const Sequences& batch, int channels, const WkvState& before);
  const DeviceMatrix& matrix(const Weights& weights, bool transposed);
  // Has the library quantise weights.source.
  const DeviceMatrix& quantized(const Weights& weights, fastattn_dtype source_type,
                                bool source_transposed, bool transposed);

  template <class Args>
  void run(const Operation<Args>& operation, Args args, bool faulty = false) {
    args.struct_size = sizeof args;
    check_kernel(kernel_name(operation.kernel_name, plan, args), operation.tuned);
    const Tensor workspace =
        pooled_ ? Tensor() : give_workspace(device, operation.workspace_size, plan, args);
    errors_ += status_errors(device, operation.name,
                             operation.run(plan.get(), device.stream(), &args), faulty);
    workspace.accept();
    errors_ += stray_writes({{"workspace", &workspace}});
  }

  // Absent tensors pass.
  void expect(const char* name, const Tensor& tensor, const Expected& expected);
  void expect(const WkvPairs& state, fastattn_dtype type, const WkvState& exact,
              const WkvState& plain, bool gradient = false);
  // A line for each thing that was wrong. Every tensor that was not read must be unchanged.
  [[nodiscard]] std::string errors() const;

  Device& device;
  fastattn_dtype dtype;
  OwnedPlan plan;

 private:
  Tensor make(fastattn_dtype type, const Shape& shape, bool transposed);
  const DeviceMatrix& keep(DeviceMatrix matrix);
  void check_kernel(const std::string& name, bool tuned);

  bool odd_, pooled_;
  std::vector<Tensor> tensors_;
  std::deque<DeviceMatrix> matrices_;
  std::string errors_;
};

// The tensors of a block that change from call to call. x, out and z are [B, T, C].
struct Streams {
  Tensor x, out, z, lengths, slots;
  StatePair sx;
  WkvPairs wkv;
};

// A block's parameters on a device. Bit i of `transposed` makes matrix i a view of [out, in].
class DeviceBlock {
 public:
  DeviceBlock(Call& call, const Block& block, int transposed, bool quantize_there = false);

  // With `one`, the arguments are those of the _one operation.
  [[nodiscard]] fastattn_rwkv_att_seq_args att(const Streams& streams, bool one) const;
  [[nodiscard]] fastattn_rwkv_ffn_seq_args ffn(const Streams& streams, bool one) const;
  [[nodiscard]] fastattn_rwkv_head_args head(const Streams& streams) const;
  void run(const Streams& streams, bool one, bool faulty = false) const;
  // Adds the tables and the state.
  void add_state(Streams& streams, const Sequences& batch, const BlockState& state) const;
  void expect_state(const Streams& streams, const BlockState& exact, const BlockState& plain) const;

 private:
  template <class Args>
  Args shared(const Streams& streams, bool one) const;

  Call* call_;
  Kind kind_;
  double scale_;
  int channels_, width_;
  Tensor ln_weight_, ln_bias_, w_, u_;
  std::vector<Tensor> mixes_;
  std::vector<const fastattn_rwkv_matrix*> matrices_;
};

// Sets the arguments that wkv4_forward and att share.
template <class Args>
void set_state(Args& args, const WkvPairs& state) {
  args.aa = state[0].in.view();
  args.bb = state[1].in.view();
  args.pp = state[2].in.view();
  args.aa_out = state[0].out.view();
  args.bb_out = state[1].out.view();
  args.pp_out = state[2].out.view();
}

}  // namespace fastattn::test::rwkv

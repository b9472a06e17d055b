// The path of every call: resolve the handles, load the arguments, build the typed problem, choose
// a kernel and launch it. A family supplies an `Op` with:
//
//   PlanType, Args
//   static KernelTable<Problem> kernels();
//   explicit Op(const Args*);                           loads the caller's structs
//   Problem check(const PlanType&, Operands&) const;
//   Workspace workspace() const;                        what the caller gave
#pragma once

#include "core/arguments.h"
#include "core/context.h"
#include "core/error.h"
#include "core/kernel_table.h"
#include "core/operands.h"
#include "core/trace.h"

namespace fastattn {

// The usual Op: one struct with a workspace, kCheck(desc, args, operands) and kKernels().
template <class PlanT, class ArgsT, auto kCheck, auto kKernels>
struct Operation {
  using PlanType = PlanT;
  using Args = ArgsT;
  Args args;

  static auto kernels() { return kKernels(); }
  explicit Operation(const Args* given) : args(load(given, "args")) {}
  auto check(const PlanType& plan, Operands& operands) const {
    return kCheck(plan.desc(), args, operands);
  }
  [[nodiscard]] Workspace workspace() const { return {args.workspace, args.workspace_bytes}; }
};

// As Operation, for a struct that points to its forward call's: kCheck(desc, forward, args,
// operands).
template <class PlanT, class ArgsT, auto kCheck, auto kKernels>
struct BackwardOperation {
  using PlanType = PlanT;
  using Args = ArgsT;
  Args args;
  std::remove_cvref_t<decltype(*args.forward)> forward;

  static auto kernels() { return kKernels(); }
  explicit BackwardOperation(const Args* given)
      : args(load(given, "args")), forward(load(args.forward, "args->forward")) {}
  auto check(const PlanType& plan, Operands& operands) const {
    return kCheck(plan.desc(), forward, args, operands);
  }
  [[nodiscard]] Workspace workspace() const { return {args.workspace, args.workspace_bytes}; }
};

template <class PlanType, class Desc>
fastattn_status create_plan(const char* name, fastattn_context context, const Desc* desc,
                            fastattn_plan* plan) {
  return guarded(name, [&] {
    const auto parent = resolve<Context>(context, "context");
    fastattn_plan& handle = required(plan, "plan");
    publish(std::make_shared<PlanType>(parent, load(desc, "desc")), handle);
  });
}

// Names the kernel that ran, and why each one before it in the table did not.
template <class Problem>
void log_choice(const char* operation, KernelTable<Problem> table, const Device& device,
                const Problem& problem, const Kernel<Problem>& chosen) {
  std::string text = concat(operation, " ran ", chosen.name);
  for (const Kernel<Problem>& kernel : table.first(&chosen - table.data())) {
    if (device.kind == FASTATTN_DEVICE_CPU) break;
    const char* reason = "the device or max_backend does not allow its backend";
    if (kernel.runs_on(device))
      reason = kernel.decline != nullptr ? kernel.decline(problem) : nullptr;
    text += concat("\n  not ", kernel.name, ": ",
                   reason != nullptr ? reason : "the driver does not allow it");
  }
  log_once(text);
}

template <class Problem>
void run_kernel(const char* operation, Stream& stream, Workspace workspace,
                const Kernel<Problem>& kernel, const Problem& problem) {
  stream.run(operation, workspace, [&](const Launch& launch) { kernel.launch(problem, launch); });
}

template <class Op>
fastattn_status run_operation(const char* name, fastattn_plan plan_handle,
                              fastattn_stream stream_handle, const typename Op::Args* args) {
  const TraceRange range(name);
  return guarded(name, [&] {
    const auto plan = resolve<typename Op::PlanType>(plan_handle, "plan");
    const auto stream = resolve<Stream>(stream_handle, "stream");
    if (&plan->context() != &stream->context()) {
      fail(FASTATTN_ERROR_INVALID_HANDLE, "plan and stream belong to different contexts");
    }
    const Device& device = plan->device();
    const Op op(args);
    Operands operands(device, Purpose::kRun);
    const auto problem = op.check(*plan, operands);
    check_buffer("workspace", op.workspace(), largest_workspace(Op::kernels(), device, problem));
    operands.check_overlap(op.workspace());

    stream->check();
    // An empty tensor's other extents may be huge, and kernels would loop and allocate by them.
    if (!operands.has_effect()) return;
    for (auto table = Op::kernels();;) {
      const auto& kernel = choose_kernel(table, device, problem);
      try {
        const Workspace workspace{op.workspace().data, kernel.workspace_for(problem)};
        if (stream->is_capturing()) {
          stream->capture({name, [name, workspace, plan, problem, &kernel](Stream& on) {
                             run_kernel(name, on, workspace, kernel, problem);
                           }});
        } else {
          run_kernel(name, *stream, workspace, kernel, problem);
        }
        if (is_logging()) log_choice(name, Op::kernels(), device, problem, kernel);
        return;
      } catch (const Declined&) {
        table = table.subspan(&kernel - table.data() + 1);
      }
    }
  });
}

// Calls answer(device, problem) for a call that is only described.
template <class Op, class Answer>
fastattn_status query_operation(const char* name, fastattn_plan plan_handle,
                                const typename Op::Args* args, const Answer& answer) {
  return guarded(name, [&] {
    const auto plan = resolve<typename Op::PlanType>(plan_handle, "plan");
    const Op op(args);
    Operands operands(plan->device(), Purpose::kQuery);
    answer(plan->device(), op.check(*plan, operands));
  });
}

template <class Op>
fastattn_status query_workspace_size(const char* name, fastattn_plan plan,
                                     const typename Op::Args* args, uint64_t* bytes) {
  return query_operation<Op>(name, plan, args, [&](const Device& device, const auto& problem) {
    required(bytes, "bytes") = largest_workspace(Op::kernels(), device, problem);
  });
}

template <class Op>
fastattn_status query_kernel_name(const char* name, fastattn_plan plan,
                                  const typename Op::Args* args, const char** kernel) {
  return query_operation<Op>(name, plan, args, [&](const Device& device, const auto& problem) {
    required(kernel, "name") = choose_kernel(Op::kernels(), device, problem).name;
  });
}

}  // namespace fastattn

// Defines the C functions fastattn_<name>, and its _workspace_size and _kernel_name.
#define FASTATTN_DEFINE_OPERATION(name, Op)                                                \
  fastattn_status fastattn_##name(fastattn_plan plan, fastattn_stream stream,              \
                                  const fastattn_##name##_args* args) {                    \
    return fastattn::run_operation<Op>(#name, plan, stream, args);                         \
  }                                                                                        \
  fastattn_status fastattn_##name##_workspace_size(                                        \
      fastattn_plan plan, const fastattn_##name##_args* args, uint64_t* bytes) {           \
    return fastattn::query_workspace_size<Op>(#name "_workspace_size", plan, args, bytes); \
  }                                                                                        \
  fastattn_status fastattn_##name##_kernel_name(                                           \
      fastattn_plan plan, const fastattn_##name##_args* args, const char** kernel) {       \
    return fastattn::query_kernel_name<Op>(#name "_kernel_name", plan, args, kernel);      \
  }

#include "wkv/call.h"

#include <fastattn/rwkv.h>

#include <iomanip>
#include <iostream>

#include "support/plan.h"

namespace fastattn::test::wkv {
namespace {

// Fills what the two versions share, and calls use() with the arguments of the operation.
template <class Forward, class Backward, class UseForward, class UseBackward>
fastattn_status complete(const Arguments& a, Forward forward, Backward backward,
                         const UseForward& use_forward, const UseBackward& use_backward) {
  forward.struct_size = sizeof forward;
  forward.r = a[kR];
  forward.k = a[kK];
  forward.v = a[kV];
  forward.log_decay = a[kDecay];
  forward.y = a[kY];
  forward.state = a[kState];
  forward.state_out = a[kStateOut];
  forward.offsets = a.offsets;
  forward.lengths = a.lengths;
  forward.slots = a.slots;
  if (!a.backward) {
    forward.workspace = a.workspace;
    forward.workspace_bytes = a.workspace_bytes;
    return use_forward(&forward);
  }
  backward.struct_size = sizeof backward;
  backward.forward = &forward;
  backward.dy = a[kDy];
  backward.dstate_out = a[kDstateOut];
  backward.dr = a[kDr];
  backward.dk = a[kDk];
  backward.dv = a[kDv];
  backward.dlog_decay = a[kDdecay];
  backward.dstate = a[kDstate];
  backward.workspace = a.workspace;
  backward.workspace_bytes = a.workspace_bytes;
  return use_backward(&backward);
}

// Returns bind(function)(arguments), for the one of the four functions that `a` is meant for.
template <class Bind>
fastattn_status dispatch(const Arguments& a, const Bind& bind, auto forward6, auto backward6,
                         auto forward7, auto backward7) {
  if (a.version == 7) {
    return complete(a, fastattn_rwkv_wkv7_forward_args{.a = a[kA], .b = a[kB]},
                    fastattn_rwkv_wkv7_backward_args{.da = a[kDa], .db = a[kDb]}, bind(forward7),
                    bind(backward7));
  }
  return complete(a, fastattn_rwkv_wkv6_forward_args{.u = a[kU]},
                  fastattn_rwkv_wkv6_backward_args{.du = a[kDu]}, bind(forward6), bind(backward6));
}

Layout layout_of(const Case& c, Name name) {
  using Order = std::vector<int>;
  if (is_state(name)) {
    if (c.state_storage == StateStorage::kContiguous) return {};
    if (c.state_storage == StateStorage::kTransposed) return {.order = {0, 1, 3, 2}};
    return {.order = name % 2 == 0 ? Order{1, 0, 3, 2} : Order{}, .gap = name, .offset = 1};
  }
  if (c.storage == Storage::kMisaligned) return {.gap = 3, .offset = 1};
  if (c.storage == Storage::kStrided) return {.step = 2};
  if (name == c.misaligned) return {.offset = 1};
  if (!c.is_stream(name)) return {.gap = c.storage == Storage::kUnlike ? 8 * name : 0};
  const Order head_major = c.batch.ragged ? Order{1, 0, 2} : Order{0, 2, 1, 3};
  switch (c.storage) {
    case Storage::kHeadMajor:
      return {.order = head_major};
    case Storage::kSequenceMajor:
      return {.order = c.batch.ragged ? Order{} : Order{1, 0, 2, 3}};
    case Storage::kUnlike:
      return {.order = name % 2 == 0 ? head_major : Order{}, .gap = name / 2 * 8, .offset = 8};
    default:
      return {};
  }
}

template <size_t kCount>
void make_tensors(Device& device, const Case& c, const std::array<Name, kCount>& names,
                  ByName<Tensor>& tensors) {
  constexpr int kMostStreams = 7;
  Shape wide = c.shape(kR);
  wide.back() *= kMostStreams;
  const Tensor packed = c.storage == Storage::kPacked ? Tensor(device, c.dtype, wide) : Tensor();
  int64_t used = 0;
  for (const Name name : names) {
    if (!c.has(name)) continue;
    tensors[name] = packed && c.is_stream(name) && c.type(name) == c.dtype
                        ? packed.slice(packed.view().rank - 1, c.size * used++, c.size)
                        : Tensor(device, c.type(name), c.shape(name), layout_of(c, name));
  }
}

bool is_in_place(const Case& c) { return c.carry == Carry::kInPlace || !c.slots.empty(); }

const char* expected_kernel(fastattn_backend backend, const Case& c, bool backward) {
  if (backend <= FASTATTN_BACKEND_GENERAL) return backend_name(backend);
  const bool meets_misaligned = c.misaligned && c.has(*c.misaligned) &&
                                (backward ? c.misaligned != kY : !only_in_backward(*c.misaligned));
  const bool tuned = c.dtype != kFloat && c.size % 8 == 0 && (c.version != 7 || c.size >= 32) &&
                     c.storage < Storage::kMisaligned && !meets_misaligned &&
                     c.batch.rows(c.batch.queries) > 2 * c.batch.size;
  if (!tuned) return "general";
  const bool may_be_mild = backward && c.version == 7 && c.dtype == kBfloat;
  if (c.size <= 64) return may_be_mild && backend == FASTATTN_BACKEND_SM90 ? "sm90" : "sm80";
  if (!backward) return "sm80_n128";
  return backend == FASTATTN_BACKEND_SM90 ? "sm90_n128" : "general";
}

std::string run_case(Device& device, const Case& c, std::string& title) {
  const auto reference = cached<Reference>(c.describe(), [&] { return make_reference(c); });
  Call call(device, c);
  call.load(c, *reference);
  std::string errors;
  for (const Arguments* args : {&call.forward, &call.backward}) {
    if (args->backward && !c.has(kDy)) continue;
    const std::string kernel = kernel_name(query_kernel, call.plan, *args);
    const char* expected = expected_kernel(device.backend(), c, args->backward);
    title += " | " + kernel;
    // Any kernel suits empty streams.
    if (kernel != expected && element_count(c.shape(kR)) > 0) {
      errors += text(args->backward ? "  backward" : "  forward", " should use ", expected, '\n');
    }
  }
  errors += call.run(reference->faulty);
  return errors + call.errors(*reference);
}

}  // namespace

fastattn_status launch(fastattn_plan plan, fastattn_stream stream, const Arguments* args) {
  const auto bind = [=](auto call) { return [=](auto* a) { return call(plan, stream, a); }; };
  return dispatch(*args, bind, fastattn_rwkv_wkv6_forward, fastattn_rwkv_wkv6_backward,
                  fastattn_rwkv_wkv7_forward, fastattn_rwkv_wkv7_backward);
}

fastattn_status query_workspace(fastattn_plan plan, const Arguments* args, uint64_t* bytes) {
  const auto bind = [=](auto call) { return [=](auto* a) { return call(plan, a, bytes); }; };
  return dispatch(*args, bind, fastattn_rwkv_wkv6_forward_workspace_size,
                  fastattn_rwkv_wkv6_backward_workspace_size,
                  fastattn_rwkv_wkv7_forward_workspace_size,
                  fastattn_rwkv_wkv7_backward_workspace_size);
}

fastattn_status query_kernel(fastattn_plan plan, const Arguments* args, const char** name) {
  const auto bind = [=](auto call) { return [=](auto* a) { return call(plan, a, name); }; };
  return dispatch(*args, bind, fastattn_rwkv_wkv6_forward_kernel_name,
                  fastattn_rwkv_wkv6_backward_kernel_name, fastattn_rwkv_wkv7_forward_kernel_name,
                  fastattn_rwkv_wkv7_backward_kernel_name);
}

Call::Call(Device& on, const Case& c) : device(on), plan(nullptr, fastattn_plan_destroy), case_(c) {
  const fastattn_rwkv_desc desc{sizeof desc, c.dtype};
  plan = owned_plan(fastattn_rwkv_plan_create, device.context(), desc);

  make_tensors(device, c, kInputs, tensors);
  make_tensors(device, c, kOutputs, tensors);
  const Layout tables{.step = c.storage == Storage::kUnlike ? 2 : 1};
  table_ = make_table(device, c.batch.queries, tables);
  slots_ = make_table(device, {0, c.slots}, tables);

  forward.version = c.version;
  std::ranges::transform(tensors, forward.views.begin(), &Tensor::view);
  (c.batch.ragged ? forward.offsets : forward.lengths) = table_.view();
  forward.slots = slots_.view();
  // Backward keeps the state's own tensor, which a forward in place leaves as it was.
  backward = forward;
  backward.backward = true;
  if (is_in_place(c)) {
    forward[kState] = slots_ ? fastattn_tensor{} : forward[kStateOut];
    backward[kDstateOut] = backward[kDstate];
  }
  if (c.pooled) return;
  workspaces_[0] = give_workspace(device, query_workspace, plan, forward);
  if (c.has(kDy)) workspaces_[1] = give_workspace(device, query_workspace, plan, backward);
}

void Call::load(const Case& c, const Reference& reference) {
  case_ = c;
  for (const Name name : kInputs) {
    if (c.has(name)) tensors[name].write(reference.values[name]);
  }
  for (const Name name : kOutputs) {
    if (!c.has(name)) continue;
    if (is_state(name) && is_in_place(c)) {
      tensors[name].write(reference.values[name == kStateOut ? kState : kDstateOut]);
    } else {
      tensors[name].fill(kStale);
    }
  }
  write_table(table_, c.batch.queries);
  write_table(slots_, {0, c.slots});
}

std::string Call::run(bool faulty) const {
  std::string errors;
  for (const Arguments* args : {&forward, &backward}) {
    if (args->backward && !case_.has(kDy)) continue;
    const std::string operation =
        text("rwkv_wkv", std::max(args->version, 6), args->backward ? "_backward" : "_forward");
    errors +=
        status_errors(device, operation.c_str(), launch(plan.get(), device.stream(), args), faulty);
  }
  return errors;
}

std::string Call::errors(const Reference& reference) const {
  static const bool verbose = setting("FASTATTN_TEST_VERBOSE") != 0;
  std::string failures, figures;
  for (const Name name : kOutputs) {
    if (!case_.has(name)) continue;
    const Verdict verdict = judge(case_, reference, name, tensors[name].read());
    failures += verdict.failure;
    figures += text(' ', label(name), '=', std::scientific, std::setprecision(1), verdict.error,
                    std::fixed, std::setprecision(2), '(', verdict.worst, ')');
  }
  if (verbose) std::cerr << "  errors:" << figures << '\n';
  for (const Tensor& workspace : workspaces_) workspace.accept();
  return failures + stray_writes();
}

std::string Call::stray_writes() const {
  std::string lines = test::stray_writes({{"lengths or offsets", &table_},
                                          {"slots", &slots_},
                                          {"forward's workspace", &workspaces_.front()},
                                          {"backward's workspace", &workspaces_.back()}});
  for (size_t i = 0; i < tensors.size(); ++i) {
    lines += test::stray_writes({{label(static_cast<Name>(i)), &tensors[i]}});
  }
  return lines;
}

Cases in_versions(const Cases& cases, std::initializer_list<int> versions) {
  Cases result;
  for (const int version : versions) {
    for (const Case& c : cases) result.emplace_back(c).version = version;
  }
  return result;
}

void check(Device& device, const Cases& cases) { check_cases(device, cases, run_case); }

}  // namespace fastattn::test::wkv

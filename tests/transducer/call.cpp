#include "transducer/call.h"

#include <numeric>

#include "support/arguments.h"
#include "support/cases.h"
#include "support/plan.h"

namespace fastattn::test::transducer {
namespace {

// `turn` counts the tensors of a call.
Layout layout_of(const Case& c, size_t rank, uint64_t turn) {
  Layout layout;
  if (c.storage == Storage::kAlignedGaps) layout.gap = 8;
  if (c.storage == Storage::kGaps) layout.gap = 3;
  if (c.storage == Storage::kMisaligned) layout.offset = 1 + (turn + c.seed) % 4 * 2;
  if (c.storage == Storage::kOneShifted && turn % 8 == c.seed % 8) layout.offset = 1;
  if (c.storage == Storage::kStrided) layout.step = 1 + (turn + c.seed) % 3;
  if (c.storage == Storage::kPermuted && rank > 1) {
    layout.order.resize(rank);
    std::iota(layout.order.begin(), layout.order.end(), 0);
    std::swap(layout.order[0], layout.order[1]);
  }
  return layout;
}

// Whether a kernel is the one that a call should get.
bool is_expected(const std::string& kernel, const Call& call, const Case& c) {
  const fastattn_backend backend = call.device.backend();
  if (!c.is_fused()) return kernel == (call.device.is_gpu() ? "general" : "cpu");
  if (backend == FASTATTN_BACKEND_SM90 && c.dtype == kFloat) return kernel == "sm80";
  return kernel == backend_name(backend);
}

std::string run(Device& device, const Case& c, std::string& title) {
  const auto reference = cached<Reference>(c.describe(), [&] { return make_reference(c); });
  const Call call(device, c);
  call.load(c, *reference);
  title += text(" | ", call.forward_kernel, " | ", call.backward_kernel);
  std::string errors;
  if (!is_expected(call.forward_kernel, call, c) ||
      (c.backward && !is_expected(call.backward_kernel, call, c))) {
    errors += "  another kernel was expected\n";
  }
  const std::string name = c.is_fused() ? "joint_loss" : c.has_loss() ? "loss" : "joint";
  const auto status = [&](const char* direction, fastattn_status returned) {
    errors += status_errors(device,
                            text("transducer_", c.is_tdt() ? "tdt_" : "", name, direction).c_str(),
                            returned, reference->faulty);
  };
  status("_forward", call.run_forward());
  call.saved.accept();  // from here on, a change to it is a stray write
  if (c.backward) status("_backward", call.run_backward());
  errors += call.errors(*reference);
  if (!c.twice || !errors.empty()) return errors;

  std::vector<std::pair<const Tensor*, Expected>> first;
  for (const Tensor* gradient : {&call.dlogits, &call.df, &call.dg, &call.dweight, &call.dbias}) {
    if (!*gradient) continue;
    first.emplace_back(gradient, exactly(gradient->read()));
    gradient->fill(kStale);
  }
  if (c.in_place) call.logits.write(reference->logits);
  status("_backward", call.run_backward());
  for (const auto& [gradient, bits] : first) errors += mismatch("second run", *gradient, bits);
  return errors + call.errors(*reference);
}

}  // namespace

void Call::make_tensors(const Case& c) {
  uint64_t turn = 0;
  const auto make = [&](fastattn_dtype dtype, const Shape& shape, bool wanted = true) {
    return wanted ? Tensor(device, dtype, shape, layout_of(c, shape.size(), turn++)) : Tensor();
  };
  const int64_t size = c.batch.size();
  if (c.has_joint()) {
    f = make(c.dtype, {size, c.batch.frame_extent, c.features});
    g = make(c.dtype, {size, c.batch.row_extent, c.features});
    df = make(c.dtype, f.shape(), c.backward);
    dg = make(c.dtype, g.shape(), c.backward);
  }
  if (c.is_fused()) {
    const auto matrix = [&](fastattn_dtype dtype) {
      Layout layout = layout_of(c, 2, turn++);
      layout.order = c.transposed ? std::vector{1, 0} : std::vector{0, 1};
      return Tensor(device, dtype, {c.width(), c.features}, layout);
    };
    const fastattn_dtype sums = c.float_gradients ? kFloat : c.dtype;
    weight = matrix(c.dtype);
    if (c.backward && c.dweight) dweight = matrix(sums);
    bias = make(c.dtype, {c.width()}, c.bias);
    dbias = make(sums, {c.width()}, c.backward && c.dbias);
  } else if (c.has_loss()) {
    logits = make(c.dtype, c.node_shape(c.width()));
    dlogits = c.in_place ? logits : make(c.dtype, logits.shape(), c.backward);
  } else {
    out = make(c.dtype, c.node_shape(c.features));
    dout = make(c.dtype, out.shape());
    mask = make(c.packed ? FASTATTN_DTYPE_BOOL : FASTATTN_DTYPE_UINT8, out.shape(), c.mask_out);
    stored = make(FASTATTN_DTYPE_UINT8, out.shape(), c.mask_in);
  }
  labels = make(FASTATTN_DTYPE_INT32, {size, c.label_columns()}, c.has_loss());
  costs = make(kFloat, {size}, c.has_loss());
  dcosts = make(kFloat, {size}, c.has_loss() && c.dcosts);
  frame_lengths = make(FASTATTN_DTYPE_INT32, {size});
  row_lengths = make(FASTATTN_DTYPE_INT32, {size});
  if (c.rng_pointers) rng_words = Tensor(device, FASTATTN_DTYPE_INT64, {2});
}

Call::Call(Device& on, const Case& c)
    : device(on), operation(c.operation), tdt(c.is_tdt()), plan(create_plan(on.context(), c)) {
  make_tensors(c);
  const fastattn_rng rng = rng_argument(rng_words, c.seed, kRngOffset);
  const auto give_saved = [&](auto query, auto& args) {
    if (!c.backward) return;
    require(query(plan.get(), &args, &args.saved_bytes));
    saved = make_workspace(device, args.saved_bytes);
    args.saved = saved.data();
  };
  const auto finish_forward = [&](auto size, auto name, auto& args) {
    if (!c.pooled) forward_workspace = give_workspace(device, size, plan, args);
    forward_kernel = kernel_name(name, plan, args);
  };
  const auto finish_backward = [&](auto size, auto name, auto& args) {
    if (!c.backward) return;
    if (!c.pooled) backward_workspace = give_workspace(device, size, plan, args);
    backward_kernel = kernel_name(name, plan, args);
  };
  const auto describe_loss = [&]<class Forward, class Backward>(Forward& forward,
                                                                Backward& backward) {
    forward = {sizeof forward};
    forward.labels = labels.view(), forward.costs = costs.view();
    forward.frame_lengths = frame_lengths.view(), forward.label_lengths = row_lengths.view();
    forward.blank = c.blank, forward.max_nodes = c.max_nodes();
    backward = {sizeof backward, &forward, dcosts.view()};
    backward.fastemit = c.fastemit, backward.clamp = c.clamp;
    if constexpr (requires { forward.logits; }) {
      forward.logits = logits.view(), backward.dlogits = dlogits.view();
    } else {
      forward.f = f.view(), forward.g = g.view(), forward.weight = weight.view();
      forward.bias = bias.view(), forward.dropout_p = c.dropout_p, forward.rng = rng;
      backward.df = df.view(), backward.dg = dg.view();
      backward.dweight = dweight.view(), backward.dbias = dbias.view();
    }
    if constexpr (requires { forward.sigma; }) {
      std::ranges::copy(c.durations, forward.durations);
      forward.durations_count = std::ssize(c.durations), forward.sigma = c.sigma;
    }
    if constexpr (requires { backward.deterministic; })
      backward.deterministic = c.deterministic ? 1 : 0;
  };
#define FASTATTN_PREPARE(name, forward, backward)                            \
  describe_loss(forward, backward);                                          \
  give_saved(fastattn_transducer_##name##_forward_saved_size, forward);      \
  finish_forward(fastattn_transducer_##name##_forward_workspace_size,        \
                 fastattn_transducer_##name##_forward_kernel_name, forward); \
  finish_backward(fastattn_transducer_##name##_backward_workspace_size,      \
                  fastattn_transducer_##name##_backward_kernel_name, backward)
  if (c.is_fused() && tdt) {
    FASTATTN_PREPARE(tdt_joint_loss, tdt_fused, tdt_fused_backward);
  } else if (c.is_fused()) {
    FASTATTN_PREPARE(joint_loss, fused, fused_backward);
  } else if (tdt) {
    FASTATTN_PREPARE(tdt_loss, tdt_loss, tdt_loss_backward);
  } else if (c.has_loss()) {
    FASTATTN_PREPARE(loss, loss, loss_backward);
#undef FASTATTN_PREPARE
  } else {
    joint = {sizeof joint,
             f.view(),
             g.view(),
             frame_lengths.view(),
             row_lengths.view(),
             out.view(),
             mask.view(),
             c.max_nodes(),
             c.fill,
             c.dropout_p,
             rng};
    joint_backward = {
        sizeof joint_backward, f.view(),           g.view(),
        frame_lengths.view(),  row_lengths.view(), dout.view(),
        stored.view(),         df.view(),          dg.view(),
        c.max_nodes(),         c.dropout_p,        c.mask_in ? fastattn_rng{c.seed + 1} : rng};
    if (c.omit_sides && (c.activation == kLinear || (c.activation == kRelu && c.mask_in))) {
      joint_backward.f = joint_backward.g = {};
    }
    finish_forward(fastattn_transducer_joint_forward_workspace_size,
                   fastattn_transducer_joint_forward_kernel_name, joint);
    finish_backward(fastattn_transducer_joint_backward_workspace_size,
                    fastattn_transducer_joint_backward_kernel_name, joint_backward);
  }
}

void Call::load_lengths(const Case& c) const {
  Values rows(c.batch.labels.begin(), c.batch.labels.end());
  for (double& count : rows) count = std::min<double>(count + (c.has_loss() ? 0 : 1), INT32_MAX);
  row_lengths.write(rows);
  frame_lengths.write({c.batch.frames.begin(), c.batch.frames.end()});
  write_rng(rng_words, c.seed, kRngOffset);
}

void Call::load(const Case& c, const Reference& reference) const {
  for (const Tensor* output : {&out, &costs, &dlogits, &df, &dg, &dweight, &dbias}) {
    if (*output && (reference.faulty || c.poisoned >= 0)) output->fill(kStale);
  }
  const Inputs& in = reference.inputs;
  for (const auto& [tensor, values] : {std::pair{&f, &in.f},
                                       {&g, &in.g},
                                       {&weight, &in.weight},
                                       {&bias, &in.bias},
                                       {&labels, &in.labels},
                                       {&dcosts, &in.dcosts},
                                       {&logits, &reference.logits},
                                       {&dout, &reference.dout},
                                       {&stored, &reference.stored}}) {
    if (*tensor) tensor->write(*values);
  }
  load_lengths(c);
}

fastattn_status Call::run_forward() const {
  if (operation == Operation::kJoint)
    return fastattn_transducer_joint_forward(plan.get(), device.stream(), &joint);
  if (tdt && operation == Operation::kLoss)
    return fastattn_transducer_tdt_loss_forward(plan.get(), device.stream(), &tdt_loss);
  if (tdt)
    return fastattn_transducer_tdt_joint_loss_forward(plan.get(), device.stream(), &tdt_fused);
  if (operation == Operation::kLoss)
    return fastattn_transducer_loss_forward(plan.get(), device.stream(), &loss);
  return fastattn_transducer_joint_loss_forward(plan.get(), device.stream(), &fused);
}

fastattn_status Call::run_backward() const {
  if (operation == Operation::kJoint)
    return fastattn_transducer_joint_backward(plan.get(), device.stream(), &joint_backward);
  if (tdt && operation == Operation::kLoss)
    return fastattn_transducer_tdt_loss_backward(plan.get(), device.stream(), &tdt_loss_backward);
  if (tdt)
    return fastattn_transducer_tdt_joint_loss_backward(plan.get(), device.stream(),
                                                       &tdt_fused_backward);
  if (operation == Operation::kLoss)
    return fastattn_transducer_loss_backward(plan.get(), device.stream(), &loss_backward);
  return fastattn_transducer_joint_loss_backward(plan.get(), device.stream(), &fused_backward);
}

std::string Call::errors(const Reference& reference) const {
  forward_workspace.accept();
  backward_workspace.accept();
  std::string lines;
  const auto compare = [&](const char* name, const Tensor& tensor, const Expected& expected) {
    if (tensor) lines += mismatch(name, tensor, expected);
  };
  compare("out", out, reference.out);
  compare("mask", mask, reference.mask);
  compare("costs", costs, reference.costs);
  compare("dlogits", dlogits, reference.dlogits);
  compare("df", df, reference.df);
  compare("dg", dg, reference.dg);
  compare("dweight", dweight, reference.dweight);
  compare("dbias", dbias, reference.dbias);
  return lines + stray_writes();
}

std::string Call::stray_writes() const {
  return test::stray_writes({{"f", &f},
                             {"g", &g},
                             {"weight", &weight},
                             {"bias", &bias},
                             {"logits", &logits},
                             {"labels", &labels},
                             {"frame-lengths", &frame_lengths},
                             {"row-lengths", &row_lengths},
                             {"rng", &rng_words},
                             {"out", &out},
                             {"mask", &mask},
                             {"costs", &costs},
                             {"saved", &saved},
                             {"dout", &dout},
                             {"backward-mask", &stored},
                             {"dcosts", &dcosts},
                             {"dlogits", &dlogits},
                             {"df", &df},
                             {"dg", &dg},
                             {"dweight", &dweight},
                             {"dbias", &dbias},
                             {"forward-workspace", &forward_workspace},
                             {"backward-workspace", &backward_workspace}});
}

OwnedPlan create_plan(fastattn_context context, const Case& c) {
  const fastattn_transducer_desc desc{sizeof desc, c.dtype, c.activation,
                                      c.log_probabilities ? 1 : 0};
  return owned_plan(fastattn_transducer_plan_create, context, desc);
}

Values dropout_mask(const Utterances& batch, int features, double p, const fastattn_rng& rng) {
  const Case c{.batch = batch,
               .features = features,
               .packed = true,
               .activation = kLinear,
               .dropout_p = p,
               .mask_out = true,
               .backward = false,
               .pooled = true};
  Call call(Device::cpu(), c);
  call.load_lengths(c);
  call.f.fill(0);
  call.g.fill(0);
  call.joint.rng = rng;
  require(call.run_forward());
  return call.mask.read();
}

void check(Device& device, Operation operation, Cases cases) {
  for (Case& c : cases) c.operation = operation;
  check_cases(device, cases, run);
}

}  // namespace fastattn::test::transducer

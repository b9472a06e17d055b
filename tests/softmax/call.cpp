#include "softmax/call.h"

#include "support/arguments.h"
#include "support/cases.h"
#include "support/plan.h"

namespace fastattn::test::softmax {
namespace {

// `turn` counts the tensors of a call.
Layout layout_of(const Case& c, int rank, int turn) {
  Layout layout;
  if (c.storage == Storage::kShifted) layout.offset = 3;
  if (c.storage == Storage::kMisaligned) layout.offset = (3 * turn + c.seed) % 8;
  if (c.storage == Storage::kGaps) layout.gap = 3;
  if (c.storage == Storage::kMixed) layout = {.gap = turn, .offset = turn / 2};
  if (c.storage == Storage::kStrided) layout.step = 1 + (turn + c.seed) % 3;
  if (c.storage == Storage::kReversed && (turn + c.seed) % 2 == 1) {
    for (int axis = rank - 1; axis >= 0; --axis) layout.order.push_back(axis);
  }
  return layout;
}

std::string run(Device& device, const Case& c, std::string& /*title*/) {
  const auto reference = cached<Reference>(c.describe(), [&] { return make_reference(c); });
  const Call call(device, c);
  call.load(c, *reference);
  std::string errors;
  for (const std::string& kernel :
       {kernel_name(fastattn_softmax_forward_kernel_name, call.plan, call.forward),
        kernel_name(fastattn_softmax_backward_kernel_name, call.plan, call.backward)}) {
    if (kernel != (device.is_gpu() ? "general" : "cpu")) errors += "  kernel " + kernel + '\n';
  }
  errors += status_errors(device, "softmax_forward", call.run_forward(), reference->forward_fault);
  errors +=
      status_errors(device, "softmax_backward", call.run_backward(), reference->backward_fault);
  return errors + call.errors(*reference);
}

}  // namespace

Call::Call(Device& on, const Case& c)
    : device(on), plan(create_plan(on.context(), c.dtype, c.causal)) {
  const Shape shape = c.x_shape();
  const auto rank = static_cast<int>(shape.size());
  const auto like_x = [&](fastattn_dtype dtype, int turn) {
    return Tensor(device, dtype, shape, layout_of(c, rank, turn));
  };
  const auto operand = [&](fastattn_dtype dtype, int broadcast, int turn) -> Tensor {
    if (broadcast == kAbsent) return {};
    Layout layout = layout_of(c, rank, turn);
    if (!c.zero_strides || c.batch.ragged)
      return {device, dtype, c.operand_shape(broadcast), layout};
    for (int axis = 0; axis < rank; ++axis) {
      if ((broadcast >> axis & 1) != 0) layout.broadcast.push_back(axis);
    }
    return {device, dtype, shape, layout};
  };
  const fastattn_dtype bytes = c.zero_strides ? FASTATTN_DTYPE_BOOL : FASTATTN_DTYPE_UINT8;
  x = like_x(c.dtype, 0);
  if ((c.outputs & kP) != 0) p = c.in_place == kP ? x : like_x(c.dtype, 1);
  if ((c.outputs & kY) != 0) y = c.in_place == kY ? x : like_x(c.dtype, 2);
  if ((c.outputs & kM) != 0) m = like_x(bytes, 3);
  mask = operand(bytes, c.mask, 4);
  bias = operand(c.float_bias ? kFloat : c.dtype, c.bias, 5);
  probabilities = like_x(c.dtype, 0);
  dout = like_x(c.dtype, 1);
  dx = c.in_place != 0 ? dout : like_x(c.dtype, 2);
  if (c.stored) stored = like_x(FASTATTN_DTYPE_UINT8, 3);
  offsets_q = make_table(device, c.batch.queries, layout_of(c, 1, 6));
  offsets_k = make_table(device, c.batch.keys, layout_of(c, 1, 7));
  if (c.rng_pointers) rng_words = Tensor(device, FASTATTN_DTYPE_INT64, {2});

  const int heads = c.batch.ragged ? c.heads : 0, has_scale = c.scale ? 1 : 0;
  const double scale = c.scale.value_or(0);
  const fastattn_rng rng = rng_argument(rng_words, c.seed, kRngOffset);
  forward = {
      sizeof forward,   x.view(),         p.view(), y.view(),  m.view(), mask.view(), bias.view(),
      offsets_q.view(), offsets_k.view(), heads,    has_scale, scale,    c.dropout_p, rng};
  backward = {sizeof backward,  probabilities.view(),
              dout.view(),      dx.view(),
              stored.view(),    offsets_q.view(),
              offsets_k.view(), heads,
              has_scale,        scale,
              c.dropout_p,      c.stored ? fastattn_rng{c.seed + 1} : rng};
  if (c.pooled) return;
  forward_workspace =
      give_workspace(device, fastattn_softmax_forward_workspace_size, plan, forward);
  backward_workspace =
      give_workspace(device, fastattn_softmax_backward_workspace_size, plan, backward);
}

void Call::load(const Case& c, const Reference& reference) const {
  for (const Tensor* output : {&p, &y, &dx}) {
    if (*output && (reference.forward_fault || reference.backward_fault)) output->fill(kStale);
  }
  x.write(reference.x);
  if (mask) mask.write(reference.mask);
  if (bias) bias.write(reference.bias);
  probabilities.write(reference.probabilities);
  dout.write(reference.dout);
  if (stored) stored.write(reference.stored);
  write_table(offsets_q, c.batch.queries);
  write_table(offsets_k, c.batch.keys);
  write_rng(rng_words, c.seed, kRngOffset);
}

fastattn_status Call::run_forward() const {
  return fastattn_softmax_forward(plan.get(), device.stream(), &forward);
}

fastattn_status Call::run_backward() const {
  return fastattn_softmax_backward(plan.get(), device.stream(), &backward);
}

std::string Call::errors(const Reference& reference) const {
  forward_workspace.accept();
  backward_workspace.accept();
  std::string lines;
  if (p) lines += mismatch("P", p, reference.p);
  if (y) lines += mismatch("Y", y, reference.y);
  if (m) lines += mismatch("M", m, reference.m);
  lines += mismatch("dx", dx, reference.dx);
  return lines + stray_writes();
}

std::string Call::stray_writes() const {
  return test::stray_writes({{"x", &x},
                             {"P", &p},
                             {"Y", &y},
                             {"M", &m},
                             {"mask", &mask},
                             {"bias", &bias},
                             {"backward-P", &probabilities},
                             {"dY", &dout},
                             {"dx", &dx},
                             {"backward-M", &stored},
                             {"offsets_q", &offsets_q},
                             {"offsets_k", &offsets_k},
                             {"rng", &rng_words},
                             {"forward-workspace", &forward_workspace},
                             {"backward-workspace", &backward_workspace}});
}

OwnedPlan create_plan(fastattn_context context, fastattn_dtype dtype, bool causal) {
  const fastattn_softmax_desc desc{sizeof desc, dtype, causal ? 1 : 0};
  return owned_plan(fastattn_softmax_plan_create, context, desc);
}

Values dropout_mask(Device& device, int64_t count, double p, const fastattn_rng& rng) {
  const Tensor x(device, kFloat, {1}), kept(device, FASTATTN_DTYPE_UINT8, {count});
  x.fill(0);
  fastattn_softmax_forward_args args{.struct_size = sizeof args,
                                     .x = x.view(),
                                     .dropout_mask = kept.view(),
                                     .dropout_p = p,
                                     .rng = rng};
  args.x.shape[0] = count;
  args.x.strides[0] = 0;
  const OwnedPlan plan = create_plan(device.context(), kFloat);
  require(fastattn_softmax_forward(plan.get(), device.stream(), &args));
  return kept.read();
}

void check(Device& device, const Cases& cases) { check_cases(device, cases, run); }

}  // namespace fastattn::test::softmax

#include "blocksparse/call.h"

#include "support/arguments.h"
#include "support/cases.h"

namespace fastattn::test::blocksparse {
namespace {

// `turn` counts the tensors of a call, so that an operation's strides differ.
Tensor make_tensor(Device& device, fastattn_dtype dtype, const Shape& shape, Storage storage,
                   int turn) {
  Layout layout;
  if (storage == Storage::kGaps) {
    layout = {.order = {0, 2, 1, 3, 4}, .gap = 8 * (turn + 1), .offset = 8};
    layout.order.resize(shape.size());
  }
  if (storage == Storage::kOdd) layout = {.gap = 2 * turn + 1, .offset = 1};
  if (storage == Storage::kStrided) layout = {.step = 2, .gap = turn};
  return {device, dtype, shape, layout};
}

// The backend whose kernel a product should get.
fastattn_backend product_backend(const Device& device, const Case& c, bool reads_sparse) {
  const bool tuned = c.sparse_storage < Storage::kOdd && c.dtype != kFloat &&
                     !(reads_sparse && c.sparse == kFloat);
  return std::min<fastattn_backend>(device.backend(),
                                    tuned ? FASTATTN_BACKEND_SM80 : FASTATTN_BACKEND_GENERAL);
}

std::string run(Device& device, const Case& c, std::string& title) {
  const auto reference = cached<Reference>(c.describe(), [&] { return make_reference(c); });
  const Call call(device, c, *reference);
  title += call.kernels();
  std::string errors;
  for (const Call::Step& step : call.steps) {
    // An empty tensor suits any kernel.
    if (!reference->w.empty() && !step.kernel.starts_with(backend_name(step.backend))) {
      errors += text("  ", step.name, ": unexpected kernel ", step.kernel, '\n');
    }
    errors += status_errors(device, step.name, step.run(), false);
  }
  return errors + call.errors(*reference);
}

}  // namespace

Call::Call(Device& on, const Case& c, const Reference& reference)
    : device(on), plan(create_plan(on.context(), reference.blocks)) {
  allocate(c, reference.blocks);
  load(reference);
  describe(c);
  const auto add = [&](const char* name, fastattn_backend backend, auto operation, auto size,
                       auto kernel, auto args) {
    const Tensor workspace = c.pooled ? Tensor() : give_workspace(device, size, plan, args);
    steps.push_back({name, backend, kernel_name(kernel, plan, args), workspace,
                     [operation, args, handle = plan.get(), stream = device.stream()] {
                       return operation(handle, stream, &args);
                     }});
  };
  const auto untuned = std::min<fastattn_backend>(device.backend(), FASTATTN_BACKEND_GENERAL);
#define ADD_STEP(op, backend)                                                              \
  add(#op, backend, fastattn_blocksparse_##op, fastattn_blocksparse_##op##_workspace_size, \
      fastattn_blocksparse_##op##_kernel_name, op)
  ADD_STEP(nt, product_backend(device, c, false));
  ADD_STEP(nn, product_backend(device, c, true));
  ADD_STEP(tn, product_backend(device, c, true));
  ADD_STEP(softmax_forward, untuned);
  ADD_STEP(softmax_backward, untuned);
  // This comes last, because it may replace the mask.
  if (prefixed) ADD_STEP(prefix_mask, untuned);
#undef ADD_STEP
}

void Call::allocate(const Case& c, const Blocks& blocks) {
  const auto dense = [&](int extent, int turn) {
    return make_tensor(device, c.dtype, c.dense_shape(extent), c.dense_storage, turn);
  };
  const auto sparse = [&](fastattn_dtype dtype, int turn) {
    return make_tensor(device, dtype, c.sparse_shape(blocks), c.sparse_storage, turn);
  };
  queries = dense(c.rows, 0);
  keys = dense(c.columns, 1);
  nn_out = dense(c.rows, 2);
  tn_out = dense(c.columns, 2);
  w = sparse(c.sparse, 0);
  nt_out = sparse(c.sparse, 1);
  x = sparse(c.sparse, 0);
  probabilities = sparse(c.dtype, 0);
  dy = sparse(c.dtype, 1);
  const bool replaces = c.in_place && c.dtype == c.sparse;
  y = replaces ? x : sparse(c.dtype, 1);
  dx = replaces ? dy : sparse(c.sparse, 2);
  mask = make_mask(device, blocks, blocks.mask_heads, c.pattern.strided_bits);
  prefixed = c.in_place && blocks.mask_heads == c.prefix_heads()
                 ? mask
                 : make_mask(device, blocks, c.prefix_heads(), c.sparse_storage >= Storage::kOdd);
}

void Call::describe(const Case& c) {
  const int has_scale = c.scale ? 1 : 0;
  const double scale = c.scale.value_or(0);
  const fastattn_tensor words = as_words(mask, c.pattern.strided_bits);
  nt = {sizeof nt, queries.view(), keys.view(), nt_out.view()};
  nn = {sizeof nn, w.view(), keys.view(), nn_out.view()};
  tn = {sizeof tn, w.view(), queries.view(), tn_out.view()};
  softmax_forward = {sizeof softmax_forward, x.view(), y.view(), words, has_scale, 0, scale};
  softmax_backward = {
      sizeof softmax_backward, probabilities.view(), dy.view(), dx.view(), has_scale, 0, scale};
  prefix_mask = {sizeof prefix_mask, words, as_words(prefixed, c.pattern.strided_bits),
                 c.prefix_keys()};
}

void Call::load(const Reference& reference) const {
  queries.write(reference.queries);
  keys.write(reference.keys);
  w.write(reference.w);
  x.write(reference.x);
  probabilities.write(reference.probabilities);
  dy.write(reference.dy);
  if (mask) mask.write(reference.blocks.mask);
}

fastattn_status Call::run() const {
  for (const Step& step : steps) {
    if (const fastattn_status status = step.run(); status != FASTATTN_SUCCESS) return status;
  }
  return FASTATTN_SUCCESS;
}

std::string Call::kernels() const {
  std::string names;
  for (const Step& step : steps) names += text(" | ", step.name, ": ", step.kernel);
  return names;
}

std::string Call::errors(const Reference& reference) const {
  for (const Step& step : steps) step.workspace.accept();
  std::string lines = mismatch("nt", nt_out, reference.nt) + mismatch("nn", nn_out, reference.nn) +
                      mismatch("tn", tn_out, reference.tn) + mismatch("y", y, reference.y) +
                      mismatch("dx", dx, reference.dx);
  if (prefixed) lines += mismatch("prefix_mask's bytes", prefixed, reference.prefixed);
  return lines + stray_writes();
}

std::string Call::stray_writes() const {
  std::string lines = test::stray_writes({{"queries", &queries},
                                          {"keys", &keys},
                                          {"w", &w},
                                          {"x", &x},
                                          {"probabilities", &probabilities},
                                          {"dy", &dy},
                                          {"mask", &mask},
                                          {"nt", &nt_out},
                                          {"nn", &nn_out},
                                          {"tn", &tn_out},
                                          {"y", &y},
                                          {"dx", &dx},
                                          {"prefixed", &prefixed}});
  for (const Step& step : steps) lines += test::stray_writes({{"workspace", &step.workspace}});
  return lines;
}

void check(Device& device, const Cases& cases) { check_cases(device, cases, run); }

}  // namespace fastattn::test::blocksparse

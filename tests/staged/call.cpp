#include "staged/call.h"

#include <tuple>

#include "support/arguments.h"
#include "support/cases.h"
#include "support/plan.h"

namespace fastattn::test::staged {
namespace {

Layout token_layout(const Case& c, bool repeated = false) {
  using Order = std::vector<int>;
  const bool ragged = c.batch.ragged;
  switch (c.storage) {
    case Storage::kHeadMajor:
      return {.order = ragged ? Order{1, 0, 2} : Order{0, 2, 1, 3}};
    case Storage::kSequenceMajor:
    case Storage::kPackedSequenceMajor:
      return {.order = ragged ? Order{} : Order{1, 0, 2, 3}};
    case Storage::kGaps:
      return {.gap = 8, .offset = 8};
    case Storage::kBroadcast:
      return {.broadcast = repeated ? Order{ragged ? 1 : 2} : Order{}};
    case Storage::kMisaligned:
      return {.gap = 3, .offset = 1};
    case Storage::kStrided:
      return {.step = 2};
    default:
      return {};
  }
}

// q, k and v, or their gradients.
std::tuple<Tensor, Tensor, Tensor> make_three(Device& device, const Case& c, bool inputs) {
  const Axis &queries = c.batch.queries, &keys = c.batch.keys;
  if (c.storage != Storage::kPacked && c.storage != Storage::kPackedSequenceMajor) {
    return {Tensor(device, c.dtype, c.token_shape(queries), token_layout(c)),
            Tensor(device, c.dtype, c.token_shape(keys), token_layout(c, inputs)),
            Tensor(device, c.dtype, c.token_shape(keys), token_layout(c, inputs))};
  }
  Shape shape = c.token_shape(queries.extent > keys.extent ? queries : keys);
  shape.back() *= 3;
  const Tensor all(device, c.dtype, shape, token_layout(c));
  const auto part = [&](const Axis& axis, int index) {
    const int token = c.batch.ragged ? 0 : 1;
    return all.slice(token, 0, axis.extent).slice(token + 2, index * c.head_dim, c.head_dim);
  };
  return {part(queries, 0), part(keys, 1), part(keys, 2)};
}

bool is_right_kernel(fastattn_backend backend, const Case& c, const std::string& kernel) {
  if (backend <= FASTATTN_BACKEND_GENERAL) return kernel == backend_name(backend);
  const bool cublas = kernel == "sm80_cublas";
  // An axis of one entry, or of none, suits any kernel whatever its stride.
  const Batch& batch = c.batch;
  if (c.heads == 0 || std::min<int64_t>({batch.queries.extent, batch.keys.extent, c.head_dim,
                                         element_count(c.score_shape())}) <= 1) {
    return kernel.starts_with("sm80") || kernel == "general";
  }
  const bool aligned = c.storage < Storage::kMisaligned;
  const int vector = 16 / fastattn_dtype_size(c.dtype);
  const bool whole_vectors = aligned && c.scores == Scores::kContiguous &&
                             c.head_dim % vector == 0 && batch.keys.extent % vector == 0;
  const bool collapses = c.scores == Scores::kContiguous && c.storage >= Storage::kHeadMajor &&
                         c.storage <= Storage::kPackedSequenceMajor;
  if (!batch.ragged && int64_t{batch.size} * c.heads <= 65535) {
    if (collapses && whole_vectors) return cublas;
    // cuBLAS takes float32 at any alignment, and one sequence or head is a batch in any layout.
    if (cublas) {
      return (whole_vectors || c.dtype == kFloat) && (collapses || batch.size == 1 || c.heads == 1);
    }
  }
  if (c.dtype == kFloat || c.scores == Scores::kStrided) return kernel == "general";
  return kernel == (aligned && c.head_dim % 8 == 0 ? "sm80" : "sm80_repacked");
}

std::string run(Device& device, const Case& c, std::string& title) {
  const auto reference = cached<Reference>(c.describe(), [&] { return make_reference(c); });
  const Call call(device, c);
  call.load(c, *reference);
  std::string errors;
  for (const Call::Step& step : call.steps) {
    title += " | " + step.kernel;
    if (!is_right_kernel(device.backend(), c, step.kernel)) {
      errors += text("  ", step.name, ": unexpected kernel ", step.kernel, '\n');
    }
    errors += status_errors(device, step.name, step.run(), reference->faulty);
  }
  return errors + call.errors(*reference);
}

}  // namespace

Call::Call(Device& on, const Case& c)
    : device(on), plan(create_plan(on.context(), c.dtype, c.head_dim)) {
  allocate(c);
  const fastattn_tensor &table_q = offsets_q.view(), &table_k = offsets_k.view();
  const int has_scale = c.scale ? 1 : 0;
  const double scale = c.scale.value_or(0);
  scores_forward = {sizeof scores_forward,
                    q.view(),
                    k.view(),
                    scores.view(),
                    table_q,
                    table_k,
                    has_scale,
                    0,
                    scale};
  scores_backward = {sizeof scores_backward,
                     q.view(),
                     k.view(),
                     weights.view(),
                     dq.view(),
                     dk.view(),
                     table_q,
                     table_k,
                     has_scale,
                     0,
                     scale};
  values_forward = {sizeof values_forward, weights.view(), v.view(), out.view(), table_q, table_k};
  values_backward = {sizeof values_backward, weights.view(), v.view(), dout.view(),
                     dweights.view(),        dv.view(),      table_q,  table_k};

  const auto add = [&](const char* name, auto operation, auto size, auto kernel, auto args) {
    const Tensor workspace = c.pooled ? Tensor() : give_workspace(device, size, plan, args);
    steps.push_back({name, kernel_name(kernel, plan, args), workspace,
                     [operation, args, handle = plan.get(), stream = device.stream()] {
                       return operation(handle, stream, &args);
                     }});
  };
#define ADD_STEP(op, args)                                                        \
  add("staged_" #op, fastattn_staged_##op, fastattn_staged_##op##_workspace_size, \
      fastattn_staged_##op##_kernel_name, args)
  ADD_STEP(scores_forward, scores_forward);
  ADD_STEP(values_forward, values_forward);
  auto for_dq = scores_backward, for_dk = scores_backward;
  auto for_dweights = values_backward, for_dv = values_backward;
  if (c.separately) {
    for_dq.q = for_dq.dk = for_dk.k = for_dk.dq = {};
    for_dweights.probabilities = for_dweights.dv = for_dv.v = for_dv.dprobabilities = {};
    ADD_STEP(scores_backward, for_dk);
    ADD_STEP(values_backward, for_dv);
  }
  ADD_STEP(scores_backward, for_dq);
  ADD_STEP(values_backward, for_dweights);
#undef ADD_STEP
}

void Call::allocate(const Case& c) {
  std::tie(q, k, v) = make_three(device, c, true);
  std::tie(dq, dk, dv) = make_three(device, c, false);
  for (Tensor* tensor : {&out, &dout}) {
    *tensor = Tensor(device, c.dtype, c.token_shape(c.batch.queries), token_layout(c));
  }
  Layout layout;
  if (c.scores == Scores::kMisaligned) layout = {.gap = 3, .offset = 5};
  if (c.scores == Scores::kStrided) layout.step = 2;
  for (Tensor* tensor : {&weights, &scores, &dweights}) {
    *tensor = Tensor(device, c.dtype, c.score_shape(), layout);
  }
  offsets_q = make_table(device, c.batch.queries, layout);
  offsets_k = make_table(device, c.batch.keys);
}

void Call::load(const Case& c, const Reference& reference) const {
  for (const Tensor* output : {&scores, &dq, &dk, &out, &dweights, &dv}) {
    if (reference.faulty || c.nan_neighbours) output->fill(kStale);
  }
  for (const Tensor* tensor : {&q, &dout}) tensor->write(reference.queries);
  for (const Tensor* tensor : {&k, &v}) tensor->write(reference.keys);
  weights.write(reference.weights);
  write_table(offsets_q, c.batch.queries);
  write_table(offsets_k, c.batch.keys);
}

std::string Call::errors(const Reference& reference) const {
  for (const Step& step : steps) step.workspace.accept();
  const std::string lines =
      mismatch("S", scores, reference.scores) + mismatch("dQ", dq, reference.dq) +
      mismatch("dK", dk, reference.dk) + mismatch("O", out, reference.out) +
      mismatch("dP", dweights, reference.dweights) + mismatch("dV", dv, reference.dv);
  return lines + stray_writes();
}

std::string Call::stray_writes() const {
  std::string lines = test::stray_writes({{"Q", &q},
                                          {"K", &k},
                                          {"V", &v},
                                          {"dO", &dout},
                                          {"P", &weights},
                                          {"offsets_q", &offsets_q},
                                          {"offsets_k", &offsets_k},
                                          {"S", &scores},
                                          {"dQ", &dq},
                                          {"dK", &dk},
                                          {"O", &out},
                                          {"dP", &dweights},
                                          {"dV", &dv}});
  for (const Step& step : steps) lines += test::stray_writes({{step.name, &step.workspace}});
  return lines;
}

OwnedPlan create_plan(fastattn_context context, fastattn_dtype dtype, int head_dim) {
  const fastattn_staged_desc desc{sizeof desc, dtype, head_dim};
  return owned_plan(fastattn_staged_plan_create, context, desc);
}

void check(Device& device, const Cases& cases) { check_cases(device, cases, run); }

}  // namespace fastattn::test::staged

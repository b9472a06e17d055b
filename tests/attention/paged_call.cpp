#include "attention/paged_call.h"

#include <algorithm>

#include "support/arguments.h"

namespace fastattn::test::attention {
namespace {

// A bad page spoils a sequence's queries, and a bad length their padding too.
void apply_damage(const PagedCase& c, const Damage& damage, PagedReference& reference) {
  const auto [b, key, value] = damage;
  if (key) {
    reference.page_table.at(b * reference.table_shape[1] + *key / c.page_size) = value;
  } else {
    reference.lengths_k.at(b) = value;
  }
  const Sequence sequence = sequences_of(c.plain).at(b);
  const int rows = key ? sequence.queries.length : sequence.queries.rows;
  const int64_t width = int64_t{c.plain.heads} * c.plain.v_dim();
  std::fill_n(reference.out.want.begin() + sequence.queries.first * width, rows * width, kNan);
  for (int head = 0; head < c.plain.heads; ++head) {
    std::fill_n(reference.lse.want.begin() + lse_index(c.plain, sequence, head, 0), rows, kNan);
  }
  reference.faulty = true;
}

PagedReference make_reference(const PagedCase& c) {
  const Case unpaged = unpaged_case(c);
  Inputs inputs = make_inputs(unpaged);
  PagedReference reference{put_into_pages(c, inputs)};
  Outputs<Expected> expected = expect(unpaged, inputs);
  reference.out = std::move(expected.out);
  reference.lse = std::move(expected.lse);
  reference.faulty = std::ranges::any_of(sequences_of(unpaged), &Sequence::faulty);
  for (const Damage& damage : c.damage) apply_damage(c, damage, reference);
  return reference;
}

// `turn` makes the tensors of a call differ under kMixed. Gaps of `unit` keep rows aligned.
Layout layout_of(Storage storage, const Shape& shape, int turn, int64_t unit) {
  const std::vector head_major = shape.size() == 3 ? std::vector{1, 0, 2} : std::vector{0, 2, 1, 3};
  switch (storage) {
    case Storage::kHeadMajor:
      return {.order = head_major};
    case Storage::kSequenceMajor:
      return {.order = shape.size() == 3 ? std::vector<int>{} : std::vector{1, 0, 2, 3}};
    case Storage::kGaps:
      return {.gap = unit, .offset = unit};
    case Storage::kMixed:
      return {.order = turn % 2 == 0 ? head_major : std::vector<int>{}, .gap = unit * turn};
    case Storage::kMisaligned:
      return {.offset = 1};
    case Storage::kStrided:
      return {.step = 2};
    default:
      return {};
  }
}

// A tensor of queries, or a cache.
Tensor make_tokens(Device& device, fastattn_dtype dtype, const Shape& shape, Storage storage,
                   int turn) {
  return {device, dtype, shape, layout_of(storage, shape, turn, dtype == kFloat8 ? 16 : 8)};
}

bool is_right_kernel(fastattn_backend backend, const PagedCase& paged, const std::string& kernel) {
  if (backend <= FASTATTN_BACKEND_GENERAL) return kernel == backend_name(backend);
  const Case& c = paged.plain;
  const bool empty =
      element_count(c.q_shape()) == 0 || element_count(reference_for(paged)->table_shape) == 0;
  const bool suits = c.dtype == kFloat ? c.has_dims_of(4) && !c.is_wide() : c.has_dims_of(8);
  if (empty || !suits || c.storage >= Storage::kMisaligned) return kernel == "general";
  if (paged.float8 != Float8::kNone && !c.has_dims_of(16) && kernel == "general") return true;
  if (c.dtype == kFloat) return kernel == "sm80_fp32_paged";
  if (c.is_wide()) return kernel == text(backend_name(backend), "_wide");
  const Axis& queries = c.batch.queries;
  int64_t most =
      queries.max_seqlen > 0 ? std::min(queries.max_seqlen, queries.extent) : queries.extent;
  if (paged.drafts != Drafts::kNone) most = std::min(most, reference_for(paged)->mask_shape[1]);
  const bool decodes = kernel == "sm80_decode";
  if (most == 1 || (most <= 16 && most * c.group <= 64)) return decodes;
  return kernel == text(backend_name(backend), "_prefill") || (decodes && most <= 16);
}

std::string run_case(Device& device, const PagedCase& c, std::string& title) {
  const PagedCall call(device, c);
  const std::string kernel = call.kernel();
  title += " | " + kernel;
  std::string errors = is_right_kernel(device.backend(), c, kernel) ? "" : "  unexpected kernel\n";
  errors += status_errors(device, "attention_paged", call.run(), reference_for(c)->faulty);
  return errors + call.errors(c);
}

}  // namespace

std::shared_ptr<const PagedReference> reference_for(const PagedCase& c) {
  return cached<PagedReference>(c.describe(), [&] { return make_reference(c); });
}

PagedCall::PagedCall(Device& on, const PagedCase& paged)
    : PagedCall(on, paged, *reference_for(paged)) {}

PagedCall::PagedCall(Device& on, const PagedCase& paged, const PagedInputs& inputs)
    : device(on), plan(create_plan(on.context(), paged.plain)) {
  const Case& c = paged.plain;
  q = make_tokens(device, c.dtype, c.q_shape(), c.storage, 0);
  out = make_tokens(device, c.dtype, c.out_shape(), c.storage, 3);
  allocate_caches(paged, inputs);
  const Layout small = c.strided_tables ? Layout{.step = 3, .gap = 1, .offset = 1} : Layout{};
  if (c.backward) lse = Tensor(device, kFloat, c.lse_shape(), small);
  page_table = Tensor(device, FASTATTN_DTYPE_INT32, inputs.table_shape, small);
  lengths_k = Tensor(device, FASTATTN_DTYPE_INT32, {c.batch.size}, small);
  table_q = make_table(device, c.batch.queries, small);
  if (c.alibi != Alibi::kNone) alibi = Tensor(device, kFloat, c.alibi_shape(), small);
  if (c.sinks != Sinks::kNone) sinks = Tensor(device, kFloat, {c.heads}, small);
  if (paged.float8 >= Float8::kOneScale) {
    k_scale = Tensor(device, kFloat, {std::ssize(inputs.k_scale)}, small);
    v_scale = Tensor(device, kFloat, {std::ssize(inputs.v_scale)}, small);
  }
  if (paged.drafts != Drafts::kNone) {
    const bool bytes = paged.drafts == Drafts::kScattered;
    mask = Tensor(device, bytes ? FASTATTN_DTYPE_UINT8 : FASTATTN_DTYPE_BOOL, inputs.mask_shape,
                  small);
  }
  load(paged, inputs);

  args = {.struct_size = sizeof args,
          .q = q.view(),
          .k_cache = k_cache.view(),
          .v_cache = v_cache.view(),
          .out = out.view(),
          .lse = lse.view(),
          .page_table = page_table.view(),
          .lengths_k = lengths_k.view(),
          .max_seqlen_q = c.batch.queries.max_seqlen,
          .max_seqlen_k = c.batch.keys.max_seqlen,
          .alibi = alibi.view(),
          .sinks = sinks.view(),
          .has_scale = c.scale ? 1 : 0,
          .has_window = c.window ? 1 : 0,
          .scale = c.scale.value_or(0),
          .window_left = c.window.value_or(Window{}).left,
          .window_right = c.window.value_or(Window{}).right,
          .softcap = c.softcap,
          .k_scale = k_scale.view(),
          .v_scale = v_scale.view(),
          .mask = mask.view(),
          .batch_invariant = paged.batch_invariant ? 1 : 0};
  (c.batch.ragged ? args.offsets_q : args.lengths_q) = table_q.view();
  if (paged.workspace) {
    workspace = give_workspace(device, fastattn_attention_paged_workspace_size, plan, args);
  }
}

void PagedCall::allocate_caches(const PagedCase& c, const PagedInputs& inputs) {
  const Storage storage = c.plain.storage;
  const fastattn_dtype dtype = c.float8 != Float8::kNone ? kFloat8 : c.plain.dtype;
  Shape shape = inputs.cache_shape;
  if (storage == Storage::kPacked && !c.latent) {
    shape[1] *= 2;
    shape[3] = c.plain.widest_dim();
    const Tensor both = make_tokens(device, dtype, shape, storage, 1);
    k_cache = both.slice(1, 0, c.page_size).slice(3, 0, c.plain.head_dim);
    v_cache = both.slice(1, c.page_size, c.page_size).slice(3, 0, c.plain.v_dim());
    return;
  }
  k_cache = make_tokens(device, dtype, shape, storage, 1);
  shape[3] = c.plain.v_dim();
  v_cache =
      c.latent ? k_cache.slice(3, 0, shape[3]) : make_tokens(device, dtype, shape, storage, 2);
}

void PagedCall::load(const PagedCase& c) const { load(c, *reference_for(c)); }

void PagedCall::load(const PagedCase& c, const PagedInputs& inputs) const {
  for (const auto& [tensor, values] : {std::pair{&q, &inputs.q},
                                       {&k_cache, &inputs.k_cache},
                                       {&page_table, &inputs.page_table},
                                       {&lengths_k, &inputs.lengths_k},
                                       {&alibi, &inputs.alibi},
                                       {&sinks, &inputs.sinks},
                                       {&k_scale, &inputs.k_scale},
                                       {&v_scale, &inputs.v_scale},
                                       {&mask, &inputs.mask}}) {
    if (*tensor) tensor->write(*values);
  }
  if (!c.latent) v_cache.write(inputs.v_cache);
  write_table(table_q, c.plain.batch.queries);
  out.fill(kStale);
  if (lse) lse.fill(kStale);
}

fastattn_status PagedCall::run() const {
  return fastattn_attention_paged(plan.get(), device.stream(), &args);
}

std::string PagedCall::kernel() const {
  return kernel_name(fastattn_attention_paged_kernel_name, plan, args);
}

std::string PagedCall::errors(const PagedCase& c) const {
  const auto reference = reference_for(c);
  workspace.accept();
  std::string lines = mismatch("out", out, reference->out);
  if (lse) lines += mismatch("lse", lse, reference->lse);
  return lines + stray_writes();
}

std::string PagedCall::stray_writes() const {
  return test::stray_writes({{"q", &q},
                             {"k_cache", &k_cache},
                             {"v_cache", &v_cache},
                             {"out", &out},
                             {"lse", &lse},
                             {"page_table", &page_table},
                             {"lengths_k", &lengths_k},
                             {"table_q", &table_q},
                             {"alibi", &alibi},
                             {"sinks", &sinks},
                             {"k_scale", &k_scale},
                             {"v_scale", &v_scale},
                             {"mask", &mask},
                             {"workspace", &workspace}});
}

void check_paged(Device& device, const PagedCases& cases) { check_cases(device, cases, run_case); }

}  // namespace fastattn::test::attention

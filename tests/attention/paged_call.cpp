#include "attention/paged_call.h"

#include <algorithm>
#include <numeric>

#include "support/arguments.h"

namespace fastattn::test::attention {
namespace {

constexpr int kUnused = -1;

int pages_for(int tokens, int page_size) { return (tokens + page_size - 1) / page_size; }

// Whether any query sees any of the keys from `first` to `last`.
bool sees(const Case& c, const Sequence& sequence, int64_t first, int64_t last) {
  const auto [left, right] = c.window.value_or(Window{-1, -1});
  for (int i = 0; i < sequence.queries.length; ++i) {
    const int64_t diagonal =
        i + (c.from_start ? 0 : sequence.keys.length - sequence.queries.length);
    int64_t high = std::min<int64_t>(last, sequence.keys.length - 1);
    if (c.causal || right >= 0) high = std::min(high, diagonal + (c.causal ? 0 : right));
    if ((left >= 0 ? std::max(first, diagonal - left) : first) <= high) return true;
  }
  return false;
}

// The tokens that a page holds.
struct Page {
  int64_t first_row;  // of the unpaged k and v
  int tokens;
};

struct Paging {
  std::vector<Page> pages;
  std::vector<int> table;  // [B, max_pages]: an index of `pages`, or kUnused
};

Paging cut_into_pages(const PagedCase& c, int max_pages) {
  const std::vector<Sequence> sequences = sequences_of(c.plain);
  const int size = c.page_size;
  Paging paging{{}, std::vector(sequences.size() * max_pages, kUnused)};
  std::vector shared(c.shared_pages, kUnused);
  for (const Sequence& sequence : sequences) {
    const int sharable = std::min(sequence.keys.length, sequences[0].keys.length) / size;
    for (int index = 0; index < pages_for(sequence.keys.length, size); ++index) {
      const int first = index * size;
      if (!sees(c.plain, sequence, first, first + size - 1)) continue;
      int own = kUnused;
      int& page = index < std::min(sharable, c.shared_pages) ? shared[index] : own;
      if (page == kUnused) {
        page = static_cast<int>(paging.pages.size());
        paging.pages.push_back(
            {sequence.keys.first + first, std::min(size, sequence.keys.length - first)});
      }
      paging.table.at(sequence.index * max_pages + index) = page;
    }
  }
  return paging;
}

// Makes the unpaged k or v agree with the pages that are shared.
void share_prefix(const PagedCase& c, Values& values) {
  const std::vector<Sequence> sequences = sequences_of(c.plain);
  const int64_t width = int64_t{c.plain.kv_heads()} * c.plain.head_dim;
  for (size_t b = 1; b < sequences.size(); ++b) {
    const Span from = sequences[0].keys, to = sequences[b].keys;
    const int pages = std::min(std::min(from.length, to.length) / c.page_size, c.shared_pages);
    std::copy_n(values.begin() + from.first * width, width * pages * c.page_size,
                values.begin() + to.first * width);
  }
}

void fill_cache(const PagedCase& c, const Inputs& inputs, PagedReference& reference) {
  const Batch& batch = c.plain.batch;
  const int max_pages =
      c.max_pages > 0 ? c.max_pages : pages_for(longest(batch, batch.keys), c.page_size);
  const Paging paging = cut_into_pages(c, max_pages);
  const int count = c.pages > 0 ? c.pages : static_cast<int>(paging.pages.size()) + 1;
  std::vector<int> places(count);
  std::iota(places.begin(), places.end(), 0);
  Random random(c.plain.seed);
  for (int i = 1; i < count; ++i) std::swap(places[i], places[random.between(0, i)]);

  reference.cache_shape = {count, c.page_size, c.plain.kv_heads(), c.plain.head_dim};
  reference.k_cache = reference.v_cache = Values(element_count(reference.cache_shape), kNan);
  const int64_t width = int64_t{c.plain.kv_heads()} * c.plain.head_dim;
  for (size_t i = 0; i < paging.pages.size(); ++i) {
    const auto [first_row, tokens] = paging.pages[i];
    const int64_t from = first_row * width, to = width * places.at(i) * c.page_size;
    std::copy_n(inputs.k.begin() + from, tokens * width, reference.k_cache.begin() + to);
    std::copy_n(inputs.v.begin() + from, tokens * width, reference.v_cache.begin() + to);
  }
  reference.table_shape = {batch.size, max_pages};
  const int page_of_nan = places.at(paging.pages.size());
  for (const int page : paging.table) {
    reference.page_table.push_back(
        page != kUnused ? places[page]
                        : random.pick({-1, count, INT32_MAX, INT32_MIN, page_of_nan}));
  }
  for (const Placed& keys : place(batch, batch.keys))
    reference.lengths_k.push_back(keys.span.length);
}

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
  const int64_t width = int64_t{c.plain.heads} * c.plain.head_dim;
  std::fill_n(reference.out.want.begin() + sequence.queries.first * width, rows * width, kNan);
  for (int head = 0; head < c.plain.heads; ++head) {
    std::fill_n(reference.lse.want.begin() + lse_index(c.plain, sequence, head, 0), rows, kNan);
  }
  reference.faulty = true;
}

PagedReference make_reference(const PagedCase& c) {
  Case forward_only = c.plain;
  forward_only.backward = false;
  Inputs inputs = make_inputs(forward_only);
  share_prefix(c, inputs.k);
  share_prefix(c, inputs.v);
  Outputs<Expected> expected = expect(forward_only, inputs);
  PagedReference reference{.q = inputs.q,
                           .alibi = inputs.alibi,
                           .sinks = inputs.sinks,
                           .out = std::move(expected.out),
                           .lse = std::move(expected.lse),
                           .faulty = std::ranges::any_of(sequences_of(c.plain), &Sequence::faulty)};
  fill_cache(c, inputs, reference);
  for (const Damage& damage : c.damage) apply_damage(c, damage, reference);
  return reference;
}

// For a tensor of queries or a cache. `turn` makes the tensors of a call differ under kMixed.
Layout layout_of(Storage storage, const Shape& shape, int turn) {
  const std::vector head_major = shape.size() == 3 ? std::vector{1, 0, 2} : std::vector{0, 2, 1, 3};
  switch (storage) {
    case Storage::kHeadMajor:
      return {.order = head_major};
    case Storage::kSequenceMajor:
      return {.order = shape.size() == 3 ? std::vector<int>{} : std::vector{1, 0, 2, 3}};
    case Storage::kGaps:
      return {.gap = 8, .offset = 8};
    case Storage::kMixed:
      return {.order = turn % 2 == 0 ? head_major : std::vector<int>{}, .gap = int64_t{8} * turn};
    case Storage::kMisaligned:
      return {.offset = 1};
    case Storage::kStrided:
      return {.step = 2};
    default:
      return {};
  }
}

std::string expected_kernel(fastattn_backend backend, const PagedCase& paged) {
  if (backend <= FASTATTN_BACKEND_GENERAL) return backend_name(backend);
  const Case& c = paged.plain;
  const Axis& queries = c.batch.queries;
  const bool empty =
      element_count(c.q_shape()) == 0 || element_count(reference_for(paged)->table_shape) == 0;
  if (!empty && c.dtype == kFloat && c.head_dim % 4 == 0 && c.storage < Storage::kMisaligned)
    return "sm80_fp32_paged";
  if (empty || c.dtype == kFloat || c.head_dim % 8 != 0 || c.storage >= Storage::kMisaligned) {
    return "general";
  }
  const int most =
      queries.max_seqlen > 0 ? std::min(queries.max_seqlen, queries.extent) : queries.extent;
  if (most == 1 || (most <= 16 && most * c.group <= 64)) return "sm80_decode";
  const bool hopper = backend == FASTATTN_BACKEND_SM90 && paged.page_size % 8 == 0;
  return hopper ? "sm90_prefill" : "sm80_prefill";
}

std::string run_case(Device& device, const PagedCase& c, std::string& title) {
  const PagedCall call(device, c);
  const std::string kernel = call.kernel(), wanted = expected_kernel(device.backend(), c);
  title += " | " + kernel;
  std::string errors = kernel == wanted ? "" : text("  the kernel should be ", wanted, '\n');
  errors += status_errors(device, "attention_paged", call.run(), reference_for(c)->faulty);
  return errors + call.errors(c);
}

}  // namespace

std::string PagedCase::describe() const {
  std::string line = text(plain.describe(), " page=", page_size);
  if (shared_pages > 0) line += text(" shared=", shared_pages);
  if (max_pages > 0) line += text(" max-pages=", max_pages);
  if (pages > 0) line += text(" pages=", pages);
  for (const auto& [b, key, value] : damage) {
    line +=
        key ? text(" page-of-key[", b, ',', *key, "]=", value) : text(" length[", b, "]=", value);
  }
  return workspace ? line + " workspace" : line;
}

std::shared_ptr<const PagedReference> reference_for(const PagedCase& c) {
  return cached<PagedReference>(c.describe(), [&] { return make_reference(c); });
}

PagedCall::PagedCall(Device& on, const PagedCase& paged)
    : device(on), plan(create_plan(on.context(), paged.plain)) {
  const Case& c = paged.plain;
  const auto reference = reference_for(paged);
  const auto tokens = [&](const Shape& shape, int turn) {
    return Tensor(device, c.dtype, shape, layout_of(c.storage, shape, turn));
  };
  q = tokens(c.q_shape(), 0);
  out = tokens(c.q_shape(), 3);
  if (Shape shape = reference->cache_shape; c.storage == Storage::kPacked) {
    shape[1] *= 2;
    const Tensor both = tokens(shape, 1);
    k_cache = both.slice(1, 0, paged.page_size);
    v_cache = both.slice(1, paged.page_size, paged.page_size);
  } else {
    k_cache = tokens(shape, 1);
    v_cache = tokens(shape, 2);
  }
  const Layout small = c.strided_tables ? Layout{.step = 3, .gap = 1, .offset = 1} : Layout{};
  if (c.backward) lse = Tensor(device, kFloat, c.lse_shape(), small);
  page_table = Tensor(device, FASTATTN_DTYPE_INT32, reference->table_shape, small);
  lengths_k = Tensor(device, FASTATTN_DTYPE_INT32, {c.batch.size}, small);
  table_q = make_table(device, c.batch.queries, small);
  if (c.alibi != Alibi::kNone) alibi = Tensor(device, kFloat, c.alibi_shape(), small);
  if (c.sinks != Sinks::kNone) sinks = Tensor(device, kFloat, {c.heads}, small);
  load(paged);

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
          .softcap = c.softcap};
  (c.batch.ragged ? args.offsets_q : args.lengths_q) = table_q.view();
  if (paged.workspace) {
    workspace = give_workspace(device, fastattn_attention_paged_workspace_size, plan, args);
  }
}

void PagedCall::load(const PagedCase& c) const {
  const auto reference = reference_for(c);
  q.write(reference->q);
  k_cache.write(reference->k_cache);
  v_cache.write(reference->v_cache);
  page_table.write(reference->page_table);
  lengths_k.write(reference->lengths_k);
  write_table(table_q, c.plain.batch.queries);
  if (alibi) alibi.write(reference->alibi);
  if (sinks) sinks.write(reference->sinks);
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
                             {"workspace", &workspace}});
}

void check_paged(Device& device, const PagedCases& cases) { check_cases(device, cases, run_case); }

}  // namespace fastattn::test::attention

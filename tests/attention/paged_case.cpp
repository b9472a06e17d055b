#include "attention/paged_case.h"

#include <map>
#include <numeric>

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

// Which of the shared pages a sequence has at `index`, or kUnused if it has one of its own.
int shared_number(const PagedCase& c, const Sequence& first, const Sequence& sequence, int index) {
  if (c.chosen_from > 0) return Random(sequence.keys.first + index).between(0, c.chosen_from - 1);
  const int sharable = std::min(sequence.keys.length, first.keys.length) / c.page_size;
  return index < std::min(sharable, c.shared_pages) ? index : kUnused;
}

Paging cut_into_pages(const PagedCase& c, int max_pages) {
  const std::vector<Sequence> sequences = sequences_of(c.plain);
  const int size = c.page_size;
  Paging paging{{}, std::vector(sequences.size() * max_pages, kUnused)};
  std::vector shared(std::max(c.shared_pages, c.chosen_from), kUnused);
  for (const Sequence& sequence : sequences) {
    for (int index = 0; index < pages_for(sequence.keys.length, size); ++index) {
      const int first = index * size;
      if (!sees(c.plain, sequence, first, first + size - 1)) continue;
      int own = kUnused;
      const int number = shared_number(c, sequences[0], sequence, index);
      int& page = number != kUnused ? shared[number] : own;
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
void share_pages(const PagedCase& c, int features, Values& values) {
  const std::vector<Sequence> sequences = sequences_of(c.plain);
  const int64_t width = int64_t{c.plain.kv_heads()} * features;
  std::map<int, Values::iterator> originals;
  for (const Sequence& sequence : sequences) {
    for (int index = 0; index < sequence.keys.length / c.page_size; ++index) {
      const int number = shared_number(c, sequences[0], sequence, index);
      if (number == kUnused) continue;
      const auto own =
          values.begin() + (sequence.keys.first + int64_t{index} * c.page_size) * width;
      const auto [original, is_first] = originals.emplace(number, own);
      if (!is_first) std::copy_n(original->second, width * c.page_size, own);
    }
  }
}

void fill_cache(const PagedCase& c, const Inputs& inputs, PagedInputs& paged) {
  const Batch& batch = c.plain.batch;
  const int max_pages =
      c.max_pages > 0 ? c.max_pages : pages_for(longest(batch, batch.keys), c.page_size);
  const Paging paging = cut_into_pages(c, max_pages);
  const int count = c.pages > 0 ? c.pages : static_cast<int>(paging.pages.size()) + 1;
  std::vector<int> places(count);
  std::iota(places.begin(), places.end(), 0);
  Random random(c.plain.seed);
  for (int i = 1; i < count; ++i) std::swap(places[i], places[random.between(0, i)]);

  paged.cache_shape = {count, c.page_size, c.plain.kv_heads(), c.plain.head_dim};
  const auto scatter = [&](const Values& rows, int features) {
    const int64_t width = int64_t{c.plain.kv_heads()} * features;
    Values cache(width * count * c.page_size, kNan);
    for (size_t i = 0; i < paging.pages.size(); ++i) {
      const auto [first_row, tokens] = paging.pages[i];
      std::copy_n(rows.begin() + first_row * width, tokens * width,
                  cache.begin() + width * places.at(i) * c.page_size);
    }
    return cache;
  };
  paged.k_cache = scatter(inputs.k, c.plain.head_dim);
  if (!c.latent) paged.v_cache = scatter(inputs.v, c.plain.v_dim());
  paged.table_shape = {batch.size, max_pages};
  const int page_of_nan = places.at(paging.pages.size());
  for (const int page : paging.table) {
    paged.page_table.push_back(page != kUnused
                                   ? places[page]
                                   : random.pick({-1, count, INT32_MAX, INT32_MIN, page_of_nan}));
  }
  for (const Placed& keys : place(batch, batch.keys)) paged.lengths_k.push_back(keys.span.length);
}

Values make_scales(const PagedCase& c, const std::array<double, 4>& turns, double factor) {
  if (c.float8 < Float8::kOneScale) return {};
  Values scales(c.float8 == Float8::kOneScale ? 1 : c.plain.kv_heads());
  for (size_t head = 0; head < scales.size(); ++head)
    scales[head] = factor * turns.at(head % turns.size());
  round_all(kFloat, scales);
  return scales;
}

// Multiplies k or v by its heads' scales to the power of 1 or -1.
void apply_scales(const Values& scales, int features, int power, Values& values) {
  for (size_t i = 0; !scales.empty() && i < values.size(); ++i) {
    const double scale = scales[i / features % scales.size()];
    values[i] = power > 0 ? values[i] * scale : values[i] / scale;
  }
}

void resize_queries(const PagedCase& c, Values& q) {
  constexpr std::array kFactors{1.0, 0x1p-30, 1.0, 0x1p24, 1.0, 0.0, 1.0};
  for (size_t i = 0; i < q.size(); ++i)
    q[i] = std::ldexp(q[i], c.query_exponent) * kFactors.at(i / c.plain.head_dim % kFactors.size());
}

// Turns k and v into what the caches store.
void store_keys(const PagedCase& c, Inputs& inputs, PagedInputs& paged) {
  constexpr std::array kKeyScales{0.011, 37.0, 0.005, 0.3}, kValueScales{0.02, 0.0061, 50.0, 0.9};
  const int dim = c.plain.head_dim, value_dim = c.plain.v_dim();
  if (c.float8 != Float8::kNone) {
    paged.k_scale = make_scales(c, kKeyScales, std::ldexp(1, -c.query_exponent));
    paged.v_scale = c.latent ? make_scales(c, kKeyScales, 1.5) : make_scales(c, kValueScales, 1);
    apply_scales(make_scales(c, kKeyScales, 1), dim, -1, inputs.k);
    apply_scales(paged.v_scale, value_dim, -1, inputs.v);
    round_all(kFloat8, inputs.k);
    round_all(kFloat8, inputs.v);
  }
  for (int64_t row = 0; c.latent && row * dim < std::ssize(inputs.k); ++row)
    std::copy_n(inputs.k.begin() + row * dim, value_dim, inputs.v.begin() + row * value_dim);
  share_pages(c, dim, inputs.k);
  share_pages(c, value_dim, inputs.v);
}

// What lies past a sequence's queries is drawn like the rest.
void draw_drafts(const PagedCase& c, PagedInputs& paged) {
  const Batch& batch = c.plain.batch;
  const int64_t most = c.draft_extent > 0 ? c.draft_extent : longest(batch, batch.queries);
  paged.mask_shape = {c.drafts == Drafts::kSharedTree ? 1 : batch.size, most, most};
  paged.mask.resize(element_count(paged.mask_shape));
  Random random(c.plain.seed + 1);
  for (int64_t row = 0; row < paged.mask_shape[0] * most; ++row) {
    const auto own = paged.mask.begin() + row * most;
    const auto i = static_cast<int>(row % most);
    if (c.drafts == Drafts::kScattered) {
      for (int j = 0; j < most; ++j) own[j] = row % 7 == 2 ? 0 : random.pick({0, 0, 1, 128, 255});
      continue;
    }
    if (i > 0 && random.chance(0.9)) std::copy_n(own - random.between(1, i) * most, most, own);
    own[i] = 1;
  }
}

// The drafts as a mask of all the scores.
Values spread_drafts(const Case& unpaged, const PagedInputs& paged) {
  const Shape shape = unpaged.mask_shape();
  const int64_t most = paged.mask_shape[1];
  Values mask(element_count(shape), 1);
  for (const Sequence& sequence : sequences_of(unpaged)) {
    const int queries = sequence.queries.length, earlier = sequence.keys.length - queries;
    const int64_t first_row = paged.mask_shape[0] == 1 ? 0 : sequence.index * most;
    for (int i = 0; i < queries; ++i) {
      for (int j = std::max(-earlier, 0); j < queries; ++j) {
        mask.at(score_index(shape, sequence.index, 0, i, earlier + j)) =
            paged.mask.at((first_row + i) * most + j);
      }
    }
  }
  return mask;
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
  constexpr std::array kFloat8s{"", " fp8", " fp8:one-scale", " fp8:scale-per-head"};
  constexpr std::array kDrafts{"", " drafts=trees", " drafts=shared-tree", " drafts=scattered"};
  if (chosen_from > 0) line += text(" chosen-from=", chosen_from);
  if (latent) line += " latent";
  line += text(kFloat8s.at(static_cast<int>(float8)), kDrafts.at(static_cast<int>(drafts)));
  if (query_exponent != 0) line += text(" query-exponent=", query_exponent);
  if (draft_extent > 0) line += text(" draft-extent=", draft_extent);
  if (batch_invariant) line += " batch-invariant";
  return workspace ? line + " workspace" : line;
}

Case unpaged_case(const PagedCase& c) {
  Case unpaged = c.plain;
  unpaged.backward = false;
  unpaged.mask.broadcast = 0b0010;
  int& bound = unpaged.batch.queries.max_seqlen;
  if (c.draft_extent > 0 && (bound == 0 || c.draft_extent < bound)) bound = c.draft_extent;
  return unpaged;
}

PagedInputs put_into_pages(const PagedCase& c, Inputs& inputs) {
  if (c.query_exponent != 0) resize_queries(c, inputs.q);
  PagedInputs paged{.q = inputs.q, .alibi = inputs.alibi, .sinks = inputs.sinks};
  store_keys(c, inputs, paged);
  fill_cache(c, inputs, paged);
  apply_scales(paged.k_scale, c.plain.head_dim, 1, inputs.k);
  apply_scales(paged.v_scale, c.plain.v_dim(), 1, inputs.v);
  if (c.drafts != Drafts::kNone) {
    draw_drafts(c, paged);
    inputs.mask = spread_drafts(unpaged_case(c), paged);
  }
  return paged;
}

}  // namespace fastattn::test::attention

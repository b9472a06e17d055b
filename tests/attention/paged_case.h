// A case of attention with its keys scattered over the pages of a cache, and its inputs.
//
// Pages are shuffled. Whatever lies past a length or in an unused page is NaN, and a table entry
// that holds no key which a query sees is never the right page.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "attention/inputs.h"

namespace fastattn::test::attention {

// Replaces a sequence's length, or the entry of its table for one key.
struct Damage {
  int sequence;
  std::optional<int> key;
  int value;
};

// Of an FP8 cache. Between them, the scales make values that saturate and values that are denormal.
enum class Float8 : uint8_t { kNone, kUnscaled, kOneScale, kScalePerHead };

enum class Drafts : uint8_t {
  kNone,
  kTrees,       // a draft sees itself and its ancestors
  kSharedTree,  // with a batch extent of 1
  kScattered,   // UINT8, on both sides of the diagonal, and with whole rows of zeros
};

struct PagedCase {
  // Without masks, bias or dropout. `backward` says only whether there is an lse, and `pooled` is
  // ignored.
  Case plain;
  int page_size = 16;
  int shared_pages = 0;  // so many first pages, where full, are those of sequence 0
  int max_pages = 0;     // 0: as many as the longest sequence needs
  int pages = 0;         // 0: one more than are used
  std::vector<Damage> damage;
  // Whether one is given. That of the tuned kernels is slow to poison and read, so few cases do.
  bool workspace = false;

  // With pages of 1: each key is any one of so many, which all the sequences share.
  int chosen_from = 0;
  bool latent = false;  // v_cache is a view of k_cache
  Float8 float8 = Float8::kNone;
  // With scales: q is 2^query_exponent times larger, and k_scale as much smaller. Some of q's rows
  // are then zero, or far above or below the others.
  int query_exponent = 0;
  Drafts drafts = Drafts::kNone;
  int draft_extent = 0;  // 0: the most queries of a sequence
  bool batch_invariant = false;

  [[nodiscard]] std::string describe() const;
};

using PagedCases = std::vector<PagedCase>;

// Every sequence has this many queries, and there are no lengths_q.
inline Batch uniform(int queries, const Lengths& keys) {
  return padded(queries, std::ranges::max(keys), {}, keys);
}

inline Batch with_lengths(const Lengths& queries, const Lengths& keys) {
  return padded(std::ranges::max(queries), std::ranges::max(keys), queries, keys);
}

// The tuned kernels matter most, so fp32 has cases of its own.
inline PagedCases in_short_types(PagedCases cases) {
  for (size_t i = 0; i < cases.size(); ++i) cases[i].plain.dtype = i % 5 < 3 ? kHalf : kBfloat;
  return cases;
}

// Those that are absent are empty.
struct PagedInputs {
  Shape cache_shape, table_shape, mask_shape;  // the first is k_cache's
  Values q, k_cache, v_cache, page_table, lengths_k, alibi, sinks, k_scale, v_scale, mask;
};

// Puts the inputs of `c.plain` into pages, without the damage. It changes them into those that give
// the same results unpaged, as the inputs of unpaged_case().
PagedInputs put_into_pages(const PagedCase& c, Inputs& inputs);
Case unpaged_case(const PagedCase& c);

}  // namespace fastattn::test::attention

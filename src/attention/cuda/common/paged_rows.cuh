// Finding keys in a paged cache.
#pragma once

#include "attention/problem.h"
#include "cuda/ptx/chunk.cuh"
#include "cuda/ptx/scattered_rows.cuh"

namespace fastattn::attention {

struct CacheRow {
  static constexpr int32_t kUnseen = -1, kBadPage = -2;
  int32_t page, row;  // a row of kUnseen or kBadPage is not to be read
};

// `seen` is seen_keys(). The table is read only for those.
__device__ __forceinline__ CacheRow find_cache_row(const PageTable& pages, int batch, Range seen,
                                                   int key) {
  if (key < seen.begin || key >= seen.end) return {0, CacheRow::kUnseen};
  const auto index = static_cast<int>(static_cast<uint32_t>(key) / pages.page_size);
  const int32_t page = pages.entry(batch, index);
  return {page, pages.exists(page) ? key - index * pages.page_size : CacheRow::kBadPage};
}

// The most keys of a tile that always lie in one page.
__host__ __device__ inline int paged_run(const PageTable& pages, int tile) {
  return std::min(pages.page_size & -pages.page_size, tile);
}

// A warp's kRows rows of a tile of K and of V, from key `first` on. Each lane finds one.
template <int kRows, Features kFeatures>
class KeyRows {
 public:
  __device__ __forceinline__ KeyRows(const ForwardProblem& p, const Sequence& sequence, int kv_head,
                                     int first)
      : p_(p), kv_head_(kv_head) {
    const int key = first + cuda::lane_index() % kRows;
    if (p.pages.entries != nullptr) {
      own_ = find_cache_row(p.pages, sequence.batch, p.seen_keys(sequence), key);
    } else {
      own_ = {sequence.batch, key < sequence.k_length ? sequence.k_start + key : CacheRow::kUnseen};
    }
    if (!converts() || own_.row < 0) return;
    for (int at = 0; at < p.head_dim; at += 128) cuda::prefetch_line(row<uint8_t>(p.k) + at);
    for (int at = 0; at < p.value_dim; at += 128) cuda::prefetch_line(row<uint8_t>(p.v) + at);
  }

  // If so, the loads below pass through registers, and are complete when they return. Otherwise
  // they are asynchronous copies.
  [[nodiscard]] __device__ __forceinline__ bool converts() const {
    return uses<kFeatures>(p_, kFloat8Cache);
  }
  template <class Shared>
  __device__ __forceinline__ void load_keys(Shared& tile, int first_row) const {
    load(tile, first_row, p_.k, p_.head_dim);
  }
  template <class Shared>
  __device__ __forceinline__ void load_values(Shared& tile, int first_row) const {
    load(tile, first_row, p_.v, p_.value_dim);
  }

 private:
  template <class Element>
  [[nodiscard]] __device__ __forceinline__ const Element* row(const Rows& rows) const {
    return own_.row < 0 ? nullptr : rows.row<Element>(own_.page, own_.row, kv_head_);
  }
  template <class Shared>
  __device__ __forceinline__ void load(Shared& tile, int first_row, const Rows& rows,
                                       int width) const {
    if (converts()) {
      cuda::convert_scattered_rows<kRows>(tile, first_row, row<uint8_t>(rows), width);
    } else {
      cuda::load_scattered_rows<kRows>(tile, first_row, row<uint16_t>(rows), width);
    }
  }

  const ForwardProblem& p_;
  int kv_head_;
  CacheRow own_;
};

}  // namespace fastattn::attention

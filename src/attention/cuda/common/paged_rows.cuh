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

// `seen` is seen_keys(). The table is read only for those. A read returns only after the copies
// that began before it, so a loop does best to look up early, and check when it needs the row.
__device__ __forceinline__ CacheRow look_up_row(const PageTable& pages, int batch, Range seen,
                                                int key) {
  if (key < seen.begin || key >= seen.end) return {0, CacheRow::kUnseen};
  const auto index = static_cast<int>(static_cast<uint32_t>(key) / pages.page_size);
  return {pages.entry(batch, index), key - index * pages.page_size};
}

__device__ __forceinline__ CacheRow checked(const PageTable& pages, CacheRow place) {
  return {place.page, place.row < 0 || pages.exists(place.page) ? place.row : CacheRow::kBadPage};
}

__device__ __forceinline__ CacheRow find_cache_row(const PageTable& pages, int batch, Range seen,
                                                   int key) {
  return checked(pages, look_up_row(pages, batch, seen, key));
}

// The most keys of a tile that always lie in one page.
__host__ __device__ inline int paged_run(const PageTable& pages, int tile) {
  return std::min(pages.page_size & -pages.page_size, tile);
}

// As look_up_row(), for keys that are paged or not.
__device__ __forceinline__ CacheRow look_up_key(const ForwardProblem& p, const Sequence& sequence,
                                                int key) {
  if (p.pages.entries != nullptr)
    return look_up_row(p.pages, sequence.batch, p.seen_keys(sequence), key);
  return {sequence.batch, key < sequence.k_length ? sequence.k_start + key : CacheRow::kUnseen};
}

// Looks up a warp's kRows keys for several steps at once, and as far ahead.
template <int kRows>
class KeyLookups {
 public:
  // The steps come in order from 0, and key(step) is the first of each. Lane n gets row n % kRows.
  template <class Key>
  __device__ __forceinline__ CacheRow at(const ForwardProblem& p, const Sequence& sequence,
                                         int step, const Key& key) {
    const int lane = cuda::lane_index(), source = step % kSteps * kRows + lane % kRows;
#pragma unroll 1
    for (int first = step == 0 ? 0 : step + kSteps; step % kSteps == 0 && first <= step + kSteps;
         first += kSteps) {
      own_ = ahead_;
      ahead_ = look_up_key(p, sequence, key(first + lane / kRows) + lane % kRows);
    }
    return {__shfl_sync(cuda::kAllLanes, own_.page, source),
            __shfl_sync(cuda::kAllLanes, own_.row, source)};
  }

 private:
  static constexpr int kSteps = 32 / kRows;
  CacheRow own_{}, ahead_{};
};

// A warp's kRows rows of a tile of K and of V, paged or not. Each lane has looked one up. With
// kOnce, no other block is likely to read them.
template <int kRows, Features kFeatures, bool kOnce = false>
class KeyRows {
 public:
  __device__ __forceinline__ KeyRows(const ForwardProblem& p, int kv_head, CacheRow looked_up)
      : p_(p),
        kv_head_(kv_head),
        own_(p.pages.entries != nullptr ? checked(p.pages, looked_up) : looked_up) {}
  // For the rows from key `first` on.
  __device__ __forceinline__ KeyRows(const ForwardProblem& p, const Sequence& sequence, int kv_head,
                                     int first)
      : KeyRows(p, kv_head, look_up_key(p, sequence, first + cuda::lane_index() % kRows)) {}

  // Starts to bring rows that it converts into L2.
  __device__ __forceinline__ void prefetch() const {
    if (!converts() || own_.row < 0) return;
    for (int at = 0; at < p_.head_dim; at += 128) cuda::prefetch_to_l2(row<uint8_t>(p_.k) + at);
    for (int at = 0; at < p_.value_dim; at += 128) cuda::prefetch_to_l2(row<uint8_t>(p_.v) + at);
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
      cuda::load_scattered_rows<kRows, kOnce>(tile, first_row, row<uint16_t>(rows), width);
    }
  }

  const ForwardProblem& p_;
  int kv_head_;
  CacheRow own_;
};

}  // namespace fastattn::attention

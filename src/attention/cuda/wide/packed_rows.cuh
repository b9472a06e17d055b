// A block's rows in forward for wide heads: their queries, the weights of their scores, and their
// results.
#pragma once

#include "attention/cuda/common/online_softmax.cuh"
#include "attention/cuda/common/paged_rows.cuh"
#include "attention/cuda/common/row_places.cuh"
#include "attention/cuda/decode/own_lengths.h"
#include "attention/cuda/wide/forward.h"
#include "attention/dropout_map.h"

namespace fastattn::attention {

struct PackedRow {
  int query, head;  // a row that does not exist has the sequence's length for its query
};

class PackedRows {
 public:
  __device__ __forceinline__ PackedRows(const WideParams& params, uint32_t ticket)
      : params_(params), p_(params.problem), ticket_(ticket) {
    found_ = find_work(params.schedule, ticket, work_) &&
             (params.schedule.list != nullptr || read_own_length(p_, work_.sequence));
  }

  // Of a ticket whose work has been found.
  __device__ __forceinline__ PackedRows(const WideParams& params, uint32_t ticket, const Work& work)
      : params_(params), p_(params.problem), ticket_(ticket), work_(work), found_(true) {}

  [[nodiscard]] __device__ __forceinline__ const Work& work() const { return work_; }
  [[nodiscard]] __device__ __forceinline__ bool found() const { return found_; }
  [[nodiscard]] __device__ __forceinline__ const Sequence& sequence() const {
    return work_.sequence;
  }
  [[nodiscard]] __device__ __forceinline__ int kv_head() const {
    return work_.head / params_.teams;
  }
  [[nodiscard]] __device__ __forceinline__ PackedRow at(int row) const {
    const int own = work_.head % params_.teams * params_.heads + row % params_.heads;
    const int query = first_query() + row / params_.heads;
    const bool exists = row < params_.rows && own < p_.group && query < sequence().q_length;
    return {exists ? query : sequence().q_length, kv_head() * p_.group + (exists ? own : 0)};
  }
  // Null if the row does not exist.
  template <class Element>
  [[nodiscard]] __device__ __forceinline__ Element* address(const Rows& tensor, int row) const {
    const auto [query, head] = at(row);
    const Sequence& own = sequence();
    return query < own.q_length ? tensor.row<Element>(own.batch, own.q_start + query, head)
                                : nullptr;
  }
  // Of a split's result in the buffers.
  [[nodiscard]] __device__ __forceinline__ int slot(int row, int split) const {
    return (static_cast<int>(ticket_) * params_.rows + row) * params_.splits + split;
  }

  // The tiles of keys that a split takes.
  template <int kKeys>
  [[nodiscard]] __device__ __forceinline__ Range tiles(int split) const {
    const Range all = covering_tiles<kKeys>(p_.band.keys(sequence(), first_query(), last_query()));
    const int each = ceil_div(all.end - all.begin, params_.splits);
    return {cuda::uniform(min(all.begin + split * each, all.end)),
            cuda::uniform(min(all.begin + (split + 1) * each, all.end))};
  }
  // The keys that all the rows see, as far as the band goes.
  [[nodiscard]] __device__ __forceinline__ Range clear_keys() const {
    return p_.band.keys(sequence(), last_query(), first_query());
  }

  // A warp starts to copy its kRows queries.
  template <int kRows, class Shared>
  __device__ __forceinline__ void load_queries(Shared& tile, int row) const {
    cuda::load_scattered_rows<kRows>(
        tile, row, address<const uint16_t>(p_.q, row + lane_index() % kRows), p_.head_dim);
  }

  // Writes the lse of a warp's 16 rows, or a split's totals. Gives their factors for store().
  __device__ __forceinline__ float2 finish(const OnlineSoftmax& softmax, int first_row, int split,
                                           bool writes) const {
    float factors[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first_row + lane_row() + 8 * half;
      const auto [query, head] = at(row);
      const bool reports = writes && lane_column() == 0 && query < sequence().q_length;
      factors[half] = p_.dropout.keep_scale * p_.value_scale(kv_head());
      if (params_.splits > 1) {
        const float2 total{softmax.peak(half), softmax.sum(half)};
        if (reports) reinterpret_cast<float2*>(params_.totals)[slot(row, split)] = total;
      } else {
        const auto [lse, factor] =
            softmax.total(half, p_.sinks.data != nullptr ? p_.sinks[head] : -cuda::kInfinity);
        if (reports && p_.lse.data != nullptr) *address<float>(p_.lse, row) = lse;
        factors[half] *= factor;
      }
    }
    return {factors[0], factors[1]};
  }

  // A warp writes its 16 rows from `column` on, by way of the same part of a tile.
  template <int kColumns, class Shared>
  __device__ __forceinline__ void store(Fragment<kColumns>& out, float2 factors, int first_row,
                                        int column, int split, Shared& staging) const {
    out.scale_rows({factors.x, factors.y});
    const int width = min(p_.value_dim - column, kColumns);
    if (params_.splits > 1) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int row = first_row + lane_row() + 8 * half;
        if (at(row).query >= sequence().q_length) continue;
        float* to = params_.out + int64_t{slot(row, split)} * p_.value_dim + column + lane_column();
#pragma unroll
        for (int i = 2 * half; i < kColumns / 2; i += 4) {
          if (column_of(i) < width)
            *reinterpret_cast<float2*>(to + column_of(i)) = {out.x[i], out.x[i + 1]};
        }
      }
      return;
    }
    cuda::store_fragment(staging, first_row, column, cuda::pack<typename Shared::Element>(out));
    __syncwarp();
    auto* const own = address<uint16_t>(p_.out, first_row + lane_index() % 16);
    const int chunk = lane_index() * 8;
#pragma unroll 4
    for (int row = 0; row < 16; ++row) {
      uint16_t* const to = cuda::address_in_lane(own, row);
      const uint4 values = cuda::load_shared_16(staging.address(
          first_row, column + (chunk % kColumns & -64), Shared::offset(row, chunk % 64)));
      if (to != nullptr && chunk < width)
        cuda::store_global(reinterpret_cast<uint4*>(to + column + chunk), values);
    }
  }

 private:
  [[nodiscard]] __device__ __forceinline__ int first_query() const {
    return work_.tile * params_.queries;
  }
  [[nodiscard]] __device__ __forceinline__ int last_query() const {
    return min(first_query() + params_.queries, sequence().q_length) - 1;
  }

  const WideParams& params_;
  const ForwardProblem& p_;
  uint32_t ticket_;
  Work work_{};
  bool found_;
};

// Turns the products of a warp's 16 rows into their weights.
template <class T>
class PackedWeights {
 public:
  __device__ __forceinline__ PackedWeights(const WideParams& params, const PackedRows& rows,
                                           int first_row)
      : params_(params),
        p_(params.problem),
        sequence_(rows.sequence()),
        own_{rows.at(first_row + lane_row()), rows.at(first_row + lane_row() + 8)},
        clear_(rows.clear_keys()) {}

  template <int kKeys>
  __device__ __forceinline__ cuda::PackedFragment<T, kKeys> weigh(OnlineSoftmax& softmax,
                                                                  Fragment<kKeys>& scores,
                                                                  int key) const {
    const auto locate = [&](int i) {
      const PackedRow row = half_of(i) == 0 ? own_[0] : own_[1];
      return ScorePlace{row.head, row.query, key + lane_column() + column_of(i)};
    };
    const RowPlaces<kKeys / 2, decltype(locate)> places{{{}, sequence_, locate}, key, ~0U};
    const bool hides = key < clear_.begin || key + kKeys > clear_.end;
    const auto no_slope = [](int, float) {};
    if (params_.is_plain) {
      apply_options<T, kPlain>(p_, places, hides, scores, no_slope, NoStagedBias{});
    } else {
      apply_options<T, kOptions>(p_, places, hides, scores, no_slope, NoStagedBias{});
    }
    softmax.exponentiate(scores);
    if (p_.dropout.enabled) {
      const PhiloxKey stream = p_.dropout.key();
      Visibility kept{{~0U, ~0U}};
      hide_unless<kKeys / 2>(places, kept, [&](ScorePlace at) {
        return is_kept(p_.dropout, stream, sequence_.batch, at.head, at.query, at.key);
      });
#pragma unroll
      for (int i = 0; i < kKeys / 2; ++i) scores.x[i] = kept.at(i) ? scores.x[i] : 0;
    }
    return cuda::pack<T>(scores);
  }

 private:
  const WideParams& params_;
  const ForwardProblem& p_;
  Sequence sequence_;
  PackedRow own_[2];
  Range clear_;
};

}  // namespace fastattn::attention

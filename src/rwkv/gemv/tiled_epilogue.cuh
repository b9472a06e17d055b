// The tiled product's parameters, and the way from its sums to its result.
#pragma once

#include "cuda/ptx/barrier.cuh"
#include "cuda/ptx/wgmma.cuh"
#include "cuda/runtime/tensor_map.h"
#include "rwkv/gemv/tiled.h"
#include "rwkv/gemv/weight_tile.cuh"
#include "rwkv/members.cuh"

namespace fastattn::rwkv::tiles {

inline constexpr int kStrip = 128, kOwnOutputs = kStrip / 2;  // a tile's outputs, and a warpgroup's
inline constexpr int kStagedRows = 32;

struct Item {
  cuda::SequenceMap x, weights;
  StridedMatrix rx, mx;
  const Terms* terms;  // null unless the weights are bytes
  char* result;        // y if it `rounds`, or else the parts
  int64_t pitch;       // in bytes
  int32_t inputs, outputs, slices;
  uint32_t tiles;
  bool input_major, rounds;
  Activation activation;
};

struct Params {
  int32_t rows, row_tiles, slice;
  uint32_t tiles;
  TiledFinish finish;
  Item items[kMostProducts];
};

// TMA is slow to fill rows that do not exist, so the last tile ends with the last row, and does not
// store those of its rows that are `skipped`.
struct Task {
  const Item& item;
  int first_output, first_row, skipped, slice, first_input, end_input;
};

// What a warpgroup's sums pass through, to become rows of the result.
template <int kRows>
struct Staging {
  alignas(16) float sums[kStagedRows][kOwnOutputs + 4];
  Terms terms[kRows];
  alignas(16) float rx[kOwnOutputs], mx[kOwnOutputs];
  float blanks[kRows];  // what a row past a length gets, or kLive
};
inline constexpr float kLive = 1;

// From a warpgroup's sums to the result. It leaves the tensor cores idle, so what is the same for
// the whole tile is read once, and early.
template <class T, int kRows>
class Epilogue {
 public:
  // Starts the loads of the thread's share of the scales and terms.
  __device__ __forceinline__ Epilogue(const Params& params, const Task& task,
                                      Staging<kRows>& staging, int warp)
      : params_(params), task_(task), staging_(staging), warp_(warp) {
    const Item& item = task.item;
    if (item.terms == nullptr) return;
    const int m = first_output() + own() % kOwnOutputs;
    scale_ = load_scale(own() < kOwnOutputs ? item.rx : item.mx, m, m < item.outputs);
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      const int row = task.first_row + own() + i * cuda::kWarpgroupThreads;
      if (row >= params.rows) continue;
      const Terms* segment = item.terms + row;
      terms_[i] = *segment;
#pragma unroll 3
      for (int input = kTermsInputs; input < item.inputs && task.slice == 0;
           input += kTermsInputs) {
        const Terms more = *(segment += params.rows);
        terms_[i].scaled_sum += more.scaled_sum, terms_[i].sum += more.sum,
            terms_[i].offset += more.offset;
      }
    }
  }

  __device__ __forceinline__ void store(const cuda::Fragment<kRows>& sums) {
    const TiledFinish& finish = params_.finish;
    const bool has_blanks =
        finish.batch.lengths.data != nullptr || finish.batch.slots.data != nullptr;
    share(has_blanks);
    if (has_blanks || finish.base.data != nullptr) return store_rows<true>(sums, has_blanks);
    store_rows<false>(sums, false);
  }

 private:
  static constexpr int kOwnRows = ceil_div(kRows, cuda::kWarpgroupThreads);

  static __device__ __forceinline__ int own() {
    return static_cast<int>(threadIdx.x % cuda::kWarpgroupThreads);
  }
  [[nodiscard]] __device__ __forceinline__ int first_output() const {
    return task_.first_output + warp_ / 4 * kOwnOutputs;
  }
  __device__ __forceinline__ void sync_warpgroup() const {
    cuda::NamedBarrier{1 + warp_ / 4, cuda::kWarpgroupThreads}.sync();
  }
  template <class U>
  __device__ __forceinline__ void load(cuda::Chunk<U>& chunk, const StridedMatrix& rows, int row,
                                       int m) const {
    chunk.load(static_cast<const U*>(rows.data) + (task_.first_row + row) * rows.row_stride + m);
  }

  // A thread takes eight outputs of two rows from each kStagedRows.
  template <bool kFinishes>
  __device__ __forceinline__ void store_rows(const cuda::Fragment<kRows>& sums, bool has_blanks) {
    const Item& item = task_.item;
    const TiledFinish& finish = params_.finish;
    const bool bytes = item.terms != nullptr, rounds = kFinishes || item.rounds;
    const Activation activation = item.activation;
    const int column = own() % 8 * 8, m = first_output() + column;
    const int begin = task_.skipped, end = min(params_.rows, kRows),
              own_end = m < item.outputs ? end : 0;
    const int64_t pitch = item.pitch;
    char* const result = item.result +
                         (int64_t{task_.slice} * params_.rows + task_.first_row) * pitch +
                         m * (rounds ? sizeof(T) : sizeof(float));
    float* places[2];
#pragma unroll
    for (int half = 0; half < 2; ++half)
      places[half] =
          &staging_
               .sums[cuda::lane_column()][output_of(bytes && !item.input_major, warp_ % 4, half)];
#pragma unroll 1
    for (int first = begin / kStagedRows * kStagedRows; first < end; first += kStagedRows) {
      const int rows[2] = {first + own() / 8, first + own() / 8 + kStagedRows / 2};
      const auto exists = [&](int i) { return rows[i] >= begin && rows[i] < own_end; };
      cuda::Chunk<T> bases[2] = {};
      cuda::Chunk<float> gates[2] = {}, values[2];
      float blanks[2] = {kLive, kLive};
#pragma unroll
      for (int i = 0; kFinishes && i < 2; ++i) {
        if (finish.base.data != nullptr && exists(i)) load(bases[i], finish.base, rows[i], m);
        if (finish.gate.data != nullptr && exists(i)) load(gates[i], finish.gate, rows[i], m);
      }
      stage<0, kRows>(first, places, sums);
      sync_warpgroup();
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        values[i].load(&staging_.sums[rows[i] - first][column]);
        if (has_blanks) blanks[i] = staging_.blanks[rows[i]];
      }
      if (bytes) apply_scales(values, rows, column);
      sync_warpgroup();
      if (rounds) {
        if constexpr (!kFinishes) activate(activation, values);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const auto chunk = kFinishes
                                 ? finished(values[i], bases[i], gates[i], blanks[i])
                                 : cuda::Chunk<T>::of([&](int j) { return values[i].get(j); });
          if (exists(i)) chunk.store(reinterpret_cast<T*>(result + rows[i] * pitch));
        }
      } else {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          if (exists(i)) values[i].store(reinterpret_cast<float*>(result + rows[i] * pitch));
        }
      }
    }
  }

  __device__ __forceinline__ void share(bool has_blanks) {
    const bool bytes = task_.item.terms != nullptr;
    if (bytes)
      (own() < kOwnOutputs ? staging_.rx : staging_.mx)[own() % kOwnOutputs] =
          scale_.get(task_.item.rx.dtype);
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      const int own_row = own() + i * cuda::kWarpgroupThreads, row = task_.first_row + own_row;
      if (own_row >= min(params_.rows, kRows)) continue;
      // The first slice has the terms of the whole sum.
      if (bytes)
        staging_.terms[own_row] = task_.slice == 0 ? terms_[i] : Terms{terms_[i].unit, 0, 0, 0};
      if (!has_blanks) continue;
      const Batch& batch = params_.finish.batch;
      const Member member = batch.member(row / batch.tokens);
      staging_.blanks[own_row] = row % batch.tokens < member.length ? kLive : blank_value(member);
    }
  }

  // Registers have no addresses, so this searches the tile's rows for those from `first`.
  template <int kBegin, int kEnd>
  static __device__ __forceinline__ void stage(int first, float* const (&places)[2],
                                               const cuda::Fragment<kRows>& sums) {
    if constexpr (kEnd - kBegin > kStagedRows) {
      constexpr int kMiddle = (kBegin + kEnd) / 2;
      first < kMiddle ? stage<kBegin, kMiddle>(first, places, sums)
                      : stage<kMiddle, kEnd>(first, places, sums);
    } else {
#pragma unroll
      for (int i = 0; i < kStagedRows / 2; ++i) {
        const float* place = places[cuda::half_of(i)] + cuda::column_of(i) * (kOwnOutputs + 4);
        cuda::store_shared(cuda::shared_address(place), __float_as_uint(sums.x[kBegin / 2 + i]));
      }
    }
  }

  __device__ __forceinline__ void apply_scales(cuda::Chunk<float> (&values)[2],
                                               const int (&rows)[2], int column) const {
    cuda::Chunk<float> rx, mx;
    rx.load(&staging_.rx[column]);
    mx.load(&staging_.mx[column]);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const Terms terms = staging_.terms[rows[i]];
      values[i] = cuda::Chunk<float>::of(
          [&](int j) { return apply_terms(terms, values[i].get(j), rx.get(j), mx.get(j)); });
    }
  }

  // As result(), but with one branch for all eight.
  [[nodiscard]] __device__ __forceinline__ cuda::Chunk<T> finished(cuda::Chunk<float> value,
                                                                   const cuda::Chunk<T>& base,
                                                                   const cuda::Chunk<float>& gate,
                                                                   float blank) const {
    const TiledFinish& finish = params_.finish;
    const auto change = [&](const auto& to) { value = cuda::Chunk<float>::of(to); };
    if (finish.gate.data != nullptr)
      change([&](int i) { return value.get(i) * sigmoid(gate.get(i)); });
    change([&](int i) { return finish.scale * (base.get(i) + value.get(i)); });
    return blank == kLive ? cuda::Chunk<T>::of([&](int i) { return value.get(i); })
                          : cuda::Chunk<T>::of([&](int) { return blank; });
  }

  const Params& params_;
  const Task& task_;
  Staging<kRows>& staging_;
  int warp_;
  Terms terms_[kOwnRows] = {};
  cuda::AnyElement scale_;  // of rx in a warpgroup's first half, and mx in its second
};

}  // namespace fastattn::rwkv::tiles

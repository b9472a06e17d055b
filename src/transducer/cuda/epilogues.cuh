// The fused loss's four products: their shapes, and what becomes of their results.
//
// Each warp makes an epilogue for each of its items. It shows that the left operand of every step,
// hands it its 16 rows of each tile, and then finishes it.
#pragma once

#include "cuda/ptx/chunk.cuh"
#include "transducer/cuda/records.cuh"
#include "transducer/cuda/schedule.cuh"

namespace fastattn::transducer {

using Logits = cuda::Fragment<kTileColumns>;
inline constexpr int kOwnColumns = kTileColumns / 4;  // of a tile, for each thread

__device__ __forceinline__ int own_quad() { return cuda::lane_index() % 4; }

// The first of a thread's two rows, which are 8 apart.
template <class T>
__device__ __forceinline__ int own_row(const TileWork<T>& work, int warp) {
  return work.row * kTileRows + 16 * warp + cuda::lane_row();
}

// This thread's value for class v, or -1 if it is another thread's or another tile's.
__device__ __forceinline__ int own_value(int tile, int v) {
  const bool own = v >> 7 == tile && (v >> 3 & 3) == own_quad();
  return own ? (v >> 5 & 3) * 8 + (v & 7) : -1;
}

template <int kCount = kOwnColumns, int kFirst = 0>
__device__ __forceinline__ float pick(const Logits& z, int half, int c) {
  if constexpr (kCount == 1) {
    return z.x[element_of(half, kFirst)];
  } else {
    const float low = pick<kCount / 2, kFirst>(z, half, c),
                high = pick<kCount / 2, kFirst + kCount / 2>(z, half, c);
    return (c & kCount / 2) != 0 ? high : low;
  }
}

// Calls visit(j, half, value) for each of this thread's values of the tile that is duration j's.
template <class Visit>
__device__ __forceinline__ void for_each_duration(const Loss& loss, int tile, Logits& z,
                                                  const Visit& visit) {
  if (loss.durations.count == 0 || (tile + 1) * kTileColumns <= loss.classes) return;
#pragma unroll
  for (int c = 0; c < kOwnColumns; ++c) {
    const int j = tile * kTileColumns + own_column(own_quad(), c) - loss.classes;
    if (j < 0 || j >= loss.durations.count) continue;
    visit(j, 0, z.x[element_of(0, c)]);
    visit(j, 1, z.x[element_of(1, c)]);
  }
}

// Rounds a thread's two rows, and stores each run of 8 columns before `end` at place(half, column).
template <class T, class Place>
__device__ __forceinline__ void store_runs(const Logits& values, int tile, int end,
                                           const Place& place) {
#pragma unroll
  for (int c = 0; c < kOwnColumns; c += 8) {
    const int column = tile * kTileColumns + own_column(own_quad(), c);
    if (column >= end) continue;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      cuda::Chunk<T>::of([&](int i) {
        return values.x[element_of(half, c + i)];
      }).store(place(half, column));
    }
  }
}

// The bias of a thread's classes of a tile.
class TileBias {
 public:
  __device__ __forceinline__ TileBias(const TiledChunk& chunk, int tile) {
#pragma unroll
    for (int c = 0; c < kOwnColumns; c += 4) {
      values_[c / 4] = *reinterpret_cast<const float4*>(chunk.bias + tile * kTileColumns +
                                                        own_column(own_quad(), c));
    }
  }

  __device__ __forceinline__ void add_to(Logits& z) const {
#pragma unroll
    for (int i = 0; i < Logits::kSize; ++i) {
      const int c = i / 4 * 2 + i % 2;
      const float4& four = values_[c / 4];
      const float each[] = {four.x, four.y, four.z, four.w};
      z.x[i] += each[c % 4];
    }
  }

 private:
  float4 values_[kOwnColumns / 4];
};

// What most products have: a row for each node, and a sum along the rows of both operands.
struct NodeProduct {
  static constexpr Sum kSum = Sum::kAlongRows;
  static constexpr bool kTakesRows = false;

  static __device__ __forceinline__ ProductShape shape_of(const Buffer& left, const Buffer& right,
                                                          int nodes) {
    return {left, right, ceil_div(nodes, kImageSide), right.rows / kImageSide, left.slabs()};
  }
  template <class T>
  __device__ __forceinline__ void see(const Image<T>& /*left*/) const {}
  __device__ __forceinline__ void finish() const {}
};

// A row's node, as forward needs it.
struct RecordPlace {
  int index, label;  // -1 if there is none

  static __device__ __forceinline__ RecordPlace of(const TiledChunk& chunk, int row) {
    const Node node = chunk.rows.node(row);
    if (node.state != Node::kLive) return {-1, -1};
    return {node.index, label_of(chunk.problem.batch, chunk.rows.table, node)};
  }
};

// z = h . weightT in forward: a thread's two rows' running log-sum-exp, and their logits of the
// blank, the label and the durations.
template <class T>
class Normalizers : public NodeProduct {
 public:
  static constexpr bool kTakesRows = true;
  static __device__ __forceinline__ ProductShape shape(const TiledChunk& chunk, int nodes) {
    return shape_of(chunk.h, chunk.weight, nodes);
  }

  __device__ __forceinline__ Normalizers(const TiledChunk& chunk, RecordPlace first,
                                         RecordPlace second)
      : chunk_(chunk), index_{first.index, second.index}, label_{first.label, second.label} {}
  __device__ __forceinline__ Normalizers(const TiledChunk& chunk, const TileWork<T>& work, int warp)
      : Normalizers(chunk, RecordPlace::of(chunk, own_row(work, warp)),
                    RecordPlace::of(chunk, own_row(work, warp) + 8)) {}

  __device__ __forceinline__ void take(int tile, Logits& z) {
    TileBias(chunk_, tile).add_to(z);
    take_logits(tile, z);
  }

  // With their bias.
  __device__ __forceinline__ void take_logits(int tile, Logits& z) {
    const Loss& loss = chunk_.problem.loss;
    for_each_duration(loss, tile, z, [&](int j, int half, float& value) {
      if (index_[half] >= 0) loss.durations_of(index_[half])[j] = value;
      value = -cuda::kInfinity;
    });
    const int blank = own_value(tile, loss.blank);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float top = peak_[half];
#pragma unroll
      for (int c = 0; c < kOwnColumns; ++c) top = fmaxf(top, z.x[element_of(half, c)]);
      const float shift = raise(half, top);
      float sums[2] = {};
#pragma unroll
      for (int c = 0; c < kOwnColumns; ++c)
        sums[c % 2] += weight_below(shift, z.x[element_of(half, c)]);
      total_[half] += sums[0] + sums[1];
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (blank >= 0) blank_[half] = pick(z, half, blank);
      if (const int label = own_value(tile, label_[half]); label >= 0)
        emit_[half] = pick(z, half, label);
    }
  }

  __device__ __forceinline__ void finish() {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      raise(half, cuda::lanes_max<4>(peak_[half]));
      const auto sum = [](float own) { return cuda::lanes_sum<4>(own); };
      const NodeRecord record = make_record(peak_[half], sum(total_[half]), sum(blank_[half]),
                                            sum(emit_[half]), label_[half]);
      if (index_[half] >= 0 && own_quad() == 0) chunk_.problem.loss.saved[index_[half]] = record;
    }
  }

 private:
  // Moves the total to a new peak, and returns what to subtract from logits.
  __device__ __forceinline__ float raise(int half, float top) {
    const float shift = top == -cuda::kInfinity ? 0.0F : top;
    total_[half] *= weight_below(shift, peak_[half]);
    peak_[half] = top;
    return shift;
  }

  const TiledChunk& chunk_;
  int index_[2], label_[2];
  float peak_[2] = {-cuda::kInfinity, -cuda::kInfinity};
  float total_[2] = {}, blank_[2] = {}, emit_[2] = {};
};

// The same product in backward, which becomes dlogits.
template <class T>
class LogitGradients : public NodeProduct {
 public:
  static __device__ __forceinline__ ProductShape shape(const TiledChunk& chunk, int nodes) {
    return shape_of(chunk.h, chunk.weight, nodes);
  }

  __device__ __forceinline__ LogitGradients(const TiledChunk& chunk, const TileWork<T>& work,
                                            int warp)
      : chunk_(chunk),
        row_(own_row(work, warp)),
        rows_{chunk.gradients[row_], chunk.gradients[row_ + 8]} {}

  __device__ __forceinline__ void take(int tile, Logits& z) const {
    const Loss& loss = chunk_.problem.loss;
    TileBias(chunk_, tile).add_to(z);
#pragma unroll
    for (int i = 0; i < Logits::kSize; ++i) {
      const NodeGradient& own = rows_[cuda::half_of(i)];
      z.x[i] = own.spread * weight_below(own.peak, z.x[i]);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto subtract = [&](int v, float amount) {
        const int target = own_value(tile, v);
        if (target < 0) return;
#pragma unroll
        for (int c = 0; c < kOwnColumns; ++c) {
          if (c == target) z.x[element_of(half, c)] -= amount;
        }
      };
      subtract(loss.blank, rows_[half].blank);
      subtract(rows_[half].label, rows_[half].emit);
    }
    for_each_duration(loss, tile, z, [&](int j, int half, float& value) {
      value = rows_[half].of_duration(loss, j);
    });
    if (loss.clamp != cuda::kInfinity) {
#pragma unroll
      for (int i = 0; i < Logits::kSize; ++i) z.x[i] = rows_[cuda::half_of(i)].clip(z.x[i]);
    }
    store_runs<T>(z, tile, chunk_.dlogits.pitch, [&](int half, int v) {
      return tiled_place<T>(chunk_.dlogits, row_, v) + 8 * half * kImageSide;
    });
  }

 private:
  const TiledChunk& chunk_;
  int row_;
  NodeGradient rows_[2];
};

// dh = dlogits . weight
template <class T>
class JointGradients : public NodeProduct {
 public:
  static __device__ __forceinline__ ProductShape shape(const TiledChunk& chunk, int nodes) {
    return shape_of(chunk.dlogits, chunk.transposed_weight, nodes);
  }

  __device__ __forceinline__ JointGradients(const TiledChunk& chunk, const TileWork<T>& work,
                                            int warp)
      : dh_(chunk.h), row_(own_row(work, warp)) {}

  __device__ __forceinline__ void take(int tile, const Logits& values) const {
    store_runs<T>(values, tile, dh_.pitch, [&](int half, int feature) {
      return plain_place<T>(dh_, row_ + 8 * half, feature);
    });
  }

 private:
  const Buffer& dh_;
  int row_;
};

// dweight += dlogitsT . h, in slices of the nodes. The tiles of the first column also sum dbias,
// from their operand.
template <class T>
class WeightGradients {
 public:
  static constexpr Sum kSum = Sum::kDownRows;
  static constexpr bool kTakesRows = false;
  static __device__ __forceinline__ ProductShape shape(const TiledChunk& chunk, int nodes) {
    const int steps = ceil_div(nodes, kImageSide);
    const int columns = chunk.problem.dweight.data != nullptr ? chunk.h.slabs() : 1;
    return {chunk.dlogits, chunk.h, chunk.dlogits.slabs(),
            columns,       steps,   min(chunk.dweight.parts, steps)};
  }

  __device__ __forceinline__ WeightGradients(const TiledChunk& chunk, const TileWork<T>& work,
                                             int warp)
      : chunk_(chunk),
        slice_(work.slice),
        first_class_(work.row * kTileRows + warp / 4 * kImageSide),
        part_(warp % 4),
        sums_bias_(work.column == 0 && chunk.problem.dbias.data != nullptr) {}

  // Each of the image's four warps takes 16 of its nodes, and eight lanes share a node.
  __device__ __forceinline__ void see(const Image<T>& dlogits) {
    if (!sums_bias_) return;
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      const uint32_t inner =
          Image<T>::offset(4 * k + cuda::lane_index() / 8, cuda::lane_index() % 8 * 8);
      const uint4 bits = cuda::load_shared_16(dlogits.address(16 * part_, 0, inner));
      const cuda::Chunk<T> values{{bits.x, bits.y, bits.z, bits.w}};
#pragma unroll
      for (int i = 0; i < 8; ++i) bias_[i] += values.get(i);
    }
  }

  __device__ __forceinline__ void take(int tile, const Logits& values) const {
    if (!exists()) return;
    const PartialSums& sums = chunk_.dweight;
    float* own = sums.data + slice_ * sums.part_stride +
                 (first_class_ + 16 * part_ + cuda::lane_row()) * sums.class_stride +
                 tile * kTileColumns + cuda::lane_column();
#pragma unroll
    for (int i = 0; i < Logits::kSize; i += 2) {
      if (tile * kTileColumns + cuda::column_of(i) / kImageSide * kImageSide >= chunk_.h.pitch)
        break;
      cuda::add_to(own + 8 * cuda::half_of(i) * sums.class_stride + cuda::column_of(i),
                   float2{values.x[i], values.x[i + 1]});
    }
  }

  __device__ __forceinline__ void finish() {
    if (!sums_bias_ || !exists()) return;
    cuda::deal_sums<8, 8>(bias_);
    float* own = chunk_.dbias.data + (slice_ * kBiasParts + part_) * chunk_.dbias.part_stride;
    cuda::add_to(own + first_class_ + cuda::lane_index() % 8 * 8 + cuda::lane_index() / 8 * 2,
                 float2{bias_[0], bias_[1]});
  }

 private:
  [[nodiscard]] __device__ __forceinline__ bool exists() const {
    return first_class_ < chunk_.dlogits.pitch;
  }

  const TiledChunk& chunk_;
  int slice_, first_class_, part_;
  bool sums_bias_;
  float bias_[8] = {};
};

// Calls run(std::type_identity<Epilogue>()) for a pass's products, in order.
template <class T, class Run>
void for_each_product(const FusedProblem& problem, bool backward, const Run& run) {
  if (!backward) return run(std::type_identity<Normalizers<T>>());
  run(std::type_identity<LogitGradients<T>>());
  if (problem.dweight.data != nullptr || problem.dbias.data != nullptr)
    run(std::type_identity<WeightGradients<T>>());
  run(std::type_identity<JointGradients<T>>());
}

}  // namespace fastattn::transducer

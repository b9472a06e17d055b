// A warp's attention of 16 rows over some tiles of a paged cache, with its own stages in shared
// memory.
//
// An FP8 cache stays as it is there, and becomes fp16 in registers. A thread gets four neighbouring
// features out of every 16 that way, so its queries and results are in that order too.
#pragma once

#include "attention/cuda/common/online_softmax.cuh"
#include "attention/cuda/common/paged_rows.cuh"
#include "attention/cuda/decode/shares.cuh"
#include "cuda/ptx/fault.cuh"
#include "cuda/ptx/float8.cuh"
#include "cuda/ptx/mma.cuh"
#include "cuda/ptx/streaming.cuh"

namespace fastattn::attention {

template <class T, int kDim, bool kFloat8>
class Decoder {
 public:
  static constexpr int kWarps = kDim > 128 ? 2 : 4, kStages = 3, kKeys = decode_keys(kFloat8);
  static constexpr int kResident = kDim > 64 ? 2 : 3;  // blocks, as far as registers go
  using Operand = std::conditional_t<kFloat8, cuda::Half, T>;
  using Stored = std::conditional_t<kFloat8, uint8_t, T>;
  using Tile = cuda::Tile<Operand, kKeys, kFloat8 ? kDim / 2 : kDim>;
  struct Stage {
    Tile k, v;
  };
  using Shared = Stage[kWarps][kStages];

  // For the 16 rows from `row`.
  __device__ __forceinline__ Decoder(const DecodeParams& params, const Sequence& sequence,
                                     int kv_head, int row)
      : params_(params),
        p_(params.problem),
        stages_(own_stages()),
        sequence_(sequence),
        clear_(p_.band.keys(sequence, sequence.q_length - 1, 0)),
        kv_head_(kv_head) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int own = row + lane_row() + 8 * half;
      query_[half] = own / p_.group;
      head_[half] = kv_head * p_.group + own % p_.group;
    }
  }

  // Writes the result over these tiles to `slot` of the buffers, or if that is negative to out.
  __device__ __forceinline__ void run(Range tiles, int64_t slot, bool faulty) {
    const Range seen = p_.seen_keys(sequence_);
    keys_ = {seen.begin, min(seen.end, tiles.end * kKeys)};
    look_up(tiles.begin);
#pragma unroll 1
    for (int stage = 0; stage < kStages - 1; ++stage)
      faulty |= load(stage, tiles.begin + stage, tiles);
    float key_units[2];
    const Queries q = load_queries(key_units);
    OnlineSoftmax softmax;
    Fragment<kDim> out{};
    // load K, V (n + kStages - 1)   wait: own copies (n)   Q.Kt(n)   softmax(n)   P.V(n)
#pragma unroll 1
    for (int tile = tiles.begin, stage = 0; tile < tiles.end;
         ++tile, stage = stage + 1 < kStages ? stage + 1 : 0) {
      faulty |= load(stage > 0 ? stage - 1 : kStages - 1, tile + kStages - 1, tiles);
      cuda::wait_for_own_copy_groups<kStages - 1>();
      __syncwarp();
      Fragment<kKeys> scores = multiply_keys(q, stages_[stage].k);
      if constexpr (kFloat8) scores.scale_rows(key_units);
      mask(scores, tile * kKeys);
      add_values(softmax.template weigh<Operand>(scores, out), stages_[stage].v, out);
      __syncwarp();
    }
    if constexpr (kFloat8) out.scale(p_.value_scale(kv_head_));
    store(softmax, out, slot, __any_sync(cuda::kAllLanes, faulty));
  }

 private:
  using Queries = cuda::PackedFragment<Operand, kDim>;

  // By way of a shuffle, or ptxas would compute the address anew for each use, which is slow.
  static __device__ __forceinline__ Stage* own_stages() {
    const uint32_t address = cuda::shared_address(cuda::dynamic_shared<Shared>()[threadIdx.x / 32]);
    return static_cast<Stage*>(__cvta_shared_to_generic(__shfl_sync(cuda::kAllLanes, address, 0)));
  }

  // A fragment's element i is feature lane_feature() + feature_of(i).
  static __device__ __forceinline__ int lane_feature() { return (kFloat8 ? 2 : 1) * lane_column(); }
  static __device__ __forceinline__ constexpr int feature_of(int i) {
    return kFloat8 ? i / 8 * 16 + i / 4 % 2 * 2 : column_of(i);
  }

  // A lane takes each of the next 32 keys.
  __device__ __forceinline__ void look_up(int tile) {
    ahead_ = look_up_row(p_.pages, sequence_.batch, keys_, tile * kKeys + lane_index());
  }

  // Starts a group of copies, which is empty past the tiles. Returns whether a page is bad.
  __device__ __forceinline__ bool load(int stage, int tile, Range tiles) {
    constexpr int kAcross = Tile::kSlabColumns / 8, kPacked = 2 / sizeof(Stored);
    bool bad = false;
    if (tile < tiles.end) {
      const int first_lane = (tile - tiles.begin) * kKeys & 31;
      if (first_lane == 0) {
        const auto [page, row] = checked(p_.pages, ahead_);
        own_key_ = row >= 0 ? p_.k.row<Stored>(page, row, kv_head_) : nullptr;
        own_value_ = p_.v.row<Stored>(page, row, kv_head_);
        bad = row == CacheRow::kBadPage;
        if (bad) [[unlikely]]
          report_page(params_, sequence_.batch, tile * kKeys + lane_index());
        look_up(tile + 32 / kKeys);
      }
#pragma unroll
      for (int first = 0; first < kKeys; first += 32 / kAcross) {
        const int row = first + lane_index() / kAcross, column = lane_index() % kAcross * 8;
        const Stored* key = cuda::address_in_lane(own_key_, first_lane + row);
        const auto copy = [&](Tile& to, const Stored* from, int width) {
          cuda::copy_across_async<Tile, true>(
              to.address(0, 0, Tile::offset(row, column)), from + kPacked * column,
              key != nullptr ? width * static_cast<int>(sizeof(Stored)) - 2 * column : 0);
        };
        copy(stages_[stage].k, key, p_.head_dim);
        copy(stages_[stage].v, cuda::address_in_lane(own_value_, first_lane + row), p_.value_dim);
      }
    }
    cuda::commit_copies();
    return bad;
  }

  static __device__ __noinline__ void report_page(const DecodeParams& params, int batch, int key) {
    const PageTable& pages = params.problem.pages;
    cuda::record_fault(params.faults, pages.fault(batch, key / pages.page_size));
  }

  [[nodiscard]] __device__ __forceinline__ bool exists(int half) const {
    return query_[half] < sequence_.q_length;
  }
  template <class Element>
  [[nodiscard]] __device__ __forceinline__ Element* row_of(const Rows& rows, int half) const {
    return rows.row<Element>(sequence_.batch, sequence_.q_start + query_[half], head_[half]);
  }

  // With FP8, each row's products must be multiplied by its entry of `units`.
  __device__ __forceinline__ Queries load_queries(float (&units)[2]) const {
    Queries q;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto* row = reinterpret_cast<const uint32_t*>(row_of<T>(p_.q, half) + lane_feature());
      const int columns = exists(half) ? p_.head_dim : 0;
#pragma unroll
      for (int i = 2 * half; i < kDim / 2; i += 4)
        q.block[i / 8].x[i / 2 % 4] = feature_of(i) < columns ? __ldcg(row + feature_of(i) / 2) : 0;
      units[half] = kFloat8 ? p_.key_scale(kv_head_) : 1.0F;
      if constexpr (!std::is_same_v<T, Operand>) units[half] *= convert_to_halves(q, half);
    }
    return q;
  }

  // Divides a row of bf16 by the power of two that it returns, so that fp16 holds the largest
  // elements, and all within 2^31 of them, exactly.
  static __device__ __forceinline__ float convert_to_halves(Queries& q, int half) {
    uint32_t largest = 0;
#pragma unroll
    for (int i = half; i < kDim / 4; i += 2)
      largest = __vmaxu2(largest, q.block[i / 4].x[i % 4] & 0x7FFF7FFF);
    const float2 pair = cuda::unpack_pair<T>(largest);
    const int exponent = max(__float_as_int(cuda::lanes_max<4>(fmaxf(pair.x, pair.y))) >> 23, 27);
    const int shift = min(exponent, 255) - 127 - 14;
    const float factor = __int_as_float((127 - shift) << 23);
#pragma unroll
    for (int i = half; i < kDim / 4; i += 2) {
      const float2 own = cuda::unpack_pair<T>(q.block[i / 4].x[i % 4]);
      q.block[i / 4].x[i % 4] = cuda::pack_pair<Operand>(own.x * factor, own.y * factor);
    }
    return __int_as_float((127 + shift) << 23);
  }

  static __device__ __forceinline__ uint32_t low_halves(uint32_t four) {
    return cuda::float8_to_halves(four);
  }
  static __device__ __forceinline__ uint32_t high_halves(uint32_t four) {
    return cuda::float8_to_halves(four >> 16);
  }

  static __device__ __forceinline__ Fragment<kKeys> multiply_keys(const Queries& q, const Tile& k) {
    Fragment<kKeys> scores{};
    if constexpr (kFloat8) {
#pragma unroll
      for (int step = 0; step < kDim / 16; step += 2) {
#pragma unroll
        for (int key = 0; key < kKeys; key += 16) {
          const cuda::Block bytes = cuda::load_right<cuda::Sum::kAlongRows>(k, key, 8 * step);
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            const uint32_t keys[] = {low_halves(bytes.x[i]), high_halves(bytes.x[i])};
            cuda::mma<Operand>(&scores.x[key / 2 + i / 2 * 4], q.block[step + i % 2], keys);
          }
        }
      }
    } else {
      Fragment<kKeys> odd{};  // a second sum halves the chain of latencies
#pragma unroll
      for (int step = 0; step < kDim / 16; ++step) {
        cuda::mma_block<T, T>(step % 2 == 0 ? scores.x : odd.x, q.block[step],
                              cuda::load_right<cuda::Sum::kAlongRows>(k, 0, 16 * step));
      }
#pragma unroll
      for (int i = 0; i < kKeys / 2; ++i) scores.x[i] += odd.x[i];
    }
    return scores;
  }

  // The tensor cores would truncate a long row's sums, and there is time to round them here.
  static __device__ __forceinline__ void add_values(
      const cuda::PackedFragment<Operand, kKeys>& weights, const Tile& v, Fragment<kDim>& out) {
#pragma unroll
    for (int column = 0; column < Tile::kColumns; column += 16) {
      float part[kFloat8 ? 16 : 8] = {};
#pragma unroll
      for (int key = 0; key < kKeys; key += 16) {
        const cuda::Block values = cuda::load_right<cuda::Sum::kDownRows>(v, column, key);
        if constexpr (kFloat8) {
          // A word has two features of two keys. One product takes the even features, one the odd.
#pragma unroll
          for (int j = 0; j < 2; ++j) {
            const uint32_t first = __byte_perm(values.x[2 * j], 0, 0x3120),
                           second = __byte_perm(values.x[2 * j + 1], 0, 0x3120);
            cuda::mma_block<Operand, Operand>(
                &part[8 * j], weights.block[key / 16],
                {{low_halves(first), low_halves(second), high_halves(first), high_halves(second)}});
          }
        } else {
          cuda::mma_block<T, T>(part, weights.block[key / 16], values);
        }
      }
#pragma unroll
      for (int i = 0; i < (kFloat8 ? 16 : 8); ++i) {
        if constexpr (kFloat8) out.x[column + i] += part[(i & 10) + i % 2 * 4 + i / 4 % 2];
        if constexpr (!kFloat8) out.x[column / 2 + i] += part[i];
      }
    }
  }

  __device__ __forceinline__ void mask(Fragment<kKeys>& scores, int first_key) const {
    const bool hides = first_key < clear_.begin || first_key + kKeys > clear_.end;
    if (!hides && !params_.has_options) [[likely]]
      return scores.scale(p_.scale);
    const auto locate = [&](int i) {
      const bool upper = half_of(i) == 0;
      return ScorePlace{upper ? head_[0] : head_[1], upper ? query_[0] : query_[1],
                        first_key + lane_column() + column_of(i)};
    };
    apply_options<T, kDecodeOptions>(
        p_, ScatteredPlaces<kKeys / 2, decltype(locate)>{{}, sequence_, locate}, hides, scores,
        [](int, float) {}, NoStagedBias{});
  }

  __device__ __forceinline__ void store(const OnlineSoftmax& softmax, const Fragment<kDim>& out,
                                        int64_t slot, bool faulty) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (slot >= 0) {
        const float sum = softmax.sum(half);
        if (!exists(half)) continue;
        const int64_t row = slot + lane_row() + 8 * half;
        params_.buffers.totals[row] = {softmax.peak(half), faulty ? nanf("") : sum};
        auto* to = reinterpret_cast<float2*>(params_.buffers.out + row * kDim + lane_feature());
#pragma unroll
        for (int i = 2 * half; i < kDim / 2; i += 4)
          to[feature_of(i) / 2] = {out.x[i], out.x[i + 1]};
        continue;
      }
      RowTotal total =
          softmax.total(half, p_.sinks.data != nullptr ? p_.sinks[head_[half]] : -cuda::kInfinity);
      if (faulty) total = {nanf(""), nanf("")};
      if (!exists(half)) continue;
      if (p_.lse.data != nullptr) *row_of<float>(p_.lse, half) = total.lse;
      auto* to = reinterpret_cast<uint32_t*>(row_of<T>(p_.out, half) + lane_feature());
#pragma unroll
      for (int i = 2 * half; i < kDim / 2; i += 4) {
        if (feature_of(i) < p_.value_dim)
          to[feature_of(i) / 2] =
              cuda::pack_pair<T>(out.x[i] * total.factor, out.x[i + 1] * total.factor);
      }
    }
  }

  const DecodeParams& params_;
  const ForwardProblem& p_;
  Stage* stages_;
  Sequence sequence_;
  Range clear_;  // the keys that all its queries see, as far as the band goes
  int kv_head_, query_[2], head_[2];
  Range keys_{};  // that it reads
  // This lane's key, or null, and its next, which is not yet checked.
  const Stored *own_key_ = nullptr, *own_value_ = nullptr;
  CacheRow ahead_{};
};

}  // namespace fastattn::attention

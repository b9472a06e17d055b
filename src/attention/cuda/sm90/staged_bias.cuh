// A bias on its way to the warps that add it.
#pragma once

#include <bit>
#include <type_traits>

#include "attention/cuda/common/scores.cuh"
#include "cuda/ptx/chunk.cuh"
#include "cuda/ptx/mma.cuh"
#include "cuda/ptx/shared_memory.cuh"

namespace fastattn::attention {

// A warp's 16 rows, from `first`, of a tile of queries by keys that has arrived.
template <class Tile, bool kTransposed = false>
struct SharedBias {
  static constexpr bool kExists = true;
  using T = Tile::Element;

  const Tile& tile;
  int first;

  // scores = factor * scores + bias
  template <int kColumns>
  __device__ __forceinline__ void add(Fragment<kColumns>& scores, float factor) const {
    constexpr cuda::Sum kAxis = kTransposed ? cuda::Sum::kDownRows : cuda::Sum::kAlongRows;
#pragma unroll
    for (int column = 0; column < kColumns; column += 16) {
      const cuda::Block block = cuda::load_left<kAxis>(tile, first, column);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const float2 bias = cuda::unpack_pair<T>(with_infinities(block.x[j]));
        float* pair = &scores.x[column / 2 + 2 * j];
        pair[0] = fmaf(pair[0], factor, bias.x);
        pair[1] = fmaf(pair[1], factor, bias.y);
      }
    }
  }

  // Replaces the values that hide their keys by -inf. In fp16 there is no other. In bf16 they are
  // those with an excess over the last that does not hide, and their product with that overflows.
  static __device__ __forceinline__ uint32_t with_infinities(uint32_t pair) {
    if constexpr (std::is_same_v<T, cuda::Half>) return pair;
    using Pair = cuda::Pair<cuda::Bfloat>;
    constexpr uint32_t kLastVisible = (std::bit_cast<uint32_t>(kHiddenBias) - 1) >> 16;
    const auto as_pair = [](uint32_t bits) { return *reinterpret_cast<const Pair*>(&bits); };
    const Pair bias = as_pair(pair), minus_one = as_pair(0xBF80BF80);
    const Pair excess = __hfma2_relu(bias, minus_one, as_pair(kLastVisible * 0x10001));
    const Pair result = __hfma2(excess, bias, bias);
    return *reinterpret_cast<const uint32_t*>(&result);
  }
};

// A warp's own part, which it fetches a step ahead.
template <cuda::Float16Bit T, bool kTransposed, int kColumns>
class StagedBias {
 public:
  static constexpr bool kExists = true;

  // Starts to copy what the fragment at `site` needs, were its columns to begin at `column`.
  __device__ __forceinline__ void start(const ForwardProblem& p, const Site& site, int column) {
    if (!p.has_chunked_bias()) return;
    constexpr int kLanesPerRow = Tile::kSlabColumns / 8, kRowsPerPass = 32 / kLanesPerRow;
    const int own_row = lane_index() / kLanesPerRow, own_column = lane_index() % kLanesPerRow * 8;
    const int query = (kTransposed ? column : site.row) + own_row,
              key = (kTransposed ? site.row : column) + own_column;
    const uint16_t* from = static_cast<const uint16_t*>(p.bias.data) +
                           p.bias.offset(site.sequence.batch, site.head, query, 0) + key;
    const int rows = site.sequence.q_length - query, keys = site.sequence.k_length - key;
    const auto place = [&](int r, int c) {
      return tile_.address(r / 16 * 16, c, Tile::offset(r % 16 + own_row, own_column));
    };
    __syncwarp();
    if (rows + own_row >= Tile::kRows && keys + own_column >= Tile::kColumns) {
#pragma unroll
      for (int r = 0; r < Tile::kRows;
           r += kRowsPerPass, from += kRowsPerPass * p.bias.query_stride) {
#pragma unroll
        for (int c = 0; c < Tile::kColumns; c += Tile::kSlabColumns)
          cuda::copy_prefix_async(place(r, c), from + c, 16);
      }
      return;
    }
#pragma unroll 1
    for (int r = 0; r < Tile::kRows;
         r += kRowsPerPass, from += kRowsPerPass * p.bias.query_stride) {
#pragma unroll
      for (int c = 0; c < Tile::kColumns; c += Tile::kSlabColumns) {
        cuda::copy_elements_async(place(r, c), from + c, r < rows ? min(max(keys - c, 0), 8) : 0,
                                  [&] { return r + 1 == rows || p.bias.query_stride == 0; });
      }
    }
  }

  __device__ __forceinline__ void add(Fragment<kColumns>& scores, float factor) const {
    cuda::wait_for_own_copies();
    __syncwarp();
    SharedBias<Tile, kTransposed>{tile_, 0}.add(scores, factor);
  }

 private:
  using Tile =
      std::conditional_t<kTransposed, cuda::Tile<T, kColumns, 16>, cuda::Tile<T, 16, kColumns>>;
  Tile tile_;  // queries by keys
};

// Any other bias is read in place. Backward has too few warps to hide the wait for device memory.
template <int kQueries>
struct PrefetchedBias : NoStagedBias {
  __device__ __forceinline__ void start(const ForwardProblem& p, const Site& site, int column) {
    if (p.bias.batch_stride == 0 || site.row >= site.sequence.k_length) return;
    const int bytes = p.bias.dtype == FASTATTN_DTYPE_FLOAT32 ? 4 : 2;
#pragma unroll
    for (int offset = 0; offset < kQueries; offset += 32) {
      const int query = min(column + offset + lane_index(), site.sequence.q_length - 1);
      cuda::prefetch_line(static_cast<const char*>(p.bias.data) +
                          p.bias.offset(site.sequence.batch, site.head, query, site.row) * bytes);
    }
  }
};

template <class T, Features kFeatures, bool kTransposed, int kColumns>
using BiasStage =
    std::conditional_t<(kFeatures & kChunkedBias) != 0, StagedBias<T, kTransposed, kColumns>,
                       std::conditional_t<kTransposed && (kFeatures & kOtherBias) != 0,
                                          PrefetchedBias<kColumns>, NoStagedBias>>;

}  // namespace fastattn::attention

// A block looks at one tile. A thread takes one key and 32 queries, and makes a word of their bits.
// Fetching code is most of a small call's time, so little is unrolled.
#include <algorithm>

#include "attention/cuda/common/tile_map.h"
#include "cuda/ptx/numeric.cuh"
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/launch.cuh"

namespace fastattn::attention {
namespace {

constexpr int kMostQueries = 3 * kCell, kMostKeys = 2 * kCell;
constexpr int kAtOnce = 16;  // loads in flight

// The extents of a TileTable. They are all 0 if it is absent.
struct Extents {
  int32_t batch, heads, queries, keys;

  static Extents of(const ForwardProblem& p, TileSize tile, MaskAxes axes) {
    return {axes.batch ? p.batch : 1, axes.head ? p.heads : 1,
            axes.query ? ceil_div(p.queries.max_length, tile.queries) : 1,
            ceil_div(p.keys.max_length, tile.keys)};
  }
  [[nodiscard]] double count() const { return double{1} * batch * heads * queries * keys; }
  [[nodiscard]] TileTable table(uint8_t* data) const {
    if (keys == 0) return {};
    const auto stride = [](int32_t extent, int64_t inner) {
      return static_cast<uint32_t>(extent > 1 ? inner : 0);
    };
    return {data, stride(batch, int64_t{heads} * queries * keys),
            stride(heads, int64_t{queries} * keys), stride(queries, keys)};
  }
};

struct Layout {
  Extents kinds, cells;

  [[nodiscard]] double bytes(TileSize tile) const {
    const int payload = tile.queries * tile.keys / 8;
    return kinds.count() * (payload + 1) + cells.count();
  }
};

MaskAxes either(MaskAxes a, MaskAxes b) {
  return {a.batch || b.batch, a.head || b.head, a.query || b.query};
}

MaskAxes axes_of(const ScoreTensor& tensor) {
  return {tensor.batch_stride != 0, tensor.head_stride != 0, tensor.query_stride != 0};
}

// A block that covers all of an axis has no edge within it.
bool has_whole_cells(const ForwardProblem& p) {
  const BlockMask& mask = p.block_mask;
  return mask.exists() && (mask.queries % kCell == 0 || mask.queries >= p.queries.max_length) &&
         (mask.keys % kCell == 0 || mask.keys >= p.keys.max_length);
}

bool has_masks_by_query(const ForwardProblem& p) {
  return p.mask.query_stride != 0 || (!has_whole_cells(p) && p.block_mask.blocks.query_stride != 0);
}

// Looking through a bias takes as long as adding it, unless many queries or heads share it.
bool looks_through_bias(const ForwardProblem& p) {
  if (p.bias.data == nullptr) return false;
  if (p.bias.query_stride == 0) return p.bias.head_stride == 0 || !has_masks_by_query(p);
  return p.bias.head_stride == 0 && p.heads >= 4;
}

Layout layout_of(const ForwardProblem& p, TileSize tile) {
  Layout layout{};
  const bool folds_blocks = p.block_mask.exists() && !has_whole_cells(p);
  if (p.has(kKeyMask) || p.has(kMask) || looks_through_bias(p) || folds_blocks) {
    MaskAxes axes = axes_of(p.mask);
    axes.batch |= p.has(kKeyMask) && p.batch > 1 && (p.keys.ragged || p.key_mask.batch_stride != 0);
    if (looks_through_bias(p)) axes = either(axes, axes_of(p.bias));
    if (folds_blocks) axes = either(axes, axes_of(p.block_mask.blocks));
    layout.kinds = Extents::of(p, tile, axes);
  }
  if (has_whole_cells(p)) layout.cells = Extents::of(p, tile, axes_of(p.block_mask.blocks));
  return layout;
}

// Enough for any strides.
int64_t room_for(const ForwardProblem& p, TileSize tile) {
  if ((p.features() & (kMasks | kBiases)) == 0) return 0;
  const bool has_cells = p.block_mask.queries % kCell == 0 && p.block_mask.keys % kCell == 0;
  Layout layout{};
  if (!has_cells || (p.features() & (kKeyMask | kMask | kBiases)) != 0)
    layout.kinds =
        Extents::of(p, tile, has_cells ? p.mask_axes : either(p.mask_axes, p.block_axes));
  if (p.block_mask.exists()) layout.cells = Extents::of(p, tile, p.block_axes);
  double bytes = layout.bytes(tile);
  if (p.bias.data != nullptr) {  // it may have heads in place of queries
    layout.kinds = Extents::of(p, tile, {p.mask_axes.batch || p.block_axes.batch, true, false});
    bytes = std::max(bytes, layout.bytes(tile));
  }
  const int64_t most = std::min<int64_t>(most_quadratic_bytes(p), INT32_MAX);
  return static_cast<int64_t>(std::min(bytes, static_cast<double>(most)));
}

struct Params {
  ForwardProblem problem;  // with only the masks and the bias that go into `kinds`
  BlockMask cell_mask;
  TileMap map;
  Layout layout;
  TileSize tile;
  uint32_t kind_count, cell_count;
  bool transposed, by_query;
  ScheduleHeader* header;  // to clear, if any
};

__device__ __noinline__ Sequence placed(const ForwardProblem& p, int batch) {
  return place_alone(p.layout(), batch).sequence(batch);
}

// The part of a tile that lies within the lengths.
struct Window {
  Sequence sequence;
  int head, query, key;  // the first
  int queries, keys;

  __device__ Window(const Params& params, const Extents& extents, uint32_t index) {
    const ForwardProblem& p = params.problem;
    const auto take = [&](uint32_t extent) {
      const uint32_t value = index % extent;
      index /= extent;
      return static_cast<int>(value);
    };
    key = take(extents.keys) * params.tile.keys;
    query = take(extents.queries) * params.tile.queries;
    head = take(extents.heads);
    const auto batch = static_cast<int>(index);
    sequence = {batch, 0, p.queries.max_length, 0, p.keys.max_length};
    if (extents.batch == p.batch && p.layout().has_tables()) sequence = placed(p, batch);
    queries = min(sequence.q_length - query, params.tile.queries);
    keys = min(sequence.k_length - key, params.tile.keys);
  }
};

__device__ __noinline__ void find_cells(const Params& params, uint32_t index) {
  const Window at(params, params.layout.cells, index);
  uint32_t shown = 0, hidden = 0;
  for (int i = 0; i * kCell < at.queries; ++i) {
    for (int j = 0; j * kCell < at.keys; ++j) {
      const bool shows = params.cell_mask.shows(at.sequence.batch, at.head, at.query + i * kCell,
                                                at.key + j * kCell);
      (shows ? shown : hidden) |= 1U << (2 * i + j);
    }
  }
  params.map.cells.data[index] = shown != 0 ? kAllCells & ~hidden : 0;
}

// A thread's scores.
struct Strip {
  int batch, head, query, key;
  int count;  // of its queries that exist

  // Calls body(bit, value) for each of those. It may repeat the last with bits beyond them.
  template <class Element, class Body>
  __device__ __forceinline__ void read(const ScoreTensor& tensor, const Body& body) const {
    const Element* from =
        static_cast<const Element*>(tensor.data) + tensor.offset(batch, head, query, key);
    if (tensor.query_stride == 0) return body(~0U, *from);
#pragma unroll 1
    for (int first = 0; first < count; first += kAtOnce) {
      // In whole registers, or each load would wait to be packed with the one before.
      using Raw = std::conditional_t<sizeof(Element) == 1, uint8_t,
                                     std::conditional_t<sizeof(Element) == 2, uint16_t, uint32_t>>;
      uint32_t values[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        values[i] =
            *reinterpret_cast<const Raw*>(from + min(first + i, count - 1) * tensor.query_stride);
      cuda::pin(values);
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const auto raw = static_cast<Raw>(values[i]);
        body(1U << i << first, *reinterpret_cast<const Element*>(&raw));
      }
    }
  }
};

__device__ __noinline__ uint32_t shown_by_blocks(const BlockMask& mask, Strip strip) {
  uint32_t shown = 0;
#pragma unroll 1
  for (int i = 0; i < strip.count; ++i)
    shown |= (mask.shows(strip.batch, strip.head, strip.query + i, strip.key) ? 1U : 0U) << i;
  return shown;
}

using Bits = uint32_t[kMostQueries / 32][kMostKeys];

// Rearranges the bits in the order of fragments.
__device__ void write_bits(const Params& params, const Bits& bits, uint8_t* payload) {
  const auto [queries, keys] = params.tile;
  const int rows = params.transposed ? keys : queries, columns = params.transposed ? queries : keys;
#pragma unroll 1
  for (auto i = static_cast<int>(threadIdx.x); i < 4 * rows; i += static_cast<int>(blockDim.x)) {
    const int lane = i / 2 % 32, row = i / 64 * 16 + i % 2 * 8 + lane / 4, first = lane % 4 * 2;
    uint32_t word = 0;
    if (params.transposed) {
#pragma unroll 1
      for (int j = 0; j < columns / 32; ++j) {
        const uint32_t pairs = bits[j][row] >> first & 0x03030303;
        word |= pairs * 0x01041040 >> 24 << 8 * j;  // gathers the four in the top byte
      }
    } else {
#pragma unroll 2
      for (int j = 0; j < columns / 8; ++j) {
        const uint2 pair = *reinterpret_cast<const uint2*>(&bits[row / 32][8 * j + first]);
        word |= ((pair.x >> row % 32 & 1) + 2 * (pair.y >> row % 32 & 1)) << 2 * j;
      }
    }
    if (columns > kCell) {
      reinterpret_cast<uint32_t*>(payload)[i] = word;
    } else {
      reinterpret_cast<uint16_t*>(payload)[i] = static_cast<uint16_t>(word);
    }
  }
}

template <class Bias>
__device__ void find_kind(const Params& params, uint32_t index) {
  __shared__ alignas(8) Bits bits;
  const ForwardProblem& p = params.problem;
  const TileMap& map = params.map;
  const Window at(params, params.layout.kinds, index);
  const auto thread = static_cast<int>(threadIdx.x);
  const int key = thread & (params.tile.keys - 1),
            word = thread / kCell >> params.tile.keys / kMostKeys;
  // Without a query axis, the tile stands for all that have its keys.
  const int count = key >= at.keys    ? 0
                    : params.by_query ? min(max(at.queries - 32 * word, 0), 32)
                                      : 32;
  const Strip strip{at.sequence.batch, at.head, at.query + 32 * word, at.key + key, count};
  const uint32_t existing = __funnelshift_lc(~0U, 0, count);

  uint32_t visible = existing, biased = 0;
  float bias = 0;
  if (count > 0) {
    uint8_t passes = 1;
    if (p.has(kKeyMask))
      passes = *p.key_mask.row<uint8_t>(strip.batch, at.sequence.k_start + strip.key, 0);
    if (p.has(kMask))
      strip.read<uint8_t>(p.mask,
                          [&](uint32_t bit, uint8_t value) { visible &= value == 0 ? ~bit : ~0U; });
    if (p.bias.data != nullptr) {
      strip.read<Bias>(p.bias, [&](uint32_t bit, Bias value) {
        bias = static_cast<float>(value);
        visible &= bias <= kHiddenBias ? ~bit : ~0U;
        biased |= bias != 0 ? bit : 0;
      });
    }
    if (p.has(kBlockMask)) visible &= shown_by_blocks(p.block_mask, strip);
    if (passes == 0) visible = 0;
  }
  bits[word][key] = visible;

  const auto any = [](uint32_t own) { return __syncthreads_or(own != 0 ? 1 : 0) != 0; };
  const bool shows = any(visible), hides = any(existing & ~visible), biases = any(visible & biased);
  uint32_t kind = kAllCells;
  if (hides || (biases && map.biases_keys)) kind |= kHasPayload;
  if (biases && !map.biases_keys) kind |= kReadsBias;
  if (thread == 0) map.kinds.data[index] = shows ? kind : 0;
  if (!shows || (kind & kHasPayload) == 0) return;
  uint8_t* const payload = map.payloads + size_t{index} * blockDim.x * sizeof(uint32_t);
  if (!map.biases_keys) return write_bits(params, bits, payload);
  if (word == 0) reinterpret_cast<float*>(payload)[key] = visible != 0 ? bias : -cuda::kInfinity;
}

// After the blocks that find kinds, a thread finds a tile's cells.
template <class Bias>
__global__ void __launch_bounds__(kMostQueries* kMostKeys / 32, 2)
    map_kernel(const __grid_constant__ Params params) {
  cuda::release_next_kernel();
  if (blockIdx.x < params.kind_count) {
    find_kind<Bias>(params, blockIdx.x);
  } else if (const uint32_t index = (blockIdx.x - params.kind_count) * blockDim.x + threadIdx.x;
             index < params.cell_count) {
    find_cells(params, index);
  }
  if (blockIdx.x != gridDim.x - 1) return;
  if (params.header != nullptr && threadIdx.x == 0) *params.header = {};
  cuda::wait_for_previous_kernel();
}

}  // namespace

bool has_tile_map(const ForwardProblem& problem, TileSize tile) {
  const double bytes = layout_of(problem, tile).bytes(tile);
  return bytes > 0 && bytes <= static_cast<double>(room_for(problem, tile));
}

bool has_key_bias(const ForwardProblem& problem) {
  return looks_through_bias(problem) && problem.bias.query_stride == 0 &&
         !has_masks_by_query(problem);
}

TileMap take_tile_map(const ForwardProblem& problem, TileSize tile, WorkspaceCutter& cutter) {
  auto* const memory = cutter.take<uint8_t>(room_for(problem, tile));
  TileMap map{};
  const bool fits = memory != nullptr && has_tile_map(problem, tile);
  if (problem.bias.data != nullptr && !(fits && looks_through_bias(problem)))
    map.everywhere = kReadsBias;
  if (!fits) return map;
  const Layout layout = layout_of(problem, tile);
  const auto kinds = static_cast<int64_t>(layout.kinds.count());
  map.payloads = memory;
  uint8_t* const bytes = memory + kinds * (tile.queries * tile.keys / 8);
  map.kinds = layout.kinds.table(bytes);
  map.cells = layout.cells.table(bytes + kinds);
  map.biases_keys = has_key_bias(problem);
  return map;
}

bool fill_tile_map(const ForwardProblem& problem, TileSize tile, bool transposed,
                   const TileMap& map, ScheduleHeader* header, bool overlaps,
                   const Launch& launch) {
  if (map.payloads == nullptr) return false;
  const Layout layout = layout_of(problem, tile);
  Params params{problem,
                {},
                map,
                layout,
                tile,
                static_cast<uint32_t>(layout.kinds.count()),
                static_cast<uint32_t>(layout.cells.count()),
                transposed,
                false,
                map_prepares(problem, map) ? header : nullptr};
  if (has_whole_cells(problem)) std::swap(params.cell_mask, params.problem.block_mask);
  if (!looks_through_bias(problem)) params.problem.bias = {};
  const ForwardProblem& own = params.problem;
  params.by_query = has_masks_by_query(problem) || own.bias.query_stride != 0;
  const int threads = tile.queries * tile.keys / 32;
  const cuda::Grid grid{params.kind_count + ceil_div<int64_t>(params.cell_count, threads), threads,
                        0, overlaps};
  cuda::with_float_type(own.bias.data != nullptr ? own.bias.dtype : own.dtype,
                        [&]<class Bias>(Bias) {
                          cuda::launch_kernel<map_kernel<Bias>>(grid, launch.stream, params);
                        });
  return true;
}

}  // namespace fastattn::attention

#include <algorithm>

#include "attention/cuda/common/tile_map.h"
#include "cuda/ptx/numeric.cuh"
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/launch.cuh"

namespace fastattn::attention {
namespace {

constexpr int kThreads = 512, kWarps = kThreads / 32;
constexpr int kMostQueries = 3 * kCell, kMostKeys = 2 * kCell;
constexpr int kRows = kCell / kWarps;  // that a warp has in flight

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
  bool transposed;
};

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
    sequence = extents.batch == p.batch
                   ? place_alone(p.layout(), batch).sequence(batch)
                   : Sequence{0, 0, p.queries.max_length, 0, p.keys.max_length};
    queries = min(sequence.q_length - query, params.tile.queries);
    keys = min(sequence.k_length - key, params.tile.keys);
  }
};

__device__ void find_cells(const Params& params, uint32_t index) {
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

// What the scores that a thread has looked at are like.
struct Findings {
  bool shown = false, hidden = false, biased = false;

  __device__ void add(bool exists, bool visible, float bias) {
    shown |= visible;
    hidden |= exists && !visible;
    biased |= visible && bias != 0;
  }
};

using Bits = uint32_t[kMostQueries][kMostKeys / 32];  // of the keys, for each query

__device__ bool passes_key_mask(const ForwardProblem& p, const Window& at, int key) {
  return key < at.keys &&
         (!p.has(kKeyMask) ||
          *p.key_mask.row<uint8_t>(at.sequence.batch, at.sequence.k_start + at.key + key, 0) != 0);
}

// Loads the elements of kCount rows that lie kWarps apart, for every 32nd key. What lies outside
// the window repeats its edge, so that no load waits for a branch.
template <class Element, int kCount, int kWords>
__device__ __forceinline__ void load_rows(const ScoreTensor& tensor, const Window& at, int row,
                                          Element (&values)[kCount][kWords]) {
  const Element* first = static_cast<const Element*>(tensor.data) +
                         tensor.offset(at.sequence.batch, at.head, at.query, at.key);
#pragma unroll
  for (int r = 0; r < kCount; ++r) {
    const Element* line = first + min(row + r * kWarps, at.queries - 1) * tensor.query_stride;
#pragma unroll
    for (int word = 0; word < kWords; ++word)
      values[r][word] = line[min(32 * word + cuda::lane_index(), at.keys - 1) * tensor.key_stride];
  }
}

// A warp looks at those rows. Calls found(row, word, visible, bias) in each lane.
template <class Bias, int kCount, int kWords, class Found>
__device__ __forceinline__ void look_at_rows(const ForwardProblem& p, const Window& at, int row,
                                             const Found& found) {
  uint8_t mask[kCount][kWords] = {};
  Bias bias[kCount][kWords] = {};
  if (p.has(kMask)) load_rows(p.mask, at, row, mask);
  if (p.bias.data != nullptr) load_rows(p.bias, at, row, bias);
  bool passes[kWords];
#pragma unroll
  for (int word = 0; word < kWords; ++word)
    passes[word] = passes_key_mask(p, at, 32 * word + cuda::lane_index());
#pragma unroll
  for (int r = 0; r < kCount; ++r) {
#pragma unroll
    for (int word = 0; word < kWords; ++word) {
      const int query = row + r * kWarps, key = 32 * word + cuda::lane_index();
      const auto value = static_cast<float>(bias[r][word]);
      const bool visible =
          passes[word] && query < at.queries && (!p.has(kMask) || mask[r][word] != 0) &&
          !(value <= kHiddenBias) &&
          (!p.has(kBlockMask) ||
           p.block_mask.shows(at.sequence.batch, at.head, at.query + query, at.key + key));
      found(query, word, visible, value);
    }
  }
}

// Rearranges the bits in the order of fragments. Unless `by_query`, all queries have the first's.
__device__ void write_bits(const Params& params, const Bits& bits, bool by_query,
                           uint8_t* payload) {
  const auto [queries, keys] = params.tile;
  const int rows = params.transposed ? keys : queries, columns = params.transposed ? queries : keys;
  for (auto i = static_cast<int>(threadIdx.x); i < 4 * rows; i += kThreads) {
    const int lane = i / 2 % 32, row = i / 64 * 16 + i % 2 * 8 + lane / 4, first = lane % 4 * 2;
    uint32_t word = 0;
    if (params.transposed) {
#pragma unroll 16
      for (int j = 0; j < columns / 4; ++j) {
        const int query = by_query ? j / 2 * 8 + first + j % 2 : 0;
        word |= (bits[query][row / 32] >> row % 32 & 1) << j;
      }
    } else {
      for (int j = 0; j < columns / 32; ++j) {
        const uint32_t pairs = bits[by_query ? row : 0][j] >> first & 0x03030303;
        word |= pairs * 0x01041040 >> 24 << 8 * j;  // gathers the four in the top byte
      }
    }
    if (columns > kCell) {
      reinterpret_cast<uint32_t*>(payload)[i] = word;
    } else {
      reinterpret_cast<uint16_t*>(payload)[i] = static_cast<uint16_t>(word);
    }
  }
}

template <class Bias, int kWords>
__device__ void find_kind(const Params& params, uint32_t index) {
  __shared__ Bits bits;
  const ForwardProblem& p = params.problem;
  const TileMap& map = params.map;
  const Window at(params, params.layout.kinds, index);
  if (at.queries <= 0 || at.keys <= 0) {
    if (threadIdx.x == 0) map.kinds.data[index] = 0;
    return;
  }
  uint8_t* const payload = map.payloads + size_t{index} * (params.tile.queries * kWords * 4);
  const bool by_query =
      p.mask.query_stride != 0 || p.bias.query_stride != 0 || p.block_mask.blocks.query_stride != 0;
  Findings findings;
  const auto found = [&](int query, int word, bool visible, float bias) {
    findings.add(query < at.queries && 32 * word + cuda::lane_index() < at.keys, visible, bias);
    const uint32_t keys = __ballot_sync(cuda::kAllLanes, visible);
    if (cuda::lane_index() == 0) bits[query][word] = keys;
  };
  if (by_query) {
#pragma unroll 1
    for (int row = cuda::warp_index(); row < params.tile.queries; row += kCell)
      look_at_rows<Bias, kRows, kWords>(p, at, row, found);
  } else if (threadIdx.x < 32) {
    look_at_rows<Bias, 1, kWords>(p, at, 0, [&](int query, int word, bool visible, float bias) {
      found(query, word, visible, bias);
      if (map.biases_keys)
        reinterpret_cast<float*>(payload)[32 * word + threadIdx.x] =
            visible ? bias : -cuda::kInfinity;
    });
  }
  const auto any = [](bool own) { return __syncthreads_or(own ? 1 : 0) != 0; };
  const bool shown = any(findings.shown), hidden = any(findings.hidden),
             biased = any(findings.biased);
  uint32_t kind = kAllCells;
  if (hidden || (biased && map.biases_keys)) kind |= kHasPayload;
  if (biased && !map.biases_keys) kind |= kReadsBias;
  if (threadIdx.x == 0) map.kinds.data[index] = shown ? kind : 0;
  if (shown && hidden && !map.biases_keys) write_bits(params, bits, by_query, payload);
}

// A block finds a kind, and after those a thread finds a tile's cells.
template <class Bias, int kWords>
__global__ void __launch_bounds__(kThreads, 2) map_kernel(const __grid_constant__ Params params) {
  cuda::release_next_kernel();
  if (blockIdx.x < params.kind_count) {
    find_kind<Bias, kWords>(params, blockIdx.x);
  } else if (const uint32_t index = (blockIdx.x - params.kind_count) * kThreads + threadIdx.x;
             index < params.cell_count) {
    find_cells(params, index);
  }
  if (blockIdx.x == gridDim.x - 1) cuda::wait_for_previous_kernel();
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
                   const TileMap& map, bool overlaps, const Launch& launch) {
  if (map.payloads == nullptr) return false;
  const Layout layout = layout_of(problem, tile);
  Params params{problem,
                {},
                map,
                layout,
                tile,
                static_cast<uint32_t>(layout.kinds.count()),
                static_cast<uint32_t>(layout.cells.count()),
                transposed};
  if (has_whole_cells(problem)) std::swap(params.cell_mask, params.problem.block_mask);
  if (!looks_through_bias(problem)) params.problem.bias = {};
  const cuda::Grid grid{params.kind_count + ceil_div<int64_t>(params.cell_count, kThreads),
                        kThreads, 0, overlaps};
  const ScoreTensor& bias = params.problem.bias;
  cuda::with_float_type(bias.data != nullptr ? bias.dtype : problem.dtype, [&]<class Bias>(Bias) {
    if (tile.keys == kCell)
      return cuda::launch_kernel<map_kernel<Bias, kCell / 32>>(grid, launch.stream, params);
    cuda::launch_kernel<map_kernel<Bias, kMostKeys / 32>>(grid, launch.stream, params);
  });
  return true;
}

}  // namespace fastattn::attention

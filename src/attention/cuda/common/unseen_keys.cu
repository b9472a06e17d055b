#include "attention/cuda/common/unseen_keys.h"
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/launch.cuh"

namespace fastattn::attention {
namespace {

constexpr int kThreads = 256, kWarpKeys = 8, kKeys = kThreads / 32 * kWarpKeys;

struct Params {
  ForwardProblem problem;
  KeyCopies copies;
};

// By a whole warp.
__device__ bool is_seen(const ForwardProblem& p, const Sequence& sequence, int kv_head,
                        int column) {
  const BlockMask& mask = p.block_mask;
  const int rows = ceil_div(sequence.q_length, mask.queries);
  const int count = rows * (mask.blocks.head_stride != 0 ? p.group : min(p.group, 1));
#pragma unroll 1
  for (int first = 0; first < count; first += 32) {
    const int own = min(first + cuda::lane_index(), count - 1);
    const bool shows = mask.at(sequence.batch, kv_head * p.group + own / rows, own % rows, column);
    if (__any_sync(cuda::kAllLanes, shows)) return true;
  }
  return false;
}

// A warp copies a few keys of one head, a Piece of elements in each lane at a time.
template <class Element, class Piece>
__global__ void __launch_bounds__(kThreads) copy_kernel(const __grid_constant__ Params params) {
  constexpr int kPiece = std::is_same_v<Piece, Element> ? 1 : 16 / sizeof(Element);
  const ForwardProblem& p = params.problem;
  const uint32_t tiles = ceil_div(p.keys.max_length, kKeys), line = blockIdx.x / p.kv_heads;
  const auto kv_head = static_cast<int>(blockIdx.x % p.kv_heads),
             batch = static_cast<int>(line / tiles);
  const Sequence sequence = place_alone(p.layout(), batch).sequence(batch);
  const int first = static_cast<int>(line % tiles) * kKeys + cuda::warp_index() * kWarpKeys;
  const int keys = min(sequence.k_length - first, kWarpKeys), across = p.widest_dim() / kPiece;

  uint32_t seen = 0;
  bool shows = false;
  for (int key = 0; key < keys; ++key) {
    if (key == 0 || (first + key) % p.block_mask.keys == 0)
      shows = is_seen(p, sequence, kv_head, (first + key) / p.block_mask.keys);
    seen |= (shows ? 1U : 0U) << key;
  }
#pragma unroll 2
  for (int i = cuda::lane_index(); i < keys * across; i += 32) {
    const int key = i / across, feature = i % across * kPiece;
    const auto at = [&](const Rows& rows) {
      return reinterpret_cast<Piece*>(
          rows.row<Element>(batch, sequence.k_start + first + key, kv_head) +
          feature * rows.feature_stride);
    };
    const bool reads = (seen >> key & 1) != 0;
    const bool in_k = feature < p.head_dim, in_v = feature < p.value_dim;
    Piece k{}, v{};
    if (reads && in_k) k = *at(p.k);
    if (reads && in_v) v = *at(p.v);
    if (in_k) *at(params.copies.k) = k;
    if (in_v) *at(params.copies.v) = v;
  }
}

template <class Element>
void launch_copy(const Params& params, void* stream) {
  const ForwardProblem& p = params.problem;
  const cuda::Grid grid{int64_t{p.batch} * ceil_div(p.keys.max_length, kKeys) * p.kv_heads,
                        kThreads};
  if (p.head_dim % 8 == 0 && p.value_dim % 8 == 0 && has_aligned_rows(p.k) && has_aligned_rows(p.v))
    return cuda::launch_kernel<copy_kernel<Element, uint4>>(grid, stream, params);
  cuda::launch_kernel<copy_kernel<Element, Element>>(grid, stream, params);
}

}  // namespace

KeyCopies take_key_copies(const ForwardProblem& p, WorkspaceCutter& cutter) {
  if (!p.has(kBlockMask)) return {};
  const auto take = [&](int32_t features) {
    const int64_t token_stride = int64_t{p.kv_heads} * features;
    const int64_t bytes = p.keys.total_rows(p.batch) * token_stride *
                          static_cast<int64_t>(fastattn_dtype_size(p.dtype));
    return Rows{cutter.take<char>(bytes), p.keys.ragged ? 0 : p.keys.extent * token_stride,
                token_stride, features, 1};
  };
  return {take(p.head_dim), take(p.value_dim)};
}

void copy_seen_keys(const ForwardProblem& problem, const KeyCopies& copies, void* stream) {
  if (is_16_bit_float(problem.dtype)) return launch_copy<uint16_t>({problem, copies}, stream);
  launch_copy<uint32_t>({problem, copies}, stream);
}

}  // namespace fastattn::attention

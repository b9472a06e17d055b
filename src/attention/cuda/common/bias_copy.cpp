#include "attention/cuda/common/bias_copy.h"

#include <algorithm>

#include "attention/cuda/common/tile_map.h"
#include "cuda/runtime/repack.h"

namespace fastattn::attention {
namespace {

// Aligned calls have the room too, since a workspace's size may not depend on strides.
constexpr double kMostBytes = 64 << 20;

double copy_bytes(const ForwardProblem& p, bool by_sequence) {
  return 2.0 * (by_sequence ? p.batch : 1) * p.heads * p.queries.max_length *
         cuda::padded_features(p.keys.max_length, p.dtype);
}

}  // namespace

uint64_t bias_copy_room(const ForwardProblem& p) {
  // A bias that the heads share is mostly a mask, which the tile map replaces.
  if (!p.bias_axes.head || !p.bias_axes.query || p.bias.dtype != p.dtype) return 0;
  if (p.queries.max_length <= kCell || p.keys.max_length <= kCell) return 0;
  const auto bytes = static_cast<uint64_t>(std::min(copy_bytes(p, p.bias_axes.batch), kMostBytes));
  return round_up<uint64_t>(bytes, FASTATTN_WORKSPACE_ALIGNMENT);
}

ScoreTensor copy_bias(const ForwardProblem& p, const Launch& launch) {
  const ScoreTensor& bias = p.bias;
  const bool by_sequence = bias.batch_stride != 0;
  const bool is_whole = bias.head_stride != 0 && bias.query_stride != 0 && bias.key_stride != 0;
  // A window would leave most of the copy unread.
  if (p.has_chunked_bias() || !is_whole || p.band.left != Band::kUnbounded ||
      copy_bytes(p, by_sequence) > kMostBytes)
    return bias;
  // Larger heads hide enough of the reads that a copy pays only if it is read again.
  if (by_sequence && p.widest_dim() > 64) return bias;
  Rows rows{bias.data, bias.batch_stride, bias.query_stride, bias.head_stride, bias.key_stride};
  cuda::Copies copies(launch.workspace);
  copies.replace(
      rows, {p.dtype, by_sequence ? p.batch : 1, p.queries.max_length, p.heads, p.keys.max_length},
      false);
  copies.pack(launch.stream);
  return {rows.data, p.dtype, rows.batch_stride, rows.head_stride, rows.token_stride, 1};
}

}  // namespace fastattn::attention

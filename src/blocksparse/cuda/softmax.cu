// The row softmax and its gradient over blocks. A query's row is its row of each block from one z
// to another.
#include "blocksparse/cuda/unused_blocks.h"
#include "blocksparse/kernels.h"
#include "cuda/runtime/launch.cuh"
#include "shared/row_softmax.cuh"

namespace fastattn::blocksparse {
namespace {

constexpr int kThreads = 256, kMostRowBits = 5;  // a block takes up to 32 rows

struct Place {
  int length, batch, head, first_block, row, shift;
};

// As RowView. With kPacked a head's blocks are contiguous and aligned, and otherwise have any
// strides.
template <class T, bool kPacked>
struct BlockRowView {
  using Element = T;
  T* data;
  int64_t step, block_stride;
  int shift;

  __device__ __forceinline__ BlockRowView(const Blocks& blocks, const Place& place)
      : data(static_cast<T*>(blocks.data) +
             blocks.offset(place.batch, place.head, place.first_block, place.row)),
        step(kPacked ? 1 : blocks.column_stride),
        block_stride(blocks.block_stride),
        shift(place.shift) {}

  __device__ __forceinline__ explicit operator bool() const { return true; }
  [[nodiscard]] __device__ __forceinline__ T* at(int position) const {
    const uint32_t within = position & ((1 << shift) - 1);
    T* element = kPacked ? data + (((position - within) << shift) + within)
                         : data + (position >> shift) * block_stride + within * step;
    __builtin_assume(__isGlobal(element));
    return element;
  }
  static __device__ __forceinline__ int lead() { return 0; }
  static __device__ __forceinline__ bool is_aligned_at(int /*position*/) { return kPacked; }
  [[nodiscard]] __device__ __forceinline__ BlockRowView contiguous() const { return *this; }
};

struct WholeRow : RowCommon {
  static constexpr bool kWholeChunks = true;
};

struct MaskRow {
  const BitMask& mask;
  const Place& place;

  __device__ __forceinline__ explicit operator bool() const { return mask.data != nullptr; }
  [[nodiscard]] __device__ __forceinline__ uint32_t bits(int position) const {
    return mask.byte(place.shift, place.head, place.first_block + (position >> place.shift),
                     place.row, (position & ((1 << place.shift) - 1)) / 8);
  }
};

template <class In, class Out, bool kPacked>
struct Forward {
  using Problem = SoftmaxProblem;
  static constexpr bool kTuned = kPacked && sizeof(In) == 2;
  static constexpr int kChunks = kTuned ? 6 : 2, kResident = kTuned ? 3 : kPacked ? 4 : 2;

  struct Row : WholeRow {
    int visible_end;
    BlockRowView<const In, kPacked> x;
    MaskRow mask;
    BlockRowView<Out, kPacked> out;
    RowView<const float> bias = {}, wide_bias = {};
    RowView<float> probabilities = {};
    RowView<uint8_t> kept = {};
  };

  static __device__ __forceinline__ void process(const Problem& p, const Team& team,
                                                 const Place& place) {
    const Row row{{{true, place.length, 0, p.scale, false}},
                  place.length,
                  {p.x, place},
                  {p.mask, place},
                  {p.y, place}};

    softmax_row<kChunks>(team, row, Dropout{});
  }
};

template <class In, class Out, bool kPacked>
struct Backward {
  using Problem = SoftmaxBackwardProblem;
  static constexpr int kChunks = 2, kResident = kPacked ? 4 : 2;

  struct Row : WholeRow {
    BlockRowView<const In, kPacked> probabilities, dout;
    BlockRowView<Out, kPacked> dx;
    RowView<const uint8_t> kept = {};
  };

  static __device__ __forceinline__ void process(const Problem& p, const Team& team,
                                                 const Place& place) {
    const Row row{
        {{true, place.length, 0, p.scale, false}}, {p.y, place}, {p.dy, place}, {p.dx, place}};

    Dropout none{};
    none.keep_scale = 1;
    softmax_gradient_row<kChunks>(team, row, none);
  }
};

__host__ __device__ int row_bits(const BlockLayout& layout) {
  return layout.shift < kMostRowBits ? layout.shift : kMostRowBits;
}
__host__ __device__ uint32_t blocks_per_head(const BlockLayout& layout) {
  return layout.rows << (layout.shift - row_bits(layout));
}

template <class Pass>
__global__ void __launch_bounds__(kThreads, Pass::kResident)
    rows_kernel(const __grid_constant__ typename Pass::Problem p) {
  const BlockLayout& layout = p.layout;
  const uint32_t each = blocks_per_head(layout), heads = p.heads;
  const auto head = static_cast<int>(blockIdx.x / each % heads),
             batch = static_cast<int>(blockIdx.x / each / heads);
  // Under a causal layout the late rows are the long ones, so they go first.
  const int rows = 1 << row_bits(layout),
            query = static_cast<int>(each - 1 - blockIdx.x % each) * rows;
  const int first = layout.first_block(head, query >> layout.shift);
  const int length = (layout.first_block(head, (query >> layout.shift) + 1) - first)
                     << layout.shift;
  if (length <= 0) return;

  const Team team(max(Team::size_for(length, Pass::kChunks, kThreads), kThreads / rows));
#pragma unroll 1
  for (int row = team.index(); row < rows; row += team.count()) {
    Pass::process(p, team,
                  {length, batch, head, first, (query & (layout.size() - 1)) + row, layout.shift});
  }
}

bool is_packed(const Blocks& blocks, const BlockLayout& layout) {
  const int64_t size = layout.size();
  return blocks.aligned() && blocks.row_stride == size && blocks.block_stride == size * size &&
         layout.columns * size * size <= INT32_MAX;
}

template <template <class, class, bool> class Pass, class Problem>
void launch_rows(const Problem& p, fastattn_dtype input, const Blocks& output, bool packed,
                 void* stream) {
  clear_unused_blocks(p, output, stream);
  const cuda::Grid grid{int64_t{p.batch} * p.heads * blocks_per_head(p.layout), kThreads};
  cuda::with_float_type(input, [&]<class In>(In) {
    cuda::with_float_type(output.dtype, [&]<class Out>(Out) {
      if (packed) return cuda::launch_kernel<rows_kernel<Pass<In, Out, true>>>(grid, stream, p);
      cuda::launch_kernel<rows_kernel<Pass<In, Out, false>>>(grid, stream, p);
    });
  });
}

}  // namespace

void softmax_gpu(const SoftmaxProblem& p, const Launch& launch) {
  launch_rows<Forward>(p, p.x.dtype, p.y, is_packed(p.x, p.layout) && is_packed(p.y, p.layout),
                       launch.stream);
}

void softmax_backward_gpu(const SoftmaxBackwardProblem& p, const Launch& launch) {
  launch_rows<Backward>(
      p, p.y.dtype, p.dx,
      is_packed(p.y, p.layout) && is_packed(p.dy, p.layout) && is_packed(p.dx, p.layout),
      launch.stream);
}

}  // namespace fastattn::blocksparse

#include "softmax/cuda/split_rows.cuh"

namespace fastattn::softmax {
namespace {

struct BoundedProblem : ForwardProblem {
  int64_t last_of_x;  // its greatest offset
};

int64_t greatest_offset(const RowSpace& space, const RowTensor& tensor) {
  const auto reach = [](int64_t extent, int64_t stride) {
    return std::max<int64_t>(extent - 1, 0) * std::max<int64_t>(stride, 0);
  };
  if (space.ragged) return reach(space.batch.scores.elements, tensor.step);
  if (space.rows == 0) return 0;
  int64_t offset = reach(space.length, tensor.step);
  for (int axis = 0; axis < space.axes; ++axis)
    offset += reach(space.extents[axis], tensor.strides[axis]);
  return offset;
}

// The plain form has one contiguous input and output. That leaves registers for twice the threads.
template <class T, bool kPlain>
struct Forward {
  static constexpr int kChunks = kPlain && sizeof(T) == 4 ? 2 : 4;
  static constexpr int kResidentThreads = kPlain ? 1024 : 512;

  using Problem = BoundedProblem;

  template <class RowTeam, class Place>
  static __device__ __forceinline__ void process(const Problem& p, const RowTeam& team,
                                                 const Place& place) {
    SoftmaxRow<T> row{};
    static_cast<RowCommon&>(row) = {place.exists, place.length, place.flat_index, p.scale,
                                    !kPlain && p.dropout.enabled};
    const int64_t hidden = p.causal ? place.queries - 1 - place.query : 0;
    row.visible_end = static_cast<int>(max(place.length - hidden, int64_t{0}));
    row.x = place.template view<const T>(p.x);
    row.out = place.template view<T>(p.out);
    if constexpr (kPlain) {
      row.x.step = row.out.step = 1;
    } else {
      // So few threads cannot hide the latency of their own loads. Rows are usually in order.
      constexpr int kAhead = 2 << 20;  // elements: about what the card has in its registers
      // Past the end of x a prefetch is harmless, but may meet unmapped memory and be slow.
      const T* ahead = row.x.data + kAhead + 64 * team.rank();
      if (64 * team.rank() < row.length && ahead <= static_cast<const T*>(p.x.data) + p.last_of_x)
        cuda::prefetch_to_l2(ahead);
      row.mask = place.template key_view<const uint8_t>(p.mask);
      if (p.bias_dtype == p.dtype) {
        row.bias = place.template key_view<const T>(p.bias);
      } else if constexpr (sizeof(T) == 2) {
        row.wide_bias = place.template key_view<const float>(p.bias);
      }
      row.probabilities = place.template view<T>(p.probabilities);
      row.kept = place.template view<uint8_t>(p.kept);
    }
    softmax_row<kChunks>(team, row, p.dropout);
  }
};

bool is_plain(const ForwardProblem& p) {
  const auto absent = [](const RowTensor& tensor) { return tensor.data == nullptr; };
  const auto contiguous = [&](const RowTensor& tensor) {
    return !absent(tensor) && (tensor.step == 1 || p.space.length == 1);
  };
  return !p.dropout.enabled && contiguous(p.x) && contiguous(p.out) && absent(p.probabilities) &&
         absent(p.kept) && absent(p.mask) && absent(p.bias);
}

}  // namespace

void forward_gpu(const ForwardProblem& problem, const Launch& launch) {
  BoundedProblem p{problem, greatest_offset(problem.space, problem.x)};
  reverse_axes(p.space, {&p.x, &p.probabilities, &p.out, &p.kept, &p.mask, &p.bias});
  if (!p.dropout.enabled && p.out.data == nullptr) std::swap(p.out, p.probabilities);  // Y = P
  const Blank outputs[] = {blank_of(p.probabilities, p.dtype), blank_of(p.out, p.dtype),
                           blank_of(p.kept, FASTATTN_DTYPE_UINT8)};
  if (has_short_rows(p.space)) return forward_short_rows(p, is_plain(p), launch);
  cuda::with_float_type(p.dtype, [&]<class T>(T) {
    if (has_few_long_rows(p.space, launch)) {
      launch_split_rows<Forward<T, false>>(p, launch);
    } else if (is_plain(p)) {
      launch_rows<Forward<T, true>>(p, outputs, launch);
    } else {
      launch_rows<Forward<T, false>>(p, outputs, launch);
    }
  });
}

}  // namespace fastattn::softmax

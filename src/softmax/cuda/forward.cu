#include "softmax/cuda/rows.cuh"

namespace fastattn::softmax {
namespace {

// The plain form has one contiguous input and output. That leaves registers for twice the threads.
template <class T, bool kPlain>
struct Forward {
  static constexpr int kChunks = kPlain && sizeof(T) == 4 ? 2 : 4;
  static constexpr int kResidentThreads = kPlain ? 1024 : 512;

  using Problem = ForwardProblem;

  template <class Place>
  static __device__ __forceinline__ void process(const Problem& p, const Team& team,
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
  return !p.dropout.enabled && p.x.step == 1 && p.out.step == 1 && absent(p.probabilities) &&
         absent(p.kept) && absent(p.mask) && absent(p.bias);
}

}  // namespace

void forward_gpu(const ForwardProblem& problem, const Launch& launch) {
  ForwardProblem p = problem;
  reverse_axes(p.space, {&p.x, &p.probabilities, &p.out, &p.kept, &p.mask, &p.bias});
  if (!p.dropout.enabled && p.out.data == nullptr) std::swap(p.out, p.probabilities);  // Y = P
  const Blank outputs[] = {blank_of(p.probabilities, p.dtype), blank_of(p.out, p.dtype),
                           blank_of(p.kept, FASTATTN_DTYPE_UINT8)};
  cuda::with_float_type(p.dtype, [&]<class T>(T) {
    if (is_plain(p)) {
      launch_rows<Forward<T, true>>(p, outputs, launch);
    } else {
      launch_rows<Forward<T, false>>(p, outputs, launch);
    }
  });
}

}  // namespace fastattn::softmax

#include "softmax/cuda/split_rows.cuh"

namespace fastattn::softmax {
namespace {

template <class T>
struct Backward {
  static constexpr int kChunks = 4, kResidentThreads = 512;
  using Problem = BackwardProblem;

  template <class RowTeam, class Place>
  static __device__ __forceinline__ void process(const Problem& p, const RowTeam& team,
                                                 const Place& place) {
    const SoftmaxGradientRow<T> row{
        {place.exists, place.length, place.flat_index, p.scale, p.dropout.enabled},
        place.template view<const T>(p.probabilities),
        place.template view<const T>(p.dout),
        place.template view<const uint8_t>(p.kept),
        place.template view<T>(p.dx)};
    softmax_gradient_row<kChunks>(team, row, p.dropout);
  }
};

}  // namespace

void backward_gpu(const BackwardProblem& problem, const Launch& launch) {
  BackwardProblem p = problem;
  reverse_axes(p.space, {&p.probabilities, &p.dout, &p.kept, &p.dx});
  const Blank outputs[] = {blank_of(p.dx, p.dtype)};
  if (has_short_rows(p.space)) return backward_short_rows(p, launch);
  cuda::with_float_type(p.dtype, [&]<class T>(T) {
    if (has_few_long_rows(p.space, launch)) {
      launch_split_rows<Backward<T>>(p, launch);
    } else {
      launch_rows<Backward<T>>(p, outputs, launch);
    }
  });
}

}  // namespace fastattn::softmax

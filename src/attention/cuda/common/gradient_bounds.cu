// dP = keep_scale * dot(dout, v) and delta = dot(dout, out) - dlse, so the greatest lengths of
// those rows bound their difference. A NaN is passed over.
#include "attention/cuda/common/gradient_passes.h"
#include "cuda/ptx/numeric.cuh"
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/launch.cuh"

namespace fastattn::attention {
namespace {

constexpr int kThreads = 256, kRowLanes = 8, kUnitRows = 256;

struct Params {
  BackwardProblem problem;
  GradientBound* bounds;
};

// One side of a sequence.
struct Tokens {
  int batch, start, length, heads;
};

// Calls raise(head, x) in each warp, with the most that measure(token, head) gives for its rows.
// Eight lanes share a row.
template <class Measure, class Raise>
__device__ void find_greatest(const Tokens& tokens, const Measure& measure, const Raise& raise) {
  const int units = ceil_div(tokens.length, kUnitRows) * tokens.heads;
  for (auto unit = static_cast<int>(blockIdx.x); unit < units;
       unit += static_cast<int>(gridDim.x)) {
    const int head = unit % tokens.heads,
              first = unit / tokens.heads * kUnitRows + static_cast<int>(threadIdx.x / kRowLanes);
    float greatest = 0;
#pragma unroll
    for (int row = 0; row < kUnitRows; row += kThreads / kRowLanes)
      greatest = fmaxf(greatest, measure(tokens.start + min(first + row, tokens.length - 1), head));
    raise(head, cuda::lanes_max(greatest));
  }
}

__device__ void bound_sequence(const Params& params, const Sequence& sequence) {
  const BackwardProblem& p = params.problem;
  const Tokens queries{sequence.batch, sequence.q_start, sequence.q_length, p.heads};
  const Tokens keys{sequence.batch, sequence.k_start, sequence.k_length, p.kv_heads};
  const auto length_of = [&](const Rows& rows, float factor) {
    return [&, factor](int token, int head) {
      const auto* row =
          reinterpret_cast<const uint4*>(rows.row<cuda::Half>(sequence.batch, token, head));
      float square = 0;
      for (auto chunk = static_cast<int>(threadIdx.x % kRowLanes); chunk < p.value_dim / 8;
           chunk += kRowLanes)
        square = cuda::add_dot<cuda::Half>(square, row[chunk], row[chunk]);
      return factor * sqrtf(cuda::lanes_sum<kRowLanes>(square));
    };
  };
  // Floats that are not negative have the order of their bits.
  const auto raise = [&](float GradientBound::* field, int sharing) {
    return [&, field, sharing](int head, float value) {
      GradientBound& bound = params.bounds[int64_t{sequence.batch} * p.kv_heads + head / sharing];
      if (cuda::lane_index() == 0)
        atomicMax(reinterpret_cast<int*>(&(bound.*field)), __float_as_int(value));
    };
  };
  find_greatest(keys, length_of(p.v, 1), raise(&GradientBound::value, 1));
  find_greatest(queries, length_of(p.out, 1), raise(&GradientBound::value, p.group));
  find_greatest(queries, length_of(p.dout, 1 + p.dropout.keep_scale),
                raise(&GradientBound::dout, p.group));
  if (p.dlse.data == nullptr) return;
  find_greatest(
      queries,
      [&](int token, int head) { return fabsf(*p.dlse.row<float>(sequence.batch, token, head)); },
      raise(&GradientBound::dlse, p.group));
}

// Each lane places a sequence on its own. One that only its neighbours show to be faulty is still
// in bounds, and nothing reads its results.
__global__ void __launch_bounds__(kThreads) bounds_kernel(const __grid_constant__ Params params) {
  const BackwardProblem& p = params.problem;
  const auto sequence_at = [&](int batch) {
    return place_alone(p.layout(), batch).sequence(batch);
  };
  for (int first = 0; first < p.batch; first += 32) {
    const int own = first + cuda::lane_index();
    const bool is_long = own < p.batch && sequence_at(own).k_length > GradientBound::kLongRow;
    for (uint32_t lanes = __ballot_sync(cuda::kAllLanes, is_long); lanes != 0; lanes &= lanes - 1)
      bound_sequence(params, sequence_at(first + __ffs(static_cast<int>(lanes)) - 1));
  }
}

}  // namespace

void bound_gradients(const BackwardProblem& problem, const GradientBuffers& buffers,
                     const Launch& launch) {
  if (buffers.bounds == nullptr) return;
  cuda::clear(buffers.bounds, int64_t{problem.batch} * problem.kv_heads, launch.stream);
  cuda::launch_kernel<bounds_kernel>({int64_t{4} * launch.parallelism, kThreads}, launch.stream,
                                     Params{problem, buffers.bounds});
}

}  // namespace fastattn::attention

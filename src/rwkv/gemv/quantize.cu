// Quantising takes four reductions, each over the matrix as the earlier ones left it, and a last
// pass. The matrix itself is never rewritten: every pass repeats the earlier steps.
#include "cuda/runtime/launch.cuh"
#include "rwkv/cuda.h"
#include "shared/general_product.cuh"

namespace fastattn::rwkv {
namespace {

constexpr int kSide = 32, kSteps = 4;

struct Step {
  float* values;  // one for each row, or for each column
  bool by_row;
  StridedMatrix output;
};

// Steps 0 and 1 subtract minima, and steps 2 and 3 divide by maxima.
struct Params {
  QuantizeProblem problem;
  Step steps[kSteps];
  int done;
};

__device__ float value_at(const Params& params, int row, int column) {
  float value = element(params.problem.source, row, column);
  for (int index = 0; index < params.done; ++index) {
    const Step& step = params.steps[index];
    const float other = step.values[step.by_row ? row : column];
    value = index < 2 ? value - other : (other == 0 ? 0.0F : value / other);
  }
  return value;
}

// A block takes 32 lines, with its lanes along whichever axis is closer in memory.
__global__ void __launch_bounds__(kSide* kSide)
    reduce_kernel(const __grid_constant__ Params params) {
  __shared__ float partial[kSide][kSide + 1];
  const Step& step = params.steps[params.done];
  const Weight& result = params.problem.result;
  const StridedMatrix& source = params.problem.source;
  const int lines = step.by_row ? result.inputs : result.outputs,
            length = step.by_row ? result.outputs : result.inputs;
  const bool along = step.by_row == (source.column_stride <= source.row_stride);
  const auto lane = static_cast<int>(threadIdx.x % kSide),
             warp = static_cast<int>(threadIdx.x / kSide);
  const int own = along ? warp : lane, part = along ? lane : warp,
            line = static_cast<int>(blockIdx.x) * kSide + own;
  const bool minimum = params.done < 2;
  const auto join = [&](float a, float b) { return isnan(b) || (minimum ? b < a : b > a) ? b : a; };

  float best = minimum ? cuda::kInfinity : -cuda::kInfinity;
  for (int i = part; i < length && line < lines; i += kSide)
    best = join(best, step.by_row ? value_at(params, line, i) : value_at(params, i, line));
  partial[own][part] = best;
  __syncthreads();
  if (part != 0 || line >= lines) return;
  for (int i = 1; i < kSide; ++i) best = join(best, partial[own][i]);
  step.values[line] = best;
  set_element(step.output, line, 0, minimum ? best : best / 16);
}

__global__ void round_kernel(const __grid_constant__ Params params) {
  const Weight& result = params.problem.result;
  const bool across = result.matrix.column_stride <= result.matrix.row_stride;
  const int64_t length = across ? result.outputs : result.inputs;
  for (int64_t i = cuda::grid_thread(); i < int64_t{result.inputs} * result.outputs;
       i += cuda::grid_threads()) {
    const auto row = static_cast<int>(across ? i / length : i % length),
               column = static_cast<int>(across ? i % length : i / length);
    const float level = fminf(fmaxf(floorf(256 * value_at(params, row, column)), 0), 255);
    static_cast<uint8_t*>(result.matrix.data)[result.matrix.from(row, column).offset] =
        static_cast<uint8_t>(level);
  }
}

}  // namespace

void run_gpu(const QuantizeProblem& problem, Run& run) {
  const Weight& result = problem.result;
  const auto step = [&](bool by_row, const StridedMatrix& output) {
    return Step{run.cutter.take<float>(by_row ? result.inputs : result.outputs), by_row, output};
  };
  Params params{problem,
                {step(false, result.mx), step(true, result.my), step(false, result.rx),
                 step(true, result.ry)},
                0};
  if (run.launch == nullptr) return;
  if (result.inputs > result.outputs) std::swap(params.steps[0], params.steps[1]);
  for (; params.done < kSteps; ++params.done) {
    const int lines = params.steps[params.done].by_row ? result.inputs : result.outputs;
    cuda::launch_kernel<reduce_kernel>({ceil_div(lines, kSide), kSide * kSide}, run.launch->stream,
                                       params);
  }
  cuda::launch_kernel<round_kernel>(
      cuda::strided_grid(int64_t{result.inputs} * result.outputs, 256), run.launch->stream, params);
}

}  // namespace fastattn::rwkv

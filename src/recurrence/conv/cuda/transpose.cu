// For calls whose inputs have the other contiguous axis than their output: transposed copies of
// those inputs, and then the usual kernels.
#include <vector>

#include "cuda/runtime/launch.cuh"
#include "cuda/runtime/pool.h"
#include "cuda/runtime/repack.h"
#include "recurrence/conv/kernels.h"

namespace fastattn::recurrence {
namespace {

constexpr int kSide = 64, kThreads = 256;

// Each matrix of a batch is `lines` contiguous lines of `length` elements in the source.
struct Transposition {
  const void* source;
  void* destination;
  int64_t source_batch_stride, source_stride, destination_stride;
  int32_t batch, lines, length;
};

template <class Bits>
__global__ void __launch_bounds__(kThreads)
    transpose_kernel(const __grid_constant__ Transposition job) {
  constexpr int kStep = kThreads / kSide;
  __shared__ Bits tile[kSide][kSide + 4 / sizeof(Bits)];
  const int across = ceil_div(job.length, int{kSide}), down = ceil_div(job.lines, int{kSide});
  const auto block = static_cast<int>(blockIdx.x), thread = static_cast<int>(threadIdx.x);
  const int64_t batch = block / across / down;
  const int element = block % across * kSide, line = block / across % down * kSide;
  const int x = thread % kSide, y = thread / kSide;

  const Bits* from = static_cast<const Bits*>(job.source) + batch * job.source_batch_stride +
                     (line + y) * job.source_stride + element + x;
  const int readable = element + x < job.length ? job.lines - line - y : 0;
  Bits values[kSide / kStep]{};
#pragma unroll
  for (int i = 0; i < kSide / kStep; ++i, from += kStep * job.source_stride) {
    if (i * kStep < readable) values[i] = *from;
  }
#pragma unroll
  for (int i = 0; i < kSide / kStep; ++i) tile[y + i * kStep][x] = values[i];
  __syncthreads();

  Bits* to = static_cast<Bits*>(job.destination) +
             (batch * job.length + element + y) * job.destination_stride + line + x;
  const int writable = line + x < job.lines ? job.length - element - y : 0;
#pragma unroll
  for (int i = 0; i < kSide / kStep; ++i, to += kStep * job.destination_stride) {
    const Bits value = tile[x][y + i * kStep];
    if (i * kStep < writable) *to = value;
  }
}

bool is_across(const Rows& input, const Rows& output) {
  return (input.token_stride == 1 && input.feature_stride != 1 && output.feature_stride == 1) ||
         (input.feature_stride == 1 && input.token_stride != 1 && output.token_stride == 1);
}

// Points each input that lies across the output at a copy, and lists what fills those.
template <class P>
std::vector<Transposition> replace_inputs(P& p, WorkspaceCutter& cutter) {
  std::vector<Transposition> jobs;
  const auto replace = [&](Rows& input, const Rows& output) {
    if (!is_across(input, output)) return;
    const bool by_token = input.token_stride == 1;
    const int32_t tokens = p.batch.axis.extent, batch = p.batch.axis.ragged ? 1 : p.batch.count;
    const int32_t lines = by_token ? p.channels : tokens, length = by_token ? tokens : p.channels;
    const int64_t stride = cuda::padded_features(lines, p.dtype);
    void* const copy = cutter.take<char>(stride * length * batch * cuda::element_bytes(p.dtype));
    jobs.push_back({input.data, copy, input.batch_stride,
                    by_token ? input.feature_stride : input.token_stride, stride, batch, lines,
                    length});
    input = {copy, batch > 1 ? stride * length : 0, by_token ? stride : 1, 0,
             by_token ? 1 : stride};
  };
  if constexpr (std::is_same_v<P, ConvProblem>) {
    replace(p.x, p.y);
  } else {
    replace(p.x, p.dx);
    replace(p.dy, p.dx);
  }
  return jobs;
}

}  // namespace

template <class P>
const char* TransposedConv<P>::decline(const P& problem) {
  constexpr int kLeast = kSide / 2;
  if (problem.batch.axis.extent < kLeast || problem.channels < kLeast)
    return "there are too few tokens or channels to gain from a copy";
  P copy = problem;
  WorkspaceCutter cutter(nullptr);
  return replace_inputs(copy, cutter).empty() ? "no input lies across the output" : nullptr;
}

// The copies depend on strides, and so come from the pool.
template <class P>
void TransposedConv<P>::launch(const P& problem, const Launch& launch) {
  P described = problem, copied = problem;
  WorkspaceCutter measure(nullptr);
  replace_inputs(described, measure);
  const cuda::TemporaryMemory memory = cuda::borrow(launch, measure.bytes());
  WorkspaceCutter cutter(memory.data());
  for (const Transposition& job : replace_inputs(copied, cutter)) {
    const cuda::Grid grid{
        int64_t{job.batch} * ceil_div(job.lines, kSide) * ceil_div(job.length, kSide), kThreads};
    if (is_16_bit_float(problem.dtype)) {
      cuda::launch_kernel<transpose_kernel<uint16_t>>(grid, launch.stream, job);
    } else {
      cuda::launch_kernel<transpose_kernel<uint32_t>>(grid, launch.stream, job);
    }
  }
  launch_conv(copied, launch);
}

template struct TransposedConv<ConvProblem>;
template struct TransposedConv<ConvBackwardProblem>;

}  // namespace fastattn::recurrence

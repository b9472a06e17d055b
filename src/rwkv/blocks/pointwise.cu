#include "cuda/ptx/chunk.cuh"
#include "rwkv/finish.cuh"

namespace fastattn::rwkv {
namespace {

constexpr int kThreads = 128;

// A thread takes one element, or with a 16-bit T a chunk.
template <class T>
__global__ void __launch_bounds__(kThreads) pointwise_kernel(const __grid_constant__ Pointwise p) {
  constexpr int kWidth = std::is_void_v<T> ? 1 : 8;
  const uint32_t across = ceil_div(p.channels, kWidth * kThreads), row = blockIdx.x / across;
  const auto b = static_cast<int>(row / p.batch.tokens), t = static_cast<int>(row % p.batch.tokens);
  const auto c = static_cast<int>((blockIdx.x % across * kThreads + threadIdx.x) * kWidth);
  join_stream(false);
  if (c >= p.channels) return;
  if constexpr (kWidth == 1) {
    finish_element(p, p.batch.member(b), b, t, c, [&] { return total(p.value, b, t, c); });
  } else {
    FinishedChunk<T> chunk{};
    chunk.load(p, row, c);
    const float* sums =
        static_cast<const float*>(p.value.tokens.data) + p.value.tokens.offset(b, t, c);
    cuda::Chunk<float> value{};
    if (chunk.live) value.load(sums);
#pragma unroll 4
    for (int part = 1; chunk.live && part < p.value.parts; ++part) {
      cuda::Chunk<float> more;
      more.load(sums + part * p.value.part_stride);
      value = cuda::Chunk<float>::of([&](int i) { return value.get(i) + more.get(i); });
    }
    chunk.store(p, value);
  }
}

bool is_chunked(const Pointwise& p) {
  // Few elements are added up sooner by a thread each.
  const bool many = int64_t{p.batch.rows()} * p.channels >= 1 << 17;
  return has_chunks(p) && (p.value.parts == 1 || many);
}

}  // namespace

void launch_pointwise(const Pointwise& stage, const Launch& launch) {
  const auto grid = [&](int width) {
    return cuda::Grid{int64_t{stage.batch.rows()} * ceil_div(stage.channels, width * kThreads),
                      kThreads, 0, launch.overlaps};
  };
  if (!is_chunked(stage))
    return cuda::launch_kernel<pointwise_kernel<void>>(grid(1), launch.stream, stage);
  cuda::with_16_bit_type(stage.out.dtype, [&]<class T>(T) {
    cuda::launch_kernel<pointwise_kernel<T>>(grid(8), launch.stream, stage);
  });
}

}  // namespace fastattn::rwkv

#include "cuda/ptx/chunk.cuh"
#include "rwkv/members.cuh"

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
  const Member member = p.batch.member(b);
  if constexpr (kWidth == 1) {
    finish_element(p, member, b, t, c, [&] { return total(p.value, b, t, c); });
  } else {
    const bool live = t < member.length;
    const bool has_base = live && p.base.data != nullptr,
               has_gate = live && p.gate.tokens.data != nullptr;
    const auto load = [&]<class U>(cuda::Chunk<U>& chunk, const Tokens& tokens) {
      chunk.load(static_cast<const U*>(tokens.data) + tokens.offset(b, t, c));
    };
    cuda::Chunk<T> base{};
    cuda::Chunk<float> gate{}, value{};
    if (has_base) load(base, p.base);
    if (has_gate) load(gate, p.gate.tokens);
    if (live) load(value, p.value.tokens);
#pragma unroll 4
    for (int part = 1; live && part < p.value.parts; ++part) {
      cuda::Chunk<float> more;
      more.load(static_cast<const float*>(p.value.tokens.data) + p.value.tokens.offset(b, t, c) +
                part * p.value.part_stride);
      value = cuda::Chunk<float>::of([&](int i) { return value.get(i) + more.get(i); });
    }
    cuda::Chunk<T>::of([&](int i) {
      return live ? result(p, base.get(i), gate.get(i), value.get(i)) : blank_value(member);
    }).store(static_cast<T*>(p.out.data) + p.out.offset(b, t, c));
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

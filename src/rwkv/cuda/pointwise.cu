#include "rwkv/cuda/members.cuh"

namespace fastattn::rwkv {
namespace {

constexpr int kThreads = 128;

// A block takes kEach * kThreads channels of one token.
template <int kEach>
__global__ void __launch_bounds__(kThreads) pointwise_kernel(const __grid_constant__ Pointwise p) {
  const uint32_t across = ceil_div(p.channels, kEach * kThreads), row = blockIdx.x / across;
  const auto b = static_cast<int>(row / p.batch.tokens), t = static_cast<int>(row % p.batch.tokens);
  const auto first = static_cast<int>(blockIdx.x % across * kEach * kThreads + threadIdx.x);
  join_stream(false);
  const Member member = p.batch.member(b);
  float base[kEach] = {}, gate[kEach] = {}, value[kEach] = {};
  const auto each = [&](const auto& body) {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      if (first + i * kThreads < p.channels) body(i, first + i * kThreads);
    }
  };
  const auto gather = [&](const Sums& sums, float (&values)[kEach]) {
    const Sums whole{sums.tokens};
    each([&](int i, int c) { values[i] = total(kEach == 1 ? sums : whole, b, t, c); });
  };
  if (t >= member.length)
    return each([&](int, int c) { set_element(p.out, b, t, c, blank_value(member)); });

  if (p.base.data != nullptr) each([&](int i, int c) { base[i] = element(p.base, b, t, c); });
  if (p.gate.tokens.data != nullptr) gather(p.gate, gate);
  gather(p.value, value);
  each([&](int i, int c) {
    if (p.gate.tokens.data != nullptr) value[i] *= sigmoid(gate[i]);
    if (p.squares) value[i] = cuda::at_least_zero(value[i]) * value[i];
    set_element(p.out, b, t, c, p.scale * (base[i] + value[i]));
  });
}

template <int kEach>
void launch_with(const Pointwise& stage, const Launch& launch) {
  const int64_t blocks = int64_t{stage.batch.rows()} * ceil_div(stage.channels, kEach * kThreads);
  cuda::launch_kernel<pointwise_kernel<kEach>>({blocks, kThreads, 0, launch.overlaps},
                                               launch.stream, stage);
}

}  // namespace

void launch_pointwise(const Pointwise& stage, const Launch& launch) {
  if (stage.value.parts > 1 || stage.gate.parts > 1) return launch_with<1>(stage, launch);
  launch_with<8>(stage, launch);
}

}  // namespace fastattn::rwkv

// cache_append on the GPU: a block takes a token, and a thread one unit of k and one of v.
#include <algorithm>
#include <initializer_list>

#include "attention/cache_append.h"
#include "cuda/fault.cuh"
#include "cuda/launch.cuh"

namespace fastattn::attention {
namespace {

constexpr int kMostThreads = 256;

struct Params {
  CacheAppendProblem problem;  // its strides and head_dim count units
  FaultSink faults;
};

template <class Unit>
__global__ void __launch_bounds__(kMostThreads)
    cache_append_kernel(const __grid_constant__ Params params) {
  const auto& [p, faults] = params;
  const auto token = static_cast<int>(blockIdx.x);
  const int64_t slot = p.slots[token];
  if (slot < 0) return;
  if (slot >= p.slots.count) {
    if (threadIdx.x == 0) cuda::record_fault(faults, p.slots.fault(token));
    return;
  }
  const auto page = static_cast<int>(slot / p.page_size),
             row = static_cast<int>(slot % p.page_size);
  for (int64_t unit = threadIdx.x; unit < int64_t{p.kv_heads} * p.head_dim; unit += blockDim.x) {
    const auto head = static_cast<int>(unit / p.head_dim), d = static_cast<int>(unit % p.head_dim);
    const Unit k = p.k.tokens.row<Unit>(0, token, head)[d * p.k.tokens.feature_stride];
    const Unit v = p.v.tokens.row<Unit>(0, token, head)[d * p.v.tokens.feature_stride];
    p.k.cache.row<Unit>(page, row, head)[d * p.k.cache.feature_stride] = k;
    p.v.cache.row<Unit>(page, row, head)[d * p.v.cache.feature_stride] = v;
  }
}

template <class Unit>
void launch_as(const CacheAppendProblem& problem, const Launch& launch) {
  const int64_t units = int64_t{problem.kv_heads} * problem.head_dim;
  const auto threads = std::clamp<int64_t>(round_up<int64_t>(units, 32), 32, kMostThreads);
  cuda::launch_kernel<cache_append_kernel<Unit>>({problem.tokens, static_cast<int>(threads)},
                                                 launch.stream, Params{problem, launch.faults});
}

// Recounts the problem in units of 16 bytes. It is spoilt if that is not possible.
bool widen_units(CacheAppendProblem& p) {
  const int elements = static_cast<int>(sizeof(uint4)) / p.element_bytes;
  for (Rows* rows : {&p.k.tokens, &p.k.cache, &p.v.tokens, &p.v.cache}) {
    if (rows->feature_stride != 1 || reinterpret_cast<uintptr_t>(rows->data) % sizeof(uint4) != 0) {
      return false;
    }
    for (int64_t* stride : {&rows->batch_stride, &rows->token_stride, &rows->head_stride}) {
      if (*stride % elements != 0) return false;
      *stride /= elements;
    }
  }
  if (p.head_dim % elements != 0) return false;
  p.head_dim /= elements;
  return true;
}

}  // namespace

void cache_append_gpu(const CacheAppendProblem& problem, const Launch& launch) {
  if (CacheAppendProblem wide = problem; widen_units(wide)) {
    launch_as<uint4>(wide, launch);
  } else if (problem.element_bytes == 4) {
    launch_as<uint32_t>(problem, launch);
  } else {
    launch_as<uint16_t>(problem, launch);
  }
}

}  // namespace fastattn::attention

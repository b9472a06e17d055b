// cache_append on the GPU: a block takes a token, and a thread one unit of k and one of v.
//
// A token gives way to a later one with its slot. Among few tokens, its block looks for one. Among
// many, a first kernel enters them all in a hash table, and marks those that meet a later one.
#include <algorithm>
#include <bit>
#include <initializer_list>

#include "attention/cache_append.h"
#include "core/workspace.h"
#include "cuda/fault.cuh"
#include "cuda/launch.cuh"

namespace fastattn::attention {
namespace {

constexpr int kMostThreads = 256, kMostSearched = 2048, kSearchedEach = 8;

// All zeros to begin with. Both arrays are null for few tokens.
struct Claims {
  int32_t* table;  // 1 + the last token so far of some slot
  uint8_t* superseded;
  int bits;  // of an index into the table, which is at most half full

  Claims(const CacheAppendProblem& p, WorkspaceCutter& cutter)
      : table(nullptr), superseded(nullptr), bits(std::bit_width(2U * p.tokens - 1)) {
    if (p.tokens <= kMostSearched) return;
    table = cutter.take<int32_t>(int64_t{1} << bits);
    superseded = cutter.take<uint8_t>(p.tokens);
  }
};

struct Params {
  CacheAppendProblem problem;  // its strides and head_dim count units
  Claims claims;
  FaultSink faults;
};

__global__ void __launch_bounds__(kMostThreads)
    claim_kernel(const __grid_constant__ Params params) {
  cuda::release_next_kernel();
  const Slots& slots = params.problem.slots;
  const auto& [table, superseded, bits] = params.claims;
  const auto token = static_cast<int>(cuda::grid_thread());
  const int64_t slot = token < params.problem.tokens ? slots[token] : -1;
  if (slot < 0) return;
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  for (auto index = static_cast<uint32_t>(slot * kGoldenRatio >> (64 - bits));;
       index = (index + 1) & ((1U << bits) - 1)) {
    const int holder = atomicCAS(&table[index], 0, token + 1) - 1;
    if (holder < 0) return;
    if (slots[holder] != slot) continue;
    superseded[min(atomicMax(&table[index], token + 1) - 1, token)] = 1;
    return;
  }
}

// By the whole block.
__device__ bool is_superseded(const Params& params, int token, int64_t slot) {
  if (params.claims.superseded != nullptr) {
    cuda::wait_for_previous_kernel();
    return __ldcg(&params.claims.superseded[token]) != 0;
  }
  const CacheAppendProblem& p = params.problem;
  bool found = false;
#pragma unroll
  for (int i = 0; i < kSearchedEach; ++i) {
    const int later = token + 1 + static_cast<int>(i * blockDim.x + threadIdx.x);
    found |= later < p.tokens && p.slots[later] == slot;
  }
  return __syncthreads_or(found ? 1 : 0) != 0;
}

template <class Unit>
__global__ void __launch_bounds__(kMostThreads)
    cache_append_kernel(const __grid_constant__ Params params) {
  const CacheAppendProblem& p = params.problem;
  const auto token = static_cast<int>(blockIdx.x);
  const int64_t slot = p.slots[token];
  if (is_superseded(params, token, slot) || slot < 0) return;
  if (slot >= p.slots.count) {
    if (threadIdx.x == 0) cuda::record_fault(params.faults, p.slots.fault(token));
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
  WorkspaceCutter cutter(launch.workspace);
  const Params params{problem, Claims(problem, cutter), launch.faults};
  const bool hashed = params.claims.table != nullptr;
  if (hashed) {
    cuda::clear(static_cast<uint8_t*>(launch.workspace), static_cast<int64_t>(cutter.bytes()),
                launch.stream);
    cuda::launch_kernel<claim_kernel>({ceil_div(problem.tokens, kMostThreads), kMostThreads},
                                      launch.stream, params);
  }
  static_assert(kMostSearched <= kSearchedEach * kMostThreads);
  const int64_t wanted = std::max<int64_t>(int64_t{problem.kv_heads} * problem.head_dim,
                                           hashed ? 0 : ceil_div(problem.tokens, kSearchedEach));
  const auto threads = std::clamp<int64_t>(round_up<int64_t>(wanted, 32), 32, kMostThreads);
  cuda::launch_kernel<cache_append_kernel<Unit>>(
      {problem.tokens, static_cast<int>(threads), 0, hashed && launch.overlaps}, launch.stream,
      params);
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

uint64_t cache_append_workspace(const CacheAppendProblem& problem) {
  WorkspaceCutter cutter(nullptr);
  const Claims claims(problem, cutter);
  return cutter.bytes();
}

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

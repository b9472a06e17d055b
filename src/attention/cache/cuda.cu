// cache_append on the GPU: a block takes a token, and one of the writers of writers.cuh stores it.
//
// A token gives way to a later one with its slot. Among few tokens, its block looks for one. Among
// many, all are written while they enter a hash table, and a second kernel writes the last token of
// each slot that had several once more.
#include <algorithm>
#include <bit>
#include <initializer_list>

#include "attention/cache/append.h"
#include "attention/cache/writers.cuh"
#include "core/workspace.h"
#include "cuda/ptx/fault.cuh"
#include "cuda/ptx/warp.cuh"
#include "cuda/runtime/launch.cuh"

namespace fastattn::attention {
namespace {

constexpr int kMostThreads = 256, kMostSearched = 2048, kSearchedEach = 8;

// All zeros to begin with. Both arrays are null for few tokens.
struct Claims {
  int32_t* table = nullptr;      // 1 + the last token so far of some slot
  uint8_t* contested = nullptr;  // for each of those, whether another token has it too
  int bits;                      // of an index into the table, which is at most half full

  Claims(const CacheAppendProblem& p, WorkspaceCutter& cutter)
      : bits(std::bit_width(2U * p.tokens - 1)) {
    if (p.tokens <= kMostSearched) return;
    table = cutter.take<int32_t>(int64_t{1} << bits);
    contested = cutter.take<uint8_t>(int64_t{1} << bits);
  }
};

struct Params {
  CacheAppendProblem problem;
  Claims claims;
  FaultSink faults;
};

__device__ void claim(const Params& params, int token, int64_t slot) {
  const auto& [table, contested, bits] = params.claims;
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  for (auto index = static_cast<uint32_t>(slot * kGoldenRatio >> (64 - bits));;
       index = (index + 1) & ((1U << bits) - 1)) {
    const int holder = atomicCAS(&table[index], 0, token + 1) - 1;
    if (holder < 0) return;
    if (params.problem.slots[holder] != slot) continue;
    atomicMax(&table[index], token + 1);
    contested[index] = 1;
    return;
  }
}

// By the whole block.
__device__ bool has_later_token(const CacheAppendProblem& p, int token, int64_t slot) {
  bool found = false;
#pragma unroll
  for (int i = 0; i < kSearchedEach; ++i) {
    const int later = token + 1 + static_cast<int>(i * blockDim.x + threadIdx.x);
    found |= later < p.tokens && p.slots[later] == slot;
  }
  return __syncthreads_or(found ? 1 : 0) != 0;
}

// By `threads` threads, of which this is number `thread`.
template <class Writer>
__device__ void write_token(const CacheAppendProblem& p, int token, int64_t slot, uint32_t thread,
                            uint32_t threads) {
  const auto page = static_cast<int>(slot / p.page_size),
             row = static_cast<int>(slot % p.page_size);
  for (int64_t item = thread; item < Writer::items(p); item += threads) {
    Writer::write(p, token, page, row, item);
  }
}

// With a table, the first blocks make the claims, a token to a thread, and the others copy.
template <class Writer>
__global__ void __launch_bounds__(kMostThreads)
    cache_append_kernel(const __grid_constant__ Params params) {
  cuda::release_next_kernel();
  const CacheAppendProblem& p = params.problem;
  const int token = static_cast<int>(blockIdx.x) - (static_cast<int>(gridDim.x) - p.tokens);
  if (token < 0) {
    const auto own = static_cast<int>(cuda::grid_thread());
    const int64_t slot = own < p.tokens ? p.slots[own] : -1;
    if (p.slots.allows(slot)) claim(params, own, slot);
    return;
  }
  const int64_t slot = p.slots[token];
  const bool gives_way = params.claims.table == nullptr && has_later_token(p, token, slot);
  const bool writes = p.slots.allows(slot);
  if (threadIdx.x == 0 && (!writes || p.rotation.positions.data != nullptr)) {
    const Fault fault = p.fault(token);
    if (fault.rule != Rule::kNone) cuda::record_fault(params.faults, fault);
  }
  if (writes && !gives_way) write_token<Writer>(p, token, slot, threadIdx.x, blockDim.x);
}

// A lane takes an entry of the table, and its warp copies the tokens.
template <class Writer>
__global__ void __launch_bounds__(kMostThreads)
    contested_slots_kernel(const __grid_constant__ Params params) {
  cuda::wait_for_previous_kernel();
  const int64_t index = cuda::grid_thread();
  const bool contested = __ldcg(&params.claims.contested[index]) != 0;
  for (uint32_t lanes = __ballot_sync(cuda::kAllLanes, contested); lanes != 0; lanes &= lanes - 1) {
    const int64_t entry = index - cuda::lane_index() + __ffs(static_cast<int>(lanes)) - 1;
    const int token = __ldcg(&params.claims.table[entry]) - 1;
    write_token<Writer>(params.problem, token, params.problem.slots[token], cuda::lane_index(), 32);
  }
}

template <class Writer>
void launch_as(const CacheAppendProblem& problem, const Launch& launch) {
  WorkspaceCutter cutter(launch.workspace);
  const Params params{problem, Claims(problem, cutter), launch.faults};
  const bool hashed = params.claims.table != nullptr;
  cuda::clear(static_cast<uint8_t*>(launch.workspace), static_cast<int64_t>(cutter.bytes()),
              launch.stream);
  static_assert(kMostSearched <= kSearchedEach * kMostThreads);
  const int64_t wanted = std::max<int64_t>(Writer::items(problem),
                                           hashed ? 0 : ceil_div(problem.tokens, kSearchedEach));
  const auto threads =
      static_cast<int>(std::clamp<int64_t>(round_up<int64_t>(wanted, 32), 32, kMostThreads));
  cuda::launch_kernel<cache_append_kernel<Writer>>(
      {problem.tokens + (hashed ? ceil_div(problem.tokens, threads) : 0), threads}, launch.stream,
      params);
  if (!hashed) return;
  cuda::launch_kernel<contested_slots_kernel<Writer>>(
      {(int64_t{1} << params.claims.bits) / kMostThreads, kMostThreads, 0, launch.overlaps},
      launch.stream, params);
}

// Recounts k or v in units of 16 bytes. It is spoilt if that is not possible.
bool widen_units(CacheCopy& copy, fastattn_dtype dtype) {
  if (copy.head_dim == 0) return true;
  const int elements = is_16_bit_float(dtype) ? 8 : 4;
  for (Rows* rows : {&copy.tokens, &copy.cache}) {
    if (rows->feature_stride != 1 || reinterpret_cast<uintptr_t>(rows->data) % sizeof(uint4) != 0) {
      return false;
    }
    for (int64_t* stride : {&rows->batch_stride, &rows->token_stride, &rows->head_stride}) {
      if (*stride % elements != 0) return false;
      *stride /= elements;
    }
  }
  if (copy.head_dim % elements != 0) return false;
  copy.head_dim /= elements;
  return true;
}

void launch_copies(const CacheAppendProblem& p, const Launch& launch) {
  if (CacheAppendProblem wide = p; widen_units(wide.k, p.dtype) && widen_units(wide.v, p.dtype)) {
    launch_as<Copier<uint4>>(wide, launch);
  } else if (is_16_bit_float(p.dtype)) {
    launch_as<Copier<uint16_t>>(p, launch);
  } else {
    launch_as<Copier<uint32_t>>(p, launch);
  }
}

void launch_conversions(const CacheAppendProblem& p, const Launch& launch) {
  const auto aligned = [](const CacheCopy& copy) {
    return copy.head_dim == 0 || can_take_chunks(copy.tokens, copy.cache, copy.head_dim);
  };
  const bool chunks = aligned(p.k) && aligned(p.v) && can_take_chunks(p.rotation);
  cuda::with_float_type(p.dtype, [&]<class T>(T) {
    (chunks ? launch_as<Converter<T, 8>> : launch_as<Converter<T, 1>>)(p, launch);
  });
}

}  // namespace

uint64_t cache_append_workspace(const CacheAppendProblem& problem) {
  WorkspaceCutter cutter(nullptr);
  const Claims claims(problem, cutter);
  return cutter.bytes();
}

void cache_append_gpu(const CacheAppendProblem& problem, const Launch& launch) {
  const bool converts = problem.float8_cache || problem.rotation.pairs > 0;
  (converts ? launch_conversions : launch_copies)(problem, launch);
}

}  // namespace fastattn::attention

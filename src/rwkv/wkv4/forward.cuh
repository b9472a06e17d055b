// What WKV-4's forward kernels share.
#pragma once

#include "rwkv/cuda.h"
#include "rwkv/wkv4/scan.cuh"

namespace fastattn::rwkv {

struct ForwardParams : WkvStage {
  FaultSink faults;
};

// The block calls it, for its channels of sequence b.
__device__ __forceinline__ Member begin(const ForwardParams& p, int b, int channels_in_block) {
  join_stream(p.first);
  if (!p.first) return p.batch.member(b);
  const uint32_t across = max(ceil_div(p.recurrence.channels, channels_in_block), 1);
  return admit(p.batch, b, blockIdx.x % across == 0, p.faults);
}

// A summary of some tokens is a state, and the decay over them.
__device__ __forceinline__ float4 join_summaries(const float4& earlier, const float4& later) {
  const State both =
      State{earlier.x, earlier.y, earlier.z}.then(later.w, {later.x, later.y, later.z});
  return {both.a, both.b, both.p, earlier.w + later.w};
}

// The scan for 16-bit streams whose channels come in aligned pairs.
bool has_pairs(const WkvStage& stage);
void launch_paired_scan(const ForwardParams& params, const Launch& launch);

}  // namespace fastattn::rwkv

// The kernels of WKV's chunked forward pass.
#include "recurrence/cuda/sweep.cuh"

namespace fastattn::recurrence {

template void sweep<Sweep::kSummaries, kNarrow>(const ChunkedParams&, const Launch&);
template void sweep<Sweep::kOutputs, kNarrow>(const ChunkedParams&, const Launch&);
template void sweep<Sweep::kSummaries, kWide>(const ChunkedParams&, const Launch&);
template void sweep<Sweep::kOutputs, kWide>(const ChunkedParams&, const Launch&);

}  // namespace fastattn::recurrence

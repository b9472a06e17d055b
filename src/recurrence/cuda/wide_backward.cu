// The kernels of WKV's chunked backward pass, for heads above 64.
#include "recurrence/cuda/backward.cuh"
#include "recurrence/cuda/sweep.cuh"

namespace fastattn::recurrence {

template void sweep<Sweep::kSummariesWithGradients, kWide>(const ChunkedParams&, const Launch&);
template void sweep<Sweep::kCheckpoints, kWide>(const ChunkedParams&, const Launch&);
template void sweep_back<kWide>(const ChunkedParams&, const Launch&);

}  // namespace fastattn::recurrence

// The kernels of WKV's chunked backward pass, for heads up to 64.
#include "recurrence/cuda/backward.cuh"
#include "recurrence/cuda/sweep.cuh"

namespace fastattn::recurrence {

template void sweep<Sweep::kSummariesWithGradients, kNarrow>(const ChunkedParams&, const Launch&);
template void sweep<Sweep::kCheckpoints, kNarrow>(const ChunkedParams&, const Launch&);
template void sweep_back<kNarrow>(const ChunkedParams&, const Launch&);

}  // namespace fastattn::recurrence

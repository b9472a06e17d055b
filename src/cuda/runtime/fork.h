// CUDA does not survive fork(). A child may find the driver's locks held and its mapped memory
// gone, so there nothing may call CUDA or read a fault record, not even a destructor.
#pragma once

#include <cuda_runtime_api.h>

namespace fastattn::cuda {

// cudaGetDeviceCount, which starts CUDA. It comes before the library's every other CUDA call.
cudaError_t start_and_count_devices(int& count);

// Whether this process descends from one in which the library had started CUDA.
bool lost_to_fork() noexcept;
// Throws if so.
void refuse_after_fork();

}  // namespace fastattn::cuda

// fastattn_copy on a GPU stream. The tensors have been checked, and are not empty.
#pragma once

#include <fastattn/core.h>

#include "cuda/runtime/pool.h"

namespace fastattn::cuda {

void transfer(const fastattn_tensor& destination, const fastattn_tensor& source, Queue queue);

// Both tensors are on the device, with any strides and types.
void convert(const fastattn_tensor& destination, const fastattn_tensor& source,
             cudaStream_t stream);

}  // namespace fastattn::cuda

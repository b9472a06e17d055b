#pragma once

#include <fastattn/core.h>

namespace fastattn::cpu {

// Copies between host tensors of one shape and any strides, converting as fastattn_copy says.
// The caller has checked that both types are floating or that neither is.
void copy(const fastattn_tensor& destination, const fastattn_tensor& source);

}  // namespace fastattn::cpu

// Whether tensors share memory. Both functions take checked tensors.
#pragma once

#include <fastattn/core.h>

namespace fastattn {

// False if, taken in order of stride, each axis steps over all the earlier ones.
bool may_overlap_itself(const fastattn_tensor& tensor);

// Exact for interleaved views such as packed QKV. Strides so tangled that a bounded search cannot
// decide count as overlapping.
bool may_overlap(const fastattn_tensor& a, const fastattn_tensor& b);

// The same elements in the same order.
bool is_same_view(const fastattn_tensor& a, const fastattn_tensor& b);

}  // namespace fastattn
